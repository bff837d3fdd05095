"""Python's numbers as nodes: the arguments of a jitted function, carries, and what is made of them.

Among themselves they follow Python, in 64 bits. Beside an array they yield, as in NumPy. Where
Python would raise, or would give what 64 bits cannot hold, the call raises. For a `RangeError`,
`jit` then traces again with the numbers themselves, and Python does the arithmetic.
"""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from gorg.errors import RangeError, StaticRangeError, ZeroDivisorError
from gorg.graph import guesses, places, symbolic
from gorg.graph.node import Node, Parameter, as_literal, as_node, holds_nodes, refuse
from gorg.graph.symbolic import SymbolicSize
from gorg.ops.base import literal_of
from gorg.ops.effects.checking import require
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.casting import astype, is_float_dtype, weak_type
from gorg.ops.elementwise.table import Elementwise, call, where
from gorg.support import frames
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local
from gorg.types.promotion import Weak
from gorg.types.solver import may_not_run
from gorg.types.variables import DTypeVar, Element, members

# An int that is checked is less than this in size. A carry can then take 2**52 steps of up to
# `_STEP` without wrapping, so a loop's counter needs no check.
_LIMIT = 2.0**63 - 2.0**60
_STEP = 256

_A = TypeVar("_A", bound="Alias")
_WEAK = {weak.dtype: weak for weak in Weak}
_OUT_OF_RANGE = "the result is no Python {} of 64 bits; use NumPy's numbers, or floats"
_MIXED_POWERS = "a power of a Python int is a float only if it is negative; make the base a float"


def is_beyond_i64(value: object) -> bool:
    return type(value) is int and not -(2**63) <= value < 2**63


def is_number(value: object) -> bool:
    """Python's own, or what stands for one."""
    return type(value) is bool or isinstance(value, Number) or weak_type(value) is not None


class Alias(Node):
    """It has the value of a plain node, which `as_node` gives. So it is never part of a graph."""

    __slots__ = ()

    def _as_array(self) -> Node:
        return self.inputs[0]

    def __repr__(self) -> str:
        return repr(self._as_array())


def alias(value: Any, kind: type[_A]) -> _A:
    node = as_node(value)
    if isinstance(node._place, places.Place):  # An array of no axes, which may yet be changed.
        node = Elementwise("identity")(node)
    plain = Elementwise("identity")(node)
    assert plain._application is not None
    result = kind(plain._type, plain._origin, plain._application, plain.inputs[0].name)
    plain._application.outputs = (result,)
    return result


def number(value: Any) -> Number:
    """What stands for a Python number with the value of this scalar."""
    return alias(value, Number)


def as_operand(value: Any) -> Node:
    """A node for a function's argument, which stands for a Python number if the value is one."""
    if isinstance(value, Number) or not is_number(value):
        return value if isinstance(value, Node) else as_node(value)
    return alias(value, Measure if isinstance(value, SymbolicSize) else Number)


def _plain(value: Any) -> Any:
    """The Python number itself, if it is known."""
    literal = literal_of(as_node(value)) if isinstance(value, Number) else None
    return value if literal is None else literal.item()


def converted(value: Number, dtype: Element) -> Node:
    """For `casting.converted`."""
    plain = _plain(value)
    if plain is not value:
        return as_literal(plain, dtype)
    wide = as_node(value)
    result = astype(wide, dtype)
    if wide.dtype is dtypes.I64 and members(dtype) & dtypes.INTEGRAL - {dtypes.I64}:
        fits = call("equal", result, wide)
        if isinstance(dtype, DTypeVar):
            fits |= is_float_dtype(dtype)
        require(fits, RangeError, "a Python int does not fit the dtype of the array that it meets")
    return result


def _is_small(value: Any) -> bool:
    return type(value) is int and abs(value) <= _STEP


def is_counting(node: Node) -> bool:
    """Whether it is a carry, or a few steps from one that add up to a small one."""
    distance = 0
    while node.op in (Elementwise("add"), Elementwise("subtract")) and distance <= _STEP:
        literals = [*map(literal_of, node.inputs)]
        steps = [x.item() for x in literals if x is not None]
        if len(steps) != 1 or not _is_small(steps[0]):
            return False
        distance += abs(steps[0]) or 1
        node = node.inputs[literals[0] is not None]
    return distance <= _STEP and isinstance(node, Parameter)


