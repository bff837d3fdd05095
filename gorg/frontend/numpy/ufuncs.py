"""The ufuncs of NumPy and `scipy.special`, by name, and their methods."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

import numpy as np

from gorg.frontend.numpy import Row, digits, elementwise, masked
from gorg.frontend.numpy.layout import along, cast_to
from gorg.frontend.scipy import special
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, refuse
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end, from_end
from gorg.ops.elementwise.casting import (
    astype,
    converted,
    promote,
    require_class,
    weak_type,
    widened,
)
from gorg.ops.elementwise.table import call, where
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.local_sizes import is_local
from gorg.types.promotion import Rule, Weak
from gorg.types.variables import DTypeVar, Element, resolve_dtype


def _of_floats(function: Row, allowed: frozenset[DType] = dtypes.FLOAT) -> Row:
    """Its operands are nodes of one float dtype, which is at least f32. It rounds once."""

    def row(*operands: Any) -> Any:
        nodes = promote(operands, Rule.INEXACT)
        require_class(nodes[0], allowed)
        return astype(function(*map(widened, nodes)), nodes[0].dtype)

    return row


def _float_power(x1: Any, x2: Any) -> Node:
    return xp.pow(*promote([x1, x2, np.float64(0)])[:2])


def of_scipy(ufunc: np.ufunc, row: Row, *operands: Any) -> Any:
    """SciPy's functions have loops for f32 and f64, and each has its own order of trying them."""
    given = [x if weak_type(x) else as_node(x) for x in operands]
    kinds = [weak_type(x) or x.dtype for x in given]
    for node in given:
        if not weak_type(node) and isinstance(node.dtype, DTypeVar):
            # A signature may still say `Float`. A call in 16 bits then fails its own check.
            is_declared = node.dtype.rigid
            require_class(
                node, dtypes.FLOAT if is_declared else frozenset([dtypes.F32, dtypes.F64])
            )
            kinds = []
    if not kinds:
        return row(*given)
    known: tuple[Any, ...] = tuple(x.value if isinstance(x, Weak) else x for x in kinds)
    return row(*map(converted, given, ufunc.resolve_dtypes((*known, None))))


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
_OF_DIGITS = ["bitwise_count", "frexp", "gcd", "lcm", "ldexp", "modf", "spacing"]
# fmt: on

_FLOAT_UFUNCS: dict[str, Row] = {
    "cbrt": elementwise.cbrt,
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "fabs": xp.abs,
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, where(x < 0, 0, xp.sign(x))),
    "logaddexp2": elementwise.logaddexp2,
    "rad2deg": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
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

_ROWS: dict[str, Row] = {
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
    "conjugate": lambda x: xp.conj(*promote([x], Rule.NUMBER)),
    "divmod": lambda x1, x2: (xp.floor_divide(x1, x2), xp.remainder(x1, x2)),
    "exp2": _of_floats(lambda x: 2**x, dtypes.INEXACT),
    "float_power": _float_power,
    "fmax": functools.partial(elementwise.skipping_nan, xp.maximum),
    "fmin": functools.partial(elementwise.skipping_nan, xp.minimum),
    "fmod": elementwise.fmod,
    "invert": xp.bitwise_invert,
    "left_shift": xp.bitwise_left_shift,
    "matvec": lambda x1, x2: xp.matmul(x1, as_node(x2)[..., None])[..., 0],
    "power": xp.pow,
    "right_shift": xp.bitwise_right_shift,
    "rint": _of_floats(xp.round, dtypes.INEXACT),
    "vecdot": xp.vecdot,
    "vecmat": lambda x1, x2: xp.matmul(xp.conj(x1)[..., None, :], x2)[..., 0, :],
    **{name: getattr(digits, name) for name in _OF_DIGITS},
}


def _cast_later(x: Any, dtype: Element) -> Node:
    """A dtype that is not known yet may become any that NumPy would cast."""
    if not weak_type(x) and not isinstance(dtype, DTypeVar):
        require_class(x, frozenset(y for y in dtypes.ANY if np.can_cast(y, dtype, "same_kind")))
    return converted(cast_to(x, dtype), dtype)


def _cast_for(ufunc: np.ufunc, operands: Any, dtype: Any) -> list[Any]:
    """The operands of the loop that gives `dtype`. NumPy chooses it, if their dtypes are known."""
    given = [x if weak_type(x) else as_node(x) for x in operands]
    kinds: list[Any] = [weak_type(x) or x.dtype for x in given]
    wanted = resolve_dtype(as_element(dtype))
    if any(isinstance(kind, DTypeVar) for kind in [*kinds, wanted]):
        is_test = wanted is dtypes.BOOL and "d" * ufunc.nin + "->?" in ufunc.types
        return given if is_test else [_cast_later(x, wanted) for x in given]
    known = (*(x.value if isinstance(x, Weak) else x for x in kinds), *[None] * ufunc.nout)
    signature: Any = (None,) * ufunc.nin + (wanted,) * ufunc.nout
    return list(map(converted, given, ufunc.resolve_dtypes(known, signature=signature)))


