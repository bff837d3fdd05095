"""The QR factorisation, by Householder's reflections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import NoDerivativeError
from gorg.graph.node import Node, last_sizes, like, refuse, splat
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.complexes import conj
from gorg.ops.elementwise.table import call, where
from gorg.ops.indexing.slicing import Unslice
from gorg.ops.linalg.decomposing import (
    MATRIX,
    Decomposition,
    adjoint,
    first_columns,
    first_rows,
    is_negligible,
    lower_half,
    product,
    undefined,
    without_extra_columns,
)
from gorg.ops.linalg.pivoted import identity
from gorg.ops.linalg.rows import is_diagonal, triangle
from gorg.ops.linalg.triangular import TriangularSolve
from gorg.ops.reductions.reduce import peak
from gorg.types import sizes


@saved.op("Qr", is_full=saved.FLAG)
@attrs.frozen
class Qr(Decomposition):
    """`q` and `r`, with LAPACK's signs. A NaN spoils only its own column and the later ones."""

    is_full: bool = False

    @property
    def signature(self) -> str:
        inner = "m" if self.is_full else "min(m, n)"
        return f"forall a: Inexact. a[..s, m, n] -> (a[..s, m, {inner}], a[..s, {inner}, n])"

    def do(self, a: np.ndarray) -> Any:
        mode: Any = "complete" if self.is_full else "reduced"
        return tuple(np.linalg.qr(a, mode))

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor) -> Any:
        q, r = results
        builder.on_matrices("qr", (*a.shape[-2:], q.shape[-1]), [a], [r], [q])
        return results

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        """Only the leading columns of `a` move `q`, which turns so that `r` stays triangular."""
        (a,) = inputs
        q, r = output
        height, width = last_sizes(a, 2)
        count = sizes.minimum(height, width)
        to_q, to_r = (None if x is None else conj(x) for x in grad)
        q, to_q = without_extra_columns(q, to_q, count)
        r = first_rows(r, count)
        to_r = like(r) if to_r is None else triangle(first_rows(to_r, count), lower=False)

        along = None if to_q is None else product(adjoint(q), to_q)
        turn = -product(to_r, adjoint(r))
        turn = turn if along is None else turn + along
        turn = lower_half(turn - adjoint(turn))
        moved = product(q, turn) if to_q is None else to_q + product(q, turn - along)

        square = first_columns(r, count)
        is_dependent = is_diagonal(square) & is_negligible(square, peak(call("abs", square), -2))
        is_bad = is_dependent.any(MATRIX, keepdims=True)
        square = where(is_bad, identity(square), square)
        leading = adjoint(TriangularSolve(lower=False)(square, adjoint(moved)))
        if count != width:
            leading = Unslice(-1, 1)(leading, splat((0, width)))
        return [conj(product(q, to_r) + leading) + undefined(is_bad, grad, a)]


@saved.op("Reflectors")
@attrs.frozen
class Reflectors(BuiltIn):
    """The transpose of what LAPACK's geqrf leaves in the matrix, and its factors as a row."""

    signature = "forall a: Inexact. a[..s, m, n] -> (a[..s, n, m], a[..s, 1, min(m, n)])"

    def do(self, a: np.ndarray) -> Any:
        reflectors, factors = np.linalg.qr(a, "raw")
        return reflectors, factors[..., None, :]

    def routine(self, builder: Builder, results: Sequence[Tensor], a: Tensor) -> Any:
        builder.on_matrices("reflectors", a.shape[-2:], [a], results)
        return results

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        refuse("qr has no derivative in mode 'raw'; use 'reduced' or 'r'", NoDerivativeError)
