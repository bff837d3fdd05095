"""Scaling to mean 0 and variance 1, which is what batch, layer and group norm share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node
from gorg.ops.base import BuiltIn, dims, shape_text
from gorg.ops.elementwise import call, scale
from gorg.ops.reductions import mean
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme


def moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """The mean and the variance. Compiled, all who ask for them share one computation."""
    centre = mean(x, axes, keepdims=True)
    return centre, mean(call("square", x - centre), axes, keepdims=True)


@attrs.frozen
class Standardise(BuiltIn):
    """`(x - mean) / sqrt(variance + eps)` over some axes. The second operand is `eps`.

    Its gradient takes one pass for two sums and one for the result, and keeps nothing the size of
    `x`. That of the formula, taken op by op, takes a pass for each of its three sums.
    """

    axes: tuple[int, ...]
    """Counted from the end, and in order."""
    needs_two: bool = False
    """Whether it is an error for each mean to be of fewer than two elements."""

    def type(self) -> Scheme:
        names = dims(-self.axes[0])
        shape = shape_text("..s", names)
        bound = f" where {'*'.join(names[axis] for axis in self.axes)} >= 2" * self.needs_two
        return parse_scheme(f"forall a: Float. a{shape} -> a[] -> a{shape}{bound}")

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, *inputs: np.ndarray) -> Any:
        x, eps = inputs
        count = np.float64(np.prod([x.shape[axis] for axis in self.axes]))
        centred = x - x.sum(self.axes, np.float64, keepdims=True) / count
        variance = np.square(centred).sum(self.axes, keepdims=True) / count
        return (centred / np.sqrt(variance + eps)).astype(x.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, eps = inputs
        shift, tilt = (mean(y, self.axes, keepdims=True) for y in (grad, scale(grad, output)))
        gain = call("rsqrt", moments(x, self.axes)[1] + eps)
        return scale(grad - shift - scale(tilt, output), gain), None

    def expand(self, *inputs: Node) -> Node:
        x, eps = inputs
        centre, variance = moments(x, self.axes)
        return (x - centre) * call("rsqrt", variance + eps)
