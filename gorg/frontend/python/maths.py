"""`math`, `cmath`, the numeric builtins and NumPy's scalar classes, for symbolic arguments.

Where Python raises, the call does. These run in scalar loops, so a check is of the operand, which
is ready before the function is, and is left out where the operand's formula rules the error out.
"""

from __future__ import annotations

import cmath
import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gorg.errors import BadValueError, RangeError, ZeroDivisorError
from gorg.frontend.numpy import Row, digits, elementwise
from gorg.frontend.python import integers, scalars
from gorg.frontend.python.scalars import real, result
from gorg.frontend.scipy import special
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, refuse
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.base import literal_of, require_rank
from gorg.ops.effects.checking import require
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.casting import Cast, is_exact, is_float, require_class
from gorg.ops.elementwise.table import Elementwise
from gorg.ops.shapes.extents import conformed
from gorg.types import dtypes, sizes
from gorg.types.terms import TensorType
from gorg.types.variables import members

_Test: TypeAlias = Callable[..., Any]
"""From the operands to whether Python raises. It gives False if that is known not to happen."""

# The greatest operands whose results are finite.
_LAST_EXP = math.log(sys.float_info.max)
_LAST_COSH = 710.4758600739439
# How many ops back to look for the sign of an operand. The sum of three squares takes six.
_DEPTH = 8


def _forbid(happens: Any, error: type[BadValueError | RangeError] = BadValueError) -> None:
    if happens is not False:
        kind = "domain" if error is BadValueError else "range"
        require(~happens, error, f"math {kind} error")


def _sign(x: Node, depth: int = _DEPTH) -> int:
    """1 if its formula shows that it is never below 0, -1 if never above, and otherwise 0."""
    literal = literal_of(x)
    if literal is not None:
        return 1 if (literal.real >= 0).all() else -1 if (literal.real <= 0).all() else 0
    if not depth or not members(x.dtype) <= dtypes.FLOAT:  # Integers wrap.
        return 0
    name = "identity" if isinstance(x.op, Cast) else None
    name = x.op.name if isinstance(x.op, Elementwise) else name
    if name in ("abs", "cosh", "exp", "hypot", "sqrt", "square"):
        return 1
    if name == "pow":
        return int(np.array_equal(literal_of(x.inputs[1]), 2))  # type: ignore[arg-type]
    if name in ("identity", "negative"):
        return _sign(x.inputs[0], depth - 1) * (-1 if name == "negative" else 1)
    if name not in ("add", "multiply"):
        return 0
    if name == "multiply" and x.inputs[0] is x.inputs[1]:
        return 1
    first, second = (_sign(operand, depth - 1) for operand in x.inputs)
    return first * second if name == "multiply" else first * (first == second)


def _is_infinite(x: Node) -> Any:
    return not (isinstance(x.op, Cast) and is_exact(x.inputs[0])) and abs(x) == math.inf


def _exceeds(limit: float, x: Node) -> Any:
    """Python passes an infinity on."""
    return _sign(x) >= 0 and (x > limit) & (x < math.inf)


def _is_pole(x: Node) -> Any:
    return (x <= 0) & (x == xp.floor(x))


def _of_reals(function: Row, domain: _Test | None = None, overflow: _Test | None = None) -> Row:
    def maths(*operands: Any) -> Any:
        floats = [real(x) for x in operands]
        _forbid(domain is not None and domain(*floats))
        _forbid(overflow is not None and overflow(*floats), RangeError)
        return result(function(*floats), *operands)

    return maths


def _finite(function: Row, *operands: Node) -> Node:
    """For an overflow that the operands do not show simply."""
    found: Node = function(*operands)
    were_finite = functools.reduce(operator.and_, map(xp.isfinite, operands))
    _forbid(~xp.isfinite(found) & were_finite, RangeError)
    return found


def _sqrt(x: Any, /) -> Any:
    node = real(x)
    is_natural = isinstance(x, SymbolicSize) and sizes.is_nonnegative(symbolic.as_size(x))
    _forbid(not is_natural and _sign(node) <= 0 and node < 0)
    return result(xp.sqrt(node), x)


