"""NumPy's rules for the dtype of a result, and what they imply while operands are unknown.

Every rule starts from NEP 50's common dtype. There are few dtypes, so all that a rule implies is
found by trying each of them.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from gorg.types import dtypes
from gorg.types.dtypes import DType

# Two unknown operands have 225 cases. A promotion of more waits until some are known.
MAX_TRIED = 2


class Weak(enum.Enum):
    """The type of a Python number, which yields to an array. A bool needs none: all else wins."""

    INT = int
    FLOAT = float
    COMPLEX = complex

    def __str__(self) -> str:
        return str(self.value.__name__)

    @property
    def dtype(self) -> DType:
        """What it is computed in, and what it becomes as an array."""
        return dtypes.as_dtype(self.value)


Known: TypeAlias = DType | Weak
Outcome: TypeAlias = tuple[tuple[DType, ...], DType]
"""A dtype for each unknown operand, and the result's."""


class Rule(enum.Enum):
    """The values are the names in a scheme's `where` clause."""

    PROMOTE = "promote"
    """The common dtype: `+`, `where`, `concat`."""
    NUMBER = "number"
    """The same, but i8 for bools: `//`, `**`, `<<`."""
    QUOTIENT = "quotient"
    """The same, but f64 for bools and integers: `/`, `mean`, `solve`."""
    INEXACT = "inexact"
    """The same, but the least float that holds each bool or integer: `exp`, `hypot`."""
    SUM = "sum"
    """64 bits for bools and integers: `sum`, `prod` and their running forms."""
    REAL = "real"
    """The dtype of a complex number's parts: `abs`, `real`."""
    ARITHMETIC = "arithmetic"
    """The common dtype, but f32 for 16-bit floats: the insides of `mean` and `var`."""

    def __call__(self, operands: Iterable[Known]) -> DType:
        return _result(self, frozenset(operands))


@functools.cache
def _result(rule: Rule, operands: frozenset[Known]) -> DType:
    common = _common(operands)
    if rule is Rule.ARITHMETIC:
        return dtypes.INFO[common].arithmetic
    if rule is Rule.REAL:
        return dtypes.INFO[common].part
    if common in dtypes.INEXACT and not (rule is Rule.INEXACT and operands <= dtypes.BITS):
        return common
    match rule:
        case Rule.NUMBER if common is dtypes.BOOL:
            return dtypes.I8
        case Rule.QUOTIENT:
            return dtypes.F64
        case Rule.INEXACT:
            # i8 beside u8 gives f16, though their common i16 would need f32.
            arrays = [x for x in operands if not isinstance(x, Weak)]
            is_common = Weak.INT in operands and arrays in ([], [dtypes.BOOL])
            each = [common] if is_common else arrays
            return _common(frozenset(_common(frozenset([x, dtypes.F16])) for x in each))
        case Rule.SUM:
            return dtypes.U64 if common in dtypes.UNSIGNED else dtypes.I64
    return common


def _common(operands: frozenset[Known]) -> DType:
    # Sorted, since with bf16 among three or more, NumPy's answer can depend on their order.
    ordered = sorted(operands, key=str)
    return dtypes.as_dtype(np.result_type(*(x.value() if type(x) is Weak else x for x in ordered)))


@functools.lru_cache(maxsize=4096)
def outcomes(
    rule: Rule, known: frozenset[Known], unknown: Sequence[frozenset[DType]]
) -> tuple[Outcome, ...]:
    """The result for each choice from the sets in `unknown`."""
    return tuple((choice, rule([*known, *choice])) for choice in itertools.product(*unknown))
