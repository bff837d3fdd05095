"""Leaves as NumPy arrays, and a nest of them as one vector."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from gorg.errors import TypeCheckError
from gorg.support.origins import Origin
from gorg.tree import derived
from gorg.tree.structure import flatten

MASKED = "has masked elements, which would be read; use .filled(value)"

_BF16 = np.dtype(ml_dtypes.bfloat16)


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
    """`np.asarray`, which also takes any tensor of PyTorch, and what has only DLPack."""
    torch = sys.modules.get("torch")
    # One that requires a gradient is left for PyTorch to refuse.
    if torch is not None and isinstance(leaf, torch.Tensor) and not leaf.requires_grad:
        leaf = leaf.resolve_conj().resolve_neg()
        if leaf.dtype is torch.bfloat16:
            leaf = np.asarray(leaf.view(torch.int16)).view(_BF16)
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
        if array.dtype.kind not in "biufc" and array.dtype != _BF16:
            raise TypeCheckError(
                f"ravel: the leaves must be arrays of numbers, not of {array.dtype}"
            )
    parts = [array.ravel() for array in arrays]
    if any(part.dtype != _BF16 for part in parts):  # NumPy promotes it with few other dtypes.
        parts = [part.astype(np.float32) if part.dtype == _BF16 else part for part in parts]
    vector = np.concatenate(parts) if parts else np.zeros(0)
    vector_is_complex = vector.dtype.kind == "c"
    ends = list(itertools.accumulate((array.size for array in arrays), initial=0))
    layout = [(array.shape, array.dtype) for array in arrays]

    def unravel(flat: Any) -> Any:
        if is_masked(flat):
            raise TypeCheckError(f"unravel: the vector {MASKED}   {Origin.here()}")
        flat = flat if hasattr(flat, "astype") else np.asarray(flat)
        if flat.shape != (ends[-1],):
            raise TypeCheckError(f"unravel: expected shape ({ends[-1]},), found {flat.shape}")
        leaves = []
        for (start, stop), (shape, dtype) in zip(itertools.pairwise(ends), layout, strict=True):
            piece = flat[start:stop].reshape(shape)
            if vector_is_complex and dtype.kind != "c":
                piece = piece.real
            leaves.append(piece.astype(dtype)[()])
        return structure.fill(leaves)

    return vector, unravel
