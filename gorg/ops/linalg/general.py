"""The eigenvalues and eigenvectors of any square matrix, and the roots of a polynomial."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, known_sizes, like
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj, real
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.linalg import ties
from gorg.ops.linalg.decomposing import (
    MATRIX,
    Decomposition,
    by_lapack,
    is_negligible,
    product,
    undefined,
)
from gorg.ops.linalg.pivoted import Factorise, Solve, greatest, identity
from gorg.ops.linalg.rows import is_diagonal, row_numbers
from gorg.ops.shapes.layout import flip


@saved.op("Eig")
@attrs.frozen
class Eig(Decomposition):
    """The values as a row, and the vectors as columns. Each vector has a norm of 1, and its
    greatest component is real. All are NaN for a matrix that is not finite."""

    signature = (
        "forall a: Inexact. a[..s, n, n] -> (b[..s, 1, n], b[..s, n, n])"
        " where b = promote(a, complex)"
    )
    values_position = 0

    def do(self, a: np.ndarray) -> Any:
        def decomposed(x: np.ndarray) -> Sequence[np.ndarray]:
            values, vectors = np.linalg.eig(x)
            return values[..., None, :], vectors

        return by_lapack(decomposed, a, [np.result_type(a, 1j)] * 2)

    def tie_direction(self, outputs: Sequence[Node]) -> Node:
        return ties.direction(outputs[0], ties.is_tied(outputs[0]))

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor) -> Any:
        builder.on_matrices("eig", a.shape[-1:], [a], results[:1], results[1:])
        return results

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        """From `V^-1 dA V`, whose diagonal moves the values, and whose rest mixes the vectors.

        That is analytic, so this takes no conjugates.
        """
        (a,) = inputs
        values, vectors = output
        to_values, to_vectors = grad
        are_tied = ties.is_tied(values)
        pulled: Node = like(vectors)
        if to_values is not None:
            pulled = scale(to_values.mT, vectors.mT)
        if to_vectors is not None:
            mixing = product(vectors.mT, _before_normalising(vectors, to_vectors))
            pulled = pulled + product(scale(mixing, ties.inverse_gaps(values)), vectors.mT)

        lu, order = Factorise()(vectors)
        # The vectors of a defective matrix are no basis. NaN is among what is negligible.
        is_dependent = is_diagonal(lu) & is_negligible(lu * lu, 1)
        is_bad = is_dependent.any(MATRIX, keepdims=True) & are_tied.any(-1, keepdims=True)
        is_bad = is_bad | call("isnan", values).any(-1, keepdims=True)
        basis, lu = (where(is_bad, identity(x), x) for x in (vectors, lu))
        pulled = Solve(transposed=True)(basis, lu, order, pulled)
        return [astype(pulled, a.dtype) + undefined(is_bad, grad, a)]


def _before_normalising(vectors: Node, grad: Node) -> Node:
    """The gradient for vectors that are then given their length and their phase."""
    along = scale(grad, vectors).sum(-2, keepdims=True)
    stretch = astype(real(along), grad.dtype)
    # By real parts, since another component may be as great as the one that was made real.
    is_anchor = row_numbers(vectors) == greatest(call("abs", real(vectors)).mT).mT
    turn = call("unscale", where(is_anchor, along - stretch, 0), where(is_anchor, vectors, 1))
    return grad - scale(stretch, conj(vectors)) - turn


@saved.op("AsRoots")
@attrs.frozen
class AsRoots(BuiltIn):
    """Its second operand, which holds roots of the polynomial whose coefficients are the first.

    The gradient goes to those, and so also to any zeros that were cut off to find the roots.
    """

    signature = "forall a: Inexact. a[n] -> a[k] -> a[k]"

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, coefficients: np.ndarray, roots: np.ndarray) -> Any:
        return roots

    def expand(self, coefficients: Node, roots: Node) -> Node:
        return roots

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        """From `dp(x) + p'(x) dx = 0`."""
        coefficients = inputs[0]
        degrees = flip(iota(known_sizes(coefficients)[0]), 0)

        def powers(exponents: Node) -> Node:
            return call("pow", output[:, None], astype(exponents, output.dtype))

        terms = coefficients * astype(degrees, output.dtype)
        slopes = scale(terms, powers(call("maximum", degrees - 1, 0))).sum(-1)
        return -scale(call("unscale", grad, slopes)[:, None], powers(degrees)).sum(0), None
