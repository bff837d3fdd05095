"""A small builder of LLVM IR, with structured loops.

It writes SSA form directly. A pure instruction goes into the outermost loop that has all of its
operands, and is written only once there, so emitters need not think about invariants or sharing.
"""

from __future__ import annotations

import enum
import hashlib
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.backends.llvm.target import Target
from gorg.ir.halves import HALF
from gorg.types import dtypes
from gorg.types.dtypes import BOOL, F32, F64, FLOAT, I32, I64, DType

ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
PTR: DType = np.dtype("V8")
"""Stands for a pointer, where a dtype is wanted."""
_TYPES = {PTR: "ptr", BOOL: "i1", F32: "float", F64: "double"}
_TYPES |= {dtype: f"i{8 * dtype.itemsize}" for dtype in dtypes.INTEGRAL}
# These are only loaded and stored, as their bits. In registers they are f32.
_TYPES |= dict.fromkeys(HALF, "i16")
_SUFFIXES = _TYPES | {PTR: "p0"} | {dtype: dtypes.NAMES[dtype] for dtype in FLOAT - HALF}
_OPAQUE = 'call i64 asm "", "=r,0"({}) nounwind memory(none)'
_NAME = re.compile(r"%[\w.]+")
_NUMBERED = re.compile(r"(?:(?<=%)|^)(v|loop|if)\d+", re.MULTILINE)


class Odds(enum.Enum):
    """How often a condition holds, as the text that follows its branch."""

    UNKNOWN = ""
    RARE = ', !prof !{!"branch_weights", i32 1, i32 2000}'


