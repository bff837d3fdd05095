"""The instructions for each scalar primitive, on scalars and vectors alike."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import attrs

from gorg.backends.llvm import conversions
from gorg.backends.llvm.builder import Builder, Value, suffix, type_text
from gorg.backends.llvm.slow_paths import Deferred, Rare, Written, force, rarely
from gorg.backends.llvm.slow_paths import any_lane as any_lane
from gorg.ir.halves import HALF
from gorg.types.dtypes import BOOL, F32, F64, FLOAT, I32, I64, INFO, SIGNED, DType, limits

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "fmod": "frem"}
# The others have their own names. LLVM turns frem, sin, cos, tan and pow into a libm call per lane,
# which `ir/maths/` leaves to slow paths.
_FLOAT_INTRINSICS = {"abs": "fabs", "round": "roundeven", "fma": "fmuladd", "multiplied_pow": "pow"}
# Within this range around it, f64s are 1 apart.
_ORIGIN = 1.5 * 2.0**52
_EXACT_RANGE = 2**51


def emit(b: Builder, primitive: str, dtype: DType, *operands: Value) -> Value:
    """`dtype` is the result's. If that is a 16-bit float, it is given as an f32."""
    # What a rare condition selects stays deferred until there is a branch for it.
    wanted = operands[::2] if isinstance(operands[0], Rare) else operands
    if primitive != "defer" and not any(isinstance(x, Deferred) for x in wanted):
        return _write(b, primitive, dtype, operands, {})
    write = functools.partial(_write, b, primitive, dtype, operands)
    lanes = max(x.lanes for x in operands)
    return Deferred(b, "", dtype, lanes, max(x.depth for x in operands), write=write)


def _write(
    b: Builder, primitive: str, dtype: DType, operands: Sequence[Value], written: Written
) -> Value:
    first = force(operands[0], written)
    if primitive == "select" and isinstance(first, Rare):
        _, slow, usual = operands
        return rarely(first, lambda: force(slow, dict(written)), force(usual, written), slow)
    operands = [conversions.widen(force(x, written)) for x in operands]
    x = operands[0]
    match primitive:
        case "select":
            return b.select(*operands)
        case "sparse" | "defer":
            return operands[-1]
        case "rarely":
            return Rare(b, x.text, x.dtype, x.lanes, x.depth, x.known)
        case "cast":
            return conversions.widen(cast(b, x, dtype))
        case "bitcast":
            return b.convert("bitcast", x, dtype)
    if x.dtype in FLOAT:
        return _on_floats(b, primitive, *operands)
    return _on_integers(b, primitive, x, operands[-1])


def _on_floats(b: Builder, primitive: str, x: Value, *others: Value) -> Value:
    y = others[0] if others else x
    if primitive in _FLOAT_INSTRUCTIONS:
        return b.binary(_FLOAT_INSTRUCTIONS[primitive], x, y)
    if primitive in ("lt", "le", "eq"):
        return b.binary(f"fcmp o{primitive}", x, y, BOOL)
    if primitive == "scale":
        return _unless_zero(b, y, _unless_zero(b, x, b.binary("fmul", x, y)))
    if primitive == "neg":
        return b.pure(f"fneg {x}", x.dtype, x.lanes, x)
    if primitive in ("min", "max"):
        # The first select is one instruction on x86, and gives the second operand if either is NaN.
        wins = b.binary("fcmp olt" if primitive == "min" else "fcmp ogt", x, y, BOOL)
        winner = b.select(wins, x, y)
        if b.is_simplified:  # LLVM's passes would join the two tests, which took twice as long.
            winner = b.intrinsic("arithmetic.fence", winner)
        return b.select(b.binary("fcmp uno", x, x, BOOL), x, winner)
    return b.intrinsic(_FLOAT_INTRINSICS.get(primitive, primitive), x, *others)


def _unless_zero(b: Builder, tested: Value, x: Value) -> Value:
    return b.select(cast(b, tested, BOOL), x, b.constant(0, x.dtype))


def add_product(b: Builder, x: Value, y: Value, total: Value, absorbs: bool) -> Value:
    """One more term of a dot product. If that `absorbs`, a term with a factor of 0 is left out."""
    if absorbs:
        x, y = _unless_zero(b, y, x), _unless_zero(b, x, y)
    return b.intrinsic("fmuladd", x, y, total)


def has_no_nan(b: Builder, values: Sequence[Value]) -> Value:
    """One bool for all the lanes of all the floats among `values`. A comparison looks at two."""
    values = [conversions.widen(x) for x in values]
    pairs: list[tuple[Value, Value]] = []
    for dtype in filter(FLOAT.__contains__, INFO):  # In a fixed order, which a set has not.
        floats = [x for x in values if x.dtype == dtype]
        half = (len(floats) + 1) // 2
        pairs += zip(floats[:half], floats[-half:], strict=True)
    ordered = (b.binary("fcmp ord", x, y, BOOL) for x, y in pairs)
    lanes = functools.reduce(operator.and_, ordered)
    if lanes.lanes == 1:
        return lanes
    text = b.call_text(f"llvm.vector.reduce.and.{suffix(lanes)}", "i1", lanes)
    return b.pure(text, BOOL, 1, lanes)


