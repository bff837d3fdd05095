"""The element types, as a record each, and the classes that group them.

Code asks what sort a dtype is by its class, as in `dtype in FLOAT`, so a new row here joins every
rule of its class. `dtype.kind` is only for arrays that come from outside and may have any dtype.
"""

from __future__ import annotations

import enum
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.errors import TypeCheckError

DType: TypeAlias = np.dtype[Any]


class Kind(enum.Enum):
    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()


@attrs.frozen
class Info:
    """All that gorg knows of a dtype. NumPy's `dtype.kind` is no guide: bfloat16's is "V"."""

    name: str
    """In type strings and saved files."""
    kind: Kind
    storage: DType
    """What arrays hold. This object stands for the dtype everywhere, so `is` compares dtypes."""
    arithmetic: DType
    """What kernels compute in. A backend converts to it on a load, and back on a store."""
    accumulator: DType
    """What a long sum is kept in."""


INFO: dict[DType, Info] = {}


def _define(
    name: str, kind: Kind, storage: type, *, arithmetic: Any = None, accumulator: Any = None
) -> DType:
    dtype = np.dtype(storage)
    arithmetic = dtype if arithmetic is None else np.dtype(arithmetic)
    accumulator = arithmetic if accumulator is None else np.dtype(accumulator)
    INFO[dtype] = Info(name, kind, dtype, arithmetic, accumulator)
    return dtype


BOOL = _define("bool", Kind.BOOL, np.bool_)
I8 = _define("i8", Kind.SIGNED, np.int8)
I16 = _define("i16", Kind.SIGNED, np.int16)
I32 = _define("i32", Kind.SIGNED, np.int32)
I64 = _define("i64", Kind.SIGNED, np.int64)
U8 = _define("u8", Kind.UNSIGNED, np.uint8)
U16 = _define("u16", Kind.UNSIGNED, np.uint16)
U32 = _define("u32", Kind.UNSIGNED, np.uint32)
U64 = _define("u64", Kind.UNSIGNED, np.uint64)
F32 = _define("f32", Kind.FLOAT, np.float32, accumulator=np.float64)
F64 = _define("f64", Kind.FLOAT, np.float64)

# The rows above, as messages list them: for a type string, and for a `dtype` argument.
NAMES_IN_BRIEF = "bool, i8 to i64, u8 to u64, f32, f64"
_IN_WORDS = "bool, integers of 8 to 64 bits, float32 and float64"


def _of_kind(kind: Kind) -> frozenset[DType]:
    return frozenset(dtype for dtype, info in INFO.items() if info.kind is kind)


FLOAT = _of_kind(Kind.FLOAT)
SIGNED = _of_kind(Kind.SIGNED)
UNSIGNED = _of_kind(Kind.UNSIGNED)
INTEGRAL = SIGNED | UNSIGNED
NUM = FLOAT | INTEGRAL
BITS = INTEGRAL | {BOOL}
ANY = NUM | {BOOL}

# Closed under intersection, so whatever unification narrows a variable to has a name.
CLASSES = {"Num": NUM, "Float": FLOAT, "Integral": INTEGRAL, "Bits": BITS}
CLASS_NAMES = {members: name for name, members in CLASSES.items()}

NAMES = {dtype: info.name for dtype, info in INFO.items()}
BY_NAME = {name: dtype for dtype, name in NAMES.items()}


def as_dtype(spec: Any) -> DType:
    """The one object that stands for a dtype, given anything that `np.dtype` takes."""
    if isinstance(spec, str) and spec in ("i8", "u8"):
        word = "int" if spec == "i8" else "uint"
        raise TypeCheckError(
            f"dtype {spec!r} is ambiguous: 8 bits in a type string, 8 bytes in NumPy;"
            f" write gorg.{word}8 or gorg.{word}64"
        )
    try:
        dtype = np.dtype(spec).newbyteorder("=")
    except (TypeError, ValueError):
        raise TypeCheckError(f"{spec!r} is not a dtype; write one such as gorg.float32") from None
    if dtype not in INFO:
        raise TypeCheckError(f"dtype {dtype} is not supported: gorg has {_IN_WORDS}")
    return INFO[dtype].storage


def holds_exactly(target: DType, source: DType) -> bool:
    """Whether every value of `source` is a value of `target`."""
    if source in INTEGRAL and target in FLOAT:
        return source.itemsize < target.itemsize  # NumPy calls i64 to f64 safe; it rounds.
    return bool(np.can_cast(source, target, "safe"))


def limits(dtype: DType) -> tuple[int | float, int | float]:
    """The least and greatest value."""
    if dtype in FLOAT:
        return -np.inf, np.inf
    if dtype == BOOL:
        return 0, 1
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)
