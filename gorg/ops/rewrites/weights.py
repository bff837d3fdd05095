"""Derivatives where the vectors of a decomposition are weighted by a function of its values.

At repeated values the vectors' slopes are NaN. A gradient of 0 absorbs that, as it must for vectors
that are left out. But in `v * log(w) @ v.T` at the identity the weight only passes through 0, and
in `v * w - v` two terms cancel. The true derivative is then a limit of 0 / 0. So what is
differentiated has NaN for each weight that moves with a repeated value.

A loop or a branch may make its weights inside. So its derivative raises, if it is given both the
vectors and values that repeat.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gorg.errors import LinAlgError, NoDerivativeError
from gorg.graph.bodies import bodies_of
from gorg.graph.forward import push_forward
from gorg.graph.node import Application, Node, like
from gorg.graph.reverse import between, varying_nodes
from gorg.ops.base import BuiltIn
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.table import where
from gorg.ops.rewrites.smoothing import twin_of
from gorg.support.origins import differentiating

_IN_A_BODY = (
    "there is no derivative at repeated values for a loop or a branch that takes both the values"
    " and their vectors; give it only the values that it uses, or weight the vectors before it"
)


class Weights:
    """It is given the path of a derivative, and then each application of that, in order."""

    def __init__(self, path: Sequence[Application]) -> None:
        self._moving: dict[Application, dict[Node, Node]] = defaultdict(dict)
        """For an op in which they meet vectors, where each weight moves with a repeated value."""
        self._entering: dict[Node, Node] = {}
        """The same for the weights that go into a loop or a branch."""
        for place, made in enumerate(path):
            if isinstance(made.op, BuiltIn) and made.op.values_position is not None:
                with differentiating(made.outputs[0]._origin):
                    self._follow(made, made.op, path[place + 1 :])

    def _follow(self, made: Application, op: BuiltIn, later: Sequence[Application]) -> None:
        assert op.values_position is not None
        values = made.outputs[op.values_position]
        of_vectors, _ = varying_nodes(later, (x for x in made.outputs if x is not values))
        apart = [x for x in later if of_vectors.isdisjoint(x.inputs)]
        of_values, steps = varying_nodes(apart, [values])
        joint = (x for x in later if not of_vectors.isdisjoint(x.inputs))
        meetings = [x for x in joint if not of_values.isdisjoint(x.inputs)]
        if not meetings:
            return
        seed = op.tie_direction(made.outputs)
        weights = [x for meeting in meetings for x in meeting.inputs if x in of_values]
        try:
            moving = _moving(steps, values, seed, weights)
        except NoDerivativeError:
            moving = dict.fromkeys(weights, seed.any())
        for meeting in meetings:
            found = {x: moving[x] for x in meeting.inputs if x in moving}
            (self._entering if bodies_of(meeting.op) else self._moving[meeting]).update(found)

    def replacement(self, application: Application) -> Node | None:
        output = application.outputs[0]
        moving = self._moving.get(application)
        is_entering = output in self._entering and len(application.outputs) == 1
        if not (moving or is_entering) or application.op._is_effect:
            return None
        with differentiating(output._origin):
            if not moving:
                is_still = ~self._entering[output]
                return guarded(twin_of(application), is_still, LinAlgError, _IN_A_BODY)
            marked = {x: x + where(moves, np.nan, like(x)) for x, moves in moving.items()}
            found = application.op(*(marked.get(x, x) for x in application.inputs))
        first: Node = found[0] if isinstance(found, tuple) else found
        return first


def _moving(
    steps: Sequence[Application], values: Node, seed: Node, weights: Sequence[Node]
) -> dict[Node, Node]:
    """Where each has a first or a second derivative along the seed."""
    tangents = push_forward(steps, {values: seed})
    slopes = {x: tangents[x] for x in weights if x in tangents}
    bends = push_forward(between([values], slopes.values()), {values: seed})
    return {x: (y != 0) | (bends.get(y, like(y)) != 0) for x, y in slopes.items()}
