"""The parts of complex numbers."""

from __future__ import annotations

from typing import Any

from gorg.graph.node import Node, as_node, like
from gorg.ops.elementwise.casting import astype, result_dtype
from gorg.types.promotion import Rule


def real(x: Any, /) -> Node:
    """`a[..s] -> b[..s] where b = real(a)`: the real part of each element."""
    node = as_node(x)
    return astype(node, result_dtype(Rule.REAL, [node.dtype]))


def imag(x: Any, /) -> Node:
    """`a[..s] -> b[..s] where b = real(a)`: the imaginary part of each element."""
    return like(as_node(x))


def conj(x: Any, /) -> Node:
    """`a[..s] -> a[..s]`: the complex conjugate of each element."""
    return as_node(x)
