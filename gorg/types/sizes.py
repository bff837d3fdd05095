"""The algebra of sizes, indices and buffer lengths.

A size is an int, or a polynomial with integer coefficients over atoms: names, floor divisions,
minima and maxima. Polynomials are canonical, so `==` compares structure, and a polynomial that
is constant is always an int. There is no remainder atom: `a % b` is `a - b*(a//b)`, which lets
an index that was split over several axes cancel back into one. A division, minimum or
maximum is an atom only if nothing simpler is provable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, TypeAlias

from gorg.types import budget, proofs
from gorg.types.proofs import is_nonnegative as is_nonnegative

# Divisions are merged only up to this divisor, so that generated code stays within 64 bits.
_MAX_MERGED = 2**31


class Atom:
    """A factor of a term. `key` orders atoms and decides their equality.

    A key starts with a number for the kind of atom. The bounds of an atom may mention only atoms
    that sort before it, since a proof eliminates the last one first.
    """

    __slots__ = ("_hash", "key", "samples")

    length = 1
    """How many parts it has, written out in full."""
    nesting = 0
    """How deep compounds go in it."""
    may_hold_graph = False
    """Whether a cache that kept it could keep nodes, and so their arrays."""

    def __init__(self, *key: Any) -> None:
        self.key = key
        self._hash = hash(key)
        self.samples: list[int | None] | None = None
        """The cache of its values at the points where proofs try a claim."""

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self.key == other.key)

    @property
    def size(self) -> Poly:
        """The polynomial that is this atom alone."""
        return Poly((((self,), 1),))

    def bounds(self) -> Bounds:
        """The least and the greatest value, where they are known."""
        return 0, None


class Symbol(Atom):
    """A named size. It is rigid: equal to itself and nothing else."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        super().__init__(0, name)
        self.name = name

    def __str__(self) -> str:
        return self.name


