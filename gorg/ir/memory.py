"""The memory plan: which updates happen in place, and which temporaries share a slot."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gorg.ir import expr, fuse, loops, scatters, stages
from gorg.ir.expr import Buffer
from gorg.ir.loops import Interface, Kernel, Launch
from gorg.ir.stages import Home, Stage
from gorg.types.sizes import Size


def place_updates(
    launches: Sequence[Launch], updates: Mapping[Buffer, Buffer], *, outlive: bool
) -> list[Launch]:
    """Order the launches so that as many as possible can write their variables directly.

    That is safe after every other reader of the old value and, if the variables `outlive` a call
    that fails, after every launch that can. A new value that has to be computed earlier goes to a
    temporary, and is copied over at the end. A loop's carries are placed in the same way.
    """
    if not updates:
        return list(launches)
    variable_of = {new: variable for variable, new in updates.items()}
    launches, copies = _without_copies(launches, variable_of)
    buffers = [
        (x.reads + copies[x].reads, x.writes)
        if isinstance(x, Kernel) and x in copies
        else loops.buffers_of(x)
        for x in launches
    ]
    waiting, consumers = _dependencies(launches, buffers)
    early = _before_failures(launches, consumers) if outlive else set()
    # Only a kernel can be told that what it reads has moved.
    others = (part for x, part in zip(launches, buffers, strict=True) if not isinstance(x, Kernel))
    fixed = {buffer for reads, _ in others for buffer in reads}
    readers: dict[Buffer, set[int]] = {variable: set() for variable in updates}
    hopeful: dict[Buffer, int] = {}
    for number, (launch, (reads, writes)) in enumerate(zip(launches, buffers, strict=True)):
        for variable in updates.keys() & reads:
            readers[variable].add(number)
        for variable in (variable_of[buffer] for buffer in writes if buffer in variable_of):
            if variable in hopeful and launches[hopeful[variable]] in copies:
                continue  # A further scatter goes wherever the first one does.
            hopeful.pop(variable, None)
            can = launch in copies or _can_overwrite(launch, variable)
            if can and number not in early and updates[variable] not in fixed:
                hopeful[variable] = number
    wanted: dict[int, list[Buffer]] = defaultdict(list)
    for variable, number in hopeful.items():
        readers[variable].discard(number)
        wanted[number].append(variable)

    def is_clear(variable: Buffer) -> bool:
        return not early and not readers[variable]

    ready = [number for number, count in enumerate(waiting) if not count]
    held: dict[int, None] = {}
    order: list[Launch] = []
    homes: dict[Buffer, Home] = {}
    while ready or held:
        if not ready:
            del held[number := next(iter(held))]
        elif not all(map(is_clear, wanted[number := heapq.heappop(ready)])):
            held[number] = None
            continue
        homes.update({updates[v]: Home(v) for v in wanted[number] if is_clear(v)})
        if (copy := copies.get(launches[number])) and copy.writes[0] not in homes:
            order.append(copy)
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
            stage = Stage(variable, expr.load(new, stages.own_index(new)), "update")
            order.append(fuse.kernel_of([stage], [variable]))
    return loops.moved(order, homes)


def _without_copies(
    launches: Sequence[Launch], variable_of: Mapping[Buffer, Buffer]
) -> tuple[list[Launch], dict[Launch, Kernel]]:
    """Set aside the copy that a scatter into a variable starts from: in place, it needs none."""
    starts: dict[Buffer, Kernel] = {}
    copies: dict[Launch, Kernel] = {}
    for kernel in (launch for launch in launches if isinstance(launch, Kernel)):
        if (variable := variable_of.get(new := kernel.writes[0])) is None:
            continue
        if scatters.copied(kernel) is variable:
            starts[new] = kernel
        elif (start := starts.pop(new, None)) and variable not in kernel.reads:
            copies[kernel] = start
    aside = set(copies.values())
    return [launch for launch in launches if launch not in aside], copies


def _before_failures(launches: Sequence[Launch], consumers: Mapping[int, list[int]]) -> set[int]:
    """The launches that can fail, and all that they need."""
    found: set[int] = set()
    for number in reversed(range(len(launches))):
        if not isinstance(launches[number], Kernel) or not found.isdisjoint(consumers[number]):
            found.add(number)
    return found


def _dependencies(
    launches: Sequence[Launch],
    buffers: Sequence[tuple[list[Buffer], list[Buffer]]],
) -> tuple[list[int], dict[int, list[int]]]:
    """For each launch, how many it must follow, and which must follow it."""
    writer: dict[Buffer, int] = {}
    readers: dict[Buffer, list[int]] = defaultdict(list)
    counts, consumers, last_effect = [], defaultdict(list), list[int]()
    for number, (reads, writes) in enumerate(buffers):
        needed = {writer[buffer] for buffer in reads + writes if buffer in writer}
        needed.update(other for buffer in writes for other in readers.pop(buffer, ()))
        if not isinstance(launches[number], Kernel):
            needed, last_effect = needed.union(last_effect), [number]
        counts.append(len(needed))
        for other in needed:
            consumers[other].append(number)
        writer.update(dict.fromkeys(writes, number))
        for buffer in reads:
            readers[buffer].append(number)
    return counts, consumers


def _can_overwrite(launch: Launch, variable: Buffer) -> bool:
    """Whether the launch reads each element of the variable only where it would write it."""
    if not isinstance(launch, Kernel) or launch.kind in ("row", "scatter"):
        return False
    (nest,) = launch.nests
    return launch.is_scalar or (
        not any(load.buffer is variable for load in expr.loads(nest.bodies))
        and all(stages.is_pointwise(load) for load in nest.loads if load.buffer is variable)
    )


def _uses(launches: Sequence[Launch]) -> Iterator[list[Buffer]]:
    """What a loop or branch shares with the outside is in use from its start to its end."""
    for launch in launches:
        reads, writes = loops.buffers_of(launch)
        yield reads + writes
        if inner := loops.inside(launch):
            yield from _uses(inner)
            yield reads + writes


def assign_slots(
    launches: Sequence[Launch], interface: Interface, *, share: bool
) -> tuple[tuple[Buffer, ...], ...]:
    """Give each temporary a slot that is free for its lifetime, by choice one of its own size."""
    external = {*interface.arrays, *interface.variables, *interface.constants}
    touched = [[b for b in buffers if b not in external] for buffers in _uses(launches)]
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
