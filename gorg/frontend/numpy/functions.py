"""NumPy's functions that dispatch on nodes, by their names within `numpy`."""

from __future__ import annotations

import math
from collections import ChainMap, UserDict
from functools import partial, wraps
from typing import Any

import numpy as np

from gorg.frontend.numpy import (
    Row,
    calculus,
    creation,
    elementwise,
    grids,
    histograms,
    layout,
    masked,
    quantiles,
    reductions,
    selection,
    sets,
    then,
)
from gorg.frontend.numpy.elementwise import filled
from gorg.frontend.numpy.layout import at_least, joined, ravel
from gorg.frontend.scipy import special
from gorg.graph import hooks
from gorg.graph.node import Node, as_node, concrete_dtype, holds_nodes, refuse
from gorg.ops import namespace as xp
from gorg.ops.elementwise.casting import weak_type
from gorg.ops.products.matmul import dot
from gorg.ops.reductions.reduce import deviation
from gorg.ops.sorting.selection import Argpartition, Partition


class _Algebra(UserDict[str, Row]):
    """The rows of `algebra.py`, which is imported when one is sought."""

    def __init__(self) -> None:
        pass

    @property
    def data(self) -> Any:  # type: ignore[override]
        return hooks.algebra.FUNCTIONS


def _skipping_nan(identity: int, row: Row) -> Row:
    """The row, of an operand that has `identity` in place of each NaN."""
    return wraps(row)(lambda a, **options: row(filled(a, identity), **options))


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
_COMMON: dict[str, Row] = {
    # Those whose options gorg's own have, under the same names.
    **{name: getattr(xp, name) for name in [
        "argmax", "argmin", "astype", "broadcast_to", "count_nonzero", "cumulative_prod",
        "cumulative_sum", "diag", "diff", "einsum", "expand_dims", "flip", "matrix_transpose",
        "moveaxis", "pad", "reshape", "roll", "searchsorted", "squeeze", "take",
        "take_along_axis", "tensordot", "tile", "unstack",
    ]},
    "repeat": layout.repeat,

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

    # Making arrays. NumPy dispatches most only on `like=`, but the Python front end on any operand.
    "arange": xp.arange,
    "array": creation.array,
    "asanyarray": creation.asarray,
    "asarray": creation.asarray,
    "asarray_chkfinite": creation.finite_array,
    "ascontiguousarray": lambda a, dtype=None: creation.array(a, dtype, ndmin=1),
    "asfortranarray": lambda a, dtype=None: creation.array(a, dtype, ndmin=1),
    "copy": lambda a, order=None: creation.array(a, order=order),
    "empty": partial(creation.blank, xp.zeros),
    "empty_like": partial(creation.like, xp.zeros),
    "eye": creation.eye,
    "fromiter": creation.fromiter,
    "full": creation.full,
    "full_like": creation.full_like,
    "geomspace": creation.geomspace,
    "identity": lambda n, dtype=None: xp.eye(n, dtype=dtype),
    "linspace": creation.linspace,
    "logspace": creation.logspace,
    "meshgrid": creation.meshgrid,
    "ndarray": lambda shape, dtype=None, *, order=None: (
        creation.blank(xp.zeros, shape, dtype, order)),
    "ones": partial(creation.blank, xp.ones),
    "ones_like": partial(creation.like, xp.ones),
    "tri": creation.tri,
    "tril": partial(creation.triangle, False),
    "triu": partial(creation.triangle, True),
    "vander": creation.vander,
    "zeros": partial(creation.blank, xp.zeros),
    "zeros_like": partial(creation.like, xp.zeros),

    # Windows.
    "bartlett": partial(creation.window, lambda t: 1 - abs(t)),
    "blackman": partial(creation.window, partial(creation.cosines, (0.42, 0.5, 0.08))),
    "hamming": partial(creation.window, partial(creation.cosines, (0.54, 0.46))),
    "hanning": partial(creation.window, partial(creation.cosines, (0.5, 0.5))),

    # Indices.
    "diag_indices": lambda n, ndim=2: (xp.arange(n),) * ndim,
    "fromfunction": grids.fromfunction,
    "indices": grids.indices,
    "ravel_multi_index": layout.ravel_multi_index,
    "tril_indices": partial(grids.triangle_indices, False),
    "triu_indices": partial(grids.triangle_indices, True),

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
    "dsplit": lambda ary, cuts: layout.split(ary, cuts, 2),
    "dstack": lambda tup: xp.concat([at_least(3, x) for x in tup], axis=2),
    "fliplr": lambda m: xp.flip(m, 1),
    "flipud": lambda m: xp.flip(m, 0),
    "hsplit": lambda ary, cuts: layout.split(ary, cuts, min(as_node(ary).ndim - 1, 1)),
    "hstack": layout.hstack,
    "insert": layout.insert,
    "ix_": layout.ix_,
    "lib.stride_tricks.sliding_window_view": layout.windows,
    "ravel": ravel,
    "resize": layout.resize,
    "rollaxis": layout.rollaxis,
    "rot90": layout.rot90,
    "split": layout.split,
    "stack": lambda arrays, axis=0, dtype=None: joined(xp.stack, arrays, axis, dtype),
    "swapaxes": layout.swapaxes,
    "transpose": xp.permute_dims,
    "vsplit": lambda ary, cuts: layout.split(ary, cuts),
    "vstack": lambda tup, dtype=None: joined(xp.concat, [at_least(2, x) for x in tup], 0, dtype),

    # Elementwise.
    "allclose": then(xp.all, elementwise.isclose),
    "array_equal": elementwise.array_equal,
    "array_equiv": elementwise.array_equiv,
    "angle": elementwise.angle,
    "around": elementwise.around,
    "choose": elementwise.choose,
    "clip": elementwise.clip,
    "fix": xp.trunc,
    "imag": lambda val: val.imag,
    "isclose": elementwise.isclose,
    "iscomplex": lambda x: xp.imag(x) != 0,
    "isin": sets.isin,
    "isneginf": partial(elementwise.is_infinity, -1),
    "isposinf": partial(elementwise.is_infinity, 1),
    "isreal": lambda x: xp.imag(x) == 0,
    "nan_to_num": elementwise.nan_to_num,
    "piecewise": elementwise.piecewise,
    "polyadd": partial(elementwise.polynomial_sum, xp.add),
    "polyder": elementwise.polyder,
    "polyint": elementwise.polyint,
    "polysub": partial(elementwise.polynomial_sum, xp.subtract),
    "polyval": elementwise.polyval,
    "real": lambda val: val.real,
    "round": elementwise.around,
    "select": elementwise.select,
    "sinc": special.sinc,
    "where": elementwise.where,

    # Reductions and statistics.
    "all": partial(masked.truth, xp.all, 1),
    "amax": partial(masked.extreme, "max"),
    "amin": partial(masked.extreme, "min"),
    "any": partial(masked.truth, xp.any, 0),
    "average": reductions.average,
    "corrcoef": reductions.corrcoef,
    "cov": reductions.cov,
    "cumprod": partial(reductions.accumulated, xp.cumulative_prod),
    "cumsum": partial(reductions.accumulated, xp.cumulative_sum),
    "digitize": histograms.digitize,
    "histogram": histograms.histogram,
    "histogram2d": histograms.histogram2d,
    "histogram_bin_edges": histograms.bin_edges,
    "histogramdd": histograms.histogramdd,
    "max": partial(masked.extreme, "max"),
    "mean": reductions.mean,
    "median": partial(quantiles.median, False),
    "min": partial(masked.extreme, "min"),
    "nanargmax": partial(reductions.nan_position, xp.argmax, -math.inf),
    "nanargmin": partial(reductions.nan_position, xp.argmin, math.inf),
    "nancumprod": _skipping_nan(1, partial(reductions.accumulated, xp.cumulative_prod)),
    "nancumsum": _skipping_nan(0, partial(reductions.accumulated, xp.cumulative_sum)),
    "nanmax": partial(masked.nan_extreme, "max"),
    "nanmean": reductions.nanmean,
    "nanmedian": partial(quantiles.median, True),
    "nanmin": partial(masked.nan_extreme, "min"),
    "nanpercentile": partial(quantiles.percentile, True),
    "nanprod": _skipping_nan(1, masked.prod),
    "nanquantile": partial(quantiles.quantile, True),
    "nanstd": then(deviation, reductions.nanvar),
    "nansum": _skipping_nan(0, masked.sum),
    "nanvar": reductions.nanvar,
    "percentile": partial(quantiles.percentile, False),
    "prod": masked.prod,
    "ptp": lambda a, axis=None, keepdims=False: (
        xp.max(a, axis, keepdims=keepdims) - xp.min(a, axis, keepdims=keepdims)),
    "quantile": partial(quantiles.quantile, False),
    "std": partial(reductions.with_ddof, True),
    "sum": masked.sum,
    "var": partial(reductions.with_ddof, False),

    # Calculus, order and search.
    "argpartition": partial(sets.partitioned, Argpartition()),
    "argsort": partial(reductions.sorting, xp.argsort),
    "convolve": lambda a, v, mode="full": calculus.convolution(a, v, mode, correlates=False),
    "correlate": lambda a, v, mode="valid": calculus.convolution(a, v, mode, correlates=True),
    "ediff1d": lambda ary: xp.diff(ravel(ary)),
    "gradient": calculus.gradient,
    "interp": calculus.interp,
    "lexsort": sets.lexsort,
    "partition": partial(sets.partitioned, Partition()),
    "sort": partial(reductions.sorting, xp.sort),
    "trapezoid": calculus.trapezoid,
    "unravel_index": layout.unravel_index,
    "unwrap": calculus.unwrap,

    # Sizes from data.
    **{name: getattr(xp, name) for name in [
        "nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    ]},
    "argwhere": selection.argwhere,
    "bincount": selection.bincount,
    "compress": selection.compress,
    "extract": selection.extract,
    "flatnonzero": selection.flatnonzero,
    "intersect1d": sets.intersect1d,
    "setdiff1d": sets.setdiff1d,
    "setxor1d": sets.setxor1d,
    "union1d": lambda ar1, ar2: selection.unique(xp.concat([ar1, ar2], axis=None)),
    "unique": selection.unique,

    # Products.
    "dot": dot,
    "trace": lambda a, offset=0, axis1=0, axis2=1, dtype=None: (
        layout.diagonal(a, offset, axis1, axis2).sum(-1, dtype=dtype)),
    "vdot": lambda a, b: xp.vecdot(ravel(a), ravel(b)),
}
# fmt: on

FUNCTIONS = ChainMap(_COMMON, _Algebra())
