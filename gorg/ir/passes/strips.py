"""Computing a swollen buffer a strip of rows at a time, and using each strip while it is in cache.

    for i0 < 4096, i1 < 1024: tmp0[i0, i1] = dot over i2 < 8 of (in0[i0, i2] * in1[i2, i1])
    for i0 < 4096: out0[i0] = max over i1 < 1024 of tmp0[i0, i1]

becomes

    loop t0 < 64:
      for i0 < 64, i1 < 1024:
        tmp1[i0, i1] = dot over i2 < 8 of (in0[i0 + 64*t0, i2] * in1[i2, i1])
      for i0 < 64: tmp2[i0] = max over i1 < 1024 of tmp1[i0, i1]
      export out0[64*t0:] = tmp2

So attention stores no scores, and nor does a kernel matrix times a vector, or a search for the
nearest points. `swollen.py` says which buffers those are, and which stages are their sinks. Here
each sink joins a group, with all the swollen stages that it needs, and `strip_loops.py` makes each
group a loop. A sink that must wait for a group's results, as a gradient waits for the loss, starts
another. That computes the swollen buffers again, and reads the first's row maxima and sums.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Load
from gorg.ir.passes import strip_loops, swollen
from gorg.ir.passes.prune import prune
from gorg.ir.regions import Block, Branch, Loop
from gorg.ir.scope import Scope
from gorg.ir.stages import Scatter, Stage, Step
from gorg.types.budget import TooComplexError

# How often a buffer may be computed: for a value, its gradient, and the gradient of that. An
# iteration that goes over one matrix many times is better off with it stored.
_MOST_TIMES = 3
# The instructions for each element, if it is more than once. Heads of 256 features are within it,
# and a symbolic number of them is taken to be.
_MOST_REPEATED_WORK = 300
# To store one buffer can mean storing others. This bounds the search, and so keeps it linear.
_MOST_ROUNDS = 6


def cut_into_strips(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    side = scope.tuning.cached_side
    if side is None:
        return steps
    try:
        return _block(steps, [*scope.kept, *_beside_caches(steps, scope)], side, depth=0)
    except TooComplexError:
        return steps


def _beside_caches(steps: Sequence[Step], scope: Scope) -> Iterator[Buffer]:
    """What is made from or with a variable that has been partly updated, such as cached keys.

    Ctrl-C can stop a loop, where variables must be whole. So a loop would need a copy of it.
    """
    variables = scope.interface.updated_variables
    caches: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Scatter):
            start = stages.copied(step.start, step.buffer.shape)
            if start in variables or start in caches:
                caches.add(step.buffer)
        elif isinstance(step, Stage) and not caches.isdisjoint(step.reads):
            yield from (step.buffer, *step.reads)


def _block(steps: Sequence[Step], kept: Iterable[Buffer], side: int, depth: int) -> list[Step]:
    steps = [_inside(step, side, depth) for step in steps]
    kept = list(kept)
    result: list[Step] = []
    plan = _plan(steps, set(kept), side)
    for item in plan or steps:
        if isinstance(item, _Group):
            result += strip_loops.looped(item.in_order(), item.swollen_members(), side, depth)
        else:
            result.append(item)
    return prune(result, kept) if plan else result


def _inside(step: Step, side: int, depth: int) -> Step:
    if not isinstance(step, Loop | Branch):
        return step
    updates = step.updates if isinstance(step, Loop) else {}
    inner = depth + isinstance(step, Loop)

    def changed(block: Block[Step]) -> Block[Step]:
        kept = [*block.exports, *updates.values()]
        return block.with_steps(_block(block.steps, kept, side, inner))

    return step.map_blocks(changed)


def _plan(steps: Sequence[Step], stored: set[Buffer], side: int) -> list[Step | _Group] | None:
    """None if all is to stay as it is."""
    for _ in range(_MOST_ROUNDS):
        found, needed = swollen.find(steps, stored, side)
        if not found:
            return None
        if not needed:
            plan = _grouped(steps, found)
            needed = _not_worthwhile([x for x in plan if isinstance(x, _Group)])
            if not needed:
                return plan
        stored |= swollen.with_sources(needed, found)
    return None


def _not_worthwhile(groups: Sequence[_Group]) -> set[Buffer]:
    """The swollen buffers that are better stored."""
    times = Counter(stage for group in groups for stage in group.swollen_members())
    found = set()
    for stage, count in times.items():
        work = stages.point_count(stage.reduced) * expr.cost([stage.body])
        is_cheap = not isinstance(work, int) or work <= _MOST_REPEATED_WORK
        if count > (_MOST_TIMES if is_cheap else 1):
            found.add(stage.buffer)
    return found


def _grouped(steps: Sequence[Step], found: Mapping[Buffer, Stage]) -> list[Step | _Group]:
    """The steps in a new order, with groups in place of the swollen stages and their sinks."""
    positions = {step: position for position, step in enumerate(steps)}
    plan: list[Step | _Group] = []
    group = _Group(found, positions)

    def close() -> _Group:
        plan.extend([group, *group.waiting.values()] if group.members else [])
        return _Group(found, positions)

    for step in steps:
        if not isinstance(step, Stage):
            if group.precedes(step):  # It may have effects, which keep their order.
                group = close()
            plan.append(step)
        elif step.buffer in found:
            continue
        elif any(buffer in found for buffer in step.reads):
            if not group.take(step):
                group = close()
                is_taken = group.take(step)
                assert is_taken, "a sink does not fit an empty group"
        elif group.precedes(step):
            group.waiting[step.buffer] = step
        else:
            plan.append(step)
    close()
    return plan


class _Group:
    """The stages of one loop. Each reads only its own rows of the others."""

    def __init__(self, found: Mapping[Buffer, Stage], positions: Mapping[Step, int]) -> None:
        self._swollen = found
        self._positions = positions
        self.members: dict[Buffer, strip_loops.Member] = {}
        self.waiting: dict[Buffer, Stage] = {}
        """Other stages that need its results. They follow it, unless a sink needs them."""

    def in_order(self) -> list[strip_loops.Member]:
        return sorted(self.members.values(), key=lambda member: self._positions[member.stage])

    def swollen_members(self) -> list[Stage]:
        return [self._swollen[buffer] for buffer in self.members if buffer in self._swollen]

    def precedes(self, step: Step) -> bool:
        return any(buffer in self.members or buffer in self.waiting for buffer in step.reads)

    def take(self, sink: Stage) -> bool:
        """Adds the sink, and all that it needs, if they fit. They always fit an empty group."""
        first = next(load for load in sink.loads if load.buffer in self._swollen)
        axes = swollen.leading_axes(sink, first)
        assert axes is not None
        new = {sink.buffer: strip_loops.Member(sink, axes)}
        pending = list(new.values())
        is_connected = not self.members
        while pending:
            reader = pending.pop()
            for load in reader.stage.loads:
                buffer = load.buffer
                is_connected = is_connected or buffer in self.members
                source = self.members.get(buffer) or new.get(buffer)
                if source is None:
                    stage = self._swollen.get(buffer) or self.waiting.get(buffer)
                    if stage is None:
                        continue
                    source = new[buffer] = strip_loops.Member(stage, _followed(reader, load))
                    pending.append(source)
                if not _reads_own_rows(reader, load, source):
                    return False
                if buffer in self._swollen and source.axes != source.stage.own_axes[:-1]:
                    return False
        if is_connected:
            self.members |= new
            for buffer in new:
                self.waiting.pop(buffer, None)
        return is_connected


def _followed(reader: strip_loops.Member, load: Load) -> tuple[Axis, ...]:
    """The axes of the loaded buffer that the reader's batch and rows go along."""
    pairs = zip(load.index, stages.axes_of(load.buffer.shape), strict=True)
    axes = dict(reversed(list(pairs)))  # Along a diagonal, the first.
    return tuple(axes[x.size] for x in reader.axes if x.size in axes)


def _reads_own_rows(reader: strip_loops.Member, load: Load, source: strip_loops.Member) -> bool:
    is_alike = stages.extents(source.axes) == stages.extents(reader.axes)
    is_aligned = is_alike and source.axes == _followed(reader, load)
    return is_aligned and not source.sums_rows and swollen.can_cut(source.stage, source.axes)
