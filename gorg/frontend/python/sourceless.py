"""Calling a function that cannot be rewritten, as one that `exec` made cannot.

Its operators still build nodes, and its global and free variables are read through the hooks. What
it could reach through those is guarded whole, and compared afterwards. But its own control flow is
Python's, and so is refused where that depends on data.
"""

from __future__ import annotations

import builtins
import contextlib
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg.errors import GorgError
from gorg.frontend.python import access, attributes, sequences
from gorg.frontend.python.libraries import library_of
from gorg.frontend.python.plans import Caution
from gorg.frontend.python.randomness import draws
from gorg.frontend.python.session import current, is_symbolic
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.guards import is_atom
from gorg.frontend.python.world.locations import UNBOUND, Cell, Entry
from gorg.graph import hooks
from gorg.graph.node import Node
from gorg.support import behalf, frames

_OWN_FRAME = frozenset(["eval", "exec", "globals"])
"""A function that uses these needs its own globals."""
_BUILTINS = ("input", "max", "min", "next", "open", "print")


class _Hooked:
    """A module, a function or a generator, whose attributes and calls go through the hooks."""

    def __init__(self, target: Any, frame: _Frame) -> None:
        vars(self).update(_target=target, _frame=frame)

    def __getattr__(self, name: str) -> Any:
        return self._frame.given(attributes.attribute(self._target, name))

    def __setattr__(self, name: str, value: Any) -> None:
        attributes.set_attribute(self._target, name, _plain(value))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        named = {key: _plain(value) for key, value in keywords.items()}
        result = hooks.calls.call(self._target, *map(_plain, args), **named)
        session = current()
        if (
            arrays.is_plain(result)
            and result.dtype.kind in "biufc"
            and Caution.CONCRETE not in session.plan.cautions
        ):
            session.chosen.add(Caution.CONCRETE)
            return session.arrays.lifted(result)
        return self._frame.given(result) if draws.is_generator(result) else changes.resolved(result)

    def __repr__(self) -> str:
        return repr(self._target)


def _plain(value: Any) -> Any:
    return value._target if type(value) is _Hooked else value


class _Frame(dict[str, Any]):
    """The function's globals. It holds only what the function assigns to them."""

    def __init__(self, names: dict[str, Any], stack: Any) -> None:
        super().__init__(
            __name__=names.get("__name__"), __builtins__=names.get("__builtins__", builtins)
        )
        self.names = names
        self._stack = stack
        self._seen: dict[int, Any] = {}

    def __missing__(self, name: str) -> Any:
        value = current().outside.read(Entry(self.names, name, 0))
        if value is UNBOUND and name not in _BUILTINS:
            raise KeyError(name)
        return self.given(getattr(builtins, name) if value is UNBOUND else value)

    def given(self, value: Any) -> Any:
        """What the function is to get for it."""
        if is_atom(value) or is_symbolic(value) or isinstance(value, np.ufunc):
            return value
        if isinstance(value, type):
            self.watch(value)
            return value
        if arrays.is_plain(value):
            found = current().arrays.resolved(value)
            if isinstance(found, Node):
                return found
        is_function = isinstance(
            value, types.FunctionType | types.BuiltinFunctionType | types.MethodType
        )
        is_gorgs = library_of(value) == "gorg"
        if not is_gorgs and (
            is_function
            or isinstance(value, types.ModuleType)
            or draws.is_generator(value)
            or type(value) is type(np.sum)
        ):
            return _Hooked(value, self)
        sequences.require_unshared(value)
        self.watch(value)
        return value

    def argument(self, value: Any) -> Any:
        return _Hooked(value, self) if draws.is_generator(value) else access.operand(value)

    def watch(self, value: Any) -> None:
        known = set(self._seen)
        found = [x for x in changes.expose(value, self._seen) if id(x) not in known]
        watcher = contextlib.ExitStack()
        watcher.enter_context(changes.watching(found, is_deep=True))
        # A change is found once the function has ended, and is laid to the line that reads.
        closing = frames.on_line("close()", *frames.line_of())
        self._stack.callback(exec, closing, {"close": watcher.close})


def call(function: types.FunctionType, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = current()
    outside = session.outside
    if type(function.__globals__) is _Frame:  # One with no source has made it.
        return behalf.call(function, *map(access.operand, args), **keywords)
    if not _OWN_FRAME.isdisjoint(function.__code__.co_names):
        with changes.watching(
            changes.expose((function, tuple(args), *keywords.values())), is_deep=True
        ):
            return outside.made(behalf.call(function, *args, **keywords))
    with contextlib.ExitStack() as stack:
        frame = _Frame(function.__globals__, stack)
        pairs = zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
        cells = [Cell(cell, name, outside.birth_of(cell)) for cell, name in pairs]
        before = [x.peek() if x.peek() is UNBOUND else frame.given(outside.read(x)) for x in cells]
        closure = tuple(types.CellType(*[x] * (x is not UNBOUND)) for x in before)
        copy = types.FunctionType(function.__code__, frame, function.__name__, None, closure)
        copy.__qualname__ = function.__qualname__
        copy.__defaults__ = function.__defaults__
        copy.__kwdefaults__ = function.__kwdefaults__
        given = [*map(frame.argument, args)]
        named = {key: frame.argument(value) for key, value in keywords.items()}
        frame.watch((given, tuple(named.values()), copy.__defaults__, copy.__kwdefaults__))
        try:
            result = behalf.call(copy, *given, **named)
        except GorgError as error:
            if error.given is not None and not vars(error).setdefault("_is_explained", False):
                vars(error)["_is_explained"] = True
                error.add_line(f"{function.__name__} has no source to read; put it in a file")
            raise
    for cell, old, new in zip(cells, before, closure, strict=True):
        if Cell(new, "", 0).peek() is not old:
            session.write(cell, _plain(Cell(new, "", 0).peek()))
    for name in frame.keys() - {"__builtins__", "__name__"}:
        session.write(
            Entry(frame.names, name, outside.birth_of(frame.names)), _plain(frame.pop(name))
        )
    return outside.made(_plain(result))
