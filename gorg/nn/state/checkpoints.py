"""Saving a model, alone or with all that training needs to go on exactly as it would have."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg.diagnostics.settings import in_range
from gorg.errors import FormatError
from gorg.graph import values
from gorg.graph.node import Variable, refuse
from gorg.io import tensor_files
from gorg.io.tensor_files import Entry, StrPath
from gorg.nn.state import holdings
from gorg.nn.state.base import BaseModule, is_module
from gorg.nn.state.loading import Load, mismatch, prepare_load
from gorg.optim import Optimizer
from gorg.optim.reals import UNROUNDED
from gorg.random import default_generator
from gorg.types import dtypes

Optimizers = Optimizer | Sequence[Optimizer] | None
_Entries = dict[str, Variable | np.ndarray]

_OWN = "gorg:"
"""Starts the name of each entry that is not the model's."""
_RANDOM = f"{_OWN}random"


def save_checkpoint(
    path: StrPath, model: BaseModule, optimizer: Optimizers = None, **extra: Any
) -> None:
    """Write the model, an optimiser or a list of them, and the layers' random state to one file.

    The extras are None, numbers, strings, arrays, and lists, tuples and dicts of those.

    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = f"{folder.name}/run.safetensors"
    >>> model, optimizer = gorg.nn.Module(), gorg.optim.Adam()
    >>> gorg.nn.save_checkpoint(path, model, optimizer, epoch=3, losses=[0.5, 0.25])
    >>> gorg.nn.load_checkpoint(path, model, optimizer)
    {'epoch': 3, 'losses': [0.5, 0.25]}
    >>> folder.cleanup()
    """
    optimizers = _checked(model, optimizer)
    # The extras' arrays are numbered by their place among all entries.
    entries = _training_entries(model, optimizers)
    others = set(entries)
    contents = {
        "optimizers": [_state_names(each) for each in optimizers],
        "extra": {name: _encoded(value, name, entries) for name, value in extra.items()},
    }
    extras = {name: array for name, array in entries.items() if name not in others}
    with tensor_files.arrays_of(lambda: _training_entries(model, optimizers) | extras) as arrays:
        tensor_files.write(path, arrays, contents)


def _training_entries(model: BaseModule, optimizers: Sequence[Optimizer]) -> _Entries:
    entries = model_entries(model) | {_RANDOM: default_generator.state}
    names = {x: name for name, x in holdings.distinct_variables_of(model, trainable=True)}
    for number, each in enumerate(optimizers):
        prefix = _prefix(number)
        entries |= {prefix + name: stored for name, stored in _shared_state(each).items()}
        if not callable(each.learning_rate):
            entries[f"{prefix}learning_rate"] = np.array(each.learning_rate, np.float64)
        for weight, state in list(each._state.items()):
            if weight not in names:
                refuse(f"the optimiser trains {weight}, which is not in the model")
            entries |= {f"{prefix}state.{names[weight]}.{key}": x for key, x in state.items()}
    return entries


def load_checkpoint(
    path: StrPath, model: BaseModule, optimizer: Optimizers = None
) -> dict[str, Any]:
    """Restore what `save_checkpoint` wrote, before or after the step is built. Gives the extras.

    If any part does not fit, it raises and changes nothing.

    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = f"{folder.name}/run.safetensors"
    >>> gorg.nn.save_checkpoint(path, gorg.nn.Module(), gorg.optim.SGD(0.5))
    >>> _ = gorg.nn.load_checkpoint(path, gorg.nn.Module(), optimizer := gorg.optim.SGD())
    >>> optimizer.learning_rate
    0.5
    >>> folder.cleanup()
    """
    optimizers = _checked(model, optimizer)
    with tensor_files.opened(path) as (arrays, contents):
        contents = _checked_contents(path, contents, optimizers)
        load = prepare_model(model, arrays, strict=True)
        for number, each in enumerate(optimizers):
            _prepare_optimizer(each, _under(_prefix(number), arrays), load)
        _include(load, default_generator.state, arrays.get(_RANDOM), "the random state")
        extra = {name: _decoded(value, arrays) for name, value in contents["extra"].items()}
        load.commit()
    return extra


def prepare_model(model: BaseModule, arrays: Mapping[str, Entry], strict: bool) -> Load:
    """The load of the model's part of a file."""
    # Version 1 did not always have indirectly held weights. One that is frozen can do without.
    direct = {x for _, module in model._walk() for _, x in module._own_variables()}
    optional = {
        variable
        for part in holdings.parts_of(model)
        for _, variable in part.variables
        if variable not in direct and (variable._is_frozen or part.module._is_frozen)
    }
    state = {name: array for name, array in arrays.items() if not name.startswith(_OWN)}
    return prepare_load(model, state, strict, optional)


def _checked_contents(
    path: StrPath, contents: dict[str, Any] | None, optimizers: Sequence[Optimizer]
) -> dict[str, Any]:
    if not contents:
        raise FormatError(f"{path} holds only weights, and is no checkpoint; use model.load(path)")
    if "graph" in contents:
        raise FormatError(f"{path} holds an executable, and is no checkpoint; use gorg.load(path)")
    kept = contents["optimizers"]
    if optimizers and len(optimizers) != len(kept):
        refuse(f"the number of optimisers is {len(kept)} in {path}, and {len(optimizers)} here")
    for number, each in enumerate(optimizers):
        names = _state_names(each)
        if kept[number] != names:
            refuse(
                f"the optimiser in {path} keeps {kept[number]} for each weight, and this"
                f" {type(each).__name__} keeps {names}"
            )
    return contents


