"""The table of op cases. A new op needs one row here, and `test_cases.py` does the rest."""

from functools import partial

import numpy as np
import scipy.special
import scipy.stats

import gorg
from gorg.errors import DATA_ERRORS
from gorg.graph.node import like
from gorg.ops.broadcasting import SumTo
from gorg.ops.creation import Count
from gorg.ops.cumulative import Recurrence, ldexp
from gorg.ops.linalg.determinants import Cofactors, CofactorSlope
from gorg.ops.linalg.pivoted import Factorise
from gorg.ops.linalg.triangular import Cholesky
from gorg.ops.random import FlatIndex, Sample, floats
from gorg.ops.repeating import SumCopies
from gorg.ops.requiring import guarded
from gorg.ops.slicing import Unslice
from gorg.ops.softmax import MaskedSoftmax
from gorg.ops.sorting import Unpick
from gorg.types.dtypes import FLOAT, NUM
from tests import python_loops as python
from tests import sliding
from tests.ops.case import (
    Case,
    Operand,
    anything,
    ascending,
    dominant,
    middling,
    positions,
    positive,
    row,
    same,
    shuffled,
    tied,
)


def _power(x, y):
    if x.dtype.kind == "f":
        return np.array([np.power([a, a], [b, b])[0] for a, b in zip(x, y, strict=True)], x.dtype)
    pairs = zip(x.tolist(), y.tolist(), strict=True)
    wrapped = [pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0 for a, b in pairs]
    return np.array(wrapped, np.uint64).astype(x.dtype)


def _whole(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _in_f64(function):
    return lambda x, *rest: function(x.astype(np.float64), *rest).astype(x.dtype)


def _standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.5)


def _log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def _row_losses(logits, labels):
    return -np.take_along_axis(_log_softmax(logits), labels[..., None].astype(int), -1)[..., 0]


def _scatter(x, indices, part):
    whole = np.zeros_like(x)
    for index, values in zip(indices, part, strict=True):
        whole[index] += values
    return whole


def _assigned(x, key, values):
    whole = x.copy()
    whole[key] = values
    return whole


def _recurrence(scan, library, xs, start, rate):
    def step(state, x):
        return library.tanh(state * rate + x), state * x

    last, ys = scan(step, start, xs)
    return last + library.sum(ys, 0)


def _repeated(while_loop, library, x, count):
    def step(state):
        return state[0] - 1, library.tanh(state[1]) * x

    return while_loop(lambda state: state[0] >= 0, step, (count, x))[1]


def _three_greatest(x):
    ranks = np.argsort(np.argsort(x[:, ::-1], stable=True))[:, ::-1]
    return np.where(ranks >= x.shape[1] - 3, x, np.zeros_like(x))


def _recurred(factors, terms):
    totals = [np.zeros(terms.shape[1], terms.dtype)]
    for factor, term in zip(factors, terms, strict=True):
        totals.append(factor * totals[-1] + term)
    return np.array(totals)[1:]


def _cofactors(x):
    return np.linalg.det(x)[..., None, None] * np.linalg.inv(x).mT


def _cofactor_slope(x, direction):
    turned = direction.mT @ np.linalg.inv(x).mT
    own = np.linalg.trace(turned)[..., None, None] * np.eye(x.shape[-1], dtype=x.dtype)
    return _cofactors(x) @ (own - turned)


def _always_met(error, x):
    return guarded(x, ~(x < x), error, "an element is below itself")


def _spread(part):
    whole = np.zeros(2 * len(part) + 1, part.dtype)
    whole[1::2] = part
    return whole


def _saturated(x, dtype):
    limits = np.iinfo(dtype)
    whole = [int(a) for a in np.nan_to_num(x).tolist()]
    return np.array([min(max(a, limits.min), limits.max) for a in whole], dtype)


maths = partial(row, rounding="maths")
choice = partial(row, signed_zeros=False)
summed = partial(same, rounding="order")
averaged = partial(summed, dtypes=FLOAT)
product = partial(summed, of="matmul", dtypes=NUM)
smooth = partial(Case, dtypes=FLOAT, rounding="order")
ranked = partial(Case, needs_rank=True)
looping = partial(smooth, needs_rank=True)


