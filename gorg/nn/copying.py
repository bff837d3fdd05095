"""Deep copies of a model whose functions hold layers.

`copy.deepcopy` shares functions. The copy of `lambda x: x + layer(x)` would then use the
original's layer, and training or loading the copy would change the original.
"""

from __future__ import annotations

import copy
import types
from collections.abc import Hashable, Iterator
from typing import Any

from gorg.graph.node import Node, Variable
from gorg.nn.holdings import is_module
from gorg.nn.references import WHOLE, Reference, Uses, captured, is_library, references


def deep_copy(module: Any, memo: dict[int, Any]) -> Any:
    """Each such function gets a twin in `memo` first, which is filled once the module has one."""
    functions = (x for x in _reached(module, WHOLE, module) if isinstance(x, types.FunctionType))
    pending = []
    for function in functions:
        if id(function) in memo or is_library(function.__globals__.get("__name__")):
            continue
        if names := {x.name for x in captured(function) if _leads_to_weights(x)}:
            memo[id(function)] = _twin(function, names)
            pending.append((function, names))
    # What `deepcopy` does for a class without `__deepcopy__`. It has no public name.
    twin = copy._reconstruct(module, memo, *module.__reduce_ex__(4))  # type: ignore[attr-defined]
    for function, names in pending:
        _fill(memo[id(function)], function, names, memo)
    return twin


def _reached(start: Any, uses: Uses, module: Any = None) -> Iterator[Any]:
    """It does not look inside other modules than `module`, since each sees to itself."""
    pending = [Reference("", start, uses)]
    seen: dict[Hashable, Any] = {}
    while pending:
        value, uses = (reference := pending.pop()).value, reference.uses
        if (id(value), uses) not in seen:
            seen[id(value), uses] = value
            yield value
            if value is module or not (is_module(value) or isinstance(value, Node)):
                pending += references(value, uses)


def _leads_to_weights(reference: Reference) -> bool:
    found = _reached(reference.value, reference.uses)
    return any(is_module(x) or isinstance(x, Variable) for x in found)


def _twin(function: types.FunctionType, names: set[str | None]) -> types.FunctionType:
    code = function.__code__
    pairs = zip(code.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(types.CellType() if name in names else cell for name, cell in pairs)
    twin = types.FunctionType(code, function.__globals__, function.__name__, None, cells)
    twin.__qualname__, twin.__doc__ = function.__qualname__, function.__doc__
    twin.__defaults__, twin.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return twin


def _fill(twin: Any, function: Any, names: set[str | None], memo: dict[int, Any]) -> None:
    def copied(name: str, value: Any) -> Any:
        return copy.deepcopy(value, memo) if name in names else value

    code = function.__code__
    cells = zip(code.co_freevars, twin.__closure__ or (), function.__closure__ or (), strict=True)
    for name, new, old in cells:
        if new is not old:
            new.cell_contents = copied(name, old.cell_contents)
    if defaults := function.__defaults__:
        defaulted = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
        twin.__defaults__ = tuple(map(copied, defaulted, defaults))
    if keywords := function.__kwdefaults__:
        twin.__kwdefaults__ = {name: copied(name, value) for name, value in keywords.items()}
    vars(twin).update(copy.deepcopy(vars(function), memo))
