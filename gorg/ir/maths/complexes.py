"""Arithmetic and maths functions of complex numbers, from those of their parts.

Branch cuts, signed zeros and special values are those of C99's Annex G, as NumPy's are. No step
overflows unless the result does. The roots and inverse functions follow Kahan's "Branch Cuts for
Complex Elementary Functions", in which the sign of a zero chooses the side of a cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from gorg.ir.expr import Const, Expr, apply, const, pair, select
from gorg.ir.maths import exponentials
from gorg.ir.maths.floats import LN2, at_most, layout, magnitude, with_sign_of
from gorg.types.dtypes import BOOL

# NumPy multiplies out a whole power that is smaller than this.
_MULTIPLIED_POWERS = 100
# From here on, exp(-x) is too small to change any sum with exp(x).
_ONE_SIDED = 24


def _multiply(z: Expr, w: Expr) -> Expr:
    return pair(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _divide(z: Expr, w: Expr) -> Expr:
    """Smith's method, which squares nothing. It rounds as NumPy's does."""
    a, b, c, d = z.real, z.imag, w.real, w.imag
    is_wide = magnitude(c) >= magnitude(d)
    long = select(is_wide, c, d)
    short = select(is_wide, d, c)
    ratio = select(_is_zero(w), 0, short / long)
    inverse = select(_is_zero(w), math.inf, 1 / (long + short * ratio))
    real = select(is_wide, a + b * ratio, a * ratio + b)
    imag = select(is_wide, b - a * ratio, b * ratio - a)
    return _select(_is_zero(w), _times(z, inverse), _times(pair(real, imag), inverse))


def reciprocal(z: Expr) -> Expr:
    """As in NumPy, a zero in it may have another sign than in `1 / z`."""
    is_wide = magnitude(z.real) >= magnitude(z.imag)
    long = select(is_wide, z.real, z.imag)
    short = select(is_wide, z.imag, z.real)
    ratio = short / long
    divisor = long + short * ratio
    return pair(select(is_wide, 1, ratio) / divisor, -select(is_wide, ratio, 1) / divisor)


def _times(z: Expr, factor: Expr | float) -> Expr:
    return pair(z.real * factor, z.imag * factor)


def _select(condition: Expr, z: Expr, w: Expr) -> Expr:
    return pair(select(condition, z.real, w.real), select(condition, z.imag, w.imag))


def _is_zero(z: Expr) -> Expr:
    return z.real.equals(0) & z.imag.equals(0)


def _is_infinite(x: Expr) -> Expr:
    return magnitude(x).equals(math.inf)


def _is_finite(x: Expr) -> Expr:
    return magnitude(x) < math.inf


def _has_nan(z: Expr) -> Expr:
    return z.real.is_nan() | z.imag.is_nan()


def _is_less(z: Expr, w: Expr, *, or_equal: bool = False) -> Expr:
    """By the real parts, and then by the imaginary ones. False beside any NaN."""
    by_imag = z.imag <= w.imag if or_equal else z.imag < w.imag
    by_real = (z.real < w.real) & ~z.imag.is_nan() & ~w.imag.is_nan()
    return by_real | (z.real.equals(w.real) & by_imag)


def _exceeds(z: Expr, limit: float) -> Expr:
    return (magnitude(z.real) > limit) | (magnitude(z.imag) > limit)


def _moderate(z: Expr) -> tuple[Expr, Callable[[Callable[[int], float]], Expr]]:
    """z times an even power of 2, so that squares stay in range, and any function of that power."""
    bias = layout(z.real).bias
    limit = 2.0 ** (bias // 4)
    step = 3 * bias // 8 * 2
    size = magnitude(z.real) + magnitude(z.imag)

    def of_power(function: Callable[[int], float]) -> Expr:
        if_not_large = select(size < 1 / limit, function(step), const(function(0), size.dtype))
        return select(size > limit, function(-step), if_not_large)

    return _times(z, of_power(lambda k: 2.0**k)), of_power


def sign(z: Expr) -> Expr:
    w, _ = _moderate(z)
    length = apply("sqrt", w.real * w.real + w.imag * w.imag)
    unit = pair(w.real / length, w.imag / length)
    # Beside one infinite part the other is as nothing. Two have no direction.
    is_far = [_is_infinite(x) for x in (z.real, z.imag)]
    zero = const(0, length.dtype)
    along = pair(select(is_far[0], with_sign_of(z.real, 1), zero),
                 select(is_far[1], with_sign_of(z.imag, 1), zero))  # fmt: skip
    return _select(_is_zero(z), const(0, z.dtype), _select(is_far[0] ^ is_far[1], along, unit))


def _sqrt(z: Expr) -> Expr:
    x, y = z.real, z.imag
    w, of_power = _moderate(z)
    length = apply("sqrt", w.real * w.real + w.imag * w.imag)
    greater = apply("sqrt", (magnitude(w.real) + length) * 0.5) * of_power(lambda k: 2 ** (-k / 2))
    greater = select(_is_infinite(x) | _is_infinite(y), math.inf, greater)
    lesser = select(_is_zero(z) | _is_infinite(y), greater, magnitude(y) / (greater + greater))
    return pair(select(x < 0, lesser, greater), with_sign_of(y, select(x < 0, greater, lesser)))


def _sign_unless_nan(x: Expr) -> Expr:
    """The sign bit of a NaN differs between machines."""
    return select(x.is_nan(), 1, with_sign_of(x, 1))


def _deferred_growth(x: Expr) -> tuple[Expr, Callable[[Expr, Expr], Expr]]:
    """`x`, lowered until its exponential is finite, and a product that makes up for that.

    The product takes that exponential and a sine or cosine, which may be small enough to bring the
    result back in range. It is 0 where either factor is, even beside an infinity or NaN.
    """
    limit = int(layout(x).bias * LN2)
    step = limit - _ONE_SIDED
    one = const(1, x.dtype)
    is_beyond = [x > limit, x > limit + step]
    first, second = (select(condition, math.exp(step), one) for condition in is_beyond)

    def product(growth: Expr, wave: Expr) -> Expr:
        zero = _sign_unless_nan(growth) * _sign_unless_nan(wave) * 0
        return select(growth.equals(0) | wave.equals(0), zero, wave * first * growth * second)

    return select(is_beyond[1], x - 2 * step, select(is_beyond[0], x - step, x)), product


def _exp(z: Expr) -> Expr:
    x, y = z.real, z.imag
    lowered, product = _deferred_growth(x)
    growth = apply("exp", lowered)
    # An angle that is not finite has no sine or cosine, which matters unless the length is 0.
    is_lost = ~_is_finite(y)
    lost = pair(select(x.equals(math.inf), x, y - y), y - y)
    lost = _select(x.equals(-math.inf), pair(0, with_sign_of(y, 0)), lost)
    found = pair(product(growth, apply("cos", y)), product(growth, apply("sin", y)))
    return _select(is_lost, lost, found)


def _expm1(z: Expr) -> Expr:
    x, y = z.real, z.imag
    half = apply("sin", y * 0.5)
    real = apply("expm1", x) * apply("cos", y) - 2 * half * half
    near = pair(real, apply("exp", x) * apply("sin", y))
    far = _exp(z)
    return _select((x > 1) & _is_finite(x) & _is_finite(y), pair(far.real - 1, far.imag), near)


def _hyperbolic(z: Expr, of_real: Callable[[Expr], Expr], of_imag: Callable[[Expr], Expr]) -> Expr:
    x, y = z.real, z.imag
    lowered, product = _deferred_growth(magnitude(x))
    signed = with_sign_of(x, lowered)
    real = product(of_real(signed), apply("cos", y))
    real = select(_is_infinite(x) & ~_is_finite(y), math.inf, real)
    return pair(real, product(of_imag(signed), apply("sin", y)))


def sinh(z: Expr) -> Expr:
    return _hyperbolic(z, exponentials.sinh, exponentials.cosh)


def cosh(z: Expr) -> Expr:
    w = _hyperbolic(z, exponentials.cosh, exponentials.sinh)
    return pair(w.real, select(z.real.equals(0) & ~_is_finite(z.imag), 0, w.imag))


def _tanh(z: Expr) -> Expr:
    """(sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), in which nothing cancels."""
    x, y = z.real, z.imag
    size = magnitude(x)
    held = with_sign_of(x, at_most(size, _ONE_SIDED))
    rise = exponentials.sinh(held)
    cosine = apply("cos", y)
    wave = apply("sin", y) * cosine
    divisor = rise * rise + cosine * cosine
    fade = apply("exp", -size)
    near = pair(rise * exponentials.cosh(held) / divisor, wave / divisor)
    far = pair(with_sign_of(x, 1), 4 * wave * fade * fade)
    result = _select((size > _ONE_SIDED) & _is_finite(y), far, near)
    result = _select(_is_infinite(x) & ~_is_finite(y), pair(far.real, with_sign_of(y, 0)), result)
    return pair(select(x.equals(0), x, result.real), select(y.equals(0), y, result.imag))


def _on_other_axis(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """sin from sinh, and so on. As these are odd, -i f(i z) is f with the parts exchanged."""

    def exchanged(z: Expr) -> Expr:
        w = function(pair(z.imag, z.real))
        return pair(w.imag, w.real)

    return exchanged


def _exact_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded sum, and its error."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def _exact_square(x: Expr) -> tuple[Expr, Expr]:
    """The rounded square, and its error, by Dekker's method. Not every target fuses an `fma`."""
    spread = x * (2.0 ** (layout(x).fraction_bits // 2 + 1) + 1)
    high = spread - (spread - x)
    low = x - high
    square = x * x
    return square, ((high * high - square) + 2 * high * low) + low * low


def _log(z: Expr, excess: Expr | None = None) -> Expr:
    """Of z, plus a real `excess` that is too small for its real part to hold.

    Near the unit circle the real part is tiny, so the squared length is kept to twice the digits.
    """
    w, of_power = _moderate(z)
    across, across_error = _exact_square(w.real)
    up, up_error = _exact_square(w.imag)
    square, error = _exact_sum(across, up)
    error = error + (across_error + up_error)
    if excess is not None:
        scaled = excess * of_power(lambda k: 2.0**k)
        error = error + scaled * (2 * w.real + scaled)
    doubled = apply("log", square) + select(square > 0, error / square, 0)
    real = 0.5 * doubled + of_power(lambda k: -k * LN2)
    real = select(_is_infinite(z.real) | _is_infinite(z.imag), math.inf, real)
    return pair(real, apply("atan2", z.imag, z.real))


def _log1p(z: Expr) -> Expr:
    real, excess = _exact_sum(const(1, z.real.dtype), z.real)
    return _log(pair(real, z.imag), excess)


def _roots_at_the_ends(z: Expr) -> tuple[Expr, Expr]:
    """Of 1 - z and 1 + z, with the sign of a zero kept."""
    return _sqrt(pair(1 - z.real, -z.imag)), _sqrt(pair(1 + z.real, z.imag))


def cos_asin(z: Expr) -> Expr:
    return _multiply(*_roots_at_the_ends(z))


def _is_far(z: Expr) -> Expr:
    """Whether 1 is as nothing beside z^2."""
    return _exceeds(z, 2.0 ** layout(z.real).fraction_bits)


def _height(z: Expr) -> Expr:
    """The size of the imaginary part of asin(z), which is that of acos(z)."""
    less, more = _roots_at_the_ends(z)
    near = apply("asinh", magnitude(less.real * more.imag - less.imag * more.real))
    far = apply("log", apply("hypot", z.real * 0.5, z.imag * 0.5)) + 2 * LN2
    return select(_is_far(z), far, near)


def _asin(z: Expr) -> Expr:
    x, y = z.real, z.imag
    run = select(_is_far(z), magnitude(y), cos_asin(z).real)
    return pair(select(x.equals(0), x, apply("atan2", x, run)), with_sign_of(y, _height(z)))


def _acos(z: Expr) -> Expr:
    x, y = z.real, z.imag
    less, more = _roots_at_the_ends(z)
    is_far = _is_far(z)
    angle = apply("atan2", select(is_far, magnitude(y), less.real), select(is_far, x, more.real))
    angle = select(x.equals(0), math.pi / 2, select(is_far, angle, angle + angle))
    return pair(angle, with_sign_of(-y, _height(z)))


def _acosh(z: Expr) -> Expr:
    return pair(_height(z), with_sign_of(z.imag, _acos(z).real))


def _atanh(z: Expr) -> Expr:
    x, y = magnitude(z.real), z.imag
    gap = 1 - x
    real = 0.25 * apply("log1p", 4 * x / (gap * gap + y * y))
    # Beside the pole, y^2 may underflow.
    is_at_pole = gap.equals(0) & (magnitude(y) < 2.0 ** -layout(x).fraction_bits)
    real = select(is_at_pole, 0.5 * (LN2 - apply("log", magnitude(y))), real)
    imag = 0.5 * apply("atan2", y + y, gap * (1 + x) - y * y)
    half = apply("hypot", x * 0.5, y * 0.5)
    far_real = select(_is_infinite(half), 0, x * 0.25 / half / half)
    is_lost = y.is_nan() | (x.is_nan() & _is_finite(y))
    far = pair(far_real, select(is_lost, math.nan, with_sign_of(y, math.pi / 2)))
    result = _select(_is_far(z), far, pair(real, imag))
    return pair(with_sign_of(z.real, select(x.equals(0), x, result.real)), result.imag)


def _multiply_infinities(z: Expr, w: Expr) -> Expr:
    """C's product, which is infinite if a factor is, where the plain one has two NaNs."""

    def is_infinite(v: Expr) -> Expr:
        return _is_infinite(v.real) | _is_infinite(v.imag)

    def direction(v: Expr) -> Expr:
        def of(x: Expr) -> Expr:
            unit = with_sign_of(x, _is_infinite(x).cast(x.dtype))
            return select(is_infinite(v) | x.is_nan(), unit, x)

        return pair(of(v.real), of(v.imag))

    plain = _multiply(z, w)
    is_lost = plain.real.is_nan() & plain.imag.is_nan() & (is_infinite(z) | is_infinite(w))
    return _select(is_lost, _times(_multiply(direction(z), direction(w)), math.inf), plain)


def _whole_power(z: Expr, n: Expr) -> Expr:
    """NumPy's repeated squaring. Nothing is built for the bits that a constant `n` lacks."""
    one = const(1, z.dtype)
    result: Expr = one
    square = z
    for bit in range(_MULTIPLIED_POWERS.bit_length()):
        if isinstance(n, Const):
            is_set: Expr = const(int(abs(n.value)) >> bit & 1, BOOL)
        else:
            shifted = apply("floor", magnitude(n) * 0.5**bit)
            is_set = apply("floor", shifted * 0.5) * 2 < shifted
        result = _select(is_set, _multiply(result, square), result)
        square = _multiply(square, square)
    result = _select(n < 0, _divide(one, result), result)
    for count, product in enumerate([z, _multiply(z, z), _multiply(z, _multiply(z, z))], 1):
        result = _select(n.equals(count), product, result)
    return result


def _power(z: Expr, w: Expr) -> Expr:
    n = w.real
    if isinstance(n, Const):
        is_small = n.value in range(1 - _MULTIPLIED_POWERS, _MULTIPLIED_POWERS)
        is_whole = w.imag.equals(0) & const(is_small, BOOL)
        n = n if is_small else const(0, n.dtype)
    else:
        is_whole = w.imag.equals(0) & apply("floor", n).equals(n)
        is_whole &= magnitude(n) < _MULTIPLIED_POWERS
    result = _select(is_whole, _whole_power(z, n), _exp(_multiply_infinities(w, _log(z))))
    of_zero = _select(w.real > 0, const(0, z.dtype), const(complex(math.nan, math.nan), z.dtype))
    return _select(_is_zero(w), const(1, z.dtype), _select(_is_zero(z), of_zero, result))


def _each_part(primitive: str) -> Callable[..., Expr]:
    return lambda *zs: pair(
        apply(primitive, *(z.real for z in zs)), apply(primitive, *(z.imag for z in zs))
    )


EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "add": _each_part("add"),
    "sub": _each_part("sub"),
    "neg": _each_part("neg"),
    "mul": _multiply,
    "div": _divide,
    "scale": lambda z, w: _select(_is_zero(z) | _is_zero(w), const(0, z.dtype), _multiply(z, w)),
    "eq": lambda z, w: z.real.equals(w.real) & z.imag.equals(w.imag),
    "lt": _is_less,
    "le": lambda z, w: _is_less(z, w, or_equal=True),
    "min": lambda z, w: _select(_has_nan(z) | _is_less(z, w, or_equal=True), z, w),
    "max": lambda z, w: _select(_has_nan(z) | _is_less(w, z, or_equal=True), z, w),
    "select": _select,
    "sparse": lambda condition, z: z,
    "sqrt": _sqrt,
    "pow": _power,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda z: _times(_log(z), math.log2(math.e)),
    "log10": lambda z: _times(_log(z), math.log10(math.e)),
    "sin": _on_other_axis(sinh),
    "cos": lambda z: cosh(pair(-z.imag, z.real)),
    "tan": _on_other_axis(_tanh),
    "tanh": _tanh,
    "asin": _asin,
    "acos": _acos,
    "atan": _on_other_axis(_atanh),
    "asinh": _on_other_axis(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}
"""Each primitive that takes complex operands, as primitives that take only their parts."""
