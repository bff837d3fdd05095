"""NumPy's functions that dispatch on nodes, by their names within `numpy`."""

from __future__ import annotations

import math
from functools import partial, reduce, wraps
from typing import Any

import numpy as np

from gorg import linalg
from gorg.frontend.numpy import (
    Row,
    calculus,
    creation,
    elementwise,
    layout,
    matrices,
    reductions,
    selection,
)
from gorg.frontend.numpy.elementwise import filled
from gorg.frontend.numpy.layout import at_least, joined, ravel
from gorg.frontend.scipy import special
from gorg.graph.node import Node, as_node, concrete_dtype, holds_nodes, refuse
from gorg.ops import namespace as xp
from gorg.ops.elementwise.casting import promote_arrays, weak_type
from gorg.ops.products.matmul import dot
from gorg.ops.reductions.reduce import deviation


def _then(finish: Row, row: Row) -> Row:
    """`finish` of the row's result. It takes the row's options."""
    return wraps(row)(lambda *args, **options: finish(row(*args, **options)))


def _known(x: Any) -> Any:
    """What stands for a node or a size in a question about NumPy's own rules for dtypes."""
    weak = weak_type(x)
    if weak:
        return weak.value()
    if isinstance(x, Node) and concrete_dtype(x) is None:
        refuse(f"the dtype of {x} is not known yet; its .dtype will do as an argument")
    return as_node(x).dtype if holds_nodes(x) else x


def _is_complex(x: Any) -> bool:
    return xp.isdtype(as_node(x).dtype, "complex floating")


def _dummy(x: Node) -> np.ndarray:
    """For a function that looks only at sizes, which must be numbers."""
    return np.broadcast_to(0, tuple(map(int, x.shape)))


