"""The array functions and dtypes of `gorg`, for the layers that cannot import the whole package.

A name in `__all__` is public, as `gorg.name`.
"""

# ruff: noqa: F405

from math import e, inf, nan, pi

from gorg.graph.leaves import constant
from gorg.ops.by_indices import by_indices
from gorg.ops.control.functions import cond, fori_loop, scan, switch, while_loop
from gorg.ops.creation.arrays import (
    asarray,
    empty,
    empty_like,
    from_dlpack,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from gorg.ops.creation.grids import linspace, meshgrid, one_hot
from gorg.ops.creation.sequences import arange
from gorg.ops.effects.checking import check_numerics
from gorg.ops.effects.printing import debug_print
from gorg.ops.effects.state import stop_gradient, with_updates
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj, imag, real
from gorg.ops.elementwise.functions import *  # noqa: F403
from gorg.ops.elementwise.table import clip, where
from gorg.ops.indexing.gathering import dynamic_slice, dynamic_update_slice, take, take_along_axis
from gorg.ops.indexing.masks import nonzero
from gorg.ops.indexing.slicing import concat, stack, unstack
from gorg.ops.products.contraction import tensordot, vecdot
from gorg.ops.products.einsum import einsum
from gorg.ops.products.matmul import matmul
from gorg.ops.reductions.cumulative import cumulative_prod, cumulative_sum, diff
from gorg.ops.reductions.reduce import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from gorg.ops.shapes.broadcasting import broadcast_arrays
from gorg.ops.shapes.diagonals import diag, eye, tril, triu
from gorg.ops.shapes.extents import broadcast_to
from gorg.ops.shapes.layout import (
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
)
from gorg.ops.shapes.padding import pad, roll
from gorg.ops.shapes.repeating import repeat, tile
from gorg.ops.sorting.distinct import unique_all, unique_counts, unique_inverse, unique_values
from gorg.ops.sorting.ordering import argsort, sort, top_k
from gorg.ops.sorting.searching import interp, searchsorted
from gorg.ops.standard import can_cast, finfo, iinfo, isdtype, result_type
from gorg.types import dtypes

bool = dtypes.BOOL
int8 = dtypes.I8
int16 = dtypes.I16
int32 = dtypes.I32
int64 = dtypes.I64
uint8 = dtypes.U8
uint16 = dtypes.U16
uint32 = dtypes.U32
uint64 = dtypes.U64
float16 = dtypes.F16
bfloat16 = dtypes.BF16
float32 = dtypes.F32
float64 = dtypes.F64
complex64 = dtypes.C64
complex128 = dtypes.C128

newaxis = None

# fmt: off
__all__ = [
    "abs", "acos", "acosh", "add", "all", "any", "arange", "argmax", "argmin", "argsort", "asarray",
    "asin", "asinh", "astype", "atan", "atan2", "atanh", "bfloat16", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "bool", "broadcast_arrays", "broadcast_to", "by_indices", "can_cast", "ceil", "check_numerics",
    "clip", "complex64", "complex128", "concat", "cond", "conj", "constant", "copysign", "cos",
    "cosh", "count_nonzero", "cumulative_prod", "cumulative_sum", "debug_print", "diag", "diff",
    "digamma", "divide", "dynamic_slice", "dynamic_update_slice", "e", "einsum", "empty",
    "empty_like", "equal", "erf", "erfc", "exp", "expand_dims", "expm1", "eye", "finfo", "flip",
    "float16", "float32", "float64", "floor", "floor_divide", "fori_loop", "from_dlpack", "full",
    "full_like", "greater", "greater_equal", "hypot", "iinfo", "imag", "inf", "int8", "int16",
    "int32", "int64", "interp", "isdtype", "isfinite", "isinf", "isnan", "less", "less_equal",
    "lgamma", "linspace", "log", "log1p", "log2", "log10", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logsumexp", "matmul", "matrix_transpose", "max",
    "maximum", "mean", "meshgrid", "min", "minimum", "moveaxis", "multiply", "nan", "negative",
    "newaxis", "nextafter", "nonzero", "not_equal", "one_hot", "ones", "ones_like", "pad",
    "permute_dims", "pi", "positive", "pow", "prod", "real", "reciprocal", "remainder", "repeat",
    "reshape", "result_type", "roll", "round", "rsqrt", "scan", "searchsorted", "sigmoid", "sign",
    "signbit", "sin", "sinh", "softplus", "sort", "sqrt", "square", "squeeze", "stack", "std",
    "stop_gradient", "subtract", "sum", "switch", "take", "take_along_axis", "tan", "tanh",
    "tensordot", "tile", "top_k", "tril", "triu", "trunc", "uint8", "uint16", "uint32", "uint64",
    "unique_all", "unique_counts", "unique_inverse", "unique_values", "unstack", "var", "vecdot",
    "where", "while_loop", "with_updates", "xlogy", "zeros", "zeros_like",
]
# fmt: on
