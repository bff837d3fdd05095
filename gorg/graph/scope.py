"""What surrounds the code that is building nodes: a trace, its loops, and what it has collected.

Users' functions hand nothing on to the operators that they call, so this is a context variable.
"""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, TypeVar

import attrs

from gorg.errors import GorgError
from gorg.graph import hooks
from gorg.graph.places import serials as serials
from gorg.support import frames
from gorg.support.origins import Origin
from gorg.types.local_sizes import Local

if TYPE_CHECKING:
    from gorg.graph.node import Node, Proposal, Variable

Error = TypeVar("Error", bound=GorgError)


@attrs.define
class Record:
    """What one trace did that can be judged only once its graph is whole."""

    is_reused: bool = False
    """Whether its graph is called again and again, while its Python code is not."""
    is_checked: bool = True
    """Whether its proposals will be compared with what is committed."""
    is_inspected: bool = False
    """Whether its graph is only looked at."""
    start: int = attrs.Factory(serials.__next__)
    """Variables with a lower serial number are from before the trace."""
    refusals: list[GorgError] = attrs.Factory(list)
    proposals: list[Proposal] = attrs.Factory(list)
    missing_mode: Origin | None = None
    """Where a module's `training` was read outside any call of a module."""

    def raise_refusals(self) -> None:
        """One that the function caught sent it another way than arrays would."""
        # Libraries probe their operands by catching errors, which does no harm.
        for refusal in filter(frames.was_caught_by_user, self.refusals):
            raise refusal


@attrs.frozen
class Scope:
    positions: tuple[Node, ...] = ()
    """For each enclosing loop or `vmap`, an i64 scalar that tells its turns or lanes apart."""
    effects: list[Node] | None = None
    """Nodes that are to be computed although nothing may use them."""
    record: Record | None = None
    frozen: dict[Variable, bool | None] | None = None
    """Whether each variable that the trace asked about was frozen. None if it changed that."""
    is_watched: bool = False
    is_speculative: bool = False
    """Whether a hint is being tried, whose failure needs no explanation."""
    fence: float = -math.inf
    """What was born before this cannot be changed, since the body around it has no such state."""
    catch: Callable[[Node, Exception], bool] | None = None
    """Inside a `try`. It is offered each condition that must hold, with the error if not."""
    last_refusal: list[GorgError] = attrs.Factory(list)
    """The one, if any, that NumPy may have replaced with an error of its own."""


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
"""None outside any trace."""

_OUTSIDE = Scope()


def innermost() -> Scope:
    return current.get() or _OUTSIDE


@contextmanager
def tracing(
    position: Node | None = None,
    effects: list[Node] | None = None,
    *,
    record: Record | None = None,
    frozen: dict[Variable, bool | None] | None = None,
    watch: bool = False,
    is_speculative: bool = False,
    fence: float | None = None,
) -> Iterator[None]:
    """Whatever a trace is not given, it shares with the one around it."""
    outer = innermost()
    is_same = record is None
    record = record or outer.record
    if record is None and effects is not None:  # A body in a graph that is built by hand.
        record = Record(is_checked=False)
    inner = Scope(
        outer.positions if position is None else (*outer.positions, position),
        outer.effects if effects is None else effects,
        record,
        outer.frozen if frozen is None else frozen,
        watch or outer.is_watched,
        is_speculative or outer.is_speculative,
        (outer.fence if is_same else -math.inf) if fence is None else fence,
        outer.catch if is_same and fence is None else None,
    )
    token = current.set(inner)
    try:
        yield
    except (TypeError, ValueError) as error:
        for refusal in inner.last_refusal:
            at = refusal.origin
            is_foreign = not isinstance(error, GorgError)
            if at and is_foreign and frames.passed_through(error, at.code, at.offset):
                raise refusal.with_traceback(error.__traceback__) from None
        raise
    finally:
        current.reset(token)


def inspecting(*, is_speculative: bool = False) -> AbstractContextManager[None]:
    """A trace that is only looked at. Its effects and updates are no part of one around it."""
    record = Record(is_checked=False, is_inspected=True)
    return tracing(effects=[], record=record, is_speculative=is_speculative)


@contextmanager
def catching(catch: Callable[[Node, Exception], bool] | None) -> Iterator[None]:
    token = current.set(attrs.evolve(innermost(), catch=catch))
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def unrecorded() -> Iterator[None]:
    """For what is meant to happen once, when a step is built, and not at each call."""
    outer = current.get()
    token = current.set(outer and attrs.evolve(outer, record=None))
    try:
        yield
    finally:
        current.reset(token)


_binders: contextvars.ContextVar[Mapping[Local, Node | None] | None] = contextvars.ContextVar(
    "binders", default=None
)


@contextmanager
def binding(binders: Mapping[Local, Node | None]) -> Iterator[None]:
    """Say which node binds each size, in a body that is being derived. None is for its parameters.

    A loop and its gradient have the same sizes in their types, and each binds them for itself.
    """
    token = _binders.set({**(_binders.get() or {}), **binders})
    try:
        yield
    finally:
        _binders.reset(token)


def binders_of(some: Iterable[Local]) -> dict[Local, Node]:
    """For those of the sizes that come from data in the present graph or body."""
    given = _binders.get() or {}
    found = ((size, given.get(size, size.binder)) for size in some)
    return {size: binder for size, binder in found if binder is not None}


def add_effect(node: Node) -> None:
    effects = innermost().effects
    if effects is not None:
        effects.append(node)


def propose(proposal: Proposal) -> None:
    record = innermost().record
    if record:
        record.proposals.append(proposal)


def refused(error: Error) -> Error:
    """Note an error that a node causes, where an array would cause none."""
    record = innermost().record
    if record:
        record.refusals.append(error)
    return error


def remembered(refusal: Error) -> Error:
    """NumPy turns the refusal in `array[0] = node` into a ValueError. A trace turns it back."""
    scope = current.get()
    if scope:
        scope.last_refusal[:] = [refusal]
    return refusal


def check_read(variable: Variable) -> None:
    """Its value is about to be read, and a graph that is reused would keep that value."""
    record = innermost().record
    if record and record.is_reused and not frames.is_interruption():
        raise hooks.advice.stale_value(variable)


def check_assignment(variable: Variable) -> None:
    """It is about to be given a value. One that the trace made is only being initialised."""
    record = innermost().record
    if record and variable._serial < record.start and not frames.is_interruption():
        raise hooks.advice.lost_assignment(variable)
