"""Writing a routine in Python, as functions that emit LLVM IR when they are called.

    @function
    def total(k, x, count):
        found = k.cell(0.0, x.dtype)
        for i in k.loop(count):
            found.add(x[i])
        return found.value

`k` is the function that is being written. A Python `if` or `for` runs now, and so specialises the
code, while `k.when` and `k.loop` are in the code. A function is written once for each combination
of the dtypes and the Python values among its arguments.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

import attrs

from gorg.backends.llvm import codegen, memory
from gorg.backends.llvm.builder import ATTRIBUTES, PTR, Builder, Value, type_text
from gorg.backends.llvm.routines.values import Array, Element, Integer, Number
from gorg.backends.llvm.target import Target
from gorg.backends.storage import ALIGNMENT
from gorg.types.dtypes import I32, I64, INFO, U8, DType

_P = ParamSpec("_P")
_R = TypeVar("_R")

Wanted: TypeAlias = Sequence[tuple[DType, Integer]]
"""The dtypes and lengths of some arrays."""
Cases: TypeAlias = frozenset[Hashable] | None
"""Those of a routine's cases that its sizes allow. None is all of them."""

# So much scratch memory is on the stack, which spares a small problem a call of `malloc`.
_STACK_BYTES = 16384

ENTRY = f"{codegen.ROUTINE}entry"
TOO_LARGE = -1
"""The status of a routine whose sizes a library cannot count."""


class Context(enum.IntEnum):
    """The first words of a routine's table, which each of its functions can reach."""

    STATUS = 0
    """0, or `TOO_LARGE`, or the count of bytes that could not be had."""
    THREADS = 1
    STOP = 2
    """The address of the word that tells it to give up."""
    PARALLEL = 3
    POOL = 4


@attrs.define
class Unit:
    """The functions of one LLVM module."""

    target: Target
    cases: Cases = None
    declarations: dict[str, None] = attrs.Factory(dict)
    definitions: list[str] = attrs.Factory(list)
    imports: dict[str, int] = attrs.Factory(dict)
    functions: dict[Hashable, str] = attrs.Factory(dict)
    results: dict[str, Any] = attrs.Factory(dict)
    """What each function gave as it was written, for its type."""

    @property
    def text(self) -> str:
        return "\n\n".join([memory.ZEROS_DEFINITION, *self.definitions, *self.declarations])


@attrs.frozen
class Cell:
    """A variable. LLVM puts it in registers."""

    array: Array

    @property
    def value(self) -> Element:
        return self.array[0]

    def set(self, item: Any) -> None:
        self.array[0] = item

    def add(self, item: Any) -> None:
        self.set(self.value + item)


