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

from gorg.ir import expr, kernels, stages
from gorg.ir.expr import Axis, Buffer, Load
from gorg.ir.passes.inline import CHEAP, Substitution
from gorg.ir.passes.prune import prune
from gorg.ir.regions import Branch, Loop
from gorg.ir.scope import Scope
from gorg.ir.stages import Scatter, Stage, Step
from gorg.types import sizes
from gorg.types.dtypes import I64

# The expressions in a start from data, which each use computes again: two axes' wraps and guards.
_LONGEST_SHIFT = 32
_FEW_ROWS = 16


def inline_views(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    views = Substitution()
    shifted = Substitution()
    """Views whose start is data. A contraction is better off with a copy of one."""
    lasting = {*scope.interface.constants, *(x.buffer for x in scope.interface.inputs)}
    lasting.difference_update(scope.interface.overwritten)

    def block(steps: Sequence[Step]) -> list[Step]:
        result: list[Step] = []
        spent: set[Buffer] = set()
        """What an update may have overwritten by now."""
        for step, overwritten in zip(steps, _overwritten(steps), strict=True):
            spent.update(x for x in overwritten if x not in lasting)
            if isinstance(step, Loop | Branch):
                # The old elements that it wants must be read before, so their views stay stages.
                views.forget(spent)
                shifted.forget(spent)
                result.append(step.map_blocks(lambda x: x.with_steps(block(x.steps))))
            elif isinstance(step, Stage):
                stage = views.into_stage(step)
                if kernels.contraction_of(stage) is None:
                    stage = shifted.into_stage(stage)
                result += _following_inputs(stage)
                assert isinstance(result[-1], Stage)
                if _is_view(result[-1]):
                    views.choose(result[-1])
                elif _is_shifted_view(result[-1]):
                    shifted.choose(result[-1])
            else:
                for chosen in (views, shifted):
                    step = chosen.into_scatter(step) if isinstance(step, Scatter) else step
                result.append(step)
        return result

    return prune(block(prune(steps, scope.kept)), scope.kept)


def _overwritten(steps: Sequence[Step]) -> list[set[Buffer]]:
    """For each step, the buffers that it would like to change in place."""
    sources = {
        step.buffer: stages.copied(step.body, step.buffer.shape)
        for step in steps
        if isinstance(step, Stage) and not step.reduction
    }
    found: list[set[Buffer | None]] = []
    for step in steps:
        match step:
            case Scatter():
                found.append({stages.copied(step.start, step.buffer.shape)})
            case Loop():
                found.append({sources.get(carry.initial) for carry in step.carries})
            case Branch():
                inner = (x for arm in step.blocks for x in _overwritten(arm.steps))
                found.append({*map(sources.get, step.defaults.values())}.union(*inner))
            case _:
                found.append(set())
    return [{x for x in some if x is not None and x.shape} for some in found]


def _is_view(stage: Stage) -> bool:
    if stage.reduction:
        return False
    if stage.buffer.shape or stage.loads:
        return not stage.body.operands
    return expr.cost([stage.body]) <= CHEAP  # Arithmetic on sizes is as free.


def _is_shifted_view(stage: Stage) -> bool:
    """Whether it is a load, or positions, in which all that is data is the same at every point."""
    body = stage.body
    if stage.reduction or not stage.buffer.shape or len(expr.walk([body])) > _LONGEST_SHIFT:
        return False
    if isinstance(body, Load):
        # Of a few long rows, as for the lanes of a `vmap`, unrolled code may want one element each.
        most = 1 if isinstance(stage.buffer.length, int) else _FEW_ROWS
        return sizes.is_nonnegative(most - stages.point_count(expr.axes_in(body.operands)))
    return body.dtype == I64 and not expr.axes_in(expr.computed_in([expr.as_index(body)]))


def _following_inputs(stage: Stage) -> list[Stage]:
    """The stage with its axes in the order that it reads them in, then a view in the old order."""
    does_work = stage.reduction or stage.body.operands
    # A contraction's schedule picks its own order, and a running reduction names its axis.
    if kernels.contraction_of(stage) or stage.running or not does_work:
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
