"""Leaving out the checks, guards, wraps and clamps of indices that cannot be out of bounds.

    v0 = i64(in1[i0])
    v1 = select(and((-256 <= v0), (v0 < 256)), -9223372036854775808, max(v0, -9223372036854775807))
    tmp0[] = max over i0 < n of v1
    check tmp0, or raise BoundsError
    for i0 < n:
      v0 = i64(in1[i0])
      out0[i0] = in0[select((v0 < 0), (v0 + 256), v0) if and((-256 <= v0), (v0 < 256))]

becomes

    for i0 < n: out0[i0] = in0[i64(in1[i0])]

That follows from the ranges of integers: of a narrow dtype, or after `%`, `&`, `>>` or `clip`,
or from `argsort` or `nonzero`.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Apply, Buffer, Expr, Load
from gorg.ir.passes.prune import prune
from gorg.ir.ranges import Range, Ranges
from gorg.ir.regions import Branch, Loop
from gorg.ir.scope import Scope
from gorg.ir.stages import ALL_IN_BOUNDS, Check, Routine, Scatter, Stage, Step
from gorg.types import sizes
from gorg.types.dtypes import BITS, I64


def prove_bounds(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    if not any(map(_indexes_by_array, regions.walk(steps))):
        return steps
    prover = _Prover(steps)
    return prune(regions.map_steps(steps, prover.replaced), scope.kept)


def _indexes_by_array(step: Step) -> bool:
    if not isinstance(step, Stage | Scatter) or not step.axes:
        return False
    accesses = [*step.loads, step.target] if isinstance(step, Scatter) else step.loads
    return any(expr.computed_in(access.index) for access in accesses)


class _Prover:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._ranges = Ranges()
        loops_and_branches = (x for x in regions.walk(steps) if isinstance(x, Loop | Branch))
        self._varying = set(regions.writes(loops_and_branches))
        """The buffers that may hold more than one step's value."""

    def replaced(self, step: Step) -> list[Step]:
        match step:
            case Check():
                passes = self._ranges.buffers.get(step.culprit) == (ALL_IN_BOUNDS, ALL_IN_BOUNDS)
                return [] if passes else [step]
            # Scalars stay in the form that `speculation.py` looks for.
            case Stage() if step.axes and (step.buffer.dtype in BITS or _indexes_by_array(step)):
                return [self._stage(step)]
            case Scatter() if step.axes:
                return [self._scatter(step)]
            case Routine("nonzero", (length, _)) | Routine("argsort", (_, length, _, 0, _)):
                most = length - 1 if isinstance(length, int) else Range.whole(I64).most
                self._note_range(step.results[0], Range(0, max(most, 0)))
        return [step]

    def _stage(self, stage: Stage) -> Stage:
        (body,) = expr.rewrite([stage.body], self._simplified)
        if stage.reduction is None:
            self._note(stage, body)
        elif stage.reduction in ("min", "max"):
            has_terms = all(sizes.is_nonnegative(axis.extent - 1) for axis in stage.reduced)
            empty = [] if has_terms else [stages.identity(stage.reduction, body.dtype)]
            self._note(stage, body, *empty)
        return stage if body is stage.body else attrs.evolve(stage, body=body)

    def _scatter(self, scatter: Scatter) -> Scatter:
        parts = scatter.body, scatter.target, scatter.start
        body, target, start = expr.rewrite(parts, self._simplified)
        if not isinstance(target, Load):  # No index can be valid, so the call will raise.
            return scatter
        if scatter.overwrites:
            self._note(scatter, body, start)
        return attrs.evolve(scatter, body=body, target=target, start=start)

    def _note(self, step: Stage | Scatter, *values: Expr) -> None:
        """Each element of its buffer is one of these."""
        if step.buffer.dtype in BITS:
            ends = (end for value in values for end in self._ranges.learn(value))
            self._note_range(step.buffer, Range.of(ends))

    def _note_range(self, buffer: Buffer, found: Range) -> None:
        if buffer not in self._varying:
            self._ranges.buffers[buffer] = found

    def _simplified(self, part: Expr) -> Expr:
        if part.dtype not in BITS:
            return part
        ranges = self._ranges
        least, most = ranges.learn(part)
        if least == most:
            part = expr.const(least, part.dtype)
            ranges.learn(part)
        elif isinstance(part, Apply) and part.primitive in ("min", "max"):
            for lower, higher in (part.arguments, part.arguments[::-1]):
                if ranges[lower].most <= ranges[higher].least:
                    return lower if part.primitive == "min" else higher
        return part
