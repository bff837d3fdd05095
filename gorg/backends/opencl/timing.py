"""A program whose launches go through a queue that has the device time them."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.backends.contract import Timing
from gorg.backends.opencl import running
from gorg.backends.opencl.running import Run
from gorg.ir.kernels import Launch
from gorg.ir.stages import HostCall


@attrs.define
class _TimedRun(Run):
    _tally: Tally = attrs.field(kw_only=True)

    def perform(self, steps: Sequence[running.Step]) -> None:
        for step in steps:
            if isinstance(step, HostCall):
                self.fetch([], [])  # The wait for earlier kernels is not its own.
                start = time.perf_counter()
                super().perform([step])
                self._tally.add(step, time.perf_counter() - start)
                continue
            super().perform([step])
            if isinstance(step, running.Queued):
                self._tally.pending.append((step.launch, self._driver.take_events()))

    def fetch(self, buffers: Sequence[Any], arrays: Sequence[np.ndarray]) -> None:
        super().fetch(buffers, arrays)
        for launch, events in self._tally.pending:
            self._tally.add(launch, sum(x.profile.end - x.profile.start for x in events) / 1e9)
        self._tally.pending.clear()


class Tally:
    def __init__(self) -> None:
        self.totals: dict[Launch, Timing] = {}
        self.pending: list[tuple[Launch, list[Any]]] = []
        """Launches that the device may not have finished, each with its events."""
        self.run = functools.partial(_TimedRun, tally=self)

    def add(self, launch: Launch, seconds: float) -> None:
        before = self.totals.get(launch, Timing(0, 0))
        self.totals[launch] = Timing(before.seconds + seconds, before.launches + 1)

    def take(self) -> dict[Launch, Timing]:
        found = self.totals
        self.totals = {}
        return found
