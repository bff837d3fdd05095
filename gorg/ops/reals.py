"""What `1 / n` and `n ** -0.5` are where `jit` has made `n` symbolic on its own.

With a number for `n` they would be Python floats, which are computed in f64 and rounded once,
where they meet an array. As plain nodes beside f32, `0.999 ** n` would be off in the fifth digit.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.graph import guesses
from gorg.graph.node import Node, as_node
from gorg.graph.symbolic import is_size
from gorg.types import dtypes
from gorg.types.variables import DTypeVar


def is_number(value: object) -> bool:
    return isinstance(value, Real | float | np.floating | bool) or is_size(value)


def compute(function: Callable[..., Node], *numbers: Any) -> Real:
    wide = function(*(x._wide if isinstance(x, Real) else _widened(x) for x in numbers))
    cast = wide.astype(DTypeVar(dtypes.FLOAT))
    assert cast._application is not None
    real = Real(cast._type, cast._origin, cast._application)
    real._wide = wide
    cast._application.outputs = (real,)
    return real


def _widened(number: Any) -> Node:
    return as_node(number).astype(dtypes.F64)


def _both(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    inherited = getattr(Node, f"__{function.__name__}__")
    inherited_reflection = getattr(Node, f"__r{function.__name__}__")

    def direct(x1: Real, x2: Any) -> Any:
        return compute(function, x1, x2) if is_number(x2) else inherited(x1, x2)

    def reflected(x2: Real, x1: Any) -> Any:
        return compute(function, x1, x2) if is_number(x1) else inherited_reflection(x2, x1)

    return direct, reflected


class Real(Node):
    """A scalar of any float dtype, whose arithmetic with other numbers goes on in f64."""

    __slots__ = ("_wide",)
    _wide: Node

    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)

    def __neg__(self) -> Real:
        return compute(operator.neg, self)

    def __abs__(self) -> Real:
        return compute(operator.abs, self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on."""
        return float if guesses.is_asked_by_user() else Real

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
