"""Formulas that test the sign of `x`, and so undo the kink of `abs(x)`.

In the stable form of the sigmoid, `where(x >= 0, 1, e) / (1 + e)` with `e = exp(-abs(x))`, the
point 0 belongs to the right-hand side. There `abs(x)` is `x`, and its fixed gradient of 0 would be
wrong. Likewise `sign(x) * abs(x)` is `x` on both sides. `curvature.py` adds the terms.
"""

from __future__ import annotations

import attrs

from gorg.graph.node import Application, Node
from gorg.ops.elementwise.casting import astype, is_float
from gorg.ops.elementwise.table import call, where
from gorg.ops.rewrites.patterns import row_name, uncast
from gorg.ops.rewrites.roots import Root, Vanishing, is_complex
from gorg.ops.rewrites.sameness import number_of
from gorg.types.variables import Element

# The sign of `x - y` on the side that a comparison of `x` with `y` counts a tie to.
_TIES = {"greater_equal": 1, "less": 1, "greater": -1, "less_equal": -1}


@attrs.frozen(eq=False)
class Side:
    """One side of the kink of `root`, on which that is its only part times `sign`."""

    root: Root
    sign: int = 1

    def offset(self, dtype: Element) -> Node:
        """What stands for the root at the kink. It is a constant 0 elsewhere."""
        (part,) = self.root.parts_where(self.root.is_zero())
        part = astype(part, dtype)
        offset: Node = Vanishing(is_squared=False)(part if self.sign > 0 else -part)
        return offset


def side_chosen_by(application: Application) -> Side | None:
    """Of a `where` that compares two real floats."""
    if row_name(application.op) != "where":
        return None
    condition = application.inputs[0]
    sign = _TIES.get(row_name(condition.op) or "")
    if sign is None or not is_float(condition.inputs[0].dtype):
        return None
    x, y = condition.inputs
    if is_complex(x):
        return None
    if number_of(y) == 0:
        return Side(Root((x,), are_squared=True), sign)
    if number_of(x) == 0:
        return Side(Root((y,), are_squared=True), -sign)
    return Side(Root.of_tie(x, y), sign)


def odd_extension(application: Application) -> tuple[Side, int] | None:
    """For `sign(x) * y` or `copysign(y, x)`, the side where `x` is positive, and which is `y`."""
    match row_name(application.op), application.inputs:
        case "copysign", (_, x):
            return Side(Root((x,), are_squared=True)), 0
        case "multiply", factors:
            for k, factor in enumerate(map(uncast, factors)):
                if row_name(factor.op) == "sign":
                    return Side(Root(tuple(factor.inputs), are_squared=True)), 1 - k
    return None


def odd_slope(application: Application, slope: Node) -> Node:
    """That of an odd extension by `x`, from that of its `y` by `abs(x)`."""
    if row_name(application.op) != "copysign":
        return slope
    y = application.inputs[0]
    return where(y == 0, call("abs", slope), call("sign", y) * slope)
