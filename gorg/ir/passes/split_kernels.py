"""Making several kernels of a reduction, so that no worker is left idle."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Axis, Reduced
from gorg.ir.kernels import Kernel, Launch, Nest, Reduction, Store, kernels_in
from gorg.ir.regions import Loop
from gorg.ir.scope import Scope, Tuning, each_kernel
from gorg.ir.stages import point_count, temporary
from gorg.ir.tiling import costs
from gorg.types import sizes
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size

# A contraction's worker takes a whole tile, so this many times more outputs are still few. Its
# chunks have this many terms.
_FEW_PRODUCTS = 16
_PRODUCT_CHUNK = 2048
# The same for sums down columns that have this many terms.
_FEW_COLUMNS = 8
_TALL = 4096
# The shortest chunks: of the only reduced axis, and of the first of several that run across rows.
_LEAST_ALONE = 256
_LEAST_ACROSS = 64
# On a GPU, a step along the first reduced axis that has this many terms is too coarse for chunks.
_LONG_STEP = 4096


@attrs.frozen
class GpuTuning(Tuning):
    """For a device that has too many workers for chunks of a fixed length to suit."""

    chunk_length: Callable[[Kernel], Size | None] = attrs.field(kw_only=True)
    """Along the first reduced axis, if a kernel is to be split. It may be symbolic."""


def split_reduction(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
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

    On a CPU chunks have a fixed length, so the result does not depend on how many threads there
    are. A GPU chooses the length, and has running reductions split too.
    """
    loops = (x for x in regions.walk(launches) if isinstance(x, Loop))
    looped = set(kernels_in(loops))
    return each_kernel(lambda x, tuning: _split(x, tuning, x in looped))(launches, scope)


def _split(kernel: Kernel, tuning: Tuning, is_in_loop: bool) -> list[Kernel]:
    if isinstance(tuning, GpuTuning):
        return _spread(kernel, tuning)
    length = _chunk_length(kernel, tuning)
    if length is None:
        return [kernel]
    first = kernel.nests[0].reduced[0]
    if is_in_loop and is_local(first.extent):  # It is mostly short, and runs without a call.
        return [kernel]
    if sizes.is_nonnegative(2 * length - first.extent):  # Two chunks are not worth a kernel.
        return [kernel]
    return _in_chunks(kernel, length, sizes.ceil_divide(first.extent, length))


def _chunked(nest: Nest, length: Size, count: Size) -> Nest:
    """With a leading axis for the first `count` chunks of its first reduced one."""
    first, *rest = nest.reduced
    chunk = Axis(-1, count)
    within = Axis(first.position, sizes.minimum(length, first.extent - length * chunk.size))
    moved = nest.rewritten(axes={first: length * chunk.size + within.size})
    return attrs.evolve(moved, axes=(chunk, *nest.axes), reduced=(within, *rest))


def _in_chunks(kernel: Kernel, length: Size, count: Size) -> list[Kernel]:
    (nest,) = kernel.nests
    chunked = _chunked(nest, length, count)
    partial = _stored(chunked.axes, chunked.reduced, chunked.reductions)
    final = ["sum" if x.kind == "dot" else x.kind for x in nest.reductions]
    reductions = tuple(map(Reduction, final, partial.targets))
    combined = Nest(nest.axes, nest.stores, chunked.axes[:1], reductions)
    return [kernel.with_nests([partial]), Kernel("reduce", (combined,), kernel.labels)]


def _spread(original: Kernel, tuning: GpuTuning) -> list[Kernel]:
    """With as many chunks as fill a GPU. Where sizes are symbolic, so is that number."""
    kernel = _with_finer_steps(original)
    length = tuning.chunk_length(kernel)
    if length is None:
        return [original]
    (nest,) = kernel.nests
    extent = nest.reduced[0].extent
    count = sizes.ceil_divide(extent, length)
    is_split = sizes.minimum(sizes.floor_divide(extent, length + 1), 1)
    if kernel.kind == "cumulative":
        return _scan_in_chunks(kernel, length, count, is_split)
    symbolic = next((axis for axis in nest.axes if not isinstance(axis.extent, int)), None)
    if symbolic is None:
        return _in_chunks(kernel, length, count)
    # The outputs may turn out to be many, and then a second pass over them would be costly. So the
    # whole kernel stays too, and the form that a call does not need has no points.
    partial, combined = _in_chunks(kernel, length, count * is_split)
    return [
        _only_if(1 - is_split, original, symbolic),
        partial,
        _only_if(is_split, combined, symbolic),
    ]


