"""From a slice to the range of positions that it picks: for numbers, sizes and data as bounds."""

from __future__ import annotations

from typing import TypeAlias

from gorg.errors import BadValueError
from gorg.graph import guesses
from gorg.graph.node import Node, refuse, splat
from gorg.ops.by_indices import by_indices
from gorg.ops.creation.arrays import iota
from gorg.ops.effects.checking import guarded
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.table import call, where
from gorg.ops.indexing.slicing import take_range
from gorg.ops.shapes.layout import flip
from gorg.ops.shapes.measuring import as_bound, as_data, size_of
from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size

Range: TypeAlias = tuple[Size, Size] | Node
"""The first position, counted in the direction of the step, and the number of elements.

Where the step is not a number, it is the positions themselves.
"""


def sliced(x: Node, axis: int, size: Size, entry: slice, known: dict[int, Range]) -> Node:
    """A slice clamps, as in NumPy, unless it has only named sizes. Then it must fit instead.

    `known` has the ranges that have been found for arrays of this shape, by axis.
    """
    parts = entry.start, entry.stop, entry.step
    start, stop, step = (x if x is None else as_bound(x, "each part of a slice") for x in parts)
    step = 1 if step is None else step
    if isinstance(step, Node) or is_local(step):
        positions = known.get(axis)
        if not isinstance(positions, Node):
            positions = known[axis] = _positions(size, start, stop, as_data(step))
        return by_indices(x, positions, axis)
    if not isinstance(step, int) or step == 0:
        refuse(f"the step of a slice is a number other than 0, not {step}", BadValueError)
    if isinstance(size, int) and isinstance(start, int | None) and isinstance(stop, int | None):
        first, count = _clamped_range(size, start, stop, step)
    elif isinstance(start, Node) or isinstance(stop, Node) or is_local(size, start or 0, stop or 0):
        found = known.get(axis)
        if not isinstance(found, tuple):
            found = known[axis] = _local_range(size, start, stop, step)
        first, count = found
    else:
        first, count = _symbolic_range(size, start, stop, step)
        if step != 1 or count == 0:  # Otherwise a bound that is negative does not fit.
            x = _if_not_negative(x, size, start, stop)
    # A backward slice is a forward one of the reversed axis.
    x = flip(x, axis) if step < 0 else x
    stride = 1 if count in (0, 1) else abs(step)  # A step that is never taken may be any size.
    return x if (first, count) == (0, size) else take_range(x, axis, first, count, stride)


def _local_range(
    size: Size, start: Size | Node | None, stop: Size | Node | None, step: int
) -> tuple[Size, Size]:
    """Where a size is local, or a bound is data."""
    first = 0 if start is None else _clamped(start, size, step)
    end = size if stop is None else _clamped(stop, size, step)
    if not isinstance(first, Node) and not isinstance(end, Node):
        return first, sizes.maximum(sizes.ceil_divide(end - first, abs(step)), 0)
    span = as_data(end) - as_data(first)
    count = span if abs(step) == 1 else (span - 1) // min(abs(step), 2**62) + 1
    return size_of(first) if isinstance(first, Node) else first, size_of(count)


def _positions(size: Size, start: Size | Node | None, stop: Size | Node | None, step: Node) -> Node:
    is_forward = step > 0

    def along_step(bound: Size | Node) -> Node:
        forward, backward = (as_data(_clamped(bound, size, way)) for way in (1, -1))
        return where(is_forward, forward, backward)

    length = as_data(size)
    first = as_data(0) if start is None else along_step(start)
    end = length if stop is None else along_step(stop)
    stride = call("maximum", abs(call("maximum", step, -(2**62))), 1)
    count = guarded((end - first - 1) // stride + 1, step != 0, BadValueError, "a step is 0")
    along = iota(size_of(count)) * stride + first
    return where(is_forward, along, length - 1 - along)


def _clamped(bound: Size | Node, size: Size, step: int) -> Size | Node:
    """From 0 to `size`, in the direction of the step. It is data if its sign is unknown."""
    if not isinstance(bound, Node):
        # Going backward, `bound` is as far from the one end as `-1 - bound` is from the other.
        along = bound if step > 0 else -1 - bound
        if sizes.is_nonnegative(along):
            return sizes.minimum(along, size)
        if sizes.is_nonnegative(-1 - along):
            return sizes.maximum(size + along, 0)
    data = as_data(bound) if step > 0 else -1 - as_data(bound)
    length = as_data(size)
    return where(data < 0, call("maximum", length + data, 0), call("minimum", data, length))


def from_start(bound: Size, size: Size) -> Size:
    """A negative bound counts from the end. So does `-k`, for a symbolic `k`."""
    if isinstance(bound, int):
        return bound + size if bound < 0 else bound
    if not sizes.is_nonnegative(-bound):
        guesses.assume(Comparison(bound, ">=", 0))
        return bound
    # Where k is 0, -k is the start and not the end.
    return size + bound if sizes.is_nonzero(bound) else (size + bound) * sizes.minimum(-bound, 1)


def _if_not_negative(x: Node, size: Size, *bounds: Size | None) -> Node:
    """`x`, with the condition that each bound that `from_start` took to be a position is one."""
    for bound in bounds:
        if not isinstance(bound, sizes.Poly) or sizes.is_nonnegative(-bound):
            continue
        # `size - 1` is negative only for an empty axis, of which every slice is the same.
        if not sizes.is_nonnegative(bound) and bound != size - 1:
            x = After()(x, splat((bound,)))
    return x


def _clamped_range(size: int, start: int | None, stop: int | None, step: int) -> tuple[Size, Size]:
    picked = range(size)[start:stop:step]
    if not picked:
        return 0, 0
    return picked[0] if step > 0 else size - 1 - picked[0], len(picked)


def _symbolic_range(
    size: Size, start: Size | None, stop: Size | None, step: int
) -> tuple[Size, Size]:
    """For bounds that must fit."""

    def along_step(bound: Size) -> Size:
        position = from_start(bound, size)
        return position if step > 0 else size - 1 - position

    first = 0 if start is None else along_step(start)
    end = size if stop is None else along_step(stop)
    count = sizes.ceil_divide(end - first, abs(step))
    return (0, 0) if sizes.is_nonnegative(-count) else (first, count)
