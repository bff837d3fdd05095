"""NumPy's functions that make arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from gorg.errors import BadValueError
from gorg.frontend.numpy import Row
from gorg.frontend.numpy.layout import laid_along, length, open_mesh, ravel
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, refuse
from gorg.ops import namespace as xp
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import promote, promote_arrays
from gorg.ops.reductions.cumulative import Powers
from gorg.ops.shapes.measuring import as_bound, as_data
from gorg.types.promotion import Rule


def _require_order(order: Any) -> None:
    """A node has no layout, so every order gives the same values."""
    if order is not None and str(order).upper() not in ("A", "C", "F", "K"):
        refuse(f"order is 'C', 'F', 'A' or 'K', not {order!r}", BadValueError)


def blank(make: Row, shape: Any, dtype: Any = None, order: Any = None) -> Any:
    _require_order(order)
    return make(shape, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = None) -> Node:
    _require_order(order)
    return xp.broadcast_to(array(fill_value, dtype), shape)


def like(make: Row, a: Any, dtype: Any = None, order: Any = None, shape: Any = None) -> Any:
    _require_order(order)
    x = as_node(a)
    return make(x.shape if shape is None else shape, dtype=x.dtype if dtype is None else dtype)


def full_like(a: Any, value: Any, dtype: Any = None, order: Any = None, shape: Any = None) -> Any:
    return like(functools.partial(full, fill_value=value), a, dtype, order, shape)


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = None,
    order: Any = None,
    subok: bool = False,
    ndmin: int = 0,
) -> Node:
    _require_order(order)
    if dtype is not None and isinstance(object, list | tuple) and holds_nodes(object):
        # Each goes straight to that dtype, and a Python int must fit it.
        x = xp.stack([array(element, dtype) for element in object])
    else:
        x = xp.asarray(object, dtype)
    return xp.expand_dims(x, range(ndmin - x.ndim)) if ndmin else x


def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Node:
    return array(a, dtype, order=order)


def finite_array(a: Any, dtype: Any = None, order: Any = None) -> Node:
    x = array(a, dtype, order=order)
    return guarded(x, xp.isfinite(x), BadValueError, "the array must not hold infinities or NaN")


def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Node:
    x = array(iter if isinstance(iter, Node) else list(iter), dtype)
    if x.ndim != 1:
        refuse(f"the elements are numbers, and together not {x.type}", BadValueError)
    if symbolic.is_int(count) and count < 0:
        return x
    x = guarded(x, as_node(count) <= x.size, BadValueError, "the iterator is too short")
    return x[: xp.where(count < 0, x.size, count) if isinstance(count, Node) else count]


def _height(rows: Any, columns: Any, k: Any) -> Node:
    """How far each element of a matrix is above the diagonal `k`."""
    offset = as_data(as_bound(k, "the number of a diagonal"))
    height: Node = xp.arange(columns) - xp.arange(rows)[:, None] - offset
    return height


def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = None) -> Node:
    _require_order(order)
    if not holds_nodes(k):
        return xp.eye(N, M, k=k, dtype=dtype)
    zeros = xp.zeros((N, N if M is None else M), dtype)
    return xp.where(_height(zeros.shape[0], zeros.shape[1], k) == 0, xp.ones_like(zeros), zeros)


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Node:
    return (_height(N, N if M is None else M, k) <= 0).astype(float if dtype is None else dtype)


def triangle(is_upper: bool, m: Any, k: Any = 0) -> Node:
    x = as_node(m)
    if x.type.shape.row is None and x.ndim == 1:  # NumPy repeats a vector, to make a square.
        x = xp.broadcast_to(x, (x.size, x.size))
    if not isinstance(k, Node):
        return (xp.triu if is_upper else xp.tril)(x, k)
    height = _height(length(x, -2), length(x, -1), k)
    return xp.where(height >= 0 if is_upper else height <= 0, x, xp.zeros((), x.dtype))


def window(shape: Row, M: Any) -> Node:
    """`shape` is a function from -1 to 1, as `1 - abs(t)` is for Bartlett's."""
    gaps = as_node(M).astype(float) - 1
    across = (2 * xp.arange(M) - gaps) / xp.maximum(gaps, 1)
    return xp.where(gaps == 0, 1, shape(across))


def cosines(terms: Sequence[float], t: Node) -> Any:
    return sum(term * xp.cos(k * math.pi * t) if k else term for k, term in enumerate(terms))


def meshgrid(*xi: Any, copy: Any = True, sparse: bool = False, indexing: str = "xy") -> Any:
    grids = xp.meshgrid(*xi, indexing=indexing)
    if not sparse:
        return tuple(grids)
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and xi[1:] else range(len(xi))
    return open_mesh([ravel(x) for x in xi], axes)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Node:
    x = as_node(x)
    if x.ndim != 1:
        refuse("the operand is a vector")
    if isinstance(N, int) and N < 0:
        refuse(f"the number of columns cannot be negative, as {N} is", BadValueError)
    base, _ = promote_arrays([x, xp.zeros((), int)])
    powers = Powers()(base, xp.zeros(length(x, 0) if N is None else N))
    return powers if increasing else powers[:, ::-1]


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    points = xp.moveaxis(xp.linspace(start, stop, num, dtype=dtype, endpoint=endpoint), 0, axis)
    if not retstep:
        return points
    first, last = promote([start, stop], Rule.QUOTIENT)
    count = xp.astype(num - 1 if endpoint else num, first.dtype)
    return points, (last - first) / xp.where(count > 0, count, math.nan)


def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
) -> Node:
    return xp.asarray(base ** linspace(start, stop, num, endpoint), dtype)


def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Node:
    """As in NumPy, it goes by logarithms to base 10 and sets the ends, so that those are exact."""
    first, last = xp.broadcast_arrays(*promote_arrays([start, stop, 0.0])[:2])
    is_proper = (first != 0) & (last != 0)
    first = guarded(first, is_proper, BadValueError, "a geometric sequence cannot include 0")
    sign = xp.sign(first)
    points = sign * logspace(xp.log10(first / sign), xp.log10(last / sign), num, endpoint)
    position = laid_along(xp.arange(num), -points.ndim)
    if endpoint:
        points = xp.where(position == num - 1, last, points)
    return xp.where(position == 0, first, points)
