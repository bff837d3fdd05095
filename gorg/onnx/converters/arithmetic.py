"""Elementwise ops, casts and matrix products."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.onnx.converter import Converter, choice
from gorg.onnx.converters.logarithms import log
from gorg.onnx.protos import dtype_of
from gorg.onnx.values import Sizes, Value, as_node, dtype


def divide(a: Node, b: Node) -> Any:
    """Integers are rounded towards zero."""
    if dtype(a).kind == "f":
        return a / b
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0))).astype(a.dtype)


def mod(a: Node, b: Node, *, fmod: int = 0) -> Node:
    if not fmod:
        return a % b
    return gorg.copysign(abs(a) % abs(b), a) if dtype(a).kind == "f" else a - divide(a, b) * b


def power(x: Node, exponent: Value) -> Node:
    if dtype(x).kind == "f" and isinstance(exponent, np.ndarray) and not exponent.ndim:
        return x * x if exponent == 2 else x ** float(exponent)
    y = as_node(exponent)
    working = gorg.float64 if dtype(x).kind != "f" and dtype(y).kind == "f" else x.dtype
    return (x.astype(working) ** y.astype(working)).astype(x.dtype)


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
    return gorg.clip(x, low, high)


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
    y = y if alpha == 1 else alpha * y
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else beta * c)
    return y.astype(a.dtype)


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
    "Log": log,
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
