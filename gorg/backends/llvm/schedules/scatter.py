"""How a scatter runs on a CPU.

Where data picks the destinations, it goes a block at a time: their addresses and the values are
computed in vectors, and only the updates are made one by one.

Threads share a scatter in the first of these ways that applies. In each, the result is that of
making the updates in order.

- If points that differ on the first axis never meet, a task is a part of that axis.
- Integers can be added in any order. So a task adds its part into a private copy of a small target.
- Where whole rows are updated, a task *owns* a range of the target's, and passes over the others.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules.base import TASK_POINTS, Grid, Schedule, Span
from gorg.backends.llvm.target import Target
from gorg.ir import expr
from gorg.ir.expr import Axis, Expr, Load, Strided
from gorg.ir.kernels import Kernel, byte_count
from gorg.ir.stages import point_count
from gorg.ir.tiling.costs import LINE_BYTES
from gorg.types import sizes
from gorg.types.dtypes import BOOL, I64, INTEGRAL
from gorg.types.sizes import Atom, Size

# The destinations that are found at a time. For elements, 32 and 512 both took longer. Rows gain
# from more, since none is fetched ahead across blocks. Fewer than the least fill few vectors.
_BLOCK = 128
_BLOCK_OF_ROWS = 1024
_LEAST_BLOCK = 16
# Stores that miss the cache hide light scalar work. With 4 MB, blocks took a quarter longer.
_CACHED_BYTES = 2**21
# In place of the offset of an update that is not to be made.
_NOWHERE = -(2**63)
# How far ahead it fetches rows: 32 of 128 bytes took a third less time than 8, and 32 of 512 bytes
# a fifth more. Into the first-level cache, that saved a fifth more than into the second.
_BYTES_AHEAD = 4096
_MOST_ROWS_AHEAD = 32
# A branch that goes either way at random takes about as long as this many instructions.
_BRANCH_COST = 16
# A load cannot take its value from a masked store, so ragged rows up to this long go in scalars.
_SHORT_ROW = 7
# A row of up to so many whole vectors has no loop. For 2 and for 4, that saved 6%.
_UNROLLED = 4
# A private copy fits the second-level cache. Adding one of its elements to the target is atomic,
# and by an estimate takes as long as this many updates.
_PRIVATE_BYTES = 2**18
_UPDATES_PER_ELEMENT = 32
# Two owners saved a quarter for rows of this many bytes, half for 1,024, and nothing for single
# elements. Each looks at every destination, so their number is bounded.
_OWNED_ROW_BYTES = 128
_MOST_OWNERS = 8


class Scatter(Schedule):
    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel, target)
        if self._may_copy:
            needed = byte_count(self._destination.buffer)
            self.scratch_bytes = needed if isinstance(needed, int) else _PRIVATE_BYTES

    @property
    def _destination(self) -> Load:
        return self.nest.targets[0]

    @functools.cached_property
    def _picking(self) -> Axis | None:
        """The last axis along which data changes the destination. Those after it make a row."""
        found = expr.axes_in(self._destination.operands)
        return next((axis for axis in reversed(self.nest.axes) if axis in found), None)

    @property
    def _row(self) -> Sequence[Axis]:
        assert self._picking is not None
        return self.nest.axes[self.nest.axes.index(self._picking) + 1 :]

    @property
    def _has_blocks(self) -> bool:
        axis = self._picking
        if axis is None or sizes.is_nonnegative(_LEAST_BLOCK - 1 - axis.extent):
            return False
        is_large = sizes.is_nonnegative(byte_count(self._destination.buffer) - _CACHED_BYTES)
        is_light = expr.cost(self.nest.expressions) <= _BRANCH_COST
        return bool(self._row) or not (self.kernel.overwrites and is_large and is_light)

    @property
    def _block_length(self) -> int:
        return _BLOCK_OF_ROWS if self._row else _BLOCK

    @property
    def _is_independent(self) -> bool:
        """Whether points that differ on the first axis have different destinations."""
        axes = self.nest.axes
        return bool(axes) and (self.kernel.is_unique or axes[0].size in self._destination.index)

    @property
    def _may_copy(self) -> bool:
        buffer = self._destination.buffer
        if self._picking is None or self._is_independent or self.kernel.overwrites:
            return False
        least_updates = 2 * _UPDATES_PER_ELEMENT * buffer.length
        return (
            buffer.dtype in INTEGRAL
            and not isinstance(buffer, Strided)
            and buffer not in self.kernel.reads
            and not sizes.is_nonnegative(byte_count(buffer) - _PRIVATE_BYTES - 1)
            and not sizes.is_nonnegative(least_updates - 1 - point_count(self.nest.axes))
        )

    @functools.cached_property
    def _owned(self) -> tuple[Expr, Size] | None:
        """A position that data picks for a whole row, and its extent, which owners divide."""
        if not self._has_blocks or self._is_independent:
            return None
        target = self._destination
        for position, extent in zip(target.index, target.buffer.shape, strict=True):
            value = expr.index_value(position)
            axes = expr.axes_in([value])
            if self._picking in axes and axes.isdisjoint(self._row):
                return value, extent
        return None

    def _copies(self, point: Point, threads: Int) -> Int:
        """How many tasks have a private copy. A lone task needs none."""
        if threads == 1 or not self._may_copy:
            return 1
        b = point.b
        buffer = self._destination.buffer
        least_updates = b.maximum(point.index(_UPDATES_PER_ELEMENT * buffer.length), 1)
        repaid = b.maximum(point.count(self.nest.axes) // least_updates, 1)
        fits = b.compare("sle", point.index(byte_count(buffer)), _PRIVATE_BYTES)
        return b.select(fits, b.minimum(repaid, threads), 1)

    def _owners(self, point: Point, threads: Int) -> Int:
        if threads == 1 or self._owned is None:
            return 1
        b = point.b
        row_bytes = point_count(self._row) * self._destination.buffer.dtype.itemsize
        margin = point.index(row_bytes - _OWNED_ROW_BYTES)
        if isinstance(margin, int) and margin < 0:
            return 1
        is_alone = b.integer(self._copies(point, threads)).equals(1)
        pays = b.compare("sge", margin, 0) & is_alone
        return b.select(pays, b.minimum(threads, _MOST_OWNERS), 1)

    def _grid(self, point: Point) -> Grid:
        """The tasks of one that `_is_independent`."""
        first, *others = self.nest.axes
        return Grid(point, [first], {} if others else {first: TASK_POINTS})

    def tasks(self, point: Point, threads: Int) -> Int:
        if self._is_independent:
            return self._grid(point).tasks
        return self._copies(point, threads) * self._owners(point, threads)

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        axes = self.nest.axes
        if not self._is_independent:
            self._emit_shared(point, task, threads, scratch)
        elif len(axes) == 1 and self.tasks(point, threads) == 1:
            self._sweep(point, axes)
        else:
            first, spans = self._grid(point).block(task)
            self._sweep(first, axes if spans else axes[1:], spans.get(axes[0]))

    def _emit_shared(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        """At most one of the counts of copies and of owners is above 1."""
        b = point.b
        axes = self.nest.axes
        owners = self._owners(point, threads)
        owned = None
        if owners != 1 and self._owned is not None:
            owned = _share(point, self._owned[1], task % owners, owners)
        copies = self._copies(point, threads)
        if isinstance(copies, int):
            self._sweep(point, axes, None, owned)
            return
        buffer = self._destination.buffer
        dtype = buffer.dtype
        is_private = copies.differs(1)
        length = b.select(is_private, point.index(buffer.length), 0)
        for place in b.loop(0, length):
            memory.write(scratch, place, b.constant(0, dtype))
        whole = point.pointers[buffer]
        pointers = {**point.pointers, buffer: b.select(is_private, scratch, whole)}
        unit = self._block_length if axes[0] == self._picking else 1
        span = _share(point, axes[0].extent, task % copies, copies, unit)
        self._sweep(attrs.evolve(point, pointers=pointers), axes, span, owned)
        for place in b.loop(0, length):
            total = memory.read(scratch, place, dtype)
            b.ordered(f"atomicrmw add {b.offset(whole, dtype, place)}, {total} monotonic", dtype)

    def emit_scalars(self, point: Point) -> None:
        for at in point.each(self.nest.axes):
            self._update_one(at)

    def _sweep(
        self,
        point: Point,
        axes: Sequence[Axis],
        span: Span | None = None,
        owned: Span | None = None,
    ) -> None:
        """Over these axes. A `span` is of the first."""
        target = self._destination
        picking = self._picking
        if picking is not None and picking in axes and self._has_blocks:
            outer = axes[: axes.index(picking)]
            for line in _each(point, outer, span):
                self._in_blocks(line, picking, None if outer else span, owned)
        elif axes and self._is_run(axes[-1]):
            *outer, last = axes
            for line in _each(point, outer, span):
                with point.b.when(None if target.guard is None else line.value(target.guard)):
                    for at in self._along(line, last, None if outer else span):
                        if len(self.nest.axes) > 1 and at.lanes > 1:
                            self._prefetch(at)
                        self._update(at, at.address(target))
        else:
            for at in _each(point, axes, span):
                self._update_one(at)

    def _is_run(self, axis: Axis) -> bool:
        """Lanes may update only neighbours, which cannot collide, and only under one guard."""
        return axis != self._picking and expr.stride(self._destination, axis) == 1

    def _along(self, point: Point, axis: Axis, span: Span | None = None) -> Iterator[Point]:
        if not self._is_run(axis):
            return _each(point, [axis], span)
        extent = axis.extent if span is None else None
        if isinstance(extent, int) and extent <= _SHORT_ROW and extent.bit_count() > 1:
            return (point.at({axis: position}) for position in range(extent))
        # With a cache line at each step, none is fetched ahead twice.
        lanes = self.lanes(axis, self.nest.values, LINE_BYTES // self.target.vector_bytes)
        if isinstance(extent, int) and extent <= _UNROLLED * lanes and extent % lanes == 0:
            return (point.vector_at(axis, start, lanes) for start in range(0, extent, lanes))
        return point.vectors(axis, lanes, span=span)

    def _in_blocks(self, point: Point, axis: Axis, span: Span | None, owned: Span | None) -> None:
        """Along the picking axis, and over the rows."""
        b = point.b
        target = self._destination
        row_start: dict[Atom, Size] = dict.fromkeys(self._row, 0)
        offset = sizes.substitute(target.address, row_start.get)
        payload = expr.index_value(axis.size) if self._row else self.nest.values[0]
        length = self._block_length
        block = _Block(point, axis, length, expr.index_value(offset), payload)
        lanes = self.lanes(axis, [expr.index_value(offset), payload])
        start, stop = span or (0, point.index(axis.extent))
        for low in b.loop(start, stop, length):
            point.check_stop()
            high = b.minimum(low + length, stop)
            has_gaps = [b.constant(False, BOOL, lanes)]
            for at in point.vectors(axis, lanes, has_gaps, (low, high)):
                is_wanted = self._is_wanted(at, owned)
                block.fill(at, at.bound[axis] - low, is_wanted)
                if is_wanted is not None:
                    has_gaps[0] |= primitives.emit(b, "not", BOOL, is_wanted)
            count = high - low
            if target.guard is not None or owned is not None:
                count = block.close_gaps(count, primitives.any_lane(b, has_gaps[0]))
            for place in b.loop(0, count):
                if self._row:
                    self._update_row(point, block, place, count, target.address - offset)
                else:
                    self._update(point, block.address(target, place), block.payload(place))

    def _is_wanted(self, point: Point, owned: Span | None) -> Value | None:
        guard = self._destination.guard
        holds = None if guard is None else point.value(guard)
        if owned is None or self._owned is None:
            return holds
        start, stop = owned
        is_own = point.b.compare("ult", point.value(self._owned[0]) - start, stop - start)
        return is_own if holds is None else holds & is_own

    def _update_row(
        self, point: Point, block: _Block, place: Int, count: Int, within: Size
    ) -> None:
        """`within` is an element's offset from the start of its row."""
        b = point.b
        target = self._destination
        dtype = target.buffer.dtype
        later = b.minimum(place + self._rows_ahead(point, self._row), count - 1)
        start = block.address(target, place)
        later_start = block.address(target, later)
        later_position = block.payload(later)
        *outer, last = self._row
        picked = (x for x in self.nest.loads if self._picking in expr.axes_in([x]))
        sources = [load for load in picked if _is_row(load, last)]
        for line in point.at({self._picking: block.payload(place)}).each(outer):
            for at in self._along(line, last):
                offset = attrs.evolve(at, lanes=1).value(expr.index_value(within))
                if at.lanes > 1:
                    memory.prefetch(b.offset(later_start, dtype, offset), is_soon=True)
                    for load in sources:
                        source = at.at({self._picking: later_position}).address(load)
                        memory.prefetch(source, is_soon=True)
                self._update(at, b.offset(start, dtype, offset))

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

    def _update(self, point: Point, address: Value, new: Value | None = None) -> None:
        b = point.b
        nest = self.nest
        (target,) = nest.targets
        dtype = target.buffer.dtype
        if new is None:
            (new,) = point.values(nest.values)
        if not self.kernel.overwrites:
            old = point.loaded.get(target)
            if old is None:
                old = memory.load(b, address, dtype, point.lanes, point.mask, floor=None)
            new = primitives.emit(b, "add", target.dtype, old, new)
        memory.store(b, address, b.splat(new, point.lanes), point.mask, dtype)

    def _prefetch(self, point: Point) -> None:
        """Rows that an index picks are too far apart for the CPU to foresee."""
        *_, rows, along = self.nest.axes
        later = point.bound[rows] + self._rows_ahead(point, [along])
        row = point.b.minimum(later, point.index(rows.extent) - 1)
        ahead = point.at({rows: row})
        for load in dict.fromkeys([*self.nest.targets, *self.nest.loads]):
            if rows in expr.axes_in(load.operands) and _is_row(load, along):
                memory.prefetch(ahead.address(load), is_soon=True)

    def _rows_ahead(self, point: Point, row: Sequence[Axis]) -> Int:
        b = point.b
        row_bytes = point.index(point_count(row) * self._destination.buffer.dtype.itemsize)
        return b.minimum(1 + _BYTES_AHEAD // b.maximum(row_bytes, 1), _MOST_ROWS_AHEAD)


class _Block:
    """Updates that wait on the stack.

    Each has an offset in the target, and a payload: its value, or for a row its position on `axis`.
    """

    def __init__(self, point: Point, axis: Axis, length: int, offset: Expr, payload: Expr) -> None:
        self._point = point
        self._offset = offset
        self._payload = payload
        room = f"[{length} x i64], align 64"
        self._offsets = point.b.alloca(room)
        self._payloads = point.b.alloca(room) if axis in expr.axes_in([payload]) else None
        """None if they are all the same."""

    def fill(self, at: Point, place: Int, is_wanted: Value | None) -> None:
        """With a vector of updates."""
        b = at.b
        offsets = at.value(self._offset)
        if is_wanted is not None:
            offsets = b.select(is_wanted, offsets, _NOWHERE)
        payloads = at.value(self._payload)
        self._write(place, b.splat(offsets, at.lanes), b.splat(payloads, at.lanes))

    def _write(self, place: Int, offset: Value, payload: Value) -> None:
        b = self._point.b
        dtype = self._payload.dtype
        memory.store(b, b.offset(self._offsets, I64, place), offset)
        if self._payloads is not None:
            memory.store(b, b.offset(self._payloads, dtype, place), payload, None, dtype)

    def address(self, target: Load, place: Int) -> Value:
        start = self._point.pointers[target.buffer]
        return self._point.b.offset(start, target.buffer.dtype, memory.read(self._offsets, place))

    def payload(self, place: Int) -> Value:
        if self._payloads is None:
            return self._point.value(self._payload)
        return memory.read(self._payloads, place, self._payload.dtype)

    def close_gaps(self, count: Int, has_gaps: Value) -> Value:
        """Drops those that go nowhere, without a branch on each, and gives how many are left."""
        b = self._point.b
        kept = [b.select(has_gaps, 0, count)]
        for place in b.loop(0, b.select(has_gaps, count, 0), carry=kept):
            offset = memory.read(self._offsets, place)
            self._write(kept[0], offset, self.payload(place))
            kept[0] += b.convert("zext", offset.differs(_NOWHERE), I64)
        return kept[0]


def _is_row(load: Load, along: Axis) -> bool:
    return along not in expr.axes_in(load.operands) and expr.stride(load, along) == 1


def _each(point: Point, axes: Sequence[Axis], span: Span | None) -> Iterator[Point]:
    """`Point.each`, with a span of the first axis."""
    if span is None or not axes:
        yield from point.each(axes)
        return
    for at in point.within(axes[0], {axes[0]: span}):
        at.check_stop()
        yield from at.each(axes[1:])


def _share(point: Point, extent: Size, number: Int, count: Int, unit: int = 1) -> Span:
    """One of `count` parts, each of which starts at a multiple of `unit`."""
    units = point.index(sizes.ceil_divide(extent, unit))
    start = units * number // count * unit
    stop = units * (number + 1) // count * unit
    return start, point.b.minimum(stop, point.index(extent))
