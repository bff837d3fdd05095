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
from gorg.ir.kernels import Kernel, Launch, Program, can_fail, kernels_in
from gorg.ir.regions import Branch
from gorg.types import sizes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Atom, Compound, Size

LONG = 2**31
"""The `cost` from which a kernel is long. Black-Scholes on 4,000,000 options is just under it, and
takes 13 ms on two Zen 3 cores. Calls to the C library take far longer for the same cost."""

# A tile keeps its operands in registers. Its time is that of this many times less `work`, for each
# byte of an element.
_TILING_GAIN = 64
# Shadows are copied twice. This much `cost` for each of their bytes should keep that to a few
# percent, by an estimate from the speed of memory.
_COST_PER_SHADOW_BYTE = 1024
# What stands for a size from data that has no known bound. Any kernel over so many points is long.
_MAY_BE_LARGE = 2**40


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


def ceiling(size: Size, values: Mapping[Atom, int]) -> int:
    """The most that it can be at these named sizes, on any turn and for any data."""
    return _range(size, values, {})[1]


def _range(
    size: Size, values: Mapping[Atom, int], known: dict[Atom, tuple[int, int]]
) -> tuple[int, int]:
    """By interval arithmetic. `known` gains each atom, since a nested size repeats them."""
    least = most = 0
    for monomial, coefficient in sizes.terms(size):
        ends = [coefficient]
        for atom in monomial:
            if atom not in known:
                known[atom] = _range_of_atom(atom, values, known)
            ends = [x * y for x in (min(ends), max(ends)) for y in known[atom]]
        least += min(ends)
        most += max(ends)
    return least, most


def _range_of_atom(
    atom: Atom, values: Mapping[Atom, int], known: dict[Atom, tuple[int, int]]
) -> tuple[int, int]:
    if isinstance(atom, Compound):
        left = _range(atom.left, values, known)
        right = _range(atom.right, values, known)
        if atom.operator == "//":
            right = max(right[0], 1), max(right[1], 1)
        corners = [atom.apply(x, y) for x in left for y in right]
        return min(corners), max(corners)
    if not isinstance(atom, Local) or atom in values:
        return values[atom], values[atom]
    if atom.count is None:
        return 0, _MAY_BE_LARGE
    return 0, max(_range(atom.count, values, known)[1] - 1, 0)


def exposed(program: Program) -> dict[Kernel, None]:
    """The kernels that write a variable, and those after them, up to a launch that can fail."""
    found: dict[Kernel, None] = {}
    variables = program.interface.updated_variables

    def is_whole_after(launches: Sequence[Launch]) -> bool:
        is_whole = True
        for launch in launches:
            has_written = not variables.isdisjoint(launch.writes)
            if isinstance(launch, Branch) and has_written:
                is_whole = all([is_whole_after(arm.steps) for arm in launch.blocks])  # noqa: C419
            elif can_fail(launch):
                is_whole = True
            elif not is_whole or has_written:
                is_whole = False
                found.update(dict.fromkeys(kernels_in([launch])))
        return is_whole

    is_whole_after(program.launches)
    return found


def needs_shadows(
    exposed_costs: Iterable[Size],
    values: Mapping[Atom, int],
    written: Sequence[Storage],
    long: int = LONG,
) -> bool:
    """Whether the exposed kernels last too long to wait for, and far longer than a copy."""
    total = sum(ceiling(cost, values) for cost in exposed_costs)
    written_bytes = sum(storage.host.nbytes for storage in written)
    return total >= max(4 * long, _COST_PER_SHADOW_BYTE * written_bytes)
