"""Text with symbolic values in it, and calls that are made on the host at each call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from gorg.frontend.python.control import attempts
from gorg.frontend.python.libraries import is_users, special
from gorg.frontend.python.session import Mode, StandIn, current, is_symbolic, need, on_behalf
from gorg.frontend.python.world.guards import is_atom
from gorg.frontend.python.world.outside import is_object
from gorg.frontend.python.world.packing import Build, Given, Packer
from gorg.graph import hooks
from gorg.graph.node import Node
from gorg.ops import numbers
from gorg.ops.effects.hosting import on_host
from gorg.support import frames
from gorg.types import dtypes
from gorg.types.terms import Shape, TensorType

_CONVERSIONS: dict[str, Callable[[Any], str]] = {"a": ascii, "r": repr, "s": str}


class Text(StandIn):
    """It can be printed, raised, returned and stored."""

    def __init__(self, nodes: Sequence[Node], build: Build) -> None:
        self._nodes = nodes
        self._build = build

    def parts(self) -> Iterable[Any]:
        return self._nodes

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        need(list(self._nodes), "text that depends on data can only be printed, raised or kept")

    __bool__ = __eq__ = __hash__ = __iter__ = __len__ = __getitem__ = __lt__ = __gt__ = refuse
    __contains__ = __float__ = __int__ = __fspath__ = __str__ = refuse

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(str, name):
            self.refuse()
        raise AttributeError(name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str if frames.is_asked_from_outside() else Text

    def packed(self, packer: Packer, is_result: bool) -> Build:
        parts = [*map(packer.node, self._nodes)]
        return lambda given: self._build(Given([part(given) for part in parts]))


def _packed(
    function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Node], Build]:
    packer = Packer(current())
    operands = packer.pack((tuple(args), tuple(keywords.values())))

    def build(given: Given) -> Any:
        positional, named = operands(given)
        return function(*positional, **dict(zip(keywords, named, strict=True)))

    return packer.nodes, build


def made_by(function: Callable[..., str], /, *args: Any, **keywords: Any) -> Any:
    """What a function that makes text gives."""
    if all(map(is_atom, (*args, *keywords.values()))) or current().mode is Mode.BUILDING:
        return on_behalf(function, *args, **keywords)
    nodes, build = _packed(function, args, keywords)
    has_objects = any(_is_outside(x) for x in (*args, *keywords.values()))
    return Text(nodes, build) if nodes or has_objects else build(Given(()))


def _is_outside(value: Any) -> bool:
    """Then what it shows may change, with no guard to notice."""
    is_fixed = is_atom(value) or isinstance(value, type | tuple) or callable(value)
    return not is_fixed and current().outside.is_known(value)


def formatted(value: Any, conversion: str = "", specification: Any = "") -> Any:
    if conversion:
        value = shown(_CONVERSIONS[conversion], value)
    method = special(value, "__format__")
    if is_users(method):
        return hooks.calls.call(method, value, specification)
    if method is vars(object)["__format__"] and not isinstance(value, StandIn):
        value = shown(str, value)
    return made_by(format, value, specification)


def shown(function: Callable[..., str], *args: Any, **keywords: Any) -> Any:
    """`str`, `repr` or `ascii`."""
    for name in ("__str__", "__repr__")[function is not str :] if len(args) == 1 else ():
        method = special(args[0], name)
        if is_users(method) and method.__code__.co_filename[0] != "<":
            return hooks.calls.call(method, *args)
        if method is not vars(object)[name]:
            break
    return made_by(function, *args, **keywords)


def _concatenated(*parts: str) -> str:
    return "".join(parts)


def joined(*parts: Any) -> Any:
    return made_by(_concatenated, *parts)


class Unseen(StandIn):
    """The result of a call that only the host makes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def parts(self) -> Iterable[Any]:
        return ()

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        problem = f"the result of {self._name} is used, and may differ from call to call"
        need(None, problem, "move the call out of the function")

    __bool__ = __eq__ = __iter__ = __len__ = __getitem__ = __float__ = __array__ = refuse
    __enter__ = __exit__ = __hash__ = __index__ = __call__ = packed = refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()


def _call(build: Build, *arrays: np.ndarray) -> list[Any]:
    for array in arrays:  # A change would reach only this copy.
        array.flags.writeable = False
    result = build(Given(arrays))
    for array in arrays:
        array.flags.writeable = True
    return [result]


def _from_line(code: Any, names: Any, function: Any, /, *args: Any, **keywords: Any) -> Any:
    own = {"function": function, "args": args, "keywords": keywords}
    exec(code, names, own)
    return own["result"]


def at_each_call(
    function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """For a function that is not known to be pure."""
    if current().mode is Mode.BUILDING:
        return on_behalf(function, *args, **keywords)
    name = getattr(function, "__name__", type(function).__name__)
    attempts.require_unmanaged(name)
    if function is print:
        args = [shown(str, x) if is_object(x) and not is_symbolic(x) else x for x in args]
    code = frames.on_line("result = function(*args, **keywords)", *frames.line_of())
    names = {"__name__": frames.users_module(), "__warningregistry__": {}}
    nodes, build = _packed(functools.partial(_from_line, code, names, function), args, keywords)
    run = functools.partial(_call, build)
    if getattr(function, "__module__", None) == "time" and name in _CLOCKS:
        dtype = dtypes.I64 if name.endswith("_ns") else dtypes.F64
        return numbers.number(*on_host(run, nodes, [TensorType(dtype, Shape())], name))
    on_host(run, nodes, title=name)
    return None if name in _GIVE_NONE or name.startswith("assert_") else Unseen(name)


_SECONDS = ("monotonic", "perf_counter", "process_time", "thread_time", "time")
_CLOCKS = (*_SECONDS, *(f"{name}_ns" for name in _SECONDS))
_GIVE_NONE = ("debug", "error", "flush", "info", "log", "print", "sleep", "warn", "warning")
