"""Cases for reductions, running sums, softmaxes and norms."""

from functools import partial

import numpy as np

import gorg
from gorg.ops.elementwise.exponents import Exponent, Fraction
from gorg.ops.reductions.cumulative import Powers, Recurrence, ldexp
from gorg.ops.reductions.softmax import MaskedSoftmax
from gorg.types.dtypes import FLOAT, INEXACT, NUMBER
from tests.ops.case import (
    Case,
    Operand,
    positions,
    positive,
    rearranged,
    same,
    smooth,
    summed,
    tied,
)


def _standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.5)


def _log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def _logsumexp(x):
    return np.log(np.exp(x).sum(-1)) if np.iscomplexobj(x) else np.logaddexp.reduce(x, -1)


def _row_losses(logits, labels):
    return -np.take_along_axis(_log_softmax(logits), labels[..., None].astype(int), -1)[..., 0]


def _recurred(factors, terms):
    totals = [np.zeros(terms.shape[1], terms.dtype)]
    for factor, term in zip(factors, terms, strict=True):
        totals.append(factor * totals[-1] + term)
    return np.array(totals)[1:]


# fmt: off
CASES = [
    summed("sum", "a[n]"),
    summed("sum-last", "a[m, n]", -1),
    summed("sum-first", "a[n, m]", -2),
    summed("sum-apart", "a[n, 2, m]", (0, 2), keepdims=True, needs_rank=True),
    summed("prod", [Operand("a[n, 2]", positive)], needs_rank=True),
    summed("prod-first", [Operand("a[n, 3]", positive)], -2),
    same("max", "a[n, m]", least=1),
    same("max-last", "a[n, m]", -1, keepdims=True),
    same("min-first", "a[n, m]", -2, least=1),
    same("max-tied", [Operand("a[n, 3]", tied)], -1, step=None, signed_zeros=False),
    same("any", [Operand("bool[m, n]", tied)], -1),
    same("all", [Operand("bool[n, 3]", tied)], 0),
    same("argmax", [Operand("a[m, n]", tied)], -1, least=1),
    same("argmin", [Operand("a[n, 3]", tied)], keepdims=True, least=1, needs_rank=True),
    summed("mean", "a[n, m]"),
    summed("mean-first", "a[n, m]", -2),
    summed("var", "a[m, n]", -1, correction=1),
    summed("std", "a[n, 3]"),
    smooth("logsumexp", "a[m, n]", lambda x: gorg.logsumexp(x, -1),
           _logsumexp, dtypes=INEXACT),
    smooth("logsumexp-all", "a[n, 2]", gorg.logsumexp, lambda x: _logsumexp(x.ravel()),
           dtypes=INEXACT),
    Case("cumulative_sum", "a[m, n]", lambda x: gorg.cumulative_sum(x, -1, dtype=x.dtype),
         lambda x: np.cumsum(x, -1, x.dtype), NUMBER, "order"),
    Case("cumulative_sum-first", "a[n, m]", lambda x: gorg.cumulative_sum(x, -2, dtype=x.dtype),
         lambda x: np.cumsum(x, -2, x.dtype), NUMBER, "order"),
    Case("cumulative_sum-small", "a[2, 3]", lambda x: gorg.cumulative_sum(x, -1, dtype=x.dtype),
         lambda x: np.cumsum(x, -1, x.dtype), NUMBER, "order"),
    same("count_nonzero", [Operand("a[m, n]", tied)], -1),
    same("diff", "a[m, n]", least=1),
    Case("diff-twice", "a[n, 2]; a[1, 2]", lambda x, y: gorg.diff(x, 2, -2, y, y),
         lambda x, y: np.diff(x, 2, -2, y, y), NUMBER),
    Case("cumulative_prod", "a[m, n]", lambda x: gorg.cumulative_prod(x, -1, dtype=x.dtype),
         lambda x: np.cumprod(x, -1, x.dtype), NUMBER, "order", is_rearranged=True),
    Case("cumulative_prod-first", "a[n, 2]",
         lambda x: gorg.cumulative_prod(x, -2, dtype=x.dtype, include_initial=True),
         lambda x: np.cumulative_prod(x, axis=-2, dtype=x.dtype, include_initial=True),
         NUMBER, "order", is_rearranged=True),
    Case("recurrence", "a[n, m]; a[n, m]", Recurrence(-2), _recurred, NUMBER, "order",
         is_rearranged=True),
    rearranged("softmax", "a[m, n]", gorg.nn.softmax, lambda x: np.exp(_log_softmax(x))),
    rearranged("log_softmax-first", "a[n, m]", partial(gorg.nn.log_softmax, axis=-2),
               partial(_log_softmax, axis=-2)),
    rearranged("cross_entropy", ["a[n, m]", Operand("i64[n]", positions("m", negative=False))],
               gorg.nn.cross_entropy, lambda x, y: np.mean(_row_losses(x, y))),
    rearranged("cross_entropy-ignored", ["a[n, 2, 3]", Operand("u8[n, 2]", tied)],
               partial(gorg.nn.cross_entropy, ignore_index=1, reduction="none"),
               lambda x, y: _row_losses(x, y) * (y != 1)),
    rearranged("cross_entropy-soft", ["a[n, m]", Operand("a[n, m]", positive)],
               lambda x, y: gorg.nn.cross_entropy(x, y / 2, reduction="sum"),
               lambda x, y: -np.sum(y / 2 * _log_softmax(x))),
    rearranged("MaskedSoftmax", ["a[n, m]", Operand("i8[n, m]", tied)],
               lambda x, k: MaskedSoftmax(-1)(gorg.where(k == 0, x, -np.inf)),
               lambda x, k: np.exp(x) * (k == 0)
               / np.maximum(np.sum(np.exp(x) * (k == 0), -1, keepdims=True), 1e-30)),
    rearranged("layer_norm", "a[n, m]", partial(gorg.nn.layer_norm, eps=0.5),
               lambda x: _standardised(x, -1)),
    rearranged("batch_norm", "a[3, n, m]; a[n]; a[n]",
               lambda x, w, b: gorg.nn.batch_norm(x, None, None, w, b, training=True, eps=0.5),
               lambda x, w, b: _standardised(x, (0, 2)) * w[:, None] + b[:, None], needs_rank=True),
    rearranged("ldexp", "a[n]", lambda x: ldexp(x, gorg.asarray(-3, gorg.int64)), lambda x: x / 8,
               dtypes=INEXACT),
    rearranged("Powers", "a[n]", lambda x: Powers()(x, gorg.zeros(3)),
               lambda x: np.stack([np.ones_like(x), x, x * x], -1), dtypes=NUMBER),
    Case("Fraction", "a[n]", Fraction(), lambda x: np.frexp(x)[0], dtypes=FLOAT),
    Case("Exponent", "a[n]", Exponent(), lambda x: np.frexp(x)[1], dtypes=FLOAT),
]
# fmt: on
