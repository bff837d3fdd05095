"""Contractions: tiles of both operands in local memory, and a block of results in registers.

Filling a tile evaluates the operand's expression, so what was fused into it is computed once for
each tile and not once for each product.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.opencl import rows
from gorg.backends.opencl.builder import Builder, Code, Int, c_type, call
from gorg.backends.opencl.point import Grid, Point
from gorg.backends.opencl.target import Target
from gorg.backends.opencl.teams import Accumulator
from gorg.ir import expr
from gorg.ir.expr import Axis, Expr
from gorg.ir.loops import Kernel, Nest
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
    while tiling.height >= 2 * m:
        tiling = tiling.halved("down", "rows") if target.is_cpu else tiling.halved("rows", "down")
    while tiling.width >= 2 * n:
        tiling = tiling.halved("across", "lanes")
    while tiling.depth >= 2 * k:
        tiling = tiling.halved("depth")

    def groups() -> int:
        return batch * -(-m // tiling.height) * -(-n // tiling.width)

    def local_bytes() -> int:
        pitches = tiling.pitch(tiling.height) + tiling.pitch(tiling.width)
        return pitches * tiling.depth * dtype.itemsize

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
    if parts is None or sizes.is_nonnegative(
        _FEW_RESULTS - point_count((*parts.rows, parts.column))
    ):
        return rows.emit_rows(b, kernel, target)
    dtype, columns = parts.left.dtype, (parts.column,)
    extents = [point_count(axes) for axes in (parts.batch, parts.rows, columns, nest.reduced)]
    t = choose_tiling(target, dtype, extents)
    tiles_down = sizes.ceil_divide(extents[1], t.height)
    tiles_across = sizes.ceil_divide(extents[2], t.width)

    start = Point(b)
    group, item = b.work_item()
    down, across = start.divisor(tiles_down), start.divisor(tiles_across)
    matrix = start.unravel(parts.batch, group // across // down)
    m, n, k = (matrix.named(stem, size) for stem, size in zip("mnk", extents[1:], strict=True))
    top = b.let("top", group // across % down * t.height)
    side = b.let("side", group % across * t.width)
    own_top = b.let("own_top", item // t.across * t.rows, I32)
    own_side = b.let("own_side", item % t.across * t.lanes, I32)

    def tile_of(operand: Expr, axes: Sequence[Axis], first: Code, size: int) -> _Tile:
        array = b.local_array("tile", dtype, t.depth * t.pitch(size), t.lanes)
        return _Tile(array, size, operand, axes, first)

    left = tile_of(parts.left, parts.rows, top, t.height)
    right = tile_of(parts.right, columns, side, t.width)

    def register_block(stem: str) -> list[Code]:
        return [b.variable(stem, 0, dtype, t.lanes) for _ in range(t.rows)]

    def accumulate(first: Int, stop: Int) -> list[Code]:
        sums, vector = register_block("sum"), c_type(dtype, t.lanes)
        for depth in b.loop("depth", first, stop, t.depth):
            for tile in (left, right):
                _fill(tile, matrix, nest.reduced, depth, item, t, coalesce=not target.is_cpu)
            b.barrier()
            for step in b.loop("step", 0, t.depth, dtype=I32):
                address = right.array + (step * t.pitch(t.width) + own_side)
                y = b.variable("y", Code(f"*(local {vector} *)({address})"), dtype, t.lanes)
                for row, total in enumerate(sums):
                    x = Code(f"({vector}){left.array[step * t.pitch(t.height) + own_top + row]}")
                    b.assign(total, call("fma", x, y, total) if target.has_fma else x * y + total)
            b.barrier()
        return sums

    if sizes.is_nonnegative(_BLOCK - extents[3]):
        totals = accumulate(0, k)
    else:
        totals = register_block("total")
        for block in b.loop("block", 0, k, _BLOCK):
            sums = accumulate(block, b.let("stop", call("least", block + _BLOCK, k)))
            for total, part in zip(totals, sums, strict=True):
                b.assign(total, total + part)

    # Through an array, so that the code of the stores is there once and not for each result.
    results = b.private_array("results", dtype, t.rows * t.lanes)
    for row, total in enumerate(totals):
        if t.lanes == 1:
            b.assign(results[row], total)
        else:
            b.line(f"{call(f'vstore{t.lanes}', total, row, results)};")

    def each_result() -> Iterator[tuple[Point, Code]]:
        for i in b.loop("row", 0, t.rows, dtype=I32):
            with b.when(top + own_top + i < m):
                line = matrix.unravel(parts.rows, top + own_top + i)
                for j in b.loop("lane", 0, t.lanes, dtype=I32):
                    with b.when(side + own_side + j < n):
                        yield line.unravel(columns, side + own_side + j), results[i * t.lanes + j]

    if nest.reductions[0].absorbs:
        is_nan = call("isnan", sum(totals[1:], totals[0]))
        with b.when(is_nan if t.lanes == 1 else call("any", is_nan)):
            for point, result in each_result():
                with b.when(call("isnan", result)):
                    b.assign(result, _term_by_term(point, nest))
    for point, result in each_result():
        point.store(nest, [b.let("result", result, dtype)])
    return Grid(extents[0] * tiles_down * tiles_across, t.group_size)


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


def _fill(
    tile: _Tile,
    matrix: Point,
    reduced: Sequence[Axis],
    depth: Code,
    item: Code,
    t: Tiling,
    *,
    coalesce: bool,
) -> None:
    """Beyond the operand's edges it is zero. Both tiles are, so no inf is multiplied by that."""
    b, loads = matrix.b, expr.loads([tile.operand])

    def contiguous(axis: Axis) -> int:
        return sum(expr.stride(load, axis) in (1, -1) for load in loads)

    runs_deep = contiguous(reduced[-1]) > contiguous(tile.axes[-1])
    slow_size, fast_size = (tile.size, t.depth) if runs_deep else (t.depth, tile.size)
    # On a GPU neighbouring work-items read neighbouring elements. On a CPU each reads a run.
    together = min(fast_size, t.group_size) if coalesce else max(t.group_size // slow_size, 1)
    for slow in b.loop("slow", item // together, slow_size, t.group_size // together, I32):
        for fast in b.loop("fast", item % together, fast_size, together, I32):
            offset, step = (slow, fast) if runs_deep else (fast, slow)
            value = b.variable("value", 0, tile.operand.dtype)
            position, inner = tile.first + offset, depth + step
            extent = matrix.index(point_count(tile.axes))
            length = matrix.index(point_count(reduced))
            with b.when((position < extent) & (inner < length)):
                point = matrix.unravel(tile.axes, position).unravel(reduced, inner)
                b.assign(value, *point.values([tile.operand]))
            b.assign(tile.array[step * t.pitch(tile.size) + offset], value)
