"""Softmax and its logarithm, and the class labels that cross-entropy compares them with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node
from gorg.graph.op import Wording
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor, widened
from gorg.ops import saved
from gorg.ops.base import BuiltIn, Primitive, along, raise_if_any
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.reductions.reduce import peak

_BAD_LABEL = "label {index} is out of bounds for {size} classes"


@attrs.frozen
class _Normalising(BuiltIn):
    axis: int

    @property
    def signature(self) -> str:
        return along(self.axis, "forall a: Float. a[..s, n] -> a[..s, n]")

    def _shifted(self, x: np.ndarray) -> Any:
        return (x - np.max(x, self.axis, keepdims=True, initial=-np.inf)).astype(np.float64)


@saved.op("Softmax", axis=saved.AXIS)
@attrs.frozen
class Softmax(_Normalising):
    def do(self, x: np.ndarray) -> Any:
        weights = np.exp(self._shifted(x))
        return (weights / weights.sum(self.axis, keepdims=True)).astype(x.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        weighted = scale(grad, output)
        return [weighted - scale(weighted.sum(self.axis, keepdims=True), output)]

    def expand(self, x: Node) -> Node:
        weights = call("exp", x - peak(x, self.axis))
        return weights / weights.sum(self.axis, keepdims=True)


@saved.op("MaskedSoftmax", axis=saved.AXIS)
@attrs.frozen
class MaskedSoftmax(Softmax):
    """The same, except that a row with nothing but -inf gives zeros, and so has no gradient."""

    def do(self, x: np.ndarray) -> Any:
        is_empty = np.all(x == -np.inf, self.axis, keepdims=True)
        return np.where(is_empty, 0, Softmax.do(self, x))

    def expand(self, x: Node) -> Node:
        top = peak(x, self.axis)
        weights = call("exp", x - where(top == -np.inf, 0, top))
        # Any other row has a 1 in it.
        return weights * (1 / call("maximum", weights.sum(self.axis, keepdims=True), 1))


@saved.op("LogSoftmax", axis=saved.AXIS)
@attrs.frozen
class LogSoftmax(_Normalising):
    def do(self, x: np.ndarray) -> Any:
        shifted = self._shifted(x)
        total = np.exp(shifted).sum(self.axis, keepdims=True)
        return (shifted - np.log(total)).astype(x.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [grad - scale(grad.sum(self.axis, keepdims=True), call("exp", output))]

    def expand(self, x: Node) -> Node:
        shifted = x - peak(x, self.axis)
        return shifted - call("log", call("exp", shifted).sum(self.axis, keepdims=True))


@saved.op("IsLabel", ignored=saved.optional(saved.between(-saved.MAX_INT - 1, saved.MAX_INT)))
@attrs.frozen
class IsLabel(Primitive):
    """True at each row's label. A row whose label is `ignored` has none; a bad label raises."""

    ignored: int | None

    signature = "forall b: Integral. a[..s, c] -> b[..s] -> bool[..s, c]"
    _wording = Wording(
        {
            "size": "the labels do not match the rows of the logits",
            "rank": "class indices must have one axis fewer than the logits",
            "dtype": "class indices must be integers, not {right}",
        }
    )

    def do(self, logits: np.ndarray, labels: np.ndarray) -> Any:
        classes = logits.shape[-1]
        labels = labels[..., None]
        counted = labels != self.ignored
        bad = labels[counted & ((labels < 0) | (labels >= classes))]
        raise_if_any(bad, _BAD_LABEL, classes)
        return counted & (labels == np.arange(classes))

    def lower(self, builder: Builder, shape: Index, logits: Tensor, labels: Tensor) -> Tensor:
        classes = logits.shape[-1]

        def is_ignored(label: Expr) -> Expr:
            return expr.FALSE if self.ignored is None else label.equals(self.ignored)

        def is_valid(label: Expr) -> Expr:
            return is_ignored(label) | ((label >= 0) & (label < expr.index_value(classes)))

        def element(index: Index) -> Expr:
            label = widened(labels.at(index[:-1]))
            return expr.select(is_ignored(label), -1, label).equals(expr.index_value(index[-1]))

        builder.check(labels, is_valid, _BAD_LABEL, classes)
        return builder.map(shape, element)
