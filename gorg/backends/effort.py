"""How long kernels take, roughly, and so where a call must make way for Ctrl-C.

A call can stop only where its variables are whole, and those that it updates in place are not,
from the first kernel that writes one. If the kernels from there on are long, the call works on
*shadows*: copies that replace the variables at its end.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gorg.backends.storage import Storage
from gorg.ir import expr, stages
from gorg.ir.expr import Expr
from gorg.ir.kernels import Kernel, Program
from gorg.types import sizes
from gorg.types.sizes import Atom, Size

LONG = 2**31
"""The `cost` from which a kernel is long. Black-Scholes on 4,000,000 options is just under it, and
takes 13 ms on two Zen 3 cores. Calls to the C library take far longer for the same cost."""

# A tile keeps its operands in registers. Its time is that of this many times less `work`, for each
# byte of an element.
_TILING_GAIN = 64
# Shadows are copied twice. This much `cost` for each of their bytes should keep that to a few
# percent, by an estimate from the speed of memory.
_COST_PER_SHADOW_BYTE = 1024


def instructions(roots: Sequence[Expr]) -> int:
    """A load or a store counts as two."""
    return expr.cost(roots) + 2 * (len(expr.loads(roots)) + len(roots))


def work(kernel: Kernel) -> Size:
    """Roughly the number of bytes that pass through vector instructions."""
    total: Size = 0
    for nest in kernel.nests:
        each = nest.terms * instructions(nest.bodies) + instructions(nest.values)
        total = total + stages.point_count(nest.axes) * each * 4
    return total


def cost(kernel: Kernel) -> Size:
    """In proportion to its time."""
    product = kernel.nests[0].contraction if kernel.kind == "contraction" else None
    if product is None:
        return work(kernel)
    return sizes.floor_divide(work(kernel), _TILING_GAIN // product.left.dtype.itemsize)


def exposed(program: Program) -> dict[Kernel, None]:
    """The kernels that write a variable, and those after them, up to a launch that can fail."""
    found: dict[Kernel, None] = {}
    is_whole = True
    for launch in program.launches:
        if not isinstance(launch, Kernel):
            is_whole = True
        elif not is_whole or not program.interface.updates.keys().isdisjoint(launch.writes):
            is_whole = False
            found[launch] = None
    return found


def needs_shadows(
    exposed_costs: Iterable[Size],
    values: Mapping[Atom, int],
    written: Sequence[Storage],
    long: int = LONG,
) -> bool:
    """Whether the exposed kernels last too long to wait for, and far longer than a copy."""
    total = sum(sizes.evaluate(cost, values) for cost in exposed_costs)
    written_bytes = sum(storage.host.nbytes for storage in written)
    return total >= max(4 * long, _COST_PER_SHADOW_BYTE * written_bytes)
