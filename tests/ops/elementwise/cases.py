"""Cases for each row of the elementwise table, and for broadcasting, casts and activations."""

from functools import partial

import attrs
import numpy as np
import scipy.special

import gorg
from gorg.ops.elementwise.complexes import angle, from_parts
from gorg.ops.elementwise.table import call
from gorg.ops.rewrites.roots import Vanishing
from gorg.types.dtypes import COMPLEX, FLOAT, INEXACT, NUMBER
from tests.ops.case import Case, anything, in_f64, positive, rearranged, row, same, tied


def _power(x, y):
    if x.dtype in COMPLEX:
        return np.power(x, y)
    if x.dtype in FLOAT:
        return np.array([np.power([a, a], [b, b])[0] for a, b in zip(x, y, strict=True)], x.dtype)
    pairs = zip(x.tolist(), y.tolist(), strict=True)
    wrapped = [pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0 for a, b in pairs]
    return np.array(wrapped, np.uint64).astype(x.dtype)


def _clipped(x):
    """A zero keeps its sign, as in NumPy's loops for f32 and f64. Its others give the limit's."""
    clipped = np.clip(x, 0, 1).astype(x.dtype)
    return np.where(clipped == x, x, clipped)


def _reciprocal(x):
    """NumPy leaves that of an integer 0 undefined. A complex one is as `1 / x` is."""
    return np.reciprocal(x) if x.dtype in INEXACT else np.where(x == 0, 0, np.reciprocal(x))


def _whole(function):
    return lambda x: function(x) if x.dtype in FLOAT else x


def _saturated(x, dtype):
    limits = np.iinfo(dtype)
    whole = [int(a) for a in np.nan_to_num(x.astype(float)).tolist()]
    return np.array([min(max(a, limits.min), limits.max) for a in whole], dtype)


maths = partial(row, rounding="maths")
choice = partial(row, signed_zeros=False)
product = partial(row, complex_rounding="maths")


def between(low, high):
    def draw(rng, shape, dtype, sizes):
        real = rng.uniform(low, high, shape)
        return real + 1j * rng.uniform(-0.9, 0.9, shape) if dtype in COMPLEX else real

    return draw


def _pair(x, y):
    return np.stack([x, y], -1).view(np.result_type(x, 1j))[..., 0]


def _from_parts(x, y):
    return _pair(x.real, y.real) if x.dtype in COMPLEX else x


def _cos_asin(x):
    if x.dtype not in COMPLEX:
        return np.sqrt((1 - x) * (1 + x))
    return np.sqrt(_pair(1 - x.real, -x.imag)) * np.sqrt(_pair(1 + x.real, x.imag))


def _cosh_asinh(x):
    return _cos_asin(_pair(-x.imag, x.real)) if x.dtype in COMPLEX else np.hypot(1, x)


def _log1p(x):
    """NumPy rounds a complex `1 + x`, so it is given more digits to lose."""
    return np.log1p(x.astype(np.clongdouble)).astype(x.dtype) if x.dtype in COMPLEX else np.log1p(x)


def _lgamma(x):
    """C's, which SciPy's is not at -inf and at subnormals."""
    value = scipy.special.gammaln(np.where(x == -np.inf, -x, x))
    return np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), value)


def _polygamma(order, x):
    """SciPy's for positive x. It would step from a negative one up to 0, so those are reflected."""
    turn = np.where(np.isinf(x), 0, np.where(x == 0, x, x - np.rint(x))) * np.pi
    periodic = (np.pi / np.sin(turn)) ** 2 * (1 if order == 1 else -2 * np.pi / np.tan(turn))
    periodic = np.where((turn == 0) & (x < 0), np.inf if order == 1 else np.nan, periodic)
    value = scipy.special.polygamma(order, np.where(np.signbit(x), 1 - x, x))
    return np.where(np.signbit(x), periodic + (-1) ** order * value, value)


def scaled(x, y):
    return np.multiply(x, y, out=np.zeros_like(x), where=(x != 0) & (y != 0))


