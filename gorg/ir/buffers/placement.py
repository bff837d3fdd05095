"""Ordering the launches of one block so that as many as possible can overwrite what they read.

It is list scheduling: the first launch that is ready goes next, unless waiting would let it reuse
memory. It can in two ways. A mutator takes over the source of the copy that it starts from, and
what makes a home's new value writes that home. Either must come after every other reader of the old
value. If all that is ready is waiting, the few elements that later kernels want are read at once,
and failing that the first launch gives up.

A variable outlives a call that fails, so it is written only after every launch that can fail. There
are two exceptions: scatters that can be rolled back, and a last branch that writes only at its end.
An argument may be left part-way, so it is written after a check only where that costs nothing.
"""

from __future__ import annotations

import functools
import heapq
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.buffers import reads
from gorg.ir.expr import Buffer, Load, Turn
from gorg.ir.kernels import Kernel, Launch
from gorg.ir.regions import Branch
from gorg.ir.sizing import Require
from gorg.ir.stages import Check
from gorg.types import sizes
from gorg.types.local_sizes import locals_in

# So many elements are copied in a few instructions, and can stay in registers.
_SMALL = 64
# Copying this many elements costs no more than the kernels of a rollback would.
_LEAST_ROLLED_BACK = 4096


def is_small(buffer: Buffer) -> bool:
    length = buffer.length
    return isinstance(length, int) and length <= _SMALL


@attrs.frozen
class Rules:
    is_outermost: bool
    """Then the homes are variables, or `arguments`."""
    is_in_loop: bool
    """If not, even the homes of an arm may turn out to be."""
    arguments: frozenset[Buffer] = frozenset()

    def is_variable(self, home: Buffer) -> bool:
        return self.is_outermost and home not in self.arguments


@attrs.define(eq=False)
class _Task:
    position: int
    launch: Launch
    copies: dict[Buffer, Kernel]
    """For a buffer that it mutates, the copy that it starts from, if the block owns the source."""
    reads: set[Buffer] = attrs.Factory(set)
    """With those sources, and what it mutates."""
    barrier: _Task | None = None
    condition: _Task | None = None
    """The last `Require` before it, which its loads may rely on."""
    successors: list[_Task] = attrs.Factory(list)
    waiting: int = 0
    is_done: bool = False

    def __lt__(self, other: _Task) -> bool:
        return self.position < other.position

    @property
    def sources(self) -> list[Buffer]:
        return [copy.reads[0] for copy in self.copies.values()]


