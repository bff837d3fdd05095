"""Routines: whole algorithms, such as a sort or a factorisation, that a backend has code for.

No pass looks inside one. An op that calls a routine also has a form in stages, or runs on the host,
for the backends that have none.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Load
from gorg.ir.stages import Tensor, View
from gorg.types import sizes
from gorg.types.sizes import Size


class Transform(enum.IntEnum):
    """What the routine "fourier" does. The last two have real data at one end."""

    FORWARD, INVERSE, REAL, HERMITIAN = range(4)


def count_of(tensor: Tensor, rank: int) -> Size:
    """How many rows or matrices it holds."""
    return sizes.product(tensor.shape[:-rank])


def matrices(tensor: Tensor, views: Mapping[Buffer, Load]) -> View:
    """Its matrices where they already are, if it is a transpose, a slice or a broadcast.

    `views` has the load that each such buffer is a copy of.
    """
    index = stages.loop_over(tensor.shape)[1]
    load = stages.own_load(tensor.buffer)
    rows, columns = tensor.shape[-2:]
    found = View(tensor.buffer, 0, (columns, 1, rows * columns))
    while load.buffer in views:
        moves = dict(zip(stages.axes_of(load.buffer.shape), load.index, strict=True))
        (source,) = expr.rewrite([views[load.buffer]], axes=moves)
        if not isinstance(source, Load):
            break
        load = source
        found = _evenly_spaced(load, index, tensor.shape) or found
    return found


def _evenly_spaced(load: Load, index: stages.Index, shape: stages.Index) -> View | None:
    """None unless the batch has one stride, and rows or columns are runs that do not overlap."""
    offset = load.address
    strides: list[Size | None] = []
    for position in index:
        axis = sizes.as_atom(position)
        split = (None, offset) if axis is None else sizes.split_linear(offset, axis)
        if split is None:
            return None
        strides.append(split[0])
        offset = split[1]
    parts = (x for x in (offset, *strides) if x is not None)
    if any(isinstance(leaf, Axis) for part in parts for leaf in sizes.leaves(part)):
        return None

    *batch, down, across = strides
    *counts, rows, columns = shape
    steps = [(x, sizes.product(counts[k + 1 :])) for k, x in enumerate(batch) if x is not None]
    step = steps[-1][0] if steps else 0
    if any(stride != step * inner for stride, inner in steps):
        return None
    spacing: tuple[Size, ...]
    if across in (None, 1) and (down is None or sizes.is_nonnegative(down - columns)):
        spacing = columns if down is None else down, 1, step
    elif down in (None, 1) and across is not None and sizes.is_nonnegative(across - rows):
        spacing = 1, across, step
    else:
        return None
    return View(load.buffer, offset, spacing, stages.is_in_bounds(load))