class Code:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.b = Builder(unit.declarations, unit.target)
        self.context = self.b.named("%context")
        self._attributes = ATTRIBUTES

    def has_case(self, case: Hashable) -> bool:
        """If not, the code for it can be left out."""
        return self.unit.cases is None or case in self.unit.cases

    def mark_cold(self) -> None:
        """For a function that takes little of the time. It then compiles in half as long."""
        self._attributes = f"noinline optnone {ATTRIBUTES}"

    def define(self, name: str, parameters: Sequence[object], result: Number | None = None) -> None:
        self.b.do("ret void" if result is None else f"ret {result.value}")
        linkage = "" if name == f"@{ENTRY}" else "internal "
        kind = "void" if result is None else result.value.type
        head = f"define {linkage}{kind} {name}({', '.join(map(str, parameters))})"
        self.unit.definitions.append(f"{head} {self._attributes} {{\n{self.b.body()}\n}}")

    def lanes(self, dtype: DType) -> int:
        """As many as fill a register, which for a complex dtype is each of two."""
        return self.unit.target.vector_bytes // INFO[dtype].part.itemsize

    def number(self, value: Any, dtype: DType = I64) -> Number:
        return value if isinstance(value, Number) else Number(self.b.constant(value, dtype))

    def stack(self, dtype: DType, count: int, lanes: int = 1) -> Array:
        room = f"[{count * lanes * dtype.itemsize} x i8], align {ALIGNMENT if lanes > 1 else 16}"
        return Array(self.b.alloca(room), dtype, lanes)

    def cell(self, first: Any, dtype: DType = I64, lanes: int = 1) -> Cell:
        made = Cell(self.stack(dtype, 1, lanes))
        made.set(first)
        return made

    def constants(self, numbers: Sequence[int], dtype: DType) -> Array:
        name = f"@table{len(self.unit.definitions)}"
        items = ", ".join(f"{type_text(dtype)} {number}" for number in numbers)
        kind = f"[{len(numbers)} x {type_text(dtype)}]"
        self.unit.definitions.append(f"{name} = internal constant {kind} [{items}], align 64")
        return Array(self.b.named(name), dtype)

    def lasting(self, name: str, count: int) -> Array:
        """Words that start as 0, and that all calls share."""
        self.unit.declarations[f"@{name} = internal global [{count} x i64] zeroinitializer"] = None
        return Array(self.b.named(f"@{name}"), I64)

    # Control.

    def loop(self, start: Integer, stop: Integer | None = None, step: int = 1) -> Iterator[Number]:
        """As `range`, for a positive step."""
        ends = (0, start) if stop is None else (start, stop)
        first, last = (self.number(end).value for end in ends)
        for position in self.b.loop(first, last, step):
            yield Number(self.b.integer(position))

    def stoppable(self, start: Integer, stop: Integer | None = None) -> Iterator[Number]:
        """A `loop` whose turns are skipped after Ctrl-C."""
        for position in self.loop(start, stop):
            with self.when(~self.is_stopped()):
                yield position

    def backwards(self, stop: Integer) -> Iterator[Number]:
        for turn in self.loop(stop):
            yield stop - 1 - turn

    def vectors(self, count: Number, lanes: int) -> Iterator[tuple[Number, Number | None]]:
        """The start of each whole vector, and then that of the rest, with how many that has."""
        whole = count & -lanes
        for start in self.loop(0, whole, lanes):
            yield start, None
        with self.when(whole < count):
            yield whole, count - whole

    def when(self, condition: Number) -> contextlib.AbstractContextManager[None]:
        return self.b.when(condition.value)

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[Number], None]]:
        """A loop, and the function that leaves it if a condition holds."""
        b = self.b
        start, end = b.label(), b.label()

        def leave_if(condition: Number) -> None:
            with self.when(condition):
                b.jump(end)

        with b.section():
            with b.section(start):
                yield leave_if
                b.jump(start)
            with b.section(end):
                pass

    def return_if(self, condition: Number) -> None:
        """From a function that has no result, and has no `memory` in use."""
        with self.when(condition):
            self.b.leave(None)

    # Memory and failure.

    def word(self, field: Context) -> Array:
        return Array(self.context, I64) + int(field)

    def fail(self, status: Integer) -> None:
        self.word(Context.STATUS)[0] = status

    def has_failed(self) -> Number:
        failed: Number = ~self.word(Context.STATUS)[0].equals(0)
        return failed

    def allocated(self, count: Number) -> Array:
        """Bytes for `free`. If they are null, the routine has failed."""
        block = Array(self.b.call("malloc", PTR, count.value), U8)
        with self.when(self.is_null(block)):
            self.fail(count)
        return block

    def is_null(self, array: Array) -> Number:
        return Number(array.pointer.equals(self.b.null))

    def free(self, block: Array) -> None:
        self.b.call_void("free", block.pointer)

    @contextlib.contextmanager
    def memory(self, *wanted: tuple[DType, Integer], lanes: int = 1) -> Iterator[list[Array]]:
        """Aligned arrays of these dtypes and lengths. If there is no room, the block is skipped."""
        total = self.bytes_for(wanted, lanes)
        is_large = total > _STACK_BYTES
        address = self.cell(self.address(self.stack(U8, _STACK_BYTES)))
        with self.when(is_large):
            address.set(self.address(self.allocated(total)))
        block = self.array_at(address.value, U8)
        with self.when(~self.is_null(block)):
            yield self.arrays_in(block, wanted, lanes)
            with self.when(is_large):
                self.free(block)

    def _starts(self, wanted: Wanted, lanes: int) -> list[Number]:
        starts = [self.number(0)]
        for dtype, count in wanted:
            length = self.number(count) * (dtype.itemsize * lanes)
            starts.append(starts[-1] + ((length + (ALIGNMENT - 1)) & -ALIGNMENT))
        return starts

    def bytes_for(self, wanted: Wanted, lanes: int = 1) -> Number:
        return self._starts(wanted, lanes)[-1] + ALIGNMENT

    def arrays_in(self, block: Array, wanted: Wanted, lanes: int = 1) -> list[Array]:
        first = self.aligned(block)
        pairs = zip(wanted, self._starts(wanted, lanes), strict=False)
        return [(first + start).view(dtype, lanes) for (dtype, _), start in pairs]

    def aligned(self, block: Array) -> Array:
        return block + (-self.address(block) & (ALIGNMENT - 1))

    def address(self, array: Array) -> Number:
        return Number(self.b.convert("ptrtoint", array.pointer, I64))

    def array_at(self, address: Number, dtype: DType) -> Array:
        return Array(self.b.convert("inttoptr", address.value, PTR), dtype)

    # Threads.

    @property
    def threads(self) -> Number:
        count: Number = self.word(Context.THREADS)[0]
        return count

    def is_stopped(self) -> Number:
        """Whether Ctrl-C has ended the call, whose results nothing will then read."""
        return ~self.watched(self.array_at(self.word(Context.STOP)[0], I64)).equals(0)

    def watched(self, word: Array) -> Number:
        """A word that another thread may write."""
        return Number(self.b.ordered(f"load atomic i64, {word.pointer} acquire, align 8", I64))

    def atomic(self, operation: str, word: Array, operand: Integer) -> Number:
        """What the word was before LLVM's `atomicrmw` of that name."""
        text = f"atomicrmw {operation} {word.pointer}, {self.number(operand).value} acq_rel"
        return Number(self.b.ordered(text, I64))

    def pause(self) -> None:
        self.b.call("sched_yield", I32)

    def in_parallel(
        self, threads: Number, body: Callable[..., None], tasks: Number, *arguments: Any
    ) -> None:
        """Calls `body(k, first, last, *arguments)` for ranges that make up the tasks."""
        b = self.b
        useful = threads.min(tasks)
        with self.when(useful.equals(1)):
            body(self, self.number(0), tasks, *arguments)
        with self.when(useful > 1):
            values = _values_in(arguments)
            table = b.alloca(f"[{len(values)} x i64]")
            for place, value in enumerate(values):
                b.do(f"store {value}, {b.offset(table, I64, place)}")
            kernel = b.named(_for_pool(self.unit, body, arguments))
            fields = (Context.PARALLEL, Context.POOL)
            parallel, pool = (memory.read_pointer(self.context, field) for field in fields)
            given = pool, kernel, self.context, table, tasks.value, useful.value
            b.do(f"call void {parallel.text}({', '.join(map(str, given))})")

    def threads_for(self, count: Number) -> tuple[Number, Number]:
        """How many share the items of a batch, and how many each item gets: all, if it has few."""
        are_few = count < self.threads
        return are_few.select(1, self.threads), are_few.select(self.threads, 1)

    def for_each(self, body: Callable[..., None], count: Number, *arguments: Any) -> None:
        """Calls `body(k, number, threads, *arguments)` for each item of a batch."""
        outer, inner = self.threads_for(count)
        self.in_parallel(outer, _items, count, body, inner, arguments)

    def read_words(self, table: Value, model: Any) -> Any:
        """`model`, with the words of a table in place of its values."""
        places = iter(range(len(_values_in(model))))

        def read(value: Value) -> Value:
            address = self.b.offset(table, I64, next(places))
            return self.b.ordered(f"load {value.type}, {address}", value.dtype)

        return _mapped(read, model)


