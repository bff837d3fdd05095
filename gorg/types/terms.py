"""Types, and the substitutions that act on them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Self

import attrs

from gorg.tree import Opaque, Structure
from gorg.types import dtypes, names, sizes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Atom, Size
from gorg.types.variables import (
    DTypeVar,
    Element,
    Leaf,
    Namer,
    RowVar,
    SizeVar,
    Unknown,
    resolve_dtype,
    resolve_row,
    resolve_size,
)
from gorg.types.variables import Shape as Shape

MAX_RANK = 64  # NumPy's own limit.


class Substitution:
    """Replaces bound variables by their values. Subclasses also replace what is left."""

    def dtype(self, element: Element) -> Element:
        return resolve_dtype(element)

    def size(self, size: Size) -> Size:
        return resolve_size(size)

    def row(self, row: RowVar) -> Shape:
        return Shape((), row)

    def shape(self, shape: Shape) -> Shape:
        shape = resolve_row(shape)
        found = tuple([size if type(size) is int else self.size(size) for size in shape.sizes])
        if shape.row is None:
            return Shape(found)
        front = self.row(shape.row)
        return Shape(front.sizes + found, front.row) if found else front


class _Resolution(Substitution):
    """Most shapes have nothing to replace, and are returned as they are."""

    def shape(self, shape: Shape) -> Shape:
        shape = resolve_row(shape)
        for size in shape.sizes:
            if not isinstance(size, int):
                for leaf in size.leaves:
                    if isinstance(leaf, SizeVar) and leaf.value is not None:
                        return Shape(tuple(map(resolve_size, shape.sizes)), shape.row)
        return shape


RESOLVE: Substitution = _Resolution()


class Renaming(Substitution):
    """Replaces variables by fresh ones: all that are flexible, or `only` those given.

    Instantiating a scheme, and copying the types of a graph, are both this.
    """

    def __init__(self, only: frozenset[Leaf] | None = None) -> None:
        self.only = only
        self.dtypes: dict[DTypeVar, Element] = {}
        self.sizes: dict[Atom, Size] = {}
        self.rows: dict[RowVar, Shape] = {}

    def _renames(self, variable: Unknown) -> bool:
        return not variable.rigid if self.only is None else variable in self.only

    def is_unmet(self, variable: DTypeVar | RowVar | SizeVar) -> bool:
        """Whether it is to be replaced, and nothing has been chosen for it yet."""
        if isinstance(variable, DTypeVar):
            return variable not in self.dtypes and self._renames(variable)
        met = variable in self.rows or variable in self.sizes
        return not met and self._renames(variable)

    def _name(self, variable: Unknown) -> str | None:
        """A copy keeps its names. An instance does not, as a scheme's names are its own."""
        return variable.name if self.only is None else None

    def dtype(self, element: Element) -> Element:
        element = resolve_dtype(element)
        if not isinstance(element, DTypeVar):
            return element
        if element not in self.dtypes and self._renames(element):
            fresh = DTypeVar(element.allowed, self._name(element))
            fresh.usual = element.usual
            self.dtypes[element] = fresh
        return self.dtypes.get(element, element)

    def _leaf(self, atom: Atom) -> Size | None:
        if isinstance(atom, SizeVar) and atom not in self.sizes and self._renames(atom):
            self.sizes[atom] = SizeVar(self._name(atom)).size
        return self.sizes.get(atom)

    def size(self, size: Size) -> Size:
        size = resolve_size(size)
        atom = sizes.as_atom(size)
        if atom in self.sizes:
            return self.sizes[atom]
        return sizes.substitute(size, self._leaf)

    def row(self, row: RowVar) -> Shape:
        if row not in self.rows and self._renames(row):
            self.rows[row] = Shape((), RowVar(self._name(row)))
        return self.rows.get(row) or Shape((), row)


