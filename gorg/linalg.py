"""Linear algebra on the last two axes. The axes before those are a batch, and broadcast."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gorg.errors import BadValueError
from gorg.graph.node import Node, as_node, last_sizes, like, refuse, splat
from gorg.ops.base import require_rank
from gorg.ops.elementwise.casting import as_float, astype, promote, widened
from gorg.ops.elementwise.complexes import conj, real
from gorg.ops.elementwise.table import call, where
from gorg.ops.linalg import determinants, pivoted
from gorg.ops.linalg.symmetric import Eigh
from gorg.ops.linalg.triangular import Cholesky, TriangularSolve
from gorg.ops.reductions import reduce
from gorg.ops.reductions.parts import squared_magnitude
from gorg.ops.shapes import diagonals
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.ops.shapes.extents import conformed
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar, SizeVar

__all__ = [
    "cho_solve",
    "cholesky",
    "det",
    "diagonal",
    "eigvalsh",
    "inv",
    "outer",
    "slogdet",
    "solve",
    "solve_triangular",
    "trace",
    "vector_norm",
]

_TRANSPOSES = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}


class SlogdetResult(NamedTuple):
    sign: Node
    logabsdet: Node


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        refuse(f"{name} is True or False, not {value!r}", given=value)
    return bool(value)


def _square(x: Any) -> Node:
    matrix = as_float(x)
    size = SizeVar().size
    wanted = TensorType(matrix.dtype, Shape((size, size), RowVar()))
    return conformed(matrix, wanted, "the last two axes must be a square matrix, and this is {}")


def _factored(x: Any) -> tuple[Node, ...]:
    matrix = _square(x)
    return (matrix, *pivoted.Factorise()(matrix))


def _system(a: Any, b: Any) -> tuple[Node, Node]:
    """The matrix and the right-hand side, checked here so that an error speaks of those."""
    matrix, right = promote(map(as_float, (a, b)))
    matrix = _square(matrix)
    size = last_sizes(matrix, 1)[0]
    shape = Shape((size,)) if _is_vector(right) else Shape((size, SizeVar().size), RowVar())
    problem = f"the matrix is {matrix.type}, so the right-hand side needs {size} rows, and is {{}}"
    return matrix, conformed(right, TensorType(right.dtype, shape), problem)


def _is_vector(x: Node) -> bool:
    return x.type.shape.row is None and x.ndim == 1


def _with_last(x: Node, *sizes: Size) -> Node:
    """A splat with the batch of `x`, and these sizes in place of its matrix."""
    shape = x.type.shape
    return splat(Shape((*shape.sizes[:-2], *sizes), shape.row))


def _solved(op: Callable[..., Node], matrices: tuple[Node, ...], b: Node) -> Node:
    """`op` of the operands, stretched to one batch. A vector goes in and out as a column."""
    operands = (*matrices, b[:, None] if _is_vector(b) else b)
    batch = _with_last(operands[0], 1, 1) | _with_last(operands[-1], 1, 1)
    stretched = [stretch_like(x, _with_last(batch, *last_sizes(x, 2))) for x in operands]
    solution = op(*stretched)
    return solution[..., 0] if _is_vector(b) else solution


def cholesky(x: Any, /, *, upper: bool = False) -> Node:
    """`forall a: Float. a[..s, n, n] -> a[..s, n, n]`: the lower triangular L with `L @ L.T = x`.

    Only the lower triangle of `x` is read, and only it has a gradient. With `upper`, it reads the
    upper one and gives `L.T`. The factor of a matrix that is not positive definite is NaN. JAX's
    and PyTorch's gradients are symmetric, and `cholesky((x + x.mT) / 2)` gives theirs. The
    parameters from which a symmetric matrix is built have the same gradient either way.

    >>> gorg.evaluate(gorg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]))
    array([[2., 0.],
           [1., 3.]])
    """
    matrix = _square(x)
    result: Node = Cholesky()(matrix.mT).mT if _flag(upper, "upper") else Cholesky()(matrix)
    return result


def eigvalsh(x: Any, /) -> Node:
    """`forall a: Float. a[..s, n, n] -> a[..s, n]`: a symmetric matrix's eigenvalues, ascending.

    Only the lower triangle of `x` is read, and only it has a gradient. Second derivatives are not
    finite where eigenvalues repeat.

    >>> gorg.evaluate(gorg.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]))
    array([1., 3.])
    """
    values: Node = Eigh()(_square(x))[0]
    return values[..., 0, :]


def solve(x1: Any, x2: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..t, n, k] -> a[..u, n, k]`: x with `x1 @ x = x2`.

    `x2` is a vector if it has exactly one axis. A singular matrix gives infinities or NaN. For a
    batch of vectors, write `solve(a, b[..., None])[..., 0]`. It uses partial pivoting. `solve`,
    `inv`, `det` and `slogdet` of one node share one factorisation, as do their derivatives, and a
    matrix that is broadcast over a batch is factorised once.

    >>> gorg.evaluate(gorg.linalg.solve([[0.0, 2.0], [4.0, 1.0]], [2.0, 9.0]))
    array([2., 1.])
    """
    a, b = _system(x1, x2)
    return _solved(pivoted.Solve(), _factored(a), b)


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
    a, b = _system(a, b)
    a = conj(a) if trans in (2, "C") else a
    transposed = _TRANSPOSES[trans]
    op = TriangularSolve(_flag(lower, "lower") != transposed, _flag(unit_diagonal, "unit_diagonal"))
    return _solved(op, (a.mT if transposed else a,), b)


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..t, n, k] -> a[..u, n, k]`: `solve`, from a factor.

    As in SciPy, it takes a pair: a Cholesky factor, and whether that is the lower one.

    >>> factor = gorg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]])
    >>> gorg.evaluate(gorg.linalg.cho_solve((factor, True), [10.0, 14.0]))
    array([2., 1.])
    """
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        refuse("the first argument is a pair (factor, lower), such as (cholesky(a), True)")
    factor, b = _system(c_and_lower[0], b)
    is_lower = _flag(c_and_lower[1], "lower")

    def both(lower: Node, right: Node) -> Any:
        halfway = TriangularSolve(lower=True)(lower, right)
        return TriangularSolve(lower=False)(conj(lower.mT), halfway)

    return _solved(both, (factor if is_lower else conj(factor.mT),), b)


def inv(x: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..s, n, n]`. A singular matrix gives infinities or NaN.

    >>> gorg.evaluate(gorg.linalg.inv([[2.0, 1.0], [1.0, 1.0]]))
    array([[ 1., -1.],
           [-1.,  2.]])
    """
    return pivoted.inverse(*_factored(x))


def det(x: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> a[..s]`. Two derivatives hold at a singular matrix too.

    There the gradient is the cofactors, and only the third derivative needs an inverse. The value
    is right even where a partial product of the pivots is out of range. The second derivative
    factorises again with complete pivoting, and so does the value in f32.

    >>> gorg.evaluate(gorg.linalg.det([[1.0, 2.0], [4.0, 5.0]]))
    np.float64(-3.0)
    """
    result: Node = determinants.Determinant()(*_factored(x))
    return result