def _natural_log(x: Any) -> Node:
    if not holds_nodes(x) and x > 0:  # It may be an int that no float can hold.
        return as_node(math.log(x))
    node = real(x)
    _forbid(node <= 0)
    return xp.log(node)


def _log(x: Any, base: Any = None, /) -> Any:
    if base is None:
        return result(_natural_log(x), x)
    above = _natural_log(x)
    below = _natural_log(base)
    if holds_nodes(base) or base == 1:
        require(below != 0, ZeroDivisorError, "the base of a logarithm cannot be 1")
    return result(above / below, x, base)


def _pow(x: Node, y: Node) -> Node:
    base = literal_of(x)
    exponent = literal_of(y)
    is_safe = (base is not None and base > 0) or (exponent is not None and exponent in range(64))
    if not is_safe:
        is_complex = (x < 0) & (x > -math.inf) & (xp.floor(y) < y)
        _forbid(is_complex | ((x == 0) & (y < 0) & (y > -math.inf)))
    return _finite(xp.pow, x, y)


def _has_no_remainder(x: Node, y: Node) -> Any:
    return (xp.isinf(x) & ~xp.isnan(y)) | ((y == 0) & ~xp.isnan(x))


def _remainder(x: Node, y: Node) -> Node:
    """`x` less the nearest multiple of `y`."""
    sign = xp.copysign(1.0, xp.stop_gradient(x))
    return xp.where(xp.isinf(y), x, sign * (0.0 - scalars.to_multiple(sign * x, abs(y))))


def _hypot(*coordinates: Node) -> Node:
    first, *others = coordinates
    return functools.reduce(xp.hypot, others, first) if others else abs(first)


def _vector(values: Any) -> Node:
    """The elements of an iterable, as floats."""
    if not isinstance(values, Node | np.ndarray):
        elements = [real(x) for x in values]
        return xp.stack(elements) if elements else xp.zeros(0)
    node = as_node(values)
    require_rank(node, 1, "a sequence of numbers is needed, not {}")
    require_class(node, dtypes.ANY - dtypes.COMPLEX)
    return node.astype(dtypes.F64)


def _paired(p: Node, q: Node) -> Node:
    """`q`, if it is as long as `p`. Neither may stretch."""
    problem = "both sequences must have the same length"
    if sizes.is_nonzero(p.type.shape.sizes[0] - q.type.shape.sizes[0]):
        refuse(problem, BadValueError)
    return conformed(q, TensorType(q.dtype, p.type.shape), problem)


def _dist(p: Any, q: Any, /) -> Any:
    start = _vector(p)
    gaps = abs(start - _paired(start, _vector(q)))
    if gaps.type.shape.sizes[0] in (1, 2, 3):
        return numbers.number(_hypot(*gaps))
    # In units of the longest side, no square overflows or vanishes.
    longest = xp.stop_gradient(xp.max(xp.concat([gaps, xp.zeros(1)])))
    unit = xp.where((longest > 0) & (longest < math.inf), longest, 1)
    length = unit * xp.sqrt(xp.sum(xp.square(gaps / unit)))
    return numbers.number(xp.where(xp.any(xp.isinf(gaps)), math.inf, length))


def _two_sum(x: Node, y: Node) -> tuple[Node, Node]:
    """The sum, and what rounding took from it."""
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


def _exact_sum(terms: Node) -> Node:
    """A pass moves the sum into one number, and leaves errors. It repeats until those are small."""

    def is_rough(state: tuple[Node, Node]) -> Any:
        total, errors = state
        return xp.sum(abs(errors)) > abs(total) * 2.0**-20

    fixed = xp.stop_gradient(terms)
    first = xp.scan(_two_sum, xp.zeros(()), fixed)
    total, errors = xp.while_loop(is_rough, lambda state: xp.scan(_two_sum, *state), first)
    # The last term is 0, and has the derivative.
    exact = total + xp.sum(errors) + xp.sum(terms - fixed)
    return xp.where(xp.isfinite(first[0]), exact, xp.sum(terms))


