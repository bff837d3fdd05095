"""The algebra of sizes, indices and buffer lengths.

A size is an int, or a polynomial with integer coefficients over atoms: names, floor divisions,
minima and maxima. Polynomials are canonical, so `==` compares structure, and a polynomial that
is constant is always an int. There is no remainder atom: `a % b` is `a - b*(a//b)`, which lets
an index that was split over several axes cancel back into one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import attrs

from gorg.types import budget

# Bounds the search in `is_nonnegative`, which may always give up.
_PROOF_DEPTH = 12
# Where claims are tried first: the value of every name, and whether each axis is at its end.
_POINTS = ((0, False), (7, True), (1_000_003, False), (1_000_003, True))
# Divisions are merged only up to this divisor, so that generated code stays within 64 bits.
_MAX_MERGED = 2**31


class Atom:
    """A factor of a term. `key` orders atoms and decides their equality."""

    __slots__ = ("_hash", "_samples", "key")

    length = 1
    """How many parts it has, written out in full."""
    nesting = 0

    def __init__(self, *key: Any) -> None:
        self.key = key
        self._hash = hash(key)
        self._samples: list[int | None] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Atom) and self.key == other.key)

    @property
    def size(self) -> Poly:
        """The polynomial that is this atom alone."""
        return Poly((((self,), 1),))

    def bounds(self) -> tuple[Size | None, Size | None]:
        """The least and the greatest value, where they are known."""
        return 0, None

    @property
    def samples(self) -> list[int | None]:
        """Its value at each of `_POINTS`, where it has one."""
        if self._samples is None:
            self._samples = self._sampled()
        return self._samples

    def _sampled(self) -> list[int | None]:
        if (greatest := self.bounds()[1]) is None:
            return [value for value, _ in _POINTS]
        pairs = zip(_samples(greatest), _POINTS, strict=True)
        return [None if last is None or last < 0 else last * at_end for last, (_, at_end) in pairs]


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
        self.operator, self.left, self.right = operator, left, right
        self._bounds: tuple[Size | None, Size | None] | None = None

    def bounds(self) -> tuple[Size | None, Size | None]:
        # Remembered, since a proof asks many times at each level of nesting.
        if self._bounds is None:
            known = _verdict(self.left) and _verdict(self.right)
            greatest = self.left if self.operator == "//" else None
            self._bounds = (0, greatest) if known else (None, None)
        return self._bounds

    def _sampled(self) -> list[int | None]:
        pairs = zip(_samples(self.left), _samples(self.right), strict=True)
        return [
            None if a is None or b is None else _of_numbers(self.operator, a, b) for a, b in pairs
        ]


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

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else from_terms(self.terms + terms(other))

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        if isinstance(other, Poly):
            budget.check_product(length(self) * len(other.terms) + length(other) * len(self.terms))
        return _expanded(self, other)

    def __radd__(self, other: int) -> Size:
        return self + other

    def __rmul__(self, other: int) -> Size:
        return self * other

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

    def __repr__(self) -> str:
        return show(self)


Size: TypeAlias = int | Poly


def _atom_key(atom: Atom) -> tuple[Any, ...]:
    return atom.key


def _term_key(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    return -len(term[0]), tuple(atom.key for atom in term[0]), term[1]


def sort_key(size: Size) -> tuple[Any, ...]:
    return tuple(_term_key(term) for term in terms(size))


def terms(size: Size) -> Terms:
    if isinstance(size, Poly):
        return size.terms
    return (((), size),) if size else ()


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Size:
    collected: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        collected[monomial] = collected.get(monomial, 0) + coefficient
    kept = [term for term in collected.items() if term[1]]
    if len(kept) > 1:
        return Poly(tuple(sorted(kept, key=_term_key)))
    return Poly(tuple(kept)) if kept and kept[0][0] else collected.get((), 0)


def _expanded(a: Size, b: Size) -> Size:
    return from_terms(
        (tuple(sorted(left + right, key=_atom_key)), x * y)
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
    if isinstance(size, Poly) and len(size.terms) == 1:
        monomial, coefficient = size.terms[0]
        if coefficient == 1 == len(monomial):
            return monomial[0]
    return None


def total(sizes: Iterable[Size]) -> Size:
    return from_terms(term for size in sizes for term in terms(size))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def split_linear(size: Size, atom: Atom) -> tuple[Size, Size] | None:
    """`(a, b)` with `size == a*atom + b` and `atom` in neither, if there are such."""
    slope, rest = _split_factor(size, atom)
    return None if atom in leaves(slope) or atom in leaves(rest) else (slope, rest)


def _split_factor(size: Size, atom: Atom) -> tuple[Size, Size]:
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
        quotient, dividend = quotient + step, dividend - step * divisor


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
    if not isinstance(divisor, int):
        if len(divisor.terms) > 1:
            # Which term leads depends on the order of the atoms, which a renaming changes.
            found = dict(terms(dividend))
            for whole in {0, *(found.get(m, 0) // c for m, c in divisor.terms)}:
                rest = dividend - whole * divisor
                if is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest):
                    return whole
            return Compound("//", dividend, divisor).size
        for atom in divisor.terms[0][0]:
            if atom.bounds()[0] == 0 and all(atom in monomial for monomial, _ in terms(rest)):
                return quotient + _split_factor(rest, atom)[0] // _split_factor(divisor, atom)[0]
        return quotient + Compound("//", rest, divisor).size
    if all(c < 0 for monomial, c in terms(dividend) if monomial):
        return -ceil_divide(-dividend, divisor)  # So `-(-n // 2)` is `(n + 1)//2`.
    common = math.gcd(divisor, *(c for monomial, c in terms(rest) if monomial))
    if common > 1:
        return quotient + floor_divide(divide(rest, common)[0], divisor // common)
    if (nested := _over_one_divisor(rest)) and divisor * nested[1] <= _MAX_MERGED:
        return quotient + floor_divide(nested[0], divisor * nested[1])
    return quotient + Compound("//", rest, divisor).size


def _over_one_divisor(size: Size) -> tuple[Size, int] | None:
    """`(a, d)` with `size == a // d`, if just one of its terms is a bare division by a number."""
    found = [
        (atom, atom.right)
        for atom in compounds(size)
        if atom.operator == "//" and isinstance(atom.right, int)
        if _split_factor(size, atom)[0] == 1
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


def _of_numbers(operator: str, left: int, right: int) -> int:
    value = _OPERATORS[operator](left, right)
    assert isinstance(value, int)
    return value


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
            left, right = _substituted(atom.left, values), _substituted(atom.right, values)
            values[atom] = _OPERATORS[atom.operator](left, right)
        return atom.size if (value := values.get(atom)) is None else value

    if (alone := as_atom(size)) is not None:
        return factor(alone)
    return _rejoined(total(product(map(factor, monomial)) * c for monomial, c in size.terms))


def _rejoined(size: Size) -> Size:
    """`n//2 + (n + 1)//2` as `n`. Otherwise each strided split and join would double the text."""
    found = compounds(size)
    for atom in found:
        divisor, count = atom.right, dict(terms(size)).get((atom,))
        if atom.operator == "//" and isinstance(divisor, int) and divisor <= len(found) and count:
            zero = total((atom.left + offset) // divisor for offset in range(divisor)) - atom.left
            if len(compounds(shorter := size - count * zero)) <= len(found) - divisor:
                return _rejoined(shorter)
    return size


def evaluate(size: Size, values: Mapping[Atom, int]) -> int:
    if not isinstance(size, Poly):
        return size
    result = 0
    for monomial, term in size.terms:
        for atom in monomial:
            if isinstance(atom, Compound):
                left, right = evaluate(atom.left, values), evaluate(atom.right, values)
                term *= _of_numbers(atom.operator, left, right)
            else:
                term *= values[atom]
        result += term
    return result


def is_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` can be proved. False means only that no proof was found."""
    if not isinstance(size, Poly):
        return size >= 0
    if (verdict := _verdict(size)) is None:
        budget.abandon(size)
    return bool(verdict)


