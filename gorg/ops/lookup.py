"""The check on an embedding's indices, of which a negative one is a mistake."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BoundsError
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops.base import Primitive
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType

_NO_ROW = "index {index} is out of bounds for {size} embeddings"


@attrs.frozen
class RowNumbers(Primitive):
    """The indices as they are, if each is the number of a row of the table."""

    def type(self) -> Scheme:
        return parse_scheme("forall b: Integral. a[n, d] -> b[..s] -> b[..s]")

    def diff_wrt(self) -> Sequence[bool]:
        return False, False

    def do(self, *inputs: np.ndarray) -> Any:
        count, indices = len(inputs[0]), inputs[1]
        if (bad := indices[(indices < 0) | (indices >= count)]).size:
            raise BoundsError(_NO_ROW.format(index=bad.max(), size=count))
        return indices

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        count, indices = inputs[0].shape[0], inputs[1]
        builder.check(indices, lambda x: (x >= 0) & (x < expr.index_value(count)), _NO_ROW, count)
        return builder.map(indices.shape, indices.at)
