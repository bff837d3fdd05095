"""Collecting the steps of a program. An op's `lower` is written against this."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Const, Expr, Load, Turn
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop
from gorg.ir.stages import ALL_IN_BOUNDS, Check, Index, Scatter, Stage, Step, Tensor, loop_over
from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX, I64, DType
from gorg.types.sizes import Size

# Up to this many arms write a constant result themselves, which saves a pass over it afterwards.
_MOST_FILLS = 3


def escaped(text: str) -> str:
    """As it must be written in the message of a check."""
    return text.replace("{", "{{").replace("}", "}}")


class Builder:
    """No step is made for what has no elements, a plain copy, or what was computed before."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.label = ""
        """The name of the op being lowered."""
        self.place: Origin | None = None
        """The user's call that it came from, for errors."""
        self.may_contract = False
        """That of the sums being lowered: see `Stage`."""
        self.loops: list[tuple[Origin | None, Size]] = []
        """The place and the position of each enclosing loop."""
        self._computed: ChainMap[Hashable, Buffer] = ChainMap()
        self._checked: ChainMap[Buffer, None] = ChainMap()
        self._unclaimed: set[Buffer] = set()
        """What steps of this block write, and `claim` has not given out."""
        self._private: set[Buffer] = set()
        """What `claim` and `copy` have given out. These must stay in their block."""

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self._unclaimed.update(step.writes)

    def map(self, shape: Sequence[Size], element: Callable[[Index], Expr]) -> Tensor:
        return self._stage(shape, element(loop_over(tuple(shape))[1]))

    def reduce(
        self,
        reduction: str,
        shape: Sequence[Size],
        over: Sequence[Size],
        element: Callable[[Index, Index], Expr],
    ) -> Tensor:
        kept, index = loop_over(tuple(shape))
        reduced, inner = loop_over(tuple(over), len(kept))
        body = element(index, inner)
        if 0 in over:
            return self._stage(shape, stages.identity(reduction, body.dtype))
        if reduced and _mixes_parts(reduction, body.dtype):
            return self._in_turn(reduction, shape, over, element)[0]
        return self._stage(shape, body, reduction if reduced else None, reduced)

    def cumulate(self, reduction: str, tensor: Tensor, axis: int) -> Tensor:
        """Each element reduced with all that come before it along `axis`."""
        if 0 in tensor.shape or tensor.shape[axis] == 1:
            return tensor
        if tensor.dtype in COMPLEX:
            return self._cumulate_complex(reduction, tensor, axis % len(tensor.shape))
        result = Tensor.new(tensor.dtype, tensor.shape)
        index = loop_over(tensor.shape)[1]
        running = sizes.as_atom(index[axis])
        assert isinstance(running, Axis)
        self._add(Stage(result.buffer, tensor.at(index), self.label, reduction, running=running))
        return result

    def _cumulate_complex(self, reduction: str, z: Tensor, axis: int) -> Tensor:
        if not _mixes_parts(reduction, z.dtype):
            real = self.cumulate(reduction, self.map(z.shape, lambda i: z.at(i).real), axis)
            imag = self.cumulate(reduction, self.map(z.shape, lambda i: z.at(i).imag), axis)
            return self.map(z.shape, lambda i: expr.pair(real.at(i), imag.at(i)))
        _, stack = self._in_turn(
            reduction,
            z.shape[:axis] + z.shape[axis + 1 :],
            [z.shape[axis]],
            lambda i, along: z.at(i[:axis] + along + i[axis:]),
        )
        return self.map(z.shape, lambda i: stack.at((i[axis], *i[:axis], *i[axis + 1 :])))

    def _in_turn(
        self,
        reduction: str,
        shape: Sequence[Size],
        over: Sequence[Size],
        element: Callable[[Index, Index], Expr],
    ) -> list[Tensor]:
        """A reduction as a loop that takes one term a turn: its result, and each along the way."""

        def turn(number: Size, carries: list[Tensor]) -> list[Tensor]:
            def further(index: Index) -> Expr:
                term = element(index, stages.unravelled(number, tuple(over)))
                total = expr.apply(stages.combiner(reduction), carries[0].at(index), term)
                # Even 1 times an infinity has a part that is NaN.
                return expr.select(expr.at_least(number, 1), total, term)

            return [self.map(shape, further)] * 2

        def start(index: Index) -> Expr:
            return stages.identity(reduction, element(index, (0,) * len(over)).dtype)

        return self.loop(sizes.product(over), [self.map(shape, start)], turn)

    def claim(self, tensor: Tensor) -> Tensor:
        """The value in a buffer that a step of this block writes, and that has no other claim."""
        if tensor.buffer not in self._unclaimed:
            return self.copy(tensor)
        self._unclaimed.remove(tensor.buffer)
        self._private.add(tensor.buffer)
        return tensor

    def copy(self, tensor: Tensor) -> Tensor:
        """The same value in a buffer of its own."""
        result = Tensor.new(tensor.dtype, tensor.shape)
        self._private.add(result.buffer)
        if 0 not in tensor.shape:
            self.steps.append(Stage(result.buffer, tensor.at(loop_over(tensor.shape)[1]), "copy"))
        return result

    def _stage(
        self,
        shape: Sequence[Size],
        body: Expr,
        reduction: str | None = None,
        reduced: tuple[Axis, ...] = (),
    ) -> Tensor:
        result = Tensor.new(body.dtype, shape)
        if 0 in shape:
            return result
        extents = result.buffer.shape
        same = None if reduced else stages.copied(body, extents)
        if same is not None:
            return Tensor(same, result.shape)
        buffer = self._computed.setdefault((extents, body, reduction, reduced), result.buffer)
        if buffer is result.buffer:
            self._add(Stage(buffer, body, self.label, reduction, reduced, self.may_contract))
        fill = body if isinstance(body, Const) and not reduced else None
        return Tensor(buffer, result.shape, fill)

    def scatter(
        self,
        start: Tensor,
        updates: Tensor,
        destination: Callable[[Index], tuple[Index, Expr]],
        *,
        overwrites: bool = False,
        is_unique: bool = False,
    ) -> Tensor:
        """`start`, with each update at the index that `destination` gives, if its guard holds."""
        axes, index = loop_over(updates.shape)
        result = Tensor.new(updates.dtype, start.shape)
        target = result.at(*destination(index))
        if not isinstance(target, Load) or 0 in updates.shape:
            return start
        first = start.at(loop_over(start.shape)[1])
        value = updates.at(index)
        self._add(
            Scatter(result.buffer, value, self.label, axes, target, first, overwrites, is_unique)
        )
        return result

    def check(
        self, indices: Tensor, is_valid: Callable[[Expr], Expr], message: str, size: Size
    ) -> None:
        """Make the call raise `BoundsError` unless every one of `indices` is valid."""

        def culprit(_: Index, index: Index) -> Expr:
            value = stages.widened(indices.at(index))
            reportable = expr.apply("max", value, ALL_IN_BOUNDS + 1)
            return expr.select(is_valid(value), ALL_IN_BOUNDS, reportable)

        worst = self.reduce("max", (), indices.shape, culprit)
        place = f"{self.place.name} at {self.place}" if self.place else self.label
        self.stop_at(worst, Check(worst.buffer, f"{escaped(place)}: {message}", size))

    def stop_at(self, culprit: Tensor, check: Check) -> None:
        """Add the check, unless it cannot fail or another has come first."""
        if culprit.buffer not in self._checked and culprit.fill is not stages.identity("max", I64):
            self._checked[culprit.buffer] = None
            self.steps.append(check)

    @contextlib.contextmanager
    def _block(self) -> Iterator[list[Step]]:
        """What is computed inside is not there to be used again after it."""
        outer = self.steps, self._computed, self._checked, self._unclaimed
        self.steps = []
        self._computed = self._computed.new_child()
        self._checked = self._checked.new_child()
        self._unclaimed = set()
        yield self.steps
        self.steps, self._computed, self._checked, self._unclaimed = outer

    def loop(
        self,
        count: Size | None,
        initial: Sequence[Tensor],
        body: Callable[[Size, list[Tensor]], list[Tensor]],
        *,
        reverse: bool = False,
        while_first: bool = False,
        may_reorder: bool = False,
    ) -> list[Tensor]:
        """The last carries, and each further result of `body`, stacked.

        `body` takes the position and the carries, and gives the next carries and any more. With
        `while_first`, the loop ends as soon as the first carry, a bool, is false.
        """
        turn = Turn(len(self.loops), count)
        position = count - 1 - turn.size if reverse and count is not None else turn.size
        starts = [self.copy(tensor) for tensor in initial]
        carried = [Tensor.new(tensor.dtype, tensor.shape) for tensor in initial]
        self.loops.append((self.place, position))
        with self._block() as steps:
            results = body(position, carried)
            carries = []
            for start, now, new in zip(starts, carried, results, strict=False):
                if 0 not in now.shape:
                    following = now if new.buffer is now.buffer else self.claim(new)
                    carries.append(Carry(start.buffer, now.buffer, following.buffer))
            rows = [self.copy(tensor) for tensor in results[len(initial) :]]
        self.loops.pop()
        stacks = [Tensor.new(row.dtype, (count or 0, *row.shape)) for row in rows]
        if count == 0:
            return [*initial, *stacks]
        exports = {
            row.buffer: Destination(stack.buffer, () if count == 1 else (position,))
            for row, stack in zip(rows, stacks, strict=True)
            if 0 not in row.shape
        }
        kept = self._hoist(steps, turn, {carry.current for carry in carries})
        going = carried[0].buffer if while_first else None
        self._add(Loop(turn, going, tuple(carries), Block(kept, exports), may_reorder))
        return [*carried, *stacks]

    def _hoist(self, steps: list[Step], turn: Turn, changing: set[Buffer]) -> tuple[Step, ...]:
        """Move before the loop what is the same on every turn. It is safe: no stage can fail."""
        kept = []
        for step in steps:
            if (
                isinstance(step, Stage)
                and step.buffer not in self._private
                and changing.isdisjoint(step.reads)
                and not any(turn in sizes.leaves(index) for index in expr.indices([step.body]))
            ):
                self._add(step)
            else:
                kept.append(step)
                changing.update(step.writes)
        return tuple(kept)

    def branch(self, selector: Tensor, arms: Sequence[Callable[[], list[Tensor]]]) -> list[Tensor]:
        """What the arm gives whose number is `selector`, or else the nearest."""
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
        exports: list[dict[Buffer, Destination]] = [{} for _ in arms]
        results = []
        for column in zip(*given, strict=True):
            result = Tensor.new(column[0].dtype, column[0].shape)
            default = _usual_fill(column)
            writers = [k for k, x in enumerate(column) if default is None or x.fill is not default]
            for k in writers if 0 not in result.shape else ():
                with self._block() as steps:
                    exports[k][self.copy(column[k]).buffer] = Destination(result.buffer)
                bodies[k] += steps
            results.append((result, writers, default))
        blocks = (Block(tuple(steps), sent) for steps, sent in zip(bodies, exports, strict=True))
        self._add(Branch(chosen.buffer, tuple(blocks)))
        self.label = "select"
        return [self._or_default(chosen, *parts) for parts in results]

    def _or_default(
        self, chosen: Tensor, result: Tensor, writers: Sequence[int], default: Expr | None
    ) -> Tensor:
        """`result` if the chosen arm is one of the `writers`."""
        if default is None:
            return result
        tests = (chosen.at(()).equals(number) for number in writers)
        is_written = functools.reduce(operator.or_, tests) if writers else expr.FALSE
        return self.map(result.shape, lambda i: expr.select(is_written, result.at(i), default))


def _mixes_parts(reduction: str, dtype: DType) -> bool:
    """Whether it is a complex reduction that is not two real ones, which no kernel can take."""
    return dtype in COMPLEX and stages.combiner(reduction) != "add"


def _usual_fill(column: Sequence[Tensor]) -> Expr | None:
    """The constant that most arms give for one result, if it would take many kernels to write.

    In a gradient, each arm gives zeros for the weights of all the others.
    """
    fill, count = Counter([tensor.fill for tensor in column]).most_common(1)[0]
    return fill if count > max(len(column) // 2, _MOST_FILLS) else None
