"""How maps, reductions and rows run on a CPU."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from gorg.backends import effort
from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules.base import SPAN, Schedule
from gorg.ir import expr, stages
from gorg.ir.expr import Apply, Axis
from gorg.ir.halves import HALF
from gorg.ir.kernels import Nest, Reduction
from gorg.ir.passes import optimistic
from gorg.types import sizes
from gorg.types.dtypes import FLOAT, INFO, DType

# How far ahead a reduction fetches 16-bit floats. For 256 MiB of them, this saved 28%, and half as
# far saved 19%.
_HALVES_AHEAD = 2048


class Points(Schedule):
    """Maps and reductions. A task is one point of the outer axes, and a span of the last."""

    def _split(self) -> tuple[Sequence[Axis], Axis | None, int]:
        """The outer axes, the axis that has the lanes if any, and the length of a span of it."""
        nest = self.nest
        if not nest.axes or nest.reduces_along_rows:
            return nest.axes, None, 1
        return nest.axes[:-1], nest.axes[-1], self.across(nest) if nest.reduced else SPAN

    def across(self, nest: Nest) -> int:
        """Lanes for outputs that are computed side by side. Two registers hide an add's latency."""
        return self.lanes(nest.axes[-1], nest.bodies + nest.values, 2 if nest.reduced else 1)

    def tasks(self, point: Point, threads: Int) -> Int:
        outer, last, span = self._split()
        spans = 1 if last is None else sizes.ceil_divide(last.extent, span)
        return point.count(outer) * point.index(spans)

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        nest = self.nest
        outer, last, span = self._split()
        if last is None:
            self.finish(point.unravel(outer, task), nest)
            return
        spans = point.index(sizes.ceil_divide(last.extent, span))
        extent = point.index(last.extent)
        start = task % spans * span if outer else task * span
        bounds = None if spans == 1 else (start, point.b.minimum(start + span, extent))
        row = point.unravel(outer, task // spans)
        for vector in row.vectors(last, self.across(nest), span=bounds):
            self.finish(vector, nest)

    def emit_scalars(self, point: Point) -> None:
        for at in point.each(self.nest.axes):
            self.finish(at, self.nest)

    def finish(self, point: Point, nest: Nest) -> None:
        plain = optimistic.reductions(nest)
        self.store(point, nest, self._reduce(point, plain or nest) if nest.reduced else [])

    def store(self, point: Point, nest: Nest, results: list[Value]) -> None:
        """Optimistic results are computed again, with care, if they hold a NaN."""
        b = point.b
        if optimistic.reductions(nest) is not None:
            # A loop of one turn or none, since a branch has no results.
            repeats = b.select(primitives.has_no_nan(b, results), 0, 1)
            for _ in b.loop(0, repeats, carry=results):
                results[:] = self._reduce(point, nest)
        point.store(nest, results)

    def _reduce(self, point: Point, nest: Nest) -> list[Value]:
        """The lanes are outputs if `point` has several, or else share the last reduced axis."""
        b = point.b
        *outer, last = nest.reduced
        along = point.axis is None and point.has_vectors
        lanes = self.lanes(last, nest.bodies, 2) if along else point.lanes
        totals = [b.splat(start, lanes) for start in identities(point, nest)]
        for row in point.each(outer, totals):
            for inner in row.vectors(last, lanes, totals) if along else row.each([last], totals):
                if along:
                    _prefetch_halves(inner, nest)
                for number, reduction in enumerate(nest.reductions):
                    total = accumulate(inner, reduction, totals[number])
                    if along and inner.mask is not None:
                        total = b.select(inner.mask, total, totals[number])
                    totals[number] = total
        results = []
        for reduction, total in zip(nest.reductions, totals, strict=True):
            if along:
                total = primitives.fold(b, stages.combiner(reduction.kind), total)
            results.append(primitives.cast(b, total, reduction.body.dtype))
        return results


def _prefetch_halves(point: Point, nest: Nest) -> None:
    """A row of 16-bit floats takes so many instructions that the CPU does not read far ahead."""
    for load in expr.loads(nest.bodies):
        is_row = expr.stride(load, nest.reduced[-1]) == 1 and not load.operands
        if load.dtype in HALF and is_row and len(expr.axes_in([load])) > 1:
            memory.prefetch(point.b.offset(point.address(load), load.dtype, _HALVES_AHEAD))


def accumulator(reduction: Reduction) -> DType:
    dtype = reduction.body.dtype
    return INFO[dtype].accumulator if reduction.kind == "sum" else dtype


def identities(point: Point, nest: Nest) -> list[Value]:
    return point.values([stages.identity(r.kind, accumulator(r)) for r in nest.reductions])


def accumulate(point: Point, reduction: Reduction, total: Value) -> Value:
    b = point.b
    body = reduction.body
    dtype = accumulator(reduction)
    match body:
        case Apply(_, "mul", factors) if reduction.kind == "dot" and dtype in FLOAT:
            return primitives.emit(b, "fma", dtype, *point.values(factors), total)
    value = primitives.cast(b, point.value(body), dtype)
    return primitives.emit(b, stages.combiner(reduction.kind), dtype, total, value)


class Rows(Points):
    """A task is one row, which stays in cache from each nest to the next."""

    def tasks(self, point: Point, threads: Int) -> Int:
        return point.count(self.kernel.rows)

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        rows = self.kernel.rows
        row = attrs.evolve(point.unravel(rows, task), floor=point.b.depth)
        maps = (nest for nest in self.kernel.nests if len(nest.axes) > len(rows))
        busiest = max(maps, key=lambda nest: effort.instructions(nest.values), default=None)
        for nest in self.kernel.nests:
            inner = nest.axes[len(rows) :]
            if not inner:
                self.finish(row, nest)
                continue
            for line in row.each(inner[:-1]):
                for vector in line.vectors(inner[-1], self.across(nest)):
                    if nest is busiest and len(inner) == 1:
                        self._prefetch(vector, inner[0])
                    self.finish(vector, nest)

    def _prefetch(self, point: Point, along: Axis) -> None:
        """While arithmetic keeps the core busy, fetch the next row and the place for this one's."""
        kernel = self.kernel
        last = kernel.rows[-1]
        following = point.at({last: point.bound[last] + 1})
        loads = (
            load for nest in kernel.nests for load in nest.loads if load.buffer not in kernel.writes
        )
        targets = (target for nest in kernel.nests for target in nest.targets)
        for at, streams in ((following, loads), (point, targets)):
            for load in dict.fromkeys(streams):
                is_row = expr.axes_in([load]) == {*kernel.rows, along} and not load.operands
                if is_row and expr.stride(load, along) == 1:
                    memory.prefetch(at.address(load))


class Cumulative(Points):
    """A task is one line along the running axis, or a vector of neighbouring lines."""

    def finish(self, point: Point, nest: Nest) -> None:
        b = point.b
        (reduction,) = nest.reductions
        start = point.value(stages.identity(reduction.kind, accumulator(reduction)))
        totals = [b.splat(start, point.lanes)]
        for at in point.each(nest.reduced, totals):
            totals[0] = accumulate(at, reduction, totals[0])
            at.store(nest, [primitives.cast(b, totals[0], reduction.body.dtype)])
