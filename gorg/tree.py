"""Nests: tuples, lists, dicts, named tuples, dataclasses and attrs instances of leaves."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from gorg.errors import Origin, TypeCheckError

__all__ = ["leaves", "map", "ravel"]

_MAX_DEPTH = 50  # As for brackets in a type string.


@attrs.frozen
class Structure:
    """A nest with its leaves taken out. `kind` is None at a leaf."""

    kind: type | None
    keys: tuple[Hashable, ...] = ()
    children: tuple[Structure, ...] = ()
    default_factory: Callable[[], Any] | None = attrs.field(default=None, eq=False)

    def fill(self, values: Iterable[Any]) -> Any:
        """The nest of this structure whose leaves are `values`."""
        return self._fill(iter(values))

    def _fill(self, values: Iterator[Any]) -> Any:
        kind = self.kind
        if kind is None:
            return next(values)
        if kind is type(None):
            return None
        children = [child._fill(values) for child in self.children]
        if issubclass(kind, defaultdict):
            return kind(self.default_factory, zip(self.keys, children, strict=True))
        if issubclass(kind, dict):
            return kind(zip(self.keys, children, strict=True))
        if issubclass(kind, tuple | list):
            return kind(*children) if self.keys else kind(children)
        # Constructors are bypassed: they may validate or convert, and expect arrays, not nodes.
        instance: Any = object.__new__(kind)
        for key, child in zip(self.keys, children, strict=True):
            object.__setattr__(instance, str(key), child)
        return instance

    def leaves_of(self, nest: Any, path: str = "") -> list[Any]:
        """What `nest` holds where this structure has leaves. Dicts are matched by key."""
        if self.kind is None:
            return [nest]
        keys, children = split(nest) or ((), [])
        same_keys = set(keys) == set(self.keys) and len(children) == len(self.children)
        kind: type = type(nest)
        if kind is not self.kind or not same_keys:
            raise TypeCheckError(
                f"nests differ{path and ' at '}{path}: expected {self}, found {flatten(nest)[1]}"
                f"   {Origin.here()}"
            )
        if keys != self.keys:
            children = [nest[key] for key in self.keys]
        found = []
        places = self.keys or range(len(children))
        for key, part, child in zip(places, self.children, children, strict=True):
            if part.kind is None:
                found.append(child)
            else:
                is_field = self.keys and not issubclass(kind, dict)
                found += part.leaves_of(child, f"{path}.{key}" if is_field else f"{path}[{key!r}]")
        return found

    def names(self, name: str) -> list[str]:
        """How code that calls the nest `name` would spell each of its leaves."""
        if self.kind is None:
            return [name]
        keys = self.keys or range(len(self.children))
        has_fields = self.keys and not issubclass(self.kind, dict)
        names = (f"{name}.{key}" if has_fields else f"{name}[{key!r}]" for key in keys)
        return [
            x for own, child in zip(names, self.children, strict=True) for x in child.names(own)
        ]

    def __str__(self) -> str:
        if self.kind is None or self.kind is type(None):
            return "None" if self.kind else "*"
        labels = [f"{key}=" for key in self.keys] or [""] * len(self.children)
        parts = (f"{label}{child}" for label, child in zip(labels, self.children, strict=True))
        return f"{self.kind.__name__}({', '.join(parts)})"


LEAF = Structure(None)


class Opaque:
    """Marks a class whose instances are leaves, although it is written with attrs."""

    __slots__ = ()


def split(nest: Any) -> tuple[tuple[Hashable, ...], list[Any]] | None:
    """The keys and children of a container, or None for a leaf."""
    if nest is None:
        return (), []
    if isinstance(nest, dict):
        return tuple(nest), list(nest.values())
    if isinstance(nest, tuple | list):
        return getattr(nest, "_fields", ()), list(nest)
    if isinstance(nest, Opaque):
        return None
    if dataclasses.is_dataclass(type(nest)):
        names = tuple(field.name for field in dataclasses.fields(nest))
    elif attrs.has(type(nest)):
        names = tuple(field.name for field in attrs.fields(type(nest)))
    else:
        return None
    return names, [getattr(nest, name) for name in names]


def flatten(nest: Any) -> tuple[list[Any], Structure]:
    """The leaves of `nest`, and the structure that puts them back."""
    found: list[Any] = []

    def visit(part: Any, depth: int) -> Structure:
        if (opened := split(part)) is None:
            found.append(part)
            return LEAF
        if depth == _MAX_DEPTH:
            raise TypeCheckError(
                f"a {type(nest).__name__} is nested over {_MAX_DEPTH} deep, or contains itself"
                f"   {Origin.here()}"
            )
        children = tuple(visit(child, depth + 1) for child in opened[1])
        factory = part.default_factory if isinstance(part, defaultdict) else None
        return Structure(type(part), opened[0], children, factory)

    return found, visit(nest, 0)


def leaves(nest: Any) -> list[Any]:
    """The leaves of a nest, in order. `None` has no leaves.

    >>> gorg.tree.leaves({"w": 1, "rest": (2, None, [3])})
    [1, 2, 3]
    """
    return flatten(nest)[0]


def map(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Apply `function` to the corresponding leaves of nests that have one structure.

    >>> gorg.tree.map(lambda a, b: a + b, {"x": 1, "y": 2}, {"y": 20, "x": 10})
    {'x': 11, 'y': 22}
    """
    first, structure = flatten(nest)
    columns = [structure.leaves_of(other) for other in others]
    return structure.fill([function(*row) for row in zip(first, *columns, strict=True)])


def to_numpy(leaf: Any) -> np.ndarray:
    """`np.asarray`, which also takes what has DLPack and nothing else."""
    is_packed = hasattr(leaf, "__dlpack__") and not hasattr(leaf, "__array__")
    return np.from_dlpack(leaf) if is_packed else np.asarray(leaf)


def ravel(nest: Any) -> tuple[np.ndarray, Callable[[Any], Any]]:
    """A nest of arrays as one vector, and the function that turns such a vector back.

    The way back gives each leaf its dtype again. It also takes a node, so it can be jitted.

    >>> vector, unravel = gorg.tree.ravel({"a": np.zeros(2), "b": 1.0})
    >>> unravel(vector + 1)
    {'a': array([1., 1.]), 'b': np.float64(2.0)}
    """
    values, structure = flatten(nest)
    # As SciPy would have it, a Python int is a starting value for a float, and not an integer.
    arrays = [to_numpy(float(value) if type(value) is int else value) for value in values]
    for array in arrays:
        if array.dtype.kind not in "biuf":
            raise TypeCheckError(
                f"ravel: the leaves must be arrays of numbers, not of {array.dtype}"
            )
    vector = np.concatenate([array.ravel() for array in arrays]) if arrays else np.zeros(0)
    ends = list(itertools.accumulate((array.size for array in arrays), initial=0))
    layout = [(array.shape, array.dtype) for array in arrays]

    def unravel(flat: Any) -> Any:
        flat = flat if hasattr(flat, "astype") else np.asarray(flat)
        if flat.shape != (ends[-1],):
            raise TypeCheckError(f"unravel: expected shape ({ends[-1]},), found {flat.shape}")
        pieces = zip(itertools.pairwise(ends), layout, strict=True)
        return structure.fill(
            flat[start:stop].reshape(shape).astype(dtype)[()]
            for (start, stop), (shape, dtype) in pieces
        )

    return vector, unravel
