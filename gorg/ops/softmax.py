"""Softmax and its logarithm, and the class labels that cross-entropy compares them with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BoundsError
from gorg.graph.node import Node
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor, widened
from gorg.ops.base import BuiltIn, Primitive, along
from gorg.ops.elementwise import call, scale, where
from gorg.ops.reductions import peak
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType

_BAD_LABEL = "label {index} is out of bounds for {size} classes"


@attrs.frozen
class _Normalising(BuiltIn):
    axis: int

    def type(self) -> Scheme:
        return parse_scheme(
            f"forall a: Float. a{along(self.axis, 'n')} -> a{along(self.axis, 'n')}"
        )

    def _shifted(self, x: np.ndarray) -> Any:
        return (x - np.max(x, self.axis, keepdims=True, initial=-np.inf)).astype(np.float64)


@attrs.frozen
class Softmax(_Normalising):
    def do(self, *inputs: np.ndarray) -> Any:
        weights = np.exp(self._shifted(inputs[0]))
        return (weights / weights.sum(self.axis, keepdims=True)).astype(inputs[0].dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        weighted = scale(grad, output)
        return [weighted - scale(weighted.sum(self.axis, keepdims=True), output)]

    def expand(self, *inputs: Node) -> Node:
        weights = call("exp", inputs[0] - peak(inputs[0], self.axis))
        return weights / weights.sum(self.axis, keepdims=True)


@attrs.frozen
class MaskedSoftmax(Softmax):
    """The same, except that a row with nothing but -inf gives zeros, and so has no gradient."""

    def do(self, *inputs: np.ndarray) -> Any:
        is_empty = np.all(inputs[0] == -np.inf, self.axis, keepdims=True)
        return np.where(is_empty, 0, Softmax.do(self, *inputs))

    def expand(self, *inputs: Node) -> Node:
        top = peak(inputs[0], self.axis)
        weights = call("exp", inputs[0] - where(top == -np.inf, 0, top))
        # Any other row has a 1 in it.
        return weights * (1 / call("maximum", weights.sum(self.axis, keepdims=True), 1))


@attrs.frozen
class LogSoftmax(_Normalising):
    def do(self, *inputs: np.ndarray) -> Any:
        shifted = self._shifted(inputs[0])
        total = np.exp(shifted).sum(self.axis, keepdims=True)
        return (shifted - np.log(total)).astype(inputs[0].dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [grad - scale(grad.sum(self.axis, keepdims=True), call("exp", output))]

    def expand(self, *inputs: Node) -> Node:
        shifted = inputs[0] - peak(inputs[0], self.axis)
        return shifted - call("log", call("exp", shifted).sum(self.axis, keepdims=True))


@attrs.frozen
class IsLabel(Primitive):
    """True at each row's label. A row whose label is `ignored` has none; a bad label raises."""

    ignored: int | None

    def type(self) -> Scheme:
        return parse_scheme("forall b: Integral. a[..s, c] -> b[..s] -> bool[..s, c]")

    def diff_wrt(self) -> Sequence[bool]:
        return False, False

    def do(self, *inputs: np.ndarray) -> Any:
        classes, labels = inputs[0].shape[-1], inputs[1][..., None]
        counted = labels != self.ignored
        if (bad := labels[counted & ((labels < 0) | (labels >= classes))]).size:
            raise BoundsError(_BAD_LABEL.format(index=bad.max(), size=classes))
        return counted & (labels == np.arange(classes))

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        classes, labels = inputs[0].shape[-1], inputs[1]

        def is_ignored(label: Expr) -> Expr:
            return expr.FALSE if self.ignored is None else label.equals(self.ignored)

        def is_valid(label: Expr) -> Expr:
            return is_ignored(label) | ((label >= 0) & (label < expr.index_value(classes)))

        def element(index: Index) -> Expr:
            label = widened(labels.at(index[:-1]))
            return expr.select(is_ignored(label), -1, label).equals(expr.index_value(index[-1]))

        builder.check(labels, is_valid, _BAD_LABEL, classes)
        return builder.map(result.shape.sizes, element)
