"""A loop nest as a function of its own, which runs a range of the outermost loop's turns.

Small buffers live on the stack, and light kernels are inline. LLVM's passes run on these functions
alone: they put the buffers in registers, and move invariant loads out of loops.
Each place in the frame has an alias tag, which tells them that two buffers do not overlap.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.llvm import codegen, launching, memory, routines
from gorg.backends.llvm.assembly import calls_python, word
from gorg.backends.llvm.builder import PTR, Int, Odds, Value
from gorg.backends.llvm.frame import Field
from gorg.backends.llvm.loops import speculation, threads
from gorg.backends.llvm.loops.forwarding import Forwarded, forwarded
from gorg.backends.llvm.loops.lanes import Lanes
from gorg.backends.llvm.loops.plans import STRIP_WORK, Form, Plans, short_work
from gorg.backends.llvm.loops.speculation import Expected
from gorg.backends.llvm.loops.steps import Steps
from gorg.backends.llvm.loops.widening import is_small
from gorg.backends.llvm.point import Point
from gorg.ir import independence, regions
from gorg.ir.expr import Buffer, Expr, Load
from gorg.ir.kernels import Kernel, Launch, Nest
from gorg.ir.regions import Loop
from gorg.ir.sizing import Require
from gorg.ir.stages import Check, Routine
from gorg.types.dtypes import I64


def call(caller: Steps, plans: Plans, loop: Loop[Launch], point: Point) -> None:
    """Writes the loop's function, and a call of it for all the turns."""
    is_shared = plans.is_shared(loop)
    if loop not in plans.functions:
        name = plans.functions.setdefault(loop, f"@{codegen.SIMPLIFIED}{len(plans.functions)}")
        _Function(plans, loop, name, is_shared=is_shared).write()
    function = caller.b.named(plans.functions[loop])
    private = set(plans.assembly.analysis.private(loop))
    reads = [x for x in independence.touched_in(loop) if x not in private]
    writes = [x for x in independence.written_in(loop) if x not in private]
    with caller.calling(point, reads, writes):
        if is_shared:
            threads.share(caller, plans, loop, function, point)
        else:
            caller.call(function, 0, 0)


def _count(loop: Loop[Launch], point: Point) -> Int | None:
    return None if loop.turn.count is None else point.index(loop.turn.count)


