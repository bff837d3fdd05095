"""Arrays that change, over a graph that does not.

A node is a value, and it is also the array that a user holds. Writing to that array gives its
`Memory` another value, which `as_node` then finds in the node's place. A view is a memory and the
steps that lead to it, and is read again once the memory has changed.

    y = x * 2           n1 = x * 2
    v = y[1:]           n2 = n1[1:]
    v += 1        =>    n3 = n1.at[1:].set(n2 + 1)
    y.sum()             n4 = n3.sum()

Code that goes through a graph which is already built, as a derivative does, means each node as it
was written. It says so with `as_written`.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import attrs
import numpy as np

from gorg.graph import hooks
from gorg.support.origins import Origin

Node: TypeAlias = Any
"""Nodes are built on this module."""

serials = itertools.count()
"""Numbers the nodes in the order that they are made."""

_F = TypeVar("_F", bound=Callable[..., Any])

OUTSIDE = -1
"""The birth of what is older than the trace."""

Probe: TypeAlias = Callable[[Callable[[Any], Any]], Any]
"""Asks something of the array that a call is given. The trace then serves only that answer."""


class Location(Protocol):
    """Anything that traced code can assign to."""

    @property
    def key(self) -> Hashable: ...

    @property
    def birth(self) -> float:
        """When it came to be, among the serial numbers of nodes."""

    @property
    def title(self) -> str: ...

    def peek(self) -> Any: ...

    def poke(self, value: Any) -> None: ...


@attrs.define(eq=False)
class Memory:
    """The elements of an array and of all its views."""

    first: Node
    birth: float
    value: Node = attrs.field(default=attrs.Factory(lambda self: self.first, takes_self=True))
    is_outside: bool = False
    """Whether its last value outlives the trace."""
    is_contiguous: bool = False
    """True if NumPy is sure to have it in C's order. Otherwise that depends on how it was made."""
    models: Sequence[Place] = ()
    """The arrays whose layout it may have: those that a join chose from, or `np.zeros_like`'s."""
    probe: Probe | None = None
    twins: dict[Memory, Node | None] = attrs.Factory(dict)
    """Those that it may be, depending on the data. Some have a condition for that."""
    doubters: dict[Memory, Origin] = attrs.Factory(dict)
    """The twins that have been changed, and where. While there are any, it cannot be read."""
    identity: Node | None = None
    """See `frontend/python/control/identities.py`."""

    @property
    def key(self) -> Hashable:
        return self

    @property
    def title(self) -> str:
        return self.first.name or "an array"

    @property
    def is_changed(self) -> bool:
        return self.value is not self.first or bool(self.doubters)

    def read(self) -> Node:
        for origin in self.doubters.values():
            raise hooks.mutation.twins(self, origin)
        return self.value

    def peek(self) -> Node:
        return self.value

    def poke(self, value: Node) -> None:
        self.value = value

    def link(self, twins: Mapping[Memory, Node | None]) -> None:
        for twin, condition in twins.items():
            self.twins[twin] = condition
            twin.twins[self] = None


class Step(Protocol):
    def __call__(self, x: Node, /) -> Node: ...


@attrs.define(eq=False)
class Place:
    """What a node stands for, as an array."""

    memory: Memory
    steps: tuple[Step, ...] = ()
    is_writeable: bool = True
    _seen: Node = attrs.field(
        default=attrs.Factory(lambda self: self.memory.value, takes_self=True), init=False
    )
    """The value of the memory for which the node itself is right."""
    _last: tuple[Node, object, Node] | None = attrs.field(default=None, init=False)

    def read(self, node: Node) -> Node:
        if _is_as_written.get():
            return node
        whole = self.memory.read()
        if whole is self._seen:
            return node
        # A view that was read in a loop's body is of no use after the loop.
        body = hooks.scope.innermost().effects
        if self._last is None or self._last[0] is not whole or self._last[1] is not body:
            part = whole
            for step in self.steps:
                part = step(part)
            if part._place is None:  # A function that hands it on must copy it.
                part._place = UNHELD
            self._last = whole, body, part
        return self._last[2]


class Unheld:
    """The place of a node that is only ever a value: a later one of some memory."""

    def read(self, node: Node) -> Node:
        return node


class PerTrace:
    """The place of a variable, which each trace changes for itself."""

    def read(self, node: Any) -> Node:
        journal = current.get()
        place = journal.variables.get(node) if journal else None
        return place.read(node) if place else node


UNHELD = Unheld()
PER_TRACE = PerTrace()


class Journal:
    """The assignments of a trace, in order, so that those of a loop or a branch can be undone."""

    def __init__(self) -> None:
        self.entries: list[tuple[Location, Any]] = []
        """Each with what the location held before."""
        self.variables: dict[Node, Place] = {}
        self.asks_layouts = False
        """Whether to probe for what a reshape does, and not wait to see if that matters."""
        self.start = next(serials)
        self._counts: Counter[Hashable] = Counter()

    def resolved(self, array: np.ndarray) -> Any:
        """The node that stands for a NumPy array by now, or else the array."""
        return array

    def require_known(self, value: Any) -> None:
        """The elements of an array, or of the arrays in a list, are about to be read."""

    def note(self, location: Location, before: Any) -> None:
        self.entries.append((location, before))
        self._counts[location.key] += 1

    def has(self, key: Hashable) -> bool:
        return self._counts[key] > 0

    def since(self, mark: int, birth: float) -> dict[Hashable, Location]:
        """What has been assigned since there were `mark` entries, of all that is from before."""
        return {x.key: x for x, _ in self.entries[mark:] if x.birth < birth}

    def undo(self, mark: int, birth: float) -> None:
        """What was born since then stays as it is."""
        while len(self.entries) > mark:
            location, before = self.entries.pop()
            self._counts[location.key] -= 1
            if location.birth < birth:
                location.poke(before)


current: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal", default=None)


def announce(location: Location) -> None:
    """It is about to be changed."""
    if location.birth < hooks.scope.innermost().fence:
        raise hooks.advice.changed_in_body(location.title)
    journal = current.get()
    if journal:
        journal.note(location, location.peek())


def write(location: Location, value: Any) -> None:
    announce(location)
    location.poke(value)


_is_as_written = contextvars.ContextVar("as written", default=False)
is_as_written = _is_as_written.get


@contextmanager
def as_written(is_so: bool = True) -> Iterator[None]:
    """In the block a node is the value that it was made with, and nothing can be changed."""
    token = _is_as_written.set(is_so)
    try:
        yield
    finally:
        _is_as_written.reset(token)


def on_values(function: _F) -> _F:
    """`as_written` as a decorator. That of contextlib would pass for the user's frame."""

    def _call(*args: Any, **keywords: Any) -> Any:
        with as_written():
            return function(*args, **keywords)

    return cast(_F, functools.update_wrapper(_call, function))
