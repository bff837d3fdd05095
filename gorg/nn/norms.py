"""Batch, layer and group norm: the functions, then their layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from gorg.graph import settings
from gorg.graph.node import Node, Variable, as_node, blank, known_sizes, last_sizes, refuse
from gorg.nn.context import function_mode
from gorg.nn.layer import Layer, Shapes
from gorg.nn.operands import shaped
from gorg.nn.store import Buffer, Parameter
from gorg.ops.casting import as_float, astype
from gorg.ops.elementwise import call
from gorg.ops.layout import expand_dims, reshape
from gorg.ops.modes import without_mode
from gorg.ops.norms import Standardise, moments
from gorg.ops.state import with_step
from gorg.types import sizes
from gorg.types.terms import Shape


def _affine(y: Node, weight: Node | None, bias: Node | None) -> Node:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _channels(x: Node) -> sizes.Size:
    if x.ndim < 2:
        refuse(f"the input is [batch, channels, ...], and {x.type} has no axis of channels")
    return known_sizes(x)[1]


def _by_channel(name: str, value: Any, x: Node) -> Node:
    shape = Shape((_channels(x),))
    return shaped(name, as_node(value), x, shape, f", for the channels of {x.type}")


def _spread(x: Node, **values: Any) -> list[Node | None]:
    """Each of these values for the channels, in a shape that broadcasts against `x`."""
    axes = range(2 - x.ndim, 0)
    return [v if v is None else expand_dims(_by_channel(k, v, x), axes) for k, v in values.items()]


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Node:
    """`forall a: Float. a[..s, n] -> a[n] -> a[n] -> a[..s, n]`: rows of mean 0 and variance 1,
    times `weight`, plus `bias`. If those have several axes, a row is that many of the last.

    >>> gorg.evaluate(gorg.nn.layer_norm([1.0, 5.0], eps=0))
    array([-1.,  1.])
    """
    shapes = [as_node(value).type.shape for value in (weight, bias) if value is not None]
    x, rank = as_float(x), max([1, *(len(shape.sizes) for shape in shapes)])
    row, reason = Shape(last_sizes(x, rank)), f", for the last axes of {x.type}"
    weight, bias = (
        value if value is None else shaped(name, as_node(value), x, row, reason)
        for name, value in (("weight", weight), ("bias", bias))
    )
    y = Standardise(tuple(range(-rank, 0))).on(x, settings.number("eps", eps))
    return _affine(y, weight, bias)


def group_norm(
    x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Node:
    """`forall a: Float. a[n, c, h, w] -> a[c] -> a[c] -> a[n, c, h, w]`, for any axes after `c`:
    mean 0 and variance 1 in each group of a sample's channels, times `weight`, plus `bias`.

    >>> gorg.evaluate(gorg.nn.group_norm([[1.0, 5.0, 30.0, 10.0]], 2, eps=0))
    array([[-1.,  1.,  1., -1.]])
    """
    x, groups = as_float(x), settings.count("num_groups", num_groups)
    if isinstance(channels := _channels(x), int) and channels % groups:
        refuse(f"the {channels} channels of {x.type} do not divide into {groups} groups")
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = Standardise(tuple(range(1 - x.ndim, 0))).on(grouped, settings.number("eps", eps))
    return _affine(reshape(y, x.shape), *_spread(x, weight=weight, bias=bias))


@attrs.frozen(eq=False)
class _Averaging:
    """One step of running statistics. With no momentum, every batch counts the same."""

    observed: Mapping[Variable, Node]
    momentum: float | None
    counter: Variable | None = None

    def __call__(self, present: Mapping[Variable, Node]) -> dict[Variable, Node]:
        following = {} if self.counter is None else {self.counter: present[self.counter] + 1}
        for variable, value in self.observed.items():
            share: Any = self.momentum
            if share is None and self.counter is not None:
                share = 1 / astype(following[self.counter], variable.dtype)
            following[variable] = present[variable] * (1 - share) + value * share
        return following


def _observed(
    x: Node, axes: Sequence[int], mean: Variable, variance: Variable
) -> dict[Variable, Node]:
    """What this batch would have the running statistics be."""
    count = as_node(math.prod(x.shape[axis] for axis in axes))
    centre, spread = (reshape(moment, mean.shape) for moment in moments(x, axes))
    return {mean: centre, variance: spread * (count / (count - 1))}


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool | None = None,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
    *,
    num_batches_tracked: Any = None,
) -> Node:
    """`forall a: Float. a[n, c, h, w] -> a[c] -> a[c] -> a[n, c, h, w]`, for any axes after `c`:
    each channel less its mean and over its deviation, times `weight`, plus `bias`.

    In training those are the batch's own. Running statistics that are variables then move towards
    them by `momentum`, in each executable that computes the result. A variable given as
    `num_batches_tracked` counts those steps; with it, a momentum of None weighs all batches alike.
    By default the mode is that of the module that is being called, or else inference.

    >>> gorg.evaluate(gorg.nn.batch_norm([[1.0], [5.0]], None, None, training=True, eps=0))
    array([[-1.],
           [ 1.]])
    """
    training = function_mode(training, alone=None)
    x, epsilon = as_float(x), as_node(settings.number("eps", eps))
    mean, variance, weight, bias = _spread(
        x, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if (mean is None) != (variance is None) or (mean is None and not training):
        refuse("give both running_mean and running_var; only in training may both be None")
    if mean is not None and variance is not None and not training:
        gain = _affine(call("rsqrt", variance + epsilon), weight, None)
        y = _affine(x - mean, gain, bias)
        return without_mode(y) if training is None else y

    axes = (-x.ndim, *range(2 - x.ndim, 0))
    count = sizes.product(known_sizes(x)[axis] for axis in axes)
    if isinstance(count, int) and count < 2:
        refuse(f"training needs more than one value for each channel, and {x.type} has {count}")
    if isinstance(running_mean, Variable) and isinstance(running_var, Variable):
        counters = [num_batches_tracked] if isinstance(num_batches_tracked, Variable) else []
        if momentum is not None or not counters:
            momentum = settings.number("momentum", momentum, 0, 1)
        observed = _observed(x, axes, running_mean, running_var)
        # The updates ride on `eps`, which the gradient needs even where the result is not kept.
        epsilon = with_step(
            epsilon, [*observed, *counters], _Averaging(observed, momentum, *counters)
        )
    return Standardise(axes, needs_two=True).on(x, epsilon, weight, bias)


class _Norm(Layer):
    weight: Parameter | None
    bias: Parameter | None

    def _initial(self, name: str, size: int, rng: np.random.Generator) -> Variable:
        if name == "num_batches_tracked":
            return Buffer(np.int64(0))
        value = self._zeros(name, size) + (name in ("weight", "running_var"))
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
        self.eps, self.affine = settings.number("eps", eps), affine
        self.momentum = None if momentum is None else settings.number("momentum", momentum, 0, 1)
        self.track_running_stats = track_running_stats
        self._start("num_features", num_features, dtype)

    def _shapes(self, size: int) -> Shapes:
        learned, tracked = ((size,) if x else None for x in (self.affine, self.track_running_stats))
        statistics = {"running_mean": tracked, "running_var": tracked}
        counter = {"num_batches_tracked": tracked and ()}
        return {"weight": learned, "bias": learned, **statistics, **counter}

    def forward(self, x: Any) -> Node:
        x = as_float(x)
        if x.ndim not in self._inputs:
            refuse(f"the input must be {' or '.join(self._inputs.values())}, not {x.type}")
        self._take(x, 1 - x.ndim, "channels")
        variables = self.running_mean, self.running_var, self.weight, self.bias
        options = None if self.track_running_stats else True, self.momentum, self.eps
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
        self.eps, self.elementwise_affine = settings.number("eps", eps), elementwise_affine
        self._has_bias = bias
        self._start("normalized_shape", last, dtype)

    def _keep_size(self, size: int | None) -> None:
        self.normalized_shape = (*self._leading, size)

    def _shapes(self, size: int) -> Shapes:
        shape = (*self._leading, size) if self.elementwise_affine else None
        return {"weight": shape, "bias": shape if self._has_bias else None}

    def forward(self, x: Any) -> Node:
        x = as_float(x)
        self._take(x, -1, "features")
        for axis, size in enumerate(self._leading, -len(self.normalized_shape)):
            self._require(x, axis, size, "features")
        ones = blank(last_sizes(x, len(self.normalized_shape)), x.dtype, 1)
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
        self.eps, self.affine = settings.number("eps", eps), affine
        self._start("num_channels", num_channels, dtype)

    def _shapes(self, size: int) -> Shapes:
        return dict.fromkeys(("weight", "bias"), (size,) if self.affine else None)

    def forward(self, x: Any) -> Node:
        _channels(x := as_float(x))
        self._take(x, 1 - x.ndim, "channels")
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
