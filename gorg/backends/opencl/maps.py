"""Kernels whose work-items never wait for each other: maps and scatters."""

from __future__ import annotations

from gorg.backends.opencl import primitives
from gorg.backends.opencl.builder import Builder, Code, Element
from gorg.backends.opencl.point import Grid, Point, clamp
from gorg.backends.opencl.target import Target
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.sizes import Size


def emit_map(b: Builder, kernel: Kernel, target: Target) -> Grid:
    """A work-item for each element, so that neighbours touch neighbouring memory."""
    (nest,) = kernel.nests
    grid, number, is_live = _work_items(b, point_count(nest.axes), target)
    with b.when(is_live):
        store(Point(b).unravel(nest.axes, number), kernel)
    return grid


def _work_items(b: Builder, count: Size, target: Target) -> tuple[Grid, Code, Code]:
    """A grid of at least `count` work-items, this one's number, and whether it is below that."""
    size = min(max(count, 1), target.group_size) if isinstance(count, int) else target.group_size
    group, item = b.work_item()
    number = b.let("number", group * size + item)
    return Grid(sizes.ceil_divide(count, size), size), number, number < Point(b).index(count)


def store(point: Point, kernel: Kernel) -> None:
    """What a map or a scatter does at one point."""
    (nest,) = kernel.nests
    if kernel.kind == "map":
        return point.store(nest)
    (place,) = nest.targets
    values = point.compute(place.operands)
    with point.b.when("true" if place.guard is None else values[place.guard]):
        _update(point, kernel, point.element(place, values))


def _update(point: Point, kernel: Kernel, element: Element) -> None:
    (update,) = kernel.nests[0].values
    value = point.value(update)
    if kernel.overwrites:
        element.store(point.b, value)
    else:
        old = element.load().bracketed()
        element.store(point.b, primitives.text("add", update.dtype, update.dtype, old, value))


def emit_scatter(b: Builder, kernel: Kernel, target: Target) -> Grid:
    """Each destination has one owner, which makes its updates in order. So no atomics are needed.

    Axes that are also axes of the destination are shared out. The destination's other axes make a
    key, whose range is cut into buckets: a work-item looks at every key, and keeps its bucket's.
    """
    if kernel.is_unique:
        return emit_map(b, kernel, target)
    (nest,) = kernel.nests
    (place,) = nest.targets
    parallel = [axis for axis in nest.axes if axis.size in place.index]
    serial = [axis for axis in nest.axes if axis not in parallel]
    keyed = [k for k, size in enumerate(place.index) if sizes.as_atom(size) not in parallel]
    keys = Buffer(place.dtype, tuple(place.buffer.shape[k] for k in keyed))
    key = keys.address(place.index[k] for k in keyed)

    # Every bucket repeats the search, so there are only as many as would otherwise be idle.
    workers = target.compute_units * (1 if target.is_cpu else target.group_size)
    wanted = sizes.floor_divide(workers, sizes.maximum(point_count(parallel), 1))
    buckets = clamp(sizes.minimum(wanted, keys.length), 1, target.group_size)

    start = Point(b)
    grid, number, is_live = _work_items(b, buckets * point_count(parallel), target)
    with b.when(is_live):
        positions = start.divisor(point_count(parallel))
        span = b.let("span", start.index(keys.length) // start.divisor(buckets) + 1)
        first = b.let("first", number // positions * span)
        for point in start.unravel(parallel, number % positions).each(serial):
            values = point.compute(place.operands)
            with b.when("true" if place.guard is None else values[place.guard]):
                found = b.let("key", point.index(key, values))
                with b.when((first <= found) & (found < first + span)):
                    _update(point, kernel, point.element(place, values))
    return grid
