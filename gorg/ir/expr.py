"""Scalar expressions: what a kernel computes at one point of its loops.

Expressions are interned, so equal ones are one object, and sharing needs no separate pass.
No primitive traps, so both sides of a `select` may always be computed.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np

from gorg.ir import affine, primitives
from gorg.types import sizes
from gorg.types.dtypes import BOOL, C64, C128, COMPLEX, F32, F64, I64, INEXACT, INFO, DType
from gorg.types.local_sizes import Local, last_below
from gorg.types.sizes import Atom, Size

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()


class _Interning(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        found = _interned.get(key)
        if found is None:
            found = _interned[key] = super().__call__(*fields)
        return found


Operand: TypeAlias = "Expr | complex"


def _operator(primitive: str) -> Callable[[Expr, Operand], Expr]:
    return lambda left, right: apply(primitive, left, right)


def _reflected(primitive: str) -> Callable[[Expr, Operand], Expr]:
    return lambda right, left: apply(primitive, left, right)


@attrs.frozen(eq=False, repr=False)
class Expr(metaclass=_Interning):
    """Operators build primitives. A Python number takes the dtype of the operand beside it."""

    dtype: DType

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    __add__ = _operator("add")
    __radd__ = _reflected("add")
    __sub__ = _operator("sub")
    __rsub__ = _reflected("sub")
    __mul__ = _operator("mul")
    __rmul__ = _reflected("mul")
    __truediv__ = _operator("div")
    __rtruediv__ = _reflected("div")
    __lt__ = _operator("lt")
    __gt__ = _reflected("lt")
    __le__ = _operator("le")
    __ge__ = _reflected("le")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("shr")
    equals = _operator("eq")

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value while it is being built; use select")

    def is_nan(self) -> Expr:
        return ~self.equals(self)

    @property
    def real(self) -> Expr:
        return part_of(index_value(0), self) if self.dtype in COMPLEX else self

    @property
    def imag(self) -> Expr:
        return part_of(index_value(1), self) if self.dtype in COMPLEX else const(0, self.dtype)

    def conj(self) -> Expr:
        return pair(self.real, -self.imag) if self.dtype in COMPLEX else self

    def cast(self, dtype: DType) -> Expr:
        """A real dtype takes the real part of a complex number, but bool looks at both."""
        if dtype == self.dtype:
            return self
        if dtype in COMPLEX:
            part = INFO[dtype].part
            return pair(self.real.cast(part), self.imag.cast(part) if self.dtype in COMPLEX else 0)
        if self.dtype in COMPLEX:
            return ~self.equals(0) if dtype == BOOL else self.real.cast(dtype)
        return Apply(dtype, "cast", (self,))

    def bitcast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Apply(dtype, "bitcast", (self,))


@attrs.frozen(eq=False, repr=False)
class Const(Expr):
    bits: bytes

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]


@attrs.frozen(eq=False, repr=False)
class Apply(Expr):
    primitive: str
    arguments: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments


@attrs.frozen(eq=False, repr=False)
class IndexValue(Expr):
    """An index or a size as an i64 value."""

    index: Size

    @property
    def operands(self) -> tuple[Expr, ...]:
        return computed_in([self.index])


@attrs.frozen(eq=False, repr=False)
class Buffer:
    """A dense row-major array. Axes of size 1 are left out, as they do not move an address."""

    dtype: DType
    shape: tuple[Size, ...]

    @property
    def length(self) -> Size:
        return sizes.product(self.shape)

    def address(self, index: Iterable[Size]) -> Size:
        return _address(self.shape, tuple(index))

    @property
    def whole(self) -> Buffer:
        """The buffer whose memory it is: see `kernels.Parts`."""
        return self


@attrs.frozen(eq=False, repr=False)
class Strided(Buffer):
    """An input that is not dense. Only kernels may use it."""

    strides: tuple[Size, ...]

    def address(self, index: Iterable[Size]) -> Size:
        return sizes.total(x * stride for x, stride in zip(index, self.strides, strict=True))


@functools.lru_cache(maxsize=1024)
def _address(shape: tuple[Size, ...], index: tuple[Size, ...]) -> Size:
    result: Size = 0
    for extent, position in zip(shape, index, strict=True):
        result = result * extent + position
    return result


@attrs.frozen(eq=False, repr=False)
class Load(Expr):
    """An element of a buffer. Where `guard` is false no memory is read, and the value is any."""

    buffer: Buffer
    index: tuple[Size, ...]
    guard: Expr | None

    @functools.cached_property
    def address(self) -> Size:
        return self.buffer.address(self.index)

    @functools.cached_property
    def operands(self) -> tuple[Expr, ...]:
        return computed_in(self.index) + (() if self.guard is None else (self.guard,))

    @functools.cached_property
    def strides(self) -> Mapping[Atom, Size | None] | None:
        """See `stride`. An axis that is missing has 0. With None, the address follows none."""
        computed = computed_in(self.index)
        # The result of a reduction names no axis, and yet differs from point to point.
        if any(isinstance(x, Reduced) for x in walk(computed)):
            return None
        return {**sizes.slopes(self.address), **dict.fromkeys(axes_in(computed))}


@attrs.frozen(eq=False, repr=False)
class Reduced(Expr):
    """The result of one of the reductions of the enclosing loop nest."""

    position: int


class Turn(Local):
    """Which turn a loop of kernels is on, from 0. To each kernel it is one more named size."""

    __slots__ = ("depth",)

    may_hold_graph = False
    is_index = False  # To the solver, which meets one in an expansion, it may be any size.

    def __init__(self, depth: int, count: Size | None) -> None:
        super().__init__(count, f"t{depth}")
        self.depth = depth


class Axis(Atom):
    """A loop variable, from 0 up to but not including `extent`.

    A stage's axes are numbered from 0, so stages of one shape have the very same axes.
    """

    __slots__ = ("extent", "position")

    def __init__(self, position: int, extent: Size) -> None:
        super().__init__(3, position, sizes.sort_key(extent))
        self.position = position
        self.extent = extent

    def bounds(self) -> tuple[Size, Size]:
        return 0, last_below(self.extent)

    def __str__(self) -> str:
        return f"i{self.position}" if self.position >= 0 else "chunk"


class Computed(Atom):
    """An i64 value used as an index, as in a gather."""

    __slots__ = ("value",)
    _numbers: ClassVar[weakref.WeakKeyDictionary[Expr, int]] = weakref.WeakKeyDictionary()

    def __init__(self, value: Expr) -> None:
        super().__init__(4, self._numbers.setdefault(value, next(_serials)))
        self.value = value

    def bounds(self) -> tuple[None, None]:
        return None, None


def as_index(value: Expr) -> Size:
    """An i64 value as an index. What is added to it stays in sight, so strides can be found."""
    offset: Size = 0
    while isinstance(value, Apply) and value.primitive == "add":
        left, right = value.arguments
        if known_index(right) is None:
            left, right = right, left
        known = known_index(right)
        if known is None:
            break
        offset = offset + known
        value = left
    rest = known_index(value)
    return offset + (Computed(value).size if rest is None else rest)


def known_index(value: Expr) -> Size | None:
    """Of an i64."""
    match value:
        case Const():
            return int(value.value)
        case IndexValue(_, index):
            return index
    return None


def computed_in(index: Iterable[Size]) -> tuple[Expr, ...]:
    found = (leaf for size in index for leaf in sizes.leaves(size))
    return tuple(leaf.value for leaf in found if isinstance(leaf, Computed))


def const(value: Any, dtype: DType) -> Const:
    return Const(dtype, np.array(value, dtype).tobytes())


TRUE: Expr = const(True, BOOL)
FALSE: Expr = const(False, BOOL)


def index_value(index: Size) -> Expr:
    return const(index, I64) if isinstance(index, int) else IndexValue(I64, index)


def at_least(index: Size, bound: Size) -> Expr:
    """Whether `index >= bound`, decided now if the ranges of the axes decide it."""
    return index_value(index - bound) >= 0


def is_position(index: Size, extent: Size) -> bool:
    return sizes.is_nonnegative(index) and sizes.is_nonnegative(extent - 1 - index)


def load(buffer: Buffer, index: Iterable[Size], guard: Expr | None = None) -> Expr:
    if guard is FALSE or 0 in buffer.shape:
        return const(0, buffer.dtype)
    index = tuple(index)
    if guard is not None and all(map(is_position, index, buffer.shape)):
        guard = None
    return Load(buffer.dtype, buffer, index, None if guard is TRUE else guard)


def _of_one_dtype(operands: Collection[Operand]) -> tuple[Expr, ...]:
    (dtype,) = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    return tuple(x if isinstance(x, Expr) else const(x, dtype) for x in operands)


def apply(primitive: str, *operands: Operand) -> Expr:
    """A primitive or function of operands that have one dtype."""
    assert primitive in primitives.ALL, primitive
    arguments = _of_one_dtype(operands)
    dtype = arguments[0].dtype
    if dtype == I64 and any(isinstance(x, IndexValue) for x in arguments):
        folded = affine.folded(primitive, *map(known_index, arguments))
        if folded is not None:
            return const(folded, BOOL) if isinstance(folded, bool) else index_value(folded)
    match primitive:
        case "and" if dtype == BOOL:
            return _both(*arguments)
        case "scale":
            return _scale(*arguments)
        case "add":
            for zero, other in (arguments, arguments[::-1]):
                if _is_zero(zero) and _ignores_zero(other):
                    return other
        case "lt" | "le" | "eq":
            return _comparison(primitive, *arguments)
    return Apply(dtype, primitive, arguments)


def pair(real: Operand, imag: Operand) -> Expr:
    """The complex number with these parts."""
    parts = _of_one_dtype((real, imag))
    return Apply({F32: C64, F64: C128}[parts[0].dtype], "pair", parts)


def part_of(which: Expr, z: Expr) -> Expr:
    """The real part of a complex number where the i64 `which` is 0, and the imaginary where 1."""
    dtype = INFO[z.dtype].part
    match which, z:
        case _, Const(value=value):
            return select(which.equals(0), const(value.real, dtype), const(value.imag, dtype))
        case Const(value=number), Apply(_, "pair", parts):
            return parts[int(number)]
    return Apply(dtype, "part", (which, z))


def _both(left: Expr, right: Expr) -> Expr:
    if left is TRUE or right is FALSE or left is right:
        return right
    if right is TRUE or left is FALSE:
        return left
    return Apply(BOOL, "and", (left, right))


def _scale(left: Expr, right: Expr) -> Expr:
    known = [x.value for x in (left, right) if isinstance(x, Const)]
    if 0 in known:
        return const(0, left.dtype)
    if left is const(1, left.dtype):
        return right
    # It differs from a plain product only where 0 may meet an infinity or NaN.
    is_plain = left.dtype not in INEXACT or any(map(np.isfinite, known))
    return Apply(left.dtype, "mul" if is_plain else "scale", (left, right))


def _comparison(primitive: str, left: Expr, right: Expr) -> Expr:
    match left, right:
        case Const(value=a), Const(value=b):
            return const({"lt": a < b, "le": a <= b, "eq": a == b}[primitive], BOOL)
    return Apply(BOOL, primitive, (left, right))


def _is_zero(x: Expr) -> bool:
    return isinstance(x, Const) and not any(x.bits)


def _ignores_zero(x: Expr, depth: int = 4) -> bool:
    """Adding 0 changes only -0.0, and a sum is that only if all its terms are."""
    if x.dtype not in INEXACT or _is_zero(x):
        return True
    is_sum = isinstance(x, Apply) and x.primitive == "add"
    return is_sum and depth > 0 and any(_ignores_zero(term, depth - 1) for term in x.operands)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    a, b = _of_one_dtype((if_true, if_false))
    if condition is TRUE or a is b:
        return a
    return b if condition is FALSE else Apply(a.dtype, "select", (condition, a, b))


def sparse(condition: Expr, value: Expr) -> Expr:
    if isinstance(condition, Const) or isinstance(value, Const):
        return value
    return Apply(value.dtype, "sparse", (condition, value))


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under `roots`, once, after its operands."""
    done: dict[Expr, None] = {}
    parents: list[Expr] = []
    pending = [iter(roots)]
    while pending:
        for expr in pending[-1]:
            if expr in done:
                continue
            operands = expr.operands
            if operands:
                parents.append(expr)
                pending.append(iter(operands))
                break
            done[expr] = None
        else:
            pending.pop()
            if parents:
                done[parents.pop()] = None
    return list(done)


