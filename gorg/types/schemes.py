"""Schemes: the types of ops and functions, with their variables quantified."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import attrs

from gorg.tree import Opaque
from gorg.types import dtypes, names, sizes
from gorg.types.constraints import Comparison, Constraint, Promotion
from gorg.types.terms import RESOLVE, NestType, Renaming, Shape, Substitution, Type, is_flexible
from gorg.types.variables import DTypeVar, Leaf, Namer, SizeVar


@attrs.frozen(eq=False, repr=False)
class Scheme(Opaque):
    """A function type with conditions. Equal up to renaming and the order of conditions.

    >>> parse = gorg.types.parse
    >>> parse("a[n] -> a[m] -> a[n + m]") == parse("b[i] -> b[j] -> b[j + i]")
    True
    """

    parameters: tuple[Type, ...]
    result: Type
    conditions: tuple[Constraint, ...] = ()
    quantified: frozenset[Leaf] = frozenset()
    solved: dict[object, Shape] = attrs.field(factory=dict, init=False)
    """The solver's cache of the result's shape, by the sizes of the arguments."""

    @staticmethod
    def generalize(
        parameters: Iterable[Type],
        result: Type,
        conditions: Iterable[Constraint] = (),
        captured: Iterable[Leaf] = (),
    ) -> Scheme:
        """Quantify every variable, except those that belong to the surroundings."""
        scheme = Scheme(tuple(parameters), result, tuple(conditions)).apply(RESOLVE)
        free = frozenset(filter(is_flexible, scheme.occurrences())).difference(captured)
        return attrs.evolve(scheme, quantified=free)

    @staticmethod
    def over_symbols(
        parameters: Iterable[Type], result: Type, conditions: Iterable[Constraint]
    ) -> Scheme:
        """Quantify the named sizes too, as a compiled function does."""
        scheme = Scheme(tuple(parameters), result, tuple(conditions))
        renaming = Renaming()
        named = (leaf for leaf in scheme.occurrences() if isinstance(leaf, sizes.Symbol))
        renaming.sizes.update({symbol: SizeVar(symbol.name).size for symbol in named})
        scheme = scheme.apply(renaming)
        return Scheme.generalize(scheme.parameters, scheme.result, scheme.conditions)

    def apply(self, substitution: Substitution) -> Scheme:
        return Scheme(
            tuple(parameter.apply(substitution) for parameter in self.parameters),
            self.result.apply(substitution),
            tuple(condition.apply(substitution) for condition in self.conditions),
        )

    def occurrences(self) -> Iterator[Leaf]:
        for part in (*self.parameters, self.result, *self.conditions):
            yield from part.occurrences()

    @functools.cached_property
    def is_closed(self) -> bool:
        """Whether it mentions nothing of its surroundings."""
        return self.quantified.issuperset(self.occurrences())

    def _implied_class(self, variable: DTypeVar) -> frozenset[dtypes.DType]:
        """What it may be with no class of its own: a result follows from its operands."""
        given = {leaf for parameter in self.parameters for leaf in parameter.occurrences()}
        for made in self.conditions:
            if isinstance(made, Promotion) and made.result is variable:
                is_derived = variable not in given and variable not in made.operands
                return made.results() if is_derived else dtypes.ANY
        return dtypes.ANY

    def _show(self, name: Namer, *, for_reading: bool = False) -> str:
        classes = sorted(
            f"{name(leaf)}: {dtypes.class_name(leaf.allowed)}"
            for leaf in set(self.occurrences())
            if isinstance(leaf, DTypeVar) and not self._implied_class(leaf) <= leaf.allowed
        )
        parts = [*(self.parameters or [NestType(())]), self.result]
        conditions = sorted({condition.show(name) for condition in self.conditions})
        if for_reading:  # Definitions come as they were made, each after those that it builds on.
            made = (x.show(name) for x in self.conditions if not isinstance(x, Comparison))
            conditions = list(dict.fromkeys([*made, *conditions]))
        return (
            (f"forall {', '.join(classes)}. " if classes else "")
            + " -> ".join(part.show(name) for part in parts)
            + (f" where {', '.join(conditions)}" if conditions else "")
        )

    @functools.cached_property
    def _canonical(self) -> str:
        scheme = self.apply(RESOLVE)
        ordered = NestType((*scheme.parameters, scheme.result)).standing_alone()
        return names.canonical(scheme._show, ordered, scheme.occurrences())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scheme) and self._canonical == other._canonical

    def __hash__(self) -> int:
        return hash(self._canonical)

    def __repr__(self) -> str:
        scheme = self.apply(RESOLVE)
        return scheme._show(names.readable(scheme.occurrences(), blanks=False), for_reading=True)
