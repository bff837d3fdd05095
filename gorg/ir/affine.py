"""Arithmetic and comparisons on values that are indices, done in the algebra of sizes.

So `x[i + 1]` stays an affine access, and with `i < n - 1` its wrap and its check fall away.
"""

from __future__ import annotations

from gorg.types import sizes
from gorg.types.sizes import Size

# The algebra never wraps, as an i64 does. Sizes that memory or time bounds stay far within 64 bits
# under coefficients up to this, and so do products of two.
_LARGEST_COEFFICIENT = 2**16
_LARGEST_CONSTANT = 2**60
# A longer result is left to run time, which keeps proofs short.
_LONGEST = 16


def folded(primitive: str, *operands: Size | None) -> Size | bool | None:
    """None where it is not known, or is better left alone."""
    match primitive, operands:
        case "neg", (int() | sizes.Poly() as only,):
            return _if_modest(-only)
        case _, (int() | sizes.Poly() as left, int() | sizes.Poly() as right):
            return _binary(primitive, left, right)
    return None


def _binary(primitive: str, left: Size, right: Size) -> Size | bool | None:
    match primitive:
        case "add":
            return _if_modest(left + right)
        case "sub":
            return _if_modest(left - right)
        case "mul" if isinstance(left, int) or isinstance(right, int):
            return _if_modest(left * right)
        case "le":
            return _holds(right - left)
        case "lt":
            return _holds(right - left - 1)
        case "eq":
            return True if left == right else False if sizes.is_nonzero(left - right) else None
        case "min" | "max":
            if sizes.is_nonnegative(right - left):
                return left if primitive == "min" else right
            if sizes.is_nonnegative(left - right):
                return right if primitive == "min" else left
    return None


def _holds(margin: Size) -> bool | None:
    return sizes.is_nonnegative(margin) or (False if sizes.is_nonnegative(-margin - 1) else None)


def _if_modest(size: Size) -> Size | None:
    for monomial, coefficient in sizes.terms(size):
        if abs(coefficient) > (_LARGEST_COEFFICIENT if monomial else _LARGEST_CONSTANT):
            return None
    return size if is_short(size) else None


def is_short(size: Size) -> bool:
    return sizes.length(size) <= _LONGEST
