"""Where a value becomes a size, and where one size is taken for another that must equal it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, like, refuse
from gorg.ir.builder import Builder
from gorg.ir.expr import FALSE
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, literal_of, require_integers
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import call
from gorg.types import dtypes
from gorg.types.local_sizes import Local
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType


@saved.op("AsSize", size=saved.instance_of(Local))
@attrs.frozen
class AsSize(Primitive):
    """A splat whose length is the operand, or 0 if that is negative."""

    size: Local

    def type(self) -> Scheme:
        result = TensorType(dtypes.BOOL, Shape((self.size.size,)))
        return Scheme((TensorType(dtypes.I64, Shape()),), result)

    @property
    def _binds(self) -> Sequence[Local]:
        return (self.size,)

    def do(self, count: np.ndarray) -> Any:
        return np.broadcast_to(False, max(int(count), 0))

    def lower(self, builder: Builder, shape: Index, count: Tensor) -> Tensor:
        return builder.map((builder.bind(count),), lambda _: FALSE)


def size_of(count: Node) -> Size:
    """A size with the value of an i64 scalar, or 0 if that is negative. One node has one size."""
    if count._as_size is None:
        size = Local()
        AsSize(size)(count)
        count._as_size = size.size
    return count._as_size


def as_bound(value: Any, what: str) -> Size | Node:
    """An integer that ends a range: as a size if it is known or is one, and otherwise as an i64."""
    if symbolic.is_size(value):
        return symbolic.as_size(value)
    if isinstance(value, str | float):
        refuse(f"{what} is one integer, not {value!r}", given=value)
    node = as_node(value)
    require_integers(node, Shape(), f"{what} is one integer, not {{}}")
    literal = literal_of(node)
    if literal is not None:
        return int(literal)
    # One that is too large stays too large.
    return astype(
        call("minimum", node, 2**63 - 1) if node.dtype is dtypes.U64 else node, dtypes.I64
    )


def as_data(bound: Size | Node) -> Node:
    return bound if isinstance(bound, Node) else as_node(symbolic.public(bound, as_node))


@saved.op("Fit")
@attrs.frozen
class Fit(Primitive):
    """The second operand, with the sizes of the first. A call checks that they are the same."""

    signature = "b[..s] -> a[..s] -> a[..s]"
    is_speculatable = True

    def do(self, template: np.ndarray, x: np.ndarray) -> Any:
        return x

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return None, fitted(grad, inputs[1])

    def lower(self, builder: Builder, shape: Index, template: Tensor, x: Tensor) -> Tensor:
        return builder.map(shape, x.at)


def fitted(x: Node, model: Node) -> Node:
    """For types that have been unified, and may yet differ in a size that is checked later."""
    return x if x.type.shape == model.type.shape else Fit()(like(model), x)
