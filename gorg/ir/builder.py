"""Collecting the steps of a program. An op's `lower` is written against this."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gorg.errors import BoundsError
from gorg.ir import expr, routines, stages
from gorg.ir.building.control import ControlBuilder
from gorg.ir.expr import Axis, Expr, Load
from gorg.ir.sizing import Require
from gorg.ir.stages import (
    ALL_IN_BOUNDS,
    Check,
    Index,
    Routine,
    Scatter,
    Stage,
    Tensor,
    View,
    loop_over,
)
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX, I64, DType
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Atom, Size


def escaped(text: str) -> str:
    """As it must be written in the message of a check."""
    return text.replace("{", "{{").replace("}", "}}")


class Builder(ControlBuilder):
    """Besides the maps, loops and branches of `building/`: reductions, scatters and checks."""

    def require_position(self, index: Size, last: Size, message: str, size: Size) -> None:
        """`check`, for a `turn_position`."""
        self.require(Require(last - index, False, self._placed(message), index, size, BoundsError))

    def _placed(self, message: str) -> str:
        place = f"{self.place.name} at {self.place}" if self.place else self.label
        return f"{escaped(place)}: {message}"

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
        self,
        indices: Tensor,
        is_valid: Callable[[Expr], Expr],
        message: str,
        size: Size,
        *,
        takes_positions: bool = False,
    ) -> None:
        """Make the call raise `BoundsError` unless every one of `indices` is valid.

        `takes_positions` says that all from 0 up to `size` are.
        """

        def culprit(_: Index, index: Index) -> Expr:
            value = stages.widened(indices.at(index))
            reportable = expr.apply("max", value, ALL_IN_BOUNDS + 1)
            return expr.select(is_valid(value), ALL_IN_BOUNDS, reportable)

        if culprit((), loop_over(indices.shape)[1]) is not stages.identity("max", I64):
            shape = _suspect(indices, size) if takes_positions else indices.shape
            worst = self.reduce("max", (), shape, culprit)
            self.stop_at(worst, Check(worst.buffer, self._placed(message), size))

    def stop_at(self, culprit: Tensor, check: Check) -> None:
        """Add the check, unless it cannot fail or another has come first."""
        key = Check, culprit.buffer
        if key not in self._computed and culprit.fill is not stages.identity("max", I64):
            self._computed[key] = None
            self.steps.append(check)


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


def _mixes_parts(reduction: str, dtype: DType) -> bool:
    """Whether it is a complex reduction that is not two real ones, which no kernel can take."""
    return dtype in COMPLEX and stages.combiner(reduction) != "add"
