"""Running reductions.

A team goes along its line a tile at a time. Each lane takes a few neighbouring elements, and learns
the total of those before them through local memory. Where lines are many and lie side by side, a
team is one work-item.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from gorg.backends.opencl import teams
from gorg.backends.opencl.builder import Builder, Code, Int, call
from gorg.backends.opencl.point import Grid, Point
from gorg.backends.opencl.target import Target, power_of_two_below
from gorg.backends.opencl.teams import COALESCED, FAN_IN, WORK_PER_LANE, Accumulator, Team
from gorg.ir import expr
from gorg.ir.kernels import Kernel, Nest, Reduction
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.dtypes import FLOAT, I32


def emit_cumulative(b: Builder, kernel: Kernel, target: Target) -> Grid:
    (nest,) = kernel.nests
    (running,) = nest.reduced
    (reduction,) = nest.reductions
    room = target.local_bytes // (2 * reduction.body.dtype.itemsize)
    size = power_of_two_below(min(target.group_size, room))
    # A lane's own few factors may overflow where the running product does not, so floats are
    # multiplied in turn. A team is then as small as it can be, and only its first lane works.
    is_serial = reduction.kind == "prod" and reduction.body.dtype in FLOAT
    length = 1 if is_serial else nest.terms
    is_along_rows = expr.stride(nest.targets[0], running) == 1
    for_each_unit = sizes.floor_divide(point_count(nest.axes), target.compute_units)
    columns = sizes.maximum(COALESCED, for_each_unit)
    team = teams.form(b, nest.axes, length, size, size, is_along_rows, columns)
    carried = Accumulator(b, reduction, nest.terms)
    if is_serial:
        team = attrs.evolve(team, is_live=team.is_live & team.lane.equals(0), lanes=1)
    if team.lanes == 1:
        for point in team.share([running]):
            carried.take(*point.values(nest.bodies))
            point.store(nest, [carried.value])
    else:
        _in_tiles(team, nest, carried)
    return team.grid


def _in_tiles(team: Team, nest: Nest, carried: Accumulator) -> None:
    b = team.row.b
    (reduction,) = nest.reductions
    length = team.row.count(nest.reduced)

    def own(first: Code) -> Iterator[tuple[Code, Point]]:
        for k in b.loop("k", 0, WORK_PER_LANE, dtype=I32):
            with b.when(team.is_live & (first + k < length)):
                yield k, team.row.unravel(nest.reduced, first + k)

    # Chunks differ in length, and yet all the teams of a group must meet at each barrier.
    longest = team.row.index(nest.terms)
    for tile in b.loop("tile", 0, longest, team.lanes * WORK_PER_LANE):
        first = b.let("first", tile + team.lane * WORK_PER_LANE)
        so_far = b.private_array("so_far", carried.dtype, WORK_PER_LANE)
        total = Accumulator(b, reduction, WORK_PER_LANE)
        for k, point in own(first):
            total.combine(*point.values(nest.bodies))
            b.assign(so_far[k], total.value)
        before, whole = _exchange(team, reduction, total.value)
        for k, point in own(first):
            result = Accumulator(b, reduction, 3)
            for part in (before, b.let("part", so_far[k], carried.dtype), carried.value):
                result.combine(part)
            point.store(nest, [result.value])
        carried.take(whole)


def _exchange(team: Team, reduction: Reduction, mine: Code) -> tuple[Code, Code]:
    """The total of the lanes before this one, and of them all. Lanes come in blocks of `FAN_IN`.

    Each array is written again only after a barrier that follows its reading, so two are enough.
    """
    b = team.row.b
    dtype = reduction.body.dtype
    size = team.grid.group_size
    of_lanes, of_blocks = (b.local_array(stem, dtype, size) for stem in ("of_lanes", "of_blocks"))
    before, block, whole = (Accumulator(b, reduction, FAN_IN) for _ in range(3))
    start = b.let("start", team.lane - team.lane % FAN_IN, I32)

    def place(lane: Int) -> Code:
        return team.item + (lane - team.lane) * team.spacing

    b.assign(of_lanes[team.item], mine)
    b.barrier()
    with b.when(team.is_live):
        for lane in b.loop("peer", start, team.lane, dtype=I32):
            before.combine(b.let("other", of_lanes[place(lane)], dtype))
        with b.when((team.lane + 1).equals(call("least", start + FAN_IN, team.lanes))):
            block.combine(before.value)
            block.combine(mine)
            b.assign(of_blocks[place(start)], block.value)
    b.barrier()
    with b.when(team.is_live):
        for lane in b.loop("peer", 0, team.lanes, FAN_IN, I32):
            with b.when(lane.equals(start)):
                before.combine(whole.value)
            whole.combine(b.let("other", of_blocks[place(lane)], dtype))
    return before.value, whole.value
