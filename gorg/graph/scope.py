"""What surrounds the code that is building nodes: a trace, loops, and a collector of effects."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import TracebackType
from typing import TypeVar

import attrs

from gorg.errors import GorgError, Origin
from gorg.graph import pitfalls
from gorg.graph.node import Node, serials

Error = TypeVar("Error", bound=GorgError)


@attrs.frozen
class Scope:
    positions: tuple[Node, ...] = ()
    """For each enclosing loop or `vmap`, an i64 scalar that tells its turns or lanes apart."""
    effects: list[Node] | None = None
    """Nodes that are to be computed although nothing may use them."""
    start: int = 0
    """Nodes with a lower serial number are from outside the innermost body."""
    is_watched: bool = False
    refusals: list[tuple[Origin, GorgError]] = attrs.Factory(list)
    """The last one that NumPy may have replaced with an error of its own."""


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
    token = current.set(inner := Scope(positions, *own, watch or outer.is_watched))
    recording: AbstractContextManager[object] = nullcontext()
    if effects is not None and not pitfalls.is_recording():  # A body in a hand-built graph.
        recording = pitfalls.recording(inner.start, is_checked=False)
    try:
        with recording:
            yield
    except (TypeError, ValueError) as error:
        for origin, refusal in inner.refusals:
            if not isinstance(error, GorgError) and _passed(error.__traceback__, origin):
                raise refusal.with_traceback(error.__traceback__) from None
        raise
    finally:
        current.reset(token)


@contextmanager
def inspecting() -> Iterator[None]:
    """A trace that is only looked at. Its effects and updates are no part of one around it."""
    with pitfalls.recording(next(serials), is_checked=False), tracing(effects=[]):
        yield


def _passed(traceback: TracebackType | None, origin: Origin) -> bool:
    while traceback is not None:
        if traceback.tb_frame.f_code is origin.code and traceback.tb_lasti == origin.offset:
            return True
        traceback = traceback.tb_next
    return False


def remembered(refusal: Error) -> Error:
    """NumPy turns the refusal in `array[0] = node` into a ValueError. A trace turns it back."""
    if scope := current.get():
        scope.refusals[:] = [(Origin.here(), refusal)]
    return refusal


def positions() -> tuple[Node, ...]:
    return (current.get() or Scope()).positions


def is_watched() -> bool:
    return (current.get() or Scope()).is_watched


def is_local(node: Node) -> bool:
    return node._serial >= (current.get() or Scope()).start


def collects_effects() -> bool:
    return (current.get() or Scope()).effects is not None


def add_effect(node: Node) -> None:
    if (scope := current.get()) and scope.effects is not None:
        scope.effects.append(node)
