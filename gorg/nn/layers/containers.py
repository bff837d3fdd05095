"""Modules that hold others in order."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.frontend.python import tracing as python
from gorg.graph.node import refuse
from gorg.nn import context
from gorg.nn.module import Module
from gorg.nn.state.references import Reference


def _mode_parameter(function: Callable[..., Any]) -> str | None:
    """The keyword by which a function asks for the mode, unless it can find that for itself."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters
    except ValueError:  # Some built-in callables do not say.
        return None
    asked = (name for name in ("train", "training") if name in parameters and name not in bound)
    return next((name for name in asked if parameters[name].default is not None), None)


class _Function(Module):
    """A plain function among layers, so that summaries and messages can name it too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def forward(self, *args: Any) -> Any:
        name = _mode_parameter(self.function)
        return python.apply(self.function, *args, **({name: self.training} if name else {}))

    def _references(self) -> list[Reference]:
        return [Reference("", self.function)]

    def _title(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))


class ModuleList(Module):
    """A list of layers, named "0", "1" and so on. A plain list of them serves as well.

    >>> list(gorg.nn.ModuleList([gorg.nn.Linear(2, 2, bias=False) for _ in range(2)]).state_dict())
    ['0.weight', '1.weight']
    """

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self._names: list[str] = []
        self.extend(modules)

    def _put(self, name: str, layer: Any) -> None:
        if isinstance(layer, type):
            refuse(f"{layer.__name__} is a class; make a layer of it, as in {layer.__name__}()")
        if not callable(layer):
            advice = "; put a * before it" if isinstance(layer, Iterable) else ""
            refuse(f"a layer is a module or a function, not a {type(layer).__name__}{advice}")
        setattr(self, name, layer if isinstance(layer, Module) else _Function(layer))

    def append(self, layer: Any) -> Self:
        """Add a layer or a function at the end."""
        name = next(x for x in map(str, itertools.count(len(self))) if x not in vars(self))
        self._put(name, layer)
        self._names.append(name)
        return self

    def extend(self, layers: Iterable[Any]) -> Self:
        """Add each of these at the end."""
        for layer in list(layers):
            self.append(layer)
        return self

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        """A slice shares its layers with the whole, under the same names."""
        if isinstance(index, slice):
            part = Sequential() if isinstance(self, Sequential) else ModuleList()
            part._names = self._names[index]
            vars(part).update({name: vars(self)[name] for name in part._names})
            return part
        layer = vars(self)[self._names[index]]
        return layer.function if isinstance(layer, _Function) else layer

    def __setitem__(self, index: int, layer: Any) -> None:
        self._put(self._names[operator.index(index)], layer)


class Sequential(ModuleList):
    """Layers and plain functions, each applied to the last one's result. Empty, it is the identity.

    One dict, in place of the layers, gives them names.

    >>> model = gorg.nn.Sequential(gorg.nn.Linear(784, 64), gorg.nn.relu, gorg.nn.Linear(64, 10))
    >>> [y.type for y in model.forward_all(gorg.input("x", "f32[n, 784]"))]
    [f32[n, 64], f32[n, 64], f32[n, 10]]
    """

    def __init__(self, *layers: Any) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else None
        super().__init__(layers if named is None else ())
        for name, layer in (named or {}).items():
            if not isinstance(name, str) or not name or "." in name or hasattr(self, name):
                refuse(f"{name!r} cannot be the name of a layer", BadValueError)
            self._put(name, layer)
            self._names.append(name)

    def forward(self, x: Any) -> Any:
        for name in self._names:
            x = vars(self)[name](x)
        return x

    def forward_all(self, x: Any, n: int | None = None, train: bool | None = None) -> list[Any]:
        """The output of each of the first `n` layers, or of all. Each gets the last one's."""
        if n is not None and settings.count("n", n, 0) > len(self):
            refuse(f"n is {n}, and there are only {len(self)} layers", BadValueError)
        outputs = []
        with context.within(train=context.mode(train)):
            for name in self._names[:n]:
                x = vars(self)[name](x)
                outputs.append(x)
        return outputs
