"""Scaling to mean 0 and variance 1, which is what batch, layer and group norm share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, like
from gorg.ops import saved
from gorg.ops.base import BuiltIn, are_ascending, dims, shape_text
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.elementwise.table import call, scale
from gorg.ops.reductions.reduce import mean, sum
from gorg.ops.shapes.broadcasting import stretch_like


def moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """The mean and the variance. Compiled, all who ask for them share one computation."""
    wide = widened(x)
    centre = mean(wide, axes, keepdims=True)
    variance = mean(call("square", wide - centre), axes, keepdims=True)
    return astype(centre, x.dtype), astype(variance, x.dtype)


@saved.op("Standardise", axes=saved.AXES, needs_two=saved.FLAG)
@attrs.frozen
class Standardise(BuiltIn):
    """`(x - mean) / sqrt(variance + eps) * gain + shift`, with the moments taken over some axes.

    The operands are `x`, `eps`, `gain` and `shift`. The last two have size 1 on those axes.
    All their gradients come from one pass for two sums and one for the result, which keep nothing
    the size of `x`. Taken op by op, the formula's would need five sums.
    """

    axes: tuple[int, ...]
    """Counted from the end, and in order."""
    needs_two: bool = False
    """Whether it is an error for each mean to be of fewer than two elements."""

    @property
    def signature(self) -> str:
        names = dims(-self.axes[0])
        kept = ("1" if axis in self.axes else name for axis, name in enumerate(names, self.axes[0]))
        whole = f"a{shape_text('..s', names)}"
        small = f"a{shape_text('..s', kept)}"
        count = "*".join(names[axis] for axis in self.axes)
        bound = f" where {count} >= 2" if self.needs_two else ""
        return f"forall a: Float. {whole} -> a[] -> {small} -> {small} -> {whole}{bound}"

    def on(self, x: Node, eps: Any, gain: Node | None = None, shift: Node | None = None) -> Node:
        template = sum(like(x), self.axes, keepdims=True)
        gain = like(template, 1) if gain is None else stretch_like(gain, template)
        shift = like(template) if shift is None else stretch_like(shift, template)
        result: Node = self(x, eps, gain, shift)
        return result

    def diff_wrt(self) -> Sequence[bool]:
        return True, False, True, True

    def do(self, x: np.ndarray, eps: np.ndarray, gain: np.ndarray, shift: np.ndarray) -> Any:
        count = np.float64(np.prod([x.shape[axis] for axis in self.axes]))
        centred = x - x.sum(self.axes, np.float64, keepdims=True) / count
        variance = np.square(centred).sum(self.axes, keepdims=True) / count
        return (centred / np.sqrt(variance + eps) * gain + shift).astype(x.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, eps, gain, grad = map(widened, (*inputs[:3], grad))
        centre, variance = moments(x, self.axes)
        inverse = call("rsqrt", variance + eps)
        plain = (x - centre) * inverse
        to_gain = sum(scale(grad, plain), self.axes, keepdims=True)
        to_shift = sum(grad, self.axes, keepdims=True)
        count = math.prod(x.shape[axis] for axis in self.axes)
        rest = grad - to_shift / count - scale(to_gain / count, plain)
        pulled = scale(rest, inverse * gain), None, to_gain, to_shift
        return [None if part is None else astype(part, output.dtype) for part in pulled]

    def expand(self, x: Node, eps: Node, gain: Node, shift: Node) -> Node:
        centre, variance = moments(x, self.axes)
        return (x - centre) * (call("rsqrt", variance + eps) * gain) + shift

    def is_valid(self, operands: int) -> bool:
        return are_ascending(self.axes)
