"""Sorting. One op finds positions, and another takes the values there, and so has the gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from gorg.graph import symbolic
from gorg.graph.leaves import checked_shape
from gorg.graph.node import Node, as_node, blank, like, refuse
from gorg.ir import expr, ordering
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops.base import Primitive, from_end
from gorg.ops.layout import rearrange
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType


@attrs.frozen
class Argsort(Primitive):
    descending: bool

    def __str__(self) -> str:
        return "argsort"

    def type(self) -> Scheme:
        return parse_scheme("a[..s, n] -> i64[..s, n]")

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, *inputs: np.ndarray) -> Any:
        (x,) = inputs
        if self.descending:
            x = -x if x.dtype.kind == "f" else ~x
        return np.argsort(x, kind="stable").astype(np.int64)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        keys = builder.map(x.shape, lambda i: ordering.key(x.at(i), descending=self.descending))
        return ordering.argsort(builder, keys)


@attrs.frozen
class Greatest(Primitive):
    """Where the `k` greatest of each row are. Unlike a descending sort, it puts NaN first."""

    def __str__(self) -> str:
        return "top_k"

    def type(self) -> Scheme:
        return parse_scheme("a[..s, n] -> b[k] -> i64[..s, k] where n >= k")

    def diff_wrt(self) -> Sequence[bool]:
        return False, False

    def do(self, *inputs: np.ndarray) -> Any:
        x, count = inputs[0], len(inputs[1])
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        return order[..., :count].astype(np.int64)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        x, (count,) = inputs[0], inputs[1].shape
        keys = builder.map(x.shape, lambda index: ~ordering.key(x.at(index)))
        return ordering.least(builder, keys, count)


def _place(positions: Tensor, index: Index) -> Index:
    return *index[:-1], expr.as_index(positions.at(index))


@attrs.frozen
class Pick(Primitive):
    """Elements of each row, at positions that are in range and all differ.

    So unlike any other gather's, its gradient needs no order among its writes.
    """

    def type(self) -> Scheme:
        return parse_scheme("a[..s, n] -> i64[..s, k] -> a[..s, k]")

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, *inputs: np.ndarray) -> Any:
        return np.take_along_axis(inputs[0], inputs[1], -1)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return Unpick()(like(inputs[0]), inputs[1], grad), None

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        x, positions = inputs
        return builder.map(positions.shape, lambda index: x.at(_place(positions, index)))


@attrs.frozen
class Unpick(Primitive):
    """Zeros shaped like the first operand, with the last one back where it was picked from."""

    def type(self) -> Scheme:
        return parse_scheme("a[..s, n] -> i64[..s, k] -> a[..s, k] -> a[..s, n]")

    def diff_wrt(self) -> Sequence[bool]:
        return False, False, True

    def do(self, *inputs: np.ndarray) -> Any:
        template, positions, part = inputs
        np.put_along_axis(whole := np.zeros(template.shape, part.dtype), positions, part, -1)
        return whole

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return None, None, Pick()(grad, inputs[1])

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        template, positions, part = inputs
        return builder.scatter(
            builder.map(template.shape, lambda _: expr.const(0, part.dtype)),
            part,
            lambda index: (_place(positions, index), expr.TRUE),
            overwrites=True,
            is_unique=True,
        )


class TopKResult(NamedTuple):
    values: Node
    indices: Node


def _along(x: Any, axis: int, positions_in: Callable[[Node], Node]) -> tuple[Node, Node]:
    """The values and the positions that a function of the last axis picks along another."""
    x = as_node(x)
    depth = -from_end(x, axis)
    rows = rearrange(x, depth, [*range(1, depth), 0])
    positions, back = positions_in(rows), [depth - 1, *range(depth - 1)]
    return rearrange(Pick()(rows, positions), depth, back), rearrange(positions, depth, back)


def _sorted(x: Any, axis: int, descending: bool) -> tuple[Node, Node]:
    if not isinstance(descending, bool | np.bool_):
        refuse(f"descending is True or False, not {descending!r}")
    return _along(x, axis, Argsort(bool(descending)))


def sort(x: Any, axis: int = -1, *, descending: bool = False, stable: bool | None = True) -> Node:
    """`a[..s, n] -> a[..s, n]`, for any axis. It is always stable, and NaN is last either way.

    >>> gorg.evaluate(gorg.sort([2, np.nan, 3, 1], descending=True))
    array([ 3.,  2.,  1., nan])
    """
    return _sorted(x, axis, descending)[0]


def argsort(
    x: Any, axis: int = -1, *, descending: bool = False, stable: bool | None = True
) -> Node:
    """`a[..s, n] -> i64[..s, n]`, for any axis: where each element that `sort` gives came from.

    >>> gorg.evaluate(gorg.argsort([5, 0, 5, 2]))
    array([1, 3, 0, 2])
    """
    return _sorted(x, axis, descending)[1]


def top_k(x: Any, k: Any, axis: int = -1) -> TopKResult:
    """`a[..s, n] -> (a[..s, k], i64[..s, k]) where n >= k`: the greatest values, and their indices.

    The greatest is first. As in `argmax`, NaN beats any number, and the first of ties wins.

    >>> gorg.evaluate(gorg.top_k([3, 9, 1, 9], 3))
    TopKResult(values=array([9, 9, 3]), indices=array([1, 3, 0]))
    """
    if not symbolic.is_size(k):
        refuse(f"k is an int or an entry of a node's shape, not {k!r}")
    count = blank(checked_shape((symbolic.as_size(k),)))
    return TopKResult(*_along(x, axis, lambda rows: Greatest()(rows, count)))
