"""One NaN or infinity reaches just what it reaches in NumPy."""

import itertools

import numpy as np
import pytest

import gorg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MODES = ("full", "same", "valid")


def spoilt(size):
    """A vector, with each special value in each place."""
    for place, value in itertools.product(range(size), (np.nan, np.inf)):
        yield np.where(np.arange(size) == place, value, np.sqrt(np.arange(size) + 1.0))


def convolutions(a, v):
    return [f(a, v, mode) for f in (np.convolve, np.correlate) for mode in MODES]


def assert_as_numpy(executable, function, *arrays):
    for ours, theirs in zip(executable(*arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-13, 1e-14)


@pytest.mark.parametrize("shapes", [(5, 2), (2, 5), (4, 7), ("n", "k")])
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_convolutions(shapes, backend):
    inputs = [gorg.input(name, f"f64[{size}]") for name, size in zip("av", shapes, strict=True)]
    f = gorg.compile(inputs, convolutions(*inputs), backend=backend)
    for n, k in [(6, 3), (4, 6), (1, 1)] if "n" in shapes else [shapes]:
        for a, v in itertools.product(spoilt(n), [np.arange(k) - 1.0]):
            assert_as_numpy(f, convolutions, a, v)
        for a, v in itertools.product([np.arange(n) - 1.0], spoilt(k)):
            assert_as_numpy(f, convolutions, a, v)


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_gradient(backend):
    def slopes(y, x):
        spacings = [(), (0.5,), (x,), (np.arange(6),)]
        return [np.gradient(y, *given, edge_order=k) for given in spacings for k in (1, 2)]

    inputs = [gorg.input(name, "f64[6]") for name in "yx"]
    f = gorg.compile(inputs, slopes(*inputs), backend=backend)
    for y, x in itertools.product(spoilt(6), [np.arange(6) * 2.0, np.array([0, 1, 2, 4, 5, 9.0])]):
        assert_as_numpy(f, slopes, y, x)


def test_even_coordinates_still_have_their_derivative():
    y = np.array([1.0, 4.0, 2.0, 8.0])
    gorg.check_gradients(lambda x: np.gradient(y, x, edge_order=2, axis=0), np.arange(4.0))
