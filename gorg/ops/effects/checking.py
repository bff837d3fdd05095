"""Errors that only the data can show, such as NaN or a bad parameter. Compiled code checks too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.errors import DATA_ERRORS, GorgError
from gorg.graph import scope
from gorg.graph.node import Node, like, refuse, splat
from gorg.ir import checks, expr
from gorg.ir.builder import Builder, escaped
from gorg.ir.checks import Grade
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.table import where
from gorg.support.origins import Origin


@saved.op("CheckNumerics", place=saved.TEXT, note=saved.TEXT, is_gradient=saved.FLAG)
@attrs.frozen
class CheckNumerics(Primitive):
    place: str
    note: str
    is_gradient: bool = False

    title = "check_numerics"
    signature = "a[..s] -> a[..s]"

    @property
    def _message(self) -> str:
        found = f"check_numerics at {escaped(self.place)} found {{value}}"
        if self.is_gradient:
            found += " in the gradient"
        return f"{escaped(self.note)}: {found}" if self.note else found

    def do(self, x: np.ndarray) -> Any:
        found = Grade.of(x)
        if found:
            raise found.error(self._message)
        return x

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        # The value is checked even where only the gradient is wanted.
        return [attrs.evolve(self, is_gradient=True)(After()(grad, output))]

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        found = checks.grade(builder, x)
        checks.fail_if(builder, found > 0, found, self._message)
        return x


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
        refuse(
            f"the message is text, not {message!r}; put several values in a tuple", given=message
        )
    op = CheckNumerics(str(Origin.here()), message)

    def checked(leaf: Any) -> Node:
        result = op(leaf)
        scope.add_effect(After()(splat(()), result))
        return result

    return tree.map(checked, x)


@saved.op("Require", error=saved.one_of(*DATA_ERRORS), message=saved.TEXT)
@attrs.frozen
class Require(Primitive):
    """Its operand, if every element of that is true. Otherwise the call raises."""

    error: str
    """A key of `DATA_ERRORS`."""
    message: str
    """It holds the user's line, which a saved graph would not otherwise know."""

    title = "require"
    signature = "bool[..s] -> bool[..s]"

    def do(self, condition: np.ndarray) -> Any:
        if not condition.all():
            raise DATA_ERRORS[self.error](self.message)
        return condition

    def lower(self, builder: Builder, shape: Index, condition: Tensor) -> Tensor:
        checks.require(builder, condition, DATA_ERRORS[self.error], self.message)
        return builder.map(shape, lambda _: expr.TRUE)


def guarded(x: Node, condition: Node, error: type[GorgError], problem: str) -> Node:
    """`x`, in a node that raises unless `condition`, which broadcasts to it, holds everywhere.

    The `where` compiles to nothing. It makes each derivative need the check, as the value does.
    """
    return where(require(condition, error, problem), x, like(x))


def require(condition: Node, error: type[GorgError], problem: str) -> Node:
    """Make a call of the function that is being traced raise, unless `condition` holds."""
    origin = Origin.here()
    message = f"{origin.name} at {origin.root}: {problem}"
    catch = scope.innermost().catch
    if catch and origin.forward is None and catch(condition, error(message)):
        return condition
    checked = Require(error.__name__, message)(condition)
    # A derivative may be part of a loop's body, which the trace around it knows nothing of.
    if origin.forward is None:
        scope.add_effect(After()(splat(()), checked))
    return checked
