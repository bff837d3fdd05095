"""Merging a sum over the batch axes of a contraction into that contraction.

    for i0 < b, i1 < 30, i2 < 20:
      tmp0[i0, i1, i2] = dot over i3 < t of scale(in0[i0, i3, i1], in1[i0, i3, i2])
    for i0 < 30, i1 < 20: out0[i0, i1] = sum over i2 < b of tmp0[i2, i0, i1]

becomes

    for i0 < 30, i1 < 20:
      out0[i0, i1] = dot over i2 < b, i3 < t of scale(in0[i2, i3, i0], in1[i2, i3, i1])

That is the gradient of `w` in `x[b, t, k] @ w[k, n]`, which then needs no `[b, k, n]` buffer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Load
from gorg.ir.passes.prune import prune
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Stage, Step
from gorg.types.sizes import Size


@each_block
def merge_contractions(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    dots = {x.buffer: x for x in steps if isinstance(x, Stage) and x.reduction == "dot"}
    if not dots:
        return steps
    readers = Counter([*scope.kept, *regions.reads(steps)])

    def merged(step: Step) -> Step:
        match step:
            case Stage(body=Load(buffer=buffer) as load, reduction="sum", may_contract=True):
                # Another reader would need the contraction as it is, so it would be done twice.
                if buffer in dots and readers[buffer] == 1:
                    return _merged(step, load, dots[buffer])
        return step

    return prune([merged(step) for step in steps], scope.kept)


def _merged(total: Stage, load: Load, dot: Stage) -> Stage:
    """`total` adds up `load`, which reads `dot`."""
    extents: dict[Size, Size] = {axis.size: axis.extent for axis in total.axes}
    is_permutation = Counter(load.index) == Counter(extents.keys())
    if not is_permutation or tuple(map(extents.get, load.index)) != load.buffer.shape:
        return total
    inner = stages.axes_of(stages.extents(dot.reduced), len(total.axes))
    moves = dict(zip(dot.axes, load.index + stages.index_of(inner), strict=True))
    (body,) = expr.rewrite([dot.body], axes=moves)
    # A batch axis is one that both factors have.
    if not all(expr.axes_in([factor]).issuperset(total.reduced) for factor in body.operands):
        return total
    return Stage(total.buffer, body, f"{dot.label} {total.label}", "dot", total.reduced + inner)
