"""`x[...]`, in terms of slices, flips, gathers and rearrangements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gorg.errors import BadValueError, StaticBoundsError
from gorg.graph import guesses, symbolic
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, refuse, splat
from gorg.graph.reverse import require_type
from gorg.ops.base import from_end, literal_of, resized
from gorg.ops.by_indices import by_indices
from gorg.ops.effects.printing import After
from gorg.ops.indexing.gathering import as_indices, gather, put
from gorg.ops.indexing.positions import fancy_positions, grid
from gorg.ops.indexing.slicing import take_range
from gorg.ops.shapes.layout import flip, rearrange
from gorg.types import dtypes, sizes
from gorg.types.constraints import Comparison
from gorg.types.sizes import Size
from gorg.types.variables import transaction


def index(x: Node, key: Any, *, clamped: bool = False) -> Node:
    """NumPy's indexing by ints, slices, None, `...`, arrays of integers and constant masks.

    With `clamped`, even a call that is about to raise reads only elements of `x`.
    """
    written = _without_masks(x, key if isinstance(key, tuple) else (key,))
    entries = _expand_ellipsis(x, written)
    places = [k for k, entry in enumerate(entries) if _is_array(entry)]
    if len(places) == 1 and not clamped and not as_indices(entries[places[0]]).ndim:
        # One position is taken first, so that its gradient is of one row, and not of a column.
        (place,) = places
        x = by_indices(x, as_indices(entries[place]), -_count_axes(entries[place:]))
        del entries[place]
    x = _basic_index(x, entries)
    result_axes = [entry for entry in entries if not symbolic.is_size(entry)]
    arrays = {
        axis: as_indices(entry)
        for axis, entry in enumerate(result_axes, -len(result_axes))
        if _is_array(entry)
    }
    if not arrays:
        return x

    # As in NumPy: if a slice separates arrays or ints, the arrays' axes come first.
    advanced = [k for k, entry in enumerate(written) if symbolic.is_size(entry) or _is_array(entry)]
    is_apart = advanced[-1] - advanced[0] >= len(advanced)
    if len(arrays) == 1 and not is_apart and not clamped:
        ((axis, indices),) = arrays.items()
        return by_indices(x, indices, axis)
    arrays = {x.ndim + axis: indices for axis, indices in arrays.items()}
    return gather(x, *fancy_positions(known_sizes(x), arrays, 0 if is_apart else min(arrays)))


def _basic_index(x: Node, entries: Sequence[Any]) -> Node:
    """Apply the ints, slices and Nones. An axis that an array indexes is left whole."""
    used = [entry for entry in entries if entry is not None]
    for axis, (entry, size) in enumerate(
        zip(used, last_sizes(x, len(used)), strict=True), -len(used)
    ):
        if isinstance(entry, slice):
            x = _sliced(x, axis, size, entry)
        elif not _is_array(entry):
            x = take_range(x, axis, _position(symbolic.as_size(entry), size), 1)

    order: list[int | None] = []
    sources = iter(range(len(used)))
    for entry in entries:
        source = None if entry is None else next(sources)
        if not symbolic.is_size(entry):
            order.append(source)
    return rearrange(x, len(used), order)


def _count_axes(entries: Sequence[Any]) -> int:
    """How many axes of the array these entries stand for, apart from those of a `...`."""
    return sum(entry is not None and entry is not ... for entry in entries)


def _is_mask(entry: object) -> bool:
    return _is_array(entry) and as_node(entry).dtype is dtypes.BOOL


def _without_masks(x: Node, key: tuple[Any, ...]) -> tuple[Any, ...]:
    """With each mask as the positions at which it is true, an array for each of its axes."""
    entries: list[Any] = []
    mask_sizes: dict[int, int] = {}
    for entry in key:
        if not _is_mask(entry):
            entries.append(entry)
            continue
        mask = literal_of(as_node(entry))
        if mask is None:
            refuse(
                "a mask that is computed would give a shape that depends on the data; write"
                " gorg.where(mask, x, 0) for x[mask], and gorg.where(mask, v, x) for x[mask] = v"
            )
        if mask.ndim == 0:
            refuse("a lone bool is not an index; write x[None] to add an axis")
        mask_sizes.update(enumerate(mask.shape, len(entries)))
        entries += mask.nonzero()
    for place, length in mask_sizes.items():
        if any(entry is ... for entry in entries[:place]):
            axis = from_end(x, -_count_axes(entries[place:]))
        else:
            axis = from_end(x, _count_axes(entries[:place]))
        size = last_sizes(x, -axis)[0]
        problem = f"the mask has size {length} where {{}} has {size}"
        if isinstance(size, int) and size != length:
            refuse(problem.format(x.type), StaticBoundsError)
        require_type(x, resized(x, axis, length).type, problem)
    return tuple(entries)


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
            # Each element of x[key] is told where it came from.
            plain = _without_masks(x, key)
            positions = [index(line, plain, clamped=True) for line in grid(known_sizes(x))]
            if not positions:  # A scalar has no grid, and its key is still to be checked.
                index(x, key)
            arrays = (entry for entry in key if _is_array(entry) and not _is_mask(entry))
            is_unique = not any(as_node(entry).ndim for entry in arrays)
            return put(x, values, positions, overwrites=overwrites, is_unique=is_unique)


def _is_array(entry: object) -> bool:
    return not (
        entry is None or entry is ... or isinstance(entry, slice) or symbolic.is_size(entry)
    )


def _expand_ellipsis(x: Node, entries: Sequence[Any]) -> list[Any]:
    """The entries for the last axes of `x`, with no `...` among them."""
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        refuse("an index can have only one `...`")
    if ellipses == [0] and x.type.shape.row is not None:
        return list(entries[1:])
    missing = len(known_sizes(x)) - _count_axes(entries)
    if missing < 0:
        refuse(f"too many indices for {x.type}", StaticBoundsError)
    place = ellipses[0] if ellipses else len(entries)
    return [*entries[:place], *[slice(None)] * missing, *entries[place + 1 :]]


def _from_start(bound: Size, size: Size) -> Size:
    """A negative bound counts from the end. So does `-k`, for a symbolic `k`."""
    if isinstance(bound, int):
        return bound + size if bound < 0 else bound
    if not sizes.is_nonnegative(-bound):
        guesses.assume(Comparison(bound, ">=", 0))
        return bound
    # Where k is 0, -k is the start and not the end.
    return size + bound if sizes.is_nonzero(bound) else (size + bound) * sizes.minimum(-bound, 1)


def _if_not_negative(x: Node, size: Size, *bounds: Size | None) -> Node:
    """`x`, with the condition that each bound that `_from_start` took to be a position is one."""
    for bound in bounds:
        if not isinstance(bound, sizes.Poly) or sizes.is_nonnegative(-bound):
            continue
        # `size - 1` is negative only for an empty axis, of which every slice is the same.
        if not sizes.is_nonnegative(bound) and bound != size - 1:
            x = After()(x, splat((bound,)))
    return x


def _position(position: Size, size: Size) -> Size:
    if isinstance(position, int) and isinstance(size, int) and not -size <= position < size:
        refuse(f"index {position} is out of bounds for an axis of size {size}", StaticBoundsError)
    return _from_start(position, size)


def _sliced(x: Node, axis: int, size: Size, entry: slice) -> Node:
    """A slice of a known size clamps, as in NumPy. One of a symbolic size must fit instead."""
    parts = entry.start, entry.stop, entry.step
    for part in parts:
        if part is not None and not symbolic.is_size(part):
            is_data = isinstance(part, Node)
            advice = "; for a start that is data, use gorg.dynamic_slice" if is_data else ""
            refuse(
                f"a slice takes ints and sizes, which fix its length, not {part!r}{advice}",
                given=part,
            )
    start, stop, step = (None if part is None else symbolic.as_size(part) for part in parts)
    step = 1 if step is None else step
    if not isinstance(step, int) or step == 0:
        refuse(f"the step of a slice is a number other than 0, not {step}", BadValueError)
    if isinstance(size, int) and isinstance(start, int | None) and isinstance(stop, int | None):
        first, count = _clamped_range(size, start, stop, step)
    else:
        first, count = _symbolic_range(size, start, stop, step)
        if step != 1 or count == 0:  # Otherwise a bound that is negative does not fit.
            x = _if_not_negative(x, size, start, stop)
    # A backward slice is a forward one of the reversed axis.
    x = flip(x, axis) if step < 0 else x
    stride = 1 if count in (0, 1) else abs(step)  # A step that is never taken may be any size.
    return x if (first, count) == (0, size) else take_range(x, axis, first, count, stride)


def _clamped_range(size: int, start: int | None, stop: int | None, step: int) -> tuple[Size, Size]:
    """The first position, counted in the direction of `step`, and the number of elements."""
    picked = range(size)[start:stop:step]
    if not picked:
        return 0, 0
    return picked[0] if step > 0 else size - 1 - picked[0], len(picked)


def _symbolic_range(
    size: Size, start: Size | None, stop: Size | None, step: int
) -> tuple[Size, Size]:
    """The same, for bounds that must fit."""

    def along_step(bound: Size) -> Size:
        position = _from_start(bound, size)
        return position if step > 0 else size - 1 - position

    first = 0 if start is None else along_step(start)
    end = size if stop is None else along_step(stop)
    count = sizes.ceil_divide(end - first, abs(step))
    return (0, 0) if sizes.is_nonnegative(-count) else (first, count)
