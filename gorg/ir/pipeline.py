"""From stages to a program: the passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from gorg.ir import (
    fuse,
    inline,
    layouts,
    loops,
    memory,
    recurrences,
    reshape_loops,
    scatters,
    short_axes,
    stages,
    trials,
    unroll,
)
from gorg.ir.expr import Buffer
from gorg.ir.loops import Choice, Interface, Kernel, Launch, Program, Repeat
from gorg.ir.stages import Block, Branch, Home, Loop, Step


@attrs.frozen
class Tuning:
    """The few things that the passes need to know of a target."""

    fits_scratch: Callable[[Buffer], bool]
    """Whether each worker can keep a private row of this type."""
    few_outputs: int
    """A reduction with no more outputs than this is split into chunks of about `chunk` elements."""
    chunk: int
    share_slots: bool = True
    has_vectors: bool = False


def optimize(steps: Sequence[Step], interface: Interface, tuning: Tuning) -> Program:
    outputs = [tensor.buffer for tensor in interface.outputs]
    steps = inline.inline_views(steps, kept := [*outputs, *interface.updates.values()])
    if moved := recurrences.batched(steps):
        steps = inline.inline_views(moved, kept)
    steps = layouts.with_plain_operands(steps)
    launches = _launches(Block(tuple(steps), {}), interface.updates, tuning, outputs)
    slots = memory.assign_slots(launches, interface, share=tuning.share_slots)
    return Program(_without_unread_constants(interface, launches), launches, slots)


def _launches(
    block: Block,
    updates: Mapping[Buffer, Buffer],
    tuning: Tuning,
    outputs: Sequence[Buffer] | None = None,
) -> tuple[Launch, ...]:
    """Only the whole program has `outputs`."""
    kept = {*(outputs or ()), *block.exports, *updates.values()}
    steps = inline.merge_contractions(block.steps, kept)
    steps = short_axes.written_out(unroll.unroll(steps, kept))
    steps = inline.inline_producers(steps, kept)
    launches = fuse.fuse_stages(steps, kept, lambda step: _region(step, tuning))
    launches = fuse.fuse_rows(launches, kept, tuning.fits_scratch)
    launches = scatters.chain(launches, kept, updates)
    carries = (carry for step in steps if isinstance(step, Loop) for carry in step.carries)
    homes = {carry.initial: Home(carry.current) for carry in carries}
    launches = [_entered(x, homes) for x in loops.moved(launches, {**homes, **block.exports})]
    launches = memory.place_updates(launches, updates, outlive=outputs is not None)
    if outputs is not None:
        launches = trials.without_copies(launches, updates)
    return tuple(part for launch in launches for part in _reshaped(launch, tuning))


def _region(step: Loop | Branch, tuning: Tuning) -> Launch:
    reads, writes = stages.reads(step), stages.writes(step)
    if isinstance(step, Branch):
        arms = tuple(_launches(arm, {}, tuning) for arm in step.arms)
        return Choice(step.selector, arms, reads, writes)
    updates = {x.current: x.following for x in step.carries if x.following is not x.current}
    return Repeat(step.turn, step.going, _launches(step.body, updates, tuning), reads, writes)


def _entered(launch: Launch, homes: Mapping[Buffer, Home]) -> Launch:
    """A loop whose first carries are now computed where it keeps them."""
    if not isinstance(launch, Repeat):
        return launch
    return attrs.evolve(launch, reads=[homes[x].buffer if x in homes else x for x in launch.reads])


def _without_unread_constants(interface: Interface, launches: Sequence[Launch]) -> Interface:
    read = {buffer for launch in launches for buffer in loops.buffers_of(launch)[0]}
    constants = {buffer: array for buffer, array in interface.constants.items() if buffer in read}
    return attrs.evolve(interface, constants=constants)


def _reshaped(launch: Launch, tuning: Tuning) -> Sequence[Launch]:
    if not isinstance(launch, Kernel):
        return [launch]
    merged = reshape_loops.split_axes(reshape_loops.merge_axes(launch))
    parts = reshape_loops.split_reduction(merged, tuning.few_outputs, tuning.chunk)
    return reshape_loops.split_epilogue(merged) if tuning.has_vectors and not parts[1:] else parts
