"""Changing an array that may be an argument, where the data decides whether it is.

This is what a plan falls back on. Each array that comes out of a join then has an *identity*, which
is the number of the outside array that it is, if any. A change is copied to the one that has that
number, though not from inside a further loop, where each element would cost the whole array.
"""

from __future__ import annotations

from gorg.errors import BadValueError
from gorg.frontend.numpy import mutation
from gorg.frontend.python.session import current
from gorg.graph import places
from gorg.graph.bodies import Trace
from gorg.graph.node import Node, as_node
from gorg.graph.places import Memory, Place
from gorg.ops.control.functions import switched
from gorg.ops.effects.checking import require

_NONE = -1
_A_PART = -2


def _number(memory: Memory) -> int:
    numbers = current().numbers
    return numbers.setdefault(memory, len(numbers))


def of(place: Place | None) -> Node:
    if place is None:
        return as_node(_NONE)
    memory = place.memory
    if place.steps:
        return as_node(_A_PART if any(x.is_outside for x in (memory, *memory.twins)) else _NONE)
    if memory.is_outside:
        return as_node(_number(memory))
    if memory.identity is None:
        return as_node(_A_PART if any(x.is_outside for x in memory.twins) else _NONE)
    return memory.identity


@places.on_values
def reconcile(memory: Memory) -> None:
    """It has a new value."""
    regions = current().regions
    if memory.identity is None or any(x.site and x.birth > memory.birth for x in regions):
        return
    for twin in [x for x in memory.twins if memory in x.doubters and x.is_outside]:
        is_other = memory.identity != _number(twin)
        problem = "an array is changed that may be a part of an argument; copy it first"
        is_like = twin.value.type == memory.value.type
        require((memory.identity != _A_PART) & (is_like | is_other), BadValueError, problem)
        if is_like:
            (value,) = switched(is_other, [([memory.value], []), ([twin.value], [])], Trace())
            places.write(twin, mutation.unheld(value))
        del twin.doubters[memory]
