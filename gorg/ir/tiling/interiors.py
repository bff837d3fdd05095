"""The interior of a map: the points that no boundary condition concerns.

    for i0 < 100: out0[i0] = select((i0 >= 1), in0[i0 - 1 if (i0 >= 1)], 0.0)

has, after a margin of one point, the interior

    for i0 < 99: out0[i0 + 1] = in0[i0]

Its loads need no mask, and an index that wraps or is clamped at the edges is a plain one there.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import attrs

from gorg.ir import expr
from gorg.ir.expr import Apply, Axis
from gorg.ir.kernels import Nest
from gorg.ir.tiling import costs
from gorg.types import sizes
from gorg.types.dtypes import I64
from gorg.types.sizes import Size

# Margins may take up to this part of an axis.
_MOST_MARGIN = 0.3
# The first vector of a line and its last are at the edges.
_LEAST_VECTORS = 3


@attrs.frozen
class Interior:
    nest: Nest
    axes: Mapping[Axis, tuple[int, Axis]]
    """For each axis that has a margin: where the interior starts, and its own axis."""


def interior(nest: Nest, along: Axis, lanes: int) -> Interior | None:
    """None unless something is decided there along the axis that has the lanes."""
    if costs.typical(along.extent) < _LEAST_VECTORS * lanes:
        return None
    boundaries = list(dict.fromkeys(_boundaries(nest)))
    found = {}
    for axis in nest.axes:
        before, after = _margins(axis, boundaries)
        if before or after:
            found[axis] = before, Axis(axis.position, axis.extent - before - after)
    if along not in found:
        return None
    moves = {axis: before + inner.size for axis, (before, inner) in found.items()}
    return Interior(nest.rewritten(axes=moves), found)


def _boundaries(nest: Nest) -> Iterator[Size]:
    """Sizes that change their sign where a condition, a quotient, a `min` or a `max` changes."""
    for part in expr.walk(nest.expressions):
        match part:
            case Apply(_, "lt" | "le" | "eq" | "min" | "max", (a, b)) if a.dtype == I64:
                left, right = expr.known_index(a), expr.known_index(b)
                if left is not None and right is not None:
                    yield right - left
    for index in expr.indices(nest.expressions):
        for atom in sizes.compounds(index):
            yield atom.left - atom.right
            if atom.operator == "//":
                yield atom.left


def _margins(axis: Axis, boundaries: Sequence[Size]) -> tuple[int, int]:
    """The points at each end that hold every boundary which is near that end."""
    most = _MOST_MARGIN * costs.typical(axis.extent) / 2
    margins = [0, 0]
    for boundary in boundaries:
        slope, first = sizes.split_linear(boundary, axis) or (0, 0)
        if not isinstance(slope, int) or slope == 0:
            continue
        last = first + slope * (axis.extent - 1)
        for end, (value, inwards) in enumerate([(first, slope), (last, -slope)]):
            if isinstance(value, int) and value * inwards <= 0 and -value // inwards < max(most, 1):
                margins[end] = max(margins[end], -value // inwards + 1)
    before, after = margins
    return (0, 0) if sizes.is_nonnegative(before + after - axis.extent) else (before, after)
