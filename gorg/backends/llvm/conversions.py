"""Between f32 and the bits of a 16-bit float, with no call of a library.

Narrowing rounds to nearest, with ties to even. A NaN keeps its sign and its leading bits.
"""

from __future__ import annotations

import attrs

from gorg.backends.llvm.builder import Value
from gorg.ir.halves import HALF
from gorg.types.dtypes import BF16, F32, U32, DType

_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000
# An f32 has this many more bits of fraction than an f16, and this much more bias in its exponent.
_EXTRA_BITS = 13
_EXTRA_BIAS = (127 - 15) << 23
# The bits of 2**-14, below which an f16 is subnormal, and of 2**16, which is beyond its range.
_LEAST_NORMAL = (127 - 14) << 23
_TOO_LARGE = (127 + 16) << 23


def widen(x: Value) -> Value:
    """A 16-bit float as an f32. Any other value is left as it is."""
    if x.dtype not in HALF:
        return x
    b = x.builder
    if x.known is not None:
        wide = b.constant(float(x.known), F32, x.lanes)
    elif x.dtype == BF16:
        wide = b.convert("bitcast", _with("shl", b.convert("zext", x, U32), 16), F32)
    elif b.converts_f16:
        half = b.pure(f"bitcast {x} to {_half_type(x)}", x.dtype, x.lanes, x)
        wide_type = attrs.evolve(x, dtype=F32).type
        wide = b.pure(f"fpext {_half_type(x)} {half.text} to {wide_type}", F32, x.lanes, half)
    else:
        wide = b.convert("bitcast", _from_f16(b.convert("zext", x, U32)), F32)
    b.narrow[wide.text] = x
    return wide


def narrow(x: Value, dtype: DType) -> Value:
    """An f32 as a 16-bit float."""
    b = x.builder
    known = b.narrow.get(x.text)
    if known is not None and known.dtype == dtype:
        return known
    if dtype == BF16 or not b.converts_f16:
        convert = _to_bf16 if dtype == BF16 else _to_f16
        return b.convert("trunc", convert(b.convert("bitcast", x, U32)), dtype)
    # Or LLVM may merge it with an earlier conversion from f64, into one that needs a library.
    x = b.intrinsic("arithmetic.fence", x)
    half = b.pure(f"fptrunc {x} to {_half_type(x)}", dtype, x.lanes, x)
    return b.pure(f"bitcast {_half_type(x)} {half.text} to {half.type}", dtype, x.lanes, half)


def _half_type(x: Value) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _with(instruction: str, bits: Value, number: int) -> Value:
    return bits.builder.binary(instruction, bits, bits.builder.constant(number, U32))


def _is_below(magnitude: Value, bound: int) -> Value:
    b = magnitude.builder
    return b.compare("slt", magnitude, b.constant(bound, U32))  # SSE compares only with a sign.


def _plus(bits: Value, addend: float) -> Value:
    """A sum of f32s, from bits to bits."""
    b = bits.builder
    total = b.binary("fadd", b.convert("bitcast", bits, F32), b.constant(addend, F32))
    return b.convert("bitcast", total, U32)


def _rounded(bits: Value, dropped: int) -> Value:
    """Shifted right. A carry out of the fraction raises the exponent, as it should."""
    is_odd = _with("and", _with("lshr", bits, dropped), 1)
    return _with("lshr", _with("add", bits, (1 << dropped - 1) - 1) + is_odd, dropped)


def _to_bf16(bits: Value) -> Value:
    is_number = _is_below(_with("and", bits, _MAGNITUDE), _INFINITY + 1)
    quiet = _with("or", _with("lshr", bits, 16), 0x40)
    return bits.builder.select(is_number, _rounded(bits, 16), quiet)


def _to_f16(bits: Value) -> Value:
    b = bits.builder
    magnitude = _with("and", bits, _MAGNITUDE)
    # The last bit of an f32 near 0.5 is worth as much as that of a subnormal f16.
    subnormal = _with("and", _plus(magnitude, 0.5), 0xFFFF)
    normal = _rounded(_with("sub", magnitude, _EXTRA_BIAS), _EXTRA_BITS)
    nan = _with("or", _with("and", _with("lshr", magnitude, _EXTRA_BITS), 0x3FF), 0x7E00)
    result = b.select(_is_below(magnitude, _INFINITY + 1), b.constant(0x7C00, U32), nan)
    result = b.select(_is_below(magnitude, _TOO_LARGE), normal, result)
    result = b.select(_is_below(magnitude, _LEAST_NORMAL), subnormal, result)
    return result | _with("and", _with("lshr", bits, 16), 0x8000)


def _from_f16(bits: Value) -> Value:
    b = bits.builder
    normal = _with("add", _with("shl", _with("and", bits, 0x7FFF), _EXTRA_BITS), _EXTRA_BIAS)
    # This has the leading 1 of the least normal number, which is then taken away.
    subnormal = _plus(_with("add", normal, 1 << 23), -(2.0**-14))
    result = b.select(_is_below(normal, _TOO_LARGE), normal, _with("or", normal, _INFINITY))
    result = b.select(_is_below(normal, _LEAST_NORMAL), subnormal, result)
    return result | _with("shl", _with("and", bits, 0x8000), 16)