def _fsum(seq: Any, /) -> Any:
    terms = _vector(seq)
    found = _exact_sum(terms)
    _forbid(xp.any(terms == math.inf) & xp.any(terms == -math.inf))
    _forbid(~xp.isfinite(found) & xp.all(xp.isfinite(terms)), RangeError)
    return numbers.number(found)


def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    if not isinstance(iterable, Node):
        return functools.reduce(operator.mul, iterable, start)
    dtype = (start * xp.ones((), iterable.dtype)).dtype  # Unlike `np.prod`, it does not widen.
    return start * xp.prod(iterable, 0, dtype=dtype)


def _sumprod(p: Any, q: Any, /) -> Any:
    if isinstance(p, Node) and isinstance(q, Node) and p.ndim == q.ndim == 1:
        products = p * _paired(p, q)
        return xp.sum(products, dtype=(0 + products).dtype)
    left = list(p)
    right = list(q)
    if len(left) != len(right):
        refuse("both sequences must have the same length", BadValueError)
    terms = [*map(operator.mul, left, right)]
    if not all(map(numbers.is_number, terms)) or not any(is_float(as_node(x).dtype) for x in terms):
        return sum(terms)
    # Python's floats are multiplied and added with more digits than they have.
    x = _vector(left)
    y = _vector(right)
    return numbers.number(_exact_sum(xp.concat([x * y, _lost(x, y)])))


def _lost(x: Node, y: Node) -> Node:
    """What rounding took from a product, or 0 where the factors are too large to tell."""
    error = xp.stop_gradient(scalars.product_error(x, y))
    return xp.where(xp.isfinite(error), error, 0)


def _fma(x: Node, y: Node, z: Node) -> Node:
    total, error = _two_sum(x * y, z)
    rest = xp.stop_gradient(error + _lost(x, y))
    found = xp.where(xp.isfinite(rest) & (rest != 0), total + rest, total)
    is_finite = xp.isfinite(x) & xp.isfinite(y)
    found = xp.where(is_finite & xp.isinf(z), z, found)
    _forbid(xp.isnan(found) & ~(xp.isnan(x) | xp.isnan(y) | xp.isnan(z)))
    _forbid(xp.isinf(found) & is_finite & xp.isfinite(z), RangeError)
    return found


def _isclose(
    convert: Callable[[Any], Node], a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0
) -> Any:
    x = convert(a)
    y = convert(b)
    for tolerance in rel_tol, abs_tol:
        if holds_nodes(tolerance) or tolerance < 0:
            require(~(real(tolerance) < 0), BadValueError, "tolerances must be non-negative")
    gap = abs(x - y)
    is_near = (gap <= real(rel_tol) * xp.maximum(abs(x), abs(y))) | (gap <= real(abs_tol))
    return result((x == y) | (is_near & ~xp.isinf(x) & ~xp.isinf(y)), a, b, rel_tol, abs_tol)


def _rounding(function: Callable[[Node], Node], method: str, x: Any, /) -> Any:
    """NumPy's scalars mostly lack the method. `floor` and `ceil` then make a float of them."""
    dtype = as_node(x).dtype
    if numbers.is_number(x) or not isinstance(dtype, np.dtype) or hasattr(dtype.type, method):
        return scalars.whole(function, x)
    if method == "__trunc__":
        refuse(f"type numpy.{dtype} doesn't define __trunc__ method; use int()")
    return scalars.whole(function, x if isinstance(x, SymbolicSize) else real(x))


def _frexp(x: Any, /) -> tuple[Any, Any]:
    fraction, exponent = digits.frexp(real(x))
    return result(fraction, x), result(exponent.astype(dtypes.I64), x)


def _ldexp(x: Any, i: Any, /) -> Any:
    if not numbers.is_number(i):
        refuse("Expected an int as second argument to ldexp; use int()")
    shift = as_node(scalars.index(i))
    return result(_finite(lambda node: digits.ldexp(node, shift), real(x)), x, i)


