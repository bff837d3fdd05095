"""The arguments that a call overwrites: which arrays will do, and how their values get back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gorg.errors import BadValueError, OverlapError, TypeCheckError
from gorg.types.dtypes import DType

# NumPy's exact test can take exponential time. Slices of one array need a handful of steps.
_OVERLAP_WORK = 100_000


def target(argument: Any, dtype: DType, name: str) -> np.ndarray:
    """A plain array on the argument's memory, which can take any value of its shape and dtype."""
    if not isinstance(argument, np.ndarray):
        kind = type(argument).__name__
        raise TypeCheckError(f"the call changes {name}, so it must be an ndarray, and not {kind}")
    if argument.dtype is not dtype and argument.dtype.newbyteorder("=") != dtype:
        raise TypeCheckError(
            f"the call changes {name}, so its dtype must be {dtype}, and not {argument.dtype}"
        )
    flags = argument.flags
    if not flags.forc and _overlaps_itself(argument):
        raise BadValueError(f"the call changes {name}, whose elements share memory; pass a copy")
    if not flags.writeable:
        raise BadValueError(f"the call changes {name}, which is read-only; pass a copy")
    return np.asarray(argument)


def require_apart(
    arrays: Sequence[np.ndarray], written: Collection[int], names: Sequence[str]
) -> None:
    """None of those at the positions `written` may share memory with another."""
    for position in written:
        for other, array in enumerate(arrays):
            if other != position and _overlap(arrays[position], array):
                raise OverlapError(
                    f"the call changes {names[position]}, which shares memory with {names[other]};"
                    " pass a copy of one"
                )


def _overlap(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(a, b, _OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: np.ndarray) -> bool:
    axes = sorted((abs(step), n) for step, n in zip(array.strides, array.shape, strict=True))
    axes = [(step, n) for step, n in axes if n > 1]
    span = array.itemsize
    for step, n in axes:
        if step < array.itemsize:
            return True
        if step < span:  # Axes that interleave, which only `as_strided` gives.
            offsets = sum(np.ix_(*(np.arange(n) * step for step, n in axes)))
            return bool((np.diff(np.sort(offsets, axis=None)) < array.itemsize).any())
        span += step * (n - 1)
    return False
