"""`x[...]`, in terms of slices, flips, gathers and rearrangements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from gorg.errors import StaticBoundsError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, refuse
from gorg.ops.by_indices import by_indices
from gorg.ops.indexing.gathering import as_indices, gather, put, values_for
from gorg.ops.indexing.masking import (
    Choice,
    Key,
    count_axes,
    is_array,
    is_mask,
    selected,
    without_masks,
)
from gorg.ops.indexing.positions import fancy_positions, grid
from gorg.ops.indexing.ranges import Range, from_start, sliced
from gorg.ops.indexing.slicing import take_range
from gorg.ops.shapes.layout import rearrange, squeeze
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size
from gorg.types.solver import may_not_run
from gorg.types.variables import transaction


def index(
    x: Node, key: Any, *, clamped: bool = False, ranges: dict[int, Range] | None = None
) -> Node:
    """NumPy's indexing by ints, slices, None, `...`, arrays of integers and masks.

    With `clamped`, even a call that is about to raise reads only elements of `x`. Arrays of one
    shape that are given one dict of `ranges` also get the same sizes from data.
    """
    key = key if isinstance(key, tuple) else (key,)
    picked = selected(x, key)
    if picked is not None:
        return picked
    x, written, _ = without_masks(x, key)
    entries = _with_positions_as_data(x, _expand_ellipsis(x, written))
    places = [k for k, entry in enumerate(entries) if is_array(entry)]
    if len(places) == 1 and not clamped and not as_indices(entries[places[0]]).ndim:
        # One position is taken first, so that its gradient is of one row, and not of a column.
        (place,) = places
        x = by_indices(x, as_indices(entries[place]), -count_axes(entries[place:]))
        del entries[place]
    x = _basic_index(x, entries, {} if ranges is None else ranges)
    result_axes = [entry for entry in entries if not symbolic.is_size(entry)]
    arrays = {
        axis: as_indices(entry)
        for axis, entry in enumerate(result_axes, -len(result_axes))
        if is_array(entry)
    }
    if not arrays:
        return x

    # As in NumPy: if a slice separates arrays or ints, the arrays' axes come first.
    advanced = [k for k, entry in enumerate(written) if symbolic.is_size(entry) or is_array(entry)]
    is_apart = advanced[-1] - advanced[0] >= len(advanced)
    if len(arrays) == 1 and not is_apart and not clamped:
        ((axis, indices),) = arrays.items()
        return by_indices(x, indices, axis)
    arrays = {x.ndim + axis: indices for axis, indices in arrays.items()}
    return gather(x, *fancy_positions(known_sizes(x), arrays, 0 if is_apart else min(arrays)))


def _with_positions_as_data(x: Node, entries: Sequence[Any]) -> list[Any]:
    """A position that types cannot place counts from the end, or raises, as any data does."""
    axes = iter(last_sizes(x, count_axes(entries)))
    found = []
    for entry in entries:
        size = 0 if entry is None else next(axes)
        if symbolic.is_size(entry):
            position = symbolic.as_size(entry)
            if is_local(position, size) or (may_not_run() and _is_outside(position, size)):
                entry = as_node(entry)
        found.append(entry)
    return found


def _is_outside(position: Size, size: Size) -> bool:
    return isinstance(position, int) and isinstance(size, int) and not -size <= position < size


def _basic_index(x: Node, entries: Sequence[Any], ranges: dict[int, Range]) -> Node:
    """Apply the ints, slices and Nones. An axis that an array indexes is left whole."""
    used = [entry for entry in entries if entry is not None]
    for axis, (entry, size) in enumerate(
        zip(used, last_sizes(x, len(used)), strict=True), -len(used)
    ):
        if isinstance(entry, slice):
            x = sliced(x, axis, size, entry, ranges)
        elif not is_array(entry):
            x = take_range(x, axis, _position(symbolic.as_size(entry), size), 1)

    order: list[int | None] = []
    sources = iter(range(len(used)))
    for entry in entries:
        source = None if entry is None else next(sources)
        if not symbolic.is_size(entry):
            order.append(source)
    return rearrange(x, len(used), order)


class At:
    """`x.at`, and with a key `x.at[key]`. An index that is out of bounds raises `BoundsError`.

    >>> x = gorg.zeros(3)
    >>> gorg.evaluate([x.at[1:].set(5), x.at[np.array([0, 0, 2])].add(1)])
    [array([0., 5., 5.]), array([2., 0., 1.])]
    """

    def __init__(self, x: Node, key: tuple[Any, ...] | None = None) -> None:
        self._x = x
        self._key = key

    def __getitem__(self, key: Any) -> At:
        if self._key is not None:
            refuse("x.at takes one index; write x.at[i, j] and not x.at[i][j]")
        return At(self._x, key if isinstance(key, tuple) else (key,))

    __iter__ = None  # Or Python would count up through `__getitem__` for ever.

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"x.at[key] has set and add, and no {name}; for keys that do not repeat, write as in"
            " x.at[key].set(np.minimum(x[key], y))"
        )

    def set(self, values: Any) -> Node:
        """A copy of `x` after `x[key] = values`. Of an index that is repeated, the last wins."""
        return self._changed(values, overwrites=True)

    def add(self, values: Any) -> Node:
        """A copy of `x` after `x[key] += values`. An index that is repeated is added to again."""
        return self._changed(values, overwrites=False)

    def _changed(self, values: Any, overwrites: bool) -> Node:
        x = self._x
        key = self._key
        if key is None:
            refuse("x.at needs an index, as in x.at[i], or x.at[...] for all of x")
        with transaction():
            return assigned(x, key, values_for(x, values), overwrites=overwrites)


def assigned(x: Node, key: Key, values: Node, *, overwrites: bool) -> Node:
    """`x` after `x[key] = values`, which have its dtype, or else after they are added there."""
    ranges: dict[int, Range] = {}
    choice = Choice.of(x, key, values)
    if choice is not None:
        key = choice.key
        part = index(x, key, ranges=ranges)
        values = choice.applied(part, values, overwrites=overwrites)
        if all(map(is_whole, key)):
            return values
        overwrites = True
    # Each element of x[key] is told where it came from.
    x, plain, added = without_masks(x, key)
    positions = [index(line, plain, clamped=True, ranges=ranges) for line in grid(known_sizes(x))]
    if not positions:  # A scalar has no grid, and its key is still to be checked.
        index(x, key)
    arrays = (entry for entry in key if is_array(entry) and not is_mask(entry))
    is_unique = not any(as_node(entry).ndim for entry in arrays)
    return squeeze(put(x, values, positions, overwrites=overwrites, is_unique=is_unique), added)


def is_whole(entry: object) -> bool:
    if not isinstance(entry, slice):
        return entry is ...
    return entry.start is None and entry.stop is None and entry.step is None


def _expand_ellipsis(x: Node, entries: Sequence[Any]) -> list[Any]:
    """The entries for the last axes of `x`, with no `...` among them."""
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        refuse("an index can have only one `...`")
    if ellipses == [0] and x.type.shape.row is not None:
        return list(entries[1:])
    missing = len(known_sizes(x)) - count_axes(entries)
    if missing < 0:
        refuse(f"too many indices for {x.type}", StaticBoundsError)
    place = ellipses[0] if ellipses else len(entries)
    return [*entries[:place], *[slice(None)] * missing, *entries[place + 1 :]]


def _position(position: Size, size: Size) -> Size:
    if _is_outside(position, size):
        refuse(f"index {position} is out of bounds for an axis of size {size}", StaticBoundsError)
    return from_start(position, size)
