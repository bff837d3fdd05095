"""Computing a stage where it is used, in place of storing it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence

import attrs

from gorg.ir import expr, layouts, short_axes, stages
from gorg.ir.expr import Apply, Axis, Buffer, Expr, Load
from gorg.ir.prune import prune
from gorg.ir.stages import Branch, Loop, Scatter, Stage, Step
from gorg.types import sizes
from gorg.types.budget import TooComplexError
from gorg.types.sizes import Size

# What may be computed again at each use, and what may be moved into its only use. The second
# keeps bodies small, so that a long chain costs linear time and a kernel has few arguments;
# grouping rejoins the pieces.
_CHEAP = 6
_MOVABLE = 100
_MOVABLE_BUFFERS = 15
# How many named sizes, beyond those of its shape, a stage may bring into each of its uses. The
# offset of a part of a long `concat` names the lengths of all before it, which would be quadratic.
_MOST_NAMES = 16
# How long an index may be, written out. Each `tile` in a chain of views would double it.
_LONGEST_INDEX = 100
# What may be computed again from small arrays, in place of a large one; and what is a long axis.
_GENERATED = 120
_LONG = 64
_COSTS = {"scale": 3, "div": 7, "sqrt": 7} | dict.fromkeys(("quot", "rem", *expr.FUNCTIONS), 20)


def cost(roots: Sequence[Expr], free: Collection[str] = ()) -> int:
    """Roughly the number of instructions."""
    used = (part.primitive for part in expr.walk(roots) if isinstance(part, Apply))
    return sum(_COSTS.get(primitive, 1) for primitive in used if primitive not in free)


def inline_views(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Stages that only move an index are free wherever they are used, even in a contraction.

    This is the one pass that looks inside loops and branches, whose steps may use views too.
    """

    def is_view(stage: Stage) -> bool:
        if stage.buffer.shape or stage.loads:
            return not stage.body.operands
        return cost([stage.body]) <= _CHEAP  # Arithmetic on sizes is as free.

    return prune(_inline(prune(steps, kept), is_view, {}), kept)


