"""Reductions down the columns of a wide matrix, whose totals are kept in memory."""

import numpy as np
import pytest

import gorg
from gorg.backends.llvm.schedules import columns
from tests.random_graphs.checking import cpus
from tests.random_graphs.guards import guarded

# Only the last is large. It has a ragged band and vector, and more columns than one span holds.
SHAPES = [(0, 5), (3, 0), (1, 1), (19, 131), (41, 60_001)]


@pytest.fixture(autouse=True)
def bands_for_small_matrices(monkeypatch, tmp_path):
    monkeypatch.setattr(columns, "_NEARBY_BYTES", 2**20)
    monkeypatch.setattr(columns, "_WIDE_TILE_BYTES", 2**20)
    monkeypatch.setenv("GORG_CACHE_DIR", str(tmp_path))


def reductions(x, w, xp):
    return x @ w, w.sum(0), xp.sum(w * w, 0) + w.sum(0), (w > 3).any(0), xp.sum(w[::-1, 1:], 0)


@pytest.mark.sample(dtype=["f32", "bf16", "c64"], cpu=cpus()[:1])
@pytest.mark.parametrize("dtype", ["f32", "f64", "i32", "u8", "f16", "bf16", "c64"])
@pytest.mark.parametrize("cpu", cpus())
def test_each_size_gives_numpys_result_within_its_buffers(monkeypatch, cpu, dtype):
    monkeypatch.setenv("GORG_CPU", cpu)
    x, w = gorg.input("x", f"{dtype}[k]"), gorg.input("w", f"{dtype}[k, n + 1]")
    with guarded():
        executable = gorg.compile([x, w], reductions(x, w, gorg))
    rng = np.random.default_rng(0)
    for rows, width in SHAPES:
        # All sums of these are exact, even in bf16.
        given = [rng.integers(0, 3, shape) for shape in (rows, (rows, width + 1))]
        found = executable(*(value.astype(x.dtype) for value in given))
        for result, expected in zip(found, reductions(*given, np), strict=True):
            np.testing.assert_array_equal(result.astype(complex), expected)


def test_the_order_of_a_sum_is_that_of_its_rows():
    w = np.random.default_rng(0).normal(size=(3, 50, 2000))
    np.testing.assert_array_equal(gorg.jit(lambda w: w.sum(1))(w), w.cumsum(1)[:, -1])


def test_a_discarded_infinity_adds_nothing_to_a_gradient():
    rows = np.ones((40, 9000))
    rows[7] = np.inf
    slope = gorg.grad(lambda w, rows: np.where(np.arange(40) == 7, 0, rows @ w).sum())
    np.testing.assert_array_equal(gorg.jit(slope)(np.ones(9000), rows), np.full(9000, 39.0))
