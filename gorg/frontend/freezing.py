"""Which variables a trace found frozen, so that `jit` does not reuse it once that has changed.

Otherwise a jitted step would ignore `freeze()` until a new size happened to make it trace again.
"""

from __future__ import annotations

import weakref
from typing import Protocol

from gorg.graph import scope
from gorg.graph.node import Variable


class Reader(Protocol):
    def _forget_last_call(self) -> None: ...


readers = weakref.WeakSet[Reader]()
"""The jitted functions that have asked whether a variable is frozen."""


class Assumptions:
    """What some traces of one function rest on. It is part of their key, by identity."""

    def __init__(self) -> None:
        self.flags: dict[Variable, bool | None] = {}
        """Their scopes' `frozen`."""

    def hold(self) -> bool:
        return all(flag in (None, x._is_frozen) for x, flag in self.flags.items())


def set_frozen(variable: Variable, flag: bool) -> None:
    """A variable that is never trained is never frozen either."""
    frozen = scope.innermost().frozen
    if frozen is not None:
        frozen[variable] = None
    if variable._trainable and variable._is_frozen != flag:
        variable._is_frozen = flag
        for reader in list(readers):
            reader._forget_last_call()
