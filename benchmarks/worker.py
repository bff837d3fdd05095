"""One library on one workload, in a process of its own. It prints what it found as JSON."""

import importlib
import importlib.metadata
import json
import statistics
import sys
import time
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Target

CHECKED_STEPS = 5
WARM_UP_STEPS = 20
SAMPLES = 25


def load(workload: str) -> ModuleType:
    return importlib.import_module(f"{workloads.__name__}.{workload}")


def first_results(workload: str, library: str, target: Target) -> dict[str, Any]:
    """`seconds` runs from the function to its first result. Importing is not part of that."""
    make = load(workload).LIBRARIES[library]
    importlib.import_module(library)
    start = time.perf_counter()
    step = make(target)
    results = [step(0)]
    seconds = time.perf_counter() - start
    results += [step(number) for number in range(1, CHECKED_STEPS)]
    version = importlib.metadata.version(library)
    return {"results": np.array(results).tolist(), "seconds": seconds, "version": version}


def step_time(workload: str, library: str, target: Target, steps: int) -> float:
    """The median over runs of steps, since reading the clock takes as long as some steps do."""
    step, length = load(workload).LIBRARIES[library](target), max(steps // SAMPLES, 1)
    for number in range(WARM_UP_STEPS):
        step(number)
    times = []
    for first in range(WARM_UP_STEPS, WARM_UP_STEPS + steps, length):
        start = time.perf_counter()
        for number in range(first, first + length):
            step(number)
        times.append((time.perf_counter() - start) / length)
    return statistics.median(times)


def tinygrad_device_name() -> str:
    """tinygrad sees only the first OpenCL platform, so it picks the device and gorg follows."""
    from tinygrad import Device

    return Device["CL"].device_name


if __name__ == "__main__":
    name, arguments = json.loads(sys.argv[1])
    if "target" in arguments:
        arguments["target"] = Target(*arguments["target"])
    print(json.dumps(globals()[name](**arguments)))
