"""The square systems of `np.linalg`, which raises `LinAlgError` where `gorg.linalg` gives NaN."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gorg import linalg
from gorg.errors import BadValueError, LinAlgError, NotSquareError, TypeCheckError
from gorg.frontend.numpy.layout import ravel
from gorg.graph.node import (
    Node,
    as_node,
    known_sizes,
    refuse,
)
from gorg.linalg import operands
from gorg.ops import namespace as xp
from gorg.ops.base import as_int
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import (
    as_float,
)
from gorg.ops.linalg import pivoted
from gorg.ops.linalg.rows import column_numbers, row_numbers
from gorg.ops.linalg.triangular import Cholesky


@contextlib.contextmanager
def as_linalg_errors() -> Iterator[None]:
    """For checks of shapes, at which NumPy raises its `LinAlgError`."""
    try:
        yield
    except TypeCheckError as error:
        refusal = NotSquareError(*error.args)
        vars(refusal).update(vars(error))
        raise refusal from None


def square(a: Any) -> Node:
    x = as_node(a)
    with as_linalg_errors():
        return operands.square_of_any_dtype(x)


def _with_no_zero_pivot(factor: Node, problem: str) -> Node:
    """This is LAPACK's test, so a pivot that is tiny or NaN passes."""
    if factor.type.shape.row is None:
        is_fine = linalg.diagonal(factor)[..., None, :] != 0
    else:  # `diagonal` needs the rank.
        is_fine = (factor != 0) | (row_numbers(factor) != column_numbers(factor))
    return guarded(factor, is_fine, LinAlgError, problem)


def _factored(a: Any) -> tuple[Node, Node, Node]:
    matrix, lu, order = operands.factored(square(a))
    return matrix, _with_no_zero_pivot(lu, "Singular matrix"), order


def solve(a: Any, b: Any) -> Node:
    matrix, right = operands.as_system(square(a), b)
    return operands.solved(pivoted.Solve(), _factored(matrix), right)


def inv(a: Any) -> Node:
    return pivoted.inverse(*_factored(a))


def cholesky(a: Any, upper: bool = False) -> Node:
    matrix = as_float(square(a))
    is_upper = operands.as_flag(upper, "upper")
    lower = Cholesky(marks_pivot=True)(matrix.mT if is_upper else matrix)
    lower = _with_no_zero_pivot(lower, "Matrix is not positive definite")
    return lower.mT if is_upper else lower


def matrix_power(a: Any, n: int) -> Node:
    if isinstance(n, int | np.integer) and n < 0:
        return linalg.matrix_power(inv(a), -n)
    return linalg.matrix_power(square(a), n)


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Node:
    x = as_node(a)
    right = as_node(b)
    if axes is not None:
        order = list(range(x.ndim))
        for axis in axes:
            order.remove(axis)
            order.append(axis)
        x = xp.permute_dims(x, order)
    shape = x.shape[right.ndim - x.ndim :]
    count = math.prod(shape)
    with as_linalg_errors():
        matrix = x.reshape(count, count)
    return solve(matrix, ravel(right)).reshape(shape)


def tensorinv(a: Any, ind: int = 2) -> Node:
    if as_int(ind, "ind") < 1:
        refuse(f"ind is how many axes come first, at least 1, and not {ind}", BadValueError)
    x = as_node(a)
    first = x.shape[:ind]
    last = x.shape[ind:]
    if 0 in known_sizes(x)[ind:]:
        refuse(f"{x.type} is empty, and has no inverse", BadValueError)
    return inv(x.reshape(math.prod(last), math.prod(first))).reshape((*last, *first))
