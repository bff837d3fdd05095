"""Taking a range along an axis, putting it back among zeros, and joining along an axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, as_node, last_sizes, refuse, splat
from gorg.graph.op import Wording
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, along, dims, from_end, replaced
from gorg.ops.elementwise.casting import promote_arrays
from gorg.ops.shapes.layout import expand_dims, reshape, squeeze
from gorg.types import sizes
from gorg.types.sizes import Size

# More operands than this are joined as a tree, which keeps schemes and kernels small.
_MAX_JOINED = 8


@attrs.frozen
class _Strided(Primitive):
    """The second operand only carries two sizes: where the range starts, and the result's."""

    axis: int
    step: int

    is_speculatable = True

    def _with_bound(self, signature: str) -> str:
        return along(self.axis, f"{signature} where n >= start + {self.step}*(k - 1) + 1")

    def _key(self, start: int, count: int) -> tuple[Any, ...]:
        part = slice(start, start + count * self.step, self.step)
        return (..., part, *[slice(None)] * (-self.axis - 1))

    def _transposed_sizes(self, inputs: Sequence[Node]) -> Node:
        """The second operand of the gradient: the same start, and the first operand's size."""
        start, _ = last_sizes(inputs[1], 2)
        return splat((start, last_sizes(inputs[0], -self.axis)[0]))


@saved.op("Slice", axis=saved.AXIS, step=saved.between(1, saved.MAX_INT))
@attrs.frozen
class Slice(_Strided):
    keeps_range = True
    _wording = Wording({"bound": "needs an axis of at least {right}, not {left}"})

    @property
    def signature(self) -> str:
        return self._with_bound("a[..s, n] -> b[start, k] -> a[..s, k]")

    def do(self, x: np.ndarray, span: np.ndarray) -> Any:
        return x[self._key(*span.shape)]

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return Unslice(self.axis, self.step)(grad, self._transposed_sizes(inputs)), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, span: Tensor) -> Tensor:
        start, _ = span.shape

        def element(index: Index) -> Expr:
            return x.at(replaced(index, self.axis, start + self.step * index[self.axis]))

        return builder.map(shape, element)


@saved.op("Unslice", axis=saved.AXIS, step=saved.between(1, saved.MAX_INT))
@attrs.frozen
class Unslice(_Strided):
    @property
    def signature(self) -> str:
        return self._with_bound("a[..s, k] -> b[start, n] -> a[..s, n]")

    def do(self, part: np.ndarray, span: np.ndarray) -> Any:
        start, size = span.shape
        whole = np.zeros(replaced(part.shape, self.axis, size), part.dtype)
        whole[self._key(start, part.shape[self.axis])] = part
        return whole

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return Slice(self.axis, self.step)(grad, self._transposed_sizes(inputs)), None

    def lower(self, builder: Builder, shape: Index, part: Tensor, span: Tensor) -> Tensor:
        start, _ = span.shape

        def element(index: Index) -> Expr:
            offset = index[self.axis] - start
            inside, value = _within(part, index, self.axis, offset // self.step)
            return expr.select(inside & expr.at_least(0, offset % self.step), value, 0)

        return builder.map(shape, element)


def _within(part: Tensor, index: Index, axis: int, position: Size) -> tuple[Expr, Expr]:
    """Whether `part` has this position on `axis`, and its element there if so."""
    inside = expr.at_least(position, 0) & expr.at_least(part.shape[axis] - 1, position)
    return inside, part.at(replaced(index, axis, position), inside)


@saved.op("Concat", axis=saved.AXIS, count=saved.COUNT)
@attrs.frozen
class Concat(Primitive):
    axis: int
    count: int

    is_speculatable = True
    _wording = Wording({"size": "sizes differ on an axis that is not joined"})

    @property
    def signature(self) -> str:
        parts = dims(self.count, "n")
        return along(self.axis, " -> ".join(f"a[..s, {n}]" for n in [*parts, "+".join(parts)]))

    def do(self, *inputs: np.ndarray) -> Any:
        return np.concatenate(inputs, self.axis)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        lengths = [last_sizes(part, -self.axis)[0] for part in inputs]
        return [
            take_range(grad, self.axis, sizes.total(lengths[:k]), length)
            for k, length in enumerate(lengths)
        ]

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        def element(index: Index) -> Expr:
            position = index[self.axis]
            _, joined = _within(inputs[0], index, self.axis, position)
            for previous, part in itertools.pairwise(inputs):
                position = position - previous.shape[self.axis]
                _, value = _within(part, index, self.axis, position)
                joined = expr.select(expr.at_least(position, 0), value, joined)
            return joined

        return builder.map(shape, element)

    def is_valid(self, operands: int) -> bool:
        return 0 < self.count == operands


def take_range(x: Node, axis: int, start: Size, count: Size, step: int = 1) -> Node:
    return Slice(axis, step)(x, splat((start, count)))


def _operands(arrays: Any) -> list[Node]:
    if not isinstance(arrays, list | tuple) or not arrays:
        refuse("the first argument is a list or tuple of at least one array")
    return promote_arrays(arrays)


def _best_known(nodes: Sequence[Node]) -> Node:
    return next((node for node in nodes if node.type.shape.row is None), nodes[0])


def _join(nodes: list[Node], axis: int) -> Node:
    while len(nodes) > 1:
        groups = (nodes[k : k + _MAX_JOINED] for k in range(0, len(nodes), _MAX_JOINED))
        nodes = [Concat(axis, len(group))(*group) if group[1:] else group[0] for group in groups]
    return nodes[0]


def concat(arrays: Sequence[Any], axis: int | None = 0) -> Node:
    """`a[n, d] -> a[m, d] -> a[n + m, d]`, for any axis and any number of arrays.

    >>> x = gorg.input("x", "f32[n, 3]")
    >>> gorg.concat([x, x, np.ones((1, 3), np.float32)]).type
    f32[2*n + 1, 3]
    """
    nodes = _operands(arrays)
    if axis is None:
        return _join([reshape(node, -1) for node in nodes], -1)
    return _join(nodes, from_end(_best_known(nodes), axis))


def stack(arrays: Sequence[Any], axis: int = 0) -> Node:
    """`a[..s] -> a[..s] -> a[..s, 2]`, for any new axis and any number of arrays.

    >>> x = gorg.input("x", "f32[n]")
    >>> gorg.stack([x, 2 * x], axis=-1).type
    f32[n, 2]
    """
    nodes = _operands(arrays)
    axis = from_end(_best_known(nodes), axis, added=1)
    # A part that lacks the axis gains its first, so that `Concat` reports the ranks that differ.
    places = [max(axis, -x.ndim - 1) if x.type.shape.row is None else axis for x in nodes]
    return _join(list(map(expand_dims, nodes, places)), axis)


def unstack(x: Any, axis: int = 0) -> tuple[Node, ...]:
    """`a[..s, 2] -> (a[..s], a[..s])`, for any axis whose size is a number: undoes `stack`.

    >>> gorg.evaluate(gorg.unstack([[1, 2], [3, 4]], axis=-1))
    (array([1, 3]), array([2, 4]))
    """
    x = as_node(x)
    axis = from_end(x, axis)
    return tuple(squeeze(take_range(x, axis, k, 1), axis) for k in range(x.shape[axis]))
