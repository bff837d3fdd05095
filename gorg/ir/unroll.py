"""Unrolling small stages into scalars, so that a run of them is straight code in registers.

The step of an ODE solver or a filter is hundreds of operations on a few numbers each. As kernels
they would each cost a launch, a mostly empty vector and a trip through memory.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Collection, Sequence

from gorg.ir import expr, inline, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load
from gorg.ir.short_axes import combined, points_of, reduction_of
from gorg.ir.stages import Check, Index, Scalars, Scatter, Stage, Step

# Beyond these, vectors win: the elements or terms of a stage, and its instructions when unrolled.
_MAX_ELEMENTS = 16
_MAX_COST = 200
# These bound one run: the time that code generation takes, and a kernel's arguments.
_MAX_RUN_COST = 2000
_MAX_BUFFERS = 96
# So few scalars are left as they are, free to go each with the kernels that it is next to.
_FEW = 8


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
        for buffer in set(stages.reads(step)):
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
        axes, body = stages.axes_of(stage.buffer.shape), stage.body
        if stage.running is not None:
            along, found = stage.running.position, dict[Index, Expr]()
            for point in points_of(axes):
                (value,) = self._at([body], axes, point)
                before = (*point[:along], point[along] - 1, *point[along + 1 :])
                terms = [found[before], value] if point[along] else [value]
                found[point] = combined(stage.reduction, terms)
            return found
        every, inner = axes + stage.reduced, points_of(stage.reduced)
        return {
            point: reduction_of(
                stage.reduction, [self._at([body], every, point + k)[0] for k in inner]
            )
            for point in points_of(axes)
        }

    def _scatter(self, scatter: Scatter) -> dict[Index, Expr]:
        axes, target = stages.axes_of(scatter.buffer.shape), scatter.target
        found = {point: self._at([scatter.start], axes, point)[0] for point in points_of(axes)}
        guard = expr.TRUE if target.guard is None else target.guard
        roots = [scatter.body, guard, *map(expr.index_value, target.index)]
        for point in points_of(scatter.axes):
            value, is_valid, *place = self._at(roots, scatter.axes, point)
            for index, old in found.items():
                hits = (x.equals(expr.index_value(k)) for x, k in zip(place, index, strict=True))
                new = value if scatter.overwrites else old + value
                found[index] = expr.select(
                    functools.reduce(operator.and_, hits, is_valid), new, old
                )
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
    cost = elements * each * (inline.cost([step.body], free=("select", "le", "and")) + 1)
    return cost if cost <= _MAX_COST or elements * each == 1 else None


def _costs(steps: Sequence[Step], kept: Collection[Buffer]) -> dict[Step, int]:
    """Of the steps to unroll. What is next to a loop over its own shape is better off in that."""
    costs: dict[Step, int] = {}
    looped: set[Buffer] = set()
    for step in (step for step in steps if isinstance(step, Stage | Scatter)):
        shape = step.buffer.shape if isinstance(step, Stage) else ()
        follows = shape and any(x in looped and x.shape == shape for x in stages.reads(step))
        if not follows and (cost := _cost(step)) is not None:
            costs[step] = cost
        elif shape:
            looped.add(step.buffer)
    otherwise_read = set(kept)
    for later in reversed(steps):
        shape = later.buffer.shape if isinstance(later, Stage) and not later.reduction else ()
        if shape and otherwise_read.isdisjoint(stages.writes(later)):
            costs.pop(later, None)
        is_loop = shape and later not in costs
        otherwise_read.update(x for x in stages.reads(later) if not is_loop or x.shape != shape)
    return costs


def unroll(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Other steps go ahead of the run, unless they need it, so that runs are long."""
    readers = Counter([*kept, *(buffer for step in steps for buffer in set(stages.reads(step)))])
    result: list[Step] = []
    run, costs = _Run(readers), _costs(steps, kept)
    for step in steps:
        reads = stages.reads(step)
        if isinstance(step, Stage | Scatter) and (cost := costs.get(step)) is not None:
            is_full = run.cost > _MAX_RUN_COST or len(run.arguments.union(reads)) >= _MAX_BUFFERS
            if is_full or not run.add(step, cost):
                result += run.steps()
                (run := _Run(readers)).add(step, cost)
        elif isinstance(step, Check) and (run.checks or step.culprit in run.elements):
            run.checks.append(step)
        else:
            is_pure = isinstance(step, Stage | Scatter | Check)
            if (run.checks and not is_pure) or not run.elements.keys().isdisjoint(reads):
                result += run.steps()
                run = _Run(readers)
            result.append(step)
    return result + run.steps()