def _with_finer_steps(kernel: Kernel) -> Kernel:
    """Its first two reduced axes as one, so that a chunk can be a few rows of an image."""
    nest = kernel.nests[0]
    # The last axis stays as it is, since the schedules look for its stride.
    if kernel.kind not in ("reduce", "contraction") or len(nest.reduced) < 3:
        return kernel
    outer, inner, *rest = nest.reduced
    step = point_count(nest.reduced[1:])
    if not isinstance(step, int) or step < _LONG_STEP:
        return kernel
    both = Axis(outer.position, outer.extent * inner.extent)
    quotient = sizes.floor_divide(both.size, inner.extent)
    moved = nest.rewritten(axes={outer: quotient, inner: both.size - inner.extent * quotient})
    return kernel.with_nests([attrs.evolve(moved, reduced=(both, *rest))])


def _only_if(flag: Size, kernel: Kernel, axis: Axis) -> Kernel:
    """It has no points where `flag` is 0, and is unchanged where that is 1."""
    (nest,) = kernel.nests
    new = Axis(axis.position, axis.extent * flag)
    axes = tuple(new if x is axis else x for x in nest.axes)
    return kernel.with_nests([attrs.evolve(nest.rewritten(axes={axis: new.size}), axes=axes)])


def _scan_in_chunks(kernel: Kernel, length: Size, count: Size, is_split: Size) -> list[Kernel]:
    """The totals of all chunks but the last, their running total, and each chunk on from that."""
    (nest,) = kernel.nests
    (reduction,) = nest.reductions
    dtype = reduction.body.dtype
    leading = _chunked(nest, length, sizes.maximum(count - 1, 0))
    totals = _stored(leading.axes, leading.reduced, leading.reductions)

    # With one chunk, this axis leaves the second kernel no points, as the first has none.
    position = 1 + max(axis.position for axis in nest.axes + nest.reduced)
    once = () if is_split == 1 else (Axis(position, is_split),)
    lines = (*once, *nest.axes)
    earlier = leading.axes[0]
    offsets = temporary(dtype, (*lines, earlier))
    store = Store(offsets, Reduced(dtype, 0))
    running = Nest(lines, (store,), (earlier,), (Reduction(reduction.kind, totals.targets[0]),))

    chunked = _chunked(nest, length, count)
    chunk = chunked.axes[0].size
    is_later = expr.at_least(chunk, 1)
    index = (*(0 for _ in once), *stages.index_of(nest.axes), chunk - 1)
    identity = stages.identity(reduction.kind, dtype)
    before = expr.select(is_later, expr.load(offsets.buffer, index, is_later), identity)
    whole = expr.apply(stages.combiner(reduction.kind), before, Reduced(dtype, 0))
    final = chunked.rewritten(lambda part: whole if isinstance(part, Reduced) else part)
    return [
        Kernel("reduce", (totals,), kernel.labels),
        kernel.with_nests([running]),
        kernel.with_nests([final]),
    ]


def _chunk_length(kernel: Kernel, tuning: Tuning) -> int | None:
    """Along the first reduced axis, if the kernel has few enough outputs to need chunks."""
    if kernel.kind not in ("reduce", "contraction"):
        return None
    (nest,) = kernel.nests
    outputs = point_count(nest.axes)
    if not isinstance(outputs, int) or not outputs:
        return None
    first, *rest = nest.reduced
    inner = costs.points(rest)
    product = nest.contraction
    if product is not None:
        # Only then is the number of a chunk a batch axis, so that the kernel stays a contraction.
        is_shared = all(first in expr.axes_in([x]) for x in (product.left, product.right))
        is_few = outputs <= tuning.few_outputs * _FEW_PRODUCTS
        return max(_PRODUCT_CHUNK // max(inner, 1), 1) if is_shared and is_few else None
    # A worker takes several vectors of columns, so more of those are still few.
    is_tall = not nest.reduces_along_rows and costs.typical(nest.terms) >= _TALL
    if outputs > tuning.few_outputs * (_FEW_COLUMNS if is_tall else 1):
        return None
    least = _LEAST_ALONE
    if rest:
        least = 1 if nest.reduces_along_rows else _LEAST_ACROSS
    return max(tuning.chunk // max(inner * outputs, 1), least)


def _stored(
    axes: tuple[Axis, ...], reduced: tuple[Axis, ...], reductions: tuple[Reduction, ...]
) -> Nest:
    """A nest that only puts each reduction in a new buffer."""
    results = (Reduced(x.body.dtype, position) for position, x in enumerate(reductions))
    stores = (Store(temporary(x.dtype, axes), x) for x in results)
    return Nest(axes, tuple(stores), reduced, reductions)
