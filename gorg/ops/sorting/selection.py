"""Partitions: rows in which the elements of some ranks are in their places, found in linear time.

The order between those places is open, and a whole sort is one answer. So backends may differ.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, like
from gorg.ir.algorithms import ranking, sorting
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.sorting.ordering import Argsort, Pick, Sort, Unpick


@saved.op("Partition")
@attrs.frozen
class Partition(BuiltIn):
    """A rank that is out of range asks for nothing."""

    title = "partition"
    signature = "a[..s, n] -> i64[k] -> a[..s, n]"

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, x: np.ndarray, ranks: np.ndarray) -> Any:
        return Sort(False).do(x)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        """Whatever its order, the result sorts to the same as the operand does."""
        by_rank = Pick()(grad, Argsort(False)(output))
        return Unpick()(like(grad), Argsort(False)(inputs[0]), by_rank), None

    def routine(self, builder: Builder, results: Sequence[Tensor], x: Tensor, ranks: Tensor) -> Any:
        if not ranking.is_available(builder, x):
            return None
        return [ranking.values(builder, x, descending=False, ranks=ranks)]

    def expand(self, x: Node, ranks: Node) -> Any:
        return Sort(False)(x)


@saved.op("Argpartition")
@attrs.frozen
class Argpartition(BuiltIn):
    title = "argpartition"
    signature = "a[..s, n] -> i64[k] -> i64[..s, n]"
    gives_positions = True

    def diff_wrt(self) -> Sequence[bool]:
        return False, False

    def do(self, x: np.ndarray, ranks: np.ndarray) -> Any:
        return Argsort(False).do(x)

    def routine(self, builder: Builder, results: Sequence[Tensor], x: Tensor, ranks: Tensor) -> Any:
        if not ranking.is_available(builder, x):
            return None
        keys = builder.map(x.shape, lambda index: sorting.key(x.at(index)))
        return [ranking.positions(builder, keys, x.shape[-1], ranks)]

    def expand(self, x: Node, ranks: Node) -> Node:
        return Argsort(False)(x)
