"""The cost of a whole kernel, with the best tile for each of its nests."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs

from gorg.ir import stages
from gorg.ir.expr import Axis
from gorg.ir.kernels import Contraction, Kernel, Nest
from gorg.ir.tiling import costs, products, tiles
from gorg.ir.tiling.costs import LATENCY, TURN, Body, Cost, Machine
from gorg.ir.tiling.tiles import Tile
from gorg.types import sizes
from gorg.types.sizes import Atom, Size


def cost(kernel: Kernel, machine: Machine) -> Cost:
    """Of a map, a reduction, a contraction or a kernel of rows."""
    nest = kernel.nests[0]
    if kernel.kind == "row":
        row = sum((tiles.row_cost(x, len(kernel.rows), machine) for x in kernel.nests), Cost(0, 0))
        return Cost(costs.points(kernel.rows) * row.cycles, row.instructions)
    if kernel.kind == "contraction" and nest.contraction is not None:
        return products.cost(nest, nest.contraction, machine)
    return tiles.best(nest, machine).cost


def cycles(kernel: Kernel, machine: Machine, tile: Tile | None = None) -> Size:
    """At any sizes: those of a step at typical ones, times the number of steps.

    `tile` is that of a map or a reduction, if it has been chosen already.
    """
    nest = kernel.nests[0]
    if kernel.kind == "row":
        rank = len(kernel.rows)
        each = (_of_row(attrs.evolve(x, axes=x.axes[rank:]), machine) for x in kernel.nests)
        first: dict[Atom, Size] = dict.fromkeys(kernel.rows, 0)  # No band is longer.
        return stages.point_count(kernel.rows) * sizes.substitute(sizes.total(each), first.get)
    if kernel.kind == "contraction" and nest.contraction is not None:
        return _of_product(nest, nest.contraction, machine) + _of_epilogue(nest, machine)
    if kernel.kind == "cumulative":
        return _of_running(nest, machine)
    return _of_nest(nest, machine, tile) + _of_writing(nest, machine)


def _of_nest(nest: Nest, machine: Machine, tile: Tile | None = None) -> Size:
    if not nest.axes and not nest.reduced:
        return math.ceil(tiles.row_cost(nest, 0, machine).cycles)
    tile = tile or tiles.best(nest, machine)
    steps = _steps(nest, tile.axis, tile.lanes)
    return _scaled(tile.cost.cycles, steps) + _of_epilogue(nest, machine)


def _of_writing(nest: Nest, machine: Machine) -> Size:
    """Beyond the nearest cache, which is most of a fill or a copy. If one thread did those for an
    array that others then use, it would have to cross between cores: that cost half as much again.
    """
    each = sum(target.dtype.itemsize for target in nest.targets)
    vectors = sizes.floor_divide(each * stages.point_count(nest.axes), machine.vector_bytes)
    return round(costs.CACHED_ACCESS) * vectors


def _of_epilogue(nest: Nest, machine: Machine) -> Size:
    """What matters only if a symbolic number of terms turns out to be far below the typical one."""
    if not nest.axes or isinstance(nest.terms, int):
        return 0
    body = Body(nest.values, nest.targets, nest.axes)
    axis = nest.axes[-1]
    lanes = body.lanes(axis, machine)
    step = LATENCY + sum(body.cycles(axis, lanes, machine).values())
    return math.ceil(step) * sizes.product(_steps(Nest(nest.axes, nest.stores), axis, lanes))


def _of_row(nest: Nest, machine: Machine) -> Size:
    """The next nest must wait for it."""
    return _of_nest(nest, machine) + round(LATENCY * math.log2(machine.vector_bytes))


def _of_product(nest: Nest, product: Contraction, machine: Machine) -> Size:
    """A step adds a term to a tile, however few of its rows and columns there are."""
    steps = [
        *stages.extents(product.batch),
        sizes.ceil_divide(stages.point_count(product.rows), products.height(product, machine)),
        sizes.ceil_divide(product.column.extent, products.width(product, machine)),
        nest.terms,
    ]
    return _scaled(products.cost(nest, product, machine).cycles, steps)


def _of_running(nest: Nest, machine: Machine) -> Size:
    """Along memory it takes one element at a time, and otherwise a vector of lines."""
    body = Body([*nest.bodies, *nest.values], nest.targets, nest.axes + nest.reduced)
    is_along = nest.reduces_along_rows
    axis = (nest.reduced if is_along else nest.axes)[-1]
    lanes = 1 if is_along else body.lanes(axis, machine)
    step = max(TURN + sum(body.cycles(axis, lanes, machine).values()), LATENCY)
    return math.ceil(step) * sizes.product(_steps(nest, axis, lanes))


def _steps(nest: Nest, axis: Axis, lanes: int) -> list[Size]:
    """Along each of its axes. No chunk is longer than the first."""
    first: dict[Atom, Size] = dict.fromkeys(nest.axes, 0)
    extents = {x: sizes.substitute(x.extent, first.get) for x in nest.axes + nest.reduced}
    extents[axis] = sizes.ceil_divide(extents[axis], lanes)
    return list(extents.values())


def _scaled(typical_cycles: float, steps: Sequence[Size]) -> Size:
    typical_steps = max(math.prod(map(costs.typical, steps)), 1)
    return max(round(typical_cycles / typical_steps), 1) * sizes.product(steps)
