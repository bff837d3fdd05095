"""Exact work on the digits of numbers: a float's exponent and fraction, and common divisors."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg.graph.node import Node, as_node
from gorg.ops import namespace as xp
from gorg.ops.elementwise.casting import converted, promote, require_class, weak_type
from gorg.ops.elementwise.exponents import Exponent, Fraction
from gorg.ops.indexing.gathering import gather
from gorg.types import dtypes
from gorg.types.promotion import Rule, Weak

# 2 to this power takes any fraction beyond the range of f64, in either direction.
_REACH = 1100
_POWERS = np.ldexp(1.0, np.arange(-_REACH // 2, _REACH // 2 + 1))


def _real(x: Any) -> Node:
    (node,) = promote([x], Rule.INEXACT)
    require_class(node, dtypes.FLOAT)
    return node


def _scaled(x: Node, exponent: Node) -> Node:
    """`x * 2**exponent` in two halves, since f64 may not hold the whole power."""
    total = xp.clip(exponent, -_REACH, _REACH) + _REACH
    half = total >> 1
    result: Node = x * gather(as_node(_POWERS), half) * gather(as_node(_POWERS), total - half)
    return result


def frexp(x: Any) -> tuple[Node, Node]:
    node = _real(x)
    return Fraction()(node), Exponent()(node)


def ldexp(x1: Any, x2: Any) -> Node:
    """From the fraction, only the last product can round."""
    # NumPy takes its narrowest loop for a Python int beside an array of integers.
    is_narrow = weak_type(x1) is Weak.INT and not weak_type(x2) and as_node(x2).dtype != bool
    node = xp.astype(x1, dtypes.F16) if is_narrow else _real(x1)
    shift = converted(x2, dtypes.I32) if weak_type(x2) is Weak.INT else as_node(x2)
    require_class(shift, dtypes.BITS - {dtypes.U64})
    fraction, exponent = frexp(node.astype(dtypes.F64))
    exponent = exponent + xp.clip(shift.astype(dtypes.I64), -2 * _REACH, 2 * _REACH)
    return _scaled(fraction, exponent).astype(node.dtype)


def modf(x: Any) -> tuple[Node, Node]:
    node = _real(x)
    whole = xp.trunc(node)
    rest = xp.where(xp.isinf(node), 0, node - whole)
    # Where nothing is left the zero has the sign of `x`, and the slope is still 1.
    return xp.where(xp.signbit(node) & (rest == 0), -(0.0 - rest), rest), whole


def spacing(x: Any) -> Node:
    node = xp.stop_gradient(_real(x))
    away = xp.where(node < 0, xp.astype(-np.inf, node.dtype), np.inf)
    gap: Node = xp.nextafter(node, away) - node
    return gap


def bitwise_count(x: Any) -> Node:
    """Of the magnitude. Neighbouring fields are added up, from pairs of bits to bytes."""
    node = as_node(x)
    require_class(node, dtypes.BITS)
    bits = node.astype(dtypes.U64)
    bits = xp.where(node < 0, -bits, bits)
    bits = bits - ((bits >> 1) & 0x5555555555555555)
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    total: Node = (bits * 0x0101010101010101) >> 56
    return total.astype(dtypes.U8)


def _integers(x1: Any, x2: Any) -> list[Node]:
    operands = promote([x1, x2])
    require_class(operands[0], dtypes.INTEGRAL)
    return xp.broadcast_arrays(*operands)


def gcd(x1: Any, x2: Any) -> Node:
    """Euclid's algorithm, until every pair is done."""

    def step(pair: list[Node]) -> list[Node]:
        x, y = pair
        return [xp.where(y == 0, x, y), x % y]

    found, _ = xp.while_loop(lambda pair: xp.any(pair[1] != 0), step, _integers(x1, x2))
    return xp.abs(found)


def lcm(x1: Any, x2: Any) -> Node:
    x, y = _integers(x1, x2)
    result: Node = abs(x // gcd(x, y)) * abs(y)
    return result
