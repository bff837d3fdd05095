"""Comparing derivatives with finite differences, along random directions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gorg import tree
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import freeze
from gorg.errors import BadValueError, NoDerivativeError, NumericsError
from gorg.frontend import eager, tracing
from gorg.frontend.python import tracing as python
from gorg.graph import scope, values
from gorg.graph.forward import push_forward
from gorg.graph.node import Input, Node, like, refuse, type_of
from gorg.graph.reverse import between, conjugate, gradients, may_be_float
from gorg.graph.walk import flatten_nodes
from gorg.ops import numbers
from gorg.ops.elementwise.casting import astype, weak_type
from gorg.support.origins import Origin
from gorg.types import dtypes


def _total(terms: Iterable[Node]) -> Node:
    """Of their real parts."""
    return functools.reduce(operator.add, (astype(term, dtypes.F64).sum() for term in terms))


class _Checker:
    """Each order is the slope of one scalar: a random sum of the derivatives before it."""

    def __init__(self, name: str, inputs: Sequence[Node], point: Sequence[np.ndarray]) -> None:
        self.name = name
        self.inputs = inputs
        self.point = point
        self.random = np.random.default_rng(0)
        self.epsilon = max(float(np.spacing(np.ones((), x.real.dtype))) for x in point)

    def function(self, outputs: Sequence[Node]) -> Callable[..., Any]:
        """It makes no update, so every call sees the same variables and draws."""
        frozen = freeze(self.inputs, outputs, {})
        frozen.updates.clear()
        structure = tree.flatten(list(outputs))[1]
        return Executable(frozen, structure, eager.backend_for(outputs), None)

    def normal(self, model: Any) -> Any:
        """With the shape of `model`, and complex if that is."""
        real = self.random.standard_normal(np.shape(model))
        if np.iscomplexobj(model):
            return real + 1j * self.random.standard_normal(np.shape(model))
        return real

    def weighted(self, nodes: Sequence[Node]) -> list[Node]:
        arrays = self.function(nodes)(*self.point)
        pairs = zip(nodes, arrays, strict=True)
        return [x * np.asarray(self.normal(a), a.dtype) for x, a in pairs]

    def check(self, nodes: Sequence[Node], order: int) -> list[Node]:
        """Gives the derivatives of `nodes`, for the next order."""
        terms = self.weighted(nodes)
        y = _total(terms)
        direction = [
            np.asarray(np.where(x == 0, 1, np.abs(x)) * self.normal(x), x.dtype) for x in self.point
        ]
        slopes = {}
        following = list[Node]()
        refusal = None
        try:
            seeds = {x: like(x) + v for x, v in zip(self.inputs, direction, strict=True)}
            slopes["forward"] = push_forward(between(self.inputs, [y]), seeds).get(y, like(y))
            following = [slopes["forward"]]
        except NoDerivativeError as error:
            refusal = error
        try:
            following = gradients(y, list(self.inputs))
            slopes["reverse"] = _total(map(operator.mul, map(conjugate, following), direction))
        except NoDerivativeError:
            if refusal:
                raise

        expected, margin = self.difference(self.function([y, _total(map(abs, terms))]), direction)
        found = self.function(list(slopes.values()))(*self.point)
        for mode, slope in reversed(list(zip(slopes, found, strict=True))):
            if not abs(slope - expected) <= margin:
                refuse(
                    f"the derivative of order {order} of {self.name}, along a random direction,"
                    f" is {slope:.9g} in {mode} mode, but {expected:.9g} ± {margin:.2g} by"
                    " finite differences",
                    NumericsError,
                )
        return following

    def difference(
        self, function: Callable[..., Any], direction: Sequence[np.ndarray]
    ) -> tuple[float, float]:
        """The slope, and a generous bound on its error: from truncation, and from rounding."""
        step = self.epsilon ** (1 / 3)
        pairs = list(zip(self.point, direction, strict=True))
        at = {
            k: function(*(np.asarray(x + k * step * v, x.dtype) for x, v in pairs))
            for k in (-2, -1, 1, 2)
        }
        near, far = ((at[k][0] - at[-k][0]) / (2 * k * step) for k in (1, 2))
        rounding = 16 * self.epsilon * at[1][1] / step + self.epsilon**0.5 * abs(near)
        return float(near), float(2 * abs(near - far) + rounding)


def _is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or dtype in dtypes.INEXACT


def check_gradients(f: Callable[..., Any], *args: Any, order: int = 2) -> None:
    """Raise `NumericsError` unless the derivatives of `f` at `args` match finite differences.

    It checks each order up to `order`, in both modes where `f` has both, by every float in `args`.
    A complex one moves in both parts. Use f64 or c128, since differences in f32 are too coarse to
    show a small mistake. Choose a point that is not a kink. It takes one random direction for each
    order. Its margin is an estimate of the error of its own differences. Variables are not updated.

    >>> gorg.check_gradients(lambda x: gorg.tanh(x) @ x, np.array([0.3, -1.2]))
    """
    eager.require_function(f)
    if not isinstance(order, int | np.integer) or order < 1:
        refuse(f"order is an int from 1 up, not {order!r}", BadValueError)
    leaves, structure = tree.flatten(args)
    floats = {
        number: values.as_array(leaf, "an argument")
        for number, leaf in enumerate(leaves)
        if isinstance(leaf, Node) or _is_inexact(tree.to_numpy(leaf).dtype)
    }
    if not floats:
        refuse("no argument is a float, so there is nothing to differentiate", BadValueError)
    inputs = [Input(type_of(x), Origin.here(), name=f"argument {k}") for k, x in floats.items()]
    for position, node in zip(floats, inputs, strict=True):
        # A Python number still yields to the arrays that it meets.
        leaves[position] = numbers.number(node) if weak_type(leaves[position]) else node
    with scope.inspecting():
        nodes = [*filter(may_be_float, flatten_nodes(python.apply(f, *structure.fill(leaves)))[0])]
    if not nodes:
        refuse("no result is a float, so there is nothing to differentiate", BadValueError)
    checker = _Checker(tracing.name_of(f), inputs, list(floats.values()))
    for reached in range(1, order + 1):
        nodes = checker.check(nodes, reached)
