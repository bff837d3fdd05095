"""gorg's own exp, expm1, log, log1p and tanh, as scalar expressions without branches.

LLVM has no vector maths library, but these vectorise and fuse like any other arithmetic. Each is
within 4 ulp over its whole domain, subnormals included, whether `fma` rounds once or twice.
tools/measure_ulp.py measures that, and tools/fit_coefficients.py fits the polynomials.

They avoid what some x86 level does slowly: `min` and `max` (which must propagate NaN from both
sides), `round`, casts between floats and integers, and arithmetic shifts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import attrs
import numpy as np

from gorg.ir import coefficients
from gorg.ir.expr import FALSE, Apply, Expr, Operand, apply, const, rewrite, select
from gorg.types.dtypes import F32, F64, U32, U64, DType

_LN2 = 0.6931471805599453
_LN2_REMAINDER = 2.3190468138462996e-17  # What an f64 cannot hold of ln 2.


@attrs.frozen
class _Format:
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
        """Two positive terms of ln 2. The first times any exponent is exact, even without FMA."""
        unit = 1 << (self.fraction_bits + 1 - self.exponent_bits)
        high = math.floor(_LN2 * unit) / unit
        return high, (_LN2 - high) + _LN2_REMAINDER

    def bits(self, value: float) -> int:
        return int(np.array(value, self.dtype).view(self.unsigned))

    def power_of_two(self, biased_exponent: Expr) -> Expr:
        """Only the low `exponent_bits + 1` bits of the argument count."""
        return (biased_exponent << self.fraction_bits).bitcast(self.dtype)


_FORMATS = {F32: _Format(F32, U32, 8, 23), F64: _Format(F64, U64, 11, 52)}


def _fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return apply("fma", a, b, c)


def _polynomial(x: Expr, terms: Sequence[float]) -> Expr:
    """Horner's rule, constant term first."""
    result: Expr = const(terms[-1], x.dtype)
    for term in reversed(terms[:-1]):
        result = _fma(result, x, term)
    return result


def _at_most(x: Expr, bound: Operand) -> Expr:
    """One x86 instruction, as is `_at_least`. Both give `x` if either operand is NaN."""
    return select(x > bound, bound, x)


def _at_least(x: Expr, bound: Operand) -> Expr:
    return select(x < bound, bound, x)


def _nearest_multiple(x: Expr, step: float, offset: int) -> tuple[Expr, Expr]:
    """k = round(x / step) as a float, and an integer whose low bits are k + offset."""
    form = _FORMATS[x.dtype]
    # Floats near this one are 1 apart, so adding it rounds, and leaves the result in the low bits.
    magic = 1.5 * 2.0**form.fraction_bits + offset
    shifted = _fma(x, 1 / step, magic)
    return shifted - magic, shifted.bitcast(form.unsigned)


def _reduce_by_ln2(x: Expr, offset: int) -> tuple[Expr, Expr]:
    """For x = k ln 2 + r: r, and an integer whose low bits are k + offset. -0 gives r = -0."""
    high, low = _FORMATS[x.dtype].ln2_parts
    k, exponent = _nearest_multiple(x, _LN2, offset)
    return _fma(k, -low, _fma(k, -high, x)), exponent


def exp(x: Expr) -> Expr:
    """2^k exp(r), where x = k ln 2 + r."""
    form = _FORMATS[x.dtype]
    # At the lower limit both factors below are 0, so a masked softmax's exp(-inf) never goes
    # through an underflow, which some processors handle in microcode.
    x = _at_least(_at_most(x, (form.bias + 2) * _LN2), -2 * form.bias * _LN2)
    r, exponent = _reduce_by_ln2(x, offset=2 * form.bias)
    # 2^k may not be a normal number where the result is finite and not 0, but its halves are.
    half = exponent >> 1
    exp_r = _polynomial(r, (1, *coefficients.EXP[form.width]))
    return exp_r * form.power_of_two(half) * form.power_of_two(exponent - half)


def expm1(x: Expr) -> Expr:
    """2^k expm1(r) + (2^k - 1), where x = k ln 2 + r."""
    form = _FORMATS[x.dtype]
    x = _at_least(_at_most(x, (form.bias + 1.25) * _LN2), -(form.fraction_bits + 4) * _LN2)
    r, exponent = _reduce_by_ln2(x, offset=form.bias - 1)
    # 2^k overflows before the result does, so it is halved. Doubling expm1(r) to make up for that,
    # and not the result, keeps the last bit of a subnormal.
    half_scale = form.power_of_two(exponent)
    doubled = r * _polynomial(r, [2 * c for c in (1, *coefficients.EXPM1[form.width])])
    # Subtracting +0 keeps the sign of a zero, where adding it would not.
    shortfall = 0.5 - half_scale
    return _fma(half_scale, doubled, -shortfall) - shortfall


