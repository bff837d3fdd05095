"""What gorg's maths functions are built from: the bits of a float, polynomials and clamps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.ir.expr import Expr, Operand, apply, const, select
from gorg.types.dtypes import F32, F64, U32, U64, DType

Fit: TypeAlias = Mapping[int, Sequence[float]]

LN2 = 0.6931471805599453
_LN2_REMAINDER = 2.3190468138462996e-17  # What an f64 cannot hold of ln 2.
_HORNER_TERMS = 2
# Pairing costs a product, so short chains stay. With AVX2, it took f64 `atan` from 0.54 to 0.36 ms.
_LEAST_PAIRED = 5


@attrs.frozen
class Format:
    """The layout of an IEEE binary float."""

    dtype: DType
    unsigned: DType
    exponent_bits: int
    fraction_bits: int

    @property
    def width(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def ln2_parts(self) -> tuple[float, float]:
        return self.parts(LN2, _LN2_REMAINDER)

    def parts(self, value: float, remainder: float) -> tuple[float, float]:
        """Two positive terms of a constant. The first times any exponent is exact without FMA."""
        unit = 1 << (self.fraction_bits + 1 - self.exponent_bits)
        high = math.floor(value * unit) / unit
        return high, (value - high) + remainder

    def bits(self, value: float) -> int:
        return int(np.array(value, self.dtype).view(self.unsigned))

    def power_of_two(self, biased_exponent: Expr) -> Expr:
        """Only the low `exponent_bits + 1` bits of the argument count."""
        return (biased_exponent << self.fraction_bits).bitcast(self.dtype)


_FORMATS = {F32: Format(F32, U32, 8, 23), F64: Format(F64, U64, 11, 52)}


def layout(x: Expr) -> Format:
    return _FORMATS[x.dtype]


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return apply("fma", a, b, c)


def polynomial(x: Expr, terms: Sequence[float]) -> Expr:
    """Constant term first. The first terms go by Horner's rule, which rounds least.

    Each step of that waits for the last, so the other terms are taken in pairs, as a polynomial in
    x^2, and so on. That is Estrin's scheme.
    """
    parts: list[Expr] = [const(term, x.dtype) for term in terms]
    rest = parts[_HORNER_TERMS:]
    power = x
    while len(rest) >= _LEAST_PAIRED:
        pairs = [fma(high, power, low) for low, high in zip(rest[::2], rest[1::2], strict=False)]
        rest = pairs + rest[2 * len(pairs) :]
        power = power * power
    return _horner(x, [*parts[:_HORNER_TERMS], _horner(power, rest)] if rest else parts)


def _horner(x: Expr, terms: Sequence[Expr]) -> Expr:
    result = terms[-1]
    for term in reversed(terms[:-1]):
        result = fma(result, x, term)
    return result


def fitted(x: Expr, table: Fit, *leading: float) -> Expr:
    """A polynomial of coefficients.py, after the terms that it leaves out."""
    return polynomial(x, (*leading, *table[layout(x).width]))


def odd_series(r: Expr, square: Expr, table: Fit) -> Expr:
    """r (1 + r^2 P(r^2)). Adding r last confines the rounding errors to a small correction."""
    return fma(r * square, fitted(square, table), r)


def leading_bits(x: Expr, count: int) -> Expr:
    """x, rounded towards 0 to so many significant bits."""
    form = layout(x)
    dropped = form.fraction_bits + 1 - count
    return (x.bitcast(form.unsigned) & (1 << form.width) - (1 << dropped)).bitcast(x.dtype)


def magnitude(x: Expr) -> Expr:
    return apply("abs", x)


def with_sign_of(x: Expr, result: Operand) -> Expr:
    return apply("copysign", result, x)


def at_most(x: Expr, bound: Operand) -> Expr:
    """One x86 instruction, as is `at_least`. Both give `x` if either operand is NaN."""
    return select(x > bound, bound, x)


def at_least(x: Expr, bound: Operand) -> Expr:
    return select(x < bound, bound, x)


def nearest_multiple(x: Expr, step: float, offset: int) -> tuple[Expr, Expr]:
    """k = round(x / step) as a float, and an integer whose low bits are k + offset."""
    form = layout(x)
    # Floats near this one are 1 apart, so adding it rounds, and leaves the result in the low bits.
    magic = 1.5 * 2.0**form.fraction_bits + offset
    shifted = fma(x, 1 / step, magic)
    return shifted - magic, shifted.bitcast(form.unsigned)
