"""An executable's pickle: the flat list of nodes that a file holds, as pickle would recurse."""

from __future__ import annotations

from typing import Any

from gorg.compiler.executable import Executable, from_closed
from gorg.io.saved.reader import Reader
from gorg.io.saved.writer import Writer


def reduce(executable: Executable) -> tuple[Any, ...]:
    writer = Writer(executable._closed(), keeps_objects=True)
    return _unpickled, (writer.document, writer.table, *executable._target)


def _unpickled(document: Any, table: Any, backend: str | None, device: Any) -> Executable:
    return from_closed(Reader(table, is_trusted=True).read(document), backend, device)
