"""Calling a user's function on nodes, as often as it takes to find a plan that works."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import CodeType
from typing import Any, TypeVar

import numpy as np

from gorg import tree
from gorg.errors import AliasError, GorgError
from gorg.frontend.numpy import labelled
from gorg.frontend.python import sequences
from gorg.frontend.python.control import attempts, joins, loops, runs
from gorg.frontend.python.control.shots import single
from gorg.frontend.python.plans import Argument, Caution, Plan, Restart
from gorg.frontend.python.session import (
    Mode,
    Session,
    current,
    holds_symbols,
    need,
    symbolic_leaves,
)
from gorg.frontend.python.syntax import conversion
from gorg.frontend.python.world import arrays
from gorg.frontend.python.world.guards import is_atom
from gorg.graph import guesses, hooks, places, scope
from gorg.graph.node import Node
from gorg.support import behalf, frames
from gorg.tree import containers

_T = TypeVar("_T")
_HOOKS = os.path.dirname(__file__) + os.sep


class Search:
    """For a plan with which a function can be traced."""

    def __init__(self, mode: Mode, plan: Plan | None = None) -> None:
        self.plan = plan or Plan()
        self.spans: Sequence[np.ndarray] = ()
        self._mode = mode
        self._unexplained: dict[Any, Exception] = {}
        """The first error on each line for which a plan was changed on the off chance."""
        self._last: Exception | None = None

    def run(self, attempt: Callable[[Session], _T]) -> _T:
        """It raises `Restart` if the function's arguments are to be passed in another way."""
        while True:
            size = self.plan.size
            arguments = self._arguments()
            session = Session(self._mode, self.plan, self.spans)
            rewind = _marked()
            token = places.current.set(session)
            is_kept = False
            try:
                result = attempt(session)
                if size == self.plan.size:  # Otherwise a bare `except` has caught a restart.
                    is_kept = self._mode is Mode.BUILDING
                    return result
            except Restart:
                pass
            except Exception as error:
                if size == self.plan.size and not self._learn(session, error):
                    raise _tidied(self._reported(session, error))  # noqa: B904
                self._last = error
            finally:
                if not is_kept:
                    session.undo(0, 0)
                places.current.reset(token)
            rewind()
            if arguments != self._arguments():
                raise Restart

    def _arguments(self) -> Any:
        plan = self.plan
        exact = {x for x in plan.exact if isinstance(x, Argument)}
        return exact, set(plan.sized), set(plan.resized)

    def _reported(self, session: Session, error: Exception) -> Exception:
        """Not one that only comes of what was tried against an earlier one."""
        given = getattr(error, "given", None)
        if self._last is not None and session.clues(error).is_count:
            error = self._last
        elif given is loops.TOO_LONG and isinstance(self._last, GorgError):
            self._last.add_line(f"and {error.problem}")  # type: ignore[attr-defined]
            error = self._last
        return self._unexplained.get(frames.line_of(error), error)

    def _learn(self, session: Session, error: Exception) -> bool:
        """Whether there is something left to try."""
        plan = self.plan
        given = getattr(error, "given", None)
        if any(error is x for x in session.raised) and not attempts.is_refusal(error):
            return False
        if given is loops.TOO_LONG or isinstance(error, RecursionError | MemoryError):
            return False
        clues = session.clues(error)
        wanted = symbolic_leaves([given, clues.operands])
        causes = (session.causes_of(leaf) or () for leaf in wanted)
        if _added(plan.exact, (cause for some in causes for cause in some)):
            plan.cause = str(error).partition("\n")[0]
            return True
        if clues.is_count:
            return False
        if isinstance(error, AliasError) and given is None:
            return _added(plan.cautions, [Caution.LAYOUTS])
        self._unexplained.setdefault(frames.line_of(error), error)
        sites = [session.sites.get(given)] if isinstance(given, places.Memory) else []
        is_doubted = isinstance(error, AliasError) and sites and sites[0] in (None, *plan.peeled)
        if is_doubted and _added(plan.cautions, [Caution.IDENTITIES]):
            return True
        for site in filter(None, [*sites, *clues.sites]):
            if _added(plan.peeled, [site]):
                plan.entered.update([site] if given is joins.RESHAPED else ())
                return True
            if _added(plan.exact, [site]):
                return True
        chosen: list[Hashable] = [x for x in session.causes.values() if not isinstance(x, str)]
        outside = [x for x in chosen if not isinstance(x, Argument)]
        cautions = [*session.chosen, *[Caution.ARRAYS] * bool(outside)]
        ints = (x for x in chosen if isinstance(x, Argument) and x.kind in (bool, int))
        is_learnt = _added(plan.exact, outside) | _added(plan.cautions, cautions)
        return is_learnt or _added(plan.exact, ints)


