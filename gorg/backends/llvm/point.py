"""Computing expressions at one point of a kernel's loops, or at a vector of neighbouring points."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import attrs

from gorg.backends.llvm import memory, primitives, shuffles
from gorg.backends.llvm.builder import Builder, Int, Value
from gorg.ir import expr
from gorg.ir.expr import Apply, Axis, Buffer, Computed, Const, Expr, IndexValue, Load, Reduced
from gorg.ir.kernels import Nest
from gorg.ir.passes import optimistic
from gorg.ir.stages import point_count
from gorg.ir.tiling.runs import Run, runs
from gorg.types import sizes
from gorg.types.dtypes import BOOL, F64, I16, I32, I64
from gorg.types.sizes import Atom, Compound, Monomial, Size, Symbol

# LLVM's strength reduction tries many groupings of the terms of an address. For the offsets in a
# `concat` of 100 arrays, that was four fifths of code generation.
_MOST_TERMS = 6

PADDING = 256
"""The bytes of a scratch row are a multiple of this."""

# An index is clamped to this, which fits an i16, before it is compared in narrow lanes.
_NEAR = 2**14

# A loop that is known to take no more turns than these does not look whether to stop.
_FEW_POINTS = 256
_FEW_ELEMENTS = 65536


@attrs.frozen
class Point:
    b: Builder
    pointers: Mapping[Buffer, Value]
    bound: Mapping[Atom, Int]
    """The named sizes, and the axes of the enclosing loops."""
    changing: frozenset[Buffer] = frozenset()
    """What the kernel writes. Loads of these are not hoisted out of depth `floor`, if at all."""
    floor: int | None = 0
    axis: Axis | None = None
    """The axis along which the lanes lie. `bound` has the first lane's position."""
    lanes: int = 1
    mask: Value | None = None
    """The lanes that exist, if not all do."""
    derived: dict[Atom, Int] = attrs.Factory(dict)
    """Compounds of named sizes, which nested ones repeat many times. All points share it."""
    stop: Value | None = None
    """In a kernel that may be long, the word that tells it to give up."""
    padded: frozenset[Buffer] = frozenset()
    """The scratch rows, which have room for whole vectors."""
    loaded: Mapping[Load, Value] = attrs.Factory(dict)
    """Elements that are in registers already."""

    def check_stop(self, turns: Size | None = None, few: int = 0) -> None:
        """For the start of a loop's body."""
        if self.stop is not None and (turns is None or not sizes.is_nonnegative(few - turns)):
            self.b.return_if_set(self.stop)

    def check_along(self, axis: Axis) -> None:
        """For a loop of vectors."""
        self.check_stop(axis.extent, _FEW_ELEMENTS)

    def at(self, positions: Mapping[Any, Int]) -> Self:
        return attrs.evolve(self, bound={**self.bound, **positions})

    def vector_at(self, axis: Axis, start: Int, lanes: int, stop: Int | None = None) -> Self:
        """`lanes` points from `start`, of which those from `stop` on do not exist."""
        b = self.b
        mask = None
        if stop is not None and lanes > 1:
            left = b.convert("trunc", b.integer(b.minimum(stop - start, lanes)), I32)
            mask = b.compare("slt", b.vector(range(lanes), I32), left)
        return attrs.evolve(self.at({axis: start}), axis=axis, lanes=lanes, mask=mask)

    def unravel(self, axes: Sequence[Axis], number: Int) -> Point:
        """The point that has this number, when those of `axes` are counted in row-major order."""
        positions = {}
        for axis in reversed(axes[1:]):
            extent = self.b.maximum(self.index(axis.extent), 1)
            positions[axis] = number % extent
            number = number // extent
        return self.at({**positions, **dict.fromkeys(axes[:1], number)})

    def each(self, axes: Sequence[Axis], carry: list[Value] | None = None) -> Iterator[Point]:
        """Nested loops, one point at a time."""
        if not axes:
            yield self
            return
        for position in self.b.loop(0, self.index(axes[0].extent), carry=carry):
            self.check_stop(point_count(axes), _FEW_POINTS)
            yield from self.at({axes[0]: position}).each(axes[1:], carry)

    def within(self, axis: Axis | None, spans: Mapping[Axis, tuple[Int, Int]]) -> Iterator[Point]:
        """A loop over its span of the axis, if there is one."""
        if axis is None:
            yield self
            return
        for position in self.b.loop(*spans[axis]):
            yield self.at({axis: position})

    def vectors(
        self,
        axis: Axis,
        lanes: int,
        carry: list[Value] | None = None,
        span: tuple[Int, Int] | None = None,
    ) -> Iterator[Point]:
        """A loop of whole vectors, then one that is masked. A `span` starts at a whole vector."""
        start, stop = span or (0, self.index(axis.extent))
        has_rest = is_ragged(axis, lanes)
        whole = stop // lanes * lanes if has_rest else stop
        if not sizes.is_nonnegative(lanes - 1 - axis.extent):
            for position in self.b.loop(start, whole, lanes, carry):
                if span is None:
                    self.check_along(axis)
                yield self.vector_at(axis, position, lanes)
        if has_rest:
            for position in self.b.loop(whole, stop, lanes, carry, is_brief=True):
                yield self.vector_at(axis, position, lanes, stop)

    def count(self, axes: Sequence[Axis]) -> Int:
        return self.index(point_count(axes))

    def index(self, size: Size, values: Mapping[Expr, Value] | None = None) -> Int:
        return sum(self._terms(size, values or {}))

    def roughly(self, size: Size) -> Value:
        """As a float, which does not wrap around."""
        b = self.b

        def factor(atom: Atom) -> Value:
            if not isinstance(atom, Compound):
                return primitives.cast(b, b.integer(self.bound[atom]), F64)
            left = self.roughly(atom.left)
            right = self.roughly(atom.right)
            if atom.operator != "//":
                return primitives.emit(b, atom.operator, F64, left, right)
            return b.binary("fdiv", left, primitives.emit(b, "max", F64, right, b.constant(1, F64)))

        multiply = functools.partial(b.binary, "fmul")
        terms = [
            functools.reduce(multiply, map(factor, monomial), b.constant(coefficient, F64))
            for monomial, coefficient in sizes.terms(size)
        ]
        return functools.reduce(functools.partial(b.binary, "fadd"), terms or [b.constant(0, F64)])

    def _terms(self, size: Size, values: Mapping[Expr, Value]) -> list[Int]:
        """Outermost first, so that as much of a sum or product as can be is hoisted."""
        parts: Sequence[tuple[Monomial, Int]] = sizes.terms(size)
        if len(parts) > _MOST_TERMS:
            parts = self._factored(size)
        return sorted((self._product(*part, values) for part in parts), key=_depth)

    def _product(self, monomial: Monomial, term: Int, values: Mapping[Expr, Value]) -> Int:
        factors = sorted((self._atom(atom, values) for atom in monomial), key=_depth)
        return math.prod(factors, start=term)

    def _factored(self, size: Size) -> list[tuple[Monomial, Int]]:
        """`i*n + i*m + n + k` as `i*(n + m) + (n + k)`, with sums that LLVM does not look into."""
        sums: dict[Monomial, Int] = {}
        for monomial, coefficient in sizes.terms(size):
            named = tuple(atom for atom in monomial if _is_named(atom))
            moving = tuple(atom for atom in monomial if atom not in named)
            sums[moving] = sums.get(moving, 0) + self._product(named, coefficient, {})
        return [
            (moving, x if isinstance(x, int) else self.b.pure(f"freeze {x}", I64, 1, x))
            for moving, x in sums.items()
        ]

    def _atom(self, atom: Atom, values: Mapping[Expr, Value]) -> Int:
        b = self.b
        if isinstance(atom, Computed):
            return values[atom.value]
        if not isinstance(atom, Compound):
            is_spread = atom == self.axis and self.lanes > 1
            return self.bound[atom] + (b.vector(range(self.lanes)) if is_spread else 0)
        if not _is_named(atom):
            return self._compound(atom, values)
        if atom not in self.derived:
            self.derived[atom] = self._compound(atom, values)
        return self.derived[atom]

    def _compound(self, atom: Compound, values: Mapping[Expr, Value]) -> Int:
        b = self.b
        left = self.index(atom.left, values)
        right = self.index(atom.right, values)
        if atom.operator != "//":
            return (b.minimum if atom.operator == "min" else b.maximum)(left, right)
        right = b.maximum(right, 1)
        if (isinstance(left, int) and isinstance(right, int)) or sizes.is_nonnegative(atom.left):
            return left // right
        # Flipping every bit of a negative dividend, and of its quotient, rounds down.
        flip = b.binary("ashr", left, 63)
        return b.binary("xor", b.binary("xor", left, flip) // right, flip)

    def value(self, root: Expr) -> Value:
        return self._compute([root])[root]

    def values(self, roots: Sequence[Expr], reduced: Sequence[Value] = ()) -> list[Value]:
        """Each is a vector only if it differs between the lanes."""
        values = self._compute(roots, reduced)
        return [values[root] for root in roots]

    def _compute(self, roots: Sequence[Expr], reduced: Sequence[Value] = ()) -> dict[Expr, Value]:
        b = self.b
        values: dict[Expr, Value] = {}
        parts = expr.walk(roots)
        strides = {x: self._stride(x) for x in parts if isinstance(x, Load)}
        in_runs = runs(strides, self.lanes)
        for part in parts:
            match part:
                case Const():
                    values[part] = b.constant(part.value, part.dtype)
                case Reduced():
                    values[part] = reduced[part.position]
                case IndexValue():
                    values[part] = b.integer(self.index(part.index, values))
                case Apply(_, "le", (Const(value=0), IndexValue() as x)) if self._slope(x):
                    values[part] = self._is_nonnegative(x)
                case Apply(dtype, primitive, arguments):
                    operands = (values[argument] for argument in arguments)
                    values[part] = primitives.emit(b, primitive, dtype, *operands)
                case Load() if part in self.loaded:
                    values[part] = self.loaded[part]
                case Load() if part in in_runs:
                    values[part] = self._load_field(part, in_runs[part], values)
                case Load():
                    values[part] = self._load(part, values)
        return values

    def _slope(self, value: IndexValue) -> int:
        """From each lane to the next, if that is a small constant. Or else 0."""
        if self.axis is None or self.lanes == 1 or value.operands:
            return 0
        slope = sizes.slopes(value.index).get(self.axis)
        return slope if isinstance(slope, int) and abs(slope) * self.lanes < _NEAR else 0

    def _is_nonnegative(self, value: IndexValue) -> Value:
        """In lanes as narrow as those of the data, since the mask would have to be packed."""
        b = self.b
        first = attrs.evolve(self, lanes=1).index(value.index)
        least = b.integer(0 - b.maximum(b.minimum(first, _NEAR), -_NEAR))
        dtype = {2: I16, 4: I32}.get(max(b.vector_bytes // self.lanes, 2), I64)
        steps = b.vector([k * self._slope(value) for k in range(self.lanes)], dtype)
        return b.compare("sge", steps, primitives.cast(b, least, dtype))

    def _stride(self, load: Load) -> Size | None:
        return 0 if self.axis is None or self.lanes == 1 else expr.stride(load, self.axis)

    def _address(self, load: Load, values: Mapping[Expr, Value], spread: bool = False) -> Value:
        """Of the first lane's element, or with `spread` of every lane's."""
        point = self if spread else attrs.evolve(self, lanes=1)
        address = self.pointers[load.buffer]
        terms = point._terms(load.address, values)
        # Scalar terms come first, so that the address is a vector as late as it can be.
        for term in sorted(terms, key=lambda term: getattr(term, "lanes", 1)):
            address = self.b.offset(address, load.buffer.dtype, term)
        return self.b.splat(address, self.lanes) if spread else address

    def address(self, load: Load, *, spread: bool = False) -> Value:
        return self._address(load, self._compute(load.operands), spread)

    def _floor(self, load: Load) -> int | None:
        return self.floor if load.buffer in self.changing else 0

    def _mask(self, load: Load, values: Mapping[Expr, Value]) -> Value | None:
        guard = None if load.guard is None else values[load.guard]
        if self._is_padded(load):
            return guard
        return guard & self.mask if guard and self.mask else guard or self.mask

    def _is_padded(self, access: Load) -> bool:
        """Then it needs no mask. A load from a masked store would have to wait for the cache."""
        if self.axis is None or access.buffer not in self.padded or access.guard is not None:
            return False
        return access.address == self.axis.size and self.lanes * access.dtype.itemsize <= PADDING

    def _load(self, load: Load, values: Mapping[Expr, Value]) -> Value:
        """By the stride between lanes: one element, neighbours, or else a gather."""
        b = self.b
        dtype = load.buffer.dtype
        stride = self._stride(load)
        guard = None if load.guard is None else values[load.guard]
        if stride == 0 and (guard is None or guard.lanes == 1):
            return memory.load(b, self._address(load, values), dtype, 1, guard, self._floor(load))
        mask = self._mask(load, values)
        if stride not in (None, 1) and mask is None:  # Plain loads beat a gather instruction.
            first = self._address(load, values)
            step = self.index(stride)
            places = (b.offset(first, dtype, k * step) for k in range(self.lanes))
            return b.joined([memory.load(b, x, dtype, 1, None, self._floor(load)) for x in places])
        address = self._address(load, values, spread=stride != 1)
        return memory.load(b, address, dtype, self.lanes, mask, self._floor(load))

    def _load_field(self, load: Load, run: Run, values: Mapping[Expr, Value]) -> Value:
        """The builder writes the loads of the run only once for all its fields."""
        b = self.b
        dtype = load.buffer.dtype
        vectors = [
            memory.load(b, address, dtype, self.lanes, mask, self._floor(load))
            for address, mask in self._vectors_of(run, values, self._mask(load, values))
        ]
        value = shuffles.field(vectors, run.fields[load])
        return shuffles.reversed_lanes(value) if run.stride < 0 else value

    def _vectors_of(
        self, run: Run, values: Mapping[Expr, Value], mask: Value | None
    ) -> Iterator[tuple[Value, Value | None]]:
        """The address and the mask of each. No memory past the last wanted element is touched."""
        b = self.b
        lanes = self.lanes
        length = abs(run.stride)
        dtype = run.first.buffer.dtype
        start = self._address(run.first, values)
        if run.stride < 0:
            start = b.offset(start, dtype, run.stride * (lanes - 1))
            mask = mask and shuffles.reversed_lanes(mask)
        on, off = (b.constant(flag, BOOL, lanes) for flag in (True, False))
        last = max(run.fields.values())
        for first in range(0, length * lanes, lanes):
            places = [divmod(first + k, length) for k in range(lanes)]
            own = mask
            if mask is not None and (mask.lanes > 1 or last < length - 1):
                picks = [lane if number <= last else lanes for lane, number in places]
                own = b.shuffle(b.splat(mask, lanes), off, picks)
            elif places[-1] > (lanes - 1, last):
                own = b.shuffle(on, off, [0 if x <= (lanes - 1, last) else lanes for x in places])
            yield b.offset(start, dtype, first), own

    def store(self, nest: Nest, reduced: Sequence[Value] = ()) -> None:
        b = self.b
        plain = optimistic.values(nest.values)
        values = self.values(plain or nest.values, reduced)
        if plain is None:
            self._store(nest, values)
            return
        is_right = primitives.has_no_nan(b, values)
        with b.when(is_right):
            self._store(nest, values)
        with b.when(primitives.emit(b, "not", BOOL, is_right)):
            # With pointers that are made here, the builder moves none of this out of the branch.
            read = dict.fromkeys(load.buffer for load in expr.loads(nest.values))
            own = {x: b.ordered(f"getelementptr i8, {self.pointers[x]}, i64 0") for x in read}
            self._store(nest, attrs.evolve(self, pointers=own).values(nest.values, reduced))

    def _store(self, nest: Nest, values: Sequence[Value]) -> None:
        b = self.b
        pairs = zip(nest.targets, values, strict=True)
        vectors = {target: b.splat(value, self.lanes) for target, value in pairs}
        strides = {target: self._stride(target) for target in vectors}
        in_runs = {x: run for x, run in runs(strides, self.lanes).items() if run.is_whole}
        for target, vector in vectors.items():
            if target not in in_runs:
                address = self._address(target, {}, self.lanes > 1 and strides[target] != 1)
                memory.store(b, address, vector, self._mask(target, {}), target.buffer.dtype)
        for run in dict.fromkeys(in_runs.values()):
            dtype = run.first.buffer.dtype
            fields = [memory.as_stored(vectors[target], dtype) for target in run.fields]
            if run.stride < 0:
                fields = list(map(shuffles.reversed_lanes, fields))
            places = self._vectors_of(run, {}, self.mask)
            for (address, mask), vector in zip(places, shuffles.records(fields), strict=True):
                memory.store(b, address, vector, mask)


def is_ragged(axis: Axis, step: int) -> bool:
    """Whether the last of these steps along the axis may be a partial one."""
    return sizes.divide(axis.extent, step)[1] != 0


def _is_named(atom: Atom) -> bool:
    """Whether named sizes alone decide it."""
    return all(isinstance(leaf, Symbol) for leaf in atom.size.leaves)


def _depth(value: Int) -> int:
    return -1 if isinstance(value, int) else value.depth
