"""Ops that are not built in. A file has the name of the class, and what it can of the parameters.

No code comes from a file, so `load` is given the classes or instances, and looks for a match.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import attrs

from gorg.graph.op import Op, identity_of

OMITTED = object()
"""What a parameter that could not be saved is read as."""


class MissingOpError(Exception):
    """The file may be sound, but `ops` does not have what it needs."""


def name_of(op: Any) -> str:
    """Of an op or a class of ops."""
    return (op if isinstance(op, type) else type(op)).__name__


def parameters(op: Any) -> dict[str, Any]:
    """What its constructor takes. For a plain class, those are taken to be its attributes."""
    if attrs.has(type(op)):
        return {x.alias: getattr(op, x.name) for x in attrs.fields(type(op)) if x.init}
    if dataclasses.is_dataclass(op):
        return {x.name: getattr(op, x.name) for x in dataclasses.fields(op) if x.init}
    state = object.__getstate__(op)
    parts: Any = state if isinstance(state, tuple) else [state]  # Its dict, and then its slots.
    return {name: value for part in parts for name, value in (part or {}).items()}


def is_same(saved: Any, given: Any) -> bool:
    """Whether parameters are equal in type and bits, as far as they were saved."""
    if type(saved) is type(given) is dict:
        return saved.keys() == given.keys() and all(is_same(saved[k], given[k]) for k in saved)
    if type(saved) is type(given) and type(saved) in (tuple, list):
        return len(saved) == len(given) and all(map(is_same, saved, given))
    return saved is OMITTED or identity_of(saved) == identity_of(given)


def _has_omitted(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return any(map(_has_omitted, value.items() if isinstance(value, dict) else value))
    return value is OMITTED


def find(name: str, saved: dict[str, Any], ops: Sequence[Any]) -> Op:
    """The instance among `ops` that has the saved parameters, or one that a class there makes."""
    named = [op for op in ops if name_of(op) == name]
    candidates: list[Op] = [op for op in named if not isinstance(op, type)]
    cause = None
    for kind in (op for op in named if isinstance(op, type) and not _has_omitted(saved)):
        try:
            candidates.append(kind(**saved))
        except Exception as error:
            cause = error
    found = [op for op in candidates if is_same(saved, parameters(op))]
    shown = ", ".join(f"{k}={'...' if _has_omitted(x) else repr(x)}" for k, x in saved.items())
    if not found:
        problem = f"it uses {name}({shown}), which nothing in ops is or makes; pass that instance"
        raise MissingOpError(problem) from cause
    if not all(is_same(parameters(found[0]), parameters(op)) for op in found):
        raise MissingOpError(f"it uses {name}({shown}), which several in ops could be; pass one")
    return found[0]
