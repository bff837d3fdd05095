"""Random well-typed graphs give the same results on every backend."""

import pytest

from tests import random_graphs


@pytest.mark.sample(seed=range(10))
@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_agrees_with_numpy_on_the_cpu(seed):
    random_graphs.check(seed, "llvm")


@pytest.mark.sample(seed=[0])
@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_agrees_with_numpy_on_opencl(opencl, seed):
    random_graphs.check(seed, opencl)
