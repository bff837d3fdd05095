"""Arrays made from sizes alone. Until a kernel has to store one, it takes no memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph.leaves import as_element, constant
from gorg.graph.node import Node, as_node, holds_nodes, last_sizes, refuse, splat
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, check_device
from gorg.ops.elementwise.casting import converted
from gorg.ops.shapes.extents import broadcast_to, template
from gorg.ops.shapes.layout import rearrange
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size
from gorg.types.variables import DTypeVar, resolve_dtype


@saved.op("Iota")
@attrs.frozen
class Iota(Primitive):
    """0, 1, 2 and so on, as many as the operand has."""

    signature = "a[n] -> i64[n]"
    gives_positions = True

    def do(self, x: np.ndarray) -> Any:
        return np.arange(len(x), dtype=np.int64)

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        return builder.map(shape, lambda index: expr.index_value(index[0]))


@saved.op("Count")
@attrs.frozen
class Count(Primitive):
    """The number of elements, for where the rank is unknown and so no size can say it."""

    signature = "forall a: Number. a[..s] -> a[]"

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, x: np.ndarray) -> Any:
        return np.array(x.size).astype(x.dtype)

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        count = expr.index_value(sizes.product(x.shape))
        return builder.map((), lambda _: count.cast(x.dtype))


def iota(count: Size) -> Node:
    return Iota()(splat((count,)))


def positions_along(x: Node, axis: int) -> Node:
    """Each element's position along `axis`, in a shape that broadcasts against `x`."""
    return rearrange(iota(last_sizes(x, -axis)[0]), 1, [0, *[None] * (-axis - 1)])


def zeros(shape: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`f64[..s]`: zeros, of f64 unless a dtype is given. Sizes may be symbolic.

    An integer scalar gives a size from data. If it is negative, the call raises `ValueError`.

    >>> gorg.zeros((gorg.input("x", "f32[n]").shape[0] + 1, 2)).type
    f64[n + 1, 2]
    """
    check_device(device)
    return template(shape, dtypes.F64 if dtype is None else as_element(dtype))


def ones(shape: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`f64[..s]`: ones, as `zeros` makes zeros."""
    check_device(device)
    return template(shape, dtypes.F64 if dtype is None else as_element(dtype), fill=1)


def empty(shape: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`f64[..s]`: the same as `zeros`, since a node cannot be filled in later."""
    return zeros(shape, dtype, device=device)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`a[] -> a[..s]`: `fill_value`, which may be a node, stretched to `shape`."""
    check_device(device)
    return broadcast_to(asarray(fill_value, dtype), shape)


def zeros_like(x: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`a[..s] -> a[..s]`: zeros, in the dtype of `x` unless one is given."""
    x = as_node(x)
    return zeros(x.shape, x.dtype if dtype is None else dtype, device=device)


def ones_like(x: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`a[..s] -> a[..s]`: ones, in the dtype of `x` unless one is given."""
    x = as_node(x)
    return ones(x.shape, x.dtype if dtype is None else dtype, device=device)


def empty_like(x: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`a[..s] -> a[..s]`: the same as `zeros_like`."""
    return zeros_like(x, dtype, device=device)


def full_like(x: Any, fill_value: Any, dtype: Any = None, *, device: None = None) -> Node:
    """`a[..s] -> a[..s]`: `fill_value` throughout, in the dtype of `x` unless one is given."""
    x = as_node(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device)


def asarray(obj: Any, dtype: Any = None, *, device: None = None, copy: bool | None = None) -> Node:
    """A node for an array, a number, or nested lists that may hold nodes.

    An array is always copied, so `copy=False` takes only a node that already has the dtype.

    >>> x = gorg.input("x", "f32[]")
    >>> gorg.asarray([[x, 0], [0, x]], x.dtype).type
    f32[2, 2]
    """
    check_device(device)
    if copy is False and asarray(obj, dtype) is not obj:
        refuse("copy=False cannot be met: a new node holds a copy of its value", BadValueError)
    if not holds_nodes(obj) and not isinstance(dtype, DTypeVar):
        return constant(obj, dtype)
    return as_node(obj) if dtype is None else converted(obj, resolve_dtype(as_element(dtype)))


def from_dlpack(x: Any, /, *, device: None = None, copy: bool | None = None) -> Node:
    """A constant with a copy of any library's array that is in the host's memory.

    >>> gorg.from_dlpack(np.ones(3, np.float32)).type
    f32[3]
    """
    if not isinstance(x, Node) and not hasattr(x, "__dlpack__"):
        refuse(f"a {type(x).__name__} has no __dlpack__; use gorg.asarray")
    return asarray(x, device=device, copy=copy)
