"""Floats for gorg's own layers, draws and schedules, which must not widen what they are given.

NumPy would make f64 of an integer array, a list or a lone number. Here those become a float whose
width is left to what it meets, so a model of f32 weights takes bytes and lists and stays in f32.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gorg.graph.node import Node, adaptable, as_node, concrete_dtype
from gorg.graph.reverse import require_type
from gorg.ops.elementwise.casting import (
    astype,
    converted,
    is_exact,
    is_float,
    open_width,
    weak_type,
)
from gorg.types import dtypes
from gorg.types.promotion import Rule, Weak
from gorg.types.terms import TensorType
from gorg.types.variables import DTypeVar, Element, members

_NOT_REAL = "it needs real numbers, not {}"


def require_dtype(node: Node, dtype: Element, problem: str) -> None:
    """In `problem`, `{}` stands for its type."""
    if node.dtype is not dtype:
        require_type(node, TensorType(dtype, node.type.shape), problem)


def as_data(x: Any) -> Node:
    """`as_node`, except that the width of Python's floats, alone or in lists, follows from use."""
    node = adaptable(x)
    if not is_float(node.dtype):
        return as_node(x)
    if node.dtype is dtypes.F64 and _are_numbers(x):  # A list of a jitted function's arguments.
        return astype(node, open_width())
    return node


def _are_numbers(x: Any) -> bool:
    return all(map(_are_numbers, x)) if isinstance(x, list | tuple) else weak_type(x) is not None


def floating(x: Any) -> Node:
    """A real float. Unless it was an array of floats, its width follows from use."""
    if weak_type(x) in (Weak.INT, Weak.FLOAT):
        return converted(x, open_width())
    node = as_data(x)
    if is_exact(node):
        return astype(node, open_width())
    if not members(node.dtype) <= dtypes.FLOAT:
        require_dtype(node, DTypeVar(dtypes.FLOAT), _NOT_REAL)
    return node


def common_floats(operands: Iterable[Any]) -> list[Node]:
    """Real floats of one dtype: the common one of those that are known to be arrays of floats."""
    nodes = list(map(floating, operands))
    known = [dtype for dtype in map(concrete_dtype, nodes) if dtype is not None]
    common = Rule.PROMOTE(known) if known else nodes[0].dtype
    for node in nodes:
        if concrete_dtype(node) is None:
            require_dtype(node, common, "{} must have the dtype of the other operands")
    return [astype(node, common) for node in nodes]


def in_float(value: Any, dtype: Element) -> Node:
    """A real setting, such as a slope, in this dtype, whatever its own."""
    node = floating(float(value) if isinstance(value, np.floating) else value)
    if concrete_dtype(node) is None and node is not value:
        require_dtype(node, dtype, _NOT_REAL)  # It was left open just now.
    return astype(node, dtype)
