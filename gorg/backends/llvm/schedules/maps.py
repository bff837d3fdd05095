"""How a map runs on a CPU."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import attrs

from gorg.backends.llvm import memory, shuffles
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point, is_ragged
from gorg.backends.llvm.schedules.base import TASK_POINTS, Grid, Schedule, Span
from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Load, Turn
from gorg.ir.kernels import Nest
from gorg.ir.tiling import costs, interiors
from gorg.types import sizes
from gorg.types.dtypes import INFO
from gorg.types.sizes import Size

# The sides of a task that transposes.
_SQUARE_ROWS = 64
_SQUARE_COLUMNS = 64
# Masks have 32-bit lanes, and some CPUs can mask nothing narrower.
_MASK_BYTES = 4


class Maps(Schedule):
    """A task is a span of the axis that has the lanes, or a few lines along it."""

    @functools.cached_property
    def down(self) -> Axis | None:
        """The axis along which a task may have several lines."""
        others = (axis for axis in reversed(self.nest.axes) if axis != self.tile.axis)
        return self.tile.down or next(others, None)

    def _grid(self, point: Point) -> Grid:
        tile = self.tile
        steps: dict[Axis, Int] = {tile.axis: _SQUARE_COLUMNS if tile.transposed else TASK_POINTS}
        if tile.down is not None:
            steps[tile.down] = _SQUARE_ROWS
        elif self.down is not None:
            # If the lines lie across memory, they share their cache lines.
            is_inner = self.nest.axes.index(self.down) > self.nest.axes.index(tile.axis)
            length = point.b.maximum(point.index(tile.axis.extent), 1)
            lines = point.b.maximum(TASK_POINTS // length, 1)
            steps[self.down] = _SQUARE_ROWS if is_inner else lines
        return Grid(point, self.nest.axes, steps, joined=tile.axis)

    def tasks(self, point: Point, threads: Int) -> Int:
        return self._grid(point).tasks if self.nest.axes else 1

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        if not self.nest.axes:
            point.store(self.nest)
            return
        tile = self.tile
        point, spans = self._grid(point).block(task)
        line = Line(self.nest, tile.axis, tile.lanes, self.target.vector_bytes)
        if tile.transposed:
            self._in_squares(point, line, spans)
            return
        for at in point.within(self.down, spans):
            for vector, nest in line.vectors(at, spans[tile.axis]):
                for access, step in self._jumping.items() if nest is self.nest else ():
                    ahead = point.b.offset(vector.address(access), access.dtype, vector.index(step))
                    memory.prefetch(ahead)
                vector.store(nest)

    @functools.cached_property
    def _jumping(self) -> dict[Load, Size]:
        """How far each access is from the next turn's, where the CPU could not foresee that."""
        found = {}
        points = stages.point_count(self.nest.axes)
        for access in (*self.nest.loads, *self.nest.targets):
            turns = [x for x in sizes.leaves(access.address) if isinstance(x, Turn)]
            if len(turns) > 1 and not access.operands and expr.stride(access, self.tile.axis) == 1:
                step = sizes.slopes(access.address)[max(turns, key=lambda x: x.depth)]
                if step is not None and costs.typical(step * step) > 4 * costs.typical(points) ** 2:
                    found[access] = step
        return found

    def _in_squares(self, point: Point, line: Line, spans: dict[Axis, Span]) -> None:
        """The loads that run down the lines are transposed into squares on the stack."""
        b = point.b
        tile = self.tile
        down = tile.down
        assert down is not None
        side = tile.lanes
        height = point.index(down.extent)
        last = point.index(tile.axis.extent) - 1
        squares = {x: b.alloca(f"[{side} x <{side} x i64>]") for x in tile.transposed}
        first_row, last_row = spans[down]
        for row in b.loop(first_row, last_row, side):
            is_high = sizes.is_nonnegative(down.extent - side)
            top = b.minimum(row, height - side) if is_high else row
            along = point.vector_at(down, top, side, None if is_high else height)
            for vector in line.plain_vectors(point, spans[tile.axis]):
                places = [vector.bound[tile.axis] + k for k in range(side)]
                if vector.mask is not None:  # Those past the end repeat the last.
                    places = [b.minimum(place, last) for place in places]
                lines = [along.at({tile.axis: x}).values(tile.transposed) for x in places]
                for square, given in zip(squares.values(), zip(*lines, strict=True), strict=True):
                    for number, turned in enumerate(shuffles.transposed(given)):
                        memory.write(square, number, turned)
                for position in b.loop(row, b.minimum(row + side, last_row)):
                    loaded = {
                        x: memory.read(square, position - top, INFO[x.dtype].arithmetic, side)
                        for x, square in squares.items()
                    }
                    attrs.evolve(vector.at({down: position}), loaded=loaded).store(self.nest)

    def emit_scalars(self, point: Point) -> None:
        for at in point.each(self.nest.axes):
            at.store(self.nest)


