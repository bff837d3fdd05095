"""Memory for buffers whose sizes are known only while a call runs.

Each has an *entry*: its address on the C heap, its capacity, and the bytes that it really holds.
The entries lie just before the arena and last as long as it does, so a warm call finds its pages
already mapped. A capacity that is set to 0 grows again within what is held, and so tells how much
the next call needed, at no cost to the code that allocates.
"""

from __future__ import annotations

import ctypes
import weakref

import numpy as np

from gorg.backends.contract import SIZE_LIMIT
from gorg.backends.llvm import memory, primitives
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.storage import ALIGNMENT, aligned_bytes
from gorg.ir.expr import Buffer
from gorg.types.dtypes import BOOL, F64, U8

ADDRESS, CAPACITY, HELD = range(3)
ENTRY_BYTES = 32

# It gives false, and leaves the entry as it was, if there is no room for `count` bytes. It asks for
# twice what it holds first, so that a buffer which grows at each turn is seldom copied.
GROW = f"""\
declare ptr @realloc(ptr, i64)
define internal i1 @grow(ptr %entry, i64 %count) cold noinline nounwind {{
start:
  %is_possible = icmp ult i64 %count, {SIZE_LIMIT}
  br i1 %is_possible, label %measure, label %failed
measure:
  %old = load ptr, ptr %entry
  %held.at = getelementptr i64, ptr %entry, i64 {HELD}
  %recorded = load i64, ptr %held.at
  %is_new = icmp eq ptr %old, null
  %held = select i1 %is_new, i64 0, i64 %recorded
  %least = add i64 %count, {ALIGNMENT}
  %fits = icmp ult i64 %count, %held
  br i1 %fits, label %done, label %generous
generous:
  %doubled = shl i64 %held, 1
  %is_enough = icmp ugt i64 %doubled, %least
  %most = select i1 %is_enough, i64 %doubled, i64 %least
  %first = call ptr @realloc(ptr %old, i64 %most)
  %has_first = icmp ne ptr %first, null
  br i1 %has_first, label %done, label %exact
exact:
  %second = call ptr @realloc(ptr %old, i64 %least)
  %has_second = icmp ne ptr %second, null
  br i1 %has_second, label %done, label %failed
done:
  %new = phi ptr [%old, %measure], [%first, %generous], [%second, %exact]
  %room = phi i64 [%held, %measure], [%most, %generous], [%least, %exact]
  store ptr %new, ptr %entry
  store i64 %room, ptr %held.at
  %ample = shl i64 %least, 1
  %has_more = icmp ult i64 %ample, %room
  %capacity = select i1 %has_more, i64 %ample, i64 %room
  %capacity.at = getelementptr i64, ptr %entry, i64 {CAPACITY}
  store i64 %capacity, ptr %capacity.at
  ret i1 true
failed:
  ret i1 false
}}"""


def arena(count: int, entries: int) -> np.ndarray:
    """So many bytes, after so many empty entries."""
    if not entries:
        return aligned_bytes(count)
    start = -(-entries * ENTRY_BYTES // ALIGNMENT) * ALIGNMENT
    block = aligned_bytes(start + count)
    header = block[:start].view(np.uint64)
    header[:] = 0
    made = block[start:]
    weakref.finalize(made, _release, header).atexit = False
    return made


def _release(header: np.ndarray) -> None:
    free = ctypes.CDLL(None).free
    for address in header[ADDRESS :: ENTRY_BYTES // header.itemsize].tolist():
        free(ctypes.c_void_p(address))


def entry(arena_start: Value, number: Int) -> Value:
    return arena_start.builder.offset(arena_start, U8, (number + 1) * -ENTRY_BYTES)


def exchange(first: Value, second: Value) -> None:
    """Of two entries."""
    for word in (ADDRESS, CAPACITY, HELD):
        one = memory.read(first, word)
        other = memory.read(second, word)
        memory.write(first, word, other)
        memory.write(second, word, one)


def byte_count(point: Point, buffer: Buffer) -> Value:
    """With negative extents as 0. It is `SIZE_LIMIT` if the true count is that or more."""
    b = point.b
    zero = b.constant(0, F64)
    exact = b.integer(buffer.dtype.itemsize)
    rough = b.constant(buffer.dtype.itemsize, F64)
    for extent in buffer.shape:
        exact = b.integer(exact * b.maximum(point.index(extent), 0))
        rough = b.binary("fmul", rough, primitives.emit(b, "max", F64, point.roughly(extent), zero))
    is_possible = b.binary("fcmp olt", rough, b.constant(SIZE_LIMIT, F64), BOOL)
    return b.select(is_possible, exact, SIZE_LIMIT)
