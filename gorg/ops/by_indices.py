"""Gathering by indices, and the scatter-add that undoes it. Read this op first.

It shows the whole contract: `type` is the only shape rule, `do` is plain NumPy, `sym_diff` builds
the gradient as nodes, `do_diff` accumulates it into arrays, `lower` is what gets compiled, `vmap`
does many lanes at once, and the decorator says what a saved file calls it and may give it.
The two ops are each other's gradient, so they can be differentiated any number of times.

All indexing by arrays is a `ByIndices`. Its fields, and the arithmetic of addresses that it shares
with the scatters, are in `Indexing`. Other built-in ops give only the text of their `type`, as
`signature`, and most leave `diff_wrt` to follow from that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Application, Node, as_node, known_sizes, last_sizes, like
from gorg.graph.op import Dual, Wording
from gorg.ir.builder import Builder
from gorg.ir.expr import const
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import from_end
from gorg.ops.elementwise.casting import astype
from gorg.ops.indexing.positions import Indexing, constant_positions, lane_numbers
from gorg.ops.indexing.progressions import as_progression
from gorg.ops.lanes import Batcher, Lanes
from gorg.types.dtypes import I64, INFO
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme


@saved.op("ByIndices", axis=saved.AXIS, rank=saved.optional(saved.RANK), is_checked=saved.FLAG)
@attrs.frozen
class ByIndices(Indexing):
    """`x[..., indices, :, :]`, with the indices at `axis`."""

    _wording = Wording({"dtype": "indices must be integers, not {right}"})

    def type(self) -> Scheme:
        whole, indices, part = self._types()
        return parse_scheme(f"forall b: Integral. {whole} -> {indices} -> {part}")

    def diff_wrt(self) -> Sequence[bool]:
        return [True, *[False] * self._count]

    def do(self, x: np.ndarray, *indices: np.ndarray) -> Any:
        return x[self._key(x, indices)]

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, *indices = inputs
        scatter = ByIndicesDiff(self.axis, self.rank, self.is_checked)
        return [scatter(like(x), *indices, grad), *[None] * self._count]

    def do_diff(self, inputs: Sequence[Dual], output: Dual) -> None:
        x, *indices = inputs
        key = self._key(x.value, [dual.value for dual in indices])
        # In 16 bits, a sum would stop growing after some hundreds of equal terms.
        total = x.grad.astype(INFO[x.grad.dtype].arithmetic, copy=False)
        np.add.at(total, key, output.grad)
        x.grad = total.astype(x.grad.dtype, copy=False)

    def lower(self, builder: Builder, shape: Index, x: Tensor, *indices: Tensor) -> Tensor:
        self._check(builder, x, indices)
        return builder.map(shape, lambda at: x.at(*self._address(x, indices, at)))

    def vmap(
        self: Indexing, batch: Batcher, application: Application, inputs: list[Lanes]
    ) -> list[Lanes]:
        """Once every axis has its positions, the lanes' axis is one more, with lane numbers."""
        if not self._takes_positions:
            return batch.through(self._by_positions, application, inputs)
        x, *rest = map(batch.whole, inputs)
        op = attrs.evolve(self, axis=self.axis - 1)
        return [Lanes(op(x, lane_numbers(rest[0]), *rest))]


@saved.op("ByIndicesDiff", axis=saved.AXIS, rank=saved.optional(saved.RANK), is_checked=saved.FLAG)
@attrs.frozen
class ByIndicesDiff(Indexing):
    """Zeros shaped like the first operand, to which `part` is added at `indices`."""

    def type(self) -> Scheme:
        whole, indices, part = self._types()
        return parse_scheme(
            f"forall a: Number, b: Integral. {whole} -> {indices} -> {part} -> {whole}"
        )

    def diff_wrt(self) -> Sequence[bool]:
        return [False, *[False] * self._count, True]

    def do(self, *inputs: np.ndarray) -> Any:
        template, *indices, part = inputs
        whole = np.zeros(template.shape, part.dtype)
        np.add.at(whole, self._key(whole, indices), part)
        return whole

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        _, *indices, _ = inputs
        gather = ByIndices(self.axis, self.rank, self.is_checked)
        return [None, *[None] * self._count, gather(grad, *indices)]

    def do_diff(self, inputs: Sequence[Dual], output: Dual) -> None:
        _, *indices, part = inputs
        key = self._key(output.value, [dual.value for dual in indices])
        part.grad += output.grad[key]

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        whole, *indices, part = inputs
        self._check(builder, whole, indices)
        zeros = builder.map(whole.shape, lambda _: const(0, part.dtype))
        return builder.scatter(zeros, part, lambda at: self._address(whole, indices, at))

    vmap = ByIndices.vmap


def as_positions(given: Any) -> Node:
    """`as_node`, but an empty list is of integers, where NumPy would make it f64."""
    node = as_node(given)
    is_empty = isinstance(given, list | tuple) and 0 in node.type.shape.sizes
    return astype(node, I64) if is_empty else node


def by_indices(x: Any, indices: Any, axis: int = 0) -> Node:
    """`forall b: Integral. a[n, d] -> b[k] -> a[k, d]`, for any axis and any rank of indices.

    A negative index counts from the end. One that is out of bounds raises `BoundsError`.

    >>> gorg.evaluate(gorg.by_indices([[1, 2], [3, 4], [5, 6]], [-1, 0]))
    array([[5, 6],
           [1, 2]])
    """
    x = as_node(x)
    indices = as_progression(as_positions(indices))
    axis = from_end(x, axis)
    rank = len(known_sizes(indices))
    positions = constant_positions(indices, last_sizes(x, -axis)[0])
    if positions is None:
        return ByIndices(axis, rank)(x, indices)
    return ByIndices(axis, rank, is_checked=True)(x, positions)
