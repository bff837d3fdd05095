"""What all optimisers share: the rate, the step count, and state for each variable."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, ValuesView
from typing import Any

import numpy as np

from gorg import tree
from gorg.errors import BadValueError
from gorg.graph.leaves import variable
from gorg.graph.node import Node, Variable, as_node, refuse
from gorg.graph.reverse import gradients, may_be_float, require_type
from gorg.graph.walk import ancestors
from gorg.ops.casting import astype
from gorg.ops.state import checked_updates
from gorg.types.terms import Shape, TensorType

Updates = dict[Variable, Node]
Rate = float | Callable[[Node], Any]


def in_range(name: str, value: Any, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = "" if below == math.inf else f" and below {below}"
        raise BadValueError(f"{name} must be a number that is at least 0{limit}, not {value!r}")
    return float(value)


class Optimizer:
    """The base of the optimisers. The rate is a number, or a function of the step node."""

    def __init__(self, learning_rate: Rate, weight_decay: float) -> None:
        self._rate = (
            learning_rate if callable(learning_rate) else in_range("the rate", learning_rate)
        )
        self._weight_decay = in_range("weight_decay", weight_decay)
        self._step = variable(np.int64(0), "step", trainable=False)
        # One for each dtype in use, so that an f32 model needs no f64 on its device.
        self._rates: dict[Any, Variable] = {}
        self._state: dict[tuple[Variable, str], Variable] = {}

    @property
    def learning_rate(self) -> Rate:
        """Assigning a number takes effect at the next step, with no recompile."""
        return self._rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if callable(self._rate):
            raise BadValueError("this optimiser's rate follows a schedule, and cannot be assigned")
        self._rate = in_range("the rate", rate)
        for stored in self._rates.values():
            stored.value = self._rate

    @property
    def step_count(self) -> int:
        """The number of steps taken."""
        return int(self._step.value)

    def minimize(self, loss: Node, wrt: Any = None) -> Updates:
        """The updates of one step down `loss`, by default for the trainable variables it uses."""
        if wrt is None:
            used = (node for node in ancestors([as_node(loss)]) if isinstance(node, Variable))
            wrt = [node for node in used if node.trainable and may_be_float(node)]
            if not wrt:
                refuse("the loss uses no trainable variable; make weights with gorg.variable")
        elif isinstance(wrt, Iterator | ValuesView):
            wrt = list(wrt)
        if not (variables := tree.leaves(wrt)):
            refuse("wrt holds no variable; an iterator of them can be used only once")
        return self.apply_gradients(dict(zip(variables, gradients(loss, variables), strict=True)))

    def apply_gradients(self, grads_by_variable: Mapping[Any, Any]) -> Updates:
        """The updates of one step along these gradients."""
        updates = {self._step: self._step + 1}
        for weight, grad in checked_updates(grads_by_variable).items():
            if not may_be_float(weight):
                refuse(f"only a float variable can be trained, and {weight} is not one")
            if self._weight_decay:
                grad = grad + self._weight_decay * weight
            updates |= self._update(weight, grad, self._rate_in(weight.dtype))
        return updates

    def _update(self, weight: Variable, grad: Node, rate: Node) -> Updates:
        raise NotImplementedError

    def _rate_in(self, dtype: Any) -> Node:
        if callable(self._rate):
            rate = astype(self._rate(self._step), dtype)
            require_type(rate, TensorType(dtype, Shape()), "a schedule gives a scalar, not {}")
            return rate
        if dtype not in self._rates:
            self._rates[dtype] = variable(dtype.type(self._rate), "learning_rate", trainable=False)
        return self._rates[dtype]

    def _slot(self, weight: Variable, name: str) -> Variable:
        """State of the weight's type that starts at zero. Building a step again finds the same."""
        if (weight, name) not in self._state:
            zeros = np.zeros_like(weight._storage.host)
            label = name if weight.name is None else f"{weight.name}.{name}"
            self._state[weight, name] = variable(zeros, label, trainable=False)
        return self._state[weight, name]