class Type(Opaque):
    """Types are equal when they read the same, whatever their variables are called."""

    __slots__ = ()

    def apply(self, substitution: Substitution) -> Self:
        raise NotImplementedError

    def tensors(self) -> Iterator[TensorType]:
        raise NotImplementedError

    def show(self, name: Namer) -> str:
        raise NotImplementedError

    def resolved(self) -> Self:
        return self.apply(RESOLVE)

    def occurrences(self) -> Iterator[Leaf]:
        """Every variable and name, once for each time that it occurs."""
        for tensor in self.tensors():
            if isinstance(tensor.dtype, DTypeVar):
                yield tensor.dtype
            yield from tensor.shape.occurrences()

    def standing_alone(self) -> Iterator[Leaf]:
        """The occurrences outside any arithmetic, whose order does not depend on their names."""
        for tensor in self.tensors():
            parts = (tensor.dtype, tensor.shape.row, *map(sizes.as_atom, tensor.shape.sizes))
            for part in parts:
                if isinstance(part, Unknown | Atom) and not isinstance(part, sizes.Compound):
                    yield part

    def _canonical(self) -> str:
        resolved = self.resolved()

        def show(name: Namer) -> str:
            # The quote keeps a variable apart from a size that a user called `v0`.
            return resolved.show(lambda x: f"'{name(x)}" if is_flexible(x) else _fixed_name(x))

        every = filter(is_flexible, resolved.occurrences())
        return names.canonical(show, filter(is_flexible, resolved.standing_alone()), every)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self._canonical() == other._canonical()

    def __hash__(self) -> int:
        return hash(self._canonical())

    def __repr__(self) -> str:
        resolved = self.resolved()
        return resolved.show(names.readable(resolved.occurrences(), blanks=True))


def _fixed_name(leaf: Leaf) -> str:
    if isinstance(leaf, Local):
        return f"?{leaf.key}"
    return (leaf.name or f"#{leaf.serial}") if isinstance(leaf, Unknown) else str(leaf)


def is_flexible(leaf: object) -> bool:
    """Whether unification may bind it."""
    return isinstance(leaf, Unknown) and not leaf.rigid


@attrs.frozen(eq=False, repr=False)
class TensorType(Type):
    dtype: Element
    shape: Shape

    def apply(self, substitution: Substitution) -> TensorType:
        dtype = substitution.dtype(self.dtype)
        shape = substitution.shape(self.shape)
        return self if dtype is self.dtype and shape is self.shape else TensorType(dtype, shape)

    def tensors(self) -> Iterator[TensorType]:
        yield self

    def show(self, name: Namer) -> str:
        return show_dtype(self.dtype, name) + self.shape.show(name)


def show_dtype(element: Element, name: Namer) -> str:
    return name(element) if isinstance(element, DTypeVar) else dtypes.NAMES[element]


@attrs.frozen(eq=False, repr=False)
class NestType(Type):
    """A tuple of types, or with `keys` a record. A record's fields are sorted by key."""

    parts: tuple[Type, ...]
    keys: tuple[str, ...] | None = None

    @staticmethod
    def record(fields: dict[str, Type]) -> NestType:
        keys = tuple(sorted(fields))
        return NestType(tuple(fields[key] for key in keys), keys)

    def apply(self, substitution: Substitution) -> NestType:
        return NestType(tuple(part.apply(substitution) for part in self.parts), self.keys)

    def tensors(self) -> Iterator[TensorType]:
        for part in self.parts:
            yield from part.tensors()

    def show(self, name: Namer) -> str:
        parts = [part.show(name) for part in self.parts]
        if self.keys is None:
            return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
        keys = [key if key.isidentifier() else json.dumps(key) for key in self.keys]
        return "{" + ", ".join(f"{k}: {part}" for k, part in zip(keys, parts, strict=True)) + "}"


def nest_type(structure: Structure, leaves: Iterable[Type]) -> Type:
    """The type of a nest: sequences are tuples, what has keys is a record, and None is `()`."""
    remaining = iter(leaves)

    def build(part: Structure) -> Type:
        if part.kind is None:
            return next(remaining)
        children = [build(child) for child in part.children]
        if not part.keys and not issubclass(part.kind, dict):
            return NestType(tuple(children))
        return NestType.record(dict(zip(map(str, part.keys), children, strict=True)))

    return build(structure)