_is_record: Callable[[type], bool] = functools.cache(attrs.has)


def _mapped(change: Callable[[Value], Any], x: Any) -> Any:
    if isinstance(x, Value):
        return change(x)
    if isinstance(x, tuple | list):
        return tuple(_mapped(change, item) for item in x)
    if _is_record(type(x)):
        return type(x)(*_mapped(change, attrs.astuple(x, recurse=False)))
    return x


def _values_in(x: Any) -> list[Value]:
    if isinstance(x, Value):
        return [x]
    if _is_record(type(x)):
        x = attrs.astuple(x, recurse=False)
    items = x if isinstance(x, tuple | list) else ()
    return [value for item in items for value in _values_in(item)]


def _form_of(x: Any) -> Any:
    """All but its values."""
    if isinstance(x, Value):
        return x.dtype, x.lanes
    if isinstance(x, tuple | list):
        return tuple(map(_form_of, x))
    if _is_record(type(x)):
        return type(x), _form_of(attrs.astuple(x, recurse=False))
    return type(x), x


def _new_name(unit: Unit, key: Hashable, body: Callable[..., Any]) -> str:
    name = f"@{codegen.ROUTINE}{body.__name__.strip('_')}.{len(unit.functions)}"
    return unit.functions.setdefault(key, name)


