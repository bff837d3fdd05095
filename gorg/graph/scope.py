"""What surrounds the code that is building nodes: a trace, loops, and a collector of effects."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from gorg.graph.node import Node, serials


@attrs.frozen
class Scope:
    positions: tuple[Node, ...] = ()
    """For each enclosing loop or `vmap`, an i64 scalar that tells its turns or lanes apart."""
    effects: list[Node] | None = None
    """Nodes that are to be computed although nothing may use them."""
    start: int = 0
    """Nodes with a lower serial number are from outside the innermost body."""
    is_watched: bool = False


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
"""None outside any trace."""


@contextmanager
def tracing(
    position: Node | None = None, effects: list[Node] | None = None, *, watch: bool = False
) -> Iterator[None]:
    """Without a list of its own, the trace leaves its effects to the one around it."""
    outer = current.get() or Scope()
    positions = outer.positions if position is None else (*outer.positions, position)
    own = (outer.effects, outer.start) if effects is None else (effects, next(serials))
    token = current.set(Scope(positions, *own, watch or outer.is_watched))
    try:
        yield
    finally:
        current.reset(token)


def positions() -> tuple[Node, ...]:
    return (current.get() or Scope()).positions


def is_watched() -> bool:
    return (current.get() or Scope()).is_watched


def is_local(node: Node) -> bool:
    return node._serial >= (current.get() or Scope()).start


def add_effect(node: Node) -> None:
    if (scope := current.get()) and scope.effects is not None:
        scope.effects.append(node)
