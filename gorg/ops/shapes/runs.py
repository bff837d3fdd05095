"""Repeating each element by a count of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, last_sizes, like
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, along, replaced
from gorg.ops.by_indices import ByIndicesDiff
from gorg.ops.creation.arrays import iota
from gorg.types import dtypes
from gorg.types.dtypes import I64


@saved.op("Runs", axis=saved.AXIS)
@attrs.frozen
class Runs(Primitive):
    """The counts are not negative, and add up to `k`. If not, it still stays within its arrays."""

    axis: int

    title = "repeat"
    keeps_range = True

    @property
    def signature(self) -> str:
        return along(self.axis, "a[..s, n] -> i64[n] -> b[k] -> a[..s, k]")

    def do(self, x: np.ndarray, counts: np.ndarray, template: np.ndarray) -> Any:
        sources = np.searchsorted(np.cumsum(counts), np.arange(len(template)), "right")
        return np.take(x, sources, self.axis, mode="clip")

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, counts, template = inputs
        sources = Runs(-1)(iota(last_sizes(counts, 1)[0]), counts, template)
        return ByIndicesDiff(self.axis, 1, is_checked=True)(like(x), sources, grad), None, None

    def routine(self, builder: Builder, results: Sequence[Tensor], *inputs: Tensor) -> Any:
        x, counts, template = inputs
        numbers = *counts.shape, *template.shape
        if len(x.shape) == 1 and x.dtype in dtypes.NUM:
            builder.routine("repeat", numbers, [x, counts], results)
            return results
        sources = Tensor.new(I64, template.shape)
        builder.routine("repeat", numbers, [_positions(builder, counts), counts], [sources])
        return [self._gathered(builder, results[0].shape, x, sources)]

    def lower(
        self, builder: Builder, shape: Index, x: Tensor, counts: Tensor, template: Tensor
    ) -> Tensor:
        """Each run's number goes at its start, and a running maximum spreads that along the run."""
        ends = builder.cumulate("sum", counts, 0)

        def start(index: Index) -> tuple[Index, Expr]:
            place = ends.at(index) - counts.at(index)
            fits = (place >= 0) & (place < expr.index_value(template.shape[0]))
            return (expr.as_index(place),), fits & (counts.at(index) > 0)

        zeros = builder.map(template.shape, lambda _: expr.index_value(0))
        numbers = _positions(builder, counts)
        marks = builder.scatter(zeros, numbers, start, overwrites=True, is_unique=True)
        return self._gathered(builder, shape, x, builder.cumulate("max", marks, 0))

    def _gathered(self, builder: Builder, shape: Index, x: Tensor, sources: Tensor) -> Tensor:
        has_elements = expr.at_least(x.shape[self.axis], 1)

        def element(index: Index) -> Expr:
            source = expr.as_index(sources.at((index[self.axis],)))
            return x.at(replaced(index, self.axis, source), has_elements)

        return builder.map(shape, element)


def _positions(builder: Builder, vector: Tensor) -> Tensor:
    return builder.map(vector.shape, lambda index: expr.index_value(index[0]))