@functools.lru_cache(maxsize=4096)
def _verdict(size: Size) -> bool | None:
    """None if the steps ran out. A long sum has more, to be taken apart term by term."""
    proof = _Proof(budget.PROOF_STEPS + _PROOF_DEPTH * 2 * len(terms(size)))
    return proof.holds(size, _PROOF_DEPTH) or (None if proof.steps < 0 else False)


@attrs.define
class _Proof:
    """One atom at a time is replaced by whichever of its bounds makes the size least."""

    steps: int
    known: dict[tuple[Size, int], bool] = attrs.Factory(dict)

    def holds(self, size: Size, depth: int) -> bool:
        if not isinstance(size, Poly):
            return size >= 0
        atoms = {atom for monomial, _ in size.terms for atom in monomial}
        if all(c > 0 for _, c in size.terms) and all(atom.bounds()[0] == 0 for atom in atoms):
            return True
        if (size, depth) not in self.known:
            self.steps -= len(size.terms)
            if depth == 0 or self.steps < 0 or _is_refuted(size):
                return False
            # Compounds and axes come first: their bounds name the rest.
            self.known[size, depth] = self._without(max(atoms, key=_atom_key), size, depth - 1)
        return self.known[size, depth]

    def _without(self, atom: Atom, size: Poly, depth: int) -> bool:
        slope, rest = _split_factor(size, atom)
        rising = self.holds(slope, depth)
        if not rising and not self.holds(-slope, depth):
            return False

        def holds_at(value: Size, rest: Size = rest) -> bool:
            self.steps -= len(terms(slope)) * len(terms(value))
            return self.steps >= 0 and self.holds(_expanded(slope, value) + rest, depth)

        if isinstance(atom, Compound):
            if atom.operator != "//":
                needs = all if rising == (atom.operator == "min") else any
                return needs(map(holds_at, (atom.left, atom.right)))
            if isinstance(divisor := atom.right, int):
                # Both sides are multiplied by the divisor. The rest rounds up, as sizes are whole.
                scaled = atom.left - divisor + 1 if rising else atom.left
                if holds_at(scaled, rest * divisor + divisor - 1):
                    return True
        bound = atom.bounds()[0 if rising else 1]
        return bound is not None and holds_at(bound)


