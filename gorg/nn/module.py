"""`Module`: a function of nodes, and the store of the variables that it uses."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gorg import tree
from gorg.errors import BadValueError, TypeCheckError
from gorg.graph import freezing, pitfalls, scope
from gorg.graph.node import Node, Variable, as_node, refuse
from gorg.graph.reverse import require_type
from gorg.graph.walk import Older, ancestors
from gorg.nn import checkpoints, context, copying, holdings, tensor_files
from gorg.nn.context import stand_ins as stand_ins
from gorg.nn.loading import Skipped, prepare_load
from gorg.nn.references import Reference
from gorg.nn.store import is_saved, joined
from gorg.nn.tensor_files import StrPath
from gorg.ops.modes import as_weight


def _held(name: str, value: Any) -> Iterator[tuple[str, Module | Variable]]:
    """The modules and variables in an attribute, which may be a list, tuple or dict of them."""
    if isinstance(value, Module | Variable):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        for place, (key, part) in enumerate(pairs):
            is_address = not isinstance(key, str | int) and " at 0x" in str(key)
            yield from _held(joined(name, place if is_address else key), part)


def _swapped(value: Any, nodes: Mapping[Variable, Node]) -> Any:
    if isinstance(value, Variable):
        return nodes.get(value, value)
    if not any(part in nodes for _, part in _held("", value)):
        return value
    if isinstance(value, dict):
        return {key: _swapped(part, nodes) for key, part in value.items()}
    return getattr(value, "_make", type(value))([_swapped(part, nodes) for part in value])


@functools.lru_cache(maxsize=256)
def _place_of_train(forward: Callable[..., Any]) -> tuple[int | None, bool]:
    """Where `train` is when it is given by position, and whether `forward` asks for it."""
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        return None, any(p.name == "train" for p in parameters)
    return [*names, "train"].index("train"), any(p.name == "train" for p in parameters)


def _with_train(signature: inspect.Signature) -> inspect.Signature:
    train = inspect.Parameter("train", inspect.Parameter.KEYWORD_ONLY, default=None)
    own = [*signature.parameters.values(), *([] if "train" in signature.parameters else [train])]
    return signature.replace(parameters=sorted(own, key=lambda parameter: parameter.kind))


class Module:
    """The base of layers and models. Define `forward`, and call the module as `model(x)`.

    It holds the variables and modules in its attributes, also within containers, functions and
    other objects, and knows them by dotted names. `model(x, train=True)` is in training mode, and
    so is every module that it calls. `forward` can read the mode from `self.training`, or have a
    `train` parameter.

    >>> class Scale(gorg.nn.Module):
    ...     def __init__(self):
    ...         self.weight = gorg.nn.Parameter([1.0, 2.0])
    ...     def forward(self, x):
    ...         return self.weight * x
    >>> gorg.evaluate(Scale()(3)), Scale().state_dict()
    (array([3., 6.], dtype=float32), {'weight': array([1., 2.], dtype=float32)})
    """

    _path = ""
    """Its dotted name in the model that it was last put into, for messages."""
    _is_waiting = False
    """Whether it has yet to learn the size of its input, and so has no variables."""
    _is_frozen = False

    def forward(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, /, *args: Any, train: bool | None = None, **keywords: Any) -> Any:
        self._check_arguments(args)
        place, asks = _place_of_train(type(self).forward)
        if place is not None and len(args) > place and (asks or isinstance(args[place], bool)):
            train, args = args[place], args[:place] + args[place + 1 :]

        def forward() -> Any:
            return self.forward(*args, **keywords, **({"train": self.training} if asks else {}))

        # As a trace, or a jitted part that is given arrays would run in the mode of its first call.
        with self._blamed(), scope.tracing():
            result = context.in_mode(train, forward)
        if observer := context.current.get().observer:
            observer(self, result)
        return result

    def _check_arguments(self, args: tuple[Any, ...]) -> None:
        """A model's own `forward` may take anything."""

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Say in an error which layer it came from, since one line may call a hundred."""
        try:
            yield
        except (TypeCheckError, BadValueError) as error:
            is_ours = type(self).forward.__module__.startswith("gorg.")
            if (self._path or is_ours) and not hasattr(error, "_layer"):
                vars(error)["_layer"] = self._path
                error.args = (f"{error}\n  in {self._described()}",)
            raise

    @property
    def training(self) -> bool:
        """Whether the call in progress is in training mode."""
        return context.is_training()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Variable) and not isinstance(value, Variable | None):
            refuse(f"{name} is a variable; to change what it holds, assign to {name}.value")
        if name == "training":
            refuse("training cannot be assigned; the mode belongs to a call: model(x, train=True)")
        if self._is_waiting and name in self._awaited():
            refuse(self._absence(name))
        super().__setattr__(name, value)
        self._adopt(name, value)

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            if name == "__signature__":  # So `jit` and `infer` see the parameters of `forward`.
                return _with_train(inspect.signature(self.forward))
            try:
                value = super().__getattribute__(name)
            except AttributeError as error:
                if name in ("train", "eval") or (self._is_waiting and name in self._awaited()):
                    error.args = (self._absence(name),)
                raise
            if (nodes := stand_ins()) and name != "__dict__" and not isinstance(value, Module):
                return _swapped(value, nodes)
            return value

    def _absence(self, name: str) -> str:
        if name in ("train", "eval"):
            return f"a module has no {name}(); the mode belongs to a call: model(x, train=True)"
        return f"{self._described()} has no {name} until it is first used"

    def _adopt(self, name: str, value: Any) -> None:
        for path, part in _held(joined(self._path, name), value):
            if isinstance(part, Variable):
                part._name = path
            elif all(module is not self for _, module in part._walk()):
                for inner, module in part._walk(path):
                    vars(module)["_path"] = inner
                    for own, variable in module._own_variables():
                        variable._name = joined(inner, own)

    def _members(self) -> Iterator[tuple[str, Module | Variable]]:
        for name, value in vars(self).items():
            yield from _held(name, value)

    def _references(self) -> list[Reference]:
        """Where the search for what it holds indirectly starts."""
        inherited = (pair for kind in type(self).__mro__ for pair in vars(kind).items())
        shared = [pair for pair in inherited if isinstance(pair[1], Module | Variable)]
        return [Reference(name, value) for name, value in [*vars(self).items(), *shared]]

    def _own_variables(self) -> list[tuple[str, Variable]]:
        """Parameters come before buffers, as in PyTorch's state dicts."""
        found = [(name, part) for name, part in self._members() if isinstance(part, Variable)]
        return sorted(found, key=lambda pair: not pair[1]._trainable)

    def _walk(self, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Itself and the modules that it holds directly, a shared one under each of its names."""
        yield path, self
        above = (*above, id(self))
        for name, part in self._members():
            if isinstance(part, Module) and id(part) not in above:
                yield from part._walk(joined(path, name), above)

    def _variables(self) -> dict[str, Variable]:
        """By every name that they have."""
        found: dict[str, Variable] = {}
        for part in holdings.parts_of(self):
            if part.module._is_waiting:
                layer = part.module._described()
                refuse(f"{layer} has no weights yet; call it on an input, or load a state dict")
            for name, variable in part.variables:
                if found.setdefault(path := joined(part.path, name), variable) is not variable:
                    refuse(f"two variables are both called {path}; rename an attribute or a key")
        return found

    def _state(self) -> dict[str, Variable]:
        """The variables behind `state_dict`."""
        return {name: x for name, x in self._variables().items() if is_saved(x)}

    def _distinct(self, *, trainable: bool) -> list[tuple[str, Variable]]:
        names: dict[Variable, str] = {}
        for name, variable in self._variables().items():
            names.setdefault(variable, name)
        return [(name, x) for x, name in names.items() if x._trainable == trainable]

    def named_parameters(self) -> list[tuple[str, Variable]]:
        """Each parameter once, frozen or not, with its dotted name."""
        return self._distinct(trainable=True)

    def named_buffers(self) -> list[tuple[str, Variable]]:
        """Each variable that is never trained, with its dotted name."""
        return self._distinct(trainable=False)

    def named_modules(self) -> list[tuple[str, Module]]:
        """Itself, named "", and each module within it once."""
        found: dict[int, tuple[str, Module]] = {}
        for part in holdings.named_parts_of(self):
            found.setdefault(id(part.module), (part.path, part.module))
        return list(found.values())

    def parameters(self) -> list[Variable]:
        """Each parameter once, frozen or not."""
        return [variable for _, variable in self.named_parameters()]

    def buffers(self) -> list[Variable]:
        """Each variable that is never trained."""
        return [variable for _, variable in self.named_buffers()]

    def modules(self) -> list[Module]:
        """Itself, and each module within it once."""
        return [module for _, module in self.named_modules()]

    def freeze(self) -> Self:
        """Leave its parameters out of later `minimize` calls. Running statistics still move."""
        return self._set_frozen(True)

    def unfreeze(self) -> Self:
        """Put its parameters back into later `minimize` calls."""
        return self._set_frozen(False)

    def _set_frozen(self, is_frozen: bool) -> Self:
        for part in holdings.parts_of(self):
            part.module._is_frozen = is_frozen
            for _, variable in part.variables:
                freezing.set_frozen(variable, is_frozen)
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of its parameters and persistent buffers, by dotted name."""
        for variable in (state := self._state()).values():
            pitfalls.touch(variable)
        with tensor_files.arrays_of(lambda: state) as arrays:
            return {name: array.copy() for name, array in arrays.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Skipped:
        """Assign its variables, which compiled functions see at their next call.

        The values are arrays or PyTorch's tensors. A strict load that finds an entry missing,
        extra or of the wrong type raises, and changes nothing. Any other loads what fits, and
        returns the rest as `(missing_keys, unexpected_keys)`.
        """
        skipped, load = prepare_load(self, state_dict, strict)
        load.commit()
        return skipped

    def save(self, path: StrPath) -> None:
        """Write its state dict to a safetensors file, which replaces any old one in one step."""
        checkpoints.save_model(path, self)

    def load(self, path: StrPath, strict: bool = True) -> Skipped:
        """`load_state_dict` from a safetensors file: gorg's, PyTorch's, or a checkpoint."""
        return checkpoints.load_model(path, self, strict)

    def _awaited(self) -> list[str]:
        """The names of the variables that a waiting layer will have."""
        return []

    def _made_for(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Variable]:
        """A waiting layer's variables, for the input size that these shapes of them imply."""
        return {}

    def _settle(self, variables: Mapping[str, Variable]) -> None:
        self._is_waiting = False
        for name, variable in variables.items():
            variable._is_frozen = self._is_frozen and variable._trainable
            setattr(self, name, variable)

    def extra_repr(self) -> str:
        """The settings that its `repr`, summaries and messages show."""
        return ""

    def _title(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def _name_as_op(self) -> str:
        """What profiles, pictures and errors call its `forward`, if that is one op to a user."""
        return ""

    def _described(self) -> str:
        return f"layer {self._path!r}, {self._title()}" if self._path else self._title()

    def summary(self, *inputs: Any) -> str:
        """A table of its layers and variables, with the type of each layer's output.

        Each input is a type such as "f32[batch, 784]", a node or an array. With none, the type of
        the one input is inferred from the layers, if they decide enough of it.
        """
        from gorg.nn.summary import summary  # It is written in terms of this class.

        return summary(self, inputs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin: Self = copying.deep_copy(self, memo)
        return twin

    def __repr__(self) -> str:
        lines = (f"  {path}: {part._title()}" for path, part in self.named_modules()[1:])
        return "\n".join([self._title(), *lines])


def functional_call(model: Module, parameters: Any, /, *args: Any, **keywords: Any) -> Any:
    """`model(*args, **keywords)`, with other values in the place of its variables.

    `parameters` maps any of the dotted names to nodes or arrays, or is a list in the order of
    `model.parameters()`. So a model is a pure function for `grad`, `vmap` and `jvp`. Running
    statistics that are given as anything but variables are not updated.

    >>> model = gorg.nn.Linear(2, 1, bias=False)
    >>> def output(parameters):
    ...     return gorg.nn.functional_call(model, parameters, [3.0, 4.0])[0]
    >>> gorg.grad(output)(model.state_dict())
    {'weight': array([[3., 4.]], dtype=float32)}
    """
    if not isinstance(model, Module):
        refuse(f"the first argument is a Module, not a {type(model).__name__}")
    variables, names = model._variables(), [name for name, _ in model.named_parameters()]
    if isinstance(parameters, list | tuple) and len(parameters) == len(names):
        parameters = dict(zip(names, parameters, strict=True))
    if not isinstance(parameters, Mapping):
        refuse(f"parameters is a dict by dotted name, or a list of all {len(names)} in order")
    if unknown := [str(name) for name in parameters if name not in variables]:
        refuse(f"the model has no {', '.join(unknown)}", BadValueError)
    nodes: dict[Variable, Node] = {}
    has_no_mode = context.mode(keywords.get("train")) is None
    for name, value in parameters.items():
        variable, node = variables[name], as_node(value)
        require_type(node, variable.type, f"{name} is {{}}, and the model's is {variable.type}")
        if has_no_mode and variable._trainable and not isinstance(node, Variable):
            node = as_weight(node)
        nodes.setdefault(variable, node)  # Of tied weights, the first is used.
    older = Older.than_now()
    with context.within(stand_ins={**stand_ins(), **nodes}):
        result = model(*args, **keywords)
    # Only a module's attributes give stand-ins. A gradient by any other weight would be 0.
    given = {id(x) for x in tree.leaves([args, keywords, list(nodes.values())])}
    for used in ancestors((x for x in tree.leaves(result) if isinstance(x, Node)), stop=older):
        if isinstance(used, Variable) and used in nodes and id(used) not in given:
            name = next(name for name, x in variables.items() if x is used)
            refuse(f"{name} cannot be replaced, since it is not read as an attribute of a module")
    return result
