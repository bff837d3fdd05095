"""The trigonometric functions, their inverses, and hypot."""

from __future__ import annotations

import math
from collections.abc import Callable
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
from gorg.ir.maths.slow_paths import rarely
from gorg.types.dtypes import F32, F64, U64

# An f32 from 2^e up is a multiple of 2^(e - 23). These e start the ranges that share a window on
# the bits of 1 / pi: each is narrow enough that x times its window stays below 2^51.
_WINDOWS = (50, 76, 102)
_EXACT_BITS = 29  # With the 24 of an f32, they fill an f64.
_TURN_BITS = 20  # Beyond 2 to this power, an angle takes a slow path.
_ROUNDER = 1.5 * 2.0**52  # Adding it rounds to an integer, and adding twice it to an even one.


def sin(x: Expr) -> Expr:
    result = _narrow(x, _sinusoid) if x.dtype == F32 else _wide_sinusoid("sin", x)
    return select(x.equals(0), x, result)


def cos(x: Expr) -> Expr:
    if x.dtype == F32:
        return _narrow(x, lambda half_turns: _sinusoid(half_turns, 0.5))
    return _wide_sinusoid("cos", x)


def tan(x: Expr) -> Expr:
    if x.dtype == F32:
        result = _narrow(x, lambda half_turns: _sinusoid(half_turns) / _sinusoid(half_turns, 0.5))
    else:
        quadrant, sine, cosine = _reduced_sinusoids(x)
        is_even = (quadrant & 1).equals(0)
        ratio = select(is_even, sine, -cosine) / select(is_even, cosine, sine)
        result = _unless_huge("tan", x, ratio)
    return select(x.equals(0), x, result)


def _unless_huge(name: str, x: Expr, result: Expr) -> Expr:
    """To reduce a huge f64 would take some forty windows, so that is left to libm."""
    return rarely(magnitude(x) > 2.0**_TURN_BITS, apply(name, x), result)


def _wide_sinusoid(name: str, x: Expr) -> Expr:
    """sin or cos of an f64. Where both are wanted, they share all the work."""
    quadrant, sine, cosine = _reduced_sinusoids(x)
    turns = quadrant + 1 if name == "cos" else quadrant
    value = select((turns & 1).equals(0), sine, cosine)
    return _unless_huge(name, x, (value.bitcast(U64) ^ (turns >> 1 << 63)).bitcast(F64))


def _reduced_sinusoids(x: Expr) -> tuple[Expr, Expr, Expr]:
    """For an f64 x = k pi / 2 + r: an integer with the low bits of k, sin(r) and cos(r)."""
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
    return quadrant, sine, leading + (((1 - leading) - half) + rest)


def _taylor(first: int, stop: int) -> list[float]:
    """Of every other power in sin, or in cos."""
    return [(-1) ** (n // 2) / math.factorial(n) for n in range(first, stop, 2)]


def _half_pi_pieces() -> list[float]:
    """Four terms of pi / 2. The first three times any k are exact, without a fused `fma` too."""
    return _pieces(Fraction(1 << 255, coefficients.INVERSE_PI), 3, 53 - _TURN_BITS)


def _narrow(x: Expr, function: Callable[[list[Expr]], Expr]) -> Expr:
    """A function of an f32, from f64s whose sum is x / pi, up to an even number."""
    wide = x.cast(F64)
    first, second, third = _window(0)
    near = function([wide * first, wide * (second + third)])

    pieces: list[Expr] = [const(piece, F64) for piece in (first, second, third)]
    for start in _WINDOWS:
        is_inside = magnitude(wide) >= 2.0**start
        pairs = zip(_window(start - 23), pieces, strict=True)
        pieces = [select(is_inside, piece, below) for piece, below in pairs]
    high, middle, low = (wide * piece for piece in pieces)  # The first two are exact.
    far = function([high - ((high + 2 * _ROUNDER) - 2 * _ROUNDER), middle, low])
    return rarely(magnitude(x) > 2.0**_TURN_BITS, far.cast(F32), near.cast(F32))


def _sinusoid(half_turns: list[Expr], phase: float = 0) -> Expr:
    """sin(pi (phase + their sum)) to f32's precision. The last of them is small."""
    high, *others = half_turns
    rough = sum(others[:-1], high)
    shifted = (rough + phase if phase else rough) + _ROUNDER
    nearest = shifted - _ROUNDER
    r = sum(others, high - (nearest - phase if phase else nearest))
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
