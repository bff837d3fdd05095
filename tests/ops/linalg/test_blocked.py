"""The factorisations and the substitution that go by blocks, on either side of a block's size."""

import functools

import numpy as np
import pytest
import scipy.linalg

import gorg
from gorg import linalg
from gorg.ir.algorithms.factorising import BLOCK
from gorg.ops.linalg.pivoted import Factorise
from gorg.ops.linalg.triangular import Cholesky
from tests.ops.case import normal
from tests.ops.checks import assert_same

SIZES = [1, 7, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + 9]
DTYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}


@pytest.fixture(params=["llvm", "opencl"])
def backend(request):
    return request.getfixturevalue("opencl") if request.param == "opencl" else request.param


@functools.cache
def compiled(function, backend, *types):
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    return gorg.compile(inputs, function(*inputs), backend=backend)


def draw(name, *shape):
    return normal(np.random.default_rng(shape), shape, np.dtype(DTYPES[name])).astype(DTYPES[name])


def ill_conditioned(name, n):
    """A general matrix and a positive definite one, each within a few digits of being singular."""
    left, _, right = np.linalg.svd(draw(name, n, n).astype(np.result_type(DTYPES[name], "d")))
    values = np.geomspace(1, 1000 * np.finfo(DTYPES[name]).eps, n)
    return [(left * values @ x).astype(DTYPES[name]) for x in (right, left.conj().T)]


def assert_as_stable(ours, lapacks, target):
    """Each is a pair whose product should be the target."""

    def error(left, right):
        wide = left.astype(np.result_type(left, "d"))
        return np.linalg.norm(wide @ right - target) / np.linalg.norm(abs(wide) @ abs(right))

    assert error(*ours) <= 3 * max(error(*lapacks), np.finfo(target.dtype).eps)


def factors(a, definite):
    return *Factorise()(a), linalg.cholesky(definite)


def check_factors(found, a, definite):
    lu, order, factor = found
    lower = np.tril(lu, -1) + np.eye(len(a), dtype=a.dtype)
    assert sorted(order[:, 0]) == list(range(len(a)))
    # LAPACK chooses a complex pivot by the sum of the magnitudes of its parts.
    assert abs(lower).max() <= (2**0.5 if np.iscomplexobj(a) else 1) + 1e-6
    unordered = lower[order[:, 0].argsort()]
    assert_as_stable((unordered, np.triu(lu)), scipy.linalg.lu(a, permute_l=True), a)
    theirs = scipy.linalg.cholesky(definite, lower=True)
    assert not np.triu(factor, 1).any()
    assert_as_stable((factor, factor.conj().T), (theirs, theirs.conj().T), definite)


def only_lower(x):
    return np.where(np.tri(x.shape[-1], dtype=bool), x, np.nan)


@pytest.mark.sample(name=["f64", "c64"])
@pytest.mark.parametrize("name", DTYPES)
def test_factors_are_as_accurate_as_lapacks(name, backend):
    f = compiled(factors, backend, *[f"{name}[n, n]"] * 2)
    for n in SIZES:
        a, definite = ill_conditioned(name, n)
        check_factors(f(a, only_lower(definite)), a, definite)


@pytest.mark.sample(name=["f32"], n=[BLOCK + 1])
@pytest.mark.parametrize("name", ["f32", "c128"])
@pytest.mark.parametrize("n", SIZES[1:])
def test_a_batch_of_known_sizes(n, name, backend):
    a, definite = ill_conditioned(name, n)
    a = np.array([[a, a[::-1], a.T], [-a, a[:, ::-1], a + 1]])
    definite = definite * np.arange(1, 7, dtype="f").reshape(2, 3, 1, 1)
    found = compiled(factors, backend, *[f"{name}[2, 3, {n}, {n}]"] * 2)(a, definite)
    for index in np.ndindex(2, 3):
        check_factors([x[index] for x in found], a[index], definite[index])


def substitutions(a, b):
    return [
        linalg.solve_triangular(a, b, lower=True),
        linalg.solve_triangular(a.mT, b, unit_diagonal=True),
    ]


