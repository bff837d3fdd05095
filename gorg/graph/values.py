"""Turning what users pass into arrays of the dtype that a type asks, and what variables give."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gorg import tree
from gorg.errors import GorgError, StaticRangeError, TypeCheckError
from gorg.graph import hooks, places
from gorg.support.origins import Origin
from gorg.types import dtypes
from gorg.types.dtypes import DType

_GREATEST = float(np.finfo(np.float64).max)
_IN_PLACE = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"


def _error(problem: str, *advice: str, origin: Origin | None = None) -> Any:
    return hooks.layout.titled(TypeCheckError(problem, advice=advice, origin=origin))


def as_dtype(spec: Any) -> DType:
    """`dtypes.as_dtype`, with the user's line in its error."""
    try:
        return dtypes.as_dtype(spec)
    except TypeCheckError as error:
        raise _error(error.problem) from None


def require_supported(dtype: DType, what: str) -> None:
    try:
        dtypes.as_dtype(dtype)
    except TypeCheckError as error:
        advice = "convert it to one of those, as with .astype"
        raise _error(f"{what}: {error.problem}", advice) from None


def is_literal(value: object) -> bool:
    """Lists and Python numbers, which are converted to whatever dtype is asked of them."""
    is_numpys = isinstance(value, np.generic)  # An np.float64 is a float too.
    return isinstance(value, int | float | complex | list | tuple | range) and not is_numpys


def is_array(value: object) -> bool:
    """Whether it offers its elements to NumPy, as a pandas Series or a tensor does."""
    offers = ("__array__", "__array_interface__", "__dlpack__")
    return isinstance(value, memoryview) or any(hasattr(type(value), name) for name in offers)


def require_no_matrix(value: object, what: str) -> None:
    """Of what the user's code computes with. As mere data, one is an array like any other."""
    if isinstance(value, np.matrix):
        problem = f"{what} is an np.matrix, whose * is a matrix product, as a node's is not"
        raise _error(problem, "convert it with np.asarray, and write @")


def require_no_units(value: object, what: str) -> None:
    kind = type(value)
    if is_array(value) and (hasattr(kind, "unit") or hasattr(kind, "units")):
        advice = "convert it with .to_value(unit), .m_as(unit) or np.asarray"
        raise _error(f"{what} is a {kind.__name__}, whose units would be lost", advice)


def is_data(value: object) -> bool:
    """Whether it is meant as an array, even if it is of no use as one."""
    return is_array(value) or _is_sparse(value)


def _is_sparse(value: object) -> bool:
    return hasattr(type(value), "toarray")


def exported(value: Any, what: str) -> np.ndarray:
    """Its elements, whatever they are."""
    if tree.is_masked(value):
        raise _error(f"{what} {tree.MASKED}")
    try:
        return tree.to_numpy(value)
    except GorgError:
        raise
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        if is_literal(value) and isinstance(error, ValueError):
            raise _error(f"{what} is ragged: its rows differ in length") from None
        raise _error(f"{what} is a {type(value).__name__} that gives no array: {error}") from error


def as_array(value: Any, what: str) -> np.ndarray:
    """An array of numbers. Python ints too large for any dtype stay objects, until they are fit."""
    if hasattr(value, "_application"):
        raise _error(
            f"{what} must be an array, not the node {value}; use gorg.evaluate for a value"
        )
    journal = places.current.get()
    if journal:
        journal.require_known(value)
    array = value if type(value) is np.ndarray else exported(value, what)
    if is_literal(value) and array.dtype.kind == "f" and (np.abs(array) >= 2.0**63).any():
        # NumPy makes floats of a list that holds both small ints and ones that need u64.
        exact = np.array(value, object)
        array = exact if all(isinstance(x, int) for x in exact.flat) else array
    if array.dtype == object and not all(isinstance(x, int | float | complex) for x in array.flat):
        if _is_sparse(value):
            raise _error(f"{what} is a sparse matrix; make it dense, with .toarray()")
        held = next(x for x in array.flat if not isinstance(x, int | float | complex))
        found = type(value).__name__ if held is value else f"one that holds a {type(held).__name__}"
        raise _error(f"{what} must be an array of numbers, not {found}")
    if array.dtype.kind not in "biufcO" and array.dtype not in dtypes.INFO:
        raise _error(f"{what} must be an array of numbers, not of {array.dtype}")
    return array


def literal_class(literal: np.ndarray) -> frozenset[DType]:
    """The dtypes that a literal may take."""
    kinds = {literal.dtype.kind}
    if kinds == {"O"}:
        kinds = {"i" if isinstance(x, int) else np.asarray(x).dtype.kind for x in literal.flat}
    if kinds == {"b"} or literal.size == 0:
        return dtypes.ANY
    if "c" in kinds:
        return dtypes.COMPLEX
    return dtypes.NUMBER if kinds <= {"i", "u"} else dtypes.INEXACT


