"""Reductions with NumPy's `where=` and `initial=`. Without those, each is gorg's own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from gorg.errors import BadValueError
from gorg.frontend.numpy import Row
from gorg.frontend.numpy.layout import stored
from gorg.graph.node import Node, as_node, like, refuse
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end, require_rank
from gorg.ops.elementwise.casting import accumulable, as_bool, is_exact, require_class
from gorg.ops.reductions.reduce import Reduce
from gorg.types import dtypes


def mask_for(x: Node, where: Any) -> Node:
    """The mask stretches to the operand, and not the other way."""
    mask = as_node(where)
    require_class(mask, frozenset([dtypes.BOOL]))
    return xp.broadcast_to(mask, x.shape)


def kept(x: Node, where: Any, other: Node) -> Node:
    return x if where is True else xp.where(mask_for(x, where), x, other)


def first_value(initial: Any, x: Node) -> Node:
    start = stored(initial, x)
    require_rank(start, 0, "initial is one number, not {}")
    return start


def accumulated(
    function: Callable[..., Node],
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    """By `xp.sum` or `xp.prod`."""
    if initial is None and where is True:
        return function(a, axis, dtype=dtype, keepdims=keepdims)
    is_sum = function is xp.sum
    x = accumulable(a, dtype)
    neutral = like(x) if is_sum else like(x, 1)
    total = function(kept(x, where, neutral), axis, dtype=x.dtype, keepdims=keepdims)
    if initial is None:
        return total
    first = first_value(initial, total)
    return first + total if is_sum else first * total


sum = functools.partial(accumulated, xp.sum)
prod = functools.partial(accumulated, xp.prod)


def extreme(
    kind: str,
    a: Any,
    axis: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    """`kind` is "max" or "min". With a value to start from, an axis may be empty."""
    if initial is None:
        if where is not True:
            refuse(f"{kind} has no identity, so where= needs initial= too", BadValueError)
        return (xp.max if kind == "max" else xp.min)(a, axis, keepdims=keepdims)
    x = as_node(a)
    start = first_value(initial, x)
    axes = tuple(sorted(all_from_end(x, range(x.ndim) if axis is None else axis)))
    x = kept(x, where, start)
    found = (xp.maximum if kind == "max" else xp.minimum)(
        Reduce(kind, axes)(x) if axes else x, start
    )
    return xp.expand_dims(found, axes) if keepdims else found


def nan_extreme(
    kind: str,
    a: Any,
    axis: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Node:
    x = as_node(a)
    if is_exact(x):
        return extreme(kind, x, axis, keepdims, initial, where)
    worst = xp.astype(-math.inf if kind == "max" else math.inf, x.dtype)
    found = extreme(kind, xp.where(xp.isnan(x), worst, x), axis, keepdims, initial, where)
    if initial is not None:
        return found
    is_empty = xp.all(xp.isnan(x), axis, keepdims=keepdims)
    return xp.where(is_empty, xp.astype(math.nan, found.dtype), found)


def truth(
    row: Row, identity: int, a: Any, axis: Any = None, keepdims: bool = False, where: Any = True
) -> Any:
    """`any` or `all`."""
    x = as_bool(a)
    return row(kept(x, where, like(x, identity)), axis, keepdims=keepdims)
