"""Telling an equation about rounding, as `2*(n//2) = n` is, from one that fixes a name.

Both tests give every name a huge value, beside which what rounding adds or drops is negligible.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from fractions import Fraction

from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import locals_in
from gorg.types.sizes import Atom, Size

_HUGE = 2**100
# Two values are alike if they differ by less than one part in this many.
_PRECISION = 2**50
# Every order of four names.
_MAX_ORDERS = 24


def _huge_values(atoms: Iterable[Atom]) -> dict[Atom, int]:
    """Odd cubes, so that a simple relation seldom holds among them by chance."""
    return {atom: (3 + 2 * number) ** 3 * _HUGE for number, atom in enumerate(atoms)}


def pins_a_name(left: Size, right: Size) -> bool:
    """Whether an equation between rigid sizes would fix a name, as `n = 32` or `n//2 = m` does.

    Those are errors. One that is only about rounding, or about which operand of a `min` is less,
    is a condition instead. So is one with a size from data, which no type could have told.
    """
    if not all(size.is_index for size in locals_in([left, right])):
        return False
    found = sizes.compounds(left - right)
    if not found:
        return True
    if any(atom.operator != "//" or not isinstance(atom.right, int) for atom in found):
        return False
    atoms = {*sizes.leaves(left), *sizes.leaves(right)}
    values = _huge_values(sorted(atoms, key=lambda atom: atom.key))
    a = sizes.evaluate(left, values)
    b = sizes.evaluate(right, values)
    return abs(a - b) * _PRECISION > max(abs(a), abs(b), _HUGE)


def is_about_rounding(equation: Comparison) -> bool:
    """Whether it would hold if divisions were exact, for the right choice in each min and max."""
    atoms = dict.fromkeys(sizes.leaves(equation.left) + sizes.leaves(equation.right))
    for order in itertools.islice(itertools.permutations(atoms), _MAX_ORDERS):
        values = _huge_values(order)
        a = _unrounded(equation.left, values)
        b = _unrounded(equation.right, values)
        if abs(a - b) * _PRECISION < abs(a) + abs(b) + _HUGE:
            return True
    return False


def _unrounded(size: Size, values: Mapping[Atom, int]) -> Fraction:
    def factor(atom: Atom) -> Fraction:
        if not isinstance(atom, sizes.Compound):
            return Fraction(values[atom])
        left = _unrounded(atom.left, values)
        right = _unrounded(atom.right, values)
        if atom.operator == "//":
            return left / right if right else right
        return min(left, right) if atom.operator == "min" else max(left, right)

    products = (c * math.prod(map(factor, monomial)) for monomial, c in sizes.terms(size))
    return Fraction(sum(products))
