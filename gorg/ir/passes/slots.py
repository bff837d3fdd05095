"""Sharing memory between temporaries that are never live together.

    reduce_0:
      for i0 < n
        r0 = dot over i1 < n of (in0[i0*n + i1] * in1[i1])
        tmp0[i0] = r0
    reduce_1:
      for i0 < n
        r0 = dot over i1 < n of (in0[i0*n + i1] * tmp0[i1])
        tmp1[i0] = r0
    reduce_2:
      for i0 < n
        r0 = dot over i1 < n of (in0[i0*n + i1] * tmp1[i1])
        tmp2[i0] = r0
    reduce_3:
      for i0 < n
        r0 = dot over i1 < n of (in0[i0*n + i1] * tmp2[i1])
        out0[i0] = r0

becomes

    ...
    slot 0: tmp0: f64[n], tmp2: f64[n]
    slot 1: tmp1: f64[n]

Constants that the passes have left unread are dropped here too, so that they take no memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

import attrs

from gorg.ir import regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Launch, Program, Swap, byte_count, is_barrier
from gorg.ir.regions import Branch, Loop
from gorg.ir.scope import Scope
from gorg.ir.sizing import Allocate, is_dynamic
from gorg.types.local_sizes import locals_in
from gorg.types.sizes import Size


def assign_slots(launches: Sequence[Launch], scope: Scope) -> Program:
    interface = scope.interface
    uses = [[x for x in buffers if x not in interface.buffers] for buffers in _uses(launches)]
    swapped = set(regions.writes(x for x in regions.walk(launches) if isinstance(x, Swap)))
    alone = dict.fromkeys(x for buffers in uses for x in buffers if is_dynamic(x) or x in swapped)
    uses = [[x for x in buffers if x not in alone] for buffers in uses]
    slots = (*_allocate(uses, share=scope.tuning.share_slots), *((x,) for x in alone))
    late = [x.buffer for x in interface.outputs if is_dynamic(x.buffer)]
    if alone or late:
        launches = _with_allocations(launches, set(), late)
    read = set(regions.reads(launches))
    constants = {buffer: array for buffer, array in interface.constants.items() if buffer in read}
    return Program(attrs.evolve(interface, constants=constants), tuple(launches), slots)


def _with_allocations(
    launches: Sequence[Launch],
    allocated: Set[Buffer],
    outputs: Sequence[Buffer] = (),
) -> list[Launch]:
    """Room for a buffer is made right after the last barrier before its first use.

    No variable is half-written there. What a loop or a branch gives the size of is allocated in it.
    """
    parts: list[list[Launch]] = [[]]
    allocations: list[list[Launch]] = [[]]
    allocated = set(allocated)
    for launch in launches:
        own = set(launch.sizes) if isinstance(launch, Loop | Branch) else set()
        for buffer in filter(is_dynamic, launch.writes):
            if buffer not in allocated and own.isdisjoint(locals_in(buffer.shape)):
                allocations[-1].append(Allocate(buffer))
                allocated.add(buffer)
        if isinstance(launch, Loop | Branch):
            launch = launch.map_blocks(
                lambda x: x.with_steps(_with_allocations(x.steps, allocated))
            )
            allocated.update(launch.writes)
        parts[-1].append(launch)
        if is_barrier(launch):
            parts.append([])
            allocations.append([])
    allocations[-1] += [Allocate(buffer) for buffer in outputs if buffer not in allocated]
    return [x for first, rest in zip(allocations, parts, strict=True) for x in (*first, *rest)]


def _uses(launches: Sequence[Launch]) -> Iterator[list[Buffer]]:
    """What a loop or branch shares with the outside is in use from its start to its end."""
    for launch in launches:
        buffers = list(dict.fromkeys(launch.reads + launch.writes))
        yield buffers
        inner = regions.inside(launch)
        if inner:
            yield from _uses(inner)
            yield buffers


def _allocate(uses: Sequence[list[Buffer]], *, share: bool) -> tuple[tuple[Buffer, ...], ...]:
    """A linear scan. Each temporary takes a slot at its first use, and frees it after its last."""
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    slots: list[list[Buffer]] = []
    slot_of: dict[Buffer, list[Buffer]] = {}
    free: dict[Size, list[list[Buffer]]] = {}

    def take(size: Size) -> list[Buffer]:
        if not free:
            slots.append([])
            return slots[-1]
        # Failing an exact fit, the size freed last, which is likeliest to be in cache.
        key = size if size in free else next(reversed(free))
        slot = free[key].pop()
        if not free[key]:
            del free[key]
        return slot

    for time, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in slot_of:
                slot_of[buffer] = take(byte_count(buffer))
                slot_of[buffer].append(buffer)
        for buffer in buffers:
            if share and last_use[buffer] == time:
                free.setdefault(byte_count(buffer), []).append(slot_of[buffer])
    return tuple(map(tuple, slots))
