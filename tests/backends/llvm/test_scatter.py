"""Scatters in blocks and on threads, which must give the bits of updating in order."""

import numpy as np
import pytest

import gorg
from gorg.ops.indexing.masks import Nonzero
from tests.random_graphs.checking import cpus
from tests.random_graphs.guards import guarded

# The rows of the target and the number of updates. The last is enough for threads.
COUNTS = [(5, 0), (1, 3), (7, 1025), (37, 40_003)]


def compiled(monkeypatch, cpu, function, *types):
    monkeypatch.setenv("GORG_CPU", cpu)
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    with guarded():
        return gorg.compile(inputs, function(*inputs))


def in_order(x, key, values, method="add"):
    x = x.copy()
    if method == "add":
        np.add.at(x, key, values)
    else:
        x[key] = values
    return x


@pytest.mark.sample(dtype=["f32", "i64"], row=[(), (3,), (32,)], cpu=cpus()[:1])
@pytest.mark.parametrize("dtype", ["f32", "f64", "i64", "u8", "c64"])
@pytest.mark.parametrize("row", [(), (3,), (32,), (37,), (2, 17)], ids=str)
@pytest.mark.parametrize("cpu", cpus())
def test_updates_are_made_in_order(monkeypatch, cpu, row, dtype):
    def both(x, indices, values):
        return [x.at[indices].add(values), x.at[indices].set(values)]

    rest = "".join(f", {size}" for size in row)
    f = compiled(monkeypatch, cpu, both, f"{dtype}[n{rest}]", "i32[k]", f"{dtype}[k{rest}]")
    rng = np.random.default_rng(0)
    kind = gorg.input("x", f"{dtype}[]").dtype
    for rows, count in COUNTS:
        x, values = (rng.uniform(0, 99, (size, *row)).astype(kind) for size in (rows, count))
        indices = rng.integers(-rows, rows, count, np.int32)
        for found, method in zip(f(x, indices, values), ["add", "set"], strict=True):
            np.testing.assert_array_equal(found, in_order(x, indices, values, method))


@pytest.mark.parametrize("shape", [(70_001,), (300, 301), (30_001, 3)])
@pytest.mark.parametrize("bins", [1, 100, 50_000])
def test_counts_are_added_to_what_was_there(bins, shape):
    counts = np.arange(bins)
    indices = np.random.default_rng(0).integers(0, bins, shape)
    np.testing.assert_array_equal(
        gorg.jit(in_order)(counts, indices, 1), in_order(counts, indices, 1)
    )


def test_each_row_of_a_batch_has_its_own_destinations():
    rng = np.random.default_rng(0)
    x, values = rng.normal(size=(70, 9)), rng.normal(size=(70, 600))
    indices = rng.integers(0, 9, values.shape)
    found = gorg.jit(gorg.vmap(lambda x, i, v: x.at[i].add(v)))(x, indices, values)
    np.testing.assert_array_equal(found, in_order(x, (np.arange(70)[:, None], indices), values))


@pytest.mark.parametrize("width", [1, 40])
def test_a_bad_index_in_a_gradient_raises_and_writes_nowhere(monkeypatch, width):
    def slope(x, indices, weights):
        return gorg.gradients((x[indices] * weights).sum(), x)

    f = compiled(monkeypatch, cpus()[0], slope, f"f64[n, {width}]", "i64[k]", f"f64[k, {width}]")
    rng = np.random.default_rng(0)
    x, weights = np.zeros((50, width)), rng.normal(size=(20_000, width))
    indices = rng.integers(-50, 50, len(weights))
    np.testing.assert_array_equal(f(x, indices, weights), in_order(x, indices, weights))
    indices[[5, 700, -1]] = 50, -(2**63), 2**40
    with pytest.raises(gorg.BoundsError, match=f"index {2**40} is out of bounds"):
        f(x, indices, weights)


def test_updates_that_a_guard_refuses_are_left_out():
    mask = np.random.default_rng(0).random(3000) < 0.3
    x = gorg.input("x", "bool[n]")
    f = gorg.compile([x], Nonzero()(x, gorg.zeros(700)))
    np.testing.assert_array_equal(f(mask), np.flatnonzero(mask)[:700])


def test_a_target_whose_length_comes_from_data():
    x = np.random.default_rng(0).uniform(size=100_000)
    counts = gorg.jit(lambda x, bins: np.histogram(x, bins)[0])
    for bins in 7, 300:
        np.testing.assert_array_equal(counts(x, bins), np.histogram(x, bins)[0])
