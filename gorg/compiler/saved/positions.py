"""Keeping positions that came from a file inside their arrays.

`Gather` and a few other ops take positions on trust, because the functions that build them check
first. A file need not have been built so. Here the range of each position is worked out from the
graph, and one that cannot be shown to fit is clamped, which changes no result of an honest file.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gorg.graph.node import Constant, Node, as_node
from gorg.graph.op import Op
from gorg.graph.symbolic import public
from gorg.ops.broadcasting import BroadcastTo
from gorg.ops.creation import Iota
from gorg.ops.elementwise import Elementwise, call
from gorg.ops.gathering import Gather, Position, Put
from gorg.ops.layout import Flip, Rearrange, Reshape
from gorg.ops.linalg.pivoted import Factored, Factorise
from gorg.ops.slicing import Slice
from gorg.ops.sorting import Argsort, Greatest, Pick, Unpick
from gorg.types import dtypes, sizes
from gorg.types.constraints import Comparison
from gorg.types.sizes import Poly, Size


def _last(size: Size) -> Size:
    """An op reads nothing from an empty axis, so there 0 will do."""
    return sizes.maximum(size - 1, 0)


def _trusted(op: Op, shape: Sequence[Size]) -> dict[int, Size]:
    """The operands that are positions in the first, of this `shape`, and the size of each axis."""
    match op:
        case Gather():
            return dict(enumerate(shape, 1))
        case Put():
            return dict(enumerate(shape, 2))
        case Pick() | Unpick():
            return {1: shape[-1]}
        case Factored():
            return {2: shape[-1]}
    return {}


def conditions(op: Op, inputs: Sequence[Node]) -> list[Comparison]:
    """These two have no guard for an empty row, since their positions all differ."""
    if not isinstance(op, Pick | Unpick):
        return []
    return [Comparison(inputs[0].type.shape.sizes[-1], ">=", inputs[1].type.shape.sizes[-1])]


class Ranges:
    def __init__(self) -> None:
        self._greatest: dict[Node, Size] = {}
        """Each element of these is from 0 to that size. A sum that wraps has a size too great for
        any array, and nothing here makes a bound smaller again."""

    def note(self, node: Node) -> None:
        """Find its range, after those of its inputs."""
        if node.dtype is dtypes.I64 and (found := self._bound(node)) is not None:
            self._greatest[node] = found

    def share(self, parameter: Node, operand: Node) -> None:
        """A parameter of a body is this operand, or one element of it."""
        if operand in self._greatest:
            self._greatest[parameter] = self._greatest[operand]

    def _bound(self, node: Node) -> Size | None:
        if isinstance(node, Constant):
            if isinstance(literal := node._literal, Poly):
                return literal if sizes.is_nonnegative(literal) else None
            return int(literal.max(initial=0)) if literal.min(initial=0) >= 0 else None
        known = [self._greatest.get(operand) for operand in node.inputs]
        shapes = [operand.type.shape.sizes for operand in node.inputs]
        match node.op:
            case Position(is_window):
                room = shapes[1][0] - shapes[1][1]
                return room if is_window else sizes.maximum(room, 0)
            case Iota() | Argsort() | Greatest() | Factorise():
                return shapes[0][-1] - 1
            case BroadcastTo() | Flip() | Rearrange() | Reshape() | Slice():
                return known[0]
            case Elementwise("add") if known[0] is not None and known[1] is not None:
                return known[0] + known[1]
            case Elementwise("maximum"):
                return _clamp_of(node)
        return None

    def confined(self, op: Op, inputs: Sequence[Node]) -> list[Node]:
        """The operands, with a clamp on each position that may be out of range."""
        safe = list(inputs)
        for place, size in _trusted(op, inputs[0].type.shape.sizes if inputs else ()).items():
            bound = self._greatest.get(inputs[place])
            if bound is None or not (
                bound == _last(size) or sizes.is_nonnegative(size - 1 - bound)
            ):
                below = call("minimum", inputs[place], public(_last(size), as_node))
                safe[place] = call("maximum", below, 0)
        return safe


def _clamp_of(node: Node) -> Size | None:
    """`last`, if this is `maximum(minimum(x, last), 0)`. So saving again adds no second clamp."""
    below, least = node.inputs
    if below.op != Elementwise("minimum") or _scalar(least) != 0:
        return None
    last = _scalar(below.inputs[1])
    return last if last is not None and sizes.is_nonnegative(last) else None


def _scalar(node: Node) -> Size | None:
    if not isinstance(node, Constant) or np.ndim(literal := node._literal):  # type: ignore[arg-type]
        return None
    return literal if isinstance(literal, Poly) else int(literal)
