"""Which array or container one from a join really is, where the data decides that.

Its *identity* is an i64: twice the number of the original, and one more for a view of a part. With
that, what outlives a call is stored as the very object that Python would have.

A plan may also fall back on it for a change, which is then copied to the array with that number.
That is not done from inside a further loop, where each element would cost the whole array.
"""

from __future__ import annotations

from typing import Any

from gorg.errors import BadValueError
from gorg.frontend.numpy import mutation
from gorg.frontend.python.control.regions import Region
from gorg.frontend.python.plans import Caution
from gorg.frontend.python.session import Choice, current
from gorg.graph import places
from gorg.graph.bodies import Trace
from gorg.graph.node import Node, as_node
from gorg.graph.places import Memory, Place
from gorg.ops.control.functions import switched
from gorg.ops.effects.checking import require
from gorg.ops.elementwise.table import where

UNKNOWN = -1
_FIRST_OWN = 2**20
"""What is from outside has a number below this. The others are in the order of their births."""


def of_original(key: Memory | int, birth: float) -> int:
    """For a memory, or the id of a container."""
    numbers = current().numbers
    is_outside = key.is_outside if isinstance(key, Memory) else birth < 0
    return 2 * (numbers.setdefault(key, len(numbers)) if is_outside else _FIRST_OWN + int(birth))


def of_memory(memory: Memory) -> Node:
    if memory.identity is not None:
        return as_node(memory.identity)
    is_doubtful = any(twin.birth < memory.birth for twin in memory.twins)
    return as_node(UNKNOWN if is_doubtful else of_original(memory, memory.birth))


def of(place: Place) -> Node:
    whole = of_memory(place.memory)
    return as_node(whole | 1) if place.steps else whole


def _originals(memory: Memory) -> set[tuple[Memory, bool]]:
    """Those that it may be, each with whether it would be only a part of that."""
    found = {(memory, False)}
    pending = list(found)
    while pending:
        held, is_part = pending.pop()
        for place in held.models if held.identity is not None else ():
            entry = place.memory, is_part or bool(place.steps)
            if entry not in found:
                found.add(entry)
                pending.append(entry)
    return found


def may_be_views(first: Memory, second: Memory, *, are_results: bool) -> bool:
    """Whether they may share memory without being one array.

    Of results, it asks only whether one may be a part of the other, which the function has made.
    """
    theirs = _originals(second)
    for memory, is_part in _originals(first):
        if are_results and memory.is_outside:
            continue
        are_both_parts = is_part and (memory, True) in theirs
        if (memory, not is_part) in theirs or (are_both_parts and not are_results):
            return True
    return False


def choice_of(container: Any) -> Choice:
    session = current()
    if id(container) not in session.choices:
        number = of_original(id(container), session.outside.birth_of(container))
        options = {number: container} if session.outside.is_known(container) else {}
        session.choices[id(container)] = Choice(number, options)
    return session.choices[id(container)]


class Renumbering:
    """The next turn of a loop makes other objects under the same numbers as this one did.

    So each that a turn hands on gets the number of the first carry that holds it.
    """

    def __init__(self, region: Region) -> None:
        self._region = region
        self._earlier: list[tuple[Node, int]] = []

    def carried(self, identity: Node, serial: int) -> Node:
        """The serial number is the carry's own."""
        if self._region.site is None:
            return identity
        whole = as_node(identity & -2)
        self._earlier.append((whole, of_original(0, serial)))
        first: Any = self._earlier[-1][1]
        for other, number in reversed(self._earlier[:-1]):
            first = where(whole == other, number, first)
        is_older = identity < of_original(0, self._region.birth)
        return where(is_older, identity, first + (identity - whole))


@places.on_values
def reconcile(memory: Memory) -> None:
    """It has a new value."""
    regions = current().regions
    if Caution.IDENTITIES not in current().plan.cautions:
        return
    if memory.identity is None or any(x.site and x.birth > memory.birth for x in regions):
        return
    for twin in [x for x in memory.twins if memory in x.doubters and x.identity is None]:
        if twin.birth > memory.birth or any(x.birth < twin.birth for x in twin.twins):
            continue
        number = of_original(twin, twin.birth)
        is_other = memory.identity != number
        is_whole = (memory.identity != UNKNOWN) & (memory.identity != number + 1)
        problem = "an array is changed that may be a part of another; copy it first"
        is_like = twin.value.type == memory.value.type
        require(is_whole & (is_like | is_other), BadValueError, problem)
        if is_like:
            (value,) = switched(is_other, [([memory.value], []), ([twin.value], [])], Trace())
            places.write(twin, mutation.unheld(value))
        del twin.doubters[memory]
