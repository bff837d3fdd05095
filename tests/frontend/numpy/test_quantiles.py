"""NumPy's methods for quantiles."""

import numpy as np
import pytest

import gorg
from gorg.frontend.numpy.quantiles import _METHODS

SHARES = np.array([0, 0.1, 0.125, 0.25, 0.3, 0.375, 0.5, 0.75, 0.99, 1])


@pytest.mark.sample(method=["linear", "closest_observation", "averaged_inverted_cdf", "hazen"])
@pytest.mark.parametrize("method", _METHODS)
def test_each_method_is_numpys(method):
    def found(x, counts):
        holed = np.where(x > 1, np.nan, x)
        return [
            np.quantile(x, SHARES, axis=1, method=method),
            np.percentile(counts, 40, method=method),
            np.nanquantile(holed, SHARES, axis=1, method=method),
            np.quantile(holed, 0.5, axis=0, method=method, keepdims=True),
        ]

    inputs = [gorg.input("x", "f64[3, n]"), gorg.input("counts", "i32[n]")]
    f = gorg.compile(inputs, found(*inputs))
    for n in (1, 2, 4, 7, 20, 300):
        rng = np.random.default_rng(n)
        x, counts = rng.normal(size=(3, n)), rng.integers(100, size=n, dtype=np.int32)
        x[:, 0] = 0
        for ours, theirs in zip(f(x, counts), found(x, counts), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-13, strict=True)


def test_the_gradient_of_a_median_goes_to_the_middle_two():
    x = np.random.default_rng(0).permutation(1000).astype(float)
    np.testing.assert_array_equal(gorg.jit(gorg.grad(np.median))(x), np.isin(x, [499, 500]) / 2)


def test_a_rank_is_found_in_the_dtype_of_its_share():
    def lower(x):
        return np.quantile(x, np.float32(0.7), method="lower")

    x = np.arange(11, dtype=np.float32)
    assert gorg.jit(lower)(x) == lower(x) == 7


def test_a_median_is_a_mean_which_neither_overflows_nor_cancels():
    for x in np.float16([-4e4, 4e4]), np.float16([-1, 1.001]), np.array([-1.7e308, 1.7e308]):
        assert gorg.jit(np.median)(x) == np.median(x)
