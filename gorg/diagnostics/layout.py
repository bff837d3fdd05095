"""The shape of every message: a problem and its place, rows of details, then advice.

matmul: inner sizes differ                     model.py:14   h @ w2
  h  : f32[batch, 128]     128 comes from w1, model.py:9
  w2 : f32[10, 128]        10 was declared at model.py:10
  w2.T would fit
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from gorg.errors import GorgError
from gorg.graph import guesses
from gorg.support import source
from gorg.support.origins import Origin

_PLACE_COLUMN = 47
_WIDTH = 100
_MAX_QUOTED = 60

Error = TypeVar("Error", bound=GorgError)
Row: TypeAlias = tuple[str, str, str]
"""A name, a type and a note."""


def located(error: Error, rows: Sequence[Row] = (), title: str = "") -> Error:
    """Write the error's message from its fields. Its origin defaults to the call in progress."""
    error.origin = error.origin or Origin.here()
    problem = with_title(title, error.problem)
    guesses.note(problem)  # Every refusal passes here, even one that the user's code will catch.
    error.args = (text(problem, error.origin, rows, error.advice),)
    return error


def titled(error: Error, rows: Sequence[Row] = ()) -> Error:
    """The same, after the name of the function that the user called."""
    error.origin = error.origin or Origin.here()
    return located(error, rows, title_of(error.origin))


def title_of(origin: Origin) -> str:
    """Empty unless the function has a public name."""
    return origin.entry if origin.entry[:1].isalpha() else ""


def with_title(title: str, problem: str) -> str:
    return f"{title}: {problem}" if title else problem


def text(problem: str, origin: Origin, rows: Sequence[Row], advice: Sequence[str]) -> str:
    written = source.text(source.expression(origin), _MAX_QUOTED)
    place = f"{origin}   {written}" if written else str(origin)
    heading = f"{problem + '   ':{_PLACE_COLUMN}}{place}"
    if len(heading) > _WIDTH:
        heading = f"{problem}\n  at {place}"
    return "\n  ".join([heading, *_table(rows), *advice])


def _table(rows: Sequence[Row]) -> list[str]:
    names = max((len(name) for name, _, _ in rows), default=0)
    types = max((len(kind) for _, kind, _ in rows), default=0)
    return [f"{name:{names}} : {kind:{types}}     {note}".rstrip() for name, kind, note in rows]
