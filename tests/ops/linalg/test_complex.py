"""What only complex matrices have: conjugate transposes, and a sign that turns."""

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
