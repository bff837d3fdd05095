"""Scalar code that expects each index from data to be in bounds, and not negative.

    x[select(k < 0, k + n, k) if -n <= k < n]

becomes a plain `x[k]` behind one unsigned comparison, and the expression as it was for the rest.
The culprit of the index's check is a constant on the first path, so the check goes too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import attrs

from gorg.backends.llvm import memory
from gorg.backends.llvm.builder import Odds, Value, type_text
from gorg.backends.llvm.point import Point
from gorg.ir import expr
from gorg.ir.expr import Apply, Expr, Load, index_value, known_index
from gorg.ir.halves import HALF
from gorg.ir.kernels import Nest, Store
from gorg.types.dtypes import BOOL, I64, U8
from gorg.types.sizes import Size

# The code is there twice, and beside more instructions than these the indices hardly count.
_MOST_INSTRUCTIONS = 200
_MOST_INDICES = 12
MOST_STEPS = 64
"""Of a run that is written twice. With 300 steps, that took 0.7 s more to compile."""


Expected: TypeAlias = tuple[Expr, Size]
"""An index and its extent."""


@attrs.frozen
class Speculating(Point):
    """For a kernel with loops: the two paths part and meet again at each point."""

    def _compute(self, roots: Sequence[Expr], reduced: Sequence[Value] = ()) -> dict[Expr, Value]:
        plain = super()._compute
        if not is_light(roots) or any(root.dtype in HALF for root in roots):
            return plain(roots, reduced)
        expected, simple = _simplified(roots)
        if not expected:
            return plain(roots, reduced)
        b = self.b
        cells = [b.alloca(type_text(U8 if x.dtype == BOOL else x.dtype)) for x in roots]

        def keep(some: Sequence[Expr]) -> None:
            values = plain(some, reduced)
            for cell, root in zip(cells, some, strict=True):
                memory.store(b, cell, values[root])

        general = b.label()
        end = b.label()
        with b.section():
            with b.section():
                for index, extent in expected:
                    value = plain([index], reduced)[index]
                    with b.when(is_odd(self, value, extent), odds=Odds.RARE):
                        b.jump(general)
                keep(simple)
                b.jump(end)
            with b.section(general, Odds.RARE):
                keep(roots)
            with b.section(end):
                pass
        return {x: memory.read(cell, 0, x.dtype) for x, cell in zip(roots, cells, strict=True)}


def is_odd(point: Point, index: Value, extent: Size) -> Value:
    """Whether it is negative or out of bounds."""
    return point.b.compare("uge", index, point.b.maximum(point.index(extent), 0))


def is_light(roots: Sequence[Expr]) -> bool:
    return expr.cost(roots) <= _MOST_INSTRUCTIONS


def simplified(nest: Nest) -> tuple[list[Expected], Nest]:
    """For a nest of one point."""
    expected, roots = _simplified(nest.expressions)
    values = roots[: len(nest.stores)]
    targets = [x for x in roots[len(nest.stores) :] if isinstance(x, Load)]
    if len(targets) < len(values):  # A guard has come out false.
        return [], nest
    return expected, attrs.evolve(nest, stores=tuple(map(Store, targets, values)))


def _simplified(roots: Sequence[Expr]) -> tuple[list[Expected], Sequence[Expr]]:
    """What to expect, of which each may rely on those before it, and the roots if it holds."""
    expected: list[Expected] = []
    while len(expected) < _MOST_INDICES:
        candidates = filter(None, map(_index_in, expr.walk(roots)))
        found = next((x for x in candidates if x not in expected), None)
        if found is None:
            break
        expected.append(found)
        roots = _assuming(roots, *found)
    return expected, roots


def _index_in(part: Expr) -> Expected | None:
    """The index and the extent, if it is a wrap or a test as `stages.as_position` writes them."""
    match part:
        case Apply(_, "select", (test, wrapped, index)) if part.dtype == I64:
            extent = _difference(wrapped, index)
            if extent is not None and test is (index < 0):
                return _unless_computed(index, extent)
        case Apply(_, "and", (Apply(_, "le", (low, index)), Apply(_, "lt", (same, high)))):
            extent = known_index(high) if index is same and index.dtype == I64 else None
            if extent is not None and known_index(low) == -extent:
                return _unless_computed(index, extent)
    return None


def _difference(total: Expr, term: Expr) -> Size | None:
    if isinstance(total, Apply) and total.primitive == "add" and total.arguments[0] is term:
        return known_index(total.arguments[1])
    whole, part = known_index(total), known_index(term)
    return None if whole is None or part is None else whole - part


def _unless_computed(index: Expr, extent: Size) -> Expected | None:
    return None if expr.computed_in([extent]) else (index, extent)


def _assuming(roots: Sequence[Expr], index: Expr, extent: Size) -> list[Expr]:
    """Where `0 <= index < extent`."""
    last = index_value(extent - 1)
    holds = index >= 0, index >= index_value(-extent), index < index_value(extent), index <= last
    facts: dict[Expr, Expr] = dict.fromkeys([*holds, last >= 0], expr.TRUE)
    facts[index < 0] = expr.FALSE
    facts[expr.apply("min", index, last)] = facts[expr.apply("max", index, 0)] = index
    return expr.rewrite(roots, lambda part: facts.get(part, part) if part.operands else part)
