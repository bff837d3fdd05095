"""Comparing a backend with "numpy" on a random graph."""

import os
from unittest import mock

import numpy as np

import gorg
from gorg.backends.llvm import target
from gorg.types import sizes
from tests.random_graphs.drawing import sizes_of
from tests.random_graphs.graph import RandomGraph
from tests.random_graphs.guards import guarded


def cpus():
    """One for each width of vector that this machine has."""
    host = target.host()
    narrower = [target.named(x) for x in ("x86-64-v2", "x86-64-v3") if host.is_x86]
    return [host.cpu, *(x.cpu for x in narrower if x.vector_bytes < host.vector_bytes)]


def _settings(seed):
    names = cpus()
    return {"GORG_CPU": names[seed // 2 % len(names)], "GORG_NUM_THREADS": str(1 + seed % 2)}


def check(seed, backend, length=None):
    """Assert that the graph's results have their inferred types, and are those of "numpy"."""
    graph = RandomGraph(seed, length)
    nodes = [*graph.outputs, *graph.updates.values()]
    is_single = gorg.float32 in graph.dtypes
    tolerance = (1e-4 if is_single else 1e-11) * graph.magnitude
    for feed in graph.feeds:
        for one, other in gorg.evaluate(graph.twins, feed):
            np.testing.assert_allclose(one, other, 0, tolerance, err_msg=f"seed {seed}, twins")

    def compiled(name):
        return gorg.compile(graph.inputs, graph.outputs, updates=graph.updates, backend=name)

    def run(executable, feed):
        for variable, value in graph.variables.items():
            variable.value = value
        return [*executable(*feed.values()), *(variable.value for variable in graph.updates)]

    is_cached = seed % 5 < 2
    with mock.patch.dict(os.environ, _settings(seed)), guarded(share_slots=is_cached):
        if is_cached and backend == "llvm":
            compiled(backend)  # So that the one that runs comes from the disk.
        executables = [compiled(backend), compiled("numpy")]

    for binding, feed in zip(graph.bindings, graph.feeds, strict=True):
        results = zip(nodes, *(run(executable, feed) for executable in executables), strict=True)
        for position, (node, actual, expected) in enumerate(results):
            where = f"seed {seed}, result {position}, {node}, sizes {list(binding.values())}"
            shape = tuple(sizes.evaluate(size, binding) for size in sizes_of(node))
            assert (actual.dtype, actual.shape) == (node.dtype, shape), where
            if node in graph.exact:
                np.testing.assert_array_equal(actual, expected, err_msg=where)
            else:
                np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=where)
