"""Choosing the tile of a nest: the axis that has the lanes, and the points that go side by side.

Every axis is a candidate, and `costs.py` decides. A reduction gains by several results at once if
they share loads, or if one would keep the adder waiting. A map gains by a square, which it can
transpose in registers, if what it reads runs along another axis than what it writes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping

import attrs

from gorg.ir import expr
from gorg.ir.expr import Axis, Load
from gorg.ir.kernels import Nest, Parts
from gorg.ir.tiling import costs
from gorg.ir.tiling.chains import Chain
from gorg.ir.tiling.costs import (
    INSTRUCTION,
    LATENCY,
    LOOP,
    TURN,
    Axes,
    Body,
    Cost,
    Machine,
    typical,
)
from gorg.ir.tiling.runs import runs
from gorg.types import sizes

LEAST_CYCLES = 2000
"""A nest that takes fewer is not worth a search."""
_MOST_INSTRUCTIONS = 256
_MOST_AXES = 4
# Along an axis of unknown length, a wider tile would too often not fit.
_MOST_UNSURE_COLUMNS = 4
# The registers that a reduction's step needs, besides its totals and the loads that they share.
_SPARE_REGISTERS = 2
# A larger square spills its registers.
_LONGEST_SIDE = 16
# What a load costs besides, if it moves to a distant cache line at each step.
_JUMP = 2.0
# How many times as long a partial vector takes.
_MASKED = 1.5


@attrs.frozen
class Tile:
    axis: Axis
    """The one that has the lanes: of the results, or a reduced one."""
    lanes: int
    cost: Cost
    """Of the whole nest."""
    columns: int = 1
    """How many vectors of results lie side by side. If the lanes are reduced, how many results do,
    along the nest's last axis."""
    down: Axis | None = None
    rows: int = 1
    """How many points of `down` it has."""
    transposed: tuple[Load, ...] = ()
    """The loads of a map that are made along `down`."""


def best(nest: Nest, machine: Machine) -> Tile:
    """For a nest that has some axis."""
    return min(candidates(nest, machine), key=lambda tile: tile.cost.charged)


def candidates(nest: Nest, machine: Machine) -> Iterator[Tile]:
    return _of_reduction(nest, machine) if nest.reduced else _of_map(nest, machine)


def along(nest: Nest, machine: Machine) -> Tile:
    """The best for one result of a reduction, at a time."""
    return best(attrs.evolve(nest, axes=(), stores=()), machine)


def row_cost(nest: Nest, rank: int, machine: Machine) -> Cost:
    """For one point of the first `rank` axes, where the next nest must wait for the results."""
    own = attrs.evolve(nest, axes=nest.axes[rank:])
    waiting = LATENCY * (math.log2(machine.vector_bytes) if nest.reduced else 1)
    if own.axes or own.reduced:
        return Cost(waiting, 0) + best(own, machine).cost
    instructions = expr.cost(nest.values)
    return Cost(waiting + INSTRUCTION * instructions, instructions)


def _for_lanes(axes: list[Axis], body: Body) -> list[Axis]:
    """The candidates: the longest, and those along which memory moves least."""
    if len(axes) <= _MOST_AXES:
        return axes

    def nearness(axis: Axis) -> int:
        strides = (expr.stride(x, axis) for x in (*body.loads, *body.targets))
        moving = (x for x in strides if x is not None and x != 0)
        return min((abs(x) if isinstance(x, int) else typical(x) for x in moving), default=0)

    longest = max(axes, key=lambda axis: typical(axis.extent))
    return list(dict.fromkeys([axes[0], *sorted(axes, key=nearness)[: _MOST_AXES - 1], longest]))


