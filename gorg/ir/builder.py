"""Collecting the steps of a program. An op's `lower` is written against this."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any

import attrs

from gorg.errors import BoundsError
from gorg.ir import affine, expr, regions, routines, stages
from gorg.ir.expr import Axis, Buffer, Const, Expr, IndexValue, Load, Turn
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop
from gorg.ir.sizing import Bind, Measured, Require
from gorg.ir.stages import (
    ALL_IN_BOUNDS,
    Check,
    HostCall,
    Index,
    Routine,
    Scatter,
    Stage,
    Step,
    Tensor,
    View,
    loop_over,
)
from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX, I64, DType
from gorg.types.local_sizes import Local, is_local, locals_in
from gorg.types.sizes import Atom, Size

# Up to this many arms write a constant result themselves, which saves a pass over it beforehand.
_MOST_FILLS = 3


def escaped(text: str) -> str:
    """As it must be written in the message of a check."""
    return text.replace("{", "{{").replace("}", "}}")


class Builder:
    """No step is made for what has no elements, a plain copy, or what was computed before."""

    def __init__(self, *, has_routines: bool = False) -> None:
        self.has_routines = has_routines
        self.steps: list[Step] = []
        self.label = ""
        """The name of the op being lowered."""
        self.place: Origin | None = None
        """The user's call that it came from, for errors."""
        self.may_contract = False
        """That of the sums being lowered: see `Stage`."""
        self.loops: list[tuple[Origin | None, Size]] = []
        """The place and the position of each enclosing loop."""
        self._changing: set[Buffer] | None = None
        """The carries of the innermost loop, and what its body has made so far."""
        self.is_repeat = False
        """Whether only a derivative needs the steps that are being made."""
        self._computed: ChainMap[Hashable, Any] = ChainMap()
        """The buffer of each stage, the size of each bound scalar, and the checks so far."""
        self._numbers = itertools.count()
        self._barriers = 0
        """Where the next barrier goes: as early as it can, so that it parts no two kernels."""
        self._unclaimed: set[Buffer] = set()
        """What steps of this block write, and `claim` has not given out."""
        self._private: set[Buffer] = set()
        """What `claim` and `copy` have given out. These must stay in their block."""
        self._views: dict[Buffer, Load] = {}
        """For each stage that only moves an index, its body."""

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self._unclaimed.update(step.writes)
        self._note(step)

    def _note(self, step: Step) -> None:
        if self._changing is not None:
            self._changing.update(step.writes)

    def _new_size(self) -> Local:
        return Measured(None, f"k{next(self._numbers)}")

    def _add_barrier(self, *steps: Step) -> None:
        self.steps[self._barriers : self._barriers] = steps
        self._barriers += len(steps)

    def add_last(self, step: Step) -> None:
        """A step that no later barrier may come before: it has an effect, or binds a size."""
        self.steps.append(step)
        self._barriers = len(self.steps)

    def bind(self, count: Tensor) -> Size:
        """An i64 scalar as a size, or 0 if it is negative."""
        known = expr.known_index(count.at(()))
        if known is not None and not expr.computed_in([known]):
            return sizes.maximum(known, 0)
        key = Bind, count.buffer
        if key not in self._computed:
            self._computed[key] = self._new_size()
            self.add_last(Bind(self._computed[key], count.buffer))
        size: Size = self._computed[key].size
        return size

    def require(self, condition: Require) -> None:
        """Unless it is sure to hold."""
        margin = condition.margin
        holds = sizes.is_zero(margin) if condition.is_equation else sizes.is_nonnegative(margin)
        key = Require, margin, condition.is_equation
        if not holds and key not in self._computed:
            self._computed[key] = None
            self._add_barrier(condition)

    def require_position(self, index: Size, last: Size, message: str, size: Size) -> None:
        """`check`, for a `turn_position`."""
        self.require(Require(last - index, False, self._placed(message), index, size, BoundsError))

    def _placed(self, message: str) -> str:
        place = f"{self.place.name} at {self.place}" if self.place else self.label
        return f"{escaped(place)}: {message}"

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
        if isinstance(body, Load) and not (reduced or body.operands):
            self._views[buffer] = body
        fill = body if isinstance(body, Const) and not reduced else None
        if (
            isinstance(body, IndexValue)
            and not (reduced or body.operands)
            and affine.is_short(body.index)
        ):
            return Tensor(buffer, result.shape, formula=body.index)
        return Tensor(buffer, result.shape, fill)

    def scatter(
        self,
        start: Tensor,
        updates: Tensor,
        destination: Callable[[Index], tuple[Index, Expr]],
        *,
        overwrites: bool = False,
        is_unique: bool = False,
        selection: Tensor | None = None,
    ) -> Tensor:
        """`start`, with each update at the index that `destination` gives, if its guard holds."""
        axes, index = loop_over(updates.shape)
        result = Tensor.new(updates.dtype, start.shape)
        target = result.at(*destination(index))
        if not isinstance(target, Load) or 0 in updates.shape:
            return start
        first = start.at(loop_over(start.shape)[1])
        value = updates.at(index)
        traits = overwrites, is_unique, selection.at(index) if selection else None
        self._add(Scatter(result.buffer, value, self.label, axes, target, first, *traits))
        return result

    def on_matrices(
        self,
        name: str,
        numbers: Sequence[Size],
        operands: Sequence[Tensor | View],
        results: Sequence[Tensor],
        extras: Sequence[Tensor] = (),
    ) -> None:
        """A `routine` that takes the count of matrices first, and reads them where they are."""
        views = [x if isinstance(x, View) else routines.matrices(x, self._views) for x in operands]
        self.routine(name, (routines.count_of(results[0], 2), *numbers), views, results, extras)

    def routine(
        self,
        name: str,
        numbers: Sequence[Size],
        operands: Sequence[Tensor | View],
        results: Sequence[Tensor],
        extras: Sequence[Tensor] = (),
    ) -> None:
        """It fills the `results` and `extras`, which are new."""
        if any(0 not in x.shape for x in (*results, *extras)):
            views = tuple(x if isinstance(x, View) else self._stored(x) for x in operands)
            made, optional = (tuple(x.buffer for x in some) for some in (results, extras))
            self._add(Routine(name, tuple(numbers), views, made, optional, self.label))

    def _stored(self, x: Tensor) -> View:
        """16-bit floats that an op sees as f32 are not that in their buffer."""
        return View((x if x.dtype == x.buffer.dtype else self.map(x.shape, x.at)).buffer)

    def check(
        self, indices: Tensor, is_valid: Callable[[Expr], Expr], message: str, size: Size
    ) -> None:
        """Make the call raise `BoundsError` unless every one of `indices` is valid.

        In a matrix of them, those from 0 up to `size` must be.
        """

        def culprit(_: Index, index: Index) -> Expr:
            value = stages.widened(indices.at(index))
            reportable = expr.apply("max", value, ALL_IN_BOUNDS + 1)
            return expr.select(is_valid(value), ALL_IN_BOUNDS, reportable)

        if culprit((), loop_over(indices.shape)[1]) is not stages.identity("max", I64):
            worst = self.reduce("max", (), _suspect(indices, size), culprit)
            self.stop_at(worst, Check(worst.buffer, self._placed(message), size))

    def stop_at(self, culprit: Tensor, check: Check) -> None:
        """Add the check, unless it cannot fail or another has come first."""
        key = Check, culprit.buffer
        if key not in self._computed and culprit.fill is not stages.identity("max", I64):
            self._computed[key] = None
            self.steps.append(check)

    @contextlib.contextmanager
    def _block(self) -> Iterator[list[Step]]:
        """What is computed inside is not there to be used again after it."""
        outer = self.steps, self._computed, self._barriers, self._unclaimed
        self.steps = []
        self._computed = self._computed.new_child()
        self._barriers = 0
        self._unclaimed = set()
        yield self.steps
        self.steps, self._computed, self._barriers, self._unclaimed = outer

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


def _suspect(indices: Tensor, size: Size) -> Index:
    """The shape to check. That of affine indices is empty if their two extremes are in bounds."""
    formula = indices.formula
    axes = stages.axes_of(indices.buffer.shape)
    if formula is None or len(axes) < 2 or is_local(formula, size, *indices.shape):
        return indices.shape
    slopes = [sizes.slopes(formula).get(axis, 0) for axis in axes]
    if not all(isinstance(slope, int) and slope >= 0 for slope in slopes):
        return indices.shape
    first: dict[Atom, Size] = dict.fromkeys(axes, 0)
    last: dict[Atom, Size] = {axis: axis.extent - 1 for axis in axes}
    least, most = (sizes.substitute(formula, corner.get) for corner in (first, last))
    is_outside = sizes.minimum(sizes.maximum(sizes.maximum(most - size + 1, -least), 0), 1)
    return tuple(x if x == 1 else x * is_outside for x in indices.shape)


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


def _mixes_parts(reduction: str, dtype: DType) -> bool:
    """Whether it is a complex reduction that is not two real ones, which no kernel can take."""
    return dtype in COMPLEX and stages.combiner(reduction) != "add"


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