def loads(roots: Iterable[Expr]) -> list[Load]:
    return [expr for expr in walk(roots) if isinstance(expr, Load)]


def indices(roots: Iterable[Expr]) -> list[Size]:
    """Every address and index that computing `roots` takes."""
    found = (expr for expr in walk(roots) if isinstance(expr, Load | IndexValue))
    return [expr.address if isinstance(expr, Load) else expr.index for expr in found]


def axes_in(roots: Iterable[Expr]) -> set[Axis]:
    leaves = (leaf for index in indices(roots) for leaf in sizes.leaves(index))
    return {leaf for leaf in leaves if isinstance(leaf, Axis)}


def cost(roots: Iterable[Expr], free: Collection[str] = ()) -> int:
    """Roughly the number of instructions, not counting the primitives in `free`."""
    used = (x for x in walk(roots) if isinstance(x, Apply) and x.primitive not in free)
    return sum(primitives.cost(x.primitive, x.arguments[-1].dtype) for x in used)


def stride(load: Load, axis: Axis) -> Size | None:
    """How far the address moves for each step along `axis`, if that is always the same."""
    return None if load.strides is None else load.strides.get(axis, 0)


def rewrite(
    roots: Iterable[Expr],
    rule: Callable[[Expr], Expr] = lambda expr: expr,
    axes: Mapping[Any, Size] | None = None,
) -> list[Expr]:
    """Rebuild from the leaves up: replace `axes` in every index, then give each node to `rule`."""
    roots = list(roots)
    replaced = axes or {}
    new: dict[Expr, Expr] = {}

    def leaf(atom: Atom) -> Size | None:
        if not isinstance(atom, Computed):
            return replaced.get(atom)
        return None if new[atom.value] is atom.value else as_index(new[atom.value])

    for expr in walk(roots):
        rebuilt = expr
        match expr:
            case Apply(dtype, primitive, arguments) if any(new[a] is not a for a in arguments):
                operands = [new[argument] for argument in arguments]
                if primitive in ("cast", "bitcast", "pair"):
                    rebuilt = Apply(dtype, primitive, tuple(operands))
                elif primitive == "part":
                    rebuilt = part_of(*operands)
                elif primitive == "select":
                    rebuilt = select(*operands)
                elif primitive == "sparse":
                    rebuilt = sparse(*operands)
                else:
                    rebuilt = apply(primitive, *operands)
            case IndexValue(_, index):
                rebuilt = index_value(sizes.substitute(index, leaf))
            case Load(_, buffer, index, guard) if replaced or expr.operands:
                moved = [sizes.substitute(position, leaf) for position in index]
                rebuilt = load(buffer, moved, None if guard is None else new[guard])
        new[expr] = rule(rebuilt)
    return [new[root] for root in roots]
