"""The memory plan: which updates happen in place, and which temporaries share a slot."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

from gorg.ir import expr, fuse, loops, stages
from gorg.ir.expr import Buffer
from gorg.ir.loops import Interface, Kernel, Launch
from gorg.ir.stages import Stage
from gorg.types.sizes import Size


def place_updates(launches: Sequence[Launch], updates: Mapping[Buffer, Buffer]) -> list[Launch]:
    """Order the launches so that as many as possible can write their variables directly.

    That is safe after every launch that can fail, and every other reader of the old value. A new
    value that has to be computed earlier goes to a temporary, and is copied over at the end.
    """
    variable_of = {new: variable for variable, new in updates.items()}
    buffers = [loops.buffers_of(launch) for launch in launches]
    waiting, consumers = _dependencies(buffers)
    early = _before_failures(launches, consumers)
    readers: dict[Buffer, set[int]] = {variable: set() for variable in updates}
    hopeful: dict[Buffer, int] = {}
    for number, (launch, (reads, writes)) in enumerate(zip(launches, buffers, strict=True)):
        for variable in updates.keys() & reads:
            readers[variable].add(number)
        for variable in (variable_of[buffer] for buffer in writes if buffer in variable_of):
            hopeful.pop(variable, None)
            if number not in early and _can_overwrite(launch, variable):
                hopeful[variable] = number
    wanted: dict[int, list[Buffer]] = defaultdict(list)
    for variable, number in hopeful.items():
        readers[variable].discard(number)
        wanted[number].append(variable)

    def is_clear(variable: Buffer) -> bool:
        return not early and not readers[variable]

    ready = [number for number, count in enumerate(waiting) if not count]
    held: dict[int, None] = {}
    order, homes = [], {}
    while ready or held:
        if not ready:
            del held[number := next(iter(held))]
        elif not all(map(is_clear, wanted[number := heapq.heappop(ready)])):
            held[number] = None
            continue
        homes.update({updates[v]: v for v in wanted[number] if is_clear(v)})
        order.append(launches[number])
        freed = list(held) if early == {number} else []
        early.discard(number)
        for variable in filter(hopeful.__contains__, buffers[number][0]):
            readers[variable].discard(number)
            freed.append(hopeful[variable])
        for other in consumers[number]:
            waiting[other] -= 1
            if not waiting[other]:
                heapq.heappush(ready, other)
        for other in freed:
            if other in held:
                del held[other]
                heapq.heappush(ready, other)

    for variable, new in updates.items():
        if new not in homes and 0 not in variable.shape:
            copy = Stage(variable, expr.load(new, stages.own_index(new)), "update")
            order.append(fuse.kernel_of([copy], [variable]))
    rule = loops.redirect(homes)
    return [
        x.rewritten(rule) if isinstance(x, Kernel) and homes.keys() & x.buffers else x
        for x in order
    ]


def _before_failures(launches: Sequence[Launch], consumers: Mapping[int, list[int]]) -> set[int]:
    """The launches that can fail, and all that they need."""
    found: set[int] = set()
    for number in reversed(range(len(launches))):
        if not isinstance(launches[number], Kernel) or not found.isdisjoint(consumers[number]):
            found.add(number)
    return found


def _dependencies(
    buffers: Sequence[tuple[list[Buffer], list[Buffer]]],
) -> tuple[list[int], dict[int, list[int]]]:
    """For each launch, how many it must follow, and which must follow it."""
    writer: dict[Buffer, int] = {}
    counts, consumers = [], defaultdict(list)
    for number, (reads, writes) in enumerate(buffers):
        needed = {writer[buffer] for buffer in reads + writes if buffer in writer}
        counts.append(len(needed))
        for other in needed:
            consumers[other].append(number)
        writer.update(dict.fromkeys(writes, number))
    return counts, consumers


def _can_overwrite(launch: Launch, variable: Buffer) -> bool:
    """Whether the launch reads each element of the variable only where it would write it."""
    if not isinstance(launch, Kernel) or launch.kind in ("row", "scatter"):
        return False
    (nest,) = launch.nests
    return not any(load.buffer is variable for load in expr.loads(nest.bodies)) and all(
        stages.is_pointwise(load) for load in nest.loads if load.buffer is variable
    )


def assign_slots(
    launches: Sequence[Launch], interface: Interface, *, share: bool
) -> tuple[tuple[Buffer, ...], ...]:
    """Give each temporary a slot that is free for its lifetime, by choice one of its own size."""
    outputs = (tensor.buffer for tensor in interface.outputs)
    external = {*interface.inputs, *outputs, *interface.variables, *interface.constants}
    touched = [
        [b for part in loops.buffers_of(x) for b in part if b not in external] for x in launches
    ]
    last_use = {buffer: number for number, buffers in enumerate(touched) for buffer in buffers}
    slots: list[list[Buffer]] = []
    slot_of: dict[Buffer, list[Buffer]] = {}
    free: dict[Size, list[list[Buffer]]] = {}
    for number, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer in slot_of:
                continue
            size = loops.byte_count(buffer)
            # Failing an exact fit, take the slot freed last, which is likeliest to be in cache.
            if (key := size if size in free else next(reversed(free), None)) is None:
                slots.append(slot := [])
            else:
                slot = free[key].pop()
                if not free[key]:
                    del free[key]
            slot.append(buffer)
            slot_of[buffer] = slot
        for buffer in dict.fromkeys(buffers):
            if share and last_use[buffer] == number:
                free.setdefault(loops.byte_count(buffer), []).append(slot_of[buffer])
    return tuple(map(tuple, slots))
