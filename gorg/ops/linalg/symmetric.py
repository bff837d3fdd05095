"""The eigenvalues and eigenvectors of a symmetric or Hermitian matrix.

For export, a real one expands to Jacobi's rotations. Each clears one pair of elements off the
diagonal, and a sweep has one for every pair. After about ten, what is left is lost in rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, as_node, like
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import namespace as xp
from gorg.ops import saved
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj
from gorg.ops.elementwise.table import scale, where
from gorg.ops.linalg import ties
from gorg.ops.linalg.decomposing import (
    Decomposition,
    adjoint,
    by_lapack,
    hermitian,
    lower_half,
    product,
)
from gorg.ops.linalg.pivoted import identity
from gorg.ops.linalg.rows import is_diagonal, take
from gorg.ops.reductions.reduce import peak
from gorg.types import dtypes

_MAX_SWEEPS = 60

_Pair = tuple[Node, Node]
"""The matrix so far, and the product of the rotations, whose rows become the eigenvectors."""


@saved.op("Eigh")
@attrs.frozen
class Eigh(Decomposition):
    """From the lower triangle: the values as an ascending row, and the vectors as columns.

    A vector's sign or phase is arbitrary. All are NaN for a matrix that is not finite.
    """

    signature = "forall a: Inexact. a[..s, n, n] -> (b[..s, 1, n], a[..s, n, n]) where b = real(a)"
    prefers_host = True
    values_position = 0

    def do(self, a: np.ndarray) -> Any:
        def decomposed(x: np.ndarray) -> Sequence[np.ndarray]:
            values, vectors = np.linalg.eigh(x)
            return values[..., None, :], vectors

        read = np.where(np.eye(a.shape[-1], dtype=bool), a.real, np.tril(a))
        return by_lapack(decomposed, read, [a.real.dtype, a.dtype])

    def tie_direction(self, outputs: Sequence[Node]) -> Node:
        return ties.direction(outputs[0], ties.is_tied(outputs[0]))

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor) -> Any:
        builder.on_matrices("eigh", a.shape[-1:], [a], results[:1], results[1:])
        return results

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        """From `V* dA V`, whose diagonal moves the values, and whose rest turns the vectors."""
        (a,) = inputs
        values, vectors = output
        to_values, to_vectors = grad
        left: Node = like(vectors)
        if to_values is not None:
            left = scale(vectors, astype(to_values, a.dtype))
        if to_vectors is not None:
            slopes = astype(ties.inverse_gaps(values), a.dtype)
            turn = scale(product(adjoint(vectors), conj(to_vectors)), slopes)
            left = left + product(vectors, turn)
        whole = product(left, adjoint(vectors))
        return [conj(lower_half(whole + adjoint(whole)))]

    def expand(self, a: Node) -> Any:
        if a.dtype in dtypes.COMPLEX:
            return NotImplemented
        whole = hermitian(a)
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
    # A cosine that rounds to 1 would lengthen the vectors, so `mixed` uses the sine and this.
    half_tangent = sine / (1 + cosine)

    def mixed(x: Node) -> _Pair:
        upper, lower = x[..., p, :], x[..., q, :]
        return (
            upper - sine * (lower + half_tangent * upper),
            lower + sine * (upper - half_tangent * lower),
        )

    upper, lower = mixed(rows)
    rows = rows.at[..., p, :].set(upper).at[..., q, :].set(lower)
    upper, lower = mixed(matrix)
    columns = xp.arange(matrix.shape[-1])
    upper = where(columns == p, first - tangent * off, where(columns == q, 0, upper))
    lower = where(columns == q, second + tangent * off, where(columns == p, 0, lower))
    matrix = matrix.at[..., p, :].set(upper).at[..., q, :].set(lower)
    return matrix.at[..., p].set(upper).at[..., q].set(lower), rows