def between(low, high):
    return lambda rng, shape, dtype, sizes: rng.uniform(low, high, shape)


def _lgamma(x):
    """C's, which SciPy's is not at -inf and at subnormals."""
    value = scipy.special.gammaln(np.where(x == -np.inf, -x, x))
    return np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), value)


def _polygamma(order, x):
    """SciPy's for positive x. It would step from a negative one up to 0, so those are reflected."""
    turn = np.where(np.isinf(x), 0, x - np.rint(x)) * np.pi
    periodic = (np.pi / np.sin(turn)) ** 2 * (1 if order == 1 else -2 * np.pi / np.tan(turn))
    periodic = np.where((turn == 0) & (x < 0), np.inf if order == 1 else np.nan, periodic)
    value = scipy.special.polygamma(order, np.where(np.signbit(x), 1 - x, x))
    return np.where(np.signbit(x), periodic + (-1) ** order * value, value)


def scaled(x, y):
    return np.multiply(x, y, out=np.zeros_like(x), where=(x != 0) & (y != 0))


ELEMENTWISE = [
    row("add", np.add),
    row("subtract", np.subtract),
    row("multiply", np.multiply),
    row("scale", scaled),
    row("scale_either", scaled),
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
    maths("pow", _power, positive, anything),
    choice("maximum", np.maximum),
    choice("minimum", np.minimum),
    choice("at_least", lambda x, least: np.clip(x, least, None)),
    choice("at_most", lambda x, most: np.clip(x, None, most)),
    row("where", np.where),
    row("positive", np.positive),
    row("negative", np.negative),
    row("abs", np.abs),
    row("sign", np.sign),
    row("copysign", np.copysign),
    row("nextafter", np.nextafter),
    row("square", np.square),
    choice("relu", lambda x: np.maximum(x, 0)),
    row("floor", _whole(np.floor)),
    row("ceil", _whole(np.ceil)),
    row("trunc", _whole(np.trunc)),
    row("round", np.round),
    row("identity", np.copy),
    row("stop_gradient", np.copy, step=None),
    row("reciprocal", np.reciprocal, positive, rounding="division"),
    row("sqrt", np.sqrt, positive, rounding="division"),
    maths("rsqrt", _in_f64(lambda x: np.reciprocal(np.sqrt(x))), positive),
    maths("exp", np.exp),
    maths("expm1", np.expm1),
    maths("log", np.log, positive),
    maths("log1p", np.log1p, positive),
    maths("log2", np.log2, positive),
    maths("log10", np.log10, positive),
    row("logaddexp", np.logaddexp, rounding="order"),
    maths("xlogy", _in_f64(lambda x, y: scipy.special.xlogy(x, y)), anything, positive),
    maths("softplus", _in_f64(lambda x: -scipy.special.log_expit(-x))),
    maths("sigmoid", _in_f64(lambda x: np.where(x < -40, np.exp(x), 1 / (1 + np.exp(-x))))),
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
    maths("erf", _in_f64(scipy.special.erf)),
    maths("erfc", _in_f64(scipy.special.erfc)),
    maths("erfinv", _in_f64(scipy.special.erfinv), between(-0.9, 0.9)),
    row("lgamma", _in_f64(_lgamma), between(0.5, 12), rounding="order"),
    row("digamma", _in_f64(scipy.special.digamma), between(0.5, 12), rounding="order"),
    row("polygamma1", _in_f64(partial(_polygamma, 1)), between(0.5, 12), rounding="order"),
    row("polygamma2", _in_f64(partial(_polygamma, 2)), between(0.5, 12), rounding="order"),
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
BROADCASTS = [
    Case("add-row", "a[m, n]; a[n]", lambda x, y: x + y, dtypes=NUM),
    Case("multiply-outer", "a[n, 1]; a[1, m]", lambda x, y: x * y, dtypes=NUM),
    Case("subtract-scalar", "a[]; a[n, 3]", lambda x, y: x - y, dtypes=NUM),
    Case("multiply-mask", "bool[n]; a[m, n]", lambda mask, x: mask * x, dtypes=NUM),
    Case("pow-literal", "a[n]", lambda x: x**3, dtypes=NUM, rounding="maths"),
    Case("where-stretched", "bool[n, 1]; a[m]; a[]", gorg.where, np.where),
    same("clip", "a[n]", 0, 1, dtypes=NUM),
    Case("broadcast_to", "a[n, 1]; i64[m]",
         lambda x, y: gorg.broadcast_to(x, (2, x.shape[-2], y.shape[0])),
         lambda x, y: np.broadcast_to(x, (2, len(x), len(y)))),
    Case("sum_to", "a[2, n, m]; a[n, 1]", lambda x, y: SumTo()(x, like(y)),
         lambda x, y: x.sum((0, 2), x.dtype)[:, None], NUM, "order"),
    Case("astype-f32", "a[n]", lambda x: x.astype(gorg.float32).astype(gorg.float64), step=0.5),
    Case("astype-bool", "a[n]", lambda x: x.astype(gorg.bool)),
    Case("astype-i8", "a[n]", lambda x: gorg.astype(200 * x, gorg.int8),
         lambda x: _saturated(200 * x, np.int8), FLOAT),
    same("zeros_like", "a[n, 2]"),
    same("full_like", "a[n, 2]", True),
    same("ones_like", "a[n, 2]", dtype=np.int16),
    Case("full", "a[]; i64[n]", lambda x, y: gorg.full((y.shape[0], 2), x),
         lambda x, y: np.full((len(y), 2), x)),
    Case("arange", "a[n]", lambda x: gorg.arange(x.shape[-1], 0, -3),
         lambda x: np.arange(len(x), 0, -3)),
    Case("count", "a[n, 2]", Count(), lambda x: np.array(x.size).astype(x.dtype), NUM),
]

REDUCTIONS = [
    summed("sum", "a[n]"),
    summed("sum-last", "a[m, n]", -1),
    summed("sum-first", "a[n, m]", -2),
    summed("sum-apart", "a[n, 2, m]", (0, 2), keepdims=True, needs_rank=True),
    summed("prod", [Operand("a[n, 2]", positive)], needs_rank=True),
    summed("prod-first", [Operand("a[n, 3]", positive)], -2),
    same("max", "a[n, m]", least=1),
    same("max-last", "a[n, m]", -1, keepdims=True),
    same("min-first", "a[n, m]", -2, least=1),
    same("any", [Operand("bool[m, n]", tied)], -1),
    same("all", [Operand("bool[n, 3]", tied)], 0),
    same("argmax", [Operand("a[m, n]", tied)], -1, least=1),
    same("argmin", [Operand("a[n, 3]", tied)], keepdims=True, least=1, needs_rank=True),
    averaged("mean", "a[n, m]"),
    averaged("mean-first", "a[n, m]", -2),
    averaged("var", "a[m, n]", -1, correction=1),
    averaged("std", "a[n, 3]"),
    smooth("logsumexp", "a[m, n]", lambda x: gorg.logsumexp(x, -1),
           lambda x: np.logaddexp.reduce(x, -1)),
    smooth("logsumexp-all", "a[n, 2]", gorg.logsumexp, lambda x: np.logaddexp.reduce(x.ravel())),
]

PRODUCTS = [
    product("matmul", "a[n, m]; a[m, 5]"),
    product("matmul-inner", "a[m, n]; a[n, m]"),
    product("matmul-batched", "a[2, 1, 3, m]; a[3, m, n]"),
    product("matmul-shared", "a[2, n, m]; a[m, 3]"),
    product("matmul-vector-right", "a[m, n]; a[n]", needs_rank=True),
    product("matmul-vector-left", "a[m]; a[2, m, n]", needs_rank=True),
    product("matmul-vectors", "a[n]; a[n]", needs_rank=True),
]

LAYOUTS = [
    same("reshape-flat", "a[n, m]", -1, needs_rank=True),
    ranked("reshape-swapped", "a[n, m]", lambda x: x.reshape(x.shape[1], x.shape[0])),
    ranked("reshape-split", "a[n, 6]", lambda x: x.T.reshape(2, -1, 3)),
    same("permute_dims", "a[n, 2, m]", (2, 0, 1)),
    same("matrix_transpose", "a[2, m, n]"),
    same("expand_dims", "a[n, 2]", (-1, -3)),
    same("squeeze", "a[1, n, 1]", -1),
    same("flip", "a[m, n]", (-1, -2)),
    Case("slice", "a[m, n]", lambda x: x[..., 1:], least=1),
    Case("slice-strided", "a[n, 3]", lambda x: x[..., ::2, :]),
    ranked("slice-backwards", "a[n]", lambda x: x[-2::-3]),
    ranked("index-ints", "a[n, m, 2]", lambda x: x[-1, :, None, 0], least=1),
    Case("unslice", "a[n]", lambda x: Unslice(-1, 2)(x, gorg.zeros((1, 2 * x.shape[-1] + 1))),
         _spread),
    Case("concat", "a[2, n]; a[2, 1]; a[2, m]", lambda *xs: gorg.concat(xs, -1),
         lambda *xs: np.concat(xs, -1)),
    ranked("concat-many", "a[n, 2]; a[1, 2]", lambda *xs: gorg.concat(5 * xs),
           lambda *xs: np.concat(5 * xs)),
    Case("stack", "a[n]; a[n]", lambda *xs: gorg.stack(xs, -1), lambda *xs: np.stack(xs, -1)),
]

GATHERS = [
    ranked("by_indices", ["a[m, 3]", Operand("i64[n]", positions("m"))], gorg.by_indices,
           lambda x, i: np.take(x, i, 0)),
    Case("by_indices-last", ["a[2, m]", Operand("u8[n, 2]", positions("m"))],
         partial(gorg.by_indices, axis=-1), lambda x, i: np.take(x, i, -1)),
    Case("by_indices-scalar", ["a[m, n]", Operand("i8[]", positions("m"))],
         partial(gorg.by_indices, axis=-2), lambda x, i: np.take(x, i, -2)),
    Case("by_indices_diff", ["a[m, 3]", Operand("i32[n]", positions("m")), "a[n, 3]"],
         gorg.ops.ByIndicesDiff(-2, 1), _scatter, NUM, "order"),
]

POSITIONED = [
    ranked("index-two-arrays",
           ["a[m, 2, m]", Operand("i64[n]", positions("m")), Operand("i16[2, 1]", positions("m"))],
           lambda x, i, j: x[i, :, j]),
    ranked("index-mask", "a[n, 3]", lambda x: x[:, :3][:, [True, False, True]]),
    ranked("at-set", ["a[m, 3]", Operand("i64[n]", positions("m")), "a[n, 3]"],
           lambda x, i, v: x.at[i].set(v), lambda x, i, v: _assigned(x, i, v)),
    ranked("at-set-slice", "a[n, 4]; a[2]", lambda x, v: x.at[:, 1::2].set(v),
           lambda x, v: _assigned(x, np.s_[:, 1::2], v)),
    ranked("at-add", ["a[m, 3]", Operand("i32[n]", positions("m")), "a[n, 3]"],
           lambda x, i, v: x.at[i].add(v), lambda x, i, v: x + _scatter(x, i, v), NUM, "order"),
    ranked("dynamic_slice", ["a[n, 5]", Operand("u8[]", tied)],
           lambda x, k: gorg.dynamic_slice(x, [0, k], [x.shape[0], 3]),
           lambda x, k: x[:, k : k + 3]),
    ranked("dynamic_update_slice", ["a[5, n]", "a[3, n]", Operand("i64[]", tied)],
           lambda x, v, k: gorg.dynamic_update_slice(x, v, [k, 0]),
           lambda x, v, k: _assigned(x, np.s_[k : k + 3], v)),
    same("diag", "a[n]", 1, needs_rank=True),
    same("diag-of-matrix", "a[n, m]", -1, needs_rank=True),
    ranked("eye", "a[n, m]", lambda x: gorg.eye(*x.shape, k=1, dtype=x.dtype),
           lambda x: np.eye(*x.shape, k=1, dtype=x.dtype)),
    Case("cumulative_sum", "a[m, n]", lambda x: gorg.cumulative_sum(x, -1, dtype=x.dtype),
         lambda x: np.cumsum(x, -1, x.dtype), NUM, "order"),
    Case("cumulative_sum-first", "a[n, m]", lambda x: gorg.cumulative_sum(x, -2, dtype=x.dtype),
         lambda x: np.cumsum(x, -2, x.dtype), NUM, "order"),
    Case("cumulative_sum-small", "a[2, 3]", lambda x: gorg.cumulative_sum(x, -1, dtype=x.dtype),
         lambda x: np.cumsum(x, -1, x.dtype), NUM, "order"),
]

SORTING = [
    same("sort", "a[m, n]", stable=True),
    Case("argsort", [Operand("a[7, m]", tied)], partial(gorg.argsort, axis=-2, descending=True),
         lambda x: np.argsort(-x.astype(float), -2, stable=True)),
    Case("top_k", "a[n, 5]", lambda x: gorg.top_k(x, 3).values, lambda x: np.sort(x)[:, :1:-1]),
    Case("Unpick", "a[n, 5]", lambda x: Unpick()(like(x), *gorg.top_k(x, 3)[::-1]),
         _three_greatest),
    same("searchsorted", [Operand("a[n]", ascending), "a[2, m]"], side="right"),
    smooth("interp", ["a[n, 2]", Operand("a[m]", ascending), "a[m]"], gorg.interp,
           _in_f64(np.interp)),
]

CREATIONS = [
    Case("empty", "a[n]", lambda x: gorg.empty((x.shape[-1], 2), x.dtype),
         lambda x: np.zeros((len(x), 2), x.dtype)),
    Case("empty_like", "a[n, 2]", gorg.empty_like, np.zeros_like),
    Case("from_dlpack", "a[n]", gorg.from_dlpack, np.from_dlpack),
    same("real", "a[n]"),
    same("imag", "a[n]"),
    same("conj", "a[n]", dtypes=NUM),
    looping("linspace", "a[]; a[2]; bool[n]", lambda x, y, z: gorg.linspace(x, y, z.shape[0]),
            lambda x, y, z: np.linspace(x, y, len(z))),
    looping("linspace-open", "a[n]",
            lambda x: x * gorg.linspace(-1, 2.5, x.shape[0], endpoint=False, dtype=x.dtype),
            lambda x: x * np.linspace(-1, 2.5, len(x), endpoint=False, dtype=x.dtype)),
    ranked("meshgrid", "a[n]; a[m]", lambda *xs: gorg.stack(gorg.meshgrid(*xs)),
           lambda *xs: np.stack(np.meshgrid(*xs))),
    same("tril", "a[2, n, m]", 1),
    same("triu", "a[m, n]", -1),
    Case("one_hot", ["a[m]", Operand("u8[n]", positions("m"))],
         lambda x, i: gorg.one_hot(i, x.shape[-1], dtype=x.dtype),
         lambda x, i: np.eye(len(x), dtype=x.dtype)[i]),
]

MOVES = [
    same("moveaxis", "a[n, 2, m]", (-1, -3), (-3, -2)),
    Case("broadcast_arrays", "a[n, 1]; a[m]",
         lambda *xs: gorg.stack(gorg.broadcast_arrays(*xs), -1),
         lambda *xs: np.stack(np.broadcast_arrays(*xs), -1)),
    Case("unstack", "a[n, 3]", lambda x: gorg.concat(gorg.unstack(x[..., :3], -1)[::-1], -1),
         lambda x: np.concat(np.unstack(x, axis=-1)[::-1]), needs_rank=True),
    same("repeat", "a[m, n]", 3, -1),
    Case("repeat-size", "a[n, 2]; i64[m]", lambda x, y: gorg.repeat(x, y.shape[0], -2),
         lambda x, y: np.repeat(x, len(y), -2)),
    same("repeat-counts", "a[3, n]", [2, 0, 3], 0, needs_rank=True),
    same("tile", "a[m, n]", (2, 3)),
    Case("tile-size", "a[m]; i64[n]", lambda x, y: gorg.tile(x, y.shape[0]),
         lambda x, y: np.tile(x, len(y))),
    same("roll", "a[m, n]", (1, -20), (-2, -1)),
    ranked("roll-flat", "a[n, m]", lambda x: gorg.roll(x, x.shape[1] - 2),
           lambda x: np.roll(x, x.shape[1] - 2)),
    same("pad", "a[n, m]", ((1, 2), (3, 0)), needs_rank=True),
    ranked("pad-values", "a[m, n]; a[]",
           lambda x, v: gorg.pad(x, (1, 2), constant_values=(v, 1)),
           lambda x, v: np.pad(x, (1, 2), constant_values=(v, np.ones_like(v)))),
    same("pad-edge", "a[m, n]", (2, 3), "edge", least=1, needs_rank=True),
    ranked("pad-reflect", "a[3, n]",
           lambda x: gorg.pad(x, ((2, 1), (x.shape[1] - 1, x.shape[1] // 2)), "reflect"),
           lambda x: np.pad(x, ((2, 1), (x.shape[1] - 1, x.shape[1] // 2)), "reflect"), least=1),
    same("pad-symmetric", "a[m, n]", 1, "symmetric", least=1, needs_rank=True),
    ranked("pad-wrap", "a[m, n]", lambda x: gorg.pad(x, ((1, 0), (1, x.shape[1])), "wrap"),
           lambda x: np.pad(x, ((1, 0), (1, x.shape[1])), "wrap"), least=1),
    same("take", ["a[m, 2]", Operand("i32[n]", positions("m"))], needs_rank=True),
    same("take_along_axis", ["a[3, m]", Operand("i64[3, n]", positions("m"))], -1, needs_rank=True),
    same("take_along_axis-stretched", ["a[m, 1]", Operand("u8[2, n]", positions("m"))], 0,
         needs_rank=True),
]


def einsum(name, subscripts, operands):
    return Case(name, operands, partial(gorg.einsum, subscripts), partial(np.einsum, subscripts),
                NUM, "order")


CONTRACTIONS = [
    einsum("einsum", "...ik,...jk->...ji", "a[2, n, m]; a[5, m]"),
    einsum("einsum-batch-last", "ikb,kjb->ijb", "a[3, m, n]; a[m, 2, n]"),
    einsum("einsum-chain", "ij,jk,kl,l", "a[n, m]; a[m, 3]; a[3, n]; a[n]"),
    einsum("einsum-diagonal", "iij,k->ki", "a[n, n, 2]; a[m]"),
    Case("einsum-stretched", "a[n, m]; a[m]",
         lambda x, y: gorg.einsum("ij,ij->j", x, y[..., None, :]),
         lambda x, y: np.einsum("ij,ij->j", x, y[None]), NUM, "order"),
    summed("tensordot", "a[n, 2, m]; a[m, 3, 2]", ([1, 2], [2, 0]), dtypes=NUM, needs_rank=True),
    summed("vecdot", "a[n, m]; a[2, n, 1]", axis=-2, dtypes=NUM),
    same("count_nonzero", [Operand("a[m, n]", tied)], -1),
    same("diff", "a[m, n]", least=1),
    Case("diff-twice", "a[n, 2]; a[1, 2]", lambda x, y: gorg.diff(x, 2, -2, y, y),
         lambda x, y: np.diff(x, 2, -2, y, y), NUM),
    Case("cumulative_prod", "a[m, n]", lambda x: gorg.cumulative_prod(x, -1, dtype=x.dtype),
         lambda x: np.cumprod(x, -1, x.dtype), NUM, "order"),
    Case("cumulative_prod-first", "a[n, 2]",
         lambda x: gorg.cumulative_prod(x, -2, dtype=x.dtype, include_initial=True),
         lambda x: np.cumulative_prod(x, axis=-2, dtype=x.dtype, include_initial=True),
         NUM, "order"),
    Case("recurrence", "a[n, m]; a[n, m]", Recurrence(-2), _recurred, NUM, "order"),
    Case("sum_copies", "a[n, 6]", lambda x: SumCopies(-1, True)(x, gorg.zeros((3, 2))),
         lambda x: x[:, :3] + x[:, 3:], NUM, "order"),
]

CONTROL = [
    looping("scan", "a[n, m]; a[m]; a[]", partial(_recurrence, gorg.scan, gorg),
            partial(_recurrence, python.scan, np)),
    looping("scan-reverse", "a[n, 2]; a[2]; a[]",
            partial(_recurrence, partial(gorg.scan, reverse=True), gorg),
            partial(_recurrence, partial(python.scan, reverse=True), np)),
    looping("while_loop", ["a[n]", Operand("i32[]", tied)],
            partial(_repeated, partial(gorg.while_loop, max_steps=4), gorg),
            partial(_repeated, python.while_loop, np)),
    looping("cond", ["a[n]", "a[]", "bool[]"],
            lambda x, y, flag: gorg.cond(flag, lambda: x * y, lambda: x * x),
            lambda x, y, flag: x * (y if flag else x)),
    looping("switch", ["a[n]", "a[]", Operand("i8[]", tied)],
            lambda x, y, k: gorg.switch(k, [lambda: x * y, lambda: x * x, lambda: -x]),
            lambda x, y, k: [x * y, x * x, -x][k]),
    Case("check_numerics", "a[n]", gorg.check_numerics, np.copy),
    Case("debug_print", "a[n]", lambda x: gorg.debug_print("", x), np.copy),
]

RANDOM = [
    Case("FlatIndex", "a[n, 1, m]", lambda x: FlatIndex()(like(x)),
         lambda x: np.arange(x.size, dtype=np.uint64).reshape(x.shape)),
    Case("uniform", "u64[n]; a[n]", lambda bits, x: x * floats("uniform", bits, x.dtype),
         lambda bits, x: x * np.ldexp((bits >> 63 - np.finfo(x.dtype).nmant).astype(x.dtype),
                                      -1 - np.finfo(x.dtype).nmant), FLOAT),
    smooth("truncated_normal", [Operand("u64[n]", middling), *[Operand("a[n]", positive)] * 2],
           lambda bits, x, y: Sample("truncated_normal")(bits, -x, y),
           lambda bits, x, y: scipy.stats.truncnorm.ppf(
               bits / 2**64, -x.astype(float), y.astype(float)).astype(x.dtype)),
]

SPATIAL = [
    smooth("conv1d", "a[n, 2, m]; a[3, 2, 3]; a[3]", partial(gorg.nn.conv1d, padding=1),
           lambda x, w, b: sliding.conv(x, w, 1, 1) + b[:, None], needs_rank=True),
    smooth("conv2d", "a[n, 4, m, 5]; a[6, 2, 2, 3]",
           partial(gorg.nn.conv2d, stride=(2, 1), padding=(2, 1), dilation=(1, 2), groups=2),
           lambda x, w: sliding.conv(x, w, (2, 1), (2, 1), (1, 2), 2)),
    Case("max_pool2d", "a[n, m, 5]",
         partial(gorg.nn.max_pool2d, kernel_size=3, stride=2, padding=1),
         lambda x: sliding.pool(np.max, x, (3, 3), 2, 1), NUM, signed_zeros=False),
    smooth("avg_pool1d", "a[n, m]",
           partial(gorg.nn.avg_pool1d, kernel_size=2, padding=1, count_include_pad=False),
           lambda x: sliding.pool(np.mean, x, (2,), 2, 1)),
    ranked("interpolate", "a[2, n, m]", partial(gorg.nn.interpolate, scale_factor=3),
           lambda x: np.repeat(x, 3, -1) + x.dtype.type(0), NUM, signed_zeros=False),
]

LOSSES = [
    smooth("softmax", "a[m, n]", gorg.nn.softmax, lambda x: np.exp(_log_softmax(x))),
    smooth("log_softmax-first", "a[n, m]", partial(gorg.nn.log_softmax, axis=-2),
           partial(_log_softmax, axis=-2)),
    smooth("cross_entropy", ["a[n, m]", Operand("i64[n]", positions("m", negative=False))],
           gorg.nn.cross_entropy, lambda x, y: np.mean(_row_losses(x, y))),
    smooth("cross_entropy-ignored", ["a[n, 2, 3]", Operand("u8[n, 2]", tied)],
           partial(gorg.nn.cross_entropy, ignore_index=1, reduction="none"),
           lambda x, y: _row_losses(x, y) * (y != 1)),
    smooth("cross_entropy-soft", ["a[n, m]", Operand("a[n, m]", positive)],
           lambda x, y: gorg.nn.cross_entropy(x, y / 2, reduction="sum"),
           lambda x, y: -np.sum(y / 2 * _log_softmax(x))),
    smooth("MaskedSoftmax", ["a[n, m]", Operand("i8[n, m]", tied)],
           lambda x, k: MaskedSoftmax(-1)(gorg.where(k == 0, x, -np.inf)),
           lambda x, k: np.exp(x) * (k == 0)
           / np.maximum(np.sum(np.exp(x) * (k == 0), -1, keepdims=True), 1e-30)),
    smooth("gelu", "a[n]", gorg.nn.gelu, _in_f64(lambda x: x * scipy.special.ndtr(x))),
    smooth("gelu-tanh", "a[n]", partial(gorg.nn.gelu, approximate="tanh"),
           _in_f64(lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))),
    smooth("silu", "a[n]", gorg.nn.silu, _in_f64(lambda x: x * scipy.special.expit(x))),
    smooth("layer_norm", "a[n, m]", partial(gorg.nn.layer_norm, eps=0.5),
           lambda x: _standardised(x, -1)),
    smooth("batch_norm", "a[3, n, m]; a[n]; a[n]",
           lambda x, w, b: gorg.nn.batch_norm(x, None, None, w, b, training=True, eps=0.5),
           lambda x, w, b: _standardised(x, (0, 2)) * w[:, None] + b[:, None], needs_rank=True),
    smooth("embedding", [Operand("i32[n, 2]", positions("m", negative=False)), "a[m, 3]"],
           gorg.nn.embedding, lambda indices, x: x[indices], needs_rank=True),
]

SQUARES, DEFINITE = Operand("a[2, n, n]", shuffled), Operand("a[n, n]", dominant)

LINALG = [
    smooth("cholesky", [DEFINITE], gorg.linalg.cholesky, np.linalg.cholesky),
    smooth("solve_triangular", [DEFINITE, "a[n, m]"], gorg.linalg.solve_triangular,
           lambda a, b: np.linalg.solve(np.triu(a), b)),
    smooth("solve", [SQUARES, "a[n, m]"], gorg.linalg.solve, np.linalg.solve),
    smooth("cho_solve", [DEFINITE, "a[n, m]"], lambda a, b: gorg.linalg.cho_solve((a, True), b),
           lambda a, b: np.linalg.solve(np.tril(a) @ np.tril(a).T, b)),
    smooth("inv", [SQUARES], gorg.linalg.inv, np.linalg.inv),
    smooth("det", [SQUARES], gorg.linalg.det, np.linalg.det),
    smooth("cofactors", [SQUARES], lambda x: Cofactors()(x, *Factorise()(x)), _cofactors),
    smooth("cofactor_slope", [SQUARES], lambda x: CofactorSlope()(x, *Factorise()(x), x * x),
           lambda x: _cofactor_slope(x, x * x)),
    smooth("ldexp", "a[n]", lambda x: ldexp(x, gorg.asarray(-3, gorg.int64)), lambda x: x / 8),
    smooth("cholesky-marking", [DEFINITE], Cholesky(marks_pivot=True), np.linalg.cholesky),
    *(Case(f"require-{name}", "a[n]", partial(_always_met, error), np.copy, FLOAT)
      for name, error in DATA_ERRORS.items()),
    smooth("slogdet", [SQUARES], lambda x: gorg.stack(gorg.linalg.slogdet(x), -1),
           lambda x: np.stack(np.linalg.slogdet(x), -1)),
    smooth("vector_norm", "a[m, n]", partial(gorg.linalg.vector_norm, axis=-1),
           partial(np.linalg.vector_norm, axis=-1)),
    Case("outer", "a[m]; a[n]", gorg.linalg.outer, np.outer, NUM),
    smooth("trace", "a[2, n, m]", partial(gorg.linalg.trace, offset=1),
           partial(np.linalg.trace, offset=1), needs_rank=True),
]
# fmt: on

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "broadcasts": BROADCASTS,
    "reductions": REDUCTIONS,
    "products": PRODUCTS,
    "layouts": LAYOUTS,
    "gathers": GATHERS,
    "positioned": POSITIONED,
    "sorting": SORTING,
    "creations": CREATIONS,
    "moves": MOVES,
    "contractions": CONTRACTIONS,
    "control": CONTROL,
    "random": RANDOM,
    "spatial": SPATIAL,
    "losses": LOSSES,
    "linalg": LINALG,
}
CASES = [case for family in FAMILIES.values() for case in family]
