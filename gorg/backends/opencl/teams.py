"""Sharing rows among work-items.

A team of work-items, its lanes, shares each row, and they meet in local memory. A long row has a
whole work-group; short rows share one. Teams follow from the sizes alone, so results repeat.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.opencl import primitives
from gorg.backends.opencl.builder import Builder, Code, Int
from gorg.backends.opencl.point import Grid, Point, clamp
from gorg.ir import stages
from gorg.ir.expr import Axis
from gorg.ir.kernels import Reduction
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.dtypes import BOOL, FLOAT, I32
from gorg.types.sizes import Size

# A lane is worth having if it gets this many elements.
WORK_PER_LANE = 4
# So many neighbouring columns, read together, use all of each memory transaction.
COALESCED = 32
# Two levels of this many combine a whole group. A binary tree would need a barrier for each of
# eight levels, in a loop, and PoCL takes seconds to build a kernel with several such loops.
FAN_IN = 16
# A sum of no more terms than this cannot drift.
_SHORT_SUM = 16


@attrs.frozen
class Team:
    """One work-item's view of the team that it belongs to."""

    row: Point
    is_live: Code
    """False beyond the last row. Such a work-item must still meet the others at each barrier."""
    item: Code
    lane: Code
    lanes: Int
    spacing: Int
    """How many work-items apart its lanes are."""
    member: Code
    """The team's number within its work-group."""
    most: int
    """The most teams that a work-group has."""
    grid: Grid

    def share(self, axes: Sequence[Axis]) -> Iterator[Point]:
        """A loop over this lane's part of `axes`."""
        b = self.row.b
        with b.when(self.is_live):
            for number in b.loop("step", self.lane, self.row.count(axes), self.lanes):
                yield self.row.unravel(axes, number)


def form(
    b: Builder,
    rows: Sequence[Axis],
    length: Size,
    size: int,
    most: int,
    is_along_rows: bool,
    columns: Size = COALESCED,
) -> Team:
    """Groups of at most `size` work-items and `most` teams, for rows of this length.

    Where memory runs across the rows, a group takes at least that many `columns`.
    """
    wanted = sizes.floor_divide(size * WORK_PER_LANE, sizes.maximum(length, 1))
    if not is_along_rows:
        wanted = sizes.maximum(wanted, columns)
    row_count = point_count(rows)
    # Teams without a row give their lanes to the others, unless those are known to have enough.
    if not (is_along_rows and isinstance(wanted, int)) or isinstance(row_count, int):
        wanted = sizes.minimum(wanted, row_count)
    team_count = clamp(wanted, 1, most)
    if isinstance(team_count, int):
        most = team_count
        if isinstance(length, int):
            size = min(size, team_count * max(length // WORK_PER_LANE, 1))

    start = Point(b)
    group, item = b.work_item()
    teams = b.named("teams", start.index(team_count), I32)
    lanes = b.named("lanes", size // teams, I32)
    # Neighbouring work-items go the way that memory does.
    places = (item // lanes, item % lanes) if is_along_rows else (item % teams, item // teams)
    member = b.let("team", places[0], I32)
    lane = b.let("lane", places[1], I32)
    number = b.let("row", group * teams + member)
    is_live = b.let("live", (item < teams * lanes) & (number < start.index(row_count)), BOOL)
    row = start.unravel(rows, number)
    grid = Grid(sizes.ceil_divide(row_count, team_count), size)
    return Team(row, is_live, item, lane, lanes, 1 if is_along_rows else teams, member, most, grid)


class Accumulator:
    """A work-item's running total, of about that many `terms`."""

    def __init__(self, b: Builder, reduction: Reduction, terms: Size) -> None:
        self._b = b
        self._combiner = stages.combiner(reduction.kind)
        self.dtype = dtype = reduction.body.dtype
        identity = Point(b).value(stages.identity(reduction.kind, dtype))
        self.value = b.variable("total", identity, dtype)
        is_short = sizes.is_nonnegative(_SHORT_SUM - terms)
        can_drift = dtype in FLOAT and self._combiner == "add" and not is_short
        self._compensation = b.variable("excess", 0, dtype) if can_drift else None

    def combine(self, other: Code) -> None:
        text = primitives.text(self._combiner, self.dtype, self.dtype, self.value, other)
        self._b.assign(self.value, text)

    def take(self, value: Code) -> None:
        """Kahan's summation, where it is needed: each term makes up for the last one's rounding."""
        b = self._b
        dtype = self.dtype
        if self._compensation is None:
            return self.combine(value)
        term = b.let("term", value - self._compensation, dtype)
        before = b.let("old", self.value, dtype)
        self.combine(term)
        excess = b.let("error", self.value - before - term, dtype)
        # An infinite sum has no error to make up for, and inf - inf would turn it into NaN.
        b.assign(self._compensation, f"{excess} - {excess} == 0 ? {excess} : 0")
