"""Python's conversions of one number, as `int(x)`, `round(x)` and `np.float32(x)` make them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.errors import BadValueError, RangeError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, refuse
from gorg.graph.symbolic import NumpySize, SymbolicSize
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.base import require_rank
from gorg.ops.effects.checking import require
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.casting import as_bool, is_complex, is_exact, require_class, weak_type
from gorg.ops.elementwise.table import is_real
from gorg.types import dtypes
from gorg.types.promotion import Weak
from gorg.types.variables import members

# The greatest power of 10 that f64 holds exactly.
_EXACT_DIGITS = 22
# A product with this splits an f64 into two halves whose own products are exact.
_SPLITTER = 2.0**27 + 1


def scalar(x: Any, allowed: frozenset[dtypes.DType] = dtypes.ANY - dtypes.COMPLEX) -> Node:
    if isinstance(x, list | tuple):
        refuse(f"one number is needed, not a {type(x).__name__}")
    node = as_node(x)
    require_rank(node, 0, "one number is needed, not {}; NumPy's functions take arrays")
    require_class(node, allowed)
    return node


def real(x: Any) -> Node:
    """What C code is given for a float argument."""
    if type(x) is int:  # It may have over 64 bits.
        return as_node(float(x))
    return scalar(x).astype(dtypes.F64)


def result(value: Any, *operands: Any) -> Any:
    """The Python number that a function of `operands` gives."""
    is_measure = all(map(numbers.is_of_sizes, operands))
    return numbers.alias(value, numbers.Measure if is_measure else numbers.Number)


def index(x: Any) -> Any:
    """`operator.index`: a Python int, from an integer of any kind."""
    if not holds_nodes(x):
        return operator.index(x)
    if not isinstance(x, SymbolicSize):
        scalar(x, dtypes.BITS if numbers.is_number(x) else dtypes.INTEGRAL)
    return to_int(x)


def whole(rounding: Callable[[Node], Node], x: Any) -> Any:
    """The Python int that `rounding` makes of a real number."""
    if isinstance(x, SymbolicSize):
        return symbolic.public(symbolic.as_size(x), as_node)
    node = scalar(x)
    if is_exact(node):
        if dtypes.U64 in members(node.dtype):
            require(node < 2**63, RangeError, "the result is no Python int of 64 bits")
        return result(node.astype(dtypes.I64), x)
    require(~xp.isnan(node), BadValueError, "cannot convert float NaN to integer")
    numbers.require_in_range(node)
    return result(rounding(node).astype(dtypes.I64), x)


def to_int(x: Any, /, base: Any = None) -> Any:
    if base is not None:
        if holds_nodes(x):
            refuse("int() can't convert non-string with explicit base")
        return int(x, operator.index(base))
    return whole(lambda node: node, x)  # The cast truncates.


def to_float(x: Any, /) -> Any:
    return result(real(x), x)


def to_complex(real: Any = 0, imag: Any = None) -> Any:
    first = scalar(real, dtypes.ANY)
    if imag is None:
        return result(first.astype(dtypes.C128), real)
    second = scalar(imag, dtypes.ANY)
    x = complexes.real(first).astype(dtypes.F64)
    y = complexes.real(second).astype(dtypes.F64)
    # Adding a real number's imaginary part would lose the sign of a zero.
    x = x if is_real(second) else x - complexes.imag(second)
    y = y if is_real(first) else y + complexes.imag(first)
    return result(complexes.from_parts(x, y), real, imag)


def to_bool(x: Any, /) -> Any:
    if isinstance(x, list | tuple):
        return bool(x)
    if isinstance(x, SymbolicSize):
        return x != 0
    node = as_node(x)
    if node.type.shape.sizes and all(size == 1 for size in node.type.shape.sizes):
        node = node.reshape(())
    require_rank(node, 0, "the truth of {} is ambiguous; use any() or all()")
    return result(as_bool(node), x)


def to_numpy(kind: type[np.generic], x: Any, /) -> Any:
    """A scalar class of NumPy's, which converts arrays and lists too."""
    dtype = dtypes.as_dtype(np.dtype(kind))
    if isinstance(x, SymbolicSize) and dtype is dtypes.I64:
        return NumpySize(symbolic.as_size(x), as_node)
    if isinstance(x, list | tuple):
        return xp.stack([to_numpy(kind, y) if holds_nodes(y) else kind(y) for y in x])
    if dtype is dtypes.BOOL:
        return as_bool(x)
    if weak_type(x) is Weak.COMPLEX and dtype not in dtypes.COMPLEX:
        refuse(f"a Python complex cannot be converted to {kind.__name__}; take its real part")
    if weak_type(x) is Weak.FLOAT and dtype in dtypes.INTEGRAL:
        x = to_int(x)
    if isinstance(x, SymbolicSize) and weak_type(x):
        x = numbers.as_operand(x)  # So that the call checks that it fits.
    return xp.asarray(x, dtype)


def product_error(x: Node, y: Node) -> Node:
    """What rounding took from `x * y`, by Dekker's method."""

    def halves(z: Node) -> tuple[Node, Node]:
        stretched = z * _SPLITTER
        high = stretched - (stretched - z)
        return high, z - high

    x_high, x_low = halves(x)
    y_high, y_low = halves(y)
    error: Node = (x_high * y_high - x * y) + x_high * y_low + x_low * y_high + x_low * y_low
    return error


def to_multiple(size: Any, unit: Any) -> Node:
    """What takes `size` to the nearest multiple of a positive `unit`, or to the even one of two."""
    rest = size % unit
    gap = unit - rest
    is_odd = size % (2 * unit) >= unit
    return xp.where((rest > gap) | ((rest == gap) & is_odd), gap, -rest)


def _to_places(x: Node, digits: int) -> Node:
    """Python rounds the exact value, so a tie that only the product made is no tie."""
    if abs(digits) > _EXACT_DIGITS:
        refuse(f"a float is rounded to at most {_EXACT_DIGITS} places, not {digits}", BadValueError)
    unit = as_node(10.0 ** abs(digits))
    if digits < 0:
        nearest = xp.copysign(abs(x) + to_multiple(abs(x), unit), x)
        return xp.where(xp.isfinite(x), nearest, x)
    scaled = x * unit
    error = product_error(x, unit)
    is_false_tie = (abs(scaled - xp.round(scaled)) == 0.5) & (error != 0)
    count = xp.round(xp.where(is_false_tie, scaled + xp.copysign(0.25, error), scaled))
    return xp.where(abs(scaled) < 2.0**53, count / unit, x)


def rounded(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return whole(lambda node: node if is_exact(node) else xp.round(node), number)
    digits = operator.index(ndigits)
    if not holds_nodes(number):
        return round(number, digits)
    node = scalar(number)
    if not numbers.is_number(number):
        return number if is_exact(node) and digits >= 0 else np.round(node, digits)
    if not is_exact(node):
        return result(_to_places(xp.stop_gradient(node), digits), number)
    value = to_int(number)
    if digits >= 0:
        return value
    unit = 10**-digits
    if 2 * unit >= 2**63:
        refuse(f"an int of 64 bits cannot be rounded to {digits} places", BadValueError)
    return value + result(to_multiple(as_node(value), unit), number)


def magnitude(x: Any, /) -> Any:
    if isinstance(x, numbers.Number) and is_complex(x):
        overflows = (xp.abs(x) == math.inf) & xp.isfinite(x)
        require(~overflows, RangeError, "absolute value too large")
    return abs(x)
