"""Special functions, of float nodes. Their rows are in `frontend/numpy/ufuncs.py`.

Where a formula has branches, each gets operands at which it is finite. A first derivative would not
need that, but a second one does. And a series or fraction takes over well before the plain formula
loses digits, since each derivative of that loses more.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gorg.graph.node import Node, as_node, like
from gorg.ops import namespace as xp
from gorg.ops.elementwise.casting import as_float, widened
from gorg.ops.elementwise.table import call, where
from gorg.ops.indexing.gathering import gather
from gorg.types import dtypes

_LOG_2PI = math.log(2 * math.pi)
# Beyond this many deviations, so many levels of a continued fraction are enough for f64.
_FAR_TAIL = 4
_TAIL_LEVELS = 16
# From this argument up, these terms of Stirling's series are enough for f64.
_LARGE = 10
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
# Up to the last that f32 can hold. f64 holds none exactly after 22!.
_FACTORIALS = [float(math.factorial(n)) for n in range(35)]
# Taylor's series, with the terms that f64 needs for an angle up to 1, and for exprel up to 1/2.
_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]
_EXPREL = [1 / math.factorial(k + 1) for k in range(16)]


def _polynomial(x: Node, terms: Sequence[float]) -> Node:
    """Horner's rule, constant term first."""
    result: Any = terms[-1]
    for term in reversed(terms[:-1]):
        result = term + x * result
    return as_node(result)


def _snapped(estimate: Node, is_known: Node, exact: Node) -> Node:
    """`exact` where that is known, with the derivatives of `estimate` everywhere.

    The two are within a factor of 2 of each other, so neither subtraction rounds.
    """
    error = where(is_known & xp.isfinite(estimate), estimate - exact, 0)
    result: Node = estimate - xp.stop_gradient(error)
    return result


def _is_whole(x: Node) -> Node:
    result: Node = (x == xp.floor(x)) & xp.isfinite(x)
    return result


def sinc(x: Any) -> Node:
    x = as_float(x)
    angle = math.pi * widened(x)
    is_small = abs(angle) < 1
    small = where(is_small, angle, 0)
    large = where(is_small, 1, angle)
    return where(is_small, _polynomial(small * small, _SINC), xp.sin(large) / large).astype(x.dtype)


def logit(p: Node) -> Node:
    return where(abs(p - 0.5) < 0.25, 2 * xp.atanh(2 * p - 1), xp.log(p / (1 - p)))


def log_expit(x: Node) -> Node:
    """Below 0, the slope of `softplus(-x)` would round to 1, and lose its own derivative."""
    return where(x < 0, x, 0) - xp.softplus(where(x < 0, x, -x))


def xlog1py(x: Node, y: Node) -> Node:
    return x * xp.log1p(where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y))


def ndtr(x: Node) -> Node:
    return xp.erfc(x * -math.sqrt(0.5)) / 2


def log_ndtr(x: Node) -> Node:
    """Far below 0, the density is divided out on paper, which leaves Laplace's fraction."""
    is_far = x < -_FAR_TAIL
    depth = where(is_far, -x, _FAR_TAIL)
    near = where(is_far, 0, x)
    square = depth * depth
    fraction: Any = 0.0
    for k in range(_TAIL_LEVELS, 0, -1):
        fraction = 2 * k * (2 * k - 1) / (square + (4 * k + 1) - fraction)
    far = -0.5 * depth * depth - (xp.log(depth + (1 - fraction) / depth) + _LOG_2PI / 2)
    tail = ndtr(where(near > 0, -near, near))
    return where(is_far, far, where(x > 0, xp.log1p(-tail), xp.log(where(x > 0, 1, tail))))


def ndtri(p: Node) -> Node:
    return call("ndtri", p)


def gamma_sign(x: Node) -> Node:
    below = where(x == xp.floor(x), math.nan, 1 - 2 * (xp.floor(x) % 2))
    return where(x >= 0, xp.copysign(1, x), below)


def _tabled_gamma(x: Node) -> tuple[Node, Node]:
    """Whether the table of factorials has `gamma(x)`, and if so its value."""
    is_known = _is_whole(x) & (x >= 1) & (x <= len(_FACTORIALS))
    position = where(is_known, x - 1, 0).astype(dtypes.I64)
    return is_known, gather(xp.asarray(_FACTORIALS, x.dtype), position)


def gamma(x: Node) -> Node:
    return _snapped(gamma_sign(x) * xp.exp(xp.lgamma(x)), *_tabled_gamma(x))


