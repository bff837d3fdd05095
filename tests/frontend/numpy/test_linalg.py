"""`np.linalg` and polynomials at their edges: empty, singular and bad matrices, loops and maps."""

import warnings

import numpy as np
import pytest

import gorg
from gorg.frontend.numpy.functions import FUNCTIONS
from gorg.graph.walk import ancestors
from gorg.ops.shapes.measuring import AsSize

RANDOM = np.random.default_rng(0)
TALL = RANDOM.normal(size=(6, 3))
MATRICES = {
    "tall": TALL,
    "wide": TALL.T.astype(np.float32),
    "complex": TALL[:3] + 1j * TALL[3:],
    "singular": np.diag([3, 0, 1]),
    "deficient": TALL * [1, 0, 1],
    "zero": np.zeros((2, 2)),
    "no rows": np.zeros((0, 3)),
    "no columns": np.zeros((3, 0)),
    "nothing": np.zeros((0, 0)),
    "no batch": np.zeros((0, 2, 2)),
    "batch": TALL.reshape(2, 3, 3),
    "nan": np.full((3, 3), np.nan),
    "vector": TALL[0],
    "half": np.eye(2, dtype=np.float16),
}
EXPRESSIONS = """
eigvalsh(a); abs(eigh(a, "U").eigenvectors); np.sort(abs(eigvals(a))); abs(eig(a)[1]).sum()
svdvals(a); [x.shape for x in svd(a)]; svd(a, False).S; svd(a, hermitian=True).S
qr(a); qr(a, "complete"); qr(a, "r"); qr(a, "raw"); qr(a, "economic"); qr(a, "wrong")
pinv(a); pinv(a, rtol=None); pinv(a, 0.5); pinv(a, hermitian=True); pinv(a, 0.5, rtol=0.5)
matrix_rank(a); matrix_rank(a, 1.5); matrix_rank(a, rtol=0.5); matrix_rank(a, 1, rtol=1)
lstsq(a, np.ones(len(a))); lstsq(a, a, -1); lstsq(a, a[:, :0], 0.5); lstsq(a, np.ones(9))
cond(a); cond(a, -2); cond(a, 1); cond(a, -np.inf); cond(a, "fro"); cond(a, "nuc"); cond(a, 3)
norm(a, 2); norm(a, -2); norm(a, "nuc"); norm(a, 1); norm(a, -1); norm(a, 2, (-1, 0), True)
multi_dot([a]); multi_dot([a, a.T, a]); tensorinv(a, 1); tensorinv(a, 0); matrix_power(a, -2)
"""
# gorg inverts 16-bit floats, and leaves no zeros in the factors of a matrix that is not finite.
DIFFERENT = {"half": ("tensorinv", "matrix_power"), "nan": "qr"}
NAMES = {"np": np} | vars(np.linalg)


def outcome(function, *arrays):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arrays)
    except (IndexError, TypeError, ValueError) as error:
        return error


def assert_as_numpy(function, *arrays, label=""):
    expected = outcome(function, *arrays)
    actual = outcome(gorg.jit(function, backend="numpy"), *arrays)
    if isinstance(expected, Exception):
        assert isinstance(actual, gorg.GorgError), f"{label}: {expected}"
        if isinstance(expected, np.linalg.LinAlgError):
            assert isinstance(actual, np.linalg.LinAlgError), f"{label}: {actual}"
        return
    assert not isinstance(actual, Exception), f"{label}: {actual}"
    assert getattr(actual, "_fields", ()) == getattr(expected, "_fields", ())
    for ours, theirs in zip(gorg.tree.leaves(actual), gorg.tree.leaves(expected), strict=True):
        tolerance = 1e-5 if np.asarray(theirs).dtype == np.float32 else 1e-11
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=label, strict=True)


@pytest.mark.sample(name=["wide", "singular", "no rows"])
@pytest.mark.parametrize("name", MATRICES)
def test_as_numpy(name):
    for expression in EXPRESSIONS.strip().replace("\n", "; ").split("; "):
        if not expression.startswith(DIFFERENT.get(name, ())):
            function = eval(f"lambda a: {expression}", NAMES)
            assert_as_numpy(function, MATRICES[name], label=expression)


def test_every_function_has_a_row():
    assert [x for x in np.linalg.__all__ if f"linalg.{x}" not in FUNCTIONS] == ["LinAlgError"]


def test_a_rank_in_f32_is_decided_from_64_bits():
    a = np.float32([[1, 1], [1, 1 + 2**-23], [1, 1]])
    assert_as_numpy(lambda a: (np.linalg.lstsq(a, a[:, 0])[2], np.linalg.svdvals(a)[1] * 1e7), a)


@pytest.mark.parametrize(
    "p", [[1, -3, 2], [0, 0, 1.0, 0, 1], [2.0, -2, 0, 0], [0, 3.0, 0], [0.0, 0], [5], [], [1j, 2]]
)
def test_polynomials_with_zeros_at_their_ends(p):
    assert_as_numpy(lambda p: np.roots(p) + 0j, np.array(p))
    assert_as_numpy(lambda p: (np.polymul(p, p[::-1]), np.poly(p)), np.array(p))


