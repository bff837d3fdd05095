"""Making a group of stages into a loop over their batch and strips of their rows, for `strips.py`.

A turn computes a *piece* of each stage. All strips have one height, so that no buffer's size
depends on the turn. The last one therefore ends at the last row, and may overlap the one before.
What is exported, and what is summed over rows, leaves the overlap out.

A small sum over rows is exported by each turn, and added up after the loop. A large one is carried
by an inner loop over a *run* of strips, so that the turns of the outer one stay independent.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load, Turn
from gorg.ir.regions import Block, Carry, Destination, Loop, Window
from gorg.ir.stages import Stage, Step
from gorg.types import sizes
from gorg.types.sizes import Size

# A small batch is cut into runs until there are this many turns for threads to share. For one head
# of 2,048 tokens, sharing each kernel made the gradient 30% slower than it is with no strips.
_ENOUGH_TURNS = 16
# The strips in a run, which repay clearing, storing and adding up its sums.
_SHORTEST_RUN = 8


@attrs.frozen
class Member:
    stage: Stage
    axes: tuple[Axis, ...]
    """Those of the stage that go over the swollen buffers' batch, and last over their rows."""

    @property
    def sums_rows(self) -> bool:
        """Or reduces them in another way."""
        return self.axes[-1] in self.stage.reduced


@attrs.frozen(eq=False)
class _Split:
    """One of the `Member.axes`, by its number, in `count` parts. Rows have runs, then strips."""

    number: int
    count: Size

    def is_reduced_by(self, member: Member) -> bool:
        return member.axes[self.number] in member.stage.reduced


def looped(
    members: Sequence[Member], swollen: Sequence[Stage], side: int, depth: int
) -> list[Step]:
    """Steps that compute all but the swollen buffers, inside `depth` other loops."""
    results = [member for member in members if member.stage not in swollen]
    sums = [x for x in results if x.sums_rows and not _has_small_pieces(x, side)]
    cut = _Cut(swollen, sums, side)
    outer = Turn(depth, _count(cut.outer))
    inner = Turn(depth + (outer.count != 1), _count(cut.inner))
    turn = _Position(cut, _positions(cut.outer, outer) | _positions(cut.inner, inner))

    pieces = turn.pieces(members)
    steps: list[Step] = list(pieces.values())
    starts: list[Step] = []
    totals: list[Step] = []
    carries: list[Carry] = []
    exports: dict[Buffer, Destination] = {}
    run_exports: dict[Buffer, Destination] = {}
    for member in results:
        piece = pieces[member]
        is_carried = member in sums and inner.count != 1
        splits = cut.outer if is_carried else cut.outer + cut.inner
        partial = [x for x in splits if x.count != 1 and x.is_reduced_by(member)]
        window = turn.window(member, partial)
        if partial:
            totals.append(_total(member.stage, window.buffer))
        if is_carried:
            carry, start, addition = _carried(piece)
            carries.append(carry)
            starts.append(start)
            steps.append(addition)
            run_exports[carry.current] = window
        else:
            exports[piece.buffer] = window

    if inner.count != 1:
        loop = Loop(inner, None, tuple(carries), Block(tuple(steps), exports), is_strips=True)
        steps = [*starts, loop]
        exports = {x.buffer: Destination(x.buffer) for x in exports.values()} | run_exports
    if outer.count != 1:
        steps = [Loop(outer, None, (), Block(tuple(steps), exports), is_strips=True)]
    elif inner.count != 1:  # Each carry is then the whole of its sum.
        totals += [Stage(y.buffer, stages.own_load(x), "copy") for x, y in run_exports.items()]
    else:
        return [member.stage for member in members]
    return [*regions.closed(steps), *totals]


def _has_small_pieces(member: Member, side: int) -> bool:
    others = (axis for axis in member.stage.own_axes if axis not in member.axes)
    return sizes.is_nonnegative(side - stages.point_count(others))


def _count(splits: Iterable[_Split]) -> Size:
    return sizes.product(split.count for split in splits)


def _positions(splits: Sequence[_Split], turn: Turn) -> dict[_Split, Size]:
    moving = [split for split in splits if split.count != 1]
    index = stages.unravelled(turn.size, tuple(split.count for split in moving))
    return dict.fromkeys(splits, 0) | dict(zip(moving, index, strict=True))


def _carried(piece: Stage) -> tuple[Carry, Stage, Stage]:
    """The carry of its total, and the stages of the first value and of the next."""
    kind = str(piece.reduction)
    dtype = piece.buffer.dtype
    carry = Carry(*(Buffer(dtype, piece.buffer.shape) for _ in range(3)))
    total = expr.apply(stages.combiner(kind), *map(stages.own_load, (carry.current, piece.buffer)))
    start = Stage(carry.initial, stages.identity(kind, dtype), piece.label)
    return carry, start, Stage(carry.following, total, piece.label)


def _total(stage: Stage, partial: Buffer) -> Stage:
    """The stage's result, from a buffer that has leading axes for its partial results."""
    own = stage.own_axes
    reduced = stages.axes_of(partial.shape[: len(partial.shape) - len(own)], len(own))
    kind = "sum" if stage.reduction == "dot" else stage.reduction
    body = expr.load(partial, stages.index_of(reduced + own))
    return Stage(stage.buffer, body, stage.label, kind, reduced)