def _is_refuted(size: Poly) -> bool:
    """Whether it is negative at a sample point. Most of a search would go into such claims."""
    return any(value is not None and value < 0 for value in _samples(size))


def _samples(size: Size) -> list[int | None]:
    found: list[int | None] = [0] * len(_POINTS)
    for monomial, coefficient in terms(size):
        columns = [atom.samples for atom in monomial]
        for k, value in enumerate(found):
            factors: list[Any] = [column[k] for column in columns]
            if value is None or None in factors:
                found[k] = None
            else:
                found[k] = value + coefficient * math.prod(factors)
    return found


def is_zero(size: Size) -> bool:
    """Whether `size == 0` can be proved, as it can for `n//2 + (n + 1)//2 - n`."""
    return size == 0 or (bool(compounds(size)) and is_nonnegative(size) and is_nonnegative(-size))


def is_nonzero(size: Size) -> bool:
    """Whether `size != 0` can be proved."""
    common = math.gcd(*(c for monomial, c in terms(size) if monomial))
    if common > 1 and divide(size, common)[1] != 0:
        return True
    return is_nonnegative(size - 1) or is_nonnegative(-size - 1)


def show(size: Size, name: Callable[[Atom], str] = str) -> str:
    """The text of a size. It depends on the names alone, not on the order of atoms."""

    def operand(part: Size) -> str:
        atom = as_atom(part)
        bare = not isinstance(atom, Compound) if atom else isinstance(part, int) and part >= 0
        return show(part, name) if bare else f"({show(part, name)})"

    def factor(atom: Atom, alone: bool) -> str:
        if not isinstance(atom, Compound):
            return name(atom)
        if atom.operator != "//":
            arguments = sorted(show(part, name) for part in (atom.left, atom.right))
            return f"{atom.operator}({', '.join(arguments)})"
        text = f"{operand(atom.left)}//{operand(atom.right)}"
        return text if alone else f"({text})"

    # `(n - 1)//2` is kept as `(n + 1)//2 - 1`. Of the two, the one with fewer terms is shown.
    if len(found := compounds(size)) == 1 and (folded := _over_one_divisor(size)):
        is_shorter = len(terms(folded[0])) < len(terms(found[0].left)) + len(terms(size)) - 1
        if is_shorter and floor_divide(*folded) == size:
            return f"{operand(folded[0])}//{folded[1]}"

    parts = []
    for monomial, coefficient in terms(size):
        factors = sorted(factor(atom, len(monomial) == 1 == coefficient) for atom in monomial)
        scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        parts.append((coefficient < 0, -len(monomial), factors, "*".join(scale + factors)))
    text = "".join(f" {'-' if part[0] else '+'} {part[3]}" for part in sorted(parts))
    return "0" if not text else text[3:] if text[1] == "+" else "-" + text[3:]
