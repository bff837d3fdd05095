"""Starting workers, and timing them in turn.

Each has a process to itself, so no library's threads or allocator disturb another's. They take
turns, so a change in the machine's load falls on all alike.
"""

import argparse
import compileall
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks import worker
from benchmarks.step import Target

CPU = Target()


class Worker:
    """The other end of a `worker.Session`."""

    def __init__(self, name: str, process: subprocess.Popen[str]) -> None:
        self.name, self.process = name, process

    def send(self, request: str, *arguments: Any) -> None:
        print(json.dumps([request, arguments]), file=self.process.stdin, flush=True)

    def receive(self) -> Any:
        if not (line := self.process.stdout.readline()):
            sys.exit(f"error: {self.name} ended with status {self.process.wait()}")
        return json.loads(line)

    def ask(self, request: str, *arguments: Any) -> Any:
        self.send(request, *arguments)
        return self.receive()


class Workers(ExitStack):
    """Leaving it ends its workers and removes its folders."""

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def launch(
        self,
        workload: str,
        library: str = "gorg",
        target: Target = CPU,
        *,
        python: str = sys.executable,
        cache: Path | None = None,
        **settings: str,
    ) -> Worker:
        """gorg, PoCL and tinygrad keep their code in `cache`, which by default starts empty."""
        settings |= dict.fromkeys(("GORG_CACHE_DIR", "XDG_CACHE_HOME"), str(cache or self.folder()))
        # These override OpenBLAS's choice of kernels, which could slow a peer unfairly.
        overrides = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        inherited = {name: value for name, value in os.environ.items() if name not in overrides}
        process = subprocess.Popen(
            [python, "-m", worker.__name__, json.dumps([workload, library, target])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=inherited | settings,
            text=True,
        )
        return Worker(f"{library} on {workload}", self.enter_context(process))


def alternate(workers: Mapping[str, Worker], rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each worker's seconds for a step, in each round."""
    times, order = {name: list[float]() for name in workers}, list(workers)
    for _ in range(rounds):
        for name in order:
            times[name].append(workers[name].ask("step_time", seconds))
        order.append(order.pop(0))
    return times


def first_result(workload: str, library: str, target: Target, cache: Path) -> float:
    """The seconds that a new process takes to its first result."""
    with Workers() as workers:
        return workers.launch(workload, library, target, cache=cache).ask("start")


def write_bytecode() -> None:
    """As pip did for the peers. In a clone, gorg's sources might be compiled at every import."""
    compileall.compile_dir(Path(importlib.util.find_spec("gorg").origin).parent, quiet=2)


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    def count(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    def duration(text: str) -> float:
        if not 0 < float(text) < float("inf"):
            raise ValueError(text)
        return float(text)

    parser.add_argument("--rounds", type=count, default=7, help="default: %(default)s")
    parser.add_argument(
        "--seconds", type=duration, default=0.5, help="of one turn in a round; default: %(default)s"
    )
