"""Making a group of stages into a loop over their batch and strips of their rows, for `strips.py`.

All strips have one height, so that no buffer's size depends on the turn. The last one therefore
ends at the last row and may overlap the one before, and a sum over rows leaves the overlap out.

Each turn exports its *piece* of every result to a stack, which a stage after the loop reads. A large
sum over rows is carried instead, by an inner loop, so that the outer one's turns stay independent.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load, Turn
from gorg.ir.regions import Block, Carry, Destination, Loop
from gorg.ir.stages import Stage, Step
from gorg.types import sizes
from gorg.types.sizes import Size


@attrs.frozen
class Member:
    stage: Stage
    axes: tuple[Axis, ...]
    """Those of the stage that go over the swollen buffers' batch, and last over their rows."""

    @property
    def sums_rows(self) -> bool:
        """Or reduces them in another way."""
        return self.axes[-1] in self.stage.reduced


@attrs.frozen
class _Level:
    """One loop. Its turns go over these of the members' axes, by their numbers in `Member.axes`."""

    turn: Turn
    counts: Mapping[int, Size]

    def positions(self) -> dict[int, Size]:
        index = stages.unravelled(self.turn.size, tuple(self.counts.values()))
        return dict(zip(self.counts, index, strict=True))

    def turn_at(self, positions: Mapping[int, Size]) -> Size:
        number: Size = 0
        for axis, count in self.counts.items():
            number = number * count + positions[axis]
        return number


def looped(members: Sequence[Member], swollen: Sequence[Stage], side: int, depth: int) -> list[Step]:
    """Steps that compute all but the swollen buffers, inside `depth` other loops."""
    cut = _Cut(swollen, side)
    results = [member for member in members if member.stage not in swollen]
    sums = [member for member in results if cut.is_carried(member)]
    inner = [k for k in cut.counts if sums and all(x.axes[k] in x.stage.reduced for x in sums)]
    outer = [k for k in cut.counts if k not in inner]
    levels: list[_Level] = []
    for numbers in (outer, inner):
        counts = {k: cut.counts[k] for k in numbers}
        count = sizes.product(counts.values())
        if count != 1:
            levels.append(_Level(Turn(depth + len(levels), count), counts))

    positions: dict[int, Size] = dict.fromkeys(cut.counts, 0)
    for level in levels:
        positions |= level.positions()
    pieces = cut.pieces(members, positions)
    steps: list[Step] = list(pieces.values())
    stacks = {member: pieces[member].buffer for member in results}
    stacked_by: dict[Member, list[_Level]] = {member: [] for member in results}
    for level in reversed(levels):
        carried = sums if list(level.counts) == inner else []
        steps, stacks = _loop(level.turn, steps, stacks, carried)
        for member in set(results).difference(carried):
            stacked_by[member].insert(0, level)
    gathered = [cut.gathered(member, stacks[member], stacked_by[member]) for member in results]
    return [*regions.closed(steps), *gathered]


def _loop(
    turn: Turn, steps: Sequence[Step], pieces: Mapping[Member, Buffer], carried: Sequence[Member]
) -> tuple[list[Step], dict[Member, Buffer]]:
    """The steps in a loop, and for each piece its total or its stack."""
    assert turn.count is not None
    before: list[Step] = []
    body = list(steps)
    carries = []
    exports = {}
    results = {}
    for member, piece in pieces.items():
        if member not in carried:
            results[member] = Buffer(piece.dtype, (turn.count, *piece.shape))
            exports[piece] = Destination(results[member], (turn.size,))
            continue
        kind = str(member.stage.reduction)
        carry = Carry(*(Buffer(piece.dtype, piece.shape) for _ in range(3)))
        terms = map(stages.own_load, (carry.current, piece))
        label = member.stage.label
        before.append(Stage(carry.initial, stages.identity(kind, piece.dtype), label))
        body.append(Stage(carry.following, expr.apply(stages.combiner(kind), *terms), label))
        carries.append(carry)
        results[member] = carry.current
    loop = Loop(turn, None, tuple(carries), Block(tuple(body), exports), is_strips=True)
    return [*before, loop], results


