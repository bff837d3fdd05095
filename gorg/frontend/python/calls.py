"""The hook for calls. The user's functions are rewritten as they are called, at any depth."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

from gorg.frontend.python import access, builtin, natives, sourceless
from gorg.frontend.python.control import branches
from gorg.frontend.python.control.shots import OneOf
from gorg.frontend.python.libraries import is_users, library_of, special
from gorg.frontend.python.session import current, holds_symbols
from gorg.frontend.python.syntax import conversion
from gorg.support import behalf


def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    kind = type(function)
    if kind is OneOf:
        return branches.for_each(function, lambda option: call(option, *args, **keywords))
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
    if isinstance(function, type) and library_of(function) is None and _is_plain(function):
        return _instance(function, args, keywords)
    method = special(function, "__call__")
    if is_users(method):
        return call(method, function, *args, **keywords)
    if _is_opened(function):
        if hasattr(function, "dispatch") and args:
            return call(function.dispatch(builtin.class_of(args[0])), *args, **keywords)
        if hasattr(function, "py_func"):  # Numba's.
            return call(function.py_func, *args, **keywords)
        if holds_symbols((args, keywords)):  # A cache would keep nodes.
            return call(function.__wrapped__, *args, **keywords)
    return natives.call(function, args, keywords)


def _is_opened(function: Any) -> bool:
    """Whether it is the user's, perhaps in a wrapper that only makes it faster."""
    if is_users(function):
        return True
    is_cached = library_of(function) == "functools" and is_users(
        getattr(function, "__wrapped__", 0)
    )
    return is_cached or (
        type(function).__module__.startswith("numba.") and hasattr(function, "py_func")
    )


def _field(function: Any, name: str) -> Any:
    return current().outside.follow(function, f"{{owner}}.{name}", None, getattr(function, name))


def _of_user(function: types.FunctionType, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if conversion.is_rewritten(function.__code__):
        return behalf.call(function, *args, **keywords)
    outside = current().outside
    converted = conversion.converted(function)
    slot = outside.slot_of(function)
    if slot is not None and not slot.is_constant:
        for position, cell in enumerate(function.__closure__ or ()):
            outside.follow(function, "{owner}.__closure__[{key}]", position, cell)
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


def _generated(made: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """An `__init__` that only stores its arguments, and then calls the user's own."""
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
