"""Stages, the form that ops lower to: `out[i, j, ...] = expression`, one buffer each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.ir import expr
from gorg.ir.expr import Axis, Buffer, Computed, Const, Expr, Load
from gorg.types import dtypes
from gorg.types.dtypes import I64, DType
from gorg.types.sizes import Size

Index: TypeAlias = tuple[Size, ...]

ALL_IN_BOUNDS = -(2**63)
"""What a check's buffer holds when there is no bad index to report."""


def axes_of(shape: Sequence[Size], start: int = 0) -> tuple[Axis, ...]:
    return tuple(Axis(start + position, extent) for position, extent in enumerate(shape))


def own_index(buffer: Buffer) -> Index:
    """The index at which the stage that computes `buffer` writes it."""
    return _loop(buffer.shape)[1]


@attrs.frozen(eq=False)
class Stage:
    """`buffer[i...] = body`, or `body` reduced over the further axes `reduced`.

    A reduction is "sum", "prod", "max", "min" or "dot". The last is a sum of products that may
    fuse its multiply and add: a contraction, which backends recognise and tile.
    """

    buffer: Buffer
    body: Expr
    label: str
    reduction: str | None = None
    reduced: tuple[Axis, ...] = ()
    may_contract: bool = False
    """Whether a sum may become part of a contraction, which promises less accuracy."""


@attrs.frozen(eq=False)
class Scatter:
    """`buffer` starts as zeros; then `buffer[index] += body` at each point of `axes`, in order."""

    buffer: Buffer
    body: Expr
    label: str
    axes: tuple[Axis, ...]
    target: Load
    """A load of the destination, which carries the index and its guard."""


@attrs.frozen(eq=False)
class Check:
    """Stops the call unless the scalar `culprit` is `ALL_IN_BOUNDS`."""

    culprit: Buffer
    message: str
    """With `{index}` and `{size}` to fill in."""
    size: Size


@attrs.frozen(eq=False)
class Tensor:
    """A buffer as an op sees it, with its axes of size 1."""

    buffer: Buffer
    shape: tuple[Size, ...]
    fill: Expr | None = None
    """The value of every element, if they are one constant."""

    @staticmethod
    def new(dtype: DType, shape: Sequence[Size]) -> Tensor:
        return Tensor(Buffer(dtype, tuple(size for size in shape if size != 1)), tuple(shape))

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def at(self, index: Sequence[Size], guard: Expr | None = None) -> Expr:
        """An element. Leading positions beyond the rank are ignored, and size 1 stretches."""
        if self.fill is not None:
            return self.fill
        pairs = zip(index[len(index) - len(self.shape) :], self.shape, strict=True)
        return expr.load(self.buffer, [position for position, size in pairs if size != 1], guard)


@attrs.frozen(eq=False)
class HostCall:
    """Python code in the middle of a program: the `do` of an op that cannot be lowered."""

    function: Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], None]
    """Takes arrays of the inputs, and arrays for the outputs, which it fills."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


Step: TypeAlias = Stage | Scatter | Check | HostCall


def expressions(step: Step) -> tuple[Expr, ...]:
    match step:
        case Stage():
            return (step.body,)
        case Scatter():
            return step.body, *step.target.operands
    return ()


def reads(step: Step) -> list[Buffer]:
    match step:
        case Check():
            return [step.culprit]
        case HostCall():
            return [tensor.buffer for tensor in step.inputs]
    return [load.buffer for load in expr.loads(expressions(step))]


def writes(step: Step) -> list[Buffer]:
    if isinstance(step, HostCall):
        return [tensor.buffer for tensor in step.outputs]
    return [] if isinstance(step, Check) else [step.buffer]


def is_pointwise(load: Load) -> bool:
    """Whether a stage of the buffer's shape reads, at each point, that very point."""
    return load.guard is None and load.index == own_index(load.buffer)


@functools.lru_cache(maxsize=256)
def _loop(shape: tuple[Size, ...], start: int = 0) -> tuple[tuple[Axis, ...], Index]:
    """Axes for the sizes that are not 1, and the index that they make."""
    axes = axes_of([size for size in shape if size != 1], start)
    remaining = iter(axes)
    return axes, tuple(0 if size == 1 else next(remaining).size for size in shape)


