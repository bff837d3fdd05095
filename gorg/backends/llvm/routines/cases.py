"""Which parts of a routine can run, from those of its numbers that are known.

Each must name every case that the routine could choose, on any target.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable

from gorg.backends.llvm.routines.code import Cases
from gorg.ir.routines import Transform
from gorg.types.sizes import Size

SHARED_SORT = 1 << 14
"""Threads share a range that is this long, some 30 microseconds of work."""
GREATEST_PRIME = 127
"""A pass for a prime takes that many steps for each element. Past this, Bluestein's is quicker."""
LONGEST_WHOLE = 4096
"""A vector of longer lines would not stay in the second-level cache, so those are always folded."""
LONGEST_ROWS = 256
"""Longer rows are folded even if there are many, which keeps a sweep in the first-level cache."""
_MOST_LANES = 16


class Case(enum.Enum):
    """A transform's radices are cases too, and a sort's have the powers of two below its length."""

    SHARED = enum.auto()
    COMPLEX = enum.auto()
    REAL = enum.auto()
    HERMITIAN = enum.auto()
    COLUMNS = enum.auto()
    WHOLE = enum.auto()
    PADDED = enum.auto()
    PRIME = enum.auto()


def of_sort(count: Size, n: Size, *_: Size) -> Cases:
    if not isinstance(n, int) or n >= SHARED_SORT:
        return None
    # All lengths from that of the longest network have the same cases.
    return frozenset([0, *(2**power for power in range(7) if 2**power < n)])


def of_transform(count: Size, n: Size, inner: Size, kind: Size) -> Cases:
    kinds: dict[Size, Case] = {Transform.REAL: Case.REAL, Transform.HERMITIAN: Case.HERMITIAN}
    found: set[Hashable] = {kinds.get(kind, Case.COMPLEX)}
    if inner != 1:
        found.add(Case.COLUMNS)
    if not isinstance(n, int) or n < 1:
        return frozenset([*found, Case.WHOLE, Case.PADDED, Case.PRIME, 2, 3, 4, 5, 8])
    length = n // 2 if kind in kinds and n % 2 == 0 else n
    # Such a row folds into a matrix that has whole vectors both ways.
    folds_well = inner == 1 and length > LONGEST_ROWS and length % _MOST_LANES**2 == 0
    radices = _radices(length)
    if Case.PADDED in radices or not (folds_well or length > LONGEST_WHOLE):
        found.add(Case.WHOLE)
    return frozenset(found | radices)


def _radices(length: int) -> set[Hashable]:
    found: set[Hashable] = {radix for radix in (2, 3, 4, 5, 8) if length % radix == 0}
    rest = length
    for factor in range(2, GREATEST_PRIME + 1):
        while rest % factor == 0:
            rest //= factor
            if factor > 5:
                found.add(Case.PRIME)
    return found if rest == 1 else {Case.PADDED, 2, 3, 4, 5, 8}
