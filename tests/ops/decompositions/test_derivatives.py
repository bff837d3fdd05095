"""What the table of cases leaves out: other shapes, repeated values and deficient ranks."""

import numpy as np
import pytest

import gorg
from gorg import linalg
from gorg.graph.walk import ancestors
from gorg.ops.products.contraction import Contract
from gorg.types.dtypes import C128, F64, NAMES
from tests.ops.case import normal
from tests.ops.decompositions.cases import adjoint, weighted

TALL, WIDE, SQUARE = (5, 3), (3, 5), (4, 4)


def draw(shape, dtype=F64, seed=0):
    return normal(np.random.default_rng([seed, *shape]), shape, dtype)


def span(vectors):
    return vectors @ adjoint(vectors)


def by_svd(x, f):
    u, values, vh = np.linalg.svd(x)
    count = min(x.shape)
    return weighted(u[:, :count], f(values)) @ vh[:count]


def by_eigh(x, f):
    values, vectors = np.linalg.eigh(x)
    return weighted(vectors, f(values)) @ adjoint(vectors)


def by_qr(x):
    q, r = np.linalg.qr(x, "complete")
    return np.concatenate([q[:, : min(x.shape)], r, span(q[:, min(x.shape) :])], axis=1)


def by_eig(x):
    """The square hides a sign, which LAPACK leaves open, and keeps the phase."""
    values, vectors = np.linalg.eig(x)
    return vectors**2 @ np.exp(values)


def by_lstsq(x):
    solution, residuals, _, values = np.linalg.lstsq(x, np.sin(x[:, :2]))
    return solution * values.sum() + residuals.sum()


def assert_differentiable(function, x):
    """Against differences of plain NumPy: both modes, and then each of those of each."""
    shape = np.shape(function(x))
    weights = draw(shape, C128, 1)
    first, second = (draw(x.shape, x.dtype, seed) for seed in (2, 3))

    def loss(x):
        return np.sum(np.sin(np.real(function(x) * weights) / 4))

    def forward(f, direction):
        return lambda x: gorg.jvp(f, (x,), (direction,))[1]

    def reverse(f, direction):
        return lambda x: np.sum(np.real(np.conj(gorg.grad(f)(x)) * direction))

    def differences(f, direction):
        def slope(x):
            near, far = (f(x + h * direction) - f(x - h * direction) for h in (1e-4, 2e-4))
            return (8 * near - far) / 12e-4

        return slope

    def evaluated(f):
        return gorg.jit(f, backend="numpy")(x)

    slope = differences(loss, first)
    for inner in (forward, reverse):
        assert evaluated(inner(loss, first)) == pytest.approx(slope(x), 1e-7, 1e-8)
        for outer in (forward, reverse):
            found = evaluated(outer(inner(loss, first), second))
            assert found == pytest.approx(differences(slope, second)(x), 1e-5, 1e-5)


OF_ANY_SHAPE = {
    "svd": lambda x: by_svd(x, np.sqrt),
    "left span": lambda x: span(np.linalg.svd(x).U[:, 2:]),
    "right span": lambda x: span(adjoint(np.linalg.svd(x).Vh[2:])),
    "qr": by_qr,
    "r": lambda x: np.linalg.qr(x, "r"),
    "pinv": np.linalg.pinv,
    "truncated": lambda x: np.linalg.pinv(x, 0.6),
    "lstsq": by_lstsq,
    "truncated lstsq": lambda x: np.linalg.lstsq(x, x[:, 0] ** 2, 0.6)[0],
    "cond": np.linalg.cond,
}
OF_SQUARES = {
    "eigh": lambda x: by_eigh(x, np.exp),
    "upper": lambda x: span(np.linalg.eigh(x, "U").eigenvectors[:, :1]),
    "eig": by_eig,
    "hermitian pinv": lambda x: np.linalg.pinv(x, hermitian=True),
    "hermitian svd": lambda x: np.linalg.svd(x, hermitian=True).S,
    "cond": lambda x: np.linalg.cond(x, "nuc"),
    "roots": lambda x: np.sum(np.exp(np.roots(x[0]) / 4)),
    "polyfit": lambda x: np.polyfit(x[0], x[1:3].T, 2, w=x[3]),
}
both_dtypes = pytest.mark.parametrize("dtype", [F64, C128], ids=NAMES.get)


@pytest.mark.sample(name=["svd", "qr", "truncated"], shape=[WIDE], dtype=[C128])
@both_dtypes
@pytest.mark.parametrize("shape", [TALL, WIDE, SQUARE], ids=str)
@pytest.mark.parametrize("name", OF_ANY_SHAPE)
def test_to_second_order(name, shape, dtype):
    assert_differentiable(OF_ANY_SHAPE[name], draw(shape, dtype))


@pytest.mark.sample(name=["eig", "polyfit"], dtype=[F64])
@both_dtypes
@pytest.mark.parametrize("name", OF_SQUARES)
def test_squares_to_second_order(name, dtype):
    assert_differentiable(OF_SQUARES[name], draw(SQUARE, dtype))


