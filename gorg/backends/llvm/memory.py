"""Loads and stores of scalars and vectors.

Only here do values go between a dtype's storage and its arithmetic, and each way is a cast. A bool
is stored as a byte, which is true unless zero.
"""

from __future__ import annotations

from gorg.backends.llvm import primitives
from gorg.backends.llvm.builder import PTR, Builder, Int, Value, suffix, type_text
from gorg.ir.expr import Buffer
from gorg.ir.tiling.costs import LINE_BYTES
from gorg.types.dtypes import BOOL, COMPLEX, I32, I64, INFO, U8, DType

ZEROS = "@zeros"
"""What a load reads in place of memory that it must not touch. It is as long as any tile."""
ZEROS_DEFINITION = f"{ZEROS} = internal constant [2048 x i8] zeroinitializer, align 64"


def _stored(dtype: DType) -> DType:
    return U8 if dtype == BOOL else INFO[dtype].storage


def load(
    b: Builder,
    at: Value,
    dtype: DType,
    lanes: int,
    mask: Value | None = None,
    floor: int | None = 0,
) -> Value:
    """Neighbours from one address, or a gather from a vector of them.

    The load may be hoisted to depth `floor`, and with None stays in order with the stores.
    """
    stored = _stored(dtype)
    tag = b.tag_text(at)
    if mask is not None and mask.lanes == 1 and at.lanes == 1:
        # One flag for all the lanes chooses the address, which needs no branch.
        at = b.select(mask, at, b.named(ZEROS))
        mask = None
    if mask is not None and at.lanes > 1 and not (b.gathers and stored.itemsize >= 4):
        # LLVM would branch around the load of each lane.
        at = b.select(mask, at, b.named(ZEROS))
        mask = None
    if mask is None and at.lanes == 1:
        operands = [at]
        text = f"load {type_text(stored, lanes)}, {at}, align {stored.itemsize}{tag}"
    else:
        zeros = b.constant(0, stored, lanes)
        wanted = _lanes_on(b, mask, lanes)
        if at.lanes == 1 and b.masking == "avx" and stored.itemsize >= 4:
            # If it can tell that no lane of a register is wanted, LLVM 22 may load all of them.
            opaque_zero = b.pure(f"load volatile i64, ptr {ZEROS}", I64, 1)
            wanted |= opaque_zero.differs(0)
        operands = [at, b.constant(stored.itemsize, I32), wanted, zeros]
        name = f"llvm.masked.{'load' if at.lanes == 1 else 'gather'}.{suffix(zeros)}.{suffix(at)}"
        text = b.call_text(name, zeros.type, *operands)
    if floor is None:
        value = b.ordered(text, stored, lanes)
    else:
        value = b.pure(text, stored, lanes, *operands, floor=floor)
    if mask is not None and at.lanes == 1 and b.masking == "avx512":
        # LLVM 22 folds a masked load into its only user, if that has the same mask, and may then
        # take it out again with no mask, so that it reads past the end of the buffer.
        b.fake_use(value)
    arithmetic = INFO[dtype].arithmetic
    return value if stored == arithmetic else primitives.cast(b, value, arithmetic)


def store(
    b: Builder, at: Value, value: Value, mask: Value | None = None, dtype: DType | None = None
) -> None:
    """`dtype` is that of the buffer, and by default the value's own."""
    value = as_stored(value, value.dtype if dtype is None else dtype)
    stored = value.dtype
    if mask is None and at.lanes == 1:
        b.do(f"store {value}, {at}, align {stored.itemsize}{b.tag_text(at)}")
        return
    name = f"llvm.masked.{'store' if at.lanes == 1 else 'scatter'}.{suffix(value)}.{suffix(at)}"
    alignment = b.constant(stored.itemsize, I32)
    b.call_void(name, value, at, alignment, _lanes_on(b, mask, value.lanes))


def as_stored(value: Value, dtype: DType) -> Value:
    stored = _stored(dtype)
    return value if value.dtype == stored else primitives.cast(value.builder, value, stored)


def read(array: Value, index: Int = 0, dtype: DType = I64, lanes: int = 1) -> Value:
    """An item of an array of scalars or vectors, in order with the stores."""
    b = array.builder
    return load(b, b.offset(array, dtype, index * lanes), dtype, lanes, floor=None)


def write(array: Value, index: Int, item: Int) -> None:
    b = array.builder
    value = b.integer(item)
    store(b, b.offset(array, value.dtype, index * value.lanes), value)


def read_pointer(words: Value, index: int) -> Value:
    b = words.builder
    at = b.offset(words, I64, index)
    return b.ordered(f"load ptr, {at}{b.tag_text(at)}", PTR)


def write_pointer(words: Value, index: int, pointer: Value) -> None:
    b = words.builder
    at = b.offset(words, I64, index)
    b.do(f"store {pointer}, {at}{b.tag_text(at)}")


def on_stack(b: Builder, buffer: Buffer, lanes: int = 1) -> Value:
    """Room for a buffer of constant length, which is used so many elements at a time.

    It is cleared here, since LLVM's passes may do anything with code that depends on an undefined
    value, even in a lane that is off.
    """
    assert isinstance(buffer.length, int)
    is_complex = buffer.dtype in COMPLEX
    element = INFO[buffer.dtype].part if is_complex else _stored(buffer.dtype)
    count = buffer.length * (2 if is_complex else 1) // lanes
    kind = f"[{count} x {type_text(element, lanes)}]"
    room = b.alloca(kind)
    b.do(f"store {kind} zeroinitializer, {room}")
    return room


def copy(target: Value, source: Value, buffer: Buffer) -> None:
    """The whole of a buffer of constant length."""
    assert isinstance(buffer.length, int)
    copy_bytes(target, source, buffer.length * buffer.dtype.itemsize)


def copy_bytes(target: Value, source: Value, count: Int) -> None:
    b = target.builder
    b.call_void("llvm.memcpy.p0.p0.i64", target, source, b.integer(count), b.constant(False, BOOL))


def prefetch(at: Value, *, is_soon: bool = False) -> None:
    """Into the second-level cache, or the first if it is to be used soon. No address can fault."""
    b = at.builder
    read, locality, data = (b.constant(flag, I32) for flag in (0, 3 if is_soon else 2, 1))
    b.call_void("llvm.prefetch.p0", at, read, locality, data)


def prefetch_vector(at: Value, dtype: DType, lanes: int, *, is_soon: bool = False) -> None:
    for offset in range(0, lanes * dtype.itemsize, LINE_BYTES):
        prefetch(at.builder.offset(at, U8, offset), is_soon=is_soon)


def _lanes_on(b: Builder, mask: Value | None, lanes: int) -> Value:
    return b.splat(b.constant(True, BOOL) if mask is None else mask, lanes)
