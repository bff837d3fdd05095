"""Running sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, blank, last_sizes, refuse
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops.base import Primitive, along, from_end
from gorg.ops.layout import flip
from gorg.ops.reductions import accumulable
from gorg.ops.slicing import Unslice
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType


@attrs.frozen
class CumulativeSum(Primitive):
    axis: int

    def type(self) -> Scheme:
        return parse_scheme(f"forall a: Num. a{along(self.axis, 'n')} -> a{along(self.axis, 'n')}")

    def do(self, *inputs: np.ndarray) -> Any:
        (x,) = inputs
        wide = np.float64 if x.dtype.kind == "f" else x.dtype
        return np.cumsum(x, self.axis, wide).astype(x.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [flip(self(flip(grad, self.axis)), self.axis)]

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        return builder.cumulate("sum", inputs[0], self.axis)


def cumulative_sum(
    x: Any, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Node:
    """`forall a: Num. a[..s, n] -> a[..s, n]`, for any axis, which a vector need not give.

    With `include_initial` a zero comes first, which makes the axis one longer.

    >>> gorg.evaluate(gorg.cumulative_sum([1, 2, 3], include_initial=True))
    array([0, 1, 3, 6])
    """
    x = accumulable(x, dtype)
    if axis is None and x.ndim != 1:
        refuse(f"give the axis to sum along, since {x.type} is not a vector")
    axis = from_end(x, -1 if axis is None else axis)
    result: Node = CumulativeSum(axis)(x)
    if include_initial:
        result = Unslice(axis, 1)(result, blank((1, last_sizes(x, -axis)[0] + 1)))
    return result
