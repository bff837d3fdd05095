"""Computing a reduction in the order of axes that its only reader wants, if that costs less.

    for i0 < n, i1 < m: tmp0[i0, i1] = dot over i2 < k of (in0[i0, i2] * in1[i2, i1])
    for i0 < m, i1 < n: out0[i0, i1] = neg(tmp0[i1, i0])

becomes

    for i0 < m, i1 < n: tmp1[i0, i1] = dot over i2 < k of (in0[i1, i2] * in1[i2, i0])
    for i0 < m, i1 < n: out0[i0, i1] = neg(tmp1[i0, i1])

The reader then needs no transpose, and can become the reduction's epilogue. For a product of
matrices this makes rows of its columns, so the cost model compares the two.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Load
from gorg.ir.kernels import byte_count
from gorg.ir.passes import fuse, reshape_loops, sole_readers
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
    return sole_readers.rewritten(steps, scope.kept, functools.partial(_better, machine=machine))


def _better(reduction: Stage, reader: Stage, load: Load, machine: Machine) -> tuple[Stage, Stage]:
    if reader.reduction:
        return reduction, reader
    order = _as_read(reduction.own_axes, load)
    if load.operands or order == reduction.own_axes:
        return reduction, reader
    moved = reduction.transposed(order, reduction.reduced)
    own = expr.load(moved.buffer, [load.index[axis.position] for axis in order])
    following = sole_readers.reading(reader, load, own)
    gains = _cycles(moved, following, machine) < _cycles(reduction, reader, machine)
    return (moved, following) if gains else (reduction, reader)


def _as_read(axes: tuple[Axis, ...], load: Load) -> tuple[Axis, ...]:
    """In the order of the reader's axes, if it goes along them all."""
    along = [[x.position for x in sizes.leaves(k) if isinstance(x, Axis)] for k in load.index]
    if not all(along):
        return axes
    return tuple(sorted(axes, key=lambda axis: max(along[axis.position])))


def _cycles(reduction: Stage, reader: Stage, machine: Machine) -> float:
    def of(*group: Stage) -> float:
        kernel = reshape_loops.merged(fuse.kernel_of(group, [group[-1].buffer]))
        return min(cost(x, machine).cycles for x in (kernel, attrs.evolve(kernel, kind="reduce")))

    buffer = reduction.buffer
    if buffer.shape == reader.buffer.shape and stages.own_load(buffer) in reader.loads:
        return of(reduction, reader)
    return of(reduction) + of(reader) + _ROUND_TRIP * costs.typical(byte_count(buffer))
