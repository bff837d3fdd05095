"""Checking a call's arguments against ground types, and finding the sizes that they imply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from gorg.errors import SizeError
from gorg.graph import hooks
from gorg.support.origins import Origin
from gorg.types import names, sizes
from gorg.types.constraints import Comparison
from gorg.types.sizes import Atom, Size
from gorg.types.terms import TensorType

Shapes = Sequence[tuple[int, ...]]


@attrs.frozen
class Condition:
    """Something that the sizes must satisfy, and the call that needs it."""

    comparison: Comparison
    origin: Origin | None

    @property
    def needs(self) -> str:
        at = self.origin
        needer = f"the {at.name} at {at}" if at else "this function"
        name = names.readable(self.comparison.occurrences(), blanks=False)
        return f"{needer} needs {self.comparison.show(name)}"

    @property
    def sides(self) -> tuple[Size, Size]:
        """In the order that `needs` shows them."""
        simple = self.comparison.simplified()
        if isinstance(simple.left, int):
            return simple.right, simple.left
        return simple.left, simple.right

    @property
    def found(self) -> str:
        """The rest of the message if it fails while a call runs, with the sides to fill in."""
        is_fixed = isinstance(self.sides[1], int)
        return ", but that is {index}" if is_fixed else ", but they are {index} and {size}"

    def require(self, values: Mapping[Atom, int]) -> None:
        if not self.comparison.holds(values):
            index, size = (sizes.evaluate(side, values) for side in self.sides)
            raise SizeError(self.needs + self.found.format(index=index, size=size))


@attrs.frozen
class _Solution:
    """`symbol = (size of the argument's axis - rest) // slope`."""

    symbol: Atom
    argument: int
    axis: int
    slope: Size
    rest: Size


@attrs.frozen
class Misfit:
    """Why arguments of some shapes are not allowed."""

    problem: str
    arguments: Sequence[int]
    """Those that take part in it."""


class Signature:
    def __init__(
        self,
        names: Sequence[str],
        types: Sequence[TensorType],
        conditions: Sequence[Condition] = (),
        origins: Sequence[Origin] = (),
    ) -> None:
        """`origins`, if given, say where each argument was declared."""
        self.names = tuple(names)
        self.types = tuple(types)
        self.origins = tuple(origins)
        self._solutions: dict[Atom, _Solution] = {}
        places = [
            (argument, axis, size)
            for argument, tensor in enumerate(types)
            for axis, size in enumerate(tensor.shape.sizes)
        ]
        # Plain names first, so that `n` and `3*n + 1` disagreeing is blamed on the latter.
        places.sort(key=lambda place: sizes.as_atom(place[2]) is None)
        # An axis that has two names can be solved for one of them once the other is known.
        count = None
        while count != len(self._solutions):
            count = len(self._solutions)
            for place in places:
                self._add_solution(*place)
        self.symbols = tuple(self._solutions)
        self.conditions = [c for c in conditions if self.determines(*c.comparison.occurrences())]

    def _add_solution(self, argument: int, axis: int, size: Size) -> None:
        unknown = [atom for atom in sizes.leaves(size) if atom not in self._solutions]
        split = sizes.split_linear(size, unknown[0]) if len(unknown) == 1 else None
        if split:
            self._solutions[unknown[0]] = _Solution(unknown[0], argument, axis, *split)

    def determines(self, *symbols: object) -> bool:
        return all(symbol in self._solutions for symbol in symbols)

    def bind(self, shapes: Shapes) -> dict[Atom, int]:
        """The value of each symbol, if arguments of these shapes are allowed."""
        outcome = self._solve(shapes)
        if isinstance(outcome, Misfit):
            raise hooks.arguments.misfit_error(self, shapes, outcome)
        return outcome

    def misfit(self, shapes: Shapes) -> Misfit | None:
        outcome = self._solve(shapes)
        return outcome if isinstance(outcome, Misfit) else None

    def _solve(self, shapes: Shapes) -> dict[Atom, int] | Misfit:
        for argument, (tensor, shape) in enumerate(zip(self.types, shapes, strict=True)):
            rank = len(tensor.shape.sizes)
            if len(shape) != rank:
                axes = f"{rank} {'axis' if rank == 1 else 'axes'}"
                problem = f"{self.names[argument]} must have {axes}, not {len(shape)}"
                return Misfit(problem, [argument])
        values: dict[Atom, int] = {}
        for found in self._solutions.values():
            slope = sizes.evaluate(found.slope, values)
            rest = sizes.evaluate(found.rest, values)
            actual = shapes[found.argument][found.axis]
            values[found.symbol] = max((actual - rest) // slope, 0) if slope else 0
        for argument, (tensor, shape) in enumerate(zip(self.types, shapes, strict=True)):
            for axis, size in enumerate(tensor.shape.sizes):
                known = self.determines(*sizes.leaves(size))
                if known and sizes.evaluate(size, values) != shape[axis]:
                    return self._wrong_size(argument, axis, shape[axis], values)
        for condition in self.conditions:
            if not condition.comparison.holds(values):
                return self._unmet(condition, values)
        return values

    def _unmet(self, condition: Condition, values: Mapping[Atom, int]) -> Misfit:
        mentioned = set(condition.comparison.occurrences())
        used = [found for symbol, found in self._solutions.items() if symbol in mentioned]
        problem = condition.needs
        if used:
            problem += f", but {self._sources(used, values)}"
        return Misfit(problem, [found.argument for found in used])

    def _sources(self, solutions: Sequence[_Solution], values: Mapping[Atom, int]) -> str:
        return " and ".join(
            f"{found.symbol} is {values[found.symbol]} from {self.names[found.argument]}"
            for found in solutions
        )

    def _wrong_size(self, argument: int, axis: int, actual: int, values: dict[Atom, int]) -> Misfit:
        name = self.names[argument]
        size = self.types[argument].shape.sizes[axis]
        solutions = [self._solutions[symbol] for symbol in sizes.leaves(size)]
        others = [found for found in solutions if (found.argument, found.axis) != (argument, axis)]
        given = self._sources(others, values)
        if sizes.as_atom(size) in values:
            problem = f"{given} but {actual} from {name}"
        else:
            problem = f"axis {axis} of {name} must have size {size}, not {actual}"
            problem += f", where {given}" if given else ""
        return Misfit(problem, [argument, *(found.argument for found in others)])
