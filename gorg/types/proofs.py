"""Proving that a size is not negative, whatever its names stand for.

One atom at a time is replaced by whichever of its bounds makes the size least. With `i < n`:

    n - 1 - i//2 >= 0   if   2*n - 1 - i >= 0   if   n >= 0

A search may always give up, so False means only that no proof was found.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import attrs

# Sizes simplify by proofs and proofs are made of sizes, so each module imports the other.
from gorg.types import budget, sizes

if TYPE_CHECKING:
    from gorg.types.sizes import Atom, Poly, Size

_MAX_DEPTH = 12
# Where claims are tried first: the value of every name, and whether each axis is at its end.
_POINTS = ((0, False), (7, True), (1_000_003, False), (1_000_003, True))


def is_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` can be proved."""
    if not isinstance(size, sizes.Poly):
        return size >= 0
    found = verdict(size)
    if found is None:
        budget.abandon(size)
    return bool(found)


def verdict(size: Size) -> bool | None:
    """None if the steps ran out."""
    is_cached = not any(leaf.may_hold_graph for leaf in sizes.leaves(size))
    return cached_verdict(size) if is_cached else _verdict(size)


def _verdict(size: Size) -> bool | None:
    """A long sum has more steps, to be taken apart term by term."""
    proof = _Proof(budget.PROOF_STEPS + _MAX_DEPTH * 2 * len(sizes.terms(size)))
    if proof.holds(size, _MAX_DEPTH):
        return True
    return None if proof.steps < 0 else False


cached_verdict = functools.lru_cache(maxsize=4096)(_verdict)


@attrs.define
class _Proof:
    steps: int
    """How many are left."""
    known: dict[tuple[Size, int], bool] = attrs.Factory(dict)

    def holds(self, size: Size, depth: int) -> bool:
        if not isinstance(size, sizes.Poly):
            return size >= 0
        atoms = {atom for monomial, _ in size.terms for atom in monomial}
        if all(c > 0 for _, c in size.terms) and all(atom.bounds()[0] == 0 for atom in atoms):
            return True
        if (size, depth) not in self.known:
            self.steps -= len(size.terms)
            if depth == 0 or self.steps < 0:
                return False
            # Most of a search would go into claims that are false at a sample point.
            if any(value is not None and value < 0 for value in _samples(size)):
                return False
            # Compounds and axes come first: their bounds name the rest.
            last = max(atoms, key=sizes.atom_key)
            self.known[size, depth] = self._eliminate(last, size, depth - 1)
        return self.known[size, depth]

    def _eliminate(self, atom: Atom, size: Poly, depth: int) -> bool:
        slope, rest = sizes.split_factor(size, atom)
        rising = self.holds(slope, depth)
        if not rising and not self.holds(-slope, depth):
            return False

        def holds_at(value: Size, rest: Size = rest) -> bool:
            self.steps -= len(sizes.terms(slope)) * len(sizes.terms(value))
            return self.steps >= 0 and self.holds(sizes.multiply_out(slope, value) + rest, depth)

        if isinstance(atom, sizes.Compound):
            if atom.operator != "//":
                # The claim must hold for both operands where the worse one is chosen.
                needs = all if rising == (atom.operator == "min") else any
                return needs(map(holds_at, (atom.left, atom.right)))
            divisor = atom.right
            if isinstance(divisor, int):
                # Both sides are multiplied by the divisor. The rest rounds up, as sizes are whole.
                scaled = atom.left - divisor + 1 if rising else atom.left
                if holds_at(scaled, rest * divisor + divisor - 1):
                    return True
        bound = atom.bounds()[0 if rising else 1]
        return bound is not None and holds_at(bound)


def _samples(size: Size) -> list[int | None]:
    """Its value at each of `_POINTS`, where it has one."""
    found: list[int | None] = [0] * len(_POINTS)
    for monomial, coefficient in sizes.terms(size):
        columns = [atom.samples or _sample(atom) for atom in monomial]
        for k, value in enumerate(found):
            factors: list[Any] = [column[k] for column in columns]
            if value is None or None in factors:
                found[k] = None
            else:
                found[k] = value + coefficient * math.prod(factors)
    return found


def _sample(atom: Atom) -> list[int | None]:
    """Fills the atom's cache."""
    found: list[int | None] = []
    if isinstance(atom, sizes.Compound):
        for left, right in zip(_samples(atom.left), _samples(atom.right), strict=True):
            found.append(None if left is None or right is None else atom.apply(left, right))
    elif (greatest := atom.bounds()[1]) is None:
        found = [value for value, _ in _POINTS]
    else:
        for last, (_, at_end) in zip(_samples(greatest), _POINTS, strict=True):
            # An empty axis has no position.
            found.append(None if last is None or last < 0 else last * at_end)
    atom.samples = found
    return found
