"""Reducing down the columns of a large matrix, as in `x @ w` and `w.sum(0)`.

A tile that went down all the rows would use only a few cache lines of each page, and would take as
long for 16-bit floats as for f32. So a task keeps the totals of a wide span of columns in memory,
and goes along it once for each band of rows. Each total still takes its terms in the same order,
so the result does not depend on the spans.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules.reductions import Reductions, accumulated, identities, store
from gorg.backends.llvm.target import Target
from gorg.ir import expr
from gorg.ir.expr import Axis, Load
from gorg.ir.kernels import Kernel, Nest
from gorg.ir.passes import optimistic
from gorg.ir.stages import point_count
from gorg.ir.tiling.tiles import Tile
from gorg.types import sizes
from gorg.types.dtypes import U8
from gorg.types.sizes import Size

# On 8,192 x 16,384, bands of 4 rows were no faster and those of 16 slower, and spans whose totals
# had a quarter of this room took a third longer.
_BAND = 8
_TOTALS_BYTES = 128 * 1024
# A row of no more elements than this is a few cache lines, and the next one follows it.
_NARROW = 128
# A tile that goes down all the rows is as fast if it takes this much of each. With a quarter of
# that it took 1.7 times as long, from memory.
_WIDE_TILE_BYTES = 512
_CACHED_BYTES = 32 * 1024 * 1024
# From the last-level cache, half as wide is enough. For 16 MiB, a narrower tile took 1.2 times as
# long, and twice if the rows were a page apart. For 4 MiB there was no difference.
_NEARBY_BYTES = 4 * 1024 * 1024
# The room for one total of any dtype.
_TOTAL_BYTES = 8


def _margins(nest: Nest, tile: Tile) -> list[Size]:
    """Bands pay if all of these are positive. There are none if that is out of the question."""
    if tile.axis != nest.axes[-1] or tile.rows > 1:
        return []
    matrices = _matrices(nest)
    taken = (tile.lanes * tile.columns * x.dtype.itemsize for x in matrices)
    narrowest = min(taken, default=_WIDE_TILE_BYTES)
    if narrowest >= _WIDE_TILE_BYTES:
        return []
    least = _CACHED_BYTES if 2 * narrowest >= _WIDE_TILE_BYTES else _NEARBY_BYTES
    # The rows of a matrix of windows overlap, so it is no larger than its buffer.
    footprints = (
        sizes.minimum(point_count([*expr.axes_in([x])]), x.buffer.length) * x.dtype.itemsize
        for x in matrices
    )
    rows, columns = nest.reduced[-1].extent, nest.axes[-1].extent
    margins = [rows - 2 * _BAND, columns - _NARROW, sum(footprints) - least]
    is_chunked = any(isinstance(leaf, Axis) for x in margins for leaf in sizes.leaves(x))
    return [] if is_chunked or any(sizes.is_nonnegative(-x) for x in margins) else margins


def _matrices(nest: Nest) -> list[Load]:
    """The loads that go along each row, and from row to row."""
    row, column = nest.reduced[-1], nest.axes[-1]
    found = (x for x in expr.loads(nest.bodies) if not x.operands and row in expr.axes_in([x]))
    return [x for x in found if expr.stride(x, column) in (1, 2)]


class Columns(Reductions):
    """In bands, a task is one point of the outer axes, and a span of the last.

    Where bands do not pay it is plain `Reductions`. With symbolic sizes it has the code of both.
    """

    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        nest = self.nest
        self._margins = _margins(nest, self.tile) if nest.axes else []
        if self._margins:
            self._lanes = self.lanes(nest.axes[-1], nest.bodies + nest.values, 2)
            vector_bytes = self._lanes * _TOTAL_BYTES * len(nest.reductions)
            self._most_vectors = max(_TOTALS_BYTES // vector_bytes, 1)
            self.scratch_bytes = self._most_vectors * vector_bytes

    def _spans(self, point: Point, threads: Int) -> tuple[Int, Int]:
        """Their number and their length: as wide as can be, with as many for each thread."""
        b = point.b
        *outer, column = self.nest.axes
        vectors = b.maximum(point.index(sizes.ceil_divide(column.extent, self._lanes)), 1)
        sharing = _ceil_divide(threads, b.maximum(point.count(outer), 1))
        wanted = _ceil_divide(vectors, self._most_vectors * sharing) * sharing
        each = _ceil_divide(vectors, wanted)
        return _ceil_divide(vectors, each), each * self._lanes

    def tasks(self, point: Point, threads: Int) -> Int:
        if not self._margins:
            return super().tasks(point, threads)
        wide = point.count(self.nest.axes[:-1]) * self._spans(point, threads)[0]
        margin = self._margin(point)
        if isinstance(margin, int):
            return wide
        is_wide = point.b.compare("sgt", margin, 0)
        return point.b.select(is_wide, point.b.integer(wide), super().tasks(point, threads))

    def _margin(self, point: Point) -> Int:
        return functools.reduce(point.b.minimum, map(point.index, self._margins))

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        b = point.b
        if not self._margins:
            return super().emit(point, task, threads, scratch)
        margin = self._margin(point)
        if isinstance(margin, int):
            return self._in_bands(point, task, threads, scratch)
        with b.when(b.compare("sgt", margin, 0)):
            self._in_bands(point, task, threads, scratch)
        with b.when(b.compare("sle", margin, 0)):
            return super().emit(point, task, threads, scratch)

    def _in_bands(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        b = point.b
        nest = optimistic.reductions(self.nest) or self.nest
        *outer, column = nest.axes
        lanes = self._lanes
        count, length = self._spans(point, threads)
        start = task % count * length
        span = start, b.minimum(start + length, point.index(column.extent))
        point = point.unravel(outer, task // count)
        kinds = [each.accumulator for each in nest.reductions]

        def places(position: Int) -> list[Value]:
            first = b.offset(scratch, U8, (position - start) * (len(kinds) * _TOTAL_BYTES))
            return [b.offset(first, U8, k * lanes * _TOTAL_BYTES) for k in range(len(kinds))]

        def read(position: Int) -> list[Value]:
            pairs = zip(places(position), kinds, strict=True)
            return [memory.load(b, place, kind, lanes, floor=None) for place, kind in pairs]

        def write(position: Int, totals: Sequence[Value]) -> None:
            for place, total in zip(places(position), totals, strict=True):
                memory.store(b, place, b.splat(total, lanes))

        for position in b.loop(*span, lanes):
            write(position, identities(point, nest))
        for band, rows in _bands(point, nest):
            for vector in band.vectors(column, lanes, span=span):
                totals = read(vector.bound[column])
                _add_band(vector, nest, rows, totals)
                write(vector.bound[column], totals)
        for vector in point.vectors(column, lanes, span=span):
            pairs = zip(read(vector.bound[column]), nest.bodies, strict=True)
            store(vector, self.nest, [primitives.cast(b, x, body.dtype) for x, body in pairs])


def _bands(point: Point, nest: Nest) -> Iterator[tuple[Point, tuple[Int, Int]]]:
    """A point of the other reduced axes, and a range of the last."""
    b = point.b
    *outer, row = nest.reduced
    for at in point.each(outer):
        extent = at.index(row.extent)
        for first in b.loop(0, extent, _BAND):
            at.check_stop()
            yield at, (first, b.minimum(first + _BAND, extent))


def _add_band(vector: Point, nest: Nest, rows: tuple[Int, Int], totals: list[Value]) -> None:
    """Meanwhile the next band is fetched, since a short row ends before the CPU has foreseen it."""
    b = vector.b
    row = nest.reduced[-1]
    for position in b.loop(*rows, carry=totals):
        for load in _matrices(nest):
            ahead = vector.at({row: position + _BAND}).address(load)
            memory.prefetch_vector(ahead, load.dtype, vector.lanes)
        totals[:] = accumulated(vector.at({row: position}), nest, totals)


def _ceil_divide(x: Int, y: Int) -> Int:
    return (x + y - 1) // y
