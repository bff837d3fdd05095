"""Computing a reduction in the order of axes that its only reader wants, if that costs less.

EXAMPLE

The reader then needs no transpose, and can become the reduction's epilogue. For a product of
matrices this makes rows of its columns, so the cost model compares the two.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Axis, Buffer, Load
from gorg.ir.passes import fuse, reshape_loops
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Stage, Step
from gorg.ir.tiling import costs
from gorg.ir.tiling.costs import Machine
from gorg.ir.tiling.kernels import cost
from gorg.types import sizes

# In cycles for each byte: to write a temporary that is too large for a core's cache, and read it.
_ROUND_TRIP = 0.15


@each_block
def follow_readers(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    machine = scope.tuning.machine
    if machine is None:
        return steps
    readers = Counter([*scope.kept, *regions.reads(steps)])
    result = list(steps)
    places: dict[Buffer, int] = {}
    for place, step in enumerate(steps):
        if not isinstance(step, Stage) or step.running:
            continue
        if step.reduced:
            places[step.buffer] = place
            continue
        for load in step.loads:
            if load.buffer in places and readers[load.buffer] == 1:
                pair = result[places[load.buffer]], result[place]
                result[places[load.buffer]], result[place] = _better(*pair, load, machine)
    return result


def _better(reduction: Step, reader: Step, load: Load, machine: Machine) -> tuple[Step, Step]:
    assert isinstance(reduction, Stage)
    assert isinstance(reader, Stage)
    positions = [sizes.as_atom(position) for position in load.index]
    is_permuted = Counter(positions) == Counter(reader.own_axes) and load.guard is None
    if not is_permuted or stages.is_pointwise(load):
        return reduction, reader
    order: list[Axis] = [reduction.own_axes[positions.index(axis)] for axis in reader.own_axes]
    if stages.extents(order) != reader.buffer.shape:
        return reduction, reader
    moved = reduction.transposed(order, reduction.reduced)
    own = stages.own_load(moved.buffer)
    (body,) = expr.rewrite([reader.body], lambda part: own if part is load else part)
    following = attrs.evolve(reader, body=body)

    def cycles(*group: Stage) -> float:
        kernel = fuse.kernel_of(group, [group[-1].buffer])
        return cost(reshape_loops.merged(kernel), machine).cycles

    traffic = _ROUND_TRIP * costs.typical(load.buffer.length) * load.dtype.itemsize
    gains = cycles(moved, following) < cycles(reduction) + cycles(reader) + traffic
    return (moved, following) if gains else (reduction, reader)
