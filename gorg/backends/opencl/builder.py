"""Writing the body of an OpenCL C kernel, and collecting the parameters that it uses."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import attrs

from gorg.ir.expr import Buffer
from gorg.ir.halves import HALF
from gorg.types import dtypes
from gorg.types.dtypes import BOOL, I32, I64, DType
from gorg.types.sizes import Atom

_TYPES = {
    BOOL: "bool",
    dtypes.I8: "char",
    dtypes.I16: "short",
    dtypes.I32: "int",
    dtypes.I64: "long",
    dtypes.U8: "uchar",
    dtypes.U16: "ushort",
    dtypes.U32: "uint",
    dtypes.U64: "ulong",
    dtypes.F32: "float",
    dtypes.F64: "double",
}
# How tightly C's operators bind.
_LEVELS = {"&&": 1, "<": 2, "<=": 2, "==": 2, "!=": 2, "+": 3, "-": 3, "*": 4, "/": 4, "%": 4}
_ATOMIC = 5


def c_type(dtype: DType, lanes: int = 1) -> str:
    return _TYPES[dtypes.INFO[dtype].arithmetic] + (str(lanes) if lanes > 1 else "")


def memory_type(dtype: DType) -> str:
    """OpenCL leaves the size of a bool open, and has no arrays of 16-bit floats."""
    if dtype in HALF:
        return "ushort"
    return "uchar" if dtype == BOOL else c_type(dtype)


@attrs.frozen(eq=False)
class Code:
    """A C expression. Its operators are for indices: `//` and `%` take nothing negative."""

    text: str
    level: int = _ATOMIC

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: Int) -> Code:
        if isinstance(other, int) and other <= 0:
            return self - -other
        return _infix(self, "+", other)

    def __sub__(self, other: Int) -> Code:
        return self if other == 0 else _infix(self, "-", other)

    def __rsub__(self, other: int) -> Code:
        return _infix(other, "-", self)

    def __mul__(self, other: Int) -> Code:
        return self if other == 1 else _infix(self, "*", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: Int) -> Code:
        return self if other == 1 else _infix(self, "/", other)

    def __rfloordiv__(self, other: int) -> Code:
        return _infix(other, "/", self)

    def __mod__(self, other: Int) -> Code:
        return Code("0") if other == 1 else _infix(self, "%", other)

    def __lt__(self, other: Int) -> Code:
        return _infix(self, "<", other)

    def __le__(self, other: Int) -> Code:
        return _infix(self, "<=", other)

    def __and__(self, other: Code) -> Code:
        return _infix(self, "&&", other)

    def equals(self, other: Int) -> Code:
        return _infix(self, "==", other)

    def __getitem__(self, index: Int) -> Code:
        return Code(f"{self}[{index}]")

    def bracketed(self) -> Code:
        """Fit to be any operand."""
        return self if self.level == _ATOMIC else Code(f"({self})")


Int: TypeAlias = int | Code


def _infix(left: Int, operator: str, right: Int) -> Code:
    level = _LEVELS[operator]

    def operand(part: Int, least: int) -> str:
        return f"({part})" if isinstance(part, Code) and part.level < least else str(part)

    return Code(f"{operand(left, level)} {operator} {operand(right, level + 1)}", level)


def call(function: str, *arguments: Int) -> Code:
    return Code(f"{function}({', '.join(map(str, arguments))})")


@attrs.frozen
class Element:
    """A place in a buffer. Only here do values go between a dtype's storage and its arithmetic."""

    pointer: Code
    index: Int
    dtype: DType

    def load(self) -> Code:
        stored = self.pointer[self.index]
        if self.dtype in HALF:
            return call(f"from_{dtypes.NAMES[self.dtype]}", stored)
        return _infix(stored, "!=", 0) if self.dtype == BOOL else stored

    def store(self, b: Builder, value: Code | str) -> None:
        if self.dtype in HALF:
            value = f"to_{dtypes.NAMES[self.dtype]}({value})"
        b.assign(self.pointer[self.index], value)


class Builder:
    """Names come from counters, so kernels that differ only in their buffers have equal text."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.buffers: dict[Buffer, Code] = defaultdict(lambda: self.name("p"))
        self.symbols: dict[Atom, Code] = defaultdict(lambda: self.name("n"))
        """A buffer or a named size becomes a parameter when it is first looked up."""
        self._names: Counter[str] = Counter()
        self._depth = 1

    def name(self, stem: str) -> Code:
        self._names[stem] += 1
        return Code(f"{stem}{self._names[stem] - 1}")

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def let(self, stem: str, value: Int | str, dtype: DType = I64) -> Code:
        name = self.name(stem)
        self.line(f"const {c_type(dtype)} {name} = {value};")
        return name

    def variable(self, stem: str, value: Int | str, dtype: DType, lanes: int = 1) -> Code:
        name = self.name(stem)
        self.line(f"{c_type(dtype, lanes)} {name} = {value};")
        return name

    def named(self, stem: str, value: Int, dtype: DType = I64) -> Int:
        """Like `let`, but a number stays a number."""
        return value if isinstance(value, int) else self.let(stem, value, dtype)

    def assign(self, place: Code, value: Int | str) -> None:
        self.line(f"{place} = {value};")

    def private_array(self, stem: str, dtype: DType, length: int) -> Code:
        name = self.name(stem)
        self.line(f"{memory_type(dtype)} {name}[{length}];")
        return name

    def local_array(self, stem: str, dtype: DType, length: int, lanes: int = 1) -> Code:
        """Shared by the work-group, and aligned for vectors of `lanes` elements."""
        aligned = f" __attribute__((aligned({lanes * dtype.itemsize})))" if lanes > 1 else ""
        name = self.name(stem)
        # The language allows these only in a kernel's outermost scope.
        self.lines.insert(0, f"    local {memory_type(dtype)} {name}[{length}]{aligned};")
        return name

    def work_item(self) -> tuple[Code, Code]:
        """The number of the work-group, and that of the work-item within it."""
        # A range too long for one launch is run in pieces, whose offsets count work-groups.
        group = self.let("group", "get_group_id(0) + get_global_offset(0)")
        return group, self.let("item", "get_local_id(0)", I32)

    def barrier(self, *, with_global: bool = False) -> None:
        self.line(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * with_global});")

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def when(self, condition: Code | str) -> contextlib.AbstractContextManager[None]:
        return self.block(f"if ({condition})")

    def loop(
        self, stem: str, start: Int, stop: Int, step: Int = 1, dtype: DType = I64
    ) -> Iterator[Code]:
        """Yields once, inside the loop."""
        i = self.name(stem)
        with self.block(f"for ({c_type(dtype)} {i} = {start}; {i < stop}; {i} += {step})"):
            yield i
