"""The ufuncs of NumPy and `scipy.special`, by name, and their methods."""

from __future__ import annotations

import functools
import math
from typing import Any

from gorg.frontend.numpy import Row, elementwise
from gorg.frontend.numpy.layout import along
from gorg.frontend.scipy import special
from gorg.graph.node import Node, as_node, last_sizes, refuse
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end, from_end
from gorg.ops.elementwise.casting import promote
from gorg.ops.elementwise.table import call, where
from gorg.types.promotion import Rule


def _of_floats(function: Row) -> Row:
    """Its operands are nodes of a float dtype."""
    return lambda *operands: function(*promote(operands, Rule.INEXACT))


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
    "cbrt": elementwise.cbrt,
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "exp2": lambda x: 2**x,
    "fabs": xp.abs,
    "float_power": xp.pow,
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, where(x < 0, 0, xp.sign(x))),
    "logaddexp2": elementwise.logaddexp2,
    "rad2deg": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "rint": xp.round,
    # SciPy's.
    "beta": special.beta,
    "betaln": special.betaln,
    "boxcox": special.boxcox,
    "entr": lambda x: where(x < 0, -math.inf, -xp.xlogy(x, x)),
    "erfinv": lambda x: call("erfinv", x),
    "exp10": lambda x: 10**x,
    "expit": xp.sigmoid,
    "exprel": special.exprel,
    "gamma": special.gamma,
    "gammaln": xp.lgamma,
    "gammasgn": special.gamma_sign,
    "huber": special.huber,
    "kl_div": lambda x, y: special.rel_entr(x, y) - x + y,
    "log_expit": special.log_expit,
    "log_ndtr": special.log_ndtr,
    "loggamma": lambda x: where(x < 0, math.nan, xp.lgamma(x)),
    "logit": special.logit,
    "ndtr": special.ndtr,
    "ndtri": special.ndtri,
    "psi": xp.digamma,
    "rel_entr": special.rel_entr,
    "xlog1py": special.xlog1py,
}

UFUNCS: dict[str, Row] = {
    **{name: getattr(xp, name) for name in _SAME_NAME},
    **{name: _of_floats(function) for name, function in _FLOAT_UFUNCS.items()},
    "absolute": xp.abs,
    "arccos": xp.acos,
    "arccosh": xp.acosh,
    "arcsin": xp.asin,
    "arcsinh": xp.asinh,
    "arctan": xp.atan,
    "arctan2": xp.atan2,
    "arctanh": xp.atanh,
    "conjugate": xp.conj,
    "divmod": lambda x1, x2: (xp.floor_divide(x1, x2), xp.remainder(x1, x2)),
    "fmax": functools.partial(elementwise.skipping_nan, xp.maximum),
    "fmin": functools.partial(elementwise.skipping_nan, xp.minimum),
    "fmod": elementwise.fmod,
    "invert": xp.bitwise_invert,
    "left_shift": xp.bitwise_left_shift,
    "matvec": lambda x1, x2: xp.matmul(x1, as_node(x2)[..., None])[..., 0],
    "power": xp.pow,
    "right_shift": xp.bitwise_right_shift,
    "vecdot": xp.vecdot,
    "vecmat": lambda x1, x2: xp.matmul(as_node(x1)[..., None, :], x2)[..., 0, :],
}

_REDUCTIONS: dict[str, Row] = {
    "add": xp.sum,
    "logaddexp": xp.logsumexp,
    "logical_and": xp.all,
    "logical_or": xp.any,
    "maximum": xp.max,
    "minimum": xp.min,
    "multiply": xp.prod,
}
_ACCUMULATIONS: dict[str, Row] = {
    "add": xp.cumulative_sum,
    "multiply": xp.cumulative_prod,
}


def _running(row: Row, x: Node, axis: int) -> Node:
    """`accumulate` for any function, as a loop."""
    axis = from_end(x, axis)
    if last_sizes(x, -axis)[0] == 0:
        return as_node(row(x, x))
    steps = xp.moveaxis(x, axis, 0)
    x = steps.astype(row(steps[0], steps[0]).dtype)  # A carry has the dtype of the result.
    _, rest = xp.scan(lambda total, element: (row(total, element),) * 2, x[0], x[1:])
    return xp.moveaxis(xp.concat([x[:1], rest]), 0, axis)


def _reduce(name: str, row: Row, x: Node, axis: Any = 0, keepdims: bool = False) -> Any:
    if name in _REDUCTIONS:
        return _REDUCTIONS[name](x, axis, keepdims=keepdims)
    first, *others = all_from_end(x, range(x.ndim) if axis is None else axis) or (-1,)
    if others:
        refuse(f"reduce one axis of {x.type} at a time")
    last = along(_running(row, x, first), first, -1)
    return xp.expand_dims(last, first) if keepdims else last


def _accumulate(name: str, row: Row, x: Node, axis: int = 0) -> Any:
    return _ACCUMULATIONS[name](x, axis) if name in _ACCUMULATIONS else _running(row, x, axis)


def _outer(name: str, row: Row, x1: Any, x2: Any) -> Any:
    return row(xp.expand_dims(x1, range(-as_node(x2).ndim, 0)), x2)


METHODS: dict[str, Row] = {"accumulate": _accumulate, "outer": _outer, "reduce": _reduce}
"""Each is a row, once it has been given the name and the row of a ufunc."""
