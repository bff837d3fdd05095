"""Reductions, logarithms of sums, running totals and ranking."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.frontend.numpy.layout import along
from gorg.onnx.scope import Converter
from gorg.onnx.values import Known, dtype, is_exactly, only
from gorg.ops.elementwise.table import Elementwise
from gorg.ops.reductions.reduce import Reduce
from gorg.ops.shapes.layout import Rearrange
from gorg.types import dtypes


def _reduction(function: Converter, of_nothing: Converter | None = None) -> Converter:
    """`of_nothing` picks the result over an empty axis from the dtype's two limits."""

    def convert(
        x: Node, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        axes = tuple(np.ravel(axes).tolist()) if axes not in (None, []) else ()
        if not axes and not noop_with_empty_axes:
            axes = tuple(range(x.ndim))
        if of_nothing and any(is_exactly(x.shape[k], 0) for k in axes):
            shape = x.sum(axes, keepdims=bool(keepdims)).shape
            limit = dtype(x).type(of_nothing(dtypes.limits(dtype(x))))
            return gorg.full(shape, limit.item(), x.dtype)
        return function(x, axis=axes, keepdims=bool(keepdims)).astype(x.dtype)

    return convert


def _mean(x: Node, *, axis: tuple[int, ...], keepdims: bool) -> Any:
    """That of integers is exact, and rounded towards zero."""
    if dtype(x) in dtypes.FLOAT:
        return gorg.mean(x, axis, keepdims=keepdims)
    wide = gorg.uint64 if dtype(x) in dtypes.UNSIGNED else gorg.int64
    x = x.astype(wide)
    count = gorg.asarray(math.prod(x.shape[k] for k in axis), wide)
    # Dividing first keeps the sums in range.
    wholes, rest = (part.sum(axis, keepdims=keepdims) for part in (x // count, x % count))
    floor = wholes + rest // count
    return floor + ((floor < 0) & (rest % count != 0)).astype(wide)


def _is_empty(x: Node) -> bool:
    return any(is_exactly(size, 0) for size in x.shape)


def _parts(x: Node, axes: tuple[int, ...] | None) -> tuple[Node, Node]:
    """The logarithm of a sum of exponentials, as the greatest value and what the others add.

    Where one term is nearly all of the sum, its log-probability is tiny, and `gorg.logsumexp`
    rounds that to 0. ONNX wants its digits, also from a graph of Exp, ReduceSum and Log.
    """
    top = gorg.stop_gradient(x.max(axes, keepdims=True))
    top = gorg.where(gorg.isfinite(top), top, 0)
    ones = (x == top).astype(x.dtype)
    small = (gorg.exp(x - top) - ones).sum(axes, keepdims=True)
    return top, gorg.log1p(small + (ones.sum(axes, keepdims=True) - 1))


def log_softmax(x: Node, axis: int) -> Node:
    if _is_empty(x):
        return x
    top, rest = _parts(x, (axis,))
    return x - top - rest


def log(x: Node) -> Any:
    total = x.inputs[0] if isinstance(x.op, Rearrange) else x  # As `keepdims` leaves it.
    if not (isinstance(total.op, Reduce) and total.op.kind == "sum"):
        return gorg.log(x)
    terms = total.inputs[0]
    if terms.op != Elementwise("exp") or _is_empty(terms):
        return gorg.log(x)
    result = gorg.add(*_parts(terms.inputs[0], total.op.axes)).reshape(total.shape)
    return x.op(result) if isinstance(x.op, Rearrange) else result


def _arg_reduction(function: Converter) -> Converter:
    def convert(x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if select_last_index:
            return x.shape[axis] - 1 - function(gorg.flip(x, axis), axis, keepdims=bool(keepdims))
        return function(x, axis, keepdims=bool(keepdims))

    return convert


def _running(function: Converter) -> Converter:
    def convert(x: Node, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Any:
        axis = only(axis)
        x = gorg.flip(x, axis) if reverse else x
        y = function(x, axis, dtype=x.dtype, include_initial=bool(exclusive))
        y = along(y, axis, slice(-1)) if exclusive else y
        return gorg.flip(y, axis) if reverse else y

    return convert


def top_k(x: Node, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    (count,) = k
    if largest:
        return tuple(gorg.top_k(x, count, axis))
    if dtype(x) not in dtypes.FLOAT:
        # Unlike negation, inversion reverses the order of all integers.
        values, indices = gorg.top_k(~x, count, axis)
        return ~values, indices
    # NaN comes after infinity, and no float key is left for it there. So the two tie, and a second
    # search puts them in order, which for a few values is still less work than a sort.
    keys, indices = gorg.top_k(gorg.where(gorg.isnan(x), -np.inf, -x), count, axis)
    tiers = (x < np.inf).astype(gorg.int32) + (x <= np.inf).astype(gorg.int32)
    indices = gorg.where(keys == -np.inf, gorg.top_k(tiers, count, axis).indices, indices)
    return gorg.take_along_axis(x, indices, axis), indices


CONVERTERS: dict[str, Converter] = {
    "ArgMax": _arg_reduction(gorg.argmax),
    "ArgMin": _arg_reduction(gorg.argmin),
    "CumProd": _running(gorg.cumulative_prod),
    "CumSum": _running(gorg.cumulative_sum),
    "Log": log,
    "ReduceL1": _reduction(lambda x, **how: gorg.sum(abs(x), **how)),
    "ReduceL2": _reduction(gorg.linalg.vector_norm),
    "ReduceLogSum": _reduction(lambda x, **how: gorg.log(gorg.sum(x, **how))),
    "ReduceLogSumExp": _reduction(gorg.logsumexp, min),
    "ReduceMax": _reduction(gorg.max, min),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": _reduction(gorg.min, max),
    "ReduceProd": _reduction(gorg.prod),
    "ReduceSum": _reduction(gorg.sum),
    "ReduceSumSquare": _reduction(lambda x, **how: gorg.sum(x * x, **how)),
    "TopK": top_k,
}
