"""Measure what one table of speeds leaves out: sizes, starting, threads, memory, an older CPU.

It needs Linux, and runs on two cores. The `memory` measure needs PyTorch.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.processes import (
    CPU,
    Worker,
    Workers,
    add_timing_options,
    alternate,
    first_result,
    write_bytecode,
)
from benchmarks.results import describe_machine, duration, markdown
from benchmarks.step import Target

LARGE = ["cnn", "transformer", "black_scholes", "norm_softmax", "matmul", "pairwise"]
CALLS = 10_000


class Finding(NamedTuple):
    measure: str
    workload: str
    value: str
    detail: str = ""


class Plan(NamedTuple):
    rounds: int
    seconds: float
    workloads: list[str]

    def among(self, names: list[str]) -> list[str]:
        return [name for name in names if name in self.workloads]

    def race(self, first: Worker, second: Worker) -> tuple[float, float]:
        """Each one's seconds for a step."""
        first.ask("start")
        second.ask("start")
        times = alternate({"first": first, "second": second}, self.rounds, self.seconds)
        return statistics.median(times["first"]), statistics.median(times["second"])


def ratio(measure: str, workload: str, above: float, below: float) -> Finding:
    detail = f"{duration(above)} / {duration(below)}"
    return Finding(measure, workload, f"{above / below:.2f}x", detail)


def symbolic(plan: Plan) -> Iterator[Finding]:
    for name in plan.among(workloads.TRAINING):
        with Workers() as workers:
            fixed = workers.launch(name, target=Target(fixed_batch=True))
            times = plan.race(workers.launch(name), fixed)
        yield ratio("Time with a symbolic batch, over a fixed one", name, *times)


def guards(plan: Plan) -> Iterator[Finding]:
    for name in plan.among(["regression"]):
        with Workers() as workers:
            jitted = workers.launch(name, target=Target(is_jitted=True))
            times = plan.race(jitted, workers.launch(name))
        yield ratio("Time under `jit`, with its guards, over a compiled graph's", name, *times)


def odd(plan: Plan) -> Iterator[Finding]:
    for name in plan.among(["mlp"]):
        with Workers() as workers:
            pair = (workers.launch(name, target=Target(batch_size=size)) for size in (127, 128))
            short, full = plan.race(*pair)
        yield ratio("Time for a sample in a batch of 127, over 128", name, short / 127, full / 128)


def cache(plan: Plan) -> Iterator[Finding]:
    for name in plan.workloads:
        with Workers() as workers:
            folder = workers.folder()
            cold, warm = (first_result(name, "gorg", CPU, folder) for _ in range(2))
        yield ratio("First result from a warm cache, over an empty one", name, warm, cold)


def imports(plan: Plan) -> Iterator[Finding]:
    code = (
        "import numpy, time; t = time.perf_counter(); import gorg; print(time.perf_counter() - t)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code]) for _ in range(plan.rounds)]
    seconds = statistics.median(map(float, runs))
    yield Finding("`import gorg`, after NumPy's", "", duration(seconds))


def threads(plan: Plan) -> Iterator[Finding]:
    for name in plan.among(LARGE):
        with Workers() as workers:
            times = plan.race(*(workers.launch(name, GORG_NUM_THREADS=count) for count in "12"))
        yield ratio("Time with one thread, over two", name, *times)


def sharing(plan: Plan) -> Iterator[Finding]:
    def timed(steps: int, *groups: list[Worker]) -> float:
        """The workers of a group run at once."""
        start = time.perf_counter()
        for group in groups:
            for worker in group:
                worker.send("run", steps)
            for worker in group:
                worker.receive()
        return time.perf_counter() - start

    for name in plan.among(["mlp", *LARGE]):
        with Workers() as workers:
            a, b = workers.launch(name), workers.launch(name)
            steps = max(1, round(plan.seconds / max(plan._replace(rounds=1).race(a, b))))
            rounds = [(timed(steps, [a, b]), timed(steps, [a], [b])) for _ in range(plan.rounds)]
        times = map(statistics.median, zip(*rounds, strict=True))
        yield ratio("Time of two processes at once, over in turn", name, *times)


def idle(plan: Plan) -> Iterator[Finding]:
    for name in plan.among(["mlp"]):
        with Workers() as workers:
            worker = workers.launch(name)
            worker.ask("start")
            worker.ask("step_time", plan.seconds)
            share = worker.ask("idle_share", 1)
        yield Finding("Use of a core in the second after a call", name, f"{share:.2%}")


def memory(plan: Plan) -> Iterator[Finding]:
    def peak(name: str, library: str) -> list[float]:
        with Workers() as workers:
            return [size / 2**20 for size in workers.launch(name, library).ask("peak_memory", 10)]

    # The regression is what loads each library before the measure starts.
    for name in plan.among([name for name in workloads.TRAINING if name != "regression"]):
        (ours, our_total), (theirs, their_total) = peak(name, "gorg"), peak(name, "torch")
        detail = (
            f"{ours:.1f} / {theirs:.1f} MiB, in processes of {our_total:.0f} / {their_total:.0f}"
        )
        measure = "Peak memory to build and train, over PyTorch's"
        yield Finding(measure, name, f"{ours / theirs:.2f}x", detail)


def growth(plan: Plan) -> Iterator[Finding]:
    for name in plan.among(["mlp", "regression"]):
        with Workers() as workers:
            worker = workers.launch(name)
            worker.ask("start")
            worker.ask("run", 100)
            added = worker.ask("memory_growth", CALLS)
        yield Finding(f"Growth of memory over {CALLS:,} calls", name, f"{added // 1024:,} KiB")


def haswell(plan: Plan) -> Iterator[Finding]:
    for name in plan.among(["matmul"]):
        with Workers() as workers:
            openblas = workers.launch(name, "numpy", OPENBLAS_CORETYPE="Haswell")
            times = plan.race(openblas, workers.launch(name, GORG_CPU="haswell"))
        yield ratio("Time of OpenBLAS's Haswell kernel, over `GORG_CPU=haswell`", name, *times)


MEASURES: dict[str, Callable[[Plan], Iterator[Finding]]] = {
    measure.__name__: measure
    for measure in (
        *(symbolic, guards, odd, cache, imports, threads),
        *(sharing, idle, memory, growth, haswell),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.properties", description=__doc__)
    parser.add_argument("--measure", nargs="+", choices=MEASURES, help="default: all")
    parser.add_argument("--workload", nargs="+", choices=workloads.NAMES, help="default: all")
    add_timing_options(parser)
    args = parser.parse_args()
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs Linux and two cores")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    write_bytecode()

    plan, findings = Plan(args.rounds, args.seconds, args.workload or workloads.NAMES), []
    for name in args.measure or MEASURES:
        for finding in MEASURES[name](plan):
            print(*filter(None, finding), sep=": ", flush=True)
            findings.append(finding)
    if not findings:
        parser.error("none of those measures uses any of those workloads")
    print(f"\n{markdown(['Measure', 'Workload', 'Value', 'From'], findings)}")
    print(f"\n{describe_machine()}")


if __name__ == "__main__":
    main()
