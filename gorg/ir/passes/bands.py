"""Reading a large matrix once, where it is reduced both along its rows and down its columns.

    for i0 < 4096: tmp0[i0] = dot over i1 < 512 of (in0[i0, i1] * in1[i1])
    for i0 < 512: out0[i0] = dot over i1 < 4096 of (tmp0[i1] * in0[i1, i0])

becomes one kernel whose rows are bands of the matrix, and a sum of what each band gave:

    for i0 < 32:
      for i1 < 128: tmp1[128*i0 + i1] = dot over i2 < 512 of (in0[128*i0 + i1, i2] * in1[i2])
      for i1 < 512: tmp2[i0, i1] = dot over i2 < 128 of (tmp1[128*i0 + i2] * in0[128*i0 + i2, i1])
    for i0 < 512: out0[i0] = sum over i1 < 32 of tmp2[i1, i0]

The gradient of a linear model is of this kind, and so is a step of an iterative least squares.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs

from gorg.ir import expr, labels, regions, stages
from gorg.ir.expr import Axis, Buffer, Expr, Load, Reduced
from gorg.ir.kernels import Kernel, Launch, Nest, Reduction, Store
from gorg.ir.passes.clustering import cluster
from gorg.ir.passes.fuse import MAX_BUFFERS
from gorg.ir.scope import Scope
from gorg.ir.tiling import costs
from gorg.types import sizes
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size

# Each band adds a row to memory. For 5,500 columns, 16 rows and 64 were as fast.
_LEAST_HEIGHT = 32
# A band is what a worker's cache holds. It may be this many times more, in the last-level cache.
_MOST_OVERFLOW = 8
# There are surely enough bands for the threads.
_LEAST_BANDS = 16
# Shorter rows may be written out, with the lanes across them.
_LEAST_WIDTH = 32
# This bounds a kernel's code.
_MOST_KERNELS = 6


def joined_in_bands(
    launches: Sequence[Launch], needs: Callable[[Launch], list[Buffer]], scope: Scope
) -> Sequence[Launch]:
    side = scope.tuning.cached_side
    if side is None:
        return launches
    as_group = functools.partial(_group, side=side)
    groups = cluster(([x] for x in launches), needs, lambda x: as_group(x) is not None)
    readers = Counter(buffer for launch in launches for buffer in set(needs(launch)))
    result: list[Launch] = []
    for members in groups:
        group = as_group(members) if len(members) > 1 else None
        if group is None:
            result += members
        else:
            inside = Counter(buffer for member in members for buffer in member.reads)
            result += group.kernels(scope.kept.union(readers - inside))
    return result


def _group(launches: Sequence[Launch], side: int) -> _Group | None:
    """If they can go band by band, and gain by it."""
    kernels = [x for x in launches if isinstance(x, Kernel) and x.kind in ("reduce", "row")]
    if len(kernels) < len(launches) or len(kernels) > _MOST_KERNELS:
        return None
    if any(len(nest.axes) != 1 or len(nest.reduced) > 1 for nest in _nests(kernels)):
        return None
    by_rows = [x for x in kernels if x.kind == "row" or x.nests[0].reduces_along_rows]
    by_columns = [x for x in kernels if x not in by_rows]
    if not by_rows or not by_columns:
        return None
    rows, width = (some[0].nests[0].axes[0].extent for some in (by_rows, by_columns))
    if is_local(rows) or not isinstance(width, int) or width < min(_LEAST_WIDTH, side // 2):
        return None
    cached = side * side
    height = max(cached // width, _LEAST_HEIGHT)
    if height * width > _MOST_OVERFLOW * cached or costs.typical(rows) < _LEAST_BANDS * height:
        return None
    is_shared = bool(set.intersection(*(_matrices(x, rows * width) for x in kernels)))
    is_few = len({buffer for kernel in kernels for buffer in kernel.buffers}) < MAX_BUFFERS
    group = _Group(by_rows, by_columns, rows, height)
    return group if is_shared and is_few and group.keeps_to_rows() else None


def _nests(kernels: Sequence[Kernel]) -> list[Nest]:
    return [nest for kernel in kernels for nest in kernel.nests]


def _matrices(kernel: Kernel, length: Size) -> set[Buffer]:
    """Those that have an element for each of so many terms."""
    return {
        load.buffer
        for nest in kernel.nests
        for load in expr.loads(nest.bodies)
        if not load.operands
        and expr.axes_in([load]) == {*nest.axes, *nest.reduced}
        and sizes.is_nonnegative(load.buffer.length - length)
    }


@attrs.frozen
class _Group:
    by_rows: list[Kernel]
    """Each has a result for each row."""
    by_columns: list[Kernel]
    """Each reduces over the rows."""
    rows: Size
    height: int

    @property
    def _band(self) -> Axis:
        return Axis(0, sizes.ceil_divide(self.rows, self.height))

    @property
    def _start(self) -> Size:
        return self.height * self._band.size

    def keeps_to_rows(self) -> bool:
        """Whether all that a band needs of the group's results is that of its own rows."""
        parts = [(x.axes[0], x.loads) for x in _nests(self.by_rows)]
        parts += [(x.reduced[0], expr.loads(x.bodies)) for x in _nests(self.by_columns)]
        of_rows = set(regions.writes(self.by_rows))
        of_columns = set(regions.writes(self.by_columns))
        return all(
            row.extent == self.rows
            and of_columns.isdisjoint(load.buffer for load in loads)
            and all(load.index == (row.size,) for load in loads if load.buffer in of_rows)
            for row, loads in parts
        )

    def kernels(self, wanted: Collection[Buffer]) -> list[Kernel]:
        """`wanted` has the buffers that something outside the group needs."""
        band = self._band
        targets = (target for nest in _nests(self.by_rows) for target in nest.targets)
        padded = {x.buffer: Buffer(x.dtype, (band.extent * self.height,)) for x in targets}
        nests = [self._along_rows(nest, padded) for nest in _nests(self.by_rows)]
        totals = []
        for kernel in self.by_columns:
            nests.append(self._down_columns(kernel.nests[0], padded))
            totals.append(kernel.with_nests([_total(kernel.nests[0], nests[-1])]))
        words = labels.words(x for kernel in self.by_rows + self.by_columns for x in kernel.labels)
        row = Axis(0, self.rows)
        later = {*wanted, *regions.reads(totals)}
        stores = tuple(
            Store(stages.own_load(old), expr.load(new, (row.size,)))
            for old, new in padded.items()
            if old in later
        )
        copies = [Kernel("map", (Nest((row,), stores),), words)] if stores else []
        return [Kernel("row", tuple(nests), words, (band,)), *copies, *totals]

    def _along_rows(self, nest: Nest, padded: Mapping[Buffer, Buffer]) -> Nest:
        """Only a reduced axis may vary in length. So the last band repeats its last row."""
        within = Axis(1, sizes.minimum(self.height, self.rows))
        place = self._start + within.size
        reduced = tuple(Axis(2, axis.extent) for axis in nest.reduced)
        axes = dict(zip(nest.reduced, stages.index_of(reduced), strict=True))
        axes[nest.axes[0]] = sizes.minimum(place, self.rows - 1)
        moved = nest.rewritten(_placed(padded, place), axes)
        return attrs.evolve(moved, axes=(self._band, within), reduced=reduced)

    def _down_columns(self, nest: Nest, padded: Mapping[Buffer, Buffer]) -> Nest:
        """It stores each reduction, and has no epilogue."""
        column = Axis(1, nest.axes[0].extent)
        within = Axis(2, sizes.minimum(self.height, self.rows - self._start))
        place = self._start + within.size
        axes = {nest.axes[0]: column.size, nest.reduced[0]: place}
        moved = attrs.evolve(nest, stores=()).rewritten(_placed(padded, place), axes)
        results = (Reduced(body.dtype, k) for k, body in enumerate(nest.bodies))
        stores = tuple(Store(stages.temporary(x.dtype, (self._band, column)), x) for x in results)
        return Nest((self._band, column), stores, (within,), moved.reductions)


def _placed(padded: Mapping[Buffer, Buffer], place: Size) -> Callable[[Expr], Expr]:
    """The rewriting rule that moves a row's results to the buffers that have whole bands."""

    def rule(part: Expr) -> Expr:
        if isinstance(part, Load) and part.buffer in padded:
            return expr.load(padded[part.buffer], (place,), part.guard)
        return part

    return rule


def _total(original: Nest, in_bands: Nest) -> Nest:
    band = Axis(1, in_bands.axes[0].extent)
    index = band.size, original.axes[0].size
    kinds = ("sum" if x.kind == "dot" else x.kind for x in original.reductions)
    terms = (expr.load(target.buffer, index) for target in in_bands.targets)
    return Nest(original.axes, original.stores, (band,), tuple(map(Reduction, kinds, terms)))
