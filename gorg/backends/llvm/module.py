"""A whole program as one LLVM module: its kernels, and a `main` that launches them in order.

All that changes between calls is in the *frame*, an array of 64-bit words: the fields of
`Field`, then the named sizes, then the address of each buffer. A kernel finds its buffers through
a table of places in the frame, so kernels that differ only in their buffers are compiled once.
"""

from __future__ import annotations

import enum

import attrs

from gorg.backends.contract import KernelSource
from gorg.backends.llvm import memory
from gorg.backends.llvm.builder import Builder, Int, Value
from gorg.backends.llvm.contraction import Tiles
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.schedules import Points, Rows, Scatter, Schedule
from gorg.backends.llvm.target import Target
from gorg.backends.storage import ALIGNMENT
from gorg.ir import loops, maths, printing
from gorg.ir.expr import Buffer
from gorg.ir.loops import Kernel, Nest, Program, Reduction, Store
from gorg.ir.stages import ALL_IN_BOUNDS, Check
from gorg.types import sizes
from gorg.types.dtypes import I32, I64, U8
from gorg.types.sizes import Size

PARALLEL_WORK = 400_000
"""Below this much `Schedule.work`, a few microseconds, threads cost more than they save."""

_SCHEDULES = {
    "map": Points,
    "reduce": Points,
    "row": Rows,
    "contraction": Tiles,
    "scatter": Scatter,
}
_KERNEL = "ptr %frame, ptr %table, i64 %first, i64 %last, i64 %worker"
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


class Field(enum.IntEnum):
    THREADS = 0
    PARALLEL = 1
    """`void (pool, kernel, frame, table, tasks, threads)`; unused with one thread."""
    POOL = 2
    HOST = 3
    """`i64 (frame, launch)`, which runs a host call and gives 0 unless it raised."""
    SCRATCH_STRIDE = 4
    SCRATCH = 5
    """The start of the arena, whose first word receives the index that failed a check."""


class Layout:
    """Where things are in the frame."""

    def __init__(self, program: Program) -> None:
        interface = program.interface
        self.symbols = {symbol: len(Field) + n for n, symbol in enumerate(interface.symbols)}
        self.arrays = len(Field) + len(self.symbols)
        arrays = [*interface.inputs, *(tensor.buffer for tensor in interface.outputs)]
        self.slots = self.arrays + len(arrays)
        self.fixed = self.slots + len(program.slots)
        fixed = [*interface.variables, *interface.constants]
        self.length = self.fixed + len(fixed)
        self.places = {buffer: place for place, buffer in enumerate(arrays, self.arrays)}
        self.places |= {
            b: place for place, slot in enumerate(program.slots, self.slots) for b in slot
        }
        self.places |= {buffer: place for place, buffer in enumerate(fixed, self.fixed)}


@attrs.frozen
class Module:
    text: str
    kernels: tuple[KernelSource, ...]
    layout: Layout
    scratch_bytes: frozenset[Size]
    """A thread needs the greatest of these."""
    work: frozenset[Size]
    """Of each kernel."""


def generate(program: Program, target: Target) -> Module:
    layout, declarations = Layout(program), dict[str, None]()
    b = Builder(declarations)
    frame = b.named("%frame")
    point = _start(b, layout)
    functions: dict[str, str] = {}
    sources: list[KernelSource] = []
    tables, scratch, work = [], set(), set()
    for number, launch in enumerate(program.launches):
        if isinstance(launch, Kernel):
            schedule = _SCHEDULES[launch.kind](launch, target)
            work.add(amount := schedule.work)
            schedule = attrs.evolve(schedule, kernel=_with_own_maths(launch))
            own_name = printing.kernel_name(launch, len(sources))
            body, scratch_bytes = _kernel(schedule, amount, layout, declarations)
            name = functions.setdefault(body, own_name)
            sources.append(KernelSource(own_name, _define(name, _KERNEL, body)))
            scratch.add(scratch_bytes)
            places = [layout.places[buffer] for buffer in launch.buffers]
            entries = ", ".join(f"i32 {place}" for place in places)
            tables.append(f"@table{number} = internal constant [{len(places)} x i32] [{entries}]")
            threads = _threads(point, amount)
            tasks = b.integer(schedule.tasks(point, threads))
            function, table = b.named(f"@gorg_{name}"), b.named(f"@table{number}")
            b.do(f"call void @launch({frame}, {function}, {table}, {tasks}, {threads})")
        elif isinstance(launch, Check):
            culprit = b.ordered(
                f"load i64, {_word(frame, layout.places[launch.culprit], None)}", I64
            )
            with b.when(b.compare("ne", culprit, ALL_IN_BOUNDS), then_return=number + 1):
                memory.store(b, _word(frame, int(Field.SCRATCH), None), culprit)
        else:
            host = _word(frame, int(Field.HOST), None)
            status = b.ordered(f"call i64 {host.text}({frame}, i64 {number})", I64)
            with b.when(b.compare("ne", status, 0), then_return=number + 1):
                pass
    b.do("ret i64 0")
    parts = [
        memory.ZEROS_DEFINITION,
        *tables,
        *(_define(name, _KERNEL, body) for body, name in functions.items()),
        _LAUNCH,
        _define("main", "ptr %frame", b.body(), "i64"),
        _entry(layout, declarations),
    ]
    text = "\n\n".join([*parts, *declarations])
    return Module(text, tuple(sources), layout, frozenset(scratch), frozenset(work))


