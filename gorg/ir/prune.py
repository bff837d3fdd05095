"""Removing the steps that nothing needs, and the carries and results of loops and branches."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from gorg.ir import stages
from gorg.ir.expr import Buffer
from gorg.ir.stages import Block, Branch, Check, HostCall, Loop, Step


def prune(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """A check or an effect is always needed, and so is a loop or branch around one."""
    needed, live = set(kept), []
    for step in reversed(steps):
        if _has_effect(step) or not needed.isdisjoint(stages.writes(step)):
            if isinstance(step, Loop):
                step = _loop(step, needed)
            elif isinstance(step, Branch):
                step = stages.with_blocks(step, (_block(arm, needed) for arm in step.arms))
            needed.update(stages.reads(step))
            live.append(step)
    return live[::-1]


def _has_effect(step: Step) -> bool:
    if isinstance(step, Loop | Branch):
        return any(_has_effect(inner) for block in stages.blocks(step) for inner in block.steps)
    return isinstance(step, Check) or (isinstance(step, HostCall) and step.is_effect)


def _block(block: Block, needed: Collection[Buffer], more: Sequence[Buffer] = ()) -> Block:
    exports = {own: home for own, home in block.exports.items() if home.buffer in needed}
    return Block(tuple(prune(block.steps, [*exports, *more])), exports)


def _loop(loop: Loop, needed: Collection[Buffer]) -> Loop:
    """A carry is needed if its result is, or if what is needed reads it."""
    live = {x.current for x in loop.carries if x.current in needed or x.current is loop.going}
    while True:
        carries = tuple(carry for carry in loop.carries if carry.current in live)
        body = _block(loop.body, needed, [carry.following for carry in carries])
        read = {carry.current for carry in loop.carries}.intersection(body.reads)
        if read <= live:
            return attrs.evolve(loop, carries=carries, body=body)
        live |= read
