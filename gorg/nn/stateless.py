"""Layers without variables. Most are just a function with its settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from gorg.errors import BadValueError
from gorg.graph import settings, symbolic
from gorg.graph.node import Node, as_node, known_sizes, refuse
from gorg.nn import activations, losses
from gorg.nn.functional import layer_dropout
from gorg.nn.layer import Layer
from gorg.ops import functions
from gorg.ops.base import from_end
from gorg.ops.layout import reshape
from gorg.types import sizes


class Identity(Layer):
    """Gives its input. It ignores its settings, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        pass

    def _check_arguments(self, args: tuple[Any, ...]) -> None:
        """It hands on anything."""

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Layer):
    """Joins the axes from `start_dim` to `end_dim`, both included.

    >>> gorg.nn.Flatten()(gorg.input("x", "f32[n, 8, 7, 7]")).type
    f32[n, 392]
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Node:
        shape = known_sizes(x := as_node(x))
        first, last = (from_end(x, axis) + x.ndim for axis in (self.start_dim, self.end_dim))
        if first > last:
            refuse(f"start_dim comes after end_dim in {x.type}", BadValueError)
        joined = symbolic.public(sizes.product(shape[first : last + 1]), as_node)
        return reshape(x, (*x.shape[:first], joined, *x.shape[last + 1 :]))


class Dropout(Layer):
    """`dropout` in training mode, and the identity otherwise.

    >>> gorg.evaluate(gorg.nn.Dropout(0.9)([1.0, 2.0]))
    array([1., 2.])
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = settings.number("p", p, 0, 1)

    def forward(self, x: Any) -> Node:
        return layer_dropout(x, self.p)


class Applying(Layer):
    """Its settings are its function's, after the operands. `inplace` means nothing to a graph."""

    _function: ClassVar[Callable[..., Node]]
    _operands = 1

    def __init_subclass__(cls, function: Callable[..., Node] | None = None) -> None:
        if function is not None:
            cls._function = function

    def __init__(self, *args: Any, inplace: bool = False, **keywords: Any) -> None:
        signature = inspect.signature(type(self)._function)
        own = list(signature.parameters.values())[self._operands :]
        try:
            bound = signature.replace(parameters=own).bind(*args, **keywords)
        except TypeError as error:
            refuse(f"{type(self).__name__}({', '.join(x.name for x in own)}): {error}")
        bound.apply_defaults()
        self._settings = list(bound.arguments)
        vars(self).update(bound.arguments)

    def _apply(self, *operands: Any) -> Node:
        return type(self)._function(*operands, **{x: getattr(self, x) for x in self._settings})


class Unary(Applying):
    def forward(self, x: Any) -> Node:
        return self._apply(x)


class _Loss(Applying):
    _operands = 2

    def forward(self, x: Any, target: Any) -> Node:
        return self._apply(x, target)


class Softmax(Unary, function=activations.softmax):
    """`softmax` along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class LogSoftmax(Unary, function=activations.log_softmax):
    """`log_softmax` along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class ReLU(Unary, function=activations.relu):
    """`relu` as a layer."""


class ReLU6(Unary, function=activations.relu6):
    """`relu6` as a layer."""


class LeakyReLU(Unary, function=activations.leaky_relu):
    """`leaky_relu` as a layer."""


class ELU(Unary, function=activations.elu):
    """`elu` as a layer."""


class SELU(Unary, function=activations.selu):
    """`selu` as a layer."""


class GELU(Unary, function=activations.gelu):
    """`gelu` as a layer."""


class SiLU(Unary, function=activations.silu):
    """`silu` as a layer."""


class Mish(Unary, function=activations.mish):
    """`mish` as a layer."""


class Softplus(Unary, function=activations.softplus):
    """`softplus` as a layer."""


class LogSigmoid(Unary, function=activations.log_sigmoid):
    """`log_sigmoid` as a layer."""


class Hardtanh(Unary, function=activations.hardtanh):
    """`hardtanh` as a layer."""


class Hardsigmoid(Unary, function=activations.hardsigmoid):
    """`hardsigmoid` as a layer."""


class Hardswish(Unary, function=activations.hardswish):
    """`hardswish` as a layer."""


class Sigmoid(Unary, function=functions.sigmoid):
    """`sigmoid` as a layer."""


class Tanh(Unary, function=functions.tanh):
    """`tanh` as a layer."""


class CrossEntropyLoss(_Loss, function=losses.cross_entropy):
    """`cross_entropy` as a layer."""


class NLLLoss(_Loss, function=losses.nll_loss):
    """`nll_loss` as a layer."""


class BCEWithLogitsLoss(_Loss, function=losses.binary_cross_entropy_with_logits):
    """`binary_cross_entropy_with_logits` as a layer."""


class MSELoss(_Loss, function=losses.mse_loss):
    """`mse_loss` as a layer."""


class L1Loss(_Loss, function=losses.l1_loss):
    """`l1_loss` as a layer."""


class HuberLoss(_Loss, function=losses.huber_loss):
    """`huber_loss` as a layer."""
