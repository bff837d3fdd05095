"""Running a loop or a branch once, where a derivative needs more of it than its results.

    y = loop(x)                              y, tape = loop_that_records(x)
    _, tape = loop_that_records(x)     =>

A derivative cannot change the user's nodes, so it applies a *twin*: an op that gives the same
results and further ones. Where a graph has both, the twin takes the other's place. That saves the
time, and lets it update `x` in place. Where it has only the twin, that repeats no effect.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Sequence

import attrs

from gorg.graph.bodies import Body, Nested
from gorg.graph.node import Application, Node
from gorg.ops.control.ordering import in_order, is_unrepeatable


def apply_twin(
    op: Nested, operands: Sequence[Node], original: Application, places: Sequence[int]
) -> list[Node]:
    """The outputs of `op`, with those of `original` at `places`, which have the same values."""
    outputs = op(*operands)
    made = outputs[0]._application
    earlier = dict(zip(places, _meant(original), strict=True))
    made.repeats = tuple(earlier.get(k) for k in range(len(outputs)))
    return _meant(made)


def _meant(application: Application) -> list[Node]:
    """Its outputs as other nodes know them."""
    if not application.repeats:
        return list(application.outputs)
    pairs = zip(application.outputs, application.repeats, strict=True)
    return [own if earlier is None else earlier for own, earlier in pairs]


def outputs_to_use(application: Application) -> Sequence[Node]:
    """For a derivative to build on. To use a twin's own would be to run it a second time."""
    return _meant(application) if is_unrepeatable(application) else application.outputs


def is_merged(application: Application) -> bool:
    pairs = zip(application.outputs, application.repeats, strict=False)
    return any(own is earlier for own, earlier in pairs)


def merged(every: Iterable[Application]) -> list[Application]:
    """In order, with each twin in the place of what it repeats, and with those nodes as outputs."""
    every = list(every)
    found = [made for made in every if made.repeats and not is_merged(made)]
    if not found:
        return every
    makers = {node: made for made in every for node in made.outputs}
    successors: dict[Application, Application] = {}
    for twin in sorted(found, key=lambda made: made.outputs[0]._serial):
        repeated = {x for x in twin.repeats if x is not None}
        originals = list(dict.fromkeys(makers[x] for x in twin.repeats if x in makers))
        # Of two derivatives of one loop, only the first can take its place.
        if not originals or not all(repeated.issuperset(_meant(x)) for x in originals):
            continue
        pairs = zip(twin.outputs, twin.repeats, strict=True)
        outputs = tuple(x if x is not None and x in makers else own for own, x in pairs)
        both = attrs.evolve(twin, op=_as_first_run(twin, originals), outputs=outputs)
        makers.update(dict.fromkeys(outputs, both))
        successors.update(dict.fromkeys([twin, *originals], both))

    def latest(made: Application) -> Application:
        while made in successors:
            made = successors[made]
        return made

    try:
        return in_order(list(dict.fromkeys(map(latest, every))))
    except graphlib.CycleError:  # A tangent was computed from the results of the loop itself.
        return every


def _as_first_run(twin: Application, originals: Sequence[Application]) -> Nested:
    """The twin's op, with the effects that those had."""
    assert isinstance(twin.op, Nested)
    ops = (made.op for made in originals if isinstance(made.op, Nested))
    is_repeat = all(op.bodies[0].is_repeat for op in ops)
    return twin.op.with_bodies(
        [
            Body(x.parameters, x.results, x.effects, is_repeat=is_repeat, index=x.index)
            for x in twin.op.bodies
        ]
    )
