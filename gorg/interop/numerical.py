"""NumPy's functions that compute, and that gorg has no function for: each is a few of gorg's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gorg
from gorg.errors import BadValueError, ZeroDivisorError
from gorg.graph.node import Node, as_node, holds_nodes, refuse
from gorg.interop.layout import at_least, laid_along, length, on_axis, ravel
from gorg.ops.base import all_from_end, from_end
from gorg.ops.casting import as_float, is_exact, promote
from gorg.ops.reductions import variance_of
from gorg.ops.requiring import guarded
from gorg.types import dtypes


def _is_scalar(x: Node) -> bool:
    return x.type.shape.row is None and not x.ndim


def inner(a: Any, b: Any) -> Node:
    x, y = as_node(a), as_node(b)
    return x * y if _is_scalar(x) or _is_scalar(y) else gorg.tensordot(x, y, axes=([-1], [-1]))


def cross(a: Any, b: Any, axis: int | None = None) -> Node:
    axis = -1 if axis is None else axis
    x, y = (gorg.moveaxis(as_node(vector), axis, -1) for vector in (a, b))
    if length(x, -1) != 3 or length(y, -1) != 3:
        refuse("each vector must have 3 components")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in [(1, 2), (2, 0), (0, 1)]]
    return gorg.stack(parts, axis=axis)


def kron(a: Any, b: Any) -> Node:
    rank = max(as_node(a).ndim, as_node(b).ndim)
    x, y = (gorg.expand_dims(v, range(rank - as_node(v).ndim)) for v in (a, b))
    blocks = gorg.expand_dims(x, range(1, 2 * rank, 2)) * gorg.expand_dims(y, range(0, 2 * rank, 2))
    return blocks.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    x = as_float(x)
    if ord is None:
        return gorg.linalg.vector_norm(x, axis=axis, keepdims=keepdims)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    if len(axes) not in (1, 2):
        refuse(f"with ord, it is the norm of one axis or two, not {len(axes)}", BadValueError)
    if len(axes) == 1 or ord in ("fro", "f"):
        power = ord if len(axes) == 1 else 2
        return gorg.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=power)
    if ord not in (1, -1, math.inf, -math.inf):
        refuse(f"a matrix's ord is 'fro', 1, -1, inf or -inf, not {ord!r}", BadValueError)
    totals = gorg.sum(abs(x), axes[abs(ord) != 1], keepdims=True)
    return (gorg.max if ord > 0 else gorg.min)(totals, axes, keepdims=keepdims)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, keepdims: bool = False
) -> Any:
    x, w = promote([a, 1.0 if weights is None else weights], dtypes.FLOAT)
    if weights is not None and w.ndim != x.ndim:
        if w.ndim != 1 or not isinstance(axis, int | np.integer):
            refuse("the weights have the shape of the array, or are a vector for one axis")
        w = laid_along(w, from_end(x, axis))
    total = gorg.sum(gorg.broadcast_to(w, x.shape), axis, keepdims=keepdims)
    if weights is not None:
        total = guarded(total, total != 0, ZeroDivisorError, "the weights sum to 0")
    result = gorg.sum(x * w, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


def correction_of(ddof: Any, correction: Any) -> Any:
    if correction is not None and ddof != 0:
        refuse("give ddof or correction, and not both", BadValueError)
    return ddof if correction is None else correction


def filled(a: Any, value: float) -> Node:
    """With `value` in place of each NaN."""
    x = as_node(a)
    return x if is_exact(x) else gorg.where(gorg.isnan(x), value, x)


def nanmean(a: Any, axis: Any = None, keepdims: bool = False) -> Node:
    count = gorg.sum(~gorg.isnan(a), axis, keepdims=keepdims)
    return gorg.sum(filled(as_float(a), 0), axis, keepdims=keepdims) / count


def nanvar(a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False) -> Node:
    x = as_float(a)
    is_missing = gorg.isnan(x)
    centre = gorg.stop_gradient(nanmean(x, axis, keepdims=axis is not None))
    count = gorg.sum(~is_missing, axis, keepdims=keepdims).astype(x.dtype)
    variance = variance_of(gorg.where(is_missing, 0, x - centre), count, axis, ddof, keepdims)
    return gorg.where(count > ddof, variance, math.nan)


def nan_extreme(extreme: Callable[..., Node], worst: float) -> Callable[..., Node]:
    def row(a: Any, axis: Any = None, keepdims: bool = False) -> Node:
        found = extreme(filled(a, worst), axis, keepdims=keepdims)
        is_empty = gorg.all(gorg.isnan(a), axis, keepdims=keepdims)
        return found if is_exact(found) else gorg.where(is_empty, math.nan, found)

    return row


def nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Node:
    if is_exact(x := as_node(x)):
        return as_node(x)
    greatest = gorg.nextafter(gorg.full((), math.inf, x.dtype), 0)
    above, below = greatest if posinf is None else posinf, -greatest if neginf is None else neginf
    return gorg.where(x == math.inf, above, gorg.where(x == -math.inf, below, filled(x, nan)))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Node:
    x, y = promote([a, b], dtypes.FLOAT)
    close: Node = (abs(x - y) <= atol + rtol * abs(y)) & gorg.isfinite(y) | (x == y)
    return close | gorg.isnan(x) & gorg.isnan(y) if equal_nan else close


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Node:
    if len(condlist) != len(choicelist):
        refuse(f"{len(condlist)} conditions have {len(choicelist)} choices", BadValueError)
    result = as_node(default)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = gorg.where(condition, choice, result)
    return result


def around(a: Any, decimals: int = 0) -> Node:
    if not isinstance(decimals, int | np.integer):
        refuse(f"decimals is an int, not {decimals!r}")
    x, unit = as_node(a), 10.0 ** abs(decimals)
    if not decimals or (is_exact(x) and decimals > 0):
        return gorg.round(x)
    result = gorg.round(x * unit) / unit if decimals > 0 else gorg.round(x / unit) * unit
    return result.astype(x.dtype)


def quantile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Node:
    x, share = as_float(a), as_node(q).astype(dtypes.F64)
    problem = "a quantile is from 0 to 1, and a percentile from 0 to 100"
    if holds_nodes(q):
        share = guarded(share, (share >= 0) & (share <= 1), BadValueError, problem)
    elif not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        refuse(problem, BadValueError)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    moved = gorg.moveaxis(x, axes, tuple(range(len(axes))))
    count = math.prod(moved.shape[: len(axes)])
    ordered = gorg.sort(moved.reshape(count, *moved.shape[len(axes) :]), axis=0)
    place = share * (count - 1)
    low, high = (ordered[edge(place).astype(dtypes.I64)] for edge in (gorg.floor, gorg.ceil))
    weight = gorg.expand_dims(place - gorg.floor(place), range(1 - ordered.ndim, 0))
    between = gorg.where(gorg.isinf(low), low + high, low + (high - low) * weight.astype(x.dtype))
    between = gorg.where(weight == 0, low, between)
    result = gorg.where(gorg.isnan(ordered[-1]), math.nan, between)
    return gorg.expand_dims(result, axes) if keepdims else result


def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Node:
    parts = [as_float(part) for part in ([m] if y is None else [m, y])]
    if any(part.ndim > 2 for part in parts):
        refuse("the observations are a vector or a matrix", BadValueError)
    x = gorg.concat([at_least(2, part if rowvar else part.T) for part in parts])
    offsets = x - x.mean(1, keepdims=True)
    centred = offsets - offsets.mean(1, keepdims=True)  # What a large mean lost in rounding.
    lost = (not bias) if ddof is None else ddof
    return gorg.squeeze(centred @ centred.T / gorg.maximum(as_node(length(x, 1)) - int(lost), 0))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Node:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = gorg.sqrt(gorg.diag(covariance))
    return gorg.clip(covariance / spread[:, None] / spread, -1, 1)


def polyval(p: Any, x: Any) -> Node:
    x, coefficients = promote([x, p], dtypes.NUM)
    return functools.reduce(lambda total, c: total * x + c, [*coefficients], gorg.zeros_like(x))


def polyder(p: Any, m: int = 1) -> Node:
    if m < 0:
        refuse(f"the order cannot be negative, as {m} is", BadValueError)
    if (result := as_node(p)).ndim != 1:
        refuse("the coefficients are a vector")
    for _ in range(m):
        result = result[:-1] * gorg.arange(1, length(result, 0))[::-1]
    return result


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Node:
    if (x := as_node(x)).ndim != 1:
        refuse("the operand is a vector")
    if isinstance(N, int) and N < 0:
        refuse(f"the number of columns cannot be negative, as {N} is", BadValueError)
    powers = gorg.arange(length(x, 0) if N is None else N)
    return gorg.pow(x[:, None], powers if increasing else powers[::-1])


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    points = gorg.moveaxis(gorg.linspace(start, stop, num, dtype=dtype, endpoint=endpoint), 0, axis)
    if not retstep:
        return points
    count = as_node(num - 1 if endpoint else num)
    return points, gorg.subtract(stop, start) / gorg.where(count > 0, count, math.nan)


def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return base ** linspace(start, stop, num, endpoint)


def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Node:
    """As in NumPy, it goes by logarithms to base 10 and sets the ends, so that those are exact."""
    first, last = gorg.broadcast_arrays(*promote([start, stop], dtypes.FLOAT))
    is_proper = (first != 0) & (last != 0)
    first = guarded(first, is_proper, BadValueError, "a geometric sequence cannot include 0")
    sign = gorg.sign(first)
    points = sign * logspace(gorg.log10(first * sign), gorg.log10(last * sign), num, endpoint)
    position = laid_along(gorg.arange(num), -points.ndim)
    if endpoint:
        points = gorg.where(position == num - 1, last, points)
    return gorg.where(position == 0, first, points)


def accumulated(function: Callable[..., Node], fill: float | None = None) -> Callable[..., Node]:
    def row(a: Any, axis: int | None = None, dtype: Any = None) -> Node:
        x, axis = on_axis(a if fill is None else filled(a, fill), axis)
        return function(x, axis=axis, dtype=dtype)

    return row


def outer(a: Any, b: Any) -> Node:
    return gorg.linalg.outer(ravel(a), ravel(b))
