"""Checking one value, and its gradient, for NaN and infinity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.errors import Origin
from gorg.graph import scope
from gorg.graph.node import Node, blank, refuse
from gorg.ir import checks
from gorg.ir.builder import Builder
from gorg.ir.checks import Grade
from gorg.ir.stages import Tensor
from gorg.ops.base import Primitive
from gorg.ops.effects import After
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType


@attrs.frozen
class CheckNumerics(Primitive):
    place: str
    note: str
    is_gradient: bool = False

    def __str__(self) -> str:
        return "check_numerics"

    def type(self) -> Scheme:
        return parse_scheme("a[..s] -> a[..s]")

    @property
    def _message(self) -> str:
        place, note = checks.escaped(self.place), checks.escaped(self.note)
        found = f"check_numerics at {place} found {{value}}{' in the gradient' * self.is_gradient}"
        return f"{note}: {found}" if note else found

    def do(self, *inputs: np.ndarray) -> Any:
        if found := Grade.of(inputs[0]):
            raise found.error(self._message)
        return inputs[0]

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        # The value is checked even where only the gradient is wanted.
        return [attrs.evolve(self, is_gradient=True)(After()(grad, output))]

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        found = checks.grade(builder, inputs[0])
        checks.fail_if(builder, found > 0, found, self._message)
        return inputs[0]


def check_numerics(x: Any, message: str = "") -> Any:
    """`a[..s] -> a[..s]`: the same value, or nest of values, unless it holds NaN or an infinity.

    Then the call raises `NumericsError`, and so it does if the gradient that flows back through
    here holds one. Go on with the result: only that has the gradient checked.

    >>> x = gorg.input("x", "f64[n]")
    >>> gorg.evaluate(gorg.check_numerics(gorg.log(x), "the logs"), {x: [1.0, 0.0]})
    Traceback (most recent call last):
    gorg.errors.NumericsError: the logs: check_numerics at ... found an infinity
    """
    if not isinstance(message, str):
        refuse(f"the message is text, not {message!r}; put several values in a tuple")
    op = CheckNumerics(str(Origin.here()), message)

    def checked(leaf: Any) -> Node:
        result: Node = op(leaf)
        scope.add_effect(After()(blank(()), result))
        return result

    return tree.map(checked, x)
