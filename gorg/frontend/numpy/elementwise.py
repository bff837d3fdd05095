"""NumPy's elementwise functions and ufuncs that gorg has no function for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.frontend.numpy import Row
from gorg.frontend.numpy.layout import at_least, brought_within, length, stored
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, refuse
from gorg.ops import namespace as xp
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.casting import (
    as_bool,
    as_float,
    is_complex,
    is_exact,
    is_float,
    is_float_dtype,
    promote,
    promote_arrays,
    require_class,
    weak_type,
)
from gorg.ops.elementwise.table import call
from gorg.ops.numbers import is_number
from gorg.types import dtypes, sizes
from gorg.types.promotion import Rule

_LOG_2 = math.log(2)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return xp.nonzero(condition)
    if x is None or y is None:
        refuse("give both x and y, or neither", BadValueError)
    return xp.where(condition, x, y)


def clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Node:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        refuse("give a_min and a_max, or min and max", BadValueError)
    return xp.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def angle(z: Any, deg: bool = False) -> Node:
    radians = complexes.angle(z)
    return radians * (180 / math.pi) if deg else radians


def is_infinity(sign: int, x: Any) -> Node:
    node = as_node(x)
    require_class(node, dtypes.ANY - dtypes.COMPLEX)
    result: Node = xp.isinf(node) & (node > 0 if sign > 0 else node < 0)
    return result


def filled(a: Any, value: float) -> Node:
    """With `value` in place of each NaN."""
    x = as_node(a)
    return x if is_exact(x) else xp.where(xp.isnan(x), xp.astype(value, x.dtype), x)


def nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Node:
    x = as_node(x)
    if is_exact(x):
        return as_node(x)
    if is_complex(x):
        parts = (nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag))
        return complexes.from_parts(*parts)
    greatest = xp.nextafter(xp.astype(math.inf, x.dtype), 0)
    above = xp.astype(greatest if posinf is None else posinf, x.dtype)
    below = xp.astype(-greatest if neginf is None else neginf, x.dtype)
    return xp.where(x == math.inf, above, xp.where(x == -math.inf, below, filled(x, nan)))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Node:
    x = a if weak_type(a) else as_node(a)
    y = b * 1.0 if is_number(b) else as_float(b)
    close: Node = (xp.abs(x - y) <= atol + rtol * abs(y)) & xp.isfinite(y) | xp.equal(x, y)
    return close | xp.isnan(x) & xp.isnan(y) if equal_nan else close


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Node:
    if len(condlist) != len(choicelist):
        refuse(f"{len(condlist)} conditions have {len(choicelist)} choices", BadValueError)
    result, *choices = promote([default, *choicelist])
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = xp.where(condition, choice, result)
    return result


def choose(a: Any, choices: Any, mode: str = "raise") -> Node:
    require_class(as_node(a), dtypes.BITS - {dtypes.U64})
    result, *others = promote(choices)
    index = brought_within(a, 1 + len(others), mode)
    result = xp.broadcast_arrays(result, index)[0]
    for number, choice in enumerate(others, 1):
        result = xp.where(index == number, choice, result)
    return result


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any) -> Node:
    """A later piece wins. A function is given only the elements that its condition picks."""
    x = as_node(x)
    is_several = isinstance(condlist, list | tuple) or as_node(condlist).ndim > x.ndim
    if is_several and as_node(condlist[0]).ndim < x.ndim:
        is_several = False
    conditions = [as_bool(mask) for mask in (condlist if is_several else [condlist])]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(xp.logical_or, conditions))
    if len(funclist) != len(conditions):
        refuse(f"{len(conditions)} conditions have {len(funclist)} pieces", BadValueError)
    result = xp.zeros_like(x)
    for mask, piece in zip(conditions, funclist, strict=True):
        if callable(piece):
            result = result.at[mask].set(stored(piece(x[mask], *args), x))
        else:
            result = xp.where(mask, stored(piece, x), result)
    return result


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x = as_node(a1)
    y = as_node(a2)
    if x.shape != y.shape:
        return False
    return xp.all((x == y) | (xp.isnan(x) & xp.isnan(y)) if equal_nan else x == y)


def array_equiv(a1: Any, a2: Any) -> Any:
    x = as_node(a1)
    y = as_node(a2)
    pairs = zip(reversed(tuple(x.shape)), reversed(tuple(y.shape)), strict=False)
    return all(n == m or n == 1 or m == 1 for n, m in pairs) and xp.all(x == y)


def around(a: Any, decimals: int = 0) -> Node:
    if not isinstance(decimals, int | np.integer):
        refuse(f"decimals is an int, not {decimals!r}", given=decimals)
    x = as_node(a)
    x = x.astype(dtypes.F16) if x.dtype is dtypes.BOOL else x
    if is_complex(x):
        return complexes.from_parts(around(x.real, decimals), around(x.imag, decimals))
    unit = 10.0 ** abs(decimals)
    if not decimals:
        return xp.round(x)
    if decimals < 0:
        return (xp.round(x / unit) * unit).astype(x.dtype)
    return _by_kind(x, lambda: (xp.round(x * unit) / unit).astype(x.dtype), lambda: xp.round(x))


def _by_kind(x: Node, of_floats: Callable[[], Node], of_integers: Callable[[], Node]) -> Node:
    """While the dtype is unknown both formulas are built, and it chooses when it is known."""
    if is_exact(x):
        return of_integers()
    if is_float(x.dtype):
        return of_floats()
    return xp.where(is_float_dtype(x.dtype), of_floats(), of_integers())


def polyval(p: Any, x: Any) -> Node:
    x, coefficients = promote_arrays([x, p])
    return functools.reduce(lambda total, c: total * x + c, [*coefficients], xp.zeros_like(x))


def polyder(p: Any, m: int = 1) -> Node:
    if m < 0:
        refuse(f"the order cannot be negative, as {m} is", BadValueError)
    result = as_node(p)
    if result.ndim != 1:
        refuse("the coefficients are a vector")
    for _ in range(m):
        result = result[:-1] * xp.arange(1, length(result, 0))[::-1]
    return result


def polyint(p: Any, m: int = 1, k: Any = None) -> Node:
    if m < 0:
        refuse(f"the order cannot be negative, as {m} is", BadValueError)
    result = as_node(p)
    if result.ndim != 1:
        refuse("the coefficients are a vector")
    constants = at_least(1, 0.0 if k is None else k)
    for turn in range(m):
        constant = constants[0 if constants.size == 1 else turn]
        result = xp.concat([result / xp.arange(result.size, 0, -1), constant[None]])
    return result


def polynomial_sum(combine: Row, a1: Any, a2: Any) -> Any:
    """The shorter gains leading zeros."""
    vectors = [at_least(1, a) for a in (a1, a2)]
    longest = sizes.maximum(*(known_sizes(x)[0] for x in vectors))
    count = symbolic.public(longest, as_node)
    return combine(*(xp.concat([xp.zeros(count - x.size, x.dtype), x]) for x in vectors))


def cbrt(x: Node) -> Node:
    return call("cbrt", x)


def fmod(x1: Any, x2: Any) -> Node:
    x, y = promote([x1, x2], Rule.NUMBER)

    def of_integers() -> Node:
        rest = x % y
        return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)

    return _by_kind(x, lambda: xp.where(xp.signbit(x), -(-x % abs(y)), x % abs(y)), of_integers)


def skipping_nan(choose: Row, x1: Any, x2: Any) -> Node:
    x, y = promote([x1, x2])
    return xp.where(xp.isnan(x), y, xp.where(xp.isnan(y), x, choose(x, y)))


def logaddexp2(x: Node, y: Node) -> Node:
    gap = xp.where(xp.isinf(x) & (x == y), 0, xp.where(x > y, y - x, x - y))
    return xp.where(x > y, x, y) + xp.log1p(2**gap) / _LOG_2
