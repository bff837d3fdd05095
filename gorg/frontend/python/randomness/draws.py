"""Random draws in a traced function, which each call makes afresh from the generator's own stream.

This finds the calls that are draws. `distributions.py` builds them, and `generators.py` runs them.
"""

from __future__ import annotations

import random
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.frontend.python.randomness.distributions import OF_NUMPY, OF_PYTHON
from gorg.frontend.python.randomness.generators import Source, handle_of, kind_of, made, with_values
from gorg.graph import scope
from gorg.graph.node import Node, refuse

__all__ = ["Made", "drawn", "handle_of", "is_generator"]

Handle: TypeAlias = Callable[[Any], Node]
"""For a generator from outside the function, a scalar that holds its `handle_of` at each call."""

_SETTERS = ("seed", "set_state", "setstate")
_ADVICE = {
    "shuffle": "it changes its argument; write x[...] = rng.permutation(x), which draws the same",
}


def is_generator(value: object) -> bool:
    """Whether it is a real one, of NumPy or of the `random` module, or a bit generator."""
    return kind_of(value) is not None


def drawn(function: Any, args: Sequence[Any], keywords: Mapping[str, Any], handle: Handle) -> Any:
    """What stands for the result of this call, or NotImplemented if it is no draw.

    Seeding counts as one, and so does making a generator. No generator is advanced here.
    """
    if type(function) is _Method:
        return function(*args, **keywords)
    owner = getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        kind = kind_of(owner)
        if kind is None or not _is_method(kind, function):
            return NotImplemented
        return _call(_source(owner, handle), function.__name__, args, keywords)
    if function is random.Random:
        return _new(random.Random, function, args, keywords, handle)
    if "numpy.random" not in sys.modules:
        return NotImplemented
    return _of_numpy(function, args, keywords, handle)


def _is_method(kind: type, function: Any) -> bool:
    """Whether it is a public one of the class itself, and not a subclass's."""
    name = getattr(function, "__name__", "_")
    own = getattr(kind, name, None)
    if name.startswith("_") or own is None:
        return False
    return isinstance(function, types.BuiltinMethodType) or getattr(function, "__func__", 0) is own


def _of_numpy(
    function: Any, args: Sequence[Any], keywords: Mapping[str, Any], handle: Handle
) -> Any:
    """For its functions and classes, as against its bound methods."""
    module = np.random
    if function is module.default_rng or function is module.Generator:
        given = [*args, *keywords.values()]
        if function is module.default_rng and given and isinstance(given[0], module.Generator):
            return given[0]
        return _new(module.Generator, function, args, keywords, handle)
    if function is module.RandomState:
        return _new(function, function, args, keywords, handle)
    if isinstance(function, type):
        is_bits = issubclass(function, module.BitGenerator)
        if is_bits and function.__module__.startswith("numpy."):
            return _new(module.BitGenerator, function, args, keywords, handle)
    elif function is module.seed:  # Unlike the method, it seeds any class of bit generator.
        return _set(lambda _, *a, **k: module.seed(*a, **k), None, args, keywords)
    elif function is module.sample or function is module.ranf:
        return drawn(module.random_sample, args, keywords, handle)
    elif args and (isinstance(args[0], Made) or is_generator(args[0])):
        kind = args[0]._source.kind if isinstance(args[0], Made) else kind_of(args[0])
        name = getattr(function, "__name__", "_")
        if not name.startswith("_") and getattr(kind, name, None) is function:
            return _call(_source(args[0], handle), name, args[1:], keywords)
    return NotImplemented


def _source(generator: Any, handle: Handle) -> Source:
    if isinstance(generator, Made):
        return generator._here()
    kind = kind_of(generator)
    assert kind is not None
    module: Any = random if kind is random.Random else np.random
    if generator is module.random.__self__:  # The module's own lives for good.
        return Source(kind, fixed=generator)
    return Source(kind, handle(generator))


def _call(source: Source, name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if name in _SETTERS:
        return _set(getattr(source.kind, name), source, args, keywords)
    rule = (OF_PYTHON if source.kind is random.Random else OF_NUMPY).get(name)
    if rule is None:
        advice = _ADVICE.get(name, "call it outside the function, and pass in what it gives")
        if source.kind is random.Random and name == "shuffle":
            advice = "it changes its argument; use the permutation of a NumPy generator"
        refuse(f"{source.kind.__name__}.{name} cannot be part of a graph: {advice}")
    return rule(source, *args, **keywords)


def _set(method: Any, source: Source | None, args: Sequence[Any], keywords: Any) -> None:
    with_values(
        lambda generator, args, keywords: method(generator, *args, **keywords),
        (source, tuple(args), dict(keywords)),
        [],
        "the seeding of a generator",
    )


def _new(
    kind: type, maker: Any, args: Sequence[Any], keywords: Mapping[str, Any], handle: Handle
) -> Made:
    def passed(value: Any) -> Any:
        return _source(value, handle) if isinstance(value, Made) or is_generator(value) else value

    named = {key: passed(value) for key, value in keywords.items()}
    return Made(made(kind, maker, [*map(passed, args)], named))


class Made:
    """Stands for a generator that the traced function makes. It is good only in that trace."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._positions = scope.innermost().positions
        """Those of the loops that it was made in."""

    def _here(self) -> Source:
        present = scope.innermost().positions
        if not set(present).issuperset(self._positions):
            refuse("a generator that is made in a loop cannot be used after it; make it before")
        return self._source

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on."""
        return self._source.kind

    def __getattr__(self, name: str) -> _Method:
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(getattr(self._source.kind, name)):
            refuse(f"{self} has no {name} while the graph is being built; make it outside")
        return _Method(self, name)

    def __repr__(self) -> str:
        return f"<{self._source.kind.__name__} that each call makes>"


@attrs.frozen
class _Method:
    generator: Made
    name: str

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return _call(self.generator._here(), self.name, args, keywords)