def _include(load: Load, variable: Variable, entry: Entry | None, what: str) -> None:
    if entry is None:
        raise FormatError(f"the checkpoint is damaged: {what} is missing")
    problem = mismatch(variable, entry)
    if problem:
        refuse(f"in the checkpoint, {what} {problem}")
    load.values[variable] = entry


def _prepare_optimizer(optimizer: Optimizer, arrays: Mapping[str, Entry], load: Load) -> None:
    """Check its entries, and add them to the load of its model."""
    if ("learning_rate" in arrays) == callable(optimizer.learning_rate):
        refuse("only one of this optimiser and the saved one has a schedule for its rate")
    shared = _shared_state(optimizer)
    saved_names = {"step", *(name for name in arrays if name.startswith("schedule."))}
    if shared.keys() != saved_names or any(mismatch(x, arrays[k]) for k, x in shared.items()):
        refuse("this optimiser's schedule keeps other state than the saved one's did")

    load.values |= {stored: arrays[name] for name, stored in shared.items()}
    if "learning_rate" in arrays:
        rate = in_range("the rate", float(arrays["learning_rate"].read()))
        load.values |= {stored: np.array(rate) for stored in optimizer._rates.values()}
        load.changes.append(functools.partial(setattr, optimizer, "_rate", rate))

    states = dict(optimizer._state)
    for entry, array in _under("state.", arrays).items():
        name, _, key = entry.rpartition(".")
        weight = load.named.get(name)
        if weight is None:
            refuse(f"the checkpoint has an optimiser's state for {name}, which is not in the model")
        if weight not in states:
            states[weight] = optimizer._new_state(weight, name)
        if key != UNROUNDED or key in states[weight]:  # A wider model has no use for that.
            _include(load, states[weight][key], array, f"the optimiser's state {entry}")
    load.changes.append(functools.partial(optimizer._state.update, states))
    # A weight that had not been trained yet goes back to the start.
    for weight, state in states.items():
        unsaved = [key for key, stored in state.items() if stored not in load.values]
        if unsaved:
            start = optimizer._first_state(weight)
            load.values |= {state[key]: start[key] for key in unsaved}


def _checked(model: Any, optimizer: Any) -> Sequence[Optimizer]:
    if not is_module(model):
        found = type(model).__name__
        refuse(f"the arguments start with a path and a Module, and the second is a {found}")
    if optimizer is None:
        return []
    optimizers = optimizer if isinstance(optimizer, list | tuple) else [optimizer]
    if not all(isinstance(each, Optimizer) for each in optimizers):
        refuse(f"optimizer is an optimiser or a list of them, not {optimizer!r}")
    return optimizers


def _prefix(number: int) -> str:
    return f"{_OWN}optimizer.{number}."


def _under(prefix: str, arrays: Mapping[str, Entry]) -> dict[str, Entry]:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def model_entries(model: BaseModule) -> _Entries:
    entries: _Entries = dict(holdings.state_of(model))
    for name in entries:
        if name.startswith(_OWN):
            refuse(f"{name!r} cannot be saved, since names that start with {_OWN!r} are reserved")
    return entries


def _shared_state(optimizer: Optimizer) -> dict[str, Variable]:
    schedule = {f"schedule.{place}": x for place, x in enumerate(optimizer._schedule_state())}
    return {"step": optimizer._step} | schedule


def _state_names(optimizer: Optimizer) -> list[str]:
    return sorted(optimizer._start(np.zeros(0)))


def _encoded(value: Any, name: str, entries: _Entries) -> Any:
    """An extra as JSON, in which an object has one key that says what it stands for."""
    encode = functools.partial(_encoded, name=name, entries=entries)
    match value:
        case np.ndarray() | np.generic() if value.dtype in dtypes.NAMES:
            key = f"{_OWN}extra.{len(entries)}"
            entries[key] = values.as_array(value, repr(name))
            return {"array" if isinstance(value, np.ndarray) else "scalar": key}
        case None | bool() | int() | float() | str():
            return value
        case complex():
            return {"complex": [value.real, value.imag]}
        case list():
            return [encode(part) for part in value]
        case tuple():
            return {"tuple": encode(list(value))}
        case dict():
            return {"dict": [encode([key, part]) for key, part in value.items()]}
    kind = f"{value.dtype} array" if isinstance(value, np.ndarray) else type(value).__name__
    refuse(
        f"the extra {name!r} holds a {kind}; extras are None, numbers, strings, arrays of gorg's"
        " dtypes, and lists, tuples and dicts of those"
    )


def _decoded(value: Any, arrays: Mapping[str, Entry]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name].read()
        case {"scalar": name}:
            return arrays[name].read()[()]
        case {"complex": [real, imag]}:
            return complex(real, imag)
        case {"tuple": parts}:
            return tuple(_decoded(parts, arrays))
        case {"dict": pairs}:
            return dict(_decoded(pairs, arrays))
        case list():
            return [_decoded(part, arrays) for part in value]
    return value
