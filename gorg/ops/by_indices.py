"""Gathering along an axis, and the scatter-add that undoes it. Read this op first.

It shows the whole contract: `type` is the only shape rule, `do` is plain NumPy, `sym_diff` builds
the gradient as nodes, `do_diff` accumulates it into arrays, and `lower` is what gets compiled.
The two ops are each other's gradient, so they can be differentiated any number of times.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BoundsError
from gorg.graph.evaluate import Dual
from gorg.graph.node import Node, as_node, known_sizes, like
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, const
from gorg.ir.stages import Index, Tensor, as_position, is_within
from gorg.ops.base import Primitive, along, dims, from_end, replaced, shape_text
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType

_OUT_OF_BOUNDS = "index {index} is out of bounds for an axis of size {size}"


@attrs.frozen
class _Indexed(Primitive):
    axis: int
    """Of the array that is indexed, counted from the end."""
    rank: int
    """Of the indices, whose axes take the place of `axis`."""
    is_checked: bool = False
    """Whether the op that made the indices has raised for any that is negative or too large."""

    def _types(self) -> tuple[str, str, str]:
        """Of the whole array, the indices, and the part that they pick."""
        picked = shape_text("..s", dims(self.rank, "k"), dims(-self.axis - 1))
        return f"a{along(self.axis, 'n')}", f"b{shape_text(dims(self.rank, 'k'))}", f"a{picked}"

    def _key(self, whole: np.ndarray, indices: np.ndarray) -> tuple[Any, ...]:
        """The NumPy index that picks the part."""
        size = whole.shape[self.axis]
        if (bad := indices[(indices < -size) | (indices >= size)]).size:
            raise BoundsError(_OUT_OF_BOUNDS.format(index=bad.max(), size=size))
        return (*[slice(None)] * (whole.ndim + self.axis), indices.astype(np.intp))

    def _check(self, builder: Builder, whole: Tensor, indices: Tensor) -> None:
        size = whole.shape[self.axis]
        if not self.is_checked:
            builder.check(indices, lambda index: is_within(index, size), _OUT_OF_BOUNDS, size)

    def _source(self, whole: Tensor, indices: Tensor, index: Index) -> tuple[Index, Expr]:
        """Where an element of the part is in the whole, and whether that is in bounds."""
        start = len(whole.shape) + self.axis
        value = indices.at(index[start : start + self.rank])
        position, guard = as_position(value, whole.shape[self.axis], wraps=not self.is_checked)
        return replaced(
            (*index[:start], 0, *index[start + self.rank :]), self.axis, position
        ), guard


@attrs.frozen
class ByIndices(_Indexed):
    """`x[..., indices, :, :]`, with the indices at `axis`."""

    def type(self) -> Scheme:
        whole, indices, part = self._types()
        return parse_scheme(f"forall b: Integral. {whole} -> {indices} -> {part}")

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, *inputs: np.ndarray) -> Any:
        x, indices = inputs
        return x[self._key(x, indices)]

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, indices = inputs
        return ByIndicesDiff(self.axis, self.rank, self.is_checked)(like(x), indices, grad), None

    def do_diff(self, inputs: Sequence[Dual], output: Dual) -> None:
        x, indices = inputs
        np.add.at(x.grad, self._key(x.value, indices.value), output.grad)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        x, indices = inputs
        self._check(builder, x, indices)
        return builder.map(result.shape.sizes, lambda i: x.at(*self._source(x, indices, i)))


@attrs.frozen
class ByIndicesDiff(_Indexed):
    """Zeros shaped like the first operand, to which `part` is added at `indices`."""

    def type(self) -> Scheme:
        whole, indices, part = self._types()
        return parse_scheme(
            f"forall a: Num, b: Integral. {whole} -> {indices} -> {part} -> {whole}"
        )

    def diff_wrt(self) -> Sequence[bool]:
        return False, False, True

    def do(self, *inputs: np.ndarray) -> Any:
        template, indices, part = inputs
        whole = np.zeros(template.shape, part.dtype)
        np.add.at(whole, self._key(whole, indices), part)
        return whole

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return None, None, ByIndices(self.axis, self.rank, self.is_checked)(grad, inputs[1])

    def do_diff(self, inputs: Sequence[Dual], output: Dual) -> None:
        _, indices, part = inputs
        part.grad += output.grad[self._key(output.value, indices.value)]

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        whole, indices, part = inputs
        self._check(builder, whole, indices)
        zeros = builder.map(whole.shape, lambda _: const(0, part.dtype))
        return builder.scatter(zeros, part, lambda i: self._source(whole, indices, i))


def by_indices(x: Any, indices: Any, axis: int = 0) -> Node:
    """`forall b: Integral. a[n, d] -> b[k] -> a[k, d]`, for any axis and any rank of indices.

    A negative index counts from the end. One that is out of bounds raises `BoundsError`.

    >>> gorg.evaluate(gorg.by_indices([[1, 2], [3, 4], [5, 6]], [-1, 0]))
    array([[5, 6],
           [1, 2]])
    """
    x, indices = as_node(x), as_node(indices)
    result: Node = ByIndices(from_end(x, axis), len(known_sizes(indices)))(x, indices)
    return result
