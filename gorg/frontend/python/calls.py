"""The hook for calls. The user's functions are rewritten as they are called, at any depth."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gorg.frontend.python import access, attributes, builtin, comprehensions, natives, sourceless
from gorg.frontend.python.control import attempts, branches
from gorg.frontend.python.control.shots import OneOf
from gorg.frontend.python.libraries import is_users, library_of, special
from gorg.frontend.python.session import current, holds_symbols, leaves_of, need
from gorg.frontend.python.syntax import conversion
from gorg.frontend.python.world import classes
from gorg.frontend.python.world.guards import is_atom
from gorg.support import behalf


def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    kind = type(function)
    if kind is OneOf:
        return branches.for_each(function, lambda option: call(option, *args, **keywords))
    if args and type(args[0]) is comprehensions.Generator:
        args = _given_generator(function, args[0]), *args[1:]
    if kind is types.MethodType and _is_opened(function.__func__):
        return call(function.__func__, function.__self__, *args, **keywords)
    if is_users(function):
        result = _of_user(function, args, keywords)
        is_generator = (
            type(result) is types.GeneratorType
            and function.__code__.co_flags & inspect.CO_GENERATOR
        )
        return current().outside.made(result) if is_generator else result
    if kind is functools.partial:
        follow = functools.partial(_field, function)
        named = access.mapping(follow("keywords"))
        return call(follow("func"), *follow("args"), *args, **{**named, **keywords})
    if kind in _GETTERS and len(args) == 1:
        maker, held = function.__reduce__()
        return _GETTERS[kind](maker, held, args[0])
    if function is dataclasses.replace and len(args) == 1:
        return _replaced(args[0], keywords)
    if isinstance(function, type) and library_of(function) is None and _is_plain(function):
        return _instance(function, args, keywords)
    method = special(function, "__call__")
    is_native = isinstance(method, types.WrapperDescriptorType | types.NoneType)
    if not is_native and any(vars(x).get("__call__") is method for x in classes.own_bases(kind)):
        current().outside.slot_of(function)
        bound = method.__get__(function, kind) if special(method, "__get__") else method
        return call(bound, *args, **keywords)
    if _is_opened(function):
        if library_of(function) == "contextlib":
            return _of_contextlib(function, args, keywords)
        if hasattr(function, "dispatch") and args:
            chosen = current().outside.again(function, "dispatch", builtin.class_of(args[0]))
            return call(chosen, *args, **keywords)
        if hasattr(function, "py_func"):  # Numba's.
            return call(function.py_func, *args, **keywords)
        if holds_symbols((args, keywords)):  # A cache would keep nodes.
            return call(function.__wrapped__, *args, **keywords)
        outside = current().outside
        keys = [x for x in leaves_of((args, keywords)) if not is_atom(x)]
        if hasattr(function, "cache_info") and all(map(outside.is_known, [function, *keys])):
            access.require_key(tuple(keys))
            return outside.again(function, "__call__", *args, **keywords)
    return natives.call(function, args, keywords)


def _given_generator(function: Any, generator: comprehensions.Generator) -> Any:
    """It was kept whole since the function has the name of one that makes a native loop of it."""
    if any(function is x for x in builtin.CONSUMERS):
        return generator
    is_listed = function is math.fsum or function is np.fromiter
    return comprehensions.to_list(generator) if is_listed else access.display(generator.native())


def _each(read: Callable[[Any], Any], keys: Sequence[Any]) -> Any:
    return read(*keys) if len(keys) == 1 else tuple(map(read, keys))


def _method_call(maker: Any, args: Sequence[Any], owner: Any) -> Any:
    name, *rest = maker.args + tuple(args) if type(maker) is functools.partial else args
    return call(attributes.attribute(owner, name), *rest, **getattr(maker, "keywords", {}))


_GETTERS: dict[type, Callable[[Any, Sequence[Any], Any], Any]] = {
    operator.attrgetter: lambda _, names, owner: _each(
        lambda name: functools.reduce(attributes.attribute, name.split("."), owner), names
    ),
    operator.itemgetter: lambda _, keys, owner: _each(functools.partial(access.item, owner), keys),
    operator.methodcaller: _method_call,
}


def _replaced(record: Any, changed: Mapping[str, Any]) -> Any:
    kept = (x.name for x in dataclasses.fields(record) if x.init and x.name not in changed)
    return call(
        type(record), **{name: attributes.attribute(record, name) for name in kept}, **changed
    )


def _of_contextlib(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A generator under `contextmanager`, or a function that a manager decorates."""
    inner = functools.partial(call, function.__wrapped__)
    manager = inspect.getclosurevars(function).nonlocals.get("self")
    if manager is None:
        return contextlib.contextmanager(inner)(*args, **keywords)
    if is_users(getattr(manager, "func", None)):
        steps = functools.partial(call, manager.func)
        manager = contextlib.contextmanager(steps)(*manager.args, **manager.kwds)
    with attempts.managed(manager):
        return inner(*args, **keywords)


