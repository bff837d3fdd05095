"""NumPy's reductions, statistics and sorts."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from gorg.errors import BadValueError, ZeroDivisorError
from gorg.frontend.numpy import Row, masked
from gorg.frontend.numpy.elementwise import filled
from gorg.frontend.numpy.layout import at_least, laid_along, length, on_axis
from gorg.graph.node import Node, as_node, refuse
from gorg.ops import namespace as xp
from gorg.ops.base import from_end
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.casting import (
    as_float,
    is_complex,
    is_exact,
    promote,
    promote_arrays,
    widened,
)
from gorg.ops.reductions.reduce import deviation, variance_of


def _as(a: Any, dtype: Any) -> Node:
    return as_node(a) if dtype is None else xp.astype(a, dtype)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, *, where: Any = True
) -> Node:
    x = _as(a, dtype)
    if where is not True:
        x = as_float(x) if dtype is None else x
        wide = x if is_exact(x) else widened(x)
        total = masked.sum(wide, axis, wide.dtype, keepdims, where=where)
        count = xp.sum(masked.mask_for(x, where), axis, keepdims=keepdims)
        quotient: Node = total / count.astype(as_float(total.real).dtype)
        return quotient.astype(x.dtype)
    if dtype is not None and is_exact(x):  # The sum wraps, as it is kept in that dtype.
        count = xp.sum(xp.ones_like(x), axis, keepdims=keepdims)
        return (xp.sum(x, axis, dtype=dtype, keepdims=keepdims) / count).astype(dtype)
    return _as(xp.mean(x, axis, keepdims=keepdims), dtype)


def _variance_where(x: Node, mask: Node, axis: Any, ddof: Any, keepdims: bool) -> tuple[Node, Node]:
    """And how many elements it is of."""
    centre = xp.stop_gradient(mean(x, axis, keepdims=axis is not None, where=mask))
    count = xp.sum(mask, axis, keepdims=keepdims).astype(x.real.dtype)
    return variance_of(xp.where(mask, x - centre, 0), count, axis, ddof, keepdims), count


def _spread_where(
    is_root: bool, where: Any, a: Any, axis: Any, correction: Any, keepdims: bool
) -> Node:
    x = as_float(a)
    variance, _ = _variance_where(widened(x), masked.mask_for(x, where), axis, correction, keepdims)
    return (deviation(variance) if is_root else variance).astype(x.real.dtype)


def with_ddof(
    is_root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    correction: Any = None,
    where: Any = True,
) -> Any:
    """`var`, or `std`."""
    function: Row = xp.std if is_root else xp.var
    if where is not True:
        function = functools.partial(_spread_where, is_root, where)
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


def _present(x: Node, where: Any) -> Node:
    return ~xp.isnan(x) if where is True else ~xp.isnan(x) & masked.mask_for(x, where)


def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, *, where: Any = True
) -> Node:
    return mean(a, axis, dtype, keepdims, where=_present(as_node(a), where))


def nanvar(
    a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False, *, where: Any = True
) -> Node:
    x = as_float(a)
    variance, count = _variance_where(widened(x), _present(x, where), axis, ddof, keepdims)
    return xp.where(count > ddof, variance, math.nan).astype(x.real.dtype)


def nan_position(row: Row, worst: float, a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    found = row(filled(a, worst), axis, keepdims=keepdims)
    has_number = ~xp.all(xp.isnan(a), axis, keepdims=keepdims)
    return guarded(found, has_number, BadValueError, "all the elements of a slice are NaN")


def accumulated(function: Row, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    x, axis = on_axis(a, axis)
    return function(x, axis=axis, dtype=dtype)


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
