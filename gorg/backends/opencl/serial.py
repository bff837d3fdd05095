"""What one work-item runs alone: checks, and loops and branches that hold only scalar kernels.

A launch costs more than thousands of scalar operations, so such a loop takes many turns in each.
It does not take them all, since nothing can interrupt a kernel, and a GPU may kill a long one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from gorg.backends.opencl import maps
from gorg.backends.opencl.builder import Builder, Int, call
from gorg.backends.opencl.point import Point
from gorg.ir import expr, regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, byte_count
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Require
from gorg.ir.stages import Check
from gorg.types import sizes
from gorg.types.dtypes import I64

Region: TypeAlias = Loop[Launch] | Branch[Launch]
Fallible: TypeAlias = Check | Require

STATUS_WORDS = 3
STATUS = Buffer(I64, (STATUS_WORDS,))
"""Zeros, or else the number of the first check that failed, from 1, its culprit and its size."""

RECORD = """\
void record(global long *status, long culprit, long number, long size) {
    if (culprit != LONG_MIN && status[0] == 0) {
        status[0] = number;
        status[1] = culprit;
        status[2] = size;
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
                total += expr.cost(nest.values) + 4 * (len(nest.loads) + len(nest.stores))
            case Check() | Require():
                total += 1
            case Branch():
                total += max(_work(arm.steps) for arm in launch.blocks)
            case Loop(turn) if isinstance(turn.count, int):
                total += turn.count * _work(launch.body.steps)
            case _:
                return MAX_WORK + 1
    return total


def stride(loop: Loop[Launch]) -> int:
    """The turns that one launch takes."""
    return MAX_WORK // _work(loop.body.steps)


def _temporaries(region: Region) -> list[Buffer]:
    inner = regions.walk(regions.inside(region))
    written = dict.fromkeys(buffer for launch in inner for buffer in launch.writes)
    shared = region.writes
    return [buffer for buffer in written if buffer not in shared]


def is_small(region: Region) -> bool:
    private = sizes.total(map(byte_count, _temporaries(region)))
    work = _work(region.body.steps if isinstance(region, Loop) else [region])
    return work <= MAX_WORK and isinstance(private, int) and private <= _MAX_PRIVATE_BYTES


def emit(b: Builder, region: Region, numbers: Mapping[Fallible, int]) -> None:
    """For a loop, the argument that stands for its turn is the first one to take.

    Temporaries are private, so the buffers that are left are all live together, and never overlap.
    """
    private = {
        buffer: b.private_array("own", buffer.dtype, max(sizes.evaluate(buffer.length, {}), 1))
        for buffer in _temporaries(region)
    }
    point = Point(b, scratch=private)
    if isinstance(region, Branch):
        return _launches(point, [region], numbers)
    first = b.symbols[region.turn]
    last = first + stride(region)
    if region.turn.count is not None:
        last = call("least", last, point.index(region.turn.count))
    _turns(point, region, first, b.let("last", last), numbers)


def _launches(point: Point, launches: Sequence[Launch], numbers: Mapping[Fallible, int]) -> None:
    b = point.b
    for launch in launches:
        match launch:
            case Kernel():
                maps.store(point, launch)
            case Check(culprit):
                found = point.value(expr.load(culprit, ()))
                _record(point, found, launch, numbers)
            case Require():
                margin = b.let("margin", point.index(launch.margin))
                with b.when(f"{margin} {'!=' if launch.is_equation else '<'} 0"):
                    _record(point, point.index(launch.index), launch, numbers)
                    b.line("return;")
            case Branch(selector, arms):
                chosen = point.value(expr.load(selector, ()))
                for number, arm in enumerate(arms):
                    with b.when(chosen.equals(number)):
                        _launches(point, arm.steps, numbers)
            case Loop(turn) if turn.count is not None:
                _turns(point, launch, 0, point.index(turn.count), numbers)


def _record(point: Point, culprit: Int, check: Fallible, numbers: Mapping[Fallible, int]) -> None:
    status = point.b.buffers[STATUS]
    point.b.line(f"{call('record', status, culprit, numbers[check], point.index(check.size))};")


def _turns(
    point: Point, loop: Loop[Launch], first: Int, last: Int, numbers: Mapping[Fallible, int]
) -> None:
    b = point.b
    for turn in b.loop("turn", first, last):
        if loop.going is not None:
            b.line(f"if (!{point.value(expr.load(loop.going, ()))}) break;")
        _launches(point.at(loop.turn, turn), loop.body.steps, numbers)
