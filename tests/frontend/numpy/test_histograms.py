"""Histograms have NumPy's edges to the last bit, and so put each value in NumPy's bin."""

import numpy as np
import pytest

import gorg


def assert_identical(function, *arguments, backend="llvm"):
    actual = gorg.jit(function, backend=backend)(*arguments)
    expected = function(*arguments)
    for ours, theirs in zip(gorg.tree.leaves(actual), gorg.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bins", [1, 7, 1000])
def test_values_at_and_beside_edges(dtype, bins, backend):
    low, high = np.sort(np.random.default_rng(bins).normal(size=2)).tolist()
    edges = np.linspace(dtype(low), dtype(high), bins + 1)
    inner = edges[1:-1]
    x = np.concatenate([edges, np.nextafter(inner, -np.inf), np.nextafter(inner, np.inf)])
    strays = np.append(x, dtype([np.nan, np.inf, -np.inf, 9, -9]))
    assert_identical(lambda x: np.histogram(x, bins), x, backend=backend)
    assert_identical(lambda x: np.histogram(x, bins, (low, high)), strays, backend=backend)
    assert_identical(
        lambda x, *ends: np.histogram(x, bins, ends), strays, low, high, backend=backend
    )
    assert_identical(lambda x, edges: np.histogram(x, edges), strays, edges, backend=backend)


@pytest.mark.parametrize("x", [np.zeros(0), np.full(3, 2.5), np.int8([-128, 127, 0, 5])], ids=str)
def test_awkward_data(x):
    assert_identical(lambda x: np.histogram(x, 4), x)
    assert_identical(lambda x: np.histogram(x[x > 100], 4, weights=x[x > 100]), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.histogram(x / 0),
        lambda x: np.histogram(x, 3, (x[1], x[0])),
        lambda x: np.histogram(x, x[::-1]),
        lambda x: np.histogram(x, 0),
        lambda x: np.histogram(x, weights=x[:1]),
        lambda x: np.histogram(1 + x * 1e-16, 100),
        lambda x: np.digitize(x, x % 2),
    ],
)
def test_what_numpy_raises_is_raised(function, backend):
    x = np.arange(1.0, 5)
    for caller in function, gorg.jit(function, backend=backend):
        with pytest.raises(ValueError), np.errstate(all="ignore"):
            caller(x)


def test_the_gradient_by_the_weights_is_that_of_each_ones_bin():
    x = np.array([0.1, 0.9, 5.0, 0.4, 1.0])
    slope = gorg.grad(lambda w, x: np.histogram(x, 2, (0, 1), weights=w)[0] @ [3.0, 7.0])
    np.testing.assert_array_equal(gorg.jit(slope)(np.ones(5), x), [3, 7, 0, 3, 7])


def test_each_row_has_a_histogram_under_vmap():
    rows = np.random.default_rng(0).normal(size=(3, 20))
    counts = gorg.jit(gorg.vmap(lambda x: np.histogram(x, 4)[0]))(rows)
    np.testing.assert_array_equal(counts, [np.histogram(x, 4)[0] for x in rows])