def slogdet(x: Any, /) -> SlogdetResult:
    """`forall a: Inexact. a[..s, n, n] -> (a[..s], b[..s]) where b = real(a)`: `det` in two parts.

    They are `.sign` and `.logabsdet`, which does not overflow where `det` would. A singular matrix
    gives 0 and `-inf`.

    >>> gorg.evaluate(gorg.linalg.slogdet([[0.0, 1.0], [1.0, 0.0]]))
    SlogdetResult(sign=np.float64(-1.0), logabsdet=np.float64(0.0))
    """
    return SlogdetResult(*determinants.LogDeterminant()(*_factored(x)))


def vector_norm(
    x: Any, /, *, axis: reduce.Axes = None, keepdims: bool = False, ord: float = 2
) -> Node:
    """`forall a: Inexact. a[..s, n] -> b[..s] where b = real(a)`

    `sum(abs(x)**ord) ** (1/ord)`, over any axes.

    With `ord` of `inf` or `-inf` it is the greatest or least `abs(x)`, and with 0 the number of
    elements that are not 0. Where the norm is 0, so is its gradient. It does not rescale, so the
    powers can overflow, though 16-bit floats take them in f32. That of complex numbers is real.

    >>> gorg.evaluate(gorg.linalg.vector_norm([3.0, -4.0]))
    np.float64(5.0)
    """
    if not isinstance(ord, numbers.Real) or math.isnan(ord):
        refuse(f"ord is a number, inf or -inf, not {ord!r}", BadValueError)
    x = as_float(x)
    return astype(_norm(widened(x), float(ord), axis, keepdims), real(like(x)).dtype)


def _norm(x: Node, power: float, axis: reduce.Axes, keepdims: bool) -> Node:
    if power == math.inf:  # Unlike `max`, it takes an empty axis, whose norm is 0.
        return call("at_least", reduce._reduce("max", call("abs", x), axis, keepdims), 0)
    if power == -math.inf:
        return reduce.min(call("abs", x), axis, keepdims=keepdims)
    if power in (0, 1):
        terms = call("abs", x) if power else astype(x != 0, real(like(x)).dtype)
        return reduce.sum(terms, axis, keepdims=keepdims)
    # A power's slope can be infinite at 0, and `where` keeps that out of the gradient.
    at_zero = 0 if power > 0 else math.inf
    terms = squared_magnitude(x) if power == 2 else where(x == 0, at_zero, call("abs", x) ** power)
    total = reduce.sum(terms, axis, keepdims=keepdims)
    return where(total == 0, at_zero, call("sqrt", total) if power == 2 else total ** (1 / power))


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