def _define(name: str, parameters: str, body: str, result: str = "void") -> str:
    linkage = "" if name == "entry" else "internal "
    return f"define {linkage}{result} @gorg_{name}({parameters}) {_ATTRIBUTES} {{\n{body}\n}}"


def _word(frame: Value, place: Int, dtype: object = I64) -> Value:
    """A word of the frame, as an integer or with None as a pointer. None of them changes."""
    b, address = frame.builder, frame.builder.offset(frame, I64, place)
    if dtype is None:
        return b.pure(f"load ptr, {address}", None, 1, address)
    return memory.load(b, address, I64, 1)


def _start(b: Builder, layout: Layout) -> Point:
    frame = b.named("%frame")
    return Point(b, {}, {symbol: _word(frame, place) for symbol, place in layout.symbols.items()})


def _threads(point: Point, work: Size) -> Value:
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
    schedule: Schedule, work: Size, layout: Layout, declarations: dict[str, None]
) -> tuple[str, Size]:
    """The body of a function that runs a range of tasks, and the private memory that it needs."""
    kernel, b = schedule.kernel, Builder(declarations)
    frame, point = b.named("%frame"), _start(b, layout)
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
    point = attrs.evolve(
        point, pointers=pointers, changing=frozenset([*kernel.writes, *kernel.scratch])
    )
    for task in b.loop(b.named("%first", I64), b.named("%last", I64)):
        schedule.emit(point, task, _threads(point, work), scratch)
    b.do("ret void")
    return b.body(), used


_LAUNCH = f"""\
define internal void @launch(ptr %frame, ptr %kernel, ptr %table, i64 %tasks, i64 %threads) {{
entry:
  %useful = call i64 @llvm.umin.i64(i64 %tasks, i64 %threads)
  switch i64 %useful, label %shared [i64 0, label %done  i64 1, label %alone]
alone:
  call void %kernel(ptr %frame, ptr %table, i64 0, i64 %tasks, i64 0)
  br label %done
shared:
  %parallel.at = getelementptr i64, ptr %frame, i64 {Field.PARALLEL:d}
  %parallel = load ptr, ptr %parallel.at
  %pool.at = getelementptr i64, ptr %frame, i64 {Field.POOL:d}
  %pool = load ptr, ptr %pool.at
  call void %parallel(ptr %pool, ptr %kernel, ptr %frame, ptr %table, i64 %tasks, i64 %useful)
  br label %done
done:
  ret void
}}"""


def _entry(layout: Layout, declarations: dict[str, None]) -> str:
    """What Python calls: it fills in a frame from a template, an arena and a tuple of arrays.

    It gives 0, or 1 more than the number of the launch that failed.
    """
    declarations["declare i64 @llvm.umin.i64(i64, i64)"] = None
    b = Builder(declarations)
    template, arena, arrays = (b.named(name) for name in ("%template", "%arena", "%arrays"))
    frame = b.ordered(f"alloca i64, i64 {layout.length}", None)

    def fill(place: Int, value: Value) -> None:
        b.do(f"store {value}, {b.offset(frame, I64, place)}")

    for place in b.loop(0, layout.length):
        fill(place, _word(template, place))
    for place in b.loop(layout.slots, layout.fixed):
        fill(place, b.offset(arena, U8, _word(template, place)))
    fill(int(Field.SCRATCH), arena)
    # A tuple's items follow its header, and an array's address is the first thing after its own.
    items = b.offset(arrays, U8, tuple.__basicsize__)
    for number in b.loop(0, layout.slots - layout.arrays):
        header = b.offset(_word(items, number, None), U8, object.__basicsize__)
        fill(layout.arrays + number, _word(header, 0, None))
    status = b.ordered(f"call i64 @gorg_main({frame})", I64)
    b.do(f"ret {status}")
    return _define("entry", "ptr %template, ptr %arena, ptr %arrays", b.body(), "i64")