class _Cut:
    """How the swollen buffers of one group are divided among the turns of two loops."""

    def __init__(self, swollen: Sequence[Stage], sums: Collection[Member], side: int) -> None:
        *batch, self.rows, _ = swollen[0].buffer.shape
        whole = _sharing_operands(swollen)
        self.batch = [_Split(k, extent) for k, extent in enumerate(batch) if k not in whole]
        summed = [x for x in self.batch if sums and all(map(x.is_reduced_by, sums))]
        apart = [x for x in self.batch if x not in summed]

        lines = sizes.maximum(sizes.product(batch[k] for k in whole), 1)
        most = sizes.maximum(_most_rows(swollen, side) // lines, 2)
        strips = sizes.ceil_divide(self.rows, most)
        runs = _run_count(strips, _count(apart)) if sums else 1
        self.runs = _Split(len(batch), runs)
        self.strips = _Split(len(batch), sizes.ceil_divide(strips, runs))
        strips = runs * self.strips.count
        # A buffer has no axis of size 1.
        height = sizes.ceil_divide(self.rows, sizes.maximum(strips, 1))
        self.height = 2 if height == 1 else height
        self.is_exact = strips * self.height == self.rows

        self.outer = [*apart, self.runs] if sums else [*apart, self.runs, self.strips]
        self.inner = [*summed, self.strips] if sums else []

    def kept(self, member: Member, axes: Iterable[Axis]) -> list[Axis]:
        """Without those of which a turn takes one position."""
        fixed = [member.axes[split.number] for split in self.batch]
        return [axis for axis in axes if axis not in fixed]


class _Position:
    """Where one turn is, in each buffer."""

    def __init__(self, cut: _Cut, positions: Mapping[_Split, Size]) -> None:
        self._cut = cut
        self._positions = positions
        strip = positions[cut.runs] * cut.strips.count + positions[cut.strips]
        self._start = strip * cut.height
        self._new_rows = cut.height
        """How many, at the end of the strip, are in no earlier one."""
        if not cut.is_exact:
            left = cut.rows - self._start
            # Where runs have rounded up the number of strips, the last may have no rows left.
            left = left if cut.runs.count == 1 else sizes.maximum(left, 0)
            self._new_rows = sizes.minimum(cut.height, left)
            self._start = sizes.minimum(self._start, cut.rows - cut.height)

    def _corner(self, member: Member) -> dict[Axis, Size]:
        corner = {member.axes[x.number]: self._positions[x] for x in self._cut.batch}
        return corner | {member.axes[-1]: self._start}

    def pieces(self, members: Sequence[Member]) -> dict[Member, Stage]:
        makers = {member.stage.buffer: member for member in members}
        found: dict[Member, Stage] = {}

        def redirected(part: Expr) -> Expr:
            if not isinstance(part, Load) or part.buffer not in makers:
                return part
            maker = makers[part.buffer]
            corner = self._corner(maker)
            kept = self._cut.kept(maker, maker.stage.own_axes)
            index = (part.index[axis.position] - corner.get(axis, 0) for axis in kept)
            return expr.load(found[maker].buffer, index, part.guard)

        for member in members:
            stage = member.stage
            row = member.axes[-1]
            height = self._new_rows if member.sums_rows else self._cut.height
            kept = enumerate(self._cut.kept(member, stage.axes))
            axes = {x: Axis(k, height if x == row else x.extent) for k, x in kept}
            moves = self._corner(member)
            moves[row] += self._cut.height - height
            moves |= {old: moves.get(old, 0) + new.size for old, new in axes.items()}
            (body,) = expr.rewrite([stage.body], redirected, moves)
            shape = stages.extents(axes[x] for x in stage.own_axes if x in axes)
            found[member] = attrs.evolve(
                stage,
                buffer=Buffer(stage.buffer.dtype, shape),
                body=body,
                reduced=tuple(axes[x] for x in stage.reduced if x in axes),
                running=stage.running and axes[stage.running],
            )
        return found

    def window(self, member: Member, partial: Sequence[_Split]) -> Window:
        """Where its piece goes: in its own buffer, or a new one with an axis for each `partial`."""
        own = member.stage.own_axes
        buffer = member.stage.buffer
        if partial:
            buffer = Buffer(buffer.dtype, (*(x.count for x in partial), *buffer.shape))
        corner = self._corner(member)
        start = (*(self._positions[x] for x in partial), *(corner.get(x, 0) for x in own))
        kept = self._cut.kept(member, own)
        overlap = self._cut.height - self._new_rows
        return Window(
            buffer,
            start,
            axes=tuple(len(partial) + axis.position for axis in kept),
            skipped=tuple(overlap if axis == member.axes[-1] else 0 for axis in kept),
        )


def _sharing_operands(swollen: Sequence[Stage]) -> set[int]:
    """The batch axes along which a product has one right operand, as heads that share keys do.

    They stay whole, since otherwise a few rows of each would all have to pack that operand again.
    """
    products = filter(None, map(kernels.contraction_of, swollen))
    rows = {axis.position for product in products for axis in product.rows}
    return rows - {len(swollen[0].buffer.shape) - 2}


def _most_rows(swollen: Sequence[Stage], side: int) -> Size:
    """As many as fit the cache, but enough to repay reading a product's right operand."""
    columns = [stage.buffer.shape[-1] for stage in swollen]
    fitting = min(side**2 // x if isinstance(x, int) else 0 for x in columns)
    terms = (stages.point_count(stage.reduced) for stage in swollen)
    return functools.reduce(sizes.maximum, [fitting, side // 4, *terms])


def _run_count(strips: Size, batch: Size) -> Size:
    if not isinstance(batch, int) or batch >= _ENOUGH_TURNS:
        return 1
    wanted = sizes.ceil_divide(_ENOUGH_TURNS, batch)
    return sizes.maximum(sizes.minimum(wanted, strips // _SHORTEST_RUN), 1)