def solution(a):
    return np.linalg.lstsq(a, np.arange(len(a)), 1e-9)[0]


@pytest.mark.sample(function=[solution], shape=[TALL])
@pytest.mark.parametrize("shape", [TALL, WIDE, SQUARE], ids=str)
@pytest.mark.parametrize("function", [lambda a: np.linalg.pinv(a, 1e-9), solution])
def test_least_squares_at_repeated_values_and_at_a_deficient_rank(function, shape):
    assert_differentiable(function, np.eye(*shape))
    right = np.eye(2, shape[1])
    assert_differentiable(lambda x: function(x @ (right + x[:2, :1] / 4)), np.eye(shape[0], 2))


def in_both_modes(f, x):
    slope = gorg.jit(lambda x, direction: gorg.jvp(f, (x,), (direction,))[1], backend="numpy")
    slopes = [slope(x, direction) for direction in np.eye(x.size).reshape(-1, *x.shape)]
    return gorg.jit(gorg.grad(f), backend="numpy")(x), np.reshape(slopes, x.shape)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.linalg.norm(x, "nuc"), np.eye(3), np.eye(3)),
        (lambda x: np.linalg.norm(x, "nuc"), np.eye(2, 4), np.eye(2, 4)),
        (lambda x: np.log(np.linalg.eigvalsh(x)).sum(), 2 * np.eye(3), np.eye(3) / 2),
        (lambda x: np.sum(np.linalg.svd(x).S ** 2), np.ones((4, 3)), np.full((4, 3), 2)),
        (lambda x: np.sum(np.linalg.svdvals(x) ** 2), np.zeros((2, 3)), np.zeros((2, 3))),
        (lambda x: np.sum(np.linalg.eigvals(x) ** 2).real, np.eye(3), 2 * np.eye(3)),
        (lambda x: np.sum(np.linalg.eigvalsh(x, "U") ** 2), np.eye(2), 2 * np.eye(2)),
    ],
)
def test_repeated_values_have_a_gradient(f, x, expected):
    for found in in_both_modes(f, x):
        np.testing.assert_allclose(found, expected, atol=1e-14)
    node = gorg.input("x", "f64[m, n]" if len(x) != len(x.T) else "f64[n, n]")
    tape = gorg.Tape({node: x})
    tape.backward(f(node))
    np.testing.assert_allclose(tape.grad(node), expected, atol=1e-14)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.linalg.eigh(x)[1][1, 0] * np.linalg.eigh(x)[1][0, 0], np.diag([0.0, 1, 1])),
        (lambda x: span(np.linalg.svd(x).Vh[-1:].T)[0, 2], np.diag([1.0, 1, 0])),
        (lambda x: span(np.linalg.svd(x).Vh[-1:].T)[0, 2], np.eye(5, 3) * [1, 1, 0]),
        (lambda x: span(np.linalg.svd(x).U[:, :1])[0, 2], np.ones((4, 3))),
    ],
)
def test_a_vector_has_a_gradient_where_other_values_repeat(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    expected = np.reshape([f(x + step) - f(x - step) for step in steps], x.shape) / 2e-6
    assert expected.any()
    for found in in_both_modes(f, x):
        np.testing.assert_allclose(found, expected, atol=1e-8)


ROTATED = span(np.linalg.qr(draw((3, 3))).Q)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: by_eigh(x, np.exp), np.eye(3)),
        (lambda x: by_eigh(x, np.exp), ROTATED),
        (lambda x: by_eigh(x, np.log), np.eye(3)),
        (lambda x: by_svd(x, np.log), np.eye(3)),
        (lambda x: by_svd(x, np.sin), np.eye(3, 2) * [1, 0]),
        (lambda x: np.matmul(*np.linalg.qr(x)), np.array([[1.0, 1], [0, 0], [0, 0]])),
        (lambda x: np.linalg.eigvals(x) ** 2, np.array([[1.0, 1], [0, 1]])),
        (lambda x: np.linalg.svd(x).U[:, -1], draw(TALL)),
        (lambda x: np.linalg.qr(x, "complete").Q[:, -1], draw(TALL)),
    ],
)
def test_a_gradient_that_cannot_be_had_is_nan(f, x):
    weights = draw(np.shape(f(x)))
    found = gorg.jit(gorg.grad(lambda x: np.sum(np.real(f(x)) * weights)), backend="numpy")(x)
    assert np.isnan(found).any()


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("values_of", [np.linalg.eigvalsh, np.linalg.svdvals, np.linalg.eigvals])
def test_second_derivatives_at_repeated_values_are_not_finite_and_wrong(values_of, shift):
    def f(x):
        return np.sum((values_of(x) - shift) ** 2).real

    assert np.isnan(gorg.jit(gorg.hessian(f), backend="numpy")(np.eye(2))[1, 0]).any()


