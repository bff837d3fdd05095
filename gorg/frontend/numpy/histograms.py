"""Histograms. Each value finds its bin, and one scatter adds up the weights.

A value that is in no bin goes to an extra one at the end, which is then dropped.
"""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.frontend.numpy.layout import laid_along, ravel
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, concrete_dtype, holds_nodes, known_sizes, refuse, splat
from gorg.ops import namespace as xp
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import (
    as_float,
    is_exact,
    promote,
    promote_arrays,
    require_class,
    widened,
)
from gorg.ops.indexing.gathering import gather, put
from gorg.ops.reductions.reduce import Reduce
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.measuring import as_bound, as_data, size_of
from gorg.types import dtypes, sizes
from gorg.types.promotion import Rule
from gorg.types.terms import TensorType


def _real(a: Any) -> Node:
    x = as_node(a)
    require_class(x, dtypes.ANY - dtypes.COMPLEX)
    return x


def _is_count(bins: Any) -> bool:
    if isinstance(bins, str):
        refuse(f"bins={bins!r} is not supported; give their number, or the edges", BadValueError)
    return as_node(bins).ndim == 0


def _count(bins: Any) -> Any:
    """The number of bins, as a size."""
    problem = "the number of bins must be positive"
    count = as_bound(bins, "bins")
    if isinstance(count, int) and count < 1:
        refuse(problem, BadValueError)
    if isinstance(count, Node):
        count = size_of(guarded(count, count >= 1, BadValueError, problem))
    return symbolic.public(count, as_node)


def _limits(x: Node, range: Any) -> list[Node]:
    """The outer edges, in the dtype in which NumPy finds those between."""
    if range is None:
        ends = [as_float(Reduce(kind, (-1,))(x)) for kind in ("min", "max")]
        is_empty = as_data(known_sizes(x)[0]) == 0
        first = xp.where(is_empty, 0, ends[0])
        last = xp.where(is_empty, 1, ends[1])
    else:
        low, high = range
        first, last = promote([low, high], Rule.QUOTIENT)
    is_proper = (first <= last) & xp.isfinite(first) & xp.isfinite(last)
    first = guarded(first, is_proper, BadValueError, "the range must be finite, and in order")
    return [xp.where(first == last, first - 0.5, first), xp.where(first == last, last + 0.5, last)]


def _given_edges(bins: Any) -> Node:
    edges = _real(bins)
    if edges.ndim != 1:
        refuse(f"the edges are a vector, not {edges.type}", BadValueError)
    is_proper = ~xp.any(edges[:-1] > edges[1:])
    return guarded(edges, is_proper, BadValueError, "the edges must not decrease")


def bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Node:
    if not _is_count(bins):
        return _given_edges(bins)
    x = ravel(_real(a))
    dtype = concrete_dtype(x)
    is_fixed = range is not None or known_sizes(x) == (0,)
    if is_fixed and dtype is not None and not holds_nodes([bins, range]):
        return as_node(np.histogram_bin_edges(np.empty(0, dtype), bins, range))
    count = _count(bins)
    first, last = _limits(x, range)
    wanted = promote([x, *(() if range is None else range)], Rule.QUOTIENT)[0].dtype
    edges = xp.linspace(first, last, count + 1).astype(wanted)
    is_proper = xp.all(edges[:-1] < edges[1:]) & (as_node(count) >= 1)
    return guarded(edges, is_proper, BadValueError, "the range cannot have that number of bins")


def _searched(x: Node, edges: Node) -> Node:
    """The last bin has its right edge too."""
    count = edges.size - 1
    found = xp.minimum(xp.searchsorted(edges, x, "right") - 1, count - 1)
    return xp.where((x >= edges[0]) & (x <= edges[-1]) & (found >= 0), found, count)


def _computed(x: Node, edges: Node) -> Node:
    """For equal bins. Rounding can put a value one bin out, which the edges themselves show."""
    x, edges = (widened(xp.stop_gradient(y)) for y in (x.astype(edges.dtype), edges))
    count = edges.size - 1
    first = edges[0]
    last = edges[-1]
    guess = ((x - first) / (last - first) * count).astype(dtypes.I64)
    guess = xp.maximum(xp.minimum(guess, count - 1), 0)
    below = gather(edges, guess)
    above = gather(edges, xp.minimum(guess + 1, count))
    found = guess - (x < below) + ((x >= above) & (guess < count - 1))
    return xp.where((x >= first) & (x <= last), found, count)


