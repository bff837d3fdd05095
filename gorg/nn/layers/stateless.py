"""Layers without variables. Most are just a function with its settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, refuse
from gorg.nn.functional import activations, losses, spatial
from gorg.nn.functional.dense import layer_dropout
from gorg.nn.layers.base import Layer
from gorg.ops.base import from_end
from gorg.ops.elementwise.widths import as_data
from gorg.ops.shapes.layout import reshape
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
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, x: Any) -> Node:
        x = as_data(x)
        shape = known_sizes(x)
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


class _FunctionLayer(Layer):
    """Its settings are its function's, after the operands. `inplace` means nothing to a graph."""

    _function: ClassVar[Callable[..., Node]]
    _operands = 1

    def __init_subclass__(cls, function: Callable[..., Node] | None = None) -> None:
        if function is not None:
            cls._function = function
            cls.__doc__ = cls.__doc__ or f"`{function.__name__}` as a layer."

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


class _Unary(_FunctionLayer):
    def forward(self, x: Any) -> Node:
        return self._apply(x)


class _Loss(_FunctionLayer):
    _operands = 2

    def forward(self, x: Any, target: Any) -> Node:
        return self._apply(x, target)


class Softmax(_Unary, function=activations.softmax):
    """`softmax` along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class LogSoftmax(_Unary, function=activations.log_softmax):
    """`log_softmax` along the axis `dim`."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class ReLU(_Unary, function=activations.relu): ...


class ReLU6(_Unary, function=activations.relu6): ...


class LeakyReLU(_Unary, function=activations.leaky_relu): ...


class ELU(_Unary, function=activations.elu): ...


class SELU(_Unary, function=activations.selu): ...


class GELU(_Unary, function=activations.gelu): ...


class SiLU(_Unary, function=activations.silu): ...


class Mish(_Unary, function=activations.mish): ...


class Softplus(_Unary, function=activations.softplus): ...


class LogSigmoid(_Unary, function=activations.log_sigmoid): ...


class Hardtanh(_Unary, function=activations.hardtanh): ...


class Hardsigmoid(_Unary, function=activations.hardsigmoid): ...


class Hardswish(_Unary, function=activations.hardswish): ...


class Sigmoid(_Unary, function=activations.sigmoid): ...


class Tanh(_Unary, function=activations.tanh): ...


class MaxPool1d(_Unary, function=spatial.max_pool1d): ...


class MaxPool2d(_Unary, function=spatial.max_pool2d): ...


class AvgPool1d(_Unary, function=spatial.avg_pool1d): ...


class AvgPool2d(_Unary, function=spatial.avg_pool2d): ...


class AdaptiveAvgPool2d(_Unary, function=spatial.adaptive_avg_pool2d): ...


class Upsample(_Unary, function=spatial.interpolate): ...


class CrossEntropyLoss(_Loss, function=losses.cross_entropy): ...


class NLLLoss(_Loss, function=losses.nll_loss): ...


class BCEWithLogitsLoss(_Loss, function=losses.binary_cross_entropy_with_logits): ...


class MSELoss(_Loss, function=losses.mse_loss): ...


class L1Loss(_Loss, function=losses.l1_loss): ...


class HuberLoss(_Loss, function=losses.huber_loss): ...
