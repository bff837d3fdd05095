"""Sizes as a user's code sees them: they do arithmetic, and never guess."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, TypeGuard

import numpy as np

from gorg.errors import TypeCheckError
from gorg.graph import guesses, hooks
from gorg.graph.protocols import Dispatching
from gorg.support import frames
from gorg.tree.containers import PlainTuple
from gorg.types import sizes, syntax
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import Local, is_local
from gorg.types.promotion import Weak
from gorg.types.sizes import Size
from gorg.types.solver import may_not_run
from gorg.types.variables import resolve_size

# NumPy's scalars and arrays come to a size through these, and not by its reflected operators.
_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
}
# What sizes are taken to stay below, in deciding whether arithmetic on an index needs a check.
_LARGEST_NAMED = 2**31
_LARGEST_FROM_DATA = 2**44
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_OF_SIZES: dict[str, Callable[..., Size]] = {
    "absolute": lambda size: sizes.maximum(size, -size),
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "negative": operator.neg,
    "square": lambda size: size * size,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def _of_numbers(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator that the algebra of sizes lacks, and its reflection."""

    def forward(self: SymbolicSize, *others: Any) -> Any:
        return self._as_nodes(function, self, *others)

    return forward, lambda self, other: self._as_nodes(function, other, self)


def _both(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection."""

    def forward(self: SymbolicSize, other: Any) -> Any:
        return self._arithmetic(function, self, other)

    def reflected(self: SymbolicSize, other: Any) -> Any:
        return self._arithmetic(function, other, self)

    for method, prefix in ((forward, ""), (reflected, "r")):  # Messages name the user's call.
        method.__code__ = method.__code__.replace(co_name=f"__{prefix}{function.__name__}__")
    return forward, reflected


class SymbolicSize(Dispatching):
    """A size that is not known until a call. Beside a float or a node, it becomes a node."""

    __slots__ = ("_size", "_to_node")

    _weak: ClassVar[Weak | None] = Weak.INT

    def __init__(self, size: Size, to_node: Callable[[Any], Any]) -> None:
        self._size = size
        self._to_node = to_node

    def _arithmetic(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if isinstance(left, tuple | list | str) or isinstance(right, tuple | list | str):
            return NotImplemented
        for operand in filter(_is_not_i64, (left, right)):
            if is_local(as_size(self)):
                return self._as_nodes(function, left, right)
            guesses.note(f"a size is combined with a {type(operand).__name__}")
        if function in _DIVISIONS and isinstance(right, SymbolicSize):
            if is_local(as_size(right)) and not sizes.is_nonnegative(as_size(right) - 1):
                return self._as_nodes(function, left, right)
            guesses.assume(Comparison(as_size(right), ">=", 1))
        if not (is_size(left) and is_size(right)):
            return self._as_nodes(function, left, right)
        a = as_size(left)
        b = as_size(right)
        if function is operator.pow:
            if isinstance(b, int) and b >= 0 and not _may_overflow([a] * min(b, 64)):
                return self._result(sizes.product([a] * b), left, right)
            if not isinstance(b, int):
                guesses.note(f"{left} ** {right} may be too large for any dtype")
            return self._as_nodes(function, left, right)
        if function in _DIVISIONS:
            if b == 0 and not may_not_run():
                raise ZeroDivisionError(f"{left} divided by 0")
            if b == 0 or function is operator.truediv:
                return self._as_nodes(function, left, right)
            if not (isinstance(b, int) or sizes.is_nonnegative(b) or guesses.is_guessing()):
                return self._as_nodes(function, left, right)
        result = function(a, b)
        if _may_overflow([result]):
            return self._as_nodes(function, left, right)
        return self._result(result, left, right)

    def _result(self, size: Size, *operands: Any) -> Any:
        """NumPy's int if an operand is one."""
        if any(isinstance(x, np.integer | NumpySize) for x in operands):
            return np.int64(size) if isinstance(size, int) else NumpySize(size, self._to_node)
        return public(size, self._to_node)

    def _as_nodes(self, function: Callable[..., Any], *operands: Any) -> Any:
        if all(map(hooks.numbers.is_number, operands)):
            return hooks.numbers.compute(function, *operands)
        return function(*map(hooks.numbers.as_operand, operands))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        is_narrowed = is_local(as_size(self)) and any(map(_is_not_i64, operands))
        if method == "__call__" and not options and not is_narrowed:
            if name in _UFUNCS and all(map(is_size, operands)):
                own = (x if is_int(x) else NumpySize(as_size(x), self._to_node) for x in operands)
                return self._arithmetic(_UFUNCS[name], *own)
            if name in _OF_SIZES and all(map(is_size, operands)):
                return self._result(_OF_SIZES[name](*map(as_size, operands)), np.int64(0))
            if name in _COMPARISONS and all(map(_is_plain_scalar, operands)):
                plain = (
                    x.item() if isinstance(x, np.generic | np.ndarray) else x for x in operands
                )
                return _COMPARISONS[name](*plain)
        dispatched = hooks.dispatch.for_ufunc(ufunc, method, operands, options)
        return dispatched.function(dispatched.arguments)

    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        size = as_size(self)
        return self._result(sizes.maximum(size, -size), self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    __floor__ = __ceil__ = __trunc__ = __copy__ = __pos__

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None or digits >= 0 else round(int(self), digits)

    __and__, __rand__ = _of_numbers(operator.and_)
    __or__, __ror__ = _of_numbers(operator.or_)
    __xor__, __rxor__ = _of_numbers(operator.xor)
    __lshift__, __rlshift__ = _of_numbers(operator.lshift)
    __rshift__, __rrshift__ = _of_numbers(operator.rshift)

    def __invert__(self) -> Any:
        return -self - 1

    def _undecided(self, question: str) -> NoReturn:
        raise hooks.advice.undecided(self, question, is_local=is_local(as_size(self)))

    def _compare(self, symbol: str, other: Any, yes: Callable[[Size], bool | None]) -> Any:
        if isinstance(other, float | np.floating) and math.isinf(other):
            return yes(-1 if other > 0 else 1)
        if isinstance(other, bool | np.bool_):
            other = int(other)
        if not is_size(other):
            if isinstance(other, numbers.Number):
                return hooks.numbers.undecided(symbol, self, other)
            if not isinstance(other, str | tuple | list | Dispatching | None):
                guesses.note(f"a size is compared with a {type(other).__name__}")
            return NotImplemented
        answer = yes(as_size(self) - as_size(other))
        return hooks.numbers.undecided(symbol, self, other) if answer is None else answer

    def __eq__(self, other: object) -> Any:
        return self._compare("==", other, _is_zero)

    def __ne__(self, other: object) -> Any:
        return self._compare("!=", other, _is_nonzero)

    def __ge__(self, other: Any) -> Any:
        return self._compare(">=", other, _is_nonnegative)

    def __gt__(self, other: Any) -> Any:
        return self._compare(">", other, lambda difference: _is_nonnegative(difference - 1))

    def __le__(self, other: Any) -> Any:
        return self._compare("<=", other, lambda difference: _is_nonnegative(-difference))

    def __lt__(self, other: Any) -> Any:
        return self._compare("<", other, lambda difference: _is_nonnegative(-difference - 1))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        size = as_size(self)
        return size if isinstance(size, int) else self._undecided(f"int({self})")

    def __hash__(self) -> int:
        size = as_size(self)
        return hash(size) if isinstance(size, int) else self._undecided(f"hash({self})")

    def __float__(self) -> float:
        size = as_size(self)
        if not isinstance(size, int):
            raise hooks.advice.undecided(self, f"float({self})")
        return float(size)

    def __repr__(self) -> str:
        text = sizes.show(as_size(self))
        if guesses.is_asked_by_user():
            guesses.note(f"the size {text} is made into text")
        return text

    def __format__(self, specification: str) -> str:
        if guesses.is_asked_by_user():
            guesses.note(f"the size {self} is made into text")
        return repr(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on, so that code which expects an int takes it for one."""
        is_number = guesses.is_guessing() or is_local(self._size)
        return int if is_number and frames.is_asked_from_outside() else SymbolicSize

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(int, name):
            guesses.note(f"a size is asked for its {name}")
        if name == "__array_struct__" and is_local(as_size(self)):
            hooks.advice.refuse_as_index(self)
        if name == "__array_struct__" and self._weak:  # NumPy is putting it in an array.
            guesses.note_stored_size()
        raise AttributeError(f"a symbolic size has no attribute {name!r}")


class NumpySize(SymbolicSize):
    """What NumPy makes of sizes, as in `np.maximum(n, 1)`: an i64, which yields to no array."""

    __slots__ = ()

    _weak = None


class Sizes(PlainTuple):
    """A shape with symbolic sizes. What NumPy computes from it, as in `np.prod`, is NumPy's."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return public_shape(found) if isinstance(key, slice) else found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        own = (np.int64(x) if type(x) is int else NumpySize(x._size, x._to_node) for x in self)
        return np.fromiter(own, object if dtype is None else dtype)


def public_shape(found: tuple[Any, ...]) -> tuple[Any, ...]:
    return found if all(type(size) is int for size in found) else Sizes(found)


def _is_plain_scalar(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim
    return is_size(value) or isinstance(value, numbers.Number | np.generic)


def _is_zero(size: Size) -> bool | None:
    return True if sizes.is_zero(size) else False if sizes.is_nonzero(size) else None


def _is_nonzero(size: Size) -> bool | None:
    answer = _is_zero(size)
    return None if answer is None else not answer


def _is_not_i64(value: Any) -> bool:
    """Of NumPy's integers."""
    return isinstance(value, np.integer) and not isinstance(value, np.int64)


def _may_overflow(factors: Sequence[Size]) -> bool:
    """Whether a product with a local size is better left to Python's ints, which are checked."""
    return is_local(*factors) and math.prod(map(_magnitude, factors)) >= 2**63


def _magnitude(size: Size) -> int:
    def of(atom: sizes.Atom) -> int:
        if isinstance(atom, sizes.Compound):
            return max(_magnitude(atom.left), _magnitude(atom.right))
        if not isinstance(atom, Local):
            return _LARGEST_NAMED
        return _LARGEST_FROM_DATA if atom.count is None else _magnitude(atom.count)

    return sum(abs(c) * math.prod(map(of, monomial)) for monomial, c in sizes.terms(size))


def _is_nonnegative(size: Size) -> bool | None:
    return sizes.is_nonnegative(size) or (False if sizes.is_nonnegative(-size - 1) else None)


def public(size: Size, to_node: Callable[[Any], Any]) -> int | SymbolicSize:
    return size if isinstance(size, int) else SymbolicSize(size, to_node)


def is_int(value: object) -> TypeGuard[int | np.integer]:
    """Python's or NumPy's. A bool is not one, since it is more likely a misplaced argument."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_size(value: object) -> bool:
    return is_int(value) or isinstance(value, SymbolicSize)


def as_size(value: object) -> Size:
    """An int, a symbolic size, or the text of a size such as "batch"."""
    if isinstance(value, SymbolicSize):
        return resolve_size(value._size)
    if isinstance(value, str):
        return syntax.parse_size(value)
    if is_int(value):
        return int(value)
    problem = f"a size is an int, a name or an entry of a node's shape, not {value!r}"
    raise hooks.layout.titled(TypeCheckError(problem, given=value))


def as_sizes(shape: Any) -> tuple[Size, ...]:
    """A shape, or one size for a shape of one axis."""
    if hasattr(shape, "ndim"):
        is_several = shape.ndim == 1
    else:
        is_several = hasattr(shape, "__iter__") and not isinstance(shape, str)
    return tuple(map(as_size, shape if is_several else [shape]))
