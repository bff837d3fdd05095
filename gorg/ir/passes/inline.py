"""Computing a stage where it is used, in place of storing it.

    for i0 < n: tmp0[i0] = (in0[i0] * in1[i0])
    out0[] = sum over i0 < n of tmp0[i0]

becomes

    out0[] = sum over i0 < n of (in0[i0] * in1[i0])

That is done if every element is used once, or is cheap, or is made from far smaller arrays and
the cost model finds it quicker to compute again. `Substitution` does the work, for `views.py` too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import TypeAlias

import attrs

from gorg.ir import affine, expr, stages
from gorg.ir.expr import Axis, Buffer, Expr, IndexValue, Load
from gorg.ir.kernels import byte_count
from gorg.ir.passes import short_axes
from gorg.ir.passes.prune import prune
from gorg.ir.primitives import FUNCTION_COST
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Scatter, Stage, Step
from gorg.ir.tiling import costs
from gorg.ir.tiling.costs import Machine
from gorg.ir.tiling.products import kept_where
from gorg.types import sizes
from gorg.types.budget import TooComplexError

CHEAP = 6
"""The cost of what may be computed again at each use."""

# What may be moved into its only use. This keeps bodies small, so that a long chain costs linear
# time and a kernel has few arguments; fusion rejoins the pieces.
_MOVABLE = 100
_MOVABLE_BUFFERS = 15
# The uses of a join that are looked at, each by rewriting it.
_MOST_PARTS = 32
# A join or a pad that is no more than so many times its largest part is that part with margins.
_WITH_MARGINS = 1.25
# An array is far smaller than a stage that reads each element this often.
_FAR_SMALLER = 64
# The instructions that are computed again where a temporary would be far slower than the cache.
_MOST_REPEATED = 120
# How many named sizes, beyond those of its shape, a stage may bring into each of its uses. The
# offset of a part of a long `concat` names the lengths of all before it, which would be quadratic.
_MOST_NAMES = 16
# How long an index may be, written out. Each `tile` in a chain of views would double it.
_LONGEST_INDEX = 100

_Use: TypeAlias = tuple[Stage | Scatter, Load]


@each_block
def inline_producers(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    uses: dict[Buffer, list[_Use]] = defaultdict(list)
    stored = set(scope.kept)
    for step in steps:
        if isinstance(step, Stage | Scatter):
            for load in step.loads:
                uses[load.buffer].append((step, load))
        else:
            stored.update(step.reads)

    products = {x.buffer for x in steps if isinstance(x, Stage) and x.reduction == "dot"} - stored
    depths = _depths(steps)
    producers = Substitution()
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Scatter):
            step = producers.into_scatter(step)
        elif isinstance(step, Stage):
            step = producers.into_stage(step)
            own_uses = uses[step.buffer]
            stays = step.buffer in stored or (len(own_uses) > 1 and _masks(step, products))
            if not stays and _is_worthwhile(step, own_uses, depths, scope.tuning.machine):
                producers.choose(step)
        result.append(step)
    return prune(result, scope.kept)


def _depths(steps: Sequence[Step]) -> dict[Step, int]:
    """How many steps other than maps each must wait for, one after another."""
    found: dict[Step, int] = {}
    ready: dict[Buffer, int] = {}
    for step in steps:
        found[step] = max((ready.get(buffer, 0) for buffer in step.reads), default=0)
        is_map = isinstance(step, Stage) and not step.reduction
        ready |= dict.fromkeys(step.writes, found[step] + (not is_map))
    return found


def _masks(stage: Stage, products: Set[Buffer]) -> bool:
    """Whether it keeps a triangle of a product. As its epilogue, it saves the tiles of the rest."""
    is_epilogue = any(x.buffer in products and stages.is_pointwise(x) for x in stage.loads)
    return is_epilogue and kept_where(stage.body) is not None


def _is_worthwhile(
    stage: Stage, uses: Sequence[_Use], depths: Mapping[Step, int], machine: Machine | None
) -> bool:
    if stage.reduction or not all(_can_absorb(load, stage) for _, load in uses):
        return False
    size = len(expr.walk([stage.body]))
    if len(uses) == 1 and not _rereads(*uses[0]):
        if _is_scalar_code(uses[0][0]) and expr.cost([stage.body]) >= FUNCTION_COST:
            return False
        return size <= _MOVABLE and len(set(stage.reads)) <= _MOVABLE_BUFFERS
    # A contraction rereads its operands so often that nothing is cheap enough.
    if any(isinstance(step, Stage) and step.reduction == "dot" for step, _ in uses):
        return False
    if size <= _MOVABLE and _is_quicker_again(stage, uses, depths, machine):
        return True
    if _is_cheap(stage.body, len(stage.buffer.shape)):
        return True
    # A use at a known position of a join, as of a `stack`, needs only the part that is there.
    is_join = any(isinstance(part, IndexValue) for part in expr.walk([stage.body]))
    places = dict.fromkeys(load for _, load in uses)
    if not is_join or size > _MOVABLE or len(places) > _MOST_PARTS:
        return False
    if not all(map(affine.is_short, expr.indices([stage.body, *places]))):  # Proofs would be slow.
        return False
    moves = (dict(zip(stage.own_axes, load.index, strict=True)) for load in places)
    try:
        return all(_is_cheap(expr.rewrite([stage.body], axes=move)[0], 1) for move in moves)
    except TooComplexError:
        return False


def _is_scalar_code(step: Stage | Scatter) -> bool:
    """Whether it is a running reduction along memory, which takes one element at a time."""
    return isinstance(step, Stage) and bool(step.axes) and step.running == step.axes[-1]


def _is_cheap(body: Expr, rank: int) -> bool:
    """With two loads of this rank, each use would read more memory than it saves."""
    large = sum(len(load.index) >= rank > 0 for load in expr.loads([body]))
    return large <= 1 and len(expr.walk([body])) <= 3 * CHEAP and expr.cost([body]) <= CHEAP


def _is_quicker_again(
    stage: Stage, uses: Sequence[_Use], depths: Mapping[Step, int], machine: Machine | None
) -> bool:
    """Than to store and reload it, if it is made from far smaller arrays, as all pairs are."""
    buffer = stage.buffer
    if costs.typical(byte_count(buffer)) <= costs.NEAREST_BYTES:
        return False
    if any(_uses_of_each(stage, load) < _FAR_SMALLER for load in stage.loads):
        return False
    if any(_uses_of_each(*use) > short_axes.SHORT for use in uses):
        return False
    # Beside a device's memory, arithmetic is nearly free. And strips cannot cut a buffer of
    # records: to store the forces between all pairs took 1.5 to 17 times as long.
    if machine is None or costs.typical(buffer.shape[-1]) <= short_axes.SHORT:
        return expr.cost([stage.body]) <= _MOST_REPEATED
    # Readers that can run together share what they read alike, as do the positions of a short axis.
    places = {(depths[step], load) for step, load in uses}
    times = sum(costs.points(expr.axes_in([load])) for _, load in places) / costs.points(stage.axes)
    again = (times - 1) * costs.arithmetic(stage.body, machine)
    return again <= (times + 1) * costs.traffic(buffer, machine)


def _uses_of_each(step: Stage | Scatter, load: Load) -> float:
    """How many times the step reads an element. A symbolic count may be anything."""
    count = stages.point_count(set(step.axes) - expr.axes_in([load]))
    return count if isinstance(count, int) else math.inf


def _rereads(step: Stage | Scatter, load: Load) -> bool:
    """Whether the step may compute elements more than once, or many that it then discards."""
    if not expr.axes_in([load]).issuperset(step.axes):
        return True
    ratio = costs.points(step.axes) / max(costs.points(stages.axes_of(load.buffer.shape)), 1)
    if load.guard is None:
        return ratio > 2  # Windows overlap.
    return bool(expr.loads(load.operands)) or ratio > _WITH_MARGINS


class Substitution:
    """The stages that have been chosen so far, to be computed wherever they are loaded."""

    def __init__(self) -> None:
        self._chosen: dict[Buffer, Stage] = {}
        self._reading: dict[Buffer, list[Buffer]] = defaultdict(list)
        self._absorbed: list[str] = []
        """The labels of what has gone into the present step."""

    def choose(self, stage: Stage) -> None:
        """Unless its indices would grow too long. The stage itself is left for `prune`."""
        if _has_short_indices(stage):
            self._chosen[stage.buffer] = stage
            for buffer in stage.reads:
                self._reading[buffer].append(stage.buffer)

    def forget(self, buffers: Set[Buffer]) -> None:
        """From here on, the stages that read these are loaded again."""
        for buffer in buffers & self._reading.keys():
            for reader in self._reading.pop(buffer):
                self._chosen.pop(reader, None)

    def into_stage(self, stage: Stage) -> Stage:
        if self._chosen.keys().isdisjoint(stage.reads):
            return stage
        self._absorbed.clear()
        (body,) = expr.rewrite([stage.body], self._replaced)
        label = " ".join(dict.fromkeys([*self._absorbed, *stage.label.split()]))
        return attrs.evolve(stage, body=body, label=label)

    def into_scatter(self, scatter: Scatter) -> Scatter | Stage:
        parts = scatter.body, scatter.target, scatter.start
        body, target, start = expr.rewrite(parts, self._replaced)
        if not isinstance(target, Load):  # Its guard turned out never to hold.
            return Stage(scatter.buffer, start, scatter.label)
        return attrs.evolve(scatter, body=body, target=target, start=start)

    def _replaced(self, part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer not in self._chosen:
            return part
        stage = self._chosen[part.buffer]
        if not _can_absorb(part, stage):
            return part
        if stage.body.operands:  # A view does no work for a profile to report.
            self._absorbed += stage.label.split()
        if stages.is_pointwise(part):
            return stage.body
        guard = part.guard

        def guarded(inner: Expr) -> Expr:
            if guard is None or not isinstance(inner, Load):
                return inner
            both = guard if inner.guard is None else guard & inner.guard
            return expr.load(inner.buffer, inner.index, both)

        moves = dict(zip(stage.own_axes, part.index, strict=True))
        try:
            return expr.rewrite([stage.body], guarded, moves)[0]
        except TooComplexError:
            return part


def _can_absorb(load: Load, stage: Stage) -> bool:
    """The divisions in a reshape's index cancel in an address, and would not in a general body."""
    divisions = {atom for position in load.index for atom in sizes.compounds(position)}
    if divisions.issubset(sizes.compounds(load.address)):
        return True
    own = stages.own_load(stage.buffer).address
    return all(
        index == own or not any(isinstance(leaf, Axis) for leaf in sizes.leaves(index))
        for index in expr.indices([stage.body])
    )


def _has_short_indices(stage: Stage) -> bool:
    indices = expr.indices([stage.body])
    if any(x.length > _LONGEST_INDEX for index in indices for x in sizes.compounds(index)):
        return False
    found = {leaf for index in indices for leaf in sizes.leaves(index)}
    found.difference_update(*map(sizes.leaves, stage.buffer.shape))
    return sum(isinstance(leaf, sizes.Symbol) for leaf in found) <= _MOST_NAMES
