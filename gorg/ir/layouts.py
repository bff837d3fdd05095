"""Choosing the order of a buffer's axes in memory, which need not be that of its type."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import attrs

from gorg.ir import expr, loops, stages
from gorg.ir.expr import Axis, Buffer, Load, Turn
from gorg.ir.stages import Branch, Loop, Stage, Step
from gorg.types import sizes


def following_inputs(stage: Stage) -> list[Stage]:
    """The stage with its axes in the order that it reads them in, then a view in the old order.

    So after a transpose, or a convolution, work goes on along memory and fuses with its producer.
    """
    own = stages.axes_of(stage.buffer.shape)
    if stage.reduction == "dot" or stage.running or not (stage.reduction or stage.body.operands):
        return [stage]
    kept, reduced = _order(own, stage.loads), _order(stage.reduced, stage.loads)
    if (kept, reduced) == (own, stage.reduced):
        return [stage]
    new = stages.axes_of([axis.extent for axis in kept + reduced])
    moves = {old: axis.size for old, axis in zip(kept + reduced, new, strict=True)}
    (body,) = expr.rewrite([stage.body], axes=moves)
    moved = attrs.evolve(stage, body=body, reduced=new[len(own) :])
    if kept == own:
        return [moved]
    buffer = Buffer(stage.buffer.dtype, tuple(axis.extent for axis in kept))
    view = Stage(stage.buffer, expr.load(buffer, [axis.size for axis in kept]), stage.label)
    return [attrs.evolve(moved, buffer=buffer), view]


def _order(axes: tuple[Axis, ...], loads: Sequence[Load]) -> tuple[Axis, ...]:
    """That of most of the loads which have all of `axes`. A tie is against the present order."""
    votes: Counter[tuple[Axis, ...]] = Counter()
    for load in loads if len(axes) > 1 else ():
        places = {x: k for k, position in enumerate(load.index) for x in sizes.leaves(position)}
        if all(axis in places for axis in axes):
            votes[tuple(sorted(axes, key=places.__getitem__))] += 1
    return max(votes, key=lambda order: (votes[order], order != axes), default=axes)


def with_plain_operands(steps: Sequence[Step]) -> list[Step]:
    """Copy the right operand of a contraction so that its columns are neighbours, where that pays.

    It does if the operand has no axis of neighbours at all, or is used on every turn of a loop.
    """
    result: list[Step] = []
    for step in steps:
        result += _plain(step, None, result)
    return result


def _plain(step: Step, changing: Collection[Buffer] | None, before: list[Step]) -> list[Step]:
    """`changing` is what the loop around it writes. `before` gets what is to precede that loop."""
    if isinstance(step, Branch):
        arms = (attrs.evolve(x, steps=tuple(with_plain_operands(x.steps))) for x in step.arms)
        return [stages.with_blocks(step, arms)]
    if isinstance(step, Loop):
        own = {buffer for inner in (step, *step.body.steps) for buffer in stages.writes(inner)}
        hoisted: list[Step] = []
        inner = tuple(part for x in step.body.steps for part in _plain(x, own, hoisted))
        return [*hoisted, stages.with_blocks(step, [attrs.evolve(step.body, steps=inner)])]
    if not isinstance(step, Stage) or step.reduction != "dot":
        return [step]
    axes, dot = stages.axes_of(step.buffer.shape), loops.Reduction("dot", step.body)
    product = loops.Nest(axes, (), step.reduced, (dot,)).contraction
    if product is None or not isinstance(right := product.right, Load) or right.operands:
        return [step]
    is_invariant = changing is not None and right.buffer not in changing
    is_invariant &= not any(isinstance(x, Turn) for x in sizes.leaves(right.address))
    usable = [product.column] if is_invariant else [product.column, step.reduced[-1]]
    if any(expr.stride(right, axis) == 1 for axis in usable):
        return [step]
    used = [
        x for x in (*product.batch, *step.reduced, product.column) if x in expr.axes_in([right])
    ]
    buffer = Buffer(right.dtype, tuple(axis.extent for axis in used))
    moves = dict(zip(used, stages.own_index(buffer), strict=True))
    copy = Stage(buffer, expr.rewrite([right], axes=moves)[0], "transpose")
    copied = expr.load(buffer, [x.size for x in used])
    body = expr.apply("scale" if dot.absorbs else "mul", product.left, copied)
    changed = attrs.evolve(step, body=body)
    if is_invariant:
        before.append(copy)
        return [changed]
    return [copy, changed]
