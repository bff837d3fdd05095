"""`Module`: a function of nodes, and the store of the variables that it uses."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from gorg import tree
from gorg.errors import BadValueError, TypeCheckError
from gorg.frontend import freezing
from gorg.frontend.python import tracing as python
from gorg.graph import scope
from gorg.graph.node import Node, Variable, adaptable, refuse
from gorg.graph.reverse import require_type
from gorg.graph.walk import Older, ancestors
from gorg.io import tensor_files
from gorg.nn import context
from gorg.nn.state import checkpoints, copying, holdings
from gorg.nn.state.base import BaseModule, held_in
from gorg.nn.state.loading import Skipped, prepare_load
from gorg.nn.summary import summary
from gorg.ops.effects.modes import as_weight


def _substituted(value: Any, nodes: Mapping[Variable, Node]) -> Any:
    """An attribute, with these nodes in place of its variables."""
    if isinstance(value, Variable):
        return nodes.get(value, value)
    if not any(part in nodes for _, part in held_in("", value)):
        return value
    if isinstance(value, dict):
        return {key: _substituted(part, nodes) for key, part in value.items()}
    make = getattr(value, "_make", type(value))  # A named tuple takes no list.
    return make([_substituted(part, nodes) for part in value])


@functools.lru_cache(maxsize=256)
def _place_of_train(forward: Callable[..., Any]) -> tuple[int | None, bool]:
    """Where `train` is when it is given by position, and whether `forward` asks for it."""
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    asks = any(p.name == "train" for p in parameters)
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        return None, asks
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, "train"].index("train"), asks


def _with_train(signature: inspect.Signature) -> inspect.Signature:
    if "train" in signature.parameters:
        return signature
    train = inspect.Parameter("train", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = [*signature.parameters.values(), train]
    return signature.replace(parameters=sorted(parameters, key=lambda parameter: parameter.kind))


class Module(BaseModule):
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

    def forward(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def __call__(self, /, *args: Any, train: bool | None = None, **keywords: Any) -> Any:
        self._check_arguments(args)
        place, asks = _place_of_train(type(self).forward)
        if place is not None and len(args) > place and (asks or isinstance(args[place], bool)):
            train = args[place]
            args = args[:place] + args[place + 1 :]

        def forward() -> Any:
            mode = {"train": self.training} if asks else {}
            if self._has_builtin_forward():
                return self.forward(*args, **keywords, **mode)
            return python.apply(self.forward, *args, **keywords, **mode)

        # As a trace, or a jitted part that is given arrays would run in the mode of its first call.
        with self._named_in_errors(), scope.tracing():
            return context.in_mode(self, train, forward)

    def _check_arguments(self, args: tuple[Any, ...]) -> None:
        """A model's own `forward` may take anything."""

    def _has_builtin_forward(self) -> bool:
        return type(self).forward.__module__.startswith("gorg.")

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        """Say in an error which layer it came from, since one line may call a hundred."""
        try:
            yield
        except (TypeCheckError, BadValueError) as error:
            # Only the innermost layer is named.
            if (self._path or self._has_builtin_forward()) and not hasattr(error, "_layer"):
                vars(error)["_layer"] = self._path
                error.add_line(f"in {self._described()}")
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
        if self._is_lazy and name in self._lazy_names():
            refuse(self._why_missing(name))
        super().__setattr__(name, value)
        self._adopt(name, value)

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            if name == "__signature__":  # So `jit` and `infer` see the parameters of `forward`.
                return _with_train(inspect.signature(self.forward))
            try:
                value = super().__getattribute__(name)
            except AttributeError as error:
                if name in ("train", "eval") or (self._is_lazy and name in self._lazy_names()):
                    error.args = (self._why_missing(name),)
                raise
            nodes = context.substitutes()
            if nodes and name != "__dict__" and not isinstance(value, Module):
                return _substituted(value, nodes)
            return value

    def _why_missing(self, name: str) -> str:
        if name in ("train", "eval"):
            return f"a module has no {name}(); the mode belongs to a call: model(x, train=True)"
        return f"{self._described()} has no {name} until it is first used"

    def named_parameters(self) -> list[tuple[str, Variable]]:
        """Each parameter once, frozen or not, with its dotted name."""
        return holdings.distinct_variables_of(self, trainable=True)

    def named_buffers(self) -> list[tuple[str, Variable]]:
        """Each variable that is never trained, with its dotted name."""
        return holdings.distinct_variables_of(self, trainable=False)

    def named_modules(self) -> list[tuple[str, Module]]:
        """Itself, named "", and each module within it once."""
        return [(x.path, cast(Module, x.module)) for x in holdings.distinct_parts_of(self)]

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
        state = holdings.state_of(self)
        for variable in state.values():
            scope.check_read(variable)
        with tensor_files.arrays_of(lambda: state) as arrays:
            return {name: array.copy() for name, array in arrays.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Skipped:
        """Assign its variables, which compiled functions see at their next call.

        The values are arrays or PyTorch's tensors. A strict load that finds an entry missing,
        extra or of the wrong type raises, and changes nothing. Any other loads what fits, and
        returns the rest as `(missing_keys, unexpected_keys)`.
        """
        return prepare_load(self, state_dict, strict).commit()

    def save(self, path: tensor_files.StrPath) -> None:
        """Write its state dict to a safetensors file, which replaces any old one in one step."""
        tensor_files.write_entries(path, checkpoints.model_entries(self), {})

    def load(self, path: tensor_files.StrPath, strict: bool = True) -> Skipped:
        """`load_state_dict` from a safetensors file: gorg's, PyTorch's, or a checkpoint.

        For PyTorch's pickled files, write `model.load_state_dict(torch.load(path))`. A file that is
        damaged, foreign or newer raises `FormatError`.

        It reads the file once to check it and once into the variables, so it needs no room for a
        copy. Only a disk that fails, or a program that writes to the file, during the second
        reading can leave a part loaded.
        """
        with tensor_files.opened(path) as (entries, _):
            return checkpoints.prepare_model(self, entries, strict).commit()

    def _name_as_op(self) -> str:
        """What profiles, pictures and errors call its `forward`, if that is one op to a user."""
        return ""

    def summary(self, *inputs: Any) -> str:
        """A table of its layers and variables, with the type of each layer's output.

        Each input is a type such as "f32[batch, 784]", a node or an array. With none, the type of
        the one input is inferred from the layers, if they decide enough of it.
        """
        return summary(self, functools.partial(self, train=False), inputs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copying.deep_copy(self, memo)

    def __repr__(self) -> str:
        lines = (f"  {path}: {part._title()}" for path, part in self.named_modules()[1:])
        return "\n".join([self._title(), *lines])


def functional_call(model: Module, parameters: Any, /, *args: Any, **keywords: Any) -> Any:
    """`model(*args, **keywords)`, with other values in the place of its variables.

    `parameters` maps any of the dotted names to nodes or arrays, or is a list in the order of
    `model.parameters()`. So a model is a pure function for `grad`, `vmap` and `jvp`. Running
    statistics that are given as anything but variables are not updated. It raises for a weight that
    is not read as an attribute of some module.

    >>> model = gorg.nn.Linear(2, 1, bias=False)
    >>> def output(parameters):
    ...     return gorg.nn.functional_call(model, parameters, [3.0, 4.0])[0]
    >>> gorg.grad(output)(model.state_dict())
    {'weight': array([[3., 4.]], dtype=float32)}
    """
    if not isinstance(model, Module):
        refuse(f"the first argument is a Module, not a {type(model).__name__}")
    variables = holdings.variables_of(model)
    names = [name for name, _ in model.named_parameters()]
    if isinstance(parameters, list | tuple) and len(parameters) == len(names):
        parameters = dict(zip(names, parameters, strict=True))
    if not isinstance(parameters, Mapping):
        refuse(f"parameters is a dict by dotted name, or a list of all {len(names)} in order")
    unknown = [str(name) for name in parameters if name not in variables]
    if unknown:
        refuse(f"the model has no {', '.join(unknown)}", BadValueError)
    nodes: dict[Variable, Node] = {}
    has_no_mode = context.mode(keywords.get("train")) is None
    for name, value in parameters.items():
        variable = variables[name]
        node = adaptable(value)
        require_type(node, variable.type, f"{name} is {{}}, and the model's is {variable.type}")
        if has_no_mode and variable._trainable and not isinstance(node, Variable):
            node = as_weight(node)
        nodes.setdefault(variable, node)  # Of tied weights, the first is used.
    older = Older.than_now()
    with context.within(substitutes={**context.substitutes(), **nodes}):
        result = model(*args, **keywords)
    # Only a module's attributes give substitutes. A gradient by any other weight would be 0.
    given = {id(x) for x in tree.leaves([args, keywords, list(nodes.values())])}
    for used in ancestors((x for x in tree.leaves(result) if isinstance(x, Node)), stop=older):
        if isinstance(used, Variable) and used in nodes and id(used) not in given:
            name = next(name for name, x in variables.items() if x is used)
            refuse(f"{name} cannot be replaced, since it is not read as an attribute of a module")
    return result
