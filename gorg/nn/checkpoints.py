"""Saving a model, alone or with all that training needs to go on exactly as it would have."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gorg.errors import FormatError
from gorg.graph import values
from gorg.graph.node import Variable, refuse
from gorg.nn import tensor_files
from gorg.nn.loading import Skipped, misfit
from gorg.nn.tensor_files import StrPath
from gorg.optim import Optimizer
from gorg.random import default_generator
from gorg.types import dtypes

if TYPE_CHECKING:
    from gorg.nn.module import Module

Optimizers = Optimizer | Sequence[Optimizer] | None
_Entries = dict[str, Variable | np.ndarray]

_OWN = "gorg:"
"""Starts the name of each entry that is not the model's."""
_RANDOM = f"{_OWN}random"


def save_model(path: StrPath, model: Module) -> None:
    tensor_files.write_entries(path, _model_entries(model), {})


def load_model(path: StrPath, model: Module, strict: bool) -> Skipped:
    return model.load_state_dict(_without_own(tensor_files.read(path)[0]), strict)


def save_checkpoint(
    path: StrPath, model: Module, optimizer: Optimizers = None, **extra: Any
) -> None:
    """Write the model, an optimiser or a list of them, and the layers' random state to one file.

    The extras are None, numbers, strings, arrays, and lists, tuples and dicts of those.

    >>> path = getfixture("tmp_path") / "run.safetensors"
    >>> model, optimizer = gorg.nn.Module(), gorg.optim.Adam()
    >>> gorg.nn.save_checkpoint(path, model, optimizer, epoch=3, losses=[0.5, 0.25])
    >>> gorg.nn.load_checkpoint(path, model, optimizer)
    {'epoch': 3, 'losses': [0.5, 0.25]}
    """
    optimizers = _checked(model, optimizer)
    entries = _model_entries(model) | {_RANDOM: default_generator.state}
    names = {weight: name for name, weight in model.named_parameters()}
    for number, each in enumerate(optimizers):
        prefix = _prefix(number)
        entries |= {prefix + name: stored for name, stored in _shared_state(each).items()}
        if not callable(each.learning_rate):
            entries[f"{prefix}learning_rate"] = np.array(each.learning_rate, np.float64)
        for weight, state in each._state.items():
            if weight not in names:
                refuse(f"the optimiser trains {weight}, which is not in the model")
            entries |= {f"{prefix}state.{names[weight]}.{key}": x for key, x in state.items()}
    contents = {
        "optimizers": [_state_names(each) for each in optimizers],
        "extra": {name: _encoded(value, name, entries) for name, value in extra.items()},
    }
    tensor_files.write_entries(path, entries, contents)


def load_checkpoint(path: StrPath, model: Module, optimizer: Optimizers = None) -> dict[str, Any]:
    """Restore what `save_checkpoint` wrote, before or after the step is built. Gives the extras.

    If any part does not fit, it raises and changes nothing.

    >>> path = getfixture("tmp_path") / "run.safetensors"
    >>> gorg.nn.save_checkpoint(path, gorg.nn.Module(), gorg.optim.SGD(0.5))
    >>> _ = gorg.nn.load_checkpoint(path, gorg.nn.Module(), optimizer := gorg.optim.SGD())
    >>> optimizer.learning_rate
    0.5
    """
    optimizers = _checked(model, optimizer)
    arrays, contents = tensor_files.read(path)
    if not contents:
        raise FormatError(f"{path} holds only weights, and is no checkpoint; use model.load(path)")
    if "graph" in contents:
        raise FormatError(f"{path} holds an executable, and is no checkpoint; use gorg.load(path)")
    kept = contents["optimizers"]
    if optimizers and len(optimizers) != len(kept):
        refuse(f"the number of optimisers is {len(kept)} in {path}, and {len(optimizers)} here")
    commits = [model._prepare_load(_without_own(arrays), strict=True)[1]]
    for number, each in enumerate(optimizers):
        if kept[number] != (names := _state_names(each)):
            refuse(
                f"the optimiser in {path} keeps {kept[number]} for each weight, and this"
                f" {type(each).__name__} keeps {names}"
            )
        commits.append(_prepare_optimizer(each, model, _under(_prefix(number), arrays)))
    for commit in commits:
        commit()
    default_generator.state.value = arrays[_RANDOM]
    return {name: _decoded(value, arrays) for name, value in contents["extra"].items()}


def _prepare_optimizer(
    optimizer: Optimizer, model: Module, arrays: Mapping[str, np.ndarray]
) -> Callable[[], None]:
    """Check its entries. The function that loads them needs the model's lazy layers to be made."""
    if ("learning_rate" in arrays) == callable(optimizer.learning_rate):
        refuse("only one of this optimiser and the saved one has a schedule for its rate")
    shared = _shared_state(optimizer)
    if shared.keys() != {"step", *(name for name in arrays if name.startswith("schedule."))} or any(
        misfit(stored, arrays[name], arrays[name]) for name, stored in shared.items()
    ):
        refuse("this optimiser's schedule keeps other state than the saved one's did")

    def commit() -> None:
        if "learning_rate" in arrays:
            optimizer.learning_rate = float(arrays["learning_rate"])
        for name, stored in shared.items():
            stored.value = arrays[name]
        weights, saved = model._state(), {}
        for entry, array in _under("state.", arrays).items():
            name, _, key = entry.rpartition(".")
            saved[optimizer._state_of(weights[name])[key]] = array
        # A weight that had not been trained yet goes back to the start.
        for weight, state in optimizer._state.items():
            start = optimizer._start(np.zeros(weight.shape, weight._storage.host.dtype))
            for key, stored in state.items():
                stored.value = saved.get(stored, start[key])

    return commit


def _checked(model: Any, optimizer: Any) -> Sequence[Optimizer]:
    if not hasattr(model, "_prepare_load"):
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


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def _without_own(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array for name, array in arrays.items() if not name.startswith(_OWN)}


def _model_entries(model: Module) -> _Entries:
    entries: _Entries = dict(model._state())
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
            entries[key := f"{_OWN}extra.{len(entries)}"] = values.as_array(value, repr(name))
            return {"array" if isinstance(value, np.ndarray) else "scalar": key}
        case None | bool() | int() | float() | str():
            return value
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


def _decoded(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name].copy()
        case {"scalar": name}:
            return arrays[name][()]
        case {"tuple": parts}:
            return tuple(_decoded(parts, arrays))
        case {"dict": pairs}:
            return dict(_decoded(pairs, arrays))
        case list():
            return [_decoded(part, arrays) for part in value]
    return value
