"""A small builder of LLVM IR, with structured loops.

It writes SSA form directly. A pure instruction goes into the outermost loop that has all of its
operands, and is written only once there, so emitters need not think about invariants or sharing.
"""

from __future__ import annotations

import hashlib
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import attrs

from gorg.backends.llvm.target import Masking
from gorg.types.dtypes import BOOL, I32, I64, DType

ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_NAME = re.compile(r"%[\w.]+")
_NUMBERED = re.compile(r"(?:(?<=%)|^)(v|loop|if)\d+", re.MULTILINE)


@attrs.frozen(eq=False)
class Value:
    """A scalar, a vector of `lanes`, or with no dtype a pointer. Operators are for i64 indices."""

    builder: Builder
    text: str
    dtype: DType | None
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

    def __add__(self, other: Int) -> Int:
        return self if _is(other, 0) else self.builder.binary("add", self, other)

    def __sub__(self, other: Int) -> Int:
        return self if _is(other, 0) else self.builder.binary("sub", self, other)

    def __rsub__(self, other: int) -> Int:
        return self.builder.binary("sub", other, self)

    def __mul__(self, other: Int) -> Int:
        if _is(other, 0) or _is(other, 1):
            return self if other else 0
        return self.builder.binary("mul", self, other)

    def __floordiv__(self, other: Int) -> Int:
        """For a dividend that is not negative. It may be hoisted, so 0 must not trap."""
        if _is(other, 1):
            return self
        return self.builder.binary("udiv", self, self.builder.maximum(other, 1))

    def __rfloordiv__(self, other: int) -> Int:
        return self.builder.integer(other) // self

    def __mod__(self, other: Int) -> Int:
        return 0 if _is(other, 1) else self - self // other * other

    def __rmod__(self, other: int) -> Int:
        return self.builder.integer(other) % self

    def __radd__(self, other: int) -> Int:
        return self + other

    def __rmul__(self, other: int) -> Int:
        return self * other


Int: TypeAlias = Value | int


def _is(value: Int, number: int) -> bool:
    return isinstance(value, int) and value == number


def type_text(dtype: DType | None, lanes: int = 1) -> str:
    if dtype is None:
        name = "ptr"
    elif dtype.kind == "f":
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def suffix(value: Value) -> str:
    """How an intrinsic's name spells a type."""
    name = {"float": "f32", "double": "f64", "ptr": "p0"}.get(scalar := type_text(value.dtype))
    return ("" if value.lanes == 1 else f"v{value.lanes}") + (name or scalar)


@attrs.define
class _Scope:
    block: str
    lines: list[str] = attrs.Factory(list)
    written: dict[str, Value] = attrs.Factory(dict)


def _indented(lines: Sequence[str]) -> str:
    return "\n".join(["entry:", *(line if line.endswith(":") else f"  {line}" for line in lines)])


