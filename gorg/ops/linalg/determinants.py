"""Determinants and their first two derivatives, none of which needs an inverse.

Powers of two are taken out of the pivots and added up apart, so a product of pivots overflows or
underflows only if the result does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, known_sizes, like, splat
from gorg.ops import saved
from gorg.ops.control.functions import cond
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import imag
from gorg.ops.elementwise.table import call, is_real, scale, where
from gorg.ops.linalg.pivoted import (
    Factored,
    Factorise,
    factored_to,
    greatest,
    identity,
    inverse,
    unpermuted,
)
from gorg.ops.linalg.rows import (
    Block,
    Position,
    build_rows,
    column_numbers,
    eliminate,
    in_64_bits,
    is_diagonal,
    is_written_out,
    row_numbers,
    take,
    triangle,
)
from gorg.ops.linalg.triangular import TriangularSolve, substituted
from gorg.ops.reductions.cumulative import exponents, ldexp, ldexp_in_numpy, log2_of
from gorg.ops.reductions.reduce import peak, prod, product_of_others
from gorg.ops.shapes.diagonals import diagonal
from gorg.ops.shapes.layout import expand_dims
from gorg.types import dtypes

# Half of the exponents that f32 has below 1, which leaves the other half for the spread in a row.
_MAX_ROW_GAP = 63


def _equilibrated(a: Node, lu: Node, order: Node) -> tuple[Node, Node, Node]:
    """The factors of `a` with its tiny rows scaled up, and the power of two for each row.

    A multiplier is the quotient of two rows, and can underflow although `det` is in range. NumPy
    computes in f64, so only f32 and c64 need this. Most matrices have no such row.
    """
    if a.dtype is not dtypes.F32 and a.dtype is not dtypes.C64:
        return lu, order, like(order)
    levels = astype(log2_of(peak(call("abs", a), -1)), dtypes.I64)
    gaps = peak(levels, -2) - levels
    lifts = where(gaps > _MAX_ROW_GAP, gaps - _MAX_ROW_GAP, 0)
    lu, order = Factorise()(ldexp(a, lifts))
    return lu, order, lifts


def _sign_of(order: Node, a: Node) -> Node:
    """-1 if an odd number of pairs are out of order, and otherwise 1."""
    swapped = (row_numbers(order) < column_numbers(order.mT)) & (order > order.mT)
    return astype(1 - 2 * (swapped.sum(-1).sum(-1) & 1), a.dtype)


def _sign_in_numpy(order: np.ndarray) -> Any:
    return np.linalg.det(order == np.arange(order.shape[-2]))


def _exponents_in_numpy(pivots: np.ndarray) -> Any:
    """A power of two to take out of each, such that their running product stays near 1."""
    levels = np.nan_to_num(np.log2(np.abs(pivots)), posinf=0, neginf=0).cumsum(-1)
    return np.diff(np.rint(levels), prepend=0).astype(np.intc)


@saved.op("Determinant")
@attrs.frozen
class Determinant(Factored):
    signature = factored_to("a[..s]")

    def do(self, a: np.ndarray, lu: np.ndarray, order: np.ndarray) -> Any:
        pivots = in_64_bits(np.linalg.diagonal(lu))
        powers = _exponents_in_numpy(pivots)
        product = _sign_in_numpy(order) * ldexp_in_numpy(pivots, -powers).prod(-1)
        return (ldexp_in_numpy(product, powers.sum(-1, np.intc)) + 0).astype(a.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return scale(expand_dims(grad, (-2, -1)), Cofactors()(*inputs)), None, None

    def expand(self, a: Node, lu: Node, order: Node) -> Any:
        lu, order, lifts = _equilibrated(a, lu, order)
        pivots = diagonal(lu)
        powers = exponents(pivots, -1)
        product = _sign_of(order, a) * prod(ldexp(pivots, -powers), -1)
        return ldexp(product, powers.sum(-1) - lifts.sum((-2, -1))) + 0  # That turns -0 into 0.


@saved.op("LogDeterminant")
@attrs.frozen
class LogDeterminant(Factored):
    """The determinant's sign, and the logarithm of its absolute value."""

    signature = factored_to("(a[..s], b[..s]) where b = real(a)")

    def do(self, a: np.ndarray, lu: np.ndarray, order: np.ndarray) -> Any:
        pivots = in_64_bits(np.linalg.diagonal(lu))
        sign = _sign_in_numpy(order) * np.sign(pivots).prod(-1) + 0
        return sign.astype(a.dtype), np.log(np.abs(pivots)).sum(-1).astype(a.real.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        sign = output[0]
        weight = astype(grad[1], sign.dtype)
        if not is_real(sign):  # It turns with the imaginary part of the logarithm.
            weight = call("complex", weight, astype(imag(scale(grad[0], sign)), sign.dtype))
        return scale(expand_dims(weight, (-2, -1)), inverse(*inputs).mT), None, None

    def expand(self, a: Node, lu: Node, order: Node) -> tuple[Node, Node]:
        pivots = diagonal(lu)
        sign = _sign_of(order, a) * prod(call("sign", pivots), -1) + 0
        return sign, call("log", call("abs", pivots)).sum(-1)


@saved.op("Cofactors")
@attrs.frozen
class Cofactors(Factored):
    """`det(a) * inv(a).T`, with no division by a pivot, so that a singular matrix has it too."""

    signature = factored_to("a[..s, n, n]")

    def do(self, a: np.ndarray, lu: np.ndarray, order: np.ndarray) -> Any:
        # In f64, for the reason that `_equilibrated` gives.
        lu, order = Factorise().do(in_64_bits(a))
        powers = _exponents_in_numpy(np.linalg.diagonal(lu))[..., None]
        upper = ldexp_in_numpy(np.triu(lu), -powers)
        adjugate = np.zeros_like(lu)
        minor = np.ones(a.shape[:-2])
        for j in range(a.shape[-1]):  # Of U's leading block, which grows by a row and a column.
            adjugate[..., :j, j, None] = -adjugate[..., :j, :j] @ upper[..., :j, j, None]
            adjugate[..., :j, :j] *= upper[..., j, j, None, None]
            adjugate[..., j, j] = minor
            minor = minor * upper[..., j, j]
        x = substituted(lu.mT, ldexp_in_numpy(adjugate.mT, -powers), lower=False, unit=True)
        x = ldexp_in_numpy(x, powers.sum(-2, np.intc, keepdims=True))
        x *= _sign_in_numpy(order)[..., None, None]
        return np.take_along_axis(x, order.argsort(-2), -2).astype(a.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return CofactorSlope()(*inputs, grad), None, None

    def expand(self, a: Node, lu: Node, order: Node) -> Any:
        lu, order, lifts = _equilibrated(a, lu, order)
        powers = exponents(diagonal(lu), -1)[..., None]
        upper = ldexp(triangle(lu, lower=False), -powers)
        sign = expand_dims(_sign_of(order, a), (-2, -1))
        if is_written_out(a):
            rows = _without_division(upper, sign)
        else:
            pivots = diagonal(lu)
            is_regular = (call("isfinite", pivots) & (pivots != 0)).all()
            rows = cond(is_regular, _by_inverse, _without_division, upper, sign)
        solved = TriangularSolve(lower=False, unit=True)(lu.mT, ldexp(rows, -powers))
        return ldexp(unpermuted(solved, order), (powers - lifts).sum(-2, keepdims=True) + lifts)


def _by_inverse(upper: Node, sign: Node) -> Node:
    """`sign` times the cofactors of a triangle whose pivots have all been scaled to be near 1."""
    determinant = sign * expand_dims(prod(diagonal(upper), -1), (-2, -1))
    result: Node = TriangularSolve(lower=True)(upper.mT, where(is_diagonal(upper), determinant, 0))
    return result


def _without_division(upper: Node, sign: Node) -> Node:
    """The same for any pivots, but a row at a time.

    It is substitution in `upper.T`, with each row kept multiplied by all the pivots up to its own.
    """
    numbers = row_numbers(upper)

    def step(j: Position, blocks: Sequence[Block], state: Any) -> tuple[list[Node], Any]:
        # The product of the pivots before this row, and of those since each earlier row.
        before, since = state
        column = take(upper, -1, j)
        pivot = take(column, -2, j)
        weights = scale(since, column)
        row = where(numbers.mT == j, before, 0)
        for block in blocks:
            row = eliminate(row, weights[..., block.span, :], *block.matrices)
        return [row], (before * pivot, where(numbers == j, 1, scale(since, pivot)))

    zeros = splat((*known_sizes(upper)[:-1], 1), upper.dtype)
    (rows,), (_, after) = build_rows(step, [upper], (sign, zeros))
    result: Node = rows * after
    return result


@saved.op("CofactorSlope")
@attrs.frozen
class CofactorSlope(Factored):
    """The derivative of `Cofactors` in a direction. The Hessian of `det` is symmetric, so this is
    also its gradient.

    If `left @ a @ right.T` is a diagonal matrix d, and `left` and `right` have determinants of 1,
    then each second derivative at d is a product of all its elements but two. Such factors are
    well conditioned even if `a` is not.
    """

    signature = factored_to("a[..s, n, n] -> a[..s, n, n]")

    def do(self, a: np.ndarray, lu: np.ndarray, order: np.ndarray, direction: np.ndarray) -> Any:
        is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
        u, values, right = np.linalg.svd(in_64_bits(np.where(is_finite, a, 0)))
        sign = np.sign(np.linalg.det(u @ right))[..., None, None]
        u = u.conj()
        right = right.conj()
        own = np.eye(a.shape[-1], dtype=bool)
        is_left_out = own[:, None] | own
        minors = np.where(is_left_out, 1, values[..., None, None, :]).prod(-1) * ~own
        turned = u.mT @ direction @ right.mT
        slope = own * (minors @ np.linalg.diagonal(turned)[..., None]) - minors * turned.mT
        return np.where(is_finite, sign * (u @ slope @ right), np.nan).astype(a.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        """From `det(A) (tr(P) tr(Q) - tr(PQ))`, where P and Q are `A^-1` times each direction."""
        *factors, direction = inputs
        inverted = inverse(*factors)
        p = inverted @ direction
        q = inverted @ grad
        trace_p, trace_q, trace_pq = map(_trace, (p, q, p @ q))
        weight = (trace_p * trace_q - trace_pq) * identity(p) - trace_q * p - trace_p * q
        to_a = Cofactors()(*factors) @ (weight + p @ q + q @ p).mT
        return to_a, None, None, self(*factors, grad)

    def expand(self, a: Node, lu: Node, order: Node, direction: Node) -> Any:
        left, pivots, right, sign = _diagonalised(a)
        is_own = is_diagonal(a)
        minors = where(is_own, 0, product_of_others(where(is_own, 1, pivots.mT), (-1,)))
        turned = left @ direction @ right.mT
        own = scale(diagonal(turned)[..., None, :], minors).sum(-1, keepdims=True)
        return sign * (left.mT @ where(is_own, own, -scale(turned.mT, minors)) @ right)


def _trace(x: Node) -> Node:
    return where(is_diagonal(x), x, 0).sum((-2, -1), keepdims=True)


def _diagonalised(a: Node) -> tuple[Node, Node, Node, Node]:
    """`left`, the diagonal of `left @ a @ right.T` as a column, `right`, and `det(left @ right)`.

    This is elimination with complete pivoting. No multiplier is above 1, and a pivot is 0 only
    when all that remains is.
    """
    *batch, size, _ = known_sizes(a)
    numbers = row_numbers(a)

    def step(j: Position, blocks: Sequence[Block], state: Any) -> tuple[list[Node], Any]:
        rest, left, right, free_rows, free_columns, sign = state
        merit = where(free_rows & free_columns.mT, call("abs", rest), -1)
        row = greatest(peak(merit, -1).mT)
        column = greatest(take(merit, -2, row))
        # Bringing the pivot to the front takes a swap for each free row and column before it.
        passed = (free_rows & (numbers < row)) ^ (free_columns & (numbers < column))
        sign = where(passed.sum(-2, keepdims=True) & 1, -sign, sign)
        free_rows = free_rows & (numbers != row)
        free_columns = free_columns & (numbers != column)

        pivot_row = take(rest, -2, row)
        pivot = take(pivot_row, -1, column)
        down = where(free_rows, call("unscale", take(rest, -1, column), pivot), 0)
        across = where(free_columns, call("unscale", pivot_row.mT, pivot), 0)
        left_row = take(left, -2, row)
        right_row = take(right, -2, column)
        rest = rest - down * pivot_row
        left = left - down * left_row
        right = right - across * right_row
        return [left_row, pivot, right_row], (rest, left, right, free_rows, free_columns, sign)

    free = splat((*batch, size, 1), fill=1)
    start = a, identity(a), identity(a), free, free, splat((*batch, 1, 1), a.dtype, 1)
    models = [a, splat((*batch, size, 1), a.dtype), a]
    (left, pivots, right), state = build_rows(step, models, start)
    return left, pivots, right, state[-1]
