"""Arrays made from sizes alone. Until a kernel has to store one, it takes no memory."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.errors import BadValueError
from gorg.graph import reals, symbolic
from gorg.graph.leaves import as_element, constant
from gorg.graph.node import Node, as_node, blank, holds_nodes, refuse
from gorg.graph.specialize import ground_dtype
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops.base import Primitive
from gorg.ops.broadcasting import as_shape, broadcast_to
from gorg.ops.casting import astype
from gorg.types import dtypes, sizes
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType
from gorg.types.variables import DTypeVar


@attrs.frozen
class Iota(Primitive):
    """0, 1, 2 and so on, as many as the operand has."""

    def type(self) -> Scheme:
        return parse_scheme("a[n] -> i64[n]")

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, *inputs: np.ndarray) -> Any:
        return np.arange(len(inputs[0]), dtype=np.int64)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        return builder.map(result.shape.sizes, lambda index: expr.index_value(index[0]))


@attrs.frozen
class Count(Primitive):
    """The number of elements, for where the rank is unknown and so no size can say it."""

    def type(self) -> Scheme:
        return parse_scheme("forall a: Num. a[..s] -> a[]")

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, *inputs: np.ndarray) -> Any:
        return np.array(inputs[0].size).astype(inputs[0].dtype)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        count = expr.index_value(sizes.product(inputs[0].shape))
        return builder.map((), lambda _: count.cast(ground_dtype(result)))


def iota(count: sizes.Size) -> Node:
    result: Node = Iota()(blank((count,)))
    return result


def zeros(shape: Any, dtype: Any = None) -> Node:
    """`f64[..s]`: zeros, of f64 unless a dtype is given. Sizes may be symbolic.

    >>> gorg.zeros((gorg.input("x", "f32[n]").shape[0] + 1, 2)).type
    f64[n + 1, 2]
    """
    return blank(as_shape(shape), dtypes.F64 if dtype is None else as_element(dtype))


def ones(shape: Any, dtype: Any = None) -> Node:
    """`f64[..s]`: ones, as `zeros` makes zeros."""
    return blank(as_shape(shape), dtypes.F64 if dtype is None else as_element(dtype), fill=1)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Node:
    """`a[] -> a[..s]`: `fill_value`, which may be a node, stretched to `shape`."""
    return broadcast_to(asarray(fill_value, dtype), shape)


def zeros_like(x: Any, dtype: Any = None) -> Node:
    """`a[..s] -> a[..s]`: zeros, in the dtype of `x` unless one is given."""
    x = as_node(x)
    return zeros(x.shape, x.dtype if dtype is None else dtype)


def ones_like(x: Any, dtype: Any = None) -> Node:
    """`a[..s] -> a[..s]`: ones, in the dtype of `x` unless one is given."""
    x = as_node(x)
    return ones(x.shape, x.dtype if dtype is None else dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Node:
    """`a[..s] -> a[..s]`: `fill_value` throughout, in the dtype of `x` unless one is given."""
    x = as_node(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def asarray(obj: Any, dtype: Any = None) -> Node:
    """A node for an array, a number, or nested lists that may hold nodes.

    >>> x = gorg.input("x", "f32[]")
    >>> gorg.asarray([[x, 0], [0, x]]).type
    f32[2, 2]
    """
    if not holds_nodes(obj) and not isinstance(dtype, DTypeVar):
        return constant(obj, dtype)
    leaves = tree.leaves(obj)
    if dtype is None and all(map(reals.is_number, leaves)):  # As if each size were a Python int.
        dtype = dtypes.I64 if all(map(symbolic.is_size, leaves)) else dtypes.F64
    return as_node(obj) if dtype is None else astype(obj, dtype)


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Node:
    """`i64[n]`, or `f64[n]` from floats: a range, as in NumPy. Its ends may be symbolic sizes.

    >>> gorg.arange(1, gorg.input("x", "f32[n]").shape[0]).type
    i64[n - 1]
    """
    start, stop = (0, start) if stop is None else (start, stop)
    if not _is_finite(step) or step == 0:
        refuse(f"the step is a number other than 0, not {step}", BadValueError)
    if all(map(symbolic.is_size, (start, stop, step))):
        span = (symbolic.as_size(stop) - symbolic.as_size(start)) * (1 if step > 0 else -1)
        count = sizes.ceil_divide(span, abs(int(step)))
        steps = iota(0 if sizes.is_nonnegative(-count) else count)
        steps = steps if step == 1 else steps * step
        result = steps if symbolic.as_size(start) == 0 else steps + start
    elif holds_nodes((start, stop)):
        refuse("the length must follow from the types: give ints or sizes, and scale the result")
    elif _is_finite(start) and _is_finite(stop):
        return asarray(np.arange(start, stop, step, dtype=np.float64), dtype)
    else:
        refuse(f"start and stop are finite numbers, not {start!r} and {stop!r}", BadValueError)
    return result if dtype is None else astype(result, dtype)
