"""Turning what users pass (arrays, lists, numbers) into arrays of the dtype that a type asks."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg import tree
from gorg.errors import GorgError, Origin, TypeCheckError
from gorg.graph import source
from gorg.types import dtypes
from gorg.types.dtypes import DType


def _error(problem: str, origin: Origin | None = None) -> TypeCheckError:
    return TypeCheckError(source.heading(problem, origin))


def as_dtype(spec: Any) -> DType:
    """`dtypes.as_dtype`, with the user's line in its error."""
    try:
        return dtypes.as_dtype(spec)
    except TypeCheckError as error:
        raise _error(str(error)) from None


def require_supported(dtype: DType, what: str) -> None:
    try:
        dtypes.as_dtype(dtype)
    except TypeCheckError as error:
        raise TypeCheckError(
            f"{source.heading(f'{what}: {error}')}\n  convert it to one of those, as with .astype"
        ) from None


def is_literal(value: object) -> bool:
    """Lists and Python numbers have no dtype of their own."""
    return isinstance(value, int | float | list | tuple | range) and not isinstance(
        value, np.generic
    )


def is_array(value: object) -> bool:
    """Whether it offers its elements to NumPy, as a pandas Series or a tensor does."""
    offers = ("__array__", "__array_interface__", "__dlpack__")
    return isinstance(value, memoryview) or any(hasattr(type(value), name) for name in offers)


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
    array = value if type(value) is np.ndarray else exported(value, what)
    if is_literal(value) and array.dtype.kind == "f" and (np.abs(array) >= 2.0**63).any():
        # NumPy makes floats of a list that holds both small ints and ones that need u64.
        exact = np.array(value, object)
        array = exact if all(isinstance(x, int) for x in exact.flat) else array
    if array.dtype == object and not all(isinstance(x, int | float) for x in array.flat):
        if _is_sparse(value):
            raise _error(f"{what} is a sparse matrix; make it dense, with .toarray()")
        held = next(x for x in array.flat if not isinstance(x, int | float))
        found = type(value).__name__ if held is value else f"one that holds a {type(held).__name__}"
        raise _error(f"{what} must be an array of numbers, not {found}")
    if array.dtype.kind not in "biufO":
        raise _error(f"{what} must be an array of real numbers, not of {array.dtype}")
    return array


def literal_class(literal: np.ndarray) -> frozenset[DType]:
    """The dtypes that a literal may take."""
    if literal.dtype.kind == "O":
        return dtypes.NUM if all(isinstance(x, int) for x in literal.flat) else dtypes.FLOAT
    if literal.dtype.kind == "b" or literal.size == 0:
        return dtypes.ANY
    return dtypes.FLOAT if literal.dtype.kind == "f" else dtypes.NUM


def fit_literal(
    literal: np.ndarray, dtype: DType, what: str = "the literal", origin: Origin | None = None
) -> np.ndarray:
    """A literal in `dtype`. It may be rounded to a float, but not wrapped or made infinite."""
    if literal.dtype == dtype:
        return literal
    least, greatest = dtypes.limits(dtype)
    if dtype.kind == "f":
        greatest = float(np.finfo(np.float64).max)
        least = -greatest
    if dtype not in literal_class(literal):
        misfits = np.ones(literal.shape, bool)
    elif literal.dtype.kind in "iuO":
        misfits = np.asarray((literal < least) | (literal > greatest), bool)
    else:
        misfits = np.zeros(literal.shape, bool)
    if not misfits.any():
        with np.errstate(over="ignore"):
            fitted = literal.astype(dtype)
            misfits = np.isinf(fitted) & np.isfinite(literal.astype(np.float64))
        if not misfits.any():
            return fitted
    raise _error(f"{what} {literal[misfits].flat[0]} does not fit {dtypes.NAMES[dtype]}", origin)


def check_literal(literal: np.ndarray, dtype: DType) -> None:
    """Raise as `fit_literal` would. Most literals are small numbers, which cost no array work."""
    is_small = literal.ndim == 0 and literal.dtype.kind != "O" and 0 <= literal.item() <= 127
    if not (is_small and dtype in literal_class(literal)):
        fit_literal(literal, dtype)


def convert(value: Any, dtype: DType, what: str) -> np.ndarray:
    """`value` as an array of `dtype`, if that loses nothing."""
    array = as_array(value, what)
    if is_literal(value):
        return fit_literal(array, dtype, f"{what}: the value")
    if not dtypes.holds_exactly(dtype, array.dtype):
        found = dtypes.NAMES.get(array.dtype, str(array.dtype))
        problem = f"{what} must be {dtypes.NAMES[dtype]}, and not every {found} is one"
        raise TypeCheckError(
            f"{source.heading(problem)}\n  convert it with .astype(np.{dtype.name})"
        )
    return array.astype(dtype, copy=False)


def cast(array: np.ndarray, dtype: DType) -> np.ndarray:
    """`astype`, except that floats saturate on the way to integers, and NaN gives 0."""
    with np.errstate(all="ignore"):
        if array.dtype.kind != "f" or dtype.kind not in "iu":
            return array.astype(dtype, copy=False)
        least, greatest = dtypes.limits(dtype)
        wide = array.astype(np.float64)
        above, below = wide >= float(greatest), wide <= float(least)
        inside = np.where(above | below | np.isnan(wide), 0, wide).astype(dtype)
        return np.where(above, dtype.type(greatest), np.where(below, dtype.type(least), inside))
