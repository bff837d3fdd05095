"""The tile of a matrix product: some rows of totals, beside a packed panel of columns."""

from __future__ import annotations

import math

from gorg.ir import expr
from gorg.ir.expr import Apply, Axis, Const, Expr, Load
from gorg.ir.halves import unwidened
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
from gorg.types.dtypes import I64
from gorg.types.sizes import Size

_MOST_ROWS = 8
# With no more rows than this, a panel is read too few times to pay for packing it.
_FEW_ROWS = 32
# The other half is stored an element at a time, which takes as long as half this many terms.
_MIRRORED_TERMS = 128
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
    rows = typical(point_count(product.rows))
    # A lower tile loads more for each product, which is worth it only to save a tenth.
    fitting = (x for x in range(most, most // 2, -1) if -rows % x * 10 <= rows)
    return next(fitting, math.ceil(rows / math.ceil(rows / most)))


def by_panels(product: Contraction, machine: Machine) -> tuple[Axis, Axis, Expr]:
    """Axes for a panel and for a column within it, and the right operand in terms of those."""
    columns = width(product, machine)
    panels = Axis(-2, sizes.ceil_divide(product.column.extent, columns))
    within = Axis(-3, columns)
    moves = {product.column: panels.size * columns + within.size}
    return panels, within, expr.rewrite([product.right], axes=moves)[0]


def needs_packing(nest: Nest, product: Contraction, machine: Machine) -> bool:
    """Not if the right operand is as good as packed already, or is used too little to pay."""
    _, within, in_panel = by_panels(product, machine)
    right = unwidened(in_panel)
    if not isinstance(right, Load) or right.operands or expr.stride(right, within) != 1:
        return True
    is_padded = (right.index[-1], right.buffer.shape[-1]) == (within.size, within.extent)
    if sizes.divide(product.column.extent, within.extent)[1] != 0 and not is_padded:
        return True
    is_dense = expr.stride(right, nest.reduced[-1]) == within.extent
    return not is_dense and not sizes.is_nonnegative(_FEW_ROWS - point_count(product.rows))


def is_mirrored(nest: Nest, product: Contraction, machine: Machine) -> bool:
    """Whether it is a matrix times its own transpose, of which half is worth leaving out."""
    column = product.column
    row = product.rows[0]
    is_square = len(product.rows) == 1 and row.extent == column.extent
    if not is_square or typical(nest.terms) < _MIRRORED_TERMS:
        return False
    (mirrored,) = expr.rewrite([product.right], axes={column: row.size})
    return mirrored is product.left and typical(column.extent) > 2 * width(product, machine)


def kept_where(value: Expr) -> Size | None:
    """An index below 0 at which it is a mere constant, as under a causal mask, if it has one."""
    match value:
        case Apply(_, "select", (Apply(_, "le" | "lt" as test, (low, high)), _, Const())):
            if low.dtype == I64 and not expr.loads([low, high]):
                start, stop = expr.known_index(low), expr.known_index(high)
                if start is not None and stop is not None and not expr.computed_in([start, stop]):
                    return stop - start - (test == "lt")
    return None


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
    packing = terms * across * line if needs_packing(nest, product, machine) else 0
    left = of(Body([product.left]), product.column)
    step = max(INSTRUCTION * down * across, down * left + INSTRUCTION * across, LATENCY)
    epilogue = 2 * VECTOR_ACCESS + of(Body(nest.values, nest.targets, nest.axes), product.column)
    runs = terms // typical(inner.extent or 1)
    tile = _CALL + runs * LOOP + terms * step + down * (LOOP + across * epilogue)
    tiles = math.ceil(costs.points(product.rows) / down)
    panels = math.ceil(typical(product.column.extent) / (across * count))
    cycles = costs.points(product.batch) * panels * (_TASK + packing + tiles * tile)
    return Cost(cycles, _FIXED_INSTRUCTIONS + (step + across * line + epilogue) / INSTRUCTION)
