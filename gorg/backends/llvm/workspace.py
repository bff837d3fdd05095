"""The memory that is kept between calls, and when it is given back.

The arena, and likewise the heap, is given back once it has been far too large for so many calls in
a row. That *patience* starts at none, and grows each time. So one huge call leaves nothing behind,
and sizes that alternate soon stop allocating.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

import attrs
import numpy as np

from gorg.backends.llvm import heap, memory
from gorg.backends.llvm.builder import Value
from gorg.backends.storage import aligned_bytes
from gorg.types.dtypes import I64

# Far too large is over this many times the need, and so many bytes besides.
_FACTOR = 8
_SLACK = 1 << 20
_MOST_PATIENCE = 1024


class _Count(enum.IntEnum):
    WAITED, PATIENCE = range(2)


@attrs.frozen(eq=False)
class Workspace:
    """Programs with as many heap entries can share one. The GIL guards it."""

    spare: np.ndarray = attrs.Factory(lambda: np.empty(1, object))
    """One object: an arena that no call is using, or else a null pointer, which NumPy allows."""
    counts: np.ndarray = attrs.Factory(lambda: np.zeros((2, len(_Count)), np.int64))
    """For the arena, and then for the heap."""

    def __attrs_post_init__(self) -> None:
        self.spare[0] = aligned_bytes(0)


@contextlib.contextmanager
def when_due(counts: Value, held: Value, needed: Value) -> Iterator[None]:
    """Counts a call. The block is to give the memory back."""
    b = counts.builder
    is_excessive = b.compare("sgt", held, needed * _FACTOR + _SLACK)
    waited = b.integer(b.select(is_excessive, memory.read(counts, _Count.WAITED) + 1, 0))
    memory.write(counts, _Count.WAITED, waited)
    patience = memory.read(counts, _Count.PATIENCE)
    with b.when(b.compare("sgt", waited, patience)):
        memory.write(counts, _Count.WAITED, 0)
        memory.write(counts, _Count.PATIENCE, b.minimum(patience * 4 + 16, _MOST_PATIENCE))
        yield


def trim_heap(counts: Value, arena_start: Value, entries: Value) -> None:
    """After a call. It runs no Python, in which a signal handler could raise too late."""
    b = counts.builder
    totals = b.ordered("alloca i64, i64 3")
    words = heap.CAPACITY, heap.HELD
    for word in words:
        memory.write(totals, word, 0)
    for number in b.loop(0, entries):
        entry = heap.entry(arena_start, number)
        for word in words:
            memory.write(totals, word, memory.read(totals, word) + memory.read(entry, word))
    needed, held = (memory.read(totals, word) for word in words)
    with b.when(b.compare("sgt", held, _SLACK)):
        for number in b.loop(0, entries):
            memory.write(heap.entry(arena_start, number), heap.CAPACITY, 0)
        with when_due(b.offset(counts, I64, len(_Count)), held, needed):
            for number in b.loop(0, entries):
                entry = heap.entry(arena_start, number)
                b.call_void("free", memory.read_pointer(entry, heap.ADDRESS))
                memory.write(entry, heap.ADDRESS, 0)
                memory.write(entry, heap.HELD, 0)
