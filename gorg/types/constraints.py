"""What a scheme can ask of types beyond their being the same, and what of that is unsolved."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeAlias

import attrs

from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.dtypes import ANY, DType
from gorg.types.promotion import MAX_TRIED, Known, Outcome, Rule, Weak, outcomes
from gorg.types.sizes import Atom, Size
from gorg.types.terms import Shape, Substitution, show_dtype
from gorg.types.variables import DTypeVar, Element, Leaf, Namer, Unknown, Watcher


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
        left = substitution.size(self.left)
        return Comparison(left, self.operator, substitution.size(self.right))

    def occurrences(self) -> Iterator[Leaf]:
        yield from sizes.leaves(self.left) + sizes.leaves(self.right)

    def holds(self, values: Mapping[Atom, int]) -> bool:
        left = sizes.evaluate(self.left, values)
        right = sizes.evaluate(self.right, values)
        return left == right if self.operator == "=" else left >= right

    def simplified(self) -> Comparison:
        """The same, with each term on the side where it is positive, and no common factor."""
        difference = self.left - self.right
        quotient, rest = sizes.divide(difference, sizes.variable_gcd(difference) or 1)
        # Sizes are whole, so `2*n >= 1` is `n >= 1`. An equation may not be rounded.
        terms = sizes.terms(quotient if rest == 0 or self.operator == ">=" else difference)
        left = sizes.from_terms((monomial, c) for monomial, c in terms if c > 0)
        right = sizes.from_terms((monomial, -c) for monomial, c in terms if c < 0)
        return Comparison(left, self.operator, right)

    def show(self, name: Namer) -> str:
        simple = self.simplified()
        left = sizes.show(simple.left, name)
        right = sizes.show(simple.right, name)
        if self.operator == "=":
            left, right = sorted((left, right), key=lambda side: (side.isdigit(), side))
        elif left.isdigit():
            return f"{right} <= {left}"
        return f"{left} {self.operator} {right}"


@attrs.frozen
class Product:
    """`result` is the shape of `left @ right`, where either may turn out to be a vector."""

    result: Shape
    left: Shape
    right: Shape

    def apply(self, substitution: Substitution) -> Product:
        return Product(*map(substitution.shape, (self.result, self.left, self.right)))

    def occurrences(self) -> Iterator[Leaf]:
        for shape in (self.left, self.right, self.result):
            yield from shape.occurrences()

    def show(self, name: Namer) -> str:
        return f"{self.result.show(name)} = matmul({self.left.show(name)}, {self.right.show(name)})"


@attrs.frozen(eq=False)
class Promotion:
    """`result` is the dtype that `rule` gives for the set of `operands`."""

    result: Element
    rule: Rule
    operands: frozenset[Element | Weak]

    @property
    def unknown(self) -> list[DTypeVar]:
        found = (x for x in self.operands if isinstance(x, DTypeVar))
        return sorted(found, key=lambda variable: variable.serial)

    @property
    def known(self) -> frozenset[Known]:
        return frozenset(x for x in self.operands if not isinstance(x, DTypeVar))

    @property
    def formula(self) -> Hashable:
        return self.rule, self.operands

    def outcomes(self) -> tuple[Outcome, ...]:
        """For each choice of the `unknown` operands, whatever `result` is known to be."""
        return outcomes(self.rule, self.known, tuple(x.allowed for x in self.unknown))

    def results(self) -> frozenset[DType]:
        """The dtypes that the rule may give."""
        if len(self.unknown) > MAX_TRIED:
            return ANY
        return frozenset(result for _, result in self.outcomes())

    def apply(self, substitution: Substitution) -> Promotion:
        operands = (x if isinstance(x, Weak) else substitution.dtype(x) for x in self.operands)
        return Promotion(substitution.dtype(self.result), self.rule, frozenset(operands))

    def occurrences(self) -> Iterator[DTypeVar]:
        yield from self.unknown
        if isinstance(self.result, DTypeVar):
            yield self.result

    def show(self, name: Namer) -> str:
        known = (str(x) if isinstance(x, Weak) else show_dtype(x, name) for x in self.known)
        operands = ", ".join([*sorted(map(name, self.unknown)), *sorted(known)])
        return f"{show_dtype(self.result, name)} = {self.rule.value}({operands})"

    def __eq__(self, other: object) -> bool:
        """`==` on two variables would ask whether they will turn out the same."""
        if not isinstance(other, Promotion):
            return False
        return self.result is other.result and self.formula == other.formula

    def __hash__(self) -> int:
        return hash(self.formula)


Constraint: TypeAlias = Broadcast | Comparison | Product | Promotion


@attrs.define(eq=False)
class Obligations:
    """The constraints that one call brought in, or that came of them later."""

    origin: Origin | None = None
    deferred: list[Pending] = attrs.Factory(list)
    """It only grows: one that is solved, or whose transaction is undone, is no longer active."""
    serial: int = attrs.field(factory=itertools.count().__next__, init=False)

    def unsolved(self) -> list[Pending]:
        return [pending for pending in self.deferred if pending.active]


@attrs.define(eq=False)
class Pending(Watcher):
    """A constraint that is tried again when one of its variables is bound."""

    constraint: Constraint
    """A variable in it may since have been bound to another, so resolve it before use."""
    owner: Obligations
    active: bool = True


def pending_on(variable: Unknown) -> list[Pending]:
    """The unsolved constraints that mention it, oldest first."""
    return [*latest_on(variable)][::-1]


def latest_on(variable: Unknown) -> Iterator[Pending]:
    """The same from the newest back, for a search that can stop early."""
    link = variable.watchers
    while link is not None:
        watcher, link, _ = link
        if isinstance(watcher, Pending) and watcher.active:
            yield watcher
