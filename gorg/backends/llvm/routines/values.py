"""The values that routines compute with. Their operators write instructions.

A `Number` is a scalar or a vector, and a `Pair` is a complex one, with the same methods. So one
text serves real and complex matrices, alone or with a batch across the lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from gorg.backends.llvm import memory, primitives, shuffles
from gorg.backends.llvm.builder import Builder, Value, suffix
from gorg.types.dtypes import BOOL, COMPLEX, F32, F64, FLOAT, I32, I64, INFO, DType

Integer: TypeAlias = "Number | int"
Element: TypeAlias = Any
"""A `Number` or a `Pair`."""


def _operator(primitive: str, *, is_reflected: bool = False) -> Callable[[Number, Any], Number]:
    def method(self: Number, other: Any) -> Any:
        if isinstance(other, Pair):
            return NotImplemented
        operands = self, self.like(other)
        return apply(primitive, *(operands[::-1] if is_reflected else operands))

    return method


def apply(primitive: str, first: Number, *others: Number) -> Number:
    """A product of floats may be fused with a sum."""
    b = first.builder
    values = [x.value for x in (first, *others)]
    if first.dtype in FLOAT and primitive in ("add", "sub", "mul"):
        return Number(b.binary(f"f{primitive} contract", values[0], values[1]))
    return Number(primitives.emit(b, primitive, first.dtype, *values))


@attrs.frozen(eq=False)
class Number:
    """A Python number beside one takes its dtype, and a scalar beside a vector is in every lane."""

    value: Value

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", is_reflected=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", is_reflected=True)
    __lt__ = _operator("lt")
    __gt__ = _operator("lt", is_reflected=True)
    __le__ = _operator("le")
    __ge__ = _operator("le", is_reflected=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rlshift__ = _operator("shl", is_reflected=True)
    __rshift__ = _operator("shr")
    equals = _operator("eq")
    min = _operator("min")
    max = _operator("max")
    copysign = _operator("copysign")

    @property
    def builder(self) -> Builder:
        return self.value.builder

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def lanes(self) -> int:
        return self.value.lanes

    def like(self, other: Any) -> Number:
        if isinstance(other, Number):
            return other
        return Number(self.builder.constant(other, self.dtype))

    def __bool__(self) -> bool:
        raise TypeError("a number has no truth value while its code is being written")

    def __neg__(self) -> Number:
        return apply("neg", self)

    def __invert__(self) -> Number:
        return apply("not", self)

    def __abs__(self) -> Number:
        return apply("abs", self)

    def __floordiv__(self, other: Integer) -> Number:
        """Of an i64 that is not negative. A divisor of 0 counts as 1."""
        return Number(self.value // (other if isinstance(other, int) else other.value))

    def __rfloordiv__(self, other: int) -> Number:
        return self.like(other) // self

    def __mod__(self, other: Integer) -> Number:
        return self - self // other * other

    def ceil_divide(self, other: Integer) -> Number:
        return (self + other - 1) // other

    def bit_length(self) -> Number:
        b = self.builder
        name = f"llvm.ctlz.{suffix(self.value)}"
        text = b.call_text(name, self.value.type, self.value, b.constant(False, BOOL))
        return 8 * self.dtype.itemsize - Number(b.pure(text, self.dtype, self.lanes, self.value))

    def sqrt(self) -> Number:
        return apply("sqrt", self)

    def cast(self, dtype: DType) -> Number:
        return Number(primitives.cast(self.builder, self.value, dtype))

    def bitcast(self, dtype: DType) -> Number:
        return Number(self.builder.convert("bitcast", self.value, dtype))

    def select(self, if_true: Any, if_false: Any) -> Any:
        """Of a bool. Two Python numbers are i64."""
        model = if_true if isinstance(if_true, Number | Pair) else if_false
        if isinstance(if_true, Pair) or isinstance(if_false, Pair):
            a, b = Pair.of(if_true), Pair.of(if_false)
            return Pair(self.select(a.real, b.real), self.select(a.imag, b.imag))
        if not isinstance(model, Number):
            model = Number(self.builder.integer(0))
        choices = (model.like(x).value for x in (if_true, if_false))
        return Number(self.builder.select(self.value, *choices))

    # Vectors.

    def splat(self, lanes: int) -> Number:
        return Number(self.builder.splat(self.value, lanes))

    def shuffle(self, picks: Sequence[int], other: Number | None = None) -> Number:
        """The lanes of `other` are numbered on from its own."""
        second = self if other is None else other
        return Number(self.builder.shuffle(self.value, second.value, picks))

    def fenced(self) -> Number:
        """Itself, at no cost, but LLVM will not try to merge the shuffles on either side."""
        b = self.builder
        real = self.bitcast(F32 if self.dtype.itemsize == 4 else F64).value
        return Number(b.intrinsic("arithmetic.fence", real)).bitcast(self.dtype)

    def reversed(self) -> Number:
        return Number(shuffles.reversed_lanes(self.value))

    def fold(self, primitive: str) -> Number:
        return Number(primitives.fold(self.builder, primitive, self.value))

    def any(self) -> Number:
        return Number(primitives.any_lane(self.builder, self.value))

    # As a complex number.

    @property
    def real(self) -> Number:
        return self

    @property
    def parts(self) -> tuple[Number, ...]:
        return (self,)

    def conj(self) -> Number:
        return self

    def squared(self) -> Number:
        """Its magnitude's square."""
        return self * self

    def size(self) -> Number:
        """Its magnitude, within a factor of two."""
        return abs(self)


