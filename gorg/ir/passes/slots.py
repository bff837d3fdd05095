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

from collections.abc import Iterator, Sequence

import attrs

from gorg.ir import regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Launch, Program, byte_count
from gorg.ir.scope import Scope
from gorg.types.sizes import Size


def assign_slots(launches: Sequence[Launch], scope: Scope) -> Program:
    interface = scope.interface
    uses = [[x for x in buffers if x not in interface.buffers] for buffers in _uses(launches)]
    slots = _allocate(uses, share=scope.tuning.share_slots)
    read = set(regions.reads(launches))
    constants = {buffer: array for buffer, array in interface.constants.items() if buffer in read}
    return Program(attrs.evolve(interface, constants=constants), tuple(launches), slots)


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
