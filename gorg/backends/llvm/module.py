"""A whole program as one LLVM module: its kernels, and a `main` that launches them in order.

`main` takes a frame, and gives 0, or 1 more than the number of the launch that failed, or -1 if
Python raised an exception. A kernel finds its buffers through a table of places in the frame, so
kernels that differ only in their buffers are compiled once.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

import attrs

from gorg.backends import effort
from gorg.backends.contract import KernelSource
from gorg.backends.llvm import launching, memory
from gorg.backends.llvm.builder import ATTRIBUTES, Builder, Int, Value
from gorg.backends.llvm.contraction import Tiles
from gorg.backends.llvm.frame import Field, Layout
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules import Cumulative, Points, Rows, Scatter, Schedule
from gorg.backends.llvm.target import Target
from gorg.backends.storage import ALIGNMENT
from gorg.ir import expr, loops, maths, printing
from gorg.ir.expr import Buffer, Turn
from gorg.ir.loops import Choice, Kernel, Launch, Nest, Program, Reduction, Repeat, Store
from gorg.ir.stages import ALL_IN_BOUNDS, Check, HostCall
from gorg.types import sizes
from gorg.types.dtypes import I32, I64, U8
from gorg.types.sizes import Atom, Size

PARALLEL_WORK = 400_000
"""Below this much `Schedule.work`, a few microseconds, threads cost more than they save."""

_SCHEDULES = {
    "map": Points,
    "reduce": Points,
    "row": Rows,
    "contraction": Tiles,
    "cumulative": Cumulative,
    "scatter": Scatter,
}
_KERNEL = "ptr %frame, ptr %table, i64 %first, i64 %last, i64 %worker"


@attrs.frozen
class Module:
    text: str
    kernels: tuple[KernelSource, ...]
    layout: Layout
    scratch_bytes: frozenset[Size]
    """A thread needs the greatest of these."""
    work: frozenset[Size]
    """Of each kernel."""
    costs: frozenset[Size]
    exposed_costs: tuple[Size, ...]
    """The `effort.cost` of each kernel, and of each that runs while variables are being written."""
    fallible: tuple[Check | HostCall, ...]
    """The launches that can fail, by number."""


def generate(
    program: Program,
    target: Target,
    writer: Callable[..., Main] | None = None,
    linkage: str = "external",
) -> Module:
    """`linkage` is that of `main`."""
    main = (writer or Main)(program, target)
    main.launch_all(program.launches, _start(main.b, main.layout, main.layout.symbols), ())
    main.b.do("ret i64 0")
    parts = [
        memory.ZEROS_DEFINITION,
        *main.tables,
        *(_define(name, _KERNEL, body) for body, name in main.functions.items()),
        *([launching.TEXT] if main.may_share else []),
        _define("main", "ptr %frame", main.b.body(), "i64", linkage),
    ]
    text = "\n\n".join([*parts, *main.b.declarations])
    return Module(
        text=text,
        kernels=tuple(main.sources),
        layout=main.layout,
        scratch_bytes=frozenset(main.scratch),
        work=frozenset(main.work),
        costs=frozenset(main.costs),
        exposed_costs=tuple(map(effort.cost, main.exposed)),
        fallible=tuple(main.fallible),
    )


class Main:
    """Writes `main`, and collects the kernels that it calls."""

    def __init__(self, program: Program, target: Target) -> None:
        self.layout, self.target, self.b = Layout.of(program), target, Builder({})
        self.exposed = effort.exposed(program)
        self.frame = self.b.named("%frame")
        self.functions: dict[str, str] = {}
        self.sources: list[KernelSource] = []
        self.tables: list[str] = []
        self.scratch: set[Size] = set()
        self.work: set[Size] = set()
        self.costs: set[Size] = set()
        self.fallible: list[Check | HostCall] = []
        self.may_share = False

    def launch_all(self, launches: Sequence[Launch], point: Point, turns: Sequence[Turn]) -> Size:
        """Gives the most work that they do, besides that of their loops."""
        b, frame = self.b, self.frame
        work: Size = 0
        for launch in launches:
            match launch:
                case Kernel():
                    work = work + self._kernel(launch, point, turns)
                case Repeat():
                    self._repeat(launch, point, turns)
                case Choice(selector, arms):
                    chosen = memory.load(b, self._pointer(selector), I64, 1, floor=None)
                    for number, arm in enumerate(arms):
                        with b.when(b.compare("eq", chosen, number)):
                            work = work + self.launch_all(arm, point, turns)
                case Check():
                    self.fallible.append(launch)
                    culprit = memory.load(b, self._pointer(launch.culprit), I64, 1, floor=None)
                    with b.when(b.compare("ne", culprit, ALL_IN_BOUNDS), len(self.fallible)):
                        memory.store(b, b.offset(frame, I64, int(Field.CULPRIT)), culprit)
                case HostCall():
                    host, number = _word(frame, int(Field.HOST), None), len(self.fallible)
                    self.fallible.append(launch)
                    self._call(f"{host.text}({frame}, i64 {number})")
        return work

    def _call(self, call: str) -> None:
        """Of a function that gives 0 unless Python has raised an exception."""
        b = self.b
        with b.when(b.compare("ne", b.ordered(f"call i64 {call}", I64), 0), then_return=-1):
            pass

    def _pointer(self, buffer: Buffer) -> Value:
        return _word(self.frame, self.layout.places[buffer], None)

    def _repeat(self, repeat: Repeat, point: Point, turns: Sequence[Turn]) -> None:
        b, frame, turn = self.b, self.frame, repeat.turn
        count = 2**63 - 1 if turn.count is None else point.index(turn.count)
        spent = b.offset(frame, I64, int(Field.SPENT))
        flag = None if repeat.going is None else self._pointer(repeat.going)
        for number in b.loop(0, count, flag=flag):
            memory.store(b, b.offset(frame, I64, self.layout.place_of(turn)), b.integer(number))
            work = self.launch_all(repeat.body, point.at({turn: number}), (*turns, turn))
            total = b.integer(memory.load(b, spent, I64, 1, floor=None) + point.index(work + 16))
            memory.store(b, spent, total)
            with b.when(b.compare("ugt", total, launching.POLL_COST)):
                memory.store(b, spent, b.integer(0))
                self._call(f"{_word(frame, int(Field.POLL), None).text}({frame})")

    def _kernel(self, kernel: Kernel, point: Point, turns: Sequence[Turn]) -> Size:
        b, frame = self.b, self.frame
        schedule = _SCHEDULES[kernel.kind](kernel, self.target)
        work, cost = schedule.work, effort.cost(kernel)
        self.work.add(work)
        self.costs.add(cost)
        schedule = attrs.evolve(schedule, kernel=_with_own_maths(kernel))
        own_name = printing.kernel_name(kernel, len(self.sources))
        if kernel.is_scalar and turns:
            # A call would cost about as much as the kernel.
            pointers = {buffer: self._pointer(buffer) for buffer in kernel.buffers}
            inline = attrs.evolve(
                point, pointers=pointers, changing=frozenset(pointers), floor=None
            )
            with b.recording() as lines:
                inline.store(schedule.kernel.nests[0])
            self.sources.append(KernelSource(own_name, "\n".join(["; within @gorg_main", *lines])))
            return work
        own = Builder(b.declarations, self.target.masking)
        scratch_bytes = _kernel(own, schedule, work, cost, self.layout, turns)
        name = self.functions.setdefault(body := own.body(), own_name)
        source = "\n\n".join([_define(name, _KERNEL, body), *own.helpers])
        self.sources.append(KernelSource(own_name, source))
        self.scratch.add(scratch_bytes)
        table, places = b.named(f"@table{len(self.tables)}"), self.layout.places
        entries = [f"i32 {places[buffer]}" for buffer in schedule.kernel.buffers]
        self.tables.append(
            f"{table.text} = internal constant [{len(entries)} x i32] [{', '.join(entries)}]"
        )
        threads = _threads(point, work)
        tasks = b.integer(schedule.tasks(point, threads))
        if isinstance(threads, int):
            b.do(f"call void @gorg_{name}({frame}, {table}, i64 0, {tasks}, i64 0)")
            return work
        self.may_share = True
        # With a cost of 0, the launch makes no way for signals.
        counted = point.index(cost)
        if kernel in self.exposed:
            counted = counted * _word(frame, int(Field.HAS_SHADOWS))
        job = f"{frame}, ptr @gorg_{name}, {table}, {tasks}, {threads}"
        self._call(f"@launch({job}, {b.integer(counted)})")
        return work


def _define(
    name: str, parameters: str, body: str, result: str = "void", linkage: str = "internal"
) -> str:
    return f"define {linkage} {result} @gorg_{name}({parameters}) {ATTRIBUTES} {{\n{body}\n}}"


def _word(frame: Value, place: Int, dtype: object = I64) -> Value:
    """A word of the frame, as an integer or with None as a pointer. It may be read at any time."""
    b, address = frame.builder, frame.builder.offset(frame, I64, place)
    if dtype is None:
        return b.pure(f"load ptr, {address}", None, 1, address)
    return memory.load(b, address, I64, 1)


def _start(b: Builder, layout: Layout, names: Container[Atom], turns: Sequence[Turn] = ()) -> Point:
    places: dict[Atom, int] = {turn: layout.place_of(turn) for turn in turns}
    pairs = ({x: place for x, place in layout.symbols.items() if x in names} | places).items()
    return Point(b, {}, {symbol: _word(b.named("%frame"), place) for symbol, place in pairs})


def _names(kernel: Kernel) -> set[Atom]:
    """The named sizes that it needs, of a program's perhaps hundreds."""
    found = [size for buffer in kernel.scratch for size in buffer.shape]
    for nest in kernel.nests:
        found += [axis.extent for axis in (*kernel.rows, *nest.axes, *nest.reduced)]
        found += expr.indices([*nest.bodies, *nest.values, *nest.targets])
    return {leaf for size in found for leaf in sizes.leaves(size)}


