"""The C for each scalar primitive. Operands are names or constants, so they may be repeated."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg.backends.opencl.builder import Code, c_type, call
from gorg.ir.halves import HALF
from gorg.types import dtypes
from gorg.types.dtypes import BOOL, F32, F64, DType

_ON_ANY = {
    "select": "{0} ? {1} : {2}",
    "rarely": "{0}",
    "sparse": "{1}",
    "bitcast": "as_{own}({0})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
}
# The other functions of floats are built-ins of the same name.
_ON_FLOATS = _ON_ANY | {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "scale": "({0} == 0) | ({1} == 0) ? 0 : {0} * {1}",
    "abs": "fabs({0})",
    "exp2": "pow(({own})2, {0})",
    "multiplied_pow": "pow({0}, {1})",
    "round": "rint({0})",
    # The built-ins drop a NaN, or leave the result undefined.
    "min": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "max": "{0} > {1} || {0} != {0} ? {0} : {1}",
}
_ON_INTEGERS = _ON_ANY | {
    # Signed overflow is undefined, and C would promote a narrow unsigned type to a signed one.
    "add": "({own})(({unsigned}){0} + ({unsigned}){1})",
    "sub": "({own})(({unsigned}){0} - ({unsigned}){1})",
    "mul": "({own})(({unsigned}){0} * ({unsigned}){1})",
    "neg": "({own})-({unsigned}){0}",
    "shl": "({own})(({unsigned}){0} << ({1} & {last_bit}))",
    "shr": "{0} >> ({1} & {last_bit})",
    "quot": "{0} / {1}",
    "rem": "{0} % {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
}
_TANH_ROUNDS_TO_ONE = {F32: 9.02, F64: 19.07}

# `vload_half` and `vstore_half` need no extension, unlike arithmetic on halves.
CONVERSIONS = """\
float from_f16(ushort bits) { return vload_half(0, (const private half *)&bits); }
ushort to_f16(float x) { ushort bits; vstore_half_rte(x, 0, (private half *)&bits); return bits; }
float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
ushort to_bf16(float x) {
    const uint bits = as_uint(x);
    return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
"""


def constant(value: Any, dtype: DType) -> Code:
    if dtype == BOOL:
        return Code("true" if value else "false")
    if dtype in HALF:
        return constant(float(value), F32)
    if dtype in dtypes.FLOAT:  # By its bits, which is exact for infinity and NaN too.
        number = np.array(value, dtype)
        bits = int(number.view(f"u{dtype.itemsize}"))
        suffix = "UL" if dtype.itemsize == 8 else "U"
        return Code(f"as_{c_type(dtype)}({bits:#x}{suffix} /* {number[()]!s} */)")
    if int(value) == -(2**63):  # C has no negative literals, and 2**63 is no long.
        return Code("LONG_MIN")
    return Code(f"({c_type(dtype)}){int(value)}{'UL' if int(value) >= 2**63 else ''}")


def text(primitive: str, dtype: DType, source: DType, *operands: Code) -> str:
    """`dtype` is the result's, and `source` is the first operand's."""
    x = operands[0]
    if primitive == "cast":
        return _cast(x, source, dtype)
    if primitive == "not" and dtype == BOOL:
        return f"!{x}"
    if primitive == "tanh":
        # PoCL's stops one ulp short of 1, even at infinity, so its derivative would never vanish.
        limit = constant(_TANH_ROUNDS_TO_ONE[dtype], dtype)
        return f"fabs({x}) > {limit} ? copysign({constant(1, dtype)}, {x}) : tanh({x})"
    table = _ON_FLOATS if dtype in dtypes.FLOAT else _ON_INTEGERS
    if primitive not in table:
        return str(call(primitive, *operands))
    unsigned = "ulong" if dtype.itemsize == 8 else "uint"
    last_bit = 8 * dtype.itemsize - 1
    return table[primitive].format(
        *operands, own=c_type(dtype), unsigned=unsigned, last_bit=last_bit
    )


def _cast(x: Code, source: DType, dtype: DType) -> str:
    if dtype == BOOL:
        return f"{x} != 0"
    if dtype in HALF:
        name = dtypes.NAMES[dtype]
        return f"from_{name}(to_{name}({x}))"
    if source not in dtypes.FLOAT or dtype in dtypes.FLOAT:
        return f"({c_type(dtype)}){x}"
    # Both limits are exact as floats, which the greatest integer itself may not be.
    least, greatest = dtypes.limits(dtype)
    low = constant(float(least), source)
    high = constant(float(greatest + 1), source)
    return (
        f"{x} >= {high} ? {constant(greatest, dtype)} : {x} > {low} ? ({c_type(dtype)}){x}"
        f" : {x} != {x} ? {constant(0, dtype)} : {constant(least, dtype)}"
    )
