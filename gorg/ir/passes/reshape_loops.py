"""Two passes that change the loops of a kernel, so that its vectors are full and plain loads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import expr
from gorg.ir.expr import Axis
from gorg.ir.kernels import Kernel, Nest
from gorg.ir.scope import Tuning, each_kernel
from gorg.ir.tiling import records
from gorg.types import sizes
from gorg.types.sizes import Atom, Size

# Dividing by an extent takes the square of its length, and a `concat` has a term for each part.
_LONGEST_EXTENT = 32


@each_kernel
def merge_axes(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Making one loop of neighbours that walk memory as one.

        map_0:
          for i0 < n, i1 < m
            out0[i0*m + i1] = (in0[i0*m + i1] + in1[i0*m + i1])

    becomes

        map_0:
          for i0 < m*n
            out0[i0] = (in0[i0] + in1[i0])
    """
    return [merged(kernel)]


def merged(kernel: Kernel) -> Kernel:
    if kernel.kind in ("scatter", "cumulative"):  # The order of their points matters.
        return kernel
    rank = len(kernel.rows)
    nests = (_merge(_merge(nest, nest.axes[rank:]), nest.reduced) for nest in kernel.nests)
    return kernel.with_nests(nests)


def _merge(nest: Nest, axes: Sequence[Axis]) -> Nest:
    """Merge each pair of neighbours among `axes` whose quotient and remainder cancel everywhere."""
    if len(axes) < 2:
        return nest
    inner = axes[-1]
    for outer in reversed(axes[:-1]):
        if sizes.length(inner.extent) > _LONGEST_EXTENT:
            inner = outer
            continue
        both = Axis(outer.position, outer.extent * inner.extent)
        quotient = sizes.floor_divide(both.size, inner.extent)
        moves: dict[Atom, Size] = {outer: quotient, inner: both.size - inner.extent * quotient}
        moved = (sizes.substitute(x, moves.get) for x in set(expr.indices(nest.expressions)))
        if any(both in atom.size.leaves for index in moved for atom in sizes.compounds(index)):
            inner = outer
            continue
        nest = _with_axes(nest.rewritten(axes=moves), {outer: [both], inner: []})
        inner = both
    return nest


@each_kernel
def split_axes(kernel: Kernel, tuning: Tuning) -> list[Kernel]:
    """Making two loops of an innermost one that indices divide, as they do in `tile`.

        map_0:
          for i0 < 400
            out0[i0] = in0[i0 - 100*(i0//100)]

    becomes

        map_0:
          for i0 < 4, i1 < 100
            out0[100*i0 + i1] = in0[i1]
    """
    if kernel.kind not in ("map", "reduce", "row"):
        return [kernel]
    nests = (
        _split(_split(nest, nest.axes[len(kernel.rows) :]), nest.reduced) for nest in kernel.nests
    )
    return [kernel.with_nests(nests)]


def _split(nest: Nest, axes: Sequence[Axis]) -> Nest:
    if not axes:
        return nest
    # The lanes may come to lie along the axis before a record's fields.
    for axis in dict.fromkeys([axes[-1], *axes[: len(axes) - len(records.short(axes))][-1:]]):
        nest = _split_one(nest, axis)
    return nest


def _split_one(nest: Nest, last: Axis) -> Nest:
    for index in expr.indices([*nest.bodies, *nest.values]):
        for atom in sizes.compounds(index):
            if atom.operator != "//" or atom.left != last.size:
                continue
            run = atom.right
            turns, rest = sizes.divide(last.extent, run)
            if rest != 0:
                continue
            outer = Axis(last.position, turns)
            inner = Axis(1 + max(axis.position for axis in nest.axes + nest.reduced), run)
            nest = nest.rewritten(axes={last: outer.size * run + inner.size})
            return _with_axes(nest, {last: [outer, inner]})
    return nest


def _with_axes(nest: Nest, replacements: Mapping[Axis, Sequence[Axis]]) -> Nest:
    def replaced(axes: Sequence[Axis]) -> tuple[Axis, ...]:
        return tuple(new for axis in axes for new in replacements.get(axis, [axis]))

    return attrs.evolve(nest, axes=replaced(nest.axes), reduced=replaced(nest.reduced))
