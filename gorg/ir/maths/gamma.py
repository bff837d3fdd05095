"""The logarithm of the gamma function, and its derivatives.

Negative arguments are reflected. The two terms of a reflection cancel near the zeros between the
poles, so the error there goes with the size of the terms and not of the result.
"""

from __future__ import annotations

import functools
import itertools
import math
from fractions import Fraction

import numpy as np

from gorg.ir.expr import Expr, apply, const, select
from gorg.ir.maths import coefficients, logarithms
from gorg.ir.maths.floats import fitted, fma, layout, magnitude, polynomial
from gorg.ir.maths.slow_paths import rarely
from gorg.ir.maths.trigonometry import sinc_product

MAX_POLYGAMMA = 20  # Not far above this order, the coefficients overflow f32.

_ASYMPTOTIC = 8  # Where the fitted quotients hand over to the series in 1 / x.
_DIGAMMA_ROOT = 1.4616321449683622
_DIGAMMA_ROOT_REMAINDER = 9.549995429965697e-17


def lgamma(x: Expr) -> Expr:
    """log |gamma(x)|. The zeros at 1 and 2 are factors, so results near them keep their bits."""
    size = magnitude(x)
    is_small = size < 0.5  # Then this is lgamma(size + 1), until the last line.
    y = select(is_small, size + 1, size)
    zeros = (size - 1) * select(is_small, size, size - 2)
    near = zeros * fitted(y, coefficients.LGAMMA) / fitted(y, coefficients.LGAMMA_DIVISOR)

    inverse = 1 / size
    series = fitted(inverse * inverse, coefficients.STIRLING)
    rest = fma(inverse, series, (math.log(2 * math.pi) - 1) / 2)
    far = fma(size - 0.5, logarithms.log(size) - 1, rest)
    value = select(size < _ASYMPTOTIC, near, far)

    # gamma(-a) gamma(a) = -pi / (a sin(pi a)), and gamma(a) = gamma(a + 1) / a.
    sine = magnitude(sinc_product(_from_nearest_integer(x)))
    divisor = select(is_small, select(x < 0, sine, size), sine * size)
    result = (0 - logarithms.log(divisor)) + select(x < 0, -value, value)
    return rarely(x < 0.5, select(divisor > 0, result, math.inf), value + 0)


def digamma(x: Expr) -> Expr:
    """For every backend. The positive zero is a factor, as are lgamma's."""
    y = select(x < 0, 1 - x, x)
    root = float(np.array(_DIGAMMA_ROOT, x.dtype))
    zero = (y - root) - ((_DIGAMMA_ROOT - root) + _DIGAMMA_ROOT_REMAINDER)
    near = zero * fitted(y, coefficients.DIGAMMA) / fitted(y, coefficients.DIGAMMA_DIVISOR) / y

    inverse = 1 / y
    series = fma(inverse, fitted(inverse * inverse, coefficients.DIGAMMA_TAIL), -0.5)
    far = fma(inverse, series, apply("log", y))
    return _reflected(0, x, select(y < _ASYMPTOTIC, near, far))


def polygamma(order: int, x: Expr) -> Expr:
    """A derivative of digamma, for every backend: -(-1)^n n! times the sum of (x + k)^-(n + 1).

    The first terms are added up, and the Euler-Maclaurin formula gives the rest.
    """
    y = select(x < 0, 1 - x, x)
    count, series = _euler_maclaurin(order, layout(x).fraction_bits)
    inverse = 1 / (y + count)
    rest = fma(inverse, polynomial(inverse * inverse, series), math.factorial(order) / 2)
    total = _times_power(fma(inverse, rest, math.factorial(order - 1)), inverse, order)
    for k in reversed(range(count)):
        term = 1 / (y + k if k else y)
        total = total + _times_power(const(math.factorial(order), x.dtype), term, order + 1)
    return _reflected(order, x, total if order % 2 else -total)


def _times_power(factor: Expr, x: Expr, exponent: int) -> Expr:
    """factor x^exponent, in two halves so that a large factor hides no underflow."""

    def power(n: int) -> Expr:
        return x if n == 1 else power(n // 2) * power(n - n // 2)

    half = exponent // 2
    return (factor * power(half) if half else factor) * power(exponent - half)


@functools.cache
def _euler_maclaurin(order: int, bits: int) -> tuple[int, list[float]]:
    """How many terms to add up first, and the coefficients of the series for the rest."""
    length = bits // 6 + order // 2
    *series, omitted = (
        float(_bernoulli(2 * k) * math.factorial(2 * k + order - 1) / math.factorial(2 * k))
        for k in range(1, length + 2)
    )

    def worst_error(count: int) -> float:
        y = np.geomspace(0.01, 100, 100)
        least = math.factorial(order - 1) * y**-order * (1 + order / (2 * y))
        return float(np.max(abs(omitted) * (y + count) ** -(2 * length + 2 + order) / least))

    return next(n for n in itertools.count(1) if worst_error(n) < 2.0 ** -(bits + 1)), series


@functools.cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction())
    return -earlier / (n + 1) if n else Fraction(1)


def _reflected(order: int, x: Expr, value: Expr) -> Expr:
    """Complete a derivative of digamma whose `value` was taken at 1 - x for negative x."""
    r = _from_nearest_integer(x)
    c = math.pi * sinc_product(0.5 - magnitude(r)) / sinc_product(r)  # pi cot(pi x)
    # As c' = -(pi^2 + c^2), each derivative of c is a polynomial in c, either even or odd.
    terms = np.polynomial.Polynomial([0.0, 1.0])
    for _ in range(order):
        terms = terms.deriv() * np.polynomial.Polynomial([-(math.pi**2), 0, -1])
    if order % 2:
        negative = -value - polynomial(c * c, terms.coef[::2].tolist())
    else:
        periodic = c * polynomial(c * c, terms.coef[1::2].tolist()) if order else c
        negative = select(r.equals(0), math.nan, value - periodic)  # The two sides disagree.
    return rarely(x < 0, negative, value)


def _from_nearest_integer(x: Expr) -> Expr:
    """x - round(x), exactly, for negative x. -inf counts as an integer."""
    whole = 2.0 ** layout(x).fraction_bits  # Floats from this one up are 1 apart.
    return select(x > -whole, x - ((x - whole) + whole), 0)