ROWS = [
    row("add", np.add),
    row("subtract", np.subtract),
    product("multiply", np.multiply),
    product("scale", scaled),
    product("scale_either", scaled),
    row("divide", np.divide, anything, positive, rounding="division"),
    row(
        "unscale",
        lambda g, x: np.divide(g, x, out=np.zeros_like(g), where=(g != 0) & ~np.isinf(x)),
        anything,
        positive,
        rounding="division",
    ),
    row("floor_divide", np.floor_divide, anything, positive, rounding="division"),
    row("remainder", np.remainder, anything, positive),
    # The row takes negative powers of integers, which `gorg.pow` refuses. The error of a complex
    # power grows with its logarithm, and test_complex.py holds it to that.
    attrs.evolve(
        maths("pow", _power, positive, anything, complex_rounding="order"),
        function=partial(call, "pow"),
    ),
    choice("maximum", np.maximum),
    choice("minimum", np.minimum),
    choice("at_least", lambda x, least: np.clip(x, least, None)),
    choice("at_most", lambda x, most: np.clip(x, None, most)),
    row("where", np.where),
    row("positive", np.positive),
    row("negative", np.negative),
    product("abs", np.abs),
    product("sign", lambda x: np.sign(np.where(x == 0, 0, x))),  # ml_dtypes keeps a -0.0.
    row("imag", np.imag),
    row("conj", np.ndarray.conj),
    row("complex", _from_parts),
    row("copysign", np.copysign),
    row("nextafter", np.nextafter),
    product("square", np.square),
    choice("relu", lambda x: np.maximum(x, 0)),
    row("floor", _whole(np.floor)),
    row("ceil", _whole(np.ceil)),
    row("trunc", _whole(np.trunc)),
    row("round", np.round),
    row("identity", np.copy),
    row("stop_gradient", np.copy, step=None),
    row("reciprocal", _reciprocal, positive, rounding="division"),
    row("sqrt", np.sqrt, positive, rounding="division"),
    maths("rsqrt", in_f64(lambda x: np.reciprocal(np.sqrt(x))), positive),
    maths("exp", np.exp),
    maths("expm1", np.expm1),
    maths("log", np.log, positive),
    maths("log1p", _log1p, positive),
    maths("log2", np.log2, positive),
    maths("log10", np.log10, positive),
    row("logaddexp", np.logaddexp, rounding="order"),
    maths("xlogy", in_f64(lambda x, y: scipy.special.xlogy(x, y)), anything, positive),
    maths("softplus", in_f64(lambda x: -scipy.special.log_expit(-x))),
    maths("sigmoid", in_f64(lambda x: np.where(x < -40, np.exp(x), 1 / (1 + np.exp(-x))))),
    maths("sin", np.sin),
    maths("cos", np.cos),
    maths("tan", np.tan, positive),
    maths("asin", np.arcsin, between(-0.9, 0.9)),
    maths("acos", np.arccos, between(-0.9, 0.9)),
    maths("atan", np.arctan),
    maths("atan2", np.arctan2),
    maths("hypot", np.hypot),
    maths("sinh", np.sinh),
    maths("cosh", np.cosh),
    maths("tanh", np.tanh),
    maths("asinh", np.arcsinh),
    maths("acosh", np.arccosh, between(1.1, 5)),
    maths("atanh", np.arctanh, between(-0.9, 0.9)),
    maths("cos_asin", in_f64(_cos_asin), between(-0.9, 0.9)),
    maths("cosh_asinh", in_f64(_cosh_asinh)),
    maths("erf", in_f64(scipy.special.erf)),
    maths("erfc", in_f64(scipy.special.erfc)),
    maths("cbrt", in_f64(np.cbrt), positive),
    maths("ndtri", in_f64(scipy.special.ndtri), between(0.1, 0.9)),
    maths("erfinv", in_f64(lambda x: np.copysign(scipy.special.erfinv(x), x)), between(-0.9, 0.9)),
    row("lgamma", in_f64(_lgamma), between(0.5, 12), rounding="order"),
    row("digamma", in_f64(scipy.special.digamma), between(0.5, 12), rounding="order"),
    row("polygamma1", in_f64(partial(_polygamma, 1)), between(0.5, 12), rounding="order"),
    row("polygamma2", in_f64(partial(_polygamma, 2)), between(0.5, 12), rounding="order"),
    row("equal", np.equal, tied, tied),
    row("not_equal", np.not_equal, tied, tied),
    row("less", np.less),
    row("less_equal", np.less_equal),
    row("greater", np.greater),
    row("greater_equal", np.greater_equal),
    row("signbit", np.signbit),
    row("isnan", np.isnan),
    row("isinf", np.isinf),
    row("isfinite", np.isfinite),
    row("logical_and", np.logical_and),
    row("logical_or", np.logical_or),
    row("logical_xor", np.logical_xor),
    row("logical_not", np.logical_not),
    row("bitwise_and", np.bitwise_and),
    row("bitwise_or", np.bitwise_or),
    row("bitwise_xor", np.bitwise_xor),
    row("bitwise_invert", np.invert),
    row("bitwise_left_shift", np.left_shift),
    row("bitwise_right_shift", np.right_shift),
]

# fmt: off
CASES = [
    Case("add-row", "a[m, n]; a[n]", lambda x, y: x + y, dtypes=NUMBER),
    Case("multiply-outer", "a[n, 1]; a[1, m]", lambda x, y: x * y, dtypes=NUMBER,
         complex_rounding="maths"),
    Case("subtract-scalar", "a[]; a[n, 3]", lambda x, y: x - y, dtypes=NUMBER),
    Case("multiply-mask", "bool[n]; a[m, n]", lambda mask, x: mask * x, dtypes=NUMBER),
    Case("pow-literal", "a[n]", lambda x: gorg.pow(x, 3), lambda x: x**3, NUMBER, rounding="maths"),
    Case("where-stretched", "bool[n, 1]; a[m]; a[]", gorg.where, np.where),
    Case("clip", "a[n]", lambda x: gorg.clip(x, 0, 1), _clipped, NUMBER),
    Case("astype-f32", "a[n]", lambda x: x.astype(gorg.float32).astype(gorg.float64), step=0.5),
    Case("astype-bool", "a[n]", lambda x: x.astype(gorg.bool)),
    Case("astype-i8", "a[n]", lambda x: gorg.astype(200 * x, gorg.int8),
         lambda x: _saturated((200 * x).real, np.int8), INEXACT),
    Case("vanishing", "a[n]", Vanishing(is_squared=True), np.zeros_like, INEXACT, step=None),
    same("real", "a[n]"),
    Case("angle", "a[n]", angle, np.angle, INEXACT, rounding="maths"),
    Case("from-parts", "a[n]; a[]", from_parts, lambda x, y: x + np.complex64(1j) * y, FLOAT),
    rearranged("gelu", "a[n]", gorg.nn.gelu, in_f64(lambda x: x * scipy.special.ndtr(x))),
    rearranged("gelu-tanh", "a[n]", partial(gorg.nn.gelu, approximate="tanh"),
               in_f64(lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))),
    rearranged("silu", "a[n]", gorg.nn.silu, in_f64(lambda x: x * scipy.special.expit(x))),
]
# fmt: on
