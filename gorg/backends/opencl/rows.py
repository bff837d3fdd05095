"""Reductions and row kernels.

A team of work-items, its lanes, shares each row: they stride along it, then combine what they
found by a tree in local memory. A long row has a whole work-group; short rows share one. The
teams follow from the sizes alone, so results repeat exactly.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.opencl import primitives
from gorg.backends.opencl.builder import Builder, Code, Int, call, memory_type
from gorg.backends.opencl.point import Grid, Point, clamp, count
from gorg.backends.opencl.target import Target, power_of_two_below
from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load
from gorg.ir.loops import Kernel, Nest, Reduction, byte_count
from gorg.types import sizes
from gorg.types.dtypes import BOOL, I32, DType
from gorg.types.sizes import Size

# A lane is worth having if it gets this many elements.
_WORK_PER_LANE = 4
# So many neighbouring columns, read together, use all of each memory transaction.
_COALESCED = 32
# A sum of no more terms than this cannot drift.
_SHORT_SUM = 16
# Two levels of this many combine a whole group. A binary tree would need a barrier for each of
# eight levels, in a loop, and PoCL takes seconds to build a kernel with several such loops.
_FAN_IN = 16


@attrs.frozen
class _Team:
    """One work-item's view of the team that it belongs to."""

    row: Point
    is_live: Code
    """False beyond the last row. Such a work-item must still meet the others at each barrier."""
    item: Code
    lane: Code
    lanes: Int
    spacing: Int
    """How many work-items apart its lanes are."""
    partials: dict[tuple[DType, int], Code]

    def share(self, axes: Sequence[Axis]) -> Iterator[Point]:
        """A loop over this lane's part of `axes`."""
        b = self.row.b
        with b.when(self.is_live):
            for number in b.loop("step", self.lane, self.row.index(count(axes)), self.lanes):
                yield self.row.unravel(axes, number)


