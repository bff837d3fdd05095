"""How maps, reductions, rows and scatters run on a CPU.

A schedule divides a kernel into tasks. The same result comes out however those are shared among
threads, since no task depends on another, and none is cut by the number of threads.
"""

from __future__ import annotations

import copy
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
# A branch that goes either way at random takes about as long as this many instructions.
_BRANCH_COST = 16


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

    def emit_scalars(self, point: Point) -> None:
        """The whole kernel, as plain loops."""
        raise NotImplementedError

    def with_nest(self, nest: Nest) -> Schedule:
        """For one that computes the same, over the same axes."""
        changed = copy.copy(self)
        changed.nest = nest
        return changed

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


class Scatter(Schedule):
    """One task, so that updates of one element are added in order, and never race.

    If no two points share a target, a task is a point of the first axis, or a span of the only one.
    """

    def _span(self) -> int | None:
        """The part of the first axis that is one task, if there are several."""
        if not self.kernel.is_unique or not self.nest.axes:
            return None
        return _SPAN if len(self.nest.axes) == 1 else 1

    def tasks(self, point: Point, threads: Int) -> Int:
        span = self._span()
        return 1 if span is None else point.index(sizes.ceil_divide(self.nest.axes[0].extent, span))

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        axes = self.nest.axes
        span = self._span()
        if span == 1:
            self._sweep(point.at({axes[0]: task}), axes[1:])
        elif span is None or self.tasks(point, threads) == 1:
            self._sweep(point, axes)
        else:
            stop = point.b.minimum(task * span + span, point.index(axes[0].extent))
            self._sweep(point, axes, (task * span, stop))

    def emit_scalars(self, point: Point) -> None:
        for at in point.each(self.nest.axes):
            self._update_one(at)

    def _sweep(
        self, point: Point, axes: Sequence[Axis], span: tuple[Int, Int] | None = None
    ) -> None:
        """Over these axes. A `span` is of the only one."""
        nest = self.nest
        (target,) = nest.targets
        last = axes[-1] if axes else None
        # Lanes may update only neighbours, which cannot collide, and only under one guard.
        if last and expr.stride(target, last) == 1 and last not in expr.axes_in(target.operands):
            for outer in point.each(axes[:-1]):
                with point.b.when(None if target.guard is None else outer.value(target.guard)):
                    for at in outer.vectors(last, self.lanes(last, nest.values), span=span):
                        if len(nest.axes) > 1:
                            self._prefetch(at, nest)
                        self._update(at, at.address(target))
        elif span is None:
            for at in point.each(axes):
                self._update_one(at)
        else:
            for position in point.b.loop(*span):
                self._update_one(point.at({axes[0]: position}))

    def _update_one(self, point: Point) -> None:
        b = point.b
        nest = self.nest
        (target,) = nest.targets
        guard = None if target.guard is None else point.value(target.guard)
        is_cheap = self.kernel.overwrites and expr.cost(nest.values) <= _BRANCH_COST
        if guard is not None and nest.axes and is_cheap:
            # The guard may be as hard to foresee as a mask. A value that it refuses goes aside.
            self._update(point, b.select(guard, point.address(target), b.alloca("i64")))
            return
        with b.when(guard):
            self._update(point, point.address(target))

    def _update(self, point: Point, address: Value) -> None:
        b = point.b
        nest = self.nest
        (target,) = nest.targets
        dtype = target.buffer.dtype
        (new,) = point.values(nest.values)
        if not self.kernel.overwrites:
            old = point.loaded.get(target)
            if old is None:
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