@pytest.mark.sample(options=["full=True", "w=x, cov=True"])
@pytest.mark.parametrize(
    "options", ["", "full=True", "0.2, True", "w=x, cov=True", "cov='unscaled'", "w=x[1:]"]
)
def test_polyfit(options):
    function = eval(f"lambda x, y: np.polyfit(x, y, 2, {options})")
    x = TALL[:, 0]
    for pair in [
        (x, x**3),
        (x.astype(np.float32), TALL),
        (x[:3], x[3:]),
        (x[:0], x[:0]),
        (x, x[1:]),
    ]:
        assert_as_numpy(function, *pair)


def test_symbolic_sizes_serve_every_shape_and_rank(backend):
    def f(a, b):
        return np.linalg.lstsq(a, b), np.linalg.pinv(a), np.linalg.cond(a), gorg.grad(loss)(a)

    def loss(a):
        rest = np.linalg.svd(a).U[:, 1:]
        return rest[0] @ rest[1] + np.linalg.qr(a, "complete").R[0, -1]

    inputs = [gorg.input("a", "f64[m, n]"), gorg.input("b", "f64[m]")]
    compiled = gorg.compile(inputs, f(*inputs), backend=backend)
    for a in (TALL, TALL.T, TALL[:3], TALL * [1, 0, 1]):
        b = np.arange(len(a)) - 1.5
        for pair in zip(*map(gorg.tree.leaves, (compiled(a, b), f(a, b))), strict=True):
            np.testing.assert_allclose(*pair, 1e-11, 1e-11)


def test_polynomials_of_any_length_share_one_program(backend):
    def f(p):
        return np.roots(p), np.poly(p), np.polymul(p, p), np.polyfit(p, p**3, 1)

    compiled = gorg.jit(f, backend=backend)
    for length in range(3, 9):
        p = np.cos(np.arange(length)) * (np.arange(length) != 3)
        for pair in zip(compiled(p), f(p), strict=True):
            np.testing.assert_allclose(*pair, 1e-11, 1e-11)
    assert compiled.compile_count == 2


def test_a_solution_alone_needs_no_size_from_data():
    a, b = gorg.input("a", "f64[m, n]"), gorg.input("b", "f64[m]")
    for result in (np.linalg.lstsq(a, b)[0], np.polyfit(b, b, 1, cov=True)[1]):
        assert not any(isinstance(node.op, AsSize) for node in ancestors([result]))


def iterated(a, b, count):
    for _ in range(count):
        x, *_ = np.linalg.lstsq(a, b)
        line, residuals, rank, values = np.linalg.lstsq(a[:, :2], b)
        q, r = np.linalg.qr(a)
        scales = np.linalg.svdvals(r) + np.linalg.eigvalsh(r.T @ r) / 9
        b = np.sin(b + q @ (x * scales)) + np.polyfit(a[:, 0], b, 1)[0] + line[0]
        b = b + residuals.sum() / values[0] / rank + abs(np.roots(x)).sum() / 9
    return b


def test_in_a_native_loop_under_grad_and_vmap(backend):
    f = gorg.jit(iterated, backend=backend)
    b = TALL[::-1, 0]
    for count in (2, 3):
        np.testing.assert_allclose(f(TALL, b, np.int64(count)), iterated(TALL, b, count), 1e-10)
    assert f.compile_count == 1
    stack = np.stack([TALL, TALL**2])
    slopes = gorg.vmap(gorg.grad(lambda a, count: iterated(a, b, count).sum()), (0, None))
    found = gorg.jit(slopes, backend=backend)(stack, np.int64(2))
    step = 1e-7 * np.cos(TALL)
    for a, slope in zip(stack, found, strict=True):
        change = iterated(a + step, b, 2).sum() - iterated(a - step, b, 2).sum()
        assert np.vdot(slope, step) == pytest.approx(change / 2, 1e-5)


def test_a_solution_is_mapped_without_a_loop():
    def solution(a):
        x, *_ = np.linalg.lstsq(a, TALL[:, 0])
        return x

    stack = np.stack([TALL**2, TALL * [1, 0, 1]])
    mapped = gorg.vmap(solution)(gorg.constant(stack))
    assert "Scan" not in {type(node.op).__name__ for node in ancestors([mapped])}
    np.testing.assert_allclose(gorg.evaluate(mapped), list(map(solution, stack)), atol=1e-13)


def test_an_error_can_be_caught(backend):
    def f(a):
        try:
            return np.linalg.svdvals(a)[0] + abs(np.linalg.eigvals(a)).max()
        except np.linalg.LinAlgError:
            return -1.0

    compiled = gorg.jit(f, backend=backend)
    for fill in (1.0, np.nan, np.inf):
        assert compiled(np.full((2, 2), fill)) == pytest.approx(4 if fill == 1 else -1)
