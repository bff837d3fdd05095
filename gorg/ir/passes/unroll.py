"""Unrolling small stages into scalars, so that a run of them is straight code in registers.

    for i0 < 3: tmp0[i0] = (in0[i0] * in1[i0])
    out0[] = sum over i0 < 3 of tmp0[i0]

becomes

    scalars:
      out0[] = ((0.0 + (in0[0] * in1[0])) + ((in0[1] * in1[1]) + (in0[2] * in1[2])))

The step of an ODE solver or a filter is hundreds of operations on a few numbers each. As kernels
they would each cost a launch, a mostly empty vector and a trip through memory.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Collection, Sequence

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load
from gorg.ir.kernels import is_barrier
from gorg.ir.passes.short_axes import combined, points_of, reduction_of
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Check, Index, Scalars, Scatter, Stage, Step

# Beyond these, vectors win: the elements or terms of a stage, and its instructions when unrolled.
_MAX_ELEMENTS = 16
_MAX_COST = 200
# These bound one run: the time that code generation takes, and a kernel's arguments.
_MAX_RUN_COST = 2000
_MAX_BUFFERS = 96
# So few scalars are left as they are, free to go each with the kernels that it is next to.
_FEW = 8


@each_block
def unroll(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    """Other steps go ahead of the run, unless they need it, so that runs are long."""
    readers = Counter([*scope.kept, *(buffer for step in steps for buffer in set(step.reads))])
    costs = _costs(steps, scope.kept)
    result: list[Step] = []
    run = _Run(readers)
    for step in steps:
        if isinstance(step, Stage | Scatter) and step in costs:
            was_added = run.has_room(step) and run.add(step, costs[step])
            if not was_added:
                result += run.steps()
                run = _Run(readers)
                run.add(step, costs[step])
        elif isinstance(step, Check) and (run.checks or step.culprit in run.elements):
            run.checks.append(step)  # Checks keep their order.
        else:
            # What may have an effect must not overtake a check.
            overtakes = run.checks and not isinstance(step, Stage | Scatter | Check)
            if overtakes or is_barrier(step) or not run.elements.keys().isdisjoint(step.reads):
                result += run.steps()
                run = _Run(readers)
            result.append(step)
    return result + run.steps()


class _NeedsMemory(Exception):
    pass


class _Run:
    """Unrolled stages that wait to become one step."""

    def __init__(self, readers: Counter[Buffer]) -> None:
        self.readers = readers
        """How many steps are still to read each buffer. A kept buffer never runs out."""
        self.elements: dict[Buffer, dict[Index, Expr]] = {}
        self.arguments: set[Buffer] = set()
        self.members: list[Stage | Scatter] = []
        self.checks: list[Check] = []
        self.cost = 0

    def has_room(self, step: Stage | Scatter) -> bool:
        return self.cost <= _MAX_RUN_COST and len(self.arguments.union(step.reads)) < _MAX_BUFFERS

    def add(self, step: Stage | Scatter, cost: int) -> bool:
        """False if the step needs some of the run in memory, to read it at a varying index."""
        try:
            found = self._stage(step) if isinstance(step, Stage) else self._scatter(step)
        except _NeedsMemory:
            return False
        self.elements[step.buffer] = found
        self.members.append(step)
        self.cost += cost
        self.arguments.add(step.buffer)
        for buffer in set(step.reads):
            self.readers[buffer] -= 1
            if buffer not in self.elements:
                self.arguments.add(buffer)
            elif not self.readers[buffer]:
                self.arguments.remove(buffer)
        return True

    def _read(self, part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer not in self.elements:
            return part
        if not all(isinstance(position, int) for position in part.index):
            raise _NeedsMemory
        # An index that is out of range is under a guard that is false.
        found = self.elements[part.buffer].get(part.index)
        return expr.const(0, part.dtype) if found is None else found

    def _at(self, roots: Sequence[Expr], axes: Sequence[Axis], point: Index) -> list[Expr]:
        return expr.rewrite(roots, self._read, dict(zip(axes, point, strict=True)))

    def _stage(self, stage: Stage) -> dict[Index, Expr]:
        axes = stage.own_axes
        found: dict[Index, Expr] = {}
        for point in points_of(axes):
            if stage.running is None:
                every = (point + inner for inner in points_of(stage.reduced))
                terms = [self._at([stage.body], stage.axes, x)[0] for x in every]
                found[point] = reduction_of(stage.reduction, terms)
                continue
            along = stage.running.position
            before = (*point[:along], point[along] - 1, *point[along + 1 :])
            so_far = [found[before]] if point[along] else []
            found[point] = combined(stage.reduction, so_far + self._at([stage.body], axes, point))
        return found

    def _scatter(self, scatter: Scatter) -> dict[Index, Expr]:
        axes = scatter.own_axes
        target = scatter.target
        found = {point: self._at([scatter.start], axes, point)[0] for point in points_of(axes)}
        guard = expr.TRUE if target.guard is None else target.guard
        roots = [scatter.body, guard, *map(expr.index_value, target.index)]
        for point in points_of(scatter.axes):
            value, is_valid, *place = self._at(roots, scatter.axes, point)
            for index, old in found.items():
                hits = (x.equals(expr.index_value(k)) for x, k in zip(place, index, strict=True))
                is_hit = functools.reduce(operator.and_, hits, is_valid)
                new = value if scatter.overwrites else old + value
                found[index] = expr.select(is_hit, new, old)
        return found

    def steps(self) -> list[Step]:
        if len(self.members) <= _FEW and all(map(_is_scalar, self.members)):
            return [*self.members, *self.checks]
        stored = [
            (Load(buffer.dtype, buffer, index, None), value)
            for buffer, elements in self.elements.items()
            if self.readers[buffer]
            for index, value in elements.items()
        ]
        if not stored:
            return [*self.checks]
        targets, values = zip(*stored, strict=True)
        label = " ".join(member.label for member in self.members)
        return [Scalars(targets, values, label), *self.checks]


def _is_scalar(step: Stage | Scatter) -> bool:
    return isinstance(step, Stage) and not step.buffer.shape and not step.reduced


def _cost(step: Stage | Scatter) -> int | None:
    """None unless it is small enough."""
    elements = step.buffer.length
    each = stages.point_count(step.reduced if isinstance(step, Stage) else step.axes)
    if not isinstance(elements, int) or not isinstance(each, int):
        return None
    if max(elements, each) > _MAX_ELEMENTS:
        return None
    # Most of the conditions and loads of a join fall away at a constant index.
    cost = elements * each * (expr.cost([step.body], free=("select", "le", "and")) + 1)
    return cost if cost <= _MAX_COST or elements * each == 1 else None


def _costs(steps: Sequence[Step], kept: Collection[Buffer]) -> dict[Step, int]:
    """Of the steps to unroll. What is next to a loop over its own shape is better off in that."""
    costs: dict[Step, int] = {}
    # Forwards: a stage that reads the result of a loop of its own shape joins that loop.
    looped: set[Buffer] = set()
    for step in steps:
        if not isinstance(step, Stage | Scatter):
            continue
        shape = step.buffer.shape if isinstance(step, Stage) else ()
        follows = shape and any(x in looped and x.shape == shape for x in step.reads)
        cost = None if follows else _cost(step)
        if cost is not None:
            costs[step] = cost
        elif shape:
            looped.add(step.buffer)
    # Backwards: so does a map that only such loops read.
    otherwise_read = set(kept)
    for step in reversed(steps):
        shape = step.buffer.shape if isinstance(step, Stage) and not step.reduction else ()
        if shape and otherwise_read.isdisjoint(step.writes):
            costs.pop(step, None)
        is_loop = shape and step not in costs
        otherwise_read.update(x for x in step.reads if not is_loop or x.shape != shape)
    return costs
