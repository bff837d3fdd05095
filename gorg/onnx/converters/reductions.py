"""Reductions, running totals and ranking."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.onnx.converter import Converter
from gorg.onnx.values import Known, dtype, is_fixed


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """An index that applies `key` to one axis."""
    if axis < 0:
        return (..., key, *[slice(None)] * (-axis - 1))
    return (*[slice(None)] * axis, key)


def least(dtype: np.dtype[Any]) -> Any:
    return -np.inf if dtype.kind == "f" else dtype.kind != "b" and int(np.iinfo(dtype).min)


def _greatest(dtype: np.dtype[Any]) -> Any:
    return np.inf if dtype.kind == "f" else dtype.kind == "b" or int(np.iinfo(dtype).max)


def _reduction(function: Converter, of_nothing: Converter | None = None) -> Converter:
    def convert(
        x: Node, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        axes = tuple(np.ravel(axes).tolist()) if axes not in (None, []) else ()
        axes = axes or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        if of_nothing and any(is_fixed(x.shape[k]) and x.shape[k] == 0 for k in axes):
            shape = x.sum(axes, keepdims=bool(keepdims)).shape
            return gorg.full(shape, of_nothing(x.dtype), x.dtype)
        return function(x, axis=axes, keepdims=bool(keepdims)).astype(x.dtype)

    return convert


def _mean(x: Node, *, axis: tuple[int, ...], keepdims: bool) -> Any:
    """That of integers is exact, and rounded towards zero."""
    if dtype(x).kind == "f":
        return gorg.mean(x, axis, keepdims=keepdims)
    wide = gorg.uint64 if dtype(x).kind == "u" else gorg.int64
    x, count = x.astype(wide), gorg.asarray(math.prod(x.shape[k] for k in axis), wide)
    # Dividing first keeps the sums in range.
    wholes, rest = (part.sum(axis, keepdims=keepdims) for part in (x // count, x % count))
    floor = wholes + rest // count
    return floor + ((floor < 0) & (rest % count != 0)).astype(wide)


def _arg_reduction(function: Converter) -> Converter:
    def convert(x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if select_last_index:
            return x.shape[axis] - 1 - function(gorg.flip(x, axis), axis, keepdims=bool(keepdims))
        return function(x, axis, keepdims=bool(keepdims))

    return convert


def _running(function: Converter) -> Converter:
    def convert(x: Node, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Any:
        axis = np.asarray(axis).item()
        x = gorg.flip(x, axis) if reverse else x
        y = function(x, axis, dtype=x.dtype, include_initial=bool(exclusive))
        y = y[along(axis, slice(-1))] if exclusive else y
        return gorg.flip(y, axis) if reverse else y

    return convert


def top_k(x: Node, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    (count,) = k
    if largest:
        return tuple(gorg.top_k(x, count, axis))
    if dtype(x).kind != "f":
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
    "ReduceL1": _reduction(lambda x, **how: gorg.sum(abs(x), **how)),
    "ReduceL2": _reduction(gorg.linalg.vector_norm),
    "ReduceLogSum": _reduction(lambda x, **how: gorg.log(gorg.sum(x, **how))),
    "ReduceLogSumExp": _reduction(gorg.logsumexp, least),
    "ReduceMax": _reduction(gorg.max, least),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": _reduction(gorg.min, _greatest),
    "ReduceProd": _reduction(gorg.prod),
    "ReduceSum": _reduction(gorg.sum),
    "ReduceSumSquare": _reduction(lambda x, **how: gorg.sum(x * x, **how)),
    "TopK": top_k,
}
