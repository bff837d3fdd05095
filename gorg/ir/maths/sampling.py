"""Random bits from a key and a counter, and the scalar functions that give them a distribution."""

from __future__ import annotations

import math

from gorg.ir.expr import Expr, apply, select
from gorg.ir.maths import coefficients
from gorg.ir.maths.arithmetic import next_after
from gorg.ir.maths.error_function import erfinv
from gorg.ir.maths.floats import at_least, at_most, fma, layout, magnitude, polynomial, with_sign_of
from gorg.types.dtypes import I32, I64, U32, U64, DType

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
PARITY = 0x1BD11BDA
ROUNDS = 20

# By width, the standard deviations beyond which 2^-53 of the normal's tail is about to underflow.
FAR_TAIL = {32: 9, 64: 36}


def _halves(x: Expr) -> tuple[Expr, Expr]:
    return x.cast(U32), (x >> 32).cast(U32)


def threefry(key: Expr, counter: Expr) -> Expr:
    """Threefry-2x32, by Salmon, Moraes, Dror and Shaw. Each u64 has its first word in the low half.

    It only adds, rotates and xors 32-bit words, which every vector unit and GPU does at full speed.
    """
    first, second = _halves(key)
    keys = first, second, first ^ second ^ PARITY
    x, y = _halves(counter)
    x = x + first
    y = y + second
    for turn in range(ROUNDS):
        rotation = ROTATIONS[turn % 8]
        x = x + y
        y = ((y << rotation) | (y >> 32 - rotation)) ^ x
        if turn % 4 == 3:
            injection = turn // 4 + 1
            x = x + keys[injection % 3]
            y = y + (keys[(injection + 1) % 3] + injection)
    return x.cast(U64) | y.cast(U64) << 32


def _upper_product(x: Expr, y: Expr) -> Expr:
    """The high 64 bits of `x * y`."""
    x0 = x & 0xFFFFFFFF
    x1 = x >> 32
    y0 = y & 0xFFFFFFFF
    y1 = y >> 32
    middle = x1 * y0 + (x0 * y0 >> 32)
    return x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & 0xFFFFFFFF) >> 32)


def up_to(high: Expr, low: Expr, last: Expr) -> Expr:
    """An integer from 0 to `last`: the 128-bit fraction `0.high low`, times their count."""
    count = last + 1
    fraction = high * count
    carry = (fraction + _upper_product(low, count) < fraction).cast(U64)
    return select(count.equals(0), high, _upper_product(high, count) + carry)


def uniform(bits: Expr, model: Expr) -> Expr:
    """In [0, 1), evenly spaced, from as many of the top bits as the dtype of `model` holds."""
    precision = layout(model).fraction_bits + 1
    whole = (bits >> 64 - precision).cast(I32 if precision < 32 else I64)
    return whole.cast(model.dtype) * 2.0**-precision


def _fraction(bits: Expr, dtype: DType) -> Expr:
    """An odd multiple of 2^-53, rounded. That of `~bits` is 1 less it, and as exact near 0."""
    return (bits >> 11 | 1).cast(I64).cast(dtype) * 2.0**-53


def positive_uniform(bits: Expr, model: Expr) -> Expr:
    """In (0, 1), with full precision near 0."""
    return at_most(_fraction(bits, model.dtype), 1 - 0.5 ** (layout(model).fraction_bits + 1))


def normal(bits: Expr, model: Expr) -> Expr:
    """The quantile function. The top bit is the sign, and the next 53 say how far out."""
    inside = _fraction(bits << 1, model.dtype)
    outside = _fraction(~(bits << 1), model.dtype)
    # This is `erfinv`, but `1 - inside` would cut the tails short, and so would the fit for f32.
    w = -apply("log", outside * (1 + inside))
    slope = polynomial(w, coefficients.ERFINV[64]) / polynomial(w, coefficients.ERFINV_DIVISOR[64])
    size = inside * apply("sqrt", fma(w, 2 * slope, math.pi / 2))
    return select(bits.cast(I64) < 0, -size, size)


def truncated_normal(bits: Expr, lower: Expr, upper: Expr) -> Expr:
    """The quantile function, mirrored so that the lower bound is the one that is nearer to 0."""
    u = _fraction(bits, lower.dtype)
    v = _fraction(~bits, lower.dtype)
    is_mirrored = lower + upper < 0
    near = select(is_mirrored, -upper, lower)
    far = select(is_mirrored, -lower, upper)
    u, v = select(is_mirrored, v, u), select(is_mirrored, u, v)
    is_far = near > FAR_TAIL[layout(lower).width]
    x = select(is_far, _in_far_tail(u, v, near, far), _between(u, v, near, far))
    x = at_least(select(is_mirrored, -x, x), next_after(lower, upper))
    return select(lower <= upper, at_most(x, next_after(upper, lower)), math.nan)


def _between(u: Expr, v: Expr, near: Expr, far: Expr) -> Expr:
    """erf of the result is exact near 0, and erfc of its magnitude is exact in the tails."""
    a = near * math.sqrt(0.5)
    b = far * math.sqrt(0.5)
    centre = v * apply("erf", a) + u * apply("erf", b)
    side = with_sign_of(centre, 1)
    tail = v * apply("erfc", side * a) + u * apply("erfc", side * b)
    is_central = magnitude(centre) < 0.5
    within_reach = at_least(tail, 0.5 ** layout(tail).fraction_bits)
    y = erfinv(select(is_central, centre, 1 - within_reach))
    # log(erfc(y)) is nearly a straight line in y^2, so two steps of Newton's method are enough.
    square = y * y + apply("log", within_reach / tail)
    for _ in range(2):
        root = apply("sqrt", square)
        found = apply("erfc", root)
        step = found * apply("exp", square) * root * math.sqrt(math.pi)
        square = square + apply("log", found / tail) * step
    return select(is_central, y, side * apply("sqrt", square)) * math.sqrt(2)


def _in_far_tail(u: Expr, v: Expr, near: Expr, far: Expr) -> Expr:
    """Out here, x^2 - near^2 is exponentially distributed, but for terms in near^-4."""
    rate = (1 + 1 / (near * near + 3)) / 2
    survival = v + u * apply("exp", rate * (near - far) * (near + far))
    return near * apply("sqrt", 1 - apply("log", survival) / (rate * near * near))
