"""Noticing when code would have gone another way, had a symbolic size been a number.

`jit` makes sizes symbolic on its own, and must undo that if it could change a result. An error is
not enough of a sign: the function may catch it, and some uses, as formatting, do not raise.
"""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from gorg.support import frames
from gorg.support.origins import Origin
from gorg.types import budget
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import is_local
from gorg.types.solver import recording
from gorg.types.terms import RESOLVE


@attrs.define
class Guess:
    """What a trace with symbolic sizes rests on."""

    doubts: list[str] = attrs.Factory(list)
    """If there are any, the trace stands for no sizes at all."""
    assumptions: list[tuple[Comparison, Origin | None]] = attrs.Factory(list)
    """It stands for the sizes that meet these."""
    has_stored_size: bool = False
    """Whether a size went into an array, out of which a number would come as NumPy's."""


_current: contextvars.ContextVar[Guess | None] = contextvars.ContextVar("guess", default=None)


@contextmanager
def watching() -> Iterator[Guess]:
    """Every condition counts, even of a node that is then dropped: its shape may have been read."""
    guess = Guess()
    token = _current.set(guess)
    try:
        with recording() as deferred, budget.strict() as spent:
            yield guess
    finally:
        _current.reset(token)
    if spent.problem:
        guess.doubts.append(spent.problem)
    for pending in deferred:
        if pending.active and isinstance(pending.constraint, Comparison):
            comparison = pending.constraint.apply(RESOLVE)
            if not is_local(comparison.left, comparison.right):  # Such a one is checked later.
                guess.assumptions.append((comparison, pending.owner.origin))


def is_guessing() -> bool:
    """Whether the code that is being traced believes its sizes to be Python ints."""
    return _current.get() is not None


def is_asked_by_user() -> bool:
    """Whether it is guessing, and the caller's own caller is not a part of gorg."""
    return is_guessing() and frames.is_asked_from_outside(2)


def notes() -> list[list[Any]]:
    """The lists that a guess collects, for a trace that starts again to take its own back."""
    guess = _current.get()
    return [] if guess is None else [guess.doubts, guess.assumptions]


def note(doubt: str) -> None:
    guess = _current.get()
    if guess is not None:
        guess.doubts.append(f"{doubt}, at {Origin.here()}")


def note_stored_size() -> None:
    guess = _current.get()
    if guess is not None:
        guess.has_stored_size = True


def note_narrowed_size() -> None:
    guess = _current.get()
    if guess is not None and guess.has_stored_size:
        note("a size that may have been through a NumPy array meets narrow integers")


def assume(comparison: Comparison) -> None:
    guess = _current.get()
    if guess is not None:
        guess.assumptions.append((comparison, Origin.here()))
