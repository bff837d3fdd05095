"""A narrow loop as one launch, with a work-group for each turn.

The group goes through the turn's kernels and inner loops. Its items share each kernel's points, and
meet at a barrier after it. Each group has its own row of every temporary, in global memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import attrs

from gorg.backends import effort
from gorg.backends.opencl import maps, rows
from gorg.backends.opencl.builder import Builder, Code, memory_type
from gorg.backends.opencl.point import Grid, Point
from gorg.backends.opencl.target import Target, power_of_two_below
from gorg.backends.opencl.teams import Accumulator, Team
from gorg.ir import complexes, independence, regions
from gorg.ir.expr import Axis, Buffer
from gorg.ir.kernels import Kernel, Launch, Nest, Parts, kernels_in
from gorg.ir.regions import Loop
from gorg.ir.sizing import Allocate
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX, DType
from gorg.types.local_sizes import locals_in
from gorg.types.sizes import Size

# One work-item adds up this many terms, which takes less than the barriers that would share them.
_FEW_TERMS = 64


def can_run(loop: Loop[Launch]) -> bool:
    """Whether it is narrow, and the passes have left nothing in it that needs the host."""
    if not loop.is_narrow or not _is_plain(loop) or loop.carries:
        return False
    extents = [size for buffer in _temporaries(loop) for size in buffer.shape]
    is_uniform = independence.bound_in(loop).isdisjoint(locals_in(extents))
    return is_uniform and all(map(_is_plain, regions.walk(loop.body.steps)))


def _is_plain(launch: Launch) -> bool:
    match launch:
        case Kernel("scatter"):
            return launch.is_unique
        case Kernel(kind):
            return kind in ("map", "reduce")
        case Loop(turn, going):
            return going is None and turn.count is not None
    return isinstance(launch, Allocate)


def _temporaries(loop: Loop[Launch]) -> list[Buffer]:
    return [buffer for buffer in independence.written_in(loop) if buffer not in loop.writes]


def stacks(loop: Loop[Launch]) -> dict[Buffer, Buffer]:
    """For each temporary, a new buffer that holds one for each turn."""
    assert loop.turn.count is not None
    return {x: Buffer(x.dtype, (loop.turn.count, *x.shape)) for x in _temporaries(loop)}


def cost(launch: Launch) -> Size:
    """As `effort.cost`. Each turn of a loop is taken to cost what its middle one does."""
    if isinstance(launch, Kernel):
        return effort.cost(launch)
    if not isinstance(launch, Loop) or launch.turn.count is None:
        return 0
    middle = sizes.floor_divide(launch.turn.count, 2)
    each = sizes.total(map(cost, launch.body.steps))
    return launch.turn.count * sizes.substitute(
        each, lambda x: middle if x is launch.turn else None
    )


def emit(b: Builder, loop: Loop[Launch], held: Mapping[Buffer, Buffer], target: Target) -> Grid:
    """`held` is what `stacks` gave."""
    assert loop.turn.count is not None
    kernels = {x: complexes.split_parts(x) for x in kernels_in([loop])}
    nests = [kernel.nests[0] for kernel in kernels.values()]
    keys = dict.fromkeys(key for x in nests if _is_shared(x) for key in rows.partial_keys(x))
    size = _group_size(loop, target, sum(dtype.itemsize for dtype, _ in keys))
    grid = Grid(loop.turn.count, size)
    group, item = b.work_item()
    own = dict(_own_row(b, group, buffer, stack) for buffer, stack in held.items())
    point = Point(b, {loop.turn: group}, own)
    partials = {key: b.local_array("partial", key[0], size) for key in keys if size > 1}
    team = Team(point, Code("true"), item, item, size, 1, Code("0"), 1, grid)
    _Group(team, kernels, partials).run(point, loop.body.steps)
    return grid


def _is_shared(nest: Nest) -> bool:
    """Whether the items share its terms, and not its points."""
    return not nest.axes and not sizes.is_nonnegative(_FEW_TERMS - point_count(nest.reduced))


def _group_size(loop: Loop[Launch], target: Target, partial_bytes: int) -> int:
    """No more than the kernels that are repeated can use. A CPU would only take turns."""
    if target.is_cpu:
        return 1
    size = power_of_two_below(min(target.group_size, target.local_bytes // max(partial_bytes, 1)))
    repeated = kernels_in(x for x in loop.body.steps if isinstance(x, Loop)) or kernels_in([loop])
    nests = [kernel.nests[0] for kernel in repeated]
    widths = [point_count(x.reduced if _is_shared(x) else x.axes) for x in nests]
    while size > 1 and all(sizes.is_nonnegative(size // 2 - width) for width in widths):
        size //= 2
    return size


def _own_row(b: Builder, group: Code, buffer: Buffer, stack: Buffer) -> tuple[Buffer, Code]:
    """The buffer as kernels name it, and a pointer to this group's."""
    if buffer.dtype in COMPLEX:
        buffer = Parts.of(buffer)
        stack = Parts.of(stack)
    pointer = b.name("own")
    start = b.buffers[stack] + group * Point(b).index(buffer.length)
    b.line(f"global {memory_type(buffer.dtype)} *{pointer} = {start};")
    return buffer, pointer


@attrs.frozen
class _Group:
    team: Team
    kernels: Mapping[Kernel, Kernel]
    """Each in real arithmetic."""
    partials: Mapping[tuple[DType, int], Code]

    def run(self, point: Point, launches: Sequence[Launch]) -> None:
        b = point.b
        for launch in launches:
            if isinstance(launch, Kernel):
                self._kernel(point, self.kernels[launch])
                if self.team.lanes != 1:
                    b.barrier(with_global=True)
            elif isinstance(launch, Loop) and launch.turn.count is not None:
                for turn in b.loop("turn", 0, point.index(launch.turn.count)):
                    self.run(point.at(launch.turn, turn), launch.body.steps)

    def _kernel(self, start: Point, kernel: Kernel) -> None:
        (nest,) = kernel.nests
        team = attrs.evolve(self.team, row=start)
        if _is_shared(nest):
            results = rows.reduce(team, nest, self.partials)
            with start.b.when(team.lane.equals(0)):
                start.store(nest, results)
            return
        for point in _share(team, nest.axes):
            if nest.reduced:
                point.store(nest, _totals(point, nest))
            else:
                maps.store(point, kernel)


def _share(team: Team, axes: Sequence[Axis]) -> Iterator[Point]:
    """An item that is alone needs no division to find its points."""
    return team.row.each(axes) if team.lanes == 1 else team.share(axes)


def _totals(point: Point, nest: Nest) -> list[Code]:
    terms = point_count(nest.reduced)
    totals = [Accumulator(point.b, reduction, terms) for reduction in nest.reductions]
    for term in point.each(nest.reduced):
        for total, value in zip(totals, term.values(nest.bodies), strict=True):
            total.take(value)
    return [total.value for total in totals]
