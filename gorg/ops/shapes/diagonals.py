"""The diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, refuse, splat
from gorg.ops.base import as_int, check_device
from gorg.ops.creation.arrays import iota, positions_along
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import where
from gorg.ops.indexing.gathering import gather
from gorg.ops.indexing.positions import grid
from gorg.ops.indexing.slicing import Unslice
from gorg.ops.shapes.extents import template
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size


def _offset(k: Any) -> int:
    return as_int(k, "the number of a diagonal")


def _is_on(rows: Size, columns: Size, k: int) -> Node:
    mask: Node = iota(rows)[:, None] + k == iota(columns)[None, :]
    return mask


def eye(
    n_rows: Any, n_cols: Any = None, k: int = 0, dtype: Any = None, *, device: None = None
) -> Node:
    """`f64[n, m]`: ones on the diagonal that is `k` above the main one. Sizes may be symbolic.

    >>> gorg.evaluate(gorg.eye(2, 3, k=1))
    array([[0., 1., 0.],
           [0., 0., 1.]])
    """
    check_device(device)
    n_cols = n_rows if n_cols is None else n_cols
    blank = template((n_rows, n_cols))
    rows, columns = known_sizes(blank)
    is_on = _is_on(rows, columns, _offset(k))
    if blank.op:  # It checks the sizes that are data.
        is_on = After()(is_on, blank)
    return astype(is_on, dtypes.F64 if dtype is None else dtype)


def diagonal(x: Any, offset: int = 0) -> Node:
    """`a[..s, n, m] -> a[..s, min(n, m)]`: the diagonal that is `offset` above the main one."""
    x = as_node(x)
    k = _offset(offset)
    rows, columns = last_sizes(x, 2)
    length = sizes.maximum(sizes.minimum(rows - max(-k, 0), columns - max(k, 0)), 0)
    *batch, line = grid((*known_sizes(x)[:-2], length))
    return gather(x, *batch, line + max(-k, 0), line + max(k, 0))


def diag(x: Any, k: int = 0) -> Node:
    """`a[n] -> a[n, n]`, the matrix with `x` on its diagonal `k`; or, of a matrix, that diagonal.

    >>> gorg.evaluate(gorg.diag([1, 2]))
    array([[1, 0],
           [0, 2]])
    """
    x = as_node(x)
    k = _offset(k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        refuse(f"the operand is a vector or a matrix, not {x.type}")
    side = known_sizes(x)[0] + abs(k)
    by_column = Unslice(-1, 1)(x, splat((max(k, 0), side))) if k else x
    return where(_is_on(side, side, k), by_column, splat((), x.dtype))


def _above(x: Node, k: Any) -> Node:
    """How far each element is above the diagonal `k`."""
    last_sizes(x, 2)  # It refuses what is not a matrix.
    height: Node = positions_along(x, -1) - positions_along(x, -2)
    return height - (k if symbolic.is_size(k) else _offset(k))


def tril(x: Any, k: int = 0) -> Node:
    """`a[..s, n, m] -> a[..s, n, m]`: `x` with zeros above the diagonal `k`, which may be a size.

    >>> gorg.evaluate(gorg.tril([[1, 2], [3, 4]]))
    array([[1, 0],
           [3, 4]])
    """
    x = as_node(x)
    return where(_above(x, k) <= 0, x, splat((), x.dtype))


def triu(x: Any, k: int = 0) -> Node:
    """`a[..s, n, m] -> a[..s, n, m]`: `x` with zeros below the diagonal `k`, as in `tril`."""
    x = as_node(x)
    return where(_above(x, k) >= 0, x, splat((), x.dtype))
