"""One library on one workload, in a process of its own, which answers requests in lines of JSON."""

import importlib
import importlib.metadata
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.step import Target

CHECKED_STEPS = 4
SAMPLES = 25


class Session:
    """Each public method is a request."""

    def __init__(self, workload: str, library: str, target: list[Any]) -> None:
        self._library, self._target = library, Target(*target)
        self._make = workloads.load(workload).LIBRARIES[library]
        self._module = importlib.import_module(library.partition(".")[0])
        self._count = 0

    def version(self) -> str:
        return importlib.metadata.version(self._module.__name__)

    def start(self) -> float:
        """The seconds from the function to its first result. Importing is not part of that."""
        start = time.perf_counter()
        self._step = self._make(self._target)
        self.run(1)
        return time.perf_counter() - start

    def record(self, path: str) -> None:
        """Save the whole results of the next few steps, and how they change each parameter."""
        before = {name: np.array(value) for name, value in self._step.parameters().items()}
        numbers = range(self._count, self._count + CHECKED_STEPS)
        results = np.stack([np.array(self._step.run(number)) for number in numbers])
        self._count += CHECKED_STEPS
        changes = {name: value - before[name] for name, value in self._step.parameters().items()}
        np.savez(path, results=results, **changes)

    def run(self, steps: int) -> float:
        """The seconds that so many steps take."""
        run, numbers = self._step.run, range(self._count, self._count + steps)
        self._count += steps
        start = time.perf_counter()
        for number in numbers:
            run(number)
        return time.perf_counter() - start

    def step_time(self, seconds: float) -> float:
        """The median over runs of steps, since reading the clock takes as long as some steps do.

        The first quarter of the time is not counted: caches fill, and the threads of the process
        that ran before go to sleep.
        """
        length, start = 1, time.perf_counter()
        while time.perf_counter() < start + seconds / 4:
            if self.run(length) < seconds / SAMPLES / 2:
                length *= 2
        times = [self.run(length)]
        while time.perf_counter() < start + seconds:
            times.append(self.run(length))
        return statistics.median(times) / length

    def idle_share(self, seconds: float) -> float:
        """The share of a core that the process uses in the pause after a step."""
        self.run(1)
        start = time.process_time()
        time.sleep(seconds)
        return (time.process_time() - start) / seconds

    def peak_memory(self, steps: int) -> tuple[int, int]:
        """The most bytes that building and running the step add to the process, and its size then.

        The smallest workload runs first, to load what the library loads only when it is used.
        """
        workloads.make("regression", self._library, self._target).run(0)
        Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far.
        before = resident_bytes("VmRSS")
        self.start()
        self.run(steps)
        peak = resident_bytes("VmHWM")
        return peak - before, peak

    def memory_growth(self, steps: int) -> int:
        before = resident_bytes("VmRSS")
        self.run(steps)
        return resident_bytes("VmRSS") - before


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints is not a reply.
    session = Session(*json.loads(sys.argv[1]))
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(getattr(session, name)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main()