def exponential(x):
    values, vectors = np.linalg.eig(x)
    return (vectors * np.exp(values) @ np.linalg.inv(vectors)).real


def difference(x):
    values, vectors = np.linalg.eigh(x)
    return (vectors * values - vectors) @ vectors.T


@pytest.mark.parametrize(
    "f", [lambda x: by_eigh(x, np.log), lambda x: by_svd(x, np.log), exponential, difference]
)
def test_no_zero_and_no_cancellation_hides_a_tie(f):
    """The true slope is not 0, and all of it comes from the vectors."""
    for found in in_both_modes(lambda x: f(x)[1, 0], np.eye(3)):
        assert np.isnan(found[1, 0])


@pytest.mark.parametrize("outer", [gorg.jacobian, lambda f: gorg.grad(lambda x: f(x)[1, 0])])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: by_eigh(x, lambda w: (w - 1) ** 2)[1, 1], np.eye(3)),
        (lambda x: exponential(x)[0, 1], weighted(np.linalg.qr(draw((3, 3))).Q, np.array([1, 1, 2]))
            @ np.linalg.qr(draw((3, 3))).Q.T),
        (lambda x: np.linalg.qr(x, "complete").Q[0, -1] ** 2, draw(TALL)),
    ],
)  # fmt: skip
def test_a_gradient_that_is_nan_has_no_finite_derivative(f, x, outer):
    assert np.isnan(gorg.jit(outer(gorg.grad(f)), backend="numpy")(x)).any()


def test_a_weight_that_stays_zero_at_a_tie_leaves_its_vectors_out():
    def f(x):
        return by_eigh(x, lambda w: np.where(w > 0.5, w**2, 0))[2, 0]

    x = np.diag([0.0, 0, 2])
    expected = np.zeros((3, 3))
    expected[2, 0] = 2
    for found in in_both_modes(f, x):
        np.testing.assert_allclose(found, expected, atol=1e-14)


def test_a_loop_over_repeated_values_and_their_vectors_raises():
    def logarithm(x, first=0):
        values, vectors = np.linalg.eigh(x)
        values, vectors = values[first:], vectors[:, first:]
        total = 0.0
        for k in range(len(values)):
            total += np.log(values[k]) * vectors[-1, k] * vectors[0, k]
        return total

    x = np.diag([1.0, 1, 2, 3, 4, 5])
    for f in gorg.grad(logarithm), lambda x: gorg.jvp(logarithm, (x,), (np.ones((6, 6)),)):
        with pytest.raises(np.linalg.LinAlgError, match="repeated values"):
            gorg.jit(f)(x)
    found = gorg.jit(gorg.grad(lambda x: logarithm(x, 2)))(x)
    assert found[5, 0] == pytest.approx(np.log(5) / 4)


def test_the_greatest_eigenvalue_has_a_hessian_where_others_repeat():
    hessian = gorg.hessian(lambda x: np.linalg.eigvalsh(x)[-1])
    found = gorg.jit(hessian, backend="numpy")(np.diag([1.0, 1, 3]))
    expected = np.zeros((3, 3, 3, 3))
    expected[2, 0, 2, 0] = expected[2, 1, 2, 1] = 1
    np.testing.assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: linalg.eigh(x)[1] ** 2,
        lambda x: abs(linalg.eig(x)[1]),
        lambda x: linalg.svd(x).U ** 2,
        lambda x: linalg.qr(x).Q,
        linalg.pinv,
    ],
)
def test_a_discarded_matrix_adds_nothing(f):
    x = draw((2, 3, 3))
    x[1, 2, 0] = np.nan
    found = gorg.jit(gorg.grad(lambda x: f(x)[0, 0, 1]), backend="numpy")(x)
    assert np.isfinite(found).all()
    assert found[0].any()
    assert not found[1].any()


@pytest.mark.parametrize("values_of", [np.linalg.eigvalsh, lambda x: np.linalg.svd(x).S])
def test_the_gradient_of_values_alone_is_one_product(values_of):
    x = gorg.input("x", "f64[n, n]")
    gradient = gorg.gradients(values_of(x).sum(), x)
    assert sum(isinstance(node.op, Contract) for node in ancestors([gradient])) == 1


def test_roots_move_with_coefficients_that_are_zero():
    def f(p):
        return np.sum(np.roots(p) * np.array([1, 10])).real

    # The roots of `x**2 - 2 x` are 2 and 0, where its slopes are 2 and -2.
    expected = -(2.0 ** np.arange(3, -1, -1)) / 2 + [0, 0, 0, 5]
    np.testing.assert_allclose(gorg.grad(f)(np.array([0, 1.0, -2, 0])), expected)


def test_reflectors_have_no_derivative():
    with pytest.raises(gorg.TypeCheckError, match="no derivative in mode 'raw'"):
        gorg.grad(lambda x: np.linalg.qr(x, "raw")[1].sum())(np.eye(2))
