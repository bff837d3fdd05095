"""Matrix products: a tile of accumulators in registers, with the epilogue fused.

The right operand is packed, a panel of columns at a time, into memory that the inner loop reads
straight through. The left operand is read in place, one broadcast element at a time. Both are
expressions, so transposes and other views cost nothing extra.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Builder, Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules import Schedule
from gorg.ir import expr
from gorg.ir.expr import Apply, Expr, Load
from gorg.ir.loops import Contraction, Nest
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.dtypes import U8, DType
from gorg.types.sizes import Size

# A packed panel stays in the second-level cache while this many tiles of rows use it. The reduced
# axis is cut into blocks that are summed separately, which also bounds the rounding error.
_PANEL_BYTES = 256 * 1024
_MAX_DEPTH = 1024
# A left operand that is read down its columns has few places in the cache, if its rows are a
# power of two apart.
_MAX_STRIDED_DEPTH = 256
# Such an operand is fetched this far along its rows, for the tiles to come.
_AHEAD_BYTES = 128
_MAX_TILES = 96
_FEW_ROWS = 32


@attrs.frozen
class _Block:
    """Part of the reduced range: some runs of its innermost axis, and the same part of each."""

    first: Int
    last: Int
    start: Int
    length: Int


@attrs.frozen(slots=False)
class Tiles(Schedule):
    """A task is one panel of columns and one block of rows, of one matrix of the batch."""

    @property
    def nest(self) -> Nest:
        return self.kernel.nests[0]

    @functools.cached_property
    def support(self) -> Expr:
        """Whether the left operand may have more than zeros, in a run of the innermost axis."""
        assert self.nest.contraction is not None
        match self.nest.contraction.left:
            case Apply(_, "sparse", (condition, _)):
                if self.nest.reduced[-1] not in expr.axes_in([condition]):
                    return condition
        return expr.TRUE

    @functools.cached_property
    def product(self) -> Contraction:
        """With the rows in an order in which those of a tile tend to have the same `support`."""
        product = self.nest.contraction
        assert product is not None
        deciding = expr.axes_in([self.support])
        rows = sorted(product.rows, key=lambda axis: axis not in deciding)
        return attrs.evolve(product, rows=tuple(rows))

    @property
    def dtype(self) -> DType:
        return self.product.left.dtype

    @property
    def lane_count(self) -> int:
        return self.target.vector_bytes // self.dtype.itemsize

    @functools.cached_property
    def tile(self) -> tuple[int, int]:
        """Rows, and vectors in each. The other registers hold the operands of one step."""
        vectors = self.target.registers // 8
        needed = sizes.ceil_divide(self.product.column.extent, self.lane_count)
        if isinstance(needed, int) and needed:
            vectors = -(-needed // -(-needed // vectors))  # The fewest that make as few panels.
        rows = min(self.target.registers * 3 // 4 // vectors, 8)
        height = point_count(self.product.rows)
        if isinstance(height, int) and height:
            # A lower tile loads more for each product, which is worth it only to save a tenth.
            lower = range(rows, rows // 2, -1)
            fitting = (x for x in lower if -height % x * 10 <= height)
            rows = next(fitting, -(-height // -(-height // rows)))
        return rows, vectors

    @functools.cached_property
    def is_packed(self) -> bool:
        """Not if the right operand is as good as packed already, or is used too little to pay."""
        right, column = self.product.right, self.product.column
        if not isinstance(right, Load) or right.operands or expr.stride(right, column) != 1:
            return True
        if sizes.divide(column.extent, self.width)[1] != 0:
            return True
        height = point_count(self.product.rows)
        is_dense = expr.stride(right, self.nest.reduced[-1]) == self.width
        return not is_dense and not sizes.is_nonnegative(_FEW_ROWS - height)

    @property
    def width(self) -> int:
        return self.tile[1] * self.lane_count

    @functools.cached_property
    def strided(self) -> list[Load]:
        """The left operand's loads that go down columns."""
        strides = {
            x: expr.stride(x, self.nest.reduced[-1]) for x in expr.loads([self.product.left])
        }
        return [x for x, step in strides.items() if not isinstance(step, int) or step > self.width]

    @property
    def depth(self) -> int:
        fitting = _PANEL_BYTES // (self.width * self.dtype.itemsize)
        most = min(fitting, _MAX_STRIDED_DEPTH if self.strided else _MAX_DEPTH)
        return most // self.lane_count * self.lane_count

    @property
    def scratch_bytes(self) -> int:
        lines = self.depth + self.lane_count + _MAX_TILES * self.tile[0]
        return lines * self.width * self.dtype.itemsize

    @property
    def work(self) -> Size:
        return point_count(self.nest.axes) * self.nest.terms * 4

    def _grid(self, point: Point, threads: Int) -> tuple[Int, Int, Int]:
        """The number of panels in a matrix, of blocks of rows, and of tiles in a block."""
        b = point.b
        panels = point.index(sizes.ceil_divide(self.product.column.extent, self.width))
        tiles = (point.count(self.product.rows) + self.tile[0] - 1) // self.tile[0]
        # Rows are cut only as far as it takes to share the work evenly: each block packs again.
        shared = b.maximum(point.count(self.product.batch) * panels, 1)
        is_even = b.binary(
            "or", b.compare("eq", shared % threads, 0), b.compare("sge", shared, threads * 4)
        )
        cuts = b.select(is_even, 1, b.maximum((threads + shared - 1) // shared, 2))
        blocks = b.minimum(b.maximum(cuts, (tiles + _MAX_TILES - 1) // _MAX_TILES), tiles)
        return panels, blocks, b.integer(tiles + blocks - 1) // blocks

    def tasks(self, point: Point, threads: Int) -> Int:
        panels, blocks, _ = self._grid(point, threads)
        return point.count(self.product.batch) * panels * blocks

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        b, product, height = point.b, self.product, self.tile[0]
        panels, blocks, tiles = self._grid(point, threads)
        point = point.unravel(product.batch, task // blocks // panels)
        column = task // blocks % panels * self.width
        first_row = task % blocks * tiles * height
        last_row = b.minimum(first_row + tiles * height, point.count(product.rows))
        sums = b.offset(scratch, self.dtype, (self.depth + self.lane_count) * self.width)

        *outer, inner = self.nest.reduced
        cuts = point.index(sizes.ceil_divide(inner.extent, self.depth))
        extent, runs = point.index(inner.extent), point.count(outer)
        # A step is one cut of a long innermost axis, or as many whole runs of a short one as fit.
        together = b.maximum(self.depth // b.maximum(extent, 1), 1) if outer else 1
        steps = (runs + together - 1) // together * cuts
        is_single = steps == 1
        # With nothing to sum there is still one step, of no depth, which stores zeros.
        for step in b.loop(0, b.maximum(steps, 1)):
            point.heed_stop()
            first = step // b.maximum(cuts, 1) * together if outer else 0
            start = step % b.maximum(cuts, 1) * self.depth
            length = extent if cuts == 1 else b.minimum(self.depth, extent - start)
            block = _Block(first, b.minimum(first + together, runs), start, length)
            if self.is_packed:
                for at, panel in self._runs(point, scratch, block):
                    self._pack(at, panel, column, start, length)
            for row in b.loop(first_row, last_row, height):
                is_last = None if is_single else b.compare("sge", step + 1, steps)
                with b.when(is_last):
                    self._prefetch(point, row, last_row, column)
                tile, earlier = sums, None
                if not is_single:
                    place = b.select(b.compare("sgt", steps, 1), (row - first_row) * self.width, 0)
                    tile = b.offset(sums, self.dtype, place)
                    earlier = b.select(b.compare("sgt", step, 0), tile, b.named(memory.ZEROS))
                with b.apart():
                    self._fill(point, scratch, row, column, block, tile, earlier)
                with b.when(is_last):
                    self._finish(point, tile, row, last_row, column)

    def _fill(
        self,
        point: Point,
        panel: Value,
        row: Int,
        column: Int,
        block: _Block,
        tile: Value,
        earlier: Value | None,
    ) -> None:
        """Store in `tile` the sums over one block, added to those over the `earlier` blocks."""
        b, (height, vectors) = point.b, self.tile

        def store(first: Int, totals: Sequence[Value]) -> None:
            for k, total in enumerate(totals):
                if earlier is not None:
                    total = b.binary("fadd", total, self._get(earlier, first + k))
                self._put(tile, first + k, total)

        totals = self._multiply(point, panel, [row + i for i in range(height)], column, block)
        if not self.nest.reductions[0].absorbs:
            store(0, totals)
            return
        is_right = primitives.has_no_nan(b, totals)
        with b.when(is_right):
            store(0, totals)
        # This is rare, so it goes a row at a time, which takes little code.
        for i in b.loop(0, b.select(is_right, 0, height)):
            store(i * vectors, self._multiply(point, panel, [row + i], column, block, absorbs=True))

    def _get(self, vectors: Value, number: Int) -> Value:
        b, lanes = vectors.builder, self.lane_count
        address = b.offset(vectors, self.dtype, number * lanes)
        return memory.load(b, address, self.dtype, lanes, floor=None)

    def _put(self, vectors: Value, number: Int, value: Value) -> None:
        b, lanes = vectors.builder, self.lane_count
        memory.store(b, b.offset(vectors, self.dtype, number * lanes), b.splat(value, lanes))

    def _columns(self, point: Point, column: Int) -> tuple[Int, Int] | None:
        """The columns of a panel, or None if that is all of them."""
        extent = self.product.column.extent
        if sizes.is_nonnegative(self.width - extent):
            return None
        return column, point.b.minimum(column + self.width, point.index(extent))

    def _pack(self, point: Point, panel: Value, column: Int, start: Int, length: Int) -> None:
        b, right, columns = point.b, self.product.right, self.product.column
        inner, lanes, vectors = self.nest.reduced[-1], self.lane_count, self.tile[1]
        extent = point.index(columns.extent)
        if isinstance(right, Load) and expr.stride(right, inner) == 1 != expr.stride(
            right, columns
        ):
            stop = None if sizes.divide(inner.extent, lanes)[1] == 0 else start + length
            for vector in b.loop(0, vectors):
                for k in b.loop(0, length, lanes):
                    along = point.vector_at(inner, start + k, lanes, stop)
                    places = (
                        b.minimum(column + vector * lanes + j, extent - 1) for j in range(lanes)
                    )
                    lines = [along.at({columns: place}).values([right])[0] for place in places]
                    corner = b.offset(panel, self.dtype, (k * vectors + vector) * lanes)
                    for j, line in enumerate(_transposed(b, lines)):
                        self._put(corner, j * vectors, line)
            return
        stop = None if sizes.divide(columns.extent, self.width)[1] == 0 else extent
        for k in b.loop(0, length):
            line = b.offset(panel, self.dtype, k * self.width)
            for vector in range(vectors):
                at = point.at({inner: start + k})
                at = at.vector_at(columns, column + vector * lanes, lanes, stop)
                self._put(line, vector, at.values([right])[0])

    def _runs(
        self, point: Point, panel: Value, block: _Block, carry: list[Value] | None = None
    ) -> Iterator[tuple[Point, Value]]:
        """Each with its place in the packed panel."""
        for run in point.b.loop(block.first, block.last, carry=carry):
            offset = (run - block.first) * block.length * self.width
            yield (
                point.unravel(self.nest.reduced[:-1], run),
                point.b.offset(panel, self.dtype, offset),
            )

    def _multiply(
        self,
        point: Point,
        panel: Value,
        rows: Sequence[Int],
        column: Int,
        block: _Block,
        *,
        absorbs: bool = False,
    ) -> list[Value]:
        b, product, vectors, lanes = point.b, self.product, self.tile[1], self.lane_count
        # Rows past the end repeat the last one, and are never stored.
        last = point.count(product.rows) - 1
        rows = [b.minimum(row, last) for row in rows]
        totals = [b.constant(0, self.dtype, lanes)] * (len(rows) * vectors)
        for run, lines in self._runs(point, panel, block, totals):
            length = block.length
            if self.support is not expr.TRUE:
                held = (run.unravel(product.rows, x).values([self.support])[0] for x in rows)
                length = b.select(
                    functools.reduce(lambda x, y: b.binary("or", x, y), held), length, 0
                )
            for k in b.loop(0, length, carry=totals):
                at = run.at({self.nest.reduced[-1]: block.start + k})
                if self.is_packed:
                    line = b.offset(lines, self.dtype, k * self.width)
                    rights = [self._get(line, vector) for vector in range(vectors)]
                else:
                    starts = (column + vector * lanes for vector in range(vectors))
                    places = (at.vector_at(product.column, start, lanes) for start in starts)
                    rights = [place.values([product.right])[0] for place in places]
                for load in () if absorbs else self.strided:
                    if not load.operands and expr.stride(load, product.rows[-1]) == 1:
                        first = at.unravel(product.rows, rows[0]).address(load)
                        memory.prefetch(b, b.offset(first, U8, _AHEAD_BYTES))
                for i, number in enumerate(rows):
                    (left,) = at.unravel(product.rows, number).values([product.left])
                    for j, right in enumerate(rights, i * vectors):
                        totals[j] = primitives.add_product(
                            b, left, right, totals[j], absorbs=absorbs
                        )
        return totals

    def _prefetch(self, point: Point, row: Int, last_row: Int, column: Int) -> None:
        """Ask for what the epilogue reads and writes, to arrive while the tile is multiplied."""
        b, product = point.b, self.product
        touched = dict.fromkeys([*expr.loads(self.nest.values), *self.nest.targets])
        streams = [
            load
            for load in touched
            if expr.stride(load, product.column) == 1 and not load.operands
            if not expr.axes_in([load]).isdisjoint(product.rows)
        ]
        for i in b.loop(row, b.minimum(row + self.tile[0], last_row)):
            at = point.unravel(product.rows, i).at({product.column: column})
            for load in streams:
                for offset in range(0, self.width, 64 // load.dtype.itemsize):
                    memory.prefetch(b, b.offset(at.address(load), load.dtype, offset))

    def _finish(self, point: Point, tile: Value, row: Int, last_row: Int, column: Int) -> None:
        b, columns, lanes = point.b, self.product.column, self.lane_count
        for i in b.loop(row, b.minimum(row + self.tile[0], last_row)):
            line = b.offset(tile, self.dtype, (i - row) * self.width - column)
            at = point.unravel(self.product.rows, i)
            for vector in at.vectors(columns, lanes, span=self._columns(point, column)):
                total = self._get(b.offset(line, self.dtype, vector.bound[columns]), 0)
                vector.store(self.nest, [total])


def _transposed(b: Builder, lines: list[Value]) -> list[Value]:
    """A square of vectors, transposed by interleaving its halves once for each bit of its side."""
    side = len(lines)
    low = [position // 2 + position % 2 * side for position in range(side)]
    high = [position + side // 2 for position in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(lines[: side // 2], lines[side // 2 :], strict=True)
        lines = [b.shuffle(x, y, picks) for x, y in pairs for picks in (low, high)]
    return lines
