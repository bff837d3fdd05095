"""Joining reductions along rows with the maps around them, so that a row is read while in cache.

    reduce_0:
      for i0 < n
        r0 = sum over i1 < m of in0[i0*m + i1]
        tmp0[i0] = r0
    map_1:
      for i0 < n, i1 < m
        out0[i0*m + i1] = (in0[i0*m + i1] / tmp0[i0])

becomes

    row_0:
      for i0 < n
        r0 = sum over i1 < m of in0[i0*m + i1]
        row0[0] = r0
      for i0 < n, i1 < m
        out0[i0*m + i1] = (in0[i0*m + i1] / row0[0])

What only the joined kernel uses becomes scratch space for one row, if the target has room. On a
CPU, nests whose rows are short records are joined even with no reduction among them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gorg.ir import labels, regions, stages
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Nest, copied, redirect
from gorg.ir.passes.clustering import cluster
from gorg.ir.passes.fuse import MAX_BUFFERS
from gorg.ir.regions import Destination
from gorg.ir.scope import Scope, Tuning, each_block
from gorg.ir.tiling import records

# This bounds a kernel's code.
_MAX_NESTS = 12
_JOINED_KINDS = ("map", "reduce", "contraction")


@each_block
def fuse_rows(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    # A launch joins only one of its producers; in the second round, its group joins another.
    groups = [[launch] for launch in launches]
    for _ in range(2):
        groups = cluster(groups, _needs, lambda group: _row_rank(group, scope.tuning) > 0)
    readers = Counter(buffer for launch in launches for buffer in set(_needs(launch)))
    return [group[0] if len(group) == 1 else _joined(group, readers, scope) for group in groups]


def _needs(launch: Launch) -> list[Buffer]:
    """A scatter changes what was written before it, which makes it a consumer."""
    is_scatter = isinstance(launch, Kernel) and launch.kind == "scatter"
    return launch.reads + launch.writes if is_scatter else launch.reads


def _row_rank(group: Sequence[Launch], tuning: Tuning) -> int:
    """The number of leading axes that the launches can share as rows, or 0."""
    kernels = [x for x in group if isinstance(x, Kernel) and x.kind in _JOINED_KINDS]
    kernels = [kernel for kernel in kernels if copied(kernel) is None]  # It may be left out.
    own = set(regions.writes(kernels))
    if len(kernels) < len(group) or len(own.union(regions.reads(kernels))) > MAX_BUFFERS:
        return 0
    nests = [kernel.nests[0] for kernel in kernels]
    rank = _record_rank(nests) if tuning.machine else 0
    if not rank and all(kernel.kind != "contraction" for kernel in kernels):
        rank = _reduced_rank(nests)
    index = stages.index_of(nests[0].axes[:rank])
    is_aligned = all(x.index[:rank] == index for n in nests for x in n.loads if x.buffer in own)
    return rank if is_aligned else 0


def _record_rank(nests: Sequence[Nest]) -> int:
    rank = records.common_rank(nests)
    # Maps of one shape are apart only because together they would be too long.
    is_plain = all(nest.axes == nests[0].axes and not nest.reduced for nest in nests)
    own = {target.buffer for nest in nests for target in nest.targets}
    inner = (x for nest in nests for x in nest.loads if x.buffer in own)
    return 0 if is_plain and all(map(stages.is_pointwise, inner)) else rank


def _reduced_rank(nests: Sequence[Nest]) -> int:
    reducing = [nest for nest in nests if nest.reduced]
    if not reducing or len(nests) > _MAX_NESTS:
        return 0
    rows = reducing[0].axes
    are_along = all(nest.axes == rows and nest.reduces_along_rows for nest in reducing)
    return len(rows) if are_along and all(x.axes[: len(rows)] == rows for x in nests) else 0


def _joined(group: Sequence[Launch], readers: Counter[Buffer], scope: Scope) -> Kernel:
    """`readers` counts the launches of the whole block that need each buffer."""
    rank = _row_rank(group, scope.tuning)
    kernels = [launch for launch in group if isinstance(launch, Kernel)]
    readers_inside = Counter(regions.reads(kernels))
    scratch: dict[Buffer, Buffer] = {}
    for buffer in regions.writes(kernels):
        is_private = buffer not in scope.kept and readers_inside[buffer] == readers[buffer]
        row = Buffer(buffer.dtype, buffer.shape[rank:])
        if is_private and scope.tuning.fits_scratch(row):
            scratch[buffer] = row
    rule = redirect({buffer: Destination(row) for buffer, row in scratch.items()})
    nests = tuple(kernel.nests[0].rewritten(rule) for kernel in kernels)
    words = labels.words(label for kernel in kernels for label in kernel.labels)
    return Kernel("row", nests, words, nests[0].axes[:rank], tuple(scratch.values()))
