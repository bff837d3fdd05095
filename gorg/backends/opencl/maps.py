"""Kernels whose work-items never wait for each other: maps and scatters."""

from __future__ import annotations

from gorg.backends.opencl import primitives
from gorg.backends.opencl.builder import Builder, Code
from gorg.backends.opencl.point import Grid, Point, clamp
from gorg.backends.opencl.target import Target
from gorg.ir.expr import Buffer
from gorg.ir.loops import Kernel
from gorg.ir.stages import point_count
from gorg.types import sizes


def emit_map(b: Builder, kernel: Kernel, target: Target) -> Grid:
    """A work-item for each element, so that neighbours touch neighbouring memory."""
    (nest,) = kernel.nests
    grid, start = Grid.covering(point_count(nest.axes), target.group_size), Point(b)
    group, item = b.work_item()
    number = b.let("number", group * grid.group_size + item)
    with b.when(number < start.index(point_count(nest.axes))):
        store(start.unravel(nest.axes, number), kernel)
    return grid


def store(point: Point, kernel: Kernel) -> None:
    """What a map or a scatter does at one point."""
    b, (nest,) = point.b, kernel.nests
    if kernel.kind == "map":
        return point.store(nest)
    (place,) = nest.targets
    values = point.compute(place.operands)
    with b.when(Code("true") if place.guard is None else values[place.guard]):
        _update(point, kernel, point.element(place, values))


def _update(point: Point, kernel: Kernel, element: Code) -> None:
    (update,) = kernel.nests[0].values
    (value,) = point.values([update])
    added = primitives.text("add", update.dtype, update.dtype, element, value)
    point.b.assign(element, value if kernel.overwrites else added)


def emit_scatter(b: Builder, kernel: Kernel, target: Target) -> Grid:
    """Each destination has one owner, which makes its updates in order. So no atomics are needed.

    Axes that are also axes of the destination are shared out. The destination's other axes make a
    key, whose range is cut into buckets: a work-item looks at every key, and keeps its bucket's.
    """
    if kernel.is_unique:
        return emit_map(b, kernel, target)
    (nest,) = kernel.nests
    (place,) = nest.targets
    straight = [axis for axis in nest.axes if axis.size in place.index]
    serial = [axis for axis in nest.axes if axis not in straight]
    keyed = [k for k, size in enumerate(place.index) if sizes.as_atom(size) not in straight]
    keys = Buffer(place.dtype, tuple(place.buffer.shape[k] for k in keyed))
    key = keys.address(place.index[k] for k in keyed)

    # Every bucket repeats the search, so there are only as many as would otherwise be idle.
    workers = target.compute_units * (1 if target.is_cpu else target.group_size)
    wanted = sizes.floor_divide(workers, sizes.maximum(point_count(straight), 1))
    buckets = clamp(sizes.minimum(wanted, keys.length), 1, target.group_size)
    grid, start = Grid.covering(buckets * point_count(straight), target.group_size), Point(b)

    group, item = b.work_item()
    number = b.let("number", group * grid.group_size + item)
    with b.when(number < start.index(buckets * point_count(straight))):
        positions = start.divisor(point_count(straight))
        span = b.let("span", start.index(keys.length) // start.divisor(buckets) + 1)
        first = b.let("first", number // positions * span)
        for point in start.unravel(straight, number % positions).each(serial):
            values = point.compute(place.operands)
            with b.when(Code("true") if place.guard is None else values[place.guard]):
                found = b.let("key", point.index(key, values))
                with b.when((first <= found) & (found < first + span)):
                    _update(point, kernel, point.element(place, values))
    return grid
