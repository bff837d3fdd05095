"""What the decompositions share: LAPACK for `do`, and the parts of their derivatives.

The formulas are written for gradients as users have them, with conjugate transposes. Each is linear
in the gradient, and leaves out terms with a factor of 0, so a matrix that is discarded adds exactly
0. Where a derivative cannot be had, a factor of NaN stands in for it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gorg.graph.node import Application, Node, last_sizes, like, splat
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj, real
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.indexing.slicing import take_range
from gorg.ops.linalg.rows import column_numbers, in_64_bits, is_diagonal, row_numbers, triangle
from gorg.ops.products.contraction import MatMul
from gorg.ops.reductions.reduce import peak
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.ops.shapes.measuring import as_data
from gorg.types.sizes import Size

MATRIX = (-2, -1)
"""The axes of each matrix in a batch."""


class Decomposition(BuiltIn):
    """Its `sym_diff` gets None for a result with no gradient, and builds no term for that one."""

    __slots__ = ()

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        pulled, *others = self.sym_diff(application.inputs, application.outputs, grads)
        if pulled is not None:
            given = (x for x in grads if x is not None)
            pulled = pulled + _nan_if_any([pulled, *given], application.inputs[0])
        return pulled, *others


def _nan_if_any(parts: Sequence[Node], a: Node) -> Node:
    """For each matrix of `a`: 0, or NaN if one of the parts has a NaN there.

    So are its derivatives by `a`. A NaN in just a part may meet only zeros, at some order.
    """
    tests = (call("isnan", x).any(MATRIX, keepdims=True) for x in parts)
    is_bad = functools.reduce(operator.or_, tests)
    total = where(is_bad, a, 0).sum(MATRIX, keepdims=True)
    return where(is_bad, total * np.nan, 0)


def by_lapack(
    function: Callable[..., Sequence[np.ndarray]], a: np.ndarray, dtypes: Sequence[Any]
) -> tuple[np.ndarray, ...]:
    """For `do`: in 64 bits, with NaN for each matrix that is not finite or does not converge."""
    is_fine = np.isfinite(a).all(MATRIX, keepdims=True)
    safe = np.where(is_fine, in_64_bits(a), 0)
    try:
        found = function(safe)
    except np.linalg.LinAlgError:
        for index in np.ndindex(a.shape[:-2]):
            try:
                function(safe[index])
            except np.linalg.LinAlgError:
                is_fine[index] = False
                safe[index] = 0
        found = function(safe)
    pairs = zip(found, dtypes, strict=True)
    return tuple(np.where(is_fine, x, np.nan).astype(dtype) for x, dtype in pairs)


def adjoint(x: Node) -> Node:
    return conj(x.mT)


def product(*matrices: Node) -> Node:
    """From the left."""
    return functools.reduce(MatMul(absorbs=True), matrices)


def hermitian(x: Node) -> Node:
    """The Hermitian matrix that the lower triangle of `x` stands for."""
    below = triangle(x, lower=True, strict=True)
    return where(is_diagonal(x), astype(real(x), x.dtype), below + adjoint(below))


def lower_half(x: Node) -> Node:
    """The lower triangle, with its diagonal halved."""
    return where(is_diagonal(x), x * 0.5, triangle(x, lower=True))


def first_columns(x: Node, count: Size) -> Node:
    return x if last_sizes(x, 1)[0] == count else take_range(x, -1, 0, count)


def first_rows(x: Node, count: Size) -> Node:
    return x if last_sizes(x, 2)[0] == count else take_range(x, -2, 0, count)


def is_negligible(x: Node, size: Any) -> Node:
    """Whether `x` is NaN, or within about 8 roundings of 0 beside `size`, in whichever dtype.

    That is how far LAPACK leaves apart the values of a small matrix that are truly the same.
    """
    mask: Node = ~(size + call("abs", x) / 16 > size)
    return mask


def undefined(is_bad: Node, grads: Sequence[Node | None], model: Node) -> Node:
    """Zeros like `model`, but NaN throughout each matrix that is bad and has any gradient.

    It is linear in the gradients, so in forward mode any tangent makes NaN of all the results.
    """

    def marks(x: Node) -> Node:
        return stretch_like(where(is_bad, np.nan, splat((), x.dtype)), x)

    totals = (scale(x, marks(x)).sum(MATRIX, keepdims=True) for x in grads if x is not None)
    total = sum((astype(x, model.dtype) for x in totals), like(model))
    return scale(total, marks(model))


def without_extra_columns(basis: Node, grad: Node | None, count: Size) -> tuple[Node, Node | None]:
    """The first columns of a unitary matrix, and a gradient for them that stands for `grad`.

    The others span what the first leave, and turn with them. How they turn among themselves is
    arbitrary, so a gradient that depends on that gives NaN.
    """
    first = first_columns(basis, count)
    if grad is None or first is basis:
        return first, grad
    is_extra = column_numbers(basis) >= as_data(count)
    extra = where(is_extra, basis, 0)
    to_extra = where(is_extra, grad, 0)
    pulled = first_columns(grad, count) - product(extra, product(adjoint(to_extra), first))
    # Whether `adjoint(extra) @ to_extra` is Hermitian is tried on one vector, which costs m**2.
    probe = 2 + call("cos", astype(row_numbers(basis), basis.dtype))
    there = product(adjoint(extra), product(to_extra, probe))
    back = product(adjoint(to_extra), product(extra, probe))
    error = peak(call("abs", there - back), MATRIX)
    size = call("abs", grad).sum(MATRIX, keepdims=True)
    is_arbitrary = ~is_negligible(call("unscale", error, size) ** 2, 1)
    return first, where(is_arbitrary, np.nan, pulled)
