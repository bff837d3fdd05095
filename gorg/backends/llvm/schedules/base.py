"""What every schedule does: divide a kernel into tasks, and write the code of one.

The same result comes out however the tasks are shared among threads, since none depends on
another, and no sum is cut by the number of threads.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias, cast

import attrs

from gorg.backends import effort
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.ir import complexes
from gorg.ir.expr import Axis, Expr, Load
from gorg.ir.kernels import Kernel, Nest, Reduction, Store
from gorg.ir.maths.table import inline_functions
from gorg.ir.tiling import kernels, tiles
from gorg.ir.tiling.costs import Body
from gorg.types.sizes import Size

TASK_POINTS = 1024
"""About how many points are one task of a map."""

# About the `effort.cost` that vectors get through in a cycle, so that the two are on one scale.
_WORK_PER_CYCLE = 20

Span: TypeAlias = tuple[Int, Int]


class Schedule:
    scratch_bytes = 0
    """Private memory for each thread, besides the kernel's own scratch buffers."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        kernel = complexes.split_parts(kernel)
        self.work = effort.cost(kernel)
        """What it counts for towards a poll, and as scalar code."""
        self.outline = kernel
        """As the cost model sees it, with its maths functions whole."""
        self.kernel = kernel.with_nests(map(_with_own_maths, kernel.nests))
        self.nest = self.kernel.nests[0]
        self.target = target

    @functools.cached_property
    def tile(self) -> tiles.Tile:
        """Of a map or a reduction that has some axis."""
        return tiles.best(self.outline.nests[0], self.target.machine)

    @functools.cached_property
    def duration(self) -> Size:
        """On one thread, by the cost model. It decides whether more would pay."""
        has_tile = self.kernel.kind in ("map", "reduce") and not self.kernel.is_scalar
        tile = self.tile if has_tile else None
        return _WORK_PER_CYCLE * kernels.cycles(self.outline, self.target.machine, tile)

    def tasks(self, point: Point, threads: Int) -> Int:
        raise NotImplementedError

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        raise NotImplementedError

    def emit_scalars(self, point: Point) -> None:
        """The whole kernel, as plain loops."""
        raise NotImplementedError

    def with_nest(self, nest: Nest) -> Schedule:
        """For `emit_scalars`, with one that computes the same over the same axes."""
        changed = copy.copy(self)
        changed.nest = nest
        return changed

    def lanes(self, axis: Axis, roots: Sequence[Expr], registers: int = 1) -> int:
        return Body(roots).lanes(axis, self.target.machine, registers)


def _with_own_maths(nest: Nest) -> Nest:
    new = iter(inline_functions(nest.expressions))
    reductions = tuple(Reduction(reduction.kind, next(new)) for reduction in nest.reductions)
    values = [next(new) for _ in nest.stores]
    stores = tuple(Store(cast(Load, target), x) for x, target in zip(values, new, strict=True))
    return attrs.evolve(nest, reductions=reductions, stores=stores)


@attrs.frozen
class Grid:
    """Tasks as blocks of points, in row-major order."""

    point: Point
    axes: Sequence[Axis]
    steps: Mapping[Axis, Int]
    """The length of a block along some of the axes. Along the others it is one point."""
    joined: Axis | None = None
    """Along this, what is left over joins the last whole block."""

    def _blocks(self, axis: Axis) -> Int:
        b = self.point.b
        extent = self.point.index(axis.extent)
        step = self.steps.get(axis, 1)
        if axis == self.joined:
            return b.maximum(extent // step, b.minimum(extent, 1))
        return (extent + (step - 1)) // step

    @property
    def tasks(self) -> Int:
        return math.prod(map(self._blocks, self.axes))

    def block(self, task: Int) -> tuple[Point, dict[Axis, Span]]:
        """Its first point, and its range along each axis that has a step."""
        b = self.point.b
        starts = {}
        spans = {}
        for axis in reversed(self.axes):
            count = b.maximum(self._blocks(axis), 1)
            number = 0 if count == 1 else task if axis == self.axes[0] else task % count
            task = task // count
            starts[axis] = number * self.steps.get(axis, 1)
            if axis not in self.steps:
                continue
            extent = self.point.index(axis.extent)
            stop = starts[axis] + self.steps[axis]
            if count == 1:
                stop = extent
            elif axis == self.joined:
                stop = b.select(b.compare("eq", number + 1, count), extent, stop)
            else:
                stop = b.minimum(stop, extent)
            spans[axis] = starts[axis], stop
        return self.point.at(starts), spans
