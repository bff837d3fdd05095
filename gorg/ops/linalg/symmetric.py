"""The eigenvalues and eigenvectors of a symmetric matrix, by Jacobi's rotations.

Each rotation clears one pair of elements off the diagonal, and a sweep has one for every pair. It
takes about ten sweeps for what is left there to be lost in rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, as_node
from gorg.ops import namespace as xp
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.table import scale, where
from gorg.ops.linalg.pivoted import identity
from gorg.ops.linalg.rows import in_64_bits, is_diagonal, take, triangle
from gorg.ops.reductions.reduce import peak

_MAX_SWEEPS = 60

_Pair = tuple[Node, Node]
"""The matrix so far, and the product of the rotations, whose rows become the eigenvectors."""


@saved.op("Eigh")
@attrs.frozen
class Eigh(BuiltIn):
    """From the lower triangle: the values as an ascending row, and the vectors as columns.

    A vector's sign is arbitrary. All are NaN for a matrix that is not finite.
    """

    signature = "forall a: Float. a[..s, n, n] -> (a[..s, 1, n], a[..s, n, n])"

    def do(self, a: np.ndarray) -> Any:
        is_finite = np.isfinite(np.tril(a)).all((-2, -1), keepdims=True)
        values, vectors = np.linalg.eigh(np.where(is_finite, in_64_bits(a), 0))
        found = values[..., None, :], vectors
        return tuple(np.where(is_finite, x, np.nan).astype(a.dtype) for x in found)

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        values, vectors = output
        is_own = is_diagonal(vectors)
        slopes = 1 / where(is_own, 1, values - values.mT)
        inner = where(is_own, grad[0], scale(vectors.mT @ grad[1], slopes))
        whole = vectors @ inner @ vectors.mT
        return [where(is_own, whole, triangle(whole + whole.mT, lower=True))]

    def expand(self, a: Node) -> _Pair:
        whole = triangle(a, lower=True) + triangle(a, lower=True, strict=True).mT
        greatest = peak(peak(abs(whole), -1), -2)
        unit = where(greatest > 0, greatest, 1)
        is_finite = xp.isfinite(whole).all((-2, -1), keepdims=True)
        tolerance = float(np.finfo(a.dtype).eps) / 1024

        def is_unfinished(state: tuple[Node, _Pair]) -> Any:
            count, (matrix, _) = state
            return (count < _MAX_SWEEPS) & (~is_diagonal(a) & (abs(matrix) > tolerance)).any()

        start = where(is_finite, whole / unit, 0), identity(a)
        _, (matrix, rows) = xp.while_loop(
            is_unfinished, lambda state: (state[0] + 1, _swept(state[1])), (np.int64(0), start)
        )
        values = where(is_diagonal(a), matrix, 0).sum(-2, keepdims=True)
        order = xp.argsort(values, axis=-1)
        values = take(values, -1, order) * unit
        return where(is_finite, values, np.nan), where(is_finite, take(rows.mT, -1, order), np.nan)


def _swept(pair: _Pair) -> _Pair:
    def row(q: Any, pair: _Pair) -> Any:
        return xp.fori_loop(0, q, lambda p, pair: _rotated(pair, as_node(p), as_node(q)), pair)

    found: _Pair = xp.fori_loop(0, pair[0].shape[-1], row, pair)
    return found


def _rotated(pair: _Pair, p: Node, q: Node) -> _Pair:
    matrix, rows = pair
    first, second, off = (matrix[..., i, j, None] for i, j in ((p, p), (q, q), (p, q)))
    half = (second - first) / 2
    # The smaller of the two angles that clear the element.
    tangent = where(off == 0, 0, off / (half + xp.copysign(xp.hypot(half, off), half)))
    cosine = 1 / xp.sqrt(1 + tangent * tangent)
    sine = tangent * cosine

    def mixed(x: Node) -> _Pair:
        upper, lower = x[..., p, :], x[..., q, :]
        return cosine * upper - sine * lower, sine * upper + cosine * lower

    upper, lower = mixed(rows)
    rows = rows.at[..., p, :].set(upper).at[..., q, :].set(lower)
    upper, lower = mixed(matrix)
    columns = xp.arange(matrix.shape[-1])
    upper = where(columns == p, first - tangent * off, where(columns == q, 0, upper))
    lower = where(columns == q, second + tangent * off, where(columns == p, 0, lower))
    matrix = matrix.at[..., p, :].set(upper).at[..., q, :].set(lower)
    return matrix.at[..., p].set(upper).at[..., q].set(lower), rows
