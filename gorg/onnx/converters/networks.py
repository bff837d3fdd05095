"""Activations, normalisation and dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.frontend.numpy.layout import along
from gorg.onnx.converters.axes import per_channel, positions
from gorg.onnx.converters.reductions import log_softmax
from gorg.onnx.converters.shapes import flatten
from gorg.onnx.protos import UnsupportedError, dtype_of
from gorg.onnx.scope import Converter, Scope
from gorg.onnx.values import Known


def _over_classes(function: Converter) -> Converter:
    def convert(x: Node, *, axis: int | None = None, scope: Scope) -> Any:
        if scope.version >= 13:
            return function(x, -1 if axis is None else axis)
        # Before that, all the axes from `axis` on were taken as one.
        axis = 1 if axis is None else axis
        if axis in (-1, x.ndim - 1):
            return function(x, -1)
        return function(flatten(x, axis=axis), -1).reshape(x.shape)

    return convert


def _hardmax(x: Node, axis: int) -> Any:
    return (positions(x.shape, axis) == x.argmax(axis, keepdims=True)).astype(x.dtype)


def _standardised(x: Node, axes: tuple[int, ...], epsilon: float) -> tuple[Node, Node, Node]:
    """Also the mean, and the reciprocal of the deviation."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    factor = gorg.rsqrt((centred * centred).mean(axes, keepdims=True) + epsilon)
    return centred * factor, mean, factor


def layer_norm(
    x: Node, scale: Node, bias: Node | None = None, *,
    axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1, scope: Scope,
) -> tuple[Node, ...]:  # fmt: skip
    """ONNX's body subtracts the square of the mean, which loses digits where the mean is large."""
    first = np.lib.array_utils.normalize_axis_index(axis, x.ndim)
    y, *statistics = _standardised(x, tuple(range(first, x.ndim)), epsilon)
    y = y * scale if bias is None else y * scale + bias
    scope.require_shape("the scaled input", y, x.shape)
    return y, *(each.astype(dtype_of(stash_type)) for each in statistics)


def _scaled_by_channel(x: Node, scale: Node, bias: Node, scope: Scope) -> Node:
    return x * per_channel("scale", scale, x, scope) + per_channel("bias", bias, x, scope)


def instance_norm(x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5, scope: Scope) -> Node:
    y = _standardised(x, tuple(range(2, x.ndim)), epsilon)[0]
    return _scaled_by_channel(y, scale, bias, scope)


def group_norm(
    x: Node, scale: Node, bias: Node, *,
    num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, scope: Scope,
) -> Node:  # fmt: skip
    """ONNX's body has the fault that its LayerNormalization has."""
    batch, channels, *extents = x.shape
    groups = x.reshape(batch, num_groups, channels // num_groups, math.prod(extents))
    y = _standardised(groups, (2, 3), epsilon)[0]
    if scope.version < 21:  # Until then, a group's channels shared one scale and one bias.
        return _scaled_by_channel(y, scale, bias, scope).reshape(x.shape)
    return _scaled_by_channel(y.reshape(x.shape), scale, bias, scope)


def mean_variance_norm(
    x: Node, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9, scope: Scope
) -> Node:
    """Before opset 29 its formula has no epsilon. Equal values give 0, as in ONNX's body."""
    over = tuple(axes) or None
    centred = x - x.mean(over, keepdims=True)
    # With so small an epsilon, the rounding of the mean would pass for a spread.
    centred = centred - centred.mean(over, keepdims=True)
    variance = (centred * centred).mean(over, keepdims=True)
    if scope.version >= 29:
        return centred / (gorg.sqrt(variance) + epsilon)
    return centred / gorg.sqrt(gorg.where(variance == 0, 1, variance))


def batch_norm(
    x: Node, scale: Node, bias: Node, mean: Node, variance: Node, *,
    epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, scope: Scope,
) -> list[Node]:  # fmt: skip
    used = [mean, variance]
    running = []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        used = [x.mean(axes), x.var(axes)]
        running = [
            old * momentum + new.astype(old.dtype) * (1 - momentum)
            for old, new in zip((mean, variance), used, strict=True)
        ]
    named = zip(["the mean", "the variance", "scale", "bias"], [*used, scale, bias], strict=True)
    mean, variance, scale, bias = (
        per_channel(name, each.astype(x.dtype), x, scope) for name, each in named
    )
    return [(x - mean) * (scale * gorg.rsqrt(variance + epsilon)) + bias, *running]


def lp_norm(x: Node, *, axis: int = -1, p: int = 2) -> Node:
    norm = gorg.linalg.vector_norm(x, axis=axis, keepdims=True, ord=p)
    return x / gorg.where(norm == 0, 1, norm)


def local_response_norm(
    x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Node:
    squares = gorg.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(along(squares, 1, slice(k, k + x.shape[1])) for k in range(size))
    return x / (bias + alpha / size * total) ** beta


def dropout(
    x: Node, ratio: Any = None, training_mode: Known = False, *, seed: Any = None, scope: Scope
) -> tuple[Node, Node]:
    rate = 0.0
    if training_mode:
        rate = 0.5 if ratio is None else scope.known(ratio, "ratio")
    if not rate:
        return x, gorg.ones(x.shape, gorg.bool)
    if seed is not None:
        raise UnsupportedError("gorg cannot give the random numbers that a seed stands for")
    factors = gorg.nn.dropout(gorg.ones_like(x), rate)
    return x * factors, factors != 0


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": batch_norm,
    "Dropout": dropout,
    "GroupNormalization": group_norm,
    "Hardmax": _over_classes(_hardmax),
    "InstanceNormalization": instance_norm,
    "LRN": local_response_norm,
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda x, *, alpha=0.01: gorg.nn.leaky_relu(x, alpha),
    "LogSoftmax": _over_classes(log_softmax),
    "LpNormalization": lp_norm,
    "MeanVarianceNormalization": mean_variance_norm,
    "PRelu": lambda x, slope: gorg.where(x < 0, slope * x, x),
    "Relu": gorg.nn.relu,
    "Softmax": _over_classes(gorg.nn.softmax),
}
