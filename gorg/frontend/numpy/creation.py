"""NumPy's functions that make arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

from gorg.errors import BadValueError
from gorg.frontend.numpy import Row
from gorg.frontend.numpy.layout import laid_along, length, open_mesh, ravel
from gorg.graph.node import Node, as_node, refuse
from gorg.ops import namespace as xp
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import promote, promote_arrays
from gorg.types.promotion import Rule


def like(make: Row, a: Any, dtype: Any = None, shape: Any = None) -> Any:
    x = as_node(a)
    return make(x.shape if shape is None else shape, dtype=x.dtype if dtype is None else dtype)


def full_like(a: Any, value: Any, dtype: Any = None, shape: Any = None) -> Any:
    return like(functools.partial(xp.full, fill_value=value), a, dtype, shape)


def array(object: Any, dtype: Any = None, copy: Any = None, ndmin: int = 0) -> Node:
    x = xp.asarray(object, dtype)
    return xp.expand_dims(x, range(ndmin - x.ndim)) if ndmin else x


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
    powers = xp.arange(length(x, 0) if N is None else N)
    return xp.pow(x[:, None], powers if increasing else powers[::-1])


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


def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return base ** linspace(start, stop, num, endpoint)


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
