"""The ufuncs of NumPy and `scipy.special`, by name, and their methods."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import gorg
from gorg.graph.node import Node, as_node, last_sizes, refuse
from gorg.interop import special
from gorg.interop.layout import along
from gorg.ops.base import all_from_end, from_end
from gorg.ops.casting import is_exact, promote
from gorg.ops.elementwise import call, where
from gorg.types import dtypes

Row = Callable[..., Any]

_LOG_2 = math.log(2)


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
    "beta": special.beta,
    "betaln": special.betaln,
    "boxcox": special.boxcox,
    "entr": lambda x: where(x < 0, -math.inf, -gorg.xlogy(x, x)),
    "erfinv": lambda x: call("erfinv", x),
    "exp10": lambda x: 10**x,
    "expit": gorg.sigmoid,
    "exprel": special.exprel,
    "gamma": special.gamma,
    "gammaln": gorg.lgamma,
    "gammasgn": special.gamma_sign,
    "huber": special.huber,
    "kl_div": lambda x, y: special.rel_entr(x, y) - x + y,
    "log_expit": special.log_expit,
    "log_ndtr": special.log_ndtr,
    "loggamma": lambda x: where(x < 0, math.nan, gorg.lgamma(x)),
    "logit": special.logit,
    "ndtr": special.ndtr,
    "ndtri": special.ndtri,
    "psi": gorg.digamma,
    "rel_entr": special.rel_entr,
    "xlog1py": special.xlog1py,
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