@attrs.frozen
class Line:
    """Going along one axis of a map, with as few masks as can be."""

    nest: Nest
    axis: Axis
    lanes: int
    vector_bytes: int

    def _may_repeat(self, point: Point) -> bool:
        """Whether the last vector may go back to be whole, and store some elements again."""
        written = {target.buffer for target in self.nest.targets}
        is_in_place = any(load.buffer in written for load in self.nest.loads)
        # A load waits for long on two stores that each hold a part of it.
        return not is_in_place and written.isdisjoint(point.padded)

    def plain_vectors(self, point: Point, span: Span | None = None) -> Iterator[Point]:
        """A `span` is the whole axis, or at least a vector long."""
        b = point.b
        axis, lanes = self.axis, self.lanes
        is_long = sizes.is_nonnegative(axis.extent - lanes)
        if not (is_long and is_ragged(axis, lanes) and self._may_repeat(point)):
            yield from point.vectors(axis, lanes, span=span)
            return
        start, stop = span or (0, point.index(axis.extent))
        for position in b.loop(start, stop, lanes):
            if span is None:
                point.check_along(axis)
            yield point.vector_at(axis, b.minimum(position, stop - lanes), lanes)

    def vectors(self, point: Point, span: Span | None = None) -> Iterator[tuple[Point, Nest]]:
        """Each with the nest that it is to compute, which is simpler in the interior."""
        b = point.b
        axis, lanes = self.axis, self.lanes
        inside = interiors.interior(self.nest, axis, lanes)
        narrow = min(lanes, self.vector_bytes // _MASK_BYTES)
        is_known = isinstance(axis.extent, int) and self._may_repeat(point)
        if inside is None and (narrow == lanes or is_known or not is_ragged(axis, lanes)):
            yield from ((vector, self.nest) for vector in self.plain_vectors(point, span))
            return
        inside = inside or interiors.Interior(self.nest, {axis: (0, axis)})
        start, stop = span or (0, point.index(axis.extent))
        before, along = inside.axes[axis]
        first = b.minimum(b.maximum(start, -(-before // lanes) * lanes), stop)
        length = b.maximum(b.minimum(stop, before + point.index(along.extent)) - first, 0)
        length = length // lanes * lanes
        rows = {y: point.bound[x] - k for x, (k, y) in inside.axes.items() if x != axis}
        for row, position in rows.items():
            is_inside = b.compare("ult", position, b.maximum(point.index(row.extent), 0))
            length = b.select(is_inside, length, 0)
        with b.when(b.compare("sgt", length, 0)):
            line = point.at({row: b.pinned(position) for row, position in rows.items()})
            for position in b.loop(b.pinned(first), first + length, lanes):
                if span is None:
                    point.check_along(axis)
                vector = line.at({axis: position}).vector_at(along, position - before, lanes)
                yield vector, inside.nest
        end = stop if is_ragged(axis, narrow) else None
        for turn in b.loop(start, stop - length, narrow, is_brief=True):  # Both edges.
            if span is None:
                point.check_along(axis)
            position = b.select(b.compare("slt", turn, first), turn, turn + length)
            yield point.vector_at(axis, position, narrow, end), self.nest