def require_in_range(estimate: Any) -> None:
    """Of an int, given its value or that as a float."""
    estimate = _plain(estimate)
    if not (type(estimate) is int and abs(estimate) < _LIMIT):
        size = call("abs", astype(estimate, dtypes.F64))
        require(size < _LIMIT, RangeError, _OUT_OF_RANGE.format("int"))


def _require_divisor(divisor: Any) -> None:
    if isinstance(divisor, SymbolicSize):
        size = symbolic.as_size(divisor)
        if sizes.is_nonzero(size) or (guesses.is_guessing() and not is_local(size)):
            return  # A guess has assumed that a named size is not 0.
    elif not isinstance(divisor, Node):
        if divisor:
            return
        if not may_not_run():
            refuse("a Python number is divided by zero", ZeroDivisorError)
    require(call("not_equal", divisor, 0), ZeroDivisorError, "a Python number is divided by zero")


def _is_int(value: Any) -> bool:
    return weak_type(value) is Weak.INT


def _as_int(value: Any) -> Any:
    """In arithmetic a bool is an int."""
    if isinstance(value, Number) and value.dtype is dtypes.BOOL:
        return number(astype(value, dtypes.I64))
    return int(value) if type(value) is bool else value


def _floats(*operands: Any) -> list[Node]:
    return [as_node(float(x)) if type(x) is int else astype(x, dtypes.F64) for x in operands]


def _checked(name: str, *operands: Any) -> Node:
    """An op that may take ints out of range."""
    result = call(name, *operands)
    if result.dtype is dtypes.I64 and not is_counting(result):
        require_in_range(call(name, *_floats(*operands)))
    return result


def _division(name: str, x: Any, y: Any) -> Node:
    _require_divisor(y)
    if name == "floor_divide" and _is_int(x) and _is_int(y) and (type(y) is not int or y == -1):
        require_in_range(x)
    return call(name, x, y)


def _power(name: str, x: Any, y: Any) -> Node:
    if _is_int(x) and type(y) is int and y < 0:
        y = float(y)
    elif _is_int(x) and _is_int(y) and _is_negated_counter(y):
        # As in `2**-turn`, which is 1 and then floats, and so has their promoted type.
        require(call("less_equal", y, 0), RangeError, _MIXED_POWERS)
        y = number(astype(y, dtypes.F64))
    if not _is_natural(y) and not (isinstance(x, int | float) and x):
        is_pole = call("equal", x, 0) & ((complexes.real(y) < 0) | (complexes.imag(y) != 0))
        require(~is_pole, ZeroDivisorError, "0 is raised to a negative or complex power")
    if _is_int(x) and _is_int(y):
        if not _is_natural(y):
            require(call("greater_equal", y, 0), RangeError, _MIXED_POWERS)
        return _checked(name, x, y)
    result = call(name, x, y)
    # Python raises for an overflow, and gives a complex root of a negative number.
    is_new = ~call("isfinite", result)
    if result.dtype is dtypes.F64:  # With complex numbers, it may raise for an infinity too.
        is_new &= call("isfinite", x) & call("isfinite", y)
    require(~is_new, RangeError, _OUT_OF_RANGE.format("float"))
    return result


def _is_negated_counter(value: Any) -> bool:
    if isinstance(value, SymbolicSize):
        size = symbolic.as_size(value)
        return is_local(size) and sizes.is_nonnegative(-size)
    node = as_node(value) if isinstance(value, Number) else None
    return node is not None and node.op == Elementwise("negative") and is_counting(node.inputs[0])


def _is_natural(value: Any) -> bool:
    if isinstance(value, SymbolicSize):
        return sizes.is_nonnegative(symbolic.as_size(value))
    return type(value) in (int, float) and value >= 0


def _shift(name: str, x: Any, y: Any) -> Node:
    result = call(name, x, y)
    if not _is_natural(y):
        require(call("greater_equal", y, 0), RangeError, "a shift count is negative")
    if name == "bitwise_left_shift":
        base, count = _floats(x, y)
        require_in_range(call("scale", base, 2**count))
    return result


