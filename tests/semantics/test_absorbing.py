"""In a derivative, a term with a factor of 0 is left out of a product or a convolution."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import gorg
from gorg import nn
from gorg.ops.products.contraction import MatMul
from tests.ops.checks import run


def sprinkled(rng, shape, dtype):
    """Small whole numbers, so that sums are exact, with many zeros and a few that are special."""
    x = rng.integers(-1, 2, shape).astype(dtype)
    x.flat[rng.integers(0, x.size, 4)] = [nan, inf, -inf, inf]
    return x


def term_by_term(x, y):
    x, y = x[:, :, None], y[None]
    with np.errstate(invalid="ignore"):
        return np.where((x == 0) | (y == 0), 0, x * y).sum(1)


# One for each schedule: unrolled, written out, along rows, across them, in chunks, in tiles, and in
# tiles over several blocks.
SHAPES = [
    (2, 2, 2),
    (1, 9, 70),
    (40, 70, 1),
    (1, 70, 40),
    (2, 9000, 3),
    (21, 30, 70),
    (90, 1100, 99),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_schedule(dtype, backend):
    rng = np.random.default_rng(0)
    pairs = [(sprinkled(rng, (m, k), dtype), sprinkled(rng, (k, n), dtype)) for m, k, n in SHAPES]

    def products(*xs):
        return [2 * MatMul(absorbs=True)(x, y) for x, y in zip(xs[::2], xs[1::2], strict=True)]

    results = run(products, *(x for pair in pairs for x in pair), backend=backend)
    for found, pair in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(found, 2 * term_by_term(*pair))


def recurrent(x, w):
    def step(state, inputs):
        return gorg.tanh(state @ w + inputs @ w), None

    return gorg.scan(step, 0 * x[:, 0], x.swapaxes(0, 1))[0]


# The shapes of the samples and the weights, and a model that treats each sample on its own.
MODELS = {
    "a vector": ((20,), (20,), lambda x, w: x @ w),
    "a matrix": ((3, 20), (20, 20), lambda x, w: gorg.tanh(x @ w) @ w.T),
    "einsum": ((3, 20), (20, 3, 5), lambda x, w: np.einsum("bik,kij->bj", x, w)),
    "vmap": ((20,), (20,), lambda x, w: gorg.vmap(lambda row: row @ w)(x)),
    "convolution": ((2, 6, 6), (4, 2, 3, 3), lambda x, w: nn.conv2d(x, w, stride=2, padding=1)),
    "a loop": ((3, 24), (24, 24), recurrent),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_discarded_sample_adds_nothing(name, backend):
    sample, weights, model = MODELS[name]
    rng = np.random.default_rng(1)
    clean, w = rng.normal(size=(9, *sample)), rng.normal(size=weights) / 4
    spoilt = clean.copy()
    spoilt[0].flat[:2] = nan, inf

    def loss(x, w):
        return gorg.sum(model(x, w)[1:] ** 2)

    inputs = gorg.input("x", f"f64[n, {str(list(sample))[1:]}"), gorg.input("w", f"f64{[*weights]}")
    gradient = gorg.grad(loss, (0, 1))
    second = gorg.jvp(lambda w: gradient(inputs[0], w)[1], inputs[1:], inputs[1:])[1]
    f = gorg.compile(inputs, [*gradient(*inputs), second], backend=backend)
    for found, expected in zip(f(spoilt, w), f(clean, w), strict=True):
        assert_allclose(found, expected, 1e-10, 1e-12, equal_nan=False)


def test_a_discarded_filter_adds_nothing_to_the_image(backend):
    rng = np.random.default_rng(2)
    x, clean = rng.normal(size=(2, 3, 4, 4)), rng.normal(size=(32, 3, 3, 3))
    spoilt = np.concatenate([np.full_like(clean[:1], nan), clean[1:]])

    def gradients(x, *filters):
        return [gorg.grad(lambda x, w=w: gorg.sum(nn.conv2d(x, w)[:, 1:] ** 2))(x) for w in filters]

    assert_allclose(*run(gradients, x, spoilt, clean, backend=backend), 1e-10, equal_nan=False)


def test_a_zero_absorbs_an_infinite_slope_through_a_product(backend):
    a, points = np.array([[0.0, 0], [1, 3]]), np.array([[0.0, 0], [3, 4]])

    def distances(p):
        d = p[:, None] - p
        return np.sqrt(np.einsum("ijk,ijk->ij", d, d)).sum()

    def slopes(w, p):
        def roots(w):
            return np.sqrt(a @ w).sum()

        return [
            gorg.grad(lambda x: np.sqrt(x @ x))(0 * w),
            gorg.grad(roots)(w),
            gorg.jvp(roots, (w,), (w,))[1],
            gorg.hessian(roots)(w),
            gorg.grad(distances)(p),
        ]

    expected = [0, [0.25, 0.75], 1, -np.outer(a[1], a[1]) / 32, [[-1.2, -1.6], [1.2, 1.6]]]
    for found, wanted in zip(run(slopes, [1.0, 1], points, backend=backend), expected, strict=True):
        assert_allclose(found, wanted, 1e-12)


def test_other_products_and_nan_that_counts_are_left_alone(backend):
    def both(x, w):
        return x @ (0 * w), gorg.grad(lambda w: gorg.sum((x @ w) ** 2))(w)

    product, gradient = run(both, [[1, 2], [nan, 1]], [1.0, 1], backend=backend)
    np.testing.assert_array_equal(product, [0, nan])
    assert np.isnan(gradient).all()


@pytest.mark.parametrize("solve", [gorg.linalg.solve, gorg.linalg.solve_triangular])
def test_a_discarded_right_hand_side_adds_nothing(solve):
    a, b = np.array([[2.0, 1], [0, 4]]), np.array([[1, nan], [2, 1]])
    expected = gorg.grad(lambda a: solve(a, b[:, :1]).sum())(a)
    assert_allclose(gorg.grad(lambda a: solve(a, b)[:, 0].sum())(a), expected, equal_nan=False)
