"""What is decided about a loop before any of it is written: what is inline, and who shares it."""

from __future__ import annotations

import enum

from gorg.backends import effort
from gorg.backends.llvm.assembly import PARALLEL_WORK, Assembly
from gorg.backends.llvm.loops import widening
from gorg.backends.llvm.loops.widening import Widened
from gorg.backends.llvm.schedules.base import Schedule
from gorg.ir import expr, independence, regions, stages
from gorg.ir.kernels import Kernel, Launch
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import is_dynamic
from gorg.ir.stages import Routine
from gorg.types import sizes
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Atom, Size

TURN_WORK = 16
"""What a turn counts for besides its kernels, so that even an empty loop comes to poll."""
STRIP_WORK = 1 << 20
"""The most that a loop does without counting it: some 100 microseconds of scalar code."""
LONG_KERNEL = 2 * PARALLEL_WORK
"""From this `Schedule.duration`, threads share a kernel in place of the turns of its loop. Two made
such a kernel up to 1.7 times as quick, and a shorter one often no quicker."""

_LIGHT_KINDS = ("map", "reduce", "scatter", "cumulative")
# In `Schedule.work`. Up to the first, scalars can stay in registers, which is worth more than
# vectors. Up to the second, inline vectors saved 15% on recurrent nets of 20 to 128 elements.
_SCALAR_WORK = 256
_INLINE_WORK = 16384
# Where the extents vary. A dot product of 16 terms is about this, and took 7.5 ns either way. A
# gather is hardly quicker than scalar loads, so then only threads are worth a call.
_SHORT_WORK = 640
_SHORT_GATHERING_WORK = PARALLEL_WORK
# With more instructions at a point than this, vectors repay a call within a few points.
_LIGHT_INSTRUCTIONS = 64


class Form(enum.Enum):
    """How a kernel is written inside a loop."""

    SCALARS = enum.auto()
    VECTORS = enum.auto()
    SCALARS_IF_SHORT = enum.auto()
    CALL = enum.auto()


def short_work(schedule: Schedule) -> int:
    """The most for which `SCALARS_IF_SHORT` makes no call."""
    nest = schedule.nest
    last = (nest.axes + nest.reduced)[-1]
    gathers = any(expr.stride(x, last) is None for x in (*nest.loads, *nest.targets))
    return _SHORT_GATHERING_WORK if gathers else _SHORT_WORK


