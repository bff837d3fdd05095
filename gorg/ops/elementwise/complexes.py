"""The parts of complex numbers."""

from __future__ import annotations

from typing import Any

from gorg.graph.node import Node, as_node
from gorg.ops.elementwise.casting import astype, promote, require_class, result_dtype
from gorg.ops.elementwise.table import call, is_real
from gorg.types import dtypes
from gorg.types.promotion import Rule, Weak


def real(x: Any, /) -> Node:
    """`a[..s] -> b[..s] where b = real(a)`: the real part of each element."""
    node = as_node(x)
    return astype(node, result_dtype(Rule.REAL, [node.dtype]))


def imag(x: Any, /) -> Node:
    """`a[..s] -> b[..s] where b = real(a)`: the imaginary part of each element."""
    return call("imag", as_node(x))


def conj(x: Any, /) -> Node:
    """`a[..s] -> a[..s]`: the complex conjugate of each element."""
    return call("conj", as_node(x))


def angle(x: Any, /) -> Node:
    """`np.angle`: the angle of each element from the positive real axis, from -pi to pi."""
    node = as_node(x)
    return call("atan2", 0 if is_real(node) else imag(node), real(node))


def from_parts(x: Any, y: Any, /) -> Node:
    """`x + 1j * y` for real `x` and `y`, but exact: an infinite `y` makes no NaN."""
    parts = promote([x, y])
    require_class(parts[0], dtypes.ANY - dtypes.COMPLEX)
    dtype = result_dtype(Rule.PROMOTE, [parts[0].dtype, Weak.COMPLEX])
    return call("complex", *(astype(part, dtype) for part in parts))
