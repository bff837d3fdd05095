"""A program as an object file that C can call, with no Python and no threads.

Its two entry points work out the frame from the sizes, as `NativeProgram` does in Python. The
caller's workspace holds the frame, the entries of `heap.py`, the scratch memory and the slots.
What those entries hold is freed before a call returns. A result whose shape comes from data is
*handed over*: it is made by `malloc`, and becomes the caller's if the call succeeds.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.backends.contract import SIZE_LIMIT
from gorg.backends.llvm import codegen, heap, memory, module
from gorg.backends.llvm.assembly import Fallible
from gorg.backends.llvm.builder import PTR, Builder, Int, Value
from gorg.backends.llvm.frame import Field
from gorg.backends.llvm.module import Module
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.backends.storage import ALIGNMENT
from gorg.errors import BadValueError, LinAlgError, NumericsError, SizeError, ZeroDivisorError
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Program, byte_count
from gorg.ir.sizing import Allocate, Require, is_dynamic
from gorg.ir.stages import Check, Tensor
from gorg.types.constraints import Comparison
from gorg.types.dtypes import BOOL, I32, I64, U8, DType
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size


class Status(enum.IntEnum):
    OK = 0
    BAD_SIZES = 1
    BAD_WORKSPACE = 2
    BAD_POINTER = 3
    OUT_OF_BOUNDS = 4
    NOT_FINITE = 5
    BAD_MATRIX = 6
    BAD_VALUE = 7
    NO_MEMORY = 8
    SIZE_MISMATCH = 9


_STATUSES: dict[type, Status] = {
    NumericsError: Status.NOT_FINITE,
    LinAlgError: Status.BAD_MATRIX,
    BadValueError: Status.BAD_VALUE,
    ZeroDivisorError: Status.BAD_VALUE,
    SizeError: Status.SIZE_MISMATCH,
}
_NEVER_STOP = "define internal i64 @never_stop(ptr %frame) nounwind {\n  ret i64 0\n}"


def emit_object(
    name: str,
    program: Program,
    conditions: Sequence[Comparison],
    variables: Sequence[np.ndarray],
    handed: Sequence[bool],
    target: Target,
) -> bytes:
    """It defines `{name}_workspace_size` and `{name}_run`. The program has no host call.

    `handed` says which results are handed over. Those that are dynamic must be.
    """
    generated = module.generate(program, target, linkage="internal")
    fixed = [*variables, *program.interface.constants.values()]
    declarations: dict[str, None] = {}
    query, run = (_Entry(generated, conditions, handed, declarations) for _ in range(2))
    parts = [
        generated.text,
        _NEVER_STOP,
        _make_result(generated, declarations),
        *(_data(f"@data{number}", array) for number, array in enumerate(fixed)),
        query.workspace_size(f"{name}_workspace_size"),
        run.run(f"{name}_run"),
        *(line for line in declarations if line not in generated.text),
    ]
    # Not through the disk cache, which is no place for weights.
    return codegen.generate("\n\n".join(parts), target)


def _data(name: str, array: np.ndarray) -> str:
    """Never empty, so that it has a valid address."""
    data = array.tobytes() or bytes(ALIGNMENT)
    escaped = "\\" + data.hex("\\")
    return f'{name} = internal constant [{len(data)} x i8] c"{escaped}", align {ALIGNMENT}'


def _make_result(generated: Module, declarations: dict[str, None]) -> str:
    """For `Field.HOST`, which `main` calls when it knows the size of a result."""
    b = Builder(declarations)
    frame = b.named("%frame")
    number = b.named("%launch", I64)
    for own, launch in enumerate(generated.fallible):
        if isinstance(launch, Allocate) and launch.buffer in generated.interface.arrays:
            with b.when(number.equals(own)):
                address = _allocated(_now(generated, frame), launch.buffer)
                memory.write_pointer(frame, generated.layout.places[launch.buffer], address)
                b.return_if(address.equals(b.null), own + 1)
    b.do("ret i64 0")
    return f"define internal i64 @make_result({frame}, {number}) nounwind {{\n{b.body()}\n}}"


def _now(generated: Module, frame: Value) -> Point:
    """With the sizes that the frame has at this moment."""
    places = generated.layout.symbols | generated.layout.data_sizes
    return Point(frame.builder, {}, {x: memory.read(frame, place) for x, place in places.items()})


def _allocated(point: Point, buffer: Buffer) -> Value:
    """It is null only if there is no room, even for no elements."""
    b = point.b
    count = heap.byte_count(point, buffer)
    return b.call("malloc", PTR, count + ALIGNMENT)


def _status_of(launch: Fallible) -> Status:
    if isinstance(launch, Check | Require):
        return _STATUSES.get(launch.error, Status.OUT_OF_BOUNDS)
    return Status.NO_MEMORY


class _CheckedBuilder(Builder):
    """For straight code. It notes each sum, product and constant that may be out of range."""

    def __init__(self, declarations: dict[str, None]) -> None:
        super().__init__(declarations)
        self.faults: list[Value] = []

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Value:
        if abs(value) >= 2**63:
            self.faults.append(super().constant(True, BOOL))
        return super().constant(value, dtype, lanes)

    def binary(self, instruction: str, left: Int, right: Int, dtype: DType | None = None) -> Value:
        if instruction in ("add", "sub", "mul"):
            name = f"llvm.s{instruction}.with.overflow.i64"
            pair = "{i64, i1}"
            both = self.pure(self.call_text(name, pair, left, right), PTR, 1)
            self.faults.append(self.pure(f"extractvalue {pair} {both.text}, 1", BOOL, 1))
        return super().binary(instruction, left, right, dtype)


@attrs.frozen
class _Handed:
    """A result that is handed over, and where the caller wants its address and its shape."""

    tensor: Tensor
    array: Value
    shape: Value


class _Entry:
    """Writes one entry point. Each starts by checking the sizes and dividing up the workspace."""

    def __init__(
        self,
        generated: Module,
        conditions: Sequence[Comparison],
        handed: Sequence[bool],
        declarations: dict[str, None],
    ) -> None:
        self.b = b = _CheckedBuilder(declarations)
        self.module = generated
        interface = generated.interface
        self.handed = [*[False] * len(interface.inputs), *handed]
        """For each input and each result."""
        self.tensors = (*interface.inputs, *interface.outputs)
        self.sizes = {x: b.named(f"%size{k}", I64) for k, x in enumerate(interface.symbols)}
        self.point = point = Point(b, {}, self.sizes)

        def known(some: Iterable[Size]) -> list[Int]:
            """Those that are known on entry, and 0 for the rest."""
            return [0 if is_local(size) else point.index(size) for size in some]

        self.array_bytes = known(map(byte_count, interface.arrays))
        scratch = [point.index(size) for size in sorted(generated.scratch_bytes, key=str)]
        slots = [known(map(byte_count, slot)) for slot in generated.slots]
        self.starts: list[Int] = []
        """Of the frame, the scratch memory, and each slot."""
        self.total: Int = 0
        entries = heap.ENTRY_BYTES * len(generated.layout.entries)
        frame: list[Int] = [8 * generated.layout.length + entries]
        for uses in (frame, scratch, *slots):
            self.starts.append(self.total)
            most = functools.reduce(b.maximum, [0, *uses])
            self.total += (most // ALIGNMENT + 1) * ALIGNMENT

        axes = known(size for tensor in self.tensors for size in tensor.shape)
        for count in (*self.sizes.values(), *axes, *self.array_bytes, self.total):
            b.faults.append(b.compare("uge", count, SIZE_LIMIT))
        # A fused kernel may count more points than any buffer holds.
        for work in sorted(generated.work, key=str):
            if not is_local(work):
                b.integer(point.index(work))
        for condition in conditions:
            sides = point.index(condition.left), point.index(condition.right)
            b.faults.append(b.compare("ne" if condition.operator == "=" else "slt", *sides))
        self._stop_if(Status.BAD_SIZES, *dict.fromkeys(b.faults))

    def workspace_size(self, name: str) -> str:
        b = self.b
        result = b.named("%bytes")
        self._stop_if(Status.BAD_POINTER, result.equals(b.null))
        memory.write(result, 0, self.total)
        return self._define(name, result)

    def run(self, name: str) -> str:
        b = self.b
        frame = b.named("%workspace")
        given = b.named("%bytes", I64)
        low_bits = b.convert("ptrtoint", frame, I64) & (ALIGNMENT - 1)
        is_small = b.compare("ult", given, self.total)
        is_misaligned = low_bits.differs(0)
        self._stop_if(Status.BAD_WORKSPACE, frame.equals(b.null), is_small, is_misaligned)

        parameters: list[Value] = []
        addresses: list[Value] = []
        needed: list[Value] = []
        results: list[_Handed] = []
        for number, tensor in enumerate(self.tensors):
            array = b.named(f"%array{number}")
            parameters.append(array)
            if self.handed[number]:
                shape = b.named(f"%shape{number}")
                parameters.append(shape)
                needed += [array, shape]
                results.append(_Handed(tensor, array, shape))
                addresses.append(b.null)
            else:
                # A kernel may read ahead of a loop that takes no turn, so an empty array needs an
                # address.
                is_empty = b.compare("eq", self.array_bytes[number], 0)
                addresses.append(b.select(is_empty, frame, array))
                needed.append(addresses[-1])
        self._stop_if(Status.BAD_POINTER, *(address.equals(b.null) for address in needed))

        self._fill(frame, addresses)
        self._make_early(frame, results)
        failed = b.ordered(f"call i64 @gorg_main({frame})", I64)
        for entry in self._entries(frame):
            b.call_void("free", memory.read_pointer(entry, heap.ADDRESS))
        with b.when(failed.differs(0)):
            self._discard(frame, results)
            for number, launch in enumerate(self.module.fallible, 1):
                if _status_of(launch) is not Status.OUT_OF_BOUNDS:
                    self._stop_if(_status_of(launch), failed.equals(number))
            b.leave(b.constant(Status.OUT_OF_BOUNDS, I32))
        for result in results:
            self._hand_over(frame, result)
        return self._define(name, *parameters, frame, given)

    def _fill(self, frame: Value, addresses: Sequence[Value]) -> None:
        b = self.b
        layout = self.module.layout
        _, scratch, *slots = (b.offset(frame, U8, start) for start in self.starts)
        data = [b.named(f"@data{number}") for number in range(layout.length - layout.fixed)]
        words: dict[int, Int] = dict.fromkeys([*Field, *layout.data_sizes.values()], 0)
        words |= {Field.THREADS: 1, Field.SCRATCH: scratch, Field.HEAP: scratch}
        words |= {Field.POLL: b.named("@never_stop"), Field.HOST: b.named("@make_result")}
        words |= {layout.symbols[symbol]: size for symbol, size in self.sizes.items()}
        words |= dict(enumerate([*addresses, *slots, *data], layout.arrays))
        for place, word in words.items():
            b.do(f"store {b.integer(word)}, {b.offset(frame, I64, place)}")
        for entry in self._entries(frame):
            memory.write(entry, heap.ADDRESS, 0)
            memory.write(entry, heap.CAPACITY, 0)

    def _entries(self, frame: Value) -> list[Value]:
        scratch = self.b.offset(frame, U8, self.starts[1])
        return [heap.entry(scratch, number) for number in self.module.layout.entries.values()]

    def _make_early(self, frame: Value, results: Sequence[_Handed]) -> None:
        """Those whose sizes the compiler has worked out, and for which `main` will not ask."""
        b = self.b
        for buffer in (result.tensor.buffer for result in results):
            if not is_dynamic(buffer):
                address = _allocated(self.point, buffer)
                memory.write_pointer(frame, self.module.layout.places[buffer], address)
                with b.when(address.equals(b.null), b.constant(Status.NO_MEMORY, I32)):
                    self._discard(frame, results)

    def _address(self, frame: Value, result: _Handed) -> Value:
        """It is null until the result is made."""
        return memory.read_pointer(frame, self.module.layout.places[result.tensor.buffer])

    def _discard(self, frame: Value, results: Sequence[_Handed]) -> None:
        for result in results:
            self.b.call_void("free", self._address(frame, result))

    def _hand_over(self, frame: Value, result: _Handed) -> None:
        point = _now(self.module, frame)
        memory.write_pointer(result.array, 0, self._address(frame, result))
        for axis, size in enumerate(result.tensor.shape):
            memory.write(result.shape, axis, self.b.maximum(point.index(size), 0))

    def _stop_if(self, status: Status, *faults: Value) -> None:
        b = self.b
        any_fault = functools.reduce(operator.or_, faults, b.constant(0, BOOL))
        b.return_if(any_fault, b.constant(status, I32))

    def _define(self, name: str, *more: Value) -> str:
        self.b.do(f"ret i32 {Status.OK:d}")
        parameters = ", ".join(map(str, [*self.sizes.values(), *more]))
        return f"define i32 @{name}({parameters}) nounwind {{\n{self.b.body()}\n}}"
