"""The distinct elements of an array: a sort, and then the start of each run of equal ones."""

from __future__ import annotations

from typing import Any, NamedTuple

from gorg.graph.node import Node, as_node, known_sizes, like
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.table import call
from gorg.ops.indexing.masks import flattened, true_positions
from gorg.ops.indexing.slicing import concat, take_range
from gorg.ops.reductions.cumulative import cumulative_sum
from gorg.ops.shapes.layout import reshape
from gorg.ops.shapes.measuring import as_data
from gorg.ops.shapes.padding import roll
from gorg.ops.sorting.ordering import Pick, Unpick, argsort


class UniqueAllResult(NamedTuple):
    values: Node
    indices: Node
    inverse_indices: Node
    counts: Node


class UniqueCountsResult(NamedTuple):
    values: Node
    counts: Node


class UniqueInverseResult(NamedTuple):
    values: Node
    inverse_indices: Node


def runs(order: Node, differs: Node) -> tuple[Node, Node, Node]:
    """Where the first of each run is from, the run that each element is in, and their lengths.

    `order` is a stable sort, and `differs` says which sorted elements are unlike the one before.
    """
    (length,) = known_sizes(order)
    is_first = differs | (iota(length) == 0)
    starts = true_positions(is_first)
    (count,) = known_sizes(starts)
    ends = take_range(concat([starts, as_data(length)[None]]), -1, 1, count)
    inverse = Unpick()(like(order), order, cumulative_sum(is_first) - 1)
    return Pick()(order, starts), inverse, ends - starts


def distinct(x: Any, *, equal_nan: bool) -> UniqueAllResult:
    x = as_node(x)
    flat = flattened(x)
    order = argsort(flat)
    ordered = Pick()(flat, order)
    before = roll(ordered, 1)
    differs = ordered != before
    if equal_nan:
        differs &= ~(call("isnan", ordered) & call("isnan", before))
    indices, inverse, counts = runs(order, differs)
    return UniqueAllResult(Pick()(flat, indices), indices, reshape(inverse, x.shape), counts)


def unique_all(x: Any) -> UniqueAllResult:
    """`a[..s] -> (a[?1], i64[?1], i64[..s], i64[?1])`: the distinct `values`, in order, and more.

    `indices` has the first place of each in the flat `x`, which is where its gradient goes.
    `values[inverse_indices]` is `x`, and `counts` says how often each is there. As the array API
    standard asks, all NaNs differ, whereas `np.unique` keeps one.

    >>> tuple(gorg.evaluate(gorg.unique_all([7, 2, 7])))
    (array([2, 7]), array([1, 0]), array([1, 0, 1]), array([1, 2]))
    """
    return distinct(x, equal_nan=False)


def unique_counts(x: Any) -> UniqueCountsResult:
    """`a[..s] -> (a[?1], i64[?1])`: the `values` and `counts` of `unique_all`.

    >>> gorg.evaluate(gorg.unique_counts([7, 2, 7]))
    UniqueCountsResult(values=array([2, 7]), counts=array([1, 2]))
    """
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: Any) -> UniqueInverseResult:
    """`a[..s] -> (a[?1], i64[..s])`: the `values` and `inverse_indices` of `unique_all`.

    >>> gorg.evaluate(gorg.unique_inverse([7, 2, 7]))
    UniqueInverseResult(values=array([2, 7]), inverse_indices=array([1, 0, 1]))
    """
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: Any) -> Node:
    """`a[..s] -> a[?1]`: the `values` of `unique_all`.

    >>> gorg.evaluate(gorg.unique_values([7, 2, 7]))
    array([2, 7])
    """
    return unique_all(x).values
