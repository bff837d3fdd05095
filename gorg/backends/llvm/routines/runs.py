"""The routine that repeats each element by a count of its own.

A run is written in whole vectors, and the next run overwrites what went past its end. So a short
one is a single store, whatever its length.
"""

from __future__ import annotations

from gorg.backends.llvm.routines.code import Code
from gorg.backends.llvm.routines.values import Array, Number


def repeat(k: Code, n: Number, total: Number, x: Array, counts: Array, out: Array) -> None:
    """The first `total` elements, and zeros if there are fewer."""
    lanes = k.lanes(out.dtype)
    filled = k.cell(0)
    for source in k.loop(n):
        value = x[source]
        assert isinstance(value, Number)
        start = filled.value
        end = start + counts[source].max(0).min(total - start)
        has_room = end + lanes <= total
        with k.when(has_room):
            copies = value.splat(lanes)
            out.store(start, copies)
            for place in k.loop(start + lanes, end, lanes):
                out.store(place, copies)
        with k.when(~has_room):
            for place in k.loop(start, end):
                out[place] = value
        filled.set(end)
    for place in k.loop(filled.value, total):
        out[place] = 0
