"""How a scatter runs on a CPU."""

from __future__ import annotations

from collections.abc import Sequence

from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules.base import SPAN, Schedule
from gorg.ir import expr
from gorg.ir.expr import Axis
from gorg.ir.kernels import Nest
from gorg.types import sizes

# How far ahead it fetches rows.
_ROWS_AHEAD = 4
# A branch that goes either way at random takes about as long as this many instructions.
_BRANCH_COST = 16


class Scatter(Schedule):
    """One task, so that updates of one element are added in order, and never race.

    If no two points share a target, a task is a point of the first axis, or a span of the only one.
    """

    def _span(self) -> int | None:
        """The part of the first axis that is one task, if there are several."""
        if not self.kernel.is_unique or not self.nest.axes:
            return None
        return SPAN if len(self.nest.axes) == 1 else 1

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
