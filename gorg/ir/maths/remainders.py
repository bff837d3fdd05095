"""The exact remainder of two floats."""

from __future__ import annotations

import math

from gorg.ir.expr import Const, Expr, apply, select
from gorg.ir.maths.floats import fma, leading_bits, magnitude, with_sign_of
from gorg.ir.maths.slow_paths import rarely
from gorg.types.dtypes import F64

_STEP_BITS = 26  # Of the quotient. With half of the divisor's bits, they fit in an f64.


def fmod(x: Expr, y: Expr) -> Expr:
    """Long division in f64, which leaves a quotient of more than two steps to libm."""
    if isinstance(y, Const) and y.value >= 1 and math.frexp(y.value)[0] == 0.5:
        return apply("fmod", x, y)  # For a power of 2, LLVM has shorter code of its own.
    size = magnitude(x).cast(F64)
    divisor = magnitude(y).cast(F64)
    head = leading_bits(divisor, _STEP_BITS)

    def step(rest: Expr) -> Expr:
        digit = -leading_bits(apply("trunc", rest / divisor), _STEP_BITS)
        return fma(digit, divisor - head, fma(digit, head, rest))

    def finished(rest: Expr) -> Expr:
        # A quotient that was rounded up to a whole number took away too much.
        return with_sign_of(x, select(rest < 0, rest + divisor, rest).cast(x.dtype))

    quotient = size / divisor
    is_huge = (quotient >= 2.0 ** (2 * _STEP_BITS - 2)) & (divisor > 0)
    long = rarely(is_huge, apply("fmod", x, y), finished(step(step(size))))
    result = rarely(quotient >= 2.0**_STEP_BITS, long, finished(step(size)))
    # A loop that wraps an angle seldom has to divide. And an infinite divisor would give NaN.
    return rarely(~(magnitude(x) < magnitude(y)), result, x)
