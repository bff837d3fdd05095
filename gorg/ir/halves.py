"""16-bit floats: a built-in op computes in f32, and its result is rounded once.

    z = x * y + x, in f16      a[i] = f16(f32(x[i]) * f32(y[i]))
                               z[i] = f16(f32(a[i]) + f32(x[i]))

An op's `lower` and `do` see only f32, so no op has code for these dtypes. f32 has more than twice
their digits, so for `+`, `-`, `*`, `/` and `sqrt`, rounding twice gives the same as rounding once.
Where an op only moves data, the two casts cancel. So backends load, store, select and cast 16-bit
floats, and add them only in a scatter that updates each place once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from gorg.ir import expr
from gorg.ir.expr import Apply, Const, Expr, apply, select
from gorg.ir.maths import arithmetic
from gorg.ir.stages import Tensor
from gorg.types import dtypes
from gorg.types.dtypes import F16, F32, INFO, U32, DType
from gorg.types.sizes import Size

HALF = frozenset(dtype for dtype, info in INFO.items() if info.arithmetic is not dtype)

_EXPONENT_MASK = 0x7F800000


@attrs.frozen(eq=False)
class Widened(Tensor):
    """A buffer of 16-bit floats as an op sees it. Each load is cast, so no copy is ever stored."""

    @property
    def dtype(self) -> DType:
        return F32

    def at(self, index: Sequence[Size], guard: Expr | None = None) -> Expr:
        return _converted(super().at(index, guard), F32)


def widened(tensor: Tensor) -> Tensor:
    if tensor.dtype not in HALF:
        return tensor
    fill = None if tensor.fill is None else _converted(tensor.fill, F32)
    return Widened(tensor.buffer, tensor.shape, fill)


def unwidened(x: Expr) -> Expr:
    """The 16-bit float that `x` is a cast of, or else `x`."""
    match x:
        case Apply(dtype, "cast", (narrow,)) if dtype == F32 and narrow.dtype in HALF:
            return narrow
    return x


def cast(x: Expr, dtype: DType) -> Expr:
    """`x.cast(dtype)`, in a form that every backend rounds only once on the way to 16 bits."""
    if dtype not in HALF:
        return x.cast(dtype)
    exact = _without_casts(x, dtype)
    if exact is not None:
        return exact
    return _rounded_to_odd(x.cast(INFO[x.dtype].part)).cast(dtype)


def _converted(x: Expr, dtype: DType) -> Expr:
    if not isinstance(x, Const):
        return x.cast(dtype)
    with np.errstate(all="ignore"):
        return expr.const(np.array(x.value).astype(dtype), dtype)


def _without_casts(root: Expr, dtype: DType) -> Expr | None:
    """`root` in `dtype`, if it only chooses among constants and values that had that dtype."""
    found: dict[Expr, Expr] = {}
    for part in expr.walk([root]):
        match part:
            case Const() if part.dtype in dtypes.FLOAT:
                found[part] = _converted(part, dtype)
            case Apply(_, "select", (condition, x, y)) if x in found and y in found:
                found[part] = select(condition, found[x], found[y])
            case _ if unwidened(part).dtype == dtype:
                found[part] = unwidened(part)
    return found.get(root)


def _rounded_to_odd(x: Expr) -> Expr:
    """As an f32, whose last bit is set if it is inexact. So it never looks like a tie by chance."""
    nearest = x.cast(F32)
    if dtypes.holds_exactly(F32, x.dtype) or x.dtype in HALF:
        return nearest
    back = nearest.cast(x.dtype)
    is_outward = select(x < 0, back < x, back > x)
    towards_zero = nearest.bitcast(U32) - is_outward.cast(U32)
    return (towards_zero | (~back.equals(x)).cast(U32)).bitcast(F32)


def _next_after(dtype: DType, x: Expr, y: Expr) -> Expr:
    """The next f32 tells the direction, the sign, and which power of two the step lies above."""
    limits = dtypes.finfo(dtype)
    near = arithmetic.next_after(x, y)
    power = (near.bitcast(U32) & _EXPONENT_MASK).bitcast(F32)
    spacing = apply("max", power * float(limits.eps), float(limits.smallest_subnormal))
    stepped = select(x < y, x + spacing, x - spacing)
    stepped = select(apply("abs", x).equals(math.inf), float(limits.max), stepped)
    if dtype is F16:  # Between its two zeros NumPy stays at `x`, unlike in any other dtype.
        near = select(x.equals(y), x, near)
    return select((x < y) | (x > y), apply("copysign", stepped, near), near)


def _steps_below_one(dtype: DType) -> float:
    return 1 / float(dtypes.finfo(dtype).epsneg)


def _inside_unit(dtype: DType) -> tuple[float, float]:
    limits = dtypes.finfo(dtype)
    return float(limits.smallest_subnormal), 1 - float(limits.epsneg)


def _clip(x: Expr, least: Expr | float, greatest: Expr | float) -> Expr:
    return apply("min", apply("max", x, least), greatest)


class Adjustment(NamedTuple):
    """From the dtype, the f32 result and the operands, to what is rounded in the result's place."""

    do: Callable[..., Any]
    """Of arrays, with the operands as they were given."""
    lower: Callable[..., Expr]


ADJUSTMENTS = {
    "nextafter": Adjustment(
        lambda dtype, z, x, y: np.nextafter(x, y),
        lambda dtype, z, x, y: _next_after(dtype, x, y),
    ),
    "uniform": Adjustment(
        lambda dtype, z, *_: np.floor(z * _steps_below_one(dtype)) / _steps_below_one(dtype),
        lambda dtype, z, *_: apply("floor", z * _steps_below_one(dtype)) / _steps_below_one(dtype),
    ),
    "positive_uniform": Adjustment(
        lambda dtype, z, *_: np.clip(z, *_inside_unit(dtype)),
        lambda dtype, z, *_: _clip(z, *_inside_unit(dtype)),
    ),
    "truncated_normal": Adjustment(
        lambda dtype, z, bits, a, b: np.clip(z, np.nextafter(a, b), np.nextafter(b, a)),
        lambda dtype, z, bits, a, b: _clip(z, _next_after(dtype, a, b), _next_after(dtype, b, a)),
    ),
}
"""By name, the elementwise ops that must not be rounded to nearest: it could give a value that
they exclude, such as the end of an open interval."""
