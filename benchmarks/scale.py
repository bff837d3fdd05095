"""The time and memory that compiling takes, as a graph grows and as a process compiles many.

Each measure has a process of its own, with the disk cache off. It needs Linux.
"""

import argparse
import gc
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import gorg
from benchmarks import inference
from benchmarks.worker import resident_bytes
from gorg.graph.walk import ancestors

GRAPHS = {x.__name__: x for x in (inference.chain, inference.layers, inference.gradient)}


def _run(graph: inference.Graph, count: int, seed: int = 0) -> int:
    """Builds, compiles and calls it, and gives its number of nodes."""
    rng, x = np.random.default_rng(seed), gorg.input("x", "f32[n, 8]")

    def new(type: str) -> gorg.Node:
        return gorg.variable(rng.standard_normal(gorg.input("w", type).shape, np.float32))

    result = graph(x + seed, new, count)
    gorg.compile([x], result)(np.ones((3, 8), np.float32))
    return len(ancestors([result]))


def large(name: str, count: int) -> str:
    _run(GRAPHS[name], 20)  # This loads LLVM.
    before, start = resident_bytes("VmRSS"), time.process_time()
    nodes = _run(GRAPHS[name], count)
    seconds, size = time.process_time() - start, resident_bytes("VmHWM") - before
    each = f"{1e3 * seconds / nodes:.2f} ms and {size / nodes / 1024:.1f} KiB for each"
    return f"{name}: {nodes:,} nodes in {seconds:.1f} s, {each}"


def many(count: int) -> str:
    """No two graphs are the same, and none is kept."""
    found = []
    for done in range(1, count + 1):
        _run(inference.gradient, 20, done)
        if done % max(count // 5, 1) == 0:
            gc.collect()
            found.append(f"{resident_bytes('VmRSS') / 2**20:.1f} MiB after {done:,}")
    return f"compiles in one process: {', '.join(found)}"


def _apart(function: Callable[..., str], *arguments: Any) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        print(child.submit(function, *arguments).result(), flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--graph", nargs="*", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--nodes", nargs="+", type=int, default=[10_000, 100_000])
    parser.add_argument("--compiles", type=int, default=1000)
    args = parser.parse_args(argv)
    os.environ["GORG_CACHE_DIR"] = os.devnull
    for name in args.graph:
        for count in args.nodes:
            _apart(large, name, count)
    if args.compiles:
        _apart(many, args.compiles)


if __name__ == "__main__":
    main()
