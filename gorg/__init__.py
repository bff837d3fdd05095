"""gorg: typed expression graphs, differentiated and compiled for CPUs and GPUs."""

from importlib import import_module as _import_module
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gorg import cache as _cache  # noqa: F401  (first, as it notes when the import began)
from gorg import mpi_job as _mpi_job
from gorg import ops, random, tree, types
from gorg.backends.selection import devices
from gorg.compiler.executable import Executable, compile
from gorg.compiler.gradient_check import check_gradients
from gorg.compiler.infer import infer
from gorg.compiler.jacobian import hessian, jacobian
from gorg.compiler.jit import jit
from gorg.compiler.transforms import grad, jvp, value_and_grad, vjp
from gorg.compiler.vmap import vmap
from gorg.errors import (
    BoundsError,
    BroadcastWarning,
    DeviceError,
    FormatError,
    GorgError,
    NumericsError,
    TypeCheckError,
)
from gorg.graph.evaluate import Dual, evaluate
from gorg.graph.leaves import constant, input, variable
from gorg.graph.node import Node
from gorg.graph.op import Op
from gorg.graph.reverse import gradients
from gorg.graph.tape import Tape
from gorg.ops import standard as _standard
from gorg.ops.broadcasting import broadcast_arrays, broadcast_to
from gorg.ops.by_indices import by_indices
from gorg.ops.casting import astype, conj, imag, real
from gorg.ops.checking import check_numerics
from gorg.ops.contraction import tensordot, vecdot
from gorg.ops.control import cond, scan, switch, while_loop
from gorg.ops.creation import (
    arange,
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
from gorg.ops.cumulative import cumulative_prod, cumulative_sum, diff
from gorg.ops.diagonals import diag, eye, tril, triu
from gorg.ops.dtype_info import can_cast, finfo, iinfo, isdtype, result_type
from gorg.ops.effects import debug_print
from gorg.ops.einsum import einsum
from gorg.ops.elementwise import clip, where
from gorg.ops.functions import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    copysign,
    cos,
    cosh,
    digamma,
    divide,
    equal,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    positive,
    pow,
    reciprocal,
    remainder,
    round,
    rsqrt,
    sigmoid,
    sign,
    signbit,
    sin,
    sinh,
    softplus,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
    xlogy,
)
from gorg.ops.gathering import dynamic_slice, dynamic_update_slice
from gorg.ops.grids import linspace, meshgrid, one_hot
from gorg.ops.layout import (
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
)
from gorg.ops.matmul import matmul
from gorg.ops.padding import pad, roll
from gorg.ops.reductions import (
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
from gorg.ops.repeating import repeat, tile
from gorg.ops.searching import interp, searchsorted
from gorg.ops.slicing import concat, stack, unstack
from gorg.ops.sorting import argsort, sort, top_k
from gorg.ops.state import stop_gradient, with_updates
from gorg.ops.taking import take, take_along_axis
from gorg.types import dtypes as _dtypes

bool = _dtypes.BOOL
int8 = _dtypes.I8
int16 = _dtypes.I16
int32 = _dtypes.I32
int64 = _dtypes.I64
uint8 = _dtypes.U8
uint16 = _dtypes.U16
uint32 = _dtypes.U32
uint64 = _dtypes.U64
float32 = _dtypes.F32
float64 = _dtypes.F64

newaxis = None

__array_api_version__ = "2024.12"
__array_namespace_info__ = _standard.Info

_mpi_job.watch_if_launched()

# These are imported when they are first used, which keeps `import gorg` quick.
_LATE_NAMESPACES = ("distributed", "linalg", "nn", "onnx", "optim")
_LATE_FUNCTIONS = dict.fromkeys(["to_dot", "to_graphml"], "gorg.compiler.drawing")
_LATE_FUNCTIONS |= {"export_c": "gorg.compiler.export"}
_LATE_FUNCTIONS |= dict.fromkeys(["load", "save"], "gorg.interop.saving")

if _TYPE_CHECKING:  # With `__getattr__` in sight, a type checker would accept any name.
    from gorg import linalg, nn, optim
    from gorg import onnx as onnx  # Not in `__all__`, since it needs an extra.
    from gorg.compiler.drawing import to_dot, to_graphml
    from gorg.compiler.export import export_c
    from gorg.interop.saving import load, save
else:

    def __getattr__(name: str) -> object:
        if name in _LATE_NAMESPACES:
            return _import_module(f"gorg.{name}")
        if name in _LATE_FUNCTIONS:
            return getattr(_import_module(_LATE_FUNCTIONS[name]), name)
        return _standard.missing(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# fmt: off
__all__ = [
    "BoundsError", "BroadcastWarning", "DeviceError", "Dual", "Executable", "FormatError",
    "GorgError", "Node", "NumericsError", "Op", "Tape", "TypeCheckError", "abs", "acos", "acosh",
    "add", "all", "any", "arange", "argmax", "argmin", "argsort", "asarray", "asin", "asinh",
    "astype", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_to",
    "by_indices", "can_cast", "ceil", "check_gradients", "check_numerics", "clip", "compile",
    "concat", "cond", "conj", "constant", "copysign", "cos", "cosh", "count_nonzero",
    "cumulative_prod", "cumulative_sum", "debug_print", "devices", "diag", "diff", "digamma",
    "divide", "dynamic_slice", "dynamic_update_slice", "e", "einsum", "empty", "empty_like",
    "equal", "erf", "erfc", "evaluate", "exp", "expand_dims", "expm1", "export_c", "eye", "finfo",
    "flip", "float32", "float64", "floor", "floor_divide", "from_dlpack", "full", "full_like",
    "grad", "gradients", "greater", "greater_equal", "hessian", "hypot", "iinfo", "imag", "inf",
    "infer", "input", "int8", "int16", "int32", "int64", "interp", "isdtype", "isfinite", "isinf",
    "isnan", "jacobian", "jit", "jvp", "less", "less_equal", "lgamma", "linalg", "linspace", "load",
    "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logsumexp", "matmul", "matrix_transpose", "max", "maximum", "mean", "meshgrid",
    "min", "minimum", "moveaxis", "multiply", "nan", "negative", "newaxis", "nextafter", "nn",
    "not_equal", "one_hot", "ones", "ones_like", "ops", "optim", "pad", "permute_dims",
    "pi", "positive", "pow", "prod", "random", "real", "reciprocal", "remainder", "repeat",
    "reshape", "result_type", "roll", "round", "rsqrt", "save", "scan", "searchsorted", "sigmoid",
    "sign", "signbit", "sin", "sinh", "softplus", "sort", "sqrt", "square", "squeeze", "stack",
    "std", "stop_gradient", "subtract", "sum", "switch", "take", "take_along_axis", "tan", "tanh",
    "tensordot", "tile", "to_dot", "to_graphml", "top_k", "tree", "tril", "triu", "trunc", "types",
    "uint8", "uint16", "uint32", "uint64", "unstack", "value_and_grad", "var", "variable", "vecdot",
    "vjp", "vmap", "where", "while_loop", "with_updates", "xlogy", "zeros", "zeros_like",
]
# fmt: on
