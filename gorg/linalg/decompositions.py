"""Eigenvalues, singular values and QR, and what follows from them."""

from __future__ import annotations

from typing import Any, NamedTuple

from gorg.errors import BadValueError
from gorg.graph.node import Node, like, refuse
from gorg.linalg.operands import (
    as_flag,
    as_matrix,
    as_ratio,
    as_square,
)
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import real
from gorg.ops.linalg.general import Eig
from gorg.ops.linalg.least_squares import is_above, pseudo_inverse
from gorg.ops.linalg.orthogonal import Qr
from gorg.ops.linalg.singular import Svd
from gorg.ops.linalg.symmetric import Eigh


class EighResult(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


class EigResult(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


class QRResult(NamedTuple):
    Q: Node
    R: Node


class SVDResult(NamedTuple):
    U: Node
    S: Node
    Vh: Node


def eigh(x: Any, /) -> EighResult:
    """`forall a: Inexact. a[..s, n, n] -> (b[..s, n], a[..s, n, n]) where b = real(a)`

    The ascending `.eigenvalues` of a symmetric or Hermitian matrix, and `.eigenvectors` as columns.

    Only the lower triangle of `x` is read, and only it has a gradient. A vector's sign or phase is
    arbitrary, and derivatives are for functions that do not depend on the phase. Those of a vector
    whose value repeats are NaN, as are those of `v * log(w) @ v.T` at the identity.

    >>> values, vectors = gorg.linalg.eigh([[2.0, 0.0], [0.0, 1.0]])
    >>> gorg.evaluate([values, abs(vectors)])
    [array([1., 2.]), array([[0., 1.],
           [1., 0.]])]
    """
    values, vectors = Eigh()(as_square(x))
    return EighResult(values[..., 0, :], vectors)


def eigvalsh(x: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> b[..s, n] where b = real(a)`: the values of `eigh`.

    They have a gradient where they repeat too, but second derivatives there may be NaN.

    >>> gorg.evaluate(gorg.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]]))
    array([1., 3.])
    """
    return eigh(x).eigenvalues


def eig(x: Any, /) -> EigResult:
    """`forall a: Inexact. a[..s, n, n] -> (b[..s, n], b[..s, n, n]) where b = promote(a, complex)`

    The `.eigenvalues` of any square matrix, in no order, and its `.eigenvectors` as columns.

    Both are always complex. Each vector has a norm of 1, and its greatest component is real.
    Derivatives are NaN for a vector whose value repeats, and for a defective matrix.

    >>> gorg.evaluate(gorg.linalg.eig([[0.0, -1.0], [1.0, 0.0]]).eigenvalues)
    array([0.+1.j, 0.-1.j])
    """
    values, vectors = Eig()(as_square(x))
    return EigResult(values[..., 0, :], vectors)


def eigvals(x: Any, /) -> Node:
    """`forall a: Inexact. a[..s, n, n] -> b[..s, n] where b = promote(a, complex)`

    The values of `eig`.

    >>> gorg.evaluate(gorg.linalg.eigvals([[2.0, 7.0], [0.0, 3.0]]))
    array([2.+0.j, 3.+0.j])
    """
    return eig(x).eigenvalues


def svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    """`forall a: Inexact. a[..s, m, n] -> (a[..s, m, m], b[..s, min(m, n)], a[..s, n, n])`

    Unitary `.U` and `.Vh`, and the real singular values `.S` in descending order.

    Without `full_matrices`, there are only as many vectors as values, and `x = U * S @ Vh`. The
    sign or phase of each pair is arbitrary, and so is the basis of the further vectors: derivatives
    are for functions that depend on neither. Those of a vector whose value repeats are NaN.

    >>> gorg.linalg.svd(gorg.input("x", "f32[5, 3]"), full_matrices=False).U.type
    f32[5, 3]
    """
    u, values, vh = Svd(as_flag(full_matrices, "full_matrices"))(as_matrix(x))
    return SVDResult(u, values[..., 0, :], vh)


def svdvals(x: Any, /) -> Node:
    """`forall a: Inexact. a[..s, m, n] -> b[..s, min(m, n)] where b = real(a)`: `S` of `svd`.

    They have a gradient where they repeat or are 0 too, but second derivatives there may be NaN.

    >>> gorg.evaluate(gorg.linalg.svdvals([[0.0, 2.0, 0.0], [-3.0, 0.0, 0.0]]))
    array([3., 2.])
    """
    return svd(x, full_matrices=False).S


def qr(x: Any, /, *, mode: str = "reduced") -> QRResult:
    """`forall a: Inexact. a[..s, m, n] -> (a[..s, m, min(m, n)], a[..s, min(m, n), n])`

    `.Q`, with orthonormal columns, and the upper triangular `.R`, whose product is `x`.

    In mode `"complete"`, `Q` is square, and derivatives are for functions that depend only on the
    span of its further columns. They are NaN unless the first `min(m, n)` of `x` are independent.

    >>> gorg.evaluate(gorg.linalg.qr([[3.0], [4.0]]).R)
    array([[-5.]])
    """
    if not isinstance(mode, str) or mode not in ("reduced", "complete"):
        refuse(f"mode is 'reduced' or 'complete', not {mode!r}", BadValueError)
    return QRResult(*Qr(mode == "complete")(as_matrix(x)))


def _own_ratio(rtol: Any, matrix: Node) -> Node:
    """In the matrix's precision, since a device may have no f64."""
    return astype(as_ratio(rtol, matrix), real(like(matrix)).dtype)


def pinv(x: Any, /, *, rtol: Any = None) -> Node:
    """`forall a: Inexact. a[..s, m, n] -> a[..s, n, m]`: the pseudo-inverse.

    Singular values up to `rtol` times the greatest count as 0. It may differ between the matrices,
    and by default is `max(m, n)` times the dtype's `eps`. Derivatives hold the rank fixed.

    >>> gorg.evaluate(gorg.linalg.pinv([[2.0, 0.0], [0.0, 0.0]]))
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    matrix = as_matrix(x)
    return pseudo_inverse(matrix, _own_ratio(rtol, matrix))[0]


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Node:
    """`forall a: Inexact. a[..s, m, n] -> i64[..s]`: how many singular values `pinv` would keep.

    That is none, for a matrix that is not finite.

    >>> gorg.evaluate(gorg.linalg.matrix_rank([[1.0, 2.0], [2.0, 4.0]]))
    np.int64(1)
    """
    matrix = as_matrix(x)
    return is_above(Svd()(matrix)[1], _own_ratio(rtol, matrix)).sum((-2, -1))
