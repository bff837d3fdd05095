"""The element types, as a record each, and the classes that group them.

Code asks what sort a dtype is by its class, as in `dtype in FLOAT`, so a new row here joins every
rule of its class. `dtype.kind` is only for arrays that come from outside and may have any dtype.
"""

from __future__ import annotations

import enum
from typing import Any, TypeAlias

import attrs
import ml_dtypes
import numpy as np

from gorg.errors import TypeCheckError

DType: TypeAlias = np.dtype[Any]


class Kind(enum.Enum):
    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()


@attrs.frozen
class Info:
    """All that gorg knows of a dtype. NumPy's `dtype.kind` is no guide: bfloat16's is "V"."""

    name: str
    """In type strings and saved files."""
    kind: Kind
    storage: DType
    """What arrays hold. This object stands for the dtype everywhere, so `is` compares dtypes."""
    arithmetic: DType
    """What an op computes in, before it rounds its result."""
    accumulator: DType
    """What a long sum is kept in."""
    part: DType
    """That of the real and of the imaginary part. A real dtype is its own."""


INFO: dict[DType, Info] = {}


def _define(
    name: str,
    kind: Kind,
    storage: type,
    *,
    arithmetic: DType | None = None,
    accumulator: DType | None = None,
    part: DType | None = None,
) -> DType:
    dtype = np.dtype(storage)
    arithmetic = dtype if arithmetic is None else arithmetic
    accumulator = arithmetic if accumulator is None else accumulator
    INFO[dtype] = Info(name, kind, dtype, arithmetic, accumulator, dtype if part is None else part)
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
F64 = _define("f64", Kind.FLOAT, np.float64)
F32 = _define("f32", Kind.FLOAT, np.float32, accumulator=F64)
F16 = _define("f16", Kind.FLOAT, np.float16, arithmetic=F32)
BF16 = _define("bf16", Kind.FLOAT, ml_dtypes.bfloat16, arithmetic=F32)
C128 = _define("c128", Kind.COMPLEX, np.complex128, part=F64)
C64 = _define("c64", Kind.COMPLEX, np.complex64, accumulator=C128, part=F32)

# The rows above, as messages list them: for a type string, and for a `dtype` argument.
NAMES_IN_BRIEF = "bool, i8 to i64, u8 to u64, f16, bf16, f32, f64, c64, c128"
_IN_WORDS = "bool, integers of 8 to 64 bits, floats of 16 to 64, complex64 and complex128"


def _of_kind(kind: Kind) -> frozenset[DType]:
    return frozenset(dtype for dtype, info in INFO.items() if info.kind is kind)


FLOAT = _of_kind(Kind.FLOAT)
SIGNED = _of_kind(Kind.SIGNED)
UNSIGNED = _of_kind(Kind.UNSIGNED)
COMPLEX = _of_kind(Kind.COMPLEX)
INTEGRAL = SIGNED | UNSIGNED
INEXACT = FLOAT | COMPLEX
NUM = FLOAT | INTEGRAL
NUMBER = NUM | COMPLEX
BITS = INTEGRAL | {BOOL}
ANY = NUMBER | {BOOL}

# The largest come first, for `class_name`.
CLASSES = {
    "Number": NUMBER,
    "Num": NUM,
    "Bits": BITS,
    "Integral": INTEGRAL,
    "Inexact": INEXACT,
    "Float": FLOAT,
    "Complex": COMPLEX,
}

NAMES = {dtype: info.name for dtype, info in INFO.items()}
BY_NAME = {name: dtype for dtype, name in NAMES.items()}


def class_name(members: frozenset[DType]) -> str:
    """Any set of dtypes, as a scheme writes it: `Float`, or `Inexact | i64 | u64`."""
    parts = []
    rest = set(members)
    for name, whole in CLASSES.items():
        if whole <= rest:
            parts.append(name)
            rest -= whole
    return " | ".join(parts + sorted((NAMES[x] for x in rest), key=lambda x: (x[0], len(x), x)))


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
    if source in INTEGRAL and source.itemsize == 8 and target in INEXACT:
        return False  # NumPy calls i64 to f64 safe; it rounds.
    return bool(np.can_cast(source, target, "safe"))


def finfo(dtype: DType) -> Any:
    """`np.finfo`, which would refuse bf16."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def limits(dtype: DType) -> tuple[int | float, int | float]:
    """The least and greatest value."""
    if dtype in INEXACT:
        return -np.inf, np.inf
    if dtype == BOOL:
        return 0, 1
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)
