"""What a trace has changed outside, to be done after each call that succeeds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from gorg.frontend.python.session import Session, need
from gorg.frontend.python.world.arrays import Root
from gorg.frontend.python.world.locations import Contents, Part, Tail
from gorg.frontend.python.world.packing import Build, Given, Packer
from gorg.graph import scope
from gorg.graph.node import Node, Variable, splat
from gorg.ops.effects.state import carrier, checked_updates

_Assignment = Callable[[Given], Callable[[], None]]
"""It makes the value, and gives what stores that."""


class Replay:
    def __init__(self, session: Session, packer: Packer) -> None:
        """At the end of the trace. The new values of variables become one of its effects."""
        self._assignments = list(_assignments(session, packer))
        memories = {x: place.memory for x, place in session.variables.items()}
        updates = {x: memory.read() for x, memory in memories.items() if memory.is_changed}
        if updates:
            scope.add_effect(carrier(splat(()), checked_updates(updates)))

    def __bool__(self) -> bool:
        """Whether it has assignments to make."""
        return bool(self._assignments)

    def __call__(self, given: Given) -> None:
        for store in [assignment(given) for assignment in self._assignments]:
            store()


def final_values(session: Session) -> dict[Root, Node]:
    """Of the arrays from outside that have been changed."""
    return {root: root.memory.read() for root in session.arrays.changed() if root.memory}


def _assignments(session: Session, packer: Packer) -> Iterator[_Assignment]:
    changed = [x for x in session.since(0, 0).values() if isinstance(x, Part)]
    replaced = {id(x.owner) for x in changed if type(x) is Contents}
    lengths = {x.key: before for x, before in reversed(session.entries) if type(x) is Tail}
    for location in changed:
        if id(location.owner) in replaced and type(location) is not Contents:
            continue
        slot = session.outside.slot_of(location.owner)
        assert slot is not None
        session.outside.require_apart(location.owner)
        if isinstance(location.name, Node) and not isinstance(location.name, Variable):
            need(None, "an array is made a key of a dict from outside")
        if type(location) is Tail:
            value = packer.items(location.owner[lengths[location.key] :])
        elif type(location) is Contents:
            value = packer.items(location.peek())
        else:
            value = packer.pack(location.peek())
        yield functools.partial(_assign, type(location), location.name, packer.object(slot), value)


def _assign(
    kind: type[Part], name: Any, owner: Build, value: Build, given: Given
) -> Callable[[], None]:
    store = owner(given).extend if kind is Tail else kind(owner(given), name, 0).poke
    return functools.partial(store, value(given))


def own_variables(session: Session) -> set[Variable]:
    """Those that Python would make again at each call, so that no update of theirs is kept."""
    found = set()
    pending = list(session.stateful)
    seen = set()
    while pending:
        part = pending.pop()
        if id(part) in seen or session.outside.is_known(part):
            continue
        seen.add(id(part))
        if isinstance(part, Variable) and part._serial > session.start:
            found.add(part)
        elif isinstance(part, dict | list | tuple):
            pending += part.values() if isinstance(part, dict) else part
        elif not isinstance(part, type | Node) and any(
            x.__module__.startswith("gorg.") for x in type(part).__mro__
        ):
            pending += getattr(part, "__dict__", {}).values()
    return found
