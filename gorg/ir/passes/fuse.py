"""From stages to kernels: one for each set of stages that can be computed point by point.

    for i0 < n: tmp0[i0] = max over i1 < m of in0[i0, i1]
    for i0 < n: tmp1[i0] = min over i1 < m of in0[i0, i1]
    for i0 < n: out0[i0] = (tmp0[i0] - tmp1[i0])

becomes

    reduce_0:
      for i0 < n
        r0 = max over i1 < m of in0[i0*m + i1]
        r1 = min over i1 < m of in0[i0*m + i1]
        out0[i0] = (r0 - r1)

A buffer that only its own kernel reads is never stored. A scatter becomes two kernels, of which the
first fills its buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import cast

from gorg.ir import expr, labels, regions, stages
from gorg.ir.expr import Apply, Buffer, Expr, Load, Reduced
from gorg.ir.kernels import Kernel, Launch, Nest, Reduction, Store
from gorg.ir.passes.clustering import cluster
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Scalars, Scatter, Stage, Step
from gorg.types.dtypes import FLOAT

# These bound a kernel's code, its arguments, and the work of asking whether one more stage fits.
_MAX_EXPRESSIONS = 400
MAX_BUFFERS = 48
_MAX_STAGES = 24


@each_block
def fuse_stages(steps: Sequence[Step], scope: Scope) -> Sequence[Launch]:
    lengths = {step: len(expr.walk([step.body])) for step in steps if isinstance(step, Stage)}

    def fits(members: list[Step]) -> bool:
        """Whether the last can join the others."""
        group = [step for step in members if isinstance(step, Stage) and step.running is None]
        if len(group) < len(members) or len(group) > _MAX_STAGES:
            return False
        *earlier, last = group
        own = {stage.buffer for stage in earlier}
        inner = [load for load in last.loads if load.buffer in own]
        # A plain copy stays alone, since buffer assignment may leave it out.
        if _is_copy(earlier[0]) or (_is_copy(last) and not inner):
            return False
        reducing = [stage for stage in earlier if stage.reduction]
        # A nest takes its reductions first, so they cannot use its other values.
        if last.reduction and (inner or not _share_reduction(last, reducing)):
            return False
        return (
            last.buffer.shape == earlier[0].buffer.shape
            and all(map(stages.is_pointwise, inner))
            and sum(lengths[stage] for stage in group) <= _MAX_EXPRESSIONS
            and len(own.union(regions.reads(group))) < MAX_BUFFERS
        )

    groups = cluster(([step] for step in steps), lambda step: step.reads, fits)
    stored = set(scope.kept)
    for group in groups:
        stored |= set(regions.reads(group)).difference(regions.writes(group))
    return [launch for group in groups for launch in _launches(group, stored)]


def _is_copy(stage: Stage) -> bool:
    shape = stage.buffer.shape
    return bool(shape) and not stage.reduction and stages.copied(stage.body, shape) is not None


def _share_reduction(stage: Stage, others: Sequence[Stage]) -> bool:
    """Sibling reductions run in one loop. A contraction has tiles of its own."""
    kinds = {other.reduction for other in (stage, *others)}
    if not others or "dot" in kinds or stage.reduced != others[0].reduced:
        return False
    # The rows and the columns of a square would pull the loop different ways.
    ours, theirs = (kernel_of([x], ()).nests[0].reduces_along_rows for x in (stage, others[0]))
    return ours == theirs


def _launches(group: Sequence[Step], stored: Collection[Buffer]) -> list[Launch]:
    match group[0]:
        case Stage():
            return [kernel_of([step for step in group if isinstance(step, Stage)], stored)]
        case Scalars(targets, values, label):
            nest = Nest((), tuple(map(Store, targets, values)))
            return [Kernel("map", (nest,), labels.words([label]))]
        case Scatter(buffer, body, label, axes, target, start, overwrites, is_unique):
            nest = Nest(axes, (Store(target, body),))
            scatter = Kernel(
                "scatter", (nest,), (label,), overwrites=overwrites, is_unique=is_unique
            )
            return [kernel_of([Stage(buffer, start, label)], [buffer]), scatter]
    # Checks and host calls are of both levels, and the blocks of the rest hold kernels already.
    return [cast(Launch, group[0])]


def _sharing_distances() -> Callable[[Expr], Expr]:
    """The rule that gives `(b - a)**2` for `(a - b)**2`, if that came first, and likewise `abs`.

    The gradient of a sum over all pairs has both, and then all that follows from them twice.
    """
    seen: dict[tuple[str, frozenset[Expr]], Expr] = {}

    def rule(part: Expr) -> Expr:
        match part:
            case Apply(dtype, "mul" | "abs" as name, (Apply(_, "sub", ends) as first, *others)):
                if dtype in FLOAT and all(other is first for other in others):
                    return seen.setdefault((name, frozenset(ends)), part)
        return part

    return rule


def kernel_of(group: Sequence[Stage], stored: Collection[Buffer]) -> Kernel:
    """Of stages of one shape, which read each other only pointwise, or of one running reduction."""
    values: dict[Buffer, Expr] = {}
    reductions: list[Reduction] = []

    def forward(part: Expr) -> Expr:
        return values.get(part.buffer, part) if isinstance(part, Load) else part

    for stage in group:
        if stage.reduction:
            values[stage.buffer] = Reduced(stage.buffer.dtype, len(reductions))
            reductions.append(Reduction(stage.reduction, stage.body))
        else:
            values[stage.buffer] = expr.rewrite([stage.body], forward)[0]
    stores = tuple(
        Store(stages.own_load(buffer), value)
        for buffer, value in values.items()
        if buffer in stored
    )
    running = group[0].running
    axes = tuple(axis for axis in group[0].own_axes if axis != running)
    reduced = (running,) if running else next((x.reduced for x in group if x.reduction), ())
    nest = Nest(axes, stores, reduced, tuple(reductions))
    if len(reductions) > 1:
        nest = nest.rewritten(_sharing_distances())
    kind = "contraction" if nest.contraction else "reduce" if reduced else "map"
    return Kernel("cumulative" if running else kind, (nest,), labels.words(x.label for x in group))
