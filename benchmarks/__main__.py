"""Time gorg beside other libraries, after checking that they compute the same thing."""

import argparse
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import agreement, chart, workloads
from benchmarks.processes import (
    Worker,
    Workers,
    add_timing_options,
    alternate,
    first_result,
    write_bytecode,
)
from benchmarks.results import Results, Row, describe_machine, duration
from benchmarks.step import Target

PEERS = {"llvm": ["jax", "torch", "torch.compile", "pytensor", "numpy"], "opencl": ["tinygrad"]}

KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
"""For the peers only. By default glibc returns large blocks to the system when they are freed, and
faulting them in again can double the time of a step. Those who tune a peer prevent that."""


def compare(workload: str, target: Target, args: argparse.Namespace, results: Results) -> None:
    module = workloads.load(workload)
    print(module.__doc__.splitlines()[0], flush=True)
    peers = [peer for peer in args.peers if peer in module.LIBRARIES]
    allocator = {} if args.default_allocator else KEEP_MEMORY
    with Workers() as workers:
        cache, records, running, firsts = workers.folder(), workers.folder(), {}, {}
        # The first process may have to read its library from the disk, so each has two.
        folders = workers.folder(), cache
        firsts["gorg cold"] = min(first_result(workload, "gorg", target, x) for x in folders)
        for library in ["gorg", *peers]:
            python = args.pytensor_python if library == "pytensor" else sys.executable
            options = {"cache": cache} if library == "gorg" else allocator
            worker = workers.launch(workload, library, target, python=python, **options)
            running[library], seconds = worker, worker.ask("start")
            # The other peers keep compiled code in caches of their own, which may be full.
            if library in ("gorg", "jax"):
                again = first_result(workload, library, target, cache)
                firsts["gorg warm" if library == "gorg" else library] = min(seconds, again)
            results.versions[library.partition(".")[0]] = worker.ask("version")
            check(worker, records, library)
        rounds = alternate(running, args.rounds, args.seconds)

    for library, times in rounds.items():
        median, least, most = (duration(f(times)) for f in (statistics.median, min, max))
        print(f"  {library:<14}{median:>9}   rounds from {least} to {most}", flush=True)
    results.rows.append(Row(workload, module.TITLE, rounds, firsts))


def check(worker: Worker, records: Path, library: str) -> None:
    """Stop the run unless the worker agrees with gorg, whose record is made first."""
    path = records / f"{library}.npz"
    worker.ask("record", str(path))
    with np.load(records / "gorg.npz") as ours, np.load(path) as theirs:
        if found := agreement.differences(ours, theirs):
            sys.exit("\n  ".join([f"error: {worker.name} disagrees with gorg", *found]))


def tinygrad_device_name() -> str:
    """tinygrad sees only the first OpenCL platform, so it picks the device and gorg follows."""
    code = "import tinygrad; print(tinygrad.Device['CL'].device_name)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if run.returncode:
        reason = run.stderr.strip().rpartition("\n")[2]
        sys.exit(f"error: tinygrad finds no OpenCL device: {reason}")
    return run.stdout.strip()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workload", nargs="+", choices=workloads.NAMES, help="default: all")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=[peer for peers in PEERS.values() for peer in peers],
        help="with no names, gorg runs alone; default: all of the backend's",
    )
    parser.add_argument("--backend", choices=PEERS, default="llvm")
    add_timing_options(parser)
    parser.add_argument(
        "--default-allocator",
        action="store_true",
        help="do not tune glibc's allocator for the peers; it never is for gorg",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default="build/benchmarks",
        metavar="FOLDER",
        help="for results.json and chart.svg; default: %(default)s",
    )
    parser.add_argument(
        "--pytensor-python",
        default=".venv-pytensor/bin/python",
        help="an interpreter that has PyTensor; default: the one that `make benchmark` sets up",
    )
    args = parser.parse_args()

    args.workload = args.workload or workloads.NAMES
    args.peers = PEERS[args.backend] if args.peers is None else [*dict.fromkeys(args.peers)]
    if strays := [peer for peer in args.peers if peer not in PEERS[args.backend]]:
        parser.error(f"{strays[0]} is not a peer of the {args.backend} backend")
    needed = (x for name in args.workload for x in workloads.load(name).LIBRARIES)
    if "pytensor" in args.peers and "pytensor" in needed and not shutil.which(args.pytensor_python):
        parser.error(f"there is no {args.pytensor_python}; pass --pytensor-python or --peers")
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output: {error}")
    return args


def main() -> None:
    args = parse_arguments()
    write_bytecode()
    target = Target(args.backend, tinygrad_device_name() if "tinygrad" in args.peers else None)
    device = f"; OpenCL on {target.device_name}" if target.device_name else ""
    results = Results(describe_machine() + device, {}, [])
    for workload in args.workload:
        compare(workload, target, args, results)
        results.save(args.output / "results.json")
    print(f"\n{results}\nresults: {args.output / 'results.json'}")
    if results.compared:
        chart.draw(results, args.output / "chart.svg")
        print(f"chart: {args.output / 'chart.svg'}")


if __name__ == "__main__":
    main()
