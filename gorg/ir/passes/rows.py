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

What only the joined kernel uses becomes scratch space for one row, if the target has room. A CPU
has more kinds of row: short records, the planes of a batch, such as a padded image's, and the
bands of a large matrix, which are in `bands.py`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from gorg.ir import labels, regions, stages
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Nest, byte_count, copied, redirect
from gorg.ir.passes.bands import joined_in_bands
from gorg.ir.passes.clustering import cluster
from gorg.ir.passes.fuse import MAX_BUFFERS
from gorg.ir.regions import Destination
from gorg.ir.scope import Scope, each_block
from gorg.ir.tiling import costs, records

# This bounds a kernel's code.
_MAX_NESTS = 12
# There are surely enough planes for the threads, and each has lines that fill a vector.
_LEAST_PLANES = 32
_LEAST_PLANE = 128
_LEAST_LINE = 12

_Rule: TypeAlias = Callable[[Sequence[Kernel]], int]
"""The number of leading axes that kernels can share as rows, or 0."""


@each_block
def fuse_rows(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    is_cpu = scope.tuning.machine is not None
    rules = [_of_records, _of_reductions] if is_cpu else [_of_reductions]
    # A launch joins only one of its producers; in the second round, its group joins another.
    groups = [[launch] for launch in launches]
    for _ in range(2):
        groups = cluster(groups, _needs, functools.partial(_fits, rules))
    joined = _all_joined(groups, rules, scope)
    if not is_cpu:
        return joined
    groups = cluster(([x] for x in joined), _needs, functools.partial(_fits, [_of_planes]))
    return joined_in_bands(_all_joined(groups, [_of_planes], scope), _needs, scope)


def _needs(launch: Launch) -> list[Buffer]:
    """A scatter changes what was written before it, which makes it a consumer."""
    is_scatter = isinstance(launch, Kernel) and launch.kind == "scatter"
    return launch.reads + launch.writes if is_scatter else launch.reads


def _fits(rules: Sequence[_Rule], group: Sequence[Launch]) -> bool:
    return _row_rank(rules, group) > 0


def _row_rank(rules: Sequence[_Rule], group: Sequence[Launch]) -> int:
    kinds = "map", "reduce", "contraction"
    kernels = [x for x in group if isinstance(x, Kernel) and x.kind in kinds]
    kernels = [kernel for kernel in kernels if copied(kernel) is None]  # It may be left out.
    buffers = {*regions.writes(kernels), *regions.reads(kernels)}
    if len(kernels) < len(group) or len(buffers) > MAX_BUFFERS:
        return 0
    ranks = (rule(kernels) for rule in rules)
    return next((rank for rank in ranks if 0 < rank <= _aligned_rank(kernels)), 0)


def _nests(kernels: Sequence[Kernel]) -> list[Nest]:
    return [kernel.nests[0] for kernel in kernels]


def _aligned_rank(kernels: Sequence[Kernel]) -> int:
    """How many leading axes they share, along which each reads its own point of the others'."""
    own = set(regions.writes(kernels))
    nests = _nests(kernels)
    indices = [stages.index_of(nest.axes) for nest in nests]
    indices += [load.index for nest in nests for load in nest.loads if load.buffer in own]
    columns = zip(*indices, strict=False)
    return len(list(itertools.takewhile(lambda column: len(set(column)) == 1, columns)))


def _of_reductions(kernels: Sequence[Kernel]) -> int:
    reducing = [nest for nest in _nests(kernels) if nest.reduced]
    if not reducing or len(kernels) > _MAX_NESTS or any(x.kind == "contraction" for x in kernels):
        return 0
    rows = reducing[0].axes
    return len(rows) if all(x.axes == rows and x.reduces_along_rows for x in reducing) else 0


def _of_records(kernels: Sequence[Kernel]) -> int:
    nests = _nests(kernels)
    # A long row of products is for the tiles, however few its terms.
    if any(x.kind == "contraction" and not records.short(x.nests[0].axes) for x in kernels):
        return 0
    own = set(regions.writes(kernels))
    inner = (load for nest in nests for load in nest.loads if load.buffer in own)
    # Such maps are apart only because together they would be too long.
    is_plain = all(nest.axes == nests[0].axes and not nest.reduced for nest in nests)
    return 0 if is_plain and all(map(stages.is_pointwise, inner)) else records.common_rank(nests)


def _of_planes(kernels: Sequence[Kernel]) -> int:
    """Each reads what an earlier one writes, which as a whole would not stay in the cache."""
    if len(kernels) > _MAX_NESTS or any(kernel.kind == "contraction" for kernel in kernels):
        return 0
    for position, kernel in enumerate(kernels[1:], 1):
        handed = set(regions.writes(kernels[:position])).intersection(kernel.reads)
        if sum(costs.typical(byte_count(buffer)) for buffer in handed) < costs.CACHE_BYTES:
            return 0
    rank = _aligned_rank(kernels)
    nests = _nests(kernels)
    known = (axis.extent for axis in nests[0].axes[:rank] if isinstance(axis.extent, int))
    are_large = all(costs.points(nest.axes[rank:]) >= _LEAST_PLANE for nest in nests)
    are_wide = are_large and all(costs.points(nest.axes[-1:]) >= _LEAST_LINE for nest in nests)
    return rank if are_wide and math.prod(known) >= _LEAST_PLANES else 0


def _all_joined(
    groups: Sequence[Sequence[Launch]], rules: Sequence[_Rule], scope: Scope
) -> list[Launch]:
    launches = (launch for group in groups for launch in group)
    readers = Counter(buffer for launch in launches for buffer in set(_needs(launch)))
    return [
        x[0] if len(x) == 1 else _joined(x, _row_rank(rules, x), readers, scope) for x in groups
    ]


def _joined(group: Sequence[Launch], rank: int, readers: Counter[Buffer], scope: Scope) -> Kernel:
    """`readers` counts the launches of the whole block that need each buffer."""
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
