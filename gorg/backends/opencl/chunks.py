"""How long a reduction's chunks are to be, for there to be enough work-groups to fill a GPU.

The length follows from the sizes and the device alone, so results repeat. The numbers here come
from the schedules' shapes, and have not been timed on a GPU.
"""

from __future__ import annotations

from gorg.ir import expr
from gorg.ir.kernels import Contraction, Kernel, Nest
from gorg.ir.stages import point_count
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size, Symbol

# About what one work-group computes: a side of a product's tile, or so many sums of columns.
_TILE = 64
_COLUMNS = 32
# A tile takes the registers of about this many other work-groups.
_GROUPS_PER_TILE = 2
# The fewest terms in a chunk. Each gives a work-item of a reduction 32.
_LEAST_ALONG = 8192
_LEAST_ACROSS = 256
_LEAST_PRODUCTS = 256
# A reduction that is known to be no longer than this many of those is not worth another launch.
_FEW_CHUNKS = 4
# Ctrl-C waits for the work-groups that have started, and a display's watchdog may not.
_MOST_TERMS = 2**20
# Chunks start on a boundary of memory transactions, and hold whole tiles.
_ALIGNMENT = 32


def length(kernel: Kernel, wanted: int) -> Size | None:
    """For about `wanted` work-groups. It is None where chunks are known to be of no use."""
    if not _can_split(kernel):
        return None
    (nest,) = kernel.nests
    first, *rest = nest.reduced
    product = nest.contraction
    groups, terms = _shape(nest, product)
    if product is not None:
        wanted = max(wanted // _GROUPS_PER_TILE, 1)
    is_short = sizes.is_nonnegative(_FEW_CHUNKS * terms - point_count(nest.reduced))
    if is_short or sizes.is_nonnegative(2 * groups - wanted):
        return None
    step = sizes.maximum(point_count(rest), 1)
    least = sizes.ceil_divide(terms, step)
    most = sizes.ceil_divide(_MOST_TERMS, step)
    unit = 1 if rest else _ALIGNMENT
    even = sizes.ceil_divide(first.extent * groups, wanted * unit) * unit
    chosen = sizes.maximum(sizes.maximum(sizes.minimum(even, most), least), 1)
    return None if sizes.is_nonnegative(chosen - first.extent) else chosen


def _can_split(kernel: Kernel) -> bool:
    if kernel.kind not in ("reduce", "contraction", "cumulative"):
        return False
    (nest,) = kernel.nests
    # The chunks' results have a buffer, which is sized before the call.
    named = (leaf for axis in nest.axes + nest.reduced for leaf in sizes.leaves(axis.extent))
    if point_count(nest.axes) == 0 or not all(isinstance(leaf, Symbol) for leaf in named):
        return False
    if kernel.kind == "cumulative":
        # A chunk's own product may overflow where the running one does not.
        (reduction,) = nest.reductions
        return reduction.kind != "prod" or reduction.body.dtype not in dtypes.INEXACT
    product = nest.contraction
    # Only then is the number of a chunk a batch axis, so that the kernel stays a contraction.
    factors = () if product is None else (product.left, product.right)
    return all(nest.reduced[0] in expr.axes_in([factor]) for factor in factors)


def _shape(nest: Nest, product: Contraction | None) -> tuple[Size, int]:
    """About how many work-groups it has as it is, and the fewest terms that are worth a chunk."""
    if product is not None:
        down = sizes.ceil_divide(point_count(product.rows), _TILE)
        across = sizes.ceil_divide(product.column.extent, _TILE)
        return point_count(product.batch) * down * across, _LEAST_PRODUCTS
    outputs = point_count(nest.axes)
    if nest.reduces_along_rows:
        return outputs, _LEAST_ALONG
    return sizes.ceil_divide(outputs, _COLUMNS), _LEAST_ACROSS
