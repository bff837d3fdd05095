"""Matching a state dict with a module, before anything is changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gorg.errors import TypeCheckError
from gorg.graph import source, values
from gorg.graph.node import Variable, refuse
from gorg.nn.store import is_saved, joined
from gorg.types import dtypes

if TYPE_CHECKING:
    from gorg.nn.module import Module


class Skipped(NamedTuple):
    """What a load left out. An entry of the wrong shape or dtype is in both lists."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def as_entry(value: Any, name: str) -> np.ndarray:
    """An entry of a state dict as an array. Floats narrower than f32 are widened."""
    if isinstance(value, Variable):
        return value.value
    if hasattr(value, "detach"):  # PyTorch's tensor, which NumPy cannot read if it is bf16.
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).detach().cpu()
    if str(getattr(value, "dtype", None)) in ("float16", "bfloat16"):
        value = np.asarray(value, np.float32)
    return values.as_array(value, name)


def misfit(variable: Variable, given: Any, array: np.ndarray) -> str | None:
    """Why the variable cannot take what was `given`, which `as_entry` made into `array`."""
    host = variable._storage.host
    if values.is_literal(given):
        fits = host.dtype in values.literal_class(array)
    else:
        fits = dtypes.holds_exactly(host.dtype, array.dtype)
    if fits and array.shape == host.shape:
        return None
    found = f"{dtypes.NAMES.get(array.dtype, array.dtype)}{list(array.shape)}"
    return f"is {found}, and the model's is {variable.type}"


def prepare_load(
    model: Module, given: Mapping[str, Any], strict: bool
) -> tuple[Skipped, Callable[[], None]]:
    if not isinstance(given, Mapping):
        refuse(f"a state dict maps names to arrays, and a {type(given).__name__} does not")
    arrays = {name: as_entry(value, f"the entry {name!r}") for name, value in given.items()}
    targets: dict[str, Variable | None] = {}
    made: dict[int, tuple[Module, dict[str, Variable]]] = {}
    for path, module in model._walk():
        own: dict[str, Variable | None] = dict(module._own_variables())
        if module._is_waiting:
            names = module._awaited()
            found = {x: arrays[key].shape for x in names if (key := joined(path, x)) in arrays}
            if id(module) not in made and (variables := module._made_for(found)):
                made[id(module)] = module, variables
            own |= made[id(module)][1] if id(module) in made else dict.fromkeys(names)
        targets |= {joined(path, k): x for k, x in own.items() if x is None or is_saved(x)}

    problems: dict[str, str] = {}
    loaded: dict[Variable, np.ndarray] = {}
    for name, target in targets.items():
        if name not in arrays:
            problems[name] = "is missing"
        elif target is None:
            problems[name] = "does not show the layer's input size"
        elif problem := misfit(target, given[name], arrays[name]):
            problems[name] = problem
        else:
            loaded[target] = values.fit_literal(arrays[name], target._storage.host.dtype, name)
    # Files often hold tied weights under only one of their names.
    missing = [x for x in problems if x in arrays or targets[x] not in loaded]
    unexpected = [name for name in arrays if name not in targets or name in problems]
    if strict and (missing or unexpected):
        lines = (
            f"\n  {name} {problems.get(name, 'is not in the model')}"
            for name in dict.fromkeys(missing + unexpected)
        )
        heading = source.heading(f"the state does not fit this {type(model).__name__}")
        raise TypeCheckError(heading + "".join(lines))

    def commit() -> None:
        for module, variables in made.values():
            if any(variable in loaded for variable in variables.values()):
                module._settle(variables)
        for variable, array in loaded.items():
            variable.value = array

    return Skipped(missing, unexpected), commit
