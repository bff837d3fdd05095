"""What surrounds the code that is building nodes: a trace, loops, and a collector of effects."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from gorg.graph.node import Node


@attrs.frozen
class Scope:
    positions: tuple[Node, ...] = ()
    """For each enclosing loop or `vmap`, an i64 scalar that tells its turns or lanes apart."""
    effects: list[Node] | None = None
    """Nodes that are to be computed although nothing may use them."""


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
"""None outside any trace."""


@contextmanager
def tracing(position: Node | None = None, effects: list[Node] | None = None) -> Iterator[None]:
    """Without a list of its own, the trace leaves its effects to the one around it."""
    outer = current.get() or Scope()
    positions = outer.positions if position is None else (*outer.positions, position)
    token = current.set(Scope(positions, outer.effects if effects is None else effects))
    try:
        yield
    finally:
        current.reset(token)


def positions() -> tuple[Node, ...]:
    return (current.get() or Scope()).positions


def add_effect(node: Node) -> None:
    if (scope := current.get()) and scope.effects is not None:
        scope.effects.append(node)
