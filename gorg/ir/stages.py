"""Stages, the form that ops lower to: `out[i, j, ...] = expression`, one buffer each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.errors import BoundsError, GorgError
from gorg.ir import expr
from gorg.ir.expr import Axis, Buffer, Expr, Load, Strided
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Bind, Require
from gorg.types import dtypes, sizes
from gorg.types.dtypes import I64, DType
from gorg.types.local_sizes import Local, is_local, locals_in
from gorg.types.sizes import Atom, Size

Index: TypeAlias = tuple[Size, ...]

ALL_IN_BOUNDS = -(2**63)
"""What a check's buffer holds when there is no bad index to report."""


def axes_of(shape: Sequence[Size], start: int = 0) -> tuple[Axis, ...]:
    return tuple(Axis(start + position, extent) for position, extent in enumerate(shape))


def extents(axes: Iterable[Axis]) -> tuple[Size, ...]:
    return tuple(axis.extent for axis in axes)


def index_of(axes: Iterable[Axis]) -> Index:
    return tuple(axis.size for axis in axes)


def point_count(axes: Iterable[Axis]) -> Size:
    return sizes.product(extents(axes))


def own_index(buffer: Buffer) -> Index:
    """The index at which the stage that computes `buffer` writes it."""
    return loop_over(buffer.shape)[1]


@attrs.frozen(eq=False, slots=False)
class _Definition:
    """What a stage and a scatter have in common: each computes the whole of one buffer."""

    buffer: Buffer
    body: Expr
    label: str

    @property
    def own_axes(self) -> tuple[Axis, ...]:
        return axes_of(self.buffer.shape)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.body,)

    @functools.cached_property
    def loads(self) -> list[Load]:
        return expr.loads(self.expressions)

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        """A buffer is here once for each of its loads."""
        return [load.buffer for load in self.loads]

    @property
    def writes(self) -> list[Buffer]:
        return [self.buffer]

    @functools.cached_property
    def sizes(self) -> list[Local]:
        """The local ones that it needs."""
        ends = [*self.buffer.shape, *extents(self.axes)]  # type: ignore[attr-defined]
        return locals_in([*ends, *expr.indices(self.expressions)])


@attrs.frozen(eq=False)
class Stage(_Definition):
    """`buffer[i...] = body`, or `body` reduced over the further axes `reduced`.

    A reduction is "sum", "prod", "max", "min" or "dot". The last is a sum of products that may
    fuse its multiply and add: a contraction, which backends recognise and tile.
    """

    reduction: str | None = None
    reduced: tuple[Axis, ...] = ()
    may_contract: bool = False
    """Whether a sum may become part of a contraction, which promises less accuracy."""
    running: Axis | None = None
    """In place of `reduced`: one of its own axes, along which each element reduces those so far."""

    @property
    def axes(self) -> tuple[Axis, ...]:
        """All that `body` is computed over."""
        return self.own_axes + self.reduced

    def transposed(
        self,
        kept: Sequence[Axis],
        reduced: Sequence[Axis],
        fixed: Mapping[Axis, Size] | None = None,
    ) -> Stage:
        """Into a new buffer, with these as its axes. Those that are `fixed` take those values."""
        order = [*kept, *reduced]
        new = axes_of(extents(order))
        moves = dict(zip(order, index_of(new), strict=True))
        (body,) = expr.rewrite([self.body], axes={**moves, **(fixed or {})})
        buffer = Buffer(body.dtype, extents(kept))
        return attrs.evolve(self, buffer=buffer, body=body, reduced=new[len(kept) :])


@attrs.frozen(eq=False)
class Scatter(_Definition):
    """`buffer[i...] = start`; then `buffer[index] += body` at each point of `axes`, in order."""

    axes: tuple[Axis, ...]
    target: Load
    """A load of the destination, which carries the index and its guard."""
    start: Expr
    overwrites: bool = False
    """Whether it is `=`, and not `+=`."""
    is_unique: bool = False
    """Whether no two points have one destination."""
    selection: Expr | None = None
    """A mask over its one axis, if it lists just the positions at which that holds. This is for
    the first two passes, and later ones do not keep it up to date."""

    @property
    def expressions(self) -> tuple[Expr, ...]:
        positions = map(expr.index_value, self.target.index)
        return self.body, self.start, *self.target.operands, *positions


@attrs.frozen(eq=False)
class Scalars:
    """Small stages, unrolled: each target, a load at a constant index, gets its value."""

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    label: str

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        return [load.buffer for load in expr.loads(self.values)]

    @property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(target.buffer for target in self.targets))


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

    @property
    def reads(self) -> list[Buffer]:
        return [self.culprit]

    @property
    def writes(self) -> list[Buffer]:
        return []


