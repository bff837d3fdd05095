"""Changing an array that may be an earlier one, where the data decides whether it is.

This is what a plan falls back on. Each array that comes out of a join then has an *identity*, which
is the number of the array that it really is. A change is copied to the one that has that number,
though not from inside a further loop, where each element would cost the whole array.
"""

from __future__ import annotations

from gorg.errors import BadValueError
from gorg.frontend.numpy import mutation
from gorg.frontend.python.control.regions import Region
from gorg.frontend.python.session import current
from gorg.graph import places
from gorg.graph.bodies import Trace
from gorg.graph.node import Node, as_node
from gorg.graph.places import Memory, Place
from gorg.ops.control.functions import switched
from gorg.ops.effects.checking import require
from gorg.ops.elementwise.table import where

_NONE = -1
_A_PART = -2
_FIRST_OWN = 2**20
"""Arrays from outside have the numbers below this. The others are in the order of their births."""


def _number(memory: Memory) -> int:
    numbers = current().numbers
    if memory.is_outside:
        return numbers.setdefault(memory, len(numbers))
    return _FIRST_OWN + int(memory.birth)


def of(place: Place | None, region: Region) -> Node:
    if place is None or place.steps:
        return as_node(_NONE if place is None else _A_PART)
    memory = place.memory
    if memory.identity is None and any(twin.birth < memory.birth for twin in memory.twins):
        return as_node(_A_PART)
    found = as_node(_number(memory)) if memory.identity is None else memory.identity
    # What a turn makes is another array than the next turn makes under the same number.
    return found if region.site is None else where(found < _FIRST_OWN + region.birth, found, _NONE)


@places.on_values
def reconcile(memory: Memory) -> None:
    """It has a new value."""
    regions = current().regions
    if memory.identity is None or any(x.site and x.birth > memory.birth for x in regions):
        return
    for twin in [x for x in memory.twins if memory in x.doubters and x.identity is None]:
        if twin.birth > memory.birth or any(x.birth < twin.birth for x in twin.twins):
            continue
        is_other = memory.identity != _number(twin)
        problem = "an array is changed that may be a part of another; copy it first"
        is_like = twin.value.type == memory.value.type
        require((memory.identity != _A_PART) & (is_like | is_other), BadValueError, problem)
        if is_like:
            (value,) = switched(is_other, [([memory.value], []), ([twin.value], [])], Trace())
            places.write(twin, mutation.unheld(value))
        del twin.doubters[memory]
