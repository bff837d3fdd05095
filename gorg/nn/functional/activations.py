"""Activation functions. At a kink, each has PyTorch's gradient."""

from __future__ import annotations

import math
from typing import Any

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.graph.node import Node, refuse
from gorg.ops.base import from_end
from gorg.ops.elementwise.activations import Gated
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.elementwise.widths import as_data, floating, in_float
from gorg.ops.reductions.softmax import LogSoftmax, Softmax

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def relu(x: Any) -> Node:
    """`forall a: Num. a[..s] -> a[..s]`: `x` where it is positive. The gradient at 0 is 0.

    >>> gorg.evaluate(gorg.nn.relu([-1.0, 2.0]))
    array([0., 2.])
    """
    return call("relu", as_data(x))


def sigmoid(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `1 / (1 + exp(-x))`.

    >>> gorg.evaluate(gorg.nn.sigmoid([0, 1000]))
    array([0.5, 1. ])
    """
    return call("sigmoid", floating(x))


def tanh(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: the hyperbolic tangent.

    >>> gorg.evaluate(gorg.nn.tanh([0, 1000]))
    array([0., 1.])
    """
    return call("tanh", floating(x))


def softmax(x: Any, axis: int = -1) -> Node:
    """`forall a: Float. a[..s, n] -> a[..s, n]`: `exp(x)`, scaled to sum to 1 along `axis`.

    >>> gorg.evaluate(gorg.nn.softmax([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    x = floating(x)
    result: Node = Softmax(from_end(x, axis))(x)
    return result


def log_softmax(x: Any, axis: int = -1) -> Node:
    """`forall a: Float. a[..s, n] -> a[..s, n]`: `log(softmax(x))`, even where that underflows.

    >>> gorg.evaluate(gorg.nn.log_softmax([0.0, -1000.0]))
    array([    0., -1000.])
    """
    x = floating(x)
    result: Node = LogSoftmax(from_end(x, axis))(x)
    return result


def gelu(x: Any, approximate: str = "none") -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `x` times the normal distribution function at `x`.

    With `approximate="tanh"` it is the cheaper form that GPT-2 uses.

    >>> gorg.evaluate(gorg.nn.gelu([0.0, 1.0]))
    array([0.        , 0.84134475])
    """
    settings.one_of("approximate", approximate, "none", "tanh")
    return Gated("gelu" if approximate == "none" else "gelu_tanh")(floating(x))


def silu(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `x * sigmoid(x)`.

    >>> gorg.evaluate(gorg.nn.silu([0.0, 1.0]))
    array([0.        , 0.73105858])
    """
    return Gated("silu")(floating(x))


def mish(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `x * tanh(softplus(x))`.

    >>> gorg.evaluate(gorg.nn.mish([0.0, 1.0]))
    array([0.        , 0.86509839])
    """
    x = floating(x)
    # The gate is flat long before these limits, where its slope times an infinite `x` would be NaN.
    limited = call("at_most", call("at_least", x, -1000), 1000)
    return scale(call("tanh", call("softplus", limited)), x)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `x` where it is positive, else `negative_slope * x`.

    >>> gorg.evaluate(gorg.nn.leaky_relu([-1.0, 2.0]))
    array([-0.01,  2.  ])
    """
    x = floating(x)
    return where(x > 0, x, x * in_float(negative_slope, x.dtype))


def elu(x: Any, alpha: float = 1.0) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `x` where it is positive, else `alpha * expm1(x)`.

    >>> gorg.evaluate(gorg.nn.elu([-np.inf, 2.0]))
    array([-1.,  2.])
    """
    x = floating(x)
    return where(x > 0, x, call("expm1", x) * in_float(alpha, x.dtype))


def selu(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: the `elu` that keeps mean 0 and variance 1.

    >>> gorg.evaluate(gorg.nn.selu([0.0, 1.0]))
    array([0.        , 1.05070099])
    """
    return elu(x, _SELU_ALPHA) * _SELU_SCALE


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `log(1 + exp(beta * x)) / beta`, a smooth `relu`.

    Where `beta * x` is above `threshold`, it is `x`.

    >>> gorg.evaluate(gorg.nn.softplus([0.0, 1000.0]))
    array([6.93147181e-01, 1.00000000e+03])
    """
    beta = settings.number("beta", beta, -math.inf)
    if beta == 0:
        refuse("beta cannot be 0", BadValueError)
    x = floating(x)
    is_linear = x * beta > in_float(threshold, x.dtype)
    return where(is_linear, x, call("softplus", x * beta) * (1 / beta))


def log_sigmoid(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `log(sigmoid(x))`, even where that underflows.

    >>> gorg.evaluate(gorg.nn.log_sigmoid(-1000.0))
    np.float64(-1000.0)
    """
    return -call("softplus", -floating(x))


def hardtanh(x: Any, min_val: float = -1.0, max_val: float = 1.0) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `clip`, except that the gradient at a limit is 0.

    >>> gorg.evaluate(gorg.nn.hardtanh([-2.0, 0.5]))
    array([-1. ,  0.5])
    """
    min_val = settings.number("min_val", min_val, -math.inf)
    max_val = settings.number("max_val", max_val, min_val)
    x = floating(x)
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def relu6(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `x` limited to the range from 0 to 6.

    >>> gorg.evaluate(gorg.nn.relu6([-1.0, 2.0, 9.0]))
    array([0., 2., 6.])
    """
    return hardtanh(x, 0.0, 6.0)


def hardsigmoid(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: a ramp from 0 at -3 to 1 at 3.

    >>> gorg.evaluate(gorg.nn.hardsigmoid([-4.0, 0.0, 4.0]))
    array([0. , 0.5, 1. ])
    """
    return relu6(floating(x) + 3) * (1 / 6)


def hardswish(x: Any) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: `x * hardsigmoid(x)`.

    >>> gorg.evaluate(gorg.nn.hardswish([-4.0, 1.5, 4.0]))
    array([0.   , 1.125, 4.   ])
    """
    x = floating(x)
    return where(x <= -3, 0, where(x >= 3, x, x * (x + 3) * (1 / 6)))
