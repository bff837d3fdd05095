"""A program compiled again, with a `main` that reads the clock around each launch."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence

import attrs
import numpy as np

from gorg.backends.contract import Timing
from gorg.backends.llvm import memory, module
from gorg.backends.llvm.builder import Int, Value
from gorg.backends.llvm.point import Point
from gorg.backends.llvm.target import Target
from gorg.ir import loops
from gorg.ir.expr import Buffer, Turn
from gorg.ir.loops import Choice, Kernel, Launch, Program, Repeat
from gorg.ir.stages import HostCall
from gorg.types.dtypes import I32, I64
from gorg.types.sizes import Size


def _units(launches: Sequence[Launch]) -> list[Launch]:
    """What is timed. A turn of a loop of scalars is quicker than the clock, so that is one unit."""
    found: list[Launch] = []
    for launch in launches:
        inner = [x for x in loops.flattened([launch]) if isinstance(x, Kernel | HostCall)]
        is_scalar = all(isinstance(x, Kernel) and x.is_scalar for x in inner)
        if isinstance(launch, Choice) or (isinstance(launch, Repeat) and not is_scalar):
            found += _units(loops.inside(launch))
        elif inner:
            found.append(launch)
    return found


class Tally:
    """For each unit, nanoseconds and launches. The code finds them as it does a constant."""

    def __init__(self, program: Program) -> None:
        self.rows = {unit: row for row, unit in enumerate(_units(program.launches))}
        self.totals = np.zeros((len(self.rows), 2), np.int64)
        self.buffer = Buffer(I64, (self.totals.size,))
        constants = {**program.interface.constants, self.buffer: self.totals}
        interface = attrs.evolve(program.interface, constants=constants)
        self.program = attrs.evolve(program, interface=interface)
        self.main = functools.partial(_TimedMain, tally=self)

    def take(self) -> dict[Launch, Timing]:
        pairs = zip(self.rows, self.totals.tolist(), strict=True)
        found = {unit: Timing(max(spent, 0) / 1e9, count) for unit, (spent, count) in pairs}
        self.totals[...] = 0
        return found


class _TimedMain(module.Main):
    def __init__(self, program: Program, target: Target, tally: Tally) -> None:
        super().__init__(program, target)
        self._tally, self._time = tally, self.b.ordered("alloca i64, i64 2", None)

    def launch_all(self, launches: Sequence[Launch], point: Point, turns: Sequence[Turn]) -> Size:
        work: Size = 0
        for launch in launches:
            row = self._tally.rows.get(launch)
            start = None if row is None else self._now()
            work = work + super().launch_all([launch], point, turns)
            if row is not None and start is not None:
                # A third reading tells what a reading costs.
                end, again = self._now(), self._now()
                self._add(2 * row, (end - start) - (again - end))
                self._add(2 * row + 1, 1)
        return work

    def _now(self) -> Value:
        b, clock = self.b, self.b.constant(time.CLOCK_MONOTONIC, I32)
        b.ordered(b.call_text("clock_gettime", "i32", clock, self._time), I32)
        seconds, rest = (
            memory.load(b, b.offset(self._time, I64, k), I64, 1, floor=None) for k in (0, 1)
        )
        return b.integer(seconds * 1_000_000_000 + rest)

    def _add(self, position: int, amount: Int) -> None:
        b, at = self.b, self.b.offset(self._pointer(self._tally.buffer), I64, position)
        memory.store(b, at, b.integer(memory.load(b, at, I64, 1, floor=None) + amount))