@attrs.frozen(eq=False)
class Pair:
    real: Any
    imag: Any

    @staticmethod
    def of(x: Any) -> Pair:
        if isinstance(x, Pair):
            return x
        return Pair(x, x.like(0) if isinstance(x, Number) else 0)

    @property
    def parts(self) -> tuple[Number, ...]:
        return self.real, self.imag

    def __add__(self, other: Any) -> Pair:
        z = Pair.of(other)
        return Pair(self.real + z.real, self.imag + z.imag)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Pair:
        z = Pair.of(other)
        return Pair(self.real - z.real, self.imag - z.imag)

    def __rsub__(self, other: Any) -> Pair:
        return Pair(other - self.real, -self.imag)

    def __neg__(self) -> Pair:
        return Pair(-self.real, -self.imag)

    def __mul__(self, other: Any) -> Pair:
        if not isinstance(other, Pair):
            return Pair(self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return Pair(real, self.real * other.imag + self.imag * other.real)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Pair:
        if not isinstance(other, Pair):
            return Pair(self.real / other, self.imag / other)
        # Smith's method, in which no square can overflow, and a real divisor rounds as a real.
        is_flat = abs(other.real) >= abs(other.imag)
        a = is_flat.select(self, self.turned())
        b = is_flat.select(other, other.turned())
        slope = b.imag / b.real
        length: Number = b.real + b.imag * slope
        return Pair(a.real + a.imag * slope, a.imag - a.real * slope) / length

    def __rtruediv__(self, other: Any) -> Pair:
        return Pair.of(self.real.like(other)) / self

    def turned(self) -> Pair:
        """Times -i."""
        return Pair(self.imag, -self.real)

    def conj(self) -> Pair:
        return Pair(self.real, -self.imag)

    def squared(self) -> Number:
        total: Number = self.real * self.real + self.imag * self.imag
        return total

    def size(self) -> Number:
        greater: Number = abs(self.real).max(abs(self.imag))
        return greater

    def reversed(self) -> Pair:
        return Pair(self.real.reversed(), self.imag.reversed())


def from_parts(parts: Sequence[Number]) -> Element:
    return parts[0] if len(parts) == 1 else Pair(*parts)


def lane_numbers(b: Builder, lanes: int, dtype: DType = I64) -> Number:
    return Number(b.vector(range(lanes), dtype))


@attrs.frozen(eq=False)
class Array:
    """Memory from an address on. With `lanes`, each element is a vector, or a pair of vectors."""

    pointer: Value
    dtype: DType
    lanes: int = 1

    @property
    def _builder(self) -> Builder:
        return self.pointer.builder

    @property
    def part_count(self) -> int:
        return 2 if self.dtype in COMPLEX else 1

    @property
    def element_bytes(self) -> int:
        return self.dtype.itemsize * self.lanes

    @property
    def flat(self) -> Array:
        """The same memory, as real scalars."""
        return Array(self.pointer, INFO[self.dtype].part)

    def view(self, dtype: DType, lanes: int = 1) -> Array:
        return Array(self.pointer, dtype, lanes)

    def _integer(self, count: Integer) -> Number:
        return Number(self._builder.integer(count)) if isinstance(count, int) else count

    def __add__(self, count: Integer) -> Array:
        if isinstance(count, int) and not count:
            return self
        step = self._integer(count).value
        text = f"getelementptr [{self.element_bytes} x i8], {self.pointer}, {step}"
        moved = self._builder.pure(text, self.pointer.dtype, 1, self.pointer, step)
        return attrs.evolve(self, pointer=moved)

    def differs(self, other: Array) -> Number:
        return Number(self.pointer.differs(other.pointer))

    def unless(self, condition: Number, other: Array) -> Array:
        chosen = self._builder.select(condition.value, other.pointer, self.pointer)
        return attrs.evolve(self, pointer=chosen)

    def __getitem__(self, index: Integer) -> Element:
        flat = (self + index).flat
        parts = range(self.part_count)
        return from_parts([flat.load(k * self.lanes, self.lanes) for k in parts])

    def __setitem__(self, index: Integer, item: Any) -> None:
        flat = (self + index).flat
        for k, part in enumerate(self._parts_of(item)):
            flat.store(k * self.lanes, part.splat(self.lanes))

    def _parts_of(self, item: Any) -> list[Number]:
        model = Number(self._builder.constant(0, INFO[self.dtype].part))
        parts = Pair.of(item).parts if self.dtype in COMPLEX else (item,)
        return [model.like(part) for part in parts]

    def _mask(self, lanes: int, count: Integer | None) -> Value | None:
        if count is None:
            return None
        bounded = self._integer(count).max(0).min(lanes).cast(I32)
        return (lane_numbers(self._builder, lanes, I32) < bounded).value

    def load(self, index: Integer, lanes: int, count: Integer | None = None) -> Element:
        """Neighbouring scalars as a vector. Those from `count` on are not read, and are 0."""
        start = self + index
        if self.dtype in COMPLEX and lanes == 1:
            return start[0]
        if self.dtype in COMPLEX:
            run = start.flat.load(0, 2 * lanes, None if count is None else 2 * count)
            return Pair(*(run.shuffle(range(k, 2 * lanes, 2)) for k in (0, 1)))
        mask = self._mask(lanes, count)
        b = self._builder
        return Number(memory.load(b, start.pointer, self.dtype, lanes, mask, floor=None))

    def store(self, index: Integer, item: Element, count: Integer | None = None) -> None:
        """The inverse of `load`."""
        start = self + index
        lanes = item.real.lanes
        if self.dtype in COMPLEX and lanes == 1:
            start[0] = item
        elif self.dtype in COMPLEX:
            real, imag = (part.splat(lanes) for part in self._parts_of(item))
            run = real.shuffle([k + part for k in range(lanes) for part in (0, lanes)], imag)
            start.flat.store(0, run, None if count is None else 2 * count)
        else:
            mask = self._mask(lanes, count)
            memory.store(self._builder, start.pointer, item.value, mask, self.dtype)

    def copy_from(self, source: Array, count: Integer) -> None:
        b = self._builder
        length = self._integer(count * self.element_bytes).value
        given = self.pointer, source.pointer, length, b.constant(False, BOOL)
        b.call_void("llvm.memcpy.p0.p0.i64", *given)


@attrs.frozen(eq=False)
class Matrix:
    """Its strides are in elements. It does not know its sizes."""

    array: Array
    down: Integer
    across: Integer

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def T(self) -> Matrix:
        return Matrix(self.array, self.across, self.down)

    def at(self, row: Integer, column: Integer) -> Matrix:
        """The part that starts there."""
        return attrs.evolve(self, array=self.array + row * self.down + column * self.across)

    def __getitem__(self, index: tuple[Integer, Integer]) -> Element:
        return self.at(*index).array[0]

    def __setitem__(self, index: tuple[Integer, Integer], item: Any) -> None:
        self.at(*index).array[0] = item


@attrs.frozen(eq=False)
class Stack:
    """Matrices that are `step` elements apart."""

    first: Matrix
    step: Integer

    @staticmethod
    def dense(array: Array, rows: Integer, columns: Integer) -> Stack:
        return Stack(Matrix(array, columns, 1), rows * columns)

    @property
    def dtype(self) -> DType:
        return self.first.dtype

    def __getitem__(self, number: Integer) -> Matrix:
        return attrs.evolve(self.first, array=self.first.array + number * self.step)