class _Function(Steps):
    def __init__(self, plans: Plans, loop: Loop[Launch], name: str, *, is_shared: bool) -> None:
        super().__init__(plans.assembly)
        self.has_own_frame = is_shared
        self.b.is_simplified = True
        self._plans = plans
        self._loop = loop
        self._name = name
        self._written = set(independence.written_in(loop))
        self._private = set(self.assembly.analysis.private(loop))
        self._stack = {x: memory.on_stack(self.b, x) for x in self._for_stack()}
        self._spent = self.b.alloca("i64")
        """The work since the last poll."""
        self._loaded: dict[Kernel, dict[Load, Value]] = defaultdict(dict)
        """What the last turn has forwarded to each."""
        self.b.tag(self.frame, "frame")

    def _for_stack(self) -> list[Buffer]:
        found: list[Buffer] = []
        for step in regions.walk([self._loop]):
            is_call = isinstance(step, Kernel) and self._plans.form(step) is Form.CALL
            if not is_call and not calls_python(step):
                found += filter(is_small, independence.buffers_of(step))
        # A worker that copied such a buffer back would undo the others' writes.
        contested = self._written - self._private if self.has_own_frame else set()
        return [buffer for buffer in dict.fromkeys(found) if buffer not in contested]

    def write(self) -> None:
        b = self.b
        loop = self._loop
        moving = independence.bound_in(loop)
        needed = {atom for step in regions.walk([loop]) for atom in independence.sizes_of(step)}
        outer = filter(self.layout.holds, needed - moving)
        point = self.assembly.start(b, {*self.layout.symbols, *outer})
        lasting = [buffer for buffer in self._stack if buffer not in self._private]
        self._fetch(lasting)
        memory.write(self._spent, 0, memory.read(self.frame, Field.SPENT))
        if self.has_own_frame:
            self._turns(loop, point, b.named("%first", I64), b.named("%last", I64))
        else:  # It is called only for all the turns, so it ignores the range.
            self._turns(loop, point, 0, _count(loop, self.with_data_sizes(point, [loop])))
        memory.write(self.frame, Field.SPENT, memory.read(self._spent))
        self._put_back(lasting)
        b.do("ret i64 0")
        self.assembly.define(self._name, "ptr %frame, i64 %first, i64 %last", b, "i64")

    def pointer(self, buffer: Buffer) -> Value:
        return self._stack[buffer] if buffer in self._stack else self.place(buffer)

    def place(self, buffer: Buffer) -> Value:
        is_swapped = buffer in self.assembly.swapped
        name = "swapped" if is_swapped else f"place {self.layout.places[buffer]}"
        return self.b.tag(super().place(buffer), name)

    def entry(self, buffer: Buffer) -> Value:
        return self.b.tag(super().entry(buffer), "entry")

    def _fetch(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            if buffer in self._stack:
                memory.copy(self._stack[buffer], self.place(buffer), buffer)

    def _put_back(self, buffers: Sequence[Buffer]) -> None:
        for buffer in dict.fromkeys(buffers):
            if buffer in self._stack and buffer in self._written:
                memory.copy(self.place(buffer), self._stack[buffer], buffer)

    @contextlib.contextmanager
    def calling(
        self, point: Point, reads: Sequence[Buffer], writes: Sequence[Buffer]
    ) -> Iterator[None]:
        self._put_back([*reads, *writes])
        with super().calling(point, reads, writes):
            yield
        self._fetch(writes)

    def swap(self, first: Buffer, second: Buffer) -> None:
        if first not in self._stack:
            super().swap(first, second)
            return
        spare = memory.on_stack(self.b, first)
        memory.copy(spare, self._stack[first], first)
        memory.copy(self._stack[first], self._stack[second], first)
        memory.copy(self._stack[second], spare, first)

    def run_kernel(self, kernel: Kernel, point: Point) -> None:
        b = self.b
        schedule = self.assembly.schedule(kernel)
        form = self._plans.form(kernel)
        if form in (Form.SCALARS, Form.VECTORS):
            self._inline(kernel, point, has_vectors=form is Form.VECTORS)
            return
        work = b.integer(point.index(schedule.work))
        self.spend(work)
        if form is Form.CALL:
            self._call_kernel(kernel, point)
            return
        with b.when(b.compare("slt", work, short_work(schedule))):
            self._inline(kernel, point, has_vectors=False)
        with b.when(b.compare("sge", work, short_work(schedule)), odds=Odds.RARE):
            self._call_kernel(kernel, point)

    def _call_kernel(self, kernel: Kernel, point: Point) -> None:
        super().run_kernel(kernel, point)
        self._leave_if_stopped()

    def run_routine(self, launch: Routine, point: Point) -> None:
        super().run_routine(launch, point)
        self._leave_if_stopped()
        self.spend(point.index(routines.cost(launch)))

    def _leave_if_stopped(self) -> None:
        if self.has_own_frame:  # A kernel that was stopped has left its results unfit for use.
            with self.b.when(threads.is_stopped(self.frame), odds=Odds.RARE):
                self.b.leave(-1)

    def _inline(self, kernel: Kernel, point: Point, *, has_vectors: bool) -> None:
        b = self.b
        schedule = self.assembly.schedule(kernel)
        if has_vectors:
            here = self._with_pointers(point, schedule.kernel.buffers)
        else:
            here = self._for_scalars(kernel, point)
        with self.noting(kernel):
            if has_vectors:
                for task in b.loop(0, schedule.tasks(here, 1)):
                    schedule.emit(here, task, 1, b.null)
            elif schedule.nest.axes or schedule.nest.reduced:
                schedule.emit_scalars(speculation.Speculating(**attrs.asdict(here, recurse=False)))
            else:
                schedule.emit_scalars(here)

    def _for_scalars(self, kernel: Kernel, point: Point) -> Point:
        here = self._with_pointers(point, self.assembly.schedule(kernel).kernel.buffers)
        return attrs.evolve(here, loaded=self._loaded[kernel])

    def run_all(self, launches: Sequence[Launch], point: Point) -> None:
        for is_straight, run in itertools.groupby(launches, self._is_straight):
            steps = list(run)
            if is_straight and len(steps) <= speculation.MOST_STEPS:
                self._run_straight(steps, point)
            else:
                super().run_all(steps, point)

    def _is_straight(self, launch: Launch) -> bool:
        """Whether it is a little code with no loop, which may be written twice."""
        if not isinstance(launch, Kernel):
            return isinstance(launch, Check | Require)
        if self._plans.form(launch) is not Form.SCALARS or self.assembly.is_measured(launch):
            return False
        nest = self.assembly.schedule(launch).nest
        return not nest.axes and not nest.reduced and speculation.is_light(nest.expressions)

    def _run_straight(self, steps: Sequence[Launch], point: Point) -> None:
        """One path expects plain indices throughout. At one that is not, the other takes over."""
        b = self.b
        kernels = (x for x in steps if isinstance(x, Kernel))
        simple: dict[Launch, tuple[list[Expected], Nest]]
        simple = {x: speculation.simplified(self.assembly.schedule(x).nest) for x in kernels}
        first = next((k for k, x in enumerate(steps) if x in simple and simple[x][0]), len(steps))
        super().run_all(steps[:first], point)
        if first == len(steps):
            return
        general = [(step, b.label()) for step in steps[first:]]
        end = b.label()
        with b.section():
            with b.section():
                for step, label in general:
                    if isinstance(step, Kernel):
                        self._run_expecting(step, *simple[step], point, label)
                    else:
                        super().run_all([step], point)
                b.jump(end)
            for step, label in general:
                with b.section(label, Odds.RARE):
                    super().run_all([step], point)
            with b.section(end):
                pass

    def _run_expecting(
        self, kernel: Kernel, expected: Sequence[Expected], nest: Nest, point: Point, otherwise: str
    ) -> None:
        here = self._for_scalars(kernel, self.with_data_sizes(point, [kernel]))
        for index, extent in expected:
            with self.b.when(speculation.is_odd(here, here.value(index), extent), odds=Odds.RARE):
                self.b.jump(otherwise)
        with self.noting(kernel):
            self.assembly.schedule(kernel).with_nest(nest).emit_scalars(here)

    def _with_pointers(self, point: Point, buffers: Sequence[Buffer]) -> Point:
        """The builder then moves no load, since it does not know of other kernels' stores."""
        pointers = {buffer: self.pointer(buffer.whole) for buffer in buffers}
        return attrs.evolve(point, pointers=pointers, changing=frozenset(pointers), floor=None)

    def run_loop(self, loop: Loop[Launch], point: Point) -> None:
        b = self.b
        plans = self._plans
        count = _count(loop, point)
        if count is None or self.has_own_frame or not plans.is_shared(loop):
            self._turns(loop, point, 0, count)
        elif plans.is_leaf(loop):  # A call could cost more than all its turns.
            is_long = b.compare("sge", count, threads.least_turns(plans.turn_work(loop)))
            with b.when(is_long.equals(b.constant(False, is_long.dtype))):
                self._turns(loop, point, 0, count)
            with b.when(is_long, odds=Odds.RARE):
                self._call_loop(loop, point)
        else:
            self._call_loop(loop, point)

    def _call_loop(self, loop: Loop[Launch], point: Point) -> None:
        memory.write(self.frame, Field.SPENT, memory.read(self._spent))
        call(self, self._plans, loop, point)
        memory.write(self._spent, 0, memory.read(self.frame, Field.SPENT))

    def _turns(self, loop: Loop[Launch], point: Point, first: Int, last: Int | None) -> None:
        b = self.b
        widened = self._plans.widened(loop)
        if widened is None or last is None:
            self._one_by_one(loop, point, first, last)
            return
        lanes = Lanes(self, widened, self.counted)
        whole = last
        if widened.has_scalar_tail:
            whole = first + b.maximum(last - first, 0) // widened.lanes * widened.lanes
        for start in self.counted(loop, first, whole, widened.lanes, None):
            lanes.run(point, start, None if widened.has_scalar_tail else last)
        lanes.finish()
        if widened.has_scalar_tail:
            for number in b.loop(whole, last):
                self.run_all(loop.body.steps, point.at({loop.turn: number}))

    def _one_by_one(self, loop: Loop[Launch], point: Point, first: Int, last: Int | None) -> None:
        b = self.b
        cells = {x: memory.on_stack(b, Buffer(x.stored.buffer.dtype, ())) for x in forwarded(loop)}

        def keep(element: Forwarded, value: Expr, at: Point) -> None:
            buffer = element.stored.buffer
            found = self._with_pointers(at, [buffer]).value(value)
            memory.store(b, cells[element], found, dtype=buffer.dtype)

        with b.when(b.compare("slt", first, last) if cells and last is not None else None):
            for element in cells:
                keep(element, element.first, point.at({loop.turn: first}))
        flag = None if loop.going is None else self.pointer(loop.going)
        for number in self.counted(loop, first, last, 1, flag):
            for element, cell in cells.items():
                value = memory.read(cell, 0, element.stored.buffer.dtype)
                for kernel in element.users:
                    self._loaded[kernel][element.loaded] = value
            here = point.at({loop.turn: number})
            self.run_all(loop.body.steps, here)
            for element in cells:
                keep(element, element.stored, here)  # LLVM takes the value from the store.

    def counted(
        self, loop: Loop[Launch], first: Int, last: Int | None, step: int, flag: Value | None
    ) -> Iterator[Int]:
        """`Builder.loop`, with the work of its turns counted, and polls where they are due."""
        b = self.b
        work = self._plans.turn_work(loop)
        if self._plans.is_fixed(loop):
            yield from b.loop(first, last, step, flag=flag)
        elif flag is None and last is not None and self._plans.is_leaf(loop):
            strip = max(STRIP_WORK // work // step, 1) * step
            self.spend(b.maximum(last - first, 0) * work)
            following = b.alloca("i64")
            memory.write(following, 0, first)
            next_strip = b.label()
            with b.section(next_strip):
                start = memory.read(following)
                stop = start + b.minimum(last - start, strip)
                yield from b.loop(start, stop, step)
                with b.when(stop.differs(last), odds=Odds.RARE):
                    memory.write(following, 0, stop)
                    self.call(word(self.frame, Field.POLL, PTR))
                    b.jump(next_strip)
        else:
            for number in b.loop(first, last, step, flag=flag):
                yield number
                self.spend(work * step)
                self._poll_if_due()

    def spend(self, work: Int) -> None:
        memory.write(self._spent, 0, memory.read(self._spent) + work)

    def _poll_if_due(self) -> None:
        b = self.b
        spent = memory.read(self._spent)
        with b.when(b.compare("ugt", spent, launching.POLL_COST), odds=Odds.RARE):
            memory.write(self.frame, Field.WORK, memory.read(self.frame, Field.WORK) + spent)
            memory.write(self._spent, 0, 0)
            self.call(word(self.frame, Field.POLL, PTR))
