"""Steps, and what is compiled from them, as rows of plain data: to be hashed, or kept as JSON.

An object is a row: the name of its class, and then every argument of its constructor. A field that
holds another object holds that one's row number, so rows also say which buffers are the same.
Nothing is left out, and what has no exact row is refused. So equal rows mean equal programs.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.ir.expr import Axis, Computed, Turn
from gorg.ir.sizing import Measured
from gorg.ir.stages import CFunction, HostCall
from gorg.types import dtypes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Compound, Poly, Symbol

Row: TypeAlias = list[Any]

_SIZES: dict[type, tuple[str, ...]] = {
    Poly: ("terms",),
    Compound: ("operator", "left", "right"),
    Symbol: ("name",),
    Axis: ("position", "extent"),
    Local: ("count", "name"),
    Measured: ("count", "name"),
    Turn: ("depth", "count"),
    Computed: ("value",),
}
_PLAIN = frozenset([type(None), bool, int, float, str])
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, list, frozenset, dict)}


class NoRowError(Exception):
    """Something cannot be written as plain data."""


class Table:
    """Numbers objects in the order that it meets them. Later rows may refer to earlier ones."""

    def __init__(self) -> None:
        self._objects: list[Any] = []
        self._numbers: dict[Hashable, int] = {}

    def describe(self, root: object) -> list[Row]:
        """`root` as a field, then the rows of all within it that the table has not met."""
        first = len(self._objects)
        field = self._field(root)
        # The list of objects grows as it is read, so there is no recursion.
        return [[field], *map(self._row, itertools.islice(self._objects, first, None))]

    def save(self, root: object, classes: Iterable[type]) -> list[Row]:
        """The same, if all those are of `classes`, so that `restore` can make them again."""
        first = len(self._objects)
        rows = self.describe(root)
        refused = set(map(type, self._objects[first:])).difference(classes)
        if refused:
            raise NoRowError(*refused)
        return rows

    def restore(self, rows: Sequence[Row], classes: Iterable[type]) -> Any:
        """What `save` was given, by a table that had the same rows as this one has now.

        Where that referred to an object of its own table, this refers to the counterpart here.
        """
        named = {_name(kind): kind for kind in classes}
        first = len(self._objects)

        @functools.cache
        def numbered(number: int) -> Any:
            if number < first:
                return self._objects[number]
            name, *fields = rows[1 + number - first]
            return named[name](*map(value, fields))

        def value(field: Any) -> Any:
            if not isinstance(field, list):
                return field
            tag, *items = field
            return makers[tag](*items) if tag in makers else _COLLECTIONS[tag](map(value, items))

        makers: dict[str, Any] = {
            "row": numbered,
            "bytes": bytes.fromhex,
            "dtype": dtypes.BY_NAME.__getitem__,
        }
        return value(*rows[0])

    def _row(self, value: Any) -> Row:
        kind: Any = type(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            content = hashlib.sha256(value.ravel().view(np.uint8).data).hexdigest()
            return ["array", value.dtype.name, value.shape, value.strides, content]
        if isinstance(value, type):
            return ["class", _name(value)]
        fields = {name: getattr(value, name) for name in _field_names(kind)}
        if kind is HostCall:
            # Compiled code only asks for it to be called, and each process calls its own.
            fields["function"] = None
        elif kind is CFunction:
            fields["address"] = None
        return [_name(kind), *map(self._field, fields.values())]

    def _field(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is bytes:
            return ["bytes", value.hex()]
        if isinstance(value, np.dtype):
            return ["dtype", dtypes.NAMES[value]]
        if _COLLECTIONS.get(kind.__name__) is kind:
            return [kind.__name__, *map(self._field, value.items() if kind is dict else value)]
        # Equal sizes are the same size. Any other object, such as a buffer, is only itself.
        key = value if kind in _SIZES else id(value)
        if key not in self._numbers:
            self._numbers[key] = len(self._objects)
            self._objects.append(value)
        return ["row", self._numbers[key]]


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


@functools.cache
def _field_names(kind: Any) -> Sequence[str]:
    if kind in _SIZES:
        return _SIZES[kind]
    if not attrs.has(kind):
        raise NoRowError(kind)
    return [field.name for field in attrs.fields(kind)]
