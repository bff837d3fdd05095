"""Reading and writing at indices that are data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.frontend.numpy.layout import along
from gorg.onnx.converters.axes import checked_lengths, on_axis, positions
from gorg.onnx.scope import Converter, Scope, choice
from gorg.onnx.values import Known, Value, as_node, dtype, only
from gorg.types import dtypes

_COMBINING: dict[str, Converter] = {"mul": gorg.multiply, "max": gorg.maximum, "min": gorg.minimum}


def gather(x: Node, indices: Value, *, axis: int = 0) -> Node:
    if isinstance(indices, np.ndarray) and not indices.ndim:
        return along(x, axis, int(indices))
    return gorg.by_indices(x, as_node(indices), axis)


def _elements(x: Node, indices: Node, axis: int) -> tuple[Node, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices have {indices.ndim} axes, and the data has {x.ndim}")
    index = [positions(indices.shape, k) for k in range(indices.ndim)]
    index[axis] = indices
    return tuple(index)


def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0, scope: Scope) -> Node:
    scope.require_shape("indices", indices, x.shape[:batch_dims] + indices.shape[batch_dims:])
    batch = [positions(indices.shape[:-1], k) for k in range(batch_dims)]
    return x[(*batch, *gorg.unstack(indices, -1))]


def _scatter(x: Node, index: tuple[Node, ...], updates: Node, reduction: str) -> Any:
    if reduction in ("none", "add"):
        return x.at[index].add(updates) if reduction == "add" else x.at[index].set(updates)
    if reduction == "mean":
        counts = gorg.ones(x.shape, gorg.int64).at[index].add(1)
        if dtype(x) in dtypes.FLOAT:
            return x.at[index].add(updates) / counts.astype(x.dtype)
        wide = gorg.uint64 if dtype(x) in dtypes.UNSIGNED else gorg.int64
        total = x.astype(wide).at[index].add(updates.astype(wide))
        return (total // counts.astype(wide)).astype(x.dtype)
    combine = choice("reduction", reduction, _COMBINING)
    index = tuple(gorg.broadcast_arrays(*index))
    count = math.prod(index[0].shape)

    def step(y: Node, update: tuple[Any, Node]) -> tuple[Node, None]:
        place, value = update
        return y.at[place].set(combine(y[place], value)), None

    places = tuple(part.reshape(count) for part in index)
    return gorg.scan(step, x, (places, updates.reshape(count, *x.shape[len(index) :])))[0]


def scatter_elements(
    x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none", scope: Scope
) -> Any:
    scope.require_shape("updates", updates, indices.shape)
    return _scatter(x, _elements(x, indices, axis), updates, reduction)


def scatter_nd(
    x: Node, indices: Node, updates: Node, *, reduction: str = "none", scope: Scope
) -> Any:
    scope.require_shape("updates", updates, indices.shape[:-1] + x.shape[indices.shape[-1] :])
    return _scatter(x, gorg.unstack(indices, -1), updates, reduction)


def tensor_scatter(
    cache: Node, update: Node, starts: Node | None = None, *, axis: int = -2, mode: str = "linear"
) -> Any:
    shape = update.shape[: axis % cache.ndim + 1]
    *outer, places = (positions(shape, k) for k in range(len(shape)))
    places = places if starts is None else places + on_axis(starts, 0, len(shape))
    if choice("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    return cache.at[(*outer, places)].set(update)


def one_hot(indices: Node, depth: Known, values: Node, *, axis: int = -1, scope: Scope) -> Node:
    """An index that is out of range gives no hot value."""
    scope.require_shape("values", values, [2])
    count = only(depth)
    count = int(count) if isinstance(count, float) else count
    labels = gorg.expand_dims(indices.astype(gorg.int64), axis)
    classes = on_axis(gorg.arange(count), axis, labels.ndim)
    return gorg.where((labels == classes) | (labels == classes - count), values[1], values[0])


def compress(x: Node, condition: Known, *, axis: int | None = None) -> Node:
    return gorg.take(x.reshape(-1) if axis is None else x, np.flatnonzero(condition), axis or 0)


def reverse_sequence(
    x: Node, lengths: Node, *, batch_axis: int = 1, time_axis: int = 0, scope: Scope
) -> Node:
    lengths = checked_lengths(lengths, x.shape[batch_axis], x.shape[time_axis], scope)
    times = positions(x.shape, time_axis)
    ends = on_axis(lengths, batch_axis, x.ndim)
    places = gorg.where(times < ends, ends - 1 - times, times)
    return gorg.take_along_axis(x, gorg.broadcast_to(places, x.shape), time_axis)


CONVERTERS: dict[str, Converter] = {
    "Compress": compress,
    "Gather": gather,
    "GatherElements": lambda x, indices, *, axis=0: x[_elements(x, indices, axis)],
    "GatherND": gather_nd,
    "OneHot": one_hot,
    "ReverseSequence": reverse_sequence,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": tensor_scatter,
}
