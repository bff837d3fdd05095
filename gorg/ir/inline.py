"""Computing a stage where it is used, in place of storing it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Apply, Axis, Buffer, Expr, Load
from gorg.ir.stages import Check, Scatter, Stage, Step
from gorg.types import sizes

# What may be computed again at each use, and what may be moved into its only use. The second
# keeps bodies small, so that a long chain costs linear time; grouping rejoins the pieces.
_CHEAP = 6
_MOVABLE = 100
_COSTS = {"div": 7, "sqrt": 7, "quot": 20, "rem": 20} | dict.fromkeys(expr.FUNCTIONS, 20)


def cost(roots: Sequence[Expr]) -> int:
    """Roughly the number of instructions."""
    parts = expr.walk(roots)
    return sum(_COSTS.get(part.primitive, 1) for part in parts if isinstance(part, Apply))


def prune(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Without the steps that nothing needs. A check is always needed."""
    needed, live = set(kept), []
    for step in reversed(steps):
        if isinstance(step, Check) or not needed.isdisjoint(stages.writes(step)):
            needed.update(stages.reads(step))
            live.append(step)
    return live[::-1]


def inline_views(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Stages that only move an index are free wherever they are used, even in a contraction."""

    def is_view(stage: Stage) -> bool:
        return not stage.body.operands

    return prune(_inline(steps, is_view), kept)


def inline_producers(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Step]:
    """Inline each stage that is cheap, or of which every element is used once."""
    uses: dict[Buffer, list[tuple[Stage | Scatter, Load]]] = defaultdict(list)
    stored = set(kept)
    for step in steps:
        if isinstance(step, Stage | Scatter):
            for load in expr.loads(stages.expressions(step)):
                uses[load.buffer].append((step, load))
        else:
            stored.update(stages.reads(step))

    def is_worthwhile(stage: Stage) -> bool:
        sites = uses[stage.buffer]
        if stage.buffer in stored or not all(_can_absorb(load, stage) for _, load in sites):
            return False
        size = len(expr.walk([stage.body]))
        if len(sites) == 1 and not _rereads(*sites[0]):
            return size <= _MOVABLE
        # A contraction rereads its operands so often that nothing is cheap enough.
        if any(isinstance(step, Stage) and step.reduction == "dot" for step, _ in sites):
            return False
        rank = len(stage.buffer.shape)
        large = sum(len(load.index) >= rank > 0 for load in expr.loads([stage.body]))
        return large <= 1 and size <= 3 * _CHEAP and cost([stage.body]) <= _CHEAP

    return prune(_inline(steps, is_worthwhile), kept)


def _rereads(step: Stage | Scatter, load: Load) -> bool:
    """Whether the step may compute an element more than once, or one that it then discards."""
    is_scatter = isinstance(step, Scatter)
    axes = step.axes if is_scatter else stages.axes_of(step.buffer.shape) + step.reduced
    return load.guard is not None or not expr.axes_in([load]).issuperset(axes)


def _can_absorb(load: Load, stage: Stage) -> bool:
    """The divisions in a reshape's index cancel in an address, and would not in a general body."""
    if not any(sizes.compounds(position) for position in load.index):
        return True
    own = stage.buffer.address(stages.own_index(stage.buffer))
    moving = (i for i in expr.indices([stage.body]) if any(map(_is_axis, sizes.leaves(i))))
    return all(index == own for index in moving)


def _is_axis(atom: object) -> bool:
    return isinstance(atom, Axis)


def _inline(steps: Sequence[Step], should_inline: Callable[[Stage], bool]) -> list[Step]:
    chosen: dict[Buffer, Stage] = {}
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
        return expr.rewrite([stage.body], guarded, moves)[0]

    result = []
    for step in steps:
        if isinstance(step, Stage):
            absorbed.clear()
            (body,) = expr.rewrite([step.body], substitute)
            label = " ".join(dict.fromkeys([*absorbed, *step.label.split()]))
            step = attrs.evolve(step, body=body, label=label)
            if step.reduction is None and should_inline(step):
                chosen[step.buffer] = step
        elif isinstance(step, Scatter):
            body, target = expr.rewrite([step.body, step.target], substitute)
            is_empty = not isinstance(target, Load)  # Its guard turned out never to hold.
            zeros = Stage(step.buffer, target, step.label)
            step = zeros if is_empty else attrs.evolve(step, body=body, target=target)
        result.append(step)
    return result
