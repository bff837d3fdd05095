"""Checking a call's arguments against ground types, and finding the sizes that they imply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from gorg.errors import Origin, TypeCheckError
from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.sizes import Atom, Size
from gorg.types.terms import TensorType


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


class Signature:
    def __init__(
        self,
        names: Sequence[str],
        types: Sequence[TensorType],
        conditions: Sequence[Condition] = (),
    ) -> None:
        self.names, self.types = tuple(names), tuple(types)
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

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> dict[Atom, int]:
        """The value of each symbol, if arguments of these shapes are allowed."""
        for name, tensor, shape in zip(self.names, self.types, shapes, strict=True):
            if len(shape) != (rank := len(tensor.shape.sizes)):
                axes = f"{rank} {'axis' if rank == 1 else 'axes'}"
                raise TypeCheckError(f"{name} must be {tensor}, with {axes}, but has shape {shape}")
        values: dict[Atom, int] = {}
        for found in self._solutions.values():
            slope, rest = sizes.evaluate(found.slope, values), sizes.evaluate(found.rest, values)
            actual = shapes[found.argument][found.axis]
            values[found.symbol] = max((actual - rest) // slope, 0) if slope else 0
        for argument, (tensor, shape) in enumerate(zip(self.types, shapes, strict=True)):
            for axis, size in enumerate(tensor.shape.sizes):
                known = self.determines(*sizes.leaves(size))
                if known and sizes.evaluate(size, values) != shape[axis]:
                    raise TypeCheckError(self._explain(argument, axis, shapes, values))
        for condition in self.conditions:
            if not (comparison := condition.comparison).holds(values):
                at = condition.origin
                needer = f"{at.entry.strip('_')} at {at}" if at else "this function"
                given = self._sources(tuple(comparison.occurrences()), values)
                raise TypeCheckError(f"{needer} needs {comparison.show(str)}, but {given}")
        return values

    def _sources(self, symbols: Sequence[object], values: Mapping[Atom, int]) -> str:
        return " and ".join(
            f"{symbol} is {values[symbol]} from {self.names[found.argument]}"
            for symbol, found in self._solutions.items()
            if symbol in symbols
        )

    def _explain(
        self, argument: int, axis: int, shapes: Sequence[tuple[int, ...]], values: dict[Atom, int]
    ) -> str:
        name, size = self.names[argument], self.types[argument].shape.sizes[axis]
        actual = shapes[argument][axis]
        solutions = [self._solutions[symbol] for symbol in sizes.leaves(size)]
        others = [found for found in solutions if (found.argument, found.axis) != (argument, axis)]
        given = self._sources([found.symbol for found in others], values)
        if sizes.as_atom(size) in values:
            problem = f"{given} but {actual} from {name}"
        else:
            problem = f"axis {axis} of {name} must have size {size}, not {actual}"
            problem += f", where {given}" if given else ""
        shown = sorted({argument, *(found.argument for found in others)})
        lines = [f"  {self.names[i]} : {self.types[i]}    given shape {shapes[i]}" for i in shown]
        return "\n".join([problem, *lines])