class Compound(Atom):
    """`left // right`, `min(left, right)` or `max(left, right)`, where nothing simpler is equal."""

    __slots__ = ("_bounds", "left", "length", "nesting", "operator", "right")

    def __init__(self, operator: str, left: Size, right: Size) -> None:
        self.length = 1 + length(left) + length(right)
        self.nesting = 1 + max((x.nesting for x in compounds(left) + compounds(right)), default=0)
        budget.check_compound(self.length, self.nesting)
        super().__init__(9, operator, self.nesting, sort_key(left), sort_key(right))
        self.operator = operator
        self.left = left
        self.right = right
        self._bounds: Bounds | None = None

    def bounds(self) -> Bounds:
        """Cached, since a proof asks many times at each level of nesting."""
        if self._bounds is None:
            greatest = self.left if self.operator == "//" else None
            is_known = proofs.verdict(self.left) and proofs.verdict(self.right)
            self._bounds = (0, greatest) if is_known else (None, None)
        return self._bounds

    def apply(self, left: int, right: int) -> int:
        """Its value where its operands have these."""
        if self.operator == "//":
            return left // right if right else 0
        return min(left, right) if self.operator == "min" else max(left, right)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Poly:
    """A size that is not a constant. Terms are ordered by falling degree, then by their atoms."""

    __slots__ = ("_hash", "leaves", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(terms)
        found: dict[Atom, None] = {}
        for monomial, _ in terms:
            for atom in monomial:
                if isinstance(atom, Compound):
                    found.update(dict.fromkeys(leaves(atom.left) + leaves(atom.right)))
                else:
                    found[atom] = None
        self.leaves: tuple[Atom, ...] = tuple(found)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Poly) and self.terms == other.terms)

    def __repr__(self) -> str:
        return show(self)

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else from_terms(self.terms + terms(other))

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        if isinstance(other, Poly):
            budget.check_product(length(self) * len(other.terms) + length(other) * len(self.terms))
        return multiply_out(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: int) -> Size:
        return other - self * (other // self)


Size: TypeAlias = int | Poly
Bounds: TypeAlias = tuple[Size | None, Size | None]

atom_key = attrgetter("key")


def _term_key(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    return -len(term[0]), tuple(map(atom_key, term[0])), term[1]


def sort_key(size: Size) -> tuple[Any, ...]:
    return tuple(map(_term_key, terms(size)))


def terms(size: Size) -> Terms:
    if isinstance(size, Poly):
        return size.terms
    return (((), size),) if size else ()


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Size:
    """Their sum, in canonical form."""
    collected: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        collected[monomial] = collected.get(monomial, 0) + coefficient
    kept = [term for term in collected.items() if term[1]]
    if len(kept) > 1:
        return Poly(tuple(sorted(kept, key=_term_key)))
    if not kept:
        return 0
    monomial, coefficient = kept[0]
    return Poly(tuple(kept)) if monomial else coefficient


def multiply_out(a: Size, b: Size) -> Size:
    """`a * b`, with no limit on its length."""
    return from_terms(
        (tuple(sorted(left + right, key=atom_key)), x * y)
        for left, x in terms(a)
        for right, y in terms(b)
    )


def length(size: Size) -> int:
    """How many parts it has, written out in full. Printing it or compiling it takes as long."""
    return sum([sum([atom.length for atom in monomial]) or 1 for monomial, _ in terms(size)])


def leaves(size: Size) -> tuple[Atom, ...]:
    """The atoms that are not compounds, at any depth."""
    return size.leaves if isinstance(size, Poly) else ()


def compounds(size: Size) -> list[Compound]:
    """The divisions, minima and maxima that are factors of a term."""
    return [a for monomial, _ in terms(size) for a in monomial if isinstance(a, Compound)]


def as_atom(size: Size) -> Atom | None:
    """The atom that it is, if it is one alone."""
    if isinstance(size, Poly) and len(size.terms) == 1:
        monomial, coefficient = size.terms[0]
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def variable_gcd(size: Size) -> int:
    """The greatest common divisor of the coefficients, but for the constant. 0 for an int."""
    return math.gcd(*[coefficient for monomial, coefficient in terms(size) if monomial])


def total(sizes: Iterable[Size]) -> Size:
    return from_terms(term for size in sizes for term in terms(size))


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def split_linear(size: Size, atom: Atom) -> tuple[Size, Size] | None:
    """`(a, b)` with `size == a*atom + b` and `atom` in neither, if there are such."""
    slope, rest = split_factor(size, atom)
    return None if atom in leaves(slope) or atom in leaves(rest) else (slope, rest)


def slopes(size: Size) -> dict[Atom, Size | None]:
    """For each leaf, the first half of its `split_linear`."""
    found: dict[Atom, list[tuple[Monomial, int]]] = {leaf: [] for leaf in leaves(size)}
    bent: set[Atom] = set()
    for monomial, coefficient in terms(size):
        for place, atom in enumerate(monomial):
            if isinstance(atom, Compound) or monomial.count(atom) > 1:
                bent.update(atom.size.leaves)
            else:
                found[atom].append((monomial[:place] + monomial[place + 1 :], coefficient))
    return {leaf: None if leaf in bent else from_terms(parts) for leaf, parts in found.items()}


def split_factor(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(a, b)` with `size == a*atom + b`, where no term of `b` has `atom` as a factor."""
    slope = from_terms((_without(m, (atom,)) or (), c) for m, c in terms(size) if atom in m)
    return slope, from_terms((m, c) for m, c in terms(size) if atom not in m)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Long division by the divisor's leading term: `dividend == quotient*divisor + rest`."""
    (lead, scale), *_ = terms(divisor)
    quotient: Size = 0
    while True:
        factors = ((_without(m, lead), c // scale) for m, c in terms(dividend))
        step = from_terms((m, c) for m, c in factors if m is not None)
        if step == 0:
            return quotient, dividend
        quotient = quotient + step
        dividend = dividend - step * divisor


def evaluate(size: Size, values: Mapping[Atom, int]) -> int:
    if not isinstance(size, Poly):
        return size
    result = 0
    for monomial, term in size.terms:
        for atom in monomial:
            if isinstance(atom, Compound):
                term *= atom.apply(evaluate(atom.left, values), evaluate(atom.right, values))
            else:
                term *= values[atom]
        result += term
    return result


def is_zero(size: Size) -> bool:
    """Whether `size == 0` can be proved, as it can for `n//2 + (n + 1)//2 - n`."""
    return size == 0 or (bool(compounds(size)) and is_nonnegative(size) and is_nonnegative(-size))


def is_nonzero(size: Size) -> bool:
    """Whether `size != 0` can be proved."""
    common = variable_gcd(size)
    if common > 1 and divide(size, common)[1] != 0:  # As for `2*n + 1`, which is odd.
        return True
    return is_nonnegative(size - 1) or is_nonnegative(-size - 1)


def floor_divide(dividend: Size, divisor: Size) -> Size:
    """`dividend // divisor`. A symbolic divisor is taken to be positive; `n // 0` is 0."""
    if divisor == 0:
        return 0
    if isinstance(divisor, int):
        if isinstance(dividend, int):
            return dividend // divisor
        if divisor < 0:
            return floor_divide(-dividend, -divisor)
    quotient, rest = divide(dividend, divisor)
    if rest == 0 or (is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest)):
        return quotient
    if isinstance(divisor, Poly):
        if len(divisor.terms) > 1:
            return _divide_by_sum(dividend, divisor)
        for atom in divisor.terms[0][0]:
            # A common factor cancels: `(n*m)//(2*n)` is `m//2`.
            if atom.bounds()[0] == 0 and all(atom in monomial for monomial, _ in terms(rest)):
                return quotient + split_factor(rest, atom)[0] // split_factor(divisor, atom)[0]
        return quotient + Compound("//", rest, divisor).size
    if all(c < 0 for monomial, c in terms(dividend) if monomial):
        return -ceil_divide(-dividend, divisor)  # So `-(-n // 2)` is `(n + 1)//2`.
    common = math.gcd(divisor, variable_gcd(rest))
    if common > 1:  # `(2*n + 1)//4` is `n//2`.
        return quotient + floor_divide(divide(rest, common)[0], divisor // common)
    fraction = _as_fraction(rest)
    if fraction and divisor * fraction[1] <= _MAX_MERGED:  # `(n//2)//3` is `n//6`.
        return quotient + floor_divide(fraction[0], divisor * fraction[1])
    return quotient + Compound("//", rest, divisor).size


def _divide_by_sum(dividend: Size, divisor: Poly) -> Size:
    """Not by long division: which term leads depends on the atoms' order, which renaming alters."""
    coefficients = dict(terms(dividend))
    for whole in {0, *(coefficients.get(monomial, 0) // c for monomial, c in divisor.terms)}:
        rest = dividend - whole * divisor
        if is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest):
            return whole
    return Compound("//", dividend, divisor).size


def _as_fraction(size: Size) -> tuple[Size, int] | None:
    """`(a, d)` with `size == a // d`, if just one of its terms is a bare division by a number."""
    found = [
        (atom, atom.right)
        for atom in compounds(size)
        if atom.operator == "//" and isinstance(atom.right, int)
        if split_factor(size, atom)[0] == 1
    ]
    if len(found) != 1:
        return None
    ((inner, divisor),) = found
    return inner.left + (size - inner.size) * divisor, divisor


def minimum(a: Size, b: Size) -> Size:
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else Compound("min", *sorted((a, b), key=sort_key)).size


def maximum(a: Size, b: Size) -> Size:
    if is_nonnegative(a - b):
        return a
    return b if is_nonnegative(b - a) else Compound("max", *sorted((a, b), key=sort_key)).size


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    return floor_divide(dividend + divisor - 1, divisor)


_OPERATORS = {"//": floor_divide, "min": minimum, "max": maximum}


def substitute(size: Size, replace: Callable[[Atom], Size | None]) -> Size:
    """`size` with each leaf replaced, except where `replace` gives None."""
    if not isinstance(size, Poly):
        return size
    values = {leaf: value for leaf in size.leaves if (value := replace(leaf)) is not None}
    return _substituted(size, values) if values else size


def _substituted(size: Size, values: dict[Atom, Size]) -> Size:
    """`values` gains each compound, since a nested size has the same ones many times over."""
    if not isinstance(size, Poly) or values.keys().isdisjoint(size.leaves):
        return size

    def factor(atom: Atom) -> Size:
        if isinstance(atom, Compound) and atom not in values:
            left = _substituted(atom.left, values)
            right = _substituted(atom.right, values)
            values[atom] = _OPERATORS[atom.operator](left, right)
        value = values.get(atom)
        return atom.size if value is None else value

    alone = as_atom(size)
    if alone is not None:
        return factor(alone)
    return _rejoined(total(product(map(factor, monomial)) * c for monomial, c in size.terms))


def _rejoined(size: Size) -> Size:
    """`n//2 + (n + 1)//2` as `n`. Otherwise each strided split and join would double the text."""
    found = compounds(size)
    for atom in found:
        divisor = atom.right
        count = dict(terms(size)).get((atom,))
        if atom.operator == "//" and isinstance(divisor, int) and divisor <= len(found) and count:
            # Hermite's identity: `x//d + (x + 1)//d + ... + (x + d - 1)//d` is `x`.
            zero = total((atom.left + offset) // divisor for offset in range(divisor)) - atom.left
            shorter = size - count * zero
            if len(compounds(shorter)) <= len(found) - divisor:
                return _rejoined(shorter)
    return size


def show(size: Size, name: Callable[[Atom], str] = str) -> str:
    """The text that `syntax` reads back. It depends on the names, not on the order of atoms."""
    # `(n - 1)//2` is kept as `(n + 1)//2 - 1`. Of the two, the one with fewer terms is shown.
    found = compounds(size)
    if len(found) == 1 and (fraction := _as_fraction(size)):
        dividend, divisor = fraction
        is_shorter = len(terms(dividend)) < len(terms(found[0].left)) + len(terms(size)) - 1
        if is_shorter and floor_divide(dividend, divisor) == size:
            return f"{_operand(dividend, name)}//{divisor}"

    parts = []
    for monomial, coefficient in terms(size):
        is_alone = len(monomial) == 1 and coefficient == 1
        factors = sorted(_factor(atom, name, is_alone) for atom in monomial)
        scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        parts.append((coefficient < 0, -len(monomial), factors, "*".join(scale + factors)))
    text = ""
    # Positive terms come first, and then those of higher degree.
    for is_negative, _, _, term in sorted(parts):
        if text:
            text += " - " if is_negative else " + "
        elif is_negative:
            text = "-"
        text += term
    return text or "0"


def _factor(atom: Atom, name: Callable[[Atom], str], is_alone: bool) -> str:
    if not isinstance(atom, Compound):
        return name(atom)
    if atom.operator != "//":
        arguments = sorted(show(part, name) for part in (atom.left, atom.right))
        return f"{atom.operator}({', '.join(arguments)})"
    text = f"{_operand(atom.left, name)}//{_operand(atom.right, name)}"
    return text if is_alone else f"({text})"


def _operand(size: Size, name: Callable[[Atom], str]) -> str:
    """Of a division: in brackets, unless it is a name or a number with no sign."""
    is_bare = size >= 0 if isinstance(size, int) else as_atom(size) in size.leaves
    return show(size, name) if is_bare else f"({show(size, name)})"
