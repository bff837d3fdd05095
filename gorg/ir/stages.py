"""Stages, the form that ops lower to: `out[i, j, ...] = expression`, one buffer each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.errors import BoundsError, GorgError
from gorg.ir import expr
from gorg.ir.expr import Axis, Buffer, Expr, Load, Turn
from gorg.types import dtypes, sizes
from gorg.types.dtypes import I64, DType
from gorg.types.sizes import Size

Index: TypeAlias = tuple[Size, ...]

ALL_IN_BOUNDS = -(2**63)
"""What a check's buffer holds when there is no bad index to report."""


def axes_of(shape: Sequence[Size], start: int = 0) -> tuple[Axis, ...]:
    return tuple(Axis(start + position, extent) for position, extent in enumerate(shape))


def point_count(axes: Iterable[Axis]) -> Size:
    return sizes.product(axis.extent for axis in axes)


def own_index(buffer: Buffer) -> Index:
    """The index at which the stage that computes `buffer` writes it."""
    return loop_over(buffer.shape)[1]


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
    running: Axis | None = None
    """In place of `reduced`: one of its own axes, along which each element reduces those so far."""

    @functools.cached_property
    def loads(self) -> list[Load]:
        return expr.loads([self.body])


@attrs.frozen(eq=False)
class Scatter:
    """`buffer[i...] = start`; then `buffer[index] += body` at each point of `axes`, in order."""

    buffer: Buffer
    body: Expr
    label: str
    axes: tuple[Axis, ...]
    target: Load
    """A load of the destination, which carries the index and its guard."""
    start: Expr
    overwrites: bool = False
    """Whether it is `=`, and not `+=`."""
    is_unique: bool = False
    """Whether no two points have one destination."""

    @functools.cached_property
    def loads(self) -> list[Load]:
        return expr.loads(expressions(self))


@attrs.frozen(eq=False)
class Scalars:
    """Small stages, unrolled: each target, a load at a constant index, gets its value."""

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    label: str

    @functools.cached_property
    def loads(self) -> list[Load]:
        return expr.loads(self.values)


@attrs.frozen(eq=False)
class Check:
    """Stops the call unless the scalar `culprit` is `ALL_IN_BOUNDS`."""

    culprit: Buffer
    message: str
    """With `{index}` and `{size}` to fill in, or for a `NumericsError` as `checks.py` says."""
    size: Size
    error: type[GorgError] = BoundsError
    loops: tuple[str, ...] = ()
    """The places of the loops whose positions the culprit holds, outermost first."""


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
    is_effect: bool = False
    """Whether it must be called even if its outputs are not needed."""
    label: str = ""


@attrs.frozen
class Home:
    """Where a value ends up: in `buffer`, after the positions `prefix`."""

    buffer: Buffer
    prefix: Index = ()


@attrs.frozen(eq=False)
class Block:
    """Steps whose buffers are their own, except those that `exports` sends to a home outside."""

    steps: tuple[Step, ...]
    exports: Mapping[Buffer, Home]

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        own = {buffer for step in self.steps for buffer in writes(step)}
        found = dict.fromkeys(buffer for step in self.steps for buffer in reads(step))
        return [buffer for buffer in found if buffer not in own]


@attrs.frozen
class Carry:
    """`current` is `initial` on the first turn, then what the last turn made `following`.

    After the loop it is the result. Nothing else reads `initial`, so the two can be one buffer.
    """

    initial: Buffer
    current: Buffer
    following: Buffer


@attrs.frozen(eq=False)
class Loop:
    """Runs `body` up to `turn.count` times, while the carry `going`, if there is one, is true."""

    turn: Turn
    going: Buffer | None
    carries: tuple[Carry, ...]
    body: Block
    may_reorder: bool = False
    """Whether its sums may be added in any order, as a derivative's may and a user's may not."""


@attrs.frozen(eq=False)
class Branch:
    """Runs the arm whose number is the i64 `selector`.

    A home that this arm does not export to is left with any values.
    """

    selector: Buffer
    arms: tuple[Block, ...]


Step: TypeAlias = Stage | Scatter | Scalars | Check | HostCall | Loop | Branch


def expressions(step: Step) -> tuple[Expr, ...]:
    match step:
        case Stage():
            return (step.body,)
        case Scatter():
            return step.body, step.start, *step.target.operands
    return ()


def blocks(step: Step) -> tuple[Block, ...]:
    return (step.body,) if isinstance(step, Loop) else step.arms if isinstance(step, Branch) else ()


def with_blocks(step: Loop | Branch, new: Iterable[Block]) -> Loop | Branch:
    if isinstance(step, Branch):
        return attrs.evolve(step, arms=tuple(new))
    return attrs.evolve(step, body=next(iter(new)))


def reads(step: Step) -> list[Buffer]:
    match step:
        case Stage() | Scatter() | Scalars():
            return [load.buffer for load in step.loads]
        case Check():
            return [step.culprit]
        case HostCall():
            return [tensor.buffer for tensor in step.inputs]
        case Loop():
            own = {carry.current for carry in step.carries}
            outer = [buffer for buffer in step.body.reads if buffer not in own]
            return [carry.initial for carry in step.carries] + outer
        case Branch():
            return [step.selector, *(buffer for arm in step.arms for buffer in arm.reads)]


def writes(step: Step) -> list[Buffer]:
    match step:
        case Stage() | Scatter():
            return [step.buffer]
        case Scalars():
            return list(dict.fromkeys(target.buffer for target in step.targets))
        case Check():
            return []
        case HostCall():
            return [tensor.buffer for tensor in step.outputs]
    carried = [carry.current for carry in step.carries] if isinstance(step, Loop) else []
    homes = (home.buffer for block in blocks(step) for home in block.exports.values())
    return carried + list(dict.fromkeys(homes))


def is_pointwise(load: Load) -> bool:
    """Whether a stage of the buffer's shape reads, at each point, that very point."""
    return load.guard is None and load.index == own_index(load.buffer)


@functools.lru_cache(maxsize=256)
def loop_over(shape: tuple[Size, ...], start: int = 0) -> tuple[tuple[Axis, ...], Index]:
    """Axes for the sizes that are not 1, and the index that they make."""
    axes = axes_of([size for size in shape if size != 1], start)
    remaining = iter(axes)
    return axes, tuple(0 if size == 1 else next(remaining).size for size in shape)


def widened(index: Expr) -> Expr:
    """An integer as i64. One that is too large stays too large, and does not turn negative."""
    if index.dtype == dtypes.U64:
        index = expr.apply("min", index, dtypes.limits(I64)[1])
    return index.cast(I64)


def is_within(index: Expr, size: Size) -> Expr:
    return (index >= expr.index_value(-size)) & (index < expr.index_value(size))


def as_position(index: Expr, size: Size, *, wraps: bool = True) -> tuple[Size, Expr]:
    """An index that is data, counted from the end if negative, and whether it may be used."""
    index = widened(index)
    if not wraps:
        return expr.as_index(index), (index >= 0) & (index < expr.index_value(size))
    position = expr.select(index < 0, index + expr.index_value(size), index)
    return expr.as_index(position), is_within(index, size)


def identity(reduction: str, dtype: DType) -> Expr:
    least, greatest = dtypes.limits(dtype)
    return expr.const({"max": least, "min": greatest, "prod": 1}.get(reduction, 0), dtype)


def combiner(reduction: str) -> str:
    """The primitive that takes one more value into a reduction."""
    return {"sum": "add", "dot": "add", "prod": "mul"}.get(reduction, reduction)