def _added(known: set[Any], more: Iterable[Any]) -> bool:
    count = len(known)
    known.update(more)
    return len(known) > count


def _marked() -> Callable[[], None]:
    """What forgets all that the trace in progress collects from now on."""
    here = scope.innermost()
    record = here.record
    lists: list[Any] = [] if here.effects is None else [here.effects]
    lists += guesses.notes()
    lists += [record.proposals, record.refusals] if record else []
    lengths = [*map(len, lists)]

    def rewind() -> None:
        for items, length in zip(lists, lengths, strict=True):
            del items[length:]

    return rewind


def _as_plain(codes: list[CodeType]) -> list[bool]:
    """Without the hooks' frames, and with only the innermost of a function's blocks."""
    kept = []
    is_in_block = False
    for code in reversed(codes):
        is_hook = code.co_filename.startswith(_HOOKS) or code is behalf.call.__code__
        kept.append(not is_hook and not (is_in_block and conversion.is_rewritten(code)))
        if conversion.is_rewritten(code):
            is_in_block = conversion.is_block(code)
    return kept[::-1]


def _tidied(error: Exception) -> Exception:
    frames.keep_steps(error, _as_plain)
    return error


def _is_traced() -> bool:
    session = places.current.get()
    record = scope.innermost().record
    is_apart = record is not None and record.is_inspected
    return isinstance(session, Session) and not (is_apart and record is not session.record)


def apply(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a function that may be the user's. It gives a nest with no stand-in."""

    def attempt(session: Session) -> Any:
        _note_containers(session, (args, keywords))
        with places.as_written(False):
            return settled(hooks.calls.call(function, *args, **keywords))

    if _is_traced():
        return attempt(current())

    def alone(session: Session) -> Any:
        try:
            result = attempt(session)
        except attempts.Ended:
            need(None, "the function raises on every path")
        memories = (place.memory for place in session.variables.values())
        if session.mode is Mode.BUILDING and (
            session.arrays.changed() or any(x.is_changed for x in memories)
        ):
            need(
                None,
                "an array or a variable is changed by a graph that no call runs yet",
                "use jit",
            )
        return result

    record = scope.innermost().record
    with scope.tracing():
        return Search(Mode.INSPECTED if record and record.is_inspected else Mode.BUILDING).run(
            alone
        )


def _note_containers(session: Session, value: Any, depth: int = 16) -> None:
    """Those that no hook has seen were made by gorg, for the function to have."""
    found = None if is_atom(value) or session.outside.is_known(value) else containers.items(value)
    if found is not None and depth:
        session.outside.made(value, depth=0)
        for part in found[1]:
            _note_containers(session, part, depth - 1)


def settled(value: Any, depth: int = 16) -> Any:
    value = labelled.plain(single(value))
    session = current()
    if arrays.is_plain(value):
        return session.arrays.resolved(value)
    if isinstance(value, Node):
        return session.reshaped.get(value, value)
    if runs.has_runs(value):
        items = type(value)(map(settled, sequences.elements(value)))
        return session.outside.made(items, depth=0)
    opened = None if is_atom(value) or not depth else tree.split(value)
    if opened is None:
        return value
    session.outside.survey(value)
    parts = [settled(part, depth - 1) for part in opened[1]]
    is_same = all(new is old for new, old in zip(parts, opened[1], strict=True))
    return value if is_same else session.outside.made(tree.shallow(value).fill(parts), depth=0)


def held(leaf: Any) -> Any:
    """A node for an array, such that a change to it reaches the array."""
    session = places.current.get()
    is_array = arrays.is_plain(leaf) and leaf.dtype.kind in "biufc" and leaf.dtype.isnative
    return session.arrays.lifted(leaf) if is_array and isinstance(session, Session) else leaf


def to_the_end(function: Callable[[], _T]) -> _T | None:
    """For a whole trace whose graph will run. None if every call of that raises."""
    try:
        return function()
    except attempts.Ended:
        return None
    except Exception as error:
        # What came before it may raise first, or its message may depend on the data.
        is_late = scope.innermost().effects or holds_symbols(error.args)
        if not is_late or not attempts.is_meant(error):
            raise
        attempts.defer(error)
        return None
