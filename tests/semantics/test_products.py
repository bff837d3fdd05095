"""Products and determinants stay in range, and so do their derivatives."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import gorg

LARGE = {np.float32: 1e30, np.float64: 1e300}
both_floats = pytest.mark.parametrize("dtype", LARGE)
# These are made of other ops, so a device would show nothing new, and takes long to build them.
without_devices = pytest.mark.parametrize("backend", ["numpy", "llvm"])


def swinging(dtype, turns):
    """Its running product is in range. That of every other element, or of neighbours, is not."""
    return np.tile(
        [1 / LARGE[dtype], 3.0, LARGE[dtype], LARGE[dtype], 1 / 3, 1 / LARGE[dtype]], turns
    )


def compiled(function, dtype, shape, backend):
    x = gorg.input("x", f"f{8 * np.dtype(dtype).itemsize}[{shape}]")
    return gorg.compile([x], function(x), backend=backend)


@both_floats
def test_products_are_numpys_where_the_running_product_is_in_range(dtype, backend):
    def products(x):
        rows = np.stack([x, np.ones_like(x), -x])
        return np.prod(x), np.nanprod(rows, 1), np.prod(rows.T, 0), np.prod(rows), np.cumprod(x)

    f = compiled(products, dtype, "n", backend)
    for turns in (0, 1, 7, 8000):
        x = swinging(dtype, turns).astype(dtype)
        for ours, theirs in zip(f(x), products(x), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-6)


@pytest.mark.parametrize("count", [8, 96])
def test_a_lane_that_is_subnormal_loses_no_digits(count, backend):
    x = np.ones(count, np.float32)
    x[: count // 2 + 1 : count // 2], x[[1, 2]] = 1.1e-22, 1e21
    assert gorg.jit(np.prod, backend=backend)(x) == pytest.approx(np.prod(x), 1e-6)


@both_floats
def test_gradients_of_products(dtype, backend):
    x = swinging(dtype, 12).astype(dtype)
    exact = [Fraction(float(element)) for element in x]
    others = [float(math.prod(exact) / element) for element in exact]

    def slopes(x):
        totals = np.prod(x), np.prod(x.reshape(-1, 2)), np.cumprod(x)[-1]
        return [gorg.gradients(total, x) for total in totals]

    for slope in compiled(slopes, dtype, "72", backend)(x):
        np.testing.assert_allclose(slope, others, 1e-5)


@both_floats
@without_devices
@pytest.mark.parametrize("shape", ["4, 4", "n, n"])
def test_det_and_cofactors_whose_pivots_leave_the_range(dtype, shape, backend):
    def with_slope(a):
        return np.linalg.det(a), gorg.gradients(np.linalg.det(a), a)

    f, large = compiled(with_slope, dtype, shape, backend), LARGE[dtype]
    diagonals = [[large, large, -1 / large, 1 / large], [1 / large, 1 / large, -large, large]]
    if shape == "n, n":
        diagonals.append([large**0.1] * 70 + [-1.0] + [large**-0.1] * 70)
    for diagonal in diagonals:
        value, slope = f(np.diag(diagonal).astype(dtype))
        np.testing.assert_allclose(value, -1, 1e-4)
        np.testing.assert_allclose(slope, np.diag(-1 / np.array(diagonal)), 1e-4)


@without_devices
def test_det_of_rows_whose_quotient_is_out_of_range(backend):
    plain = np.random.default_rng(0).normal(size=(3, 3))
    a = (plain * np.array([[1e25], [1e-22], [1e-8]])).astype(np.float32)
    value, slope = gorg.jit(gorg.value_and_grad(np.linalg.det), backend=backend)(a)
    np.testing.assert_allclose(value, np.linalg.det(a), 1e-5)
    np.testing.assert_allclose(slope, value * np.linalg.inv(a.astype(float)).T, 1e-4)


def hessian_by_minors(a):
    size = len(a)
    result = np.zeros((size,) * 4)
    for (i, k), (j, m) in itertools.product(itertools.permutations(range(size), 2), repeat=2):
        minor = np.delete(np.delete(a, [i, k], 0), [j, m], 1)
        sign = (-1) ** (i + j + k + m) * np.sign(k - i) * np.sign(m - j)
        result[i, j, k, m] = sign * np.linalg.det(minor)
    return result


@without_devices
@pytest.mark.parametrize(("shape", "sizes"), [("k, 3, 3", [3]), ("k, n, n", [1, 2, 5])])
def test_the_hessian_of_det_at_every_rank(shape, sizes, backend):
    f = compiled(gorg.vmap(gorg.hessian(np.linalg.det)), np.float64, shape, backend)
    rng = np.random.default_rng(0)
    for n in sizes:
        # Rounding leaves tiny pivots in the products, and a shift has no pivot but 0.
        ranks = [rng.normal(size=(n, rank)) @ rng.normal(size=(rank, n)) for rank in range(n + 1)]
        batch = np.array([*ranks, np.eye(n, k=1), np.eye(n, k=-2)])
        np.testing.assert_allclose(f(batch), [*map(hessian_by_minors, batch)], 1e-9, 1e-11)