def _threads(point: Point, work: Size) -> Int:
    if isinstance(work, int) and work < PARALLEL_WORK:
        return 1
    b = point.b
    is_large = b.compare("sge", point.index(work), PARALLEL_WORK)
    return b.select(is_large, _word(b.named("%frame"), int(Field.THREADS)), 1)


def _with_own_maths(kernel: Kernel) -> Kernel:
    def expanded(nest: Nest) -> Nest:
        new = iter(maths.inline_functions([*nest.bodies, *nest.values]))
        reductions = tuple(Reduction(reduction.kind, next(new)) for reduction in nest.reductions)
        stores = tuple(Store(target, next(new)) for target in nest.targets)
        return attrs.evolve(nest, reductions=reductions, stores=stores)

    return attrs.evolve(kernel, nests=tuple(map(expanded, kernel.nests)))


def _kernel(
    b: Builder, schedule: Schedule, work: Size, cost: Size, layout: Layout, turns: Sequence[Turn]
) -> Size:
    """Writes a function that runs a range of tasks, and gives the private memory that it needs."""
    kernel = schedule.kernel
    frame, point = b.named("%frame"), _start(b, layout, _names(kernel), turns)
    pointers: dict[Buffer, Value] = {}
    for position, buffer in enumerate(kernel.buffers):
        place = memory.load(b, b.offset(b.named("%table"), I32, position), I32, 1)
        pointers[buffer] = _word(frame, b.convert("zext", place, I64), None)
    own = b.named("%worker", I64) * _word(frame, int(Field.SCRATCH_STRIDE))
    scratch = b.offset(_word(frame, int(Field.SCRATCH), None), U8, own)
    used: Size = schedule.scratch_bytes
    for buffer in kernel.scratch:
        pointers[buffer] = b.offset(scratch, U8, point.index(used))
        used = used + sizes.ceil_divide(loops.byte_count(buffer), ALIGNMENT) * ALIGNMENT
    is_brief = isinstance(cost, int) and cost < effort.LONG
    stop = None if is_brief else b.offset(frame, I64, int(Field.STOP))
    changing = frozenset([*kernel.writes, *kernel.scratch])
    point = attrs.evolve(point, pointers=pointers, changing=changing, stop=stop)
    for task in b.loop(b.named("%first", I64), b.named("%last", I64)):
        point.heed_stop()
        schedule.emit(point, task, _threads(point, work), scratch)
    b.do("ret void")
    return used
