"""What a Python object leads to, each under a name that is the same in every run.

A function leads to its closure, its defaults and the globals that it names. Where its code only
takes attributes of one of those, as in `config.width` or `self.head(x)`, it leads to just those
attributes. So a closure over a large object does not hold all that the object does.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import inspect
import itertools
import logging
import sys
import types
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gorg.support.frames import LIBRARIES
from gorg.support.pickling import Remakeable
from gorg.tree import containers

Uses: TypeAlias = frozenset[tuple[str, ...]]
"""The chains of attributes that code takes of an object. The empty one is the object itself."""

WHOLE: Uses = frozenset({()})

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Reference(NamedTuple):
    name: str | None
    """Empty for what a wrapper wraps, and None for an element of a set or an iterator."""
    value: Any
    uses: Uses = WHOLE


def is_library(module: str | None) -> bool:
    """Its globals and its classes hold no weights of the user's."""
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or f"{package}." in ("gorg.", *LIBRARIES)


def references(value: Any, uses: Uses = WHOLE) -> Iterator[Reference]:
    """What code can get from `value` in one step, if it uses it in these ways."""
    found = itertools.chain(_held(value) if () in uses else (), _attributes_used(value, uses))
    return (reference for reference in found if type(reference.value) not in _PLAIN)


def _held(value: Any) -> Iterator[Reference]:
    if isinstance(value, type | types.ModuleType | logging.Logger):
        return  # These are shared by the whole program.
    if isinstance(value, Remakeable) and hasattr(value, "__wrapped__"):
        yield Reference("", value.__wrapped__)
        return  # The rest of what `jit` gives is its caches.
    own = containers.attributes(value)
    if "__wrapped__" in own:
        yield Reference("", own.pop("__wrapped__"))
    if isinstance(value, types.FunctionType):
        yield from captured(value)
        yield from _globals(value)
    elif isinstance(value, types.MethodType):
        yield Reference("", value.__self__, _uses_of_self(value.__func__))
        yield Reference("", value.__func__)
    elif isinstance(value, functools.partial):
        yield Reference("", value.func)
        yield from (Reference(f"args.{k}", x) for k, x in enumerate(value.args))
        yield from itertools.starmap(Reference, value.keywords.items())
    elif isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
        yield Reference("", value.__self__)
    else:
        yield from _elements(value)
        yield from _from_class(value, "__call__", WHOLE)
    yield from (Reference(str(name), part) for name, part in own.items())


def _elements(value: Any) -> Iterator[Reference]:
    if isinstance(value, dict | types.MappingProxyType):
        for place, (key, part) in enumerate(list(value.items())):
            # Another kind of key may print as its address.
            yield Reference(str(key if isinstance(key, str | int) else place), part)
            yield Reference(f"keys.{place}", key)
    elif isinstance(value, Set):
        yield from (Reference(None, part) for part in list(value))
    elif _hides_its_contents(value):
        yield from (Reference(None, part) for part in gc.get_referents(value))
    elif isinstance(value, list | tuple | deque | ValuesView):
        parts = enumerate(list(value))
        yield from (Reference(str(k), x) for k, x in parts if type(x) not in _PLAIN)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from (Reference(str(place), part) for place, part in enumerate(value.flat))


def _hides_its_contents(value: Any) -> bool:
    """An iterator, or what `lru_cache` gives."""
    is_iterator = isinstance(value, Iterator) and not isinstance(value, types.GeneratorType)
    return is_iterator or hasattr(type(value), "cache_info")


def captured(function: types.FunctionType) -> Iterator[Reference]:
    """What is in its closure and its defaults."""
    code = function.__code__
    held: dict[str, Any] = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has not been assigned yet.
            held[name] = cell.cell_contents
    positional = code.co_varnames[: code.co_argcount]
    held.update(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    held.update(function.__kwdefaults__ or {})
    for name in sorted(held):
        yield Reference(name, held[name], _uses_in(code)[0].get(name, WHOLE))


def _globals(function: types.FunctionType) -> Iterator[Reference]:
    if not is_library(function.__globals__.get("__name__")):
        global_uses = _uses_in(function.__code__)[1]
        for name in sorted(global_uses.keys() & function.__globals__.keys()):
            yield Reference(name, function.__globals__[name], global_uses[name])


def _attributes_used(value: Any, uses: Uses) -> Iterator[Reference]:
    names = sorted({chain[0] for chain in uses if chain})
    if not names or (isinstance(value, types.ModuleType) and is_library(value.__name__)):
        return
    own = vars(value) if isinstance(value, type) else containers.attributes(value)
    for name in names:
        rest = frozenset(chain[1:] for chain in uses if chain[:1] == (name,))
        if name in own:
            yield Reference(name, own[name], rest)
            continue
        inherited = list(_from_class(value, name, rest))
        if inherited:
            yield from inherited
        elif not isinstance(value, types.ModuleType) and name != "training":
            # A library's method, such as a dict's `values`, or `__getattr__`, may give anything.
            yield Reference("", value)


def _from_class(value: Any, name: str, uses: Uses) -> Iterator[Reference]:
    """The attribute in each of the user's classes that has it, since `super()` reaches them all."""
    for kind in value.__mro__ if isinstance(value, type) else type(value).__mro__:
        if name not in vars(kind) or is_library(kind.__module__):
            continue
        found = vars(kind)[name]
        if isinstance(found, property | functools.cached_property):
            found = found.fget if isinstance(found, property) else found.func
        if callable(found) and hasattr(type(found), "__get__") and type(found) is not staticmethod:
            yield Reference("", value, _uses_of_self(found))
            method = inspect.unwrap(found)
            if not isinstance(method, types.FunctionType):
                yield Reference(name, found)
                continue
            # Not its globals: a teacher or a critic that `forward` calls is a model of its own.
            yield from (x._replace(name=f"{name}.{x.name}") for x in captured(method))
        else:
            yield Reference(name, getattr(found, "__func__", found), uses)


def _uses_of_self(method: Any) -> Uses:
    code = getattr(method, "__code__", None)
    if code is None or not code.co_argcount or is_library(method.__globals__.get("__name__")):
        return WHOLE
    if "super" in code.co_names:
        return WHOLE | {(code.co_name,)}
    return _uses_in(code)[0].get(code.co_varnames[0], frozenset())


@functools.lru_cache(maxsize=1024)
def _uses_in(code: types.CodeType) -> tuple[Mapping[str, Uses], Mapping[str, Uses]]:
    """By name, for locals and for globals, with those of the functions that it defines."""
    local_uses: dict[str, Uses] = defaultdict(frozenset)
    global_uses: dict[str, Uses] = defaultdict(frozenset)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        is_global = step.opname in _GLOBAL_LOADS
        # Later Pythons have several ways to load a local, some of which load two.
        if not is_global and step.opname != "LOAD_DEREF" and "LOAD_FAST" not in step.opname:
            continue
        *earlier, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
        following = (steps[later] for later in range(place + 1, len(steps)))
        taken = itertools.takewhile(lambda x: x.opname in _ATTRIBUTE_LOADS, following)
        table = global_uses if is_global else local_uses
        table[last] |= {tuple(x.argval for x in taken)}
        for name in earlier:
            local_uses[name] |= WHOLE
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            inner_locals, inner_globals = _uses_in(inner)
            for name in inner_locals.keys() & inner.co_freevars:
                local_uses[name] |= inner_locals[name]
            for name, uses in inner_globals.items():
                global_uses[name] |= uses
    return local_uses, global_uses
