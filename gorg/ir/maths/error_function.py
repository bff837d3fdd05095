"""The error function, its complement and its inverse."""

from __future__ import annotations

import math

from gorg.ir.expr import Expr, apply, select
from gorg.ir.maths import coefficients, exponentials
from gorg.ir.maths.floats import at_most, fitted, fma, layout, magnitude, with_sign_of

# The ends of the fitted intervals, by width. Beyond them erf rounds to 1 and erfc to 0, and no
# float below 1 takes erfinv that far.
_ERF_END = {32: 4, 64: 6}
_ERFC_END = {32: 11, 64: 28}
_ERFINV_END = {32: 16, 64: 37}


def erf(x: Expr) -> Expr:
    """-expm1(log(erfc(x))): that logarithm is nearly a parabola, so one polynomial covers it."""
    size = at_most(magnitude(x), _ERF_END[layout(x).width])
    exponent = fma(size, fitted(size, coefficients.ERF), size)
    return with_sign_of(x, exponentials.expm1(-exponent))


def erfc(x: Expr) -> Expr:
    """exp(-x^2) / (1 + 2x), times a fitted factor that stays between 1 and 1.3."""
    form = layout(x)
    size = at_most(magnitude(x), _ERFC_END[form.width])
    u = size / (size + 3)
    excess = u * fitted(u - 0.5, coefficients.ERFC)
    # Rounding x^2 would cost x^2 ulp, but the square of the upper half of x's bits is exact.
    dropped = form.fraction_bits // 2 + 1
    high = (size.bitcast(form.unsigned) & (1 << form.width) - (1 << dropped)).bitcast(x.dtype)
    gaussian, exponent = exponentials.exp_of_sum(-(high * high), (high - size) * (high + size))
    tail = fma(gaussian, excess, gaussian) / fma(size, 2, 1)
    tail = exponentials.times_power_of_two(tail, exponent)  # Last, so a subnormal rounds once.
    return select(x < 0, 2 - tail, tail)


def erfinv(x: Expr) -> Expr:
    """For every backend. (erfinv(x) / x)^2 is nearly a straight line in w = -log(1 - x^2)."""
    w = -apply("log", (1 - x) * (1 + x))
    finite = at_most(w, _ERFINV_END[layout(x).width])
    slope = fitted(finite, coefficients.ERFINV) / fitted(finite, coefficients.ERFINV_DIVISOR)
    return x * apply("sqrt", fma(w, slope, math.pi / 4))
