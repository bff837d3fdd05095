"""What one work-item runs alone: checks, and loops and branches that hold only scalar kernels.

A launch costs more than thousands of scalar operations, so such a loop takes many turns in each.
It does not take them all, since nothing can interrupt a kernel, and a GPU may kill a long one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from gorg.backends.opencl import maps
from gorg.backends.opencl.builder import Builder, Code, Int, call
from gorg.backends.opencl.point import Point
from gorg.ir import expr, inline, loops
from gorg.ir.expr import Buffer
from gorg.ir.loops import Choice, Kernel, Launch, Repeat
from gorg.ir.stages import Check
from gorg.types import sizes
from gorg.types.dtypes import I64

STATUS = Buffer(I64, (2,))
"""Zeros, or else the number of the first check that failed, counted from 1, and its culprit."""

RECORD = """\
void record(global long *status, long culprit, long number) {
    if (culprit != LONG_MIN && status[0] == 0) {
        status[0] = number;
        status[1] = culprit;
    }
}
"""

MAX_WORK = 1 << 20
"""About the most instructions in one launch."""
_MAX_PRIVATE_BYTES = 4096


def _work(launches: Sequence[Launch]) -> int:
    """More than `MAX_WORK`, if they are not for one work-item."""
    total = 1
    for launch in launches:
        match launch:
            case Kernel("map" | "scatter", (nest,)) if not nest.axes:
                total += inline.cost(nest.values) + 4 * (len(nest.loads) + len(nest.stores))
            case Check():
                total += 1
            case Choice():
                total += max(map(_work, launch.arms))
            case Repeat(turn) if isinstance(turn.count, int):
                total += turn.count * _work(launch.body)
            case _:
                return MAX_WORK + 1
    return total


def stride(repeat: Repeat) -> int:
    """The turns that one launch takes."""
    return MAX_WORK // _work(repeat.body)


def _temporaries(region: Repeat | Choice) -> list[Buffer]:
    inner = loops.flattened(loops.inside(region))
    written = dict.fromkeys(buffer for launch in inner for buffer in loops.buffers_of(launch)[1])
    return [buffer for buffer in written if buffer not in region.writes]


def is_small(region: Repeat | Choice) -> bool:
    private = sizes.total(map(loops.byte_count, _temporaries(region)))
    work = _work(region.body if isinstance(region, Repeat) else [region])
    return work <= MAX_WORK and isinstance(private, int) and private <= _MAX_PRIVATE_BYTES


def emit(b: Builder, region: Repeat | Choice, numbers: Mapping[Check, int]) -> None:
    """For a loop, the argument that stands for its turn is the first one to take.

    Temporaries are private, so the buffers that are left are all live together, and never overlap.
    """
    private = {
        buffer: b.private_array("own", buffer.dtype, max(sizes.evaluate(buffer.length, {}), 1))
        for buffer in _temporaries(region)
    }
    point = Point(b, scratch=private)
    if isinstance(region, Choice):
        return _launches(point, [region], numbers)
    first, count = b.symbol(region.turn), region.turn.count
    last = first + stride(region)
    last = b.let("last", last if count is None else call("least", last, point.index(count)))
    _turns(point, region, first, last, numbers)


def _scalar(point: Point, buffer: Buffer) -> Code:
    return point.values([expr.load(buffer, ())])[0]


def _launches(point: Point, launches: Sequence[Launch], numbers: Mapping[Check, int]) -> None:
    b = point.b
    for launch in launches:
        match launch:
            case Kernel():
                maps.store(point, launch)
            case Check(culprit):
                found = _scalar(point, culprit)
                b.line(f"{call('record', b.buffer(STATUS), found, numbers[launch])};")
            case Choice(selector, arms):
                chosen = _scalar(point, selector)
                for number, arm in enumerate(arms):
                    with b.when(chosen.equals(number)):
                        _launches(point, arm, numbers)
            case Repeat(turn) if turn.count is not None:
                _turns(point, launch, 0, point.index(turn.count), numbers)


def _turns(
    point: Point, repeat: Repeat, first: Int, last: Int, numbers: Mapping[Check, int]
) -> None:
    b = point.b
    for turn in b.loop("turn", first, last):
        if repeat.going is not None:
            b.line(f"if (!{_scalar(point, repeat.going)}) break;")
        inner = attrs.evolve(point, bound={**point.bound, repeat.turn: turn})
        _launches(inner, repeat.body, numbers)
