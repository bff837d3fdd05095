"""From stages to a program: the passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from gorg.ir import fuse, inline, loops, memory, reshape_loops
from gorg.ir.expr import Buffer
from gorg.ir.loops import Interface, Kernel, Launch, Program
from gorg.ir.stages import Step


@attrs.frozen
class Tuning:
    """The few things that the passes need to know of a target."""

    fits_scratch: Callable[[Buffer], bool]
    """Whether each worker can keep a private row of this type."""
    few_outputs: int
    """A reduction with no more outputs than this is split into chunks of about `chunk` elements."""
    chunk: int
    share_slots: bool = True


def optimize(steps: Sequence[Step], interface: Interface, tuning: Tuning) -> Program:
    kept = {*(tensor.buffer for tensor in interface.outputs), *interface.updates.values()}
    steps = inline.inline_views(steps, kept)
    steps = inline.merge_contractions(steps, kept)
    steps = inline.inline_producers(steps, kept)
    launches = fuse.fuse_stages(steps, kept)
    launches = fuse.fuse_rows(launches, kept, tuning.fits_scratch)
    launches = memory.place_updates(launches, interface.updates)
    launches = [part for launch in launches for part in _reshaped(launch, tuning)]
    slots = memory.assign_slots(launches, interface, share=tuning.share_slots)
    return Program(_without_unread_constants(interface, launches), tuple(launches), slots)


def _without_unread_constants(interface: Interface, launches: Sequence[Launch]) -> Interface:
    read = {buffer for launch in launches for buffer in loops.buffers_of(launch)[0]}
    constants = {buffer: array for buffer, array in interface.constants.items() if buffer in read}
    return attrs.evolve(interface, constants=constants)


def _reshaped(launch: Launch, tuning: Tuning) -> Sequence[Launch]:
    if not isinstance(launch, Kernel):
        return [launch]
    merged = reshape_loops.merge_axes(launch)
    return reshape_loops.split_reduction(merged, tuning.few_outputs, tuning.chunk)
