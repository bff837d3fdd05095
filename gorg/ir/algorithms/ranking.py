"""Sorting and selection by a backend's routines, which know only rows of signed integers."""

from __future__ import annotations

import numpy as np

from gorg.ir import routines
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, select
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
    """The first `count` of a stable argsort. With `ranks`, of one that is right just at those."""
    signed = builder.map(keys.shape, lambda index: _encoded(keys.at(index)))
    result = Tensor.new(I64, (*keys.shape[:-1], count))
    _call(builder, "argsort", signed, count, ranks, count, result)
    return result


def values(builder: Builder, x: Tensor, *, descending: bool, ranks: Tensor | None = None) -> Tensor:
    """A stable sort. With `ranks`, a partition at each of those."""
    keys = builder.map(x.shape, lambda index: _encoded(_turned(x.at(index), descending)))
    result = Tensor.new(keys.dtype, x.shape)
    _call(builder, "sort", keys, x.shape[-1], ranks, 2 * _nans_of_a_sign(x.dtype), result)
    return builder.map(x.shape, lambda i: _turned(_decoded(result.at(i), x.dtype), descending))


def _call(
    builder: Builder,
    name: str,
    keys: Tensor,
    leading: Size,
    ranks: Tensor | None,
    last: Size,
    result: Tensor,
) -> None:
    wanted = (leading, 0) if ranks is None else (0, ranks.shape[0])
    numbers = routines.count_of(keys, 1), keys.shape[-1], *wanted, last
    builder.routine(name, numbers, [keys, ranks or Tensor.new(I64, (0,))], [result])


def _turned(x: Expr, descending: bool) -> Expr:
    """Its own inverse."""
    if not descending:
        return x
    return -x if x.dtype in dtypes.FLOAT else ~x


def _signed(dtype: DType) -> DType:
    return I64 if dtype.itemsize == 8 else I32


def _nans_of_a_sign(dtype: DType) -> int:
    return 2 ** int(np.finfo(dtype).nmant) - 1 if dtype in dtypes.FLOAT else 0


def _mirrored(bits: Expr) -> Expr:
    """Between the bits of a float, and an integer that is ordered as that is."""
    return select(bits < 0, bits ^ dtypes.limits(bits.dtype)[1], bits)


def _encoded(x: Expr) -> Expr:
    """A key that loses no bit. The NaNs that are negative wrap around to join the others."""
    signed = _signed(x.dtype)
    if x.dtype in dtypes.FLOAT:
        return _mirrored(x.bitcast(signed)) - _nans_of_a_sign(x.dtype)
    if x.dtype in (dtypes.U32, dtypes.U64):
        return x.bitcast(signed) ^ dtypes.limits(signed)[0]
    return x.cast(signed)


def _decoded(key: Expr, dtype: DType) -> Expr:
    if dtype in dtypes.FLOAT:
        return _mirrored(key + _nans_of_a_sign(dtype)).bitcast(dtype)
    if dtype in (dtypes.U32, dtypes.U64):
        return (key ^ dtypes.limits(key.dtype)[0]).bitcast(dtype)
    return key.cast(dtype)
