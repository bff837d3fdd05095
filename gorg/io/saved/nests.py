"""The nesting of a result, as JSON.

A file cannot name a class to import. So a named tuple or a dataclass comes back as an instance of
a stand-in: a new class of the same kind, name and fields, without the methods.
"""

from __future__ import annotations

import collections
import copyreg
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from gorg.tree import LEAF, Fixed, Structure, flatten

_PLAIN: dict[str, type] = {"dict": dict, "list": list, "tuple": tuple}
_MAKERS: dict[str, Callable[..., type]] = {
    "namedtuple": functools.partial(collections.namedtuple, rename=True),
    "dataclass": functools.partial(dataclasses.make_dataclass, slots=True),
}


class _StandIn(type):
    """The class of the stand-ins, which pickle as the way to make them."""

    __recipe__: tuple[str, str, tuple[str, ...]]


@functools.cache
def _stand_in(kind: str, name: str, fields: tuple[str, ...]) -> type:
    if not all(field.isidentifier() and not field.startswith("__") for field in fields):
        raise ValueError(f"the fields of {name} cannot be {fields}")
    made = _StandIn(name, (_MAKERS[kind]("Fields", fields),), {"__slots__": ()})
    made.__recipe__ = kind, name, fields
    return made


copyreg.pickle(_StandIn, lambda made: (_stand_in, made.__recipe__))  # type: ignore[arg-type,return-value]


def encode(structure: Structure, encode_key: Callable[[Any], Any]) -> Any:
    kind = structure.kind
    if kind is None:
        return "*"
    if kind is type(None):
        return None
    if kind is Fixed:  # Only an int of over 64 bits is one.
        return {"kind": "int", "hex": hex(structure.fill([]))}
    items = [encode(child, encode_key) for child in structure.children]
    if issubclass(kind, dict):
        return {"kind": "dict", "keys": [*map(encode_key, structure.keys)], "items": items}
    if issubclass(kind, tuple | list) and not structure.keys:
        return {"kind": "tuple" if issubclass(kind, tuple) else "list", "items": items}
    word = "namedtuple" if issubclass(kind, tuple) else "dataclass"
    return {"kind": word, "name": kind.__name__, "keys": [*structure.keys], "items": items}


def decode(nest: Any, decode_key: Callable[[Any], Any]) -> Structure:
    keys: tuple[Any, ...]
    match nest:
        case "*":
            return LEAF
        case None:
            return Structure(type(None))
        case {"kind": "int", "hex": str(digits)}:
            return flatten(Fixed(int(digits, 16)))[1]
        case {"kind": "tuple" | "list" as word, "items": list(items)}:
            kind = _PLAIN[word]
            keys = ()
        case {"kind": str(word), "keys": list(given), "items": list(items)}:
            keys = tuple(map(decode_key, given))
            if not len(set(keys)) == len(keys) == len(items):
                raise ValueError(f"a nest has {len(items)} items, and the keys {keys}")
            if word not in ("dict", *_MAKERS):
                raise ValueError(f"there is no kind of nest called {word!r}")
            kind = _PLAIN.get(word) or _stand_in(word, nest["name"], keys)
        case _:
            raise ValueError("a nest is malformed")
    return Structure(kind, keys, tuple(decode(item, decode_key) for item in items))
