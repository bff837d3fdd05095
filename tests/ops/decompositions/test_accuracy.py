"""Residuals and orthogonality of compiled code on hard matrices, beside those of NumPy."""

import functools
import itertools

import numpy as np
import pytest

import gorg
from gorg import linalg
from gorg.types.dtypes import C64, C128, F32, F64, NAMES
from tests.ops.case import normal
from tests.ops.checks import run
from tests.ops.decompositions.cases import adjoint, weighted

SPECTRA = {
    "spread": lambda count, eps: np.linspace(1, 2, count),
    "graded": lambda count, eps: np.geomspace(1, eps, count),
    "deficient": lambda count, eps: 1.0 * (np.arange(count) < count / 2),
    "clustered": lambda count, eps: 1 + np.arange(count) % 3 * eps**0.5,
    "zero": lambda count, eps: np.zeros(count),
}
# A batch, and the sides of each matrix. Symmetric and square ones take the first side twice.
SHAPES = [
    *(
        (m, n)
        for m, n in [(1, 1), (2, 2), (3, 1), (4, 9), (17, 17), (33, 20), (70, 150), (150, 90)]
    ),
    *((20, m, n) for m, n in [(1, 1), (2, 2), (3, 3), (4, 2), (5, 7), (8, 8), (13, 6), (16, 16)]),
]


def unitary(rng, shape, dtype):
    return np.linalg.qr(normal(rng, shape, dtype)).Q


def matrices(shape, dtype, kind):
    """Each spectrum near 1, and one near each end of the range in which squares overflow."""
    *batch, m, n = shape
    n = m if kind in ("eigh", "eig") else n
    count = min(m, n)
    limits = np.finfo(dtype)
    rng = np.random.default_rng(shape)
    units = [("graded", float(limits.max) ** power) for power in (0.6, -0.6)]
    for name, unit in [*zip(SPECTRA, itertools.repeat(1.0)), *units]:
        values = SPECTRA[name](count, float(limits.eps))
        left, right = (unitary(rng, (*batch, side, count), dtype) for side in (m, n))
        if kind == "eigh":
            right = left * (-1) ** np.arange(count)
        yield name, unit, (weighted(left, values) @ adjoint(right) * unit).astype(dtype)


def departure(x):
    return adjoint(x) @ x - np.eye(x.shape[-1])


def errors_of_eigh(a, values, vectors):
    assert (np.diff(values) >= 0).all()
    lower = np.tril(a, -1)
    whole = lower + adjoint(lower) + np.eye(a.shape[-1]) * a.real
    return whole @ vectors - weighted(vectors, values), departure(vectors)


def errors_of_eig(a, values, vectors):
    greatest = abs(vectors).max(-2)
    real = abs(np.where(vectors.imag == 0, vectors.real, 0)).max(-2)
    lengths = np.linalg.norm(vectors, axis=-2)
    return a @ vectors - weighted(vectors, values), lengths - 1, greatest - real


def errors_of_svd(a, u, values, vh):
    assert (np.diff(values) <= 0).all()
    assert (values.real >= 0).all()
    count = values.shape[-1]
    return weighted(u[..., :count], values) @ vh[..., :count, :] - a, departure(u), departure(vh.mT)


def errors_of_qr(a, q, r):
    assert not np.tril(r, -1).any()
    assert not np.linalg.diagonal(r).imag.any()
    return q @ r - a, departure(q)


# The options, the errors, and which result grows with the matrix.
KINDS = {
    "eigh": ({}, errors_of_eigh, 0),
    "eig": ({}, errors_of_eig, 0),
    "svd": ({"full_matrices": False}, errors_of_svd, 1),
    "svd-full": ({}, errors_of_svd, 1),
    "qr": ({}, errors_of_qr, 1),
    "qr-full": ({"mode": "complete"}, errors_of_qr, 1),
}


@functools.cache
def compiled(kind, dtype, axes, values_only=False):
    x = gorg.input("x", f"{NAMES[dtype]}[{axes}]")
    results = getattr(linalg, kind.split("-")[0])(x, **KINDS[kind][0])
    return gorg.compile([x], results[KINDS[kind][2]] if values_only else results, backend="llvm")


