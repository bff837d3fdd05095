"""LU factorisation with partial pivoting, and what is computed from it.

`Factorise` has no derivative. The other ops take the matrix as well as its factors: they compute
from the factors, and send their gradient to the matrix. So one factorisation serves a solution, a
determinant and all of their derivatives, and no derivative depends on the choice of pivots.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, known_sizes, like, splat
from gorg.ir.algorithms import factorising
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.base import Algorithm, BuiltIn
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import call, where
from gorg.ops.linalg.rows import (
    Block,
    Position,
    build_rows,
    column_numbers,
    in_64_bits,
    is_diagonal,
    is_written_out,
    put,
    row_numbers,
    stays_inline,
    take,
)
from gorg.ops.linalg.triangular import TriangularSolve, substituted, unless_discarded
from gorg.ops.products.contraction import MatMul
from gorg.ops.reductions.reduce import peak
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.types import dtypes
from gorg.types.sizes import Size


def _chosen(x: Node, is_chosen: Node) -> Node:
    """The one element of a row that is marked. Unlike an index, this leaves `x` in registers."""
    return where(is_chosen, x, 0).sum(-1, keepdims=True)


def greatest(merit: Node) -> Node:
    """`argmax` of a row. It would refuse a matrix of size 0, although no step is taken for one."""
    wins = (merit == peak(merit, -1)) | call("isnan", merit)
    return -peak(where(wins, -column_numbers(merit), 1 - merit.shape[-1]), -1)


@saved.op("Factorise")
@attrs.frozen
class Factorise(BuiltIn):
    """`(lu, order)`, where `a[order] = L @ U`. U is the upper triangle of `lu`, and L is the rest,
    with ones on its diagonal. A singular matrix has such factors too, with a zero pivot."""

    signature = "forall a: Inexact. a[..s, n, n] -> (a[..s, n, n], i64[..s, n, 1])"
    gives_positions = True

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, a: np.ndarray) -> Any:
        lu = in_64_bits(a)
        order = np.indices((*a.shape[:-1], 1), np.int64)[-2]
        sums = np.zeros_like(lu)
        for j in range(a.shape[-1]):
            lu[..., j:, j] -= sums[..., j:, j]
            pivot = j + np.abs(lu[..., j:, j, None]).argmax(-2, keepdims=True)
            for x in (lu, sums, order):
                best = np.take_along_axis(x, pivot, -2)
                np.put_along_axis(x, pivot, x[..., j, None, :].copy(), -2)
                x[..., j, None, :] = best
            lu[..., j, j + 1 :] -= sums[..., j, j + 1 :]
            below = lu[..., j + 1 :, j, None]
            divisor = lu[..., j, j, None, None]
            quotients = np.where(np.isinf(1 / divisor), below / divisor, below * (1 / divisor))
            np.copyto(below, quotients, where=below != 0)
            sums[..., j + 1 :, j + 1 :] += below * lu[..., j, None, j + 1 :]
        return lu.astype(a.dtype), order

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor) -> Any:
        if stays_inline(a):
            return None
        builder.on_matrices("lu", a.shape[-1:], [a], results)
        columns, order = results
        return [builder.map(a.shape, lambda i: columns.at((*i[:-2], i[-1], i[-2]))), order]

    def expand(self, a: Node) -> Any:
        """Crout's method: a column of L and a row of U at each step. Written out, it moves no row
        until the end.

        Rounding decides which matrices count as singular. So f64 rounds as OpenBLAS does: products
        are summed before they are subtracted, and a column is multiplied by its pivot's reciprocal.
        NumPy widens f32, which cannot be matched. The plain order at least cancels equal rows.
        """
        if not is_written_out(a):
            return Algorithm(self.signature, factorising.lu)(a)
        *batch, size, _ = known_sizes(a)
        numbers = column_numbers(a)

        def step(j: Position, blocks: Sequence[Block], free: Node) -> tuple[list[Node], Node]:
            factors = [block.matrices[:2] for block in blocks]
            products = [(take(upper, -1, j), lower) for lower, upper in factors]
            column = _eliminate_all(take(a.mT, -2, j), products)
            best = greatest(where(free, call("abs", column), -1))
            is_best = numbers == best
            products = [(_chosen(lower, is_best), upper) for lower, upper in factors]
            row = _eliminate_all(take(a, -2, best), products)
            pivot = _chosen(column, is_best)
            free = free & ~is_best
            column = where(free & (column != 0), _divided(column, pivot), 0)
            row = where(numbers > j, row, where(numbers == j, pivot, 0))
            return [column, row, best], free

        models = [a, a, splat((*batch, size, 1), dtypes.I64)]
        (lower, upper, order), _ = build_rows(step, models, splat((*batch, 1, size), fill=1))
        return where(row_numbers(a) > numbers, take(lower.mT, -2, order), upper), order


def _divided(column: Node, pivot: Node) -> Node:
    if column.dtype != dtypes.F64:
        return column / pivot
    inverse = call("reciprocal", pivot)  # That of a subnormal pivot overflows.
    return where(call("isinf", inverse), column / pivot, column * inverse)


def _eliminate_all(row: Node, products: Sequence[tuple[Node, Node]]) -> Node:
    """`eliminate`, for several blocks at once, rounded as `Factorise.expand` says."""
    terms = [(weights * rows).sum(-2, keepdims=True) for weights, rows in products]
    if terms and row.dtype == dtypes.F64:
        return row - functools.reduce(operator.add, terms)
    return functools.reduce(operator.sub, terms, row)


def factored_to(rest: str) -> str:
    """The signature of a `Factored` op, from what follows its first three operands."""
    return f"forall a: Inexact. a[..s, n, n] -> a[..s, n, n] -> i64[..s, n, 1] -> {rest}"


class Factored(BuiltIn):
    """The first three operands are a matrix and what `Factorise` gives for it."""

    __slots__ = ()

    def diff_wrt(self) -> Sequence[bool]:
        return [True, False, False, *[True] * (self.arity - 3)]

    def trusted_positions(self, inputs: Sequence[Node]) -> Mapping[int, Size]:
        return {2: inputs[0].type.shape.sizes[-1]}


def unpermuted(x: Node, order: Node) -> Node:
    """The matrix whose rows, taken in that order, are `x`."""
    if not is_written_out(x):
        return put(like(x), -2, order, x)
    return take(x, -2, _chosen(column_numbers(order.mT), order.mT == row_numbers(order)))


@saved.op("Solve", transposed=saved.FLAG)
@attrs.frozen
class Solve(Factored):
    transposed: bool = False

    signature = factored_to("a[..s, n, k] -> a[..s, n, k]")

    def do(self, a: np.ndarray, lu: np.ndarray, order: np.ndarray, b: np.ndarray) -> Any:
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

    def expand(self, a: Node, lu: Node, order: Node, b: Node) -> Any:
        if self.transposed:
            x = TriangularSolve(lower=True)(lu.mT, b)
            return unpermuted(TriangularSolve(lower=False, unit=True)(lu.mT, x), order)
        x = TriangularSolve(lower=True, unit=True)(lu, take(b, -2, order))
        return TriangularSolve(lower=False)(lu, x)


def identity(a: Node) -> Node:
    return stretch_like(astype(is_diagonal(a), a.dtype), a)


def inverse(a: Node, lu: Node, order: Node) -> Node:
    result: Node = Solve()(a, lu, order, identity(a))
    return result
