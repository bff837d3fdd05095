"""Errors that only the data can show, such as a singular matrix. Compiled code checks for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import DATA_ERRORS, GorgError, Origin
from gorg.graph import scope
from gorg.graph.node import Node, blank, like
from gorg.ir import checks, expr
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops.base import Primitive
from gorg.ops.effects import After
from gorg.ops.elementwise import where
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType


@attrs.frozen
class Require(Primitive):
    """Its operand, if every element of that is true. Otherwise the call raises."""

    error: str
    """A key of `DATA_ERRORS`."""
    message: str
    """It holds the user's line, which a saved graph would not otherwise know."""

    def __str__(self) -> str:
        return "require"

    def type(self) -> Scheme:
        return parse_scheme("bool[..s] -> bool[..s]")

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, *inputs: np.ndarray) -> Any:
        if not inputs[0].all():
            raise DATA_ERRORS[self.error](self.message)
        return inputs[0]

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        checks.require(builder, inputs[0], DATA_ERRORS[self.error], self.message)
        return builder.map(result.shape.sizes, lambda _: expr.TRUE)


def guarded(x: Node, condition: Node, error: type[GorgError], problem: str) -> Node:
    """`x`, in a node that raises unless `condition`, which broadcasts to it, holds everywhere.

    The `where` compiles to nothing. It makes each derivative need the check, as the value does.
    """
    origin = Origin.here()
    checked = Require(error.__name__, f"{origin.name} at {origin.root}: {problem}")(condition)
    # A derivative may be part of a loop's body, which the trace around it knows nothing of.
    if origin.forward is None:
        scope.add_effect(After()(blank(()), checked))
    return where(checked, x, like(x))
