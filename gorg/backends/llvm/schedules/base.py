"""What every schedule does: divide a kernel into tasks, and write the code of one.

The same result comes out however the tasks are shared among threads, since none depends on
another, and no sum is cut by the number of threads.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence

import attrs

from gorg.backends import effort
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.ir import complexes, expr
from gorg.ir.expr import Axis, Expr
from gorg.ir.kernels import Kernel, Nest, Reduction, Store
from gorg.ir.maths.table import inline_functions
from gorg.types import sizes

SPAN = 1024
"""The part of a long axis that is one task of a map."""


class Schedule:
    scratch_bytes = 0
    """Private memory for each thread, besides the kernel's own scratch buffers."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        kernel = complexes.split_parts(kernel)
        self.cost = effort.cost(kernel)
        self.work = self.cost
        """What decides whether threads pay."""
        self.kernel = kernel.with_nests(map(_with_own_maths, kernel.nests))
        self.nest = self.kernel.nests[0]
        self.target = target

    def tasks(self, point: Point, threads: Int) -> Int:
        raise NotImplementedError

    def emit(self, point: Point, task: Int, threads: Int, scratch: Value) -> None:
        raise NotImplementedError

    def emit_scalars(self, point: Point) -> None:
        """The whole kernel, as plain loops."""
        raise NotImplementedError

    def with_nest(self, nest: Nest) -> Schedule:
        """For one that computes the same, over the same axes."""
        changed = copy.copy(self)
        changed.nest = nest
        return changed

    def lanes(self, axis: Axis, roots: Sequence[Expr], registers: int = 1) -> int:
        """As many as fill `registers`, and no more than the axis needs."""
        found = [load.dtype for load in expr.loads(roots) if expr.stride(load, axis) != 0]
        # Narrower elements take the lanes of an i32, as masks and indices do.
        widest = max(4, *(dtype.itemsize for dtype in found + [root.dtype for root in roots]))
        lanes = registers * self.target.vector_bytes // widest
        while lanes > 2 and sizes.is_nonnegative(lanes // 2 - axis.extent):
            lanes //= 2
        return lanes


def _with_own_maths(nest: Nest) -> Nest:
    new = iter(inline_functions([*nest.bodies, *nest.values]))
    reductions = tuple(Reduction(reduction.kind, next(new)) for reduction in nest.reductions)
    stores = tuple(Store(target, next(new)) for target in nest.targets)
    return attrs.evolve(nest, reductions=reductions, stores=stores)
