"""Choosing which sizes of a jitted function's arguments to make symbolic, from its calls so far."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gorg.types.sizes import Size, Symbol

Shapes = tuple[tuple[int, ...], ...]
Pattern = tuple[tuple[Size, ...], ...]


def special_sizes(shapes: Shapes) -> Shapes:
    """The ranks, and where the sizes 0 and 1 are. Those stay concrete: a 1 broadcasts."""
    return tuple(tuple(min(size, 2) for size in shape) for shape in shapes)


class History:
    """The calls that needed a compile, of those that have the same `special_sizes`."""

    def __init__(self, shapes: Shapes) -> None:
        self._first = list(itertools.chain(*shapes))
        # Two axes are in one class while they have been equal in every call.
        self._classes = list(self._first)
        self._changed = [False] * len(self._first)

    def widen(self, shapes: Shapes) -> Pattern:
        """The least general pattern that covers these shapes and all before them."""
        sizes = list(itertools.chain(*shapes))
        self._changed = [
            a or b != c for a, b, c in zip(self._changed, self._first, sizes, strict=True)
        ]
        numbers: dict[tuple[int, int], int] = {}
        pairs = zip(self._classes, sizes, strict=True)
        self._classes = [numbers.setdefault(pair, len(numbers)) for pair in pairs]
        names: dict[int, Size] = {}
        axes = (
            names.setdefault(number, Symbol(_name(len(names))).size) if changed else size
            for number, changed, size in zip(self._classes, self._changed, sizes, strict=True)
        )
        return tuple(tuple(itertools.islice(axes, len(shape))) for shape in shapes)


def _name(number: int, letters: Sequence[str] = "nmkpq") -> str:
    return letters[number] if number < len(letters) else f"n{number}"