class Placement:
    def __init__(
        self,
        launches: Sequence[Launch],
        updates: Mapping[Buffer, Buffer],
        exported: Collection[Buffer],
        rules: Rules,
        mobile: Container[Buffer],
    ) -> None:
        self._updates = updates
        self._rules = rules
        self._mobile = mobile
        self._kept = {*exported, *updates.values()}
        self.memory: dict[Buffer, Buffer] = {}
        """For each value that is not in a buffer of its own, the one that it is in."""
        self._occupant = {home: home for home in updates}
        self._order: list[Launch] = []

        self._tasks = self._with_copies(launches)
        self._writer = _link(self._tasks, checks_overtake=bool(rules.arguments))
        self._readers: dict[Buffer, set[_Task]] = defaultdict(set)
        """Those that are still to come."""
        for task in self._tasks:
            for buffer in task.reads:
                self._readers[buffer].add(task)
        self._goal: dict[Buffer, Buffer] = {}
        """The home of each new value, and of the values that one is mutated from."""
        self._reversible: set[Buffer] = set()
        self._follow_chains()
        self._early = set() if rules.is_in_loop else self._before_failures()
        """The tasks still to come that can fail, or that such a one needs."""
        self._ready = [task for task in self._tasks if not task.waiting]
        self._held: dict[_Task, None] = {}
        """Ready too, but they could not reuse memory yet."""
        self._raising = {x for x in self._tasks if rules.arguments and kernels.can_raise(x.launch)}
        self._deferred: list[_Task] = []
        """Ready too, but they write an argument, and a check that is still to come may not need
        them."""

    def _with_copies(self, launches: Sequence[Launch]) -> list[_Task]:
        owned = {*regions.writes(launches), *self._updates} - self._kept
        mutated = {buffer for launch in launches for buffer in kernels.mutated(launch)}
        copies: dict[Buffer, Kernel] = {}
        tasks: list[_Task] = []
        for launch in launches:
            source = kernels.copied(launch)
            if source in owned and source and source.shape and launch.writes[0] in mutated:
                assert isinstance(launch, Kernel)
                copies[launch.writes[0]] = launch
                continue
            own = {x: copies.pop(x) for x in kernels.mutated(launch) if x in copies}
            task = _Task(len(tasks), launch, own)
            task.reads = {*launch.reads, *kernels.mutated(launch), *task.sources}
            tasks.append(task)
        return tasks

    def _follow_chains(self) -> None:
        for home, value in self._updates.items():
            chain = []
            while value in self._writer:
                self._goal[value] = home
                chain.append(value)
                copy = self._writer[value].copies.get(value)
                if copy is None:
                    break
                value = copy.reads[0]
            users = {task for x in chain for task in self._readers[x]}
            is_large = not sizes.is_nonnegative(_LEAST_ROLLED_BACK - home.length)
            if is_large and not any(kernels.can_fail(task.launch) for task in users):
                self._reversible.add(home)

    def _before_failures(self) -> set[_Task]:
        found: set[_Task] = set()
        for task in reversed(self._tasks) if self._updates.keys() - self._rules.arguments else ():
            if kernels.can_fail(task.launch) or not found.isdisjoint(task.successors):
                found.add(task)
        return found

    def ordered(self) -> list[Launch]:
        while self._ready or self._held or self._deferred:
            task = self._take_next()
            self._emit(task)
            self._finish(task)
        return self._order

    def _take_next(self) -> _Task:
        while self._ready or self._deferred:
            may_defer = bool(self._ready and self._raising)
            task = heapq.heappop(self._ready or self._deferred)
            if self._should_wait(task):
                self._held[task] = None
            elif may_defer and not self._rules.arguments.isdisjoint(self._written_homes(task)):
                heapq.heappush(self._deferred, task)
            else:
                return task
        # All wait for each other, as in a swap. What is written whole has the least to lose.
        whole = (x for x in self._held if not self._awaited_sources(x))
        helped = filter(self._read_early_for, self._held)
        task = next(whole, None) or next(helped, None) or min(self._held)
        del self._held[task]
        return task

    def _homes(self, task: _Task) -> dict[Buffer, Buffer]:
        """For each value that it makes from nothing, and could make in a home, that home."""
        launch = task.launch
        made = set(launch.writes).difference(kernels.mutated(launch))
        found = {x: self._goal[x] for x in launch.writes if x in made and x in self._goal}
        return {
            value: home
            for value, home in found.items()
            if not (self._rules.is_variable(home) and task in self._early)
            if self._fits(value, home) and _can_overwrite(launch, self._occupant[home])
        }

    def _fits(self, value: Buffer, home: Buffer) -> bool:
        """An argument's memory is the caller's, and cannot be swapped."""
        return home not in self._rules.arguments or value not in self._mobile

    def _written_homes(self, task: _Task) -> set[Buffer]:
        taken = (self._memory_of(source) for source in task.sources)
        return {*self._homes(task).values(), *(x for x in taken if x in self._updates)}

    def _awaited_sources(self, task: _Task) -> list[Buffer]:
        """Those that it could take over, but for their other readers."""
        shared = [source for source in task.sources if len(self._readers[source]) > 1]
        if not shared or isinstance(task.launch, Kernel):
            return shared
        return [source for source in shared if source not in task.launch.reads]

    def _should_wait(self, task: _Task) -> bool:
        homes = self._homes(task).values()
        if self._awaited_sources(task) or not all(self._is_free(home, task) for home in homes):
            return True
        if not self._early or task in self._early:
            return False
        return not self._written_homes(task) <= self._rules.arguments

    def _memory_of(self, value: Buffer) -> Buffer:
        return self.memory.get(value, value)

    def _is_free(self, home: Buffer, task: _Task) -> bool:
        """Whether nothing else that is still to come needs what it holds."""
        value = self._occupant[home]
        return value not in self._kept and self._readers[value] <= {task}

    def _may_write(self, home: Buffer, task: _Task) -> bool:
        return self._is_free(home, task) and not (self._early and self._rules.is_variable(home))

    def _emit(self, task: _Task) -> None:
        launch = task.launch
        taken: set[Buffer] = set()
        kept_copies = {}
        for value, copy in task.copies.items():
            (source,) = copy.reads
            if source in taken or not self._can_take_over(task, source, value):
                kept_copies[value] = copy
                continue
            taken.add(source)
            if isinstance(launch, Kernel):
                *earlier, launch = reads.without_conflicts(launch, source)
                self._order += earlier
            self._put(value, self._memory_of(source))
        for value, copy in kept_copies.items():
            home = self._goal.get(value)
            is_unread = home is not None and self._occupant[home] not in task.reads
            if home and is_unread and self._fits(value, home) and self._may_write(home, task):
                self._put(value, home)
            self._order.append(copy)
        for value, home in self._homes(task).items():
            if self._may_write(home, task):
                self._put(value, home)
        self._order.append(launch)

    def _put(self, value: Buffer, memory: Buffer) -> None:
        self.memory[value] = memory
        if memory in self._occupant:
            self._occupant[memory] = value

    def _can_take_over(self, task: _Task, source: Buffer, value: Buffer) -> bool:
        launch = task.launch
        if len(self._readers[source]) > 1:
            return False
        if not isinstance(launch, Kernel) and source in launch.reads:
            return False
        memory = self._memory_of(source)
        if not self._rules.is_outermost or memory not in self._updates:
            return True
        if self._goal.get(value) is not memory:
            return False
        if memory in self._rules.arguments:
            return self._fits(value, memory)
        if isinstance(launch, Kernel):
            return not self._early or memory in self._reversible
        is_last = self._early == {task} and value not in self._mobile
        return is_last and _writes_last([launch], set(task.copies))

    def _read_early_for(self, task: _Task) -> bool:
        """Take the loads of its sources out of the kernels that come later, if all can be."""
        has_helped = False
        for source in self._awaited_sources(task):
            readers = sorted(self._readers[source] - {task})
            if not all(self._can_read_now(reader, source) for reader in readers):
                continue
            has_helped = True
            for reader in readers:
                assert isinstance(reader.launch, Kernel)
                choose = functools.partial(reads.loads_of, buffer=source)
                earlier, reader.launch = reads.read_first(reader.launch, choose)
                self._order += earlier
                reader.reads.remove(source)
                self._readers[source].remove(reader)
        return has_helped

    def _can_read_now(self, reader: _Task, source: Buffer) -> bool:
        kernel = reader.launch
        if not isinstance(kernel, Kernel) or source in reader.sources:
            return False

        def is_possible(load: Load) -> bool:
            needed = {x.buffer for x in expr.loads(load.operands)}
            writers = (self._writer[x] for x in needed if x in self._writer)
            if not needed.isdisjoint(kernel.scratch) or not all(x.is_done for x in writers):
                return False
            if reader.barrier is None or reader.barrier.is_done:
                return True
            extents = stages.extents(expr.axes_in([load]))
            is_static = all(isinstance(x, Turn) for x in locals_in([*extents, load.address]))
            is_checked = reader.condition is None or reader.condition.is_done
            return is_static and (is_checked or all(map(stages.is_in_bounds, expr.loads([load]))))

        found = reads.loads_of(kernel, source)
        return all(reads.is_worth_moving(load) and is_possible(load) for load in found)

    def _finish(self, task: _Task) -> None:
        """Makes ready the tasks that needed this one, and those that it may have held up."""
        task.is_done = True
        for other in task.successors:
            other.waiting -= 1
            if not other.waiting:
                heapq.heappush(self._ready, other)
        released = set(self._held) if self._early == {task} else set()
        self._early.discard(task)
        self._raising.discard(task)
        for buffer in task.reads:
            readers = self._readers[buffer]
            readers.discard(task)
            if len(readers) <= 1:
                released |= readers
                home = self._memory_of(buffer)
                if home in self._updates:
                    released.update(self._makers[home])
        for other in released & self._held.keys():
            del self._held[other]
            heapq.heappush(self._ready, other)

    @functools.cached_property
    def _makers(self) -> dict[Buffer, list[_Task]]:
        """For each home, the tasks that write a value whose goal it is."""
        found = defaultdict(list)
        for task in self._tasks:
            for value in task.launch.writes:
                if value in self._goal:
                    found[self._goal[value]].append(task)
        return found


