"""Matching a state dict with a module, before anything is changed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from gorg.errors import TypeCheckError
from gorg.graph import pitfalls, source, values
from gorg.graph.node import Variable, refuse
from gorg.nn import holdings, tensor_files
from gorg.nn.store import is_saved, joined
from gorg.nn.tensor_files import Entry
from gorg.types import dtypes

if TYPE_CHECKING:
    from gorg.nn.module import Module


class Skipped(NamedTuple):
    """What a load left out. An entry of the wrong shape or dtype is in both lists."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@attrs.define
class Load:
    """A load that has been checked, and has changed nothing yet."""

    values: dict[Variable, np.ndarray | Entry] = attrs.Factory(dict)
    changes: list[Callable[[], object]] = attrs.Factory(list)
    """To Python objects, such as handing a lazy layer its weights. None of them can fail."""
    named: dict[str, Variable | None] = attrs.Factory(dict)
    """The model's variables as they will be."""

    def commit(self) -> None:
        """No other thread, and no signal handler, sees a part of it."""
        for variable in self.values:
            pitfalls.assign(variable)
        with tensor_files.assigned(self.values), pitfalls.apart():
            for change in self.changes:
                change()


def as_entry(value: Any, name: str) -> np.ndarray | Entry:
    """An entry of a state dict as an array, unless it is in a file. Narrow floats become f32."""
    if isinstance(value, Entry):
        return value
    if isinstance(value, Variable):
        return value.value
    if hasattr(value, "detach"):  # PyTorch's tensor, which NumPy cannot read if it is bf16.
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).detach().cpu()
    if str(getattr(value, "dtype", None)) in ("float16", "bfloat16"):
        value = values.exported(value, name).astype(np.float32)
    return values.as_array(value, name)


def misfit(variable: Variable, given: Any, array: np.ndarray | Entry) -> str | None:
    """Why the variable cannot take what was `given`, which `as_entry` made into `array`."""
    host = variable._storage.host
    if values.is_literal(given) and isinstance(array, np.ndarray):
        fits = host.dtype in values.literal_class(array)
    else:
        fits = dtypes.holds_exactly(host.dtype, array.dtype)
    if fits and array.shape == host.shape:
        return None
    found = f"{dtypes.NAMES.get(array.dtype, array.dtype)}{list(array.shape)}"
    return f"is {found}, and the model's is {variable.type}"


def prepare_load(
    model: Module, given: Mapping[str, Any], strict: bool, optional: Set[Variable] = frozenset()
) -> tuple[Skipped, Load]:
    if not isinstance(given, Mapping):
        refuse(f"a state dict maps names to arrays, and a {type(given).__name__} does not")
    arrays = {name: as_entry(value, f"the entry {name!r}") for name, value in given.items()}
    targets: dict[str, Variable | None] = {}
    made: dict[int, tuple[Module, dict[str, Variable]]] = {}
    for part in holdings.parts_of(model):
        path, module = part.path, part.module
        own: dict[str, Variable | None] = dict(part.variables)
        if module._is_waiting:
            names = module._awaited()
            found = {x: arrays[key].shape for x in names if (key := joined(path, x)) in arrays}
            if id(module) not in made and (variables := module._made_for(found)):
                made[id(module)] = module, variables
            own |= made[id(module)][1] if id(module) in made else dict.fromkeys(names)
        targets |= {joined(path, k): x for k, x in own.items() if x is None or is_saved(x)}

    problems: dict[str, str] = {}
    loaded: dict[Variable, np.ndarray | Entry] = {}
    for name, target in targets.items():
        if name not in arrays:
            problems[name] = "is missing"
        elif target is None:
            problems[name] = "does not show the layer's input size"
        elif problem := misfit(target, given[name], arrays[name]):
            problems[name] = problem
        elif isinstance(array := arrays[name], np.ndarray) and values.is_literal(given[name]):
            loaded[target] = values.fit_literal(array, target._storage.host.dtype, name)
        else:
            loaded[target] = array
    settled = loaded.keys() | optional
    # Files often hold tied weights under only one of their names.
    missing = [x for x in problems if x in arrays or targets[x] not in settled]
    unexpected = [name for name in arrays if name not in targets or name in problems]
    if strict and (missing or unexpected):
        lines = (
            f"\n  {name} {problems.get(name, 'is not in the model')}"
            for name in dict.fromkeys(missing + unexpected)
        )
        heading = source.heading(f"the state does not fit this {type(model).__name__}")
        raise TypeCheckError(heading + "".join(lines))

    load = Load(loaded, named=targets)
    for module, variables in made.values():
        if any(variable in loaded for variable in variables.values()):
            load.changes.append(functools.partial(module._settle, variables))
    return Skipped(missing, unexpected), load
