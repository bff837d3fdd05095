"""Plain NumPy for the scalar functions that NumPy lacks, as the `do` of their rows.

Each works in a wider type and rounds once, and none shares a method with gorg.ir.
"""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable
from math import factorial
from typing import Any

import numpy as np

from gorg.types.dtypes import BITS, COMPLEX, FLOAT

_PI = 4 * np.arctan(np.longdouble(1))
_START = 40  # From here on, the asymptotic series below are good to the last bit.
_DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)  # The sum of these.
_BERNOULLI = {
    2: (1, 6), 4: (-1, 30), 6: (1, 42), 8: (-1, 30), 10: (5, 66), 12: (-691, 2730), 14: (7, 6),
    16: (-3617, 510), 18: (43867, 798), 20: (-174611, 330),
}  # fmt: skip


def widened(function: Callable[..., Any], dtype: Any = np.longdouble) -> Callable[..., Any]:
    """`function` computed in `dtype`, or pairs of it, and rounded to its first operand's dtype."""

    def rounded(*operands: np.ndarray) -> Any:
        wide = np.result_type(dtype, 1j) if operands[0].dtype in COMPLEX else dtype
        return np.asarray(function(*(x.astype(wide) for x in operands))).astype(operands[0].dtype)

    return rounded


def power(x: np.ndarray, y: np.ndarray) -> Any:
    if x.dtype in COMPLEX:
        return np.power(x, y)
    if x.dtype in FLOAT:
        # `np.power` takes a lone 0.5 for a square root, which differs at -0.0 and -inf.
        return np.float_power(x, y).astype(x.dtype)
    unit = np.abs(x) == 1
    return np.where((y < 0) & ~unit, 0, np.power(x, np.where(y < 0, y & 1, y))).astype(x.dtype)


def unscale(g: np.ndarray, x: np.ndarray) -> Any:
    return np.where((g == 0) | np.isinf(x), 0, g / x)


def reciprocal(x: np.ndarray) -> Any:
    return np.where(x == 0, 0, np.reciprocal(x)) if x.dtype in BITS else np.reciprocal(x)


def _pair(real: Any, imag: Any) -> Any:
    """`real + 1j * imag` would multiply an infinity by 0."""
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, 1j))
    result.real = real
    result.imag = imag
    return result


def from_parts(x: np.ndarray, y: np.ndarray) -> Any:
    return _pair(x.real, y.real) if x.dtype in COMPLEX else np.broadcast_arrays(x, y)[0]


def _cos_asin(x: np.ndarray) -> Any:
    if not np.iscomplexobj(x):
        return np.sqrt((1 - x) * (1 + x))
    return np.sqrt(_pair(1 - x.real, -x.imag)) * np.sqrt(_pair(1 + x.real, x.imag))


def _cosh_asinh(x: np.ndarray) -> Any:
    return _cos_asin(_pair(-x.imag, x.real)) if np.iscomplexobj(x) else np.hypot(x, 1)


def _complex_log1p(z: np.ndarray) -> Any:
    x, y = z.real, z.imag
    near = np.log1p(x * (2 + x) + y * y) / 2
    return _pair(np.where(np.abs(z) < 0.5, near, np.log(np.hypot(1 + x, y))), np.arctan2(y, 1 + x))


def log1p(x: np.ndarray) -> Any:
    """NumPy's complex one rounds `1 + x`, and so loses a small `x`."""
    return widened(_complex_log1p)(x) if x.dtype in COMPLEX else np.log1p(x)


def sign(x: np.ndarray) -> Any:
    """NumPy's complex one takes a length that overflows for an infinite part."""
    return widened(np.sign)(x) if x.dtype in COMPLEX else np.sign(x)


def expm1(x: np.ndarray) -> Any:
    """NumPy's complex one overflows with `exp(x.real)`, though the result may not."""
    if x.dtype not in COMPLEX:
        return np.expm1(x)
    return np.where(np.isfinite(x) & (x.real > 1), np.exp(x) - 1, np.expm1(x))


def _each(function: Callable[[float], float]) -> Callable[..., Any]:
    return widened(np.frompyfunc(function, 1, 1), np.float64)


def _erfinv(x: float) -> float:
    size = abs(x)
    if not size < 1:
        return x * math.inf if size == 1 else math.nan
    y = -statistics.NormalDist().inv_cdf((1 - size) / 2) / math.sqrt(2)
    # A step of Newton's method restores what `1 - size` rounded away.
    excess = math.erf(y) - size if size < 0.5 else (1 - size) - math.erfc(y)
    return math.copysign(y - excess * math.exp(y * y) * (math.sqrt(math.pi) / 2), x)


