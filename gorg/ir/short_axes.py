"""Writing out short axes of large stages, such as a pooling window or the 3 of `[n, n, 3]`.

A loop over one would fill no vector, and would keep its stage from fusing with others.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from gorg.ir import expr, stages, unroll
from gorg.ir.expr import Buffer
from gorg.ir.stages import Stage, Step
from gorg.types import sizes

# Vectors can be taken this far apart cheaply. A longer reduction is written out only if its loads
# are of neighbours.
SHORT = 4
_MAX_TERMS = 16


def written_out(steps: Sequence[Step]) -> list[Step]:
    return [new for step in steps for new in (_stage(step) if isinstance(step, Stage) else [step])]


def _stage(stage: Stage) -> list[Stage]:
    own = stages.axes_of(stage.buffer.shape)
    if not own or not stage.reduced or (stage.reduction == "dot" and len(own) > 1):
        return [stage]
    terms = sizes.product(axis.extent for axis in stage.reduced)
    is_across = all(expr.stride(load, own[-1]) in (0, 1) for load in stage.loads)
    if isinstance(terms, int) and terms <= (_MAX_TERMS if is_across else SHORT):
        points = (dict(zip(stage.reduced, x, strict=True)) for x in unroll.points(stage.reduced))
        values = [expr.rewrite([stage.body], axes=point)[0] for point in points]
        return [Stage(stage.buffer, unroll.reduction_of(stage.reduction, values), stage.label)]
    *outer, last = own
    if not isinstance(last.extent, int) or last.extent > SHORT or stage.reduction == "dot":
        return [stage]

    # A reduction for each position. They share one loop, and all that they have in common.
    reduced = stages.axes_of([axis.extent for axis in stage.reduced], len(outer))
    moves = {old: new.size for old, new in zip(stage.reduced, reduced, strict=True)}
    parts: list[Stage] = []
    joined: expr.Expr = expr.const(0, stage.buffer.dtype)
    for position in range(last.extent):
        buffer = Buffer(stage.buffer.dtype, stage.buffer.shape[:-1])
        (body,) = expr.rewrite([stage.body], axes=moves | {last: position})
        parts.append(attrs.evolve(stage, buffer=buffer, body=body, reduced=reduced))
        value = expr.load(buffer, stages.own_index(buffer))
        joined = expr.select(expr.at_least(last.size, position), value, joined)
    return [*parts, Stage(stage.buffer, joined, stage.label)]