class Builder:
    """Builds the body of one function."""

    def __init__(self, declarations: dict[str, None], masking: Masking = None) -> None:
        self.declarations, self.masking = declarations, masking
        self._numbers = itertools.count()
        self._scopes = [_Scope("entry")]
        self._values: dict[str, Value] = {}
        self.helpers: dict[str, None] = {}
        """The functions that `apart` made, which are among the declarations too."""

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def body(self) -> str:
        return _indented(self._scopes[0].lines)

    def _new(self, dtype: DType | None, lanes: int, depth: int) -> Value:
        value = Value(self, f"%v{next(self._numbers)}", dtype, lanes, depth)
        return self._values.setdefault(value.text, value)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What the block does becomes a function of its own, which gives its results in memory.

        It then has all the registers. LLVM would otherwise keep constants of the code around a
        loop in them, and spill the loop's own values.
        """
        self._scopes.append(inner := _Scope("entry"))
        yield
        self._scopes.pop()
        used = dict.fromkeys(_NAME.findall(body := _indented([*inner.lines, "ret void"])))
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

    @contextmanager
    def recording(self) -> Iterator[list[str]]:
        """Afterwards, the list has the lines that the block added to the current scope."""
        lines, found = self._scopes[-1].lines, list[str]()
        start = len(lines)
        yield found
        found += lines[start:]

    def named(self, text: str, dtype: DType | None = None) -> Value:
        """A parameter or a global."""
        return self._values.setdefault(text, Value(self, text, dtype))

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", value).hex()
        elif dtype.kind == "b":
            text = "true" if value else "false"
        else:
            half = 1 << (8 * dtype.itemsize - 1)
            text = str((int(value) + half) % (2 * half) - half)
        text = text if lanes == 1 else f"splat ({type_text(dtype)} {text})"
        return Value(self, text, dtype, lanes, known=value)

    def integer(self, value: Int) -> Value:
        return self.constant(value, I64) if isinstance(value, int) else value

    def vector(self, numbers: Sequence[int], dtype: DType = I64) -> Value:
        text = ", ".join(f"{type_text(dtype)} {number}" for number in numbers)
        return Value(self, f"<{text}>", dtype, len(numbers))

    def pure(
        self, text: str, dtype: DType | None, lanes: int, *operands: Value, floor: int = 0
    ) -> Value:
        """An instruction that may move outwards, as far as the scope at depth `floor`."""
        depth = max(floor, 0, *(operand.depth for operand in operands))
        scope = self._scopes[depth]
        if text not in scope.written:
            scope.written[text] = self._new(dtype, lanes, depth)
            scope.lines.append(f"{scope.written[text].text} = {text}")
        found = scope.written[text]  # It may have been written for the other signedness.
        return found if found.dtype is dtype else attrs.evolve(found, dtype=dtype)

    def ordered(self, text: str, dtype: DType | None, lanes: int = 1) -> Value:
        """An instruction with a result, which stays where it is."""
        value = self._new(dtype, lanes, self.depth)
        self.do(f"{value.text} = {text}")
        return value

    def do(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def pretend_to_use(self, value: Value) -> None:
        """One more use, in the scope that has the value. It makes no machine code."""
        self.declarations["declare void @llvm.fake.use(...)"] = None
        self._scopes[value.depth].lines.append(f"call void (...) @llvm.fake.use({value})")

    def call_text(self, name: str, result: str, *arguments: Value) -> str:
        types = ", ".join(argument.type for argument in arguments)
        self.declarations[f"declare {result} @{name}({types})"] = None
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *operands: Int) -> Value:
        """An intrinsic whose operands and result all have one type."""
        first, *rest = self.alike(*operands)
        text = self.call_text(f"llvm.{name}.{suffix(first)}", first.type, first, *rest)
        return self.pure(text, first.dtype, first.lanes, first, *rest)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.known is not None and value.dtype is not None:
            return self.constant(value.known, value.dtype, lanes)
        vector = type_text(value.dtype, lanes)
        one = self.pure(f"insertelement {vector} poison, {value}, i32 0", value.dtype, lanes, value)
        return self.shuffle(one, one, [0] * lanes)

    def alike(self, *operands: Int) -> list[Value]:
        values = [self.integer(operand) for operand in operands]
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def shuffle(self, left: Value, right: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.pure(f"extractelement {left}, i32 {picks[0]}", left.dtype, 1, left)
        text = f"shufflevector {left}, {right}, {self.vector(picks, I32)}"
        return self.pure(text, left.dtype, len(picks), left, right)

    def binary(self, instruction: str, left: Int, right: Int, dtype: DType | None = None) -> Value:
        a, b = self.alike(left, right)
        result = a.dtype if dtype is None else dtype
        return self.pure(f"{instruction} {a}, {b.text}", result, a.lanes, a, b)

    def compare(self, predicate: str, left: Int, right: Int) -> Value:
        return self.binary(f"icmp {predicate}", left, right, BOOL)

    def convert(self, instruction: str, value: Value, dtype: DType | None) -> Value:
        text = f"{instruction} {value} to {type_text(dtype, value.lanes)}"
        return self.pure(text, dtype, value.lanes, value)

    def select(self, condition: Value, if_true: Int, if_false: Int) -> Value:
        c, a, b = self.alike(condition, if_true, if_false)
        return self.pure(f"select {c}, {a}, {b}", a.dtype, a.lanes, c, a, b)

    def minimum(self, a: Int, b: Int) -> Int:
        is_known = isinstance(a, int) and isinstance(b, int)
        return min(a, b) if is_known else self.intrinsic("smin", a, b)  # type: ignore[type-var]

    def maximum(self, a: Int, b: Int) -> Int:
        is_known = isinstance(a, int) and isinstance(b, int)
        return max(a, b) if is_known else self.intrinsic("smax", a, b)  # type: ignore[type-var]

    def offset(self, pointer: Value, dtype: DType, count: Int) -> Value:
        """The address of an element. With a vector of counts, a vector of addresses."""
        if _is(count, 0):
            return pointer
        step = self.integer(count)
        text = f"getelementptr i{8 * dtype.itemsize}, {pointer}, {step}"
        return self.pure(text, None, max(pointer.lanes, step.lanes), pointer, step)

    def loop(
        self,
        start: Int,
        stop: Int,
        step: int = 1,
        carry: list[Value] | None = None,
        flag: Value | None = None,
    ) -> Iterator[Int]:
        """Use as `for i in builder.loop(...)`. The body may replace the entries of `carry`.

        The loop also ends once the byte at the address `flag` is 0.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step and not flag:
            yield from range(start, stop, step)
            return
        carry = [] if carry is None else carry
        name, outer = f"loop{next(self._numbers)}", self._scopes[-1]
        self._scopes.append(inner := _Scope(f"{name}.body"))
        initial = [self.integer(start), *carry]
        phis = [self._new(value.dtype, value.lanes, self.depth) for value in initial]
        carry[:] = phis[1:]
        yield phis[0]
        final = [self.binary("add nsw", phis[0], step), *carry]
        self._scopes.pop()
        outer.lines += [f"br label %{name}", f"{name}:"]
        outer.lines += [
            f"{phi.text} = phi {phi.type} [{a.text}, %{outer.block}], [{b.text}, %{inner.block}]"
            for phi, a, b in zip(phis, initial, final, strict=True)
        ]
        outer.lines.append(f"%{name}.more = icmp slt {phis[0]}, {self.integer(stop).text}")
        if flag:
            outer.lines += [
                f"%{name}.flag = load i8, {flag}",
                f"%{name}.set = icmp ne i8 %{name}.flag, 0",
                f"%{name}.both = and i1 %{name}.more, %{name}.set",
            ]
        outer.lines += [
            f"br i1 %{name}.{'both' if flag else 'more'}, label %{name}.body, label %{name}.end",
            f"{name}.body:",
            *inner.lines,
            f"br label %{name}",
            f"{name}.end:",
        ]
        outer.block = f"{name}.end"
        carry[:] = [attrs.evolve(phi, depth=self.depth) for phi in phis[1:]]
        self._values.update({value.text: value for value in carry})

    def return_if_set(self, flag: Value) -> None:
        """Leave a function that has no result, if another thread has set this word."""
        word = self.ordered(f"load atomic i64, {flag} monotonic, align 8", I64)
        name, scope = f"if{next(self._numbers)}", self._scopes[-1]
        branch = f"br {self.compare('ne', word, 0)}, label %{name}, label %{name}.end"
        scope.lines += [branch, f"{name}:", "ret void", f"{name}.end:"]
        scope.block = f"{name}.end"

    @contextmanager
    def when(self, condition: Value | None, then_return: Int | None = None) -> Iterator[None]:
        """What the block does happens only if `condition` holds. None always holds."""
        if condition is None:
            yield
            return
        name, outer = f"if{next(self._numbers)}", self._scopes[-1]
        self._scopes.append(inner := _Scope(name))
        yield
        self._scopes.pop()
        leave = (
            f"br label %{name}.end" if then_return is None else f"ret {self.integer(then_return)}"
        )
        outer.lines += [f"br {condition}, label %{name}, label %{name}.end", f"{name}:"]
        outer.lines += [*inner.lines, leave, f"{name}.end:"]
        outer.block = f"{name}.end"
