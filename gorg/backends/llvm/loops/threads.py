"""Sharing the independent turns of a loop among threads.

A worker runs the loop's own function on a copy of the frame, in which the private buffers are in
its scratch memory and kernels have one thread. So results do not depend on who takes a turn. Of the
ranges that fail, the earliest is reported, and those after it give up when they next poll.

Where the work of a turn is not known, the caller takes growing ranges itself and counts their work.
It shares the rest once that seems worth supervising, which it needs since a turn may never end.
"""

from __future__ import annotations

import enum
import functools
import operator

from gorg.backends import effort
from gorg.backends.llvm import launching, memory, primitives
from gorg.backends.llvm.assembly import PARALLEL_WORK, TASKS, Assembly, padded_bytes, word
from gorg.backends.llvm.builder import PTR, Value
from gorg.backends.llvm.frame import Field
from gorg.backends.llvm.loops.plans import LONG_KERNEL, Form, Plans
from gorg.backends.llvm.loops.steps import Steps
from gorg.backends.llvm.point import Point
from gorg.ir import regions
from gorg.ir.kernels import Launch, kernels_in
from gorg.ir.regions import Loop
from gorg.types import sizes
from gorg.types.dtypes import BOOL, F64, I64, U8
from gorg.types.sizes import Size

# Supervising starts a thread, in tens of microseconds. In scalars this is some hundreds.
_SUPERVISED_WORK = 16 * PARALLEL_WORK
# A guess at how many times longer scalars take than the vectors that `effort.cost` is reckoned in.
_SCALAR_COST = 16
# Each thread has room for so many bytes of private buffers. Kernels on more have threads anyway.
_PRIVATE_BYTES = 1 << 22
# The gradient of attention over 8,192 keys has 12 MiB of strips and sums.
_PRIVATE_STRIP_BYTES = 1 << 24
# Two threads that shared each kernel of a strip did the work of 1.33, for attention's gradient.
_LEAST_BUSY_PERCENT = 67
_GROWTH = 4
_UNKNOWN = -1


class _Job(enum.IntEnum):
    """The words that the workers share. `FAILED` is where the earliest range that failed began."""

    FIRST, COUNT, LOCK, FAILED, STATUS, CULPRIT, SIZE = range(7)


class _Own(enum.IntEnum):
    """The words after a worker's copy of the frame."""

    JOB, FIRST = range(2)


