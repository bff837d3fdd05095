"""The element types, their names in type strings, and the classes that group them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from gorg.errors import TypeCheckError

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

FLOAT = frozenset({F32, F64})
INTEGRAL = frozenset({I8, I16, I32, I64, U8, U16, U32, U64})
NUM = FLOAT | INTEGRAL
BITS = INTEGRAL | {BOOL}
ANY = NUM | {BOOL}

# Closed under intersection, so whatever unification narrows a variable to has a name.
CLASSES = {"Num": NUM, "Float": FLOAT, "Integral": INTEGRAL, "Bits": BITS}
CLASS_NAMES = {members: name for name, members in CLASSES.items()}

NAMES = {dtype: "bool" if dtype is BOOL else f"{dtype.kind}{8 * dtype.itemsize}" for dtype in ANY}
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
    if dtype not in NAMES:
        raise TypeCheckError(
            f"dtype {dtype} is not supported: gorg has bool, integers of 8 to 64 bits,"
            " float32 and float64"
        )
    return BY_NAME[NAMES[dtype]]


def holds_exactly(target: DType, source: DType) -> bool:
    """Whether every value of `source` is a value of `target`."""
    if source.kind in "iu" and target.kind == "f":
        return source.itemsize < target.itemsize  # NumPy calls i64 to f64 safe; it rounds.
    return bool(np.can_cast(source, target, "safe"))


def limits(dtype: DType) -> tuple[int | float, int | float]:
    """The least and greatest value."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
