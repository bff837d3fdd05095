"""Operands, such as weights and masks, whose shape follows from another's."""

from __future__ import annotations

from typing import Any

from gorg.graph.node import Node, as_node
from gorg.graph.reverse import require_type
from gorg.ops.elementwise.casting import astype, is_exact
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar


def require_sizes(node: Node, sizes: tuple[Size, ...], problem: str) -> None:
    """These are its sizes. In `problem`, `{}` stands for its type."""
    require_type(node, TensorType(node.dtype, Shape(sizes)), problem)


def require_last_sizes(node: Node, sizes: tuple[Size, ...], problem: str) -> None:
    """As `require_sizes`, but any axes may come before these."""
    require_type(node, TensorType(node.dtype, Shape(sizes, RowVar())), problem)


def shaped(name: str, value: Any, model: Node, shape: Shape, reason: str = "") -> Node:
    """`value`, which must have this shape without stretching, in the dtype of `model`."""
    node = as_node(value)
    node = astype(node, model.dtype) if is_exact(node) else node
    wanted = TensorType(model.dtype, shape)
    require_type(node, wanted, f"{name} must be {wanted}{reason}, not {{}}")
    return node
