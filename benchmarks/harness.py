"""Time gorg beside other libraries, after checking that they compute the same thing.

Every round of every library has a new process to itself, so no library's threads or allocator
disturb another's. The libraries take turns, so a change in the machine's load falls on all alike.
"""

import argparse
import importlib
import importlib.metadata
import multiprocessing
import os
import pkgutil
import platform
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from types import ModuleType
from typing import TypeVar

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Target

PEERS = {"llvm": ["jax", "torch"], "opencl": ["tinygrad"]}
CHECKED_STEPS = 5
TOLERANCE = 1e-4
WARM_UP_STEPS = 20

T = TypeVar("T")


def in_new_process(function: Callable[..., T], *args: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def load(workload: str) -> ModuleType:
    return importlib.import_module(f"{workloads.__name__}.{workload}")


def tinygrad_device_name() -> str:
    """tinygrad sees only the first OpenCL platform, so it picks the device and gorg follows."""
    from tinygrad import Device

    return Device["CL"].device_name


def first_results(workload: str, library: str, target: Target) -> np.ndarray:
    step = load(workload).LIBRARIES[library](target)
    return np.array([step(number) for number in range(CHECKED_STEPS)])


def median_step_time(workload: str, library: str, target: Target, steps: int) -> float:
    step = load(workload).LIBRARIES[library](target)
    times = []
    for number in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        step(number)
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_STEPS:])


def check_agreement(workload: str, peers: list[str], target: Target) -> None:
    ours = in_new_process(first_results, workload, "gorg", target)
    for peer in peers:
        theirs = in_new_process(first_results, workload, peer, target)
        difference = np.max(np.abs(ours - theirs)) / np.max(np.abs(theirs))
        if not difference <= TOLERANCE:  # NaN is a disagreement too.
            sys.exit(f"{workload}: gorg and {peer} disagree\ngorg: {ours}\n{peer}: {theirs}")
        print(f"  {peer} agrees with gorg to {difference:.1e} over {CHECKED_STEPS} steps")


def compare(workload: str, target: Target, rounds: int, steps: int | None) -> None:
    module = load(workload)
    steps = steps or module.STEPS
    peers = [peer for peer in PEERS[target.backend] if peer in module.LIBRARIES]
    print(f"\n{module.__doc__.splitlines()[0]}")
    check_agreement(workload, peers, target)

    libraries = ["gorg", *peers]
    versions = {library: importlib.metadata.version(library) for library in libraries}
    times: dict[str, list[float]] = {library: [] for library in libraries}
    for _ in range(rounds):
        for library in libraries:
            seconds = in_new_process(median_step_time, workload, library, target, steps)
            times[library].append(seconds * 1e3)
        libraries.append(libraries.pop(0))

    row = "  {:<22}{:>10}{:>20}{:>14}".format
    print(f"  medians of {rounds} rounds of {steps} steps")
    print(row("library", "ms a step", "range of rounds", "time / gorg's"))
    for library, samples in times.items():
        median = statistics.median(samples)
        spread = f"{min(samples):.3f} - {max(samples):.3f}"
        ratio = median / statistics.median(times["gorg"])
        print(row(f"{library} {versions[library]}", f"{median:.3f}", spread, f"{ratio:.2f}"))


def describe_machine(target: Target) -> None:
    from llvmlite import binding

    print(f"CPU: {binding.get_host_cpu_name()} ({platform.machine()}), {os.cpu_count()} threads")
    if target.device_name is not None:
        print(f"OpenCL device: {target.device_name}")
    packages = [f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "llvmlite")]
    print(f"{platform.system()}, Python {platform.python_version()}, {', '.join(packages)}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workload", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument("--backend", choices=PEERS, default="llvm")
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--steps", type=positive, help="in a round; default: the workload's own")
    args = parser.parse_args()

    device_name = in_new_process(tinygrad_device_name) if args.backend == "opencl" else None
    target = Target(args.backend, device_name)
    describe_machine(target)
    for workload in args.workload:
        compare(workload, target, args.rounds, args.steps)
