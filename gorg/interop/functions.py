"""NumPy's functions that dispatch on nodes, by their names within `numpy`.

A row gets what NumPy requires by position, and those options that it lists by name.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gorg
from gorg.errors import BadValueError
from gorg.graph.node import Node, as_node, concrete_dtype, holds_nodes, refuse
from gorg.interop import calculus, layout, linalg, numerical, special
from gorg.interop.layout import at_least, joined, on_axis, ravel
from gorg.interop.numerical import correction_of, filled, quantile
from gorg.ops.base import all_from_end
from gorg.ops.contraction import dot
from gorg.ops.reductions import deviation

Row = Callable[..., Any]


def _as(a: Any, dtype: Any) -> Node:
    return as_node(a) if dtype is None else gorg.astype(a, dtype)


def _where(condition: Any, x: Any = None, y: Any = None) -> Node:
    if x is None or y is None:
        refuse("the shape of the positions would depend on the data; write np.where(mask, x, y)")
    return gorg.where(condition, x, y)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Node:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        refuse("give a_min and a_max, or min and max", BadValueError)
    return gorg.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _spread(function: Row) -> Row:
    def row(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        correction: Any = None,
    ) -> Any:
        lost = correction_of(ddof, correction)
        return function(_as(a, dtype), axis, correction=lost, keepdims=keepdims)

    return row


def _like(a: Any, value: Any, dtype: Any = None, shape: Any = None) -> Node:
    x = as_node(a)
    return gorg.full(
        x.shape if shape is None else shape, value, x.dtype if dtype is None else dtype
    )


def _zeros_like(a: Any, dtype: Any = None, shape: Any = None) -> Node:
    return gorg.zeros_like(a if shape is None else _like(a, False, None, shape), dtype)


def _ones_like(a: Any, dtype: Any = None, shape: Any = None) -> Node:
    return gorg.ones_like(a if shape is None else _like(a, False, None, shape), dtype)


def _array(object: Any, dtype: Any = None, copy: Any = None, ndmin: int = 0) -> Node:
    x = gorg.asarray(object, dtype)
    return gorg.expand_dims(x, range(ndmin - x.ndim)) if ndmin else x


def _sorter(function: Row) -> Row:
    """Every `kind` of sort allows a stable one."""

    def row(a: Any, axis: int | None = -1, kind: Any = None, stable: Any = None) -> Any:
        x, axis = on_axis(a, axis)
        return function(x, axis=axis)

    return row


def _size(a: Any, axis: Any = None) -> Any:
    x = as_node(a)
    return x.size if axis is None else math.prod(x.shape[k] for k in all_from_end(x, axis))


def _known(x: Any) -> Any:
    """What stands for a node or a size in a question about NumPy's own rules for dtypes."""
    if isinstance(x, Node) and concrete_dtype(x) is None:
        refuse(f"the dtype of {x} is not known yet; its .dtype will do as an argument")
    return x.dtype if isinstance(x, Node) else 0 if holds_nodes(x) else x


def _model(x: Node) -> np.ndarray:
    """For a function that looks only at sizes, which must be numbers."""
    return np.broadcast_to(0, tuple(map(int, x.shape)))


def _meshgrid(*xi: Any, copy: Any = True, sparse: bool = False, indexing: str = "xy") -> Any:
    grids = gorg.meshgrid(*xi, indexing=indexing)
    if not sparse:
        return tuple(grids)
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and xi[1:] else range(len(xi))
    others = ([k for k in range(len(xi)) if k != axis] for axis in axes)
    return tuple(map(gorg.expand_dims, map(ravel, xi), others))


