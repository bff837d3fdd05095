"""Names that trade arrays from turn to turn, as in `u, v = v, u`.

Each name carries a value of its own. After the loop, the number of turns says which of those is in
which of the arrays that they started with.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs

from gorg.frontend.numpy import mutation
from gorg.frontend.python.control.joins import Joiner, Tensor
from gorg.frontend.python.plans import Caution
from gorg.graph import places
from gorg.graph.node import as_node
from gorg.graph.places import Memory, Place
from gorg.ops import namespace as xp


def _memory(form: Tensor) -> Memory | None:
    """Of the array that it was last unpacked as."""
    place = None if form.made is None else form.made._place
    return place.memory if isinstance(place, Place) else None


def _whole(form: Tensor, path: int) -> Memory | None:
    option = form.options.get(path)
    place = option and option.place
    return place.memory if place and not place.steps and not form.is_padded else None


@attrs.frozen
class Swaps:
    cycles: list[list[Tensor]]
    """In each, a name takes the array that the next one had."""

    def undo(self, turns: Any) -> dict[int, Any]:
        """Give each array its last value. If it is known which name has which, say so by id."""
        originals = {}
        for cycle in self.cycles:
            values = [as_node(form.made) for form in cycle]
            for start, form in enumerate(cycle):
                memory = _whole(form, 0)
                assert memory is not None
                if type(turns) is int:
                    holder = (start - turns) % len(cycle)
                    originals[id(cycle[holder].made)] = form.options[0].value
                    value = values[holder]
                else:
                    arms = [lambda x=x: x for x in values]
                    value = xp.switch((start - as_node(turns)) % len(cycle), arms)
                memory.doubters.clear()
                places.write(memory, mutation.unheld(value))
        return originals


def find(joiner: Joiner, path: int) -> Swaps:
    """At the end of a turn, which is that path."""
    if Caution.IDENTITIES in joiner.region.session.plan.cautions:
        return Swaps([])
    forms = [x for x in joiner.tensors if x.is_array and _whole(x, 0) and _memory(x)]
    by_memory = {_memory(form): form for form in forms}
    takes = {x: by_memory[_whole(x, path)] for x in forms if _whole(x, path) in by_memory}
    cycles = []
    while takes:
        first, following = takes.popitem()
        cycle = [first]
        while following in takes:
            cycle.append(following)
            following = takes.pop(following)
        starts = {_whole(form, 0) for form in cycle}
        is_own = all(starts & form.options[0].twins == {_whole(form, 0)} for form in cycle)
        is_typed = all(form.options[0].operand.dtype is form.join.dtype for form in cycle)
        if following is first and len(starts) == len(cycle) and is_own and is_typed:
            cycles.append(cycle)
    return Swaps(cycles)


def changed_carries(joiner: Joiner) -> set[Memory]:
    """At the end of a turn: the arrays that it began with and has written to."""
    return {x for x in map(_memory, joiner.tensors) if x and x.is_changed}


def _holders(joiner: Joiner, memories: Iterable[Memory]) -> list[Tensor]:
    own = set(memories)
    return [x for x in joiner.tensors if x.options and own & x.options[max(x.options)].twins]


def with_next_turn(joiner: Joiner, memories: Iterable[Memory]) -> set[Memory]:
    """These, and the arrays that later turns will know them as."""
    found = set(memories)
    for _ in joiner.tensors:
        found.update(filter(None, map(_memory, _holders(joiner, found))))
    return found


def after_loop(joiner: Joiner, memories: Iterable[Memory]) -> set[Memory]:
    """Those that are from before it, and the arrays that it leaves the others in."""
    older = {x for x in memories if x.birth < joiner.region.birth}
    return older.union(filter(None, map(_memory, _holders(joiner, memories))))
