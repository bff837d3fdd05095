"""An executable as one safetensors file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from gorg.backends.selection import select_backend
from gorg.compiler.executable import Executable, from_closed
from gorg.errors import DeviceError, FormatError, GorgError, TypeCheckError
from gorg.graph.node import refuse
from gorg.graph.op import Op
from gorg.io import tensor_files
from gorg.io.saved.custom import MissingOpError
from gorg.io.saved.reader import Reader
from gorg.io.saved.writer import VERSION, Writer
from gorg.io.tensor_files import StrPath


def save(executable: Executable, path: StrPath) -> None:
    """`Executable -> path -> ()`: write its typed graph and its variables, in one step.

    >>> x, w = gorg.input("x", "f32[n]"), gorg.variable(np.float32(2))
    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = f"{folder.name}/scale.safetensors"
    >>> gorg.save(gorg.compile([x], w * x), path)
    >>> gorg.load(path)([1, 2])
    array([2., 4.], dtype=float32)
    >>> folder.cleanup()
    """
    if not isinstance(executable, Executable):
        advice = ""
        if hasattr(executable, "save"):
            advice = "; for its weights, use its .save(path)"
        elif hasattr(executable, "executable"):
            advice = "; use its .executable(*args)"
        refuse(f"the first argument is an Executable, not a {type(executable).__name__}{advice}")
    writer = Writer(executable._closed())
    # It is better to learn now than on the day that the file is needed.
    with _reported(f"cannot save {path}, since it would not load"):
        Reader(writer.table, writer.custom).read(writer.document)
    tensor_files.write_entries(path, writer.table, {"graph": writer.document})


def load(
    path: StrPath, *, backend: str | None = None, device: Any = None, ops: Iterable[Any] = ()
) -> Executable:
    """`path -> Executable`: check and compile what `save` wrote. It has variables of its own.

    No code from the file runs. `ops` has the class of each op that is not built in, or the
    instances, if their parameters are more than numbers, strings and arrays.

    A class is called with the saved parameters by name. Those can be None, numbers, strings,
    arrays, dtypes, and tuples, lists and dicts of them. An instance is matched by those that were
    saved. A print's template may not read an attribute that starts with `_`.

    A result's tuples, lists and dicts come back as plain ones, with keys that are strings, numbers,
    None or tuples of those. A named tuple, or a dataclass or attrs instance, comes back as a named
    tuple or a dataclass of a new class, with the same name and fields, and no methods or static
    attributes.

    >>> x = gorg.input("x", "f32[n]")
    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = f"{folder.name}/differences.safetensors"
    >>> gorg.save(gorg.compile([x], x[1:] - x[:-1]), path)
    >>> gorg.load(path, backend="numpy").type
    f32[n] -> f32[n - 1] where n >= 1
    >>> folder.cleanup()
    """
    select_backend(backend, device)
    if not isinstance(ops, Iterable):
        refuse(f"ops is a list of ops or their classes, not {ops!r}")
    ops = list(ops)
    for op in ops:
        if not issubclass(op if isinstance(op, type) else type(op), Op):
            refuse(f"ops is a list of ops or their classes, and {op!r} is neither")
    arrays, contents = tensor_files.read(path)
    if contents is None or "graph" not in contents:
        raise FormatError(f"{path} holds weights and no graph; to read those, use model.load(path)")
    match contents["graph"]:
        case {"version": int(version)} if version > VERSION:
            raise FormatError(
                f"{path} holds a graph of version {version}, and this release reads up to version"
                f" {VERSION}; upgrade gorg"
            )
        case {"version": 1 | 2} as document:
            with _reported(f"cannot load {path}"):
                closed = Reader(arrays, ops).read(document)
                del arrays  # The variables have their own copies.
                return from_closed(closed, backend, device)
    raise FormatError(f"{path} is damaged: its graph has no version")


@contextlib.contextmanager
def _reported(heading: str) -> Iterator[None]:
    """A file can be wrong in more ways than could each have a check and a message."""
    try:
        yield
    except (DeviceError, MemoryError):
        raise
    except MissingOpError as error:
        raise TypeCheckError(f"{heading}: {error}") from error.__cause__
    except Exception as error:
        is_worded = isinstance(error, ValueError | GorgError)
        raise FormatError(f"{heading}: {error if is_worded else repr(error)}") from error
