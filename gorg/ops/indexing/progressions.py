"""Constant indices that go up in even steps, as sums of multiples of `arange` do.

    x[np.arange(n)[:, None] + np.arange(k)]    =>    x[i + j]

NumPy has computed such an array before gorg sees it. As arithmetic on positions again, it takes no
memory and no check, and the gather is a plain load.
"""

from __future__ import annotations

import numpy as np

from gorg.graph.node import Node, splat
from gorg.ops.base import literal_of
from gorg.ops.creation.arrays import positions_along
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.types.dtypes import I64, INTEGRAL

# Shorter constants cost little, and rules that look at their values can still do so.
LEAST_LENGTH = 257
# With a start and steps below this, no sum of them wraps.
_LARGEST = 2**31


def as_progression(indices: Node) -> Node:
    """The same values, perhaps as i64."""
    array = literal_of(indices)
    if array is None or array.dtype not in INTEGRAL or array.size < LEAST_LENGTH:
        return indices
    start = int(array.flat[0])
    neighbours = np.minimum(np.eye(array.ndim, dtype=int), np.array(array.shape) - 1)
    steps = [int(array[tuple(index)]) - start for index in neighbours]
    if max(map(abs, [start, *steps])) >= _LARGEST or not _has_steps(array, start, steps):
        return indices
    whole = splat(array.shape, I64)
    lines = (step * positions_along(whole, k) for k, step in enumerate(steps, -array.ndim) if step)
    return stretch_like(sum(lines, splat((), I64) + start), whole)


def _has_steps(array: np.ndarray, start: int, steps: list[int]) -> bool:
    last = start + sum(step * (size - 1) for step, size in zip(steps, array.shape, strict=True))
    if int(array.flat[-1]) != last:  # This spares most arrays the full comparison.
        return False
    lines = np.ix_(*map(np.arange, array.shape))
    expected = sum((step * line for step, line in zip(steps, lines, strict=True)), start)
    return np.array_equal(array, expected)