def least_turns(turn_work: int) -> int:
    return -(-PARALLEL_WORK // turn_work)


def is_stopped(frame: Value) -> Value:
    return _watched(word(frame, Field.ROOT, PTR), Field.STOP).differs(0)


def _watched(words: Value, place: int) -> Value:
    """A word that another thread may write."""
    b = words.builder
    return b.ordered(f"load atomic i64, {b.offset(words, I64, place)} monotonic, align 8", I64)


def share(caller: Steps, plans: Plans, loop: Loop[Launch], function: Value, point: Point) -> None:
    """Writes the call for all its turns, on threads if they pay."""
    b = caller.b
    assembly = caller.assembly
    assert loop.turn.count is not None
    point = caller.with_data_sizes(point, list(regions.walk([loop])))
    widened = plans.widened(loop)
    step = widened.lanes if widened else 1
    count = point.index(loop.turn.count)
    offsets, private_bytes = _private_places(assembly, loop)
    most_bytes = _PRIVATE_STRIP_BYTES if loop.is_strips else _PRIVATE_BYTES
    room = sizes.minimum(private_bytes, most_bytes)
    called = (x for x in kernels_in([loop]) if x in assembly.callees)
    assembly.scratch |= {room, *(room + assembly.callees[x].scratch_bytes for x in called)}

    threads = word(caller.frame, Field.THREADS)
    amounts = plans.steady_durations(loop)
    are_short = [b.compare("slt", point.index(x), LONG_KERNEL) for x in amounts]
    if loop.is_strips:  # A strip stays in cache only if one thread does all its kernels.
        rounds = (count + threads - 1) // threads
        is_even = b.compare("sge", count * 100, rounds * threads * _LEAST_BUSY_PERCENT)
        are_short = [is_short | is_even for is_short in are_short]
    conditions = [
        b.compare("sgt", threads, 1),
        b.compare("sgt", count, step),
        b.compare("sle", point.index(private_bytes), most_bytes),
        *are_short,
    ]
    work = plans.steady_work(loop)
    if work is None:
        cost = b.integer(_UNKNOWN)
        assembly.work.add(PARALLEL_WORK)
        assembly.costs.add(effort.LONG)
    else:
        has_calls = any(plans.form(x) is Form.CALL for x in kernels_in([loop]))
        factor = 1 if has_calls else max(_SCALAR_COST // step, 1)
        rough = primitives.cast(b, point.roughly(work * factor), I64)
        cost = b.integer(b.minimum(rough, effort.LONG))
        conditions.append(b.compare("sge", cost, PARALLEL_WORK * factor))
        assembly.work.add(work)
        assembly.costs.add(work * factor)

    tasks = f"{function.text}.tasks"
    _define_tasks(assembly, tasks, function.text, step, offsets, private_bytes)
    _define_spread(assembly)
    memory.write_pointer(caller.frame, Field.ROOT, caller.frame)
    pays = functools.reduce(operator.and_, conditions)
    with b.when(pays):
        caller.call(b.named("@spread"), function, b.named(tasks), count, step, cost)
    with b.when(pays.equals(b.constant(False, BOOL))):
        caller.call(function, 0, count)


def _private_places(assembly: Assembly, loop: Loop[Launch]) -> tuple[dict[int, Size], Size]:
    """Where in a worker's scratch each place of a private buffer is, and the bytes of them all."""
    needs: dict[int, Size] = {}
    for buffer in assembly.analysis.private(loop):
        place = assembly.layout.places[buffer]
        needs[place] = sizes.maximum(needs.get(place, 0), padded_bytes(buffer))
    offsets: dict[int, Size] = {}
    total: Size = 0
    for place, need in needs.items():
        offsets[place] = total
        total = total + need
    return offsets, total


def _define_tasks(
    assembly: Assembly, name: str, function: str, step: int, offsets: dict[int, Size], used: Size
) -> None:
    """For the pool. A task is `step` turns, and the table is the job."""
    b = assembly.builder()
    length = assembly.layout.length
    frame = b.named("%frame")
    job = b.named("%table")
    point = assembly.start(b, sizes.leaves(used))
    own = b.alloca(f"[{length + len(_Own)} x i64]")
    memory.copy_bytes(own, frame, 8 * length)
    base = memory.read(job, _Job.FIRST)
    first = base + b.named("%first", I64) * step
    last = b.minimum(base + b.named("%last", I64) * step, memory.read(job, _Job.COUNT))
    start = b.named("%worker", I64) * word(frame, Field.SCRATCH_STRIDE)
    scratch = b.offset(word(frame, Field.SCRATCH, PTR), U8, start)
    for place, offset in {**offsets, Field.SCRATCH: used}.items():
        memory.write_pointer(own, place, b.offset(scratch, U8, point.index(offset)))
    memory.write(own, Field.THREADS, 1)
    memory.write(own, Field.SUPERVISE, 0)
    memory.write_pointer(own, Field.POLL, b.named("@give_up"))
    memory.write_pointer(own, length + _Own.JOB, job)
    memory.write(own, length + _Own.FIRST, first)

    with b.when(b.ordered(f"call i64 @give_up({own})", I64).equals(0)):
        status = b.ordered(f"call i64 {function}({own}, {first}, {b.integer(last)})", I64)
        with b.when(b.compare("sgt", status, 0)):
            _report(job, own, first, status)
    b.do("ret void")
    assembly.define(name, TASKS, b)
    _define_give_up(assembly)


def _report(job: Value, own: Value, first: Value, status: Value) -> None:
    b = job.builder
    lock = b.offset(job, I64, _Job.LOCK)
    is_waiting = b.alloca("i8")
    memory.store(b, is_waiting, b.constant(True, BOOL))
    for _ in b.loop(0, None, flag=is_waiting):
        was_held = b.ordered(f"atomicrmw xchg {lock}, i64 1 acquire", I64)
        memory.store(b, is_waiting, was_held.differs(0))
    with b.when(b.compare("slt", first, _watched(job, _Job.FAILED))):
        b.do(f"store atomic {first}, {b.offset(job, I64, _Job.FAILED)} monotonic, align 8")
        memory.write(job, _Job.STATUS, status)
        memory.write(job, _Job.CULPRIT, memory.read(own, Field.CULPRIT))
        memory.write(job, _Job.SIZE, memory.read(own, Field.SIZE))
    b.do(f"store atomic i64 0, {lock} release, align 8")


def _define_give_up(assembly: Assembly) -> None:
    """What a worker has for `Field.POLL`."""
    b = assembly.builder()
    frame = b.named("%frame")
    after = b.offset(frame, I64, assembly.layout.length)
    failed = _watched(memory.read_pointer(after, _Own.JOB), _Job.FAILED)
    is_late = b.compare("slt", failed, memory.read(after, _Own.FIRST))
    b.do(f"ret {b.select(is_late | is_stopped(frame), -1, 0)}")
    assembly.define("@give_up", "ptr %frame", b, "i64")


def _define_spread(assembly: Assembly) -> None:
    """Runs `count` turns on threads, and gives their status. The cost may be `_UNKNOWN`."""
    b = assembly.builder()
    frame, function, tasks = map(b.named, ("%frame", "%function", "%tasks"))
    count, step, cost = (b.named(name, I64) for name in ("%count", "%step", "%cost"))
    job = b.alloca(f"[{len(_Job)} x i64]")
    for place in _Job:
        memory.write(job, place, count if place in (_Job.COUNT, _Job.FAILED) else 0)
    is_unknown = cost.equals(_UNKNOWN)
    with b.when(is_unknown):
        _take_until_worth_sharing(frame, function, job, count, step)

    left = count - memory.read(job, _Job.FIRST)
    b.return_if(left.equals(0), 0)
    threads = word(frame, Field.THREADS)
    given = (
        frame,
        tasks,
        job,
        (left - 1) // step + 1,
        threads,
        b.select(is_unknown, effort.LONG, cost),
    )
    status = b.ordered(f"call i64 @launch({', '.join(map(str, given))})", I64)
    b.return_if(status.differs(0), status)
    memory.write(frame, Field.CULPRIT, memory.read(job, _Job.CULPRIT))
    memory.write(frame, Field.SIZE, memory.read(job, _Job.SIZE))
    b.do(f"ret {memory.read(job, _Job.STATUS)}")
    parameters = ", ".join(map(str, (frame, function, tasks, count, step, cost)))
    assembly.definitions[launching.TEXT] = None
    assembly.define("@spread", parameters, b, "i64")


def _take_until_worth_sharing(
    frame: Value, function: Value, job: Value, count: Value, step: Value
) -> None:
    b = frame.builder

    def work() -> Value:
        return memory.read(frame, Field.WORK) + memory.read(frame, Field.SPENT)

    goes_on = b.alloca("i8")
    memory.store(b, goes_on, b.constant(True, BOOL))
    length = [step]
    for _ in b.loop(0, count, carry=length, flag=goes_on):
        first = memory.read(job, _Job.FIRST)
        last = first + b.minimum(length[0], count - first)
        before = work()
        status = b.ordered(f"call i64 {function.text}({frame}, {first}, {last})", I64)
        b.return_if(status.differs(0), status)
        memory.write(job, _Job.FIRST, last)
        spent, taken, left = (
            primitives.cast(b, x, F64) for x in (work() - before, last - first, count - last)
        )
        rest = b.binary("fmul", b.binary("fdiv", spent, taken), left)
        is_brief = b.binary("fcmp olt", rest, b.constant(_SUPERVISED_WORK, F64), BOOL)
        memory.store(b, goes_on, is_brief & last.differs(count))
        length[0] = b.integer(length[0] * _GROWTH)
