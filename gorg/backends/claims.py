"""Who may touch a variable when. No thread, signal handler or forked child sees half an update.

A claim names the variables that some work reads, and those that it updates. It is *held* for the
whole of the work, and *writing* only while those variables may be in neither their old state nor
their new one. Between claims that share a variable which one of them updates:

- Two that both update something are not held together.
- One that only reads may be held beside the other, except while that is writing. A fork is such a
  reader, of everything. So neither waits for the end of a long call, only for its next `pause`.
- A signal handler, or an op's `do`, cannot wait for the call that it interrupted. It finds the
  variables whole, and goes ahead. If it changes one, the call starts again.

There is no lock, since Ctrl-C can come between taking one and entering the block that releases it.
A claim is an entry in a list, which one call into C adds and another removes.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from gorg.backends.signals import Gate
from gorg.errors import GorgError

_T = TypeVar("_T")

# A handler that changes a variable at every tick would restart a call for ever.
_ATTEMPTS = 8
# A claim gives way to those that waited before it, but not for ever: the thread of one may be in a
# signal handler that waits for us.
_FAIRNESS_SECONDS = 0.1
# A wait sleeps for a sixteenth of its length so far, within these bounds in seconds.
_SHORTEST_SLEEP = 20e-6
_LONGEST_SLEEP = 2e-3

# The levels of a claim, above 0.
_HELD = 1
_WRITING = 2

_claims: list[Claim] = []

count = ctypes.c_ssize_t.from_address(id(_claims) + object.__basicsize__)
"""The list's own length. While it is 0, code that holds the GIL throughout needs no claim."""


class _Invalidated(Exception):
    """What a call has computed so far may come from values that are no longer there."""


