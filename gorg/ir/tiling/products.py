"""The tile of a matrix product: some rows of totals, beside a packed panel of columns."""

from __future__ import annotations

import math

from gorg.ir.expr import Axis
from gorg.ir.kernels import Contraction, Nest
from gorg.ir.stages import point_count
from gorg.ir.tiling import costs
from gorg.ir.tiling.costs import (
    INSTRUCTION,
    LATENCY,
    LOOP,
    VECTOR_ACCESS,
    Body,
    Cost,
    Machine,
    typical,
)
from gorg.types import sizes

_MOST_ROWS = 8
# In cycles: to find a task's panel, and to call the function of a tile.
_TASK = 40
_CALL = 40
# Those of its loops over blocks, panels and tiles.
_FIXED_INSTRUCTIONS = 150


def lanes(product: Contraction, machine: Machine) -> int:
    return machine.vector_bytes // product.left.dtype.itemsize


def vectors(product: Contraction, machine: Machine) -> int:
    """Those in a row of a tile."""
    most = machine.registers // 8
    needed = sizes.ceil_divide(product.column.extent, lanes(product, machine))
    if not isinstance(needed, int) or not needed:
        return most
    return math.ceil(needed / math.ceil(needed / most))  # The fewest that make as few panels.


def width(product: Contraction, machine: Machine) -> int:
    """The columns of a panel."""
    return vectors(product, machine) * lanes(product, machine)


def height(product: Contraction, machine: Machine) -> int:
    """The rows of a tile. The other registers hold the operands of one step."""
    most = min(machine.registers * 3 // 4 // vectors(product, machine), _MOST_ROWS)
    rows = point_count(product.rows)
    if not isinstance(rows, int) or not rows:
        return most
    # A lower tile loads more for each product, which is worth it only to save a tenth.
    fitting = (x for x in range(most, most // 2, -1) if -rows % x * 10 <= rows)
    return next(fitting, math.ceil(rows / math.ceil(rows / most)))


def cost(nest: Nest, product: Contraction, machine: Machine) -> Cost:
    count = lanes(product, machine)
    across = vectors(product, machine)
    down = height(product, machine)
    inner = nest.reduced[-1]
    terms = costs.points(nest.reduced)

    def of(body: Body, axis: Axis) -> float:
        return sum(body.cycles(axis, count, machine).values())

    right = Body([product.right])
    turning = INSTRUCTION * math.log2(count)
    line = VECTOR_ACCESS + min(of(right, product.column), of(right, inner) + turning)
    left = of(Body([product.left]), product.column)
    step = max(INSTRUCTION * down * across, down * left + INSTRUCTION * across, LATENCY)
    epilogue = 2 * VECTOR_ACCESS + of(Body(nest.values, nest.targets, nest.axes), product.column)
    runs = terms // typical(inner.extent or 1)
    tile = _CALL + runs * LOOP + terms * step + down * (LOOP + across * epilogue)
    tiles = math.ceil(costs.points(product.rows) / down)
    panels = math.ceil(typical(product.column.extent) / (across * count))
    cycles = costs.points(product.batch) * panels * (_TASK + terms * across * line + tiles * tile)
    return Cost(cycles, _FIXED_INSTRUCTIONS + (step + across * line + epilogue) / INSTRUCTION)
