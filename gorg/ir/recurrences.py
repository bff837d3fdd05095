"""Taking out of a loop the matrix products that its next turn does not wait for.

A recurrent net multiplies each step's input by the same weights, and its gradient adds up a product
for each step. Each of those is one large product over all steps, before the loop or after it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Apply, Axis, Buffer, Expr, Load
from gorg.ir.stages import Block, Branch, Carry, Home, Loop, Stage, Step
from gorg.types import sizes
from gorg.types.sizes import Size

# Smaller products are better off as scalars in the loop.
_LEAST_WORK = 2048
# What is computed ahead may be this many times as large as the input that it is computed from.
# A loop that makes much from little may be there to save memory.
_MOST_GROWTH = 16


def batched(steps: Sequence[Step]) -> list[Step] | None:
    """None if nothing moves. Otherwise there are new views to inline."""
    result: list[Step] = []
    shared: dict[Hashable, Buffer] = {}
    for step in steps:
        if isinstance(step, Loop | Branch):
            inner = [batched(block.steps) for block in stages.blocks(step)]
            pairs = zip(stages.blocks(step), inner, strict=True)
            new = [attrs.evolve(x, steps=tuple(found)) if found else x for x, found in pairs]
            step = stages.with_blocks(step, new) if any(inner) else step
        if isinstance(step, Loop) and step.going is None and step.turn.count not in (None, 1):
            result += _Mover(step, shared).steps()
        else:
            result.append(step)
    return None if result == list(steps) else result


def _is_product(step: Step | None) -> bool:
    if not isinstance(step, Stage) or step.reduction != "dot":
        return False
    work = step.buffer.length * sizes.product(axis.extent for axis in step.reduced)
    is_plain = not any(load.operands for load in step.loads)
    return is_plain and not sizes.is_nonnegative(_LEAST_WORK - work)


class _Mover:
    def __init__(self, loop: Loop, shared: dict[Hashable, Buffer]) -> None:
        assert loop.turn.count is not None
        self.loop, self.turn, self.count, self.shared = loop, loop.turn, loop.turn.count, shared
        self.local = {buffer for step in loop.body.steps for buffer in stages.writes(step)}
        self.local |= {carry.current for carry in loop.carries}
        self.before: list[Step] = []
        self.after: list[Step] = []
        self.body = [self._ahead(step) for step in loop.body.steps]
        self.exports = dict(loop.body.exports)
        self.stacks: dict[Buffer, Buffer] = {}

    def steps(self) -> list[Step]:
        kept = [*self.exports, *(carry.following for carry in self.loop.carries)]
        readers = Counter([*kept, *(x for step in self.body for x in stages.reads(step))])
        makers = {step.buffer: step for step in self.body if isinstance(step, Stage)}
        carries = [x for x in self.loop.carries if not self._afterwards(x, makers, readers)]
        if not self.before and not self.after and self.body == list(self.loop.body.steps):
            return [self.loop]
        body = Block(tuple(self.body), self.exports)
        return [*self.before, Loop(self.turn, None, tuple(carries), body), *self.after]

    def _position(self, stage: Stage) -> Size:
        """The turn, counted the way that the stage's operands are stored. Either way is right."""
        found = (sizes.split_linear(load.address, self.turn) for load in stage.loads)
        is_backward = any(x and x[0] != 0 and sizes.is_nonnegative(-x[0]) for x in found)
        return self.count - 1 - self.turn.size if is_backward else self.turn.size

    def _moves(self, stage: Stage, turns: Axis, others: Sequence[Axis]) -> dict[sizes.Atom, Size]:
        """Makes the position `turns`, and the stage's axes `others`."""
        old = stages.axes_of(stage.buffer.shape) + stage.reduced
        moves: dict[sizes.Atom, Size] = {a: b.size for a, b in zip(old, others, strict=True)}
        is_forward = self._position(stage) == self.turn.size
        return moves | {self.turn: turns.size if is_forward else self.count - 1 - turns.size}

    def _ahead(self, step: Step) -> Step:
        """A product of what is known before the loop becomes a view of all of them."""
        if not isinstance(step, Stage) or not _is_product(step):
            return step
        moving = [load for load in step.loads if self.turn in sizes.leaves(load.address)]
        if len(moving) != 1 or not self.local.isdisjoint(stages.reads(step)):
            return step
        given = sizes.product(axis.extent for axis in expr.axes_in(moving))
        if not sizes.is_nonnegative(_MOST_GROWTH * given - step.buffer.length):
            return step
        shape = (self.count, *step.buffer.shape)
        turns, *others = stages.axes_of([*shape, *(axis.extent for axis in step.reduced)])
        (body,) = expr.rewrite([step.body], axes=self._moves(step, turns, others))
        inner = tuple(others[len(shape) - 1 :])
        whole = Stage(Buffer(body.dtype, shape), body, step.label, "dot", inner)
        # A gradient's loop asks for the same one again.
        if (buffer := self.shared.setdefault((shape, body, inner), whole.buffer)) is whole.buffer:
            self.before.append(whole)
        index = (self._position(step), *stages.own_index(step.buffer))
        return Stage(step.buffer, expr.load(buffer, index), step.label)

    def _afterwards(
        self, carry: Carry, makers: dict[Buffer, Stage], readers: Counter[Buffer]
    ) -> bool:
        """If the carry only adds up a product, sum that over the turns too, after the loop."""
        adding, index = makers.get(carry.following), stages.own_index(carry.current)
        match adding and not adding.reduction and adding.body:
            case Apply(_, "add", (Load() as total, Load() as term)) if stages.is_pointwise(term):
                product = makers.get(term.buffer)
            case _:
                return False
        used = (carry.current, carry.following, term.buffer)
        if total is not expr.load(carry.current, index) or any(readers[x] != 1 for x in used):
            return False
        if adding is None or product is None or not _is_product(product):
            return False
        if product.buffer.shape != carry.current.shape or len(index) < 2:
            return False

        position, rank = self._position(product), len(index)

        def stacked(part: Expr) -> Expr:
            if not isinstance(part, Load) or part.buffer not in self.local:
                return part
            stack, at = self._stack(part.buffer, position)
            return expr.load(stack, (at, *part.index))

        extents = [*product.buffer.shape, self.count, *(axis.extent for axis in product.reduced)]
        axes = stages.axes_of(extents)
        moves = self._moves(product, axes[rank], axes[:rank] + axes[rank + 1 :])
        (body,) = expr.rewrite(expr.rewrite([product.body], stacked), axes=moves)
        whole = Stage(
            Buffer(body.dtype, product.buffer.shape), body, product.label, "dot", axes[rank:]
        )
        result = expr.load(carry.initial, index) + expr.load(whole.buffer, index)
        self.after += [whole, Stage(carry.current, result, adding.label)]
        self.body = [step for step in self.body if step not in (adding, product)]
        return True

    def _stack(self, buffer: Buffer, position: Size) -> tuple[Buffer, Size]:
        """Where its value on each turn is kept."""
        if buffer not in self.stacks:
            self.stacks[buffer] = copy = Buffer(buffer.dtype, buffer.shape)
            self.body.append(Stage(copy, expr.load(buffer, stages.own_index(buffer)), "copy"))
            self.exports[copy] = Home(
                Buffer(buffer.dtype, (self.count, *buffer.shape)), (position,)
            )
        home = self.exports[self.stacks[buffer]]
        return home.buffer, home.prefix[0]