# fmt: off
FUNCTIONS: dict[str, Row] = {
    # Those whose options gorg's own have, under the same names.
    **{name: getattr(xp, name) for name in [
        "all", "any", "argmax", "argmin", "astype", "broadcast_to", "count_nonzero",
        "cumulative_prod", "cumulative_sum", "diag", "diff", "einsum", "empty", "expand_dims",
        "flip", "full", "matrix_transpose", "max", "min", "moveaxis", "ones",
        "pad", "prod", "repeat", "reshape", "roll", "searchsorted", "squeeze", "sum",
        "take", "take_along_axis", "tensordot", "tile", "tril", "triu", "unstack", "zeros",
    ]},
    **{f"linalg.{name}": getattr(linalg, name) for name in [
        "det", "diagonal", "outer", "slogdet", "trace", "vector_norm",
    ]},
    **{f"linalg.{name}": getattr(xp, name) for name in [
        "matmul", "matrix_transpose", "tensordot", "vecdot",
    ]},

    # Sizes and dtypes.
    "can_cast": lambda from_, to, casting="safe": np.can_cast(_known(from_), to, casting),
    "diag_indices_from": lambda arr: np.diag_indices_from(_dummy(arr)),
    "iscomplexobj": _is_complex,
    "isrealobj": lambda x: not _is_complex(x),
    "ndim": lambda a: as_node(a).ndim,
    "result_type": lambda *given: np.result_type(*map(_known, given)),
    "shape": lambda a: as_node(a).shape,
    "size": layout.size,
    "tril_indices_from": lambda arr, k=0: np.tril_indices_from(_dummy(arr), k),
    "triu_indices_from": lambda arr, k=0: np.triu_indices_from(_dummy(arr), k),

    # Making arrays. Most of these dispatch only on `like=`.
    "arange": xp.arange,
    "array": creation.array,
    "asarray": lambda a, dtype=None, copy=None: xp.asarray(a, dtype),
    "copy": lambda a: as_node(a),
    "empty_like": partial(creation.like, xp.zeros),
    "eye": lambda N, M=None, k=0, dtype=None: xp.eye(N, M, k=k, dtype=dtype),
    "full_like": creation.full_like,
    "geomspace": creation.geomspace,
    "linspace": creation.linspace,
    "logspace": creation.logspace,
    "meshgrid": creation.meshgrid,
    "ones_like": partial(creation.like, xp.ones),
    "vander": creation.vander,
    "zeros_like": partial(creation.like, xp.zeros),

    # Joining, splitting and rearranging.
    "append": lambda arr, values, axis=None: xp.concat([arr, values], axis=axis),
    "array_split": layout.array_split,
    **{f"atleast_{rank}d": partial(layout.each_at_least, rank) for rank in (1, 2, 3)},
    "block": layout.block,
    "broadcast_arrays": lambda *args: tuple(xp.broadcast_arrays(*args)),
    "column_stack": layout.column_stack,
    "concatenate": lambda arrays, axis=0, *, dtype=None: joined(xp.concat, arrays, axis, dtype),
    "delete": layout.delete,
    "diagflat": lambda v, k=0: xp.diag(ravel(v), k),
    "diagonal": layout.diagonal,
    "dstack": lambda tup: xp.concat([at_least(3, x) for x in tup], axis=2),
    "fliplr": lambda m: xp.flip(m, 1),
    "flipud": lambda m: xp.flip(m, 0),
    "hsplit": lambda ary, cuts: layout.split(ary, cuts, min(as_node(ary).ndim - 1, 1)),
    "hstack": layout.hstack,
    "insert": layout.insert,
    "ix_": layout.ix_,
    "lib.stride_tricks.sliding_window_view": layout.windows,
    "ravel": ravel,
    "rot90": layout.rot90,
    "split": layout.split,
    "stack": lambda arrays, axis=0, dtype=None: joined(xp.stack, arrays, axis, dtype),
    "swapaxes": layout.swapaxes,
    "transpose": xp.permute_dims,
    "vsplit": lambda ary, cuts: layout.split(ary, cuts),
    "vstack": lambda tup, dtype=None: joined(xp.concat, [at_least(2, x) for x in tup], 0, dtype),

    # Elementwise.
    "allclose": _then(xp.all, elementwise.isclose),
    "array_equal": lambda a1, a2: (
        np.shape(a1) == np.shape(a2) and xp.all(as_node(a1) == as_node(a2))),
    "angle": elementwise.angle,
    "around": elementwise.around,
    "clip": elementwise.clip,
    "fix": xp.trunc,
    "imag": lambda val: val.imag,
    "isclose": elementwise.isclose,
    "iscomplex": lambda x: xp.imag(x) != 0,
    "isin": lambda element, tests: xp.any(as_node(element)[..., None] == ravel(tests), -1),
    "isneginf": partial(elementwise.is_infinity, -1),
    "isposinf": partial(elementwise.is_infinity, 1),
    "isreal": lambda x: xp.imag(x) == 0,
    "nan_to_num": elementwise.nan_to_num,
    "polyder": elementwise.polyder,
    "polyval": elementwise.polyval,
    "real": lambda val: val.real,
    "round": elementwise.around,
    "select": elementwise.select,
    "sinc": special.sinc,
    "where": elementwise.where,

    # Reductions and statistics.
    "amax": xp.max,
    "amin": xp.min,
    "average": reductions.average,
    "corrcoef": reductions.corrcoef,
    "cov": reductions.cov,
    "cumprod": partial(reductions.accumulated, xp.cumulative_prod),
    "cumsum": partial(reductions.accumulated, xp.cumulative_sum),
    "mean": reductions.mean,
    "median": reductions.median,
    "nancumsum": lambda a, axis=None, dtype=None: (
        reductions.accumulated(xp.cumulative_sum, filled(a, 0), axis, dtype)),
    "nanmax": partial(reductions.nan_extreme, xp.max, -math.inf),
    "nanmean": reductions.nanmean,
    "nanmin": partial(reductions.nan_extreme, xp.min, math.inf),
    "nanprod": lambda a, axis=None, keepdims=False: filled(a, 1).prod(axis, keepdims=keepdims),
    "nanstd": _then(deviation, reductions.nanvar),
    "nansum": lambda a, axis=None, keepdims=False: filled(a, 0).sum(axis, keepdims=keepdims),
    "nanvar": reductions.nanvar,
    "percentile": reductions.percentile,
    "ptp": lambda a, axis=None, keepdims=False: (
        xp.max(a, axis, keepdims=keepdims) - xp.min(a, axis, keepdims=keepdims)),
    "quantile": reductions.quantile,
    "std": partial(reductions.with_ddof, xp.std),
    "var": partial(reductions.with_ddof, xp.var),

    # Calculus, order and search.
    "argsort": partial(reductions.sorting, xp.argsort),
    "convolve": lambda a, v, mode="full": calculus.convolution(a, v, mode, correlates=False),
    "correlate": lambda a, v, mode="valid": calculus.convolution(a, v, mode, correlates=True),
    "ediff1d": lambda ary: xp.diff(ravel(ary)),
    "gradient": calculus.gradient,
    "interp": calculus.interp,
    "sort": partial(reductions.sorting, xp.sort),
    "trapezoid": calculus.trapezoid,
    "unravel_index": layout.unravel_index,

    # Sizes from data.
    **{name: getattr(xp, name) for name in [
        "nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    ]},
    "argwhere": selection.argwhere,
    "bincount": selection.bincount,
    "compress": selection.compress,
    "extract": selection.extract,
    "flatnonzero": selection.flatnonzero,
    "unique": selection.unique,

    # Products.
    "cross": matrices.cross,
    "dot": dot,
    "inner": matrices.inner,
    "kron": matrices.kron,
    "linalg.cholesky": matrices.cholesky,
    "linalg.cross": matrices.cross,
    "linalg.inv": matrices.inv,
    "linalg.matrix_norm": lambda x, keepdims=False, ord="fro": (
        matrices.norm(x, ord, (-2, -1), keepdims)),
    "linalg.matrix_power": matrices.matrix_power,
    "linalg.multi_dot": lambda arrays: reduce(xp.matmul, promote_arrays(arrays)),
    "linalg.norm": matrices.norm,
    "linalg.solve": matrices.solve,
    "outer": lambda a, b: linalg.outer(ravel(a), ravel(b)),
    "trace": lambda a, offset=0, axis1=0, axis2=1, dtype=None: (
        layout.diagonal(a, offset, axis1, axis2).sum(-1, dtype=dtype)),
    "vdot": lambda a, b: xp.vecdot(ravel(a), ravel(b)),
}
# fmt: on