def _comparison(name: str, x: Any, y: Any) -> Node:
    """Python compares an int with a float exactly, where NumPy rounds the int."""
    kinds = {weak_type(x), weak_type(y)}
    if Weak.COMPLEX in kinds and name not in ("equal", "not_equal"):
        refuse("Python's complex numbers have no order")
    if kinds != {Weak.INT, Weak.FLOAT} or _is_small(x) or _is_small(y):
        return call(name, x, y)
    # No i64 is as great as this, though the greatest rounds to it.
    below = math.nextafter(2.0**63, 0)
    left, right = (call("minimum", *_floats(z), below) if _is_int(z) else z for z in (x, y))
    exact = call(name, astype(x, dtypes.I64), astype(y, dtypes.I64))
    return where(call("equal", left, right), exact, call(name, left, right))


def _inverted(name: str, x: Any) -> Node:
    if x.dtype is dtypes.BOOL and type(x) is not Flag:
        refuse("~ makes -1 or -2 of a Python bool; write np.logical_not")
    return call(name, x)


# For each operator, the row of the elementwise table and what applies it.
_OPERATORS: dict[Callable[..., Any], tuple[str, Callable[..., Node]]] = {
    operator.add: ("add", _checked),
    operator.sub: ("subtract", _checked),
    operator.mul: ("multiply", _checked),
    operator.neg: ("negative", _checked),
    operator.abs: ("abs", _checked),
    operator.pos: ("positive", call),
    operator.truediv: ("divide", _division),
    operator.floordiv: ("floor_divide", _division),
    operator.mod: ("remainder", _division),
    operator.pow: ("pow", _power),
    operator.lshift: ("bitwise_left_shift", _shift),
    operator.rshift: ("bitwise_right_shift", _shift),
    operator.and_: ("bitwise_and", call),
    operator.or_: ("bitwise_or", call),
    operator.xor: ("bitwise_xor", call),
    operator.invert: ("bitwise_invert", _inverted),
    operator.lt: ("less", _comparison),
    operator.le: ("less_equal", _comparison),
    operator.gt: ("greater", _comparison),
    operator.ge: ("greater_equal", _comparison),
    operator.eq: ("equal", _comparison),
    operator.ne: ("not_equal", _comparison),
}
_SYMBOLS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_OF_BOOLS = (operator.and_, operator.or_, operator.xor, operator.invert)


def compute(function: Callable[..., Any], *operands: Any) -> Any:
    """One of Python's operators. Python applies it, if the numbers are known."""
    known = list(map(_plain, operands))
    if not holds_nodes(known) and function is not operator.invert:
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):  # It may not be reached.
            found = function(*known)
            return found if is_beyond_i64(found) else number(found)
    name, apply = _OPERATORS[function]
    given = operands if function in _OF_BOOLS else tuple(map(_as_int, operands))
    are_ints = all(map(_is_int, given))
    if are_ints and any(map(is_beyond_i64, given)):
        refuse(
            "an int of over 64 bits is combined with one that is not known yet", StaticRangeError
        )
    result = apply(name, *given)
    kinds = set(map(type, operands))
    if Flag in kinds and function in _OF_BOOLS and result.dtype is dtypes.BOOL:
        return alias(result, Flag)
    return alias(result, Measure if kinds.isdisjoint({Number, Flag}) else Number)


