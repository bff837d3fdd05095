"""Taking a strip of a loop's batch through all the turns, and then the next strip.

    map_0:
      for i0 < 65536
        out0[i0] = in1[i0]
    loop t0 < 300:
      map_1:
        for i0 < 65536
          out0[i0] = (in0[i0] * out0[i0])

becomes

    map_0:
      for i0 < 65536
        out0[i0] = in1[i0]
    loop t0 < 32:
      map_1:
        for i0 < 2048
          tmp0[i0] = out0[i0 + 2048*t0]
      loop t1 < 300:
        map_2:
          for i0 < 2048
            tmp0[i0] = (in0[i0 + 2048*t0] * tmp0[i0])
      map_3:
        for i0 < 2048
          out0[i0 + 2048*t0] = tmp0[i0]

The state of an ensemble or a recurrent net then stays in the first-level cache, and threads meet
once and not after each kernel. `batch_axes.py` finds the axis. A strip works on its own *piece* of
each buffer, but writes a history where it is. Uniform values are computed in every strip, and
by a loop of their own for what follows. Summed ones are added up afterwards.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load, Reduced, Turn
from gorg.ir.kernels import Kernel, Launch, Nest, Reduction, Store, Swap, byte_count, kernels_in
from gorg.ir.passes import batch_axes, reshape_loops
from gorg.ir.passes.batch_axes import Batch
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop
from gorg.ir.scope import Scope
from gorg.ir.sizing import is_dynamic
from gorg.ir.tiling import costs
from gorg.ir.tiling.costs import Machine
from gorg.ir.tiling.kernels import cost
from gorg.types import sizes
from gorg.types.budget import TooComplexError
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size

# With fewer turns, copying the pieces in and out would be much of the work.
_LEAST_TURNS = 8
# A strip's kernels each take at least this long, which is some ten times what a call does.
_LEAST_CYCLES = 400
# A product's tile needs these rows to keep the multipliers busy.
_LEAST_ROWS = 8
# The pieces should fit the first-level cache, beside what the kernels only read.
_PIECE_BYTES = 16 * 1024
# Strips shrink below that until there are this many for threads to share.
_ENOUGH_STRIPS = 16
# All the strips may take this many times the cycles of the whole, which leaves out the cache.
_MOST_WASTE = 1.3


def cut_batches(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    machine = scope.tuning.machine
    if machine is None:
        return launches
    uses = Counter(x for step in regions.walk(launches) for x in _touched(step))

    def block(steps: Sequence[Launch]) -> list[Launch]:
        result: list[Launch] = []
        for step in steps:
            if isinstance(step, Loop) and _is_plain(step, scope):
                try:
                    result += _cut(step, _lasting(step, uses, scope), machine)
                except TooComplexError:
                    result.append(step)
            elif isinstance(step, Branch) or (isinstance(step, Loop) and not step.is_strips):
                result.append(step.map_blocks(lambda x: x.with_steps(block(x.steps))))
            else:
                result.append(step)
        return result

    return block(launches)


def _touched(step: Launch) -> set[Buffer]:
    if isinstance(step, Loop):
        return set() if step.going is None else {step.going}
    return {step.selector} if isinstance(step, Branch) else {*step.reads, *step.writes}


def _is_plain(loop: Loop[Launch], scope: Scope) -> bool:
    """Whether it is a recurrence of some length, in which nothing can fail."""
    steps = loop.body.steps
    if loop.going is not None or loop.turn.count is None or loop.is_strips or not loop.carries:
        return False
    if not kernels_in(steps) or not all(isinstance(x, Kernel | Swap) for x in steps):
        return False
    written = regions.writes(steps)
    if any(map(is_dynamic, written)) or scope.interface.updated_variables.intersection(written):
        return False
    return costs.typical(loop.turn.count) >= _LEAST_TURNS


def _lasting(loop: Loop[Launch], uses: Counter[Buffer], scope: Scope) -> list[Buffer]:
    """What it writes, less the buffers whose values last for one turn at most."""
    own = Counter(x for step in loop.body.steps for x in _touched(step))
    outer = {*loop.writes, *scope.interface.buffers}
    written = dict.fromkeys(regions.writes(loop.body.steps))
    return [x for x in written if x in outer or own[x] != uses[x]]


def _cut(loop: Loop[Launch], lasting: Sequence[Buffer], machine: Machine) -> list[Launch]:
    kernels = kernels_in(loop.body.steps)
    changing = set(regions.writes(kernels))
    loads = (x for kernel in kernels for nest in kernel.nests for x in nest.loads)
    steady = {x for x in loads if x.buffer not in changing and not _moves(x, loop.turn)}
    for batch in batch_axes.candidates(loop):
        strips = _Strips.planned(loop, batch, lasting, machine)
        if strips is None:
            continue
        # Every strip reads these on every turn, where threads would each have read a part.
        common = {x.buffer for x in steady if batch.extent not in x.buffer.shape}
        if sum(costs.typical(byte_count(x)) for x in common) > costs.CACHE_BYTES // 2:
            continue
        each = _cycles(kernels_in(strips.inner.body.steps), machine)
        if each * costs.typical(strips.count) <= _MOST_WASTE * _cycles(kernels, machine):
            return strips.launches()
    return [loop]


def _moves(access: Load, turn: Turn) -> bool:
    """Whether it may be somewhere else on each turn."""
    return turn in sizes.leaves(access.address) or bool(expr.computed_in(access.index))


def _looks_back(kernels: Sequence[Kernel], histories: set[Buffer]) -> bool:
    """Whether a turn reads more of one than it writes. If not, threads can share the turns."""
    nests = [nest for kernel in kernels for nest in kernel.nests]
    targets = {target for nest in nests for target in nest.targets}
    return any(x.buffer in histories and x not in targets for nest in nests for x in nest.loads)


def _cycles(kernels: Sequence[Kernel], machine: Machine) -> float:
    looping = (x for x in kernels if x.nests[0].axes or x.nests[0].reduced)
    return sum(cost(reshape_loops.merged(x), machine).cycles for x in looping)


def _least_cycles(kernels: Sequence[Kernel], machine: Machine) -> float:
    """In full vectors, as they may yet be once `forms.py` has chosen their layouts."""
    total = 0.0
    for nest in (nest for kernel in kernels for nest in kernel.nests):
        lanes = machine.vector_bytes / max(x.dtype.itemsize for x in nest.targets)
        terms = costs.points(nest.reduced) * costs.Body(nest.bodies).instructions
        each = terms + costs.Body(nest.values, nest.targets).instructions
        total += costs.INSTRUCTION * costs.points(nest.axes) * each / lanes
    return total


def _height(batch: Batch, kernels: Sequence[Kernel], row_bytes: int, machine: Machine) -> Size:
    """The positions in a strip."""
    extent = costs.typical(batch.extent)
    own = [x for x in kernels if x.nests[0] in batch.axes]
    nests = [nest for kernel in own for nest in kernel.nests]
    fewest = _LEAST_ROWS if any(nest.contraction for nest in nests) else 2
    wanted = len(own) * _LEAST_CYCLES * extent / max(_least_cycles(own, machine), 1)
    rows = ([x for x in nest.axes + nest.reduced if x != batch.axes[nest]] for nest in nests)
    row = max(rows, key=costs.points)
    if not isinstance(stages.point_count(row), int):  # The work of a position was only a guess.
        each = sizes.maximum(stages.point_count(row), 1)
        return sizes.maximum(sizes.ceil_divide(math.ceil(wanted * costs.points(row)), each), fewest)
    least = max(math.ceil(wanted), fewest)
    # Where lanes may lie along the batch, a strip has whole vectors.
    step = machine.vector_bytes // 4 if least > _LEAST_ROWS else 1
    if isinstance(batch.extent, int):
        most = max(_PIECE_BYTES // max(row_bytes, 1), least)
        count = math.ceil(extent / most)
        if count < _ENOUGH_STRIPS:  # A power of two is shared evenly by most machines.
            count = min(2 ** (max(extent // least, 1).bit_length() - 1), _ENOUGH_STRIPS)
        least = math.ceil(extent / count)
    return math.ceil(least / step) * step


class _Strips:
    """One loop, with its batch in strips of this height."""

    @staticmethod
    def planned(
        loop: Loop[Launch], batch: Batch, lasting: Sequence[Buffer], machine: Machine
    ) -> _Strips | None:
        steps = loop.body.steps
        kernels = kernels_in(steps)
        accesses = (x for kernel in kernels for y in kernel.nests for x in (*y.loads, *y.targets))
        carried = {carry.current for carry in loop.carries}
        moving = {x.buffer for x in accesses if _moves(x, loop.turn)}
        histories = {x for x in lasting if x in moving or x not in carried}
        swapped = regions.writes(x for x in steps if isinstance(x, Swap))
        if not histories.isdisjoint([*swapped, *batch.summed]):
            return None
        # Each strip has all of a buffer that is not batched, so those must be small.
        read = {*regions.reads(steps), *batch.summed}
        whole = (x for x in regions.writes(steps) if x in read and x not in batch.dimensions)
        if not all(sizes.is_nonnegative(_PIECE_BYTES - byte_count(x)) for x in whole):
            return None
        state = carried.intersection(batch.dimensions) - histories
        if not state and not _looks_back(kernels, histories.intersection(batch.dimensions)):
            return None
        turns = costs.typical(loop.turn.count or 1)
        each = (
            costs.typical(byte_count(x)) // (turns if x in histories else 1)
            for x in batch.dimensions
        )
        height = _height(batch, kernels, sum(each) // costs.typical(batch.extent), machine)
        if sizes.is_nonnegative(height - batch.extent):
            return None
        if is_local(height):  # Every piece would be allocated while the program runs.
            return None
        if any(x in read and x not in batch.dimensions and x not in carried for x in histories):
            return None
        return _Strips(loop, batch, lasting, histories, height)

    def __init__(
        self,
        loop: Loop[Launch],
        batch: Batch,
        lasting: Sequence[Buffer],
        histories: set[Buffer],
        height: Size,
    ) -> None:
        self._loop = loop
        self._batch = batch
        self._lasting = lasting
        self.count = sizes.maximum(sizes.ceil_divide(batch.extent, height), 1)
        self._strip = Turn(loop.turn.depth, self.count)
        self._turn = Turn(loop.turn.depth + 1, loop.turn.count)
        self._start = self._strip.size * height
        is_exact = self.count * height == batch.extent
        self._length = height if is_exact else sizes.minimum(height, batch.extent - self._start)

        steps = loop.body.steps
        read = {*regions.reads(steps), *batch.summed}
        self._in_place = [x for x in lasting if x in histories and x in batch.dimensions]
        self._pieces: dict[Buffer, Buffer] = {}
        for buffer in dict.fromkeys(regions.writes(steps)):
            shape = list(buffer.shape)
            if buffer in batch.dimensions:
                shape[batch.dimensions[buffer]] = height
            if buffer not in self._in_place and (buffer in read or buffer in batch.dimensions):
                self._pieces[buffer] = Buffer(buffer.dtype, tuple(shape))
        self.inner = self._inner()

    def _inner(self) -> Loop[Launch]:
        steps: list[Launch] = []
        for step in self._loop.body.steps:
            if isinstance(step, Swap):
                steps.append(Swap(self._pieces[step.first], self._pieces[step.second]))
            elif isinstance(step, Kernel):
                steps += map(self._kernel, _only(step, {*self._pieces, *self._in_place}))
        kept = [self._pieces[x] for x in self._lasting if x in self._pieces]
        carries = tuple(Carry(x, x, x) for x in kept)
        body = Block(tuple(steps), {x: Destination(x) for x in self._in_place})
        return attrs.evolve(self._loop, turn=self._turn, carries=carries, body=body)

    def _kernel(self, kernel: Kernel) -> Kernel:
        axis = self._batch.axes.get(kernel.nests[0])
        moves: dict[sizes.Atom, Size] = {self._loop.turn: self._turn.size}
        if axis is not None:
            moves[axis] = self._start + Axis(axis.position, self._length).size
        originals = {x for nest in kernel.nests for x in nest.axes + nest.reduced}
        renamed = {x: Axis(x.position, sizes.substitute(x.extent, moves.get)) for x in originals}
        moves = {x: y.size for x, y in renamed.items()} | moves
        if axis is not None:
            renamed[axis] = Axis(axis.position, self._length)

        def axes(old: Sequence[Axis]) -> tuple[Axis, ...]:
            return tuple(renamed[x] for x in old)

        nests = (x.rewritten(self._in_piece, moves) for x in kernel.nests)
        cut = (attrs.evolve(x, axes=axes(x.axes), reduced=axes(x.reduced)) for x in nests)
        return attrs.evolve(kernel, nests=tuple(cut), rows=axes(kernel.rows))

    def _in_piece(self, part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer not in self._pieces:
            return part
        index = list(part.index)
        if part.buffer in self._batch.dimensions:
            index[self._batch.dimensions[part.buffer]] -= self._start
        return expr.load(self._pieces[part.buffer], index, part.guard)

    def launches(self) -> list[Launch]:
        batch = self._batch
        before: list[Launch] = []
        after: list[Launch] = []
        totals: list[Launch] = []
        written = list(self._in_place)
        for buffer in (x for x in self._lasting if x in self._pieces):
            axes, whole, piece = self._elements(buffer)
            if buffer in batch.summed:  # The first strip starts from what it held.
                before.append(_copy(axes, piece, expr.select(self._is_first, whole, 0)))
                parts = Buffer(buffer.dtype, (self.count, *buffer.shape))
                after.append(_copy(axes, expr.load(parts, (self._strip.size, *piece.index)), piece))
                totals.append(_total(axes, whole, parts))
                written.append(parts)
                continue
            before.append(_copy(axes, piece, whole))
            if buffer in batch.dimensions:
                after.append(_copy(axes, whole, piece))
                written.append(buffer)
        body = Block((*before, self.inner, *after), {x: Destination(x) for x in written})
        return [Loop(self._strip, None, (), body, is_strips=True), *totals, *self._uniform()]

    @property
    def _is_first(self) -> Expr:
        return expr.index_value(self._strip.size).equals(0)

    def _elements(self, buffer: Buffer) -> tuple[tuple[Axis, ...], Load, Load]:
        """Axes over a strip's part of the buffer, and that element of it and of its piece."""
        shape = list(buffer.shape)
        starts: list[Size] = [0] * len(shape)
        if buffer in self._batch.dimensions:
            shape[self._batch.dimensions[buffer]] = self._length
            starts[self._batch.dimensions[buffer]] = self._start
        axes = stages.axes_of(shape)
        index = tuple(axis.size + start for axis, start in zip(axes, starts, strict=True))
        piece = Load(buffer.dtype, self._pieces[buffer], stages.index_of(axes), None)
        return axes, Load(buffer.dtype, buffer, index, None), piece

    def _uniform(self) -> list[Launch]:
        """The loop with only its uniform buffers, if any outlasts it."""
        loop = self._loop
        batch = self._batch
        own = set(regions.writes(loop.body.steps)) - batch.dimensions.keys() - batch.summed
        if own.isdisjoint(self._lasting):
            return []
        steps: list[Launch] = []
        for step in loop.body.steps:
            if isinstance(step, Kernel):
                steps += _only(step, own)
            elif own.issuperset(step.writes):
                steps.append(step)
        exports = {x: y for x, y in loop.body.exports.items() if y.buffer in own}
        carries = tuple(x for x in loop.carries if x.current in own)
        return [attrs.evolve(loop, carries=carries, body=Block(tuple(steps), exports))]


def _only(kernel: Kernel, wanted: set[Buffer]) -> list[Kernel]:
    """With just its stores to these buffers, and to its scratch, if that leaves any."""
    if wanted.issuperset(kernel.writes):
        return [kernel]
    if wanted.isdisjoint(kernel.writes):
        return []
    wanted = wanted | set(kernel.scratch)
    stores = ([x for x in nest.stores if x.target.buffer in wanted] for nest in kernel.nests)
    pairs = zip(kernel.nests, stores, strict=True)
    return [kernel.with_nests(attrs.evolve(x, stores=tuple(own)) for x, own in pairs if own)]


def _copy(axes: tuple[Axis, ...], target: Expr, value: Expr) -> Kernel:
    assert isinstance(target, Load)
    return Kernel("map", (Nest(axes, (Store(target, value),)),), ("copy",))


def _total(axes: tuple[Axis, ...], target: Load, parts: Buffer) -> Kernel:
    strips = Axis(len(axes), parts.shape[0])
    terms = Reduction("sum", expr.load(parts, (strips.size, *target.index)))
    nest = Nest(axes, (Store(target, Reduced(parts.dtype, 0)),), (strips,), (terms,))
    return Kernel("reduce", (nest,), ("copy",))
