"""A smooth function has its derivatives at 0, though it is written with a root."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import gorg
from gorg.graph.walk import ancestors
from tests.ops.checks import run

A = np.array([[1.0, 2], [3, 4], [5, 7]])


def square_of(x):
    return (x * x).sum()


def both(f):
    return lambda x: f(norm(x))


# Each spelling, and the same function with no root in it.
SPELLINGS = {
    "norm**2": (lambda x: norm(A @ x) ** 2, lambda x: square_of(A @ x)),
    "square": (lambda x: np.square(norm(x)), square_of),
    "n * n": (both(lambda n: n * n), square_of),
    "a factor between": (both(lambda n: -n * 3 * n / 2), lambda x: -1.5 * square_of(x)),
    "written twice": (lambda x: norm(A @ x) * norm(A @ x), lambda x: square_of(A @ x)),
    "sqrt of a sum": (lambda x: np.sqrt(np.sum(x * x)) ** 2, square_of),
    "sqrt of a product": (lambda x: np.sqrt(x @ x) ** 2.0, square_of),
    "a power of a half": (lambda x: (np.sum(x * x) ** 0.5) ** np.int64(2), square_of),
    "fourth power": (lambda x: norm(x) ** 4, lambda x: square_of(x) ** 2),
    "scaled": (
        lambda x: np.exp(-((norm(x) / (2 + x[0])) ** 2)),
        lambda x: np.exp(-square_of(x) / (2 + x[0]) ** 2),
    ),
    "abs**2": (lambda x: np.sum(abs(x) ** 2), square_of),
    "capped": (
        lambda x: np.sum(np.minimum(abs(x), 0.6) ** 2),
        lambda x: np.sum(np.minimum(x * x, 0.36)),
    ),
    "abs * abs": (lambda x: np.sum(abs(x) * abs(x)), square_of),
    "abs**4": (lambda x: np.sum(abs(x) ** 4), lambda x: square_of(x * x)),
    "abs @ abs": (lambda x: abs(x) @ abs(x), square_of),
    "einsum": (lambda x: np.einsum("i,i", abs(x), abs(x)), square_of),
    "the norm of abs": (lambda x: norm(abs(x)) ** 2, square_of),
    "hypot": (lambda x: np.hypot(np.hypot(x[0], x[1]), x[0]) ** 2, lambda x: x @ x + x[0] ** 2),
    "std": (lambda x: np.std(A @ x) ** 2, lambda x: np.var(A @ x)),
    "sqrt**2": (lambda x: np.sum(np.sqrt(x) ** 2 + np.sqrt(x) ** 4), lambda x: np.sum(x + x * x)),
    "a root of a root": (
        lambda x: np.sum((np.sqrt(abs(x)) ** 2 * abs(x)) + np.sqrt(abs(x)) ** 4),
        lambda x: 2 * square_of(x),
    ),
    "two roots": (
        lambda x: (np.sqrt(x[0]) * np.sqrt(x[1])) ** 2,
        lambda x: x[0] * x[1],
    ),
    "Frobenius": (lambda x: norm(A * x, "fro") ** 2, lambda x: square_of(A * x)),
    "along an axis": (
        lambda x: np.sum(norm(A * x, axis=1, keepdims=True).T[:, ::-1] ** 2),
        lambda x: square_of(A * x),
    ),
    "picked": (lambda x: norm(A * x, axis=1)[[2, 2]].T[0] ** 2, lambda x: square_of(A[2] * x)),
    "stacked": (
        lambda x: np.sum(np.stack([norm(x), abs(x[0])]) ** 2),
        lambda x: x @ x + x[0] ** 2,
    ),
    "masked": (lambda x: np.sum(np.where([True, False], abs(x), 0) ** 2), lambda x: x[0] ** 2),
    "under vmap": (lambda x: np.sum(gorg.vmap(norm)(A * x) ** 2), lambda x: square_of(A * x)),
    "in a loop": (
        lambda x: gorg.scan(lambda total, row: (total + abs(row @ x) ** 2, None), 0.0, A)[0],
        lambda x: square_of(A @ x),
    ),
}


def derivatives(f, x):
    """The gradient in both modes, and the Hessian times a vector in all four."""
    v = np.array([1.0, -3.0], x.dtype)

    def along(y):
        return gorg.jvp(f, (y,), (v,))[1]

    return [
        gorg.grad(f)(x),
        along(x),
        gorg.grad(lambda y: gorg.grad(f)(y) @ v)(x),
        gorg.jvp(gorg.grad(f), (x,), (v,))[1],
        gorg.grad(along)(x),
        gorg.jvp(along, (x,), (v,))[1],
    ]


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_mode_at_zero_and_away_from_it(name):
    x = gorg.input("x", "f64[2]")
    pair = gorg.compile([x], [derivatives(f, x) for f in SPELLINGS[name]], backend="numpy")
    for point in ([0, 0], [0, 1.5], [0.5, 1.5]):
        for found, expected in zip(*pair(point), strict=True):
            assert_allclose(found, expected, 1e-12, 1e-12, equal_nan=False)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_the_hessian_at_an_exact_fit(dtype, backend):
    a, w = gorg.input("a", f"{dtype}[n, m]"), gorg.input("w", f"{dtype}[m]")
    hessian = gorg.hessian(lambda w: norm(a @ w - a.sum(1)) ** 2)(w)
    assert_allclose(
        gorg.compile([a, w], hessian, backend=backend)(A.tolist(), [1, 1]), 2 * A.T @ A, 1e-6
    )


def test_an_odd_power_has_the_derivatives_that_exist():
    for f in (lambda x: np.sum(abs(x) ** 3), lambda x: norm(x) ** 3):
        assert not any(
            map(np.any, run(lambda x, f=f: derivatives(f, x), [0.0, 0], backend="numpy"))
        )


def test_an_even_function_of_a_root():
    assert_allclose(gorg.hessian(lambda x: np.cos(2 * norm(x)))(np.zeros(2)), -4 * np.eye(2))
    slope = gorg.grad(lambda x: np.cosh(np.sqrt(x)))
    assert_allclose([slope(0.0), gorg.grad(slope)(0.0)], [1 / 2, 1 / 12])


def test_values_and_nan_stay_as_written():
    x = np.array([-1.0, 2.0])
    value, slope = gorg.jvp(lambda x: np.sqrt(x) ** 2, (x,), (np.ones(2),))
    np.testing.assert_equal(value, [np.nan, np.sqrt(2.0) ** 2])
    assert_allclose(slope, [np.nan, 1])


def test_the_range_away_from_zero_is_that_of_the_formula():
    tiny = np.float32(1e-20)
    assert_allclose(gorg.grad(lambda x: (abs(x) / tiny) ** 2)(tiny), 2e20, 1e-6)


def test_a_root_that_is_masked_or_tiny_keeps_its_gradient():
    def masked(root):
        return lambda w: np.sum((np.where([True, False], root(A[0] - w[0]) / A[1], 0) / w[1]) ** 2)

    w = np.array([2.0, 3])
    assert_allclose(gorg.grad(masked(abs))(w), gorg.grad(masked(np.positive))(w))
    tiny = np.float32([1e-25, 1e-25])
    assert_allclose(gorg.grad(lambda x: (abs(x[0]) / x[1]) ** 2)(tiny), [2e25, -2e25], 1e-6)


def test_a_derivative_by_the_root_goes_through_it():
    x = gorg.input("x", "f64[]")
    size = abs(x)
    assert gorg.evaluate(gorg.gradients(gorg.gradients(size**2, size), size), {x: 0}) == 2


def test_equal_arguments_are_not_one_root():
    x = gorg.input("x", "f64[]")
    first = gorg.grad(lambda a, b: gorg.sqrt(a) * gorg.sqrt(b), (0, 1))(x, x)
    assert gorg.evaluate(first, {x: 0}) == (0, 0)


def test_a_long_product_of_roots_has_a_gradient_of_linear_size():
    def size(count):
        x = y = gorg.input("x", "f64[]")
        for k in range(count):
            y = y * abs(x - k) * abs(x - k)
        return len(ancestors([gorg.gradients(y, x)]))

    assert size(40) <= 2.2 * size(20)