def tanh(x: Expr) -> Expr:
    """(exp(2x) - 1) / (exp(2x) + 1), for |x| = k ln(2) / 2 + r.

    With c = r coth(r), exp(2r) is (c + r) / (c - r). As c is even it needs few terms, and that
    division merges with the one that tanh needs anyway.
    """
    form = _FORMATS[x.dtype]
    step = _LN2 / 2
    magnitude = _at_most(apply("abs", x), (form.fraction_bits + 4) * step)
    k, exponent = _nearest_multiple(magnitude, step, offset=form.bias - 1)
    # One term of ln 2 is enough: tanh flattens faster than the error in r grows.
    r = _fma(k, -step, magnitude)
    c = _polynomial(r * r, (1, *coefficients.COTH[form.width]))
    numerator = _fma(form.power_of_two(exponent) - 0.5, c + r, r)
    # c - r is positive, so no rounding can take the quotient above 1.
    return apply("copysign", numerator / (numerator + (c - r)), x)


def log(x: Expr) -> Expr:
    """k ln 2 + log(m), where x = 2^k m and sqrt(1/2) <= m < sqrt(2)."""
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = _centred_bits(select(subnormal, x * 2.0**form.fraction_bits, x))
    m = ((bits & form.fraction_mask) + form.bits(math.sqrt(0.5))).bitcast(x.dtype)
    minus_k = _negated_exponent(bits, form, prescaled=subnormal)
    return _with_log_limits(_log_reduced(minus_k, m - 1), x, pole=0)


def log1p(x: Expr) -> Expr:
    """k ln 2 + log(1 + f), where 1 + x = 2^k (1 + f). Only k comes from the rounded 1 + x."""
    form = _FORMATS[x.dtype]
    bits = _centred_bits(x + 1)
    # For the largest x, 2^-k is subnormal and has no exponent field to write, but 2^(2 - k) has.
    scale = form.power_of_two(2 * form.bias + 2 - (bits >> form.fraction_bits)) * 0.25
    f = _fma(x, scale, -(1 - scale))  # Not `scale - 1`, which would turn -0 into +0.
    minus_k = _negated_exponent(bits, form, prescaled=FALSE)
    return _with_log_limits(_log_reduced(minus_k, f), x, pole=-1)


def _centred_bits(x: Expr) -> Expr:
    """The bits of x, moved so that the exponent field steps at sqrt(2) and not at 2."""
    form = _FORMATS[x.dtype]
    return x.bitcast(form.unsigned) + (form.bits(1) - form.bits(math.sqrt(0.5)))


def _negated_exponent(bits: Expr, form: _Format, prescaled: Expr) -> Expr:
    """-k as a float, allowing for a factor of 2^fraction_bits where `prescaled` holds."""
    # Floats from this one up are 1 apart, so an integer written into its low bits is added to it.
    magic = 2.0**form.fraction_bits
    shifted = ((bits >> form.fraction_bits) | form.bits(magic)).bitcast(form.dtype)
    origin = magic + form.bias
    return select(prescaled, origin + form.fraction_bits, const(origin, form.dtype)) - shifted


def _log_reduced(minus_k: Expr, f: Expr) -> Expr:
    """k ln 2 + log(1 + f). From -k, the first term is -0 for k = 0, so a zero keeps its sign."""
    # log(1 + f) is 2 atanh(s). Writing its leading term 2s as f - s f confines the rounding errors
    # in s to a small correction.
    s = f / (f + 2)
    square = s * s
    tail = _polynomial(square, coefficients.ATANH[_FORMATS[f.dtype].width])
    return _fma(minus_k, -_LN2, _fma(s, _fma(square, tail, -f), f))


def _with_log_limits(result: Expr, x: Expr, pole: float) -> Expr:
    """Complete a logarithm that is right for finite x above the pole."""
    # This difference is below the logarithm of any finite x, and is x itself for +inf and NaN.
    result = _at_least(x - float(np.finfo(x.dtype).max), result)
    return select(x < pole, math.nan, select(x.equals(pole), -math.inf, result))


OWN: dict[str, Callable[..., Expr]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
}


def inline_functions(roots: Iterable[Expr]) -> list[Expr]:
    """Replace each function in `OWN` by its primitives. The rest are left to the backend."""

    def expand(expr: Expr) -> Expr:
        if isinstance(expr, Apply) and expr.primitive in OWN:
            return OWN[expr.primitive](*expr.arguments)
        return expr

    return rewrite(roots, expand)
