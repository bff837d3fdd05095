"""Choosing which sizes of a jitted function's arguments to make symbolic, from its calls so far."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from gorg.compiler.executable import Executable
from gorg.compiler.freeze import Frozen
from gorg.errors import TypeCheckError
from gorg.frontend.arguments import Call
from gorg.frontend.variants import Trace, Variant
from gorg.graph.guesses import Guess
from gorg.graph.signature import Condition, Signature
from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import is_local
from gorg.types.simplify import implies, strongest
from gorg.types.sizes import Size, Symbol
from gorg.types.terms import Renaming, Shape, TensorType

Shapes = tuple[tuple[int, ...], ...]
Pattern = tuple[tuple[Size, ...], ...]
Pins = frozenset[tuple[int, int]]
"""Sizes that stay concrete though they have changed, each after its place among all the axes."""

# The passes unroll a short axis only if they know its size. Without that, N-body on [1500, 3] took
# 15 times as long. An array with few such rows would not repay the compile.
_SHORT = 16
_MANY_ROWS = 64
# How many sets of pins a family may have. A first axis is most often a batch, which may count up.
_MOST_PINS = 3
_MOST_LEADING_PINS = 1

_LARGE_SIZE = 2**31
_MAX_INT = 2**63 - 1


def special_sizes(shapes: Shapes) -> Shapes:
    """The ranks, and where the sizes 0 and 1 are. Those stay concrete: a 1 broadcasts."""
    return tuple(tuple(min(size, 2) for size in shape) for shape in shapes)


@attrs.frozen
class History:
    """The calls that needed a compile, of those that have the same `special_sizes`."""

    first: tuple[int, ...]
    classes: tuple[int, ...]
    """Two axes are in one class while they have been equal in every call."""
    changed: tuple[bool, ...]

    @staticmethod
    def of(shapes: Shapes) -> History:
        flat = tuple(itertools.chain(*shapes))
        return History(flat, flat, (False,) * len(flat))

    def after(self, shapes: Shapes) -> History:
        flat = list(itertools.chain(*shapes))
        numbers: dict[tuple[int, int], int] = {}
        pairs = zip(self.classes, flat, strict=True)
        classes = tuple(numbers.setdefault(pair, len(numbers)) for pair in pairs)
        triples = zip(self.changed, self.first, flat, strict=True)
        return History(self.first, classes, tuple(a or b != c for a, b, c in triples))

    def pattern(self, ranks: Iterable[int], pins: Pins) -> Pattern:
        """The least general shapes that cover every call, but for the pins."""
        known = {self.classes[place]: size for place, size in pins}
        names: dict[int, Size] = {}

        def size_of(number: int, changed: bool, first: int) -> Size:
            if not changed:
                return first
            return known.get(number) or names.setdefault(number, Symbol(_name(len(names))).size)

        axes = map(size_of, self.classes, self.changed, self.first)
        return tuple(tuple(itertools.islice(axes, rank)) for rank in ranks)


@attrs.define
class Family:
    """What has been compiled for arguments that differ only in their sizes."""

    history: History
    general: dict[Pattern, list[Variant]] = attrs.Factory(dict)
    exact: dict[Shapes, list[Variant]] = attrs.Factory(dict)
    """For each, a variant for each state of the outside that a call has met, the latest first."""
    failed: set[Pattern] = attrs.Factory(set)
    """The function could not be traced with these sizes symbolic."""
    obstacle: str = ""
    """Why symbolic sizes did not do, the last time that they did not."""
    obstructed: set[Shapes] = attrs.Factory(set)
    """Those that were compiled for exactly because of an obstacle."""
    pins: set[Pins] = attrs.Factory(set)

    def pins_for(self, history: History, shapes: Shapes) -> Pins:
        """The short axes of large arrays that have changed, unless it has had enough such sets."""
        axes = [(shape, axis) for shape in shapes for axis in range(len(shape))]
        found = set()
        most = _MOST_LEADING_PINS
        for place, (shape, axis) in enumerate(axes):
            size = shape[axis]
            if history.changed[place] and size <= _SHORT and math.prod(shape) >= _MANY_ROWS * size:
                found.add((place, size))
                most = _MOST_PINS if axis else most
        pins = frozenset(found)
        return pins if pins in self.pins or len(self.pins) < most else frozenset()

    def pinned(self, pins: Pins) -> Iterator[Variant]:
        """The general variants in which those sizes are concrete."""
        for pattern, variants in self.general.items():
            if pins <= set(enumerate(itertools.chain(*pattern))):
                yield from variants

    def note(self, history: History, pins: Pins) -> None:
        """After a compile for a call."""
        self.history = history
        if pins:
            self.pins.add(pins)

    def accepts(self, executable: Executable, shapes: Shapes) -> bool:
        signature = executable._signature
        misfit = signature.misfit(with_hidden(shapes, signature))
        if misfit:
            self.obstacle = misfit.problem
        return misfit is None

    def confirm(self, trace: Trace, more: list[Condition], call: Call) -> None:
        """Refuse a symbolic trace that gives other types than an exact one did, at its sizes.

        This is a net for what `guesses` cannot see, such as `type(n) is int`.
        """
        signature = trace.frozen.signature(more)
        for given, variants in self.exact.items():
            shapes = with_hidden(given, signature)
            exact = next((x.trace for x in variants if x.trace.holds(call)), None)
            is_plain = exact and exact.finish is None and trace.finish is None
            if exact and is_plain and signature.misfit(shapes) is None:
                known = Renaming(frozenset())
                known.sizes.update(signature.bind(shapes))
                ours = [_outline(tensor.apply(known)) for tensor in trace.frozen.output_types]
                theirs = [*map(_outline, exact.frozen.output_types)]
                if (ours, trace.structure) != (theirs, exact.structure):
                    raise TypeCheckError(f"with symbolic sizes it gives {ours}, and not {theirs}")


def with_hidden(shapes: Shapes, signature: Signature) -> Shapes:
    """A hidden argument has the shape that its guard asks for."""
    hidden: list[Any] = [tensor.shape.sizes for tensor in signature.types[len(shapes) :]]
    return (*shapes, *hidden)


def _outline(tensor: TensorType) -> TensorType:
    """With one name for every size from data, since each trace has its own."""
    shape = (Symbol("?").size if is_local(size) else size for size in tensor.shape.sizes)
    return TensorType(tensor.dtype, Shape(tuple(shape)))


def conditions(guess: Guess, frozen: Frozen) -> list[Condition]:
    """What a symbolic trace needs of a call, beyond what the nodes that were kept ask for."""
    origins = {comparison.simplified(): origin for comparison, origin in guess.assumptions}
    for node, size in frozen.typing.literals.items():
        if is_local(size):  # See `symbolic._may_overflow`.
            continue
        # Python's ints do not overflow.
        large = dict.fromkeys(sizes.leaves(size), _LARGE_SIZE)
        value = sizes.evaluate(size, large)
        if abs(value) > _MAX_INT:
            origins[Comparison(_MAX_INT, ">=", size if value > 0 else -size)] = node._origin
    checked = {condition.comparison.simplified() for condition in frozen.typing.conditions}
    return [
        Condition(comparison, origins.get(comparison))
        for comparison in strongest([*checked, *origins])
        if comparison not in checked and not implies(Comparison(0, ">=", 0), comparison)
    ]


def _name(number: int, letters: Sequence[str] = "nmkpq") -> str:
    return letters[number] if number < len(letters) else f"n{number}"
