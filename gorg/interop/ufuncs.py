"""The ufuncs of NumPy and `scipy.special`, by name, and their methods.

Where a formula has branches, each gets operands at which it is finite. A first derivative would not
need that, but a second one does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import gorg
from gorg.graph.node import Node, as_node, last_sizes, refuse
from gorg.interop.layout import along
from gorg.ops.base import all_from_end, from_end
from gorg.ops.casting import is_exact, promote
from gorg.ops.elementwise import call, where
from gorg.types import dtypes

Row = Callable[..., Any]

_LOG_2, _LOG_2PI = math.log(2), math.log(2 * math.pi)
# Below this, `erfc` would underflow in f32, and so many terms of its series are enough for f64.
_FAR_TAIL, _TAIL_TERMS = -10, 14
# From this argument up, these terms of Stirling's series are enough for f64.
_LARGE = 10
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def _of_floats(function: Row) -> Row:
    """Its operands are nodes of a float dtype."""
    return lambda *operands: function(*promote(operands, dtypes.FLOAT))


def _cbrt(x: Node) -> Node:
    root = gorg.copysign(abs(x) ** (1 / 3), x)
    return where((x == 0) | gorg.isinf(x), root, root - (root - x / (root * root)) / 3)


def _fmod(x1: Any, x2: Any) -> Node:
    x, y = promote([x1, x2], dtypes.NUM)
    if not is_exact(x) and not is_exact(y):
        return where(gorg.signbit(x), -(-x % abs(y)), x % abs(y))
    rest = x % y
    return where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _skipping_nan(choose: Row) -> Row:
    def row(x1: Any, x2: Any) -> Node:
        x, y = promote([x1, x2], dtypes.ANY)
        return where(gorg.isnan(x), y, where(gorg.isnan(y), x, choose(x, y)))

    return row


def _logaddexp2(x: Node, y: Node) -> Node:
    gap = where(gorg.isinf(x) & (x == y), 0, where(x > y, y - x, x - y))
    return where(x > y, x, y) + gorg.log1p(2**gap) / _LOG_2


def _logit(p: Node) -> Node:
    return where(abs(p - 0.5) < 0.25, 2 * gorg.atanh(2 * p - 1), gorg.log(p / (1 - p)))


def _xlog1py(x: Node, y: Node) -> Node:
    return x * gorg.log1p(where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y))


def _ndtr(x: Node) -> Node:
    return gorg.erfc(x * -math.sqrt(0.5)) / 2


def _log_ndtr(x: Node) -> Node:
    is_far = x < _FAR_TAIL
    low, near = where(is_far, x, _FAR_TAIL), where(is_far, 0, x)
    ratio, series = -1 / (low * low), as_node(1.0)
    for k in range(_TAIL_TERMS, 0, -1):
        series = 1 + (2 * k - 1) * ratio * series
    far = gorg.log(series / -low) - (low * low + _LOG_2PI) / 2
    tail = _ndtr(where(near > 0, -near, near))
    return where(is_far, far, where(x > 0, gorg.log1p(-tail), gorg.log(where(x > 0, 1, tail))))


def _ndtri(p: Node) -> Node:
    """`2*p - 1` loses a tail's digits, so there Newton's method inverts `log_ndtr`."""
    tail = gorg.minimum(p, 1 - p)
    is_far = tail < 0.01
    target = gorg.log(where(is_far, tail, 0.01))
    x = -gorg.sqrt(-2 * target - gorg.log(-2 * target) - _LOG_2PI)
    for _ in range(3):
        found = _log_ndtr(x)
        x = x - (found - target) * gorg.exp(found + (x * x + _LOG_2PI) / 2)
    central = call("erfinv", where(is_far, 0, 2 * p - 1)) * math.sqrt(2)
    far = gorg.copysign(where(tail == 0, math.inf, x), p - 0.5)
    return where(is_far, far, central)


def _gamma_sign(x: Node) -> Node:
    below = where(x == gorg.floor(x), math.nan, 1 - 2 * (gorg.floor(x) % 2))
    return where(x >= 0, gorg.copysign(1, x), below)


def _stirling_rest(x: Node) -> Node:
    """`lgamma(x) - (x - 1/2)*log(x) + x - log(2*pi)/2`"""
    inverse, series = 1 / x, as_node(0.0)
    for term in reversed(_STIRLING):
        series = term + series * inverse * inverse
    return series * inverse


def _betaln(a: Node, b: Node) -> Node:
    """The leading terms of large `lgamma`s cancel, so there they are cancelled on paper."""
    low, high = where(a < b, a, b), where(a < b, b, a)
    is_large = (high >= _LARGE) & (a + b >= _LARGE) & gorg.isfinite(a + b)
    p, q = where(is_large, low, 1), where(is_large, high, _LARGE)
    total, big = p + q, where(p >= _LARGE, p, _LARGE)
    of_big = (big - 0.5) * gorg.log(big / total) + (_LOG_2PI - gorg.log(total)) / 2
    of_small = gorg.lgamma(p) + p - p * gorg.log(total)
    of_q = _stirling_rest(q) - _stirling_rest(total) - (q - 0.5) * gorg.log1p(p / q)
    large = where(p >= _LARGE, of_big + _stirling_rest(big), of_small) + of_q
    x, y = where(is_large, 1, a), where(is_large, 1, b)
    return where(is_large, large, gorg.lgamma(x) + gorg.lgamma(y) - gorg.lgamma(x + y))


def _beta(a: Node, b: Node) -> Node:
    sign = (
        _gamma_sign(a)
        * _gamma_sign(b)
        * where(gorg.isinf(gorg.lgamma(a + b)), 1, _gamma_sign(a + b))
    )
    return sign * gorg.exp(_betaln(a, b))


def _rel_entr(x: Node, y: Node) -> Node:
    edge = where(gorg.isnan(x) | gorg.isnan(y), math.nan, where((x == 0) & (y >= 0), 0, math.inf))
    return where((x > 0) & (y > 0), x * gorg.log(x / y), edge)


def _huber(delta: Node, r: Node) -> Node:
    inside = where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return where(delta < 0, math.inf, inside)


def _exprel(x: Node) -> Node:
    series = 1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5)))
    is_small = abs(x) < 1e-3
    return where(is_small, series, where(x == math.inf, x, gorg.expm1(x) / where(is_small, 1, x)))


def _boxcox(x: Node, power: Node) -> Node:
    log = gorg.log(x)
    edge = where(power == 0, log, gorg.expm1(power * log) / where(power == 0, 1, power))
    return where(gorg.isfinite(power * log), log * _exprel(power * log), edge)


# fmt: off
_SAME_NAME = [
    "add", "bitwise_and", "bitwise_or", "bitwise_xor", "ceil", "copysign", "cos", "cosh", "divide",
    "equal", "erf", "erfc", "exp", "expm1", "floor", "floor_divide", "greater", "greater_equal",
    "hypot", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log10", "log1p", "log2",
    "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul", "maximum",
    "minimum", "multiply", "negative", "nextafter", "not_equal", "positive", "reciprocal",
    "remainder", "sign", "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh",
    "trunc", "xlogy",
]
# fmt: on

_FLOAT_UFUNCS: dict[str, Row] = {
    "cbrt": _cbrt,
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "exp2": lambda x: 2**x,
    "fabs": gorg.abs,
    "float_power": gorg.pow,
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, where(x < 0, 0, gorg.sign(x))),
    "logaddexp2": _logaddexp2,
    "rad2deg": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "rint": gorg.round,
    # SciPy's.
    "beta": _beta,
    "betaln": _betaln,
    "boxcox": _boxcox,
    "entr": lambda x: where(x < 0, -math.inf, -gorg.xlogy(x, x)),
    "erfinv": lambda x: call("erfinv", x),
    "exp10": lambda x: 10**x,
    "expit": gorg.sigmoid,
    "exprel": _exprel,
    "gamma": lambda x: _gamma_sign(x) * gorg.exp(gorg.lgamma(x)),
    "gammaln": gorg.lgamma,
    "gammasgn": _gamma_sign,
    "huber": _huber,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "log_expit": lambda x: -gorg.softplus(-x),
    "log_ndtr": _log_ndtr,
    "loggamma": lambda x: where(x < 0, math.nan, gorg.lgamma(x)),
    "logit": _logit,
    "ndtr": _ndtr,
    "ndtri": _ndtri,
    "psi": gorg.digamma,
    "rel_entr": _rel_entr,
    "xlog1py": _xlog1py,
}

UFUNCS: dict[str, Row] = {
    **{name: getattr(gorg, name) for name in _SAME_NAME},
    **{name: _of_floats(function) for name, function in _FLOAT_UFUNCS.items()},
    "absolute": gorg.abs,
    "arccos": gorg.acos,
    "arccosh": gorg.acosh,
    "arcsin": gorg.asin,
    "arcsinh": gorg.asinh,
    "arctan": gorg.atan,
    "arctan2": gorg.atan2,
    "arctanh": gorg.atanh,
    "conjugate": gorg.conj,
    "divmod": lambda x1, x2: (gorg.floor_divide(x1, x2), gorg.remainder(x1, x2)),
    "fmax": _skipping_nan(gorg.maximum),
    "fmin": _skipping_nan(gorg.minimum),
    "fmod": _fmod,
    "invert": gorg.bitwise_invert,
    "left_shift": gorg.bitwise_left_shift,
    "matvec": lambda x1, x2: gorg.matmul(x1, as_node(x2)[..., None])[..., 0],
    "power": gorg.pow,
    "right_shift": gorg.bitwise_right_shift,
    "vecdot": gorg.vecdot,
    "vecmat": lambda x1, x2: gorg.matmul(as_node(x1)[..., None, :], x2)[..., 0, :],
}

_REDUCTIONS: dict[str, Row] = {
    "add": gorg.sum,
    "logaddexp": gorg.logsumexp,
    "logical_and": gorg.all,
    "logical_or": gorg.any,
    "maximum": gorg.max,
    "minimum": gorg.min,
    "multiply": gorg.prod,
}
_ACCUMULATIONS: dict[str, Row] = {
    "add": gorg.cumulative_sum,
    "multiply": gorg.cumulative_prod,
}


def _running(row: Row, x: Node, axis: int) -> Node:
    """`accumulate` for any function, as a loop."""
    axis = from_end(x, axis)
    if last_sizes(x, -axis)[0] == 0:
        return as_node(row(x, x))
    steps = gorg.moveaxis(x, axis, 0)
    x = steps.astype(row(steps[0], steps[0]).dtype)
    rest = gorg.scan(lambda total, element: (row(total, element),) * 2, x[0], x[1:])[1]
    return gorg.moveaxis(gorg.concat([x[:1], rest]), 0, axis)


def _reduce(name: str, row: Row) -> Row:
    def reduce(x: Node, axis: Any = 0, keepdims: bool = False) -> Node:
        if name in _REDUCTIONS:
            return as_node(_REDUCTIONS[name](x, axis, keepdims=keepdims))
        first, *others = all_from_end(x, range(x.ndim) if axis is None else axis) or (-1,)
        if others:
            refuse(f"reduce one axis of {x.type} at a time")
        last = along(_running(row, x, first), first, -1)
        return gorg.expand_dims(last, first) if keepdims else last

    return reduce


def _accumulate(name: str, row: Row) -> Row:
    function = _ACCUMULATIONS.get(name) or functools.partial(_running, row)
    return lambda x, axis=0: function(x, axis)


def _outer(name: str, row: Row) -> Row:
    return lambda x1, x2: row(gorg.expand_dims(x1, range(-as_node(x2).ndim, 0)), x2)


METHODS: dict[str, Callable[[str, Row], Row]] = {
    "accumulate": _accumulate,
    "outer": _outer,
    "reduce": _reduce,
}