def _for_pool(unit: Unit, body: Callable[..., None], arguments: Sequence[Any]) -> str:
    """The name of a function that the pool can run, with the arguments in its table."""
    key = _for_pool, body, _form_of(arguments)
    if key not in unit.functions:
        k = Code(unit)
        k.mark_cold()
        table = k.b.named("%table")
        share = [k.b.named(name, I64) for name in ("%first", "%last", "%worker")]
        name = _new_name(unit, key, body)
        body(k, *map(Number, share[:2]), *k.read_words(table, arguments))
        k.define(name, [k.context, table, *share])
    return unit.functions[key]


def function(body: Callable[Concatenate[Code, _P], _R]) -> Callable[Concatenate[Code, _P], _R]:
    """Makes a call of it a call in the code. It gives a `Number` or None; if it recurses, None."""

    def written(unit: Unit, arguments: Sequence[Any]) -> str:
        key = body, _form_of(arguments)
        if key not in unit.functions:
            name = _new_name(unit, key, body)
            k = Code(unit)
            parameters = [k.context]

            def parameter(value: Value) -> Value:
                named = k.b.named(f"%given{len(parameters)}", value.dtype)
                parameters.append(attrs.evolve(named, lanes=value.lanes))
                return parameters[-1]

            result: Any = cast(Any, body)(k, *_mapped(parameter, arguments))
            unit.results[name] = result
            k.define(name, parameters, result)
        return unit.functions[key]

    @functools.wraps(body)
    def call(k: Code, /, *arguments: Any) -> Any:
        name = written(k.unit, arguments)
        listed = ", ".join(map(str, [k.context, *_values_in(arguments)]))
        result = k.unit.results.get(name)
        if result is None:
            return k.b.do(f"call void {name}({listed})")
        text = f"call {result.value.type} {name}({listed})"
        return Number(k.b.ordered(text, result.dtype, result.lanes))

    return cast(Any, call)  # type: ignore[no-any-return]


@function
def _items(k: Code, first: Number, last: Number, body: Any, threads: Number, given: Any) -> None:
    for number in k.stoppable(first, last):
        body(k, number, threads, *given)
