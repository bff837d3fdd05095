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
from gorg.ir import complexes, expr, stages
from gorg.ir.expr import Apply, Axis, Expr
from gorg.ir.halves import HALF
from gorg.ir.kernels import Kernel, Nest, Reduction, Store
from gorg.ir.maths.table import inline_functions
from gorg.ir.passes import optimistic
from gorg.types import sizes
from gorg.types.dtypes import FLOAT, INFO, DType

# The part of a long axis that is one task of a map.
_SPAN = 1024
# How far ahead a scatter fetches rows.
_ROWS_AHEAD = 4
# And a reduction 16-bit floats. For 256 MiB of them, this saved 28%, and half as far saved 19%.
_HALVES_AHEAD = 2048


class Schedule:
    scratch_bytes = 0
    """Private memory for each thread, besides the kernel's own scratch buffers."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        kernel = complexes.split_parts(kernel)
        self.cost = effort.cost(kernel)
        self.work = self.cost
        """What decides whether threads pay."""
        self.kernel = kernel.with_nests(map(_with_own_maths, kernel.nests))
        self.nest = self.kernel.nests[0]
        self.target = target

    def tasks(self, point: Point, threads: Int) -> Int:
        raise NotImplementedError

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        raise NotImplementedError

    def lanes(self, axis: Axis, roots: Sequence[Expr], registers: int = 1) -> int:
        """As many as fill `registers`, and no more than the axis needs."""
        found = [load.dtype for load in expr.loads(roots) if expr.stride(load, axis) != 0]
        # Narrower elements take the lanes of an i32, as masks and indices do.
        widest = max(4, *(dtype.itemsize for dtype in found + [root.dtype for root in roots]))
        lanes = registers * self.target.vector_bytes // widest
        while lanes > 2 and sizes.is_nonnegative(lanes // 2 - axis.extent):
            lanes //= 2
        return lanes


def _with_own_maths(nest: Nest) -> Nest:
    new = iter(inline_functions([*nest.bodies, *nest.values]))
    reductions = tuple(Reduction(reduction.kind, next(new)) for reduction in nest.reductions)
    stores = tuple(Store(target, next(new)) for target in nest.targets)
    return attrs.evolve(nest, reductions=reductions, stores=stores)


class Points(Schedule):
    """Maps and reductions. A task is one point of the outer axes, and a span of the last."""

    def _split(self) -> tuple[Sequence[Axis], Axis | None, int]:
        """The outer axes, the axis that has the lanes if any, and the length of a span of it."""
        nest = self.nest
        if not nest.axes or nest.reduces_along_rows:
            return nest.axes, None, 1
        return nest.axes[:-1], nest.axes[-1], self.across(nest) if nest.reduced else _SPAN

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
        along = point.axis is None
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
                total = _fold_lanes(reduction, total)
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


def _fold_lanes(reduction: Reduction, total: Value) -> Value:
    """Combine the two halves of a vector, until one lane is left."""
    b = total.builder
    combiner = stages.combiner(reduction.kind)
    while total.lanes > 1:
        half = total.lanes // 2
        low = b.shuffle(total, total, range(half))
        high = b.shuffle(total, total, range(half, 2 * half))
        total = primitives.emit(b, combiner, accumulator(reduction), low, high)
    return total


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


class Scatter(Schedule):
    """One task, so that updates of one element are added in order, and never race."""

    def tasks(self, point: Point, threads: Int) -> Int:
        return 1

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        nest = self.nest
        (target,) = nest.targets
        last = nest.axes[-1] if nest.axes else None
        # Lanes may update only neighbours, which cannot collide, and only under one guard.
        if last and (expr.stride(target, last) != 1 or last in expr.axes_in(target.operands)):
            last = None
        for outer in point.each(nest.axes[:-1] if last else nest.axes):
            with point.b.when(None if target.guard is None else outer.value(target.guard)):
                for at in outer.vectors(last, self.lanes(last, nest.values)) if last else [outer]:
                    if last and len(nest.axes) > 1:
                        self._prefetch(at, nest)
                    self._update(at, nest)

    def _update(self, point: Point, nest: Nest) -> None:
        b = point.b
        (target,) = nest.targets
        dtype = target.buffer.dtype
        address = point.address(target)
        (new,) = point.values(nest.values)
        if not self.kernel.overwrites:
            old = memory.load(b, address, dtype, point.lanes, point.mask, floor=None)
            new = primitives.emit(b, "add", target.dtype, old, new)
        memory.store(b, address, b.splat(new, point.lanes), point.mask, dtype)

    def _prefetch(self, point: Point, nest: Nest) -> None:
        """Rows that an index picks are too far apart for the CPU to foresee."""
        *_, rows, along = nest.axes
        row = point.b.minimum(point.bound[rows] + _ROWS_AHEAD, point.index(rows.extent) - 1)
        ahead = point.at({rows: row})
        for load in dict.fromkeys([*nest.targets, *nest.loads]):
            picking = expr.axes_in(load.operands)
            if rows in picking and along not in picking and expr.stride(load, along) == 1:
                memory.prefetch(ahead.address(load))
