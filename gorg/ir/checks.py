"""Checks on values, each as one reduction and a `Check`, and the errors of failed checks.

A failed check reports one i64. For NaN and infinity, its two low bits are the grade of what was
found, and the rest are shared equally by the positions of the enclosing loops.
"""

from __future__ import annotations

import enum
import math

import numpy as np

from gorg.errors import GorgError, NumericsError
from gorg.ir import expr
from gorg.ir.builder import Builder, escaped
from gorg.ir.expr import Expr
from gorg.ir.sizing import Require
from gorg.ir.stages import ALL_IN_BOUNDS, Check, Index, Tensor
from gorg.types import dtypes

_GRADES = 4
_POSITION_BITS = 60


class Grade(enum.IntEnum):
    """The worst that an array holds."""

    FINITE, INFINITE, NAN = range(3)

    @staticmethod
    def of(array: np.ndarray) -> Grade:
        if array.dtype not in dtypes.INEXACT or np.isfinite(array).all():
            return Grade.FINITE
        return Grade.NAN if np.isnan(array).any() else Grade.INFINITE

    def error(self, message: str) -> NumericsError:
        """The message has `{value}` to fill in."""
        return NumericsError(message.format(value="NaN" if self is Grade.NAN else "an infinity"))


def add_iteration(error: NumericsError, position: int | str, loop: object) -> None:
    error.args = (f"{error}, in iteration {position} of the loop at {loop}",)


def grade(builder: Builder, x: Tensor) -> Expr:
    """`Grade.of`, as an i64."""
    if x.dtype not in dtypes.INEXACT:
        return expr.index_value(0)

    def size(_: Index, index: Index) -> Expr:
        value = x.at(index)
        real = expr.apply("abs", value.real)
        if x.dtype not in dtypes.COMPLEX:
            return real
        return expr.apply("max", real, expr.apply("abs", value.imag))

    worst = builder.reduce("max", (), x.shape, size).at(())
    finite, infinite, nan = (expr.index_value(int(each)) for each in Grade)
    return expr.select(worst.is_nan(), nan, expr.select(worst.equals(math.inf), infinite, finite))


def fail_if(builder: Builder, condition: Expr, found: Expr, message: str) -> None:
    """Make the call raise the error of the grade `found`, if the scalar `condition` holds."""
    base = _base(len(builder.loops))
    code = expr.index_value(0)
    for _, position in builder.loops:
        code = code * base + expr.apply("min", expr.index_value(position), base - 1)
    culprit = builder.map(
        (), lambda _: expr.select(condition, code * _GRADES + found, ALL_IN_BOUNDS)
    )
    loops = tuple(str(place and place.root) for place, _ in builder.loops)
    builder.stop_at(culprit, Check(culprit.buffer, message, 0, NumericsError, loops))


def require(builder: Builder, condition: Tensor, error: type[GorgError], message: str) -> None:
    """Make the call raise `error` unless every element of `condition` is true."""

    def failed(_: Index, index: Index) -> Expr:
        return expr.select(condition.at(index), ALL_IN_BOUNDS, expr.index_value(0))

    culprit = builder.reduce("max", (), condition.shape, failed)
    builder.stop_at(culprit, Check(culprit.buffer, escaped(message), 0, error))


def _base(depth: int) -> int:
    """How many positions each of so many loops can report. The last stands for all later ones."""
    return 1 << (_POSITION_BITS // max(depth, 1))


def failure(check: Check | Require, culprit: int, size: int) -> GorgError:
    """Given the values that its culprit, or its index, and its size had when it failed."""
    if isinstance(check, Require) or check.error is not NumericsError:
        return check.error(check.message.format(index=culprit, size=size))
    code, found = divmod(culprit, _GRADES)
    error = Grade(found).error(check.message)
    base = _base(len(check.loops))
    for loop in reversed(check.loops):
        code, position = divmod(code, base)
        add_iteration(error, f"{position} or later" if position == base - 1 else position, loop)
    return error
