"""Flattening a nest into its leaves and its structure, and filling that structure again."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

import attrs

from gorg.errors import TypeCheckError
from gorg.support.origins import Origin
from gorg.tree import containers

_MAX_DEPTH = 50  # As for brackets in a type string.


@attrs.frozen
class Fixed:
    """A value that is no leaf but a part of the structure, which `fill` gives back as it is."""

    value: Any


@attrs.frozen
class Structure:
    """A nest with its leaves taken out. `kind` is None at a leaf."""

    kind: type | None
    keys: tuple[Hashable, ...] = ()
    children: tuple[Structure, ...] = ()
    statics: containers.Statics = ()

    def fill(self, values: Iterable[Any]) -> Any:
        """The nest of this structure whose leaves are `values`."""
        remaining = iter(values)
        kind = self.kind
        if kind is None:
            return next(remaining)
        if kind is type(None):
            return None
        if kind is Fixed:
            return self.statics[0][1].value
        children = [child.fill(remaining) for child in self.children]
        return containers.rebuilt(kind, self.keys, children, self.statics)

    def leaves_of(self, nest: Any, path: str = "", *, statics: bool = True) -> list[Any]:
        """What `nest` holds where this structure has leaves. Dicts are matched by key.

        Its static attributes must be the same too, unless `statics` is false.
        """
        if self.kind is None:
            return [nest]
        keys, children, own = containers.opened(nest) or ((), [], ())
        same_keys = set(keys) == set(self.keys) and len(children) == len(self.children)
        same_statics = own == self.statics or not statics
        if containers.kind_of(nest) is not self.kind or not same_keys or not same_statics:
            where = f" at {path}" if path else ""
            raise TypeCheckError(
                f"nests differ{where}: expected {self}, found {flatten(nest)[1]}   {Origin.here()}"
            )
        if keys != self.keys:
            by_key = dict(zip(keys, children, strict=True))
            children = [by_key[key] for key in self.keys]
        found = []
        places = self.keys or range(len(children))
        for key, part, child in zip(places, self.children, children, strict=True):
            if part.kind is None:
                found.append(child)
            else:
                found += part.leaves_of(child, self._child_path(path, key), statics=statics)
        return found

    def names(self, name: str) -> list[str]:
        """How code that calls the nest `name` would write each of its leaves."""
        if self.kind is None:
            return [name]
        pairs = zip(self.keys or range(len(self.children)), self.children, strict=True)
        return [x for key, child in pairs for x in child.names(self._child_path(name, key))]

    def _child_path(self, name: str, key: Hashable) -> str:
        is_field = isinstance(key, str) and not issubclass(self.kind or object, dict)
        is_dotted = is_field or isinstance(key, containers.Attribute)
        return f"{name}.{key}" if is_dotted else f"{name}[{key!r}]"

    def __str__(self) -> str:
        if self.kind is None:
            return "*"
        if self.kind is type(None):
            return "None"
        labels = [f"{key}=" for key in self.keys] or [""] * len(self.children)
        parts = [f"{label}{child}" for label, child in zip(labels, self.children, strict=True)]
        parts += (f"{name}={reprlib.repr(static.value)}" for name, static in self.statics)
        return f"{self.kind.__name__}({', '.join(parts)})"


LEAF = Structure(None)


def split(nest: Any) -> tuple[tuple[Hashable, ...], list[Any]] | None:
    """The keys and children of a container, or None for a leaf."""
    opened = containers.opened(nest)
    return opened and opened[:2]


def shallow(nest: Any) -> Structure:
    """The structure of a container, with each of its children taken for a leaf."""
    keys, children, statics = containers.opened(nest) or ((), [], ())
    return Structure(containers.kind_of(nest), keys, (LEAF,) * len(children), statics)


def flatten(nest: Any, whole: Container[int] = ()) -> tuple[list[Any], Structure]:
    """The leaves of `nest`, and the structure that puts them back.

    A container whose id is in `whole` counts as a leaf.
    """
    found: list[Any] = []

    def visit(part: Any, depth: int) -> Structure:
        if type(part) is Fixed:
            return Structure(Fixed, statics=(("value", containers.Static.of(part.value)),))
        opened = None if id(part) in whole else containers.opened(part)
        if opened is None:
            found.append(part)
            return LEAF
        if depth == _MAX_DEPTH:
            raise TypeCheckError(
                f"a {type(nest).__name__} is nested over {_MAX_DEPTH} deep, or contains itself"
                f"   {Origin.here()}"
            )
        keys, children, statics = opened
        parts = tuple(visit(child, depth + 1) for child in children)
        return Structure(containers.kind_of(part), keys, parts, statics)

    structure = visit(nest, 0)
    return found, structure


def leaves(nest: Any) -> list[Any]:
    """The leaves of a nest, in order. `None` has no leaves.

    A dict's order is that of insertion.

    >>> gorg.tree.leaves({"w": 1, "rest": (2, None, [3])})
    [1, 2, 3]
    """
    return flatten(nest)[0]


def map(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Apply `function` to the corresponding leaves of nests that have one structure.

    Dicts are matched by key. A container's static attributes are carried over as they are, even
    those that `__post_init__` computed from its fields.

    >>> gorg.tree.map(lambda a, b: a + b, {"x": 1, "y": 2}, {"y": 20, "x": 10})
    {'x': 11, 'y': 22}
    """
    first, structure = flatten(nest)
    columns = [structure.leaves_of(other, statics=False) for other in others]
    return structure.fill([function(*row) for row in zip(first, *columns, strict=True)])
