"""What the functions of one module share: the kernels that they call, and the failures' numbers.

A kernel finds its buffers through a table of places in the frame, so kernels that differ only in
their buffers are compiled once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TypeAlias

import attrs

from gorg.backends import effort
from gorg.backends.llvm import memory, routines
from gorg.backends.llvm.builder import ATTRIBUTES, PTR, Builder, Int, Value
from gorg.backends.llvm.frame import Field, Layout
from gorg.backends.llvm.point import PADDING, Point
from gorg.backends.llvm.schedules import SCHEDULES
from gorg.backends.llvm.schedules.base import Schedule
from gorg.backends.llvm.target import Target
from gorg.ir import independence, printing, regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Program, Swap, byte_count, kernels_in
from gorg.ir.regions import Loop
from gorg.ir.sizing import Allocate, Require
from gorg.ir.stages import Check, HostCall, Opaque, Routine
from gorg.types import sizes
from gorg.types.dtypes import I32, I64, U8, DType
from gorg.types.sizes import Atom, Size

PARALLEL_WORK = 400_000
"""Threads pay from this `Schedule.duration`: 20,000 cycles, or about 4 microseconds. Two Zen 5
cores drew level with one at about 1.5 on some runs, and at about 5 on others."""

# A map in a loop mostly reads what the last turn wrote, and threads would have to hand that over.
# Stencils and min-plus steps just past the threshold took 0.8 to 3 times as long on two.
_STEPPING = 2

TASKS = "ptr %frame, ptr %table, i64 %first, i64 %last, i64 %worker"
"""The parameters of a function that the pool can run."""

Fallible: TypeAlias = Check | Require | Allocate | Opaque


@attrs.frozen
class Callee:
    """A kernel as a function that runs a range of tasks."""

    function: str
    table: str
    scratch_bytes: Size


class Assembly:
    def __init__(self, program: Program, target: Target) -> None:
        self.program = program
        self.target = target
        self.layout = Layout.of(program)
        self.analysis = independence.Analysis(program)
        self.exposed = effort.exposed(program)
        swaps = (x for x in regions.walk(program.launches) if isinstance(x, Swap))
        loops = (x for x in regions.walk(program.launches) if isinstance(x, Loop))
        self._looped = set(kernels_in(loops))
        self.swapped = set(regions.writes(swaps))
        self.names = {x: printing.kernel_name(x, k) for k, x in enumerate(program.kernels)}
        self.declarations: dict[str, None] = {}
        self.definitions: dict[str, None] = {}
        self.sources: dict[Kernel, str] = {}
        self.fallible: dict[Fallible, int] = {}
        self.scratch: set[Size] = set()
        self.work: set[Size] = set()
        self.costs: set[Size] = set()
        """These three become the fields of `Module`."""
        self._schedules: dict[Kernel, Schedule] = {}
        self.callees: dict[Kernel, Callee] = {}
        self._functions: dict[str, str] = {}
        """The name of each distinct kernel, by its body."""

    def builder(self) -> Builder:
        return Builder(self.declarations, self.target)

    def define(
        self,
        name: str,
        parameters: str,
        b: Builder,
        result: str = "void",
        linkage: str = "internal",
    ) -> None:
        self.definitions[_definition(name, parameters, b.body(), result, linkage)] = None

    def start(self, b: Builder, atoms: Iterable[Atom]) -> Point:
        """A point that has these sizes as the frame does when the function begins."""
        frame = b.named("%frame")
        ordered = sorted(atoms, key=self.layout.place_of)
        return Point(b, {}, {atom: word(frame, self.layout.place_of(atom)) for atom in ordered})

    def number(self, launch: Fallible) -> int:
        return self.fallible.setdefault(launch, len(self.fallible))

    def schedule(self, kernel: Kernel) -> Schedule:
        if kernel not in self._schedules:
            self._schedules[kernel] = SCHEDULES[kernel.kind](kernel, self.target)
        return self._schedules[kernel]

    def work_of(self, launch: Kernel | Routine) -> Size:
        return routines.work(launch) if isinstance(launch, Routine) else self.schedule(launch).work

    def duration_of(self, launch: Kernel | Routine) -> Size:
        """As far as threads could shorten it."""
        if isinstance(launch, Routine):
            return routines.work(launch)
        duration = self.schedule(launch).duration
        is_stepping = launch.kind == "map" and launch in self._looped
        return sizes.floor_divide(duration, _STEPPING) if is_stepping else duration

    def around(self, launch: Launch, b: Builder) -> contextlib.AbstractContextManager[None]:
        """Encloses the code of each launch, for a subclass that measures it."""
        return contextlib.nullcontext()

    def is_measured(self, launch: Launch) -> bool:
        """Whether `around` adds code to it, which then must run on one thread."""
        return False

    def callee(self, kernel: Kernel, *, has_own_frame: bool) -> Callee:
        """`has_own_frame` says that it may be given a worker's copy of the frame."""
        if kernel in self.callees:
            return self.callees[kernel]
        schedule = self.schedule(kernel)
        b = self.builder()
        needed = independence.sizes_of(schedule.kernel)
        point = self.start(b, (atom for atom in needed if self.layout.holds(atom)))
        duration = self.duration_of(kernel)
        scratch_bytes = _write_kernel(point, schedule, duration, has_own_frame)
        body = b.body()
        name = self._functions.setdefault(body, f"@gorg_{self.names[kernel]}")
        definition = _definition(name, TASKS, body)
        table = f"@table{len(self.callees)}"
        entries = [f"i32 {self.layout.places[x.whole]}" for x in schedule.kernel.buffers]
        listed = f"{table} = internal constant [{len(entries)} x i32] [{', '.join(entries)}]"
        self.definitions |= dict.fromkeys([listed, definition])
        self.sources[kernel] = "\n\n".join([definition, *b.helpers])
        self.scratch.add(scratch_bytes)
        self.work.add(duration)
        self.costs.add(schedule.work)
        return self.callees.setdefault(kernel, Callee(name, table, scratch_bytes))


