"""A program compiled again, with code that reads the clock around each launch."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from gorg.backends.contract import Timing
from gorg.backends.llvm import memory
from gorg.backends.llvm.assembly import Assembly, word
from gorg.backends.llvm.builder import PTR, Builder, Value
from gorg.backends.llvm.loops.plans import Form, Plans
from gorg.backends.llvm.target import Target
from gorg.ir import regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Program
from gorg.ir.regions import Branch, Loop
from gorg.ir.stages import Opaque
from gorg.types.dtypes import I32, I64


class TimedAssembly(Assembly):
    """It counts each unit's nanoseconds and launches, in an array that it has as a constant."""

    def __init__(self, program: Program, target: Target) -> None:
        units = _units(program.launches, Plans(Assembly(program, target)))
        self._rows = {unit: row for row, unit in enumerate(units)}
        self._totals = np.zeros((len(self._rows), 2), np.int64)
        self._buffer = Buffer(I64, (self._totals.size,))
        constants = {**program.interface.constants, self._buffer: self._totals}
        interface = attrs.evolve(program.interface, constants=constants)
        super().__init__(attrs.evolve(program, interface=interface), target)

    def take(self) -> dict[Launch, Timing]:
        pairs = zip(self._rows, self._totals.tolist(), strict=True)
        found = {unit: Timing(max(spent, 0) / 1e9, count) for unit, (spent, count) in pairs}
        self._totals[...] = 0
        return found

    def is_measured(self, launch: Launch) -> bool:
        return launch in self._rows

    @contextlib.contextmanager
    def around(self, launch: Launch, b: Builder) -> Iterator[None]:
        if launch not in self._rows:
            yield
            return
        start = _now(b)
        yield
        end = _now(b)
        again = _now(b)  # A third reading tells what a reading costs.
        amounts = (end - start) - (again - end), b.integer(1)
        totals = word(b.named("%frame"), self.layout.places[self._buffer], PTR)
        for place, amount in enumerate(amounts, 2 * self._rows[launch]):
            memory.write(totals, place, memory.read(totals, place) + amount)


def _units(launches: Sequence[Launch], plans: Plans) -> list[Launch]:
    """What is timed. A turn of a loop of scalars is quicker than the clock, so that is one unit."""
    found: list[Launch] = []
    for launch in launches:
        inner = [x for x in regions.walk([launch]) if isinstance(x, Kernel | Opaque)]
        is_scalar = all(isinstance(x, Kernel) and _is_scalar(x, plans) for x in inner)
        if isinstance(launch, Branch) or (isinstance(launch, Loop) and not is_scalar):
            found += _units(regions.inside(launch), plans)
        elif inner:
            found.append(launch)
    return found


def _is_scalar(kernel: Kernel, plans: Plans) -> bool:
    return plans.form(kernel) in (Form.SCALARS, Form.SCALARS_IF_SHORT)


def _now(b: Builder) -> Value:
    reading = b.alloca("[2 x i64]")
    b.call("clock_gettime", I32, b.constant(time.CLOCK_MONOTONIC, I32), reading)
    return b.integer(memory.read(reading, 0) * 1_000_000_000 + memory.read(reading, 1))
