"""LU factorisation with partial pivoting, and what is computed from it.

`Factorise` has no derivative. The other ops take the matrix as well as its factors: they compute
from the factors, and send their gradient to the matrix. So one factorisation serves a solution, a
determinant and all of their derivatives, and no derivative depends on the choice of pivots.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, blank, known_sizes, like
from gorg.ops.base import BuiltIn
from gorg.ops.broadcasting import stretch_like
from gorg.ops.casting import astype
from gorg.ops.diagonals import diagonal
from gorg.ops.elementwise import call, scale, where
from gorg.ops.layout import expand_dims
from gorg.ops.linalg.rows import (
    Block,
    Position,
    build_rows,
    column_numbers,
    less,
    row_numbers,
    take,
)
from gorg.ops.linalg.triangular import TriangularSolve, substituted, unless_discarded
from gorg.ops.matmul import MatMul
from gorg.ops.reductions import peak, prod
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme


def _chosen(x: Node, is_chosen: Node) -> Node:
    """The one element of a row that is marked. Unlike an index, this leaves `x` in registers."""
    result: Node = where(is_chosen, x, 0).sum(-1, keepdims=True)
    return result


@attrs.frozen
class Factorise(BuiltIn):
    """`(lu, order)`, where `a[order] = L @ U`. U is the upper triangle of `lu`, and L is the rest,
    with ones on its diagonal. A singular matrix has such factors too, with a zero pivot."""

    def type(self) -> Scheme:
        return parse_scheme("forall a: Float. a[..s, n, n] -> (a[..s, n, n], i64[..s, n, 1])")

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, *inputs: np.ndarray) -> Any:
        (a,) = inputs
        lu, order = a.astype(np.float64), np.indices((*a.shape[:-1], 1), np.int64)[-2]
        for j in range(a.shape[-1]):
            pivot = j + np.abs(lu[..., j:, j, None]).argmax(-2, keepdims=True)
            for x in (lu, order):
                best = np.take_along_axis(x, pivot, -2)
                np.put_along_axis(x, pivot, x[..., j, None, :].copy(), -2)
                x[..., j, None, :] = best
            below = lu[..., j + 1 :, j, None]
            np.divide(below, lu[..., j, j, None, None], out=below, where=below != 0)
            lu[..., j + 1 :, j + 1 :] -= below * lu[..., j, None, j + 1 :]
        return lu.astype(a.dtype), order

    def expand(self, *inputs: Node) -> tuple[Node, Node]:
        """Crout's method: a column of L and a row of U at each step. No row moves until the end."""
        (a,) = inputs
        *batch, size, _ = known_sizes(a)
        numbers = column_numbers(a)

        def step(j: Position, blocks: Sequence[Block], free: Node) -> tuple[list[Node], Node]:
            column = take(a.mT, -2, j)
            for lower, upper, _ in (block.matrices for block in blocks):
                column = less(column, take(upper, -1, j), lower)
            # `argmax` would refuse a matrix of size 0, although no step is taken for one.
            merit = where(free, call("abs", column), -1)
            wins = (merit == peak(merit, -1)) | call("isnan", merit)
            best = -peak(where(wins, -numbers, 1 - a.shape[-1]), -1)
            is_best, row = numbers == best, take(a, -2, best)
            for lower, upper, _ in (block.matrices for block in blocks):
                weights = _chosen(lower, is_best) if isinstance(j, int) else take(lower, -1, best)
                row = less(row, weights, upper)
            pivot, free = _chosen(column, is_best), free & ~is_best
            column = where(free & (column != 0), column / pivot, 0)
            return [column, where(numbers > j, row, where(numbers == j, pivot, 0)), best], free

        models = [a, a, blank((*batch, size, 1), dtypes.I64)]
        (lower, upper, order), _ = build_rows(step, models, blank((*batch, 1, size), fill=1))
        return where(row_numbers(a) > numbers, take(lower.mT, -2, order), upper), order


class _Factored(BuiltIn):
    """The first three operands are a matrix and what `Factorise` gives for it."""

    __slots__ = ()

    def _scheme_with(self, rest: str) -> Scheme:
        factored = "a[..s, n, n] -> a[..s, n, n] -> i64[..s, n, 1]"
        return parse_scheme(f"forall a: Float. {factored} -> {rest}")

    def diff_wrt(self) -> Sequence[bool]:
        return [True, False, False, *[True] * (self.arity - 3)]


def _unpermuted(x: Node, order: Node) -> Node:
    """The matrix whose rows, taken in that order, are `x`."""
    return take(x, -2, _chosen(column_numbers(order.mT), order.mT == row_numbers(order)))