def emit_rows(b: Builder, kernel: Kernel, target: Target) -> Grid:
    rows = kernel.rows if kernel.kind == "row" else kernel.nests[0].axes
    is_along_rows = kernel.kind == "row" or kernel.nests[0].reduces_along_rows
    partials = dict.fromkeys(key for nest in kernel.nests for key in _partial_keys(nest))
    room = (target.local_bytes - target.scratch_bytes) // sum(d.itemsize for d, _ in partials)
    size = power_of_two_below(min(target.group_size, room))
    most_teams = min(size, target.scratch_bytes // max(_scratch_bytes(kernel.scratch), 1))

    length = _longest_row(kernel, rows)
    wanted = sizes.floor_divide(size * _WORK_PER_LANE, sizes.maximum(length, 1))
    if not is_along_rows:
        wanted = sizes.maximum(wanted, _COALESCED)
    # Teams without a row give their lanes to the others, unless those are known to have enough.
    if not (is_along_rows and isinstance(wanted, int)) or isinstance(count(rows), int):
        wanted = sizes.minimum(wanted, count(rows))
    team_count = clamp(wanted, 1, most_teams)
    if isinstance(team_count, int):
        most_teams = team_count
        if isinstance(length, int):
            size = min(size, team_count * max(length // _WORK_PER_LANE, 1))

    start = Point(b)
    group, item = b.work_item()
    teams: Int = (
        team_count if isinstance(team_count, int) else b.let("teams", start.index(team_count), I32)
    )
    lanes: Int = size // teams if isinstance(teams, int) else b.let("lanes", size // teams, I32)
    # Neighbouring work-items go the way that memory does.
    places = (item // lanes, item % lanes) if is_along_rows else (item % teams, item // teams)
    member, lane = b.let("team", places[0], I32), b.let("lane", places[1], I32)
    number = b.let("row", group * teams + member)
    is_live = b.let("live", (item < teams * lanes) & (number < start.index(count(rows))), BOOL)

    scratch = {buffer: _scratch_row(b, buffer, most_teams, member) for buffer in kernel.scratch}
    arrays = {key: b.local_array("partial", key[0], size) for key in partials if lanes != 1}
    row = Point(b, scratch=scratch).unravel(rows, number)
    team = _Team(row, is_live, item, lane, lanes, 1 if is_along_rows else teams, arrays)
    for position, nest in enumerate(kernel.nests):
        if position and lanes != 1:
            b.barrier(with_global=True)
        if nest.reduced:
            results = _reduce(team, nest)
            with b.when(is_live & lane.equals(0)):
                row.store(nest, results)
        else:
            for point in team.share(nest.axes[len(rows) :]):
                point.store(nest)
    return Grid(sizes.ceil_divide(count(rows), team_count), size)


def _longest_row(kernel: Kernel, rows: Sequence[Axis]) -> Size:
    lengths = (count(nest.reduced or nest.axes[len(rows) :]) for nest in kernel.nests)
    longest: Size = functools.reduce(sizes.maximum, lengths)
    # Of a reduction that was cut into chunks, the first is as long as any.
    return sizes.substitute(longest, lambda atom: 0 if atom in rows else None)


def _partial_keys(nest: Nest) -> list[tuple[DType, int]]:
    """The local array that each reduction uses. Nests take turns, so they can share these."""
    return [(body.dtype, position) for position, body in enumerate(nest.bodies)]


def _reduce(team: _Team, nest: Nest) -> list[Code]:
    """The results, which only the first lane has."""
    b = team.row.b
    is_short = sizes.is_nonnegative(_SHORT_SUM - count(nest.reduced))
    totals = [_Accumulator(b, reduction, is_short=is_short) for reduction in nest.reductions]
    for point in team.share(nest.reduced):
        for total, value in zip(totals, point.values(nest.bodies), strict=True):
            total.take(value)
    if team.lanes == 1:
        return [total.value for total in totals]

    pairs = [(x, team.partials[key]) for x, key in zip(totals, _partial_keys(nest), strict=True)]
    # The lanes that are left take turns at the others' totals, until one is left.
    few = isinstance(team.lanes, int) and team.lanes <= _FAN_IN
    holders = team.lanes
    for left in (1,) if few else (_FAN_IN, 1):
        with b.when(team.lane < holders):
            for total, partial in pairs:
                b.assign(partial[team.item], total.value)
        b.barrier()
        with b.when(team.is_live & (team.lane < left)):
            for offset in b.loop("offset", left, holders - team.lane, left, I32):
                for total, partial in pairs:
                    other = partial[team.item + offset * team.spacing]
                    total.combine(b.let("other", other, total.dtype))
        holders = left if isinstance(holders, int) else call("min", holders, left)
    return [total.value for total in totals]


class _Accumulator:
    def __init__(self, b: Builder, reduction: Reduction, *, is_short: bool) -> None:
        self._b, self._combiner = b, stages.combiner(reduction.kind)
        self.dtype = dtype = reduction.body.dtype
        (identity,) = Point(b).values([stages.identity(reduction.kind, dtype)])
        self.value = b.variable("total", identity, dtype)
        can_drift = dtype.kind == "f" and self._combiner == "add" and not is_short
        self._excess = b.variable("excess", 0, dtype) if can_drift else None

    def combine(self, other: Code) -> None:
        text = primitives.text(self._combiner, self.dtype, self.dtype, self.value, other)
        self._b.assign(self.value, text)

    def take(self, value: Code) -> None:
        """Kahan's summation, where it is needed: each term makes up for the last one's rounding."""
        b, dtype = self._b, self.dtype
        if self._excess is None:
            return self.combine(value)
        term, before = b.let("term", value - self._excess, dtype), b.let("old", self.value, dtype)
        self.combine(term)
        excess = b.let("error", self.value - before - term, dtype)
        # An infinite sum has no error to make up for, and inf - inf would turn it into NaN.
        b.assign(self._excess, f"{excess} - {excess} == 0 ? {excess} : 0")


def _scratch_bytes(buffers: Sequence[Buffer]) -> int:
    return sum(sizes.evaluate(byte_count(buffer), {}) for buffer in buffers)


def _scratch_row(b: Builder, buffer: Buffer, teams: int, member: Code) -> Code:
    length = sizes.evaluate(buffer.length, {})
    array, pointer = b.local_array("rows", buffer.dtype, teams * length), b.name("own")
    b.line(f"local {memory_type(buffer.dtype)} *{pointer} = {array + member * length};")
    return pointer


def spill_scratch(kernel: Kernel, target: Target) -> tuple[Kernel, list[Buffer]]:
    """Rows that each fit in local memory may not all fit. The longest go to new global buffers."""
    kept = sorted(kernel.scratch, key=lambda buffer: _scratch_bytes([buffer]))
    homes: dict[Buffer, Buffer] = {}
    while _scratch_bytes(kept) > target.scratch_bytes:
        buffer = kept.pop()
        homes[buffer] = Buffer(buffer.dtype, (*(x.extent for x in kernel.rows), *buffer.shape))

    def move(part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer not in homes:
            return part
        index = (*(axis.size for axis in kernel.rows), *part.index)
        return expr.load(homes[part.buffer], index, part.guard)

    if not homes:
        return kernel, []
    return attrs.evolve(kernel.rewritten(move), scratch=tuple(kept)), list(homes.values())
