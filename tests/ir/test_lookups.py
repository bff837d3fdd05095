import numpy as np
import pytest

import gorg
from tests.random_graphs.guards import guarded

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "c8", "i1", "?"])
@pytest.mark.parametrize("entries", [2, 3, 7])
def test_a_short_axis_is_looked_up_by_each_position(dtype, entries):
    table = RNG.integers(-9, 9, (entries, 5)).astype(dtype)
    picks = RNG.integers(-entries, entries, 1003)

    def f(table, picks):
        return table[picks, 1], table.T[:, picks], table[picks, picks % 5]

    with guarded():
        found = gorg.jit(f)(table, picks)
    for actual, expected in zip(found, f(table, picks), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_small_table_needs_no_gather_and_still_checks_its_indices():
    f = gorg.jit(lambda table, picks: table[picks])
    table, picks = np.arange(2.0), np.ones(1000, np.uint8)
    assert not any("gather" in x.source for x in f.executable(table, picks).kernels)
    picks[777] = 2
    with pytest.raises(IndexError):
        f(table, picks)
