"""Powers of floats, with C's special cases. A power that a float can hold comes out exactly.

Not every target fuses an `fma`. So a product that must be exact has factors of few bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from gorg.ir.expr import Const, Expr, apply, const, select
from gorg.ir.maths import coefficients, exponentials, logarithms
from gorg.ir.maths.floats import (
    LN2,
    at_least,
    at_most,
    fitted,
    fma,
    layout,
    leading_bits,
    magnitude,
    nearest_multiple,
    polynomial,
    with_sign_of,
)
from gorg.ir.maths.slow_paths import rarely
from gorg.types.dtypes import F32, F64

T = TypeVar("T")
_Sum: TypeAlias = tuple[Expr, Expr]
"""A number as a large term and a small one, which together have more bits than an f64."""

_HALF = 26  # The product of two f64s of so many bits is exact.
# Beyond this exponent, f64's products can be more instructions than a logarithm and an exponential.
_MOST_MULTIPLIED = 128
# (1 - u)^(-1/3) = 1 + u P(u)
_CBRT_SERIES = {
    32: (1 / 3, 2 / 9, 14 / 81, 35 / 243),
    64: (1 / 3, 2 / 9, 14 / 81, 35 / 243, 91 / 729),
}


def power(x: Expr, y: Expr) -> Expr:
    return _narrow_power(x, y) if x.dtype == F32 else _wide_power(x, y)


def is_multiplied(exponent: float) -> bool:
    return 0 < abs(exponent) <= _MOST_MULTIPLIED and (2 * exponent).is_integer()


def by_squaring(x: T, count: int, multiply: Callable[[T, T], T]) -> T:
    """The product of `count` factors x. Two such powers share their leading steps."""
    result = x
    for bit in f"{count:b}"[1:]:
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, x)
    return result


def cbrt(x: Expr) -> Expr:
    """For every backend: 2^q times the root of a = |x| / 8^q, from an estimate and a series."""
    form = layout(x)
    size = magnitude(x)
    minus_k, m = logarithms.normalised(size)
    q, exponent = nearest_multiple(minus_k, -3, offset=form.bias)
    a = m * polynomial(fma(q, 3, minus_k), (1, -0.75, 0.25))  # That is 2^-j, for j of -1, 0 or 1.
    estimate = leading_bits(fitted(a, coefficients.CBRT), (form.fraction_bits + 1) // 3)
    u = fma(estimate * estimate, -estimate, a) / a
    result = fma(estimate * u, fitted(u, _CBRT_SERIES), estimate) * form.power_of_two(exponent)
    return select(_is_positive_and_finite(size), with_sign_of(x, result), x)


def root(x: Expr) -> Expr:
    """x^(1/2), which unlike a square root is positive at -0 and -inf."""
    return apply("sqrt", select(x.equals(-math.inf), math.inf, x + 0))


def multiplied_power(x: Expr, y: Expr) -> Expr:
    """For a constant exponent that `is_multiplied`."""
    assert isinstance(y, Const)
    exponent = float(y.value)
    if exponent == 0.5:
        return root(x)
    if exponent == -1:
        return 1 / x
    if x.dtype == F32:
        return _plain_power(x.cast(F64), exponent).cast(F32)
    if exponent == -0.5:
        return 1 / root(x)
    count = int(abs(exponent))
    if count > 2:
        base: _Sum = x, const(0, F64)
        large, small = by_squaring(base, count, _multiply)
        result = large + small
    else:
        result = by_squaring(x, count, Expr.__mul__)
    if count != abs(exponent):
        result = result * apply("sqrt", x)
    # Within these limits, no term overflows or underflows.
    limit = 2.0 ** (900 / abs(exponent))
    size = magnitude(x)
    is_between = (size > 0) & (size < math.inf)
    extreme = rarely(is_between, apply("pow", x, exponent), _plain_power(x, exponent))
    is_extreme = (size < 1 / limit) | (size > limit)
    return rarely(is_extreme, extreme, 1 / result if exponent < 0 else result)


def _plain_power(x: Expr, exponent: float) -> Expr:
    """Its error grows with the exponent."""
    if not exponent.is_integer():
        return _plain_power(root(x), 2 * exponent)
    return by_squaring(1 / x if exponent < 0 else x, int(abs(exponent)), Expr.__mul__)


def _shortened(x: _Sum) -> _Sum:
    """The same number, with a large term of `_HALF` bits."""
    large, small = x
    head = leading_bits(large, _HALF)
    return head, large - head if isinstance(small, Const) else (large - head) + small


def _multiply(x: _Sum, y: _Sum) -> _Sum:
    a, b = _shortened(x)
    c, d = _shortened(y)
    return a * c, b * fma(a, 2, b) if x is y else fma(a, d, b * (c + d))


def _narrow_power(x: Expr, y: Expr) -> Expr:
    """An f64 has the bits to spare that the logarithm of an f32 needs, and the range too."""
    minus_k, m = logarithms.normalised(magnitude(x).cast(F64), may_be_subnormal=False)
    s = (m - 1) / (m + 1)
    terms = [c / LN2 for c in (2, 2 / 3, *coefficients.ATANH_TAIL[32])]
    log2 = fma(s, polynomial(s * s, terms), -minus_k)
    t = y.cast(F64) * log2
    form = layout(t)
    reach = 2 * layout(x).bias
    t = at_least(at_most(t, reach), -reach)
    k, exponent = nearest_multiple(t, 1, offset=form.bias)
    result = (exponentials.reduced_exp2(t - k, 32) * form.power_of_two(exponent)).cast(F32)
    is_plain = _is_positive_and_finite(x) & (magnitude(y) < math.inf)
    return rarely(~is_plain, _with_special_cases(x, y, result), result)


def _wide_power(x: Expr, y: Expr) -> Expr:
    form = layout(x)
    log, log_rest = _log(magnitude(x))
    head = leading_bits(y, _HALF)
    large = head * log
    small = fma(y, log_rest, (y - head) * log)

    high, low = form.ln2_parts
    k, exponent = nearest_multiple(large, LN2, offset=2 * form.bias)
    exact = fma(k, -high, large)
    rest = fma(k, -low, small)
    r = exact + rest
    leading = 1 + exact
    lost = ((1 - leading) + exact) + rest
    growth = leading + fma(r * r, fitted(r, coefficients.EXPM1), lost)

    limit = (form.bias - 2) * LN2
    scaled = exponentials.times_power_of_two(growth, exponent)
    beyond = select(large > 0, math.inf, const(0, F64))
    extreme = select(magnitude(large) > 1.5 * limit, beyond, scaled)
    is_plain = _is_positive_and_finite(x) & (magnitude(large) < limit)
    result = growth * form.power_of_two(exponent - form.bias)
    return rarely(~is_plain, _with_special_cases(x, y, extreme), result)


def _log(x: Expr) -> _Sum:
    """To about 63 bits, with `_HALF` in the large term. Its product with y can be near 2^10."""
    minus_k, m = logarithms.normalised(x)
    # log(m) = 2 atanh(s + e). This s has so few bits that the first two terms of its series, but
    # for the end of the constant 2/3, are exact.
    f = m - 1
    inverse = 1 / (m + 1)
    s = leading_bits(f * inverse, 13)
    head = leading_bits(f, 40)
    e = fma(-s, f - head, fma(-s, head, fma(s, -2, f))) * inverse
    cube = s * s * s
    two_thirds = 10923 / 2**14
    whole = s + e
    square = whole * whole
    high, low = layout(x).ln2_parts
    rest = fma(cube, -1 / (3 * 2**14), minus_k * -low)
    rest = fma(e, fma(fma(s, whole + s, square), 2 / 3, 2), rest)
    rest = fma(square * square * whole, fitted(square, coefficients.ATANH_TAIL), rest)

    def add_exact_terms(total: Expr) -> Expr:
        return fma(cube, two_thirds, fma(s, 2, total))

    octaves = minus_k * -high
    large = leading_bits(add_exact_terms(octaves) + rest, _HALF)
    return large, add_exact_terms(octaves - large) + rest


def _is_positive_and_finite(x: Expr) -> Expr:
    return (x > 0) & (x < math.inf)


def _with_special_cases(x: Expr, y: Expr, result: Expr) -> Expr:
    """Complete a power of |x| that is right where x is finite and not 0, and y is finite."""
    size = magnitude(x)
    limit = select((size > 1) ^ (y < 0), math.inf, const(0, x.dtype))
    is_limit = ~_is_positive_and_finite(size) | magnitude(y).equals(math.inf)
    result = select(is_limit, limit, result)
    is_whole = _is_whole(y)
    is_odd = is_whole & ~_is_whole(y * 0.5)
    result = select(is_odd, with_sign_of(x, result), result)
    is_undefined = x.is_nan() | y.is_nan() | ((x < 0) & ~is_limit & ~is_whole)
    is_one = y.equals(0) | x.equals(1) | (size.equals(1) & magnitude(y).equals(math.inf))
    return select(is_one, 1, select(is_undefined, math.nan, result))


def _is_whole(y: Expr) -> Expr:
    whole = 2.0 ** layout(y).fraction_bits  # Floats from this one up are 1 apart.
    size = at_most(magnitude(y), whole)
    return ((size + whole) - whole).equals(size)
