"""`x[...]`, in terms of slices, flips, gathers and rearrangements."""

from __future__ import annotations

from typing import Any

from gorg.errors import BadValueError, StaticBoundsError
from gorg.graph import guesses, symbolic
from gorg.graph.node import Node, as_node, blank, known_sizes, last_sizes, refuse
from gorg.graph.reverse import require_type
from gorg.ops.base import from_end, literal_of, resized
from gorg.ops.by_indices import by_indices
from gorg.ops.effects import After
from gorg.ops.gathering import Gather, fancy_positions, grid, put
from gorg.ops.layout import flip, rearrange
from gorg.ops.slicing import take_range
from gorg.ops.taking import as_indices
from gorg.types import dtypes, sizes
from gorg.types.constraints import Comparison
from gorg.types.sizes import Size
from gorg.types.variables import transaction


def index(x: Node, key: Any, *, clamped: bool = False) -> Node:
    """NumPy's indexing by ints, slices, None, `...`, arrays of integers and constant masks.

    With `clamped`, even a call that is about to raise reads only elements of `x`.
    """
    written = _without_masks(x, key if isinstance(key, tuple) else (key,))
    entries = _spelled_out(x, list(written))
    places = [k for k, entry in enumerate(entries) if _is_array(entry)]
    if len(places) == 1 and not clamped and not as_indices(entries[lone := places[0]]).ndim:
        # One position is taken first, so that its gradient is of one row, and not of a column.
        after = sum(entry is not None for entry in entries[lone:])
        x = by_indices(x, as_indices(entries.pop(lone)), -after)
    used = [entry for entry in entries if entry is not None]
    for axis, (entry, size) in enumerate(zip(used, last_sizes(x, len(used)), strict=True)):
        if isinstance(entry, slice):
            x = _sliced(x, axis - len(used), size, entry)
        elif not _is_array(entry):
            x = take_range(x, axis - len(used), _position(symbolic.as_size(entry), size), 1)

    order: list[int | None] = []
    remaining, arrays = iter(range(len(used))), dict[int, Node]()
    for entry in entries:
        source = None if entry is None else next(remaining)
        arrays |= {len(order): as_indices(entry)} if _is_array(entry) else {}
        order += [] if symbolic.is_size(entry) else [source]
    x = rearrange(x, len(used), order)
    if not arrays:
        return x

    # As in NumPy: if a slice separates arrays or ints, the arrays' axes come first.
    advanced = [k for k, entry in enumerate(written) if symbolic.is_size(entry) or _is_array(entry)]
    is_apart = advanced[-1] - advanced[0] >= len(advanced)
    if len(arrays) == 1 and not is_apart and not clamped:
        ((axis, indices),) = arrays.items()
        return by_indices(x, indices, axis - len(order))
    arrays = {x.ndim - len(order) + axis: indices for axis, indices in arrays.items()}
    positions = fancy_positions(known_sizes(x), arrays, 0 if is_apart else min(arrays))
    result: Node = Gather(x.ndim)(x, *positions)
    return result


def _is_mask(entry: object) -> bool:
    return _is_array(entry) and as_node(entry).dtype is dtypes.BOOL


def _without_masks(x: Node, key: tuple[Any, ...]) -> tuple[Any, ...]:
    """With each mask as the positions at which it is true, an array for each of its axes."""
    entries: list[Any] = []
    covered: dict[int, int] = {}
    for entry in key:
        if not _is_mask(entry):
            entries.append(entry)
        elif (mask := literal_of(as_node(entry))) is None:
            refuse(
                "a mask that is computed would give a shape that depends on the data; write"
                " gorg.where(mask, x, 0) for x[mask], and gorg.where(mask, v, x) for x[mask] = v"
            )
        elif mask.ndim == 0:
            refuse("a lone bool is not an index; write x[None] to add an axis")
        else:
            covered.update(enumerate(mask.shape, len(entries)))
            entries += mask.nonzero()
    for place, length in covered.items():
        is_late = any(entry is ... for entry in entries[:place])
        part = entries[place:] if is_late else entries[:place]
        count = sum(entry is not None for entry in part)
        axis = from_end(x, -count if is_late else count)
        problem = f"the mask has size {length} where {{}} has {last_sizes(x, -axis)[0]}"
        if isinstance(size := last_sizes(x, -axis)[0], int) and size != length:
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
        self._x, self._key = x, key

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
        x, key = self._x, self._key
        if key is None:
            refuse("x.at needs an index, as in x.at[i], or x.at[...] for all of x")
        with transaction():
            # Each element of x[key] is told where it came from.
            plain = _without_masks(x, key)
            positions = [index(line, plain, clamped=True) for line in grid(known_sizes(x))]
            if not positions:
                index(x, key)
            arrays = (entry for entry in key if _is_array(entry) and not _is_mask(entry))
            is_unique = not any(as_node(entry).ndim for entry in arrays)
            return put(x, values, positions, overwrites, is_unique)


def _is_array(entry: object) -> bool:
    return not (
        entry is None or entry is ... or isinstance(entry, slice) or symbolic.is_size(entry)
    )


def _spelled_out(x: Node, entries: list[Any]) -> list[Any]:
    """The entries for the last axes of `x`, with no `...` among them."""
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        refuse("an index can have only one `...`")
    if ellipses == [0] and x.type.shape.row is not None:
        return entries[1:]
    missing = len(known_sizes(x)) - sum(e is not None and e is not ... for e in entries)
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
            x = After()(x, blank((bound,)))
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
            advice = "; for a start that is data, use gorg.dynamic_slice" * isinstance(part, Node)
            refuse(f"a slice takes ints and sizes, which fix its length, not {part!r}{advice}")
    start, stop, step = (None if part is None else symbolic.as_size(part) for part in parts)
    step = 1 if step is None else step
    if not isinstance(step, int) or step == 0:
        refuse(f"the step of a slice is a number other than 0, not {step}", BadValueError)
    first: Size
    if isinstance(size, int) and isinstance(start, int | None) and isinstance(stop, int | None):
        picked = range(size)[start:stop:step]
        count: Size = len(picked)
        first = 0 if not picked else picked[0] if step > 0 else size - 1 - picked[0]
    else:
        # A backward slice is a forward one of the reversed axis.
        first, last = (
            default if bound is None else _from_start(bound, size)
            for bound, default in zip(
                (start, stop), (0, size) if step > 0 else (size - 1, -1), strict=True
            )
        )
        if step < 0:
            first, last = size - 1 - first, size - 1 - last
        count = sizes.ceil_divide(last - first, abs(step))
        if sizes.is_nonnegative(-count):
            first = count = 0
        if step != 1 or count == 0:  # Otherwise a bound that is negative does not fit.
            x = _if_not_negative(x, size, start, stop)
    x = flip(x, axis) if step < 0 else x
    stride = 1 if count in (0, 1) else abs(step)  # A step that is never taken may be any size.
    return x if (first, count) == (0, size) else take_range(x, axis, first, count, stride)