@attrs.frozen
class Solve(_Factored):
    transposed: bool = False

    def type(self) -> Scheme:
        return self._scheme_with("a[..s, n, k] -> a[..s, n, k]")

    def do(self, *inputs: np.ndarray) -> Any:
        _, lu, order, b = inputs
        if self.transposed:
            x = substituted(lu.mT, b, lower=True, unit=False)
            x = substituted(lu.mT, x, lower=False, unit=True)
            return np.take_along_axis(x, order.argsort(-2), -2)
        x = substituted(lu, np.take_along_axis(b, order, -2), lower=True, unit=True)
        return substituted(lu, x, lower=False, unit=False)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        to_b = Solve(not self.transposed)(*inputs[:3], grad)
        left, right = (output, to_b) if self.transposed else (to_b, output)
        to_a = -MatMul(absorbs=True)(left, right.mT)
        to_a, to_b = (unless_discarded(pulled, output, grad) for pulled in (to_a, to_b))
        return to_a, None, None, to_b

    def expand(self, *inputs: Node) -> Any:
        _, lu, order, b = inputs
        if self.transposed:
            x = TriangularSolve(lower=True)(lu.mT, b)
            return _unpermuted(TriangularSolve(lower=False, unit=True)(lu.mT, x), order)
        x = TriangularSolve(lower=True, unit=True)(lu, take(b, -2, order))
        return TriangularSolve(lower=False)(lu, x)


def _identity(a: Node) -> Node:
    return stretch_like(astype(row_numbers(a) == column_numbers(a), a.dtype), a)


def inverse(a: Node, lu: Node, order: Node) -> Node:
    result: Node = Solve()(a, lu, order, _identity(a))
    return result


def _sign_of(order: Node, a: Node) -> Node:
    """-1 if an odd number of pairs are out of order, and otherwise 1."""
    swapped = (row_numbers(order) < column_numbers(order.mT)) & (order > order.mT)
    return astype(1 - 2 * (swapped.sum(-1).sum(-1) & 1), a.dtype)


def _sign_in_numpy(order: np.ndarray) -> Any:
    return np.linalg.det(order == np.arange(order.shape[-2]))


@attrs.frozen
class Determinant(_Factored):
    def type(self) -> Scheme:
        return self._scheme_with("a[..s]")

    def do(self, *inputs: np.ndarray) -> Any:
        a, lu, order = inputs
        pivots = np.linalg.diagonal(lu).astype(np.float64)
        return (_sign_in_numpy(order) * pivots.prod(-1) + 0).astype(a.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return scale(expand_dims(grad, (-2, -1)), Cofactors()(*inputs)), None, None

    def expand(self, *inputs: Node) -> Any:
        a, lu, order = inputs
        return _sign_of(order, a) * prod(diagonal(lu), -1) + 0  # That turns -0 into 0.


@attrs.frozen
class LogDeterminant(_Factored):
    """The determinant's sign, and the logarithm of its absolute value."""

    def type(self) -> Scheme:
        return self._scheme_with("(a[..s], a[..s])")

    def do(self, *inputs: np.ndarray) -> Any:
        a, lu, order = inputs
        pivots = np.linalg.diagonal(lu).astype(np.float64)
        sign = _sign_in_numpy(order) * np.sign(pivots).prod(-1) + 0
        return sign.astype(a.dtype), np.log(np.abs(pivots)).sum(-1).astype(a.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        return scale(expand_dims(grad[1], (-2, -1)), inverse(*inputs).mT), None, None

    def expand(self, *inputs: Node) -> tuple[Node, Node]:
        a, lu, order = inputs
        pivots = diagonal(lu)
        sign = _sign_of(order, a) * prod(call("sign", pivots), -1) + 0
        return sign, call("log", call("abs", pivots)).sum(-1)


@attrs.frozen
class Cofactors(_Factored):
    """`det(a) * inv(a).T`, with no division by a pivot, so that a singular matrix has it too."""

    def type(self) -> Scheme:
        return self._scheme_with("a[..s, n, n]")

    def do(self, *inputs: np.ndarray) -> Any:
        a, lu, order = inputs
        adjugate, minor = np.zeros(a.shape), np.ones(a.shape[:-2])
        for j in range(a.shape[-1]):  # Of U's leading block, which grows by a row and a column.
            adjugate[..., :j, j, None] = -adjugate[..., :j, :j] @ lu[..., :j, j, None]
            adjugate[..., :j, :j] *= lu[..., j, j, None, None]
            adjugate[..., j, j], minor = minor, minor * lu[..., j, j]
        x = substituted(lu.mT, adjugate.mT, lower=False, unit=True)
        x *= _sign_in_numpy(order)[..., None, None]
        return np.take_along_axis(x, order.argsort(-2), -2).astype(a.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        """From `dC = C tr(A^-1 dA) - C dA^T A^-T`, which does need an inverse."""
        total = (grad * output).sum((-2, -1), keepdims=True)
        pulled = Solve()(*inputs, total * _identity(output) - grad @ output.mT).mT
        return pulled, None, None

    def expand(self, *inputs: Node) -> Any:
        """Substitution in `U.T`, with each row kept multiplied by all the pivots up to its own."""
        a, lu, order = inputs
        numbers = row_numbers(a)

        def step(j: Position, blocks: Sequence[Block], state: Any) -> tuple[list[Node], Any]:
            # The product of the pivots before this row, and of those since each earlier row.
            before, since = state
            own, row = take(lu, -1, j), where(numbers.mT == j, before, 0)
            weights, pivot = scale(since, own), take(own, -2, j)
            for block in blocks:
                row = less(row, weights[..., block.span, :], *block.matrices)
            return [row], (before * pivot, where(numbers == j, 1, scale(since, pivot)))

        sign = expand_dims(_sign_of(order, a), (-2, -1))
        (rows,), (_, after) = build_rows(step, [a], (sign, astype(like(order), a.dtype)))
        return _unpermuted(TriangularSolve(lower=False, unit=True)(lu.mT, rows * after), order)