def fold(b: Builder, primitive: str, x: Value) -> Value:
    """Combine the two halves of a vector, until one lane is left."""
    while x.lanes > 1:
        half = x.lanes // 2
        low = b.shuffle(x, x, range(half))
        high = b.shuffle(x, x, range(half, 2 * half))
        x = emit(b, primitive, x.dtype, low, high)
    return x


def _on_integers(b: Builder, primitive: str, x: Value, y: Value) -> Value:
    sign = "s" if x.dtype in SIGNED else "u"
    match primitive:
        case "neg":
            return b.binary("sub", b.constant(0, x.dtype), x)
        case "not":
            return b.binary("xor", x, b.constant(-1, x.dtype))
        case "lt" | "le" | "eq":
            return b.compare("eq" if primitive == "eq" else sign + primitive, x, y)
        case "min" | "max" if x.dtype == BOOL:
            return x & y if primitive == "min" else x | y
        case "min" | "max":
            return b.intrinsic(sign + primitive, x, y)
        case "quot":
            return _quotient(b, x, y)
        case "rem":
            return b.binary(f"{sign}rem", x, y)
        case "shl" | "shr":
            # A shift by the width or more is poison, so the amount is taken modulo the width.
            last = 8 * x.dtype.itemsize - 1
            if y.known is None:
                amount = y & b.constant(last, x.dtype)
            else:
                amount = b.constant(int(y.known) & last, x.dtype)
            shift = "shl" if primitive == "shl" else "ashr" if sign == "s" else "lshr"
            return b.binary(shift, x, amount)
    return b.binary(primitive, x, y)


def _quotient(b: Builder, x: Value, y: Value) -> Value:
    """No vector unit divides integers. A float that holds them gives the right whole part."""
    dtype = x.dtype
    divide = functools.partial(b.binary, "sdiv" if dtype in SIGNED else "udiv", x, y)
    if max(x.lanes, y.lanes) == 1 or (y.known is not None and dtype.itemsize < 8):
        return divide()
    if dtype.itemsize < 8:
        exact = F32 if dtype.itemsize < 4 else F64
        ratio = b.binary("fdiv", cast(b, x, exact), cast(b, y, exact))
        return b.convert("fptosi" if dtype in SIGNED else "fptoui", ratio, dtype)
    # Only AVX-512 converts 64-bit integers. So they go in and out of the low bits of an f64.
    origin = b.constant(_ORIGIN, F64)
    origin_bits = b.convert("bitcast", origin, dtype)
    above, below = (
        b.binary("fsub", b.convert("bitcast", z + origin_bits, F64), origin) for z in (x, y)
    )
    whole = b.intrinsic("trunc", b.binary("fdiv", above, below))
    usual = b.convert("bitcast", b.binary("fadd", whole, origin), dtype) - origin_bits
    offset = _EXACT_RANGE // 2 if dtype in SIGNED else 0
    is_large = b.compare("uge", (x + offset) | (y + offset), _EXACT_RANGE)
    return rarely(is_large, divide, usual)


def _to_integer(b: Builder, x: Value, dtype: DType) -> Value:
    """LLVM saturates a lane at a time on x86, so that is kept for numbers that are out of range."""
    like = attrs.evolve(x, dtype=dtype)
    name = f"llvm.fpto{'s' if dtype in SIGNED else 'u'}i.sat.{suffix(like)}.{suffix(x)}"
    is_wide = limits(dtype)[1] > limits(I32)[1] and (x.lanes == 1 or b.masking != "avx")
    native = I64 if is_wide else I32
    end = b.constant(min(limits(dtype)[1], limits(native)[1]) + 1, x.dtype)
    if dtype in SIGNED:
        is_outside = b.binary("fcmp uge", b.intrinsic("fabs", x), end, BOOL)
    else:
        is_negative = b.binary("fcmp olt", x, b.constant(0, x.dtype), BOOL)
        is_outside = b.binary("fcmp uge", x, end, BOOL) | is_negative
    usual = cast(b, b.convert("fptosi", x, native), dtype)
    return rarely(
        is_outside, lambda: b.pure(b.call_text(name, like.type, x), dtype, x.lanes, x), usual
    )


def cast(b: Builder, x: Value, dtype: DType) -> Value:
    x = conversions.widen(x)
    if dtype in HALF:
        return conversions.narrow(cast(b, x, F32), dtype)
    source = x.dtype
    if dtype == BOOL and source != BOOL:
        instruction = "fcmp une" if source in FLOAT else "icmp ne"
        return b.binary(instruction, x, b.constant(0, source), BOOL)
    if type_text(source) == type_text(dtype):
        return attrs.evolve(x, dtype=dtype, known=None)
    widens = source == BOOL or source.itemsize < dtype.itemsize
    if source in FLOAT and dtype in FLOAT:
        return b.convert("fpext" if widens else "fptrunc", x, dtype)
    if source in FLOAT:
        return _to_integer(b, x, dtype)
    if dtype in FLOAT:
        return b.convert("sitofp" if source in SIGNED else "uitofp", x, dtype)
    if not widens:
        return b.convert("trunc", x, dtype)
    return b.convert("sext" if source in SIGNED else "zext", x, dtype)
