"""The trigonometric functions, their inverses, and hypot."""

from __future__ import annotations

import math
from fractions import Fraction

from gorg.ir.expr import Expr, apply, const, select
from gorg.ir.maths import coefficients
from gorg.ir.maths.floats import (
    fma,
    layout,
    magnitude,
    nearest_multiple,
    odd_series,
    polynomial,
    with_sign_of,
)
from gorg.types.dtypes import F32, F64, U64

# An f32 from 2^e up is a multiple of 2^(e - 23). These e start the ranges that share a window on
# the bits of 1 / pi: each is narrow enough that x times its window stays below 2^51.
_WINDOWS = (50, 76, 102)
_EXACT_BITS = 29  # With the 24 of an f32, they fill an f64.
_TURN_BITS = 20  # An f64 up to 2 to this power is reduced without libm.
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer, and adding twice it to an even one.


def sin(x: Expr) -> Expr:
    result = _sinusoid(x.cast(F64), 0).cast(F32) if x.dtype == F32 else _wide_sinusoid("sin", x)
    return select(x.equals(0), x, result)


def cos(x: Expr) -> Expr:
    return _sinusoid(x.cast(F64), 0.5).cast(F32) if x.dtype == F32 else _wide_sinusoid("cos", x)


def tan(x: Expr) -> Expr:
    """f64 is left to libm."""
    if x.dtype != F32:
        return apply("tan", x)
    wide = x.cast(F64)
    return select(x.equals(0), x, (_sinusoid(wide, 0) / _sinusoid(wide, 0.5)).cast(F32))


def _wide_sinusoid(name: str, x: Expr) -> Expr:
    """sin or cos of an f64, from x = k pi / 2 + r. Where both are wanted, they share all the work.

    To reduce a huge x without a branch would take some forty windows, so that is left to libm. It
    is given 0 in place of the others, and a backend need not call it for a vector of zeros.
    """
    k, quadrant = nearest_multiple(x, math.pi / 2, offset=0)
    first, *middle, last = _half_pi_pieces()
    r = fma(k, -first, x)
    excess = k * -last  # What r lacks.
    for piece in middle:
        rounded = fma(k, -piece, r)
        excess = excess + fma(k, -piece, r - rounded)
        r = rounded
    square = r * r
    half = 0.5 * square
    leading = 1 - half
    sine = r + fma(r * square, polynomial(square, _taylor(3, 19)), excess * leading)
    rest = fma(square * square, polynomial(square, _taylor(4, 18)), -(r * excess))
    cosine = leading + (((1 - leading) - half) + rest)
    turns = quadrant + 1 if name == "cos" else quadrant
    value = select((turns & 1).equals(0), sine, cosine)
    near = (value.bitcast(U64) ^ (turns >> 1 << 63)).bitcast(F64)
    is_huge = magnitude(x) > 2.0**_TURN_BITS
    return select(is_huge, apply(name, select(is_huge, x, 0)), near)


def _taylor(first: int, stop: int) -> list[float]:
    """Of every other power in sin, or in cos."""
    return [(-1) ** (n // 2) / math.factorial(n) for n in range(first, stop, 2)]


def _half_pi_pieces() -> list[float]:
    """Four terms of pi / 2. The first three times any k are exact, without a fused `fma` too."""
    return _pieces(Fraction(1 << 255, coefficients.INVERSE_PI), 3, 53 - _TURN_BITS)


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
    return _pieces(rest, 2, _EXACT_BITS)


def _pieces(rest: Fraction, count: int, bits: int) -> list[float]:
    """A number as `count` terms of so many bits, and one more for what is left."""
    pieces = []
    for _ in range(count):
        unit = Fraction(2) ** (math.frexp(rest)[1] - bits)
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
