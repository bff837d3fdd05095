"""What only complex matrices have: conjugate transposes, and a sign that turns."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg

import gorg
from gorg import linalg
from gorg.types.dtypes import C128
from tests.ops.case import normal
from tests.ops.checks import assert_same, run

A, B = normal(np.random.default_rng(0), (2, 3, 3), C128)


@pytest.mark.parametrize("lower", [False, True])
def test_triangles_are_transposed_and_conjugated_as_in_scipy(lower):
    for trans in "NTC":
        found = gorg.evaluate(linalg.solve_triangular(A, B, trans, lower))
        assert_same(found, scipy.linalg.solve_triangular(A, B, trans, lower), "order")
    factor = scipy.linalg.cholesky(A @ A.conj().T, lower)
    found = gorg.evaluate(linalg.cho_solve((factor, lower), B))
    assert_same(found, scipy.linalg.cho_solve((factor, lower), B), "order")


@pytest.mark.parametrize("size", [3, 8])
def test_matrices_that_are_written_out_and_that_loop(size, backend):
    a = normal(np.random.default_rng(0), (size, size), C128)

    def results(library, a):
        return [library.inv(a), library.det(a), *library.slogdet(a), library.solve(a, a[0].real)]

    found = run(lambda a: results(linalg, a), a, backend=backend)
    for pair in zip(found, results(np.linalg, a), strict=True):
        assert_same(*pair, "order")


def test_two_derivatives_of_the_determinant_at_a_singular_matrix(backend):
    def f(t):
        return linalg.det(np.outer(A[0], A[1]) + t * B)

    def slopes(t):
        return gorg.jacobian(f)(t), gorg.hessian(f)(t)

    # It is a cubic, so a central difference of any width is its second derivative.
    ahead, behind = (np.linalg.det(np.outer(A[0], A[1]) + t * B) for t in (1, -1))
    assert_same(run(slopes, 0.0, backend=backend), [0, ahead + behind], "order")


def test_numpys_inverse_raises_for_a_singular_matrix():
    with pytest.raises(np.linalg.LinAlgError):
        gorg.jit(np.linalg.inv)(np.array([[1, 2j], [2, 4j]]))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("size", [3, 8])
def test_cholesky_reads_one_triangle_and_the_real_part_of_its_diagonal(size, upper, backend):
    x = normal(np.random.default_rng(0), (size, 2 * size), C128)
    a = x @ x.conj().T
    is_read = np.tri(size, dtype=bool).T if upper else np.tri(size, dtype=bool)
    given = np.where(is_read, a + 5j * np.eye(size), np.nan)
    found = run(lambda a: linalg.cholesky(a, upper=upper), given, backend=backend)
    assert_same(found, np.linalg.cholesky(a, upper=upper), "order")


def test_two_derivatives_of_cholesky_in_both_modes():
    def loss(library, t):
        factor = library.cholesky(A @ A.conj().T + np.eye(3) + t[0] * B + t[1] * A)
        return (factor * factor * B).sum().real

    f = partial(loss, linalg)
    plain = partial(loss, np.linalg)
    t = np.zeros(2)
    steps = 1e-4 * np.eye(2)

    def slopes(function, t):
        return np.array([function(t + step) - function(t - step) for step in steps]) / 2e-4

    np.testing.assert_allclose(gorg.grad(f)(t), slopes(plain, t), 1e-6)
    np.testing.assert_allclose(gorg.jvp(f, (t,), (np.ones(2),))[1], slopes(plain, t).sum(), 1e-6)
    curvature = slopes(partial(slopes, plain), t)
    np.testing.assert_allclose(gorg.hessian(f)(t), curvature, 1e-5)
    np.testing.assert_allclose(gorg.grad(lambda t: gorg.grad(f)(t)[0])(t), curvature[0], 1e-5)
