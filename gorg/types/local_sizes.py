"""Sizes that get their values while a call runs: the index of a loop, or a count in the data.

Each is rigid, like a name. But no argument's shape determines it, so it has a *binder*: the loop,
or the op that first has it in a result. A condition that mentions one is checked where it is used.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from gorg.types import sizes
from gorg.types.sizes import Atom, Size

_serials = itertools.count()


class Local(Atom):
    __slots__ = ("binder", "count", "name")

    may_hold_graph = True

    def __init__(self, count: Size | None = None, name: str | None = None) -> None:
        super().__init__(2, next(_serials))
        self.count = count
        """What it is less than, if that is known."""
        self.name = name
        """That of a loop's index. A size from data has none."""
        self.binder: Any = None
        """The first node whose op bound it, if it is from data."""

    @property
    def is_index(self) -> bool:
        return self.name is not None

    def bounds(self) -> tuple[Size, Size | None]:
        return 0, None if self.count is None else last_below(self.count)

    def __str__(self) -> str:
        return self.name or "?"


def last_below(count: Size) -> Size:
    """The last of so many positions, where there is one. So `max(n, 0)` is taken for `n`."""
    atom = sizes.as_atom(count)
    if isinstance(atom, sizes.Compound) and atom.operator == "max" and atom.left == 0:
        return atom.right - 1
    return count - 1


def locals_in(some: Iterable[Size]) -> list[Local]:
    found = (leaf for size in some if not isinstance(size, int) for leaf in size.leaves)
    return [leaf for leaf in dict.fromkeys(found) if isinstance(leaf, Local)]


def is_local(*some: Size) -> bool:
    """Whether any of them is known only while a call runs."""
    return any(isinstance(leaf, Local) for size in some for leaf in sizes.leaves(size))
