"""What a scheme can ask of sizes beyond their being the same."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs

from gorg.types import sizes
from gorg.types.names import Leaf, Namer
from gorg.types.sizes import Atom, Size
from gorg.types.terms import Shape, Substitution


@attrs.frozen
class Broadcast:
    """`result` is what the set of `operands` broadcasts to."""

    result: Shape
    operands: tuple[Shape, ...]

    def apply(self, substitution: Substitution) -> Broadcast:
        operands = dict.fromkeys(map(substitution.shape, self.operands))
        return Broadcast(substitution.shape(self.result), tuple(operands))

    def occurrences(self) -> Iterator[Leaf]:
        for shape in (*self.operands, self.result):
            yield from shape.occurrences()

    def show(self, name: Namer) -> str:
        operands = sorted(operand.show(name) for operand in self.operands)
        return f"{self.result.show(name)} = broadcast({', '.join(operands)})"


@attrs.frozen
class Comparison:
    """`left = right` or `left >= right`."""

    left: Size
    operator: str
    right: Size

    def apply(self, substitution: Substitution) -> Comparison:
        left, right = substitution.size(self.left), substitution.size(self.right)
        return Comparison(left, self.operator, right)

    def occurrences(self) -> Iterator[Leaf]:
        yield from sizes.leaves(self.left) + sizes.leaves(self.right)

    def holds(self, values: Mapping[Atom, int]) -> bool:
        left, right = sizes.evaluate(self.left, values), sizes.evaluate(self.right, values)
        return left == right if self.operator == "=" else left >= right

    def simplified(self) -> Comparison:
        """The same, with each term on the side where it is positive, and no common factor."""
        difference = self.left - self.right
        common = math.gcd(*(c for monomial, c in sizes.terms(difference) if monomial)) or 1
        quotient, rest = sizes.divide(difference, common)
        terms = sizes.terms(quotient if rest == 0 or self.operator == ">=" else difference)
        left = sizes.from_terms((monomial, c) for monomial, c in terms if c > 0)
        right = sizes.from_terms((monomial, -c) for monomial, c in terms if c < 0)
        return Comparison(left, self.operator, right)

    def show(self, name: Namer) -> str:
        simple = self.simplified()
        left, right = sizes.show(simple.left, name), sizes.show(simple.right, name)
        if self.operator == "=":
            left, right = sorted((left, right), key=lambda side: (side.isdigit(), side))
        elif left.isdigit():
            return f"{right} <= {left}"
        return f"{left} {self.operator} {right}"


Constraint: TypeAlias = Broadcast | Comparison
