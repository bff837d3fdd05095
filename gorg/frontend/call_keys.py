"""Guards that recognise a call like the last one, so that it need not be sorted out again.

A sampler calls one small function millions of times, and the whole call may take a microsecond.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from gorg.tree import containers

Guard: TypeAlias = Callable[[Sequence[Any], Mapping[str, Any]], Sequence[Any] | None]
"""Gives what is where the traced leaves were, if all else about the arguments is the same."""

_Match: TypeAlias = Callable[[Any, list[Any]], bool]


class Ambiguous(Exception):
    """One object is given twice, so there is no telling which leaf came from where."""


def of(
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    leaves: Sequence[Any],
    statics: Collection[Any],
    histories: Collection[Any],
) -> Guard | None:
    """None if the arguments are the leaves themselves."""
    places: dict[int, int | None] = {id(leaf): place for place, leaf in enumerate(leaves)}
    places |= dict.fromkeys(map(id, histories))
    if not keywords and [*map(id, args)] == [*map(id, leaves)]:
        return None
    seen: list[int] = []
    fixed = {id(value) for value in statics}
    positional = _matcher(args, places, seen, fixed)
    named = _matcher(keywords, places, seen, fixed)
    count = len(leaves)
    if sorted(seen) != [*range(count)]:
        raise Ambiguous
    is_named = bool(keywords)

    def guard(args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any] | None:
        found = [None] * count
        fits = positional(args, found) and (named(keywords, found) if is_named else not keywords)
        return found if fits else None

    return guard


def _matcher(
    model: Any, places: Mapping[int, int | None], seen: list[int], fixed: set[int]
) -> _Match:
    """`fixed` has the ids of the static arguments, and gains those of their parts.

    A list whose place is None is left to the trace's guard.
    """
    place = places.get(id(model))
    if place is not None:
        seen.append(place)

        def take(value: Any, found: list[Any]) -> bool:
            found[place] = value
            return True

        return take
    if id(model) in places:
        return lambda value, _: type(value) is list
    # A static argument's hash says what matters about it, and its attributes may be large.
    is_fixed = id(model) in fixed
    kind = type(model)
    is_bare = is_fixed or not containers.has_attributes(kind)
    split: Any = containers.items if is_bare else containers.opened
    opened = split(model)
    if opened is None:
        return lambda value, _: value is model
    keys = opened[0]
    statics = opened[2:]
    before = len(seen)
    if is_fixed:
        fixed.update(map(id, opened[1]))
    parts = [_matcher(child, places, seen, fixed) for child in opened[1]]
    # It may be static, and then its fields need not be all that there is to it.
    only = model if len(seen) == before and kind not in (tuple, list, dict) else None

    def match(value: Any, found: list[Any]) -> bool:
        if type(value) is not kind or (only is not None and value is not only):
            return False
        if kind is tuple:
            children = value
        else:
            now = split(value)
            if now[0] != keys or (statics and now[2:] != statics):
                return False
            children = now[1]
        if len(children) != len(parts):
            return False
        for part, child in zip(parts, children):  # noqa: B905, SIM110 (both would slow it)
            if not part(child, found):
                return False
        return True

    return match