# fmt: off
FUNCTIONS: dict[str, Row] = {
    # Those whose options gorg's own have, under the same names.
    **{name: getattr(gorg, name) for name in [
        "all", "any", "argmax", "argmin", "astype", "broadcast_to", "count_nonzero",
        "cumulative_prod", "cumulative_sum", "diag", "diff", "einsum", "empty", "expand_dims",
        "flip", "full", "imag", "interp", "matrix_transpose", "max", "min", "moveaxis", "ones",
        "pad", "prod", "real", "repeat", "reshape", "roll", "searchsorted", "squeeze", "sum",
        "take", "take_along_axis", "tensordot", "tile", "tril", "triu", "unstack", "zeros",
    ]},
    **{f"linalg.{name}": getattr(gorg.linalg, name) for name in [
        "det", "diagonal", "outer", "slogdet", "trace", "vector_norm",
    ]},
    **{f"linalg.{name}": getattr(gorg, name) for name in [
        "matmul", "matrix_transpose", "tensordot", "vecdot",
    ]},

    # Sizes and dtypes.
    "can_cast": lambda from_, to, casting="safe": np.can_cast(_known(from_), to, casting),
    "diag_indices_from": lambda arr: np.diag_indices_from(_model(arr)),
    "iscomplexobj": lambda x: False,
    "isrealobj": lambda x: True,
    "ndim": lambda a: as_node(a).ndim,
    "result_type": lambda *given: np.result_type(*map(_known, given)),
    "shape": lambda a: as_node(a).shape,
    "size": _size,
    "tril_indices_from": lambda arr, k=0: np.tril_indices_from(_model(arr), k),
    "triu_indices_from": lambda arr, k=0: np.triu_indices_from(_model(arr), k),

    # Making arrays. Most of these dispatch only on `like=`.
    "arange": gorg.arange,
    "array": _array,
    "asarray": lambda a, dtype=None, copy=None: gorg.asarray(a, dtype),
    "copy": lambda a: as_node(a),
    "empty_like": _zeros_like,
    "eye": lambda N, M=None, k=0, dtype=None: gorg.eye(N, M, k=k, dtype=dtype),
    "full_like": _like,
    "geomspace": numerical.geomspace,
    "linspace": numerical.linspace,
    "logspace": numerical.logspace,
    "meshgrid": _meshgrid,
    "ones_like": _ones_like,
    "vander": numerical.vander,
    "zeros_like": _zeros_like,

    # Joining, splitting and rearranging.
    "append": lambda arr, values, axis=None: gorg.concat([arr, values], axis=axis),
    "array_split": layout.array_split,
    **{f"atleast_{rank}d": layout.each_at_least(rank) for rank in (1, 2, 3)},
    "block": layout.block,
    "broadcast_arrays": lambda *args: tuple(gorg.broadcast_arrays(*args)),
    "column_stack": layout.column_stack,
    "concatenate": lambda arrays, axis=0, *, dtype=None: joined(gorg.concat, arrays, axis, dtype),
    "delete": layout.delete,
    "diagflat": lambda v, k=0: gorg.diag(ravel(v), k),
    "diagonal": layout.diagonal,
    "dstack": lambda tup: gorg.concat([at_least(3, x) for x in tup], axis=2),
    "fliplr": lambda m: gorg.flip(m, 1),
    "flipud": lambda m: gorg.flip(m, 0),
    "hsplit": lambda ary, cuts: layout.split(ary, cuts, min(as_node(ary).ndim - 1, 1)),
    "hstack": layout.hstack,
    "insert": layout.insert,
    "ix_": layout.ix_,
    "lib.stride_tricks.sliding_window_view": layout.windows,
    "ravel": ravel,
    "rot90": layout.rot90,
    "split": layout.split,
    "stack": lambda arrays, axis=0, dtype=None: joined(gorg.stack, arrays, axis, dtype),
    "swapaxes": layout.swapaxes,
    "transpose": gorg.permute_dims,
    "vsplit": lambda ary, cuts: layout.split(ary, cuts),
    "vstack": lambda tup, dtype=None: joined(gorg.concat, [at_least(2, x) for x in tup], 0, dtype),

    # Elementwise.
    "allclose": functools.wraps(numerical.isclose)(
        lambda *args, **options: gorg.all(numerical.isclose(*args, **options))),
    "array_equal": lambda a1, a2: np.shape(a1) == np.shape(a2) and gorg.all(gorg.equal(a1, a2)),
    "around": numerical.around,
    "clip": _clip,
    "fix": gorg.trunc,
    "isclose": numerical.isclose,
    "isin": lambda element, tests: gorg.any(as_node(element)[..., None] == ravel(tests), -1),
    "isneginf": lambda x: gorg.isinf(x) & (x < 0),
    "isposinf": lambda x: gorg.isinf(x) & (x > 0),
    "nan_to_num": numerical.nan_to_num,
    "polyder": numerical.polyder,
    "polyval": numerical.polyval,
    "round": numerical.around,
    "select": numerical.select,
    "sinc": special.sinc,
    "where": _where,

    # Reductions and statistics.
    "amax": gorg.max,
    "amin": gorg.min,
    "average": numerical.average,
    "corrcoef": numerical.corrcoef,
    "cov": numerical.cov,
    "cumprod": numerical.accumulated(gorg.cumulative_prod),
    "cumsum": numerical.accumulated(gorg.cumulative_sum),
    "mean": lambda a, axis=None, dtype=None, keepdims=False: _as(
        gorg.mean(_as(a, dtype), axis, keepdims=keepdims), dtype),
    "median": lambda a, axis=None, keepdims=False: quantile(a, 0.5, axis, keepdims),
    "nancumsum": numerical.accumulated(gorg.cumulative_sum, 0),
    "nanmax": numerical.nan_extreme(gorg.max, -math.inf),
    "nanmean": lambda a, axis=None, keepdims=False: numerical.nanmean(a, axis, keepdims),
    "nanmin": numerical.nan_extreme(gorg.min, math.inf),
    "nanprod": lambda a, axis=None, keepdims=False: filled(a, 1).prod(axis, keepdims=keepdims),
    "nanstd": functools.wraps(numerical.nanvar)(
        lambda *args, **options: deviation(numerical.nanvar(*args, **options))),
    "nansum": lambda a, axis=None, keepdims=False: filled(a, 0).sum(axis, keepdims=keepdims),
    "nanvar": numerical.nanvar,
    "percentile": lambda a, q, axis=None, keepdims=False: quantile(
        a, as_node(q) / 100 if holds_nodes(q) else np.divide(q, 100), axis, keepdims),
    "ptp": lambda a, axis=None, keepdims=False: (
        gorg.max(a, axis, keepdims=keepdims) - gorg.min(a, axis, keepdims=keepdims)),
    "quantile": quantile,
    "std": _spread(gorg.std),
    "var": _spread(gorg.var),

    # Calculus, order and search.
    "argsort": _sorter(gorg.argsort),
    "convolve": calculus.convolve,
    "correlate": calculus.correlate,
    "ediff1d": lambda ary: gorg.diff(ravel(ary)),
    "gradient": calculus.gradient,
    "sort": _sorter(gorg.sort),
    "trapezoid": calculus.trapezoid,
    "unravel_index": layout.unravel_index,

    # Products.
    "cross": numerical.cross,
    "dot": dot,
    "inner": numerical.inner,
    "kron": numerical.kron,
    "linalg.cholesky": linalg.cholesky,
    "linalg.cross": numerical.cross,
    "linalg.inv": linalg.inv,
    "linalg.matrix_norm": lambda x, keepdims=False, ord="fro": (
        numerical.norm(x, ord, (-2, -1), keepdims)),
    "linalg.matrix_power": linalg.matrix_power,
    "linalg.multi_dot": lambda arrays: functools.reduce(gorg.matmul, arrays),
    "linalg.norm": numerical.norm,
    "linalg.solve": linalg.solve,
    "outer": numerical.outer,
    "trace": lambda a, offset=0, axis1=0, axis2=1, dtype=None: (
        layout.diagonal(a, offset, axis1, axis2).sum(-1, dtype=dtype)),
    "vdot": lambda a, b: ravel(a) @ ravel(b),
}
# fmt: on