def _of_map(nest: Nest, machine: Machine) -> Iterator[Tile]:
    body = Body(nest.values, nest.targets)
    for axis in _for_lanes(list(reversed(nest.axes)), body):
        lanes = body.lanes(axis, machine)
        chain = Chain.of(body, axis)
        plain = []
        for vectors in chain.useful_vectors(machine):
            wide = body.lanes(axis, machine, vectors)
            work = body.cycles(axis, wide, machine)
            plain.append(Tile(axis, wide, _map_cost(nest, axis, wide, work, chain.cycles(vectors))))
        yield from plain
        if plain[0].cost.cycles < LEAST_CYCLES:
            return
        side = min(lanes, _LONGEST_SIDE)
        for down, loads in _transposable(nest, body, axis, side).items():
            # Each line is loaded, shuffled, stored and loaded again, even if few are needed.
            square = side * (3 * costs.VECTOR_ACCESS + INSTRUCTION * math.log2(side))
            height = typical(down.extent)
            each = square * math.ceil(height / side) / height
            work = body.cycles(axis, side, machine, dict.fromkeys(loads, each))
            cost = _map_cost(nest, axis, side, work, chain.cycles(1))
            cost += Cost(0, len(loads) * square / INSTRUCTION)
            yield Tile(axis, side, cost, down=down, rows=side, transposed=tuple(loads))


def _map_cost(nest: Nest, axis: Axis, lanes: int, work: Mapping[Axes, float], least: float) -> Cost:
    inner = max(sum(cycles for axes, cycles in work.items() if axis in axes), least)
    hoisted = sum(cycles for axes, cycles in work.items() if axes and axis not in axes)
    vectors = math.ceil(typical(axis.extent) / lanes)
    lines = costs.points(x for x in nest.axes if x != axis)
    if vectors == 1 and isinstance(axis.extent, int):  # There is no loop, but perhaps a mask.
        cycles = lines * (TURN + hoisted + inner * (1 if axis.extent == lanes else _MASKED))
    else:
        cycles = lines * (LOOP + hoisted + vectors * (TURN + inner))
    copies = 1 if isinstance(axis.extent, int) else 2  # The second is for a masked last vector.
    return Cost(cycles, copies * sum(work.values()) / INSTRUCTION)


def _transposable(nest: Nest, body: Body, axis: Axis, lanes: int) -> dict[Axis, list[Load]]:
    """The loads that would be gathers, by the axis along which their elements are neighbours."""
    strides = {load: expr.stride(load, axis) for load in body.loads}
    in_runs = runs(strides, lanes)
    found: dict[Axis, list[Load]] = {}
    for load, stride in strides.items():
        if stride not in (0, 1) and load not in in_runs and load not in nest.targets:
            step = 2 if isinstance(load.buffer, Parts) else 1
            for down in nest.axes:
                if expr.stride(load, down) in (step, -step):
                    found.setdefault(down, []).append(load)
    return found


def _of_reduction(nest: Nest, machine: Machine) -> Iterator[Tile]:
    body = Body(nest.bodies)
    # Chunks differ in length, so they cannot lie side by side.
    lengths = {leaf for axis in nest.reduced for leaf in sizes.leaves(axis.extent)}
    free = [axis for axis in reversed(nest.axes) if axis not in lengths]
    epilogue = Body(nest.values, nest.targets, nest.axes)
    for axis in _for_lanes([*reversed(nest.reduced), *free], body):
        is_along = axis in nest.reduced
        counts = (body.lanes(axis, machine, x) for x in ((1, 2, 4) if is_along else (1,)))
        for lanes in dict.fromkeys(counts):
            estimate = _Reduction(nest, body, epilogue, axis, lanes, machine)
            single = estimate.tile(1, None, 1)
            yield single
            if single.cost.cycles >= LEAST_CYCLES:
                yield from estimate.larger_tiles(free)


