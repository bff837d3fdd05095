"""Giving each kernel the form that the cost model finds cheapest on a CPU."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Apply, Axis, Expr
from gorg.ir.kernels import Kernel, Nest, Reduction, Store
from gorg.ir.passes import reshape_loops
from gorg.ir.scope import Tuning, each_kernel
from gorg.ir.tiling import costs, records, tiles
from gorg.ir.tiling.costs import Cost, Machine
from gorg.ir.tiling.kernels import cost
from gorg.types import sizes
from gorg.types.dtypes import FLOAT
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size

# Another form must cost no more than this part. The model is no more exact, and it does not count
# that a matrix product keeps its operands in the cache.
_GAIN = 0.8
# A load is worth a copy only if each element is read this often.
_LEAST_USES = 16
# A smaller kernel is not worth rewriting to see what it would cost.
_LEAST_TERMS = 512


@each_kernel
def choose_products(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Running as a matrix product what is one, however it is spelt, if that is faster.

        reduce_0:
          for i0 < n, i1 < m
            r0 = sum over i2 < k of (in0[i0*k + i2] * in1[i2*m + i1])
            out0[i0*m + i1] = r0

    becomes

        contraction_0:
          for i0 < n, i1 < m
            r0 = dot over i2 < k of (in0[i0*k + i2] * in1[i2*m + i1])
            out0[i0*m + i1] = r0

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
def choose_layouts(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Writing out short axes, and copying what is read again and again across memory.

        map_0:
          for i0 < n, i1 < 2
            out0[2*i0 + i1] = (in0[2*i0 + i1] * in1[i0])

    becomes

        map_0:
          for i0 < n
            out0[2*i0] = (in0[2*i0] * in1[i0])
            out0[2*i0 + 1] = (in0[2*i0 + 1] * in1[i0])

    Both let the lanes lie along a long axis, in plain vectors. Nests that share short rows become
    one, which keeps in registers what they hand each other.
    """
    machine = tuning.machine
    if machine is None or kernel.kind in ("scatter", "cumulative"):
        return [kernel]
    is_flat = all(len(nest.axes + nest.reduced) < 2 for nest in kernel.nests)
    if is_flat or costs.typical(sum(map(_terms, kernel.nests))) < _LEAST_TERMS:
        return [kernel]
    written = [[reshape_loops.merged(_plain(kernel, nest))] for nest in _written_out(kernel)]
    if kernel.kind == "row" and written and not any(nest.reduced for nest in kernel.nests):
        return written[0]  # They were joined for this, and as rows they would be scalar code.
    packed = [copies for (plain,) in ([kernel], *written) for copies in _packed(plain)]
    return _cheapest([kernel], written + packed, machine)


def _terms(nest: Nest) -> Size:
    return stages.point_count(nest.axes) * nest.terms


def _written_out(kernel: Kernel) -> Iterator[Nest]:
    """With its short reduced axes, and then with other short axes too."""
    if kernel.kind == "row":
        if records.common_rank(kernel.nests, kernel.scratch) == len(kernel.rows):
            yield records.written_out(kernel.nests, len(kernel.rows), kernel.scratch)
        return
    (nest,) = kernel.nests
    terms = records.short(nest.reduced)
    for fields in dict.fromkeys([(), records.short(nest.axes), records.scattered_fields(nest)]):
        rank = len(nest.axes) - len(fields)
        moved = attrs.evolve(nest, axes=(*(x for x in nest.axes if x not in fields), *fields))
        has_loop = rank > 0 or terms != nest.reduced
        if (fields or terms) and has_loop and records.is_affordable([moved], rank):
            yield records.written_out([moved], rank)


def _packed(kernel: Kernel) -> Iterator[list[Kernel]]:
    nest = kernel.nests[0]
    if kernel.kind in ("map", "reduce") and not is_local(*stages.extents(nest.axes + nest.reduced)):
        for axis in (*nest.axes[-1:], *nest.reduced[-1:]):
            yield from _packed_along(kernel, axis)


def _packed_along(kernel: Kernel, along: Axis) -> Iterator[list[Kernel]]:
    """The copies and the kernel that reads them, if there is anything to copy."""
    (nest,) = kernel.nests
    every = nest.axes + nest.reduced
    copies: dict[tuple[Axis, ...], list[Store]] = defaultdict(list)
    moved: dict[Expr, Expr] = {}
    for load in expr.loads(nest.bodies or nest.values):
        if load.operands or expr.stride(load, along) in (0, 1):
            continue
        own = expr.axes_in([load])
        axes = (*(x for x in every if x in own and x != along), along)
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

    def total(kernels: list[Kernel]) -> Cost:
        return sum((cost(kernel, machine) for kernel in kernels), Cost(0, 0))

    before = total(present)
    if before.cycles < tiles.LEAST_CYCLES:
        return present
    charged, best = min(((total(x).charged, x) for x in others), key=operator.itemgetter(0))
    return best if charged < _GAIN * before.charged else present
