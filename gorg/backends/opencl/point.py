"""Computing expressions at one point of a kernel's loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from gorg.backends.opencl import primitives
from gorg.backends.opencl.builder import Builder, Code, Element, Int, call
from gorg.ir import expr
from gorg.ir.expr import Apply, Axis, Buffer, Computed, Const, Expr, IndexValue, Load, Reduced
from gorg.ir.kernels import Nest
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.sizes import Atom, Compound, Size, Symbol

# OpenCL's own min and max are overloaded, and ambiguous between a long and a literal.
HELPERS = """\
long least(long a, long b) { return a < b ? a : b; }
long greatest(long a, long b) { return a > b ? a : b; }
long floor_divide(long a, long b) { return a < 0 ? ~(~a / b) : a / b; }
"""
# OpenCL promises room for 128 arguments, and buffers and named sizes need most of that.
_MOST_SIZE_ARGUMENTS = 16


@attrs.frozen
class Point:
    b: Builder
    bound: Mapping[Atom, Code] = attrs.Factory(dict)
    """The axes of the enclosing loops. Each is a long, which makes every address one."""
    scratch: Mapping[Buffer, Code] = attrs.Factory(dict)
    """Pointers to the buffers that are in local or private memory."""

    def unravel(self, axes: Sequence[Axis], number: Code) -> Point:
        """The point that has this number, when those of `axes` are counted in row-major order."""
        point = self
        for axis in reversed(axes[1:]):
            extent = self.divisor(axis.extent)
            point = point.at(axis, self.b.let("i", number % extent))
            number //= extent
        return point.at(axes[0], self.b.let("i", number)) if axes else point

    def each(self, axes: Sequence[Axis]) -> Iterator[Point]:
        """Nested loops, in one work-item."""
        if not axes:
            yield self
            return
        for position in self.b.loop("i", 0, self.index(axes[0].extent)):
            yield from self.at(axes[0], position).each(axes[1:])

    def at(self, atom: Atom, position: Code) -> Point:
        return attrs.evolve(self, bound={**self.bound, atom: position})

    def count(self, axes: Sequence[Axis]) -> Int:
        return self.index(point_count(axes))

    def index(self, size: Size, values: Mapping[Expr, Code] | None = None) -> Int:
        result: Int = 0
        for monomial, coefficient in sizes.terms(size):
            term: Int = abs(coefficient)
            for atom in monomial:
                term = term * self._atom(atom, values or {})
            result = result + term if coefficient > 0 else result - term
        return result

    def divisor(self, size: Size, values: Mapping[Expr, Code] | None = None) -> Int:
        """Never 0, since a compiler may move a division out of a loop that does not run."""
        value = self.index(size, values)
        return max(value, 1) if isinstance(value, int) else call("greatest", value, 1)

    def _atom(self, atom: Atom, values: Mapping[Expr, Code]) -> Int:
        if isinstance(atom, Computed):
            return values[atom.value]
        if atom in self.bound:
            return self.bound[atom]
        if not isinstance(atom, Compound):
            return self.b.symbols[atom]
        has_room = atom in self.b.symbols or len(self.b.symbols) < _MOST_SIZE_ARGUMENTS
        if has_room and _is_for_host(atom):
            return self.b.symbols[atom]
        left = self.index(atom.left, values)
        if atom.operator != "//":
            function = "least" if atom.operator == "min" else "greatest"
            return call(function, left, self.index(atom.right, values))
        right = self.divisor(atom.right, values)
        if sizes.is_nonnegative(atom.left):
            return left // right
        return call("floor_divide", left, right)

    def compute(self, roots: Iterable[Expr], reduced: Sequence[Code] = ()) -> dict[Expr, Code]:
        """A statement for each operation, so that each rounds or wraps to its own type."""
        values: dict[Expr, Code] = {}
        for part in expr.walk(roots):
            match part:
                case Const():
                    values[part] = primitives.constant(part.value, part.dtype)
                case Reduced():
                    values[part] = reduced[part.position]
                case IndexValue():
                    values[part] = self.b.let("v", self.index(part.index, values))
                case Apply(dtype, primitive, arguments):
                    operands = (values[argument] for argument in arguments)
                    text = primitives.text(primitive, dtype, arguments[0].dtype, *operands)
                    values[part] = self.b.let("v", text, dtype)
                case Load(dtype, _, _, guard):
                    text = str(self.element(part, values).load())
                    text = text if guard is None else f"{values[guard]} ? {text} : 0"
                    values[part] = self.b.let("v", text, dtype)
        return values

    def value(self, root: Expr) -> Code:
        return self.compute([root])[root]

    def values(self, roots: Sequence[Expr], reduced: Sequence[Code] = ()) -> list[Code]:
        values = self.compute(roots, reduced)
        return [values[root] for root in roots]

    def element(self, load: Load, values: Mapping[Expr, Code] | None = None) -> Element:
        buffer = load.buffer
        pointer = self.scratch[buffer] if buffer in self.scratch else self.b.buffers[buffer]
        return Element(pointer, self.index(load.address, values), buffer.dtype)

    def store(self, nest: Nest, reduced: Sequence[Code] = ()) -> None:
        for target, value in zip(nest.targets, self.values(nest.values, reduced), strict=True):
            self.element(target).store(self.b, value)


def _is_for_host(atom: Compound) -> bool:
    """Whether it is the same for a whole call, and too costly for each work-item to work out."""
    if not all(isinstance(leaf, Symbol) for leaf in sizes.leaves(atom.size)):
        return False
    return atom.nesting > 1 or (atom.operator == "//" and not isinstance(atom.right, int))


@attrs.frozen
class Grid:
    """How a kernel is launched."""

    groups: Size
    group_size: int


def clamp(size: Size, least: Size, greatest: Size) -> Size:
    return sizes.minimum(sizes.maximum(size, least), greatest)
