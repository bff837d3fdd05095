"""What an array has besides its elements: pandas' labels, a mask, units, or its own operators.

No such library is imported. A value of one can only exist once the user has imported it.
"""

from __future__ import annotations

import enum
import functools
import sys
from array import ArrayType
from collections.abc import Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.frontend.python.session import current
from gorg.tree.containers import Opaque


class Family(enum.Enum):
    PANDAS = "labels align, and reductions skip NaN"
    XARRAY = "the same, and axes go by name"
    MASKED = "a function masks what is outside its domain"
    BUFFER = "its items are Python's numbers, and its operators are a sequence's"
    OTHER = "nothing is known of its operators"


_CONVERSIONS = {
    "astropy": ".to_value(unit)",
    "pandas": ".to_numpy()",
    "pint": ".m_as(unit)",
    "unyt": ".to_value(unit)",
    "xarray": ".to_numpy()",
}
_BUFFERS = ArrayType, bytearray, memoryview
# A subclass may define these, and still compute as an ndarray does.
# fmt: off
_HARMLESS = frozenset([
    "__array_finalize__", "__array_priority__", "__dict__", "__doc__", "__init__", "__module__",
    "__new__", "__reduce__", "__reduce_ex__", "__repr__", "__setstate__", "__str__",
])
# fmt: on

POSITIONS = "0, 1, 2 and so on"
"""The labels of an axis that has pandas' default ones."""


@attrs.frozen(eq=False)
class Known(Opaque):
    """Labels that the trace depends on: a frame's columns, or any of a captured value."""

    index: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and bool(self.index.equals(other.index))

    def __hash__(self) -> int:
        return len(self.index)


@attrs.frozen
class Given(Opaque):
    """One of the distinct indexes among a call's arguments. A new index needs no new trace."""

    number: int


@attrs.frozen
class Part(Opaque):
    """Some of the labels of `whole`."""

    whole: Hashable
    key: Hashable


@attrs.frozen
class Form(Opaque):
    """All that a trace knows of a labelled array, but for its elements."""

    kind: type
    family: Family
    axes: tuple[Hashable, ...] = ()
    """The labels of each. None goes with any."""
    names: tuple[Hashable, ...] = ()
    """xarray's dimensions."""
    dtypes: tuple[np.dtype | None, ...] = ()
    """Of a frame's columns, if they differ. None is not known."""

    @property
    def conversion(self) -> str:
        if self.family is Family.MASKED:
            return ".filled(value)"
        return _CONVERSIONS.get(_package(self.kind), "np.asarray")

    def but(self, **changes: Any) -> Form:
        return _interned(attrs.evolve(self, **changes))


@functools.lru_cache(maxsize=1024)
def _interned(form: Form) -> Form:
    """Where paths join, objects are compared by identity."""
    return form


def _package(kind: type) -> str:
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    return next((name for name in packages if name in _CONVERSIONS), "")


def _has_operators(kind: type) -> bool:
    bases = kind.__mro__[: kind.__mro__.index(np.ndarray)]
    own = (base for base in bases if base is not np.memmap and base.__module__[:5] != "gorg.")
    return any(hasattr(np.ndarray, name) for base in own for name in vars(base).keys() - _HARMLESS)


def family_of(value: object) -> Family | None:
    """None if it is plain data, no array at all, or an np.matrix."""
    kind: Any = type(value)
    return _family(kind) if hasattr(kind, "__array__") else None


@functools.lru_cache(maxsize=1024)
def _family(kind: type) -> Family | None:
    if issubclass(kind, np.matrix | np.dtype):
        return None
    package = _package(kind)
    if package == "pandas":
        is_plain = hasattr(kind, "iloc") or issubclass(kind, sys.modules["pandas"].Index)
        return Family.PANDAS if is_plain else Family.OTHER
    if package == "xarray" and kind.__name__ == "DataArray":
        return Family.XARRAY
    if kind.__name__ == "MaskedArray" and kind.__module__.startswith("numpy."):
        return Family.MASKED
    return (
        Family.OTHER if package or (issubclass(kind, np.ndarray) and _has_operators(kind)) else None
    )


