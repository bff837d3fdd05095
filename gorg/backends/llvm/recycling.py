"""Memory for large results, which is used again once the caller has let go of it.

Fresh memory of this size comes from the system a page at a time, which can take longer than the
kernel that fills it.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from gorg.backends.storage import aligned_bytes, cannot_allocate
from gorg.types.dtypes import DType

_SIZES = range(1 << 20, 1 << 26)
"""In bytes. The upper end bounds what is kept."""

_free: deque[np.ndarray] = deque(maxlen=4)


def allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], np.ndarray] | None:
    """For results of this type, unless they are better left to NumPy."""
    count = math.prod(shape) * dtype.itemsize
    return functools.partial(_empty, shape, dtype, count) if count in _SIZES else None


def empty(shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    """For a result whose size comes from data."""
    count = math.prod(shape) * dtype.itemsize
    if count in _SIZES:
        return _empty(shape, dtype, count)
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise cannot_allocate(count) from None


def _empty(shape: tuple[int, ...], dtype: DType, count: int) -> np.ndarray:
    block = _take(count)
    # NumPy makes the first array over a foreign buffer the base of all views of it.
    lease = np.frombuffer(block.data, dtype)
    weakref.finalize(lease, _free.append, block).atexit = False
    return lease.reshape(shape)


def _take(count: int) -> np.ndarray:
    """Each step is one call into C, so threads need no lock."""
    try:
        for _ in range(len(_free)):
            block = _free.popleft()
            if block.nbytes == count:
                return block
            _free.append(block)
    except IndexError:  # Another thread took the last.
        pass
    return aligned_bytes(count)
