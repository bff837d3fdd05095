"""NumPy's functions that treat arrays as sets, and its other sorts."""

from __future__ import annotations

from typing import Any

from gorg.errors import BadValueError
from gorg.frontend.numpy.layout import length, on_axis, ravel
from gorg.frontend.numpy.selection import unique
from gorg.graph.node import Node, as_node, known_sizes
from gorg.graph.op import Op
from gorg.ops import namespace as xp
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import promote_arrays, require_class
from gorg.ops.sorting.membership import IsIn
from gorg.ops.sorting.ordering import along_rows
from gorg.types import dtypes

# Up to this many, comparing with each is one fused kernel, where a search needs a sort and a loop.
_FEW = 64
_BAD_KTH = "kth is out of bounds"


def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Node:
    x = as_node(element)
    tests = ravel(test_elements)
    (count,) = known_sizes(tests)
    # No dtype holds both u64 and a signed integer, which `==` compares exactly.
    may_round = (x.dtype is dtypes.U64) != (tests.dtype is dtypes.U64)
    if (isinstance(count, int) and count <= _FEW) or may_round:
        found = xp.any(x[..., None] == tests, -1)
    else:
        x, tests = promote_arrays([x, tests])
        found = IsIn()(xp.sort(tests), x)
    return ~found if invert else found


def _distinct(ar: Any, assume_unique: bool) -> Node:
    values: Node = ravel(ar) if assume_unique else unique(ar)
    return values


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Node:
    both = xp.sort(xp.concat([_distinct(x, assume_unique) for x in (ar1, ar2)]))
    return both[(both == xp.roll(both, 1)) & (xp.arange(both.size) > 0)]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Node:
    values = _distinct(ar1, assume_unique)
    return values[isin(values, ar2, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Node:
    both = xp.sort(xp.concat([_distinct(x, assume_unique) for x in (ar1, ar2)]))
    repeats = (both == xp.roll(both, 1)) & (xp.arange(both.size) > 0)
    return both[~(repeats | xp.roll(repeats, -1))]


def lexsort(keys: Any, axis: int = -1) -> Node:
    """A stable sort by each key in turn, so that the last decides."""
    first, *others = map(as_node, keys)
    order = xp.argsort(first, axis=axis)
    for key in others:
        step = xp.argsort(xp.take_along_axis(key, order, axis=axis), axis=axis)
        order = xp.take_along_axis(order, step, axis=axis)
    return order


def partitioned(op: Op, a: Any, kth: Any, axis: int | None = -1) -> Any:
    x, axis = on_axis(a, axis)
    size = length(x, axis)
    require_class(as_node(kth), dtypes.INTEGRAL)
    places = ravel(kth).astype(dtypes.I64)
    fits = xp.all((places >= -size) & (places < size)) | (as_node(size) == 0)
    ranks = guarded(xp.where(places < 0, places + size, places), fits, BadValueError, _BAD_KTH)
    return along_rows(lambda rows: op(rows, ranks), x, axis)
