"""Looking values up in a sorted table."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, refuse
from gorg.graph.reverse import require_type
from gorg.ir import expr
from gorg.ir.algorithms import sorting
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, require_rank
from gorg.ops.by_indices import by_indices
from gorg.ops.elementwise.casting import astype, promote_arrays, result_dtype
from gorg.ops.elementwise.complexes import imag, real
from gorg.ops.elementwise.table import call, is_real, where
from gorg.ops.indexing.gathering import gather
from gorg.ops.shapes.extents import conformed
from gorg.types import dtypes
from gorg.types.promotion import Rule
from gorg.types.terms import TensorType
from gorg.types.variables import DTypeVar


@saved.op("SearchSorted", is_right=saved.FLAG)
@attrs.frozen
class SearchSorted(Primitive):
    """The table has leading axes only under `vmap`. Even if it is unsorted, no result exceeds n."""

    is_right: bool

    title = "searchsorted"
    signature = "a[..s, n] -> a[..t] -> i64[..u] where [..u] = broadcast([..s], [..t])"

    def do(self, table: np.ndarray, queries: np.ndarray) -> Any:
        def search(table: np.ndarray, queries: np.ndarray) -> Any:
            return np.searchsorted(table, queries, "right" if self.is_right else "left")

        each = search if table.ndim == 1 else np.vectorize(search, "q", signature="(n),()->()")
        return np.asarray(each(table, queries)).astype(np.int64)

    def lower(self, builder: Builder, shape: Index, table: Tensor, queries: Tensor) -> Tensor:
        def is_passed(index: Index, position: Expr, guard: Expr) -> Expr:
            entry = table.at((*index, expr.as_index(position)), guard)
            return sorting.precedes(entry, queries.at(index), or_ties=self.is_right)

        length = expr.index_value(table.shape[-1])
        return sorting.bisect(builder, shape, length, is_passed)


def searchsorted(x1: Any, x2: Any, side: str = "left", sorter: Any = None) -> Node:
    """`a[n] -> a[..s] -> i64[..s]`: where each of `x2` would go in `x1`, to keep it sorted.

    That is before equal elements, or with `side="right"` after them. `x1` must be in the order that
    `sort` gives, or else `x1[sorter]` must be. Nothing checks that order. Without it, results may
    differ between backends, but no memory outside `x1` is read. A `sorter` that is out of range
    raises `BoundsError`. On OpenCL the host drives the search, unless the type says that `n` is at
    most 255.

    >>> gorg.evaluate(gorg.searchsorted([1, 3, 3, 7], [0, 3, 9], side="right"))
    array([0, 3, 4])
    """
    if not isinstance(side, str) or side not in ("left", "right"):
        refuse(f"side is 'left' or 'right', not {side!r}", BadValueError)
    table, queries = promote_arrays([x1, x2])
    require_rank(table, 1, "the sorted array is a vector, not {}")
    if sorter is not None:
        order = as_node(sorter)
        problem = f"sorter has an index for each of {table.type}, and is not {{}}"
        order = conformed(order, TensorType(DTypeVar(dtypes.INTEGRAL), table.type.shape), problem)
        table = by_indices(table, order)
    return SearchSorted(side == "right")(table, queries)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Node:
    """`f64[..s] -> f64[n] -> f64[n] -> f64[..s] where n >= 1`: linear interpolation.

    As in NumPy, operands of any real dtype are cast to f64. A complex `fp` gives c128.

    `xp` must not decrease. Beyond its ends the result is `left` or `right`, or by default the
    nearest of `fp`. At one of `xp`, the gradient is that of the next segment, if there is one. It
    has gradients by all five operands. There is no `period`, and nothing checks `xp`.

    >>> gorg.evaluate(gorg.interp([-1, 0.5, 2, 9], [0, 1, 3], [0, 10, 0], right=np.nan))
    array([ 0.,  5.,  5., nan])
    """
    x = _in_f64(x, "x")
    xp = _in_f64(xp, "xp")
    fp = as_node(fp)
    require_rank(xp, 1, "xp is a vector, not {}")
    problem = "fp has a value for each of xp, and is not {}"
    fp = conformed(fp, TensorType(fp.dtype, xp.type.shape), problem)
    if is_real(fp):
        return _interpolated(x, xp, fp, left, right)
    dtype = result_dtype(Rule.PROMOTE, [fp.dtype, dtypes.F64])
    parts = (
        _interpolated(x, xp, part(fp), *(None if y is None else part(y) for y in (left, right)))
        for part in (real, imag)
    )
    return call("complex", *(astype(part, dtype) for part in parts))


def _in_f64(x: Any, name: str) -> Node:
    node = as_node(x)
    reals = TensorType(DTypeVar(dtypes.ANY - dtypes.COMPLEX), node.type.shape)
    require_type(node, reals, f"{name} must be real, not {{}}")
    return astype(node, dtypes.F64)


def _interpolated(x: Node, xp: Node, fp: Node, left: Any, right: Any) -> Node:
    fp = astype(fp, dtypes.F64)
    (count,) = known_sizes(xp)
    if count == 0:
        refuse("there must be at least one point to interpolate from")
    last = symbolic.public(count - 1, as_node)
    upper = call("minimum", call("maximum", SearchSorted(True)(xp, x), 1), last)
    lower = call("maximum", upper - 1, 0)
    x0, x1, f0, f1 = (gather(table, end) for table in (xp, fp) for end in (lower, upper))

    # A line from the point that `x` is at, if any, is exact there. Only the last can be `x1`.
    slope = (f1 - f0) / (x1 - x0)
    at_end = x == x1
    origin = where(at_end, x1, x0)
    base = where(at_end, f1, f0)
    line = slope * (x - origin) + base
    # An infinity at one end makes that NaN, where the other end may still give an answer.
    is_level = (x == origin) | ((f0 == f1) & ~call("isnan", x))
    inside = where(call("isnan", line), where(is_level, base, slope * (x - x1) + f1), line)
    inside = where(x > xp[-1], f1 if right is None else _in_f64(right, "right"), inside)
    return where(x < xp[0], f0 if left is None else _in_f64(left, "left"), inside)
