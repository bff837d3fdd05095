"""A range analysis that keeps the positions in a loaded graph inside their arrays.

`Put` and a few other ops take positions on trust, because the functions that build them check
first. A file need not have been built so. Here the range of each position is worked out from the
graph, and one that cannot be shown to fit is clamped, which changes no result of an honest file.

    gather(x: f32[n], k)    =>    gather(x, maximum(minimum(k, max(n - 1, 0)), 0))
"""

from __future__ import annotations

from collections.abc import Sequence

from gorg.graph.node import Constant, Node, as_node
from gorg.graph.op import Op
from gorg.graph.symbolic import public
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.table import Elementwise, call
from gorg.types import dtypes, sizes
from gorg.types.sizes import Poly, Size


class Ranges:
    def __init__(self) -> None:
        self._greatest: dict[Node, Size] = {}
        """Each element of these is from 0 to that size. A sum that wraps has a size too great for
        any array, and nothing here makes a bound smaller again."""

    def note(self, node: Node) -> None:
        """Find its range, after those of its inputs."""
        bound = self._bound(node) if node.dtype is dtypes.I64 else None
        if bound is not None:
            self._greatest[node] = bound

    def share(self, parameter: Node, operand: Node) -> None:
        """A parameter of a body is this operand, or one element of it."""
        if operand in self._greatest:
            self._greatest[parameter] = self._greatest[operand]

    def _bound(self, node: Node) -> Size | None:
        if isinstance(node, Constant):
            literal = node._literal
            if isinstance(literal, Poly):
                return literal if sizes.is_nonnegative(literal) else None
            return int(literal.max(initial=0)) if literal.min(initial=0) >= 0 else None
        if node.op == Elementwise("maximum"):
            return _limit_of_clamp(node)
        if isinstance(node.op, BuiltIn):
            return node.op.upper_bound(node.inputs, [*map(self._greatest.get, node.inputs)])
        return None

    def confined(self, op: Op, inputs: Sequence[Node]) -> list[Node]:
        """The operands, with a clamp on each position that may be out of range."""
        safe = list(inputs)
        trusted = op.trusted_positions(inputs) if isinstance(op, BuiltIn) else {}
        for place, size in trusted.items():
            last = sizes.maximum(size - 1, 0)  # An op reads nothing from an empty axis.
            bound = self._greatest.get(inputs[place])
            fits = bound is not None and (bound == last or sizes.is_nonnegative(size - 1 - bound))
            if not fits:
                safe[place] = _clamp(inputs[place], last)
        return safe


def _clamp(x: Node, last: Size) -> Node:
    return call("maximum", call("minimum", x, public(last, as_node)), 0)


def _limit_of_clamp(maximum: Node) -> Size | None:
    """`last`, if `_clamp` could have made this node. So saving again adds no second clamp."""
    below, least = maximum.inputs
    if below.op != Elementwise("minimum") or _scalar(least) != 0:
        return None
    last = _scalar(below.inputs[1])
    return last if last is not None and sizes.is_nonnegative(last) else None


def _scalar(node: Node) -> Size | None:
    if not isinstance(node, Constant):
        return None
    if isinstance(node._literal, Poly):
        return node._literal
    return None if node._literal.ndim else int(node._literal)
