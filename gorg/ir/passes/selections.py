"""Working under a mask, in place of finding the elements that it selects.

    tmp0[] = 0
    for i0 < n: tmp1[i0] = i64(in1[i0])
    tmp2[] = sum over i0 < n of tmp1[i0]
    size k0 = tmp2
    for i0 < k0: tmp3[i0] = False
    for i0 < n: tmp4[i0] = running sum along i0 of tmp1[i0]
    for i0 < k0: tmp5[i0] = 0
    for i0 < n: tmp6[i0] = (i0)
    for i0 < k0: tmp7[i0] = 0
    for i0 < n:
      v0 = (tmp4[i0] - 1)
      tmp7[v0 if and(in1[i0], (v0 < (k0)))] = (i0)
    for i0 < k0: tmp8[i0] = in0[tmp7[i0]]
    out0[] = sum over i0 < k0 of tmp8[i0]

becomes

    out0[] = sum over i0 < n of select(in1[i0], in0[i0], 0.0)

To find the positions takes scalar code and two passes. So where the selected elements are only
reduced, or put back where they came from, all the elements are computed, in vectors. No primitive
traps, so those that are not selected do no harm.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from gorg.ir import expr, stages
from gorg.ir.expr import Buffer, Expr, Load, Strided
from gorg.ir.passes.prune import prune
from gorg.ir.scope import Scope, each_block
from gorg.ir.sizing import Bind
from gorg.ir.stages import Routine, Scatter, Stage, Step, View
from gorg.types import sizes
from gorg.types.dtypes import BOOL

# Finding the positions took 2 ns an element, in which vectors do about this many instructions.
_MOST_COST = 200
# A mask of no more than one of the routine's words is not worth its call.
_SHORT_MASK = 64


@each_block
def work_under_masks(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    selections = [x for x in steps if isinstance(x, Scatter) and x.selection is not None and x.axes]
    if not selections:
        return steps
    steps = prune(steps, scope.kept)
    for positions in selections:
        if positions not in steps:
            continue
        spreading = _Spreading(positions)
        changed = prune([new for step in steps for new in spreading.replaced(step)], scope.kept)
        if positions not in changed and spreading.cost(changed) <= _MOST_COST:
            steps = spreading.before_the_count(changed)
    return steps


@each_block
def list_positions(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    """Finding the positions that are still needed by a routine, with no running count.

        for i0 < n: tmp0[i0] = i64(in0[i0])
        tmp1[] = sum over i0 < n of tmp0[i0]
        size k0 = tmp1
        for i0 < n: tmp2[i0] = running sum along i0 of tmp0[i0]
        for i0 < k0: out0[i0] = 0
        for i0 < n:
          v0 = (tmp2[i0] - 1)
          out0[v0 if and(in0[i0], (v0 < (k0)))] = (i0)

    becomes

        for i0 < n: tmp0[i0] = i64(in0[i0])
        tmp1[] = sum over i0 < n of tmp0[i0]
        size k0 = tmp1
        routine:
          out0 = nonzero(n, k0, in0)
    """
    if not scope.tuning.has_routines or not any(map(_is_long_selection, steps)):
        return steps
    listed = (_listed(step) if _is_long_selection(step) else [step] for step in steps)
    return prune([step for some in listed for step in some], scope.kept)


def _is_long_selection(step: Step) -> TypeGuard[Scatter]:
    if not isinstance(step, Scatter) or step.selection is None:
        return False
    return not sizes.is_nonnegative(_SHORT_MASK - stages.point_count(step.axes))


def _listed(positions: Scatter) -> list[Step]:
    assert positions.selection is not None
    shape = stages.extents(positions.axes)
    mask = stages.copied(positions.selection, shape)
    steps: list[Step] = []
    if mask is None or isinstance(mask, Strided):
        mask = Buffer(BOOL, shape)
        steps.append(Stage(mask, positions.selection, positions.label))
    result = positions.buffer
    numbers = mask.length, result.length
    return [*steps, Routine("nonzero", numbers, (View(mask),), (result,), label=positions.label)]


class _Spreading:
    """Gives each array of selected elements a twin, with an element for each of the mask's."""

    def __init__(self, positions: Scatter) -> None:
        (self._few,) = stages.axes_of(positions.buffer.shape)
        (self._all,) = positions.axes
        assert positions.selection is not None
        self._mask = positions.selection
        self._twins: dict[Buffer, Expr] = {positions.buffer: expr.index_value(self._all.size)}
        self._made: set[Buffer] = set()

    def cost(self, steps: Sequence[Step]) -> int:
        own = (x for x in steps if isinstance(x, Stage) and x.buffer in self._made)
        return sum(expr.cost([stage.body]) for stage in own)

    def before_the_count(self, steps: Sequence[Step]) -> Sequence[Step]:
        """With the new stages ahead of the `Bind` of the count, if they can share its pass."""
        count = sizes.as_atom(self._few.extent)
        place = next((k for k, x in enumerate(steps) if isinstance(x, Bind) and x.size is count), 0)
        moved: list[Step] = []
        later: list[Step] = []
        missing: set[Buffer] = set()
        for step in steps[place:]:
            if isinstance(step, Stage) and step.buffer in self._made and _is_free(step, missing):
                moved.append(step)
            else:
                later.append(step)
                missing.update(step.writes)
        return [*steps[:place], *moved, *later] if place else steps

    def replaced(self, step: Step) -> list[Step]:
        if not isinstance(step, Stage | Scatter) or step.axes != (self._few,):
            return [step]
        if isinstance(step, Scatter):
            return [self._put_back(step) or step]
        body = self._spread(step.body)
        if body is None or step.running:
            return [step]
        if step.reduction:
            kind = "sum" if step.reduction == "dot" else step.reduction
            body = expr.select(self._mask, body, stages.identity(kind, body.dtype))
            self._made.add(step.buffer)
            return [Stage(step.buffer, body, step.label, kind, (self._all,))]
        if not body.operands:
            self._twins[step.buffer] = body
            return [step]
        twin = Stage(Buffer(body.dtype, (self._all.extent,)), body, step.label)
        self._twins[step.buffer] = stages.own_load(twin.buffer)
        self._made.add(twin.buffer)
        return [step, twin]

    def _put_back(self, scatter: Scatter) -> Stage | None:
        value, target = self._spread(scatter.body), self._spread(scatter.target)
        if value is None or target is not stages.own_load(scatter.buffer):
            return None
        if scatter.own_axes != (self._all,):
            return None
        new = value if scatter.overwrites else scatter.start + value
        self._made.add(scatter.buffer)
        return Stage(scatter.buffer, expr.select(self._mask, new, scatter.start), scatter.label)

    def _spread(self, root: Expr) -> Expr | None:
        """None if it depends on more of an element than where that came from."""

        def twin(part: Expr) -> Expr:
            if isinstance(part, Load) and part.index == (self._few.size,):
                return self._twins.get(part.buffer, part)
            return part

        (found,) = expr.rewrite([root], twin)
        return None if self._few in expr.axes_in([found]) else found


def _is_free(stage: Stage, missing: set[Buffer]) -> bool:
    """Whether it needs none of those buffers, and no barrier."""
    is_safe = not stage.sizes and all(map(stages.is_in_bounds, stage.loads))
    return is_safe and missing.isdisjoint(stage.reads)