def _definition(
    name: str, parameters: str, body: str, result: str = "void", linkage: str = "internal"
) -> str:
    return f"define {linkage} {result} {name}({parameters}) {ATTRIBUTES} {{\n{body}\n}}"


def calls_python(launch: Launch) -> bool:
    """Itself, and not by a launch inside it."""
    return isinstance(launch, HostCall) and launch.native is None


def word(frame: Value, place: Int, dtype: DType = I64) -> Value:
    """A word of the frame, as an integer or a pointer. It may be read at any time."""
    b = frame.builder
    address = b.offset(frame, I64, place)
    if dtype is PTR:
        return b.pure(f"load ptr, {address}", PTR, 1, address)
    return memory.load(b, address, I64, 1)


def threads_for(point: Point, work: Size) -> Int:
    if isinstance(work, int) and work < PARALLEL_WORK:
        return 1
    b = point.b
    if isinstance(work, int):
        return word(b.named("%frame"), Field.THREADS)
    is_large = b.compare("sge", point.index(work), PARALLEL_WORK)
    return b.select(is_large, word(b.named("%frame"), Field.THREADS), 1)


def padded_bytes(buffer: Buffer) -> Size:
    return sizes.ceil_divide(byte_count(buffer), PADDING) * PADDING


def _write_kernel(point: Point, schedule: Schedule, duration: Size, has_own_frame: bool) -> Size:
    """Writes a function that runs a range of tasks, and gives the private memory that it needs."""
    b = point.b
    kernel = schedule.kernel
    frame = b.named("%frame")
    pointers: dict[Buffer, Value] = {}
    for position, buffer in enumerate(kernel.buffers):
        place = memory.load(b, b.offset(b.named("%table"), I32, position), I32, 1)
        pointers[buffer] = word(frame, b.convert("zext", place, I64), PTR)
    own = b.named("%worker", I64) * word(frame, Field.SCRATCH_STRIDE)
    scratch = b.offset(word(frame, Field.SCRATCH, PTR), U8, own)
    used: Size = schedule.scratch_bytes
    for buffer in kernel.scratch:
        pointers[buffer] = b.offset(scratch, U8, point.index(used))
        used = used + padded_bytes(buffer)
    stop = None
    if not isinstance(schedule.work, int) or schedule.work >= effort.LONG:
        stop = b.offset(word(frame, Field.ROOT, PTR) if has_own_frame else frame, I64, Field.STOP)
    changing = frozenset([*kernel.writes, *kernel.scratch])
    point = attrs.evolve(point, pointers=pointers, changing=changing, stop=stop)
    for task in b.loop(b.named("%first", I64), b.named("%last", I64)):
        point.check_stop()
        schedule.emit(point, task, threads_for(point, duration), scratch)
    b.do("ret void")
    return used
