"""Testing the size of an integer without making a float of it.

Each Python int that a loop carries is checked as `abs(f64(x)) < limit`. The conversion takes more
than the arithmetic that it guards, and before AVX-512 it goes a lane at a time.
"""

from __future__ import annotations

import bisect

from gorg.ir.expr import Apply, Const, Expr
from gorg.types.dtypes import F64, I64, U64

_END = 2**63


def in_integers(part: Expr) -> Expr:
    """The same truth for every integer, if it is such a test."""
    match part:
        case Apply(_, "lt", (Apply(_, "abs", (Apply(dtype, "cast", (x,)),)), Const(value=limit))):
            if dtype == F64 and x.dtype == I64 and 0 < limit < _END:
                most = bisect.bisect_left(range(_END - 1), float(limit), key=float) - 1
                return (x + most).cast(U64) <= 2 * most
    return part
