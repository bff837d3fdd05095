"""A whole program as one LLVM module: its kernels, and a `main` that launches them in order.

`main` takes a frame, and gives 0, or 1 more than the number of the launch that failed, or -1 if
Python raised an exception. A kernel finds its buffers through a table of places in the frame, so
kernels that differ only in their buffers are compiled once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import attrs

from gorg.backends import effort
from gorg.backends.contract import KernelSource
from gorg.backends.llvm import heap, launching, linker, memory
from gorg.backends.llvm.builder import ATTRIBUTES, PTR, Builder, Int, Value
from gorg.backends.llvm.frame import Field, Layout
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules import SCHEDULES
from gorg.backends.llvm.schedules.basic import Schedule
from gorg.backends.llvm.target import Target
from gorg.backends.storage import ALIGNMENT
from gorg.ir import expr, printing, regions
from gorg.ir.expr import Buffer, Turn
from gorg.ir.kernels import Interface, Kernel, Launch, Program, Swap, byte_count
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Allocate, Bind, Require, is_dynamic
from gorg.ir.stages import ALL_IN_BOUNDS, Check, HostCall
from gorg.types import sizes
from gorg.types.dtypes import BOOL, I32, I64, U8, DType
from gorg.types.sizes import Atom, Size

PARALLEL_WORK = 400_000
"""Below this much `Schedule.work`, a few microseconds, threads cost more than they save."""

# What a turn counts for besides its kernels, so that even an empty loop comes to poll.
_TURN_WORK = 16

_KERNEL = "ptr %frame, ptr %table, i64 %first, i64 %last, i64 %worker"

Fallible: TypeAlias = Check | Require | Allocate | HostCall


@attrs.frozen
class Module:
    text: str
    kernels: tuple[KernelSource, ...]
    """One from the disk cache has neither these nor its text."""
    interface: Interface
    slots: tuple[tuple[Buffer, ...], ...]
    layout: Layout
    scratch_bytes: frozenset[Size]
    """A thread needs the greatest of these."""
    work: frozenset[Size]
    """Of each kernel."""
    costs: frozenset[Size]
    exposed_costs: tuple[Size, ...]
    """The `effort.cost` of each kernel, and of each that runs while variables are being written."""
    fallible: tuple[Fallible, ...]
    """The launches that can fail, by number."""
    code: bytes = b""
    """The object file, once it is compiled."""

    @property
    def calls_python(self) -> bool:
        """Besides to poll."""
        has_host_call = any(isinstance(x, HostCall) for x in self.fallible)
        return has_host_call or any(is_dynamic(x.buffer) for x in self.interface.outputs)

    def compiled(self, target: Target) -> Module:
        return attrs.evolve(self, code=linker.emit_object(self.text, target))


def generate(program: Program, target: Target, linkage: str = "external") -> Module:
    """`linkage` is that of `main`."""
    return Main(program, target).module(linkage)


class Main:
    """Writes `main`, and collects the kernels that it calls."""

    def __init__(self, program: Program, target: Target) -> None:
        self.program = program
        self.layout = Layout.of(program)
        self.target = target
        self.b = Builder({})
        self.exposed = effort.exposed(program)
        self.frame = self.b.named("%frame")
        self.functions: dict[str, str] = {}
        """The name of each distinct kernel, by its body."""
        self.schedules: list[Schedule] = []
        self.sources: list[KernelSource] = []
        self.tables: list[str] = []
        self.scratch: set[Size] = set()
        self.fallible: list[Fallible] = []
        swaps = (x for x in regions.walk(program.launches) if isinstance(x, Swap))
        self.swapped = set(regions.writes(swaps))
        self.may_share = False
        """Whether any kernel may run on several threads."""

    def module(self, linkage: str = "external") -> Module:
        start = self._start(self.b, self.layout.symbols)
        self._launch_all(self.program.launches, start)
        self.b.do("ret i64 0")
        parts = [
            memory.ZEROS_DEFINITION,
            *self.tables,
            *(_define(name, _KERNEL, body) for body, name in self.functions.items()),
            *([heap.GROW] if self.layout.entries else []),
            *([launching.TEXT] if self.may_share else []),
            _define("main", "ptr %frame", self.b.body(), "i64", linkage),
            *self.b.declarations,
        ]
        return Module(
            text="\n\n".join(parts),
            kernels=tuple(self.sources),
            interface=self.program.interface,
            slots=self.program.slots,
            layout=self.layout,
            scratch_bytes=frozenset(self.scratch),
            work=frozenset(schedule.work for schedule in self.schedules),
            costs=frozenset(schedule.cost for schedule in self.schedules),
            exposed_costs=tuple(map(effort.cost, self.exposed)),
            fallible=tuple(self.fallible),
        )

    def _start(self, b: Builder, atoms: Iterable[Atom]) -> Point:
        """A point that knows these named sizes and turns, from the frame."""
        frame = b.named("%frame")
        return Point(b, {}, {atom: _word(frame, self.layout.place_of(atom)) for atom in atoms})

    def _launch_all(self, launches: Sequence[Launch], point: Point) -> None:
        for launch in launches:
            self.launch(launch, point)

    def launch(self, launch: Launch, point: Point) -> None:
        b = self.b
        places = self.layout.data_sizes
        needed = _needed(launch) if places else set()
        point = point.at({x: memory.read(self.frame, places[x]) for x in places if x in needed})
        match launch:
            case Kernel():
                work = self._kernel(launch, point)
                if any(isinstance(atom, Turn) for atom in point.bound):
                    self._spend(b.maximum(point.index(work), 0))
            case Loop():
                self._loop(launch, point)
            case Branch():
                chosen = memory.read(self._pointer(launch.selector))
                for number, arm in enumerate(launch.blocks):
                    with b.when(chosen.equals(number)):
                        self._launch_all(arm.steps, point)
            case Check():
                culprit = memory.read(self._pointer(launch.culprit))
                self._fail(
                    launch, culprit.differs(ALL_IN_BOUNDS), culprit, point.index(launch.size)
                )
            case Require():
                is_bad = b.compare(
                    "ne" if launch.is_equation else "slt", point.index(launch.margin), 0
                )
                self._fail(launch, is_bad, point.index(launch.index), point.index(launch.size))
            case Bind():
                value = memory.read(self._pointer(launch.source))
                memory.write(self.frame, places[launch.size], b.maximum(value, 0))
            case Swap():
                first, second = (self.layout.places[x] for x in launch.reads)
                one = memory.read(self.frame, first)
                memory.write(self.frame, first, memory.read(self.frame, second))
                memory.write(self.frame, second, one)
                if is_dynamic(launch.first):
                    heap.exchange(self._entry(launch.first), self._entry(launch.second))
            case Allocate() if launch.buffer in self.layout.entries:
                entry = self._entry(launch.buffer)
                count = heap.byte_count(point, launch.buffer)
                with b.when(b.compare("uge", count, memory.read(entry, heap.CAPACITY))):
                    grew = b.ordered(f"call i1 @grow({entry}, {count})", BOOL)
                    self._fail(launch, grew.equals(b.constant(False, BOOL)), count, 0)
                address = memory.read(entry, heap.ADDRESS)
                memory.write(self.frame, self.layout.places[launch.buffer], address)
            case Allocate() if launch.buffer not in self.program.interface.arrays:
                pass  # Nothing uses it.
            case HostCall() | Allocate():
                self._call(_word(self.frame, Field.HOST, PTR), len(self.fallible))
                self.fallible.append(launch)

    def _fail(self, launch: Fallible, is_bad: Value, culprit: Int, size: Int) -> None:
        self.fallible.append(launch)
        with self.b.when(is_bad, then_return=len(self.fallible)):
            memory.write(self.frame, Field.CULPRIT, culprit)
            memory.write(self.frame, Field.SIZE, size)

    def _entry(self, buffer: Buffer) -> Value:
        return heap.entry(_word(self.frame, Field.HEAP, PTR), self.layout.entries[buffer])

    def _spend(self, work: Int) -> Value:
        total = memory.read(self.frame, Field.SPENT) + work
        memory.write(self.frame, Field.SPENT, total)
        return total

    def _call(self, function: Value, *arguments: Int) -> None:
        """It takes the frame first, and gives 0 unless Python has raised an exception."""
        b = self.b
        listed = ", ".join(str(b.integer(x)) for x in (self.frame, *arguments))
        status = b.ordered(f"call i64 {function.text}({listed})", I64)
        b.return_if(status.differs(0), -1)

    def _pointer(self, buffer: Buffer) -> Value:
        place = self.layout.places[buffer]
        if is_dynamic(buffer) or buffer in self.swapped:
            return self.b.ordered(f"load ptr, {self.b.offset(self.frame, I64, place)}")
        return _word(self.frame, place, PTR)

    def _loop(self, loop: Loop[Launch], point: Point) -> None:
        b = self.b
        turn = loop.turn
        count = 2**63 - 1 if turn.count is None else point.index(turn.count)
        spent = b.offset(self.frame, I64, Field.SPENT)
        flag = None if loop.going is None else self._pointer(loop.going)
        for number in b.loop(0, count, flag=flag):
            memory.write(self.frame, self.layout.place_of(turn), number)
            self._launch_all(loop.body.steps, point.at({turn: number}))
            total = self._spend(_TURN_WORK)
            with b.when(b.compare("ugt", total, launching.POLL_COST)):
                memory.write(spent, 0, 0)
                self._call(_word(self.frame, Field.POLL, PTR))

    def _kernel(self, kernel: Kernel, point: Point) -> Size:
        """Writes the kernel and its launch, and gives its work."""
        schedule = SCHEDULES[kernel.kind](kernel, self.target)
        self.schedules.append(schedule)
        own_name = printing.kernel_name(kernel, len(self.sources))
        turns = [atom for atom in point.bound if isinstance(atom, Turn)]
        if kernel.is_scalar and turns:  # A call would cost about as much as the kernel.
            pointers = {buffer: self._pointer(buffer.whole) for buffer in schedule.kernel.buffers}
            here = attrs.evolve(point, pointers=pointers, changing=frozenset(pointers), floor=None)
            start = len(self.b.lines)
            here.store(schedule.nest)
            source = "\n".join(["; within @gorg_main", *self.b.lines[start:]])
        else:
            own = Builder(self.b.declarations, self.target)
            needed = _names(schedule.kernel)
            atoms = [atom for atom in point.bound if atom in needed]
            self.scratch.add(_write_kernel(self._start(own, atoms), schedule))
            body = own.body()
            name = self.functions.setdefault(body, own_name)
            source = "\n\n".join([_define(name, _KERNEL, body), *own.helpers])
            self._call_kernel(name, schedule, point, is_exposed=kernel in self.exposed)
        self.sources.append(KernelSource(own_name, source))
        return schedule.work

    def _call_kernel(self, name: str, schedule: Schedule, point: Point, is_exposed: bool) -> None:
        b = self.b
        table = b.named(f"@table{len(self.tables)}")
        entries = [f"i32 {self.layout.places[x.whole]}" for x in schedule.kernel.buffers]
        self.tables.append(
            f"{table.text} = internal constant [{len(entries)} x i32] [{', '.join(entries)}]"
        )
        threads = _threads(point, schedule.work)
        tasks = b.integer(schedule.tasks(point, threads))
        if isinstance(threads, int):
            b.do(f"call void @gorg_{name}({self.frame}, {table}, i64 0, {tasks}, i64 0)")
            return
        self.may_share = True
        # With a cost of 0, the launch makes no way for signals.
        cost = point.index(schedule.cost)
        if is_exposed:
            cost *= _word(self.frame, Field.HAS_SHADOWS)
        self._call(b.named("@launch"), b.named(f"@gorg_{name}"), table, tasks, threads, cost)


def _define(
    name: str, parameters: str, body: str, result: str = "void", linkage: str = "internal"
) -> str:
    return f"define {linkage} {result} @gorg_{name}({parameters}) {ATTRIBUTES} {{\n{body}\n}}"


def _word(frame: Value, place: Int, dtype: DType = I64) -> Value:
    """A word of the frame, as an integer or a pointer. It may be read at any time."""
    b = frame.builder
    address = b.offset(frame, I64, place)
    if dtype is PTR:
        return b.pure(f"load ptr, {address}", PTR, 1, address)
    return memory.load(b, address, I64, 1)


def _needed(launch: Launch) -> set[Atom]:
    """The sizes that it mentions, besides those of the launches inside it."""
    found: Sequence[Size] = ()
    match launch:
        case Kernel():
            return _names(launch)
        case Loop() if launch.turn.count is not None:
            found = [launch.turn.count]
        case Check():
            found = [launch.size]
        case Require():
            found = [launch.margin, launch.index, launch.size]
        case Allocate():
            found = launch.buffer.shape
    return {leaf for size in found for leaf in sizes.leaves(size)}


def _names(kernel: Kernel) -> set[Atom]:
    """The named sizes that it needs, of a program's perhaps hundreds."""
    found = [size for buffer in kernel.scratch for size in buffer.shape]
    for nest in kernel.nests:
        found += [axis.extent for axis in (*kernel.rows, *nest.axes, *nest.reduced)]
        found += expr.indices(nest.expressions)
    return {leaf for size in found for leaf in sizes.leaves(size)}


