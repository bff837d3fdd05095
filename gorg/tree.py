"""Nests: tuples, lists, dicts, named tuples, dataclasses and attrs instances of leaves."""

from __future__ import annotations

import itertools
import reprlib
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from gorg import containers, derived
from gorg.containers import Opaque as Opaque
from gorg.errors import Origin, TypeCheckError

__all__ = ["leaves", "map", "ravel"]

_MAX_DEPTH = 50  # As for brackets in a type string.

MASKED = "has masked elements, which would be read; use .filled(value)"


@attrs.frozen
class Structure:
    """A nest with its leaves taken out. `kind` is None at a leaf."""

    kind: type | None
    keys: tuple[Hashable, ...] = ()
    children: tuple[Structure, ...] = ()
    statics: containers.Statics = ()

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
            raise TypeCheckError(
                f"nests differ{path and ' at '}{path}: expected {self}, found {flatten(nest)[1]}"
                f"   {Origin.here()}"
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
                found += part.leaves_of(child, self._spelt(path, key), statics=statics)
        return found

    def names(self, name: str) -> list[str]:
        """How code that calls the nest `name` would spell each of its leaves."""
        if self.kind is None:
            return [name]
        pairs = zip(self.keys or range(len(self.children)), self.children, strict=True)
        return [x for key, child in pairs for x in child.names(self._spelt(name, key))]

    def _spelt(self, name: str, key: Hashable) -> str:
        is_field = isinstance(key, str) and not issubclass(self.kind or object, dict)
        is_dotted = is_field or isinstance(key, containers.Attribute)
        return f"{name}.{key}" if is_dotted else f"{name}[{key!r}]"

    def __str__(self) -> str:
        if self.kind is None or self.kind is type(None):
            return "None" if self.kind else "*"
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


def flatten(nest: Any) -> tuple[list[Any], Structure]:
    """The leaves of `nest`, and the structure that puts them back."""
    found: list[Any] = []

    def visit(part: Any, depth: int) -> Structure:
        if (opened := containers.opened(part)) is None:
            found.append(part)
            return LEAF
        if depth == _MAX_DEPTH:
            raise TypeCheckError(
                f"a {type(nest).__name__} is nested over {_MAX_DEPTH} deep, or contains itself"
                f"   {Origin.here()}"
            )
        children = tuple(visit(child, depth + 1) for child in opened[1])
        return Structure(containers.kind_of(part), opened[0], children, opened[2])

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
    columns = [structure.leaves_of(other, statics=False) for other in others]
    return structure.fill([function(*row) for row in zip(first, *columns, strict=True)])


def is_masked(value: Any) -> bool:
    """Whether it has masked elements, also within lists and tuples, where NumPy drops a mask."""
    # NumPy imports `ma` on demand, and slowly. Until then there can be no masked array.
    if (ma := sys.modules.get("numpy.ma")) is None:
        return False
    pending, seen = [value], set[int]()
    while pending:
        part = pending.pop()
        if isinstance(part, ma.MaskedArray) and ma.is_masked(part):
            return True
        if isinstance(part, list | tuple | deque) and id(part) not in seen:
            seen.add(id(part))
            if not {type(x) for x in part} <= {float, int, bool}:
                pending += part
    return False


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
    derived.require_none(nest)
    if is_masked(values):
        raise TypeCheckError(f"ravel: a leaf {MASKED}   {Origin.here()}")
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
        if is_masked(flat):
            raise TypeCheckError(f"unravel: the vector {MASKED}   {Origin.here()}")
        flat = flat if hasattr(flat, "astype") else np.asarray(flat)
        if flat.shape != (ends[-1],):
            raise TypeCheckError(f"unravel: expected shape ({ends[-1]},), found {flat.shape}")
        pieces = zip(itertools.pairwise(ends), layout, strict=True)
        return structure.fill(
            flat[start:stop].reshape(shape).astype(dtype)[()]
            for (start, stop), (shape, dtype) in pieces
        )

    return vector, unravel
