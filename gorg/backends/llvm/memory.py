"""Loads and stores of scalars and vectors. A bool is a byte in memory, and true unless zero."""

from __future__ import annotations

from gorg.backends.llvm.builder import Builder, Value, suffix, type_text
from gorg.types.dtypes import BOOL, I32, I64, U8, DType

ZEROS = "@zeros"
"""What a load reads in place of memory that it must not touch. It is as long as any tile."""
ZEROS_DEFINITION = f"{ZEROS} = internal constant [2048 x i8] zeroinitializer, align 64"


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
    stored = U8 if dtype == BOOL else dtype
    if mask is not None and mask.lanes == 1 and at.lanes == 1:
        at, mask = b.select(mask, at, b.named(ZEROS)), None
    if mask is None and at.lanes == 1:
        operands = [at]
        text = f"load {type_text(stored, lanes)}, {at}, align {stored.itemsize}"
    else:
        zeros = b.constant(0, stored, lanes)
        wanted = _lanes_on(b, mask, lanes)
        if at.lanes == 1 and b.masking == "avx" and stored.itemsize >= 4:
            # If it can tell that no lane of a register is wanted, LLVM 22 may load all of them.
            wanted = b.binary("or", wanted, _secretly_false(b))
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
        b.pretend_to_use(value)
    return b.compare("ne", value, b.constant(0, U8)) if dtype == BOOL else value


def store(b: Builder, at: Value, value: Value, mask: Value | None = None) -> None:
    if value.dtype == BOOL:
        value = b.convert("zext", value, U8)
    assert value.dtype is not None
    if mask is None and at.lanes == 1:
        b.do(f"store {value}, {at}, align {value.dtype.itemsize}")
        return
    name = f"llvm.masked.{'store' if at.lanes == 1 else 'scatter'}.{suffix(value)}.{suffix(at)}"
    alignment = b.constant(value.dtype.itemsize, I32)
    b.do(b.call_text(name, "void", value, at, alignment, _lanes_on(b, mask, value.lanes)))


def prefetch(b: Builder, at: Value) -> None:
    read, second_level, data = (b.constant(flag, I32) for flag in (0, 2, 1))
    b.do(b.call_text("llvm.prefetch.p0", "void", at, read, second_level, data))


def _secretly_false(b: Builder) -> Value:
    return b.compare("ne", b.pure(f"load volatile i64, ptr {ZEROS}", I64, 1), 0)


def _lanes_on(b: Builder, mask: Value | None, lanes: int) -> Value:
    return b.splat(b.constant(True, BOOL) if mask is None else mask, lanes)