def _stirling_rest(x: Node) -> Node:
    """`lgamma(x) - (x - 1/2)*log(x) + x - log(2*pi)/2`"""
    inverse = 1 / x
    return _polynomial(inverse * inverse, _STIRLING) * inverse


def _log_beta(low: Node, high: Node) -> Node:
    """The leading terms of large `lgamma`s cancel, so there they are cancelled on paper."""
    is_large = (high >= _LARGE) & (low + high >= _LARGE) & xp.isfinite(low + high)
    p = where(is_large, low, 1)
    q = where(is_large, high, _LARGE)
    total = p + q
    big = where(p >= _LARGE, p, _LARGE)
    of_big = (big - 0.5) * xp.log(big / total) + (_LOG_2PI - xp.log(total)) / 2
    of_small = xp.lgamma(p) + p - p * xp.log(total)
    of_q = _stirling_rest(q) - _stirling_rest(total) - (q - 0.5) * xp.log1p(p / q)
    large = where(p >= _LARGE, of_big + _stirling_rest(big), of_small) + of_q
    x = where(is_large, 1, low)
    y = where(is_large, 1, high)
    return where(is_large, large, xp.lgamma(x) + xp.lgamma(y) - xp.lgamma(x + y))


def _is_pole(x: Node) -> Node:
    """SciPy counts `-inf` as one."""
    result: Node = (x == xp.floor(x)) & (x <= 0)
    return result


def _without_poles(a: Node, b: Node) -> tuple[Node, Node, Node]:
    """A sign, and two operands in order, whose beta function times that is `beta(a, b)`.

    Where the poles of `gamma(a)` and `gamma(a + b)` cancel, it is `(-1)**b * beta(1 - a - b, b)`.
    """
    low = where(a < b, a, b)
    high = where(a < b, b, a)
    cancels = _is_whole(low) & _is_whole(high) & (high > 0) & (low + high <= 0)
    sign = where(cancels, 1 - 2 * xp.stop_gradient(high % 2), 1)
    low = where(cancels, 1 - low - high, low)
    return sign, where(low < high, low, high), where(low < high, high, low)


def _ordered_betaln(low: Node, high: Node) -> Node:
    is_limit = (high == math.inf) & xp.isfinite(low)
    result = where(is_limit, -high * xp.sign(low), _log_beta(low, where(is_limit, 1, high)))
    return where(_is_pole(low) | _is_pole(high), math.inf, result)


def betaln(a: Node, b: Node) -> Node:
    return _ordered_betaln(*_without_poles(a, b)[1:])


def beta(a: Node, b: Node) -> Node:
    sign, low, high = _without_poles(a, b)
    total = low + high
    of_signs = gamma_sign(low) * gamma_sign(high) * where(_is_pole(total), 1, gamma_sign(total))
    # An infinity has no true sign here. SciPy's is `(-1)**b` where both operands are poles.
    at_pole = where(_is_whole(low) & _is_pole(high) & (b % 2 == 1), -1, like(a, 1))
    of_signs = where(_is_pole(low) | _is_pole(high), at_pole, of_signs)
    estimate = of_signs * xp.exp(_ordered_betaln(low, high))
    has_low, of_low = _tabled_gamma(low)
    has_high, of_high = _tabled_gamma(high)
    has_total, of_total = _tabled_gamma(total)
    estimate = _snapped(estimate, has_low & has_high & has_total, of_low * of_high / of_total)
    return sign * _snapped(estimate, (a == 1) | (b == 1), sign / (a * b))


def rel_entr(x: Node, y: Node) -> Node:
    edge = where(xp.isnan(x) | xp.isnan(y), math.nan, where((x == 0) & (y >= 0), like(x), math.inf))
    return where((x > 0) & (y > 0), x * xp.log(x / y), edge)


def huber(delta: Node, r: Node) -> Node:
    inside = where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return where(delta < 0, math.inf, inside)


def exprel(x: Node) -> Node:
    is_small = abs(x) < 0.5
    small = where(is_small, x, 0)
    large = where(is_small, 1, x)
    quotient = where(x == math.inf, x, xp.expm1(large) / large)
    return where(is_small, _polynomial(small, _EXPREL), quotient)


def boxcox(x: Node, power: Node) -> Node:
    log = xp.log(x)
    edge = where(power == 0, log, xp.expm1(power * log) / where(power == 0, 1, power))
    return where(xp.isfinite(power * log), log * exprel(power * log), edge)
