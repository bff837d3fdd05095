"""Time gorg beside other libraries, after checking that they compute the same thing.

Every round of every library has a new process to itself, so no library's threads or allocator
disturb another's. The libraries take turns, so a change in the machine's load falls on all alike.
"""

import argparse
import importlib.metadata
import json
import os
import pkgutil
import platform
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import worker, workloads
from benchmarks.workloads import Target

PEERS = {"llvm": ["jax", "torch", "pytensor"], "opencl": ["tinygrad"]}
TOLERANCE = 1e-4


@dataclass
class Launcher:
    pytensor_python: str
    """Numba needs another release of llvmlite than gorg does, and so its own environment."""
    caches: str
    """A folder that starts empty, for all that the libraries keep between processes."""

    def __call__(self, name: str, **arguments: Any) -> Any:
        python = self.pytensor_python if arguments.get("library") == "pytensor" else sys.executable
        names = ("GORG_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
        settings = dict.fromkeys(names, self.caches)
        settings["PYTENSOR_FLAGS"] = f"base_compiledir={self.caches}"
        command = [python, "-m", worker.__name__, json.dumps([name, arguments])]
        output = subprocess.check_output(command, env=os.environ | settings, text=True)
        return json.loads(output.splitlines()[-1])


def compare(
    launch: Launcher, workload: str, target: Target, rounds: int, steps: int | None
) -> None:
    module = worker.load(workload)
    steps = steps or module.STEPS
    peers = [peer for peer in PEERS[target.backend] if peer in module.LIBRARIES]
    if not peers:
        return
    print(f"\n{module.__doc__.splitlines()[0]}")
    libraries, what = ["gorg", *peers], {"workload": workload, "target": target}
    first = {library: launch("first_results", library=library, **what) for library in libraries}
    for peer in peers:
        ours, theirs = (np.array(first[library]["results"]) for library in ("gorg", peer))
        difference = np.max(np.abs(ours - theirs)) / np.max(np.abs(theirs))
        if not difference <= TOLERANCE:  # NaN is a disagreement too.
            sys.exit(f"{workload}: gorg and {peer} disagree\ngorg: {ours}\n{peer}: {theirs}")
        print(f"  {peer} agrees with gorg to {difference:.1e} over {len(ours)} steps")

    times: dict[str, list[float]] = {library: [] for library in libraries}
    for _ in range(rounds):
        for library in libraries:
            times[library].append(1e6 * launch("step_time", library=library, steps=steps, **what))
        libraries.append(libraries.pop(0))

    row = "  {:<22}{:>12}{:>24}{:>15}{:>20}".format
    print(f"  medians of {rounds} rounds of {steps} steps")
    print(row("library", "µs a step", "range of rounds", "time / gorg's", "s to first result"))
    for library, samples in times.items():
        median, found = statistics.median(samples), first[library]
        spread = f"{min(samples):.2f} - {max(samples):.2f}"
        ratio = median / statistics.median(times["gorg"])
        name = f"{library} {found['version']}"
        print(row(name, f"{median:.2f}", spread, f"{ratio:.2f}", f"{found['seconds']:.2f}"))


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
    parser.add_argument(
        "--pytensor-python",
        default=".venv-pytensor/bin/python",
        help="an interpreter that has PyTensor; default: the one that `make benchmark` sets up",
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as caches:
        launch = Launcher(args.pytensor_python, caches)
        device_name = launch("tinygrad_device_name") if args.backend == "opencl" else None
        target = Target(args.backend, device_name)
        describe_machine(target)
        for workload in args.workload:
            compare(launch, workload, target, args.rounds, args.steps)
