"""Sorting the arguments of a jitted function into the static ones, and leaves that are traced."""

from __future__ import annotations

import array
import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.frontend import conformance, tracing
from gorg.frontend.declared import Arguments, Declared
from gorg.frontend.numpy import labelled
from gorg.frontend.python import tracing as python
from gorg.frontend.python.plans import Argument, Plan
from gorg.frontend.python.session import current
from gorg.frontend.python.world import guards, locations
from gorg.graph import hooks, values
from gorg.graph.node import Node, refuse
from gorg.graph.op import identity_of
from gorg.graph.symbolic import SymbolicSize
from gorg.ops.numbers import is_beyond_i64
from gorg.tree import containers
from gorg.types import dtypes

NUMBERS = bool, int, float, complex
_DATA = Node, SymbolicSize, np.generic, array.array, bytearray

Place = int | str
"""Where an argument is given: its position, or its keyword."""
Path = tuple[Place, tuple[int, ...]]
"""An argument, and the positions that lead to a part of it."""


@attrs.frozen
class Call:
    """One call's arguments, with what is static folded into `function` and `key`."""

    function: Callable[..., Any]
    """Takes a node for each leaf, or with a signature, a nest of them for each parameter."""
    key: Hashable
    leaves: list[Any]
    names: Callable[[], list[str]]
    statics: Collection[Any]
    roots: Mapping[Place, Any]
    """The arguments themselves, from which guards start."""
    declared: Arguments | None = None
    histories: Sequence[list[Any]] = ()
    exact: tuple[int, ...] = ()
    """The leaves that the function gets as they are, though its graph has an input for each."""
    sizes: tuple[int, ...] = ()
    """Those that it gets as the length of a further input."""
    resized: tuple[tuple[Hashable, np.ndarray], ...] = ()
    """The paths of `Plan.resized`, and the arrays there now. Their inputs come after those."""

    def is_number(self, leaf: Any) -> bool:
        return type(leaf) in NUMBERS and not self.declared

    def planned(self, plan: Plan) -> Call:
        call = self._with_numbers(plan)
        if not plan.resized:
            return call
        found = ((path, find(self.roots, self.leaves)) for path, find in plan.resized.items())
        resized = tuple(x for x in found if type(x[1]) is np.ndarray and x[1].dtype in dtypes.INFO)
        return attrs.evolve(call, key=(call.key, *(x[0] for x in resized)), resized=resized)

    def _with_numbers(self, plan: Plan) -> Call:
        if not plan.exact and not plan.sized:
            return self
        leaves = self.leaves
        own = [Argument(k, type(leaf)) for k, leaf in enumerate(leaves) if self.is_number(leaf)]
        sizes = [x.position for x in own if x in plan.sized and x not in plan.exact]
        exact = [x.position for x in own if x in plan.exact]
        exact += (k for k in sizes if leaves[k] < 0)
        sizes = [k for k in sizes if leaves[k] >= 0]
        if not exact and not sizes:
            return self
        key = self.key, *sizes, tuple((k, _exactly(leaves[k])) for k in exact)
        return attrs.evolve(self, key=key, exact=tuple(exact), sizes=tuple(sizes))


