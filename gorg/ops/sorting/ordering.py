"""Sorting. One op finds positions, and another takes the values there, and so has the gradient.

A routine sorts values several times as fast as it finds positions, so that is an op too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from gorg.graph.node import Application, Node, as_node, like, refuse, splat
from gorg.ir import expr
from gorg.ir.algorithms import ranking, sorting
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn, Primitive, as_length, from_end
from gorg.ops.shapes.layout import moveaxis
from gorg.types import dtypes
from gorg.types.constraints import Comparison
from gorg.types.sizes import Size
from gorg.types.solver import Solver


@saved.op("Argsort", descending=saved.FLAG)
@attrs.frozen
class Argsort(Primitive):
    descending: bool

    title = "argsort"
    signature = "a[..s, n] -> i64[..s, n]"
    gives_positions = True

    def do(self, x: np.ndarray) -> Any:
        if self.descending:
            x = -x if x.dtype in dtypes.INEXACT else ~x
        return np.argsort(x, kind="stable").astype(np.int64)

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        keys = builder.map(x.shape, lambda i: sorting.key(x.at(i), descending=self.descending))
        return sorting.argsort(builder, keys)


@saved.op("Greatest")
@attrs.frozen
class TopK(Primitive):
    """Where the `k` greatest of each row are. Unlike a descending sort, it puts NaN first."""

    title = "top_k"
    signature = "a[..s, n] -> b[k] -> i64[..s, k] where n >= k"
    gives_positions = True

    def do(self, x: np.ndarray, template: np.ndarray) -> Any:
        count = len(template)
        # Sorted backwards and reversed, so that the first of ties still comes first.
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        return order[..., :count].astype(np.int64)

    def lower(self, builder: Builder, shape: Index, x: Tensor, template: Tensor) -> Tensor:
        (count,) = template.shape
        return sorting.greatest(builder, x, count)


def _place(positions: Tensor, index: Index) -> Index:
    return *index[:-1], expr.as_index(positions.at(index))


class _Picking(Primitive):
    """The second operand holds positions in the rows of the first."""

    __slots__ = ()

    def trusted_positions(self, inputs: Sequence[Node]) -> Mapping[int, Size]:
        return {1: inputs[0].type.shape.sizes[-1]}

    def check_application(self, application: Application, solver: Solver) -> None:
        """There is no guard for an empty row, since the positions all differ."""
        length, count = (x.type.shape.sizes[-1] for x in application.inputs[:2])
        solver.require(Comparison(length, ">=", count))


@saved.op("Pick")
@attrs.frozen
class Pick(_Picking):
    """Elements of each row, at positions that are in range and all differ.

    So unlike any other gather's, its gradient needs no order among its writes.
    """

    signature = "a[..s, n] -> i64[..s, k] -> a[..s, k]"

    def do(self, x: np.ndarray, positions: np.ndarray) -> Any:
        return np.take_along_axis(x, positions, -1)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return Unpick()(like(inputs[0]), inputs[1], grad), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, positions: Tensor) -> Tensor:
        return builder.map(positions.shape, lambda index: x.at(_place(positions, index)))


@saved.op("Unpick")
@attrs.frozen
class Unpick(_Picking):
    """Zeros shaped like the first operand, with the last one back where it was picked from."""

    signature = "a[..s, n] -> i64[..s, k] -> a[..s, k] -> a[..s, n]"

    def diff_wrt(self) -> Sequence[bool]:
        return False, False, True

    def do(self, template: np.ndarray, positions: np.ndarray, part: np.ndarray) -> Any:
        whole = np.zeros(template.shape, part.dtype)
        np.put_along_axis(whole, positions, part, -1)
        return whole

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return None, None, Pick()(grad, inputs[1])

    def lower(
        self,
        builder: Builder,
        shape: Index,
        template: Tensor,
        positions: Tensor,
        part: Tensor,
    ) -> Tensor:
        return builder.scatter(
            builder.map(template.shape, lambda _: expr.const(0, part.dtype)),
            part,
            lambda index: (_place(positions, index), expr.TRUE),
            overwrites=True,
            is_unique=True,
        )


@saved.op("Sort", descending=saved.FLAG)
@attrs.frozen
class Sort(BuiltIn):
    descending: bool

    title = "sort"
    signature = "a[..s, n] -> a[..s, n]"

    def do(self, x: np.ndarray) -> Any:
        return Pick().do(x, Argsort(self.descending).do(x))

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [Unpick()(like(grad), Argsort(self.descending)(*inputs), grad)]

    def routine(self, builder: Builder, results: Sequence[Tensor], x: Tensor) -> Any:
        if not ranking.is_available(builder, x):
            return None
        return [ranking.values(builder, x, descending=self.descending)]

    def expand(self, x: Node) -> Node:
        return Pick()(x, Argsort(self.descending)(x))


class TopKResult(NamedTuple):
    values: Node
    indices: Node


def along_rows(function: Callable[[Node], Node], x: Any, axis: int) -> Node:
    """A function of the last axis, along another."""
    x = as_node(x)
    axis = from_end(x, axis)
    return moveaxis(function(moveaxis(x, axis, -1)), -1, axis)


def _direction(descending: Any) -> bool:
    if not isinstance(descending, bool | np.bool_):
        refuse(f"descending is True or False, not {descending!r}", given=descending)
    return bool(descending)


def sort(x: Any, axis: int = -1, *, descending: bool = False, stable: bool | None = True) -> Node:
    """`a[..s, n] -> a[..s, n]`, for any axis. It is always stable, and NaN is last either way.

    Complex numbers are ordered by their real parts, and then by their imaginary parts.
    `-0.0` equals `0.0`, and all NaNs are equal. A row of `n` takes `n log n` work at worst, and one
    long row uses all threads. On OpenCL the host drives the merges, unless the type says that `n`
    is at most 128.

    >>> gorg.evaluate(gorg.sort([2, np.nan, 3, 1], descending=True))
    array([ 3.,  2.,  1., nan])
    """
    return along_rows(Sort(_direction(descending)), x, axis)


def argsort(
    x: Any, axis: int = -1, *, descending: bool = False, stable: bool | None = True
) -> Node:
    """`a[..s, n] -> i64[..s, n]`, for any axis: where each element that `sort` gives came from.

    >>> gorg.evaluate(gorg.argsort([5, 0, 5, 2]))
    array([1, 3, 0, 2])
    """
    return along_rows(Argsort(_direction(descending)), x, axis)


def top_k(x: Any, k: Any, axis: int = -1) -> TopKResult:
    """`a[..s, n] -> (a[..s, k], i64[..s, k]) where n >= k`: the greatest values, and their indices.

    The greatest is first. As in `argmax`, NaN beats any number, and the first of ties wins. `k` may
    be a size. It takes `n + k log k` work. On OpenCL an int up to 128 takes `k * n`, and any other
    `k` a sort.

    >>> gorg.evaluate(gorg.top_k([3, 9, 1, 9], 3))
    TopKResult(values=array([9, 9, 3]), indices=array([1, 3, 0]))
    """
    count = splat((as_length(k, "k"),))
    x = as_node(x)
    axis = from_end(x, axis)
    rows = moveaxis(x, axis, -1)
    positions = TopK()(rows, count)
    return TopKResult(*(moveaxis(y, -1, axis) for y in (Pick()(rows, positions), positions)))
