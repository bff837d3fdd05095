"""Leaves as NumPy arrays, and a nest of them as one vector."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.errors import TypeCheckError
from gorg.support.origins import Origin
from gorg.tree import derived
from gorg.tree.structure import flatten

MASKED = "has masked elements, which would be read; use .filled(value)"


def is_masked(value: Any) -> bool:
    """Whether it has masked elements, also within lists and tuples, where NumPy drops a mask."""
    # NumPy imports `ma` on demand, and slowly. Until then there can be no masked array.
    ma = sys.modules.get("numpy.ma")
    if ma is None:
        return False
    pending = [value]
    seen: set[int] = set()
    while pending:
        part = pending.pop()
        if isinstance(part, ma.MaskedArray) and ma.is_masked(part):
            return True
        if isinstance(part, list | tuple | deque) and id(part) not in seen:
            seen.add(id(part))
            # A long list of numbers is the usual case, and needs no closer look.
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
