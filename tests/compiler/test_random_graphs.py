"""Random well-typed graphs give the same results on every backend."""

import pytest

from tests import random_graphs


@pytest.mark.parametrize("seed", range(25))
def test_a_random_graph_agrees_with_numpy(compiled_backend, seed):
    random_graphs.check(seed, compiled_backend)
