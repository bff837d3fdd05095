"""Orders for the applications of one graph or body, and which of its arrays are worth care."""

from __future__ import annotations

import graphlib
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gorg.graph.bodies import bodies_of
from gorg.graph.node import Application, Node
from gorg.graph.walk import needs

# An array of up to this many elements is unrolled into scalars, so a copy of it costs nothing.
_SMALL = 16


def is_small(node: Node) -> bool:
    """Or of a rank that is not known yet, so that it is not being compiled."""
    shape = node.type.shape
    known = [size for size in shape.sizes if isinstance(size, int)]
    return shape.row is not None or (len(known) == len(shape.sizes) and math.prod(known) <= _SMALL)


def in_order(every: Sequence[Application]) -> list[Application]:
    """Each after those that it needs, and otherwise as they are."""
    return _scheduled(every, {})


def readers_first(every: Sequence[Application]) -> list[Application]:
    """The same, but an array is read before it is overwritten, wherever that is possible."""
    overwritten = {
        made: [x for k in made.op._overwrites.values() if not is_small(x := made.inputs[k])]
        for made in every
    }
    return _scheduled(every, overwritten) if any(overwritten.values()) else list(every)


def _scheduled(
    every: Sequence[Application], overwritten: Mapping[Application, Sequence[Node]]
) -> list[Application]:
    """List scheduling. Applications are known here by their positions."""
    sorter = graphlib.TopologicalSorter(dict(_dependencies(every)))
    sorter.prepare()
    readers: dict[Node, set[int]] = defaultdict(set)
    for position, made in enumerate(every):
        for operand in made.inputs:
            readers[operand].add(position)

    def is_awaited(position: int) -> bool:
        return any(len(readers[x]) > 1 for x in overwritten.get(every[position], ()))

    order = []
    ready: list[int] = []
    held: set[int] = set()
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        position = heapq.heappop(ready) if ready else min(held)
        if position not in held and is_awaited(position):
            held.add(position)
            continue
        held.discard(position)
        order.append(every[position])
        sorter.done(position)
        for operand in every[position].inputs:
            readers[operand].discard(position)
            if len(readers[operand]) == 1 and readers[operand] <= held:
                (last,) = readers[operand]
                held.remove(last)
                heapq.heappush(ready, last)
    return order


def _dependencies(every: Sequence[Application]) -> Iterator[tuple[int, list[int]]]:
    """Effects keep their order too."""
    makers = {node: position for position, made in enumerate(every) for node in made.outputs}
    last_effect: list[int] = []
    for position, made in enumerate(every):
        binders = (needs(x) for x in made.inputs if x._application is None)
        needed = [makers[x] for x in itertools.chain(made.inputs, *binders) if x in makers]
        if has_effect(made):
            needed += last_effect
            last_effect = [position]
        yield position, needed


def has_effect(application: Application) -> bool:
    """Whether it shows when it runs, as a print does and a check does not."""
    bodies = (body for body in bodies_of(application.op) if body.effects and not body.is_repeat)
    inner = (made for body in bodies for made in body.applications)
    return application.op._is_effect or any(map(has_effect, inner))


def calls_out(application: Application) -> bool:
    """Whether it calls the user's code, other than as a derivative that leaves the call out."""
    bodies = (body for body in bodies_of(application.op) if body.effects and not body.is_repeat)
    inner = (made for body in bodies for made in body.applications)
    return application.op._is_foreign or any(map(calls_out, inner))


def is_unrepeatable(application: Application) -> bool:
    """Whether it could give other results if it ran again, as a random draw does."""
    if application.op._is_foreign:
        return len(application.outputs) > 1
    bodies = (body for body in bodies_of(application.op) if body.effects)
    return any(is_unrepeatable(made) for body in bodies for made in body.applications)
