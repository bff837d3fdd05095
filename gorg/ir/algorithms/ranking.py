"""Sorting and selection by a backend's routines, which know floats, i32 and i64."""

from __future__ import annotations

from collections.abc import Callable

from gorg.ir import routines
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Tensor
from gorg.types import dtypes
from gorg.types.dtypes import I32, I64, DType
from gorg.types.sizes import Size

# Rows that are known to be this short are sorted by comparing all pairs, which fuses.
_SHORT = 4


def is_available(builder: Builder, x: Tensor) -> bool:
    length = x.shape[-1]
    is_short = isinstance(length, int) and length <= _SHORT
    return builder.has_routines and x.dtype not in dtypes.COMPLEX and not is_short


def positions(builder: Builder, keys: Tensor, count: Size, ranks: Tensor | None = None) -> Tensor:
    """The first `count` of a stable argsort of integers. With `ranks`, just those are right."""
    result = Tensor.new(I64, (*keys.shape[:-1], count))
    _call(builder, "argsort", _mapped(builder, keys, _widened), ranks, result, count)
    return result


def values(builder: Builder, x: Tensor, *, descending: bool, ranks: Tensor | None = None) -> Tensor:
    """A stable sort. With `ranks`, a partition at each of those."""
    keys = _mapped(builder, x, lambda value: _widened(_turned(value, descending)))
    result = Tensor.new(keys.dtype, x.shape)
    _call(builder, "sort", keys, ranks, result)
    return _mapped(builder, result, lambda key: _turned(_narrowed(key, x.dtype), descending))


def _call(
    builder: Builder, name: str, keys: Tensor, ranks: Tensor | None, result: Tensor, *more: Size
) -> None:
    wanted = (result.shape[-1], 0) if ranks is None else (0, ranks.shape[0])
    numbers = routines.count_of(keys, 1), keys.shape[-1], *wanted, *more
    builder.routine(name, numbers, [keys, ranks or Tensor.new(I64, (0,))], [result])


def _mapped(builder: Builder, x: Tensor, function: Callable[[Expr], Expr]) -> Tensor:
    return builder.map(x.shape, lambda index: function(x.at(index)))


def _turned(x: Expr, descending: bool) -> Expr:
    """Its own inverse."""
    if not descending:
        return x
    return -x if x.dtype in dtypes.FLOAT else ~x


def _widened(x: Expr) -> Expr:
    signed = I64 if x.dtype.itemsize == 8 else I32
    if x.dtype in (dtypes.U32, dtypes.U64):
        return x.bitcast(signed) ^ dtypes.limits(signed)[0]
    return x if x.dtype in dtypes.FLOAT else x.cast(signed)


def _narrowed(key: Expr, dtype: DType) -> Expr:
    if dtype in (dtypes.U32, dtypes.U64):
        return (key ^ dtypes.limits(key.dtype)[0]).bitcast(dtype)
    return key.cast(dtype)