def _link(tasks: Sequence[_Task], *, checks_overtake: bool) -> dict[Buffer, _Task]:
    """Tell each task which must follow it. Gives the last writer of each buffer.

    With `checks_overtake`, a check need not follow a loop or a branch that raises nothing.
    """
    writer: dict[Buffer, _Task] = {}
    last_raising = last_other = None
    barrier = condition = None
    for task in tasks:
        needed = {writer[buffer] for buffer in task.reads if buffer in writer}
        task.barrier, task.condition = barrier, condition
        needed.update([barrier] if barrier else ())
        if kernels.can_fail(task.launch):  # Errors and effects keep their order.
            needed.update([last_raising] if last_raising else ())
            if not isinstance(task.launch, Check):
                needed.update([last_other] if last_other else ())
            if checks_overtake and not kernels.can_raise(task.launch):
                last_other = task
            else:
                last_raising = task
        if kernels.is_barrier(task.launch):
            barrier = task
        if isinstance(task.launch, Require):
            condition = task
        writer.update(dict.fromkeys(task.launch.writes, task))
        task.waiting = len(needed)
        for other in needed:
            other.successors.append(task)
    return writer


def _can_overwrite(launch: Launch, old: Buffer) -> bool:
    """Whether the launch reads each element of `old` only where it would write it."""
    if old not in launch.reads:
        return True
    if not isinstance(launch, Kernel) or launch.kind == "row":
        return False
    if launch.is_scalar:  # It reads everything before it stores anything.
        return True
    (nest,) = launch.nests
    if any(load.buffer is old for load in expr.loads(nest.bodies)):
        return False
    return all(stages.is_pointwise(load) for load in nest.loads if load.buffer is old)


def _writes_last(launches: Sequence[Launch], buffers: set[Buffer]) -> bool:
    """Whether nothing can fail once one of the buffers has been written."""
    has_written = False
    for launch in launches:
        if has_written and kernels.can_fail(launch):
            return False
        if buffers.isdisjoint(launch.writes):
            continue
        has_written = True
        if isinstance(launch, Branch):
            if not all(_writes_last(arm.steps, buffers) for arm in launch.blocks):
                return False
        elif kernels.can_fail(launch):
            return False
    return True
