"""Cholesky's factorisation, and solving with a triangular matrix."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, known_sizes, splat
from gorg.ir.algorithms import factorising
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor, View
from gorg.ops import saved
from gorg.ops.base import Algorithm, BuiltIn
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj, real
from gorg.ops.elementwise.table import call, where
from gorg.ops.linalg.decomposing import adjoint, lower_half
from gorg.ops.linalg.rows import (
    Block,
    Position,
    build_rows,
    column_numbers,
    eliminate,
    in_64_bits,
    is_written_out,
    stays_inline,
    take,
    triangle,
)
from gorg.ops.products.contraction import MatMul
from gorg.ops.shapes.layout import flip


def unless_discarded(pulled: Node, output: Node, grad: Node) -> Node:
    """Zeros for a matrix whose result is not finite and has no gradient, as behind a `where`."""
    axes = (-2, -1)
    is_used = (grad != 0).any(axes, keepdims=True)
    return where(is_used | call("isfinite", output).all(axes, keepdims=True), pulled, 0)


def substituted(a: np.ndarray, b: np.ndarray, *, lower: bool, unit: bool) -> np.ndarray:
    """The solution in NumPy, whose own solver raises for a singular matrix."""
    x = in_64_bits(b)
    size = a.shape[-1]
    for j in range(size) if lower else reversed(range(size)):
        known = slice(j) if lower else slice(j + 1, size)
        x[..., j, None, :] -= a[..., j, None, known] @ x[..., known, :]
        x[..., j, :] /= 1 if unit else a[..., j, j, None]
    return x.astype(b.dtype)


@saved.op("TriangularSolve", lower=saved.FLAG, unit=saved.FLAG)
@attrs.frozen
class TriangularSolve(BuiltIn):
    """Reads only one triangle of the matrix. With `unit`, it takes the diagonal for ones."""

    lower: bool
    unit: bool = False

    signature = "forall a: Inexact. a[..s, n, n] -> a[..s, n, k] -> a[..s, n, k]"

    def do(self, a: np.ndarray, b: np.ndarray) -> Any:
        return substituted(a, b, lower=self.lower, unit=self.unit)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        to_b = TriangularSolve(not self.lower, self.unit)(inputs[0].mT, grad)
        to_a = triangle(-MatMul(absorbs=True)(to_b, output.mT), lower=self.lower, strict=self.unit)
        return [unless_discarded(pulled, output, grad) for pulled in (to_a, to_b)]

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor, b: Tensor) -> Any:
        if stays_inline(a):
            return None
        numbers = *b.shape[-2:], int(self.lower), int(self.unit)
        builder.on_matrices("substitute", numbers, [a, b], results)
        return results

    def expand(self, a: Node, b: Node) -> Any:
        if not is_written_out(a):
            blocked = functools.partial(factorising.solve, lower=self.lower, unit=self.unit)
            return Algorithm(self.signature, blocked)(a, b)
        if not self.lower:
            return flip(TriangularSolve(True, self.unit)(flip(a, (-2, -1)), flip(b, -2)), -2)

        def step(j: Position, blocks: Sequence[Block], _: None) -> tuple[list[Node], None]:
            row = take(b, -2, j)
            own = take(a, -2, j)
            weights = where(column_numbers(a) < j, own, 0).mT
            for block in blocks:
                row = eliminate(row, weights[..., block.span, :], *block.matrices)
            return [row if self.unit else row / take(own, -1, j)], None

        (x,), _ = build_rows(step, [b])
        return x


def _doubled(x: Node) -> Node:
    """The Hermitian matrix that it is half of."""
    total: Node = x + adjoint(x)
    return total


@saved.op("CholeskyGradient")
@attrs.frozen
class CholeskyGradient(BuiltIn):
    """From a lower factor L and its gradient G: the lower half of the Hermitian S for which the
    lower triangle of `S @ L` is G's, but for the imaginary part of the diagonal.

    A routine solves for S from its last column, in a sixth of the arithmetic of the expansion.
    """

    signature = "forall a: Inexact. a[..s, n, n] -> a[..s, n, n] -> a[..s, n, n]"

    def do(self, factor: np.ndarray, grad: np.ndarray) -> Any:
        s = in_64_bits(grad)
        for j in reversed(range(s.shape[-1])):
            later = slice(j + 1, None)
            below, pivot = factor[..., later, j, None], factor[..., j, j, None].real
            s[..., later, j] = (s[..., later, j] - (s[..., later, later] @ below)[..., 0]) / pivot
            s[..., j, later] = s[..., later, j].conj()
            own = s[..., j, j, None] - (s[..., j, None, later] @ below)[..., 0]
            s[..., j, j, None] = own.real / pivot
        return np.where(np.eye(s.shape[-1], dtype=bool), s.real / 2, np.tril(s)).astype(grad.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        """Its transpose is the derivative of the factor: `dL = L half(L^-1 dA L^-H)`."""
        factor = triangle(inputs[0], lower=True)
        divided = TriangularSolve(lower=True)
        inner = divided(factor, adjoint(divided(factor, _doubled(lower_half(conj(grad))))))
        moved = triangle(MatMul(absorbs=True)(factor, lower_half(inner)), lower=True)
        to_factor = -triangle(MatMul(absorbs=True)(_doubled(output), moved), lower=True)
        return [unless_discarded(conj(x), output, grad) for x in (to_factor, moved)]

    def routine(self, builder: Builder, results: Sequence[Tensor], *operands: Tensor) -> Any:
        factor, grad = operands
        if stays_inline(factor):
            return None
        dense = View(factor.buffer)
        builder.on_matrices("cholesky_gradient", grad.shape[-1:], [dense, grad], results)
        return results

    def expand(self, factor: Node, grad: Node) -> Node:
        divided = functools.partial(TriangularSolve(lower=False), adjoint(factor))
        inner = lower_half(adjoint(triangle(factor, lower=True)) @ triangle(grad, lower=True))
        return lower_half(_doubled(divided(adjoint(divided(inner)))))


@saved.op("Cholesky", marks_pivot=saved.FLAG)
@attrs.frozen
class Cholesky(BuiltIn):
    """The lower factor, from the lower triangle. It is NaN unless that is positive definite.

    A complex matrix is taken to be Hermitian, so the imaginary part of its diagonal is ignored.
    """

    marks_pivot: bool = False
    """Whether, in place of that, the diagonal is 0 at a pivot that is not positive. NaN then
    spreads only to what is computed from it, as in LAPACK."""

    signature = "forall a: Inexact. a[..s, n, n] -> a[..s, n, n]"

    def do(self, a: np.ndarray) -> Any:
        factor = in_64_bits(a)
        for j in range(a.shape[-1]):
            column = factor[..., j:, j, None]
            column -= factor[..., j:, :j] @ factor[..., j, :j, None].conj()
            root = np.sqrt(np.maximum(column[..., :1, :].real, 0))
            column /= root
            column[..., :1, :] = root
        is_valid = np.asarray((np.linalg.diagonal(factor).real > 0).all(-1))[..., None, None]
        return np.tril(np.where(is_valid | self.marks_pivot, factor, np.nan)).astype(a.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [unless_discarded(CholeskyGradient()(conj(output), grad), output, grad)]

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor) -> Any:
        if stays_inline(a):
            return None
        builder.on_matrices("cholesky", (a.shape[-1], int(self.marks_pivot)), [a], results)
        return results

    def expand(self, a: Node) -> Any:
        """Written out, the rows are those of the factor's transpose."""
        if not is_written_out(a):
            blocked = functools.partial(factorising.cholesky, marks_pivot=self.marks_pivot)
            return Algorithm(self.signature, blocked)(a)

        def step(j: Position, blocks: Sequence[Block], valid: Node) -> tuple[list[Node], Node]:
            row = take(a.mT, -2, j)
            for block in blocks:
                (upper,) = block.matrices
                row = eliminate(row, conj(take(upper, -1, j)), upper)
            pivot = real(take(row, -1, j))
            columns = column_numbers(a)
            root = call("sqrt", where(pivot <= 0, 0, pivot) if self.marks_pivot else pivot)
            root = astype(root, a.dtype)
            row = where(columns > j, row / root, where(columns == j, root, 0))
            return [row], valid & (pivot > 0)

        (upper,), valid = build_rows(step, [a], splat((*known_sizes(a)[:-2], 1, 1), fill=1))
        factor = upper.mT if self.marks_pivot else where(valid, upper.mT, np.nan)
        return triangle(factor, lower=True)
