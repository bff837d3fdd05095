"""Whether values are in a sorted table: by a flag for each integer in its range, or by a search."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.sorting.searching import SearchSorted
from gorg.types import dtypes, sizes
from gorg.types.dtypes import I32, I64, U64

# This bounds the flags' memory by a multiple of the queries'.
_FLAGS_PER_QUERY = 8


@saved.op("IsIn")
@attrs.frozen
class IsIn(Primitive):
    """Even if the table is unsorted, nothing outside it is read."""

    title = "isin"
    signature = "a[n] -> a[..s] -> bool[..s]"

    def do(self, table: np.ndarray, queries: np.ndarray) -> Any:
        return np.isin(queries, table)

    def lower(self, builder: Builder, shape: Index, table: Tensor, queries: Tensor) -> Tensor:
        (length,) = table.shape
        if length == 0:
            return builder.map(shape, lambda _: expr.FALSE)
        if table.dtype not in dtypes.INTEGRAL or not shape:
            return _by_search(builder, table, queries)
        has_entries = expr.at_least(length, 1)
        least = builder.map((), lambda _: table.at((0,), has_entries))
        span = builder.map((), lambda _: _above(table.at((length - 1,), has_entries), least))
        most = expr.index_value(_FLAGS_PER_QUERY * sizes.product(shape))
        is_short = expr.index_value(length) < most
        is_dense = builder.map((), lambda _: is_short & (span.at(()) < most.cast(U64)))
        arms = [
            lambda: [_by_search(builder, table, queries)],
            lambda: [_by_flags(builder, table, queries, least, span)],
        ]
        return builder.branch(is_dense, arms)[0]


def _above(x: Expr, least: Tensor) -> Expr:
    """It wraps, so an integer below `least` is further off than any other of its dtype."""
    return x.cast(U64) - least.at(()).cast(U64)


def _by_search(builder: Builder, table: Tensor, queries: Tensor) -> Tensor:
    places = SearchSorted(is_right=False).lower(builder, queries.shape, table, queries)

    def is_found(index: Index) -> Expr:
        place = places.at(index)
        is_inside = place < expr.index_value(table.shape[0])
        return is_inside & table.at((expr.as_index(place),), is_inside).equals(queries.at(index))

    return builder.map(queries.shape, is_found)


def _by_flags(
    builder: Builder, table: Tensor, queries: Tensor, least: Tensor, span: Tensor
) -> Tensor:
    def place(x: Expr) -> tuple[Index, Expr]:
        offset = _above(x, least)
        return (expr.as_index(offset.cast(I64)),), offset <= span.at(())

    def is_found(index: Index) -> Expr:
        position, is_inside = place(queries.at(index))
        return is_inside & (flags.at(position, is_inside) > 0)

    def destination(index: Index) -> tuple[Index, Expr]:
        """Only for the first of equal entries, so that a device can write them all at once."""
        position, is_inside = place(table.at(index))
        has_earlier = expr.at_least(index[0], 1)
        is_repeat = has_earlier & table.at((index[0] - 1,), has_earlier).equals(table.at(index))
        return position, is_inside & ~is_repeat

    count = builder.bind(builder.map((), lambda _: span.at(()).cast(I64) + 1))
    # No CPU has an instruction that gathers bytes.
    zeros = builder.map((count,), lambda _: expr.const(0, I32))
    ones = builder.map(table.shape, lambda _: expr.const(1, I32))
    flags = builder.scatter(zeros, ones, destination, overwrites=True, is_unique=True)
    return builder.map(queries.shape, is_found)
