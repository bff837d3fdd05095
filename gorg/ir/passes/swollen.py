"""Finding the buffers that need never be stored whole, for `strips.py`.

A buffer is *swollen* if it may be far larger than the cache and than all that it is made from, as
the scores of attention are. So is a map of one. Its last axis has its *columns*, the one before
that its *rows*, and any others are a batch. A *sink* reads one, and makes something far smaller.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Load
from gorg.ir.stages import Stage, Step
from gorg.ir.tiling import costs
from gorg.types import sizes
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size

# How many times larger it is than an operand. A transformer's widest layer is 4 times its input,
# and is better stored than computed again for its gradient.
_GROWTH = 8
# And than a square that fits the cache. So all pairs of two named sizes are swollen, and a narrow
# layer on a symbolic batch is not.
_SQUARES = 15


def find(
    steps: Sequence[Step], stored: Collection[Buffer], side: int
) -> tuple[dict[Buffer, Stage], set[Buffer]]:
    """The stage of each swollen buffer that is not `stored`, and those that must be as well."""
    swollen: dict[Buffer, Stage] = {}
    needed: set[Buffer] = set()
    for step in steps:
        if not isinstance(step, Stage):
            needed.update(x for x in step.reads if x in swollen)
            continue
        loads = [load for load in step.loads if load.buffer in swollen]
        leading = step.own_axes[:-1]
        aligned = [load for load in loads if leading_axes(step, load) == leading]
        is_map = any(step.own_axes[-1] in sizes.leaves(x.index[-1]) for x in aligned)
        if not is_map and not _swells(step, side):
            needed.update(x.buffer for x in loads if not _is_sink(step, x, loads[0]))
        elif step.buffer in stored or not can_cut(step, leading):
            needed.update(x.buffer for x in loads)
        else:
            swollen[step.buffer] = step
            needed.update(x.buffer for x in loads if x not in aligned)
    return swollen, needed


def with_sources(buffers: Iterable[Buffer], swollen: Mapping[Buffer, Stage]) -> set[Buffer]:
    """And the swollen buffers that they are made from, at any remove."""
    found = set(buffers)
    for buffer, stage in reversed(list(swollen.items())):
        if buffer in found:
            found.update(x for x in stage.reads if x in swollen)
    return found


def leading_axes(stage: Stage, load: Load) -> tuple[Axis, ...] | None:
    """The stage's axes that go over the batch and the rows of a swollen buffer, if some do."""
    axes: dict[tuple[Size, Size], Axis] = {(axis.size, axis.extent): axis for axis in stage.axes}
    pairs = list(zip(load.index[:-1], load.buffer.shape, strict=False))
    if len(set(pairs)) < len(pairs) or not all(pair in axes for pair in pairs):
        return None
    return tuple(axes[pair] for pair in pairs)


def can_cut(stage: Stage, axes: Collection[Axis]) -> bool:
    """Whether its parts along these axes can be computed apart, in memory that is set aside."""
    return stage.running not in axes and not is_local(*stages.extents(stage.axes))


def _swells(stage: Stage, side: int) -> bool:
    shape = stage.buffer.shape
    if len(shape) < 2 or sizes.is_nonnegative(side - 1 - shape[-1]):
        return False
    if costs.points(stage.own_axes) < _SQUARES * side**2:
        return False
    # With a symbolic number of terms any layer might swell. A square is one of all pairs instead.
    if not isinstance(stages.point_count(stage.reduced), int) and shape[-1] != shape[-2]:
        return False
    for load in stage.loads:
        present = expr.axes_in([load])
        copies = stages.point_count(x for x in stage.own_axes if x not in present)
        terms = stages.point_count(x for x in stage.reduced if x in present)
        if sizes.is_nonnegative((_GROWTH - 1) * terms - copies):
            return False
    return True


def _is_sink(stage: Stage, load: Load, first: Load) -> bool:
    """Whether it can take the load a strip at a time, with the `first` of its kind, and gain."""
    axes = leading_axes(stage, load)
    if axes is None or axes != leading_axes(stage, first) or not can_cut(stage, axes):
        return False
    keeps_rows = axes[-1] in stage.own_axes
    if keeps_rows and not set(axes).issubset(stage.own_axes):
        return False
    return not sizes.is_nonnegative(_GROWTH // 2 * stage.buffer.length - load.buffer.length)