def _nextafter(x: Any, y: Any, /, *, steps: Any = None) -> Any:
    if steps is None:
        return result(xp.nextafter(real(x), real(y)), x, y)
    count = as_node(scalars.index(steps))
    require(count >= 0, BadValueError, "steps must be a non-negative integer")
    goal = real(y)
    return result(xp.fori_loop(0, count, lambda _, z: xp.nextafter(z, goal), real(x)), x, y, steps)


def _ulp(x: Node) -> Node:
    size = abs(xp.stop_gradient(x))
    gap = xp.nextafter(size, xp.where(size == sys.float_info.max, 0, math.inf)) - size
    return xp.where(xp.isinf(size), size, abs(gap))


def _complex(z: Any) -> Node:
    return scalars.scalar(z, dtypes.ANY).astype(dtypes.C128)


def _of_complex(function: Row, domain: _Test | None = None, *, may_overflow: bool = False) -> Row:
    def maths(z: Any, /) -> Any:
        node = _complex(z)
        _forbid(domain is not None and domain(node))
        return result(_finite(function, node) if may_overflow else function(node), z)

    return maths


def _complex_log(z: Any, base: Any = None, /) -> Any:
    logarithm = _of_complex(xp.log, lambda node: node == 0)
    if base is None:
        return logarithm(z)
    above = as_node(logarithm(z))
    below = as_node(logarithm(base))
    _forbid(below == 0)
    return result(above / below, z, base)


def _polar(z: Any, /) -> tuple[Any, Any]:
    node = _complex(z)
    return result(_finite(xp.abs, node), z), result(complexes.angle(node), z)


def _rect(r: Node, phi: Node) -> Node:
    """A zero stays one beside an infinity or NaN."""
    angle = xp.where((r == 0) & ~xp.isfinite(phi), 0, phi)
    across = xp.where((angle == 0) & ~xp.isfinite(r), angle, r * xp.sin(angle))
    return complexes.from_parts(r * xp.cos(angle), across)


def _has_no_phase(turning: Node, growing: Node) -> Any:
    """Of the part of an operand in which a function is periodic, and the other part."""
    return xp.isinf(turning) & ~xp.isnan(growing)


_MATH: dict[str, Row] = {
    **{name: _of_reals(getattr(xp, name)) for name in ("asinh", "atan", "atan2", "copysign")},
    **{name: _of_reals(getattr(xp, name)) for name in ("erf", "erfc", "tanh")},
    **{name: _of_reals(getattr(xp, name)) for name in ("isfinite", "isinf", "isnan")},
    **{name: _of_reals(getattr(xp, name), _is_infinite) for name in ("cos", "sin", "tan")},
    **{name: getattr(integers, name) for name in ("comb", "factorial", "perm")},
    **{name: getattr(integers, name) for name in ("gcd", "isqrt", "lcm")},
    **{
        name: functools.partial(_rounding, getattr(xp, name), f"__{name}__")
        for name in ("ceil", "floor", "trunc")
    },
    "acos": _of_reals(xp.acos, lambda x: abs(x) > 1),
    "acosh": _of_reals(xp.acosh, lambda x: x < 1),
    "asin": _of_reals(xp.asin, lambda x: abs(x) > 1),
    "atanh": _of_reals(xp.atanh, lambda x: abs(x) >= 1),
    "cbrt": _of_reals(elementwise.cbrt),
    "cosh": _of_reals(xp.cosh, overflow=lambda x: _exceeds(_LAST_COSH, abs(x))),
    "degrees": _of_reals(lambda x: x * (180 / math.pi)),
    "dist": _dist,
    "exp": _of_reals(xp.exp, overflow=functools.partial(_exceeds, _LAST_EXP)),
    "exp2": _of_reals(
        lambda x: 2.0**x, overflow=functools.partial(_exceeds, math.nextafter(1024, 0))
    ),
    "expm1": _of_reals(xp.expm1, overflow=functools.partial(_exceeds, _LAST_EXP)),
    "fabs": _of_reals(xp.abs),
    "fma": _of_reals(_fma),
    "fmod": _of_reals(elementwise.fmod, _has_no_remainder),
    "frexp": _frexp,
    "fsum": _fsum,
    "gamma": _of_reals(functools.partial(_finite, special.gamma), _is_pole),
    "hypot": _of_reals(_hypot),
    "isclose": functools.partial(_isclose, real),
    "ldexp": _ldexp,
    "lgamma": _of_reals(
        functools.partial(_finite, xp.lgamma), lambda x: _is_pole(x) & (x > -math.inf)
    ),
    "log": _log,
    "log10": _of_reals(xp.log10, lambda x: x <= 0),
    "log1p": _of_reals(xp.log1p, lambda x: _sign(x) <= 0 and x <= -1),
    "log2": _of_reals(xp.log2, lambda x: x <= 0),
    "modf": lambda x, /: tuple(result(part, x) for part in digits.modf(real(x))),
    "nextafter": _nextafter,
    "pow": _of_reals(_pow),
    "prod": _prod,
    "radians": _of_reals(lambda x: x * (math.pi / 180)),
    "remainder": _of_reals(_remainder, _has_no_remainder),
    "sinh": _of_reals(xp.sinh, overflow=lambda x: _exceeds(_LAST_COSH, abs(x))),
    "sqrt": _sqrt,
    "sumprod": _sumprod,
    "ulp": _of_reals(_ulp),
}

