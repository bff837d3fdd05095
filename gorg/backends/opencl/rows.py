"""Reductions and row kernels: lanes stride along a row, then combine what they found."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import attrs

from gorg.backends.opencl import teams
from gorg.backends.opencl.builder import Builder, Code, call, memory_type
from gorg.backends.opencl.point import Grid
from gorg.backends.opencl.target import Target, power_of_two_below
from gorg.backends.opencl.teams import FAN_IN, Accumulator, Team
from gorg.ir.expr import Axis, Buffer
from gorg.ir.kernels import Kernel, Nest, byte_count, redirect
from gorg.ir.passes import optimistic
from gorg.ir.regions import Destination
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.dtypes import I32, DType
from gorg.types.sizes import Size


def emit_rows(b: Builder, kernel: Kernel, target: Target) -> Grid:
    rows = kernel.rows if kernel.kind == "row" else kernel.nests[0].axes
    is_along_rows = kernel.kind == "row" or kernel.nests[0].reduces_along_rows
    partials = dict.fromkeys(key for nest in kernel.nests for key in partial_keys(nest))
    room = (target.local_bytes - target.scratch_bytes) // sum(d.itemsize for d, _ in partials)
    size = power_of_two_below(min(target.group_size, room))
    most_teams = min(size, target.scratch_bytes // max(_scratch_bytes(kernel.scratch), 1))

    length = _longest_row(kernel, rows)
    team = teams.form(b, rows, length, size, most_teams, is_along_rows)
    scratch = {buffer: _scratch_row(buffer, team) for buffer in kernel.scratch}
    team = attrs.evolve(team, row=attrs.evolve(team.row, scratch=scratch))
    size = team.grid.group_size
    arrays = {key: b.local_array("partial", key[0], size) for key in partials if team.lanes != 1}
    for position, nest in enumerate(kernel.nests):
        if position and team.lanes != 1:
            b.barrier(with_global=True)
        if nest.reduced:
            results = reduce(team, nest, arrays)
            with b.when(team.is_live & team.lane.equals(0)):
                team.row.store(nest, results)
        else:
            for point in team.share(nest.axes[len(rows) :]):
                point.store(nest)
    return team.grid


def _longest_row(kernel: Kernel, rows: Sequence[Axis]) -> Size:
    lengths = (point_count(nest.reduced or nest.axes[len(rows) :]) for nest in kernel.nests)
    longest: Size = functools.reduce(sizes.maximum, lengths)
    # Of a reduction that was cut into chunks, the first is as long as any.
    return sizes.substitute(longest, lambda atom: 0 if atom in rows else None)


def partial_keys(nest: Nest) -> list[tuple[DType, int]]:
    """The local array that each reduction uses. Nests take turns, so they can share these."""
    return [(body.dtype, position) for position, body in enumerate(nest.bodies)]


def _own_share(team: Team, nest: Nest) -> list[Accumulator]:
    terms = point_count(nest.reduced)
    totals = [Accumulator(team.row.b, reduction, terms) for reduction in nest.reductions]
    for point in team.share(nest.reduced):
        for total, value in zip(totals, point.values(nest.bodies), strict=True):
            total.take(value)
    return totals


def reduce(team: Team, nest: Nest, partials: Mapping[tuple[DType, int], Code]) -> list[Code]:
    """The results, which only the first lane has."""
    b = team.row.b
    plain = optimistic.reductions(nest)
    totals = _own_share(team, plain or nest)
    if plain is not None:
        with b.when(" || ".join(f"{x.value} != {x.value}" for x in totals)):
            for total, exact in zip(totals, _own_share(team, nest), strict=True):
                b.assign(total.value, exact.value)
    if team.lanes == 1:
        return [total.value for total in totals]

    pairs = [(x, partials[key]) for x, key in zip(totals, partial_keys(nest), strict=True)]
    # The lanes that are left take turns at the others' totals, until one is left. That is
    # compensated too: totals that are nearly equal would all be rounded the same way.
    few = isinstance(team.lanes, int) and team.lanes <= FAN_IN
    holders = team.lanes
    for left in (1,) if few else (FAN_IN, 1):
        with b.when(team.lane < holders):
            for total, partial in pairs:
                b.assign(partial[team.item], total.value)
        b.barrier()
        with b.when(team.is_live & (team.lane < left)):
            for offset in b.loop("offset", left, holders - team.lane, left, I32):
                for total, partial in pairs:
                    other = partial[team.item + offset * team.spacing]
                    total.take(b.let("other", other, total.dtype))
        holders = left if isinstance(holders, int) else call("min", holders, left)
    return [total.value for total in totals]


def _scratch_bytes(buffers: Sequence[Buffer]) -> int:
    return sum(sizes.evaluate(byte_count(buffer), {}) for buffer in buffers)


def _scratch_row(buffer: Buffer, team: Team) -> Code:
    b = team.row.b
    length = sizes.evaluate(buffer.length, {})
    array = b.local_array("rows", buffer.dtype, team.most * length)
    pointer = b.name("own")
    b.line(f"local {memory_type(buffer.dtype)} *{pointer} = {array + team.member * length};")
    return pointer


def spill_scratch(kernel: Kernel, target: Target) -> tuple[Kernel, list[Buffer]]:
    """Rows that each fit in local memory may not all fit. The longest go to new global buffers."""
    kept = sorted(kernel.scratch, key=lambda buffer: _scratch_bytes([buffer]))
    extents = [x.extent for x in kernel.rows]
    row = tuple(x.size for x in kernel.rows)
    moves: dict[Buffer, Destination] = {}
    while _scratch_bytes(kept) > target.scratch_bytes:
        buffer = kept.pop()
        moves[buffer] = Destination(Buffer(buffer.dtype, (*extents, *buffer.shape)), row)
    if not moves:
        return kernel, []
    spilled = [place.buffer for place in moves.values()]
    return attrs.evolve(kernel.rewritten(redirect(moves)), scratch=tuple(kept)), spilled
