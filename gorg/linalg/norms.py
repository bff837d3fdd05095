"""The norms of vectors and matrices."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from gorg.errors import BadValueError
from gorg.graph.node import Node, like, refuse
from gorg.linalg.decompositions import svdvals
from gorg.linalg.operands import (
    as_matrix,
)
from gorg.ops.elementwise.casting import as_float, astype, widened
from gorg.ops.elementwise.complexes import real
from gorg.ops.elementwise.table import call, where
from gorg.ops.reductions import reduce
from gorg.ops.reductions.parts import squared_magnitude

_MATRIX_ORDS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def vector_norm(
    x: Any, /, *, axis: reduce.Axes = None, keepdims: bool = False, ord: float = 2
) -> Node:
    """`forall a: Inexact. a[..s, n] -> b[..s] where b = real(a)`

    `sum(abs(x)**ord) ** (1/ord)`, over any axes.

    With `ord` of `inf` or `-inf` it is the greatest or least `abs(x)`, and with 0 the number of
    elements that are not 0. Where the norm is 0, so is its gradient. It does not rescale, so the
    powers can overflow, though 16-bit floats take them in f32. That of complex numbers is real.

    >>> gorg.evaluate(gorg.linalg.vector_norm([3.0, -4.0]))
    np.float64(5.0)
    """
    if not isinstance(ord, numbers.Real) or math.isnan(ord):
        refuse(f"ord is a number, inf or -inf, not {ord!r}", BadValueError)
    x = as_float(x)
    return astype(_norm(widened(x), float(ord), axis, keepdims), real(like(x)).dtype)


def _norm(x: Node, power: float, axis: reduce.Axes, keepdims: bool) -> Node:
    if power == math.inf:
        return _greatest(call("abs", x), axis, keepdims)
    if power == -math.inf:
        return reduce.min(call("abs", x), axis, keepdims=keepdims)
    if power in (0, 1):
        terms = call("abs", x) if power else astype(x != 0, real(like(x)).dtype)
        return reduce.sum(terms, axis, keepdims=keepdims)
    # A power's slope can be infinite at 0, and `where` keeps that out of the gradient.
    at_zero = 0 if power > 0 else math.inf
    terms = squared_magnitude(x) if power == 2 else where(x == 0, at_zero, call("abs", x) ** power)
    total = reduce.sum(terms, axis, keepdims=keepdims)
    return where(total == 0, at_zero, call("sqrt", total) if power == 2 else total ** (1 / power))


def _greatest(x: Node, axis: reduce.Axes, keepdims: bool) -> Node:
    """Unlike `max`, it takes an empty axis, whose norm is 0."""
    return call("at_least", reduce._reduce("max", x, axis, keepdims), 0)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Node:
    """`forall a: Inexact. a[..s, m, n] -> b[..s] where b = real(a)`: the norm of each matrix.

    With `ord` of `"fro"` it is the root of the sum of squares, and with `"nuc"` the sum of the
    singular values. With 2, 1 or `inf` it is the greatest singular value, sum of a column's
    magnitudes, or sum of a row's. Their negatives give the least.

    >>> gorg.evaluate(gorg.linalg.matrix_norm([[3.0, 0.0], [0.0, -4.0]], ord="nuc"))
    np.float64(7.0)
    """
    return norm_of_matrix(as_matrix(x), ord, keepdims, svdvals)


def norm_of_matrix(x: Node, ord: Any, keepdims: bool, values_of: Callable[[Node], Node]) -> Node:
    """`values_of` gives the singular values."""
    axes = (-2, -1)
    if not isinstance(ord, str | numbers.Real) or ord not in _MATRIX_ORDS:
        problem = f"a matrix's ord is 'fro', 'nuc', 1, -1, 2, -2, inf or -inf, not {ord!r}"
        refuse(problem, BadValueError, given=ord)
    if ord == "fro":
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        terms = values_of(x)[..., None, :]
    else:
        terms = reduce.sum(call("abs", x), -2 if ord in (1, -1) else -1, keepdims=True)
    if ord == "nuc":
        return reduce.sum(terms, axes, keepdims=keepdims)
    if float(ord) > 0:
        return _greatest(terms, axes, keepdims)
    return reduce.min(terms, axes, keepdims=keepdims)
