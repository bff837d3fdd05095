"""Those of `np.linalg` that raise `LinAlgError`, where `gorg.linalg` gives NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

import gorg
from gorg import linalg
from gorg.errors import LinAlgError, NotSquareError, TypeCheckError
from gorg.graph.node import Node, as_node, refuse
from gorg.graph.reverse import require_type
from gorg.interop.layout import length
from gorg.ops.casting import as_float
from gorg.ops.linalg import pivoted
from gorg.ops.linalg.rows import column_numbers, row_numbers
from gorg.ops.linalg.triangular import Cholesky
from gorg.ops.requiring import guarded
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar, SizeVar


def _square(a: Any) -> Node:
    x = as_node(a)
    square = TensorType(x.dtype, Shape((SizeVar().size,) * 2, RowVar()))
    try:
        require_type(x, square, "the last two axes must be a square matrix, and this is {}")
    except TypeCheckError as error:
        raise NotSquareError(*error.args) from None
    return x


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


def matrix_power(a: Any, n: int) -> Node:
    if not isinstance(n, int | np.integer):
        refuse(f"the exponent is an int, not {n!r}")
    x = _square(a)
    x = inv(x) if n < 0 else x
    if not n:
        return gorg.broadcast_to(gorg.eye(length(x, -1), dtype=x.dtype), x.shape)
    result = x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result
