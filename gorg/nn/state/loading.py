"""Matching a state dict with a module, before anything is changed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from gorg.diagnostics import layout
from gorg.errors import TypeCheckError
from gorg.graph import scope, values
from gorg.graph.node import Variable, refuse
from gorg.io import tensor_files
from gorg.io.tensor_files import Entry
from gorg.nn.state import holdings
from gorg.nn.state.base import BaseModule
from gorg.nn.state.variables import is_saved, joined
from gorg.types import dtypes


class Skipped(NamedTuple):
    """What a load left out. An entry of the wrong shape or dtype is in both lists."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@attrs.define
class Load:
    """A load that has been checked, and has changed nothing yet."""

    values: dict[Variable, np.ndarray | Entry]
    changes: list[Callable[[], object]]
    """To Python objects, such as handing a lazy layer its weights. None of them can fail."""
    named: dict[str, Variable | None]
    """The model's variables as they will be."""
    skipped: Skipped

    def commit(self) -> Skipped:
        """No other thread, and no signal handler, sees a part of it."""
        for variable in self.values:
            scope.check_assignment(variable)
        with tensor_files.assigned(self.values), scope.unrecorded():
            for change in self.changes:
                change()
        return self.skipped


def _as_entry(value: Any, name: str) -> np.ndarray | Entry:
    """An entry of a state dict as an array, unless it is in a file."""
    if isinstance(value, Entry):
        return value
    if isinstance(value, Variable):
        return value.value
    if hasattr(value, "detach"):  # PyTorch's tensor. Each of its 8-bit floats is a bf16 too.
        is_f8 = value.is_floating_point() and value.element_size() == 1
        value = (value.bfloat16() if is_f8 else value).detach().cpu()
    return values.as_array(value, name)


def mismatch(variable: Variable, array: np.ndarray | Entry, given: Any = None) -> str | None:
    """Why the variable cannot take the array. One that was `given` as a list has no dtype yet."""
    host = variable._storage.host
    if isinstance(array, np.ndarray) and values.is_literal(given):
        fits = host.dtype in values.literal_class(array)
    else:
        fits = dtypes.holds_exactly(host.dtype, array.dtype)
    if fits and array.shape == host.shape:
        return None
    found = f"{dtypes.NAMES.get(array.dtype, array.dtype)}{list(array.shape)}"
    return f"is {found}, and the model's is {variable.type}"


_Made: TypeAlias = dict[int, tuple[BaseModule, dict[str, Variable]]]
"""Lazy layers by id, each with the variables that it would get."""


def _targets(
    model: BaseModule, arrays: Mapping[str, np.ndarray | Entry]
) -> tuple[dict[str, Variable | None], _Made]:
    """The variables to load, by name. None is for one whose size the arrays do not show."""
    targets: dict[str, Variable | None] = {}
    made: _Made = {}
    for part in holdings.parts_of(model):
        module = part.module
        own: dict[str, Variable | None] = dict(part.variables)
        if module._is_lazy:
            paths = {name: joined(part.path, name) for name in module._lazy_names()}
            shapes = {name: arrays[path].shape for name, path in paths.items() if path in arrays}
            # A shared layer is met under each of its names, and gets one set of variables.
            variables = {} if id(module) in made else module._variables_for(shapes)
            if variables:
                made[id(module)] = module, variables
            own |= made[id(module)][1] if id(module) in made else dict.fromkeys(paths)
        for name, variable in own.items():
            if variable is None or is_saved(variable):
                targets[joined(part.path, name)] = variable
    return targets, made


def prepare_load(
    model: BaseModule, given: Mapping[str, Any], strict: bool, optional: Set[Variable] = frozenset()
) -> Load:
    if not isinstance(given, Mapping):
        refuse(f"a state dict maps names to arrays, and a {type(given).__name__} does not")
    arrays = {name: _as_entry(value, f"the entry {name!r}") for name, value in given.items()}
    targets, made = _targets(model, arrays)

    loaded: dict[Variable, np.ndarray | Entry] = {}
    problems: dict[str, str] = {}
    for name, target in targets.items():
        array = arrays.get(name)
        if array is None:
            problems[name] = "is missing"
        elif target is None:
            problems[name] = "does not show the layer's input size"
        elif problem := mismatch(target, array, given[name]):
            problems[name] = problem
        elif isinstance(array, np.ndarray) and values.is_literal(given[name]):
            loaded[target] = values.fit_literal(array, target._storage.host.dtype, name)
        else:
            loaded[target] = array
    # Files often hold tied weights under only one of their names.
    covered = loaded.keys() | optional
    missing = [name for name in problems if name in arrays or targets[name] not in covered]
    unexpected = [name for name in arrays if name not in targets or name in problems]
    if strict and (missing or unexpected):
        names = dict.fromkeys(missing + unexpected)
        lines = [f"{name} {problems.get(name, 'is not in the model')}" for name in names]
        problem = f"the state does not fit this {type(model).__name__}"
        raise layout.titled(TypeCheckError(problem, advice=lines))

    changes: list[Callable[[], object]] = [
        functools.partial(module._materialize, variables)
        for module, variables in made.values()
        if not loaded.keys().isdisjoint(variables.values())
    ]
    return Load(loaded, changes, targets, Skipped(missing, unexpected))
