"""Values that must be exact, and derivatives where a plain formula loses them."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special as special

import gorg

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@both_floats
def test_whole_results_are_exact(dtype, backend):
    def ours(k):
        powers = 10 ** k[:11], 2**k
        return [
            special.gamma(k + 1),
            special.beta(1, powers[1]),
            1 / special.beta(k[1:3], 3),
            np.cbrt(-(k**3)),
            np.exp2(k),
            special.exp10(k[:11]),
            np.log2(powers[1]),
            np.log10(powers[0]),
            np.geomspace(k[1], powers[0][-1], 11),
            np.geomspace(-k[7], -k[3], 5)[::4],
            np.logspace(k[0], k[10], 11),
            np.linspace(k[1] / 10, k[7], 50)[::49],
        ]

    k = np.arange(35)
    tens, twos = 10.0 ** k[:11], 2.0**k
    exact = [[float(math.factorial(n)) for n in k], 1 / twos, [3, 12], -k, twos, tens, k, k[:11]]
    exact += [tens, [-7, -3], tens, [0.1, 7]]
    for found, wanted in zip(gorg.jit(ours, backend=backend)(k.astype(dtype)), exact, strict=True):
        np.testing.assert_array_equal(found, np.array(wanted, dtype))


@pytest.mark.parametrize("function", [special.beta, special.betaln])
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_beta_at_poles_and_infinities(function, backend):
    x = np.array([-np.inf, -30, -4, -3, -2.5, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 12, np.inf, np.nan])
    found = gorg.jit(function, backend=backend)(x[:, None], x[None])
    np.testing.assert_allclose(found, function(x[:, None], x), 1e-12, 1e-15)


SMOOTH = {
    "sinc": (np.sinc, mpmath.sincpi, [0, 1e-12, 4e-4, 0.01, 0.31, 0.32, 3.3]),
    "exprel": (special.exprel, lambda x: mpmath.hyp1f1(1, 2, x), [0, 2e-3, 0.49, -0.51, -40, 9]),
    "log_ndtr": (
        special.log_ndtr,
        lambda x: mpmath.log(mpmath.ncdf(x)),
        [-1e6, -40, -11, -9, -4.01, -3.99, 0, 8],
    ),
    "log_expit": (special.log_expit, lambda x: -mpmath.log1p(mpmath.exp(-x)), [-50, -1, 50]),
    "gamma": (special.gamma, mpmath.gamma, [1, 2.5, 5]),
}


@both_floats
@pytest.mark.parametrize("name", SMOOTH)
def test_three_derivatives(name, dtype):
    function, exact, points = SMOOTH[name]
    x, tolerance = np.array(points, dtype), {np.float32: 1e-5, np.float64: 1e-13}[dtype]
    for order, loss in enumerate([1, 1, 1, 500]):
        with mpmath.workdps(80):
            wanted = [float(mpmath.diff(exact, float(point), order)) for point in x]
        found = gorg.jit(gorg.vmap(function), backend="numpy")(x)
        np.testing.assert_allclose(found, wanted, tolerance * loss, 1e-40)
        function = gorg.grad(function)
