"""Time short programs from many fields, beside the best of JAX, NumPy and PyTorch."""

import argparse
import importlib.metadata
import os
import statistics
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.agreement import require_agreement
from benchmarks.processes import add_timing_options
from benchmarks.results import NAMES, Results, Row, describe_machine
from benchmarks.timing import median_time
from benchmarks.wide import GROUPS, WORKLOADS
from benchmarks.wide.libraries import PEERS, Call, in_gorg, jitted
from benchmarks.wide.workload import Array, Workload, normal, workload


@workload(normal(64, 64))
def warm_up(xp: Any, x: Array) -> Array:
    """It loads what a library loads only when it is used, which is no part of a first result."""
    return (x @ x).sum(axis=0) * 2


def checked_calls(
    workload: Workload, peers: Sequence[str]
) -> tuple[dict[str, Call], dict[str, float]]:
    """Each library's call, and the seconds to its first result. It raises unless they agree."""
    operands = workload.operands()
    calls = {"gorg": in_gorg(workload, operands)}
    calls |= {name: call for name in peers if (call := PEERS[name](workload, operands))}
    results, seconds = {}, {}
    for name, call in calls.items():
        start = time.perf_counter()
        results[name] = call()
        seconds[name] = time.perf_counter() - start
    ours = results.pop("gorg")
    for name, theirs in results.items():
        try:
            require_agreement(ours, theirs, workload.slack)
        except AssertionError as error:
            error.add_note(f"gorg and {NAMES[name]} disagree on {workload.name}")
            raise
    return calls, seconds


def measure(workload: Workload, options: argparse.Namespace) -> Row:
    calls, seconds = checked_calls(workload, options.peers)
    rounds = {name: list[float]() for name in calls}
    for _ in range(options.rounds):
        for name, call in calls.items():
            rounds[name].append(median_time(call, options.seconds))
    first_result = {"gorg cold": seconds["gorg"]}
    if "jax" in seconds:
        first_result["jax"] = seconds["jax"]
    return Row(workload.name, workload.name, rounds, first_result)


def line(title: str, cells: Iterable[str]) -> str:
    return title.ljust(max(map(len, WORKLOADS))) + "".join(cell.rjust(10) for cell in cells)


def line_of(row: Row) -> str:
    times = [f"{row.seconds(x) * 1e3:.3f}" if x in row.rounds else "-" for x in ("gorg", *PEERS)]
    firsts = [row.first_result.get(x) for x in ("gorg cold", "jax")]
    starts = ["-" if seconds is None else f"{seconds * 1e3:.0f}" for seconds in firsts]
    return line(row.title, [*times, *starts, f"{row.ratio:.2f}x" if row.best_peer else "-"])


def print_kernels(workload: Workload, options: argparse.Namespace) -> None:
    operands = workload.operands()
    executable = jitted(workload).executable(*operands)
    if options.explain:
        print(executable.explain(), end="\n\n")
    if options.profile:
        print(executable.profile(*operands), end="\n\n")


def print_summary(title: str, rows: Sequence[Row]) -> None:
    if rows:
        mean = statistics.geometric_mean(row.ratio for row in rows)
        worst = min(rows, key=lambda row: row.ratio)
        print(f"{title}: geometric mean {mean:.2f}x, at worst {worst.ratio:.2f}x ({worst.title})")


def parse(argv: list[str] | None) -> argparse.Namespace:
    listing = "; ".join(f"{k}: {', '.join(x.name for x in group)}" for k, group in GROUPS.items())
    parser = argparse.ArgumentParser("python -m benchmarks.wide", None, __doc__, listing)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of a workload or a group")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--explain", action="store_true", help="print what each kernel fuses")
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the times of every round")
    add_timing_options(parser)
    parser.set_defaults(rounds=3, seconds=0.1)
    options = parser.parse_args(argv)
    if unknown := [x for x in options.names if x not in GROUPS and x not in WORKLOADS]:
        parser.error(f"no workload or group is named {', '.join(unknown)}; --help lists them")
    return options


def main(argv: list[str] | None = None) -> None:
    options = parse(argv)
    chosen = [x for name in options.names or GROUPS for x in GROUPS.get(name) or [WORKLOADS[name]]]
    heads = ["gorg", *(NAMES[x] for x in PEERS), "gorg 1st", "JAX 1st", "ratio"]
    print(line("Times in ms", heads))
    rows = []
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, GORG_CACHE_DIR=empty):
        checked_calls(warm_up, options.peers)
        for each in dict.fromkeys(chosen):
            rows.append(measure(each, options))
            print(line_of(rows[-1]), flush=True)
            if options.explain or options.profile:
                print_kernels(each, options)
    versions = {name: importlib.metadata.version(name) for name in options.peers}
    results = Results(describe_machine(), versions, rows)
    for name, group in GROUPS.items():
        print_summary(name, [x for x in results.compared if WORKLOADS[x.workload] in group])
    print_summary("all", results.compared)
    print(results.machine)
    if options.json:
        results.save(options.json)


if __name__ == "__main__":
    main()