def merge_contractions(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """A sum over the batch axes of a contraction is one contraction, with more reduced axes.

    That is the gradient of `w` in `x[b, t, k] @ w[k, n]`, which then needs no `[b, k, n]` buffer.
    """
    dots = {s.buffer: s for s in steps if isinstance(s, Stage) and s.reduction == "dot"}
    if not dots:
        return list(steps)
    readers = Counter([*kept, *(buffer for step in steps for buffer in stages.reads(step))])

    def merged(step: Step) -> Step:
        if not (isinstance(step, Stage) and step.reduction == "sum" and step.may_contract):
            return step
        load, axes = step.body, _axes(step)
        if not isinstance(load, Load) or load.buffer not in dots or readers[load.buffer] > 1:
            return step
        dot = dots[load.buffer]
        is_permutation = Counter(load.index) == Counter(axis.size for axis in axes)
        if not is_permutation or tuple(map(_extent, load.index)) != load.buffer.shape:
            return step
        inner = stages.axes_of([axis.extent for axis in dot.reduced], len(axes))
        moves = dict(zip(_axes(dot), (*load.index, *(axis.size for axis in inner)), strict=True))
        (body,) = expr.rewrite([dot.body], axes=moves)
        if not all(expr.axes_in([factor]).issuperset(step.reduced) for factor in body.operands):
            return step
        return Stage(step.buffer, body, f"{dot.label} {step.label}", "dot", step.reduced + inner)

    return prune([merged(step) for step in steps], kept)


def _extent(position: Size) -> Size | None:
    return axis.extent if isinstance(axis := sizes.as_atom(position), Axis) else None


def _axes(step: Stage | Scatter) -> tuple[Axis, ...]:
    if isinstance(step, Scatter):
        return step.axes
    return stages.axes_of(step.buffer.shape) + step.reduced


def inline_producers(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Inline each stage that is cheap, or of which every element is used once."""
    uses: dict[Buffer, list[tuple[Stage | Scatter, Load]]] = defaultdict(list)
    stored = set(kept)
    for step in steps:
        if isinstance(step, Stage | Scatter):
            for load in step.loads:
                uses[load.buffer].append((step, load))
        else:
            stored.update(stages.reads(step))

    def is_worthwhile(stage: Stage) -> bool:
        sites = uses[stage.buffer]
        if stage.buffer in stored or not all(_can_absorb(load, stage) for _, load in sites):
            return False
        parts = expr.walk([stage.body])
        loads = [part for part in parts if isinstance(part, Load)]
        if len(sites) == 1 and not _rereads(*sites[0]):
            return len(parts) <= _MOVABLE and len({x.buffer for x in loads}) <= _MOVABLE_BUFFERS
        # A contraction rereads its operands so often that nothing is cheap enough.
        if any(isinstance(step, Stage) and step.reduction == "dot" for step, _ in sites):
            return False
        rank = len(stage.buffer.shape)
        large = sum(len(load.index) >= rank > 0 for load in loads)
        if all(_uses_of_each(stage, load) >= _LONG for load in loads) and _is_large(stage.buffer):
            # As with all pairs of some points: memory would cost more than the arithmetic does.
            is_once = all(_uses_of_each(*site) <= short_axes.SHORT for site in sites)
            if is_once and len(parts) <= _GENERATED and cost([stage.body]) <= _GENERATED:
                return True
        return large <= 1 and len(parts) <= 3 * _CHEAP and cost([stage.body]) <= _CHEAP

    return prune(_inline(steps, is_worthwhile), kept)


def _is_large(buffer: Buffer) -> bool:
    """Whether it has two long axes, and is not known to fit the second-level cache."""
    long = [size for size in buffer.shape if not isinstance(size, int) or size >= _LONG]
    return len(long) > 1 and not sizes.is_nonnegative(2**16 - buffer.length)


def _uses_of_each(step: Stage | Scatter, load: Load) -> float:
    """How many times the step reads an element. A symbolic count may be anything."""
    missing = set(_axes(step)) - expr.axes_in([load])
    return count if isinstance(count := stages.point_count(missing), int) else math.inf


def _rereads(step: Stage | Scatter, load: Load) -> bool:
    """Whether the step may compute an element more than once, or one that it then discards."""
    return load.guard is not None or not expr.axes_in([load]).issuperset(_axes(step))


def _can_absorb(load: Load, stage: Stage) -> bool:
    """The divisions in a reshape's index cancel in an address, and would not in a general body."""
    divisions = {atom for position in load.index for atom in sizes.compounds(position)}
    if divisions.issubset(sizes.compounds(load.address)):
        return True
    own = stage.buffer.address(stages.own_index(stage.buffer))
    moving = (i for i in expr.indices([stage.body]) if any(map(_is_axis, sizes.leaves(i))))
    return all(index == own for index in moving)


def _is_axis(atom: object) -> bool:
    return isinstance(atom, Axis)


def _has_short_indices(stage: Stage) -> bool:
    indices = expr.indices([stage.body])
    if any(x.length > _LONGEST_INDEX for index in indices for x in sizes.compounds(index)):
        return False
    found = {leaf for index in indices for leaf in sizes.leaves(index)}
    found.difference_update(*map(sizes.leaves, stage.buffer.shape))
    return sum(isinstance(leaf, sizes.Symbol) for leaf in found) <= _MOST_NAMES


def _inline(
    steps: Sequence[Step],
    should_inline: Callable[[Stage], bool],
    everywhere: dict[Buffer, Stage] | None = None,
) -> list[Step]:
    """With `everywhere`, which collects what is chosen, it goes into blocks, and picks layouts."""
    chosen = {} if everywhere is None else everywhere
    absorbed: list[str] = []

    def substitute(part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer not in chosen:
            return part
        stage, guard = chosen[part.buffer], part.guard
        if not _can_absorb(part, stage):
            return part
        absorbed.extend(stage.label.split() if stage.body.operands else ())
        if guard is None and stages.is_pointwise(part):
            return stage.body

        def guarded(inner: Expr) -> Expr:
            if guard is None or not isinstance(inner, Load):
                return inner
            both = guard if inner.guard is None else guard & inner.guard
            return expr.load(inner.buffer, inner.index, both)

        moves = dict(zip(stages.axes_of(part.buffer.shape), part.index, strict=True))
        try:
            return expr.rewrite([stage.body], guarded, moves)[0]
        except TooComplexError:
            return part

    result: list[Step] = []
    for step in steps:
        if isinstance(step, Stage):
            absorbed.clear()
            if any(load.buffer in chosen for load in step.loads):
                (body,) = expr.rewrite([step.body], substitute)
                label = " ".join(dict.fromkeys([*absorbed, *step.label.split()]))
                step = attrs.evolve(step, body=body, label=label)
            if everywhere is not None:
                *moved, step = layouts.following_inputs(step)
                result += moved
            if step.reduction is None and should_inline(step) and _has_short_indices(step):
                chosen[step.buffer] = step
        elif isinstance(step, Scatter):
            body, target, start = expr.rewrite([step.body, step.target, step.start], substitute)
            if isinstance(target, Load):
                step = attrs.evolve(step, body=body, target=target, start=start)
            else:  # Its guard turned out never to hold.
                step = Stage(step.buffer, start, step.label)
        elif isinstance(step, Loop | Branch) and everywhere is not None:
            inner = (
                attrs.evolve(block, steps=tuple(_inline(block.steps, should_inline, chosen)))
                for block in stages.blocks(step)
            )
            step = stages.with_blocks(step, inner)
        result.append(step)
    return result
