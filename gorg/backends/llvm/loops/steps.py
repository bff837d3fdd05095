"""Writing launches in order, as `main` and the function of each loop nest do.

Such a function takes the frame first, and gives a status as `main` does.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

from gorg.backends.llvm import heap, launching, memory, routines
from gorg.backends.llvm.assembly import Assembly, Fallible, calls_python, threads_for, word
from gorg.backends.llvm.builder import PTR, Int, Odds, Value
from gorg.backends.llvm.frame import Field
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.routines.code import Context
from gorg.ir import independence
from gorg.ir.expr import Buffer, Turn
from gorg.ir.kernels import Kernel, Launch, Swap
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Allocate, Bind, Require, is_dynamic
from gorg.ir.stages import ALL_IN_BOUNDS, CFunction, Check, HostCall, Routine
from gorg.types.dtypes import BOOL, I64

_P = TypeVar("_P", bound=Point)


class Steps:
    """With every buffer in its place, and a call for every kernel."""

    has_own_frame = False
    """Whether the function may be given a worker's copy of the frame."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly
        self.layout = assembly.layout
        self.b = assembly.builder()
        self.frame = self.b.named("%frame")

    def run_all(self, launches: Sequence[Launch], point: Point) -> None:
        for launch in launches:
            with self.assembly.around(launch, self.b):
                self._run(launch, self.with_data_sizes(point, [launch]))

    def with_data_sizes(self, point: _P, launches: Sequence[Launch]) -> _P:
        """With those that these launches mention, as they are now."""
        places = self.layout.data_sizes
        if not places:
            return point
        needed = {atom for launch in launches for atom in independence.sizes_of(launch)}
        return point.at({x: memory.read(self.frame, places[x]) for x in places if x in needed})

    def _run(self, launch: Launch, point: Point) -> None:
        b = self.b
        match launch:
            case Kernel():
                self.run_kernel(launch, point)
            case Loop():
                self.run_loop(launch, point)
            case Branch():
                chosen = memory.read(self.pointer(launch.selector))
                for number, arm in enumerate(launch.blocks):
                    # Beside a call of Python a wrong guess costs nothing, and the registers that
                    # the call needs saved are then saved in its arm alone.
                    odds = Odds.RARE if any(map(calls_python, arm.steps)) else Odds.UNKNOWN
                    with b.when(chosen.equals(number), odds=odds):
                        self.run_all(arm.steps, point)
            case Check():
                culprit = memory.read(self.pointer(launch.culprit))
                with b.when(culprit.differs(ALL_IN_BOUNDS), odds=Odds.RARE):
                    self.fail(launch, culprit, point.index(launch.size))
            case Require():
                with b.when(is_unmet(launch, point), odds=Odds.RARE):
                    self.fail(launch, point.index(launch.index), point.index(launch.size))
            case Bind():
                value = b.maximum(memory.read(self.pointer(launch.source)), 0)
                memory.write(self.frame, self.layout.data_sizes[launch.size], value)
            case Swap():
                self.swap(launch.first, launch.second)
            case Allocate() if launch.buffer in self.layout.entries:
                self._allocate(launch, point)
            case Allocate() if launch.buffer in self.assembly.program.interface.arrays:
                with self.calling(point, [], []):
                    self.call(word(self.frame, Field.HOST, PTR), self.assembly.number(launch))
            case Routine():
                self.run_routine(launch, point)
            case HostCall(native=CFunction(name)):
                self._call_c(launch, name)
            case HostCall():
                with self.calling(point, launch.reads, launch.writes):
                    self.call(word(self.frame, Field.HOST, PTR), self.assembly.number(launch))

    def _call_c(self, launch: HostCall, name: str) -> None:
        self.assembly.number(launch)  # That is how the loader finds the function.
        arguments = [memory.read(self.pointer(x.buffer)) for x in launch.inputs if not x.shape]
        result = launch.outputs[-1].buffer
        memory.write(self.pointer(result), 0, self.b.call(name, result.dtype, *arguments))

    def run_routine(self, launch: Routine, point: Point) -> None:
        """As a kernel of one task, whose table has all that it needs. It uses the pool itself."""
        b = self.b
        assembly = self.assembly
        work = routines.work(launch)
        assembly.work.add(work)
        cost = routines.cost(launch)
        assembly.costs.add(cost)
        root = word(self.frame, Field.ROOT, PTR) if self.has_own_frame else self.frame
        context = {
            Context.STATUS: 0,
            Context.THREADS: threads_for(point, work),
            Context.STOP: b.offset(root, I64, Field.STOP),
            Context.PARALLEL: word(self.frame, Field.PARALLEL, PTR),
            Context.POOL: word(self.frame, Field.POOL, PTR),
        }
        words = [*map(context.__getitem__, Context), *routines.words(launch, point, self.pointer)]
        table = b.alloca(f"[{len(words)} x i64]")
        for place, value in enumerate(words):
            b.do(f"store {b.integer(value)}, {b.offset(table, I64, place)}")
        assembly.definitions[launching.TEXT] = None
        entry = routines.entry(launch, point, assembly.target)
        self.call(b.named("@launch"), entry, table, 1, 1, point.index(cost))
        status = memory.read(table, Context.STATUS)
        with b.when(status.differs(0), odds=Odds.RARE):
            self.fail(launch, status, 0)

    def run_loop(self, loop: Loop[Launch], point: Point) -> None:
        raise NotImplementedError

    def run_kernel(self, kernel: Kernel, point: Point) -> None:
        b = self.b
        assembly = self.assembly
        schedule = assembly.schedule(kernel)
        callee = assembly.callee(kernel, has_own_frame=self.has_own_frame)
        table = b.named(callee.table)
        threads = threads_for(point, assembly.duration_of(kernel))
        tasks = b.integer(schedule.tasks(point, threads))
        with self.calling(point, kernel.reads, kernel.writes):
            if isinstance(threads, int):
                b.do(f"call void {callee.function}({self.frame}, {table}, i64 0, {tasks}, i64 0)")
                return
            assembly.definitions[launching.TEXT] = None
            # With a cost of 0, the launch makes no way for signals.
            cost = point.index(schedule.work)
            if kernel in assembly.exposed:
                cost *= word(self.frame, Field.HAS_SHADOWS)
            self.call(b.named("@launch"), b.named(callee.function), table, tasks, threads, cost)

    @contextlib.contextmanager
    def calling(
        self, point: Point, reads: Sequence[Buffer], writes: Sequence[Buffer]
    ) -> Iterator[None]:
        """Around a call of code that finds the turns in the frame, and buffers in their places."""
        for atom, value in point.bound.items():
            if isinstance(atom, Turn):
                memory.write(self.frame, self.layout.place_of(atom), value)
        yield

    @contextlib.contextmanager
    def noting(self, kernel: Kernel) -> Iterator[None]:
        """What the block writes is the source of a kernel that is inline."""
        start = len(self.b.lines)
        yield
        source = "\n".join(["; within its loop", *self.b.lines[start:]])
        self.assembly.sources.setdefault(kernel, source)

    def call(self, function: Value, *arguments: Int) -> None:
        """It takes the frame first, and gives a status, which is passed on unless it is 0."""
        b = self.b
        listed = ", ".join(str(b.integer(x)) for x in (self.frame, *arguments))
        status = b.ordered(f"call i64 {function.text}({listed})", I64)
        with b.when(status.differs(0), odds=Odds.RARE):
            b.leave(status)

    def fail(self, launch: Fallible, culprit: Int, size: Int) -> None:
        memory.write(self.frame, Field.CULPRIT, culprit)
        memory.write(self.frame, Field.SIZE, size)
        self.b.leave(self.assembly.number(launch) + 1)

    def pointer(self, buffer: Buffer) -> Value:
        """Where the function's own code finds the buffer."""
        return self.place(buffer)

    def place(self, buffer: Buffer) -> Value:
        place = self.layout.places[buffer]
        if is_dynamic(buffer) or buffer in self.assembly.swapped:
            return memory.read_pointer(self.frame, place)
        return word(self.frame, place, PTR)

    def swap(self, first: Buffer, second: Buffer) -> None:
        one = self.place(first)
        other = self.place(second)
        memory.write_pointer(self.frame, self.layout.places[first], other)
        memory.write_pointer(self.frame, self.layout.places[second], one)
        if is_dynamic(first):
            heap.exchange(self.entry(first), self.entry(second))

    def entry(self, buffer: Buffer) -> Value:
        return heap.entry(word(self.frame, Field.HEAP, PTR), self.layout.entries[buffer])

    def _allocate(self, launch: Allocate, point: Point) -> None:
        b = self.b
        self.assembly.definitions[heap.GROW] = None
        entry = self.entry(launch.buffer)
        count = heap.byte_count(point, launch.buffer)
        with b.when(b.compare("uge", count, memory.read(entry, heap.CAPACITY)), odds=Odds.RARE):
            has_grown = b.ordered(f"call i1 @grow({entry}, {count})", BOOL)
            with b.when(has_grown.equals(b.constant(False, BOOL)), odds=Odds.RARE):
                self.fail(launch, count, 0)
        address = memory.read_pointer(entry, heap.ADDRESS)
        memory.write_pointer(self.frame, self.layout.places[launch.buffer], address)


def is_unmet(condition: Require, point: Point) -> Value:
    return point.b.compare(
        "ne" if condition.is_equation else "slt", point.index(condition.margin), 0
    )
