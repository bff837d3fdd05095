"""Telling that two nodes are one expression, written twice."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from gorg.graph.node import Constant, Node, Ticket, concrete_dtype
from gorg.graph.op import identity_of
from gorg.ops.base import literal_of
from gorg.ops.casting import Cast
from gorg.ops.elementwise import Elementwise

# This bounds the recursion. Nodes that take longer to meet in shared ones count as different.
_MAX_DEPTH = 64


def row_name(op: object) -> str | None:
    """Which row of the elementwise table the op is, if any."""
    return op.name if isinstance(op, Elementwise) else None


def number_of(node: Node) -> float | None:
    """The value of a scalar constant."""
    source = node.inputs[0] if isinstance(node.op, Cast) else node
    if isinstance(source, Ticket) or source.type.shape.sizes:
        return None
    literal = literal_of(source)
    return None if literal is None else float(literal)


def is_same(a: Node, b: Node, leaves: Container[Node] = ()) -> bool:
    """Whether they have the same value and derivatives. Each of `leaves` is only itself."""
    known: dict[tuple[int, int], bool] = {}

    def same(x: Node, y: Node, depth: int) -> bool:
        if x is y:
            return True
        if (key := (id(x), id(y))) not in known:
            known[key] = depth < _MAX_DEPTH and compare(x, y, depth + 1)
        return known[key]

    def compare(x: Node, y: Node, depth: int) -> bool:
        if x in leaves or y in leaves:
            return False
        first, second = x._application, y._application
        if first is None or second is None:
            return _is_same_constant(x, y)
        name = row_name(first.op)
        # A transform makes an `identity` to tell one use of a value from the others.
        if first.height != second.height or first.gives_tuple or name == "identity":
            return False
        if identity_of(first.op) != identity_of(second.op):
            return False
        orders = [second.inputs, second.inputs[::-1]][: 1 + (name in ("add", "multiply"))]
        pairings = (zip(first.inputs, order, strict=True) for order in orders)
        return any(all(same(p, q, depth) for p, q in pairs) for pairs in pairings)

    return same(a, b, 0)


def _is_same_constant(x: Node, y: Node) -> bool:
    if type(x) is not Constant or type(y) is not Constant or x.type.shape != y.type.shape:
        return False
    if concrete_dtype(x) is not concrete_dtype(y):
        return False
    if isinstance(x._literal, np.ndarray) and isinstance(y._literal, np.ndarray):
        return np.array_equal(x._literal, y._literal, equal_nan=True)
    return type(x._literal) is type(y._literal) and bool(x._literal == y._literal)
