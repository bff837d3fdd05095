"""The C for each scalar primitive. Operands are names or constants, so they may be repeated."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg.backends.opencl.builder import Code, c_type
from gorg.types import dtypes
from gorg.types.dtypes import BOOL, F32, F64, DType

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_CANNOT_OVERFLOW = {"and": "&", "or": "|", "xor": "^", "quot": "/", "rem": "%"}
# The other functions of floats are built-ins of the same name.
_BUILT_INS = {"abs": "fabs", "round": "rint"}
_TANH_ROUNDS_TO_ONE = {F32: 9.02, F64: 19.07}


def constant(value: Any, dtype: DType) -> Code:
    if dtype == BOOL:
        return Code("true" if value else "false")
    if dtype.kind == "f":
        number = np.array(value, dtype)
        bits = f"{int(number.view(f'u{dtype.itemsize}')):#x}{'U' if dtype == F32 else 'UL'}"
        return Code(f"as_{c_type(dtype)}({bits} /* {number[()]!s} */)")
    if int(value) == -(2**63):
        return Code("LONG_MIN")
    return Code(f"({c_type(dtype)}){int(value)}{'UL' if int(value) >= 2**63 else ''}")


def text(primitive: str, dtype: DType, source: DType, *operands: Code) -> str:
    """`dtype` is the result's, and `source` is the first operand's."""
    x, y = operands[0], operands[-1]
    match primitive:
        case "select":
            return f"{x} ? {operands[1]} : {y}"
        case "sparse":
            return str(y)
        case "cast":
            return _cast(x, source, dtype)
        case "bitcast":
            return f"as_{c_type(dtype)}({x})"
        case "lt" | "le" | "eq":
            return f"{x} {_COMPARISONS[primitive]} {y}"
        case "min" | "max":
            # The built-ins drop a NaN, or leave the result undefined.
            is_nan = f" || {x} != {x}" if dtype.kind == "f" else ""
            return f"{x} {'<' if primitive == 'min' else '>'} {y}{is_nan} ? {x} : {y}"
    if dtype.kind != "f":
        return _on_integers(primitive, dtype, x, y)
    if primitive in _ARITHMETIC:
        return f"{x} {_ARITHMETIC[primitive]} {y}"
    if primitive == "scale":
        return f"({x} == 0) | ({y} == 0) ? 0 : {x} * {y}"
    if primitive == "neg":
        return f"-{x}"
    if primitive == "tanh":
        # PoCL's stops one ulp short of 1, even at infinity, so its derivative would never vanish.
        limit, one = constant(_TANH_ROUNDS_TO_ONE[dtype], dtype), constant(1, dtype)
        return f"fabs({x}) > {limit} ? copysign({one}, {x}) : tanh({x})"
    return f"{_BUILT_INS.get(primitive, primitive)}({', '.join(map(str, operands))})"


def _on_integers(primitive: str, dtype: DType, x: Code, y: Code) -> str:
    # Signed overflow is undefined, and C would promote a narrow unsigned type to a signed one.
    own, unsigned = c_type(dtype), "ulong" if dtype.itemsize == 8 else "uint"
    amount = f"({y} & {8 * dtype.itemsize - 1})"
    match primitive:
        case "not":
            return f"!{x}" if dtype == BOOL else f"~{x}"
        case "neg":
            return f"({own})-({unsigned}){x}"
        case "shl":
            return f"({own})(({unsigned}){x} << {amount})"
        case "shr":
            return f"{x} >> {amount}"
        case "add" | "sub" | "mul":
            return f"({own})(({unsigned}){x} {_ARITHMETIC[primitive]} ({unsigned}){y})"
    return f"{x} {_CANNOT_OVERFLOW[primitive]} {y}"


def _cast(x: Code, source: DType, dtype: DType) -> str:
    if dtype == BOOL:
        return f"{x} != 0"
    if source.kind != "f" or dtype.kind == "f":
        return f"({c_type(dtype)}){x}"
    # Both limits are exact as floats, which the greatest integer itself may not be.
    least, greatest = dtypes.limits(dtype)
    low, high = constant(float(least), source), constant(float(greatest + 1), source)
    return (
        f"{x} >= {high} ? {constant(greatest, dtype)} : {x} > {low} ? ({c_type(dtype)}){x}"
        f" : {x} != {x} ? {constant(0, dtype)} : {constant(least, dtype)}"
    )