def _ndtri(p: float) -> float:
    if not 0 < p < 1:
        return (2 * p - 1) * math.inf if p in (0, 1) else math.nan
    if 0.25 < p < 0.75:
        return math.sqrt(2) * _erfinv(2 * p - 1)
    return statistics.NormalDist().inv_cdf(p)


def _lgamma(x: np.ndarray) -> Any:
    # `math.lgamma` loses the bits of results near 1 and 2. Here every term is a difference from
    # its value at one of those zeros, in Stirling's series and in the recurrence that leads to it.
    y = np.abs(x)
    offset = np.where(y < 0.5, y, np.where(y < 1.5, y - 1, y - 2))
    growth = np.log1p(offset / _START)
    total = (_START - 0.5) * growth + offset * (np.log(_START + offset) - 1)
    for n, (above, below) in _BERNOULLI.items():
        total += np.expm1((1 - n) * growth) * above / float(below * n * (n - 1) * _START ** (n - 1))
    total -= sum(np.log1p(offset / k) for k in range(2, _START))
    total -= np.where(y < 1.5, np.log1p(offset), 0) + np.where(y < 0.5, np.log(y), 0)
    sine = np.abs(np.sin(_PI * (x - np.rint(x))))
    total = np.where(x < 0, np.log(_PI / sine) - np.log(y) - total, total)
    return np.where(np.isinf(x) | ((x <= 0) & (sine == 0)), np.inf, total + 0)


def _digamma_near_its_root(x: np.ndarray) -> Any:
    # As for lgamma, every term is a difference from its value at the zero.
    offset = (x - _DIGAMMA_ROOT[0]) - _DIGAMMA_ROOT[1]
    root = np.longdouble(_DIGAMMA_ROOT[0]) + _DIGAMMA_ROOT[1]
    far = root + _START
    growth = np.log1p(offset / far)
    total = growth - np.expm1(-growth) / (2 * far)
    for n, (above, below) in _BERNOULLI.items():
        total -= np.expm1(-n * growth) * above / (below * n * far**n)
    return total + sum(offset / ((x + k) * (root + k)) for k in range(_START))


def _power(x: np.ndarray, exponent: int) -> Any:
    return math.prod([x] * exponent)  # Many times faster than `**` in extended precision.


def _right_of_the_poles(order: int, x: np.ndarray) -> Any:
    inverse = 1 / (x + _START)
    series = inverse * (factorial(order) / 2)
    for n, (above, below) in _BERNOULLI.items():
        series += _power(inverse, n) * (above * factorial(n + order - 1) / (below * factorial(n)))
    total = _power(inverse, order) * (series + factorial(order - 1)) if order else series
    steps = (1 / (x + k if k else x) for k in reversed(range(_START)))
    total += sum(_power(step, order + 1) for step in steps) * factorial(order)
    if order == 0:
        return np.where((x > 1) & (x < 2), _digamma_near_its_root(x), -np.log(inverse) - total)
    return total if order % 2 else -total


def _periodic_part(order: int, r: np.ndarray) -> Any:
    """f(x) - (-1)^n f(1 - x), for the nth derivative f of digamma, and x = r + any integer."""
    f = functools.partial(_right_of_the_poles, order)
    sign = (-1) ** order
    near = np.abs(r)
    # The terms of the two nearest poles are taken apart, since they cancel midway for even n.
    excess = np.expm1(-(order + 1) * np.log1p((1 - 2 * near) / near))
    poles = (excess if sign > 0 else excess + 2) * factorial(order) / _power(near, order + 1)
    return np.where(r > 0, 1, -sign) * (poles + f(1 + near) - sign * f(2 - near))


def _polygamma(order: int, x: np.ndarray) -> Any:
    value = np.asarray(_right_of_the_poles(order, np.where(x < 0, 1 - x, x)))
    r = np.where(np.isinf(x), 0, x - np.rint(x))[x < 0]
    reflected = _periodic_part(order, r) + (-1) ** order * value[x < 0]
    value[x < 0] = np.where(r == 0, np.inf if order % 2 else np.nan, reflected)
    return value


def polygamma(order: int) -> Callable[..., Any]:
    """Order 0 is digamma."""
    return widened(functools.partial(_polygamma, order))


cos_asin = widened(_cos_asin)
cosh_asinh = widened(_cosh_asinh)
cbrt = widened(np.cbrt)
erf = _each(math.erf)
erfc = _each(math.erfc)
erfinv = _each(_erfinv)
lgamma = widened(_lgamma)
log10 = widened(np.log10, np.float64)  # With AVX-512, NumPy's f32 one misses whole results.
logaddexp = widened(np.logaddexp)
ndtri = _each(_ndtri)
sigmoid = widened(lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))), np.float64)
softplus = widened(lambda x: np.logaddexp(x, 0))
xlogy = widened(lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)))
