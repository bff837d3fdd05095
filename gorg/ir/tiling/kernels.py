"""The cost of a whole kernel, with the best tile for each of its nests."""

from __future__ import annotations

from gorg.ir.kernels import Kernel
from gorg.ir.tiling import costs, products, tiles
from gorg.ir.tiling.costs import Cost, Machine


def cost(kernel: Kernel, machine: Machine) -> Cost:
    """Of a map, a reduction, a contraction or a kernel of rows."""
    nest = kernel.nests[0]
    if kernel.kind == "row":
        row = sum((tiles.row_cost(x, len(kernel.rows), machine) for x in kernel.nests), Cost(0, 0))
        return Cost(costs.points(kernel.rows) * row.cycles, row.instructions)
    if kernel.kind == "contraction" and nest.contraction is not None:
        return products.cost(nest, nest.contraction, machine)
    return tiles.best(nest, machine).cost
