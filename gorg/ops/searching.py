"""Looking values up in a sorted table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, refuse
from gorg.graph.reverse import require_type
from gorg.ir import expr, ordering
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops.base import Primitive
from gorg.ops.by_indices import by_indices
from gorg.ops.casting import promote
from gorg.ops.elementwise import call, where
from gorg.ops.gathering import Gather
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar, SizeVar


@attrs.frozen
class SearchSorted(Primitive):
    """The table has leading axes only under `vmap`. Even if it is unsorted, no result exceeds n."""

    is_right: bool

    def __str__(self) -> str:
        return "searchsorted"

    def type(self) -> Scheme:
        return parse_scheme("a[..s, n] -> a[..t] -> i64[..u] where [..u] = broadcast([..s], [..t])")

    def diff_wrt(self) -> Sequence[bool]:
        return False, False

    def do(self, *inputs: np.ndarray) -> Any:
        def search(table: np.ndarray, queries: np.ndarray) -> Any:
            return np.searchsorted(table, queries, "right" if self.is_right else "left")

        each = search if inputs[0].ndim == 1 else np.vectorize(search, "q", signature="(n),()->()")
        return np.asarray(each(*inputs)).astype(np.int64)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        table, queries = inputs

        def is_passed(index: Index, position: Expr, guard: Expr) -> Expr:
            entry = ordering.key(table.at((*index, expr.as_index(position)), guard))
            query = ordering.key(queries.at(index))
            return entry <= query if self.is_right else entry < query

        length = expr.index_value(table.shape[-1])
        return ordering.bisect(builder, result.shape.sizes, length, is_passed)


def _require_vector(x: Node, name: str) -> None:
    require_type(x, TensorType(x.dtype, Shape((SizeVar().size,))), f"{name} is a vector, not {{}}")


def searchsorted(x1: Any, x2: Any, side: str = "left", sorter: Any = None) -> Node:
    """`a[n] -> a[..s] -> i64[..s]`: where each of `x2` would go in `x1`, to keep it sorted.

    That is before equal elements, or with `side="right"` after them. `x1` must be in the order
    that `sort` gives, or else `x1[sorter]` must be.

    >>> gorg.evaluate(gorg.searchsorted([1, 3, 3, 7], [0, 3, 9], side="right"))
    array([0, 3, 4])
    """
    if not isinstance(side, str) or side not in ("left", "right"):
        refuse(f"side is 'left' or 'right', not {side!r}", BadValueError)
    table, queries = promote([x1, x2], dtypes.ANY)
    _require_vector(table, "the sorted array")
    if sorter is not None:
        order, wanted = as_node(sorter), TensorType(DTypeVar(dtypes.INTEGRAL), table.type.shape)
        require_type(
            order, wanted, f"sorter has an index for each of {table.type}, and is not {{}}"
        )
        table = by_indices(table, order)
    result: Node = SearchSorted(side == "right")(table, queries)
    return result


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Node:
    """`forall a: Float. a[..s] -> a[n] -> a[n] -> a[..s] where n >= 1`: linear interpolation.

    `xp` must not decrease. Beyond its ends the result is `left` or `right`, or by default the
    nearest of `fp`. At one of `xp`, the gradient is that of the next segment, if there is one.

    >>> gorg.evaluate(gorg.interp([-1, 0.5, 2, 9], [0, 1, 3], [0, 10, 0], right=np.nan))
    array([ 0.,  5.,  5., nan])
    """
    x, xp, fp = promote([x, xp, fp], dtypes.FLOAT)
    _require_vector(xp, "xp")
    require_type(fp, xp.type, f"fp has the type of xp, {xp.type}, and not {{}}")
    if (count := known_sizes(xp)[0]) == 0:
        refuse("there must be at least one point to interpolate from")
    last = symbolic.public(count - 1, as_node)
    upper = call("minimum", call("maximum", SearchSorted(True)(xp, x), 1), last)
    lower = call("maximum", upper - 1, 0)
    x0, x1, f0, f1 = (Gather(1)(table, end) for table in (xp, fp) for end in (lower, upper))

    # A line from the point that `x` is at, if any, is exact there. Only the last can be `x1`.
    slope, at_end = (f1 - f0) / (x1 - x0), x == x1
    origin, base = where(at_end, x1, x0), where(at_end, f1, f0)
    line = slope * (x - origin) + base
    # An infinity at one end makes that NaN, where the other end may still give an answer.
    is_level = (x == origin) | ((f0 == f1) & ~call("isnan", x))
    inside = where(call("isnan", line), where(is_level, base, slope * (x - x1) + f1), line)
    inside = where(x > xp[-1], f1 if right is None else right, inside)
    return where(x < xp[0], f0 if left is None else left, inside)
