"""Noticing when code would have gone another way, had a symbolic size been a number.

`jit` makes sizes symbolic on its own, and must undo that if it could change a result. An error is
not enough of a sign: the function may catch it, and some questions, as `isinstance`, cannot raise.
"""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager

_noted: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("guesses", default=None)


@contextmanager
def watching() -> Iterator[list[str]]:
    noted: list[str] = []
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def note(question: str) -> None:
    if (noted := _noted.get()) is not None:
        noted.append(question)
