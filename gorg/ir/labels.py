"""Labels say which of the user's calls a stage came from. The passes join them with spaces."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from urllib.parse import quote, unquote

from gorg.support.text import printable


@functools.lru_cache(maxsize=1024)
def label(name: str, place: str) -> str:
    return f"{quote(printable(name))}@{quote(printable(place))}"


def words(joined: Iterable[str]) -> tuple[str, ...]:
    """Each label once."""
    return tuple(dict.fromkeys(word for text in joined for word in text.split()))


def names(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(unquote(word.partition("@")[0]) for word in labels))


def places(labels: Iterable[str]) -> tuple[str, ...]:
    """Each is a file and a line. What the compiler added, such as a copy, has none."""
    return tuple(dict.fromkeys(unquote(word.partition("@")[2]) for word in labels if "@" in word))


def short(places: Iterable[str]) -> str:
    """Such as `model.py:9,12 train.py:30`."""
    lines: dict[str, list[str]] = {}
    for place in places:
        file, _, line = place.rpartition(":")
        lines.setdefault(file, []).append(line)
    ordered = {file: sorted(found, key=lambda x: (len(x), x)) for file, found in lines.items()}
    return " ".join(f"{file}:{','.join(found)}" for file, found in ordered.items())
