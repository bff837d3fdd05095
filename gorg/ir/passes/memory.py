"""Ordering launches so that as many as possible can write their variables in place.

    map_0:
      for i0 < 30
        tmp0[i0] = (var0[i0] * 2.0)
    map_1:
      for i0 < 30
        out0[i0] = tmp0[29 - i0]
    reduce_2:
      for i0 < n
        r0 = dot over i1 < 30 of (in0[30*i0 + i1] * var0[i1])
        out1[i0] = r0

becomes

    reduce_0:
      for i0 < n
        r0 = dot over i1 < 30 of (in0[30*i0 + i1] * var0[i1])
        out1[i0] = r0
    map_1:
      for i0 < 30
        var0[i0] = (var0[i0] * 2.0)
    map_2:
      for i0 < 30
        out0[i0] = var0[29 - i0]

That is safe after every other reader of the old value and, since variables outlive a call that
fails, after every launch that can fail. A new value that has to be computed earlier goes to a
temporary, and is copied over at the end. A loop's carries are placed as variables are, but a
failure does not hold them up.

Launches are known here by their positions in the order that the pass is given.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import expr, kernels, stages
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch
from gorg.ir.passes import fuse
from gorg.ir.regions import Destination, Loop
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Stage


@each_block
def place_updates(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    launches = [_with_carries_placed(launch) for launch in launches]
    if not scope.updates:
        return launches
    schedule = _Schedule(launches, scope)
    order = schedule.ordered()
    for variable, new in scope.updates.items():
        if new not in schedule.in_place and 0 not in variable.shape:
            copy = Stage(variable, stages.own_load(new), "update")
            order.append(fuse.kernel_of([copy], [variable]))
    return kernels.moved(order, schedule.in_place)


def _with_carries_placed(launch: Launch) -> Launch:
    """The body of a loop has been through this pass, so it leaves each carry in `current`."""
    if not isinstance(launch, Loop):
        return launch
    carries = tuple(attrs.evolve(carry, following=carry.current) for carry in launch.carries)
    return attrs.evolve(launch, carries=carries)


class _Schedule:
    """List scheduling: the first launch that is ready goes next, unless waiting saves a copy."""

    def __init__(self, launches: Sequence[Launch], scope: Scope) -> None:
        self._updates = scope.updates
        self._variable_of = {new: variable for variable, new in scope.updates.items()}
        self._copies = _starting_copies(launches, self._variable_of)
        aside = set(self._copies.values())
        self._launches = [launch for launch in launches if launch not in aside]
        self._reads = [
            x.reads + self._copies[x].reads if x in self._copies else x.reads
            for x in self._launches
        ]
        self._waiting, self._successors = _dependencies(self._launches, self._reads)

        self._early = self._before_failures() if scope.is_outermost else set()
        """The launches still to come that can fail, or that such a one needs."""
        self._writer = self._candidates()
        """For each variable that may be written in place, the launch that would do so."""
        self._writes: dict[int, list[Buffer]] = defaultdict(list)
        for variable, position in self._writer.items():
            self._writes[position].append(variable)
        self._readers: dict[Buffer, set[int]] = defaultdict(set)
        """For each of those, the other launches still to come that read its old value."""
        for position, reads in enumerate(self._reads):
            for variable in self._writer.keys() & reads:
                if position != self._writer[variable]:
                    self._readers[variable].add(position)

        self._ready = [position for position, count in enumerate(self._waiting) if not count]
        self._held: dict[int, None] = {}
        """Ready too, but they could not write in place yet."""
        self.in_place: dict[Buffer, Destination] = {}
        """The new values that go straight to their variables."""

    def _before_failures(self) -> set[int]:
        found: set[int] = set()
        for position, launch in reversed(list(enumerate(self._launches))):
            if kernels.can_fail(launch) or not found.isdisjoint(self._successors[position]):
                found.add(position)
        return found

    def _candidates(self) -> dict[Buffer, int]:
        pinned = kernels.pinned(self._launches)
        found: dict[Buffer, int] = {}
        for position, launch in enumerate(self._launches):
            for new in filter(self._variable_of.__contains__, launch.writes):
                variable = self._variable_of[new]
                if variable in found and self._launches[found[variable]] in self._copies:
                    continue  # A further scatter goes wherever the first one does.
                found.pop(variable, None)  # Otherwise the last launch that writes it decides.
                is_able = launch in self._copies or _can_overwrite(launch, variable)
                if is_able and position not in self._early and new not in pinned:
                    found[variable] = position
        return found

    def ordered(self) -> list[Launch]:
        order: list[Launch] = []
        while self._ready or self._held:
            position = self._take_next()
            for variable in filter(self._is_free, self._writes[position]):
                self.in_place[self._updates[variable]] = Destination(variable)
            launch = self._launches[position]
            if launch in self._copies and launch.writes[0] not in self.in_place:
                order.append(self._copies[launch])
            order.append(launch)
            self._finish(position)
        return order

    def _is_free(self, variable: Buffer) -> bool:
        """Whether nothing that is still to come needs its old value."""
        return not self._early and not self._readers[variable]

    def _take_next(self) -> int:
        while self._ready:
            position = heapq.heappop(self._ready)
            if all(map(self._is_free, self._writes[position])):
                return position
            self._held[position] = None
        # All wait for each other, as in a swap. The first gives up, and writes a temporary.
        position = next(iter(self._held))
        del self._held[position]
        return position

    def _finish(self, position: int) -> None:
        """Makes ready the launches that needed this one, and those that it may have held up."""
        for other in self._successors[position]:
            self._waiting[other] -= 1
            if not self._waiting[other]:
                heapq.heappush(self._ready, other)
        released = set(self._held) if self._early == {position} else set()
        self._early.discard(position)
        for variable in self._writer.keys() & self._reads[position]:
            self._readers[variable].discard(position)
            released.add(self._writer[variable])
        for other in released & self._held.keys():
            del self._held[other]
            heapq.heappush(self._ready, other)


def _starting_copies(
    launches: Sequence[Launch], variable_of: Mapping[Buffer, Buffer]
) -> dict[Launch, Kernel]:
    """For each scatter into a variable, the copy that it starts from. In place, it needs none."""
    unused: dict[Buffer, Kernel] = {}
    found: dict[Launch, Kernel] = {}
    for launch in launches:
        if not isinstance(launch, Kernel) or launch.writes[0] not in variable_of:
            continue
        new = launch.writes[0]
        if kernels.copied(launch) is variable_of[new]:
            unused[new] = launch
        elif new in unused:
            copy = unused.pop(new)
            if variable_of[new] not in launch.reads:  # It would read what it has just changed.
                found[launch] = copy
    return found


def _dependencies(
    launches: Sequence[Launch], reads: Sequence[list[Buffer]]
) -> tuple[list[int], dict[int, list[int]]]:
    """For each launch, how many it must follow, and which must follow it."""
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = defaultdict(list)
    last_fallible: int | None = None
    counts = []
    successors = defaultdict(list)
    for position, launch in enumerate(launches):
        needed = {writer[x] for x in reads[position] + launch.writes if x in writer}
        for buffer in launch.writes:
            needed.update(readers.pop(buffer, ()))
            writer[buffer] = position
        for buffer in reads[position]:
            readers[buffer].append(position)
        if kernels.can_fail(launch):  # Errors and effects keep their order.
            if last_fallible is not None:
                needed.add(last_fallible)
            last_fallible = position
        counts.append(len(needed))
        for other in needed:
            successors[other].append(position)
    return counts, successors


def _can_overwrite(launch: Launch, variable: Buffer) -> bool:
    """Whether the launch reads each element of the variable only where it would write it."""
    if not isinstance(launch, Kernel) or launch.kind in ("row", "scatter"):
        return False
    if launch.is_scalar:  # It reads everything before it stores anything.
        return True
    (nest,) = launch.nests
    if any(load.buffer is variable for load in expr.loads(nest.bodies)):
        return False
    return all(stages.is_pointwise(load) for load in nest.loads if load.buffer is variable)
