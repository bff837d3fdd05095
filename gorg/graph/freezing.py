"""Which variables a trace found frozen, so that `jit` does not reuse it once that has changed.

Otherwise a jitted step would ignore `freeze()` until a new size happened to make it trace again.
"""

from __future__ import annotations

import contextvars
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from gorg.graph.node import Variable


class Reader(Protocol):
    def _forget_last_call(self) -> None: ...


class Assumptions:
    """What some traces of one function rest on. It is part of their key, by identity."""

    def __init__(self) -> None:
        self.flags: dict[Variable, bool | None] = {}
        """None for a variable that the function itself freezes or unfreezes."""

    def hold(self) -> bool:
        return all(flag in (None, x._is_frozen) for x, flag in self.flags.items())


_noting = contextvars.ContextVar[Assumptions | None]("assumptions", default=None)
_readers = weakref.WeakSet[Reader]()


@contextmanager
def noting(reader: Reader, assumptions: Assumptions) -> Iterator[None]:
    token = _noting.set(assumptions)
    try:
        yield
    finally:
        _noting.reset(token)
        if assumptions.flags:
            _readers.add(reader)


def is_frozen(variable: Variable) -> bool:
    if variable._trainable and (assumptions := _noting.get()):
        assumptions.flags.setdefault(variable, variable._is_frozen)
    return variable._is_frozen


def set_frozen(variable: Variable, flag: bool) -> None:
    """A variable that is never trained is never frozen either."""
    if assumptions := _noting.get():
        assumptions.flags[variable] = None
    if variable._trainable and variable._is_frozen != flag:
        variable._is_frozen = flag
        for reader in list(_readers):
            reader._forget_last_call()
