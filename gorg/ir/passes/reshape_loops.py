"""Two passes that change the loops of a kernel, so that its vectors are full and plain loads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import expr, stages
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
    """Merge each run of neighbours among `axes` whose quotients and remainders cancel."""
    if len(axes) < 2:
        return nest
    indices = {index: sizes.slopes(index) for index in expr.indices(nest.expressions)}
    runs = [[axes[-1]]]
    for outer in reversed(axes[:-1]):
        run = [outer, *runs[-1]]
        is_short = sizes.length(stages.point_count(runs[-1])) <= _LONGEST_EXTENT
        if is_short and all(_cancels(run, *pair) for pair in indices.items()):
            runs[-1] = run
        else:
            runs.append([outer])
    moves: dict[Atom, Size] = {}
    replacements: dict[Axis, list[Axis]] = {}
    for run in (x for x in runs if len(x) > 1):
        whole, own = _as_one(run)
        moves |= own
        replacements |= {axis: [] for axis in run} | {run[0]: [whole]}
    return _with_axes(nest.rewritten(axes=moves), replacements) if moves else nest


def _as_one(run: Sequence[Axis]) -> tuple[Axis, dict[Atom, Size]]:
    """The axis that takes their place, and each of them in terms of it."""
    whole = Axis(run[0].position, stages.point_count(run))
    return whole, dict(zip(run, stages.unravelled(whole.size, stages.extents(run)), strict=True))


def _cancels(run: Sequence[Axis], index: Size, slopes: Mapping[Atom, Size | None]) -> bool:
    """Given that they do without the first axis."""
    outer, inner = (slopes.get(axis, 0) for axis in run[:2])
    if outer is not None and inner is not None:
        return outer == inner * run[1].extent
    whole, moves = _as_one(run)
    moved = sizes.substitute(index, moves.get)
    return not any(whole in atom.size.leaves for atom in sizes.compounds(moved))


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
