"""How the kernels that go along rows run on a CPU: several nests on each, or a running total."""

from __future__ import annotations

import functools

import attrs

from gorg.backends import effort
from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules import reductions
from gorg.backends.llvm.schedules.base import Grid, Schedule
from gorg.backends.llvm.schedules.maps import Line, Maps
from gorg.backends.llvm.schedules.reductions import Reductions
from gorg.ir import expr
from gorg.ir.expr import Axis
from gorg.ir.kernels import Kernel
from gorg.ir.tiling import tiles


class Rows(Schedule):
    """A task is one row, which stays in cache from each nest to the next."""

    def tasks(self, point: Point, threads: Int) -> Int:
        return point.count(self.kernel.rows)

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        kernel = self.kernel
        rows = kernel.rows
        padded = frozenset(kernel.scratch)
        row = attrs.evolve(point.unravel(rows, task), floor=point.b.depth, padded=padded)
        maps = (nest for nest in kernel.nests if len(nest.axes) > len(rows))
        busiest = max(maps, key=lambda nest: effort.instructions(nest.values), default=None)
        for nest, outline in zip(kernel.nests, self.outline.nests, strict=True):
            inner = nest.axes[len(rows) :]
            if not inner:
                along = tiles.along(outline, self.target.machine) if nest.reduced else None
                reductions.finish(row, nest, along)
            elif nest.reduced or len(inner) > 1:
                kind = Reductions if nest.reduced else Maps
                own = Kernel(kernel.kind, (attrs.evolve(outline, axes=inner),), kernel.labels)
                plane = kind(own, self.target)
                for part in point.b.loop(0, plane.tasks(row, 1)):
                    row.check_stop()
                    plane.emit(row, part, 1, scratch)
            else:
                lanes = self.lanes(inner[0], nest.values)
                line = Line(nest, inner[0], lanes, self.target.vector_bytes)
                for vector, simpler in line.vectors(row):
                    if simpler is busiest:
                        self._prefetch(vector, inner[0])
                    vector.store(simpler)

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


class Cumulative(Schedule):
    """A task is one line along the running axis, or a vector of neighbouring lines."""

    @functools.cached_property
    def _steps(self) -> dict[Axis, int]:
        """Two registers hide an add's latency."""
        nest = self.nest
        if nest.reduces_along_rows:
            return {}
        return {nest.axes[-1]: self.lanes(nest.axes[-1], nest.bodies + nest.values, 2)}

    def tasks(self, point: Point, threads: Int) -> Int:
        return Grid(point, self.nest.axes, self._steps).tasks

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        point, spans = Grid(point, self.nest.axes, self._steps).block(task)
        for axis, lanes in self._steps.items():
            for vector in point.vectors(axis, lanes, span=spans[axis]):
                self._run(vector)
        if not self._steps:
            self._run(point)

    def emit_scalars(self, point: Point) -> None:
        for at in point.each(self.nest.axes):
            self._run(at)

    def _run(self, point: Point) -> None:
        b = point.b
        nest = self.nest
        totals = [b.splat(start, point.lanes) for start in reductions.identities(point, nest)]
        for at in point.each(nest.reduced, totals):
            totals[:] = reductions.accumulated(at, nest, totals)
            at.store(nest, [primitives.cast(b, totals[0], nest.bodies[0].dtype)])
