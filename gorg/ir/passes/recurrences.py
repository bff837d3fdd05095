"""Taking out of a loop the matrix products that its next turn does not wait for.

    for i0 < 64: tmp0[i0] = in2[i0]
    loop t0 < t:
      carry out0 from tmp0
      for i0 < 64: tmp1[i0] = dot over i1 < 64 of (in0[t0, i1] * in1[i1, i0])
      for i0 < 64: tmp2[i0] = (out0[i0] * tmp1[i0])
      next out0 = tmp2

becomes

    for i0 < 64: tmp0[i0] = in2[i0]
    for i0 < t, i1 < 64: tmp3[i0, i1] = dot over i2 < 64 of (in0[i0, i2] * in1[i2, i1])
    loop t0 < t:
      carry out0 from tmp0
      for i0 < 64: tmp2[i0] = (out0[i0] * tmp3[t0, i0])
      next out0 = tmp2

A recurrent net multiplies each step's input by the same weights, and its gradient adds up a product
for each step. Each of those is one large product over all steps, before the loop or after it.
That takes a buffer with a row for each turn, so a loop has a budget of memory for them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Apply, Axis, Buffer, Expr, Load, Turn
from gorg.ir.kernels import byte_count, is_barrier
from gorg.ir.passes import views
from gorg.ir.regions import Block, Carry, Destination, Loop
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Scatter, Stage, Step
from gorg.types import sizes
from gorg.types.local_sizes import locals_in
from gorg.types.sizes import Size

# Smaller products are better off as scalars in the loop.
_LEAST_WORK = 2048
# The budget, as a multiple of the arrays that a loop scans and stacks. A loop that makes much from
# little may be there to save memory. Training an LSTM takes under 4.
_MOST_GROWTH = 8

_Known: TypeAlias = dict[Hashable, Callable[[], Buffer | None]]
"""Products over all turns that an earlier loop has, or will keep if it can afford to. A gradient's
loop would otherwise compute them again."""


def batch_products(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    moved = _batched(steps, scope)
    # A product that has moved leaves a view behind.
    return steps if list(moved) == list(steps) else views.inline_views(moved, scope)


@each_block
def _batched(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    known: _Known = {}
    movers = {
        step: _Mover(step, known)
        for step in steps
        if isinstance(step, Loop) and step.going is None and step.turn.count not in (None, 1)
        if not any(map(is_barrier, step.body.steps))
    }
    # No loop is finished until all have been seen, since a later one may make it keep a product.
    result: list[Step] = []
    for step in steps:
        result += movers[step].steps() if isinstance(step, Loop) and step in movers else [step]
    return result


def _is_product(step: Step | None) -> bool:
    if not isinstance(step, Stage) or step.reduction != "dot":
        return False
    is_triangular = any(isinstance(x, Turn) for x in locals_in(stages.extents(step.axes)))
    work = step.buffer.length * stages.point_count(step.reduced)
    is_plain = not any(load.operands for load in step.loads) and not is_triangular
    return is_plain and not sizes.is_nonnegative(_LEAST_WORK - work)


def _held(loop: Loop[Step]) -> Size:
    """The bytes of the arrays that it scans and stacks."""
    own = set(regions.writes([loop, *loop.body.steps]))
    loads = (x for step in loop.body.steps if isinstance(step, Stage | Scatter) for x in step.loads)
    scanned = {x.buffer for x in loads if loop.turn in sizes.leaves(x.address)} - own
    stacked = {stack.buffer for stack in loop.body.exports.values()}
    return sizes.total(map(byte_count, scanned | stacked))


class _Mover:
    """One loop. Products move before it as this is made, and after it in `steps`."""

    def __init__(self, loop: Loop[Step], known: _Known) -> None:
        assert loop.turn.count is not None
        self.loop = loop
        self.turn = loop.turn
        self.count = loop.turn.count
        self.turns = Axis(-1, self.count)
        """Stands for the turn in a product over all of them, until its axes are numbered."""
        self.known = known
        self.local = set(regions.writes(loop.body.steps))
        self.local |= {carry.current for carry in loop.carries}
        self.budget = _MOST_GROWTH * _held(loop)
        self.before: list[Step] = []
        self.after: list[Step] = []
        self.body = [self._ahead(step) for step in loop.body.steps]
        self.exports = dict(loop.body.exports)
        self.copies: dict[Buffer, Buffer] = {}
        """For a buffer whose value on each turn is kept, the copy that is exported."""
        for step in self.body:
            if isinstance(step, Stage) and not step.reduction and step.buffer in self.exports:
                source = stages.copied(step.body, step.buffer.shape)
                if source in self.local:
                    self.copies[source] = step.buffer
        for step in self.body:
            if isinstance(step, Stage) and _is_product(step):
                self._offer(step)

    def steps(self) -> list[Step]:
        kept = [*self.exports, *(carry.following for carry in self.loop.carries)]
        readers = Counter([*kept, *regions.reads(self.body)])
        makers = {step.buffer: step for step in self.body if isinstance(step, Stage)}
        carries = []
        for carry in self.loop.carries:
            product = self._summed_product(carry, makers, readers)
            is_moving = product is not None and self._spend(self._unstacked(product))
            if product is not None and is_moving:
                self._sum_afterwards(carry, makers[carry.following], product)
            else:
                carries.append(carry)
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

    def _along_axis(self, stage: Stage, position: Size) -> Stage:
        """With the axis `turns` in place of this position."""
        is_forward = position == self.turn.size
        turn = self.turns.size if is_forward else self.count - 1 - self.turns.size
        (body,) = expr.rewrite([stage.body], axes={self.turn: turn})
        return Stage(stage.buffer, body, stage.label, "dot", stage.reduced)

    def _for_all_turns(self, stage: Stage) -> tuple[Hashable, Stage]:
        """The product with a row for each turn, after a key for what it computes."""
        along = self._along_axis(stage, self._position(stage))
        whole = along.transposed([self.turns, *stage.own_axes], stage.reduced)
        return (whole.buffer.shape, whole.body, whole.reduced), whole

    def _unstacked(self, stage: Stage) -> set[Buffer]:
        """Those of its operands that last only for a turn."""
        return self.local.intersection(stage.reads) - self.copies.keys()

    def _offer(self, product: Stage) -> None:
        """Lets a later loop, which reads the stacks of its operands, ask for this product's too."""
        if self._unstacked(product) or product.buffer in self.copies:
            return
        of_stacks = self._of_stacks(product, self.turn.size)
        position = self._position(of_stacks)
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
        # With two operands that move, the whole would be only a batch of the same small products.
        if len(moving) != 1 or not self.local.isdisjoint(step.reads):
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

    def _summed_product(
        self, carry: Carry, makers: dict[Buffer, Stage], readers: Counter[Buffer]
    ) -> Stage | None:
        """The product of matrices that the carry adds up, if that is all it does."""
        if not self.loop.may_reorder or len(carry.current.shape) < 2:
            return None
        match makers.get(carry.following):
            case Stage(body=Apply(_, "add", (total, Load() as term)), reduction=None):
                product = makers.get(term.buffer)
            case _:
                return None
        if total is not stages.own_load(carry.current) or not stages.is_pointwise(term):
            return None
        # Anything else that read one of these would need it on every turn.
        if any(readers[x] != 1 for x in (carry.current, carry.following, term.buffer)):
            return None
        is_whole = term.buffer.shape == carry.current.shape
        return product if is_whole and _is_product(product) else None

    def _sum_afterwards(self, carry: Carry, adding: Stage, product: Stage) -> None:
        """In place of the carry, one product after the loop that sums over the turns too."""
        position = self._position(product)
        along = self._along_axis(self._of_stacks(product, position), position)
        whole = along.transposed(product.own_axes, [self.turns, *product.reduced])
        result = stages.own_load(carry.initial) + stages.own_load(whole.buffer)
        self.after += [whole, Stage(carry.current, result, adding.label)]
        self.body = [step for step in self.body if step not in (adding, product)]

    def _of_stacks(self, stage: Stage, position: Size) -> Stage:
        """The same stage, from buffers that outlast the loop."""

        def stacked(part: Expr) -> Expr:
            if not isinstance(part, Load) or part.buffer not in self.local:
                return part
            stack = self._stack(part.buffer, position)
            return expr.load(stack.buffer, (*stack.prefix, *part.index))

        return attrs.evolve(stage, body=expr.rewrite([stage.body], stacked)[0])

    def _stack(self, buffer: Buffer, position: Size) -> Destination:
        """Where its value on each turn is kept: at `position`, unless it already is."""
        if buffer not in self.copies:
            copy = Buffer(buffer.dtype, buffer.shape)
            self.copies[buffer] = copy
            self.body.append(Stage(copy, stages.own_load(buffer), "copy"))
            stack = Buffer(buffer.dtype, (self.count, *buffer.shape))
            self.exports[copy] = Destination(stack, (position,))
        return self.exports[self.copies[buffer]]