@attrs.frozen(eq=False)
class Tensor:
    """A buffer as an op sees it, with its axes of size 1."""

    buffer: Buffer
    shape: tuple[Size, ...]
    fill: Expr | None = None
    """The value of every element, if they are one constant."""
    formula: Size | None = None
    """Or in terms of the buffer's own axes, if they are i64 that follow from sizes alone."""

    @staticmethod
    def new(dtype: DType, shape: Sequence[Size]) -> Tensor:
        return Tensor(Buffer(dtype, tuple(size for size in shape if size != 1)), tuple(shape))

    def with_strides(self, strides: Sequence[Size]) -> Tensor:
        kept = tuple(x for x, size in zip(strides, self.shape, strict=True) if size != 1)
        return Tensor(Strided(self.dtype, self.buffer.shape, kept), self.shape)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def at(self, index: Sequence[Size], guard: Expr | None = None) -> Expr:
        """An element. Leading positions beyond the rank are ignored, and size 1 stretches."""
        if self.fill is not None:
            return self.fill
        pairs = zip(index[len(index) - len(self.shape) :], self.shape, strict=True)
        own = [position for position, size in pairs if size != 1]
        if self.formula is None:
            return expr.load(self.buffer, own, guard)
        moves: dict[Atom, Size] = dict(zip(axes_of(self.buffer.shape), own, strict=True))
        return expr.index_value(sizes.substitute(self.formula, moves.get))

    @property
    def turn_position(self) -> Size | None:
        """Its value, if it is one number that a loop's turn or the like decides, and not negative.

        As an index it is checked by a `Require`, after which it can be used as it is.
        """
        found = None if self.shape else self.formula
        return (
            found if found is not None and is_local(found) and sizes.is_nonnegative(found) else None
        )


@attrs.frozen
class CFunction:
    """One of this process, which takes 64-bit integers by value, gives a scalar, and cannot fail.

    Code refers to it only by its name, and gets the address as it is loaded.
    """

    name: str
    address: int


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
    native: CFunction | None = None
    """What the CPU backend calls instead, on the inputs that are scalars, for the last output."""

    @property
    def reads(self) -> list[Buffer]:
        return [tensor.buffer for tensor in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [tensor.buffer for tensor in self.outputs]


@attrs.frozen
class View:
    """An operand of a routine. With no `strides`, it is the whole buffer."""

    buffer: Buffer
    offset: Size = 0
    strides: tuple[Size, ...] = ()
    """From one row to the next, and one column, of which either is 1; and from one matrix."""
    is_in_bounds: bool = True
    """Whether that can be proved, so that it rests on no `Require`."""


@attrs.frozen(eq=False)
class Routine:
    """A whole algorithm that the backend has under this name: see `routines.py`."""

    name: str
    numbers: tuple[Size, ...]
    operands: tuple[View, ...]
    results: tuple[Buffer, ...]
    extras: tuple[Buffer, ...] = ()
    """Further results, which are left out if none of them is needed."""
    label: str = ""

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.operands]

    @property
    def writes(self) -> list[Buffer]:
        return [*self.results, *self.extras]

    @property
    def all_sizes(self) -> list[Size]:
        return [*self.numbers, *(x for view in self.operands for x in (view.offset, *view.strides))]

    @property
    def sizes(self) -> list[Local]:
        """The local ones that it needs."""
        return locals_in(self.all_sizes)


Opaque: TypeAlias = HostCall | Routine
"""The steps that work on whole buffers, in ways that no pass can see."""
Step: TypeAlias = (
    Stage | Scatter | Scalars | Check | Opaque | Bind | Require | Loop["Step"] | Branch["Step"]
)


def own_load(buffer: Buffer) -> Load:
    """The element that the stage which computes `buffer` writes."""
    return Load(buffer.dtype, buffer, own_index(buffer), None)


def temporary(dtype: DType, axes: Sequence[Axis]) -> Load:
    """The element of a new buffer, which has one for each point of `axes`."""
    return Load(dtype, Buffer(dtype, extents(axes)), index_of(axes), None)


def is_pointwise(load: Load) -> bool:
    """Whether a stage of the buffer's shape reads, at each point, that very point."""
    return load.guard is None and load.index == own_index(load.buffer)


def is_in_bounds(load: Load) -> bool:
    """Whether that can be proved, so that it rests on no `Require`."""
    return all(map(expr.is_position, load.index, load.buffer.shape))


def copied(body: Expr, shape: tuple[Size, ...]) -> Buffer | None:
    """What a map of this shape makes a plain copy of, if it does."""
    if isinstance(body, Load) and body.buffer.shape == shape and is_pointwise(body):
        return body.buffer
    return None


@functools.lru_cache(maxsize=256)
def loop_over(shape: tuple[Size, ...], start: int = 0) -> tuple[tuple[Axis, ...], Index]:
    """Axes for the sizes that are not 1, and the index that they make."""
    axes = axes_of([size for size in shape if size != 1], start)
    remaining = iter(axes)
    return axes, tuple(0 if size == 1 else next(remaining).size for size in shape)


def unravelled(number: Size, shape: Index) -> Index:
    """The index that is at this position in row-major order."""
    index: list[Size] = []
    for extent in reversed(shape[1:]):
        quotient = sizes.floor_divide(number, extent)
        index.append(number - quotient * extent)
        number = quotient
    return (number, *reversed(index)) if shape else ()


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
    if dtype in dtypes.COMPLEX and reduction in ("max", "min"):
        return expr.pair(*[identity(reduction, dtypes.INFO[dtype].part)] * 2)
    return expr.const({"max": least, "min": greatest, "prod": 1}.get(reduction, 0), dtype)


def combiner(reduction: str) -> str:
    """The primitive that takes one more value into a reduction."""
    return {"sum": "add", "dot": "add", "prod": "mul"}.get(reduction, reduction)