def _operator(function: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    method = f"__{'r' * is_reflected}{function.__name__.rstrip('_')}__"
    inherited = getattr(Node, method)

    def apply(x1: Number, *others: Any) -> Any:
        if not all(map(is_number, others)):
            return inherited(x1, *others)
        if len(others) > 1:  # For `jit`, this too is a reason to leave it to Python.
            refuse("pow with a modulus needs numbers that are known", StaticRangeError)
        return compute(function, *((*others, x1) if is_reflected else (x1, *others)))

    apply.__code__ = apply.__code__.replace(co_name=_OPERATORS[function][0])  # For errors.
    return apply


def _both(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, is_reflected=True)


class Number(Alias):
    """A scalar that stands for a Python bool, int, float or complex."""

    __slots__ = ()

    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)
    __lshift__, __rlshift__ = _both(operator.lshift)
    __rshift__, __rrshift__ = _both(operator.rshift)
    __and__, __rand__ = _both(operator.and_)
    __or__, __ror__ = _both(operator.or_)
    __xor__, __rxor__ = _both(operator.xor)
    __lt__ = _operator(operator.lt)
    __le__ = _operator(operator.le)
    __gt__ = _operator(operator.gt)
    __ge__ = _operator(operator.ge)
    __eq__ = _operator(operator.eq)
    __ne__ = _operator(operator.ne)
    __neg__ = _operator(operator.neg)
    __pos__ = _operator(operator.pos)
    __abs__ = _operator(operator.abs)
    __invert__ = _operator(operator.invert)
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    @property
    def real(self) -> Number:
        return alias(complexes.real(_as_int(self)), type(self))

    @property
    def imag(self) -> Number:
        return alias(complexes.imag(_as_int(self)), type(self))

    def is_integer(self) -> Number:
        value = self._as_array()
        return alias(call("equal", value - call("floor", value), 0), type(self))

    def conjugate(self) -> Number:
        return alias(complexes.conj(_as_int(self)), type(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on."""
        is_outside = frames.is_asked_from_outside()
        return type(np.zeros((), self.dtype).item()) if is_outside else type(self)

    @property
    def _weak(self) -> Weak | None:
        return _WEAK.get(self.dtype)  # type: ignore[arg-type]

    def _adaptable(self) -> Node:
        if self._weak is None:
            return self._as_array()
        wider = (x for x in dtypes.NUMBER if np.result_type(x, self._weak.value()) == x)
        return converted(self, DTypeVar(frozenset(wider)))


class Flag(Number):
    """A Python bool that a loop carries or a branch gives. Its `~` is `not`, as for NumPy's, which
    it may become on a later turn."""

    __slots__ = ()


class _OfSizes(Alias):
    """What is computed from sizes alone.

    Where `jit` has made them symbolic on its own, the code believes it to be a plain number.
    """

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on."""
        if not guesses.is_asked_by_user():
            return type(self)
        scalar = np.zeros((), self.dtype)[()]
        return type(scalar.item() if isinstance(self, Number) else scalar)

    def __repr__(self) -> str:
        if guesses.is_asked_by_user():
            guesses.note("a number that depends on a size is made into text")
        return f"<number: {self.type}>"

    def __format__(self, specification: str) -> str:
        guesses.note("a number that depends on a size is made into text")
        return repr(self)

    def __hash__(self) -> int:
        if guesses.is_asked_by_user():
            guesses.note("a number that depends on a size is used as a key")
        return object.__hash__(self)


class Measure(_OfSizes, Number):
    """A Python number such as `1 / n`."""

    __slots__ = ()


class Undecided(Measure):
    """A comparison of sizes that their types do not decide. `cond` and `where` can take it."""

    __slots__ = ("_question", "_subject")
    _question: str
    _subject: SymbolicSize

    def __bool__(self) -> NoReturn:  # noqa: PLE0304
        self._subject._undecided(self._question)


def undecided(symbol: str, size: SymbolicSize, other: Any) -> Node:
    if isinstance(other, np.generic):
        other = other.item()
    if not is_number(other) and not isinstance(other, SymbolicSize):
        size._undecided(f"{size} {symbol} {other}")
    name, apply = _OPERATORS[getattr(operator, _SYMBOLS[symbol])]
    result = alias(apply(name, as_operand(size), other), Undecided)
    result._question = f"{size} {symbol} {other}"
    result._subject = size
    return result


def of_ufunc(row: Callable[..., Any], *operands: Any) -> Any:
    """A ufunc of sizes and plain numbers, such as `np.sqrt(n)`, which is a NumPy scalar."""
    result = row(*operands)
    return alias(result, _OfSizes) if isinstance(result, Node) else result


def is_of_sizes(value: object) -> bool:
    return isinstance(value, _OfSizes | SymbolicSize | int | float | np.generic)
