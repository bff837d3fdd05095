"""Patterns, which are written as the formulas that they match: `log(1 + exp(x))`."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Application, Constant, Node
from gorg.graph.op import Op
from gorg.ops.elementwise.casting import Cast
from gorg.ops.elementwise.table import Elementwise
from gorg.ops.rewrites.deferred import Deferred
from gorg.types import dtypes
from gorg.types.constraints import Promotion, pending_on
from gorg.types.promotion import Rule
from gorg.types.terms import RESOLVE
from gorg.types.variables import DTypeVar, Element, members

_COMMUTATIVE = ("add", "multiply")


def row_name(op: object) -> str | None:
    """Which row of the elementwise table the op is or stands for, if any."""
    return op.name if isinstance(op, Elementwise | Deferred) else None


def is_promotion(application: Application) -> bool:
    """Whether it is a cast that only widens a float, or may yet turn out to change nothing."""
    if not isinstance(application.op, Cast):
        return False
    source = application.inputs[0].dtype
    target = application.outputs[0].dtype
    if source is target:
        return True
    if isinstance(source, DTypeVar):
        variables = (x for x in (source, target) if isinstance(x, DTypeVar))
        rarest = min(variables, key=lambda variable: variable.watcher_count)
        waiting = (pending.constraint.apply(RESOLVE) for pending in pending_on(rarest))
        return any(_promotes(x, source, target) for x in waiting if isinstance(x, Promotion))
    return source in dtypes.INEXACT and all(
        dtypes.holds_exactly(x, source) for x in members(target)
    )


def _promotes(promotion: Promotion, source: Element, target: Element) -> bool:
    is_widening = promotion.rule is not Rule.REAL and promotion.result is target
    return is_widening and any(operand is source for operand in promotion.operands)


def uncast(node: Node, leaves: Container[Node] = ()) -> Node:
    """The node behind the casts that promotion put in front of an op, or one of `leaves`."""
    while node not in leaves and node._application and is_promotion(node._application):
        node = node.inputs[0]
    return node


def operand_orders(application: Application) -> list[tuple[Node, ...]]:
    """Its inputs, in each order that gives the same result."""
    if row_name(application.op) in _COMMUTATIVE:
        return [application.inputs, application.inputs[::-1]]
    return [application.inputs]


@attrs.frozen
class Match:
    named: dict[str, Any]
    """The node for each variable of the pattern, and the op for each `any_op`."""
    inner: tuple[Node, ...] = ()
    """The other nodes below the root, which a replacement skips. The outermost come first."""


@attrs.frozen
class Pattern:
    """With no `op`, it is a variable, which matches one node. An operand may be a whole number."""

    name: str
    op: Callable[[Op], bool] | None = None
    operands: tuple[Pattern | int, ...] = ()
    is_named: bool = False
    """Whether a replacement is given the op, for its parameters."""

    def __add__(self, other: Pattern | int) -> Pattern:
        return row("add")(self, other)

    def __radd__(self, other: int) -> Pattern:
        return row("add")(other, self)

    def __sub__(self, other: Pattern | int) -> Pattern:
        return row("subtract")(self, other)

    def __rsub__(self, other: int) -> Pattern:
        return row("subtract")(other, self)

    def __mul__(self, other: Pattern) -> Pattern:
        return row("multiply")(self, other)

    def __truediv__(self, other: Pattern) -> Pattern:
        return row("divide")(self, other)

    def __rtruediv__(self, other: int) -> Pattern:
        return row("divide")(other, self)

    def __neg__(self) -> Pattern:
        return row("negative")(self)


def row(name: str) -> Callable[..., Pattern]:
    """For a row of the elementwise table."""
    return lambda *operands: Pattern(name, lambda op: row_name(op) == name, operands)


def any_op(name: str, test: Callable[[Op], bool]) -> Callable[..., Pattern]:
    """For the ops that pass `test`. A replacement gets the one that was found, as `name`."""
    return lambda *operands: Pattern(name, test, operands, is_named=True)


@attrs.frozen
class Matcher:
    _maker: Callable[[Node], Application | None]
    """The application that gives a node, or None if a pattern may not look behind that node."""
    _kept: Container[Node] = ()
    """These match only a variable, so that no replacement skips them."""

    def match(self, pattern: Pattern, application: Application) -> Match | None:
        """It recurses only as deep as the pattern is, with the casts between its ops."""
        if pattern.op is None or not pattern.op(application.op):
            return None
        for inputs in operand_orders(application):
            parts = map(self._operand, pattern.operands, inputs)
            found = [part for part in parts if part is not None]
            bindings = [binding for part in found for binding in part.named.items()]
            if pattern.is_named:
                bindings.append((pattern.name, application.op))
            named = dict(bindings)
            is_consistent = all(named[name] is value for name, value in bindings)
            if len(found) == len(inputs) and is_consistent:
                return Match(named, tuple(node for part in found for node in part.inner))
        return None

    def _operand(self, pattern: Pattern | int, node: Node) -> Match | None:
        if isinstance(pattern, Pattern) and pattern.op is None:
            return Match({pattern.name: node})
        if node in self._kept:
            return None
        if isinstance(pattern, int):
            return self._number(pattern, node)
        application = self._maker(node)
        if application is None:
            return None
        if is_promotion(application):
            found = self._operand(pattern, application.inputs[0])
        else:
            found = self.match(pattern, application)
        return None if found is None else Match(found.named, (node, *found.inner))

    def _number(self, value: int, node: Node) -> Match | None:
        """Every dtype holds the numbers in patterns, so it may have been cast."""
        made = self._maker(node)
        constant = made.inputs[0] if made and isinstance(made.op, Cast) else node
        if constant in self._kept or not _is_scalar_constant(constant, value):
            return None
        return Match({}, (node,) if constant is node else (node, constant))


def _is_scalar_constant(node: Node, value: int) -> bool:
    # An array of them would stretch the other operand, which the replacement would not.
    if type(node) is not Constant or node.type.shape.sizes or node.type.shape.row is not None:
        return False
    return isinstance(node._literal, np.ndarray) and bool(node._literal == value)
