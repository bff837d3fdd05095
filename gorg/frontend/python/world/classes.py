"""Guards for the methods that Python finds by itself, and for what gorg's own layers read.

No hook reads `__add__` or a property as an attribute, so these are added when the trace ends.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gorg.frontend.python.libraries import library_of
from gorg.frontend.python.world.guards import Guards
from gorg.frontend.python.world.outside import Outside, is_module, parts_of
from gorg.graph.node import Variable

# A layer does not read this attribute. Its variables have flags, with guards of their own.
_FROZEN = "_is_frozen"


def own_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if library_of(base) is None]


def functions_in(entry: Any) -> Iterable[Any]:
    """Of what a class holds."""
    if isinstance(entry, property):
        return entry.fget, entry.fset, entry.fdel
    if isinstance(entry, classmethod | staticmethod):
        return (entry.__func__,)
    if isinstance(entry, functools.cached_property):
        return (entry.func,)
    return (entry,) if type(entry) is types.FunctionType else ()


def _methods(names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: entry for name, entry in names.items() if hasattr(type(entry), "__get__")}


def guard_classes(outside: Outside) -> None:
    """Each keeps its methods and properties. The quick test is that nothing of it has changed."""
    for base in dict.fromkeys(base for kind in outside.classes() for base in own_bases(kind)):
        names = vars(base)
        has_arrays = any(hasattr(type(x), "__array_ufunc__") for x in names.values())
        quick = "" if has_arrays else "{0} == {1} or "
        test = quick + "{2}({0}) == {3}"
        outside.guards.check(test, names, dict(names), _methods, _methods(names))


def guard_modules(outside: Outside) -> None:
    """Only now are the lazy ones whole."""
    guards = outside.guards
    pending = list(outside.modules.values())
    seen = set()
    while pending:
        module = pending.pop()
        if outside.birth_of(module) >= 0 or id(module) in seen:
            continue
        seen.add(id(module))
        state = vars(module)
        state.setdefault(_FROZEN, False)  # So that freezing keeps the length.
        holders = [name for name, value in state.items() if list(_members(value))]
        pending += (x for name in holders for x in _members(state[name]) if is_module(x))
        if module._has_builtin_forward():
            _guard_holder(guards, state)
        else:
            guards.check("len({}) == {}", state, len(state))
            for name in holders:
                guards.check("{}[{}] is {}", state, name, state[name])
                _guard_holder(guards, state[name])


def _guard_holder(guards: Guards, holder: Any) -> None:
    if type(holder) in (list, dict):
        guards.check("len({}) == {}", holder, len(holder))
        for key, item in holder.items() if type(holder) is dict else enumerate(holder):
            if key != _FROZEN:
                guards.check("{0}[{1}] is {2} or same({0}[{1}], {2})", holder, key, item)
                _guard_holder(guards, item)


def _members(value: Any, depth: int = 4) -> Iterator[Any]:
    if is_module(value) or isinstance(value, Variable):
        yield value
    elif depth and type(value) in (list, tuple, dict):
        for part in parts_of(value):
            yield from _members(part, depth - 1)