@attrs.frozen(eq=False)
class Value:
    """A scalar, or a vector of `lanes`. The arithmetic operators are for i64 indices."""

    builder: Builder
    text: str
    dtype: DType
    lanes: int = 1
    depth: int = 0
    """Of the scope that defines it."""
    known: Any = None
    """The value of each lane, if that is one constant."""

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __add__(self, other: Int) -> Value:
        return self if other == 0 else self.builder.binary("add", self, other)

    def __sub__(self, other: Int) -> Value:
        return self if other == 0 else self.builder.binary("sub", self, other)

    def __rsub__(self, other: int) -> Value:
        return self.builder.binary("sub", other, self)

    def __mul__(self, other: Int) -> Int:
        if other in (0, 1):
            return self if other else 0
        return self.builder.binary("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: Int) -> Value:
        """For a dividend that is not negative. It may be hoisted, so 0 must not trap."""
        if other == 1:
            return self
        return self.builder.binary("udiv", self, self.builder.maximum(other, 1))

    def __rfloordiv__(self, other: int) -> Value:
        return self.builder.integer(other) // self

    def __mod__(self, other: Int) -> Int:
        return 0 if other == 1 else self - self // other * other

    def __rmod__(self, other: int) -> Int:
        return self.builder.integer(other) % self

    def __and__(self, other: Int) -> Value:
        return self.builder.binary("and", self, other)

    def __or__(self, other: Int) -> Value:
        return self.builder.binary("or", self, other)

    def equals(self, other: Int) -> Value:
        return self.builder.compare("eq", self, other)

    def differs(self, other: Int) -> Value:
        return self.builder.compare("ne", self, other)


Int: TypeAlias = Value | int


def type_text(dtype: DType, lanes: int = 1) -> str:
    name = _TYPES[dtype]
    return name if lanes == 1 else f"<{lanes} x {name}>"


def suffix(value: Value) -> str:
    """A type as it is in the name of an intrinsic, where floats have the names that gorg has."""
    name = _SUFFIXES[value.dtype]
    return name if value.lanes == 1 else f"v{value.lanes}{name}"


@attrs.define
class _Scope:
    """The body of the function, of a loop or of a branch."""

    block: str
    """The label of its last basic block."""
    floor: int = 0
    """The depth of the innermost scope around it, or itself, that seldom runs."""
    lines: list[str] = attrs.Factory(list)
    available: dict[str, Value] = attrs.Factory(dict)
    """Its pure instructions, by their text."""


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(["entry:", *(line if line.endswith(":") else f"  {line}" for line in lines)])


class Builder:
    """Builds the body of one function."""

    def __init__(self, declarations: dict[str, None], target: Target | None = None) -> None:
        self.declarations = declarations
        self.masking = target.masking if target else None
        self.vector_bytes = target.vector_bytes if target else 16
        self.gathers = self.masking == "avx512"
        """Whether LLVM is sure to use an instruction for a gather."""
        self.converts_f16 = target is not None and target.converts_f16
        self.is_simplified = False
        """Whether LLVM's passes will run on the function."""
        self.narrow: dict[str, Value] = {}
        """The 16-bit float that each f32 was made from, by the name of the f32."""
        self._numbers = itertools.count()
        self._scopes = [_Scope("entry")]
        self._values: dict[str, Value] = {}
        self._allocas: list[str] = []
        self._last_loop = ""
        self._tags: dict[str, str] = {}
        """What follows an access through each pointer that has an alias tag."""
        self.null = self.named("null")
        self.helpers: dict[str, None] = {}
        """The functions that `outlined` made, which are among the declarations too."""

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def lines(self) -> list[str]:
        """Those of the current scope."""
        return self._scopes[-1].lines

    def body(self) -> str:
        return _indented([*self._allocas, *self.lines])

    def alloca(self, kind: str) -> Value:
        """Stack memory of this LLVM type, for the whole function."""
        value = self._new(PTR, 1, 0)
        self._allocas.append(f"{value.text} = alloca {kind}")
        return value

    def tag(self, pointer: Value, name: str) -> Value:
        """Promises that what is reached from it is not reached from a pointer with another tag."""
        kind = f'!{{!"{name}", !{{!"gorg"}}}}'
        self._tags[pointer.text] = f", !tbaa !{{{kind}, {kind}, i64 0}}"
        return pointer

    def tag_text(self, pointer: Value) -> str:
        return self._tags.get(pointer.text, "")

    def _enter(self, block: str, odds: Odds = Odds.UNKNOWN) -> _Scope:
        floor = len(self._scopes) if odds is Odds.RARE else self._scopes[-1].floor
        self._scopes.append(_Scope(block, floor))
        return self._scopes[-1]

    def _start(self, block: str, *before: str) -> None:
        """End the current basic block with these lines, and start another."""
        scope = self._scopes[-1]
        scope.lines += [*before, f"{block}:"]
        scope.block = block

    def _new(self, dtype: DType, lanes: int, depth: int) -> Value:
        value = Value(self, f"%v{next(self._numbers)}", dtype, lanes, depth)
        return self._values.setdefault(value.text, value)

    @contextmanager
    def outlined(self) -> Iterator[None]:
        """What the block does becomes a function of its own, which gives its results in memory.

        It then has all the registers. LLVM would otherwise keep constants of the code around a
        loop in them, and spill the loop's own values.
        """
        inner = self._enter("entry")
        yield
        self._scopes.pop()
        body = _indented([*inner.lines, "ret void"])
        used = dict.fromkeys(_NAME.findall(body))
        known = (self._values[name] for name in used if name in self._values)
        parameters = ", ".join(str(value) for value in known if value.depth <= self.depth)
        # With its own numbering, kernels that have the same one share it.
        numbers: dict[str, int] = {}
        text = _NUMBERED.sub(
            lambda found: f"{found[1]}{numbers.setdefault(found[0], len(numbers))}",
            f"({parameters}) noinline {ATTRIBUTES} {{\n{body}\n}}",
        )
        name = f"@part.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        definition = f"define internal fastcc void {name}{text}"
        self.declarations[definition] = self.helpers[definition] = None
        self.do(f"call fastcc void {name}({parameters})")

    def named(self, text: str, dtype: DType = PTR) -> Value:
        """A parameter or a global."""
        return self._values.setdefault(text, Value(self, text, dtype))

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Value:
        if dtype in HALF:
            text = str(np.array(value, dtype).view(np.int16))
        elif dtype in FLOAT:  # LLVM reads floats of every width as the bits of a double.
            text = "0x" + struct.pack(">d", dtype.type(value)).hex()
        elif dtype == BOOL:
            text = "true" if value else "false"
        else:  # And integers as signed.
            half = 1 << (8 * dtype.itemsize - 1)
            text = str((int(value) + half) % (2 * half) - half)
        text = text if lanes == 1 else f"splat ({type_text(dtype)} {text})"
        return Value(self, text, dtype, lanes, known=value)

    def integer(self, value: Int) -> Value:
        return self.constant(value, I64) if isinstance(value, int) else value

    def vector(self, numbers: Sequence[int], dtype: DType = I64) -> Value:
        text = ", ".join(f"{type_text(dtype)} {number}" for number in numbers)
        return Value(self, f"<{text}>", dtype, len(numbers))

    def pure(self, text: str, dtype: DType, lanes: int, *operands: Value, floor: int = 0) -> Value:
        """An instruction that may move outwards, as far as the scope at depth `floor`."""
        depth = max([floor, *(operand.depth for operand in operands)])
        if depth and text not in self._scopes[depth].available:
            depth = max(depth, self._scopes[-1].floor)  # Rare code adds nothing to a loop.
        scope = self._scopes[depth]
        if text not in scope.available:
            scope.available[text] = self._new(dtype, lanes, depth)
            scope.lines.append(f"{scope.available[text].text} = {text}")
        found = scope.available[text]  # It may have been written for the other signedness.
        return found if found.dtype is dtype else attrs.evolve(found, dtype=dtype)

    def ordered(self, text: str, dtype: DType = PTR, lanes: int = 1) -> Value:
        """An instruction with a result, which stays where it is."""
        value = self._new(dtype, lanes, self.depth)
        self.do(f"{value.text} = {text}")
        return value

    def pinned(self, value: Int) -> Value:
        """The same integer, but nothing that depends on it moves out of the present scope."""
        return self.ordered(f"freeze {self.integer(value)}", I64)

    def do(self, text: str) -> None:
        self.lines.append(text)

    def fake_use(self, value: Value) -> None:
        """One more use, in the scope that has the value. It makes no machine code."""
        self.declarations["declare void @llvm.fake.use(...)"] = None
        self._scopes[value.depth].lines.append(f"call void (...) @llvm.fake.use({value})")

    def call_text(self, name: str, result: str, *arguments: Int) -> str:
        values = [self.integer(argument) for argument in arguments]
        types = ", ".join(value.type for value in values)
        self.declarations[f"declare {result} @{name}({types})"] = None
        return f"call {result} @{name}({', '.join(map(str, values))})"

    def call(self, name: str, dtype: DType, *arguments: Int) -> Value:
        return self.ordered(self.call_text(name, type_text(dtype), *arguments), dtype)

    def call_void(self, name: str, *arguments: Value) -> None:
        self.do(self.call_text(name, "void", *arguments))

    def intrinsic(self, name: str, *operands: Int) -> Value:
        """An intrinsic whose operands and result all have one type."""
        first, *rest = self.broadcast(*operands)
        text = self.call_text(f"llvm.{name}.{suffix(first)}", first.type, first, *rest)
        return self.pure(text, first.dtype, first.lanes, first, *rest)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.known is not None:
            return self.constant(value.known, value.dtype, lanes)
        vector = type_text(value.dtype, lanes)
        one = self.pure(f"insertelement {vector} poison, {value}, i32 0", value.dtype, lanes, value)
        return self.shuffle(one, one, [0] * lanes)

    def joined(self, scalars: Sequence[Value]) -> Value:
        """The vector that has these lanes."""
        vector = Value(self, "poison", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            text = f"insertelement {vector}, {scalar}, i32 {lane}"
            vector = self.pure(text, vector.dtype, vector.lanes, vector, scalar)
        return vector

    def broadcast(self, *operands: Int) -> list[Value]:
        """Each with as many lanes as the widest."""
        values = [self.integer(operand) for operand in operands]
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def shuffle(self, left: Value, right: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.pure(f"extractelement {left}, i32 {picks[0]}", left.dtype, 1, left)
        text = f"shufflevector {left}, {right}, {self.vector(picks, I32)}"
        return self.pure(text, left.dtype, len(picks), left, right)

    def binary(self, instruction: str, left: Int, right: Int, dtype: DType | None = None) -> Value:
        a, b = self.broadcast(left, right)
        result = a.dtype if dtype is None else dtype
        return self.pure(f"{instruction} {a}, {b.text}", result, a.lanes, a, b)

    def compare(self, predicate: str, left: Int, right: Int) -> Value:
        return self.binary(f"icmp {predicate}", left, right, BOOL)

    def convert(self, instruction: str, value: Value, dtype: DType) -> Value:
        text = f"{instruction} {value} to {type_text(dtype, value.lanes)}"
        return self.pure(text, dtype, value.lanes, value)

    def select(self, condition: Value, if_true: Int, if_false: Int) -> Value:
        c, a, b = self.broadcast(condition, if_true, if_false)
        return self.pure(f"select {c}, {a}, {b}", a.dtype, a.lanes, c, a, b)

    def minimum(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.intrinsic("smin", a, b)

    def maximum(self, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self.intrinsic("smax", a, b)

    def offset(self, pointer: Value, dtype: DType, count: Int) -> Value:
        """The address of an element. With a vector of counts, a vector of addresses."""
        if count == 0:
            return pointer
        step = self.integer(count)
        text = f"getelementptr i{8 * dtype.itemsize}, {pointer}, {step}"
        address = self.pure(text, PTR, max(pointer.lanes, step.lanes), pointer, step)
        if pointer.text in self._tags:
            self._tags.setdefault(address.text, self._tags[pointer.text])
        return address

    def loop(
        self,
        start: Int,
        stop: Int | None,
        step: int = 1,
        carry: list[Value] | None = None,
        flag: Value | None = None,
        *,
        is_brief: bool = False,
    ) -> Iterator[Int]:
        """Use as `for i in builder.loop(...)`. The body may replace the entries of `carry`.

        The loop also ends once the byte at the address `flag` is 0. With no `stop`, only then.

        LLVM's strength reduction would be a fifth of code generation, and gains little but in an
        innermost loop. So it is not shown the counter of any other, nor of one that `is_brief`.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step and not flag:
            yield from range(start, stop, step)  # At most one turn, which needs no loop.
            return
        carry = [] if carry is None else carry
        name = f"loop{next(self._numbers)}"
        inner = self._enter(f"{name}.body")
        initial = [self.integer(start), *carry]
        phis = [self._new(value.dtype, value.lanes, self.depth) for value in initial]
        carry[:] = phis[1:]
        self._last_loop = name
        yield phis[0]
        if (is_brief or self._last_loop != name) and not self.is_simplified:
            shown = phis[0]
            phis[0] = self._new(I64, 1, self.depth)
            inner.lines.insert(0, f"{shown.text} = {_OPAQUE.format(phis[0])}")
        final = [self.binary("add nsw", phis[0], step), *carry]
        self._scopes.pop()
        before = self._scopes[-1].block
        self._start(name, f"br label %{name}")
        for phi, a, b in zip(phis, initial, final, strict=True):
            sources = f"[{a.text}, %{before}], [{b.text}, %{inner.block}]"
            self.do(f"{phi.text} = phi {phi.type} {sources}")
        more = (
            "and i1 true, true"
            if stop is None
            else f"icmp slt {phis[0]}, {self.integer(stop).text}"
        )
        self.do(f"%{name}.more = {more}")
        if flag:
            self.do(f"%{name}.flag = load i8, {flag}")
            self.do(f"%{name}.set = icmp ne i8 %{name}.flag, 0")
            self.do(f"%{name}.both = and i1 %{name}.more, %{name}.set")
        test = f"%{name}.both" if flag else f"%{name}.more"
        self._start(f"{name}.body", f"br i1 {test}, label %{name}.body, label %{name}.end")
        self._start(f"{name}.end", *inner.lines, f"br label %{name}")
        carry[:] = [attrs.evolve(phi, depth=self.depth) for phi in phis[1:]]
        self._values.update({value.text: value for value in carry})

    def return_if(self, condition: Value, result: Int) -> None:
        with self.when(condition, then_return=result):
            pass

    def leave(self, result: Int | None) -> None:
        """Return. What follows in this scope never runs."""
        given = "void" if result is None else self.integer(result)
        self._start(f"if{next(self._numbers)}", f"ret {given}")

    def label(self) -> str:
        """The name for a `section`."""
        return f"if{next(self._numbers)}"

    @contextmanager
    def section(self, label: str | None = None, odds: Odds = Odds.UNKNOWN) -> Iterator[None]:
        """A scope that is entered from the code before it, or by a `jump` to its label.

        What depends on the way there must be in memory. A jump that passes over code must be
        within a section that holds only sections, or that code could define a value for later use.
        """
        name = label or self.label()
        inner = self._enter(name, odds)
        yield
        self._scopes.pop()
        self._start(name, f"br label %{name}")
        self._scopes[-1].lines += inner.lines
        self._scopes[-1].block = inner.block

    def jump(self, label: str) -> None:
        self._start(f"if{next(self._numbers)}", f"br label %{label}")

    def return_if_set(self, flag: Value) -> None:
        """Leave a function that has no result, if another thread has set this word."""
        word = self.ordered(f"load atomic i64, {flag} monotonic, align 8", I64)
        name = f"if{next(self._numbers)}"
        self._branch(name, word.differs(0), "ret void")

    def _branch(self, name: str, condition: Value, *lines: str, odds: Odds = Odds.UNKNOWN) -> None:
        self._start(name, f"br {condition}, label %{name}, label %{name}.end{odds.value}")
        self._start(f"{name}.end", *lines)

    @contextmanager
    def when(
        self, condition: Value | None, then_return: Int | None = None, *, odds: Odds = Odds.UNKNOWN
    ) -> Iterator[None]:
        """What the block does happens only if `condition` holds. None always holds."""
        if condition is None:
            yield
            return
        name = f"if{next(self._numbers)}"
        inner = self._enter(name, odds)
        yield
        self._scopes.pop()
        leave = (
            f"br label %{name}.end" if then_return is None else f"ret {self.integer(then_return)}"
        )
        self._branch(name, condition, *inner.lines, leave, odds=odds)
