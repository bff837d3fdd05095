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
from collections.abc import Collection, Iterator, Sequence

import attrs

from gorg.ir import expr, regions
from gorg.ir.expr import Buffer
from gorg.ir.regions import Block, Branch, Loop
from gorg.ir.sizing import Bind, Require
from gorg.ir.stages import Check, HostCall, Routine, Scalars, Scatter, Stage, Step
from gorg.types.local_sizes import Local, locals_in


def prune(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """A check or an effect is always needed, and so is a loop or branch around one."""
    needed: set[Buffer | Local] = {*kept, *locals_in(x for buffer in kept for x in buffer.shape)}
    has_sizes = any(map(_bound_by, steps))
    live = []
    for step in reversed(steps):
        if needed.isdisjoint([*step.writes, *_bound_by(step)]) and not _has_effect(step):
            continue
        if isinstance(step, Loop | Branch):
            step = _region(step, needed)
        elif isinstance(step, Routine) and step.extras and needed.isdisjoint(step.extras):
            step = attrs.evolve(step, extras=())
        needed.update(step.reads)
        if has_sizes:
            needed.update(_sizes_in(step))
        live.append(step)
    return live[::-1]


def _bound_by(step: Step) -> Sequence[Local]:
    if isinstance(step, Bind):
        return [step.size]
    return step.sizes if isinstance(step, Loop | Branch) else ()


def _sizes_in(outer: Step) -> Iterator[Local]:
    for step in regions.walk([outer]):
        found = [size for buffer in step.reads + step.writes for size in buffer.shape]
        match step:
            case Stage() | Scatter():
                yield from step.sizes
            case Scalars():
                found += expr.indices(step.values)
            case Check():
                found.append(step.size)
            case Require():
                found += [step.margin, step.index, step.size]
            case Loop():
                found += [step.turn.count or 0, *(size.size for size in step.sizes)]
                found += [y for x in step.body.exports.values() for y in (*x.prefix, x.shift)]
            case HostCall():
                found += [size for x in (*step.inputs, *step.outputs) for size in x.shape]
            case Routine():
                found += step.all_sizes
        yield from locals_in(found)


def _has_effect(step: Step) -> bool:
    match step:
        case Loop(is_repeat=True):
            return any(isinstance(x, HostCall) and x.is_effect for x in regions.walk([step]))
        case Loop() | Branch():
            inner = (x for x in regions.inside(step) if not isinstance(x, Bind))
            return any(map(_has_effect, inner))
        case HostCall():
            return step.is_effect
        case Bind():
            return step.is_exported  # It is for the loop or branch around it to leave out.
    return isinstance(step, Check | Require)


def _region(region: Loop[Step] | Branch[Step], needed: Collection[Buffer | Local]) -> Step:
    shapes = (size for buffer in region.writes if buffer in needed for size in buffer.shape)
    wanted = set(locals_in(shapes))
    unused = {size for size in region.sizes if size not in needed and size not in wanted}
    if unused:
        region = attrs.evolve(region, sizes=tuple(x for x in region.sizes if x not in unused))
        region = region.map_blocks(functools.partial(_without_binding, unused))
    if isinstance(region, Loop):
        return _loop(region, needed)
    defaults = {own: first for own, first in region.defaults.items() if own in needed}
    return attrs.evolve(region, defaults=defaults).map_blocks(lambda arm: _block(arm, needed))


def _without_binding(sizes: Collection[Local], block: Block[Step]) -> Block[Step]:
    return block.with_steps(x for x in block.steps if not (isinstance(x, Bind) and x.size in sizes))


def _block(
    block: Block[Step], needed: Collection[Buffer | Local], more: Sequence[Buffer] = ()
) -> Block[Step]:
    exports = {own: place for own, place in block.exports.items() if place.buffer in needed}
    pruned = Block(tuple(prune(block.steps, [*exports, *more])), exports)
    if block.captures is None:
        return pruned
    read = set(pruned.reads)
    return attrs.evolve(pruned, captures=tuple(x for x in block.captures if x in read))


def _loop(loop: Loop[Step], needed: Collection[Buffer | Local]) -> Loop[Step]:
    """A carry is needed if its result is, or if what is needed reads it."""
    live = {x.current for x in loop.carries if x.current in needed or x.current is loop.going}
    while True:
        carries = tuple(carry for carry in loop.carries if carry.current in live)
        body = _block(loop.body, needed, [carry.following for carry in carries])
        read = {carry.current for carry in loop.carries}.intersection(body.reads)
        if read <= live:
            return attrs.evolve(loop, carries=carries, body=body)
        live |= read
