"""Checking a call's arguments against ground types, and finding the sizes that they imply."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import attrs

from gorg.errors import Origin, TypeCheckError
from gorg.graph import source
from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.sizes import Atom, Size
from gorg.types.terms import TensorType

Shapes = Sequence[tuple[int, ...]]

_MAX_HINTS = 2


@attrs.frozen
class Condition:
    """Something that the sizes must satisfy, and the call that needs it."""

    comparison: Comparison
    origin: Origin | None


@attrs.frozen
class _Solution:
    """`symbol = (size of the argument's axis - rest) // slope`."""

    symbol: Atom
    argument: int
    axis: int
    slope: Size
    rest: Size


@attrs.frozen
class _Fault:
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
        self.names, self.types, self.origins = tuple(names), tuple(types), tuple(origins)
        self._solutions: dict[Atom, _Solution] = {}
        places = [
            (argument, axis, size)
            for argument, tensor in enumerate(types)
            for axis, size in enumerate(tensor.shape.sizes)
        ]
        # Plain names first, so that `n` and `3*n + 1` disagreeing is blamed on the latter.
        places.sort(key=lambda place: sizes.as_atom(place[2]) is None)
        while sum(self._solve(*place) for place in places):
            pass
        self.symbols = tuple(self._solutions)
        self.conditions = [c for c in conditions if self.determines(*c.comparison.occurrences())]

    def _solve(self, argument: int, axis: int, size: Size) -> bool:
        unknown = [atom for atom in sizes.leaves(size) if atom not in self._solutions]
        if len(unknown) != 1 or not (split := sizes.split_linear(size, unknown[0])):
            return False
        self._solutions[unknown[0]] = _Solution(unknown[0], argument, axis, *split)
        return True

    def determines(self, *symbols: object) -> bool:
        return all(symbol in self._solutions for symbol in symbols)

    def bind(self, shapes: Shapes) -> dict[Atom, int]:
        """The value of each symbol, if arguments of these shapes are allowed."""
        if isinstance(outcome := self._try(shapes), _Fault):
            lines = [source.heading(outcome.problem), *self.details(shapes)]
            raise TypeCheckError("\n".join(lines))
        return outcome

    def problem(self, shapes: Shapes) -> str | None:
        """Why arguments of these shapes are not allowed, in one clause."""
        return outcome.problem if isinstance(outcome := self._try(shapes), _Fault) else None

    def _try(self, shapes: Shapes) -> dict[Atom, int] | _Fault:
        for argument, (tensor, shape) in enumerate(zip(self.types, shapes, strict=True)):
            if len(shape) != (rank := len(tensor.shape.sizes)):
                axes = f"{rank} {'axis' if rank == 1 else 'axes'}"
                return _Fault(
                    f"{self.names[argument]} must have {axes}, not {len(shape)}", [argument]
                )
        values: dict[Atom, int] = {}
        for found in self._solutions.values():
            slope, rest = sizes.evaluate(found.slope, values), sizes.evaluate(found.rest, values)
            actual = shapes[found.argument][found.axis]
            values[found.symbol] = max((actual - rest) // slope, 0) if slope else 0
        for argument, (tensor, shape) in enumerate(zip(self.types, shapes, strict=True)):
            for axis, size in enumerate(tensor.shape.sizes):
                known = self.determines(*sizes.leaves(size))
                if known and sizes.evaluate(size, values) != shape[axis]:
                    return self._wrong_size(argument, axis, shape[axis], values)
        for condition in self.conditions:
            if not (comparison := condition.comparison).holds(values):
                at = condition.origin
                needer = f"the {at.name} at {at}" if at else "this function"
                used = [
                    self._solutions[x] for x in self.symbols if x in set(comparison.occurrences())
                ]
                problem = f"{needer} needs {comparison.show(str)}"
                problem += f", but {self._sources(used, values)}" if used else ""
                return _Fault(problem, [found.argument for found in used])
        return values

    def _sources(self, solutions: Sequence[_Solution], values: Mapping[Atom, int]) -> str:
        return " and ".join(
            f"{found.symbol} is {values[found.symbol]} from {self.names[found.argument]}"
            for found in solutions
        )

    def _wrong_size(self, argument: int, axis: int, actual: int, values: dict[Atom, int]) -> _Fault:
        name, size = self.names[argument], self.types[argument].shape.sizes[axis]
        solutions = [self._solutions[symbol] for symbol in sizes.leaves(size)]
        others = [found for found in solutions if (found.argument, found.axis) != (argument, axis)]
        given = self._sources(others, values)
        if sizes.as_atom(size) in values:
            problem = f"{given} but {actual} from {name}"
        else:
            problem = f"axis {axis} of {name} must have size {size}, not {actual}"
            problem += f", where {given}" if given else ""
        return _Fault(problem, [argument, *(found.argument for found in others)])

    def details(self, shapes: Shapes) -> list[str]:
        """The lines that follow a `problem`: the arguments that take part, and hints."""
        fault, rows = self._try(shapes), []
        assert isinstance(fault, _Fault)
        for argument in sorted(set(fault.arguments)):
            declared = f"; declared at {self.origins[argument]}" if self.origins else ""
            given = f"given shape {shapes[argument]}{declared}"
            rows.append((self.names[argument], str(self.types[argument]), given))
        hints = (
            f"  {text} would fit"
            for argument in dict.fromkeys(fault.arguments)
            for text, changed in self._changes(argument, shapes)
            if not isinstance(self._try([changed.get(*pair) for pair in enumerate(shapes)]), _Fault)
        )
        found = list(itertools.islice(dict.fromkeys(hints), _MAX_HINTS))
        return source.table(rows) + found

    def _changes(
        self, argument: int, shapes: Shapes
    ) -> Iterator[tuple[str, dict[int, tuple[int, ...]]]]:
        """The usual repairs of one argument, each with the shapes that it gives."""
        name = self.names[argument]
        shape = shapes[argument]
        wanted = self.types[argument].shape.sizes
        for other, theirs in enumerate(shapes):
            if len(shape) != len(theirs) or self.types[other].shape != self.types[argument].shape:
                first, second = (self.names[position] for position in sorted((argument, other)))
                yield f"swapping {first} and {second}", {argument: theirs, other: shape}
        if len(shape) == 2:
            yield f"{name}.T", {argument: shape[::-1]}
        if len(shape) >= 3:
            yield (
                f"np.moveaxis({name}, -1, -3)",
                {argument: (*shape[:-3], shape[-1], *shape[-3:-1])},
            )
        if shape:
            yield f"{name}[:, None]", {argument: (shape[0], 1, *shape[1:])}
            yield f"{name}[None]", {argument: (1, *shape)}
        for axis in (axis for axis, size in enumerate(shape) if size == 1):
            yield f"{name}.squeeze({axis})", {argument: (*shape[:axis], *shape[axis + 1 :])}
        rest = [size for size in wanted[1:] if isinstance(size, int)]
        if (
            shape
            and 0 < len(rest) == len(wanted) - 1
            and 0 < math.prod(rest) == math.prod(shape[1:])
        ):
            yield f"{name}.reshape{(-1, *rest)}", {argument: (shape[0], *rest)}