_CMATH: dict[str, Row] = {
    **{name: _of_complex(getattr(xp, name)) for name in ("acos", "acosh", "asin", "asinh", "sqrt")},
    **{name: _of_complex(getattr(xp, name)) for name in ("isfinite", "isinf", "isnan")},
    "atan": _of_complex(xp.atan, lambda z: (z.real == 0) & (abs(z.imag) == 1)),
    "atanh": _of_complex(xp.atanh, lambda z: (abs(z.real) == 1) & (z.imag == 0)),
    "cos": _of_complex(xp.cos, lambda z: _has_no_phase(z.real, z.imag), may_overflow=True),
    "cosh": _of_complex(xp.cosh, lambda z: _has_no_phase(z.imag, z.real), may_overflow=True),
    "exp": _of_complex(
        xp.exp, lambda z: xp.isinf(z.imag) & (z.real > -math.inf), may_overflow=True
    ),
    "isclose": functools.partial(_isclose, _complex),
    "log": _complex_log,
    "log10": _of_complex(xp.log10, lambda z: z == 0),
    "phase": _of_complex(complexes.angle),
    "polar": _polar,
    "rect": _of_reals(_rect, lambda r, phi: _has_no_phase(phi, r) & (r != 0)),
    "sin": _of_complex(xp.sin, lambda z: _has_no_phase(z.real, z.imag), may_overflow=True),
    "sinh": _of_complex(xp.sinh, lambda z: _has_no_phase(z.imag, z.real), may_overflow=True),
    "tan": _of_complex(xp.tan, lambda z: xp.isinf(z.real) & xp.isfinite(z.imag)),
    "tanh": _of_complex(xp.tanh, lambda z: xp.isinf(z.imag) & xp.isfinite(z.real)),
}

# By NumPy's codes, since some dtypes have two classes, as `int64` and `longlong` are on Linux.
_SCALAR_CLASSES = [np.dtype(code).type for code in "?bhilqBHILQefdFD"]

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(math, name): row for name, row in _MATH.items() if hasattr(math, name)},
    **{getattr(cmath, name): row for name, row in _CMATH.items()},
    **{kind: functools.partial(scalars.to_numpy, kind) for kind in _SCALAR_CLASSES},
    abs: scalars.magnitude,
    bool: scalars.to_bool,
    complex: scalars.to_complex,
    divmod: lambda x, y, /: (x // y, x % y),
    float: scalars.to_float,
    int: scalars.to_int,
    operator.index: scalars.index,
    pow: integers.power,
    round: scalars.rounded,
}
"""From Python's own function to what builds it, where some argument is or holds a symbolic one."""
