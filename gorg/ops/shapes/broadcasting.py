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
from gorg.graph.node import Application, Node, OpenShape, as_node, like, splat
from gorg.graph.op import Wording
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.shapes.layout import rearrange
from gorg.types import dtypes
from gorg.types.terms import Shape


@saved.op("BroadcastTo")
@attrs.frozen
class BroadcastTo(Primitive):
    signature = "a[..s] -> b[..t] -> a[..t] where [..t] = broadcast([..s], [..t])"
    keeps_range = True
    is_speculatable = True
    _wording = Wording({"size": "only a size of 1 stretches, not {right}"})

    def do(self, x: np.ndarray, template: np.ndarray) -> Any:
        return np.broadcast_to(x, template.shape)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return sum_to(grad, inputs[0]), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, template: Tensor) -> Tensor:
        return builder.map(shape, x.at)


@saved.op("SumTo")
@attrs.frozen
class SumTo(Primitive):
    """Sums over the axes that broadcasting added or stretched. The types say which those are."""

    signature = "forall a: Number. a[..t] -> b[..s] -> a[..s] where [..t] = broadcast([..s], [..t])"
    is_speculatable = True

    def do(self, x: np.ndarray, template: np.ndarray) -> Any:
        return wide_sum(x, _stretched(x.shape, template.shape)).reshape(template.shape)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return stretch_like(grad, inputs[0]), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, template: Tensor) -> Tensor:
        axes = _stretched(x.shape, shape)

        def element(index: Index, inner: Index) -> Any:
            summed = dict(zip(axes, inner, strict=True))
            return x.at([summed[a] if a in summed else index[a] for a in range(-len(x.shape), 0)])

        return builder.reduce("sum", shape, [x.shape[axis] for axis in axes], element)

    def vmap(self, batch: Batcher, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        x = batch.whole(inputs[0])
        lane = application.outputs[0]
        rank = x.ndim - 1
        # The axes that broadcasting added come after the lanes', so they are summed to size 1.
        total = self(x, batch.aligned(batch.splat(lane), rank))
        return [Lanes(rearrange(total, rank, range(rank - lane.ndim, rank)))]


def _stretched(large: Sequence[object], small: Sequence[object]) -> tuple[int, ...]:
    """The axes of `large` that `small` lacks, or has with size 1."""
    return tuple(a for a in range(-len(large), 0) if a < -len(small) or small[a] == 1)


def wide_sum(x: np.ndarray, axes: tuple[int, ...] | None) -> Any:
    """NumPy's sum, but in the dtype's accumulator, so that it does not drift on any axis."""
    return np.sum(x, axes, dtypes.INFO[x.dtype].accumulator).astype(x.dtype)


def sum_to(grad: Node, operand: Node) -> Node:
    return grad if grad.type.shape == operand.type.shape else SumTo()(grad, like(operand))


def stretch_like(x: Node, other: Node) -> Node:
    return x if x.type.shape == other.type.shape else BroadcastTo()(x, like(other))


def as_shape(shape: Any) -> Shape:
    """A shape argument, which may be the `.shape` of a node whose rank is unknown."""
    if isinstance(shape, OpenShape):
        return shape._node.type.shape
    return checked_shape(symbolic.as_sizes(shape))


def broadcast_arrays(*arrays: Any) -> list[Node]:
    """`a[..s] -> b[..t] -> (a[..u], b[..u])`, for any number of arrays: each in their joint shape.

    >>> [x.type for x in gorg.broadcast_arrays(gorg.input("x", "f32[n, 1]"), np.arange(3))]
    [f32[n, 3], i64[n, 3]]
    """
    nodes = [as_node(x) for x in arrays]
    joint = functools.reduce(operator.or_, (splat(x.type.shape) for x in nodes), splat(()))
    return [stretch_like(x, joint) for x in nodes]