class Plans:
    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly
        self.functions: dict[Loop[Launch], str] = {}
        """The name of each that has been written as one."""
        self._fixed: dict[Launch, tuple[int, bool]] = {}
        self._widened: dict[Loop[Launch], Widened | None] = {}

    def form(self, kernel: Kernel) -> Form:
        if kernel.kind not in _LIGHT_KINDS:
            return Form.CALL
        schedule = self.assembly.schedule(kernel)
        nest = schedule.nest
        work = schedule.work
        if isinstance(work, int):
            if work <= _SCALAR_WORK or not kernel.nests[0].axes + kernel.nests[0].reduced:
                return Form.SCALARS
            return Form.VECTORS if work <= _INLINE_WORK else Form.CALL
        is_light = effort.instructions([*nest.bodies, *nest.values]) <= _LIGHT_INSTRUCTIONS
        varies = is_local(*stages.extents(nest.axes + nest.reduced))
        return Form.SCALARS_IF_SHORT if varies and is_light else Form.CALL

    def is_fixed(self, launch: Launch) -> bool:
        """Whether it is brief and calls no kernel, so the code around it can count its work."""
        return self._fixed_part(launch)[1]

    def is_leaf(self, loop: Loop[Launch]) -> bool:
        return all(map(self.is_fixed, loop.body.steps))

    def turn_work(self, loop: Loop[Launch]) -> int:
        """Of the fixed launches in one turn. The others count their own as they run."""
        return TURN_WORK + sum(self._fixed_part(step)[0] for step in loop.body.steps)

    def _fixed_part(self, launch: Launch) -> tuple[int, bool]:
        """The work that is known, and whether that is all."""
        if launch not in self._fixed:
            self._fixed[launch] = self._find_fixed_part(launch)
        return self._fixed[launch]

    def _find_fixed_part(self, launch: Launch) -> tuple[int, bool]:
        match launch:
            case Kernel():
                work = self.assembly.schedule(launch).work
                if isinstance(work, int) and self.form(launch) is not Form.CALL:
                    return work, True
            case Loop(turn):
                if isinstance(turn.count, int) and self.is_leaf(launch):
                    work = max(turn.count, 0) * self.turn_work(launch)
                    return (work, True) if work < PARALLEL_WORK else (0, False)
            case Branch():
                arms = (sum(self._fixed_part(x)[0] for x in arm.steps) for arm in launch.blocks)
                return max(arms, default=0), all(map(self.is_fixed, regions.inside(launch)))
            case Routine():
                pass
            case _:  # A call of Python takes signals itself, and one of C is brief.
                return 0, True
        return 0, False

    def widened(self, loop: Loop[Launch]) -> Widened | None:
        """Its body with lanes across the turns, if it is the innermost that gains by them."""
        if loop not in self._widened:
            inner = (x for x in regions.walk(loop.body.steps) if isinstance(x, Loop))
            is_innermost = not any(map(self.widened, inner))
            self._widened[loop] = widening.widened(self.assembly, loop) if is_innermost else None
        return self._widened[loop]

    def is_shared(self, loop: Loop[Launch]) -> bool:
        """Whether threads may share its turns, if no loop around it has them."""
        analysis = self.assembly.analysis
        count = loop.turn.count
        if count is None or sizes.is_nonnegative(1 - count):
            return False
        found = analysis.independence(loop)
        if found is None or found.sums or any(map(is_dynamic, analysis.private(loop))):
            return False
        if any(map(self.assembly.is_measured, regions.walk(loop.body.steps))):
            return False
        amounts = self.steady_durations(loop)
        if not loop.is_strips and any(sizes.is_nonnegative(x - LONG_KERNEL) for x in amounts):
            return False
        work = self.steady_work(loop)
        return not isinstance(work, int) or work >= PARALLEL_WORK

    def steady_durations(self, loop: Loop[Launch]) -> list[Size]:
        """Of each kernel and routine for which that is known when the loop begins."""
        moving = independence.bound_in(loop)
        working = (x for x in regions.walk([loop]) if isinstance(x, Kernel | Routine))
        durations = map(self.assembly.duration_of, working)
        amounts = dict.fromkeys(_in_first_strip(x, loop) for x in durations)
        return [work for work in amounts if moving.isdisjoint(sizes.leaves(work))]

    def steady_work(self, loop: Loop[Launch]) -> Size | None:
        """The most that the whole loop does, if that is known when it begins."""
        work = self._most_work(loop)
        if work is None:
            return None
        work = _in_first_strip(work, loop)
        return work if independence.bound_in(loop).isdisjoint(sizes.leaves(work)) else None

    def _most_work(self, launch: Launch) -> Size | None:
        if isinstance(launch, Kernel | Routine):
            return self.assembly.work_of(launch)
        inner = [self._most_work(step) for step in regions.inside(launch)]
        known = [work for work in inner if work is not None]
        if len(known) < len(inner):
            return None
        if not isinstance(launch, Loop):
            return sizes.total(known)
        count = launch.turn.count
        if count is None or (launch.going is not None and not self.is_fixed(launch)):
            return None
        return sizes.maximum(count, 0) * (sizes.total(known) + TURN_WORK)


def _in_first_strip(work: Size, loop: Loop[Launch]) -> Size:
    """On the first turn of each loop over strips, which is the longest."""
    loops = (x for x in regions.walk([loop]) if isinstance(x, Loop) and x.is_strips)
    first: dict[Atom, Size] = {x.turn: 0 for x in loops}
    return sizes.substitute(work, first.get)
