"""The singular value decomposition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, last_sizes, like
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj
from gorg.ops.elementwise.table import scale, where
from gorg.ops.linalg import ties
from gorg.ops.linalg.decomposing import (
    Decomposition,
    adjoint,
    by_lapack,
    is_negligible,
    product,
    without_extra_columns,
)
from gorg.ops.linalg.rows import is_diagonal
from gorg.ops.reductions.reduce import peak
from gorg.ops.shapes.measuring import as_data


@saved.op("Svd", is_full=saved.FLAG)
@attrs.frozen
class Svd(Decomposition):
    """`u`, the values as a descending row, and `vh`. All are NaN for a matrix that is not finite.

    The sign or phase of each pair of vectors is arbitrary.
    """

    is_full: bool = False

    values_position = 1

    @property
    def signature(self) -> str:
        columns, rows = ("m", "n") if self.is_full else ("min(m, n)",) * 2
        results = f"a[..s, m, {columns}], b[..s, 1, min(m, n)], a[..s, {rows}, n]"
        return f"forall a: Inexact. a[..s, m, n] -> ({results}) where b = real(a)"

    def do(self, a: np.ndarray) -> Any:
        def decomposed(x: np.ndarray) -> Sequence[np.ndarray]:
            u, values, vh = np.linalg.svd(x, self.is_full)
            return u, values[..., None, :], vh

        return by_lapack(decomposed, a, [a.dtype, a.real.dtype, a.dtype])

    def tie_direction(self, outputs: Sequence[Node]) -> Node:
        return ties.direction(outputs[1], _is_tied(outputs[1]))

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor) -> Any:
        u, values, vh = results
        builder.on_matrices("svd", (*a.shape[-2:], int(self.is_full)), [a], [values], [u, vh])
        return results

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        (a,) = inputs
        u, values, vh = output
        to_u, to_values, to_vh = grad
        (count,) = last_sizes(values, 1)
        u, to_u = without_extra_columns(u, None if to_u is None else conj(to_u), count)
        v, to_v = without_extra_columns(adjoint(vh), None if to_vh is None else to_vh.mT, count)

        left: Node = like(u)
        if to_values is not None:
            left = scale(u, astype(to_values, a.dtype))
        if to_u is not None or to_v is not None:
            left = left + product(u, _within(u, values, v, to_u, to_v))
        to_left = _outside(u, values, to_u)
        to_right = _outside(v, values, to_v)
        pulled = product(left if to_left is None else left + to_left, adjoint(v))
        if to_right is not None:
            pulled = pulled + product(u, adjoint(to_right))
        return [conj(pulled)]


def _is_tied(values: Node) -> Node:
    """A value of 0 is tied with its own negative."""
    return ties.is_tied(values) | is_negligible(values, peak(values, -1))


def _inverse(x: Node, values: Node) -> Node:
    is_zero = is_negligible(x, peak(values, -1))
    return where(is_zero, np.nan, 1 / where(is_zero, 1, x))


def _within(u: Node, values: Node, v: Node, to_u: Node | None, to_v: Node | None) -> Node:
    """The gradient of `adjoint(u) @ a @ v`, by which the vectors turn among themselves.

    Its Hermitian part turns both sides the same way, and the rest turns them against each other.
    """
    zeros = like(astype(values + values.mT, u.dtype))
    left = zeros if to_u is None else product(adjoint(u), to_u)
    right = zeros if to_v is None else product(adjoint(v), to_v)
    together = scale(left + right, astype(ties.inverse_gaps(values), u.dtype))
    against = left - right
    against = against - adjoint(against)
    if to_u is None or to_v is None:  # The phase of one side alone means nothing.
        against = where(is_diagonal(against), 0, against)
    against = scale(against, astype(_inverse(values + values.mT, values), u.dtype))
    return (together + adjoint(together) + against) * 0.5


def _outside(vectors: Node, values: Node, grad: Node | None) -> Node | None:
    """The part of the gradient by which the vectors of the longer side leave their span."""
    length, count = last_sizes(vectors, 2)
    if grad is None or length == count:
        return None
    rest = grad - product(vectors, product(adjoint(vectors), grad))
    slopes = where(as_data(length) > as_data(count), _inverse(values, values), 0)
    return scale(rest, astype(slopes, vectors.dtype))
