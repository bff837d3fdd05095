"""The decompositions of `np.linalg`, and the norms, ranks and solutions that follow from them.

As NumPy does, they compute in 64 bits and round the results, and raise `LinAlgError` for NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gorg import linalg
from gorg.errors import BadValueError, LinAlgError, NotSquareError
from gorg.frontend.numpy.systems import as_linalg_errors, square
from gorg.graph.node import (
    Node,
    as_node,
    known_sizes,
    last_sizes,
    like,
    refuse,
)
from gorg.ir.halves import HALF
from gorg.linalg import operands
from gorg.linalg.decompositions import EighResult, EigResult, QRResult, SVDResult
from gorg.linalg.norms import norm_of_matrix
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end, require_rank
from gorg.ops.effects.checking import require
from gorg.ops.elementwise.casting import (
    as_float,
    astype,
    is_exact,
    promote_arrays,
    require_class,
    result_dtype,
)
from gorg.ops.linalg import decomposing
from gorg.ops.linalg.decomposing import MATRIX, adjoint
from gorg.ops.linalg.least_squares import LeastSquares, is_above, pseudo_inverse
from gorg.ops.linalg.orthogonal import Reflectors
from gorg.ops.reductions.parts import squared_magnitude
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.measuring import as_data
from gorg.types import dtypes, sizes
from gorg.types.promotion import Rule, Weak
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import Element, SizeVar


def _widened(x: Node) -> Node:
    return astype(x, result_dtype(Rule.PROMOTE, [x.dtype, dtypes.F64]))


def for_lapack(a: Any) -> Node:
    """NumPy refuses 16-bit floats."""
    x = as_float(a)
    require_class(x, dtypes.ANY - HALF)
    return x


def _matrix(a: Any) -> Node:
    x = for_lapack(a)
    with as_linalg_errors():
        return operands.as_matrix(x)


def _real_dtype(x: Node) -> Element:
    return xp.real(like(x)).dtype


def _checked(is_fine: Node, problem: str, results: Sequence[Node]) -> list[Node]:
    """`guarded`, for results of any shapes."""
    holds = require(xp.all(is_fine), LinAlgError, problem)
    return [xp.where(holds, x, like(x)) for x in results]


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    if UPLO not in ("L", "U", "l", "u"):
        refuse(f"UPLO is 'L' or 'U', not {UPLO!r}", BadValueError)
    x = square(_matrix(a))
    found = linalg.eigh(_widened(adjoint(x) if UPLO.upper() == "U" else x))
    values, vectors = _checked(~xp.isnan(found[0]), "Eigenvalues did not converge", found)
    return EighResult(astype(values, _real_dtype(x)), astype(vectors, x.dtype))


def eig(a: Any) -> EigResult:
    x = square(_matrix(a))
    (wide,) = _checked(xp.isfinite(x), "Array must not contain infs or NaNs", [_widened(x)])
    found = linalg.eig(wide)
    results = _checked(~xp.isnan(found[0]), "Eigenvalues did not converge", found)
    dtype = result_dtype(Rule.PROMOTE, [x.dtype, Weak.COMPLEX])
    return EigResult(*(astype(result, dtype) for result in results))


def _converged(x: Node, values: Node, results: Sequence[Node]) -> list[Node]:
    """For an infinity, unlike NaN, NumPy's singular values are NaN and it does not raise."""
    is_fine = (xp.isinf(x).any(MATRIX) & ~xp.isnan(x).any(MATRIX)) | ~xp.isnan(values).any(-1)
    return _checked(is_fine, "SVD did not converge", results)


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    has_vectors = operands.as_flag(compute_uv, "compute_uv")
    if operands.as_flag(hermitian, "hermitian"):
        found = _svd_of_hermitian(a)
        return found if has_vectors else found.S
    x = _matrix(a)
    found = linalg.svd(_widened(x), full_matrices=has_vectors and full_matrices)
    u, values, vh = _converged(x, found.S, found)
    values = astype(values, _real_dtype(x))
    return SVDResult(astype(u, x.dtype), values, astype(vh, x.dtype)) if has_vectors else values


def _svd_of_hermitian(a: Any) -> SVDResult:
    values, vectors = eigh(a)
    order = xp.argsort(abs(values), axis=-1)[..., ::-1]
    values = xp.take_along_axis(values, order, axis=-1)
    u = xp.take_along_axis(vectors, order[..., None, :], axis=-1)
    return SVDResult(u, abs(values), adjoint(u * xp.copysign(1, values)[..., None, :]))


def svdvals(x: Any) -> Node:
    values: Node = svd(x, compute_uv=False)
    return values


