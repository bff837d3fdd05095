"""Deep copies of a model whose functions hold layers.

`copy.deepcopy` shares functions. The copy of `lambda x: x + layer(x)` would then use the
original's layer, and training or loading the copy would change the original.
"""

from __future__ import annotations

import copy
import types
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar

from gorg.graph.node import Node, Variable
from gorg.nn.state.base import is_module
from gorg.nn.state.references import Reference, captured, is_library, references

_T = TypeVar("_T")


def deep_copy(module: _T, memo: dict[int, Any]) -> _T:
    """Each such function gets a clone in `memo` first, which is filled once the module has one."""
    reached = _reached(Reference("", module), module)
    pending = []
    for function in (x for x in reached if isinstance(x, types.FunctionType)):
        if id(function) in memo or is_library(function.__globals__.get("__name__")):
            continue
        names = {x.name for x in captured(function) if _leads_to_weights(x)}
        if names:
            memo[id(function)] = _clone(function, names)
            pending.append((function, names))
    # What `deepcopy` does for a class without `__deepcopy__`. It has no public name.
    clone: _T = copy._reconstruct(module, memo, *module.__reduce_ex__(4))  # type: ignore[attr-defined]
    for function, names in pending:
        _fill(memo[id(function)], function, names, memo)
    return clone


def _reached(start: Reference, module: Any = None) -> Iterator[Any]:
    """It does not look inside other modules than `module`, since each sees to itself."""
    pending = [start]
    seen: dict[Hashable, Any] = {}
    while pending:
        _, value, uses = pending.pop()
        if (id(value), uses) not in seen:
            seen[id(value), uses] = value
            yield value
            if value is module or not (is_module(value) or isinstance(value, Node)):
                pending += references(value, uses)


def _leads_to_weights(reference: Reference) -> bool:
    return any(is_module(x) or isinstance(x, Variable) for x in _reached(reference))


def _clone(function: types.FunctionType, names: set[str | None]) -> types.FunctionType:
    code = function.__code__
    pairs = zip(code.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(types.CellType() if name in names else cell for name, cell in pairs)
    clone = types.FunctionType(code, function.__globals__, function.__name__, None, cells)
    clone.__qualname__ = function.__qualname__
    clone.__doc__ = function.__doc__
    clone.__defaults__ = function.__defaults__
    clone.__kwdefaults__ = function.__kwdefaults__
    return clone


def _fill(clone: Any, function: Any, names: set[str | None], memo: dict[int, Any]) -> None:
    def copied(name: str, value: Any) -> Any:
        return copy.deepcopy(value, memo) if name in names else value

    code = function.__code__
    cells = zip(code.co_freevars, clone.__closure__ or (), function.__closure__ or (), strict=True)
    for name, new, old in cells:
        if new is not old:
            new.cell_contents = copied(name, old.cell_contents)
    defaults = function.__defaults__
    if defaults:
        defaulted = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
        clone.__defaults__ = tuple(map(copied, defaulted, defaults))
    keywords = function.__kwdefaults__
    if keywords:
        clone.__kwdefaults__ = {name: copied(name, value) for name, value in keywords.items()}
    vars(clone).update(copy.deepcopy(vars(function), memo))
