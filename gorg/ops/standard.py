"""What the array API standard asks of `gorg` and of dtypes. None of it builds a node."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

import numpy as np

from gorg.diagnostics import layout
from gorg.errors import BadValueError, LeftOutError
from gorg.graph import symbolic
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, as_node, refuse, splat
from gorg.ops.base import check_device
from gorg.ops.elementwise.casting import promote
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.terms import MAX_RANK
from gorg.types.variables import DTypeVar, Element, resolve_dtype

_DEPENDS = "would give a shape that depends on the data"
_UNIQUE = (
    f"{_DEPENDS}\n  call NumPy's on the array and pass the result in;"
    " or, with s = gorg.sort(x), a new value starts wherever gorg.diff(s) != 0"
)
_LEFT_OUT = {
    "nonzero": f"{_DEPENDS}\n  write gorg.where(mask, x, 0) for x[mask],"
    " gorg.count_nonzero(mask) for how many, or gorg.argmax(mask) for the first",
    **dict.fromkeys(["unique_all", "unique_counts", "unique_inverse", "unique_values"], _UNIQUE),
    "unique": _UNIQUE,
    **dict.fromkeys(["complex64", "complex128", "fft"], "would need complex numbers"),
}


def missing(name: str) -> NoReturn:
    """For a name that `gorg` does not have."""
    if name in _LEFT_OUT:
        problem, *advice = f"there is no gorg.{name}: it {_LEFT_OUT[name]}".split("\n  ")
        raise layout.located(LeftOutError(problem, advice=advice))
    raise AttributeError(f"module 'gorg' has no attribute {name!r}")


class Info:
    """The standard's inspection functions. A node is on no device, which they call None."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> None:
        return None

    def devices(self) -> list[None]:
        return [None]

    def default_dtypes(self, *, device: None = None) -> dict[str, DType]:
        check_device(device)
        return {"real floating": dtypes.F64, "integral": dtypes.I64, "indexing": dtypes.I64}

    def dtypes(self, *, device: None = None, kind: Any = None) -> dict[str, DType]:
        check_device(device)
        found = (dtype for dtype in dtypes.ANY if kind is None or isdtype(dtype, kind))
        return {dtype.name: dtype for dtype in sorted(found, key=lambda x: (x.kind, x.itemsize))}


def _element(given: Any) -> Element:
    """Of a dtype, a node or an array."""
    is_array = isinstance(given, Node | np.ndarray | np.generic)
    return resolve_dtype(as_element(given.dtype if is_array else given))


def _allowed(element: Element) -> frozenset[DType]:
    return element.allowed if isinstance(element, DTypeVar) else frozenset({element})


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
    return np.finfo(_known(type, dtypes.FLOAT, "a float; use gorg.iinfo"))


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
    pairs = itertools.product(_allowed(target), _allowed(source))
    return source is target or _decided({dtypes.holds_exactly(*pair) for pair in pairs})


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral", or any in a tuple of them.

    >>> gorg.isdtype(gorg.uint8, ("bool", "unsigned integer"))
    True
    """
    parts = kind if isinstance(kind, tuple) else (kind,)
    kinds = tuple(x if isinstance(x, str) else _known(x, dtypes.ANY, "a dtype") for x in parts)
    try:
        return _decided({np.isdtype(member, kinds) for member in _allowed(_element(dtype))})
    except ValueError as error:
        refuse(str(error), BadValueError)


def result_type(*arrays_and_dtypes: Any) -> Element:
    """The dtype that operands of these dtypes would take in `concat` or `where`.

    Integers join by NumPy's rule and give way to a float. f32 beside f64 is an error.

    >>> gorg.result_type(gorg.int64, gorg.float32, 2.0), gorg.result_type(gorg.uint8, gorg.int8)
    (dtype('float32'), dtype('int16'))
    """
    numbers = [x for x in arrays_and_dtypes if _is_number(x)]
    given = [_element(x) for x in arrays_and_dtypes if not _is_number(x)]
    if not arrays_and_dtypes:
        refuse("give at least one array, dtype or number")
    operands = promote([*(splat((), x) for x in given), *map(as_node, numbers)], dtypes.ANY)
    found = [node.dtype for node in operands]
    allowed = frozenset.intersection(*map(_allowed, found))
    if not allowed:
        types = " and ".join(dict.fromkeys(str(x.type)[:-2] for x in operands))
        refuse(f"{types} have no common dtype; convert one with astype")
    if len(allowed) == 1:
        return next(iter(allowed))
    unknown = (x for x in given if _allowed(x) == allowed)
    return next(unknown, dtypes.I64 if dtypes.I64 in allowed else dtypes.F64)


def _is_number(value: object) -> bool:
    """Whether it takes its dtype from what is beside it."""
    is_plain = isinstance(value, int | float | symbolic.SymbolicSize)
    return is_plain and not isinstance(value, np.generic)
