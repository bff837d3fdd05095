"""Two passes that make two kernels of a reduction, so that no worker or lane is left idle."""

from __future__ import annotations

import math

import attrs

from gorg.ir import expr, primitives
from gorg.ir.expr import Axis, Reduced
from gorg.ir.kernels import Kernel, Nest, Reduction, Store
from gorg.ir.scope import Tuning, each_kernel
from gorg.ir.stages import point_count, temporary
from gorg.types import sizes

# A contraction's worker takes a whole tile, so this many times more outputs are still few. Its
# chunks have this many terms.
_FEW_PRODUCTS = 16
_PRODUCT_CHUNK = 2048
# A size that is symbolic may be anything. This is a guess at the work that it multiplies by.
_GUESSED_EXTENT = 256
# The shortest chunks: of the only reduced axis, and of the first of several that run across rows.
_LEAST_ALONE = 256
_LEAST_ACROSS = 64


@each_kernel
def split_reduction(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Reducing chunks and then their results, where too few outputs would leave workers idle.

        reduce_0:
          for one point
            r0 = sum over i0 < 4096 of in0[i0]
            out0[0] = r0

    becomes

        reduce_0:
          for chunk < 4
            r0 = sum over i0 < 1024 of in0[1024*chunk + i0]
            tmp0[chunk] = r0
        reduce_1:
          for one point
            r0 = sum over chunk < 4 of tmp0[chunk]
            out0[0] = r0

    Chunks have a fixed length, so the result does not depend on how many workers there are.
    """
    length = _chunk_length(kernel, tuning)
    if length is None:
        return [kernel]
    (nest,) = kernel.nests
    first, *rest = nest.reduced
    if sizes.is_nonnegative(2 * length - first.extent):  # Two chunks are not worth a kernel.
        return [kernel]

    chunk = Axis(-1, sizes.ceil_divide(first.extent, length))
    within = Axis(first.position, sizes.minimum(length, first.extent - length * chunk.size))
    bodies = expr.rewrite(nest.bodies, axes={first: length * chunk.size + within.size})
    kinds = [reduction.kind for reduction in nest.reductions]
    partial = _stored((chunk, *nest.axes), (within, *rest), tuple(map(Reduction, kinds, bodies)))
    final = ["sum" if kind == "dot" else kind for kind in kinds]
    combined = Nest(nest.axes, nest.stores, (chunk,), tuple(map(Reduction, final, partial.targets)))
    return [kernel.with_nests([partial]), Kernel("reduce", (combined,), kernel.labels)]


def _chunk_length(kernel: Kernel, tuning: Tuning) -> int | None:
    """Along the first reduced axis, if the kernel has few enough outputs to need chunks."""
    if kernel.kind not in ("reduce", "contraction"):
        return None
    (nest,) = kernel.nests
    outputs = point_count(nest.axes)
    if not isinstance(outputs, int) or not outputs:
        return None
    first, *rest = nest.reduced
    inner = math.prod(x.extent if isinstance(x.extent, int) else _GUESSED_EXTENT for x in rest)
    product = nest.contraction
    if product is not None:
        # Only then is the number of a chunk a batch axis, so that the kernel stays a contraction.
        is_shared = all(first in expr.axes_in([x]) for x in (product.left, product.right))
        is_few = outputs <= tuning.few_outputs * _FEW_PRODUCTS
        return max(_PRODUCT_CHUNK // max(inner, 1), 1) if is_shared and is_few else None
    if outputs > tuning.few_outputs:
        return None
    least = _LEAST_ALONE
    if rest:
        least = 1 if nest.reduces_along_rows else _LEAST_ACROSS
    return max(tuning.chunk // max(inner * outputs, 1), least)


@each_kernel
def split_epilogue(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Giving a kernel of its own to what is done with a reduction's result, if that is costly.

        reduce_0:
          for i0 < n
            r0 = sum over i1 < m of in0[i0*m + i1]
            out0[i0] = exp(r0)

    becomes

        reduce_0:
          for i0 < n
            r0 = sum over i1 < m of in0[i0*m + i1]
            tmp0[i0] = r0
        map_1:
          for i0 < n
            out0[i0] = exp(tmp0[i0])

    Where the lanes of a vector share one row, they have only one result to work on between them.
    """
    nest = kernel.nests[0]
    if not tuning.has_vectors or kernel.kind != "reduce" or not nest.axes:
        return [kernel]
    if not nest.reduces_along_rows or expr.cost(nest.values) < primitives.FUNCTION_COST:
        return [kernel]
    first = _stored(nest.axes, nest.reduced, nest.reductions)
    rest = Nest(nest.axes, nest.stores).rewritten(
        lambda part: first.targets[part.position] if isinstance(part, Reduced) else part
    )
    return [kernel.with_nests([first]), attrs.evolve(kernel, kind="map", nests=(rest,))]


def _stored(
    axes: tuple[Axis, ...], reduced: tuple[Axis, ...], reductions: tuple[Reduction, ...]
) -> Nest:
    """A nest that only puts each reduction in a new buffer."""
    results = (Reduced(x.body.dtype, position) for position, x in enumerate(reductions))
    stores = (Store(temporary(x.dtype, axes), x) for x in results)
    return Nest(axes, tuple(stores), reduced, reductions)