def assert_accurate(kind, dtype, shape, *, is_static):
    options, errors_of, growing = KINDS[kind]
    # NumPy computes 32 bits in 64, so its errors there are only those of the last rounding.
    allowance = 8 * max(shape[-2:]) ** 0.5 * np.finfo(dtype).eps

    def errors(a, unit, results):
        wide = [x.astype(complex) / (unit if k == growing else 1) for k, x in enumerate(results)]
        return np.array([abs(x).max() for x in errors_of(a.astype(complex) / unit, *wide)])

    for name, unit, a in matrices(shape, dtype, kind):
        symbols = ["b"] * (a.ndim - 2) + ["m", "m" if kind in ("eigh", "eig") else "n"]
        axes = ", ".join(map(str, a.shape if is_static else symbols))
        ours = compiled(kind, dtype, axes)(a)
        theirs = getattr(np.linalg, kind.split("-")[0])(a, **options)
        assert [x.shape for x in ours] == [x.shape for x in theirs]
        bounds = 4 * errors(a, unit, theirs) + allowance
        assert (errors(a, unit, ours) <= bounds).all(), (name, unit, shape)
        if kind in ("eigh", "svd"):
            alone = compiled(kind, dtype, axes, values_only=True)(a)
            assert abs(alone - theirs[growing]).max() / unit <= 4 * allowance, (name, unit, shape)


every_dtype = pytest.mark.parametrize("dtype", [F64, F32, C128, C64], ids=NAMES.get)


@pytest.mark.sample(dtype=[F64])
@pytest.mark.sample(dtype=[C64], kind=["eigh", "svd"])
@every_dtype
@pytest.mark.parametrize("kind", KINDS)
def test_with_symbolic_sizes(kind, dtype):
    for shape in SHAPES:
        assert_accurate(kind, dtype, shape, is_static=False)


@pytest.mark.sample(dtype=[F32], shape=[(20, 3, 3)])
@every_dtype
@pytest.mark.parametrize("shape", [x for x in SHAPES if max(x[-2:]) < 10], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_with_small_known_sizes(kind, shape, dtype):
    assert_accurate(kind, dtype, shape, is_static=True)


@pytest.mark.sample(dtype=[F64])
@every_dtype
def test_least_squares_and_the_pseudo_inverse(dtype):
    def both(a, b):
        return np.linalg.lstsq(a, b, rcond), linalg.pinv(a, rtol=rcond)

    eps = float(np.finfo(dtype).eps)
    rcond = 1.1 * eps**0.25
    inputs = [gorg.input("a", f"{NAMES[dtype]}[m, n]"), gorg.input("b", f"{NAMES[dtype]}[m, 2]")]
    f = gorg.compile(inputs, both(*inputs), backend="llvm")
    for shape in (x for x in SHAPES if len(x) == 2):
        for name, unit, a in matrices(shape, dtype, "lstsq"):
            b = normal(np.random.default_rng(0), (len(a), 2), dtype).astype(dtype)
            (x, _, rank, values), inverse = f(a, b)
            expected, _, true_rank, true_values = np.linalg.lstsq(a, b, rcond)
            assert rank == true_rank, (name, shape)
            assert abs(values - true_values).max() / unit < 100 * eps, (name, shape)
            condition = values[0] / values[rank - 1] if rank else 1
            for found in (x, inverse @ b):
                error = abs(found - expected).max()
                assert error <= 200 * eps * condition * abs(expected).max(), (name, shape)


@pytest.mark.sample(size=[3])
@pytest.mark.parametrize("size", [1, 3, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_a_matrix_that_is_not_finite_leaves_the_rest_of_the_batch_right(kind, size, backend):
    options, errors_of, _ = KINDS[kind]
    a = np.random.default_rng(0).normal(size=(20, size, size))
    a[[2, 19], -1, 0] = np.nan, np.inf
    results = run(lambda x: getattr(linalg, kind.split("-")[0])(x, **options), a, backend=backend)
    is_bad = ~np.isfinite(a).all((1, 2))
    if kind.startswith("qr"):
        for ours, theirs in zip(results, np.linalg.qr(a, **options), strict=True):
            np.testing.assert_array_equal(np.isfinite(ours), np.isfinite(theirs))
    else:
        assert all(np.isnan(x[is_bad]).all() for x in results)
    for error in errors_of(a[~is_bad], *(x[~is_bad] for x in results)):
        assert abs(error).max() < 1e-12


def test_eigh_reads_only_the_lower_triangle_and_the_real_diagonal(backend):
    a = normal(np.random.default_rng(0), (4, 4), C128)
    expected = np.linalg.eigvalsh(a)
    a[np.triu_indices(4, 1)] = np.nan
    a.imag[np.diag_indices(4)] = np.nan
    np.testing.assert_allclose(run(linalg.eigvalsh, a, backend=backend), expected, 1e-13)