def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw", "full", "f", "economic", "e"):
        refuse(f"mode is 'reduced', 'complete', 'r' or 'raw', not {mode!r}", BadValueError)
    x = _matrix(a)
    if mode in ("raw", "economic", "e"):
        reflectors, factors = (astype(part, x.dtype) for part in Reflectors()(_widened(x)))
        return (reflectors, factors[..., 0, :]) if mode == "raw" else reflectors.mT
    found = linalg.qr(_widened(x), mode="complete" if mode == "complete" else "reduced")
    q, r = (astype(part, x.dtype) for part in found)
    return r if mode == "r" else QRResult(q, r)


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, rtol: Any = None) -> Node:
    if tol is not None and rtol is not None:
        refuse("give tol or rtol, and not both", BadValueError)
    x = as_node(A)
    if x.type.shape.row is None and x.ndim < 2:
        return astype(xp.any(x != 0), dtypes.I64)
    values = svd(x, compute_uv=False, hermitian=hermitian)[..., None, :]
    if tol is None:
        return is_above(values, operands.as_ratio(rtol, as_float(x))).sum(MATRIX)
    return xp.sum(values > as_node(tol)[..., None, None], MATRIX)


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, rtol: Any = ...) -> Node:
    if rcond is not None and rtol is not ...:
        refuse("give rcond or rtol, and not both", BadValueError)
    if rtol is ...:
        rtol = 1e-15 if rcond is None else rcond
    elif rtol is None and is_exact(as_node(a)):
        refuse("rtol=None stands for the rounding error of a float dtype", BadValueError)
    x = _matrix(a)
    if operands.as_flag(hermitian, "hermitian") and 0 not in last_sizes(x, 2):
        x = decomposing.hermitian(square(x))
    inverse, values = pseudo_inverse(_widened(x), operands.as_ratio(rtol, x))
    (inverse,) = _converged(x, values[..., 0, :], [inverse])
    return astype(inverse, x.dtype)


class Fit(NamedTuple):
    solution: Node
    residuals: Node
    """One for each right-hand side, whatever the rank."""
    rank: Node
    values: Node
    is_overdetermined: Node | bool

    def as_in_numpy(self) -> tuple[Node, Node, Node, Node]:
        """There are residuals only if the matrix is tall and has full rank."""
        if self.is_overdetermined is False:
            residuals = self.residuals[:0]
        else:
            residuals = self.residuals[
                stretch_like(as_node(self.is_overdetermined), self.residuals)
            ]
        return self.solution, residuals, self.rank, self.values


def fit(a: Any, b: Any, rcond: Any) -> Fit:
    x = as_node(a)
    y = as_node(b)
    is_vector = y.type.shape.row is None and y.ndim == 1
    with as_linalg_errors():
        require_rank(x, 2, "the first operand is one matrix, not {}")
        height, width = known_sizes(x)
        wanted = TensorType(y.dtype, Shape((height,) if is_vector else (height, SizeVar().size)))
        problem = f"the matrix is {x.type}, so the right-hand side needs {height} rows, and is {{}}"
        y = conformed(y, wanted, problem)
    x, y = promote_arrays(map(for_lapack, (x, y)))
    matrix = _widened(x)
    right = _widened(y[:, None] if is_vector else y)
    if rcond is None:
        rcond = operands.as_ratio(None, matrix)
    ratio = astype(rcond, dtypes.F64).reshape(1, 1)
    ratio = xp.where((ratio > 0) & (ratio < 1), ratio, np.finfo(float).eps / 2)  # As gelsd does.

    found = LeastSquares()(matrix, right, ratio)
    problem = "SVD did not converge in Linear Least Squares"
    solution, values = _checked(~xp.isnan(found[1]), problem, found)
    rank = is_above(values, ratio).sum()
    residuals = squared_magnitude(right - matrix @ solution).sum(0)
    is_overdetermined = (rank == as_data(width)) & (as_data(height) > as_data(width))
    return Fit(
        astype(solution[:, 0] if is_vector else solution, x.dtype),
        astype(residuals, _real_dtype(x)),
        astype(rank, dtypes.I32),
        astype(values[0], _real_dtype(x)),
        False if sizes.is_nonnegative(width - height) else is_overdetermined,
    )


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Node, Node, Node, Node]:
    return fit(a, b, rcond).as_in_numpy()


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    x = as_float(x)
    if ord is None and axis is None:
        return linalg.vector_norm(x, keepdims=keepdims)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    if len(axes) not in (1, 2):
        refuse(f"it is the norm of one axis or two, not {len(axes)}", BadValueError)
    if len(axes) == 1:
        return linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    last = x if axes == MATRIX else xp.moveaxis(x, axes, MATRIX)
    found = norm_of_matrix(last, "fro" if ord in (None, "f") else ord, False, svdvals)
    return xp.expand_dims(found, axes) if keepdims else found


def cond(x: Any, p: Any = None) -> Node:
    matrix = _matrix(x)
    if 0 in last_sizes(matrix, 2):
        refuse("an empty matrix has no condition number", NotSquareError)
    if p is None or p in (2, -2):
        values = svdvals(matrix)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        inverse = linalg.inv(_widened(square(matrix)))
        # NumPy's inverse of a singular matrix is NaN throughout.
        inverse = xp.where(xp.isfinite(inverse).all(MATRIX, keepdims=True), inverse, np.nan)
        ratio = astype(norm(matrix, p, MATRIX) * norm(inverse, p, MATRIX), _real_dtype(matrix))
    return xp.where(xp.isnan(ratio) & ~xp.isnan(matrix).any(MATRIX), np.inf, ratio)
