"""The spread of f32 values whose mean is large."""

import numpy as np
import pytest

import gorg


def spreads(x):
    with_gap = np.append(x, np.float32("nan"))
    return np.var(x), np.std(x) ** 2, np.nanvar(with_gap), np.cov(x, bias=True)


def test_the_rounding_of_the_mean_adds_nothing(backend):
    x = gorg.input("x", "f32[n]")
    f = gorg.compile([x], [x.mean(), *spreads(x)], backend=backend)
    for count, scale in [(3, 200), (5000, 1000), (70_000, 100)]:
        values = np.random.default_rng(0).normal(1.7e9, scale, count).astype(np.float32)
        mean, *variances = f(values)
        assert abs(mean - values.mean(dtype=float)) <= 1.5 * np.spacing(mean)
        np.testing.assert_allclose(variances, values.var(dtype=float), 1e-4)


def test_equal_elements_and_overflow(backend):
    variance = gorg.jit(np.var, backend=backend)
    assert variance(np.full(7, 0.1, np.float32)) == 0
    assert variance(np.float32([3e37, -1e37, 1.1e37, 7e36, 0, 1, 2])) == np.inf


@pytest.mark.parametrize(("function", "x"), [(np.std, [2, 2, 2]), (np.nanstd, [np.nan, 2, 2])])
def test_the_gradient_at_equal_elements_is_zero(function, x):
    assert gorg.grad(function)(np.array(x, float)).tolist() == [0, 0, 0]
