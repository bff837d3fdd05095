"""Matrix products: a tile of accumulators in registers, with the epilogue fused.

The right operand is packed, a panel of columns at a time, into memory that the inner loop reads
straight through. The left operand is read in place, one broadcast element at a time. Both are
expressions, so transposes and other views cost nothing extra.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.llvm import memory, primitives, shuffles
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point, is_ragged
from gorg.backends.llvm.schedules.base import Schedule, Span
from gorg.backends.llvm.target import Target
from gorg.backends.storage import ALIGNMENT
from gorg.ir import expr
from gorg.ir.expr import Apply, Axis, Expr, Load
from gorg.ir.halves import unwidened
from gorg.ir.kernels import Kernel
from gorg.ir.stages import point_count
from gorg.ir.tiling import products
from gorg.ir.tiling.chains import Chain
from gorg.ir.tiling.costs import Body
from gorg.types import sizes
from gorg.types.dtypes import U8

# A packed panel stays in the second-level cache while this many tiles of rows use it. The reduced
# axis is cut into blocks that are summed separately, which also bounds the rounding error.
_PANEL_BYTES = 256 * 1024
_MAX_DEPTH = 1024
# A left operand that is read down its columns has few places in the cache, if its rows are a
# power of two apart.
_MAX_STRIDED_DEPTH = 256
# Such an operand is fetched this far along its rows, for the tiles to come.
_AHEAD_BYTES = 128
# The most tiles of rows in a task, whose partial sums it keeps between blocks.
_MAX_TILES = 96


@attrs.frozen
class _Block:
    """What a panel holds: from `column` on, some runs of the innermost reduced axis, and the same
    part of each."""

    panel: Value
    column: Int
    first: Int
    last: Int
    start: Int
    length: Int


class Tiles(Schedule):
    """A task is one panel of columns and one block of rows, of one matrix of the batch."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        product = self.nest.contraction
        assert product is not None
        # A term takes far less than an instruction of a map does, but its operand must be read.
        terms = point_count(self.nest.axes) * self.nest.terms
        read = point_count(expr.axes_in([product.right]).difference(self.nest.reduced))
        self.work = (terms + 4 * read * self.nest.terms) * max(product.left.dtype.itemsize // 4, 1)
        self.left = product.left
        self.right = product.right
        self.batch = product.batch
        self.columns = product.column
        *self.outer, self.inner = self.nest.reduced
        self.support = _support(self.left, self.inner)
        # In this order the rows of a tile tend to have the same support.
        deciding = expr.axes_in([self.support])
        self.rows = sorted(product.rows, key=lambda axis: axis not in deciding)

        self.dtype = self.left.dtype
        self.lane_count = products.lanes(product, target.machine)
        self.height = products.height(product, target.machine)
        self.vectors = products.vectors(product, target.machine)
        self.width = self.vectors * self.lane_count
        self.panels, self.within, self.in_panel = products.by_panels(product, target.machine)
        self.is_packed = products.needs_packing(self.nest, product, target.machine)
        self.is_mirrored = products.is_mirrored(self.nest, product, target.machine)
        strides = {load: expr.stride(load, self.inner) for load in expr.loads([self.left])}
        self.strided = [
            load for load, step in strides.items() if not isinstance(step, int) or step > self.width
        ]
        """The left operand's loads that go down columns."""

        line_bytes = self.width * self.dtype.itemsize
        most = min(_PANEL_BYTES // line_bytes, _MAX_STRIDED_DEPTH if self.strided else _MAX_DEPTH)
        self.depth = most // self.lane_count * self.lane_count
        """The most of the reduced range in a block."""
        # The panel, a vector's depth that packing may overrun, and the tiles' partial sums.
        self.scratch_bytes = (self.depth + self.lane_count + _MAX_TILES * self.height) * line_bytes

    def _grid(self, point: Point, threads: Int) -> tuple[Int, Int, Int]:
        """The number of panels in a matrix, of blocks of rows, and of tiles in a block."""
        b = point.b
        panels = point.index(sizes.ceil_divide(self.columns.extent, self.width))
        tiles = (point.count(self.rows) + self.height - 1) // self.height
        # Rows are cut only as far as it takes to share the work evenly: each block packs again.
        shared = b.maximum(point.count(self.batch) * panels, 1)
        is_even = b.compare("eq", shared % threads, 0) | b.compare("sge", shared, threads * 4)
        cuts = b.select(is_even, 1, b.maximum((threads + shared - 1) // shared, 2))
        blocks = b.minimum(b.maximum(cuts, (tiles + _MAX_TILES - 1) // _MAX_TILES), tiles)
        return panels, blocks, (tiles + blocks - 1) // blocks

    def tasks(self, point: Point, threads: Int) -> Int:
        panels, blocks, _ = self._grid(point, threads)
        return point.count(self.batch) * panels * blocks

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        b = point.b
        panels, blocks, tiles = self._grid(point, threads)
        point = point.unravel(self.batch, task // blocks // panels)
        column = task // blocks % panels * self.width
        first_row = task % blocks * tiles * self.height
        last_row = b.minimum(first_row + tiles * self.height, point.count(self.rows))
        if self.is_mirrored:  # The rows above the panel's own square come from earlier panels.
            first_row = b.maximum(first_row, column)
        sums = b.offset(scratch, self.dtype, (self.depth + self.lane_count) * self.width)

        cuts = point.index(sizes.ceil_divide(self.inner.extent, self.depth))
        extent = point.index(self.inner.extent)
        runs = point.count(self.outer)
        # A step is one cut of a long innermost axis, or as many whole runs of a short one as fit.
        together = b.maximum(self.depth // b.maximum(extent, 1), 1) if self.outer else 1
        steps = (runs + together - 1) // together * cuts
        is_single = steps == 1
        # With nothing to sum there is still one step, of no depth, which stores zeros.
        turns = b.maximum(steps, 1)
        if self.is_mirrored:
            turns = b.select(b.compare("slt", first_row, last_row), turns, 0)
        for step in b.loop(0, turns):
            point.check_stop()
            first = step // b.maximum(cuts, 1) * together if self.outer else 0
            start = step % b.maximum(cuts, 1) * self.depth
            length = extent if cuts == 1 else b.minimum(self.depth, extent - start)
            block = _Block(scratch, column, first, b.minimum(first + together, runs), start, length)
            if self.is_packed:
                for at, panel in self._runs(point, block):
                    self._pack(at, self._if_kept(point, block, (first_row, last_row)), panel)
            for row in b.loop(first_row, last_row, self.height):
                is_last = None if is_single else b.compare("sge", step + 1, steps)
                with b.when(is_last):
                    self._prefetch(point, row, last_row, column)
                tile = sums
                earlier = None
                if not is_single:
                    place = b.select(b.compare("sgt", steps, 1), (row - first_row) * self.width, 0)
                    tile = b.offset(sums, self.dtype, place)
                    earlier = b.select(b.compare("sgt", step, 0), tile, b.named(memory.ZEROS))
                with b.outlined():
                    own = row, b.minimum(row + self.height, last_row)
                    self._fill(point, self._if_kept(point, block, own), row, tile, earlier)
                with b.when(is_last):
                    self._finish(point, tile, row, last_row, column)
                    if self.is_mirrored:
                        self._mirror(point, tile, row, last_row, column)

    def _if_kept(self, point: Point, block: _Block, rows: Span) -> _Block:
        """The block, but with no terms if the epilogue discards all of its panel in these rows."""
        kept = {products.kept_where(value) for value in self.nest.values}
        margin = kept.pop()
        if margin is None or kept or len(self.rows) > 1 or self.is_mirrored:
            return block
        corner = {}
        columns = block.column, block.column + self.width
        for axis, (start, stop) in ((self.rows[0], rows), (self.columns, columns)):
            slope = sizes.slopes(margin).get(axis, 0)
            if not isinstance(slope, int):
                return block
            corner[axis] = stop - 1 if slope > 0 else start
        is_kept = point.b.compare("sge", point.at(corner).index(margin), 0)
        return attrs.evolve(block, length=point.b.select(is_kept, block.length, 0))

    def _fill(
        self, point: Point, block: _Block, row: Int, tile: Value, earlier: Value | None
    ) -> None:
        """Store in `tile` the sums over one block, added to those over the `earlier` blocks."""
        b = point.b
        # Or the caller would work out every address, and pass them all.
        here = b.pinned(0)
        tile = b.offset(tile, U8, here)
        earlier = earlier and b.offset(earlier, U8, here)

        def store(first: Int, totals: Sequence[Value]) -> None:
            for k, total in enumerate(totals):
                if earlier is not None:
                    total = b.binary("fadd", total, self._get(earlier, first + k))
                memory.write(tile, first + k, total)

        totals = self._multiply(point, block, [row + i for i in range(self.height)])
        if not self.nest.reductions[0].absorbs:
            store(0, totals)
            return
        is_right = primitives.has_no_nan(b, totals)
        with b.when(is_right):
            store(0, totals)
        # This is rare, so it goes a row at a time, which takes little code.
        for i in b.loop(0, b.select(is_right, 0, self.height)):
            store(i * self.vectors, self._multiply(point, block, [row + i], absorbs=True))

    def _get(self, vectors: Value, number: Int = 0) -> Value:
        return memory.read(vectors, number, self.dtype, self.lane_count)

    def _pack(self, point: Point, block: _Block, panel: Value) -> None:
        """Fill the panel with a line of `width` columns for each position of the innermost axis."""
        b = point.b
        right = unwidened(self.right)
        extent = point.index(self.columns.extent)
        is_along_inner = isinstance(right, Load) and (
            expr.stride(right, self.inner) == 1 and expr.stride(right, self.columns) != 1
        )
        if is_along_inner:
            self._pack_transposed(point, block, panel, extent)
            return
        stop = extent if is_ragged(self.columns, self.width) else None
        for k in b.loop(0, block.length):
            line = b.offset(panel, self.dtype, k * self.width)
            for vector in range(self.vectors):
                at = point.at({self.inner: block.start + k})
                memory.write(line, vector, self._right_vector(at, block, vector, stop))

    def _in_place(self, point: Point, block: _Block, vector: int) -> Value:
        panel = point.at({self.panels: block.column // self.width})
        lanes = self.lane_count
        return panel.vector_at(self.within, vector * lanes, lanes).value(self.in_panel)

    def _right_vector(self, point: Point, block: _Block, vector: int, stop: Int | None) -> Value:
        lanes = self.lane_count
        at = point.vector_at(self.columns, block.column + vector * lanes, lanes, stop)
        return point.b.splat(at.value(self.right), lanes)

    def _pack_transposed(self, point: Point, block: _Block, panel: Value, extent: Int) -> None:
        """Load squares the way that memory runs, and transpose them in registers."""
        b = point.b
        lanes = self.lane_count
        stop = block.start + block.length if is_ragged(self.inner, lanes) else None
        for vector in b.loop(0, self.vectors):
            for k in b.loop(0, block.length, lanes):
                along = point.vector_at(self.inner, block.start + k, lanes, stop)
                first = block.column + vector * lanes
                # Columns past the end repeat the last one, and are never stored.
                places = (b.minimum(first + j, extent - 1) for j in range(lanes))
                lines = [along.at({self.columns: place}).value(self.right) for place in places]
                corner = b.offset(panel, self.dtype, (k * self.vectors + vector) * lanes)
                for j, line in enumerate(shuffles.transposed(lines)):
                    memory.write(corner, j * self.vectors, line)

    def _runs(
        self, point: Point, block: _Block, carry: list[Value] | None = None
    ) -> Iterator[tuple[Point, Value]]:
        """Each with its place in the packed panel."""
        for run in point.b.loop(block.first, block.last, carry=carry):
            offset = (run - block.first) * block.length * self.width
            yield point.unravel(self.outer, run), point.b.offset(block.panel, self.dtype, offset)

    def _multiply(
        self, point: Point, block: _Block, rows: Sequence[Int], *, absorbs: bool = False
    ) -> list[Value]:
        """The sums over one block, as the vectors of each row in turn."""
        b = point.b
        # Rows past the end repeat the last one, and are never stored.
        last = point.count(self.rows) - 1
        rows = [b.minimum(row, last) for row in rows]
        totals = [b.constant(0, self.dtype, self.lane_count)] * (len(rows) * self.vectors)
        for run, lines in self._runs(point, block, totals):
            length = block.length
            if self.support is not expr.TRUE:  # A run is skipped if every row is zero in it.
                held = (run.unravel(self.rows, row).value(self.support) for row in rows)
                length = b.select(functools.reduce(operator.or_, held), length, 0)
            for k in b.loop(0, length, carry=totals):
                at = run.at({self.inner: block.start + k})
                if self.is_packed:
                    line = b.offset(lines, self.dtype, k * self.width)
                    rights = [self._get(line, vector) for vector in range(self.vectors)]
                else:
                    rights = [self._in_place(at, block, j) for j in range(self.vectors)]
                if not absorbs:
                    self._prefetch_left(at, rows[0])
                for i, row in enumerate(rows):
                    left = at.unravel(self.rows, row).value(self.left)
                    for j, right in enumerate(rights, i * self.vectors):
                        totals[j] = primitives.add_product(b, left, right, totals[j], absorbs)
        return totals

    def _prefetch_left(self, point: Point, row: Int) -> None:
        for load in self.strided:
            if not load.operands and expr.stride(load, self.rows[-1]) == 1:
                first = point.unravel(self.rows, row).address(load)
                memory.prefetch(point.b.offset(first, U8, _AHEAD_BYTES))

    def _prefetch(self, point: Point, row: Int, last_row: Int, column: Int) -> None:
        """Ask for what the epilogue reads and writes, to arrive while the tile is multiplied."""
        b = point.b
        touched = dict.fromkeys([*expr.loads(self.nest.values), *self.nest.targets])
        streams = [
            load
            for load in touched
            if expr.stride(load, self.columns) == 1 and not load.operands
            if not expr.axes_in([load]).isdisjoint(self.rows)
        ]
        for i in b.loop(row, b.minimum(row + self.height, last_row), is_brief=True):
            at = point.unravel(self.rows, i).at({self.columns: column})
            for load in streams:
                dtype = load.buffer.dtype
                for offset in range(0, self.width, ALIGNMENT // dtype.itemsize):
                    memory.prefetch(b.offset(at.address(load), dtype, offset))

    def _finish(self, point: Point, tile: Value, row: Int, last_row: Int, column: Int) -> None:
        """Apply the epilogue to a tile of whole sums, and store the results."""
        b = point.b
        columns = self.columns
        outline = self.outline.nests[0]
        epilogue = Body(outline.values, outline.targets, outline.axes)
        counts = Chain.of(epilogue, columns).useful_vectors(self.target.machine)
        lanes = self.lane_count * max(x for x in counts if self.vectors % x == 0)
        for i in b.loop(row, b.minimum(row + self.height, last_row)):
            line = b.offset(tile, self.dtype, (i - row) * self.width - column)
            at = point.unravel(self.rows, i)
            span = None
            if not sizes.is_nonnegative(self.width - columns.extent):
                span = column, b.minimum(column + self.width, point.index(columns.extent))
            for vector in at.vectors(columns, lanes, span=span):
                place = b.offset(line, self.dtype, vector.bound[columns])
                vector.store(self.nest, [memory.read(place, 0, self.dtype, lanes)])

    def _mirror(self, point: Point, tile: Value, row: Int, last_row: Int, column: Int) -> None:
        """The same across the diagonal, for the rows below the panel's own square."""
        b = point.b
        (rows,) = self.rows
        first = b.maximum(row, column + self.width)
        last = b.minimum(row + self.height, last_row)
        for j in b.loop(0, b.select(b.compare("slt", first, last), self.width, 0)):
            for i in b.loop(first, last):
                total = memory.read(tile, (i - row) * self.width + j, self.dtype)
                point.at({rows: column + j, self.columns: i}).store(self.nest, [total])


def _support(left: Expr, inner: Axis) -> Expr:
    """Whether the left operand may have more than zeros, in a run of the innermost axis."""
    match left:
        case Apply(_, "sparse", (condition, _)) if inner not in expr.axes_in([condition]):
            return condition
    return expr.TRUE
