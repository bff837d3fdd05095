"""The logarithms, and the inverse hyperbolic functions that are written with them."""

from __future__ import annotations

import math

import numpy as np

from gorg.ir.expr import FALSE, Expr, apply, const, select
from gorg.ir.maths import coefficients
from gorg.ir.maths.floats import LN2, Format, at_least, fitted, fma, layout, magnitude, with_sign_of

_LOG10_2 = 0.3010299956639812
_LOG10_2_REMAINDER = -2.8037281277851704e-18  # What an f64 cannot hold of log10(2).


def log(x: Expr) -> Expr:
    minus_k, log_m = _split(x)
    return _with_log_limits(fma(minus_k, -LN2, log_m), x, pole=0)


def log2(x: Expr) -> Expr:
    """Exact at the powers of 2."""
    minus_k, log_m = _split(x)
    return _with_log_limits(fma(log_m, 1 / LN2, -minus_k), x, pole=0)


def log10(x: Expr) -> Expr:
    """Exact at the powers of 10, as the one large term has no error until the last rounding."""
    minus_k, log_m = _split(x)
    high, low = layout(x).parts(_LOG10_2, _LOG10_2_REMAINDER)
    small = fma(minus_k, -low, log_m * math.log10(math.e))
    return _with_log_limits(fma(minus_k, -high, small), x, pole=0)


def log1p(x: Expr) -> Expr:
    """k ln 2 + log(1 + f), where 1 + x = 2^k (1 + f). Only k comes from the rounded 1 + x."""
    form = layout(x)
    bits = _centred_bits(x + 1)
    # For the largest x, 2^-k is subnormal and has no exponent field to write, but 2^(2 - k) has.
    scale = form.power_of_two(2 * form.bias + 2 - (bits >> form.fraction_bits)) * 0.25
    f = fma(x, scale, -(1 - scale))  # Not `scale - 1`, which would turn -0 into +0.
    minus_k = _negated_exponent(bits, form, prescaled=FALSE)
    return _with_log_limits(fma(minus_k, -LN2, _log1p_reduced(f)), x, pole=-1)


def asinh(x: Expr) -> Expr:
    """log(x + sqrt(x^2 + 1)), with the 1 taken out of the sum so that small x keep their bits."""
    size = magnitude(x)
    square = size * size
    return with_sign_of(x, _log1p_of_sum(size, square / (1 + apply("sqrt", 1 + square))))


def acosh(x: Expr) -> Expr:
    """log(x + sqrt(x^2 - 1)), in terms of x - 1."""
    excess = x - 1
    root = apply("sqrt", fma(excess, excess, excess + excess))
    return select(x < 1, math.nan, _log1p_of_sum(excess, root))


def _log1p_of_sum(x: Expr, partner: Expr) -> Expr:
    """log1p(x + partner), for a partner that tends to x but overflows long before it."""
    is_large = x > 2.0 ** (layout(x).fraction_bits + 2)
    return log1p(select(is_large, x, x + partner)) + select(is_large, const(LN2, x.dtype), 0)


def atanh(x: Expr) -> Expr:
    size = magnitude(x)
    return with_sign_of(x, 0.5 * log1p((size + size) / (1 - size)))


def _split(x: Expr) -> tuple[Expr, Expr]:
    minus_k, m = normalised(x)
    return minus_k, _log1p_reduced(m - 1)


def normalised(x: Expr, *, may_be_subnormal: bool = True) -> tuple[Expr, Expr]:
    """-k and m, where x = 2^k m and sqrt(1/2) <= m < sqrt(2)."""
    form = layout(x)
    subnormal = x < 2.0 ** (1 - form.bias) if may_be_subnormal else FALSE
    bits = _centred_bits(select(subnormal, x * 2.0**form.fraction_bits, x))
    m = ((bits & form.fraction_mask) + form.bits(math.sqrt(0.5))).bitcast(x.dtype)
    return _negated_exponent(bits, form, prescaled=subnormal), m


def _centred_bits(x: Expr) -> Expr:
    """The bits of x, moved so that the exponent field steps at sqrt(2) and not at 2."""
    form = layout(x)
    return x.bitcast(form.unsigned) + (form.bits(1) - form.bits(math.sqrt(0.5)))


def _negated_exponent(bits: Expr, form: Format, prescaled: Expr) -> Expr:
    """-k as a float, allowing for a factor of 2^fraction_bits where `prescaled` holds.

    Times a negative constant it is -0 for k = 0, so a zero that is added to it keeps its sign.
    """
    # Floats from this one up are 1 apart, so an integer written into its low bits is added to it.
    magic = 2.0**form.fraction_bits
    shifted = ((bits >> form.fraction_bits) | form.bits(magic)).bitcast(form.dtype)
    origin = magic + form.bias
    return select(prescaled, origin + form.fraction_bits, const(origin, form.dtype)) - shifted


def _log1p_reduced(f: Expr) -> Expr:
    """log(1 + f), for sqrt(1/2) <= 1 + f <= sqrt(2)."""
    # log(1 + f) is 2 atanh(s). Writing its leading term 2s as f - s f confines the rounding errors
    # in s to a small correction.
    s = f / (f + 2)
    square = s * s
    return fma(s, fma(square, fitted(square, coefficients.ATANH), -f), f)


def _with_log_limits(result: Expr, x: Expr, pole: float) -> Expr:
    """Complete a logarithm that is right for finite x above the pole."""
    # This difference is below the logarithm of any finite x, and is x itself for +inf and NaN.
    result = at_least(x - float(np.finfo(x.dtype).max), result)
    return select(x < pole, math.nan, select(x.equals(pole), -math.inf, result))