class _Cut:
    """How the swollen buffers of one group are divided among turns."""

    def __init__(self, swollen: Sequence[Stage], side: int) -> None:
        self._side = side
        *batch, self._rows, _ = swollen[0].buffer.shape
        self._row_axis = len(batch)
        whole = _sharing_operands(swollen)
        lines = sizes.product(batch[k] for k in whole)
        most = _most_rows(swollen, side) // sizes.maximum(lines, 1)
        strips = sizes.ceil_divide(self._rows, sizes.maximum(most, 2))
        self._height = sizes.ceil_divide(self._rows, sizes.maximum(strips, 1))
        self._is_exact = strips * self._height == self._rows
        self.counts = {k: extent for k, extent in enumerate(batch) if k not in whole}
        """How many parts each axis that is cut has."""
        self.counts[self._row_axis] = strips

    def is_carried(self, member: Member) -> bool:
        """A stack of small sums costs less than turns that must go in order."""
        length = stages.point_count(self._kept(member, member.stage.own_axes))
        return member.sums_rows and not sizes.is_nonnegative(self._side - length)

    def _kept(self, member: Member, axes: Iterable[Axis]) -> list[Axis]:
        """Without those of which a turn takes one position."""
        fixed = [member.axes[k] for k in self.counts if k != self._row_axis]
        return [axis for axis in axes if axis not in fixed]

    def _start(self, strip: Size) -> Size:
        start = strip * self._height
        return start if self._is_exact else sizes.minimum(start, self._rows - self._height)

    def _within(self, member: Member, index: Sequence[Size], strip: Size) -> list[Size]:
        """The index in a piece, for one in the member's whole buffer."""
        row = member.axes[-1]
        kept = self._kept(member, member.stage.own_axes)
        return [index[x.position] - (self._start(strip) if x == row else 0) for x in kept]

    def pieces(
        self, members: Sequence[Member], positions: Mapping[int, Size]
    ) -> dict[Member, Stage]:
        """The stages of the turn that has these positions on the axes that are cut."""
        strip = positions[self._row_axis]
        makers = {member.stage.buffer: member for member in members}
        found: dict[Member, Stage] = {}

        def redirected(part: Expr) -> Expr:
            if not isinstance(part, Load) or part.buffer not in makers:
                return part
            maker = makers[part.buffer]
            index = self._within(maker, part.index, strip)
            return expr.load(found[maker].buffer, index, part.guard)

        for member in members:
            stage = member.stage
            row = member.axes[-1]
            start = self._start(strip)
            height = self._height
            if member.sums_rows and not self._is_exact:
                start = strip * height
                height = sizes.minimum(height, self._rows - start)
            kept = enumerate(self._kept(member, stage.axes))
            axes = {x: Axis(k, height if x == row else x.extent) for k, x in kept}
            moves: dict[Axis, Size] = {member.axes[k]: positions[k] for k in self.counts}
            moves |= {old: new.size + (start if old == row else 0) for old, new in axes.items()}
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

    def gathered(self, member: Member, stack: Buffer, levels: Sequence[_Level]) -> Stage:
        """The member's whole buffer, from the pieces that these loops have stacked."""
        stage = member.stage
        own = stage.own_axes
        positions: dict[int, Size] = {}
        reduced: list[Axis] = []
        for k, count in self.counts.items():
            axis = member.axes[k]
            if axis in own:
                positions[k] = axis.size // self._height if k == self._row_axis else axis.size
            elif count != 1 and any(k in level.counts for level in levels):
                reduced.append(Axis(len(own) + len(reduced), count))
                positions[k] = reduced[-1].size
            else:
                positions[k] = 0
        turns = [level.turn_at(positions) for level in levels]
        within = self._within(member, stages.index_of(own), positions[self._row_axis])
        kind = "sum" if stage.reduction == "dot" else stage.reduction
        body = expr.load(stack, (*turns, *within))
        return Stage(stage.buffer, body, stage.label, kind if reduced else None, tuple(reduced))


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
    return max(fitting, side // 4, *(x for x in terms if isinstance(x, int)))
