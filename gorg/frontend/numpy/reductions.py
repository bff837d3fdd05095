"""NumPy's reductions, statistics and sorts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gorg.errors import BadValueError, ZeroDivisorError
from gorg.frontend.numpy import Row
from gorg.frontend.numpy.elementwise import filled
from gorg.frontend.numpy.layout import at_least, laid_along, length, on_axis
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, known_sizes, refuse
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end, from_end
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.casting import (
    as_float,
    is_complex,
    is_exact,
    promote,
    promote_arrays,
    require_class,
    weak_type,
    widened,
)
from gorg.ops.reductions.reduce import variance_of
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local
from gorg.types.promotion import Rule


def _as(a: Any, dtype: Any) -> Node:
    return as_node(a) if dtype is None else xp.astype(a, dtype)


def mean(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Node:
    x = _as(a, dtype)
    if dtype is not None and is_exact(x):  # The sum wraps, as it is kept in that dtype.
        count = xp.sum(xp.ones_like(x), axis, keepdims=keepdims)
        return (xp.sum(x, axis, dtype=dtype, keepdims=keepdims) / count).astype(dtype)
    return _as(xp.mean(x, axis, keepdims=keepdims), dtype)


def with_ddof(
    function: Row,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        refuse("give ddof or correction, and not both", BadValueError)
    lost = ddof if correction is None else correction
    if dtype is None:
        return function(a, axis, correction=lost, keepdims=keepdims)
    # It is for the sums alone: the data keep their digits until the mean is taken from them.
    x, zero = as_node(a), xp.zeros((), dtype)
    if is_exact(zero) or (is_complex(x) and not is_complex(zero)):
        refuse(f"{zero.dtype} cannot hold the mean; leave dtype out, and convert the result")
    return function(promote([x, zero])[0], axis, correction=lost, keepdims=keepdims).astype(dtype)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False
) -> Any:
    x, w = promote([as_float(a), 1.0 if weights is None else as_node(weights)])
    if weights is not None and w.ndim != x.ndim:
        if w.ndim != 1 or not isinstance(axis, int | np.integer):
            refuse("the weights have the shape of the array, or are a vector for one axis")
        w = laid_along(w, from_end(x, axis))
    total = xp.sum(xp.broadcast_to(w, x.shape), axis, keepdims=keepdims)
    if weights is not None:
        total = guarded(total, total != 0, ZeroDivisorError, "the weights sum to 0")
        result = xp.sum(x * w, axis, keepdims=keepdims) / total
    else:
        result = xp.mean(x, axis, keepdims=keepdims)
    return (result, total) if returned else result


def nanmean(a: Any, axis: Any = None, keepdims: bool = False) -> Node:
    x = as_float(a)
    total = xp.sum(filled(widened(x), 0), axis, keepdims=keepdims)
    count = xp.sum(~xp.isnan(x), axis, keepdims=keepdims)
    return (total / count.astype(total.real.dtype)).astype(x.dtype)


def nanvar(a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False) -> Node:
    given = as_float(a)
    x = widened(given)
    is_missing = xp.isnan(x)
    centre = xp.stop_gradient(nanmean(x, axis, keepdims=axis is not None))
    count = xp.sum(~is_missing, axis, keepdims=keepdims).astype(x.real.dtype)
    variance = variance_of(xp.where(is_missing, 0, x - centre), count, axis, ddof, keepdims)
    return xp.where(count > ddof, variance, math.nan).astype(given.real.dtype)


def nan_extreme(row: Row, worst: float, a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    found = row(filled(a, worst), axis, keepdims=keepdims)
    is_empty = xp.all(xp.isnan(a), axis, keepdims=keepdims)
    return found if is_exact(found) else xp.where(is_empty, _as(math.nan, found.dtype), found)


def accumulated(function: Row, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    x, axis = on_axis(a, axis)
    return function(x, axis=axis, dtype=dtype)


def quantile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Node:
    require_class(as_node(a), dtypes.ANY - dtypes.COMPLEX)
    return _quantile(a, q, axis, keepdims)


def median(a: Any, axis: Any = None, keepdims: bool = False) -> Node:
    return _quantile(a, 0.5, axis, keepdims, is_median=True)


def _quantile(a: Any, q: Any, axis: Any, keepdims: bool, *, is_median: bool = False) -> Node:
    is_whole = is_exact(as_node(q))  # It is 0 or 1, so NumPy only picks an element.
    if not is_whole:
        require_class(as_node(q), dtypes.FLOAT)
    x = as_node(a) if is_whole else promote([as_node(a), q], Rule.QUOTIENT)[0]
    share = as_node(q).astype(dtypes.F64)
    problem = "a quantile is from 0 to 1, and a percentile from 0 to 100"
    if holds_nodes(q):
        share = guarded(share, (share >= 0) & (share <= 1), BadValueError, problem)
    elif not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        refuse(problem, BadValueError)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    moved = xp.moveaxis(x, axes, tuple(range(len(axes))))
    size = sizes.product(known_sizes(moved)[: len(axes)])
    count = symbolic.public(size, as_node)
    ordered = xp.sort(moved.reshape(count, *moved.shape[len(axes) :]), axis=0)
    greatest: Any = -1
    # The median of no elements is NaN, so then it finds this row.
    if is_median and (is_local(size) or size == 0):
        ordered = xp.concat([ordered, xp.full((1, *ordered.shape[1:]), math.nan, x.dtype)])
        greatest = count - 1
    place = share * (count - 1)
    low, high = (ordered[edge(place).astype(dtypes.I64)] for edge in (xp.floor, xp.ceil))
    result = low
    if not is_whole:
        weight = xp.expand_dims(place - xp.floor(place), range(1 - ordered.ndim, 0))
        # Beside an infinity, the usual formula would subtract it from itself.
        between = xp.where(xp.isinf(low), low + high, low + (high - low) * weight.astype(x.dtype))
        result = xp.where(weight == 0, low, between)
    # NaN sorts last.
    result = xp.where(xp.isnan(ordered[greatest]), _as(math.nan, x.dtype), result)
    return xp.expand_dims(result, axes) if keepdims else result


def percentile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Node:
    if weak_type(q):
        return quantile(a, q / 100, axis, keepdims)
    return quantile(a, as_node(q) / 100 if holds_nodes(q) else np.divide(q, 100), axis, keepdims)


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Node:
    parts = promote_arrays([0.0, m] if y is None else [0.0, m, y])[1:]
    if any(part.ndim > 2 for part in parts):
        refuse("the observations are a vector or a matrix", BadValueError)
    x = xp.concat([at_least(2, part if rowvar else part.T) for part in parts])
    offsets = x - x.mean(1, keepdims=True)
    centred = offsets - offsets.mean(1, keepdims=True)  # What a large mean lost in rounding.
    lost = (not bias) if ddof is None else ddof
    return xp.squeeze(centred @ centred.T.conj() / xp.maximum(as_node(length(x, 1)) - int(lost), 0))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Node:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = xp.sqrt(xp.diag(covariance).real)
    ratios = covariance / spread[:, None] / spread
    if is_complex(ratios):
        return complexes.from_parts(xp.clip(ratios.real, -1, 1), xp.clip(ratios.imag, -1, 1))
    return xp.clip(ratios, -1, 1)


def sorting(sort: Row, a: Any, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Any:
    """Every `kind` of sort allows a stable one."""
    x, axis = on_axis(a, axis)
    return sort(x, axis=axis)
