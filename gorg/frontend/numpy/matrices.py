"""NumPy's products, and `np.linalg`, which raises `LinAlgError` where `gorg.linalg` gives NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gorg import linalg
from gorg.errors import BadValueError, LinAlgError, NotSquareError, TypeCheckError
from gorg.frontend.numpy.layout import length
from gorg.graph.node import Node, as_node, known_sizes, refuse, splat
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import as_float, promote_arrays
from gorg.ops.linalg import pivoted
from gorg.ops.linalg.rows import column_numbers, row_numbers
from gorg.ops.linalg.triangular import Cholesky
from gorg.ops.shapes.extents import conformed
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar, SizeVar


def _square(a: Any) -> Node:
    x = as_node(a)
    square = TensorType(x.dtype, Shape((SizeVar().size,) * 2, RowVar()))
    try:
        return conformed(x, square, "the last two axes must be a square matrix, and this is {}")
    except TypeCheckError as error:
        refusal = NotSquareError(*error.args)
        vars(refusal).update(vars(error))
        raise refusal from None


def _with_no_zero_pivot(factor: Node, problem: str) -> Node:
    """This is LAPACK's test, so a pivot that is tiny or NaN passes."""
    is_fine = (factor != 0) | (row_numbers(factor) != column_numbers(factor))
    return guarded(factor, is_fine, LinAlgError, problem)


def _factored(a: Any) -> tuple[Node, Node, Node]:
    matrix, lu, order = linalg._factored(_square(a))
    return matrix, _with_no_zero_pivot(lu, "Singular matrix"), order


def solve(a: Any, b: Any) -> Node:
    matrix, right = linalg._system(_square(a), b)
    return linalg._solved(pivoted.Solve(), _factored(matrix), right)


def inv(a: Any) -> Node:
    return pivoted.inverse(*_factored(a))


def cholesky(a: Any, upper: bool = False) -> Node:
    matrix = as_float(_square(a))
    is_upper = linalg._flag(upper, "upper")
    lower = Cholesky(marks_pivot=True)(matrix.mT if is_upper else matrix)
    lower = _with_no_zero_pivot(lower, "Matrix is not positive definite")
    return lower.mT if is_upper else lower


def eigvalsh(a: Any, UPLO: str = "L") -> Node:
    if UPLO not in ("L", "U", "l", "u"):
        refuse(f"UPLO is 'L' or 'U', not {UPLO!r}", BadValueError)
    matrix = _square(a)
    values = linalg.eigvalsh(matrix.mT if UPLO.upper() == "U" else matrix)
    return guarded(values, ~xp.isnan(values), LinAlgError, "Eigenvalues did not converge")


def matrix_power(a: Any, n: int) -> Node:
    if not isinstance(n, int | np.integer):
        refuse(f"the exponent is an int, not {n!r}", given=n)
    x = _square(a)
    x = inv(x) if n < 0 else x
    if not n:
        return xp.broadcast_to(xp.eye(length(x, -1), dtype=x.dtype), x.shape)
    result = x
    for bit in f"{abs(n):b}"[1:]:  # Square and multiply, from the highest bit down.
        result = result @ result @ x if bit == "1" else result @ result
    return result


def _is_scalar(x: Node) -> bool:
    return x.type.shape.row is None and not x.ndim


def inner(a: Any, b: Any) -> Node:
    x = as_node(a)
    y = as_node(b)
    return x * y if _is_scalar(x) or _is_scalar(y) else xp.tensordot(x, y, axes=([-1], [-1]))


def cross(a: Any, b: Any, axis: int | None = None) -> Node:
    axis = -1 if axis is None else axis
    x, y = (xp.moveaxis(vector, axis, -1) for vector in promote_arrays([a, b]))
    if length(x, -1) != 3 or length(y, -1) != 3:
        refuse("each vector must have 3 components")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in [(1, 2), (2, 0), (0, 1)]]
    return xp.stack(parts, axis=axis)


def kron(a: Any, b: Any) -> Node:
    rank = max(as_node(a).ndim, as_node(b).ndim)
    x, y = (xp.expand_dims(v, range(rank - as_node(v).ndim)) for v in (a, b))
    blocks = xp.expand_dims(x, range(1, 2 * rank, 2)) * xp.expand_dims(y, range(0, 2 * rank, 2))
    pairs = zip(known_sizes(x), known_sizes(y), strict=True)
    return blocks.reshape(splat(tuple(m * n for m, n in pairs)).shape)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    x = as_float(x)
    if ord is None:
        return linalg.vector_norm(x, axis=axis, keepdims=keepdims)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    if len(axes) not in (1, 2):
        refuse(f"with ord, it is the norm of one axis or two, not {len(axes)}", BadValueError)
    if len(axes) == 1 or ord in ("fro", "f"):
        power = ord if len(axes) == 1 else 2
        return linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=power)
    if ord not in (1, -1, math.inf, -math.inf):
        refuse(f"a matrix's ord is 'fro', 1, -1, inf or -inf, not {ord!r}", BadValueError)
    totals = xp.sum(abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return (xp.max if ord > 0 else xp.min)(totals, axes, keepdims=keepdims)
