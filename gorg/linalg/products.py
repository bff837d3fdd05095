"""Products, powers and diagonals."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg.graph.node import Node, as_node, refuse
from gorg.linalg.operands import square_of_any_dtype
from gorg.linalg.systems import inv
from gorg.ops import namespace as xp
from gorg.ops.base import require_rank
from gorg.ops.elementwise.casting import promote_arrays
from gorg.ops.linalg import pivoted
from gorg.ops.reductions import reduce
from gorg.ops.shapes import diagonals
from gorg.ops.shapes.extents import conformed
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar


def outer(x1: Any, x2: Any, /) -> Node:
    """`forall a: Number. a[m] -> a[n] -> a[m, n]`: the product of each pair of elements.

    >>> gorg.evaluate(gorg.linalg.outer([1, 2], [3, 4]))
    array([[3, 4],
           [6, 8]])
    """
    left = as_node(x1)
    right = as_node(x2)
    for x in (left, right):
        require_rank(x, 1, "each operand must be a vector, not {}")
    return left[:, None] * right[None, :]


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Node:
    """`forall a: Number. a[..s, 3] -> a[..t, 3] -> a[..u, 3]`: cross products, along any one axis.

    >>> gorg.evaluate(gorg.linalg.cross([1, 0, 0], [0, 1, 0]))
    array([0, 0, 1])
    """

    def components(vectors: Node) -> Node:
        wanted = TensorType(vectors.dtype, Shape((3,), RowVar()))
        problem = "each vector must have 3 components, and these are {}"
        return conformed(xp.moveaxis(vectors, axis, -1), wanted, problem)

    x, y = map(components, promote_arrays([x1, x2]))
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in [(1, 2), (2, 0), (0, 1)]]
    return xp.stack(parts, axis=axis)


def matrix_power(x: Any, n: int, /) -> Node:
    """`forall a: Number. a[..s, m, m] -> a[..s, m, m]`: the product of `n` copies of `x`.

    With a negative `n` they are copies of the inverse, so integers become floats.

    >>> gorg.evaluate(gorg.linalg.matrix_power([[1, 1], [1, 0]], 10))
    array([[89, 55],
           [55, 34]])
    """
    if not isinstance(n, int | np.integer):
        refuse(f"the exponent is an int, not {n!r}", given=n)
    matrix = inv(x) if n < 0 else square_of_any_dtype(x)
    if not n:
        return pivoted.identity(matrix)
    result = matrix
    for bit in f"{abs(n):b}"[1:]:  # Square and multiply, from the highest bit down.
        result = result @ result @ matrix if bit == "1" else result @ result
    return result


def diagonal(x: Any, /, *, offset: int = 0) -> Node:
    """`a[..s, n, m] -> a[..s, min(n, m)]`: the diagonal that is `offset` above the main one.

    The rank of `x` must be known.

    >>> gorg.evaluate(gorg.linalg.diagonal([[1, 2, 3], [4, 5, 6]], offset=1))
    array([2, 6])
    """
    return diagonals.diagonal(x, offset)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Node:
    """`forall a: Number. a[..s, n, m] -> a[..s]`: the sum of a diagonal, with `dtype` as in `sum`.

    >>> gorg.evaluate(gorg.linalg.trace([[1, 2], [3, 4]]))
    np.int64(5)
    """
    return reduce.sum(diagonal(x, offset=offset), -1, dtype=dtype)