class Claim:
    """Use `run` for a call. `with Claim(...):` is for Python code that takes several steps, such
    as a save or a load. It makes signal handlers wait, which costs some microseconds."""

    __slots__ = (
        "_gate",
        "_is_held",
        "_is_invalidated",
        "_request",
        "_thread",
        "is_writing",
        "touched",
        "written",
    )

    def __init__(self, touched: frozenset[object], written: frozenset[object]) -> None:
        self.touched = touched
        self.written = written
        self._thread = threading.get_ident()
        self._is_held = self.is_writing = self._is_invalidated = False
        self._request: tuple[float, int] | None = None
        """While it waits: since when, and for which level."""

    def run(
        self,
        work: Callable[..., _T],
        *args: Any,
        is_repeatable: bool = True,
        writes_arguments: bool = False,
    ) -> _T:
        """`work(self, *args)`, which changes variables only by `finish`, or after `resume`."""
        if not self.touched:
            return work(self, *args)
        is_repeatable = is_repeatable and not writes_arguments
        for _ in range(_ATTEMPTS if is_repeatable else 1):
            try:
                _claims.append(self)
                self._acquire(_HELD, time.sleep)
                return work(self, *args)
            except _Invalidated:
                pass
            finally:
                # Handlers run only at calls and at the ends of loops, so none comes before this.
                self._is_held = self.is_writing = self._is_invalidated = False
                if self in _claims:
                    _claims.remove(self)
        reason = "each time that it started" if is_repeatable else "and its effects cannot repeat"
        changed = "only its arguments" if writes_arguments else "nothing"
        error = GorgError(
            f"a signal handler or an op's do changed a variable that this call was using, {reason};"
            f" the call changed {changed}. Let the handler set a flag, and make the change"
            " afterwards"
        )
        error.has_written = writes_arguments
        raise error

    def finish(self, step: Callable[[], _T], *further: Callable[[], object]) -> _T:
        """Take these steps and end the claim. They are calls into C, so no handler comes between
        them, and one that comes after finds nothing in its way."""
        ending = (functools.partial(_claims.remove, self),) if self.touched else ()
        steps = (step, *further, *ending)
        # Unlike a list, `next` passes on a StopIteration that a host call raises.
        together = zip(*[map(operator.call, steps)] * len(steps), strict=False)
        self.resume(writing=True)
        results: tuple[Any, ...] = next(together)
        first: _T = results[0]
        return first

    def pause(self) -> None:
        """The variables are whole, until `resume`."""
        self.is_writing = False

    def resume(self, *, writing: bool) -> None:
        if writing and self.written:
            self._acquire(_WRITING, time.sleep)
        if self._is_invalidated:
            raise _Invalidated

    def __enter__(self) -> None:
        self._gate = Gate().__enter__()
        try:
            _claims.append(self)
            self._acquire(_HELD, self._sleep_with_gate_open)
            if self.written:
                self._acquire(_WRITING, self._sleep_with_gate_open)
        except BaseException:
            _claims.remove(self)
            self._gate.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        _claims.remove(self)
        self._gate.__exit__()

    def _sleep_with_gate_open(self, seconds: float) -> None:
        with self._gate.opened():
            time.sleep(seconds)

    @property
    def _level(self) -> int:
        return _WRITING if self.is_writing else _HELD if self._is_held else 0

    def _acquire(self, level: int, sleep: Callable[[float], None]) -> None:
        """Take the level first and then look, so that of two that race, one sees the other."""
        before = self._level
        since = None
        while True:
            self._is_held = True
            self.is_writing = level == _WRITING
            if len(_claims) == 1:
                break
            now = time.monotonic()
            since = since or now
            if not self._must_wait(before, since, is_fair=now - since < _FAIRNESS_SECONDS):
                break
            # Back off while it sleeps, or two that race would wait for each other.
            self._is_held = before > 0
            self.is_writing = False
            self._request = since, level
            sleep(min(max((now - since) / 16, _SHORTEST_SLEEP), _LONGEST_SLEEP))
        self._request = None
        if level == _WRITING and len(_claims) > 1:
            # It did not wait for these, so those whose variables it changes must start again.
            for other in self._blocked():
                if not self.written.isdisjoint(other.touched):
                    other._is_invalidated = True

    def _blocked(self) -> list[Claim]:
        """The held claims that cannot go on before this one ends, so that it must not wait for
        them: those around it on its own thread, and those that wait for one of these."""
        held = [x for x in _claims[:] if x._is_held and x is not self]
        around = [x for x in held if x._thread == self._thread]
        return [x for x in held if x in around or any(map(x._waits_to_write_for, around))]

    def _waits_to_write_for(self, other: Claim) -> bool:
        request = self._request
        if request is None or request[1] != _WRITING or not self._shares_with(other):
            return False
        return self._excludes(_WRITING, other, other._level)

    def _must_wait(self, before: int, since: float, *, is_fair: bool) -> bool:
        """It gives no way to a claim that it is keeping out, itself or by a claim around it."""
        blocked = self._blocked()
        is_fair = is_fair and not blocked
        for other in _claims[:]:
            if other._thread == self._thread or not self._shares_with(other):
                continue
            if other in blocked and not other.is_writing:
                continue
            if self._excludes(self._level, other, other._level):
                return True
            request = other._request
            if is_fair and request and request[0] < since:
                is_in_its_way = self._excludes(before, other, request[1])
                if self._excludes(self._level, other, request[1]) and not is_in_its_way:
                    return True
        return False

    def _shares_with(self, other: Claim) -> bool:
        """Whether either updates a variable that the other touches."""
        return any(
            a.written and (b.touched is _EVERYTHING or not a.written.isdisjoint(b.touched))
            for a, b in ((self, other), (other, self))
        )

    def _excludes(self, own_level: int, other: Claim, level: int) -> bool:
        """Whether two that share a variable cannot be at these levels together."""
        both_update = bool(self.written and other.written)
        return min(own_level, level) > 0 and (both_update or max(own_level, level) == _WRITING)


_EVERYTHING = frozenset({object()})

NONE = Claim(frozenset(), frozenset())
"""For work that needs no claim."""


def require_always() -> None:
    """From now on `count` is never 0: a variable may be on a device, where C does not look."""
    if NONE not in _claims:
        _claims.append(NONE)


def _before_fork() -> None:
    fork = Claim(_EVERYTHING, frozenset())
    _claims.append(fork)
    fork._acquire(_HELD, time.sleep)


def _after_fork_in_parent() -> None:
    for claim in _claims[:]:
        if claim.touched is _EVERYTHING and claim._thread == threading.get_ident():
            _claims.remove(claim)


def _after_fork_in_child() -> None:
    """It has only the thread that forked."""
    _claims[:] = [x for x in _claims if x is NONE or x._thread == threading.get_ident()]
    _after_fork_in_parent()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=_after_fork_in_parent,
    after_in_child=_after_fork_in_child,
)
