"""The operations that scalar expressions are made of. Every backend provides each of them.

That is for real operands. `complexes.py` takes complex ones apart before a kernel is scheduled.
"""

from __future__ import annotations

import attrs

from gorg.types.dtypes import (
    ANY,
    BITS,
    BOOL,
    COMPLEX,
    FLOAT,
    I64,
    INEXACT,
    INTEGRAL,
    NUM,
    NUMBER,
    DType,
)


@attrs.frozen
class Primitive:
    """Its operands and result share one dtype, unless the last two fields say otherwise."""

    arity: int
    dtypes: frozenset[DType]
    """What that dtype may be."""
    cost: int = 1
    """Roughly the number of instructions."""
    chooser: DType | None = None
    """The dtype of the first operand, if that only chooses among values."""
    result: str = "same"
    """Or "bool", or "any"."""


FUNCTION_COST = 20
# A complex product is six instructions, and a complex function several real ones.
_COMPLEX_FACTOR = 6

PRIMITIVES = {
    # IEEE for floats; integers wrap.
    "add": Primitive(2, NUMBER),
    "sub": Primitive(2, NUMBER),
    "mul": Primitive(2, NUMBER),
    "neg": Primitive(1, NUMBER),
    "div": Primitive(2, INEXACT, cost=7),
    # a*b, but 0 if either is 0, even beside NaN or infinity. On integers it becomes mul.
    "scale": Primitive(2, INEXACT, cost=3),
    # a*b + c, rounded once where the target can and twice where it cannot.
    "fma": Primitive(3, FLOAT),
    "abs": Primitive(1, FLOAT),
    "sqrt": Primitive(1, INEXACT, cost=7),
    "floor": Primitive(1, FLOAT),
    "ceil": Primitive(1, FLOAT),
    "trunc": Primitive(1, FLOAT),
    "round": Primitive(1, FLOAT),  # Ties go to even.
    "copysign": Primitive(2, FLOAT),
    # Division towards zero. The divisor must be neither 0 nor -1.
    "quot": Primitive(2, INTEGRAL, cost=FUNCTION_COST),
    "rem": Primitive(2, INTEGRAL, cost=FUNCTION_COST),
    # NaN if either operand is. Complex numbers are ordered by real part, then by imaginary.
    "min": Primitive(2, ANY),
    "max": Primitive(2, ANY),
    # False if either operand is NaN.
    "lt": Primitive(2, ANY, result="bool"),
    "le": Primitive(2, ANY, result="bool"),
    "eq": Primitive(2, ANY, result="bool"),
    "and": Primitive(2, BITS),
    "or": Primitive(2, BITS),
    "xor": Primitive(2, BITS),
    "not": Primitive(1, BITS),
    # The amount is taken modulo the width. shr is arithmetic if the dtype is signed.
    "shl": Primitive(2, INTEGRAL),
    "shr": Primitive(2, INTEGRAL),
    "select": Primitive(3, ANY, chooser=BOOL),
    # These change no value. The first marks the condition of a select that seldom holds, and the
    # second the work that only such a select needs: see `maths/slow_paths.py`.
    "rarely": Primitive(1, frozenset([BOOL]), cost=0),
    "defer": Primitive(1, ANY, cost=0),
    # The second operand, which is 0 unless the first holds. A product may then skip it.
    "sparse": Primitive(2, ANY, chooser=BOOL),
    # Floats saturate on the way to integers, and NaN gives 0. To bool is `!= 0`.
    "cast": Primitive(1, ANY - COMPLEX, result="any"),
    "bitcast": Primitive(1, NUM, result="any"),
    # A complex number from its parts, and its real or imaginary part for an i64 that is 0 or 1.
    "pair": Primitive(2, FLOAT, cost=0, result="any"),
    "part": Primitive(2, COMPLEX, cost=0, chooser=I64, result="any"),
}

_UNARY_FUNCTIONS = (
    "exp", "expm1", "tanh", "log", "log1p", "log2", "log10", "asinh", "acosh", "atanh", "sin",
    "cos", "tan", "asin", "acos", "atan",
)  # fmt: skip

FUNCTIONS = {
    **dict.fromkeys(_UNARY_FUNCTIONS, Primitive(1, INEXACT, FUNCTION_COST)),
    **dict.fromkeys(("exp2", "erf", "erfc", "lgamma"), Primitive(1, FLOAT, FUNCTION_COST)),
    "pow": Primitive(2, INEXACT, FUNCTION_COST),
    # pow, for a constant exponent that is a small multiple of 1/2.
    "multiplied_pow": Primitive(2, FLOAT, FUNCTION_COST),
    **dict.fromkeys(("atan2", "hypot", "fmod"), Primitive(2, FLOAT, FUNCTION_COST)),
}
"""Each backend provides these in its own way: from a library, or from `gorg.ir.maths`."""

ALL = PRIMITIVES | FUNCTIONS


def cost(name: str, operands: DType) -> int:
    return ALL[name].cost * (_COMPLEX_FACTOR if operands in COMPLEX else 1)
