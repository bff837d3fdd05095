"""The operations that scalar expressions are made of. Every backend provides each of them."""

from __future__ import annotations

import attrs

from gorg.types.dtypes import ANY, BITS, COMPLEX, FLOAT, INTEGRAL, NUM, DType


@attrs.frozen
class Primitive:
    """Its operands and result share one dtype, unless the last two fields say otherwise."""

    arity: int
    dtypes: frozenset[DType]
    """What that dtype may be."""
    cost: int = 1
    """Roughly the number of instructions."""
    has_condition: bool = False
    """Whether the first operand is a bool."""
    result: str = "same"
    """Or "bool", or "any"."""


FUNCTION_COST = 20

PRIMITIVES = {
    # IEEE for floats; integers wrap.
    "add": Primitive(2, NUM),
    "sub": Primitive(2, NUM),
    "mul": Primitive(2, NUM),
    "neg": Primitive(1, NUM),
    "div": Primitive(2, FLOAT, cost=7),
    # a*b, but 0 if either is 0, even beside NaN or infinity. On integers it becomes mul.
    "scale": Primitive(2, FLOAT, cost=3),
    # a*b + c, rounded once where the target can and twice where it cannot.
    "fma": Primitive(3, FLOAT),
    "abs": Primitive(1, FLOAT),
    "sqrt": Primitive(1, FLOAT, cost=7),
    "floor": Primitive(1, FLOAT),
    "ceil": Primitive(1, FLOAT),
    "trunc": Primitive(1, FLOAT),
    "round": Primitive(1, FLOAT),  # Ties go to even.
    "copysign": Primitive(2, FLOAT),
    # Division towards zero. The divisor must be neither 0 nor -1.
    "quot": Primitive(2, INTEGRAL, cost=FUNCTION_COST),
    "rem": Primitive(2, INTEGRAL, cost=FUNCTION_COST),
    # NaN if either operand is.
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
    "select": Primitive(3, ANY, has_condition=True),
    # The second operand, which is 0 unless the first holds. A product may then skip it.
    "sparse": Primitive(2, ANY, has_condition=True),
    # Floats saturate on the way to integers, and NaN gives 0. To bool is `!= 0`.
    "cast": Primitive(1, ANY, result="any"),
    "bitcast": Primitive(1, NUM, result="any"),
}

_UNARY_FUNCTIONS = (
    "exp", "expm1", "tanh", "log", "log1p", "log2", "log10", "asinh", "acosh", "atanh", "sin",
    "cos", "tan", "asin", "acos", "atan", "erf", "erfc", "lgamma",
)  # fmt: skip

FUNCTIONS = {
    **dict.fromkeys(_UNARY_FUNCTIONS, Primitive(1, FLOAT, FUNCTION_COST)),
    **dict.fromkeys(("atan2", "hypot", "pow", "fmod"), Primitive(2, FLOAT, FUNCTION_COST)),
}
"""Each backend provides these in its own way: from a library, or from `gorg.ir.maths`."""

PARTS = {
    "pair": Primitive(2, FLOAT, result="any"),
    "real": Primitive(1, COMPLEX, result="any"),
    "imag": Primitive(1, COMPLEX, result="any"),
}
"""Only ops use these, and complex operands: `gorg.ir.complexes` removes both before any pass."""

ALL = PRIMITIVES | FUNCTIONS | PARTS
