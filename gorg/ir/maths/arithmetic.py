"""Scalar functions that every backend builds from its primitives, none of which can trap.

They are NumPy's rules for division, shifts and powers, and stable forms of sigmoid and its kin.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gorg.ir.expr import Const, Expr, apply, axes_in, const, pair, select
from gorg.ir.maths import complexes, exponentials, powers
from gorg.ir.maths.floats import layout
from gorg.ir.maths.slow_paths import rarely
from gorg.types.dtypes import BITS, BOOL, COMPLEX, FLOAT, SIGNED, U8, U64
from gorg.types.promotion import Rule

# Each multiplication rounds, so only this many stay well within the bound of a real `pow`.
_MAX_MULTIPLIED_POWER = 4
# Its exponential is 0 in every dtype.
_NEGLIGIBLE_GAP = -1000


def absolute(x: Expr) -> Expr:
    if x.dtype in COMPLEX:
        return apply("hypot", x.real, x.imag)
    if x.dtype in FLOAT:
        return apply("abs", x)
    return select(x < 0, -x, x) if x.dtype in SIGNED else x


def sign(x: Expr) -> Expr:
    if x.dtype in COMPLEX:
        return complexes.sign(x)
    result = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return select(x.is_nan(), x, result) if x.dtype in FLOAT else result


def sign_bit(x: Expr) -> Expr:
    return (apply("copysign", 1, x) if x.dtype in FLOAT else x) < 0


def is_infinite(x: Expr) -> Expr:
    if x.dtype in COMPLEX:
        return is_infinite(x.real) | is_infinite(x.imag)
    return apply("abs", x).equals(math.inf) if x.dtype in FLOAT else x.is_nan()


def is_finite(x: Expr) -> Expr:
    return ~(x.is_nan() | is_infinite(x))


def compared(compare: Callable[[Expr, Expr], Expr], x: Expr, y: Expr) -> Expr:
    """`compare`, for operands of any two dtypes. Integers are compared exactly."""
    common = Rule.PROMOTE([x.dtype, y.dtype])
    if common in BITS or not {x.dtype, y.dtype} <= BITS:
        return compare(x.cast(common), y.cast(common))
    # u64 beside a signed integer. If that is negative, it is the lesser.
    is_negative = (y if x.dtype == U64 else x) < 0
    signs = [const(z.dtype == U64, U8) for z in (x, y)]
    return select(is_negative, compare(*signs), compare(x.cast(U64), y.cast(U64)))


def from_parts(x: Expr, y: Expr) -> Expr:
    return pair(x.real, y.real) if x.dtype in COMPLEX else x


def unscale(g: Expr, x: Expr) -> Expr:
    """`scale(g, 1 / x)`, rounded once."""
    if any(isinstance(y, Const) and 0 < abs(y.value) < math.inf for y in (g, x)):
        return g / x
    return select(g.equals(0) | is_infinite(x), 0, g / x)


def reciprocal(x: Expr) -> Expr:
    if x.dtype in COMPLEX:
        return complexes.reciprocal(x)
    return 1 / x if x.dtype in FLOAT else select(absolute(x).equals(1), x, 0)


def next_after(x: Expr, y: Expr) -> Expr:
    """The bits of a float count its steps from zero. From zero itself, the step is on y's side."""
    is_outward = x.equals(0) | ((x < y) ^ (x < 0))
    bits = select(x.equals(0), apply("copysign", 0, y), x).bitcast(layout(x).unsigned)
    stepped = select(is_outward, bits + 1, bits - 1).bitcast(x.dtype)
    return select(x.is_nan(), x, select((x < y) | (x > y), stepped, y))


def rounded(primitive: str, x: Expr) -> Expr:
    if x.dtype in COMPLEX:
        return pair(apply(primitive, x.real), apply(primitive, x.imag))
    return apply(primitive, x) if x.dtype in FLOAT else x


