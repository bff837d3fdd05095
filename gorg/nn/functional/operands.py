"""Operands, such as weights and masks, whose dtype and shape follow from another's."""

from __future__ import annotations

from typing import Any

from gorg.graph.node import Node, concrete_dtype
from gorg.graph.reverse import require_type
from gorg.ops.elementwise.casting import astype, is_exact
from gorg.ops.elementwise.widths import as_data, require_dtype
from gorg.ops.shapes.extents import conformed
from gorg.types import dtypes
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar


def require_sizes(node: Node, sizes: tuple[Size, ...], problem: str) -> None:
    """These are its sizes. In `problem`, `{}` stands for its type."""
    require_type(node, TensorType(node.dtype, Shape(sizes)), problem)


def require_last_sizes(node: Node, sizes: tuple[Size, ...], problem: str) -> None:
    """As `require_sizes`, but any axes may come before these."""
    require_type(node, TensorType(node.dtype, Shape(sizes, RowVar())), problem)


def require_alike(name: str, node: Node, other_name: str, other: Node) -> None:
    """As in PyTorch, data and weights never promote each other. The wider one takes the blame."""
    dtype = concrete_dtype(node)
    other_dtype = concrete_dtype(other)
    if dtype is None or other_dtype is None:
        require_dtype(node, other.dtype, f"{name} is {{}}, and {other_name} is {other.type}")
    elif dtype.itemsize < other_dtype.itemsize:
        require_alike(other_name, other, name, node)
    else:
        problem = f"{name} is {{}}, and {other_name} is {dtypes.NAMES[other_dtype]}"
        advice = f"convert {name} with astype(gorg.{other_dtype})"
        require_dtype(node, other_dtype, f"{problem}; {advice}")


def beside(name: str, value: Any, model: Node) -> Node:
    """`value`, which has the dtype of the input `model`, or else is integers, numbers or lists."""
    node = as_data(value)
    node = astype(node, model.dtype) if is_exact(node) else node
    require_alike(name, node, "the input", model)
    return node


def shaped(name: str, value: Any, model: Node, shape: Shape, reason: str = "") -> Node:
    """`value`, which must have this shape without stretching, in the dtype of `model`."""
    node = beside(name, value, model)
    wanted = TensorType(model.dtype, shape)
    return conformed(node, wanted, f"{name} must be {wanted}{reason}, not {{}}")
