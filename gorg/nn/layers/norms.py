"""The layers for batch, layer and group norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from gorg.diagnostics import settings
from gorg.graph.node import Node, Variable, last_sizes, refuse, splat
from gorg.nn.functional.norms import batch_norm, channels_of, group_norm, layer_norm
from gorg.nn.layers.base import Layer, Shapes
from gorg.nn.state.variables import Buffer, Parameter
from gorg.ops.elementwise.widths import floating


class _Norm(Layer):
    weight: Parameter | None
    bias: Parameter | None

    def _initial(self, name: str, size: int, rng: np.random.Generator) -> Variable:
        if name == "num_batches_tracked":
            return Buffer(np.int64(0))
        value = self._zeros(name, size)
        if name in ("weight", "running_var"):
            value += 1
        return Buffer(value) if name.startswith("running") else Parameter(value)


class _BatchNorm(_Norm):
    _inputs: ClassVar[dict[int, str]]
    """By rank."""
    running_mean: Buffer | None
    running_var: Buffer | None
    num_batches_tracked: Buffer | None

    def __init__(
        self,
        num_features: int | None,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.eps = settings.number("eps", eps)
        self.affine = affine
        self.momentum = None if momentum is None else settings.number("momentum", momentum, 0, 1)
        self.track_running_stats = track_running_stats
        self._set_up("num_features", num_features, dtype)

    def _shapes(self, size: int) -> Shapes:
        learned = (size,) if self.affine else None
        tracked = (size,) if self.track_running_stats else None
        counter = {"num_batches_tracked": () if self.track_running_stats else None}
        statistics = {"running_mean": tracked, "running_var": tracked}
        return {"weight": learned, "bias": learned, **statistics, **counter}

    def forward(self, x: Any) -> Node:
        x = floating(x)
        if x.ndim not in self._inputs:
            refuse(f"the input must be {' or '.join(self._inputs.values())}, not {x.type}")
        self._check_input(x, 1 - x.ndim, "channels")
        variables = self.running_mean, self.running_var, self.weight, self.bias
        training = None if self.track_running_stats else True  # It has only the batch to go by.
        options = training, self.momentum, self.eps
        return batch_norm(x, *variables, *options, num_batches_tracked=self.num_batches_tracked)


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of `[n, c]` or `[n, c, length]`. With `momentum=None`, all batches count alike.

    >>> list(gorg.nn.BatchNorm1d(8).state_dict())
    ['weight', 'bias', 'running_mean', 'running_var', 'num_batches_tracked']
    """

    _inputs: ClassVar = {2: "[batch, channels]", 3: "[batch, channels, length]"}


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of `[n, c, h, w]`. With `momentum=None`, all batches count alike.

    >>> gorg.nn.BatchNorm2d(None)(gorg.input("x", "f32[n, 8, h, w]")).type
    f32[n, 8, h, w]
    """

    _inputs: ClassVar = {4: "[batch, channels, height, width]"}


class LayerNorm(_Norm):
    """`layer_norm` over the last axis, or over as many as `normalized_shape` has.

    >>> gorg.nn.LayerNorm((3, 4)).weight
    <parameter 'weight': f32[3, 4]>
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int] | None,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        given: Any = normalized_shape
        *leading, last = given if isinstance(given, tuple | list) and given else [given]
        self._leading = tuple(settings.count("normalized_shape", size) for size in leading)
        self.eps = settings.number("eps", eps)
        self.elementwise_affine = elementwise_affine
        self._has_bias = bias
        self._set_up("normalized_shape", last, dtype)

    def _set_size_attribute(self, size: int | None) -> None:
        self.normalized_shape = (*self._leading, size)

    def _shapes(self, size: int) -> Shapes:
        shape = (*self._leading, size) if self.elementwise_affine else None
        return {"weight": shape, "bias": shape if self._has_bias else None}

    def forward(self, x: Any) -> Node:
        x = floating(x)
        self._check_input(x, -1, "features")
        for axis, size in enumerate(self._leading, -len(self.normalized_shape)):
            self._require(x, axis, size, "features")
        ones = splat(last_sizes(x, len(self.normalized_shape)), x.dtype, 1)
        return layer_norm(x, ones if self.weight is None else self.weight, self.bias, self.eps)


class GroupNorm(_Norm):
    """`group_norm` of `[n, c, ...]`.

    >>> gorg.nn.GroupNorm(2, 8)(gorg.input("x", "f32[n, 8, length]")).type
    f32[n, 8, length]
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int | None,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_groups = self._groups = settings.count("num_groups", num_groups)
        self.eps = settings.number("eps", eps)
        self.affine = affine
        self._set_up("num_channels", num_channels, dtype)

    def _shapes(self, size: int) -> Shapes:
        return dict.fromkeys(("weight", "bias"), (size,) if self.affine else None)

    def forward(self, x: Any) -> Node:
        x = floating(x)
        channels_of(x)  # It refuses an input that has none.
        self._check_input(x, 1 - x.ndim, "channels")
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
