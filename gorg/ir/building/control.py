"""Making loops and branches, with their carries, stacks and results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Sequence

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.building.blocks import BlockBuilder
from gorg.ir.expr import Buffer, Turn
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop
from gorg.ir.sizing import Bind, Require
from gorg.ir.stages import (
    HostCall,
    Routine,
    Stage,
    Step,
    Tensor,
    loop_over,
)
from gorg.types import sizes
from gorg.types.dtypes import I64
from gorg.types.local_sizes import Local, locals_in
from gorg.types.sizes import Size

# Up to this many arms write a constant result themselves, which saves a pass over it beforehand.
_MOST_FILLS = 3


class ControlBuilder(BlockBuilder):
    def loop(
        self,
        count: Size | None,
        initial: Sequence[Tensor],
        body: Callable[[Size, list[Tensor]], list[Tensor]],
        *,
        reverse: bool = False,
        while_first: bool = False,
        may_reorder: bool = False,
        pieces: int = 0,
        is_narrow: bool = False,
    ) -> list[Tensor]:
        """The last carries, and each further result of `body`, stacked.

        `body` takes the position and the carries, and gives the next carries and any more. With
        `while_first`, the loop ends as soon as the first carry, a bool, is false. The last `pieces`
        results are joined end to end instead, and each has a further stack of where they start.
        """
        turn = Turn(len(self.loops), count)
        position = count - 1 - turn.size if reverse and count is not None else turn.size
        starts = [self.copy(tensor) for tensor in initial]
        carried = [Tensor.new(tensor.dtype, tensor.shape) for tensor in initial]
        grown: dict[Size | None, Local] = {}
        """The length of the outputs that grow, by that of their pieces. None is for the stacks."""
        self.loops.append((self.place, position))
        changing, self._changing = self._changing, {x.buffer for x in carried}
        with self._block() as steps:
            results = body(position, carried)
            carries = []
            for start, now, new in zip(starts, carried, results, strict=False):
                if 0 not in now.shape:
                    following = now if new.buffer is now.buffer else self.claim(new)
                    carries.append(Carry(start.buffer, now.buffer, following.buffer))
            rows = results[len(initial) : len(results) - pieces]
            exports: dict[Buffer, Destination] = {}
            tapes = []
            for piece in results[len(results) - pieces :]:
                tape, start = self._joined(piece, grown, exports)
                tapes.append(tape)
                rows.append(start)
            if while_first and rows:
                grown[None] = self._new_size()
                self._add_barrier(*_binding(grown[None], turn.size + 1))
            length = grown[None].size if None in grown else count or 0
            stacks = [Tensor.new(row.dtype, (length, *row.shape)) for row in rows]
            for row, stack in zip(rows, stacks, strict=True):
                if 0 not in stack.shape:
                    prefix = () if length == 1 else (position,)
                    exports[self.copy(row).buffer] = Destination(stack.buffer, prefix)
        self.loops.pop()
        self._changing = changing
        stacks[len(stacks) - pieces : len(stacks) - pieces] = tapes
        if count == 0:
            return [*initial, *(Tensor.new(x.dtype, (0, *x.shape[1:])) for x in stacks)]
        kept = self._hoist(steps, turn, {carry.current for carry in carries})
        for size in grown.values():
            self.steps += _binding(size, 0, is_exported=False)
        going = carried[0].buffer if while_first else None
        block = Block(kept, exports)
        loop = Loop(turn, going, tuple(carries), block, may_reorder, sizes=tuple(grown.values()))
        is_repeat = self.is_repeat or may_reorder
        self._add_region(attrs.evolve(loop, is_repeat=is_repeat, is_narrow=is_narrow))
        return [*carried, *stacks]

    def _joined(
        self, piece: Tensor, grown: dict[Size | None, Local], exports: dict[Buffer, Destination]
    ) -> tuple[Tensor, Tensor]:
        """The output that has every turn's piece, and where this one starts."""
        (length,) = piece.shape
        if length == 0:
            return piece, self.map((), lambda _: expr.index_value(0))
        if length not in grown:
            grown[length] = self._new_size()
            self._add_barrier(*_binding(grown[length], grown[length].size + length))
        start = grown[length].size - length
        tape = Tensor.new(piece.dtype, (grown[length].size,))
        # A piece of one element has no axis.
        place = ((start,), 0) if length == 1 else ((), start)
        exports[self.copy(piece).buffer] = Destination(tape.buffer, *place)
        return tape, self.map((), lambda _: expr.index_value(start))

    def _add_region(self, region: Loop[Step] | Branch[Step]) -> None:
        """What it lengthens is not there to be claimed, since a result cannot grow."""
        is_last = region.sizes or any(isinstance(x, HostCall) for x in regions.walk([region]))
        (self.add_last if is_last else self.steps.append)(region)
        fixed = (x for x in region.writes if set(region.sizes).isdisjoint(locals_in(x.shape)))
        self._unclaimed.update(fixed)
        self._note(region)

    def _hoist(self, steps: list[Step], turn: Turn, changing: set[Buffer]) -> tuple[Step, ...]:
        """Move before the loop what is the same on every turn, and is safe if there is none."""
        inner = {turn, *(x.size for x in regions.walk(steps) if isinstance(x, Bind))}
        has_conditions = any(isinstance(step, Require) for step in steps)
        kept = []
        for step in steps:
            if (
                isinstance(step, Stage | Routine)
                and self._private.isdisjoint(step.writes)
                and changing.isdisjoint(step.reads)
                and inner.isdisjoint(step.sizes)
                and (not has_conditions or _needs_no_condition(step))
            ):
                self._add(step)
            else:
                kept.append(step)
                changing.update(step.writes)
        return tuple(kept)

    def branch(self, selector: Tensor, arms: Sequence[Callable[[], list[Tensor]]]) -> list[Tensor]:
        """What the arm gives whose number is `selector`, or else the nearest.

        Where their sizes differ, or are their own, the result has a new one.
        """
        number = stages.widened(selector.at(()))
        clamped = expr.apply("min", expr.apply("max", number, 0), len(arms) - 1)
        self.label = "select"
        chosen = self.map((), lambda _: clamped)
        bodies = []
        given = []
        for arm in arms:
            with self._block() as steps:
                given.append(arm())
            bodies.append(steps)
        made = {buffer for steps in bodies for buffer in regions.writes(steps)}
        inner = {x.size for steps in bodies for x in regions.walk(steps) if isinstance(x, Bind)}
        new: dict[tuple[Size, ...], Local] = {}

        def joint(found: tuple[Size, ...]) -> Size:
            if len(set(found)) == 1 and inner.isdisjoint(locals_in(found)):
                return found[0]
            if found not in new:
                new[found] = self._new_size()
                for steps, size in zip(bodies, found, strict=True):
                    steps += _binding(new[found], size)
            return new[found].size

        exports: list[dict[Buffer, Destination]] = [{} for _ in arms]
        defaults: dict[Buffer, Buffer] = {}
        results = []
        for column in zip(*given, strict=True):
            shape = tuple(map(joint, zip(*(x.shape for x in column), strict=True)))
            result = Tensor.new(column[0].dtype, shape)
            results.append(result)
            if 0 in shape:
                continue
            default = _default(column, made, self._changing) if shape == column[0].shape else None
            if default is not None:
                made.add(default.buffer)  # Two results cannot both take it over.
                defaults[result.buffer] = self.copy(default).buffer
            for steps, sent, tensor in zip(bodies, exports, column, strict=True):
                if default is None or _value_of(tensor) is not _value_of(default):
                    own = Buffer(result.dtype, result.buffer.shape)
                    steps.append(Stage(own, tensor.at(loop_over(shape)[1]), "copy"))
                    sent[own] = Destination(result.buffer)
        blocks = (Block(tuple(steps), sent) for steps, sent in zip(bodies, exports, strict=True))
        self._add_region(Branch(chosen.buffer, tuple(blocks), defaults, tuple(new.values())))
        return results


