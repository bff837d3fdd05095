"""Giving each kernel the form that the cost model finds cheapest on a CPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Apply, Axis, Expr
from gorg.ir.kernels import Kernel, Nest, Reduction, Store
from gorg.ir.scope import Tuning, each_kernel
from gorg.ir.tiling import costs, products, records, tiles
from gorg.ir.tiling.costs import Machine
from gorg.types import sizes
from gorg.types.dtypes import FLOAT
from gorg.types.local_sizes import is_local

# Another form must take no more than this part of the cycles. The model is no more exact, and it
# does not count that a matrix product keeps its operands in the cache.
_GAIN = 0.8
# A load is worth a copy only if each element is read this often.
_LEAST_USES = 16


@each_kernel
def write_out_records(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Writing out short axes, so that the lanes can lie along a long one.

        EXAMPLE

    Nests that share their rows become one, which keeps in registers what they hand each other.
    """
    machine = tuning.machine
    if machine is None or kernel.kind in ("scatter", "cumulative"):
        return [kernel]
    if kernel.kind == "row":
        rank = records.common_rank(kernel.nests)
        if rank != len(kernel.rows):
            return [kernel]
        nest = records.written_out(kernel.nests, rank, kernel.scratch)
        return [Kernel("map", (nest,), kernel.labels)]
    (nest,) = kernel.nests
    ranks = dict.fromkeys([len(nest.axes), len(nest.axes) - len(records.short(nest.axes))])
    wanted = [x for x in ranks if x < len(nest.axes) or records.short(nest.reduced)]
    if not wanted or _cycles(kernel, machine) < tiles.LEAST_CYCLES:
        return [kernel]
    nests = (records.written_out([nest], x) for x in wanted if records.is_affordable([nest], x))
    others = [[_plain(kernel, x)] for x in nests if x.axes or x.reduced]
    return _cheapest([kernel], others, machine)


@each_kernel
def choose_products(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Running as a matrix product what is one, however it is spelt, if that is faster.

        EXAMPLE

    Conversely, a product with few columns or tiny matrices becomes a plain reduction.
    """
    machine = tuning.machine
    if machine is None or kernel.kind not in ("reduce", "contraction"):
        return [kernel]
    (nest,) = kernel.nests
    match nest.reductions:
        case [Reduction("sum" | "dot", Apply(dtype, "mul" | "scale") as body)] if dtype in FLOAT:
            dot = attrs.evolve(nest, reductions=(Reduction("dot", body),))
        case _:
            return [kernel]
    if dot.contraction is None:
        return [kernel]
    product = Kernel("contraction", (dot,), kernel.labels)
    return _cheapest([product], [[_plain(kernel, nest)]], machine)


@each_kernel
def pack_operands(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Copying what is read again and again across memory, so that it can be read along it.

    EXAMPLE
    """
    machine = tuning.machine
    if machine is None or kernel.kind not in ("map", "reduce"):
        return [kernel]
    (nest,) = kernel.nests
    every = nest.axes + nest.reduced
    if len(every) < 2 or is_local(*stages.extents(every)):
        return [kernel]
    axes = (*nest.axes[-1:], *nest.reduced[-1:])
    return _cheapest([kernel], [x for axis in axes for x in _packed(kernel, axis)], machine)


def _packed(kernel: Kernel, along: Axis) -> Iterator[list[Kernel]]:
    """The copies and the kernel that reads them, if there is anything to copy."""
    (nest,) = kernel.nests
    every = nest.axes + nest.reduced
    copies: dict[tuple[Axis, ...], list[Store]] = defaultdict(list)
    moved: dict[Expr, Expr] = {}
    for load in expr.loads(nest.bodies or nest.values):
        if load.operands or expr.stride(load, along) in (0, 1):
            continue
        own = expr.axes_in([load])
        axes = (*(x for x in every if x in own and x is not along), along)
        # Windows overlap, so a copy of them all would be larger than the array.
        is_compact = sizes.is_nonnegative(load.buffer.length - stages.point_count(axes))
        if is_compact and costs.points(set(every) - own) >= _LEAST_USES:
            moved[load] = target = stages.temporary(load.dtype, axes)
            copies[axes].append(Store(target, load))
    if copies:
        packing = [_plain(kernel, Nest(axes, tuple(stores))) for axes, stores in copies.items()]
        yield [*packing, kernel.rewritten(lambda part: moved.get(part, part))]


def _plain(like: Kernel, nest: Nest) -> Kernel:
    return Kernel("reduce" if nest.reduced else "map", (nest,), like.labels)


def _cheapest(
    present: list[Kernel], others: Sequence[list[Kernel]], machine: Machine
) -> list[Kernel]:
    if not others:
        return present

    def total(kernels: Sequence[Kernel]) -> float:
        return sum(_cycles(kernel, machine) for kernel in kernels)

    before = total(present)
    if before < tiles.LEAST_CYCLES:
        return present
    other = min(others, key=total)
    return other if total(other) < _GAIN * before else present


def _cycles(kernel: Kernel, machine: Machine) -> float:
    (nest,) = kernel.nests
    if kernel.kind == "contraction" and nest.contraction is not None:
        return products.cycles(nest, nest.contraction, machine)
    return tiles.best(nest, machine).cycles
