"""Formulas that lose all their digits or overflow, replaced as they are built by ones that do not.

The nodes that a formula was made of stay as they are for their other users. The replacement
remembers them, for a gradient that is asked for by one of them: see `reverse.between`. A
formula that counts on their rounding gets them back: see `compensation.py`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from gorg.graph import scope
from gorg.graph.node import Application, Constant, Node, Replaced, Ticket
from gorg.graph.walk import applications
from gorg.ops import compensation
from gorg.ops.elementwise import Elementwise, call
from gorg.ops.layout import Rearrange
from gorg.ops.reductions import Reduce, logsumexp
from gorg.ops.softmax import LogSoftmax, Softmax


def stable_call(name: str, *operands: Any) -> Node:
    written = call(name, *operands)
    if name in compensation.JOINING and (joined := _with_operands_restored(written)) is not None:
        return joined
    if name not in ("log", "log1p", "subtract", "divide"):
        return written
    pattern = _Pattern(operands)
    if (stable := pattern.replacement(name, *written.inputs)) is None:
        return written
    made = _replace(written, stable, pattern.skipped)
    if compensation.rounded_operand(written) is not None:
        made.since_rewrite = 0
    return stable


def _replace(written: Node, built: Node, skipped: Iterable[Node]) -> Application:
    assert written._application is not None and built._application is not None
    as_written = attrs.evolve(written._application, outputs=(built,))
    built._application.replaces = Replaced(as_written, frozenset(skipped))
    return built._application


def _with_operands_restored(written: Node) -> Node | None:
    """None unless it joins the parts of a formula that makes up for its own rounding."""
    # A derivative is that of the formula that was built, and does not change it.
    if written._origin.forward or not (new := compensation.restored(written.inputs)):
        return None
    assert written.op is not None
    joined: Node = written.op(*(new.get(x, x) for x in written.inputs))
    earlier = (made.replaces.skipped for made in applications(new) if made.replaces)
    _replace(written, joined, frozenset(new).union(*earlier))
    return joined


class _Pattern:
    def __init__(self, given: tuple[Any, ...]) -> None:
        self.given = given
        self.skipped: set[Node] = set()

    def operands(self, node: Node | None, kind: Any) -> tuple[Node, ...]:
        """There are none unless that op made it, within the body that is being traced."""
        if node is None or not (made := node._application) or not scope.is_local(node):
            return ()
        if not (made.op == Elementwise(kind) if isinstance(kind, str) else type(made.op) is kind):
            return ()
        self.skipped |= {node, *(made.replaces.skipped if made.replaces else ())}
        return node.inputs

    def operand(self, node: Node | None, kind: Any) -> Node | None:
        return next(iter(self.operands(node, kind)), None)

    def is_one(self, node: Node) -> bool:
        if not isinstance(node, Constant) or isinstance(node, Ticket) or node.type.shape.sizes:
            return False
        literal = node._literal
        if node.type.shape.row is not None or not isinstance(literal, np.ndarray) or literal != 1:
            return False
        self.skipped.add(node)
        return True

    def added_to_one(self, node: Node) -> Node | None:
        match self.operands(node, "add"):
            case a, b:
                return b if self.is_one(a) else a if self.is_one(b) else None
        return None

    def replacement(self, name: str, x: Node, y: Node | None = None) -> Node | None:
        if y is None:
            return self._log(x) if name == "log" else self._softplus(x)
        if name == "divide":
            return self._reciprocal(y) if self.is_one(x) else None
        if self.is_one(y) and (exponent := self.operand(x, "exp")) is not None:
            return call("expm1", exponent)
        if self.is_one(x) and (exponent := self.operand(y, "exp")) is not None:
            return 0 - call("expm1", exponent)
        if self.is_one(x) and (logit := self.operand(y, "sigmoid")) is not None:
            return call("sigmoid", -logit)
        return None

    def _reciprocal(self, x: Node) -> Node | None:
        skipped = set(self.skipped)
        if (exponent := self.operand(self.added_to_one(x), "exp")) is not None:
            return call("sigmoid", -exponent)
        if isinstance(self.given[0], Node):  # The derivative by `x` may be differentiated by it.
            return None
        self.skipped = skipped
        return call("reciprocal", x)  # The same value, but its derivative needs no division.

    def _softplus(self, x: Node) -> Node | None:
        exponent = self.operand(x, "exp")
        return None if exponent is None else call("softplus", exponent)

    def _log(self, x: Node) -> Node | None:
        result: Node | None
        if (small := self.added_to_one(x)) is not None:
            result = self._softplus(small)
            return call("log1p", small) if result is None else result
        match self.operands(x, "subtract"):
            case one, small if self.is_one(one):
                return call("log1p", -small)
        if (logit := self.operand(x, "sigmoid")) is not None:
            return call("subtract", 0, call("softplus", -logit))
        if isinstance(x.op, Softmax) and (logit := self.operand(x, Softmax)) is not None:
            stable: Node = LogSoftmax(x.op.axis)(logit)
            return stable
        if isinstance(x.op, Rearrange):  # As `keepdims` leaves it.
            result = self._log_of_sum(self.operand(x, Rearrange))
            result = None if result is None else x.op(result)
            return result
        return self._log_of_sum(x)

    def _log_of_sum(self, x: Node | None) -> Node | None:
        if x is None or not isinstance(x.op, Reduce) or x.op.kind != "sum":
            return None
        exponent = self.operand(self.operand(x, Reduce), "exp")
        return None if exponent is None else logsumexp(exponent, x.op.axes)