def _threads(point: Point, work: Size) -> Int:
    if isinstance(work, int) and work < PARALLEL_WORK:
        return 1
    b = point.b
    is_large = b.compare("sge", point.index(work), PARALLEL_WORK)
    return b.select(is_large, _word(b.named("%frame"), Field.THREADS), 1)


def _write_kernel(point: Point, schedule: Schedule) -> Size:
    """Writes a function that runs a range of tasks, and gives the private memory that it needs."""
    b = point.b
    kernel = schedule.kernel
    frame = b.named("%frame")
    pointers: dict[Buffer, Value] = {}
    for position, buffer in enumerate(kernel.buffers):
        place = memory.load(b, b.offset(b.named("%table"), I32, position), I32, 1)
        pointers[buffer] = _word(frame, b.convert("zext", place, I64), PTR)
    own = b.named("%worker", I64) * _word(frame, Field.SCRATCH_STRIDE)
    scratch = b.offset(_word(frame, Field.SCRATCH, PTR), U8, own)
    used: Size = schedule.scratch_bytes
    for buffer in kernel.scratch:
        pointers[buffer] = b.offset(scratch, U8, point.index(used))
        used = used + sizes.ceil_divide(byte_count(buffer), ALIGNMENT) * ALIGNMENT
    is_brief = isinstance(schedule.cost, int) and schedule.cost < effort.LONG
    stop = None if is_brief else b.offset(frame, I64, Field.STOP)
    changing = frozenset([*kernel.writes, *kernel.scratch])
    point = attrs.evolve(point, pointers=pointers, changing=changing, stop=stop)
    for task in b.loop(b.named("%first", I64), b.named("%last", I64)):
        point.check_stop()
        schedule.emit(point, task, _threads(point, schedule.work), scratch)
    b.do("ret void")
    return used
