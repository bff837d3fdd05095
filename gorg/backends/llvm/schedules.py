"""How maps, reductions, rows and scatters run on a CPU.

A schedule divides a kernel into tasks. The same result comes out however those are shared among
threads, since no task depends on another, and none is cut by the number of threads.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from gorg.backends import effort
from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.ir import expr, optimistic, stages
from gorg.ir.expr import Apply, Axis, Expr
from gorg.ir.loops import Kernel, Nest, Reduction
from gorg.types import sizes
from gorg.types.dtypes import F64, DType
from gorg.types.sizes import Size

# The part of a long axis that is one task of a map.
_SPAN = 1024
# How far ahead a scatter fetches rows.
_ROWS_AHEAD = 4


@attrs.frozen
class Schedule:
    kernel: Kernel
    target: Target

    @property
    def scratch_bytes(self) -> int:
        """Private memory for each thread, besides the kernel's own scratch buffers."""
        return 0

    @property
    def work(self) -> Size:
        return effort.work(self.kernel)

    def tasks(self, point: Point, threads: Int) -> Int:
        raise NotImplementedError

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        raise NotImplementedError

    def lanes(self, axis: Axis, roots: Sequence[Expr], registers: int = 1) -> int:
        """As many as fill `registers`, and no more than the axis needs."""
        found = [load.dtype for load in expr.loads(roots) if expr.stride(load, axis) != 0]
        widest = max(4, *(dtype.itemsize for dtype in found + [root.dtype for root in roots]))
        lanes = registers * self.target.vector_bytes // widest
        while lanes > 2 and sizes.is_nonnegative(lanes // 2 - axis.extent):
            lanes //= 2
        return lanes


class Points(Schedule):
    """Maps and reductions. A task is one point of the outer axes, and a span of the last."""

    def _split(self) -> tuple[Sequence[Axis], Axis | None, int]:
        (nest,) = self.kernel.nests
        if not nest.axes or nest.reduces_along_rows:
            return nest.axes, None, 1
        return nest.axes[:-1], nest.axes[-1], self._across(nest) if nest.reduced else _SPAN

    def _across(self, nest: Nest) -> int:
        """Lanes for outputs that are computed side by side. Two registers hide an add's latency."""
        return self.lanes(nest.axes[-1], nest.bodies + nest.values, 2 if nest.reduced else 1)

    def tasks(self, point: Point, threads: Int) -> Int:
        outer, last, span = self._split()
        spans = 1 if last is None else sizes.ceil_divide(last.extent, span)
        return point.count(outer) * point.index(spans)

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        (nest,), (outer, last, span) = self.kernel.nests, self._split()
        if last is None:
            self.finish(point.unravel(outer, task), nest)
            return
        spans, extent = point.index(sizes.ceil_divide(last.extent, span)), point.index(last.extent)
        start = task % spans * span if outer else task * span
        bounds = None if spans == 1 else (start, point.b.minimum(start + span, extent))
        row = point.unravel(outer, task // spans)
        for vector in row.vectors(last, self._across(nest), span=bounds):
            self.finish(vector, nest)

    def finish(self, point: Point, nest: Nest) -> None:
        b, plain = point.b, optimistic.reductions(nest)
        results = self._reduce(point, plain or nest) if nest.reduced else []
        if plain is not None:
            repeats = b.select(primitives.has_no_nan(b, results), 0, 1)
            for _ in b.loop(0, repeats, carry=results):
                results[:] = self._reduce(point, nest)
        point.store(nest, results)

    def _reduce(self, point: Point, nest: Nest) -> list[Value]:
        """The lanes are outputs if `point` has several, or else share the last reduced axis."""
        b, (*outer, last) = point.b, nest.reduced
        along = point.axis is None
        lanes = self.lanes(last, nest.bodies, 2) if along else point.lanes
        starts = [stages.identity(r.kind, _accumulator(r)) for r in nest.reductions]
        totals = [b.splat(start, lanes) for start in point.values(starts)]
        for row in point.each(outer, totals):
            for inner in row.vectors(last, lanes, totals) if along else row.each([last], totals):
                for number, reduction in enumerate(nest.reductions):
                    total = _accumulate(inner, reduction, totals[number])
                    if along and inner.mask is not None:
                        total = b.select(inner.mask, total, totals[number])
                    totals[number] = total
        results = []
        for reduction, total in zip(nest.reductions, totals, strict=True):
            while along and total.lanes > 1:
                half = total.lanes // 2
                low, high = (b.shuffle(total, total, range(k, k + half)) for k in (0, half))
                total = primitives.emit(
                    b, stages.combiner(reduction.kind), _accumulator(reduction), low, high
                )
            results.append(primitives.cast(b, total, reduction.body.dtype))
        return results


def _accumulator(reduction: Reduction) -> DType:
    """Sums of floats are taken in f64, so that they do not drift."""
    dtype = reduction.body.dtype
    return F64 if reduction.kind == "sum" and dtype.kind == "f" else dtype


def _accumulate(point: Point, reduction: Reduction, total: Value) -> Value:
    b, body, dtype = point.b, reduction.body, _accumulator(reduction)
    match body:
        case Apply(_, "mul", factors) if reduction.kind == "dot" and dtype.kind == "f":
            return primitives.emit(b, "fma", dtype, *point.values(factors), total)
    value = primitives.cast(b, point.values([body])[0], dtype)
    return primitives.emit(b, stages.combiner(reduction.kind), dtype, total, value)


class Rows(Points):
    """A task is one row, which stays in cache from each nest to the next."""

    def tasks(self, point: Point, threads: Int) -> Int:
        return point.count(self.kernel.rows)

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        row = attrs.evolve(point.unravel(self.kernel.rows, task), floor=point.b.depth)
        maps = (nest for nest in self.kernel.nests if len(nest.axes) > len(self.kernel.rows))
        busiest = max(maps, key=lambda nest: effort.instructions(nest.values), default=None)
        for nest in self.kernel.nests:
            if not (inner := nest.axes[len(self.kernel.rows) :]):
                self.finish(row, nest)
                continue
            for line in row.each(inner[:-1]):
                for vector in line.vectors(inner[-1], self._across(nest)):
                    if nest is busiest and len(inner) == 1:
                        self._prefetch(vector, inner[0])
                    self.finish(vector, nest)

    def _prefetch(self, point: Point, along: Axis) -> None:
        """While arithmetic keeps the core busy, fetch the next row and the place for this one's."""
        kernel, last = self.kernel, self.kernel.rows[-1]
        following = point.at({last: point.bound[last] + 1})
        loads = (
            load for nest in kernel.nests for load in nest.loads if load.buffer not in kernel.writes
        )
        targets = (target for nest in kernel.nests for target in nest.targets)
        for at, streams in ((following, loads), (point, targets)):
            for load in dict.fromkeys(streams):
                is_row = expr.axes_in([load]) == {*kernel.rows, along} and not load.operands
                if is_row and expr.stride(load, along) == 1:
                    memory.prefetch(point.b, at.address(load))


class Cumulative(Points):
    """A task is one line along the running axis, or a vector of neighbouring lines."""

    def finish(self, point: Point, nest: Nest) -> None:
        b, (reduction,) = point.b, nest.reductions
        (start,) = point.values([stages.identity(reduction.kind, _accumulator(reduction))])
        totals = [b.splat(start, point.lanes)]
        for at in point.each(nest.reduced, totals):
            totals[0] = _accumulate(at, reduction, totals[0])
            at.store(nest, [primitives.cast(b, totals[0], reduction.body.dtype)])


class Scatter(Schedule):
    """One task, so that updates of one element are added in order, and never race."""

    def tasks(self, point: Point, threads: Int) -> Int:
        return 1

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        (nest,), b = self.kernel.nests, point.b
        (target,), (value,) = nest.targets, nest.values
        last = nest.axes[-1] if nest.axes else None
        if last and (expr.stride(target, last) != 1 or last in expr.axes_in(target.operands)):
            last = None
        for outer in point.each(nest.axes[:-1] if last else nest.axes):
            with b.when(None if target.guard is None else outer.values([target.guard])[0]):
                for at in outer.vectors(last, self.lanes(last, [value])) if last else [outer]:
                    if last and len(nest.axes) > 1:
                        self._prefetch(at, nest)
                    address, (new,) = at.address(target), at.values([value])
                    if not self.kernel.overwrites:
                        old = memory.load(b, address, value.dtype, at.lanes, at.mask, floor=None)
                        new = primitives.emit(b, "add", value.dtype, old, new)
                    memory.store(b, address, b.splat(new, at.lanes), at.mask)

    def _prefetch(self, point: Point, nest: Nest) -> None:
        """Rows that an index picks are too far apart for the CPU to foresee."""
        *_, rows, along = nest.axes
        row = point.b.minimum(point.bound[rows] + _ROWS_AHEAD, point.index(rows.extent) - 1)
        ahead = point.at({rows: row})
        for load in dict.fromkeys([*nest.targets, *nest.loads]):
            picking = expr.axes_in(load.operands)
            if rows in picking and along not in picking and expr.stride(load, along) == 1:
                memory.prefetch(point.b, ahead.address(load))
