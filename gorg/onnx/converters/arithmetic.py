"""Elementwise ops, casts and matrix products."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.onnx.protos import dtype_of
from gorg.onnx.scope import Converter, choice
from gorg.onnx.values import Sizes, Value, as_node, dtype
from gorg.ops.elementwise.table import call
from gorg.types import dtypes


def divide(a: Node, b: Node) -> Any:
    """Integers are rounded towards zero."""
    if dtype(a) in dtypes.FLOAT:
        return a / b
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def mod(a: Node, b: Node, *, fmod: int = 0) -> Node:
    if not fmod:
        return a % b
    return gorg.copysign(abs(a) % abs(b), a) if dtype(a) in dtypes.FLOAT else a - divide(a, b) * b


def power(x: Node, exponent: Value) -> Node:
    """The result has the dtype of `x`, which may be too narrow for the exponent."""
    if dtype(x) not in dtypes.FLOAT:
        return _power_of_integer(x, as_node(exponent)).astype(x.dtype)
    if not _fits(exponent, dtype(x)):
        return _power_in_f64(x, as_node(exponent)).astype(x.dtype)
    if isinstance(exponent, np.ndarray) and not exponent.ndim:
        return x * x if exponent == 2 else x ** float(exponent)
    return x ** as_node(exponent).astype(x.dtype)


def _fits(x: Value, real: np.dtype[Any]) -> bool:
    """Whether that float dtype holds every element exactly."""
    if not isinstance(x, np.ndarray):
        return dtypes.holds_exactly(real, dtype(x))
    with np.errstate(over="ignore"):
        return bool(x.astype(real).tolist() == x.tolist())  # Python compares without rounding.


def _power_in_f64(x: Node, y: Node) -> Node:
    result = x.astype(gorg.float64) ** y.astype(gorg.float64)
    if _fits(y, gorg.float64):
        return result
    was_odd = (y % 2 == 1) & (abs(y.astype(gorg.float64)) >= 2**53)  # Every f64 from there is even.
    return gorg.where(was_odd & gorg.signbit(x), -result, result)


def _power_of_integer(x: Node, y: Node) -> Node:
    x = x.astype(gorg.int64)
    if y.dtype == gorg.uint64:  # In 64 bits, powers repeat after 2**62.
        y = gorg.where(y < 2**62, y, y % 2**62 + 2**62)
    # The op rounds a negative power towards zero, where `**` would raise.
    exact = call("pow", x, y.astype(gorg.int64))
    if dtype(y) not in dtypes.FLOAT:
        return exact
    rounded = _power_in_f64(x, y)
    is_exact = (y == gorg.floor(y)) & (abs(y) < 64) & (abs(rounded) < 2.0**63)
    return gorg.where(is_exact, exact, rounded.astype(gorg.int64))


def cast(x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    """The options are about 8-bit floats."""
    return x.astype(dtype_of(to))


def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    """A constant stays one, though it is cast like a node."""
    if x.dtype == like.dtype:
        return x
    if isinstance(x, Sizes) and like.dtype in (gorg.int32, gorg.int64):
        return Sizes(x.entries, dtype(like))
    result = as_node(x).astype(like.dtype)
    return np.asarray(gorg.evaluate(result)) if isinstance(x, np.ndarray) else result


def clip(x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    """A bound that is left out is the dtype's last finite number."""
    if dtype(x) not in dtypes.FLOAT:
        return gorg.clip(x, low, high)
    greatest = np.finfo(dtype(x)).max
    return gorg.clip(x, -greatest if low is None else low, greatest if high is None else high)


def is_inf(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    return gorg.isinf(x) & gorg.where(x > 0, bool(detect_positive), bool(detect_negative))


def shift(x: Node, count: Node, *, direction: str) -> Any:
    shifts = {"LEFT": gorg.bitwise_left_shift, "RIGHT": gorg.bitwise_right_shift}
    return choice("direction", direction, shifts)(x, count)


def gemm(
    a: Node, b: Node, c: Node | None = None, *,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Node:  # fmt: skip
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = _scaled(y, alpha)
    if c is not None and beta != 0:
        y = y + gorg.broadcast_to(_scaled(c, beta), y.shape)
    return y.astype(a.dtype)


def _scaled(x: Node, factor: float) -> Node:
    """A whole factor leaves integers as integers, which a float would round."""
    if factor == 1:
        return x
    if dtype(x) not in dtypes.FLOAT and factor.is_integer():
        return x * gorg.constant(np.array(int(factor)).astype(dtype(x)))
    return factor * x


def _of_many(function: Converter) -> Converter:
    return lambda *operands: functools.reduce(function, operands)


_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor
    Greater IsNaN Less Log1p MatMul Reciprocal Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan
    Tanh Where"""

CONVERTERS: dict[str, Converter] = {
    **{name: getattr(gorg, name.lower()) for name in _SAME_NAME.split()},
    "And": gorg.logical_and,
    "BitShift": shift,
    "BitwiseAnd": gorg.bitwise_and,
    "BitwiseNot": gorg.bitwise_invert,
    "BitwiseOr": gorg.bitwise_or,
    "BitwiseXor": gorg.bitwise_xor,
    "Cast": cast,
    "CastLike": cast_like,
    "Clip": clip,
    "Det": gorg.linalg.det,
    "Div": divide,
    "Einsum": lambda *operands, equation: gorg.einsum(equation.replace(" ", ""), *operands),
    "Gemm": gemm,
    "IsInf": is_inf,
    "Max": _of_many(gorg.maximum),
    "Mean": lambda *operands: functools.reduce(gorg.add, operands) / len(operands),
    "Min": _of_many(gorg.minimum),
    "Mod": mod,
    "Mul": gorg.multiply,
    "Neg": gorg.negative,
    "Not": gorg.logical_not,
    "Or": gorg.logical_or,
    "Pow": power,
    "Sub": gorg.subtract,
    "Sum": _of_many(gorg.add),
    "Xor": gorg.logical_xor,
}