class _Reduction:
    """The cycles of a reduction whose lanes lie along one axis, for tiles of each shape."""

    def __init__(
        self, nest: Nest, body: Body, epilogue: Body, axis: Axis, lanes: int, machine: Machine
    ) -> None:
        self.nest = nest
        self.body = body
        self.axis = axis
        self.lanes = lanes
        self.machine = machine
        self.is_along = axis in nest.reduced
        self.across = axis if not self.is_along else nest.axes[-1] if nest.axes else None
        self.inner = axis if self.is_along else nest.reduced[-1]
        self.work = body.cycles(axis, lanes, machine)
        self.vectors = lanes // body.lanes(axis, machine)
        self.chain = Chain.of(body, self.inner)
        self.totals = sum(machine.registers_for(x.accumulator, lanes) for x in nest.reductions)
        for load in body.loads:
            is_far = costs.is_far(load, expr.stride(load, self.inner))
            if is_far and not self.is_along and expr.stride(load, axis) == 1:
                self.work[body.axes[load] - {axis}] += _JUMP
        # Each term is added, unless a multiplication does that too, and may be widened first.
        for reduction in nest.reductions:
            widens = reduction.accumulator != reduction.body.dtype
            instructions = 2 if widens else 0 if reduction.factors else 1
            registers = machine.registers_for(reduction.accumulator, lanes)
            self.work[frozenset(nest.axes + nest.reduced)] += INSTRUCTION * instructions * registers
        self.finish = 0.0
        if self.across is not None:
            width = epilogue.lanes(self.across, machine) if self.is_along else lanes
            each = sum(epilogue.cycles(self.across, width, machine).values())
            self.finish = each / min(width, typical(self.across.extent)) * costs.points(nest.axes)

    def larger_tiles(self, free: list[Axis]) -> Iterator[Tile]:
        if self.across is None:
            return
        widths = [1]
        if self.across in free:
            widths += [2, 4, 8] if self.is_along else range(2, 9)
        # Only an axis that some load lacks can make the tile share it.
        sharing = [x for x in free if any(x not in self.body.axes[y] for y in self.body.loads)]
        longest = sorted(sharing, key=lambda x: -typical(x.extent))[:_MOST_AXES]
        heights = [
            (axis, rows)
            for axis in sharing
            for rows in (2, 3, 4, 6)
            if axis in longest and axis != self.across and rows <= typical(axis.extent)
        ]
        is_known = isinstance(self.across.extent, int)
        widths = [x for x in widths if x <= (self._places if is_known else _MOST_UNSURE_COLUMNS)]
        for columns, (down, rows) in itertools.product(widths, [(None, 1), *heights]):
            count = rows * columns
            shared = min(rows, columns) * self.totals // len(self.nest.reductions)
            registers = count * self.totals + shared + _SPARE_REGISTERS
            is_short = count * self.body.instructions <= _MOST_INSTRUCTIONS
            if count > 1 and is_short and registers <= self.machine.registers:
                yield self.tile(columns, down, rows)

    @property
    def _places(self) -> int:
        """For a column, along the axis of the tile's columns."""
        width = typical(self.across.extent) if self.across else 1
        return width if self.is_along else math.ceil(width / self.lanes)

    def tile(self, columns: int, down: Axis | None, rows: int) -> Tile:
        """Where no whole tile fits, results are taken singly."""
        width = typical(self.across.extent) if self.across else 1
        places = self._places
        # The last vector may be a partial one only in a tile that is as wide as the axis.
        is_spanned = columns == places and isinstance(self.axis.extent, int)
        usable = places if self.is_along or is_spanned else width // self.lanes
        height = typical(down.extent) if down else 1
        whole = (usable // columns) * (height // rows)
        singles = places * height - whole * rows * columns
        each = whole * self._cycles(columns, down, rows) + singles * self._cycles(1, None, 1)
        others = costs.points(x for x in self.nest.axes if x not in (self.across, down))
        copies = rows * columns + (1 if rows * columns > 1 and singles else 0)
        cost = Cost(others * each + self.finish, copies * sum(self.work.values()) / INSTRUCTION)
        return Tile(self.axis, self.lanes, cost, columns, down, rows)

    def _cycles(self, columns: int, down: Axis | None, rows: int) -> float:
        """Of one tile."""
        step = hoisted = 0.0
        for axes, cycles in self.work.items():
            copies = (columns if self.across in axes else 1) * (rows if down in axes else 1)
            if self.inner in axes:
                step += copies * cycles
            elif axes:
                hoisted += copies * cycles
        steps = math.ceil(typical(self.inner.extent) / (self.lanes if self.is_along else 1))
        runs_of_inner = costs.points(x for x in self.nest.reduced if x != self.inner)
        waiting = max(LATENCY, self.chain.cycles(rows * columns * self.vectors))
        total = runs_of_inner * (LOOP + hoisted + steps * max(TURN + step, waiting))
        if self.is_along:  # The lanes of each total are then added up.
            folds = self.totals + 2 * len(self.nest.reductions) * math.log2(self.lanes)
            total += rows * columns * INSTRUCTION * folds
        return total
