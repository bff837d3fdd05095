"""The error function, its complement and its inverses."""

from __future__ import annotations

import math

from gorg.ir.expr import Expr, apply, select
from gorg.ir.maths import coefficients, exponentials
from gorg.ir.maths.floats import (
    LN2,
    at_most,
    fitted,
    fma,
    layout,
    leading_bits,
    magnitude,
    nearest_multiple,
    with_sign_of,
)
from gorg.ir.maths.slow_paths import rarely

# The ends of the fitted intervals, by width. Beyond them erf rounds to 1 and erfc to 0, and no
# float below 1 takes erfinv that far.
_ERF_END = {32: 4, 64: 6}
_ERFC_END = {32: 11, 64: 28}
_ERFINV_END = {32: 16, 64: 37}
_NDTRI_END = 745


def erf(x: Expr) -> Expr:
    """-expm1(log(erfc(x))): that logarithm is nearly a parabola, so one polynomial covers it."""
    form = layout(x)
    size = at_most(magnitude(x), _ERF_END[form.width])
    fall = fma(size, fitted(size, coefficients.ERF), size)
    k, exponent = nearest_multiple(fall, -LN2, offset=form.bias)
    # One term of ln 2 is enough: erf flattens faster than the error in r grows.
    r = fma(k, -LN2, -fall)
    scale = form.power_of_two(exponent)
    return with_sign_of(x, fma(scale * r, fitted(r, coefficients.EXPM1, 1), scale - 1))


def erfc(x: Expr) -> Expr:
    """exp(-x^2) / (1 + 2x), times a fitted factor that stays between 1 and 1.3."""
    form = layout(x)
    size = at_most(magnitude(x), _ERFC_END[form.width])
    u = size / (size + 3)
    excess = u * fitted(u - 0.5, coefficients.ERFC)
    # Rounding x^2 would cost x^2 ulp, but the square of the upper half of x's bits is exact.
    high = leading_bits(size, (form.fraction_bits + 1) // 2)
    gaussian, exponent = exponentials.exp_of_sum(-(high * high), (high - size) * (high + size))
    tail = fma(gaussian, excess, gaussian) / fma(size, 2, 1)
    tail = exponentials.times_power_of_two(tail, exponent)  # Last, so a subnormal rounds once.
    return select(x < 0, 2 - tail, tail)


def erfinv(x: Expr) -> Expr:
    """For every backend. (erfinv(x) / x)^2 is nearly a straight line in w = -log(1 - x^2)."""
    w = -apply("log", (1 - x) * (1 + x))
    return x * apply("sqrt", _erfinv_ratio_squared(w))


def _erfinv_ratio_squared(w: Expr) -> Expr:
    finite = at_most(w, _ERFINV_END[layout(w).width])
    slope = fitted(finite, coefficients.ERFINV) / fitted(finite, coefficients.ERFINV_DIVISOR)
    return fma(w, slope, math.pi / 4)


def ndtri(p: Expr) -> Expr:
    """For every backend: sqrt(2) erfinv(2p - 1), with a w that keeps the digits of a small p."""
    w = -apply("log", 4 * p * (1 - p))
    t = apply("sqrt", at_most(w, _NDTRI_END))
    shortfall = fitted(t, coefficients.NDTRI) / fitted(t, coefficients.NDTRI_DIVISOR)
    square = rarely(w > _ERFINV_END[layout(p).width], w - shortfall, _erfinv_ratio_squared(w))
    return fma(p, 2, -1) * apply("sqrt", square + square)