class Builder:
    """Collects the steps of a program. An op's `lower` is written against this.

    No step is made for what has no elements, for a plain copy, or for what was computed before.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.label = ""
        """The name of the op being lowered."""
        self.place = ""
        """The user's call that it came from, for errors."""
        self.may_contract = False
        """That of the sums being lowered: see `Stage`."""
        self._computed: dict[Hashable, Buffer] = {}
        self._checked: set[Buffer] = set()

    def map(self, shape: Sequence[Size], element: Callable[[Index], Expr]) -> Tensor:
        return self._stage(shape, element(_loop(tuple(shape))[1]))

    def reduce(
        self,
        reduction: str,
        shape: Sequence[Size],
        over: Sequence[Size],
        element: Callable[[Index, Index], Expr],
    ) -> Tensor:
        kept, index = _loop(tuple(shape))
        reduced, inner = _loop(tuple(over), len(kept))
        body = element(index, inner)
        if 0 in over:
            return self._stage(shape, identity(reduction, body.dtype))
        return self._stage(shape, body, reduction if reduced else None, reduced)

    def copy(self, tensor: Tensor) -> Tensor:
        """The same value in a buffer of its own."""
        result = Tensor.new(tensor.dtype, tensor.shape)
        if 0 not in tensor.shape:
            self.steps.append(Stage(result.buffer, tensor.at(_loop(tensor.shape)[1]), "copy"))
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
        match body:
            case Load(buffer=same) if same.shape == extents and is_pointwise(body) and not reduced:
                return Tensor(same, result.shape)
        buffer = self._computed.setdefault((extents, body, reduction, reduced), result.buffer)
        if buffer is result.buffer:
            stage = Stage(buffer, body, self.label, reduction, reduced, self.may_contract)
            self.steps.append(stage)
        fill = body if isinstance(body, Const) and not reduced else None
        return Tensor(buffer, result.shape, fill)

    def scatter_add(
        self,
        shape: Sequence[Size],
        updates: Tensor,
        destination: Callable[[Index], tuple[Index, Expr]],
    ) -> Tensor:
        """Zeros, plus each update at the index that `destination` gives, if its guard holds."""
        axes, index = _loop(updates.shape)
        result = Tensor.new(updates.dtype, shape)
        target = result.at(*destination(index))
        if not isinstance(target, Load) or 0 in updates.shape:
            return self.map(shape, lambda _: expr.const(0, updates.dtype))
        self.steps.append(Scatter(result.buffer, updates.at(index), self.label, axes, target))
        return result

    def check(
        self, indices: Tensor, is_valid: Callable[[Expr], Expr], message: str, size: Size
    ) -> None:
        """Make the call raise `BoundsError` unless every one of `indices` is valid."""

        def culprit(_: Index, index: Index) -> Expr:
            value = widened(indices.at(index))
            reportable = expr.apply("max", value, ALL_IN_BOUNDS + 1)
            return expr.select(is_valid(value), ALL_IN_BOUNDS, reportable)

        worst = self.reduce("max", (), indices.shape, culprit)
        if worst.buffer not in self._checked and worst.fill is not identity("max", I64):
            self._checked.add(worst.buffer)
            place = self.place.replace("{", "{{").replace("}", "}}")
            self.steps.append(Check(worst.buffer, f"{place}: {message}", size))


def widened(index: Expr) -> Expr:
    """An integer as i64. One that is too large stays too large, and does not turn negative."""
    if index.dtype == dtypes.U64:
        index = expr.apply("min", index, dtypes.limits(I64)[1])
    return index.cast(I64)


def is_within(index: Expr, size: Size) -> Expr:
    return (index >= expr.index_value(-size)) & (index < expr.index_value(size))


def as_position(index: Expr, size: Size) -> tuple[Size, Expr]:
    """An index that is data, counted from the end if negative, and whether it may be used."""
    index = widened(index)
    position = expr.select(index < 0, index + expr.index_value(size), index)
    return Computed(position).size, is_within(index, size)


def identity(reduction: str, dtype: DType) -> Expr:
    least, greatest = dtypes.limits(dtype)
    return expr.const({"max": least, "min": greatest, "prod": 1}.get(reduction, 0), dtype)


def combiner(reduction: str) -> str:
    """The primitive that takes one more value into a reduction."""
    return {"sum": "add", "dot": "add", "prod": "mul"}.get(reduction, reduction)
