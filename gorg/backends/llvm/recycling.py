"""Memory for large results, which is used again once the caller has let go of it.

Fresh memory of this size comes from the system a page at a time, which can take longer than the
kernel that fills it.
"""

from __future__ import annotations

import weakref
from collections import deque

import numpy as np

from gorg.backends.storage import aligned_bytes
from gorg.types.dtypes import DType

SIZES = range(1 << 20, 1 << 26)
"""In bytes. The upper end bounds what is kept."""

_free: deque[np.ndarray] = deque(maxlen=4)


def empty(shape: tuple[int, ...], dtype: DType, count: int) -> np.ndarray:
    """`count` is its size in bytes."""
    block = None
    try:
        for _ in range(len(_free)):
            if (found := _free.popleft()).nbytes == count:
                block = found
                break
            _free.append(found)
    except IndexError:  # Another thread took the last.
        pass
    block = aligned_bytes(count) if block is None else block
    # NumPy makes the first array over a foreign buffer the base of all views of it.
    lease = np.frombuffer(block.data, dtype)
    weakref.finalize(lease, _free.append, block).atexit = False
    return lease.reshape(shape)
