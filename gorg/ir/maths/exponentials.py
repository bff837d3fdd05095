"""The exponential and hyperbolic functions. Each reduces its argument by a multiple of ln 2."""

from __future__ import annotations

import numpy as np

from gorg.ir.expr import Expr, const, select
from gorg.ir.maths import coefficients
from gorg.ir.maths.floats import (
    LN2,
    at_least,
    at_most,
    fitted,
    fma,
    layout,
    magnitude,
    nearest_multiple,
    odd_series,
    polynomial,
    with_sign_of,
)
from gorg.types.dtypes import F32


def _reduce_by_ln2(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """For x = k ln 2 + r: r, and an integer whose low bits are k + offset. -0 gives r = -0."""
    high, low = layout(x).ln2_parts
    k, exponent = nearest_multiple(x, LN2, offset)
    return fma(k, -low, fma(k, -high, x)), exponent


def exp(x: Expr) -> Expr:
    """2^k exp(r), where x = k ln 2 + r."""
    if x.dtype == F32:
        return _exp_without_underflow(x)
    form = layout(x)
    # At the lower limit both factors below are 0, so a masked softmax's exp(-inf) never goes
    # through an underflow, which some processors handle in microcode.
    x = at_least(at_most(x, (form.bias + 2) * LN2), -2 * form.bias * LN2)
    r, exponent = _reduce_by_ln2(x, offset=2 * form.bias)
    return times_power_of_two(fitted(r, coefficients.EXPM1, 1, 1), exponent)


def _exp_without_underflow(x: Expr) -> Expr:
    """The tail of a Gaussian in f32 underflows, which on a Zen 5 took three times as long.

    So a result that will be subnormal is scaled up, and added to a power of 2 whose last bit then
    stands for the least subnormal. That costs up to a tenth, which f64's range would seldom repay.
    """
    form = layout(x)
    lift = 2 * form.fraction_bits
    is_subnormal = x < (1 - form.bias) * LN2 - 0.001  # With a margin, so no sum reaches 2 origin.
    origin = select(is_subnormal, const(2.0 ** (1 - form.bias + lift), x.dtype), 0)
    x = at_least(at_most(x, (form.bias + 1.25) * LN2), -(form.bias + form.fraction_bits + 3) * LN2)
    r, exponent = _reduce_by_ln2(x, offset=form.bias)
    scale = form.power_of_two(exponent + select(is_subnormal, const(lift, form.unsigned), 0))
    # The last 2^k overflows before the result does, but the largest float is within an ulp of it.
    scale = at_most(scale, float(np.finfo(x.dtype).max))
    total = fma(fitted(r, coefficients.EXPM1, 1, 1), scale, origin)
    return (total.bitcast(form.unsigned) ^ origin.bitcast(form.unsigned)).bitcast(x.dtype)


def exp2(x: Expr) -> Expr:
    """Exact at the integers."""
    form = layout(x)
    x = at_least(at_most(x, form.bias + 2), -2 * form.bias)
    k, exponent = nearest_multiple(x, 1, offset=2 * form.bias)
    return times_power_of_two(reduced_exp2(x - k, form.width), exponent)


def reduced_exp2(r: Expr, width: int) -> Expr:
    """2^r for |r| <= 1/2, to the precision of a float of that width."""
    terms = (1, 1, *coefficients.EXPM1[width])
    return polynomial(r, [term * LN2**n for n, term in enumerate(terms)])


def exp_of_sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    """exp(large + small) without rounding the sum, as operands for `times_power_of_two`.

    The sum must be within the limits that `exp` clamps to.
    """
    form = layout(large)
    high, low = form.ln2_parts
    k, exponent = nearest_multiple(large + small, LN2, offset=2 * form.bias)
    r = fma(k, -high, large) + fma(k, -low, small)
    return fitted(r, coefficients.EXPM1, 1, 1), exponent


def times_power_of_two(x: Expr, exponent: Expr) -> Expr:
    """x 2^k, given k + 2 bias. 2^k itself may not be a normal number, but its halves are."""
    form = layout(x)
    half = exponent >> 1
    return x * form.power_of_two(half) * form.power_of_two(exponent - half)


def expm1(x: Expr) -> Expr:
    """2^k expm1(r) + (2^k - 1), where x = k ln 2 + r."""
    form = layout(x)
    x = at_least(at_most(x, (form.bias + 1.25) * LN2), -(form.fraction_bits + 4) * LN2)
    r, exponent = _reduce_by_ln2(x, offset=form.bias - 1)
    # 2^k overflows before the result does, so it is halved. Doubling expm1(r) to make up for that,
    # and not the result, keeps the last bit of a subnormal.
    half_scale = form.power_of_two(exponent)
    doubled = r * polynomial(r, [2 * c for c in (1, *coefficients.EXPM1[form.width])])
    # Subtracting +0 keeps the sign of a zero, where adding it would not.
    shortfall = 0.5 - half_scale
    return fma(half_scale, doubled, -shortfall) - shortfall


def tanh(x: Expr) -> Expr:
    """(exp(2x) - 1) / (exp(2x) + 1), for |x| = k ln(2) / 2 + r.

    With c = r coth(r), exp(2r) is (c + r) / (c - r). As c is even it needs few terms, and that
    division merges with the one that tanh needs anyway.
    """
    form = layout(x)
    step = LN2 / 2
    size = at_most(magnitude(x), (form.fraction_bits + 4) * step)
    k, exponent = nearest_multiple(size, step, offset=form.bias - 1)
    # One term of ln 2 is enough: tanh flattens faster than the error in r grows.
    r = fma(k, -step, size)
    c = fitted(r * r, coefficients.COTH, 1)
    numerator = fma(form.power_of_two(exponent) - 0.5, c + r, r)
    # c - r is positive, so no rounding can take the quotient above 1.
    return with_sign_of(x, numerator / (numerator + (c - r)))


def sinh(x: Expr) -> Expr:
    return with_sign_of(x, _exp_plus_reflection(magnitude(x), -1))


def cosh(x: Expr) -> Expr:
    return _exp_plus_reflection(magnitude(x), 1)


def _exp_plus_reflection(x: Expr, sign: int) -> Expr:
    """(exp(x) + sign exp(-x)) / 2, by the addition formula for x = k ln 2 + r >= 0."""
    form = layout(x)
    r, exponent = _reduce_by_ln2(at_most(x, (form.bias + 2.25) * LN2), offset=form.bias - 2)
    # Quarters of 2^k and 2^-k, since a half of the first overflows before the result does.
    rising = form.power_of_two(exponent)
    falling = (1 / 16) / rising
    difference = rising - falling
    total = rising + falling
    own, other = (total, difference) if sign > 0 else (difference, total)
    square = r * r
    cosh_excess = square * fitted(square, coefficients.COSH)
    sinh_r = odd_series(r, square, coefficients.SINH)
    return fma(own, cosh_excess + cosh_excess, other * (sinh_r + sinh_r)) + own + own
