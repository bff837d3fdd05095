"""Removing the steps that nothing needs, and the carries and results of loops and branches.

    tmp0[] = in0[]
    tmp1[] = in0[]
    loop t0 < 9:
      carry out0 from tmp0
      carry tmp2 from tmp1
      tmp3[] = neg(out0[])
      tmp4[] = (out0[] * tmp2[])
      next out0 = tmp3
      next tmp2 = tmp4

becomes

    tmp0[] = in0[]
    loop t0 < 9:
      carry out0 from tmp0
      tmp3[] = neg(out0[])
      next out0 = tmp3

Each pass that leaves stages unused ends with this.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import attrs

from gorg.ir import regions
from gorg.ir.expr import Buffer
from gorg.ir.regions import Block, Branch, Loop
from gorg.ir.stages import Check, HostCall, Step


def prune(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """A check or an effect is always needed, and so is a loop or branch around one."""
    needed = set(kept)
    live = []
    for step in reversed(steps):
        if needed.isdisjoint(step.writes) and not any(map(_is_effect, regions.walk([step]))):
            continue
        if isinstance(step, Loop):
            step = _loop(step, needed)
        elif isinstance(step, Branch):
            step = step.map_blocks(functools.partial(_block, needed=needed))
        needed.update(step.reads)
        live.append(step)
    return live[::-1]


def _is_effect(step: Step) -> bool:
    return isinstance(step, Check) or (isinstance(step, HostCall) and step.is_effect)


def _block(
    block: Block[Step], needed: Collection[Buffer], more: Sequence[Buffer] = ()
) -> Block[Step]:
    exports = {own: place for own, place in block.exports.items() if place.buffer in needed}
    pruned = Block(tuple(prune(block.steps, [*exports, *more])), exports)
    if block.captures is None:
        return pruned
    read = set(pruned.reads)
    return attrs.evolve(pruned, captures=tuple(x for x in block.captures if x in read))


def _loop(loop: Loop[Step], needed: Collection[Buffer]) -> Loop[Step]:
    """A carry is needed if its result is, or if what is needed reads it."""
    live = {x.current for x in loop.carries if x.current in needed or x.current is loop.going}
    while True:
        carries = tuple(carry for carry in loop.carries if carry.current in live)
        body = _block(loop.body, needed, [carry.following for carry in carries])
        read = {carry.current for carry in loop.carries}.intersection(body.reads)
        if read <= live:
            return attrs.evolve(loop, carries=carries, body=body)
        live |= read
