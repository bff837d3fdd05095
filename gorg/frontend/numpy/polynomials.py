"""Fitting polynomials, and going between their coefficients and their roots."""

from __future__ import annotations

from typing import Any

from gorg import linalg
from gorg.errors import BadValueError
from gorg.frontend.numpy import decompositions, systems
from gorg.frontend.numpy.calculus import convolution
from gorg.frontend.numpy.creation import vander
from gorg.frontend.numpy.layout import at_least, length
from gorg.graph.node import (
    Node,
    as_node,
    concrete_dtype,
    known_sizes,
    refuse,
)
from gorg.ir.halves import HALF
from gorg.linalg import operands
from gorg.ops import namespace as xp
from gorg.ops.base import require_rank
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import (
    as_float,
    assigned,
    astype,
)
from gorg.ops.linalg.general import AsRoots
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.measuring import as_data
from gorg.types import dtypes, sizes
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import SizeVar


def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    count = int(deg) + 1
    if deg < 0:
        refuse(f"the degree cannot be negative, as {deg} is", BadValueError)
    points = as_float(x)
    require_rank(points, 1, "x is a vector, not {}")
    (height,) = known_sizes(points)
    if height == 0:
        refuse("x cannot be empty")
    if not sizes.is_nonnegative(height - 1):
        points = guarded(points, as_data(height) > 0, BadValueError, "x cannot be empty")
    right = as_float(y)
    is_vector = right.ndim == 1
    wanted = TensorType(right.dtype, Shape((height,) if is_vector else (height, SizeVar().size)))
    right = conformed(right, wanted, f"y is a vector or a matrix with {height} rows, not {{}}")
    right = right[:, None] if is_vector else right
    if rcond is None:
        rcond = operands.as_ratio(None, points[:, None])

    left = vander(points, count)
    if w is not None:
        weights = as_float(w)
        wanted = TensorType(weights.dtype, Shape((height,)))
        weights = conformed(weights, wanted, f"w is a vector of length {height}, not {{}}")
        left, right = (_weighted(side, weights) for side in (left, right))
    lengths = xp.sqrt((left * left).sum(0))
    left = left / lengths
    found = decompositions.fit(left, right, rcond)
    coefficients = found.solution / lengths[:, None]
    coefficients = coefficients[:, 0] if is_vector else coefficients
    if full:
        return coefficients, *found.as_in_numpy()[1:], rcond
    if not cov:
        return coefficients

    spread = systems.inv(left.T @ left) / linalg.outer(lengths, lengths)
    spread = spread if is_vector else spread[:, :, None]
    if cov == "unscaled":
        return coefficients, spread
    problem = "to scale the covariance, there must be more distinct points than coefficients"
    residuals = guarded(found.residuals, as_node(found.is_overdetermined), BadValueError, problem)
    return coefficients, spread * (residuals / astype(as_data(height - count), residuals.dtype))


def _weighted(rows: Node, weights: Node) -> Node:
    """As by `*=`, which keeps the dtype."""
    product = assigned(rows * weights[:, None], rows.dtype)
    return conformed(product, rows.type, "complex weights need complex x and y")


def _vector(p: Any) -> Node:
    coefficients = at_least(1, p)
    if coefficients.ndim != 1:
        refuse(f"the coefficients are a vector, not {coefficients.type}", BadValueError)
    return coefficients


def _leading_zeros(p: Node) -> Node:
    return xp.count_nonzero(xp.cumulative_sum(p != 0) == 0)


def roots(p: Any) -> Node:
    """The eigenvalues of the companion matrix, and then a 0 for each trailing zero."""
    coefficients = as_float(_vector(p))
    # The 0 gives every polynomial a leading coefficient to look at.
    padded = xp.concat([coefficients, xp.zeros(1, dtype=coefficients.dtype)])
    start = _leading_zeros(coefficients)
    total = as_data(known_sizes(coefficients)[0])
    trailing = xp.where(start < total, _leading_zeros(coefficients[::-1]), 0)
    places = xp.arange(xp.maximum(total - start - trailing - 1, 0))
    first_row = -padded[start + 1 + places] / padded[start]
    below = astype(places[:, None] == places + 1, first_row.dtype)
    found = decompositions.eig(xp.where(places[:, None] == 0, first_row, below)).eigenvalues
    found = xp.concat([found, xp.zeros(trailing, dtype=found.dtype)])
    result: Node = AsRoots()(astype(coefficients, found.dtype), found)
    return result


def poly(seq_of_zeros: Any) -> Any:
    given = at_least(1, seq_of_zeros)
    if given.ndim not in (1, 2) or (given.ndim == 2 and 0 in known_sizes(given)):
        refuse(f"it takes a vector or a square matrix, not {given.type}", BadValueError)
    if known_sizes(given) == (0,):
        return 1.0
    is_widened = given.ndim == 1 and concrete_dtype(given) in HALF
    given = astype(given, dtypes.F64) if is_widened else decompositions.for_lapack(given)
    zeros = given if given.ndim == 1 else decompositions.eig(given).eigenvalues
    count = length(zeros, 0)

    def times_factor(k: Any, p: Node) -> Node:
        return p - zeros[k] * xp.roll(p, 1)  # The last coefficient is 0 until the end.

    one = astype(xp.arange(count + 1) == 0, zeros.dtype)
    return astype(xp.fori_loop(0, count, times_factor, one), given.dtype)


def _trimmed(p: Any) -> Node:
    """Without leading zeros, unless there is nothing else."""
    coefficients = _vector(p)
    padded = xp.concat([xp.zeros(1, dtype=coefficients.dtype), coefficients])
    result: Node = padded[_leading_zeros(padded[:-1]) :]
    return result


def polymul(a1: Any, a2: Any) -> Node:
    return convolution(_trimmed(a1), _trimmed(a2), "full", correlates=False)
