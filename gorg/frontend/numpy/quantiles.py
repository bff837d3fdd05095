"""Medians and quantiles. A partition finds the few ranks that they need, in linear time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.frontend.numpy.layout import open_mesh, ravel
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, known_sizes, refuse
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import is_exact, promote, require_class, weak_type
from gorg.ops.sorting.ordering import along_rows
from gorg.ops.sorting.selection import Partition
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local
from gorg.types.promotion import Rule

_Method = Callable[[Any, Node], Any]
"""From a count and a share, the rank, which may be between two or beyond the ends."""


def _plotted(alpha: float, beta: float, n: Any, q: Node) -> Any:
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


def _middle(low: Node, high: Node) -> Any:
    return (low + high) / 2


_PICKING: dict[str, _Method] = {
    "inverted_cdf": lambda n, q: xp.ceil(n * q - 1),
    "closest_observation": lambda n, q: xp.round(n * q) - 1,
    "lower": lambda n, q: xp.floor((n - 1) * q),
    "higher": lambda n, q: xp.ceil((n - 1) * q),
    "nearest": lambda n, q: xp.round((n - 1) * q),
}
_METHODS: dict[str, _Method] = {
    **_PICKING,
    "averaged_inverted_cdf": lambda n, q: _middle(xp.ceil(n * q - 1), xp.floor(n * q - 1) + 1),
    "interpolated_inverted_cdf": functools.partial(_plotted, 0, 1),
    "hazen": functools.partial(_plotted, 0.5, 0.5),
    "weibull": functools.partial(_plotted, 0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": functools.partial(_plotted, 1 / 3, 1 / 3),
    "normal_unbiased": functools.partial(_plotted, 3 / 8, 3 / 8),
    "midpoint": lambda n, q: _middle(xp.floor((n - 1) * q), xp.ceil((n - 1) * q)),
}


def quantile(
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Node:
    """After `overwrite_input` NumPy leaves the input undefined, so it may as well stay."""
    require_class(as_node(a), dtypes.ANY - dtypes.COMPLEX)
    if not isinstance(method, str) or method not in _METHODS:
        refuse(f"the method is one of {', '.join(_METHODS)}, not {method!r}", BadValueError)
    return _quantile(a, q, axis, keepdims, method, skips_nan=skips_nan)


def percentile(
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Node:
    as_operand: Any = as_node if holds_nodes(q) else np.asarray
    share = (q if weak_type(q) else as_operand(q)) / 100
    return quantile(skips_nan, a, share, axis, overwrite_input, method, keepdims)


def median(
    skips_nan: bool, a: Any, axis: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Node:
    return _quantile(a, 0.5, axis, keepdims, "linear", skips_nan=skips_nan, is_median=True)


def _share(q: Any) -> Node:
    """NumPy finds a rank in its dtype."""
    share = as_node(q).astype(dtypes.F64) if is_exact(as_node(q)) or weak_type(q) else as_node(q)
    require_class(share, dtypes.FLOAT)
    problem = "a quantile is from 0 to 1, and a percentile from 0 to 100"
    if holds_nodes(q):
        return guarded(share, (share >= 0) & (share <= 1), BadValueError, problem)
    if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        refuse(problem, BadValueError)
    return share


def _quantile(
    a: Any,
    q: Any,
    axis: Any,
    keepdims: bool,
    method: str,
    *,
    skips_nan: bool,
    is_median: bool = False,
) -> Node:
    share = _share(q)
    # An integer is 0 or 1, so NumPy then only picks an element too.
    is_picked = method in _PICKING or (method == "linear" and is_exact(as_node(q)))
    x = as_node(a) if is_picked else promote([as_node(a), q], Rule.QUOTIENT)[0]
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    moved = xp.moveaxis(x, axes, tuple(range(len(axes))))
    size = sizes.product(known_sizes(moved)[: len(axes)])
    count = symbolic.public(size, as_node)
    slices = moved.reshape(count, *moved.shape[len(axes) :])
    others = range(1 - slices.ndim, 0)

    if skips_nan:  # Each slice has a count of its own. One with no numbers finds a NaN.
        counts = xp.sum(~xp.isnan(slices), 0)
        place = _place(method, counts, xp.expand_dims(share, others))
        mesh = open_mesh([*map(xp.arange, slices.shape[1:])], range(slices.ndim - 1))
        ends = [(rank, *mesh) for rank in _neighbours(place)]
        ordered = xp.sort(slices, axis=0)
    else:
        place = _place(method, as_node(count), share)
        ends = [(rank,) for rank in _neighbours(place)]
        ranks = xp.concat([ravel(rank) for rank in _neighbours(place)])
        ordered = along_rows(lambda rows: Partition()(rows, ranks), slices, 0)
        place = xp.expand_dims(place, others)
    # Of no elements these are NaN, so then they find this row.
    if (is_median or skips_nan) and (is_local(size) or size == 0):
        ordered = xp.concat([ordered, xp.full((1, *ordered.shape[1:]), math.nan, x.dtype)])

    low, high = (ordered[end] for end in ends)
    result = low if is_picked else _between(low, high, place - xp.floor(place), is_median)
    if not skips_nan:
        result = xp.where(xp.any(xp.isnan(slices), 0), xp.astype(math.nan, x.dtype), result)
    return xp.expand_dims(result, axes) if keepdims else result


def _place(method: str, count: Node, share: Node) -> Node:
    place = _METHODS[method](count.astype(share.dtype), share).astype(dtypes.F64)
    return xp.maximum(xp.minimum(place, count - 1), 0)


def _neighbours(place: Node) -> list[Node]:
    return [edge(place).astype(dtypes.I64) for edge in (xp.floor, xp.ceil)]


def _between(low: Node, high: Node, weight: Node, is_median: bool) -> Node:
    if is_median:
        return xp.where(weight == 0, low, xp.mean(xp.stack([low, high]), 0))
    # Beside an infinity, the usual formula would subtract it from itself.
    between = xp.where(xp.isinf(low), low + high, low + (high - low) * weight.astype(low.dtype))
    return xp.where(weight == 0, low, between)
