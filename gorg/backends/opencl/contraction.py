"""Contractions: tiles of both operands in local memory, and a block of results in registers.

Filling a tile evaluates the operand's expression, so what was fused into it is computed once for
each tile and not once for each product.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.opencl import rows
from gorg.backends.opencl.builder import Builder, Code, Int, c_type, call
from gorg.backends.opencl.point import Grid, Point
from gorg.backends.opencl.target import Target
from gorg.backends.opencl.teams import Accumulator
from gorg.ir import expr
from gorg.ir.expr import Axis, Expr
from gorg.ir.kernels import Contraction, Kernel, Nest
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.dtypes import I32, DType
from gorg.types.sizes import Size

# As in BLAS, a long sum is taken in blocks, so its error grows with neither their length nor much
# with their number.
_BLOCK = 256
# A matrix of no more results than this would leave most of a tile empty.
_FEW_RESULTS = 64
# What a symbolic size is taken to be, when tiles are chosen.
_GUESS = 1024


@attrs.frozen
class Tiling:
    """A group of `down` x `across` work-items, each with `rows` x `lanes` results."""

    down: int
    across: int
    rows: int
    lanes: int
    depth: int
    """How much of the reduced range is in local memory at once."""

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.lanes

    @property
    def group_size(self) -> int:
        return self.down * self.across

    def pitch(self, side: int) -> int:
        """Padding puts the elements of a column in different banks."""
        return side + self.lanes

    def halved(self, *fields: str) -> Tiling:
        """With the first of `fields` that is above 1 halved."""
        field = next((field for field in fields if getattr(self, field) > 1), None)
        return attrs.evolve(self, **{field: getattr(self, field) // 2}) if field else self


def choose_tiling(target: Target, dtype: DType, extents: Sequence[Size]) -> Tiling:
    """`extents` counts the batch, the rows, the columns and the reduced range."""
    batch, m, n, k = (max(x, 1) if isinstance(x, int) else _GUESS for x in extents)
    if target.is_cpu:
        tiling = Tiling(down=8, across=4, rows=8, lanes=64 // dtype.itemsize, depth=64)
    else:
        tiling = Tiling(down=16, across=16, rows=32 // dtype.itemsize, lanes=4, depth=16)
    # A tile need be no larger than the matrix.
    while tiling.height >= 2 * m:
        tiling = tiling.halved("down", "rows") if target.is_cpu else tiling.halved("rows", "down")
    while tiling.width >= 2 * n:
        tiling = tiling.halved("across", "lanes")
    while tiling.depth >= 2 * k:
        tiling = tiling.halved("depth")

    def groups() -> int:
        return batch * math.ceil(m / tiling.height) * math.ceil(n / tiling.width)

    def local_bytes() -> int:
        pitches = tiling.pitch(tiling.height) + tiling.pitch(tiling.width)
        return pitches * tiling.depth * dtype.itemsize

    # A GPU wants a group for each compute unit. Then come the device's limits.
    while not target.is_cpu and tiling.rows > 2 and groups() < target.compute_units:
        tiling = tiling.halved("rows")
    while tiling.group_size > target.group_size:
        tiling = tiling.halved("down" if tiling.down > tiling.across else "across")
    while local_bytes() > target.local_bytes and tiling != Tiling(1, 1, 1, 1, 1):
        tiling = tiling.halved("depth", "rows", "lanes", "down", "across")
    return tiling


def emit_contraction(b: Builder, kernel: Kernel, target: Target) -> Grid:
    (nest,) = kernel.nests
    parts = nest.contraction
    if parts is None:
        return rows.emit_rows(b, kernel, target)
    if sizes.is_nonnegative(_FEW_RESULTS - point_count((*parts.rows, parts.column))):
        return rows.emit_rows(b, kernel, target)
    product = _Product(b, nest, parts, target)
    product.store(product.multiply())
    return product.grid


class _Product:
    """A work-group computes one tile of results, and each work-item a block of that."""

    def __init__(self, b: Builder, nest: Nest, parts: Contraction, target: Target) -> None:
        self.b = b
        self.nest = nest
        self.target = target
        self.dtype = parts.left.dtype
        columns = (parts.column,)
        extents = [point_count(axes) for axes in (parts.batch, parts.rows, columns, nest.reduced)]
        batch, m, n, k = extents
        self.tiling = t = choose_tiling(target, self.dtype, (batch, m, n, nest.terms))
        tiles_down = sizes.ceil_divide(m, t.height)
        tiles_across = sizes.ceil_divide(n, t.width)
        self.grid = Grid(batch * tiles_down * tiles_across, t.group_size)

        start = Point(b)
        group, self.item = b.work_item()
        down = start.divisor(tiles_down)
        across = start.divisor(tiles_across)
        self.matrix = start.unravel(parts.batch, group // across // down)
        self.m = b.named("m", self.matrix.index(m))
        self.n = b.named("n", self.matrix.index(n))
        self.k = b.named("k", self.matrix.index(k))
        top = b.let("top", group // across % down * t.height)
        side = b.let("side", group % across * t.width)
        # The corner of this work-item's block, within the tile.
        self.own_top = b.let("own_top", self.item // t.across * t.rows, I32)
        self.own_side = b.let("own_side", self.item % t.across * t.lanes, I32)
        self.left = self._tile(parts.left, parts.rows, top, t.height)
        self.right = self._tile(parts.right, columns, side, t.width)

    def _tile(self, operand: Expr, axes: Sequence[Axis], first: Code, size: int) -> _Tile:
        t = self.tiling
        array = self.b.local_array("tile", self.dtype, t.depth * t.pitch(size), t.lanes)
        return _Tile(array, size, operand, axes, first)

    def _registers(self, stem: str) -> list[Code]:
        t = self.tiling
        return [self.b.variable(stem, 0, self.dtype, t.lanes) for _ in range(t.rows)]

    def multiply(self) -> list[Code]:
        """A vector of sums for each row of the block."""
        b = self.b
        if sizes.is_nonnegative(_BLOCK - self.nest.terms):
            return self._accumulate(0, self.k)
        totals = self._registers("total")
        for block in b.loop("block", 0, self.k, _BLOCK):
            sums = self._accumulate(block, b.let("stop", call("least", block + _BLOCK, self.k)))
            for total, part in zip(totals, sums, strict=True):
                b.assign(total, total + part)
        return totals

    def _accumulate(self, first: Int, stop: Int) -> list[Code]:
        b = self.b
        t = self.tiling
        sums = self._registers("sum")
        vector = c_type(self.dtype, t.lanes)
        for depth in b.loop("depth", first, stop, t.depth):
            self._fill(self.left, depth)
            self._fill(self.right, depth)
            b.barrier()
            for step in b.loop("step", 0, t.depth, dtype=I32):
                address = self.right.array + (step * t.pitch(t.width) + self.own_side)
                y = b.variable("y", f"*(local {vector} *)({address})", self.dtype, t.lanes)
                for row, total in enumerate(sums):
                    element = self.left.array[step * t.pitch(t.height) + self.own_top + row]
                    x = Code(f"({vector}){element}")
                    added = call("fma", x, y, total) if self.target.has_fma else x * y + total
                    b.assign(total, added)
            b.barrier()
        return sums

    def _fill(self, tile: _Tile, depth: Code) -> None:
        """It is zero beyond the operand's edges. Both tiles are, so no inf is multiplied by 0."""
        b = self.b
        t = self.tiling
        item = self.item
        matrix = self.matrix
        reduced = self.nest.reduced
        loads = expr.loads([tile.operand])

        def contiguous(axis: Axis) -> int:
            return sum(expr.stride(load, axis) in (1, -1) for load in loads)

        runs_deep = contiguous(reduced[-1]) > contiguous(tile.axes[-1])
        slow_size, fast_size = (tile.size, t.depth) if runs_deep else (t.depth, tile.size)
        if self.target.is_cpu:  # Each work-item reads a run.
            together = max(t.group_size // slow_size, 1)
        else:  # Neighbouring work-items read neighbouring elements.
            together = min(fast_size, t.group_size)
        for slow in b.loop("slow", item // together, slow_size, t.group_size // together, I32):
            for fast in b.loop("fast", item % together, fast_size, together, I32):
                offset, step = (slow, fast) if runs_deep else (fast, slow)
                value = b.variable("value", 0, tile.operand.dtype)
                position = tile.first + offset
                inner = depth + step
                with b.when((position < matrix.count(tile.axes)) & (inner < matrix.count(reduced))):
                    point = matrix.unravel(tile.axes, position).unravel(reduced, inner)
                    b.assign(value, point.value(tile.operand))
                b.assign(tile.array[step * t.pitch(tile.size) + offset], value)

    def store(self, totals: Sequence[Code]) -> None:
        b = self.b
        t = self.tiling
        # Through an array, so that the code of the stores is there once and not for each result.
        results = b.private_array("results", self.dtype, t.rows * t.lanes)
        for row, total in enumerate(totals):
            if t.lanes == 1:
                b.assign(results[row], total)
            else:
                b.line(f"{call(f'vstore{t.lanes}', total, row, results)};")
        if self.nest.reductions[0].absorbs:  # A NaN may be from `0 * inf`, which is to be 0.
            is_nan = call("isnan", sum(totals[1:], totals[0]))
            with b.when(is_nan if t.lanes == 1 else call("any", is_nan)):
                for point, result in self._each_result(results):
                    with b.when(call("isnan", result)):
                        b.assign(result, _term_by_term(point, self.nest))
        for point, result in self._each_result(results):
            point.store(self.nest, [b.let("result", result, self.dtype)])

    def _each_result(self, results: Code) -> Iterator[tuple[Point, Code]]:
        """Loops over those of the block that are within the matrix."""
        b = self.b
        t = self.tiling
        for i in b.loop("row", 0, t.rows, dtype=I32):
            row = self.left.first + self.own_top + i
            with b.when(row < self.m):
                line = self.matrix.unravel(self.left.axes, row)
                for j in b.loop("lane", 0, t.lanes, dtype=I32):
                    column = self.right.first + self.own_side + j
                    with b.when(column < self.n):
                        yield line.unravel(self.right.axes, column), results[i * t.lanes + j]


def _term_by_term(point: Point, nest: Nest) -> Code:
    """One result, straight from the operands, by a work-item that needs nothing of the others."""
    total = Accumulator(point.b, nest.reductions[0], point_count(nest.reduced))
    for term in point.each(nest.reduced):
        total.take(*term.values(nest.bodies))
    return total.value


@attrs.frozen
class _Tile:
    """`array[step, offset]` holds `operand` at position `first + offset` of `axes`."""

    array: Code
    size: int
    operand: Expr
    axes: Sequence[Axis]
    first: Code
