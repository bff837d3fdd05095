"""The least and greatest values that integers and bools can take, by interval arithmetic."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from gorg.ir.expr import Apply, Axis, Buffer, Const, Expr, IndexValue, Load
from gorg.ir.maths import arithmetic
from gorg.types import dtypes, sizes
from gorg.types.dtypes import BITS, BOOL, I64, DType
from gorg.types.sizes import Size

# How far into a `select` it looks for the value that is tested. That of `%` needs 4.
_DEPTH = 4
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


class Range(NamedTuple):
    least: int
    most: int

    @staticmethod
    def of(values: Iterable[int]) -> Range:
        found = list(map(int, values))
        return Range(min(found), max(found))

    @staticmethod
    def whole(dtype: DType) -> Range:
        return Range.of(map(int, dtypes.limits(dtype)))


class Ranges:
    """What is known so far. Nothing in it depends on the data, or on a check having passed."""

    def __init__(self) -> None:
        self.buffers: dict[Buffer, Range] = {}
        self._known: dict[Expr, Range] = {}

    def __getitem__(self, x: Expr) -> Range:
        return self._known.get(x) or Range.whole(x.dtype)

    def learn(self, x: Expr) -> Range:
        """From what has been learnt of its operands."""
        if x not in self._known:
            self._known[x] = self._found(x)
        return self._known[x]

    def _found(self, x: Expr) -> Range:
        match x:
            case Const():
                return Range.of([x.value])
            case IndexValue():
                return _of_size(x.index)
            case Load(guard=None) if x.buffer in self.buffers:
                return self.buffers[x.buffer]
            case Apply(primitive="select"):
                return self._by_cases(x)
            case Apply(_, "sub", (dividend, Apply(_, "mul", (_, Const() as divisor)))):
                is_positive = x.dtype in dtypes.INTEGRAL and divisor.value > 0
                if is_positive and x is arithmetic.divmod_(dividend, divisor)[1]:
                    return Range(0, int(divisor.value) - 1)
        return self._assuming(x, {}, 1)

    def _by_cases(self, x: Apply) -> Range:
        """In `select(k < 0, k + n, k)`, each side has only a part of the range of `k`."""
        tests = list(self._tests(x.arguments[0], _DEPTH))
        if not tests:
            return self._assuming(x, {}, 1)
        tested = tests[0][0]
        least, most = self[tested]
        cuts = {bound + k for subject, bound in tests if subject is tested for k in (0, 1)}
        starts = [least, *sorted(cut for cut in cuts if least < cut <= most), most + 1]
        pieces = (Range(start, stop - 1) for start, stop in itertools.pairwise(starts))
        cases = (self._assuming(x, {tested: piece}, _DEPTH) for piece in pieces)
        return Range.of(itertools.chain.from_iterable(cases))

    def _tests(self, condition: Expr, depth: int) -> Iterator[tuple[Expr, int]]:
        """The integers that it compares with a constant, each with that constant."""
        if not isinstance(condition, Apply) or not depth:
            return
        if condition.primitive in (*_LOGIC, "not"):
            for part in condition.arguments:
                yield from self._tests(part, depth - 1)
        elif condition.primitive in ("lt", "le", "eq") and condition.arguments[0].dtype in BITS:
            for subject, bound in itertools.permutations(condition.arguments):
                if isinstance(bound, Const):
                    yield subject, int(bound.value)

    def _assuming(self, x: Expr, facts: Mapping[Expr, Range], depth: int) -> Range:
        if x in facts:
            return facts[x]
        if not isinstance(x, Apply) or not depth or any(y.dtype not in BITS for y in x.arguments):
            return self[x]
        found = _applied(x, [self._assuming(y, facts, depth - 1) for y in x.arguments])
        least, most = self[x]
        whole = Range.whole(x.dtype)
        if found is None or found.least < whole.least or found.most > whole.most:  # It may wrap.
            return self[x]
        narrower = Range(max(found.least, least), min(found.most, most))
        return narrower if narrower.least <= narrower.most else self[x]


def _applied(x: Apply, operands: list[Range]) -> Range | None:
    """In integers of any width."""
    name = x.primitive
    match name, operands:
        case "select", [condition, if_true, if_false]:
            if condition.least == condition.most:
                return if_true if condition.least else if_false
            return Range.of([*if_true, *if_false])
        case "cast", [a] if x.dtype != BOOL:
            return a
        case "not", [a] if x.dtype == BOOL:
            return Range(1 - a.most, 1 - a.least)
        case _, [a, b] if name in _ARITHMETIC:
            return Range.of(itertools.starmap(_ARITHMETIC[name], itertools.product(a, b)))
        case _, [a, b] if name in _LOGIC and x.dtype == BOOL:
            return Range.of(itertools.starmap(_LOGIC[name], itertools.product(a, b)))
        case "lt", [a, b]:
            return Range.of([a.most < b.least, a.least < b.most])
        case "le", [a, b]:
            return Range.of([a.most <= b.least, a.least <= b.most])
        case "eq", [a, b]:
            may_hold = a.least <= b.most and b.least <= a.most
            return Range.of([may_hold, len({*a, *b}) == 1])
        case "and", [a, b] if max(a.least, b.least) >= 0:
            return Range(0, min(y.most for y in (a, b) if y.least >= 0))
        case "shr", [a, b] if 0 <= b.least == b.most < 8 * x.dtype.itemsize:
            return Range(a.least >> b.least, a.most >> b.least)
        case "quot", [a, b] if a.least >= 0 and b.least > 0:
            return Range(a.least // b.most, a.most // b.least)
        case "rem", [a, b] if b.least > 0:
            return Range(0 if a.least >= 0 else 1 - b.most, b.most - 1)
    return None


def _of_size(size: Size) -> Range:
    """Only a sum of multiples of axes whose extents are numbers has an upper bound."""
    least = most = 0
    for monomial, coefficient in sizes.terms(size):
        match monomial:
            case ():
                ends = [coefficient]
            case (Axis(extent=int() as extent),) if extent > 0:
                ends = [0, coefficient * (extent - 1)]
            case _:
                return Range.whole(I64)
        least += min(ends)
        most += max(ends)
    whole = Range.whole(I64)
    return Range(least, most) if whole.least <= least and most <= whole.most else whole
