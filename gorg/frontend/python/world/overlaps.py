"""Arrays from outside that share memory, where one of them is changed.

They become views of one *span*: a line of elements from the first byte of any to the last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from gorg.graph.node import refuse


def address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def span_from(offset: int, count: int, array: np.ndarray) -> np.ndarray:
    """It starts so many bytes from the array's first element."""
    start = as_strided(array, (2,), (offset,))[1:]
    return as_strided(start, (count,), (array.itemsize,))


def apart(value: Any, spans: Sequence[np.ndarray]) -> Any:
    """What to pass for an argument, which is not read if a span stands for it."""
    is_shared = isinstance(value, np.ndarray) and any(np.may_share_memory(value, x) for x in spans)
    return np.zeros(value.shape, value.dtype) if is_shared else value


def layout(*arrays: np.ndarray) -> list[Any]:
    """All that a trace with a span takes for granted about its arrays."""
    first = address(arrays[0])
    return [(address(x) - first, x.shape, x.strides, x.dtype, x.flags.writeable) for x in arrays]


def spans_of(arrays: Sequence[Any], changed: Sequence[np.ndarray]) -> list[np.ndarray]:
    groups: list[list[np.ndarray]] = []
    end = 0
    for array in sorted(
        (x for x in arrays if isinstance(x, np.ndarray) and x.size), key=byte_bounds
    ):
        low, high = byte_bounds(array)
        if low >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, high)
    spans = []
    for group in groups:
        if len(group) > 1 and any(x is y for x in group for y in changed):
            first = group[0]
            if any(x.dtype != first.dtype or not x.flags.writeable for x in group):
                refuse("a changed array overlaps one that is read-only, or of another dtype")
            low = byte_bounds(first)[0]
            count = (max(byte_bounds(x)[1] for x in group) - low) // first.itemsize
            spans.append(span_from(low - address(first), count, first))
    return spans
