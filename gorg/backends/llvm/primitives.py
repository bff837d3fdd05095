"""The instructions for each scalar primitive, on scalars and vectors alike."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import attrs

from gorg.backends.llvm import conversions
from gorg.backends.llvm.builder import Builder, Value, suffix, type_text
from gorg.ir.halves import HALF
from gorg.types.dtypes import BOOL, F32, FLOAT, INFO, SIGNED, DType

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "fmod": "frem"}
# The others have their own names. LLVM turns sin, cos, tan and pow into a libm call per lane.
_FLOAT_INTRINSICS = {"abs": "fabs", "round": "roundeven", "fma": "fmuladd"}


def emit(b: Builder, primitive: str, dtype: DType, *operands: Value) -> Value:
    """`dtype` is the result's. If that is a 16-bit float, it is given as an f32."""
    operands = tuple(conversions.widen(x) for x in operands)
    x = operands[0]
    match primitive:
        case "select":
            return b.select(*operands)
        case "sparse":
            return operands[1]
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
    if primitive in ("sin", "cos"):
        return _unless_all_zero(primitive, x)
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


def _unless_all_zero(name: str, angle: Value) -> Value:
    """sin or cos by libm, a lane at a time. `maths` asks for that only where it is not 0."""
    b = angle.builder
    is_wanted = any_lane(b, cast(b, angle, BOOL))
    result = [angle if name == "sin" else b.constant(1, angle.dtype, angle.lanes)]
    # A loop of one turn or none, since a branch has no results. Marked cold, the call does not
    # make the code around it keep its values out of registers.
    for _ in b.loop(0, b.select(is_wanted, 1, 0), carry=result):
        call = b.call_text(f"llvm.{name}.{suffix(angle)}", angle.type, angle)
        result[0] = b.ordered(f"{call} cold", angle.dtype, angle.lanes)
    return result[0]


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


def any_lane(b: Builder, mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    return b.pure(b.call_text(f"llvm.vector.reduce.or.{suffix(mask)}", "i1", mask), BOOL, 1, mask)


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
        case "quot" | "rem":
            return b.binary(sign + ("div" if primitive == "quot" else "rem"), x, y)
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
        like = attrs.evolve(x, dtype=dtype)
        name = f"llvm.fpto{'s' if dtype in SIGNED else 'u'}i.sat.{suffix(like)}.{suffix(x)}"
        return b.pure(b.call_text(name, like.type, x), dtype, x.lanes, x)
    if dtype in FLOAT:
        return b.convert("sitofp" if source in SIGNED else "uitofp", x, dtype)
    if not widens:
        return b.convert("trunc", x, dtype)
    return b.convert("sext" if source in SIGNED else "zext", x, dtype)
