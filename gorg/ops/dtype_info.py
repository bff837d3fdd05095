"""Questions about dtypes, answered by gorg's rules. None of them builds a node."""

from __future__ import annotations

import itertools
from typing import Any, NoReturn

import numpy as np

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, as_node, blank, refuse
from gorg.ops.casting import promote
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.variables import DTypeVar, Element, resolve_dtype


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


def _known(given: Any, kinds: str, what: str) -> DType:
    if isinstance(element := _element(given), DTypeVar):
        _unknown()
    if element.kind not in kinds:
        refuse(f"{dtypes.NAMES[element]} is not {what}", BadValueError)
    return element


def finfo(type: Any, /) -> Any:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a float dtype, or of a node's.

    >>> gorg.finfo(gorg.input("x", "f32[n]")).eps
    np.float32(1.1920929e-07)
    """
    return np.finfo(_known(type, "f", "a float; use gorg.iinfo"))


def iinfo(type: Any, /) -> Any:
    """The `bits`, `max` and `min` of an integer dtype, or of a node's.

    >>> gorg.iinfo(gorg.int8).min
    -128
    """
    return np.iinfo(_known(type, "iu", "an integer"))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether every value of one dtype is exactly a value of another, so that a call casts it.

    >>> gorg.can_cast(gorg.int32, gorg.float64), gorg.can_cast(gorg.int64, gorg.float64)
    (True, False)
    """
    source, target = _element(from_), _element(to)
    pairs = itertools.product(_allowed(target), _allowed(source))
    return source is target or _decided({dtypes.holds_exactly(*pair) for pair in pairs})


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral", or any in a tuple of them.

    >>> gorg.isdtype(gorg.uint8, ("bool", "unsigned integer"))
    True
    """
    parts = kind if isinstance(kind, tuple) else (kind,)
    kinds = tuple(x if isinstance(x, str) else _known(x, "biuf", "a dtype") for x in parts)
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
    operands = promote([*(blank((), x) for x in given), *map(as_node, numbers)], dtypes.ANY)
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