def _weights(weights: Any, x: Node) -> Node:
    given = as_node(weights)
    problem = f"there is a weight for each of {x.type}, and the weights are {{}}"
    pairs = zip(known_sizes(given), known_sizes(x), strict=False)
    if given.ndim != x.ndim or any(sizes.is_nonzero(n - m) for n, m in pairs):
        refuse(problem.format(given.type), BadValueError)
    return ravel(conformed(given, TensorType(given.dtype, x.type.shape), problem))


def _totals(terms: Node, places: Node, count: Any) -> Node:
    blank = splat((symbolic.as_size(count + 1),), terms.dtype)
    return put(blank, terms, [places], overwrites=False, is_unique=False)[:-1]


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Node, Node]:
    x = _real(a)
    edges = bin_edges(x, bins, range)
    places = (_computed if _is_count(bins) else _searched)(ravel(x), edges)
    terms = xp.ones_like(places) if weights is None else _weights(weights, x)
    wide = promote([terms], Rule.SUM)[0] if is_exact(terms) else promote_arrays([terms, 0.0])[0]
    totals = _totals(wide, places, edges.size - 1).astype(terms.dtype)
    if density:
        totals = totals / xp.diff(edges).astype(dtypes.F64) / xp.sum(totals)
    return totals, edges


def _edges_of_axis(x: Node, bins: Any, range: Any) -> Node:
    if not _is_count(bins):
        return _given_edges(bins)
    first, last = _limits(x, range)
    return xp.linspace(first, last, _count(bins) + 1)


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Node, list[Node]]:
    is_table = isinstance(sample, Node | np.ndarray) and sample.ndim == 2
    rows = _real(sample).T if is_table else _real(sample)
    columns = [rows] if rows.ndim == 1 else list(rows)
    rank = len(columns)
    each = list(bins) if _has_entries(bins) else [bins] * rank
    ranges = [None] * rank if range is None else range
    if len(each) != rank or len(ranges) != rank:
        refuse(f"bins and range have an entry for each of the {rank} axes", BadValueError)
    edges = list(map(_edges_of_axis, columns, each, ranges))
    places: Any = 0
    is_inside: Any = True
    count: Any = 1
    for x, line in zip(columns, edges, strict=True):
        own = _searched(x, line)
        places = places * (line.size - 1) + own
        is_inside = is_inside & (own < line.size - 1)
        count = count * (line.size - 1)
    terms = xp.ones_like(places) if weights is None else _weights(_real(weights), columns[0])
    totals = _totals(terms.astype(dtypes.F64), xp.where(is_inside, places, count), count)
    result = totals.reshape([line.size - 1 for line in edges])
    if not density:
        return result, edges
    for axis in builtins.range(-rank, 0):
        result = result / laid_along(xp.diff(edges[axis]), axis)
    return result / xp.sum(totals), edges


def _has_entries(bins: Any) -> bool:
    return isinstance(bins, list | tuple) or not _is_count(bins)


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Node, ...]:
    is_shared = _has_entries(bins) and len(bins) > 2
    counts, edges = histogramdd([x, y], [bins] * 2 if is_shared else bins, range, density, weights)
    return counts, *edges


def digitize(x: Any, bins: Any, right: bool = False) -> Node:
    edges = _real(bins)
    if edges.ndim != 1:
        refuse(f"the edges are a vector, not {edges.type}", BadValueError)
    side = "left" if right else "right"
    if known_sizes(edges)[0] in (0, 1):
        return xp.searchsorted(edges, _real(x), side)
    falls = xp.any(edges[1:] < edges[:-1])
    is_proper = ~(falls & xp.any(edges[1:] > edges[:-1]))
    falls = guarded(falls, is_proper, BadValueError, "the edges must only rise, or only fall")
    found = xp.searchsorted(xp.where(falls, xp.flip(edges), edges), _real(x), side)
    return xp.where(falls, edges.size - found, found)
