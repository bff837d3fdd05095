"""All the modules and variables that a model holds, by name. What can be trained is among them.

Those in attributes, and in lists, tuples and dicts of them, are held *directly*, and are named as
in PyTorch. The rest are found by following references: into functions, wrappers and any other
object. They come after the direct ones, and only if they have no name yet, so a closure over a
layer that is also an attribute adds no entry.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import attrs

from gorg.compiler.executable import Executable
from gorg.graph.node import Input, Node, Variable, refuse
from gorg.graph.reverse import may_be_float
from gorg.graph.walk import ancestors
from gorg.nn.state.base import BaseModule, is_module
from gorg.nn.state.references import WHOLE, Uses, references
from gorg.nn.state.variables import Buffer, is_saved, joined
from gorg.optim import Optimizer
from gorg.tree import containers

_FORWARD = frozenset({("forward",), ("__call__",)})


@attrs.frozen
class Part:
    """A module under one of its names, with the variables that are not in a module within it."""

    path: str
    module: BaseModule
    variables: list[tuple[str, Variable]]


def parts_of(model: BaseModule) -> list[Part]:
    """The model first. It raises if there are weights that have no name."""
    search = _Search(model)
    for path, held in search.nameless:
        if not search.is_named(held):
            refuse(
                f"{path} is a set, an iterator or a cache, so the {type(held).__name__} in it"
                " has no lasting name to be saved under; hold it in a list or a dict"
            )
    return search.parts


def distinct_parts_of(model: BaseModule) -> list[Part]:
    """Each module under its first name. It is for descriptions, so it does not raise."""
    found: dict[int, Part] = {}
    for part in _Search(model).parts:
        found.setdefault(id(part.module), part)
    return list(found.values())


def variables_of(model: BaseModule) -> dict[str, Variable]:
    """By every name that they have."""
    found: dict[str, Variable] = {}
    for part in parts_of(model):
        if part.module._is_lazy:
            layer = part.module._described()
            refuse(f"{layer} has no weights yet; call it on an input, or load a state dict")
        for name, variable in part.variables:
            path = joined(part.path, name)
            if found.get(path, variable) is not variable:
                refuse(f"two variables are both called {path}; rename an attribute or a key")
            found[path] = variable
    return found


def distinct_variables_of(model: BaseModule, *, trainable: bool) -> list[tuple[str, Variable]]:
    """Its parameters or its buffers, each under its first name."""
    names: dict[Variable, str] = {}
    for name, variable in variables_of(model).items():
        names.setdefault(variable, name)
    return [(name, x) for x, name in names.items() if x._trainable == trainable]


def state_of(model: BaseModule) -> dict[str, Variable]:
    """The variables behind its state dict."""
    return {name: x for name, x in variables_of(model).items() if is_saved(x)}


class _Search:
    def __init__(self, model: BaseModule) -> None:
        self.parts = [Part(path, x, x._own_variables()) for path, x in model._walk()]
        self.nameless: list[tuple[str, BaseModule | Variable]] = []
        """What is in a set, with the set's path."""
        self._named = {id(x) for part in self.parts for x in _contents(part)}
        self._paths = {joined(x.path, name) for x in self.parts for name, _ in x.variables}
        self._paths.update(part.path for part in self.parts)
        # With the objects, so that no other gets the id of one that was made on the way.
        self._visited: dict[Hashable, Any] = {}
        for part in self.parts:  # It grows meanwhile.
            self._follow(part)

    def is_named(self, held: BaseModule | Variable) -> bool:
        """Whether every weight in it, present or to come, has a name."""
        if id(held) in self._named:
            return True
        if isinstance(held, Variable):
            return False
        others = (part for part in _Search(held).parts if id(part.module) not in self._named)
        return all(
            not part.module._is_lazy and all(id(x) in self._named for _, x in part.variables)
            for part in others
        )

    def _follow(self, part: Part) -> None:
        """Depth first, without recursion: objects can form chains of any length."""
        holder = part.module
        starts = [*holder._references(), *references(holder, _FORWARD)]
        pending = [("", False, start) for start in reversed(starts)]
        while pending:
            path, is_in_set, reference = pending.pop()
            step, value, uses = reference
            is_in_set = is_in_set or step is None
            if not is_in_set and step:
                path = joined(path, step)
            key = id(value), uses, is_in_set
            if key in self._visited:
                continue
            self._visited[key] = value
            if isinstance(value, Optimizer | Executable):
                continue  # It refers to weights, and they are not its own.
            if isinstance(value, Node):
                for name, variable in _weights_in(value):
                    self._add(part, joined(path, name) if name else path, variable, is_in_set)
                continue
            if is_module(value):
                if _is_used_whole(value, uses):
                    if id(value) not in self._named and not _owns(value, holder):
                        self._add(part, path, value, is_in_set)
                    uses -= WHOLE
            elif () in uses and _owns(value, holder):
                uses -= WHOLE
            following = list(references(value, uses))
            pending += ((path, is_in_set, x) for x in reversed(following))

    def _add(self, holder: Part, name: str, held: BaseModule | Variable, is_in_set: bool) -> None:
        if id(held) in self._named:
            return
        if is_in_set:
            self.nameless.append((joined(holder.path, name) or "the model", held))
            return
        if isinstance(held, Variable):
            holder.variables.append((self._unused(holder.path, name or "weight"), held))
            self._named.add(id(held))
            return
        # What a function in a `Sequential` merely wraps takes the function's own place.
        start = joined(holder.path, self._unused(holder.path, name)) if name else holder.path
        for path, module in held._walk(start):
            if id(module) not in self._named:
                own = [pair for pair in module._own_variables() if id(pair[1]) not in self._named]
                renamed = [(self._unused(path, name), variable) for name, variable in own]
                self.parts.append(Part(path, module, renamed))
                self._named.update(map(id, _contents(self.parts[-1])))

    def _unused(self, path: str, name: str) -> str:
        while joined(path, name) in self._paths:
            name += "_"
        self._paths.add(joined(path, name))
        return name


def _contents(part: Part) -> list[BaseModule | Variable]:
    return [part.module, *(variable for _, variable in part.variables)]


def _is_used_whole(module: BaseModule, uses: Uses) -> bool:
    """A built-in layer is one thing, whichever of its weights the code names."""
    if () in uses:
        return True
    if not module._is_layer:
        return False
    used = (vars(module).get(chain[0]) for chain in uses)
    return not all(isinstance(setting, int | float | str | tuple) for setting in used)


def _weights_in(node: Node) -> Iterator[tuple[str, Variable]]:
    """A weight or a buffer itself, or the weights that are only there, as in `Parameter(w) / 2`."""
    if isinstance(node, Variable):
        if isinstance(node, Buffer) or _is_weight(node):
            yield "", node
        return
    nodes = ancestors([node])
    # What `forward` has left in an attribute may come from any model's weights.
    if not any(isinstance(x, Input) for x in nodes):
        weights = (x for x in nodes if isinstance(x, Variable) and _is_weight(x))
        yield from ((str(k), x) for k, x in enumerate(weights))


def _is_weight(variable: Variable) -> bool:
    return variable._trainable and may_be_float(variable)


def _owns(value: Any, module: BaseModule) -> bool:
    """Whether the module is a part of this object, as of its model or its trainer.

    A reference back to an owner does not make all that the owner has a part of the module.
    """
    if is_module(value):
        return any(x is module for _, x in value._walk())
    if isinstance(value, type):
        return False
    return any(is_module(x) and _owns(x, module) for x in containers.attributes(value).values())
