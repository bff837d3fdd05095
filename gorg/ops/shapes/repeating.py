"""Repeating an axis as a whole or an element at a time, and summing the copies back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, refuse, splat
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import (
    Primitive,
    along,
    as_count,
    from_end,
    listed,
    literal_of,
    replaced,
    resized,
)
from gorg.ops.creation.arrays import asarray
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import astype, is_float
from gorg.ops.indexing.gathering import gather_along
from gorg.ops.shapes.broadcasting import wide_sum
from gorg.ops.shapes.extents import as_extent, conformed
from gorg.ops.shapes.layout import rearrange, reshape
from gorg.ops.shapes.measuring import size_of
from gorg.ops.shapes.runs import Runs
from gorg.types import dtypes
from gorg.types.sizes import Size


@attrs.frozen
class _Copies(Primitive):
    """The second operand only carries two sizes: the axis's own, and the number of copies."""

    axis: int
    is_tiled: bool
    """Whether copies of the whole axis follow each other, and not copies of each element."""


@saved.op("Repeat", axis=saved.AXIS, is_tiled=saved.FLAG)
@attrs.frozen
class Repeat(_Copies):
    def __str__(self) -> str:
        return "tile" if self.is_tiled else "repeat"

    @property
    def signature(self) -> str:
        return along(self.axis, "a[..s, n] -> b[n, k] -> a[..s, k*n]")

    def do(self, x: np.ndarray, counts: np.ndarray) -> Any:
        count = counts.shape[1]
        if self.is_tiled:
            return np.tile(x, replaced((1,) * x.ndim, self.axis, count))
        return np.repeat(x, count, self.axis)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return SumCopies(self.axis, self.is_tiled)(grad, inputs[1]), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, counts: Tensor) -> Tensor:
        size, count = counts.shape

        def element(index: Index) -> Expr:
            position = index[self.axis]
            source = position % size if self.is_tiled else position // count
            return x.at(replaced(index, self.axis, source))

        if 0 in (size, count):  # There is no element, and `element` would divide by 0.
            return Tensor.new(x.dtype, shape)
        return builder.map(shape, element)


@saved.op("SumCopies", axis=saved.AXIS, is_tiled=saved.FLAG)
@attrs.frozen
class SumCopies(_Copies):
    @property
    def signature(self) -> str:
        return along(self.axis, "forall a: Number. a[..s, k*n] -> b[n, k] -> a[..s, n]")

    def do(self, x: np.ndarray, counts: np.ndarray) -> Any:
        size, count = counts.shape
        split = (count, size) if self.is_tiled else (size, count)
        copies = x.reshape(replaced(x.shape, self.axis, *split))
        return wide_sum(copies, (self.axis - 1 if self.is_tiled else self.axis,))

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return Repeat(self.axis, self.is_tiled)(grad, inputs[1]), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, counts: Tensor) -> Tensor:
        size, count = counts.shape

        def element(index: Index, inner: Index) -> Expr:
            own = index[self.axis]
            (copy,) = inner
            position = copy * size + own if self.is_tiled else own * count + copy
            return x.at(replaced(index, self.axis, position))

        return builder.reduce("sum", shape, [count], element)


def copied(x: Node, axis: int, count: Size, is_tiled: bool) -> Node:
    size = last_sizes(x, -axis)[0]
    return x if count == 1 else Repeat(axis, is_tiled)(x, splat((size, count)))


def tile(x: Any, repetitions: Any) -> Node:
    """`a[..s, n] -> a[..s, k*n]`: copies of `x` side by side, so many along each of its last axes.

    The counts may be sizes. If there are more of them than `x` has axes, it gains axes in front.

    >>> gorg.evaluate(gorg.tile([1, 2], (2, 2)))
    array([[1, 2, 1, 2],
           [1, 2, 1, 2]])
    """
    result = as_node(x)
    given = listed(repetitions)
    if result.type.shape.row is None and len(given) > result.ndim:
        added = [None] * (len(given) - result.ndim)
        result = rearrange(result, result.ndim, [*added, *range(result.ndim)])
    for axis, count in enumerate(given, -len(given)):
        result = copied(result, axis, as_count(count, "a number of copies"), is_tiled=True)
    return result


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Node:
    """`a[..s, n] -> a[..s, k*n]`: each element so many times, along an axis or in the flat `x`.

    `repeats` is one count, which may be a size, or a vector with a count for each element of the
    axis. Counts that are computed give a size from data, and a negative one raises `ValueError`.

    >>> gorg.evaluate([gorg.repeat([1, 2], 2), gorg.repeat([1, 2, 3], [2, 0, 1])])
    [array([1, 1, 2, 2]), array([1, 1, 3])]
    """
    x = reshape(x, -1) if axis is None else as_node(x)
    axis = from_end(x, -1 if axis is None else axis)
    if symbolic.is_size(repeats):
        return copied(x, axis, as_count(repeats, "repeats"), is_tiled=False)
    given = as_node(repeats)
    shape = known_sizes(given)
    if len(shape) > 1 or (is_float(given.dtype) and shape != (0,)):
        refuse(f"repeats is one integer or a vector of them, not {given.type}")
    counts = literal_of(given)
    if counts is not None and (counts < 0).any():
        refuse(f"repeats cannot be negative, as {counts.min()} is", BadValueError)
    if shape in ((), (1,)):
        count = astype(given[0] if shape else given, dtypes.I64)
        size = as_extent(count if counts is None else counts.astype(np.int64).item(), "repeats")
        return copied(x, axis, size, is_tiled=False)
    problem = f"there are {shape[0]} counts, which is not the size of that axis of {{}}"
    x = conformed(x, resized(x, axis, shape[0]).type, problem)
    if counts is None:
        lengths = astype(given, dtypes.I64)
        return Runs(axis)(x, lengths, splat((_total(lengths),)))
    sources = asarray(np.repeat(np.arange(len(counts)), counts.astype(np.int64)))
    return gather_along(x, rearrange(sources, 1, [0, *[None] * (-axis - 1)]), axis)


def _total(counts: Node) -> Size:
    total = counts.sum()
    # A sum that wraps is negative, or else so large that even a rough one shows it.
    fits = (total >= 0) & (astype(counts, dtypes.F32).sum() < 1.5 * 2.0**63)
    problem = "repeats cannot be negative, or add up to more than an array can hold"
    return size_of(guarded(total, (counts >= 0).all() & fits, BadValueError, problem))