def divmod_(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The quotient rounded down, and the remainder with the divisor's sign."""
    return _float_divmod(x, y) if x.dtype in FLOAT else _integer_divmod(x, y)


def _integer_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    if isinstance(y, Const) and y.value > 0:
        return _divmod_by_constant(x, int(y.value))
    is_zero = y.equals(0)
    is_minus_one = y.equals(-1) if x.dtype in SIGNED else const(False, BOOL)
    # The divisor is replaced first: a division that is only selected away would still trap.
    safe = select(is_zero | is_minus_one, const(1, y.dtype), y)
    quotient = apply("quot", x, safe)
    rest = x - quotient * safe
    overshot = ~rest.equals(0) & ((rest < 0) ^ (y < 0))
    quotient = select(is_minus_one, -x, quotient - overshot.cast(x.dtype))
    return select(is_zero, 0, quotient), select(overshot, rest + y, rest)


def _divmod_by_constant(x: Expr, y: int) -> tuple[Expr, Expr]:
    """For a positive divisor. A compiler then multiplies, and fastest if nothing has a sign."""
    if y.bit_count() == 1:
        return x >> y.bit_length() - 1, x & y - 1
    if x.dtype in SIGNED:
        # Flipping every bit of a negative dividend, and of its quotient, rounds down.
        flip = x >> 8 * x.dtype.itemsize - 1
        unsigned = (x ^ flip).cast(np.dtype(f"u{x.dtype.itemsize}"))
        quotient = apply("quot", unsigned, y).cast(x.dtype) ^ flip
    else:
        quotient = apply("quot", x, y)
    return quotient, x - quotient * y


def _float_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    rest = apply("fmod", x, y)
    overshot = ~rest.equals(0) & ((rest < 0) ^ (y < 0))
    near = (x - rest) / y - overshot.cast(x.dtype)
    whole = apply("floor", near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    quotient = select(near.equals(0), apply("copysign", 0, x / y), whole)
    remainder = select(rest.equals(0), apply("copysign", 0, y), select(overshot, rest + y, rest))
    return select(y.equals(0), x / y, quotient), remainder


def _is_valid_shift(amount: Expr) -> Expr:
    return (amount >= 0) & (amount < 8 * amount.dtype.itemsize)


def shift_left(x: Expr, amount: Expr) -> Expr:
    return select(_is_valid_shift(amount), x << amount, 0)


def shift_right(x: Expr, amount: Expr) -> Expr:
    return select(_is_valid_shift(amount), x >> amount, -(x < 0).cast(x.dtype))


def power(x: Expr, y: Expr) -> Expr:
    if x.dtype in COMPLEX:
        return apply("pow", x, y)
    if isinstance(y, Const) and y.value == 0:
        return const(1, x.dtype)
    if isinstance(y, Const) and y.value > 0:
        is_few = y.value in range(_MAX_MULTIPLIED_POWER + 1)
        if is_few or x.dtype not in FLOAT:
            return powers.by_squaring(x, int(y.value), Expr.__mul__)
    return _float_power(x, y) if x.dtype in FLOAT else _integer_power(x, y)


def _float_power(x: Expr, y: Expr) -> Expr:
    """The method is chosen before any pass, so that all the copies of one power round alike."""
    if isinstance(y, Const):
        return apply("multiplied_pow" if powers.is_multiplied(float(y.value)) else "pow", x, y)
    if x is const(2, x.dtype):
        return apply("exp2", y)
    if axes_in([y]) or not axes_in([x]):
        return apply("pow", x, y)
    # With one exponent for all the elements, these branches cost little. NumPy has them too.
    is_root = y.equals(0.5)
    simple = rarely(is_root, powers.root(x), x * x)
    return rarely(~(is_root | y.equals(2)), apply("pow", x, y), simple)


def _integer_power(x: Expr, y: Expr) -> Expr:
    width = 8 * x.dtype.itemsize
    result = select((y & 1).equals(0), 1, x)
    results = [result]
    square = x
    # Modulo 2^width, this many squarings take an odd number to 1, and an even one to 0.
    for bit in range(1, width - 2):
        square = square * square
        result = select((y & 1 << bit).equals(0), result, result * square)
        results.append(result)
    result = select((y >= 1 << width - 2) & (x & 1).equals(0), 0, result)
    # A negative power is a fraction, truncated to 0, unless the base is 1 or -1.
    result = select((y < 0) & ~absolute(x).equals(1), 0, result)
    for bits in (6, 3):  # Only the powers of 0, 1 and -1 can have more than 6 without wrapping.
        result = rarely(~(y >> bits).equals(0), result, results[bits - 1])
    return result


def sinh(x: Expr) -> Expr:
    return complexes.sinh(x) if x.dtype in COMPLEX else exponentials.sinh(x)


def cosh(x: Expr) -> Expr:
    return complexes.cosh(x) if x.dtype in COMPLEX else exponentials.cosh(x)


def cos_asin(x: Expr) -> Expr:
    return complexes.cos_asin(x) if x.dtype in COMPLEX else apply("sqrt", (1 - x) * (1 + x))


def cosh_asinh(x: Expr) -> Expr:
    return cos_asin(pair(-x.imag, x.real)) if x.dtype in COMPLEX else apply("hypot", x, 1)


def sigmoid(x: Expr) -> Expr:
    small = apply("exp", -apply("abs", x))
    return select(x >= 0, 1, small) / (1 + small)


def softplus(x: Expr) -> Expr:
    return select(x > 0, x, 0) + apply("log1p", apply("exp", -apply("abs", x)))


def logaddexp(x: Expr, y: Expr) -> Expr:
    high = select(x > y, x, y)
    low = select(x > y, y, x)
    gap = low - high
    ratio = apply("exp", select(x.equals(y), 0, gap))  # Equal infinities have no gap.
    # Beside a `high` near 0 the result is about this ratio, so the rounding of the gap shows.
    lost = select(gap > _NEGLIGIBLE_GAP, (low - gap) - high, 0)
    return high + apply("log1p", apply("fma", ratio, lost, ratio))


def xlogy(x: Expr, y: Expr) -> Expr:
    return select(x.equals(0) & ~y.is_nan(), 0, x * apply("log", y))
