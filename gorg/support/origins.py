"""The place in the user's program that a node or an error comes from."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterator
from types import CodeType
from typing import TypeAlias

import attrs

from gorg.support import frames
from gorg.support.text import printable

Span: TypeAlias = tuple[int | None, int | None, int | None, int | None]


@attrs.frozen(eq=False)
class Origin:
    """The call into gorg that made something.

    Every node has one, so it holds only what is free to collect, and finds its line on demand.
    """

    code: CodeType
    offset: int
    entry: str = ""
    """The function that the user called, which is what an error should name."""
    op: str = ""
    """The innermost built-in layer in progress, or else the outermost function that is an op."""
    forward: Origin | None = None
    """For a part of a derivative, the origin of what is differentiated."""

    @staticmethod
    def here() -> Origin:
        return Origin(*frames.call_site(), _forward.get())

    @property
    def name(self) -> str:
        """The entry as a word, or for the call of an object, the op that it stands for."""
        return self.op if self.op and self.entry == "__call__" else self.entry.strip("_<>")

    @property
    def root(self) -> Origin:
        """Itself, or for a part of a derivative of any order, the call that is differentiated."""
        origin = self
        while origin.forward is not None:
            origin = origin.forward
        return origin

    @property
    def title(self) -> str:
        """The op as its user knows it, such as "sqrt" or "gradient of sqrt"."""
        root = self.root
        return f"{'gradient of ' if self.forward else ''}{root.op or root.name}"

    def is_at(self, other: Origin) -> bool:
        """Whether both are one place in the program, though perhaps on two turns of a loop."""
        return self.code is other.code and self.offset == other.offset

    @property
    def span(self) -> Span:
        """The first line, last line, first column and last column of the calling expression."""
        return _positions(self.code, id(self.code))[self.offset // 2]

    def __str__(self) -> str:
        return f"{printable(os.path.basename(self.code.co_filename))}:{self.span[0]}"


_forward: contextvars.ContextVar[Origin | None] = contextvars.ContextVar("forward", default=None)


@contextlib.contextmanager
def differentiating(origin: Origin) -> Iterator[None]:
    """What is made in the block is part of the derivative of the call at `origin`."""
    token = _forward.set(origin)
    try:
        yield
    finally:
        _forward.reset(token)


@functools.lru_cache(maxsize=64)
def _positions(code: CodeType, identity: int) -> list[Span]:
    """Code objects can be equal and yet lie on different lines."""
    return list(code.co_positions())
