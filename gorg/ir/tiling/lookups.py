"""Gathers from so few elements that choosing among them all is quicker, as in `scores[k, base]`."""

from __future__ import annotations

from gorg.ir import expr
from gorg.ir.expr import Axis, Expr, Load
from gorg.types import sizes


def choices(load: Load, axis: Axis, most: int) -> tuple[Expr, list[Load]] | None:
    """The position that differs between the lanes, and the element at each that it may be.

    All those are within the buffer, whatever the guard says.
    """
    moving = [k for k, x in enumerate(load.index) if not _is_alike_in_all_lanes(x, axis)]
    if len(moving) != 1:
        return None
    (dimension,) = moving
    position = load.index[dimension]
    computed = expr.computed_in([position])
    extent = load.buffer.shape[dimension]
    if len(computed) != 1 or position != expr.as_index(computed[0]):
        return None
    if not isinstance(extent, int) or extent > most:
        return None
    before, after = load.index[:dimension], load.index[dimension + 1 :]
    is_inside = all(map(expr.is_position, (*before, 0, *after), load.buffer.shape))
    if load.guard is not None and not is_inside:
        return None
    indices = ((*before, k, *after) for k in range(extent))
    return computed[0], [Load(load.dtype, load.buffer, index, None) for index in indices]


def _is_alike_in_all_lanes(position: sizes.Size, axis: Axis) -> bool:
    return not expr.computed_in([position]) and axis not in sizes.leaves(position)
