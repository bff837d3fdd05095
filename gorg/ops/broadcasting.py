"""Stretching to a shape, and summing back from it. Each is the other's gradient."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph import symbolic
from gorg.graph.leaves import checked_shape
from gorg.graph.node import Node, OpenShape, as_node, blank, like
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops.base import Primitive
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import Shape, TensorType


@attrs.frozen
class BroadcastTo(Primitive):
    def type(self) -> Scheme:
        return parse_scheme("a[..s] -> b[..t] -> a[..t] where [..t] = broadcast([..s], [..t])")

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, *inputs: np.ndarray) -> Any:
        return np.broadcast_to(inputs[0], inputs[1].shape)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return sum_to(grad, inputs[0]), None

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        return builder.map(result.shape.sizes, inputs[0].at)


@attrs.frozen
class SumTo(Primitive):
    """Sums over the axes that broadcasting added or stretched. The types say which those are."""

    def type(self) -> Scheme:
        return parse_scheme(
            "forall a: Num. a[..t] -> b[..s] -> a[..s] where [..t] = broadcast([..s], [..t])"
        )

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, *inputs: np.ndarray) -> Any:
        x, shape = inputs[0], inputs[1].shape
        return wide_sum(x, _stretched(x.shape, shape)).reshape(shape)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return stretch_like(grad, inputs[0]), None

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        x, shape = inputs[0], result.shape.sizes
        axes = _stretched(x.shape, shape)

        def element(index: Index, inner: Index) -> Any:
            summed = dict(zip(axes, inner, strict=True))
            return x.at([summed[a] if a in summed else index[a] for a in range(-len(x.shape), 0)])

        return builder.reduce("sum", shape, [x.shape[axis] for axis in axes], element)


def _stretched(large: Sequence[object], small: Sequence[object]) -> tuple[int, ...]:
    return tuple(a for a in range(-len(large), 0) if a < -len(small) or small[a] == 1)


def wide_sum(x: np.ndarray, axes: tuple[int, ...] | None) -> Any:
    """NumPy's sum, but with floats accumulated in f64, so that it does not drift on any axis."""
    return np.sum(x, axes, np.float64 if x.dtype.kind == "f" else x.dtype).astype(x.dtype)


def sum_to(grad: Node, operand: Node) -> Node:
    result: Node = grad if grad.type.shape == operand.type.shape else SumTo()(grad, like(operand))
    return result


def stretch_like(x: Node, other: Node) -> Node:
    result: Node = x if x.type.shape == other.type.shape else BroadcastTo()(x, like(other))
    return result


def as_shape(shape: Any) -> Shape:
    """A shape argument, which may be the `.shape` of a node whose rank is unknown."""
    if isinstance(shape, OpenShape):
        return shape._node.type.shape
    return checked_shape(symbolic.as_sizes(shape))


def broadcast_to(x: Any, shape: Any) -> Node:
    """`a[..s] -> a[..t]`: `x` stretched to `shape`. Only a size that is 1 in the type stretches.

    >>> gorg.broadcast_to(gorg.input("x", "f32[1, 3]"), ("n", 3)).type
    f32[n, 3]
    """
    result: Node = BroadcastTo()(as_node(x), blank(as_shape(shape)))
    return result


def broadcast_arrays(*arrays: Any) -> list[Node]:
    """`a[..s] -> b[..t] -> (a[..u], b[..u])`, for any number of arrays: each in their joint shape.

    >>> [x.type for x in gorg.broadcast_arrays(gorg.input("x", "f32[n, 1]"), np.arange(3))]
    [f32[n, 3], i64[n, 3]]
    """
    nodes = [as_node(x) for x in arrays]
    joint = functools.reduce(operator.or_, (blank(x.type.shape) for x in nodes), blank(()))
    return [stretch_like(x, joint) for x in nodes]
