"""Telling that two nodes are one expression, written twice."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from gorg.graph.node import Constant, Node, concrete_dtype
from gorg.graph.op import identity_of
from gorg.ops.base import literal_of
from gorg.ops.elementwise.casting import Cast
from gorg.ops.rewrites.patterns import operand_orders, row_name, uncast

# This bounds the recursion. Nodes that take longer to meet in shared ones count as different.
_MAX_DEPTH = 64


def number_of(node: Node) -> float | None:
    """The value of a scalar constant, if that is real."""
    node = uncast(node)
    source = node.inputs[0] if isinstance(node.op, Cast) else node
    if type(source) is not Constant or source.type.shape.sizes:
        return None
    literal = literal_of(source)
    return None if literal is None or np.iscomplex(literal) else float(literal.real)


class Sameness:
    """It keeps its answers, so that comparing each turn of a recurrence with the last is linear."""

    def __init__(self, leaves: Container[Node] = ()) -> None:
        """Each of `leaves` is only itself."""
        self._leaves = leaves
        self._known: dict[tuple[Node, Node], bool] = {}

    def is_same(self, x: Node, y: Node, depth: int = 0) -> bool:
        """Whether they have the same value and derivatives, though one may have been widened."""
        x = uncast(x, self._leaves)
        y = uncast(y, self._leaves)
        if x is y:
            return True
        if depth == _MAX_DEPTH:
            return False
        key = x, y
        if key not in self._known:
            self._known[key] = self._compare(x, y, depth + 1)
        return self._known[key]

    def _compare(self, x: Node, y: Node, depth: int) -> bool:
        if x in self._leaves or y in self._leaves:
            return False
        first = x._application
        second = y._application
        if first is None or second is None:
            return _is_same_constant(x, y, may_stretch=False)
        if _differ_in_dtype(x, y):
            return False
        name = row_name(first.op)
        # A transform makes an `identity` to tell one use of a value from the others.
        if name != row_name(second.op) or first.op._is_alias or first.gives_tuple:
            return False
        if name is None and identity_of(first.op) != identity_of(second.op):
            return False

        def is_same_operand(p: Node, q: Node) -> bool:
            if self.is_same(p, q, depth):
                return True
            p = uncast(p, self._leaves)
            q = uncast(q, self._leaves)
            # `1 + x` is `ones_like(x) + x`.
            if name is None or p in self._leaves or q in self._leaves:
                return False
            return _is_same_constant(p, q, may_stretch=True) and x.type.shape == y.type.shape

        orders = operand_orders(second)
        return any(all(map(is_same_operand, first.inputs, order)) for order in orders)


def _differ_in_dtype(x: Node, y: Node) -> bool:
    return len({concrete_dtype(x), concrete_dtype(y)} - {None}) == 2


def _is_same_constant(x: Node, y: Node, *, may_stretch: bool) -> bool:
    if type(x) is not Constant or type(y) is not Constant:
        return False
    if _differ_in_dtype(x, y):
        return False
    if not may_stretch and x.type.shape != y.type.shape:
        return False
    first = x._literal
    second = y._literal
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return type(first) is type(second) and bool(first == second)
    if may_stretch:
        return 0 in (first.ndim, second.ndim) and bool(np.all(first == second))
    return np.array_equal(first, second, equal_nan=True)
