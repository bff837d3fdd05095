"""A program as an object file that C can call, with no Python and no threads.

Its two entry points work out the frame from the sizes, as `NativeProgram` does in Python. The
caller's workspace holds the frame, the scratch memory, and then the slots.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gorg.backends.contract import SIZE_LIMIT
from gorg.backends.llvm import linker, memory, module
from gorg.backends.llvm.builder import PTR, Builder, Int, Value
from gorg.backends.llvm.frame import Field
from gorg.backends.llvm.module import Module
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.backends.storage import ALIGNMENT
from gorg.errors import BadValueError, LinAlgError, NumericsError, ZeroDivisorError
from gorg.ir.kernels import Program, byte_count
from gorg.ir.stages import Check
from gorg.types.constraints import Comparison
from gorg.types.dtypes import BOOL, I32, I64, U8, DType
from gorg.types.local_sizes import is_local


class Status(enum.IntEnum):
    OK = 0
    BAD_SIZES = 1
    BAD_WORKSPACE = 2
    BAD_POINTER = 3
    OUT_OF_BOUNDS = 4
    NOT_FINITE = 5
    BAD_MATRIX = 6
    BAD_VALUE = 7


_STATUSES: dict[type, Status] = {
    NumericsError: Status.NOT_FINITE,
    LinAlgError: Status.BAD_MATRIX,
    BadValueError: Status.BAD_VALUE,
    ZeroDivisorError: Status.BAD_VALUE,
}
_NEVER_STOP = "define internal i64 @never_stop(ptr %frame) nounwind {\n  ret i64 0\n}"


def emit_object(
    name: str,
    program: Program,
    conditions: Sequence[Comparison],
    variables: Sequence[np.ndarray],
    target: Target,
) -> bytes:
    """It defines `{name}_workspace_size` and `{name}_run`. The program has no host call."""
    generated = module.generate(program, target, linkage="internal")
    fixed = [*variables, *program.interface.constants.values()]
    declarations: dict[str, None] = {}
    query, run = (_Entry(generated, conditions, declarations) for _ in range(2))
    parts = [
        generated.text,
        _NEVER_STOP,
        *(_data(f"@data{number}", array) for number, array in enumerate(fixed)),
        query.workspace_size(f"{name}_workspace_size"),
        run.run(f"{name}_run"),
        *(line for line in declarations if line not in generated.text),
    ]
    # Not through the disk cache, which is no place for weights.
    return linker.generate("\n\n".join(parts), target)


def _data(name: str, array: np.ndarray) -> str:
    """Never empty, so that it has a valid address."""
    data = array.tobytes() or bytes(ALIGNMENT)
    escaped = "\\" + data.hex("\\")
    return f'{name} = internal constant [{len(data)} x i8] c"{escaped}", align {ALIGNMENT}'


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


class _Entry:
    """Writes one entry point. Each starts by checking the sizes and dividing up the workspace."""

    def __init__(
        self, generated: Module, conditions: Sequence[Comparison], declarations: dict[str, None]
    ) -> None:
        self.b = b = _CheckedBuilder(declarations)
        self.module = generated
        interface = generated.interface
        self.sizes = {x: b.named(f"%size{k}", I64) for k, x in enumerate(interface.symbols)}
        point = Point(b, {}, self.sizes)

        self.array_bytes = [point.index(byte_count(buffer)) for buffer in interface.arrays]
        scratch = [point.index(size) for size in sorted(generated.scratch_bytes, key=str)]
        slots = [[point.index(byte_count(buffer)) for buffer in slot] for slot in generated.slots]
        self.starts: list[Int] = []
        """Of the frame, the scratch memory, and each slot."""
        self.total: Int = 0
        frame: list[Int] = [8 * generated.layout.length]
        for uses in (frame, scratch, *slots):
            self.starts.append(self.total)
            most = functools.reduce(b.maximum, [0, *uses])
            self.total += (most // ALIGNMENT + 1) * ALIGNMENT

        tensors = (*interface.inputs, *interface.outputs)
        axes = [point.index(size) for tensor in tensors for size in tensor.shape]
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
        layout = self.module.layout
        frame = b.named("%workspace")
        given = b.named("%bytes", I64)
        arrays = [b.named(f"%array{number}") for number in range(len(self.array_bytes))]
        low_bits = b.convert("ptrtoint", frame, I64) & (ALIGNMENT - 1)
        is_small = b.compare("ult", given, self.total)
        is_misaligned = low_bits.differs(0)
        self._stop_if(Status.BAD_WORKSPACE, frame.equals(b.null), is_small, is_misaligned)

        # A kernel may read ahead of a loop that takes no turn, so an empty array needs an address.
        pairs = zip(arrays, self.array_bytes, strict=True)
        addresses = [b.select(b.compare("eq", count, 0), frame, x) for x, count in pairs]
        self._stop_if(Status.BAD_POINTER, *(address.equals(b.null) for address in addresses))

        _, scratch, *slots = (b.offset(frame, U8, start) for start in self.starts)
        data = [b.named(f"@data{number}") for number in range(layout.length - layout.fixed)]
        words: dict[int, Int] = dict.fromkeys(Field, 0)
        words |= {Field.THREADS: 1, Field.SCRATCH: scratch, Field.POLL: b.named("@never_stop")}
        words |= {layout.symbols[symbol]: size for symbol, size in self.sizes.items()}
        words |= dict(enumerate([*addresses, *slots, *data], layout.arrays))
        for place, word in words.items():
            b.do(f"store {b.integer(word)}, {b.offset(frame, I64, place)}")

        failed = b.ordered(f"call i64 @gorg_main({frame})", I64)
        for number, check in enumerate(self.module.fallible, 1):
            if isinstance(check, Check) and check.error in _STATUSES:
                self._stop_if(_STATUSES[check.error], failed.equals(number))
        self._stop_if(Status.OUT_OF_BOUNDS, failed.differs(0))
        return self._define(name, *arrays, frame, given)

    def _stop_if(self, status: Status, *faults: Value) -> None:
        b = self.b
        any_fault = functools.reduce(operator.or_, faults, b.constant(0, BOOL))
        b.return_if(any_fault, b.constant(status, I32))

    def _define(self, name: str, *more: Value) -> str:
        self.b.do(f"ret i32 {Status.OK:d}")
        parameters = ", ".join(map(str, [*self.sizes.values(), *more]))
        return f"define i32 @{name}({parameters}) nounwind {{\n{self.b.body()}\n}}"
