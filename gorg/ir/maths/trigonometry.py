"""The trigonometric functions, their inverses, and hypot."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from gorg.ir.expr import Expr, apply, const, select
from gorg.ir.maths import coefficients
from gorg.ir.maths.floats import fma, layout, magnitude, odd_series, polynomial, with_sign_of
from gorg.types.dtypes import F32, F64, U64

# An f32 from 2^e up is a multiple of 2^(e - 23). These e start the ranges that share a window on
# the bits of 1 / pi: each is narrow enough that x times its window stays below 2^51.
_WINDOWS = (50, 76, 102)
_EXACT_BITS = 29  # With the 24 of an f32, they fill an f64.
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer, and adding twice it to an even one.


def sin(x: Expr) -> Expr:
    return _for_f32("sin", x, lambda wide: _sinusoid(wide, 0))


def cos(x: Expr) -> Expr:
    return _for_f32("cos", x, lambda wide: _sinusoid(wide, 0.5))


def tan(x: Expr) -> Expr:
    return _for_f32("tan", x, lambda wide: _sinusoid(wide, 0) / _sinusoid(wide, 0.5))


def _for_f32(name: str, x: Expr, in_f64: Callable[[Expr], Expr]) -> Expr:
    """f64 is left to libm: to reduce a huge one without a branch would take some forty windows."""
    if x.dtype != F32:
        return apply(name, x)
    result = in_f64(x.cast(F64)).cast(F32)
    return result if name == "cos" else select(x.equals(0), x, result)


def _sinusoid(x: Expr, phase: float) -> Expr:
    """sin(x + pi phase) to f32's precision, for an f64 that holds an f32."""
    pieces: list[Expr] = [const(piece, F64) for piece in _window(0)]
    for start in _WINDOWS:
        is_inside = magnitude(x) >= 2.0**start
        pairs = zip(_window(start - 23), pieces, strict=True)
        pieces = [select(is_inside, piece, below) for piece, below in pairs]
    # Up to an even number, x / pi is the sum of these, and the first two have no rounding error.
    high, middle, low = (x * piece for piece in pieces)
    high = high - ((high + 2 * _ROUNDER) - 2 * _ROUNDER)
    shifted = high + (middle + phase if phase else middle) + _ROUNDER
    nearest = shifted - _ROUNDER
    r = (high - (nearest - phase if phase else nearest) + middle) + low
    value = r * polynomial(r * r, [math.pi * c for c in (1, *coefficients.SINC[32])])
    return (value.bitcast(U64) ^ (shifted.bitcast(U64) << 63)).bitcast(F64)


def _window(exponent: int) -> list[float]:
    """Three terms of 1 / pi, less the bits that give even numbers with multiples of 2^exponent."""
    rest = Fraction(coefficients.INVERSE_PI, 1 << 256) % Fraction(2, 1 << exponent)
    pieces = []
    for _ in range(2):
        unit = Fraction(2) ** (math.frexp(rest)[1] - _EXACT_BITS)
        pieces.append(float(rest - rest % unit))
        rest %= unit
    return [*pieces, float(rest)]


def sinc_product(r: Expr) -> Expr:
    """sin(pi r) / pi, for |r| <= 1/2."""
    return odd_series(r, r * r, coefficients.SINC)


def asin(x: Expr) -> Expr:
    is_steep, angle = _reduced_asin(magnitude(x))
    return with_sign_of(x, select(is_steep, fma(angle, -2, math.pi / 2), angle))


def acos(x: Expr) -> Expr:
    is_steep, angle = _reduced_asin(magnitude(x))
    from_an_end = select(x < 0, fma(angle, -2, math.pi), angle + angle)
    return select(is_steep, from_an_end, math.pi / 2 - with_sign_of(x, angle))


def _reduced_asin(x: Expr) -> tuple[Expr, Expr]:
    """Whether x > 1/2. If so, acos(x) / 2, which is asin(sqrt((1 - x) / 2)); if not, asin(x)."""
    is_steep = x > 0.5
    square = select(is_steep, fma(x, -0.5, 0.5), x * x)
    r = select(is_steep, apply("sqrt", square), x)
    return is_steep, odd_series(r, square, coefficients.ASIN)


def atan(x: Expr) -> Expr:
    size = magnitude(x)
    is_steep = size > 1
    return with_sign_of(x, _first_quadrant(select(is_steep, 1 / size, size), is_steep))


def atan2(y: Expr, x: Expr) -> Expr:
    rise = magnitude(y)
    run = magnitude(x)
    is_steep = rise > run
    ratio = select(is_steep, run, rise) / select(is_steep, rise, run)
    # Two zeros lie along the x axis, and two infinities along a diagonal.
    ratio = select(rise.equals(run), select(run > 0, 1, run), ratio)
    angle = _first_quadrant(ratio, is_steep)
    return with_sign_of(y, 1) * select(with_sign_of(x, 1) < 0, math.pi - angle, angle)


def _first_quadrant(ratio: Expr, is_steep: Expr) -> Expr:
    """The angle whose tangent, or cotangent if it is steep, is a ratio from 0 to 1."""
    angle = odd_series(ratio, ratio * ratio, coefficients.ATAN)
    return select(is_steep, math.pi / 2 - angle, angle)


def hypot(x: Expr, y: Expr) -> Expr:
    """sqrt(x^2 + y^2), scaled by a power of 2 where a square would overflow or underflow."""
    x = magnitude(x)
    y = magnitude(y)
    bias = layout(x).bias
    limit = 2.0 ** (bias // 3)
    step = 2.0 ** (3 * bias // 4)
    size = x + y

    def scale(if_large: float) -> Expr:
        if_not = select(size < 1 / limit, 1 / if_large, const(1, x.dtype))
        return select(size > limit, if_large, if_not)

    a = x * scale(1 / step)
    b = y * scale(1 / step)
    length = apply("sqrt", fma(a, a, b * b)) * scale(step)
    return select(x.equals(math.inf) | y.equals(math.inf), math.inf, length)  # Even beside NaN.
