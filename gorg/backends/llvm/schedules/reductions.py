"""How a reduction runs on a CPU: a tile of totals in registers, and then the epilogue.

A result takes its terms in the same order whichever tile it is in, so equal rows give equal bits.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence

import attrs

from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Odds, Value
from gorg.backends.llvm.point import Point, is_ragged
from gorg.backends.llvm.schedules.base import Grid, Schedule, Span
from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Expr, Turn
from gorg.ir.halves import HALF
from gorg.ir.kernels import Nest, Reduction, byte_count
from gorg.ir.passes import optimistic
from gorg.ir.tiling import costs
from gorg.ir.tiling.costs import Body
from gorg.ir.tiling.tiles import Tile
from gorg.types import sizes
from gorg.types.dtypes import BOOL, INFO

# How far ahead 16-bit floats are fetched. For 256 MiB of them, this saved 28%, and half as far
# saved 19%.
_HALVES_AHEAD = 2048
# Rows of a length between these are fetched a turn ahead. In a substitution that saved 9% with rows
# of 4 KB, 30% with 16 KB and 20% with 32 KB. Shorter ones make one stream, and longer ones would
# leave the cache before their turn.
_SHORT_ROW_BYTES = 512
_LONG_ROW_BYTES = 64 * 1024
# The epilogue's load of a vector waits until the stores of its lanes are done. With so few terms
# that shows: for a sigmoid of rows of 10 or 20, waiting once for this many vectors saved a quarter.
_FEW_TERMS = 64
_RESULT_VECTORS = 8
# With fewer tasks than this for each thread, some would wait long for the last.
_TASKS_PER_THREAD = 4


class Reductions(Schedule):
    """A task is a tile, or if the lanes are reduced, as many tiles as give vectors of results."""

    @property
    def _along(self) -> Tile | None:
        return self.tile if self.tile.axis in self.nest.reduced else None

    @property
    def _across(self) -> Axis:
        """The axis of the tile's columns, and of the epilogue's lanes."""
        return self.nest.axes[-1] if self._along else self.tile.axis

    @functools.cached_property
    def _result_lanes(self) -> int:
        if not self._along:
            return self.tile.lanes
        epilogue = Body(self.nest.values, kept=self.nest.axes)
        return epilogue.lanes(self._across, self.target.machine)

    @property
    def _width(self) -> int:
        """The most results that a task has in a row."""
        tile = self.tile
        if not self._along:
            return tile.lanes * tile.columns
        width = max(self._result_lanes, tile.columns)
        if costs.points(self.nest.reduced) > _FEW_TERMS:
            return width
        return width * min(math.ceil(costs.typical(self._across.extent) / width), _RESULT_VECTORS)

    def _grid(self, point: Point, threads: Int) -> Grid:
        b = point.b
        tile = self.tile
        width: Int = self._width
        if self._along and threads != 1:
            share = point.count(self.nest.axes) // (threads * (_TASKS_PER_THREAD * tile.rows))
            whole = share // tile.columns * tile.columns
            width = b.minimum(b.maximum(whole, 1), width)
        steps = {self._across: width, **({tile.down: tile.rows} if tile.down else {})}
        return Grid(point, self.nest.axes, steps)

    def tasks(self, point: Point, threads: Int) -> Int:
        return self._grid(point, threads).tasks if self.nest.axes else 1

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        nest = self.nest
        tile = self.tile
        if not nest.axes:
            finish(point, nest, tile)
            return
        point, spans = self._grid(point, threads).block(task)
        if not self._along and tile.rows * tile.columns == 1:
            for vector in point.vectors(tile.axis, tile.lanes, span=spans[tile.axis]):
                finish(vector, nest)
            return
        rooms = [Buffer(INFO[x.dtype].arithmetic, (tile.rows * self._width,)) for x in nest.bodies]
        stacks = {room: memory.on_stack(point.b, room, self._result_lanes) for room in rooms}
        block = _Block(point, tile, self._across, self._along, spans, self._width, stacks)
        block.fill(optimistic.reductions(nest) or nest)
        block.finish(nest, self._result_lanes)

    def emit_scalars(self, point: Point) -> None:
        for at in point.each(self.nest.axes):
            finish(at, self.nest)


@attrs.frozen
class _Block:
    """The results of one task, which wait on the stack for the epilogue."""

    point: Point
    tile: Tile
    across: Axis
    along: Tile | None
    spans: dict[Axis, Span]
    width: int
    stacks: Mapping[Buffer, Value]
    """One for each reduction."""

    @property
    def step(self) -> int:
        """From one column of a tile to the next."""
        return 1 if self.along else self.tile.lanes

    def _places(self, at: Point) -> list[Value]:
        number = at.bound[self.across] - self.spans[self.across][0]
        if self.tile.down is not None:
            number += (at.bound[self.tile.down] - self.spans[self.tile.down][0]) * self.width
        return [at.b.offset(start, room.dtype, number) for room, start in self.stacks.items()]

    def _member(self, row: Point, column: Int, *, is_whole: bool = False) -> Point:
        if self.along:
            return row.at({self.across: column})
        is_masked = not is_whole and is_ragged(self.across, self.step)
        stop = row.index(self.across.extent) if is_masked else None
        return row.vector_at(self.across, column, self.step, stop)

    def _take(self, members: Sequence[Point], nest: Nest) -> None:
        for member, results in zip(members, reduced(members, nest, self.along), strict=True):
            for place, result in zip(self._places(member), results, strict=True):
                memory.store(member.b, place, member.b.splat(result, member.lanes))

    def fill(self, nest: Nest) -> None:
        """By whole tiles where they fit, and elsewhere singly."""
        point, tile, across = self.point, self.tile, self.across
        b = point.b
        start, stop = self.spans[across]
        length = tile.columns * self.step
        # A tile that is as wide as the axis may end in a partial vector.
        is_spanned = not self.along and (start, stop) == (0, across.extent)
        is_spanned = is_spanned and isinstance(stop, int) and stop > length - self.step
        for first in b.loop(start, stop, length) if self.along else [start]:
            tests = []
            if tile.columns > 1 and not is_spanned and (self.along or is_ragged(across, length)):
                tests.append(b.compare("sle", first + length, stop))
            if tile.down is not None and is_ragged(tile.down, tile.rows):
                top, bottom = self.spans[tile.down]
                tests.append(b.compare("sle", top + tile.rows, bottom))
            is_whole = functools.reduce(operator.and_, tests) if tests else None
            with b.when(is_whole):
                corner = {axis: span[0] for axis, span in self.spans.items()} | {across: first}
                if tests:
                    corner = {axis: b.pinned(position) for axis, position in corner.items()}
                self._take(self._members(point.at(corner), is_spanned=is_spanned), nest)
            if is_whole is not None:
                with b.when(primitives.emit(b, "not", BOOL, is_whole)):
                    for row in point.within(tile.down, self.spans):
                        self._take_singly(row, (first, b.minimum(first + length, stop)), nest)

    def _members(self, corner: Point, *, is_spanned: bool) -> list[Point]:
        """Of a whole tile, in which only the last column may be partial."""
        tile = self.tile
        rows = [corner]
        if tile.down is not None:
            rows = [corner.at({tile.down: corner.bound[tile.down] + k}) for k in range(tile.rows)]
        whole = tile.columns - (1 if is_spanned or tile.columns == 1 else 0)
        first = corner.bound[self.across]
        return [
            self._member(row, first + k * self.step, is_whole=k < whole)
            for row in rows
            for k in range(tile.columns)
        ]

    def _take_singly(self, row: Point, span: Span, nest: Nest) -> None:
        for column in row.b.loop(*span, self.step):
            self._take([self._member(row, column)], nest)

    def finish(self, nest: Nest, lanes: int) -> None:
        """Optimistic results are computed again, with care, if they hold a NaN."""
        b = self.point.b
        start, stop = self.spans[self.across]

        def results(at: Point) -> list[Value]:
            pairs = zip(self._places(at), self.stacks, strict=True)
            return [memory.load(b, place, room.dtype, lanes, floor=None) for place, room in pairs]

        is_masked = self.along or is_ragged(self.across, lanes)
        for row in self.point.within(self.tile.down, self.spans):
            for column in b.loop(start, stop, lanes):
                vector = row.vector_at(self.across, column, lanes, stop if is_masked else None)
                if optimistic.reductions(nest) is not None:
                    is_right = primitives.has_no_nan(b, results(vector))
                    with b.when(primitives.emit(b, "not", BOOL, is_right), odds=Odds.RARE):
                        self._take_singly(row, (column, b.minimum(column + lanes, stop)), nest)
                vector.store(nest, results(vector))


def finish(point: Point, nest: Nest, along: Tile | None = None) -> None:
    """All that a nest does at one point, or at a vector of them."""
    plain = optimistic.reductions(nest) or nest
    store(point, nest, reduced([point], plain, along)[0] if nest.reduced else [], along)


def store(point: Point, nest: Nest, results: list[Value], along: Tile | None = None) -> None:
    """Optimistic results are computed again, with care, if they hold a NaN."""
    b = point.b
    if optimistic.reductions(nest) is not None:
        # A loop of one turn or none, since a branch has no results.
        repeats = b.select(primitives.has_no_nan(b, results), 0, 1)
        for _ in b.loop(0, repeats, carry=results):
            results[:] = reduced([point], nest, along)[0]
    point.store(nest, results)


def reduced(members: Sequence[Point], nest: Nest, along: Tile | None) -> list[list[Value]]:
    """The reductions at each of some points, in one loop. Its lanes are theirs, or `along`'s."""
    first = members[0]
    b = first.b
    count = len(nest.reductions)
    last = along.axis if along else nest.reduced[-1]
    lanes = along.lanes if along else first.lanes
    totals = [b.splat(start, lanes) for start in identities(first, nest)] * len(members)
    for row in first.each([axis for axis in nest.reduced if axis != last], totals):
        for inner in row.vectors(last, lanes, totals) if along else row.each([last], totals):
            position = {axis: inner.bound[axis] for axis in nest.reduced}
            for number, member in enumerate(members):
                at = member.at(position)
                if along:
                    at = attrs.evolve(at, axis=last, lanes=lanes, mask=inner.mask)
                    _prefetch_halves(at, nest)
                    _prefetch_next_turn(at, nest)
                own = slice(number * count, (number + 1) * count)
                new = accumulated(at, nest, totals[own])
                if along and inner.mask is not None:
                    new = [b.select(inner.mask, *x) for x in zip(new, totals[own], strict=True)]
                totals[own] = new
    results = []
    for reduction, total in zip(nest.reductions * len(members), totals, strict=True):
        if along:
            total = primitives.fold(b, stages.combiner(reduction.kind), total)
        results.append(primitives.cast(b, total, reduction.body.dtype))
    return [results[start : start + count] for start in range(0, len(results), count)]