def _is_opened(function: Any) -> bool:
    """Whether it is the user's, perhaps in a wrapper that gorg sees through."""
    if is_users(function):
        return True
    is_wrapper = library_of(function) in ("contextlib", "functools")
    return (is_wrapper and is_users(getattr(function, "__wrapped__", 0))) or (
        type(function).__module__.startswith("numba.") and hasattr(function, "py_func")
    )


def _field(function: Any, name: str) -> Any:
    return current().outside.follow(function, f"{{owner}}.{name}", None, getattr(function, name))


def _of_user(function: types.FunctionType, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if conversion.is_rewritten(function.__code__):
        return behalf.call(function, *args, **keywords)
    current().outside.note_call(function, args)
    converted = conversion.converted(function)
    if converted is None:
        return sourceless.call(function, args, keywords)
    if function.__defaults__:
        converted.__defaults__ = _field(function, "__defaults__")
    if function.__kwdefaults__:
        converted.__kwdefaults__ = access.mapping(_field(function, "__kwdefaults__"))
    return behalf.call(converted, *args, **keywords)


def _is_plain(kind: type) -> bool:
    """Whether calling the class is `__new__` and then `__init__`."""
    is_gorgs = library_of(kind.__new__) == "gorg"
    return special(kind, "__call__") is vars(type)["__call__"] and not is_gorgs


def _instance(kind: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    new = kind.__new__
    if is_users(new) and new.__code__.co_filename[0] != "<":
        made = call(new, kind, *args, **keywords)
    elif new is object.__new__ and kind.__init__ is not object.__init__:
        made = object.__new__(kind)
    else:
        made = behalf.call(new, kind, *args, **keywords)
    outside = current().outside
    outside.made(made)
    natives.note_state(made)
    if not isinstance(made, kind):
        return made
    start = kind.__init__
    if not is_users(start):
        natives.call(start, (made, *args), keywords, is_hooked=False)
    elif start.__code__.co_filename.startswith(("<string>", "<attrs")) and _has_fields(kind):
        _generated(made, args, keywords)
    else:
        call(start, made, *args, **keywords)
    return made


def _has_fields(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")


def _from_factories(made: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    fields = dataclasses.fields(made) if dataclasses.is_dataclass(made) else ()
    makers = {x.name: x for x in fields if x.default_factory is not dataclasses.MISSING}
    if not makers:
        return {}
    if any(not x.init and is_users(x.default_factory) for x in makers.values()):
        need(None, "a field has both init=False and a factory", "set it in __post_init__")
    given = inspect.signature(type(made).__init__).bind_partial(made, *args, **keywords).arguments
    missing = (x for x in makers.values() if x.init and x.name not in given)
    return {x.name: call(x.default_factory) for x in missing}


def _generated(made: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """An `__init__` that only stores its arguments, and then calls the user's own."""
    keywords = {**_from_factories(made, args, keywords), **keywords}
    if type(made).__init__.__defaults__:  # So that they are not taken for new objects.
        _field(type(made).__init__, "__defaults__")
    names = ("__post_init__", "__attrs_post_init__")
    own = [name for name in names if is_users(special(made, name))]
    if own and not type(made).__dictoffset__:
        sourceless.call(type(made).__init__, (made, *args), keywords)
        return
    for name in own:
        vars(made)[name] = functools.partial(call, special(made, name), made)
    try:
        behalf.call(type(made).__init__, made, *args, **keywords)
    finally:
        for name in own:
            del vars(made)[name]
    current().outside.made_parts(made)