def sized(count: int) -> np.ndarray:
    """What passes an int as a size."""
    return np.empty((count, 0), bool)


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
        self._appended: dict[Path, tuple[int, int]] = {}
        """Where a call had a list that the function appended to, with its id and its length."""
        self._histories: set[Path] = set()
        """Those that a later call had again, grown. Such a list is passed as it is."""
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

    def _closed(
        self,
        statics: Mapping[Place, Any],
        places: Sequence[Place],
        roots: Mapping[Place, Any] | None = None,
    ) -> Callable[..., Any]:
        """The function of the arguments at `places` alone."""

        def function(*dynamic: Any) -> Any:
            every = {**statics, **dict(zip(places, dynamic, strict=True))}
            if roots is not None:
                _admit(every, roots, statics)
            positional: list[Any] = []
            while len(positional) in every:
                positional.append(every.pop(len(positional)))
            keywords = {self._label(k): x for k, x in every.items()}
            with tracing.noting_slips(self._function, positional, keywords):
                apply = python.apply if self._declared else hooks.calls.call
                return apply(self._function, *positional, **keywords)

        return function

    def by_place(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[Place, Any]:
        given: dict[Place, Any] = dict(enumerate(args))
        for name in keywords:
            place: Place = self._positional.index(name) if name in self._positional else name
            if place in given:
                refuse(f"{self._name} got the argument {name} twice")
            given[place] = keywords[name]
        if keywords:  # The same call, however it is written.
            given = dict(sorted(given.items(), key=lambda x: self._rank(x[0])))
        return given

    def _rank(self, place: Place) -> tuple[int, Place]:
        """Those for `**keywords` keep their order."""
        if isinstance(place, int):
            return 0, place
        return (1, place) if place in self._python.parameters else (2, 0)

    def split(
        self, args: Sequence[Any], keywords: Mapping[str, Any], exact: tuple[type, ...] = ()
    ) -> Call:
        """What is no data is passed as it is, and so are Python's numbers of `exact` types."""
        given = self.by_place(args, keywords)
        if self._declared:
            return self._split_declared(self._declared, given)
        statics = {place: value for place, value in given.items() if place in self._static}
        places = [place for place in given if place not in statics]
        whole = self._histories_in(given)
        leaves, structure = tree.flatten(tuple(given[place] for place in places), whole)
        kept = {k: x for k, x in enumerate(leaves) if id(x) in whole or _is_kept(x, exact)}
        forms = labelled.take_off(leaves, kept)

        def function(*nodes: Any) -> Any:
            remaining = iter(nodes)
            every = (kept[k] if k in kept else next(remaining) for k in range(len(leaves)))
            marked = (labelled.marked(x, forms.get(k)) for k, x in enumerate(every))
            return self._closed(statics, places, given)(*structure.fill(marked))

        def names() -> list[str]:
            pairs = zip(map(self._label, places), structure.children, strict=True)
            every = [name for label, part in pairs for name in part.names(label)]
            return [name for k, name in enumerate(every) if k not in kept]

        arrays = [leaf for k, leaf in enumerate(leaves) if k not in kept]
        # Guards look after the objects.
        known = [(k, _exactly(x) if guards.is_atom(x) else type(x)) for k, x in kept.items()]
        key = (self._key(statics), *places, structure, *known, *forms.items())
        histories = [x for x in kept.values() if id(x) in whole]
        return Call(function, key, arrays, names, statics.values(), given, histories=histories)

    def note_appends(self, paths: Iterable[Path], given: Mapping[Place, Any]) -> None:
        for path in paths:
            items = _list_at(given, path)
            self._appended[path] = id(items), len(items or ())

    def _histories_in(self, given: Mapping[Place, Any]) -> set[int]:
        found = set()
        for path, (identity, length) in list(self._appended.items()):
            items = _list_at(given, path)
            if items is not None and id(items) == identity and len(items) > length:
                self._histories.add(path)
            if items is not None and path in self._histories:
                found.add(id(items))
        return found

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
        function = self._closed(statics, places, given)
        return Call(
            function, whole, arguments.leaves, lambda: names, statics.values(), given, arguments
        )

    def _key(self, statics: Mapping[Place, Any]) -> Hashable:
        for place, value in statics.items():
            try:
                hash(value)
            except TypeError as error:
                refuse(f"{self._name}'s static argument {self._label(place)} has an {error}")
        return tuple((place, _exactly(value)) for place, value in statics.items())


def _is_kept(leaf: object, exact: tuple[type, ...]) -> bool:
    if type(leaf) is np.ndarray:
        return False
    if isinstance(leaf, str) or type(leaf) in exact or is_beyond_i64(leaf):
        return True
    is_data = isinstance(leaf, _DATA) or values.is_literal(leaf) or values.is_data(leaf)
    return not is_data


def _part(nest: Any, path: Sequence[int]) -> Any:
    for position in path:
        nest = tree.split(nest)[1][position]  # type: ignore[index]
    return nest


def _list_at(given: Mapping[Place, Any], path: Path) -> list[Any] | None:
    try:
        found = _part(given[path[0]], path[1])
    except (LookupError, TypeError):  # This call is nested in another way.
        return None
    return found if type(found) is list else None


def _admit(
    passed: Mapping[Place, Any], roots: Mapping[Place, Any], statics: Collection[Place]
) -> None:
    """Tell a trace of jit's where a call has the objects that the function is about to get."""
    session = current()
    if session.roots is not roots:
        return
    outside = session.outside
    name = outside.guards.name

    def visit(value: Any, place: Place, path: tuple[int, ...]) -> None:
        if guards.is_atom(value) or isinstance(value, Node | SymbolicSize | labelled.Labelled):
            return
        root = f"roots[{name(place)}]"
        expression = f"{name(_part)}({root}, {name(path)})" if path else root
        real = _part(roots[place], path)
        slot = outside.guards.given(expression, real, (place, path))
        opened = None if place in statics or value is real else containers.opened(value)
        if opened is None:
            outside.admit(slot, is_exact=True)
            return
        if not isinstance(value, tuple):
            outside.stand_for(value, slot)
        if isinstance(real, dict) and any(type(key) in NUMBERS for key in real):  # 1 is not True.
            outside.guards.check("same_items({}, {})", slot, list(real))
        for key, _ in opened[2]:
            found = locations.stored(real, key)
            if not guards.is_atom(found) and not isinstance(value, dict):
                object.__setattr__(value, key, found)
                outside.admit(
                    outside.guards.child(slot, locations.Attribute.formula, key, found), True
                )
        for position, part in enumerate(opened[1]):
            visit(part, place, (*path, position))

    for place, value in passed.items():
        visit(value, place, ())


def _exactly(value: Any) -> Hashable:
    """Values that are equal, as 1 and 1.0 or 0.0 and -0.0 are, may still build different graphs."""
    kind: Any = type(value)
    if isinstance(value, tuple):
        return kind, *map(_exactly, value)
    if isinstance(value, float | complex | np.inexact):
        return identity_of(value)
    return kind, value
