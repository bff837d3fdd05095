"""NumPy's functions that compute, and that gorg has no function for: each is a few of gorg's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gorg
from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, known_sizes, last_sizes, refuse
from gorg.graph.reverse import require_type
from gorg.interop.layout import along, at_least, length, on_axis, ravel, windows
from gorg.ops.base import all_from_end, from_end
from gorg.ops.casting import as_float, is_exact, promote
from gorg.types import dtypes, sizes
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar


def _is_scalar(x: Node) -> bool:
    return x.type.shape.row is None and not x.ndim


def _on(vector: Node, axis: int) -> Node:
    """A vector, in a shape that broadcasts it along the negative `axis`."""
    return gorg.expand_dims(vector, range(axis + 1, 0))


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


def matrix_power(a: Any, n: int) -> Node:
    if not isinstance(n, int | np.integer):
        refuse(f"the exponent is an int, not {n!r}")
    x = as_node(a)
    square = Shape(last_sizes(x, 2)[-1:] * 2, RowVar())
    require_type(x, TensorType(x.dtype, square), "the matrix must be square, not {}")
    x = gorg.linalg.inv(x) if n < 0 else x
    if not n:
        return gorg.broadcast_to(gorg.eye(length(x, -1), dtype=x.dtype), x.shape)
    result = x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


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
        w = _on(w, from_end(x, axis))
    total = gorg.sum(gorg.broadcast_to(w, x.shape), axis, keepdims=keepdims)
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


def nanmean(a: Any, axis: Any = None, keepdims: bool = False, ddof: Any = 0) -> Node:
    count = gorg.sum(~gorg.isnan(a), axis, keepdims=keepdims) - ddof
    return gorg.sum(filled(as_float(a), 0), axis, keepdims=keepdims) / gorg.maximum(count, 0)


def nanvar(a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False) -> Node:
    centre = nanmean(a, axis, keepdims=axis is not None)
    return nanmean((a - centre) ** 2, axis, keepdims, ddof)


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


def sinc(x: Any) -> Node:
    angle = math.pi * as_float(x)
    series = 1 - angle**2 / 6 * (1 - angle**2 / 20)
    is_small = abs(angle) < 1e-3
    return gorg.where(is_small, series, gorg.sin(angle) / gorg.where(is_small, 1, angle))


def quantile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Node:
    x, share = as_float(a), as_node(q).astype(dtypes.F64)
    if not holds_nodes(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        refuse("a quantile is from 0 to 1, and a percentile from 0 to 100", BadValueError)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    moved = gorg.moveaxis(x, axes, tuple(range(len(axes))))
    count = math.prod(moved.shape[: len(axes)])
    ordered = gorg.sort(moved.reshape(count, *moved.shape[len(axes) :]), axis=0)
    # A computed share that is out of range points past the end, and so raises.
    place = gorg.where((share >= 0) & (share <= 1), share * (count - 1), count)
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
    centred, lost = x - x.mean(1, keepdims=True), (not bias) if ddof is None else ddof
    return gorg.squeeze(centred @ centred.T / gorg.maximum(as_node(length(x, 1)) - int(lost), 0))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Node:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = gorg.sqrt(gorg.diag(covariance))
    return gorg.clip(covariance / spread[:, None] / spread, -1, 1)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Node:
    heights = as_node(y)
    axis = from_end(heights, axis)
    if x is not None:
        is_vector = as_node(x).ndim == 1
        dx = _on(gorg.diff(x), axis) if is_vector else gorg.diff(x, axis=axis)
    sums = along(heights, axis, slice(1, None)) + along(heights, axis, slice(-1))
    return gorg.sum(dx * sums / 2, axis)


def _slope(f: Node, spacing: Node, axis: int, edge_order: int) -> Node:
    """That of the parabola through each point and its neighbours."""

    def part(x: Node, start: int | None, stop: int | None) -> Node:
        return along(x, axis, slice(start, stop))

    if spacing.ndim > 1:
        refuse("a spacing is a number, or a vector of coordinates", BadValueError)
    if spacing.ndim:
        points = TensorType(spacing.dtype, Shape(last_sizes(f, -axis)[:1]))
        require_type(spacing, points, f"the coordinates must be {points}, not {{}}")
    every = gorg.diff(spacing) if spacing.ndim else gorg.full(length(f, axis) - 1, spacing)
    steps = _on(every, axis)
    slopes = gorg.diff(f, axis=axis) / steps
    before, after = part(steps, None, -1), part(steps, 1, None)
    bends = gorg.diff(slopes, axis=axis) / (before + after)
    middle = (part(slopes, None, -1) * after + part(slopes, 1, None) * before) / (before + after)
    first, last = part(slopes, None, 1), part(slopes, -1, None)
    if edge_order == 2:
        first = first - part(bends, None, 1) * part(steps, None, 1)
        last = last + part(bends, -1, None) * part(steps, -1, None)
    return gorg.concat([first, middle, last], axis=axis)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = as_float(f)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    spacings = [as_node(spacing) for spacing in varargs or [1.0]]
    spacings *= len(axes) if len(spacings) == 1 and not spacings[0].ndim else 1
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        refuse("give one spacing or one for each axis, and an edge_order of 1 or 2", BadValueError)
    for size in (known_sizes(x)[axis] for axis in axes):
        if isinstance(size, int) and size <= edge_order:
            refuse(f"an axis needs {edge_order + 1} points, and one has {size}", BadValueError)
    pairs = zip(spacings, axes, strict=True)
    found = tuple(_slope(x, spacing, axis, edge_order) for spacing, axis in pairs)
    return found[0] if len(found) == 1 else found


def _convolution(a: Any, v: Any, mode: str, *, correlates: bool) -> Node:
    x, kernel = (at_least(1, part) for part in promote([a, v], dtypes.NUM))
    if x.ndim > 1 or kernel.ndim > 1 or mode not in ("full", "same", "valid"):
        refuse("it takes two vectors, and a mode of 'full', 'same' or 'valid'", BadValueError)
    (n,), (k,) = known_sizes(x), known_sizes(kernel)
    short, long = sizes.minimum(n, k), sizes.maximum(n, k)
    # Of an even number of elements, `correlate` centres on the other if its operands are swapped.
    is_swapped = sizes.minimum(sizes.maximum(k - n, 0), 1) if correlates else 0
    start, count = {
        "full": (0, n + k - 1),
        "same": (sizes.floor_divide(short - 1 + is_swapped, 2), long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    margin = gorg.zeros(length(kernel, 0) - 1, x.dtype)
    rows = windows(gorg.concat([margin, x, margin]), length(kernel, 0))
    wanted = slice(*(symbolic.public(end, as_node) for end in (start, start + count)))
    return rows[wanted] @ (kernel if correlates else kernel[::-1])


def convolve(a: Any, v: Any, mode: str = "full") -> Node:
    return _convolution(a, v, mode, correlates=False)


def correlate(a: Any, v: Any, mode: str = "valid") -> Node:
    return _convolution(a, v, mode, correlates=True)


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


def accumulated(function: Callable[..., Node], fill: float | None = None) -> Callable[..., Node]:
    def row(a: Any, axis: int | None = None, dtype: Any = None) -> Node:
        x, axis = on_axis(a if fill is None else filled(a, fill), axis)
        return function(x, axis=axis, dtype=dtype)

    return row


def outer(a: Any, b: Any) -> Node:
    return gorg.linalg.outer(ravel(a), ravel(b))
