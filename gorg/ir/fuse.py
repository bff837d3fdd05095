"""Grouping stages into nests that share their loops, and nests into kernels that share rows."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Generic, TypeVar

import attrs

from gorg.ir import expr, loops, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load, Reduced
from gorg.ir.loops import Choice, Kernel, Launch, Nest, Reduction, Repeat, Store
from gorg.ir.stages import Branch, Check, Home, HostCall, Loop, Scalars, Scatter, Stage, Step

# These bound a kernel's code, its arguments, and the work of asking whether one more stage fits.
_MAX_EXPRESSIONS = 400
_MAX_BUFFERS = 48
_MAX_STAGES = 24
_MAX_NESTS = 12

# How many groups may be postponed so that one can take an item; it keeps clustering linear.
_MAX_POSTPONED = 8

_Ordered = Check | HostCall | Loop | Branch | Repeat | Choice
_T = TypeVar("_T")


@attrs.define(eq=False)
class _Group(Generic[_T]):
    members: list[_T]
    position: int
    depth: int = 0
    """About the length of the longest chain of groups that it waits for."""
    consumers: dict[_Group[_T], None] = attrs.Factory(dict)


def _cluster(
    items: Iterable[list[_T]],
    buffers: Callable[[_T], tuple[list[Buffer], list[Buffer]]],
    fits: Callable[[list[_T]], bool],
) -> list[list[_T]]:
    """Put each item, a list that stays together, with a producer or a sibling that reads its data.

    Groups have positions, and depend only on earlier ones, so no cycle can form. To take an item
    that needs later groups, one moves to the end, and so does all that depends on it. The deepest
    producer is tried first, since it has the least to lose by waiting for the others.
    """
    positions = itertools.count()
    groups: list[_Group[_T]] = []
    producer: dict[Buffer, _Group[_T]] = {}
    last_reader: dict[Buffer, _Group[_T]] = {}
    for item in items:
        reads, writes = ([b for member in item for b in buffers(member)[side]] for side in (0, 1))
        needed = dict.fromkeys(producer[buffer] for buffer in reads if buffer in producer)
        ready = max((group.position for group in needed), default=-1)
        producers = sorted(needed, key=lambda group: (-group.depth, -group.position))
        siblings = [last_reader[b] for b in reads if b in last_reader and b.shape]
        for group in dict.fromkeys(producers + siblings):
            postponed = [] if group.position >= ready else _postponable(group, needed)
            if postponed is not None and fits(group.members + item):
                group.members += item
                for other in postponed:
                    other.position = next(positions)
                break
        else:
            groups.append(group := _Group(list(item), next(positions)))
        for other in needed.keys() - {group}:
            other.consumers[group] = None
            group.depth = max(group.depth, other.depth + 1)
        producer.update(dict.fromkeys(writes, group))
        last_reader.update(dict.fromkeys(reads, group))
    return [group.members for group in sorted(groups, key=lambda group: group.position)]


def _postponable(group: _Group[_T], needed: Collection[_Group[_T]]) -> list[_Group[_T]] | None:
    """The group and all that depends on it, in order, if they can come after the rest of `needed`.

    Checks and host calls, and what may hold them, keep their order, so that no `do` sees what a
    bad index gathered.
    """
    found = [group]
    for member in found:
        for other in member.consumers:
            is_pinned = isinstance(other.members[0], _Ordered)
            if is_pinned or other in needed or len(found) > _MAX_POSTPONED:
                return None
            if other not in found:
                found.append(other)
    return sorted(found, key=lambda member: member.position)


def fuse_stages(
    steps: Sequence[Step], kept: Collection[Buffer], region: Callable[[Loop | Branch], Launch]
) -> list[Launch]:
    """One kernel for each set of stages that can be computed point by point."""
    parts = {step: expr.walk(stages.expressions(step)) for step in steps}
    loads = {step: [part for part in parts[step] if isinstance(part, Load)] for step in steps}
    reads = {step: list(dict.fromkeys(stages.reads(step))) for step in steps}

    def fits(members: list[Step]) -> bool:
        group = [step for step in members if isinstance(step, Stage) and step.running is None]
        if len(group) < len(members) or len(group) > _MAX_STAGES:
            return False
        *earlier, last = group
        own = {stage.buffer for stage in earlier}
        inner = [load for load in loads[last] if load.buffer in own]
        reducing = [stage for stage in earlier if stage.reduction]
        if last.reduction and (inner or not _share_reduction(last, reducing)):
            return False
        return (
            last.buffer.shape == earlier[0].buffer.shape
            and all(map(stages.is_pointwise, inner))
            and sum(len(parts[stage]) for stage in members) <= _MAX_EXPRESSIONS
            and len(own.union(*(reads[stage] for stage in members))) < _MAX_BUFFERS
        )

    groups = _cluster(([s] for s in steps), lambda step: (reads[step], stages.writes(step)), fits)
    stored = set(kept)
    for group in groups:
        own = {buffer for step in group for buffer in stages.writes(step)}
        stored.update(buffer for step in group for buffer in reads[step] if buffer not in own)
    return [launch for group in groups for launch in _launches(group, stored, region)]


def _share_reduction(stage: Stage, others: Sequence[Stage]) -> bool:
    """Sibling reductions run in one loop. A contraction has tiles of its own."""
    kinds = {other.reduction for other in (stage, *others)}
    if not others or "dot" in kinds or stage.reduced != others[0].reduced:
        return False
    # The rows and the columns of a square would pull the loop different ways.
    ours, theirs = (kernel_of([x], ()).nests[0].reduces_along_rows for x in (stage, others[0]))
    return ours == theirs


def _launches(
    group: Sequence[Step], stored: Collection[Buffer], region: Callable[[Loop | Branch], Launch]
) -> list[Launch]:
    match first := group[0]:
        case Stage(buffer, body, label, str(reduction), running=Axis() as running):
            own = Load(buffer.dtype, buffer, stages.own_index(buffer), None)
            axes = tuple(axis for axis in stages.axes_of(buffer.shape) if axis != running)
            store = Store(own, Reduced(buffer.dtype, 0))
            nest = Nest(axes, (store,), (running,), (Reduction(reduction, body),))
            return [Kernel("cumulative", (nest,), _labels([label]))]
        case Stage():
            return [kernel_of([step for step in group if isinstance(step, Stage)], stored)]
        case Scalars(targets, values, label):
            nest = Nest((), tuple(map(Store, targets, values)))
            return [Kernel("map", (nest,), _labels([label]))]
        case Scatter(buffer, body, label, axes, target, start, overwrites, is_unique):
            nest = Nest(axes, (Store(target, body),))
            scatter = Kernel("scatter", (nest,), (label,), (), (), overwrites, is_unique)
            return [kernel_of([Stage(buffer, start, label)], [buffer]), scatter]
        case Loop() | Branch():
            return [region(first)]
    return [first]


def kernel_of(group: Sequence[Stage], stored: Collection[Buffer]) -> Kernel:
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
        Store(Load(buffer.dtype, buffer, stages.own_index(buffer), None), value)
        for buffer, value in values.items()
        if buffer in stored
    )
    reduced = next((stage.reduced for stage in group if stage.reduction), ())
    nest = Nest(stages.axes_of(group[0].buffer.shape), stores, reduced, tuple(reductions))
    kind = "contraction" if nest.contraction else "reduce" if reduced else "map"
    return Kernel(kind, (nest,), _labels(stage.label for stage in group))


def _labels(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label for text in texts for label in text.split()))


def fuse_rows(
    launches: Sequence[Launch], kept: Collection[Buffer], fits_scratch: Callable[[Buffer], bool]
) -> list[Launch]:
    """Join reductions along rows with the maps around them, so a row is read while in cache."""
    buffers = {launch: loops.buffers_of(launch) for launch in launches}
    # A scatter changes what was written before it, which makes it a consumer.
    needs = {x: (r + w if _is_scatter(x) else r, w) for x, (r, w) in buffers.items()}
    readers = Counter(buffer for reads, _ in needs.values() for buffer in set(reads))

    # A launch joins only one of its producers; in the second round, its group joins another.
    groups = [[launch] for launch in launches]
    for _ in range(2):
        groups = _cluster(groups, needs.__getitem__, lambda group: _row_rank(group) > 0)

    result: list[Launch] = []
    for group in groups:
        if len(group) == 1:
            result += group
            continue
        rank, kernels = _row_rank(group), [x for x in group if isinstance(x, Kernel)]
        inside = Counter(buffer for kernel in kernels for buffer in buffers[kernel][0])
        private = (
            b for k in kernels for b in k.writes if b not in kept and inside[b] == readers[b]
        )
        homes = {b: row for b in private if fits_scratch(row := Buffer(b.dtype, b.shape[rank:]))}
        rule = loops.redirect({buffer: Home(row) for buffer, row in homes.items()})
        nests = tuple(kernel.nests[0].rewritten(rule) for kernel in kernels)
        labels = _labels(label for kernel in kernels for label in kernel.labels)
        result.append(Kernel("row", nests, labels, nests[0].axes[:rank], tuple(homes.values())))
    return result


def _is_scatter(launch: Launch) -> bool:
    return isinstance(launch, Kernel) and launch.kind == "scatter"


def _row_rank(group: Sequence[Launch]) -> int:
    """The number of leading axes that the launches can share as rows, or 0."""
    kernels = [x for x in group if isinstance(x, Kernel) and x.kind in ("map", "reduce")]
    nests = [kernel.nests[0] for kernel in kernels]
    reducing = [nest for nest in nests if nest.reduced]
    if len(nests) < len(group) or not reducing or len(nests) > _MAX_NESTS:
        return 0
    rows = reducing[0].axes
    index = tuple(axis.size for axis in rows)
    own = {buffer for kernel in kernels for buffer in kernel.writes}
    is_aligned = (
        all(nest.axes == rows and nest.reduces_along_rows for nest in reducing)
        and all(nest.axes[: len(rows)] == rows for nest in nests)
        and all(x.index[: len(rows)] == index for n in nests for x in n.loads if x.buffer in own)
    )
    count = len({buffer for kernel in kernels for buffer in kernel.buffers})
    return len(rows) if is_aligned and count <= _MAX_BUFFERS else 0
