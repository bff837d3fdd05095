"""Batch, layer and group norm.

They work in f32 on 16-bit floats, whose variance could overflow and whose `eps` could vanish.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from gorg.diagnostics import settings
from gorg.graph.node import Node, Variable, adaptable, known_sizes, last_sizes, refuse
from gorg.nn.context import function_mode
from gorg.nn.functional.operands import shaped
from gorg.ops.effects.modes import without_mode
from gorg.ops.effects.state import with_step
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.elementwise.table import call
from gorg.ops.elementwise.widths import floating, in_float
from gorg.ops.reductions.norms import Standardise, moments
from gorg.ops.shapes.layout import expand_dims, reshape
from gorg.types import sizes
from gorg.types.terms import Shape


def _affine(y: Node, weight: Node | None, bias: Node | None) -> Node:
    y = y if weight is None else y * widened(weight)
    return y if bias is None else y + widened(bias)


def channels_of(x: Node) -> sizes.Size:
    if x.ndim < 2:
        refuse(f"the input is [batch, channels, ...], and {x.type} has no axis of channels")
    return known_sizes(x)[1]


def _spread(x: Node, **values: Any) -> list[Node | None]:
    """Each of these values for the channels, in a shape that broadcasts against `x`."""
    axes = range(2 - x.ndim, 0)

    def spread(name: str, value: Any) -> Node:
        shape = Shape((channels_of(x),))
        vector = shaped(name, value, x, shape, f", for the channels of {x.type}")
        return widened(expand_dims(vector, axes))

    return [None if value is None else spread(name, value) for name, value in values.items()]


def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Node:
    """`forall a: Float. a[..s, n] -> a[n] -> a[n] -> a[..s, n]`: rows of mean 0 and variance 1,
    times `weight`, plus `bias`. If those have several axes, a row is that many of the last.

    >>> gorg.evaluate(gorg.nn.layer_norm([1.0, 5.0], eps=0))
    array([-1.,  1.])
    """
    shapes = [adaptable(value).type.shape for value in (weight, bias) if value is not None]
    rank = max([1, *(len(shape.sizes) for shape in shapes)])
    x = floating(x)
    row = Shape(last_sizes(x, rank))
    reason = f", for the last axes of {x.type}"
    weight, bias = (
        value if value is None else shaped(name, value, x, row, reason)
        for name, value in (("weight", weight), ("bias", bias))
    )
    y = Standardise(tuple(range(-rank, 0))).on(widened(x), settings.number("eps", eps))
    return astype(_affine(y, weight, bias), x.dtype)


def group_norm(
    x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Node:
    """`forall a: Float. a[n, c, h, w] -> a[c] -> a[c] -> a[n, c, h, w]`, for any axes after `c`:
    mean 0 and variance 1 in each group of a sample's channels, times `weight`, plus `bias`.

    >>> gorg.evaluate(gorg.nn.group_norm([[1.0, 5.0, 30.0, 10.0]], 2, eps=0))
    array([[-1.,  1.,  1., -1.]])
    """
    groups = settings.count("num_groups", num_groups)
    x = floating(x)
    channels = channels_of(x)
    if isinstance(channels, int) and channels % groups:
        refuse(f"the {channels} channels of {x.type} do not divide into {groups} groups")
    weight, bias = _spread(x, weight=weight, bias=bias)
    grouped = reshape(widened(x), (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = Standardise(tuple(range(1 - x.ndim, 0))).on(grouped, settings.number("eps", eps))
    return astype(_affine(reshape(y, x.shape), weight, bias), x.dtype)


@attrs.frozen(eq=False)
class _RunningAverage:
    """One step of running statistics. With no momentum, every batch counts the same."""

    observed: Mapping[Variable, Node]
    momentum: float | None
    counter: Variable | None = None

    def __call__(self, present: Mapping[Variable, Node]) -> dict[Variable, Node]:
        following = {} if self.counter is None else {self.counter: present[self.counter] + 1}
        for variable, value in self.observed.items():
            share: Any = self.momentum
            if share is None and self.counter is not None:
                share = 1 / astype(following[self.counter], value.dtype)
            average = widened(present[variable]) * (1 - share) + value * share
            following[variable] = astype(average, variable.dtype)
        return following


def _observed(
    x: Node, axes: Sequence[int], mean: Variable, variance: Variable
) -> dict[Variable, Node]:
    """What this batch would have the running statistics be."""
    count = in_float(math.prod(x.shape[axis] for axis in axes), x.dtype)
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
    eps_value = settings.number("eps", eps)
    x = floating(x)
    mean, variance, weight, bias = _spread(
        x, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    wide = widened(x)
    epsilon = in_float(eps_value, wide.dtype)
    if (mean is None) != (variance is None) or (mean is None and not training):
        refuse("give both running_mean and running_var; only in training may both be None")
    if mean is not None and variance is not None and not training:
        gain = _affine(call("rsqrt", variance + epsilon), weight, None)
        y = astype(_affine(wide - mean, gain, bias), x.dtype)
        return without_mode(y) if training is None else y

    axes = (-x.ndim, *range(2 - x.ndim, 0))
    count = sizes.product(known_sizes(x)[axis] for axis in axes)
    if isinstance(count, int) and count < 2:
        refuse(f"training needs more than one value for each channel, and {x.type} has {count}")
    if isinstance(running_mean, Variable) and isinstance(running_var, Variable):
        counters = [num_batches_tracked] if isinstance(num_batches_tracked, Variable) else []
        if momentum is not None or not counters:
            momentum = settings.number("momentum", momentum, 0, 1)
        observed = _observed(wide, axes, running_mean, running_var)
        # The updates ride on `eps`, which the gradient needs even where the result is not kept.
        average = _RunningAverage(observed, momentum, *counters)
        epsilon = with_step(epsilon, [*observed, *counters], average)
    return astype(Standardise(axes, needs_two=True).on(wide, epsilon, weight, bias), x.dtype)
