"""NumPy's functions whose results have a size from data."""

from __future__ import annotations

from typing import Any

from gorg.errors import BadValueError
from gorg.frontend.numpy.layout import on_axis
from gorg.graph import guesses
from gorg.graph.node import Node, as_node, known_sizes, refuse, splat
from gorg.ops import namespace as xp
from gorg.ops.base import from_end
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import as_bool, require_class
from gorg.ops.indexing.gathering import put
from gorg.ops.indexing.masks import true_count, true_positions
from gorg.ops.reductions.reduce import Reduce
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.measuring import as_bound, as_data, size_of
from gorg.ops.sorting.distinct import UniqueAllResult, distinct, runs
from gorg.types import dtypes, sizes
from gorg.types.constraints import Comparison
from gorg.types.terms import TensorType

# No memory has so many bins, and one more does not wrap.
_LAST_BIN = 2**62


def flatnonzero(a: Any) -> Node:
    return true_positions(as_bool(a))


def argwhere(a: Any) -> Node:
    mask = as_bool(a)
    if not mask.ndim:
        return splat((true_count(mask), 0), dtypes.I64)
    return xp.stack(xp.nonzero(mask), axis=1)


def compress(condition: Any, a: Any, axis: int | None = None) -> Node:
    if as_node(condition).ndim != 1:
        refuse(f"the condition is a vector, not {as_node(condition).type}", BadValueError)
    x, axis = on_axis(a, axis)
    return xp.take(x, flatnonzero(condition), axis)


def extract(condition: Any, arr: Any) -> Node:
    return xp.take(arr, flatnonzero(condition))


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The values are sorted even where they need not be."""
    x = as_node(ar)
    axis = None if axis is None else from_end(x, axis)
    if axis is None or x.ndim == 1:
        values, *others = distinct(x, equal_nan=equal_nan)
    else:
        values, *others = _distinct_slices(x, axis)
    flags = return_index, return_inverse, return_counts
    asked = [node for node, flag in zip(others, flags, strict=True) if flag]
    return (values, *asked) if asked else values


def _distinct_slices(x: Node, axis: int) -> UniqueAllResult:
    """A stable sort by each element in turn, from the last, puts slices in lexicographic order."""
    moved = xp.moveaxis(x, axis, -1)
    *others, length = known_sizes(moved)
    keys = xp.reshape(moved, splat((sizes.product(others), length)).shape)

    def refine(order: Node, key: Node) -> tuple[Node, None]:
        return order[xp.argsort(key[order])], None

    order, _ = xp.scan(refine, xp.arange(keys.shape[1]), keys, reverse=True)
    ordered = keys[:, order]
    indices, inverse, counts = runs(order, xp.any(ordered != xp.roll(ordered, 1, 1), 0))
    return UniqueAllResult(xp.take(x, indices, axis), indices, inverse, counts)


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Node:
    given = as_node(x)
    if given.ndim != 1:
        refuse(f"the operand is a vector, not {given.type}", BadValueError)
    require_class(given, dtypes.BITS)
    bins = xp.astype(given, dtypes.I64)
    least = as_data(as_bound(minlength, "minlength"))
    is_valid = xp.all(bins >= 0) & (least >= 0)
    # Even in a call that is about to raise, these are positions.
    bins = xp.clip(bins, 0, _LAST_BIN)
    count = xp.maximum(Reduce("max", (-1,))(bins) + 1, least)
    problem = "neither an element nor minlength can be negative"
    size = size_of(guarded(count, is_valid, BadValueError, problem))
    terms = _terms(bins, weights)
    return put(splat((size,), terms.dtype), terms, [bins], overwrites=False, is_unique=False)


def _terms(bins: Node, weights: Any) -> Node:
    """What each element adds to its bin."""
    if weights is None:
        return xp.ones_like(bins)
    given = as_node(weights)
    require_class(given, dtypes.ANY - dtypes.COMPLEX)
    problem = f"there is a weight for each of {bins.type}, and the weights are {{}}"
    shape = known_sizes(given)
    (length,) = known_sizes(bins)
    if len(shape) != 1 or sizes.is_nonzero(shape[0] - length):
        refuse(problem.format(given.type), BadValueError)
    # For no elements at all, NumPy gives integers.
    guesses.assume(Comparison(length, ">=", 1))
    dtype = dtypes.I64 if length == 0 else dtypes.F64
    return conformed(xp.astype(given, dtype), TensorType(dtype, bins.type.shape), problem)
