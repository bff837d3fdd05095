"""Operands, such as weights and masks, whose shape follows from another's."""

from __future__ import annotations

from gorg.graph.node import Node
from gorg.graph.reverse import require_type
from gorg.ops.casting import astype, is_exact
from gorg.types.terms import Shape, TensorType


def shaped(name: str, node: Node, model: Node, shape: Shape, reason: str = "") -> Node:
    """`node`, which must have this shape without stretching, in the dtype of `model`."""
    node = astype(node, model.dtype) if is_exact(node) else node
    wanted = TensorType(model.dtype, shape)
    require_type(node, wanted, f"{name} must be {wanted}{reason}, not {{}}")
    return node
