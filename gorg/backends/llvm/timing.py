"""A program compiled again, with a `main` that reads the clock around each launch."""

from __future__ import annotations

import time
from collections.abc import Sequence

import attrs
import numpy as np

from gorg.backends.contract import Timing
from gorg.backends.llvm import memory, module
from gorg.backends.llvm.builder import Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.ir import regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Program
from gorg.ir.regions import Branch, Loop
from gorg.ir.stages import HostCall
from gorg.types.dtypes import I32, I64


def _units(launches: Sequence[Launch]) -> list[Launch]:
    """What is timed. A turn of a loop of scalars is quicker than the clock, so that is one unit."""
    found: list[Launch] = []
    for launch in launches:
        inner = [x for x in regions.walk([launch]) if isinstance(x, Kernel | HostCall)]
        is_scalar = all(isinstance(x, Kernel) and x.is_scalar for x in inner)
        if isinstance(launch, Branch) or (isinstance(launch, Loop) and not is_scalar):
            found += _units(regions.inside(launch))
        elif inner:
            found.append(launch)
    return found


class TimedMain(module.Main):
    """It counts each unit's nanoseconds and launches, in an array that it has as a constant."""

    def __init__(self, program: Program, target: Target) -> None:
        self._rows = {unit: row for row, unit in enumerate(_units(program.launches))}
        self._totals = np.zeros((len(self._rows), 2), np.int64)
        self._buffer = Buffer(I64, (self._totals.size,))
        constants = {**program.interface.constants, self._buffer: self._totals}
        interface = attrs.evolve(program.interface, constants=constants)
        super().__init__(attrs.evolve(program, interface=interface), target)
        self._time = self.b.ordered("alloca i64, i64 2")

    def take(self) -> dict[Launch, Timing]:
        pairs = zip(self._rows, self._totals.tolist(), strict=True)
        found = {unit: Timing(max(spent, 0) / 1e9, count) for unit, (spent, count) in pairs}
        self._totals[...] = 0
        return found

    def launch(self, launch: Launch, point: Point) -> None:
        if launch not in self._rows:
            super().launch(launch, point)
            return
        start = self._now()
        super().launch(launch, point)
        end = self._now()
        again = self._now()  # A third reading tells what a reading costs.
        amounts = (end - start) - (again - end), self.b.integer(1)
        for place, amount in enumerate(amounts, 2 * self._rows[launch]):
            total = self.b.offset(self._pointer(self._buffer), I64, place)
            memory.write(total, 0, memory.read(total) + amount)

    def _now(self) -> Value:
        self.b.call("clock_gettime", I32, self.b.constant(time.CLOCK_MONOTONIC, I32), self._time)
        seconds = memory.read(self._time, 0)
        nanoseconds = memory.read(self._time, 1)
        return self.b.integer(seconds * 1_000_000_000 + nanoseconds)
