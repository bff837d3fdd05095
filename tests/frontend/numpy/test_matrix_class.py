"""An np.matrix argument means what it does in NumPy, or is refused."""

import numpy as np
import pytest

import gorg

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

A = np.float32([[1, 2], [3, 5]])
V = np.array([2.0, -1])
EXPRESSIONS = """
a * a; a @ a; a ** 3; a ** -1; a ** 0; a * 2; 2.0 * a; np.float32(2) * a; a * k; k * a; a * v.sum()
a + 1; 1 - a; a / 2; -a; abs(a); a > 2; a == a; a + v; v + a; v - a; a / a.shape[0]; divmod(a, 2)[1]
a @ v; v @ a; v * a; a * v[:, None]; a[:, 0] * v; a * [[1], [2]]; [1, 2] * a; (a @ v) * a; V + a
a[0]; a[:, 1]; a[0, 1]; a[0][0]; a[1, :]; a[..., 1]; a[[0, 1], [1, 0]]; a[[1, 0], 1]; a[0, [1, 0]]
a[:1]; list(a)[1]; a.T; a.H; a.I; a.A * a.A; a.A1; a.real; (a * 1j).H; a.conj(); a.astype(int) * a
a.sum(); a.sum(0); a.sum(axis=1); a.max(1); a.mean(-1); a.std(0, ddof=1); np.sum(a, 1); np.mean(a)
a.ravel(); a.flatten(); a.reshape(-1); a.reshape(4, 1); a.transpose(); a.dot(v); a.copy() * a
np.exp(a) * a; np.multiply(a, a); np.power(a, 2); np.dot(a, v); np.dot(v, a); np.trace(a)
np.linalg.inv(a) * a; np.linalg.det(a); np.transpose(a) * a; v * len(a) * a.size
"""


@pytest.mark.parametrize(
    "text", [x.strip() for y in EXPRESSIONS.split(";") for x in y.splitlines() if x]
)
def test_it_gives_what_numpy_does(text):
    f = eval(f"lambda a, v, k: {text}")
    found, expected = (g(np.matrix(A), V, 3) for g in (gorg.jit(f, backend="numpy"), f))
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.__imul__(2),
        lambda a: a.cumsum(0),
        np.sort,
        gorg.exp,
        lambda a: a + np.ones((2, 2, 2)),
    ],
)
def test_the_rest_is_refused(f):
    with pytest.raises(gorg.GorgError, match="np.matrix"):
        gorg.jit(lambda a: f(a) * 2)(np.matrix(A))


def _scaled(a, v):
    outer = np.outer(v, v)
    outer *= a
    return outer


@pytest.mark.parametrize(
    "f",
    [
        lambda a, v: V * a,
        lambda a, v: np.asarray(a) * v,
        lambda a, v: v * isinstance(a, np.matrix),
        _scaled,
    ],
)
def test_beside_an_array(f):
    found, expected = (g(np.matrix(A), V) for g in (gorg.jit(f, backend="numpy"), f))
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected)


def test_a_captured_one_is_refused():
    with pytest.raises(gorg.TypeCheckError, match="np.asarray"):
        gorg.jit(lambda v: np.matrix(A) * v)(V)


def test_calls_with_arrays_and_with_matrices_are_kept_apart():
    square = gorg.jit(lambda a: a * a)
    for given in [A] * 3 + [np.matrix(A)] * 3 + [A] * 3:
        np.testing.assert_array_equal(square(given), given * given, strict=True)


@pytest.mark.parametrize("wrap", [gorg.jit, lambda f: f])
def test_it_has_a_gradient(wrap):
    slope = wrap(gorg.grad(lambda given: np.trace(given["a"] * given["a"])))({"a": np.matrix(A)})
    assert type(slope["a"]) is np.matrix
    np.testing.assert_array_equal(slope["a"], 2 * A.T)
