"""Activations of the form `x * gate(x)`: GELU in both its forms, and SiLU.

As a product, the gradient would keep the gate in a buffer of its own. Here the slope is one scalar
function of `x`, which is computed again where the gradient needs it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, apply, select
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.elementwise import oracles
from gorg.ops.elementwise.table import call, scale

_ROOT_HALF = math.sqrt(0.5)
_DENSITY = 1 / math.sqrt(2 * math.pi)
# (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its digits in the left tail.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _logit(name: str, x: Any) -> tuple[Any, Any, Any]:
    """`u`, `x u'` and `x u''` for the gate `sigmoid(u(x))`, of an array, expression or node."""
    if name == "silu":
        return x, x, 0
    square = x * x
    return x * (_LINEAR + _CUBIC * square), x * (_LINEAR + 3 * _CUBIC * square), 6 * _CUBIC * square


@saved.op("Gated", name=saved.one_of("gelu", "gelu_tanh", "silu"), is_slope=saved.FLAG)
@attrs.frozen
class Gated(Primitive):
    name: str
    is_slope: bool = False

    signature = "forall a: Float. a[..s] -> a[..s]"

    def __str__(self) -> str:
        return f"the slope of {self.name}" if self.is_slope else self.name

    def do(self, *inputs: np.ndarray) -> Any:
        x = inputs[0].astype(np.float64)
        if self.name == "gelu":
            gate = oracles.erfc(-_ROOT_HALF * x) / 2
            density = _DENSITY * np.exp(-x * x / 2)
            lever = x
        else:
            logit, lever, _ = _logit(self.name, x)
            gate = np.exp(-np.logaddexp(0, -logit))
            density = gate * np.exp(-np.logaddexp(0, logit))
        return self._from(np.where, x, gate, density, lever).astype(inputs[0].dtype)

    def _from(self, choose: Callable[..., Any], x: Any, gate: Any, density: Any, lever: Any) -> Any:
        """`density * lever` is `x * gate'(x)`. What has vanished outweighs an infinity."""
        if self.is_slope:
            return gate + choose(density <= 0, 0, density * lever)
        return choose(gate <= 0, 0, gate * x)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        (x,) = inputs
        if not self.is_slope:
            return [scale(grad, Gated(self.name, is_slope=True)(x))]
        if self.name == "gelu":
            return [scale(grad, scale(_DENSITY * call("exp", -0.5 * x * x), 2 - x * x))]
        logit, lever, bend = _logit(self.name, x)
        rate = 1 if self.name == "silu" else _LINEAR + 3 * _CUBIC * x * x
        up = call("sigmoid", logit)
        down = call("sigmoid", -logit)
        return [scale(grad, scale(up * down, rate * (2 + lever * (down - up)) + bend))]

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        def scalar(x: Expr) -> Any:
            if self.name == "gelu":
                gate = apply("erfc", -_ROOT_HALF * x) * 0.5
                return self._from(select, x, gate, apply("exp", -0.5 * x * x) * _DENSITY, x)
            logit, lever, _ = _logit(self.name, x)
            small = apply("exp", -apply("abs", logit))
            large = 1 / (1 + small)
            gate = select(logit >= 0, large, small * large)
            return self._from(select, x, gate, small * large * large, lever)

        return builder.map(shape, lambda index: scalar(inputs[0].at(index)))
