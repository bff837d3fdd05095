"""Comparing a backend with "numpy" on a random graph."""

import contextlib
import os
from unittest import mock

import attrs
import numpy as np

import gorg
from gorg.backends.llvm import target
from gorg.backends.llvm.backend import LlvmBackend
from gorg.types import dtypes, sizes
from tests.random_graphs.choices import chosen_at_random
from tests.random_graphs.drawing import sizes_of, wide
from tests.random_graphs.graph import RandomGraph
from tests.random_graphs.guards import guarded

# As a share of the greatest magnitude. A 16-bit result may be off by a few roundings.
_TOLERANCES = {dtypes.F32: 1e-4, dtypes.C64: 1e-4, dtypes.F16: 4 * 2**-10, dtypes.BF16: 4 * 2**-7}


def cpus():
    """One for each width of vector that this machine has."""
    host = target.host()
    narrower = [target.named(x) for x in ("x86-64-v2", "x86-64-v3") if host.is_x86]
    return [host.cpu, *(x.cpu for x in narrower if x.vector_bytes < host.vector_bytes)]


def settings(seed):
    names = cpus()
    return {"GORG_CPU": names[seed // 2 % len(names)], "GORG_NUM_THREADS": str(1 + seed % 2)}


def with_cached_side(side):
    """With a small one, even small matrices are cut into strips."""
    usual = LlvmBackend.tuning.fget
    tuning = property(lambda backend: attrs.evolve(usual(backend), cached_side=side))
    return mock.patch.object(LlvmBackend, "tuning", tuning)


def check(seed, backend, length=None):
    """Assert that the graph's results have their inferred types, and are those of "numpy"."""
    graph = RandomGraph(seed, length)
    nodes = [*graph.outputs, *graph.updates.values()]
    tolerance = max(_TOLERANCES.get(x, 1e-11) for x in graph.dtypes) * graph.magnitude
    for feed in graph.feeds:
        for one, other in gorg.evaluate(graph.twins, feed):
            where = f"seed {seed}, twins"
            np.testing.assert_allclose(wide(one), wide(other), 0, tolerance, err_msg=where)

    def compiled(name):
        return gorg.compile(graph.inputs, graph.outputs, updates=graph.updates, backend=name)

    def run(executable, feed):
        for variable, value in graph.variables.items():
            variable.value = value
        return [*executable(*feed.values()), *(variable.value for variable in graph.updates)]

    is_cached = seed % 5 < 2
    choices = contextlib.nullcontext() if is_cached or seed % 5 == 2 else chosen_at_random(seed)
    strips = (
        with_cached_side(4 if seed // 7 % 2 else 12) if seed // 7 % 3 else contextlib.nullcontext()
    )
    with (
        mock.patch.dict(os.environ, settings(seed)),
        guarded(share_slots=is_cached),
        choices,
        strips,
    ):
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
                np.testing.assert_array_equal(wide(actual), wide(expected), err_msg=where)
            else:
                np.testing.assert_allclose(
                    wide(actual), wide(expected), 0, tolerance, err_msg=where
                )
