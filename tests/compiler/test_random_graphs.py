"""Random well-typed graphs give the same results on every backend."""

import attrs
import pytest

import gorg
from tests import random_graphs
from tests.random_graphs import loops
from tests.random_graphs.loops.statements import Assign, For, Update


@pytest.mark.sample(seed=range(10))
@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_agrees_with_numpy_on_the_cpu(seed):
    random_graphs.check(seed, "llvm")


@pytest.mark.sample(seed=[0])
@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_agrees_with_numpy_on_opencl(opencl, seed):
    random_graphs.check(seed, opencl)


@pytest.mark.sample(seed=range(6))
@pytest.mark.parametrize("seed", range(60))
def test_a_random_loop_nest_does_what_python_does_on_the_cpu(seed):
    assert loops.check(loops.Case.drawn(seed), "llvm")


@pytest.mark.sample(seed=[6])
@pytest.mark.parametrize("seed", range(8))
def test_a_random_loop_nest_does_what_python_does_on_opencl(opencl, seed):
    assert loops.check(loops.Case.drawn(seed), opencl)


@pytest.mark.sample(seed=range(1, 5))
@pytest.mark.parametrize("seed", range(1, 5))
def test_a_random_loop_nest_copies_no_array(seed):
    assert loops.copies.whole_kernels(loops.copies.drawn(seed)) == []


def test_a_copy_in_a_loop_is_found_and_shrunk():
    body = (
        Update("x", "i", "set", "xp.sin(x[i - 1]) + s"),
        Assign(("y",), ("0.5 * y + x[i]",)),
        Assign(("t",), ("t + y[i]",)),
    )
    case = attrs.evolve(loops.copies.drawn(0), block=(For("i", "0", "n", body),), results=("y",))

    def has_copy(case):
        try:
            return bool(loops.copies.whole_kernels(case))
        except (NameError, gorg.TypeCheckError):  # Not every simpler program is a valid one.
            return False

    least = loops.shrunk(case, has_copy)
    assert least.transform == "function"
    assert least.block == (For("i", "0", "n", (Assign(("y",), ("(0.5 * y)",)),)),)
