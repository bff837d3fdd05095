"""Making views into index arithmetic.

    for i0 < n, i1 < k: tmp0[i0, i1] = in0[i1, i0]
    for i0 < n, i1 < m: out0[i0, i1] = dot over i2 < k of (tmp0[i0, i2] * in1[i2, i1])

becomes

    for i0 < n, i1 < m: out0[i0, i1] = dot over i2 < k of (in0[i2, i0] * in1[i2, i1])

A stage that only moves an index is free wherever it is used: in a contraction, and inside a loop or
a branch. On the way each stage takes the axis order of what it reads, so that after a transpose or
a convolution, work goes on along memory and fuses with its producer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Axis, Load
from gorg.ir.passes.inline import CHEAP, Substitution
from gorg.ir.passes.prune import prune
from gorg.ir.scope import Scope
from gorg.ir.stages import Scatter, Stage, Step
from gorg.types import sizes


def inline_views(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    views = Substitution()

    def inlined(step: Step) -> Sequence[Step]:
        if isinstance(step, Scatter):
            return [views.into_scatter(step)]
        if not isinstance(step, Stage):
            return [step]
        parts = _following_inputs(views.into_stage(step))
        if _is_view(parts[-1]):
            views.choose(parts[-1])
        return parts

    return prune(regions.map_steps(prune(steps, scope.kept), inlined), scope.kept)


def _is_view(stage: Stage) -> bool:
    if stage.reduction:
        return False
    if stage.buffer.shape or stage.loads:
        return not stage.body.operands
    return expr.cost([stage.body]) <= CHEAP  # Arithmetic on sizes is as free.


def _following_inputs(stage: Stage) -> list[Stage]:
    """The stage with its axes in the order that it reads them in, then a view in the old order."""
    does_work = stage.reduction or stage.body.operands
    # A contraction's schedule picks its own order, and a running reduction names its axis.
    if stage.reduction == "dot" or stage.running or not does_work:
        return [stage]
    kept = _order(stage.own_axes, stage.loads)
    reduced = _order(stage.reduced, stage.loads)
    if kept + reduced == stage.axes:
        return [stage]
    moved = stage.transposed(kept, reduced)
    if kept == stage.own_axes:
        return [attrs.evolve(moved, buffer=stage.buffer)]
    return [moved, Stage(stage.buffer, expr.load(moved.buffer, stages.index_of(kept)), stage.label)]


def _order(axes: tuple[Axis, ...], loads: Sequence[Load]) -> tuple[Axis, ...]:
    """That of most of the loads which have all of `axes`. A tie is against the present order."""
    if len(axes) < 2:
        return axes
    votes: Counter[tuple[Axis, ...]] = Counter()
    for load in loads:
        places = {x: k for k, position in enumerate(load.index) for x in sizes.leaves(position)}
        if all(axis in places for axis in axes):
            votes[tuple(sorted(axes, key=places.__getitem__))] += 1
    return max(votes, key=lambda order: (votes[order], order != axes), default=axes)
