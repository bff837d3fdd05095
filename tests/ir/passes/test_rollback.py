"""A slice of a variable that is updated and read before the call can fail."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gorg
from tests.ir.programs import program_of, temporaries


def step_of(caches, position, how):
    """Inputs, outputs and updates. Each cache gets what the one before it adds up to."""
    row, table = gorg.input("row", "f64[2, 100]"), gorg.input("table", "f64[n]")
    total, updates = row, {position: position + 1}
    for cache in caches:
        updates[cache] = getattr(cache.at[gorg.stack([position, 0])], how)(total)
        total = total + updates[cache].sum(0)
    return [row, table], [table[total.max().astype(gorg.int64)]], updates


def state():
    return [gorg.variable(np.zeros((50, 100))) for _ in range(2)], gorg.variable(0)


def test_no_copy_of_it_is_made():
    program = program_of(*step_of(*state(), "set"))
    assert (50, 100) not in {buffer.shape for buffer in temporaries(program)}


@pytest.mark.opencl_sample
@pytest.mark.parametrize("how", ["set", "add"])
def test_a_call_that_fails_leaves_it_as_it_was(how, compiled_backend):
    found = []
    for backend in (compiled_backend, "numpy"):
        caches, position = state()
        inputs, outputs, updates = step_of(caches, position, how)
        step = gorg.compile(inputs, outputs, updates=updates, backend=backend)
        row, table = np.arange(200.0).reshape(2, 100) % 3, np.arange(9999.0)
        results = [step(row, table), step(row + 1, table)]
        before = [cache.value for cache in caches]
        with pytest.raises(gorg.BoundsError):
            step(row + 5, table[:1])
        assert_array_equal([cache.value for cache in caches], before)
        found.append([[*results, step(row, table)], [cache.value for cache in caches]])
    for ours, theirs in zip(*found, strict=True):
        assert_array_equal(ours, theirs)
