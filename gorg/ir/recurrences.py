"""Taking out of a loop the matrix products that its next turn does not wait for.

A recurrent net multiplies each step's input by the same weights, and its gradient adds up a product
for each step. Each of those is one large product over all steps, before the loop or after it.
That takes a buffer with a row for each turn, so a loop has a budget of memory for them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Apply, Axis, Buffer, Expr, Load
from gorg.ir.loops import byte_count
from gorg.ir.stages import Block, Branch, Carry, Home, Loop, Stage, Step
from gorg.types import sizes
from gorg.types.sizes import Size

# Smaller products are better off as scalars in the loop.
_LEAST_WORK = 2048
# The budget, as a multiple of the arrays that a loop scans and stacks. A loop that makes much from
# little may be there to save memory. Training an LSTM takes under 4.
_MOST_GROWTH = 8

_Known: TypeAlias = dict[Hashable, Callable[[], Buffer | None]]
"""Products over all turns that an earlier loop has, or will keep if it can afford to. A gradient's
loop would otherwise compute them again."""


def batched(steps: Sequence[Step]) -> list[Step] | None:
    """None if nothing moves. Otherwise there are new views to inline."""
    found: list[Step | _Mover] = []
    known: _Known = {}
    for step in steps:
        if isinstance(step, Loop | Branch):
            inner = [batched(block.steps) for block in stages.blocks(step)]
            pairs = zip(stages.blocks(step), inner, strict=True)
            new = [attrs.evolve(x, steps=tuple(moved)) if moved else x for x, moved in pairs]
            step = stages.with_blocks(step, new) if any(inner) else step
        if isinstance(step, Loop) and step.going is None and step.turn.count not in (None, 1):
            found.append(_Mover(step, known))
        else:
            found.append(step)
    result = [x for part in found for x in (part.steps() if isinstance(part, _Mover) else [part])]
    return None if result == list(steps) else result


def _is_product(step: Step | None) -> bool:
    if not isinstance(step, Stage) or step.reduction != "dot":
        return False
    work = step.buffer.length * stages.point_count(step.reduced)
    is_plain = not any(load.operands for load in step.loads)
    return is_plain and not sizes.is_nonnegative(_LEAST_WORK - work)


def _held(loop: Loop) -> Size:
    """The bytes of the arrays that it scans and stacks."""
    own = {buffer for step in (loop, *loop.body.steps) for buffer in stages.writes(step)}
    loads = (x for step in loop.body.steps for x in expr.loads(stages.expressions(step)))
    scanned = {x.buffer for x in loads if loop.turn in sizes.leaves(x.address)} - own
    stacked = {home.buffer for home in loop.body.exports.values()}
    return sizes.total(map(byte_count, scanned | stacked))


class _Mover:
    def __init__(self, loop: Loop, known: _Known) -> None:
        assert loop.turn.count is not None
        self.loop, self.turn, self.count, self.known = loop, loop.turn, loop.turn.count, known
        self.local = {buffer for step in loop.body.steps for buffer in stages.writes(step)}
        self.local |= {carry.current for carry in loop.carries}
        self.budget = _MOST_GROWTH * _held(loop)
        self.before: list[Step] = []
        self.after: list[Step] = []
        self.body = [self._ahead(step) for step in loop.body.steps]
        self.exports = dict(loop.body.exports)
        # For a buffer whose value on each turn is kept, the copy that is exported.
        self.copies = {
            step.body.buffer: step.buffer
            for step in self.body
            if isinstance(step, Stage) and step.buffer in self.exports and not step.reduction
            if isinstance(step.body, Load) and stages.is_pointwise(step.body)
            if step.body.buffer in self.local and step.body.buffer.shape == step.buffer.shape
        }
        for step in self.body:
            if isinstance(step, Stage) and _is_product(step):
                self._offer(step)

    def steps(self) -> list[Step]:
        kept = [*self.exports, *(carry.following for carry in self.loop.carries)]
        readers = Counter([*kept, *(x for step in self.body for x in stages.reads(step))])
        makers = {step.buffer: step for step in self.body if isinstance(step, Stage)}
        carries = [x for x in self.loop.carries if not self._afterwards(x, makers, readers)]
        if not self.before and not self.after and self.body == list(self.loop.body.steps):
            return [self.loop]
        body = Block(tuple(self.body), self.exports)
        loop = attrs.evolve(self.loop, carries=tuple(carries), body=body)
        return [*self.before, loop, *self.after]

    def _spend(self, rows: Iterable[Buffer]) -> bool:
        """Take a stack of each from the budget, if they provably fit wherever no size is 0."""
        left = self.budget - self.count * sizes.total(map(byte_count, rows))
        fits = sizes.is_nonnegative(sizes.substitute(left, lambda name: name.size + 1))
        if fits:
            self.budget = left
        return fits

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

    def _for_all_turns(self, stage: Stage) -> tuple[Hashable, Stage]:
        shape = (self.count, *stage.buffer.shape)
        turns, *others = stages.axes_of([*shape, *(axis.extent for axis in stage.reduced)])
        (body,) = expr.rewrite([stage.body], axes=self._moves(stage, turns, others))
        inner = tuple(others[len(shape) - 1 :])
        return (shape, body, inner), Stage(
            Buffer(body.dtype, shape), body, stage.label, "dot", inner
        )

    def _offer(self, product: Stage) -> None:
        if self.copies.keys() >= self.local.intersection(stages.reads(product)):
            position = self._position(of_stacks := self._of_stacks(product, self.turn.size))
            if product.buffer not in self.copies:
                key, _ = self._for_all_turns(of_stacks)
                self.known.setdefault(key, lambda: self._kept(product.buffer, position))

    def _kept(self, buffer: Buffer, position: Size) -> Buffer | None:
        is_affordable = buffer in self.copies or self._spend([buffer])
        return self._stack(buffer, position).buffer if is_affordable else None

    def _ahead(self, step: Step) -> Step:
        """A product of what is known before the loop becomes a view of all of them."""
        if not isinstance(step, Stage) or not _is_product(step):
            return step
        moving = [load for load in step.loads if self.turn in sizes.leaves(load.address)]
        if len(moving) != 1 or not self.local.isdisjoint(stages.reads(step)):
            return step
        key, whole = self._for_all_turns(step)
        stack = self.known[key]() if key in self.known else None
        if stack is None:
            if not self._spend([step.buffer]):
                return step
            stack = whole.buffer
            self.known[key] = lambda: whole.buffer
            self.before.append(whole)
        index = (self._position(step), *stages.own_index(step.buffer))
        return Stage(step.buffer, expr.load(stack, index), step.label)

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
        operands = self.local.intersection(stages.reads(product)) - self.copies.keys()
        if not self.loop.may_reorder or not self._spend(operands):
            return False

        stacked, rank = self._of_stacks(product, self._position(product)), len(index)
        extents = [*product.buffer.shape, self.count, *(axis.extent for axis in product.reduced)]
        axes = stages.axes_of(extents)
        moves = self._moves(product, axes[rank], axes[:rank] + axes[rank + 1 :])
        (body,) = expr.rewrite([stacked.body], axes=moves)
        whole = Stage(
            Buffer(body.dtype, product.buffer.shape), body, product.label, "dot", axes[rank:]
        )
        result = expr.load(carry.initial, index) + expr.load(whole.buffer, index)
        self.after += [whole, Stage(carry.current, result, adding.label)]
        self.body = [step for step in self.body if step not in (adding, product)]
        return True

    def _of_stacks(self, stage: Stage, position: Size) -> Stage:
        """The same stage, from buffers that outlast the loop."""

        def stacked(part: Expr) -> Expr:
            if not isinstance(part, Load) or part.buffer not in self.local:
                return part
            home = self._stack(part.buffer, position)
            return expr.load(home.buffer, (*home.prefix, *part.index))

        return attrs.evolve(stage, body=expr.rewrite([stage.body], stacked)[0])

    def _stack(self, buffer: Buffer, position: Size) -> Home:
        """Where its value on each turn is kept: at `position`, unless it already is."""
        if buffer not in self.copies:
            self.copies[buffer] = copy = Buffer(buffer.dtype, buffer.shape)
            self.body.append(Stage(copy, expr.load(buffer, stages.own_index(buffer)), "copy"))
            stack = Buffer(buffer.dtype, (self.count, *buffer.shape))
            self.exports[copy] = Home(stack, (position,))
        return self.exports[self.copies[buffer]]