def _prefetch_halves(point: Point, nest: Nest) -> None:
    """A row of 16-bit floats takes so many instructions that the CPU does not read far ahead."""
    for load in expr.loads(nest.bodies):
        if load.dtype in HALF and not load.operands and len(expr.axes_in([load])) > 1:
            assert point.axis is not None
            if expr.stride(load, point.axis) == 1:
                memory.prefetch(point.b.offset(point.address(load), load.dtype, _HALVES_AHEAD))


def _prefetch_next_turn(point: Point, nest: Nest) -> None:
    """In a loop that reduces a row of a large matrix on each turn, as a substitution does.

    A row ends before the CPU has foreseen much of it, and then it waits for the result.
    """
    assert point.axis is not None
    loads = [load for load in expr.loads(nest.bodies) if not load.operands]
    turns = [x for load in loads for x in sizes.leaves(load.address) if isinstance(x, Turn)]
    if nest.axes or not turns:
        return
    turn = max(turns, key=lambda x: x.depth)
    for load in loads:
        step = sizes.slopes(load.address).get(turn)
        is_large = costs.typical(byte_count(load.buffer)) > costs.CACHE_BYTES
        if step is None or not is_large or expr.stride(load, point.axis) != 1:
            continue
        distance = max(costs.typical(step), costs.typical(-step)) * load.dtype.itemsize
        if _SHORT_ROW_BYTES < distance <= _LONG_ROW_BYTES:
            following = point.at({turn: point.bound[turn] + 1})
            memory.prefetch_vector(following.address(load), load.dtype, point.lanes, is_soon=True)


def identities(point: Point, nest: Nest) -> list[Value]:
    return point.values([stages.identity(x.kind, x.accumulator) for x in nest.reductions])


def accumulated(point: Point, nest: Nest, totals: Sequence[Value]) -> list[Value]:
    """With one more term each."""
    b = point.b
    operands = list(map(_operands, nest.reductions))
    values = iter(point.values([x for some in operands for x in some]))
    new = []
    for reduction, some, total in zip(nest.reductions, operands, totals, strict=True):
        dtype = reduction.accumulator
        if len(some) == 2:
            new.append(primitives.emit(b, "fma", dtype, next(values), next(values), total))
        else:
            term = primitives.cast(b, next(values), dtype)
            new.append(primitives.emit(b, stages.combiner(reduction.kind), dtype, total, term))
    return new


def _operands(reduction: Reduction) -> tuple[Expr, ...]:
    """The two factors of a term, if the addition can multiply them, or else the term."""
    return reduction.factors if reduction.is_fused else (reduction.body,)
