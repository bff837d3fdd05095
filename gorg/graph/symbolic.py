"""Sizes as a user's code sees them: they do arithmetic, and never guess."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from gorg.errors import TypeCheckError
from gorg.graph import source
from gorg.types import sizes, syntax
from gorg.types.sizes import Size
from gorg.types.variables import resolve_size


class SymbolicSize:
    """A size that is not known until a call. Beside a float or a node, it becomes a node."""

    __slots__ = ("_size", "_to_node")
    __array_ufunc__ = None

    def __init__(self, size: Size, to_node: Callable[[Any], Any]) -> None:
        self._size, self._to_node = size, to_node

    def _arithmetic(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if is_size(left) and is_size(right):
            a, b = as_size(left), as_size(right)
            if function in (operator.floordiv, operator.mod) and b == 0:
                raise ZeroDivisionError(f"{left} divided by 0")
            if function is operator.pow and isinstance(b, int) and b >= 0:
                return public(sizes.product([a] * b), self._to_node)
            divides = function in (operator.floordiv, operator.mod)
            exact = not divides or isinstance(b, int) or sizes.is_nonnegative(b)
            if exact and function not in (operator.truediv, operator.pow):
                return public(function(a, b), self._to_node)
        if isinstance(left, tuple | list | str) or isinstance(right, tuple | list | str):
            return NotImplemented
        return function(self._to_node(left), self._to_node(right))

    def __add__(self, other: Any) -> Any:
        return self._arithmetic(operator.add, self, other)

    def __sub__(self, other: Any) -> Any:
        return self._arithmetic(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._arithmetic(operator.sub, other, self)

    def __mul__(self, other: Any) -> Any:
        return self._arithmetic(operator.mul, self, other)

    def __floordiv__(self, other: Any) -> Any:
        return self._arithmetic(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._arithmetic(operator.floordiv, other, self)

    def __mod__(self, other: Any) -> Any:
        return self._arithmetic(operator.mod, self, other)

    def __rmod__(self, other: Any) -> Any:
        return self._arithmetic(operator.mod, other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._arithmetic(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._arithmetic(operator.truediv, other, self)

    def __pow__(self, other: Any) -> Any:
        return self._arithmetic(operator.pow, self, other)

    def __rpow__(self, other: Any) -> Any:
        return self._arithmetic(operator.pow, other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def _undecided(self, what: str) -> NoReturn:
        problem = (
            f"{what} cannot be decided: the size {self} is not known until the graph is called"
        )
        advice = (
            "use it in arithmetic and shapes (x.shape[0] for len(x)), or declare it as a number"
        )
        raise TypeCheckError(f"{source.located(problem)}\n  {advice}")

    def _compare(self, symbol: str, other: Any, yes: Callable[[Size], bool | None]) -> Any:
        if isinstance(other, float | np.floating):
            self._undecided(f"{self} {symbol} {other}")
        if not is_size(other):
            return NotImplemented
        answer = yes(as_size(self) - as_size(other))
        return self._undecided(f"{self} {symbol} {other}") if answer is None else answer

    def __eq__(self, other: object) -> Any:
        return self._compare("==", other, _is_zero)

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

    def __repr__(self) -> str:
        return sizes.show(as_size(self))


def _is_zero(size: Size) -> bool | None:
    return True if sizes.is_zero(size) else False if sizes.is_nonzero(size) else None


def _is_nonnegative(size: Size) -> bool | None:
    return sizes.is_nonnegative(size) or (False if sizes.is_nonnegative(-size - 1) else None)


def public(size: Size, to_node: Callable[[Any], Any]) -> int | SymbolicSize:
    return size if isinstance(size, int) else SymbolicSize(size, to_node)


def is_size(value: object) -> bool:
    return isinstance(value, int | np.integer | SymbolicSize) and not isinstance(value, bool)


def as_size(value: object) -> Size:
    """An int, a symbolic size, or the text of a size such as "batch"."""
    if isinstance(value, SymbolicSize):
        return resolve_size(value._size)
    if isinstance(value, str):
        return syntax.parse_size(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    problem = f"a size is an int, a name or an entry of a node's shape, not {value!r}"
    raise TypeCheckError(source.heading(problem))


def as_sizes(shape: Any) -> tuple[Size, ...]:
    """A shape, or one size for a shape of one axis."""
    many = isinstance(shape, tuple | list | range) or getattr(shape, "ndim", 0) == 1
    if not many and hasattr(shape, "__iter__") and not isinstance(shape, str | np.ndarray):
        shape, many = tuple(shape), True
    return tuple(map(as_size, shape if many else [shape]))
