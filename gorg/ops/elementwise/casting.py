"""Casts: the ones that users write, and the ones that ops insert for bools and integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph import values
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, as_node, concrete_dtype, like, splat
from gorg.graph.op import Wording
from gorg.graph.reverse import may_be_float, require_type
from gorg.graph.specialize import ground_dtype
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, check_device
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.terms import TensorType
from gorg.types.variables import DTypeVar, Element, resolve_dtype


@saved.op("Cast")
@attrs.frozen
class Cast(Primitive):
    signature = "a[..s] -> b[] -> b[..s]"
    is_speculatable = True
    _wording = Wording(is_cast=True)

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, x: np.ndarray, template: np.ndarray) -> Any:
        return values.cast(x, dtypes.as_dtype(template.dtype))

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return astype(grad, inputs[0].dtype), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, template: Tensor) -> Tensor:
        return builder.map(shape, lambda index: x.at(index).cast(template.dtype))


def astype(x: Any, dtype: Any, *, copy: bool = True, device: None = None) -> Node:
    """`a[..s] -> b[..s]`. Floats saturate on the way to integers, and NaN gives 0.

    Nodes never change, so `copy` makes no difference.

    >>> gorg.evaluate(gorg.astype([np.nan, 1.9, 1e10], gorg.uint8))
    array([  0,   1, 255], dtype=uint8)
    """
    check_device(device)
    node = as_node(x)
    target = resolve_dtype(as_element(dtype))
    return node if node.dtype is target else Cast()(node, splat((), target))


def is_exact(node: Node) -> bool:
    """Whether it is already known to be bool or an integer."""
    dtype = concrete_dtype(node)
    return dtype is not None and dtype not in dtypes.FLOAT


def is_float(element: Element) -> bool:
    """Whether it is already known to be a float, of whichever width."""
    if isinstance(element, DTypeVar):
        return element.allowed <= dtypes.FLOAT
    return element in dtypes.FLOAT


def promote(operands: Sequence[Any], allowed: frozenset[DType]) -> list[Node]:
    """Cast the operands that are known to be bool or integer to the dtype that all should have.

    Nothing else is ever promoted: dtype variables unify, and f32 beside f64 is an error.
    """
    nodes = [as_node(operand) for operand in operands]
    if allowed & dtypes.FLOAT and not all(map(may_be_float, nodes)):
        floats = [node.dtype for node in nodes if is_float(node.dtype)]
        if floats or allowed == dtypes.FLOAT:
            wide = floats[0] if floats else DTypeVar(dtypes.FLOAT)
            return [node if may_be_float(node) else astype(node, wide) for node in nodes]
    exact = [ground_dtype(node.type) for node in nodes if is_exact(node)]
    others = [node.dtype for node in nodes if not is_exact(node)]
    if not exact or any(map(is_float, others)):
        return nodes
    target: Element = dtypes.as_dtype(np.result_type(*exact))
    if target is dtypes.BOOL:  # Beside a number, as in `mask * 2`, a bool takes that one's dtype.
        numbers = (
            e for e in others if isinstance(e, DTypeVar) and target not in e.allowed & allowed
        )
        target = next(numbers, target)
    return [astype(node, target) if is_exact(node) else node for node in nodes]


def as_float(x: Any) -> Node:
    return promote([x], dtypes.FLOAT)[0]


def as_bool(x: Any) -> Node:
    """Whether each element is not zero. An operand of unknown dtype is inferred to be bool."""
    node = as_node(x)
    dtype = node.dtype
    if isinstance(dtype, DTypeVar) and dtypes.BOOL in dtype.allowed and not dtype.rigid:
        require_type(node, TensorType(dtypes.BOOL, node.type.shape), "{} is not a condition")
    return astype(node, dtypes.BOOL)


def accumulable(x: Any, dtype: Any) -> Node:
    """NumPy's rule: bools and small integers are summed in 64 bits."""
    node = as_node(x)
    known = concrete_dtype(node)
    if dtype is None and known is not None and known not in dtypes.FLOAT:
        dtype = dtypes.U64 if known in dtypes.UNSIGNED else dtypes.I64
    return node if dtype is None else astype(node, dtype)


def real(x: Any, /) -> Node:
    """`a[..s] -> a[..s]`: `x` itself, since every dtype is real.

    >>> gorg.evaluate([gorg.real([1, 2]), gorg.imag([1, 2]), gorg.conj([1, 2])])
    [array([1, 2]), array([0, 0]), array([1, 2])]
    """
    return as_node(x)


def imag(x: Any, /) -> Node:
    """`a[..s] -> a[..s]`: zeros, since every dtype is real."""
    return like(as_node(x))


def conj(x: Any, /) -> Node:
    """`a[..s] -> a[..s]`: `x` itself, since every dtype is real."""
    return as_node(x)
