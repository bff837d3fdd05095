"""Sorting the arguments of a jitted function into the static ones, and leaves that are traced."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.frontend import conformance, tracing
from gorg.frontend.declared import Arguments, Declared
from gorg.graph.node import Variable, refuse
from gorg.graph.op import identity_of
from gorg.ops.numbers import is_beyond_i64

Place = int | str
"""Where an argument is given: its position, or its keyword."""


@attrs.frozen
class Call:
    """One call's arguments, with what is static folded into `function` and `key`."""

    function: Callable[..., Any]
    """Takes a node for each leaf, or with a signature, a nest of them for each parameter."""
    key: Hashable
    leaves: list[Any]
    names: Callable[[], list[str]]
    statics: Collection[Any]
    declared: Arguments | None = None
    frozen: dict[Variable, bool | None] | None = None
    """Where its trace notes which variables it found frozen."""


class Parameters:
    def __init__(
        self,
        function: Callable[..., Any],
        static_numbers: Iterable[int],
        static_names: Iterable[str],
        declared: Declared | None,
    ) -> None:
        self._function = function
        self._declared = declared
        self._name = tracing.name_of(function)
        self._python = tracing.python_signature(function)
        self._positional = [p.name for p in tracing.positional_parameters(function)]
        self._static = self._places(static_numbers, static_names)
        self._checked: set[Hashable] = set()
        if declared is not None:
            self._check_at_once(declared)

    def _places(self, numbers: Iterable[int], names: Iterable[str]) -> set[Place]:
        """The static parameters, each by its position and by its name."""
        every = self._python.parameters
        count = len(self._positional)
        kinds = {parameter.kind for parameter in every.values()}
        places: set[Place] = set()
        for number in numbers:
            is_open = inspect.Parameter.VAR_POSITIONAL in kinds
            if not (number >= 0 if is_open else -count <= number < count):
                refuse(f"static_argnums has {number!r}, but {self._name} takes {self._python}")
            places.add(number + count if number < 0 else number)
        for name in names:
            if name not in every and inspect.Parameter.VAR_KEYWORD not in kinds:
                refuse(f"static_argnames has {name!r}, but {self._name} takes {self._python}")
            places.add(name)
        return places.union(*(pair for pair in enumerate(self._positional) if places & {*pair}))

    def _typed(self, declared: Declared, statics: Iterable[Place]) -> list[Place]:
        """The parameters that a signature's types are for: the first that are not static."""
        count = len(declared.scheme.parameters)
        taken = {*statics, *self._static}
        places: list[Place] = [*range(len(self._positional))]
        for parameter in self._python.parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                places += range(len(places), len(places) + count + len(taken))
            elif parameter.kind is parameter.KEYWORD_ONLY:
                places.append(parameter.name)
        places = [place for place in places if place not in taken]
        chosen = sorted(places, key=lambda place: self._label(place) not in self._required)[:count]
        return [place for place in places if place in chosen]

    @functools.cached_property
    def _required(self) -> list[str]:
        return [
            name
            for name, p in self._python.parameters.items()
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]

    def _label(self, place: Place) -> str:
        if isinstance(place, str):
            return place
        return self._positional[place] if place < len(self._positional) else f"argument {place + 1}"

    def _check_at_once(self, declared: Declared) -> None:
        """Unless a static argument has no default. Then the body is checked for each value."""
        places = self._typed(declared, ())
        count = len(declared.scheme.parameters)
        untyped = [name for name in self._required if name not in map(self._label, places)]
        if len(places) < count:
            declared.fail(f"the signature has {count} arguments, and the function {self._python}")
        missing = [name for name in untyped if name not in self._static]
        if missing:
            advice = f"give it one, or pass static_argnames={missing[0]!r}"
            declared.fail(f"the signature has no type for {missing[0]}", advice=[advice])
        if not untyped:
            conformance.check(declared, self._closed({}, places), [*map(self._label, places)])
            self._checked.add(())

    def _closed(self, statics: Mapping[Place, Any], places: Sequence[Place]) -> Callable[..., Any]:
        """The function of the arguments at `places` alone."""

        def function(*dynamic: Any) -> Any:
            every = {**statics, **dict(zip(places, dynamic, strict=True))}
            positional: list[Any] = []
            while len(positional) in every:
                positional.append(every.pop(len(positional)))
            keywords = {self._label(k): x for k, x in every.items()}
            with tracing.noting_slips(self._function, positional, keywords):
                return self._function(*positional, **keywords)

        return function

    def split(
        self, args: Sequence[Any], keywords: Mapping[str, Any], exact: tuple[type, ...] = ()
    ) -> Call:
        """Text is passed to the function as it is, and so are Python's numbers of `exact` types."""
        given: dict[Place, Any] = dict(enumerate(args))
        for name in sorted(keywords):
            place: Place = self._positional.index(name) if name in self._positional else name
            if place in given:
                refuse(f"{self._name} got the argument {name} twice")
            given[place] = keywords[name]
        if keywords:  # The same call, however it is written.
            given = dict(sorted(given.items(), key=lambda x: (isinstance(x[0], str), x[0])))
        if self._declared:
            return self._split_declared(self._declared, given)
        statics = {place: value for place, value in given.items() if place in self._static}
        places = [place for place in given if place not in statics]
        leaves, structure = tree.flatten(tuple(given[place] for place in places))
        kept = {k: leaf for k, leaf in enumerate(leaves) if _is_kept(leaf, exact)}

        def function(*nodes: Any) -> Any:
            remaining = iter(nodes)
            every = (kept[k] if k in kept else next(remaining) for k in range(len(leaves)))
            return self._closed(statics, places)(*structure.fill(every))

        def names() -> list[str]:
            pairs = zip(map(self._label, places), structure.children, strict=True)
            every = [name for label, part in pairs for name in part.names(label)]
            return [name for k, name in enumerate(every) if k not in kept]

        arrays = [leaf for k, leaf in enumerate(leaves) if k not in kept]
        key = (self._key(statics), *places, structure, _exactly(tuple(kept.items())))
        return Call(function, key, arrays, names, statics.values())

    def _split_declared(self, declared: Declared, given: Mapping[Place, Any]) -> Call:
        statics = {k: x for k, x in given.items() if k in self._static or isinstance(x, str)}
        places = self._typed(declared, statics)
        statics |= {k: x for k, x in given.items() if x is None and k not in places}
        labels = [*map(self._label, places)]
        is_complete = len(places) == len(declared.scheme.parameters)
        if not is_complete or {*places} != given.keys() - statics.keys():
            found = ", ".join(self._label(place) for place in given if place not in statics)
            wanted = ", ".join(map(self._label, self._typed(declared, ())))
            declared.fail(f"the arrays that it takes are ({wanted}), and it was given ({found})")
        function = self._closed(statics, places)
        key = self._key(statics)
        if key not in self._checked:
            conformance.check(declared, function, labels)
            self._checked.add(key)
        arguments = declared.split([given[place] for place in places], labels)
        whole = (key, arguments.structure)
        names = arguments.names
        return Call(function, whole, arguments.leaves, lambda: names, statics.values(), arguments)

    def _key(self, statics: Mapping[Place, Any]) -> Hashable:
        for place, value in statics.items():
            try:
                hash(value)
            except TypeError as error:
                refuse(f"{self._name}'s static argument {self._label(place)} has an {error}")
        return tuple((place, _exactly(value)) for place, value in statics.items())


def _is_kept(leaf: object, exact: tuple[type, ...]) -> bool:
    return isinstance(leaf, str) or type(leaf) in exact or is_beyond_i64(leaf)


def _exactly(value: Any) -> Hashable:
    """Values that are equal, as 1 and 1.0 or 0.0 and -0.0 are, may still build different graphs."""
    kind: Any = type(value)
    if isinstance(value, tuple):
        return kind, *map(_exactly, value)
    if isinstance(value, float | complex | np.inexact):
        return identity_of(value)
    return kind, value