def elements(value: Any) -> np.ndarray | None:
    """None if no array of numbers has them all."""
    is_pints = _package(type(value)) == "pint"
    if tree.is_masked(value) or hasattr(type(value), "data_vars"):  # That is xarray's Dataset.
        return None
    array = np.asarray(value.magnitude if is_pints else value)
    if array.dtype.kind not in "biufc":
        return None
    for position, dtype in enumerate(_column_dtypes(value)):
        if dtype.kind in "iu" and (np.abs(array[:, position]) >= 2.0**53).any():
            return None
    return array


def _column_dtypes(value: Any) -> tuple[Any, ...]:
    is_frame = family_of(value) is Family.PANDAS and value.ndim == 2
    found = tuple(value.dtypes) if is_frame else ()
    return found if len(set(found)) > 1 else ()


def _labels(index: Any, seen: list[Known] | None) -> Hashable:
    if index is None:
        return None
    if index.dtype.kind in "iu" and index.equals(sys.modules["pandas"].RangeIndex(len(index))):
        return POSITIONS
    known = Known(index)
    if seen is None:
        return known
    if known not in seen:
        seen.append(known)
    return Given(seen.index(known))


def form_of(value: Any, seen: list[Known] | None = None) -> Form | None:
    """For the arguments of one call, `seen` collects their indexes."""
    kind: type = type(value)
    family = Family.BUFFER if isinstance(value, _BUFFERS) else family_of(value)
    if family is None:
        return None
    form = Form(kind, family)
    if family is Family.XARRAY:
        axes = tuple(_labels(value.indexes.get(name), seen) for name in value.dims)
        return form.but(axes=axes, names=value.dims)
    if family is not Family.PANDAS:
        return form.but()
    dtypes = value.dtypes if value.ndim == 2 else [value.dtype]
    if not all(isinstance(dtype, np.dtype) for dtype in dtypes):  # Nullable, or categorical.
        return form.but(family=Family.OTHER)
    if not hasattr(kind, "iloc"):  # An index has no labels of its own.
        return form.but(axes=(None,))
    columns = [_labels(value.columns, None)] if value.ndim == 2 else []
    return form.but(axes=(_labels(value.index, seen), *columns), dtypes=_column_dtypes(value))


def take_off(leaves: list[Any], kept: dict[int, Any]) -> dict[int, Form]:
    """Put its elements in the place of each labelled leaf of a call, and give its form.

    One that is no array of numbers, such as a frame with a column of text, is added to `kept`. The
    function gets it as it is, and it is then as if it had been captured.
    """
    seen: list[Known] = []
    forms = {}
    for position, leaf in enumerate(leaves):
        form = None if type(leaf) is np.ndarray else form_of(leaf, seen)
        if form is None or tree.is_masked(leaf):
            continue
        array = elements(leaf)
        if array is None:
            kept[position] = leaf
        else:
            leaves[position] = array
            forms[position] = form
    return forms


def _is_given(roots: Mapping[Any, Any], given: Given, known: Known) -> bool:
    seen: list[Known] = []
    for leaf in tree.leaves(tuple(roots.values())):
        form_of(leaf, seen)
    return seen[given.number] == known


def agree(first: Hashable, second: Hashable) -> bool:
    """Whether two axes have the same labels, at every call that this trace will serve."""
    if first is None or second is None or first == second:
        return True
    if isinstance(first, Part) and isinstance(second, Part):
        return first.key == second.key and agree(first.whole, second.whole)
    given, known = (first, second) if isinstance(first, Given) else (second, first)
    session = current()
    if not isinstance(given, Given) or not isinstance(known, Known) or session.roots is None:
        return False
    session.outside.guards.check("{}(roots, {}, {})", _is_given, given, known)
    return _is_given(session.roots, given, known)
