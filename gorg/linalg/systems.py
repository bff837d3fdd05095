"""Square systems: their factors, solutions, inverses and determinants."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gorg.errors import BadValueError
from gorg.graph.node import Node, refuse
from gorg.linalg.operands import (
    as_flag,
    as_square,
    as_system,
    factored,
    solved,
)
from gorg.ops.elementwise.complexes import conj
from gorg.ops.linalg import determinants, pivoted
from gorg.ops.linalg.triangular import Cholesky, TriangularSolve

_TRANSPOSES = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}


class SlogdetResult(NamedTuple):
    sign: Node
    logabsdet: Node


def cholesky(x: Any, /, *, upper: bool = False) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..s, n, n]`: the lower L with `L @ conj(L.T) = x`.

    `x` is symmetric or Hermitian. Only its lower triangle is read, and only that has a gradient.
    With `upper`, it reads the upper one and gives `conj(L.T)`. The factor of a matrix that is not
    positive definite is NaN. JAX's and PyTorch's gradients are symmetric, and
    `cholesky((x + x.mT) / 2)` gives theirs. The parameters from which a symmetric matrix is built
    have the same gradient either way.

    >>> gorg.evaluate(gorg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]))
    array([[2., 0.],
           [1., 3.]])
    """
    matrix = as_square(x)
    result: Node = Cholesky()(matrix.mT).mT if as_flag(upper, "upper") else Cholesky()(matrix)
    return result


def solve(x1: Any, x2: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..t, n, k] -> a[..u, n, k]`: x with `x1 @ x = x2`.

    `x2` is a vector if it has exactly one axis. A singular matrix gives infinities or NaN. For a
    batch of vectors, write `solve(a, b[..., None])[..., 0]`. It uses partial pivoting. `solve`,
    `inv`, `det` and `slogdet` of one node share one factorisation, as do their derivatives, and a
    matrix that is broadcast over a batch is factorised once.

    >>> gorg.evaluate(gorg.linalg.solve([[0.0, 2.0], [4.0, 1.0]], [2.0, 9.0]))
    array([2., 1.])
    """
    a, b = as_system(x1, x2)
    return solved(pivoted.Solve(), factored(a), b)


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..t, n, k] -> a[..u, n, k]`: `solve` for a triangle.

    It reads the upper triangle of `a`, or the `lower`; with `unit_diagonal`, it takes the diagonal
    for ones. With `trans=1` or `"T"`, it solves `a.T @ x = b`, and 2 or `"C"` conjugates too.

    >>> gorg.evaluate(gorg.linalg.solve_triangular([[2.0, 0], [1, 3]], [4.0, 5], lower=True))
    array([2., 1.])
    """
    if not isinstance(trans, int | np.integer | str) or trans not in _TRANSPOSES:
        refuse(f"trans is 0 or 'N', 1 or 'T', or 2 or 'C', not {trans!r}", BadValueError)
    a, b = as_system(a, b)
    a = conj(a) if trans in (2, "C") else a
    transposed = _TRANSPOSES[trans]
    op = TriangularSolve(
        as_flag(lower, "lower") != transposed, as_flag(unit_diagonal, "unit_diagonal")
    )
    return solved(op, (a.mT if transposed else a,), b)


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..t, n, k] -> a[..u, n, k]`: `solve`, from a factor.

    As in SciPy, it takes a pair: a Cholesky factor, and whether that is the lower one.

    >>> factor = gorg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]])
    >>> gorg.evaluate(gorg.linalg.cho_solve((factor, True), [10.0, 14.0]))
    array([2., 1.])
    """
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        refuse("the first argument is a pair (factor, lower), such as (cholesky(a), True)")
    factor, b = as_system(c_and_lower[0], b)
    is_lower = as_flag(c_and_lower[1], "lower")

    def both(lower: Node, right: Node) -> Any:
        halfway = TriangularSolve(lower=True)(lower, right)
        return TriangularSolve(lower=False)(conj(lower.mT), halfway)

    return solved(both, (factor if is_lower else conj(factor.mT),), b)


def inv(x: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..s, n, n]`. A singular matrix gives infinities or NaN.

    >>> gorg.evaluate(gorg.linalg.inv([[2.0, 1.0], [1.0, 1.0]]))
    array([[ 1., -1.],
           [-1.,  2.]])
    """
    return pivoted.inverse(*factored(x))


def det(x: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..s]`. Two derivatives hold at a singular matrix too.

    There the gradient is the cofactors, and only the third derivative needs an inverse. The value
    is right even where a partial product of the pivots is out of range. The second derivative
    factorises again with complete pivoting, and so does the value in f32.

    >>> gorg.evaluate(gorg.linalg.det([[1.0, 2.0], [4.0, 5.0]]))
    np.float64(-3.0)
    """
    result: Node = determinants.Determinant()(*factored(x))
    return result


def slogdet(x: Any, /) -> SlogdetResult:
    """`forall a: Inexact. a[..s, n, n] -> (a[..s], b[..s]) where b = real(a)`: `det` in two parts.

    They are `.sign` and `.logabsdet`, which does not overflow where `det` would. A singular matrix
    gives 0 and `-inf`.

    >>> gorg.evaluate(gorg.linalg.slogdet([[0.0, 1.0], [1.0, 0.0]]))
    SlogdetResult(sign=np.float64(-1.0), logabsdet=np.float64(0.0))
    """
    return SlogdetResult(*determinants.LogDeterminant()(*factored(x)))