def _needs_no_condition(stage: Stage | Routine) -> bool:
    if isinstance(stage, Routine):
        return all(x.is_in_bounds for x in stage.operands) and all(
            map(sizes.is_nonnegative, stage.numbers)
        )
    has_extents = all(map(sizes.is_nonnegative, stages.extents(stage.axes)))
    return has_extents and all(map(stages.is_in_bounds, stage.loads))


def _binding(size: Local, value: Size, *, is_exported: bool = True) -> list[Step]:
    source = Buffer(I64, ())
    return [Stage(source, expr.index_value(value), "size"), Bind(size, source, is_exported)]


def _value_of(tensor: Tensor) -> object:
    return tensor.buffer if tensor.fill is None else tensor.fill


def _default(
    column: Sequence[Tensor], made: Container[Buffer], changing: Container[Buffer] | None
) -> Tensor | None:
    """What a result is to start as, so that the arms which give that have nothing to do.

    It is an array that they hand on. Or it is a constant that would take many kernels to write: in
    a gradient, each arm gives zeros for the weights of all the others. In a loop, an array that is
    not `changing` will not do, since each turn would copy it.
    """
    if not column[0].buffer.shape:
        return None
    free = {x.buffer for x in column if changing is None or x.buffer in changing}
    outer = [x for x in column if x.fill is not None or (x.buffer in free and x.buffer not in made)]
    for value, count in Counter(map(_value_of, outer)).most_common():
        if isinstance(value, Buffer) or count > max(len(column) // 2, _MOST_FILLS):
            return next(x for x in outer if _value_of(x) is value)
    return None
