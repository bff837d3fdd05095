"""The pseudo-inverse, and least squares.

Their derivatives hold the rank fixed. They are written with the pseudo-inverse itself, and not with
singular vectors, so they are right where singular values repeat.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, last_sizes
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj
from gorg.ops.elementwise.table import scale, where
from gorg.ops.linalg.decomposing import Decomposition, adjoint, is_negligible, product
from gorg.ops.linalg.rows import column_numbers, in_64_bits
from gorg.ops.linalg.singular import Svd
from gorg.ops.reductions.reduce import peak
from gorg.types import sizes


def is_above(values: Node, ratio: Any) -> Node:
    """Which of a row of singular values count towards the rank."""
    mask: Node = values > ratio * peak(values, -1)
    return mask


@saved.op("Pinv")
@attrs.frozen
class Pinv(BuiltIn):
    """The operands are a matrix, what `Svd` gives for it, and which of the values to keep."""

    signature = (
        "forall a: Inexact. a[..s, m, n] -> a[..s, m, k] -> b[..s, 1, k] -> a[..s, k, n]"
        " -> bool[..s, 1, k] -> a[..s, n, m] where b = real(a)"
    )

    def diff_wrt(self) -> Sequence[bool]:
        return True, False, False, False, False

    def do(self, *inputs: np.ndarray) -> Any:
        _, u, values, vh, is_kept = inputs
        inverses = np.divide(1, values, out=np.zeros_like(values), where=is_kept)
        return (vh.conj().mT * inverses) @ u.conj().mT

    def expand(self, a: Node, u: Node, values: Node, vh: Node, is_kept: Node) -> Any:
        return (adjoint(vh) * where(is_kept, 1 / values, 0)) @ adjoint(u)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return _pulled(inputs, output, grad), None, None, None, None


def _pulled(operands: Sequence[Node], inverse: Node, grad: Node) -> Node:
    a, u, values, vh, is_kept = operands
    grad = conj(grad)
    height, width = last_sizes(a, 2)
    if sizes.is_nonnegative(width - height - 1):  # So the squares on the way have the shorter side.
        pulled = adjoint(_at_exact_rank(adjoint(a), adjoint(inverse), adjoint(grad)))
    else:
        pulled = _at_exact_rank(a, inverse, grad)
    return conj(pulled + _for_dropped(u, values, vh, is_kept, grad))


def _at_exact_rank(a: Node, x: Node, grad: Node) -> Node:
    """From `dX = -X dA X + X X* dA* (I - A X) + (I - X A) dA* X* X`, after Golub and Pereyra."""
    square = product(x, adjoint(grad))
    outside = product(adjoint(grad) - product(a, square), product(x, adjoint(x)))
    inside = square - adjoint(square) - product(square, product(x, a))
    return outside + product(adjoint(x), inside)


def _for_dropped(u: Node, values: Node, vh: Node, is_kept: Node, grad: Node) -> Node:
    """What that leaves out if a dropped value is not 0: its vectors mix more with the kept ones."""
    is_dropped = ~is_kept & ~is_negligible(values, peak(values, -1))
    is_pair = is_kept.mT & is_dropped
    kept = where(is_pair, values.mT, 1)
    ratios = where(is_pair, values, 0) / kept
    mixing = ratios / kept / kept / (1 - ratios * ratios)
    own = mixing * ratios
    inner = product(adjoint(u), adjoint(grad), adjoint(vh))
    straight = scale(inner, astype(own + own.mT, u.dtype))
    crossed = scale(adjoint(inner), astype(mixing + mixing.mT, u.dtype))
    return product(u, straight + crossed, vh)


def pseudo_inverse(a: Node, ratio: Any) -> tuple[Node, Node]:
    """And the singular values. `ratio` broadcasts to a row of those."""
    u, values, vh = Svd()(a)
    return Pinv()(a, u, values, vh, is_above(values, ratio)), values


@saved.op("LeastSquares")
@attrs.frozen
class LeastSquares(Decomposition):
    """The least `x` that brings `a @ x` nearest to `b`, and the singular values of `a` as a row.

    Those up to `rcond` times the greatest count as 0. It is between 0 and 1, since LAPACK's gelsd
    takes any other for the rounding error. Both results are NaN for a matrix that is not finite.
    """

    signature = (
        "forall a: Inexact. a[..s, m, n] -> a[..s, m, p] -> b[..s, 1, 1]"
        " -> (a[..s, n, p], b[..s, 1, min(m, n)]) where b = real(a)"
    )

    def diff_wrt(self) -> Sequence[bool]:
        return True, True, False

    def do(self, a: np.ndarray, b: np.ndarray, rcond: np.ndarray) -> Any:
        *batch, height, width = a.shape
        x = np.full((*batch, width, b.shape[-1]), np.nan, a.dtype)
        values = np.full((*batch, 1, min(height, width)), np.nan, a.real.dtype)
        for index in np.ndindex(*batch):
            if np.isfinite(a[index]).all():
                system = in_64_bits(a[index]), in_64_bits(b[index])
                try:
                    x[index], _, _, values[index] = np.linalg.lstsq(*system, rcond[index].item())
                except np.linalg.LinAlgError:
                    continue
        return x, values

    def routine(self, builder: Builder, results: Sequence[Tensor], *operands: Tensor) -> Any:
        a, b, _ = operands
        builder.on_matrices("lstsq", (*a.shape[-2:], b.shape[-1]), operands, results)
        return results

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        a, b, rcond = inputs
        to_x, to_values = grad
        factors = Svd()(a)
        to_a = (
            None if to_values is None else Svd().sym_diff([a], factors, [None, to_values, None])[0]
        )
        if to_x is None:
            return to_a, None, None
        # The rank is the solution's, though the two routines may round a value differently.
        rank = is_above(output[1], rcond).sum(-1, keepdims=True)
        operands = a, *factors, column_numbers(factors[1]) < rank
        inverse = Pinv()(*operands)
        pulled = _pulled(operands, inverse, product(to_x, b.mT))
        return pulled if to_a is None else pulled + to_a, product(inverse.mT, to_x), None
