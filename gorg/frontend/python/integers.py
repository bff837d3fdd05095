"""The functions of Python's ints: `math.gcd`, `comb`, `pow` with a modulus, and their kin.

Their steps are those of `ops/numbers.py`, so a result that 64 bits cannot hold raises `RangeError`.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from gorg.errors import BadValueError, RangeError
from gorg.frontend.numpy import digits
from gorg.frontend.python.scalars import index, result
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, refuse
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.effects.checking import require
from gorg.ops.indexing.gathering import gather
from gorg.types import dtypes, sizes

# All that 64 bits can hold.
_FACTORIALS = np.array([math.factorial(n) for n in range(21)])


def _natural(value: Any) -> Node:
    found = index(value)
    if not (symbolic.is_size(found) and sizes.is_nonnegative(symbolic.as_size(found))):
        require(as_node(found) >= 0, BadValueError, "the argument cannot be negative")
    return as_node(found)


def _divisor(x: Any, y: Any) -> Any:
    found = digits.gcd(as_node(x), as_node(y))
    require(found >= 0, RangeError, "the result is no Python int of 64 bits")
    return result(found, x, y)


def gcd(*integers: Any) -> Any:
    first, *others = map(index, integers)
    return functools.reduce(_divisor, others, first) if others else abs(first)


def _multiple(x: Any, y: Any) -> Any:
    return abs(result(as_node(x) // as_node(_divisor(x, y)), x, y) * y)


def lcm(*integers: Any) -> Any:
    first, *others = map(index, integers)
    return functools.reduce(_multiple, others, first) if others else abs(first)


def isqrt(n: Any, /) -> Any:
    """The root of the nearest float is the answer, or one more."""
    square = _natural(n)
    root = xp.sqrt(square.astype(dtypes.F64)).astype(dtypes.I64)
    return result(root - (root * root > square), n)


def factorial(n: Any, /) -> Any:
    count = _natural(n)
    last = len(_FACTORIALS) - 1
    require(count <= last, RangeError, f"64 bits hold no factorial after {last}!; use math.gamma")
    return result(gather(as_node(_FACTORIALS), xp.clip(count, 0, last)), n)


def perm(n: Any, k: Any = None, /) -> Any:
    if k is None:
        return factorial(n)
    size = _natural(n)
    taken = _natural(k)

    def step(i: Any, total: Any) -> Any:
        return total * numbers.number(size - i)

    found = xp.fori_loop(0, xp.where(taken > size, 0, taken), step, 1)
    return result(xp.where(taken > size, 0, as_node(found)), n, k)


def comb(n: Any, k: Any, /) -> Any:
    size = _natural(n)
    taken = _natural(k)

    def step(i: Any, total: Any) -> Any:
        """`total * factor // (i + 1)`, with no product that is much larger than that."""
        factor = numbers.number(size - i)
        return total // (i + 1) * factor + total % (i + 1) * factor // (i + 1)

    found = xp.fori_loop(0, xp.minimum(taken, size - taken), step, 1)
    return result(xp.where(taken > size, 0, as_node(found)), n, k)


def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    given = base, exp, mod
    if not all(map(numbers.is_number, given)):
        refuse("pow with a modulus takes Python's ints; convert each with int()")
    factor, count, modulus = (numbers.as_operand(index(x)) for x in given)
    require(as_node(modulus) != 0, BadValueError, "pow() 3rd argument cannot be 0")
    if holds_nodes(exp) or exp < 0:  # For a `RangeError`, `jit` leaves it to Python if it can.
        require(as_node(count) >= 0, RangeError, "a modular inverse needs numbers that are known")

    def step(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        total, square, bits = state
        chosen = numbers.number(xp.where(bits & 1, square, 1))
        return total * chosen % modulus, square * square % modulus, bits >> 1

    start = 1 % modulus, factor % modulus, count
    return result(xp.while_loop(lambda state: state[2] > 0, step, start)[0], *given)