def _misfits(literal: np.ndarray, dtype: DType) -> np.ndarray:
    """Where it is of another kind, or an integer that is out of range."""
    if dtype not in literal_class(literal):
        return np.ones(literal.shape, bool)
    if literal.dtype.kind not in "iuO" or dtype in dtypes.COMPLEX:
        return np.zeros(literal.shape, bool)
    least, greatest = (-_GREATEST, _GREATEST) if dtype in dtypes.FLOAT else dtypes.limits(dtype)
    return np.asarray((literal < least) | (literal > greatest), bool)


def _refuse_misfits(
    literal: np.ndarray, misfits: np.ndarray, dtype: DType, what: str, origin: Origin | None
) -> None:
    if misfits.any():
        problem = f"{what} {literal[misfits].flat[0]} does not fit {dtypes.NAMES[dtype]}"
        raise hooks.layout.titled(StaticRangeError(problem, origin=origin))


def fit_operand(
    literal: np.ndarray, dtype: DType, origin: Origin | None = None, what: str = "the literal"
) -> np.ndarray:
    """A literal in the dtype of what it meets. As in NumPy it is not wrapped, but may overflow."""
    if literal.dtype == dtype:
        return literal
    _refuse_misfits(literal, _misfits(literal, dtype), dtype, what, origin)
    if literal.dtype.kind in "iuO" and dtype in dtypes.INEXACT:
        literal = literal.astype(complex if dtype in dtypes.COMPLEX else float)
    with np.errstate(over="ignore"):
        return literal.astype(dtype)


def fit_literal(literal: np.ndarray, dtype: DType, what: str = "the literal") -> np.ndarray:
    """A literal as data of `dtype`. It may be rounded, but not wrapped or made infinite."""
    fitted = fit_operand(literal, dtype, what=what)
    if fitted is not literal and dtype in dtypes.INEXACT:
        overflows = np.isinf(fitted) & np.isfinite(literal.astype(complex))
        _refuse_misfits(literal, overflows, dtype, what, None)
    return fitted


def check_literal(literal: np.ndarray, dtype: DType) -> None:
    """Raise as `fit_operand` would. Most literals are small numbers, which cost no array work."""
    is_small = literal.ndim == 0 and literal.dtype.kind == "i" and 0 <= literal.item() <= 127
    is_float = literal.dtype.kind == "f"
    if not ((is_small or is_float) and dtype in literal_class(literal)):
        fit_operand(literal, dtype)


def convert(value: Any, dtype: DType, what: str) -> np.ndarray:
    """`value` as an array of `dtype`, if that loses nothing."""
    array = as_array(value, what)
    if is_literal(value):
        return fit_literal(array, dtype, f"{what}: the value")
    if not dtypes.holds_exactly(dtype, array.dtype):
        found = dtypes.NAMES.get(array.dtype, str(array.dtype))
        problem = f"{what} must be {dtypes.NAMES[dtype]}, and not every {found} is one"
        raise _error(problem, f"convert it with .astype(np.{dtype.name})")
    return array.astype(dtype, copy=False)


def cast(array: np.ndarray, dtype: DType) -> np.ndarray:
    """`astype`, except that floats saturate on the way to integers, and NaN gives 0."""
    with np.errstate(all="ignore"):
        if array.dtype.kind == "c" and dtype in dtypes.NUM:
            array = array.real
        is_float = array.dtype.kind == "f" or array.dtype in dtypes.FLOAT
        if not is_float or dtype not in dtypes.INTEGRAL:
            return array.astype(dtype, copy=False)
        least, greatest = dtypes.limits(dtype)
        wide = array.astype(np.float64)
        above = wide >= float(greatest)
        below = wide <= float(least)
        inside = np.where(above | below | np.isnan(wide), 0, wide).astype(dtype)
        return np.where(above, dtype.type(greatest), np.where(below, dtype.type(least), inside))


class Snapshot(np.ndarray):
    """What `variable.value` gives: a copy that nobody can edit in mistake for the variable.

    It is read-only, so `w.value[0] = 1` raises. But `w.value -= step` assigns what the operator
    gives, and that is a new array. In all else it passes for a plain one.
    """

    __slots__ = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self).__reduce_ex__(protocol)

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)


def _on_a_copy(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: method(self if self.flags.writeable else self.copy(), other)


for _name in _IN_PLACE.split():
    setattr(Snapshot, f"__i{_name}__", _on_a_copy(getattr(np.ndarray, f"__i{_name}__")))