def _with_dtype(name: str, row: Row) -> Row:
    """The row with `dtype=` beside its own options, if it is for one of NumPy's ufuncs."""
    ufunc = getattr(np, name, None)
    if not isinstance(ufunc, np.ufunc):
        return row

    def typed(*operands: Any, dtype: Any = None, **options: Any) -> Any:
        return row(*(operands if dtype is None else _cast_for(ufunc, operands, dtype)), **options)

    own = inspect.signature(row)
    option = inspect.Parameter("dtype", inspect.Parameter.KEYWORD_ONLY, default=None)
    typed.__signature__ = own.replace(parameters=[*own.parameters.values(), option])  # type: ignore[attr-defined]
    return typed


UFUNCS = {name: _with_dtype(name, row) for name, row in _ROWS.items()}


def _log_of_sum(x: Node, axis: Any, keepdims: bool, initial: Any, where: Any) -> Node:
    (floats,) = promote([x], Rule.INEXACT)
    require_class(floats, dtypes.FLOAT)
    if where is not True:
        floats = masked.kept(floats, where, astype(-math.inf, floats.dtype))
    total = xp.logsumexp(floats, axis, keepdims=keepdims)
    return total if initial is None else xp.logaddexp(masked.first_value(initial, total), total)


def _of_truths(
    row: Row, identity: int, x: Node, axis: Any, keepdims: bool, initial: Any, where: Any
) -> Any:
    found = masked.truth(row, identity, x, axis, keepdims, where)
    return (
        found
        if initial is None
        else (xp.logical_and if identity else xp.logical_or)(found, initial)
    )


_TOTALS: dict[str, Row] = {"add": masked.sum, "multiply": masked.prod}
_REDUCTIONS: dict[str, Row] = {
    "fmax": functools.partial(masked.nan_extreme, "max"),
    "fmin": functools.partial(masked.nan_extreme, "min"),
    "logaddexp": _log_of_sum,
    "logical_and": functools.partial(_of_truths, xp.all, 1),
    "logical_or": functools.partial(_of_truths, xp.any, 0),
    "maximum": functools.partial(masked.extreme, "max"),
    "minimum": functools.partial(masked.extreme, "min"),
}
_FROM_ZERO = ("bitwise_or", "bitwise_xor", "gcd", "hypot", "logical_xor")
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
    x = steps.astype(row(steps, steps).dtype)  # A carry has the dtype of the result.
    # A local size may turn out to be 0, and then the loop starts from zeros that it does not use.
    is_open = is_local(known_sizes(x)[0])
    first = (xp.concat([x, xp.zeros((1, *x.shape[1:]), x.dtype)]) if is_open else x)[0]
    _, rest = xp.scan(lambda total, element: (row(total, element),) * 2, first, x[1:])
    return xp.moveaxis(xp.concat([x[:1], rest]), 0, axis)


def _reduce(
    name: str,
    row: Row,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if name in _TOTALS:
        return _TOTALS[name](array, axis, dtype, keepdims, initial, where)
    x = xp.asarray(array, dtype)
    if name in _REDUCTIONS:
        return _REDUCTIONS[name](x, axis, keepdims, initial, where)
    if where is not True:
        refuse(f"where= is not supported for {name}; select the elements first")
    first, *others = all_from_end(x, range(x.ndim) if axis is None else axis) or (-1,)
    if others:
        refuse(f"reduce one axis of {x.type} at a time")
    if initial is None and name in _FROM_ZERO:
        initial = 0
    if initial is not None:
        x = x.astype(row(x, x).dtype)
        shape = list(x.shape)
        shape[first] = 1
        x = xp.concat([xp.broadcast_to(masked.first_value(initial, x), shape), x], axis=first)
    last = along(_running(row, x, first), first, -1)
    return xp.expand_dims(last, first) if keepdims else last


def _accumulate(name: str, row: Row, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    if name in _ACCUMULATIONS:
        return _ACCUMULATIONS[name](array, axis, dtype=dtype)
    return _running(row, xp.asarray(array, dtype), axis)


def _outer(name: str, row: Row, x1: Any, x2: Any, dtype: Any = None) -> Any:
    options = {} if dtype is None else {"dtype": dtype}
    return row(xp.expand_dims(x1, range(-as_node(x2).ndim, 0)), as_node(x2), **options)


METHODS: dict[str, Row] = {"accumulate": _accumulate, "outer": _outer, "reduce": _reduce}
"""Each is a row, once it has been given the name and the row of a ufunc."""
