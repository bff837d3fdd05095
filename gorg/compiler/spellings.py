"""Recognising a call that is written like an earlier one, so that it need not be sorted out again.

A sampler calls one small function millions of times, and the whole call may take a microsecond.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from gorg import tree

Spelling: TypeAlias = Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Any] | None]
"""Gives what is where the traced leaves were, if all else about the arguments is the same."""

_Match: TypeAlias = Callable[[Any, list[Any]], bool]


class Ambiguous(Exception):
    """One object is given twice, so there is no telling which leaf came from where."""


def of(args: Sequence[Any], keywords: Mapping[str, Any], leaves: Sequence[Any]) -> Spelling | None:
    """None if the arguments are the leaves themselves."""
    places = {id(leaf): place for place, leaf in enumerate(leaves)}
    if not keywords and [*map(id, args)] == [*map(id, leaves)]:
        return None
    seen: list[int] = []
    positional, named = _matcher(args, places, seen), _matcher(keywords, places, seen)
    if sorted(seen) != [*range(count := len(leaves))]:
        raise Ambiguous
    is_named = bool(keywords)

    def spelling(args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any] | None:
        found = [None] * count
        fits = positional(args, found) and (named(keywords, found) if is_named else not keywords)
        return found if fits else None

    return spelling


def _matcher(model: Any, places: Mapping[int, int], seen: list[int]) -> _Match:
    if (place := places.get(id(model))) is not None:
        seen.append(place)

        def take(value: Any, found: list[Any]) -> bool:
            found[place] = value
            return True

        return take
    if (opened := tree.split(model)) is None:
        return lambda value, _: value is model
    kind, keys, before = type(model), opened[0], len(seen)
    parts = [_matcher(child, places, seen) for child in opened[1]]
    # It may be static, and then its fields need not be all that there is to it.
    only = model if len(seen) == before and kind not in (tuple, list, dict) else None

    def match(value: Any, found: list[Any]) -> bool:
        if type(value) is not kind or (only is not None and value is not only):
            return False
        names, children = ((), value) if kind is tuple else tree.split(value) or ((), ())
        if names != keys or len(children) != len(parts):
            return False
        for part, child in zip(parts, children):  # noqa: B905, SIM110 (both would slow it)
            if not part(child, found):
                return False
        return True

    return match
