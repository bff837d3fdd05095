"""What an ONNX value needs of symbolic sizes, kept with it on its way to the model's outputs.

gorg checks the conditions of the nodes that a call computes. That would miss two kinds: those of a
tensor of which the model reads only the shape, and those of an ONNX op that none of its gorg ops
has, as when the parts of a Split must reach the end of the axis.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import attrs

from gorg import Node
from gorg.graph import guesses
from gorg.graph.bodies import with_bodies
from gorg.graph.node import splat
from gorg.graph.walk import Older, ancestors, applications
from gorg.onnx.values import Value
from gorg.ops.effects.printing import After
from gorg.types.constraints import Comparison
from gorg.types.terms import RESOLVE

Conditions: TypeAlias = dict[Comparison, str]
"""Each has the name of the ONNX node that needs it."""


def checked_by(values: Iterable[Value], older: Older) -> list[Comparison]:
    """The conditions of the nodes that `values` are computed from, less the `older` ones."""
    nodes = ancestors((x for x in values if isinstance(x, Node)), stop=older)
    made = applications(with_bodies([x for x in nodes if x not in older]))
    constraints = (pending.constraint for each in made for pending in each.obligations.unsolved())
    return [x.apply(RESOLVE) for x in constraints if isinstance(x, Comparison)]


def imposed(output: Node, conditions: Conditions, older: Older) -> Node:
    """The same value, in a node that has all of the conditions."""
    present = set(checked_by([output], older)) if conditions else set()
    for comparison, title in conditions.items():
        if comparison.apply(RESOLVE) in present:
            continue
        guesses.assume(comparison)  # The caller may read the output's shape, and drop it too.
        # No size of a constant may be negative, and one of zeros takes no memory.
        slack = comparison.left - comparison.right
        shape = (slack, -slack) if comparison.operator == "=" else (slack,)
        output = After()(output, splat(shape))
        assert output._application is not None
        output._application.obligations.origin = attrs.evolve(output._origin, entry=title)
    return output
