"""The cost of building and typing a graph, per node, as the graph grows.

    python -m benchmarks.inference [sizes ...]

Each graph is built on annotated inputs, and on bare ones, where every broadcast stays a constraint.
It prints microseconds of CPU time per node, then the last of them over the first. Inference is
linear if that ratio stays near 1. The garbage collector runs, as it does in a user's program.
"""

from __future__ import annotations

import functools
import gc
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import gorg
from gorg.graph.walk import ancestors
from gorg.support import behalf

# Each function applies about `count` ops to `x`, and makes any other inputs with `new(type)`.
New = Callable[[str], gorg.Node]
Graph = Callable[[gorg.Node, New, int], Any]


def chain(x: gorg.Node, new: New, count: int) -> gorg.Node:
    for _ in range(count // 3):
        x = gorg.tanh(x * 0.5)
    return x


def recurrent(x: gorg.Node, new: New, count: int) -> gorg.Node:
    w, b = new("f32[8, 8]"), new("f32[8]")
    for _ in range(count // 3):
        x = gorg.tanh(x @ w + b)
    return x


def layers(x: gorg.Node, new: New, count: int) -> gorg.Node:
    for _ in range(count // 5):
        x = gorg.tanh(x @ new("f32[8, 8]") + new("f32[8]"))
    return x


def total(x: gorg.Node, new: New, count: int) -> gorg.Node:
    for _ in range(count // 2):
        x = x + new("f32[n, 8]")
    return x


def slices(x: gorg.Node, new: New, count: int) -> gorg.Node:
    for _ in range(count // 5):
        x = x[..., 1:, :] - x[..., :-1, :]
    return x


def shuffles(x: gorg.Node, new: New, count: int) -> gorg.Node:
    for _ in range(count // 5):
        x = gorg.concat([x[..., ::2, :], x[..., 1::2, :]], axis=-2)
    return x


def gradient(x: gorg.Node, new: New, count: int) -> gorg.Node:
    return gorg.gradients(recurrent(x, new, count // 5).sum(), x)


GRAPHS: list[Graph] = [chain, recurrent, layers, total, slices, shuffles, gradient]


def microseconds(graph: Graph, annotated: bool, count: int) -> float:
    """Per node, to build the graph and generalise its type, as `gorg.infer` does."""
    results = []

    def new(type: str) -> gorg.Node:
        return gorg.input("w", type if annotated else None)

    def function(x: gorg.Node) -> gorg.Node:
        results.append(graph(x, new, count))
        return results[-1]

    gc.collect()
    start = time.process_time()
    # Called as it is, with no hook: its loop is written out, and its result is kept.
    gorg.infer(functools.partial(behalf.call, function), "f32[n, 8]" if annotated else None)
    return 1e6 * (time.process_time() - start) / len(ancestors(results))


def main(counts: Sequence[int]) -> None:
    print(f"{'graph':22}{''.join(f'{count:>10,}' for count in counts)}{'ratio':>8}")
    for graph in GRAPHS:
        for annotated in (True, False):
            microseconds(graph, annotated, 20)  # Schemes are parsed at their first use.
            found = [microseconds(graph, annotated, count) for count in counts]
            name = f"{graph.__name__}, {'annotated' if annotated else 'bare'}"
            columns = "".join(f"{value:10.0f}" for value in found)
            print(f"{name:22}{columns}{found[-1] / found[0]:8.2f}", flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [1_000, 10_000, 100_000])