@pytest.mark.sample(name=["f64"])
@pytest.mark.parametrize("name", DTYPES)
def test_substitution_is_as_accurate_as_lapacks(name, backend):
    f = compiled(substitutions, backend, f"{name}[s, n, n]", f"{name}[s, n, k]")
    for n, k in zip(SIZES, SIZES[::-1], strict=True):
        a = np.array([np.linalg.qr(x).R.T for x in ill_conditioned(name, n)])
        b = a @ draw(name, 2, n, k)
        for index, (x, y) in enumerate(zip(*f(only_lower(a), b), strict=True)):
            unit = np.triu(a[index].T, 1) + np.eye(n, dtype=a.dtype)
            for matrix, ours, lower in [(a[index], x, True), (unit, y, False)]:
                theirs = scipy.linalg.solve_triangular(matrix, b[index], lower=lower)
                assert_as_stable((matrix, ours), (matrix, theirs), b[index])
    for shape in [(0, 3, 2), (2, 0, 2), (2, 3, 0)]:
        assert (
            f(np.ones((*shape[:2], shape[1]), a.dtype), np.ones(shape, a.dtype))[0].shape == shape
        )


def bad_factors(a):
    return Cholesky()(a), Cholesky(marks_pivot=True)(a), linalg.det(a)


def test_a_bad_pivot_in_any_block_spoils_only_its_own_matrix(backend):
    n = BLOCK + 6
    a = np.tile(np.eye(n) + 0.001, (5, 1, 1))
    a[1, 2, 2] = a[2, n - 3, n - 3] = -1
    a[3, :, BLOCK + 1] = 0
    a[4, n - 2, 1] = np.nan
    found = compiled(bad_factors, backend, "f64[s, n, n]")(a)
    factor, marked, det = compiled(bad_factors, "numpy", "f64[s, n, n]")(a)
    # Beside a pivot that is marked, `np.linalg` raises, and nothing reads the rest.
    for pair in [(found[0], factor), (found[1][[0, 4]], marked[[0, 4]]), (found[2], det)]:
        assert_same(*pair, "order")
    assert found[1][1, 2, 2] == found[1][3, BLOCK + 1, BLOCK + 1] == 0
    assert np.isnan(found[0][:, 0, 0]).tolist() == [False, True, True, True, True]
    assert found[1][2, n - 3, n - 3] == found[2][3] == 0


def cofactors(a):
    return gorg.gradients(linalg.det(a).sum(), a)


def test_the_gradient_of_det_with_and_without_a_zero_pivot(backend):
    n = BLOCK + 6
    regular = draw("f64", 2, n, n) / 5
    singular = regular.copy()
    singular[1, :, 5] = 0
    scaled = regular * np.where(np.arange(n) < n // 2, 1e30, 1e-30)
    for a in (regular, singular, scaled):
        found, expected = (compiled(cofactors, x, "f64[s, n, n]")(a) for x in (backend, "numpy"))
        unit = np.maximum(abs(expected).max(-2, keepdims=True), 1e-300)
        np.testing.assert_allclose(found / unit, expected / unit, atol=1e-10)


def leading_blocks(a):
    def step(i, total):
        corner = a[: 30 * i + 9, : 30 * i + 9]
        return total + linalg.inv(corner).sum() + linalg.cholesky(corner).sum()

    return gorg.fori_loop(0, 3, step, 0.0)


@pytest.mark.sample(backend=["llvm"])
def test_sizes_may_change_in_a_loop(backend):
    a = np.eye(70) + draw("f64", 70, 70) / 100
    found, expected = (compiled(leading_blocks, x, "f64[70, 70]")(a) for x in (backend, "numpy"))
    assert_same(found, expected, "order")


@pytest.mark.parametrize("function", [linalg.cholesky, Factorise()], ids=["cholesky", "lu"])
def test_no_temporary_is_as_large_as_the_matrix(function, backend):
    """The CPU's LU factors are in column-major order, as whatever uses them then reads them."""
    if isinstance(function, Factorise) and backend == "llvm":
        function = lambda a: Factorise()(a)[0].mT  # noqa: E731
    text = compiled(function, backend, "f64[n, n]").explain()
    assert not [line for line in text.splitlines() if line.startswith("slot") and "[n, n]" in line]
