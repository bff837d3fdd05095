"""The operators that NumPy gives another meaning than the ufunc of their name."""

from __future__ import annotations

from typing import Any

from gorg.graph.node import Node
from gorg.ops.elementwise import functions
from gorg.ops.elementwise.table import call
from gorg.types import dtypes
from gorg.types.variables import members

# For these exponents NumPy calls another ufunc. That shows only in arrays of these dtypes: in the
# side of a branch cut, at -0 and -inf, or in the result's dtype.
_SHORTCUTS = {
    (int, 2): ("square", frozenset([dtypes.BOOL])),
    (int, -1): ("reciprocal", dtypes.COMPLEX),
    (float, 0.5): ("sqrt", dtypes.INEXACT),
}


def pow(x1: Node, x2: Any) -> Node:
    """`x1 ** x2`"""
    if type(x2) in (int, float) and (type(x2), x2) in _SHORTCUTS and x1.type.shape.sizes:
        name, affected = _SHORTCUTS[type(x2), x2]
        if members(x1.dtype) <= affected:
            return call(name, x1)
    return functions.pow(x1, x2)
