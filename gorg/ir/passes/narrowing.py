"""Computing only those results of a reduction that are read, if they are a small part.

    for i0 < n, i1 < n: tmp0[i0, i1] = dot over i2 < k of (in0[i0, i2] * in1[i2, i1])
    for i0 < n: out0[i0] = tmp0[i0, i0]

becomes

    for i0 < n: tmp1[i0] = dot over i1 < k of (in0[i0, i1] * in1[i1, i0])
    for i0 < n: out0[i0] = tmp1[i0]

So `trace(a @ b)` costs what `(a * b.T).sum()` does.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Buffer, Load
from gorg.ir.passes import sole_readers
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Stage, Step
from gorg.ir.tiling import costs
from gorg.types import sizes
from gorg.types.local_sizes import is_local

# What is left may no longer be a product of matrices, which is several times faster for each term.
_LEAST_SAVING = 8


@each_block
def narrow_reductions(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    return sole_readers.rewritten(steps, scope.kept, _narrowed)


def _reads_little(load: Load) -> bool:
    """The reduction stays where it is, so the index must rest on no check or size after it."""
    axes = expr.axes_in([load])
    if load.operands or is_local(*load.index, *stages.extents(axes)):
        return False
    if any(map(sizes.compounds, load.index)) or not stages.is_in_bounds(load):
        return False
    whole = costs.points(stages.axes_of(load.buffer.shape))
    return _LEAST_SAVING * costs.points(axes) <= whole


def _narrowed(reduction: Stage, reader: Stage, load: Load) -> tuple[Stage, Stage]:
    if not _reads_little(load):
        return reduction, reader
    used = [axis for axis in reader.axes if axis in expr.axes_in([load])]
    own = stages.axes_of(stages.extents(used))
    reduced = stages.axes_of(stages.extents(reduction.reduced), len(own))
    (place,) = expr.rewrite([load], axes=dict(zip(used, stages.index_of(own), strict=True)))
    assert isinstance(place, Load)
    moves = dict(zip(reduction.axes, (*place.index, *stages.index_of(reduced)), strict=True))
    (term,) = expr.rewrite([reduction.body], axes=moves)
    buffer = Buffer(load.dtype, stages.extents(own))
    new = expr.load(buffer, stages.index_of(used))
    narrow = attrs.evolve(reduction, buffer=buffer, body=term, reduced=reduced)
    return narrow, sole_readers.reading(reader, load, new)
