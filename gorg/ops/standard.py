"""What the array API standard asks of `gorg` and of dtypes. None of it builds a node."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

import numpy as np

from gorg.errors import BadValueError
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, refuse
from gorg.ops.base import check_device
from gorg.ops.elementwise.casting import result_dtype, weak_type
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.promotion import Rule
from gorg.types.terms import MAX_RANK
from gorg.types.variables import DTypeVar, Element, members, resolve_dtype

_STANDARD = dtypes.ANY - {dtypes.F16, dtypes.BF16}
_KINDS = {
    "bool": {dtypes.BOOL},
    "signed integer": dtypes.SIGNED,
    "unsigned integer": dtypes.UNSIGNED,
    "integral": dtypes.INTEGRAL,
    "real floating": dtypes.FLOAT,
    "complex floating": dtypes.COMPLEX,
    "numeric": dtypes.NUMBER,
}


class Info:
    """The standard's inspection functions. A node is on no device, which they call None."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> None:
        return None

    def devices(self) -> list[None]:
        return [None]

    def default_dtypes(self, *, device: None = None) -> dict[str, DType]:
        check_device(device)
        return {
            "real floating": dtypes.F64,
            "complex floating": dtypes.C128,
            "integral": dtypes.I64,
            "indexing": dtypes.I64,
        }

    def dtypes(self, *, device: None = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        found = (dtype for dtype in _STANDARD if kind is None or isdtype(dtype, kind))
        return {dtype.name: dtype for dtype in sorted(found, key=lambda x: (x.kind, x.itemsize))}


def _element(given: Any) -> Element:
    """Of a dtype, a node or an array."""
    is_array = isinstance(given, Node | np.ndarray | np.generic)
    return resolve_dtype(as_element(given.dtype if is_array else given))


def _unknown() -> NoReturn:
    refuse("the answer depends on a dtype that is not known yet; annotate it, or use astype")


def _decided(answers: set[bool]) -> bool:
    """What holds whichever dtype an unknown one turns out to be."""
    return answers.pop() if len(answers) == 1 else _unknown()


def _known(given: Any, allowed: frozenset[DType], what: str) -> DType:
    element = _element(given)
    if isinstance(element, DTypeVar):
        _unknown()
    if element not in allowed:
        refuse(f"{dtypes.NAMES[element]} is not {what}", BadValueError)
    return element


def finfo(type: Any, /) -> Any:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a float dtype, or of a node's.

    >>> gorg.finfo(gorg.input("x", "f32[n]")).eps
    np.float32(1.1920929e-07)
    """
    return dtypes.finfo(_known(type, dtypes.INEXACT, "a float; use gorg.iinfo"))


def iinfo(type: Any, /) -> Any:
    """The `bits`, `max` and `min` of an integer dtype, or of a node's.

    >>> gorg.iinfo(gorg.int8).min
    -128
    """
    return np.iinfo(_known(type, dtypes.INTEGRAL, "an integer"))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether every value of one dtype is exactly a value of another, so that a call casts it.

    >>> gorg.can_cast(gorg.int32, gorg.float64), gorg.can_cast(gorg.int64, gorg.float64)
    (True, False)
    """
    source = _element(from_)
    target = _element(to)
    pairs = itertools.product(members(target), members(source))
    return source is target or _decided({dtypes.holds_exactly(*pair) for pair in pairs})


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral", or any in a tuple of them.

    >>> gorg.isdtype(gorg.uint8, ("bool", "unsigned integer"))
    True
    """
    parts = kind if isinstance(kind, tuple) else (kind,)
    for part in parts:
        if isinstance(part, str) and part not in _KINDS:
            refuse(f"a kind is a dtype or one of {list(_KINDS)}, not {part!r}", BadValueError)
    sets = [_KINDS[x] if isinstance(x, str) else {_known(x, dtypes.ANY, "a dtype")} for x in parts]
    return _decided({any(member in x for x in sets) for member in members(_element(dtype))})


def result_type(*arrays_and_dtypes: Any) -> Element:
    """The dtype that these operands would take in `+` or `where`, which is NumPy's.

    >>> gorg.result_type(gorg.int64, gorg.float32), gorg.result_type(gorg.float32, 2.0)
    (dtype('float64'), dtype('float32'))
    """
    if not arrays_and_dtypes:
        refuse("give at least one array, dtype or number")
    given = (type(x) if type(x) is bool else x for x in arrays_and_dtypes)
    return result_dtype(Rule.PROMOTE, (weak_type(x) or _element(x) for x in given))
