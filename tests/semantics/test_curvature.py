"""A smooth function has its derivatives at 0, though no power undoes its root."""

import math

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import gorg
from gorg.graph.walk import ancestors
from tests.semantics.test_smooth import derivatives

LOG_2 = math.log(2)


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def matern(r, length=1.0):
    s = math.sqrt(5) * r / length
    return (1 + s + s**2 / 3) * np.exp(-s)


def decay(r):
    return (1 + r) * np.exp(-r)


# Each spelling, and a function with no root that agrees with it at 0, to the second order.
SPELLINGS = {
    "sin": (lambda x: np.sin(norm(x)) ** 2, lambda x: x @ x),
    "r * tanh(r)": (lambda x: norm(x) * np.tanh(norm(x)), lambda x: x @ x),
    "hypot of a number": (lambda x: np.hypot(1, norm(x)), lambda x: np.sqrt(1 + x @ x)),
    "hypot of data": (
        lambda x: np.hypot(2 + x[0], norm(x)),
        lambda x: np.sqrt((2 + x[0]) ** 2 + x @ x),
    ),
    "a root of a root": (
        lambda x: np.sin(np.hypot(np.hypot(x[0], x[1]), x[0])) ** 2,
        lambda x: x @ x + x[0] ** 2,
    ),
    "a power that is data": (lambda x: norm(x) ** (2 + 0 * x[0]), lambda x: x @ x),
    "Matern": (lambda x: matern(norm(x), 2 + x[0]), lambda x: -5 / 24 * (x @ x)),
    "Wendland": (
        lambda x: np.maximum(1 - norm(x), 0) ** 4 * (4 * norm(x) + 1),
        lambda x: -10 * (x @ x),
    ),
    "written twice": (lambda x: (1 + norm(x)) * np.exp(-norm(x)), lambda x: -(x @ x) / 2),
    "scaled twice": (
        lambda x: np.sum((1 + abs(-2 * x)) * np.exp(-4 * abs(x / 2))),
        lambda x: -2 * (x @ x),
    ),
    "an inner product": (lambda x: (1 + abs(x)) @ np.exp(-abs(x)), lambda x: -(x @ x) / 2),
    "two roots": (
        lambda x: (1 + abs(x[0])) * (1 + abs(x[1])) * np.exp(-abs(x[0]) - abs(x[1])),
        lambda x: -(x @ x) / 2,
    ),
    "stacked": (
        lambda x: np.sum(np.sin(np.stack([norm(x), abs(x[0]), x[1]])[::-1]) ** 2),
        lambda x: 2 * (x @ x),
    ),
    "std": (lambda x: np.sin(np.std(x)) ** 2, np.var),
    "softplus": (lambda x: np.sum(softplus(x) - x * [0, 1]), lambda x: x @ (x / 8 + [0.5, -0.5])),
    "a function of softplus": (
        lambda x: np.sum(np.exp(-3 * softplus(x))),
        lambda x: np.sum((1 + np.exp(x)) ** -3),
    ),
    "a function of log-sigmoid": (
        lambda x: np.sum((np.minimum(0, x) - np.log(1 + np.exp(-abs(x)))) ** 2),
        lambda x: np.sum(np.log1p(np.exp(-x)) ** 2),
    ),
    "log-cosh": (
        lambda x: np.sum(abs(x) + np.log1p(np.exp(-2 * abs(x))) - LOG_2),
        lambda x: np.sum(np.log(np.cosh(x))),
    ),
    "logaddexp": (
        lambda x: np.maximum(x[0], x[1]) + np.log1p(np.exp(-abs(x[1] - x[0]))),
        lambda x: np.log(np.sum(np.exp(x))),
    ),
    "logaddexp of the extremes": (
        lambda x: np.maximum(*x) + np.log1p(np.exp(np.minimum(*x) - np.maximum(*x))),
        lambda x: np.log(np.sum(np.exp(x))),
    ),
    "both halves": (
        lambda x: np.sum(np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2),
        lambda x: x @ x,
    ),
    "a constant": (lambda x: np.sqrt(np.exp(norm(x))) * np.exp(-norm(x) / 2), lambda x: 0 * x[0]),
    "a shift that cancels": (
        lambda x: np.log(np.sum(np.exp(abs(x[0]) + x))) - (abs(x[0]) + x)[0],
        lambda x: np.log(np.sum(np.exp(x))) - x[0],
    ),
    "a scale that cancels": (
        lambda x: np.sum(np.exp(norm(x)) * (1 + x) / norm(np.exp(norm(x)) * (1 + x))),
        lambda x: np.sum((1 + x) / norm(1 + x)),
    ),
    "beside a root that is undone": (
        lambda x: (np.sin(norm(x)) * np.sqrt(2 + x[0])) ** 2,
        lambda x: 2 * (x @ x),
    ),
    "a peak of a wave": (lambda x: np.sin(norm(x) + np.pi / 2), lambda x: -(x @ x) / 2),
    "softplus twice": (
        lambda x: np.sum(softplus(softplus(x) - LOG_2)),
        lambda x: np.sum(np.log1p((1 + np.exp(x)) / 2)),
    ),
    "sigmoid": (
        lambda x: np.sum(
            np.where(x >= 0, 1 / (1 + np.exp(-abs(x))), np.exp(-abs(x)) / (1 + np.exp(-abs(x))))
            ** 2
        ),
        lambda x: np.sum((1 + np.exp(-x)) ** -2),
    ),
    "sigmoid, divided last": (
        lambda x: np.prod(np.where(np.less(0, x), 1, np.exp(-abs(x))) / (1 + np.exp(-abs(x)))),
        lambda x: np.prod(1 / (1 + np.exp(-x))),
    ),
    "softplus with a test": (
        lambda x: np.sum(np.where(x > 0, x + np.log1p(np.exp(-abs(x))), np.log1p(np.exp(-abs(x))))),
        lambda x: np.sum(np.log1p(np.exp(x))),
    ),
    "a test of two operands": (
        lambda x: np.where(x[0] < x[1], np.exp(-abs(x[1] - x[0])), np.exp(abs(x[0] - x[1]))),
        lambda x: np.exp(x[0] - x[1]),
    ),
    "a guarded branch": (
        lambda x: np.sum(np.where(x > 0, x + x**2 / 2, np.expm1(np.minimum(x, 0)))),
        lambda x: np.sum(np.expm1(x)),
    ),
    "tanh": (
        lambda x: np.prod(1 + np.sign(x) * -np.expm1(-2 * abs(x)) / (1 + np.exp(-2 * abs(x)))),
        lambda x: np.prod(1 + np.tanh(x)),
    ),
    "an odd function of two": (
        lambda x: np.sinh(abs(x[0]) * (2 + x[1])) * np.sign(x[0]),
        lambda x: x[0] * (2 + x[1]),
    ),
    "copysign": (
        lambda x: np.exp(np.copysign(-np.sin(abs(x[0])) * (2 + x[1]), x[0])),
        lambda x: np.exp(x[0] * (2 + x[1])),
    ),
    "a norm kept from going negative": (
        lambda x: decay(np.maximum(norm(x), 0)) + np.sin(np.minimum(0, norm(x))) ** 2,
        lambda x: -(x @ x) / 2,
    ),
    "an odd function of a rectified root": (
        lambda x: np.sum(np.sign(x) * (np.maximum(abs(x), 0) + 2 * np.minimum(-abs(x), 0))),
        lambda x: -np.sum(x),
    ),
    "under vmap": (lambda x: np.sum(gorg.vmap(lambda y: decay(abs(y)))(x)), lambda x: -(x @ x) / 2),
    "in a loop": (
        lambda x: gorg.scan(lambda total, y: (total + decay(abs(y)), None), 0.0, x)[0],
        lambda x: -(x @ x) / 2,
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_mode_at_zero_and_away_from_it(name):
    f, rootless = SPELLINGS[name]
    x = gorg.input("x", "f64[2]")
    pair = gorg.compile([x], [derivatives(f, x), derivatives(rootless, x)], backend="numpy")
    for found, expected in zip(*pair([0, 0]), strict=True):
        assert_allclose(found, expected, 1e-12, 1e-12, equal_nan=False)

    point = np.array([0.2, -0.3])
    step = 1e-6 * np.array([1.0, -3.0])
    ahead, behind = pair(point + step)[0][0], pair(point - step)[0][0]
    assert_allclose(pair(point)[0][3], (ahead - behind) / 2e-6, 1e-6, 1e-8)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_logistic_regression_has_its_hessian_at_zero_weights(dtype, backend):
    a, w = gorg.input("a", f"{dtype}[n, m]"), gorg.input("w", f"{dtype}[m]")
    hessian = gorg.hessian(lambda w: np.sum(softplus(a @ w) - a @ w))(w)
    rows = np.array([[1.0, 2], [3, 4], [5, 7]])
    found = gorg.compile([a, w], hessian, backend=backend)(rows.tolist(), [0, 0])
    assert_allclose(found, rows.T @ rows / 4, 1e-6)


def test_the_covariance_of_slopes_and_its_gradient_by_the_length(backend):
    def covariance(p, length):
        slope = gorg.grad(lambda p, q: matern(np.sqrt(np.sum((p - q) ** 2)), length))
        return gorg.jacobian(slope, 1)(p, p)[0, 0]

    f = gorg.jit(gorg.value_and_grad(covariance, 1), backend=backend)
    assert_allclose(f(np.array([0.3, 0.9]), 0.7), [5 / 3 / 0.7**2, -10 / 3 / 0.7**3])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_dividing_by_a_guarded_root_adds_no_noise(dtype, tolerance, backend):
    def f(x, y, eps):
        size = abs(x) + eps
        return ((x + y) / size * size) ** 2

    hessians = gorg.jit(gorg.vmap(gorg.hessian(f), (None, 0, None)), backend=backend)
    found = hessians(dtype(0), np.linspace(0.1, 6, 60, dtype=dtype), dtype(1e-8))
    assert_allclose(found, 2, tolerance)


def test_watch_passes_a_mask_of_infinities():
    mask = np.array([-np.inf, 0])

    def f(x, y):
        high, low = np.maximum(x + mask, y + mask), np.minimum(x + mask, y + mask)
        return np.sum(np.exp(high) * np.exp(low))

    for derivative in (gorg.grad(f), gorg.hessian(f)):
        found = gorg.jit(derivative, backend="numpy", watch=True)(np.ones(2), np.zeros(2))
        assert_allclose(np.sum(found), np.e)

    x = gorg.input("x", "f64[2]")
    tape = gorg.Tape({x: np.ones(2)}, watch=True)
    tape.backward(f(x, np.zeros(2)))
    assert_allclose(tape.grad(x), [0, np.e])


def test_a_small_angle_is_not_taken_for_a_peak():
    def f(x):
        angle = abs(x) + 1e-6
        return (1 - np.cos(angle)) / angle**2

    assert abs(gorg.jit(gorg.hessian(f), backend="numpy")(np.float32(0))) < 0.1


def test_a_tape_and_a_gradient_agree_at_the_edge_of_a_root():
    x = gorg.input("x", "f64[]")
    y = gorg.sin(gorg.sqrt(x)) ** 2
    tape = gorg.Tape({x: 0.0})
    tape.backward(y)
    assert tape.grad(x) == gorg.evaluate(gorg.gradients(y, x), {x: 0.0}) == 1


KINKS = {
    "exp": lambda r: np.exp(-r),
    "a power": lambda r: r**1.5,
    "a power that is data": lambda r: r ** (1.5 + 0 * r),
    "a product": lambda r: (2 + r) * np.exp(-r),
    "a steep root": lambda r: np.sqrt(1 - np.exp(-r)) + r,
}


@pytest.mark.parametrize("name", KINKS)
def test_a_true_kink_keeps_its_fixed_derivatives(name):
    slope = gorg.grad(lambda x: KINKS[name](abs(x)))
    assert gorg.jit(gorg.value_and_grad(slope), backend="numpy")(0.0) == (0, 0)


@pytest.mark.parametrize("name", [name for name in KINKS if name != "a steep root"])
def test_watch_finds_nothing_in_a_finite_gradient(name):
    slope = gorg.grad(lambda x: np.sum(KINKS[name](abs(x)) * decay(abs(x) / 1e25)))
    x = np.float32([0, 1e-25, 1, 1e22])
    assert np.isfinite(gorg.jit(slope, backend="numpy", watch=True)(x)).all()


def test_the_curvature_is_counted_once_where_a_square_underflows():
    x = np.float32([0, 1e-25, 1e-10])
    found = gorg.jit(gorg.vmap(gorg.hessian(softplus)), backend="numpy")(x)
    assert_allclose(found, 0.25, 1e-6)


def test_a_rectifier_alone_adds_no_terms():
    x = gorg.input("x", "f64[]")
    y = np.maximum(x, 0)
    slope = gorg.gradients(y * np.tanh(y), x)
    assert "isfinite" not in {str(node.op) for node in ancestors([slope])}
    slope = gorg.gradients(y * np.tanh(abs(x)), x)
    assert "isfinite" in {str(node.op) for node in ancestors([slope])}


def test_saved_derivatives_keep_the_curvature(tmp_path):
    x = gorg.input("x", "f64[n]")
    slope = gorg.gradients(np.sum(softplus(x)), x)
    gorg.save(gorg.compile([x], [slope, gorg.gradients(np.sum(slope), x)]), tmp_path / "slope")
    assert_allclose(gorg.load(tmp_path / "slope")(np.zeros(1)), [[0.5], [0.25]])


def test_the_rank_stays_open():
    scheme = gorg.infer(gorg.grad(lambda x: np.sum(decay(abs(x)))))
    assert str(scheme) == "forall a: Float. a[..s] -> a[..s]"


def test_a_long_chain_of_roots_has_a_gradient_of_linear_size():
    def size(count):
        x = y = gorg.input("x", "f64[]")
        for _ in range(count):
            y = gorg.tanh(y + abs(y))
        return len(ancestors([gorg.gradients(y, x)]))

    assert size(40) <= 2.2 * size(20)


def test_real_kinks_keep_a_hessian_small():
    def size(magnitude):
        x = y = gorg.input("x", "f64[]")
        for _ in range(10):
            y = y / (1 + magnitude(y))
        return len(ancestors([gorg.gradients(gorg.gradients(y, x), x)]))

    assert size(abs) <= size(np.cos)


def test_the_slope_of_a_side_is_the_same_on_a_tape_and_compiled(backend):
    x = gorg.input("x", "f64[3]")
    small = np.exp(-abs(x))
    y = np.sum(np.where(x >= 0, 1, small) / (1 + small) + np.sign(x) * np.log1p(abs(x)))
    point = np.array([0, -0.0, -1])
    expected = 1 / (2 + 2 * np.cosh(point)) + 1 / (1 + abs(point))
    tape = gorg.Tape({x: point})
    tape.backward(y)
    assert_allclose(tape.grad(x), expected)
    assert_allclose(gorg.compile([x], gorg.gradients(y, x), backend=backend)(point), expected)
