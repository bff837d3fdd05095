"""What the table of cases leaves out: written-out sizes, options, bad matrices and bad input."""

import itertools
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import gorg
from gorg import linalg
from tests.ops.case import dominant, shuffled
from tests.ops.checks import assert_same, run


def draw(kind, *shape):
    return kind(np.random.default_rng(shape), shape, None, None)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def assert_all_same(actual, expected):
    for k, pair in enumerate(zip(*map(gorg.tree.leaves, (actual, expected)), strict=True)):
        assert_same(*pair, "order", name=f"result {k}")


def executable(function, *types, backend="llvm"):
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    return gorg.compile(inputs, function(*inputs), backend=backend)


@pytest.fixture(params=["numpy", "known sizes", "symbolic sizes"])
def compute(request):
    """Runs a function through `do`, as steps that are written out, and as loops."""

    def symbolic(function, *arrays):
        types = [f"f64[{', '.join(f'n{size}' for size in x.shape)}]" for x in arrays]
        return executable(function, *types)(*arrays)

    backend = "numpy" if request.param == "numpy" else "llvm"
    return symbolic if "symbolic" in request.param else partial(run, backend=backend)


def everything(library, definite, a, b):
    return [
        library.cholesky(definite),
        library.solve(a, b),
        library.inv(a),
        library.det(a),
        *library.slogdet(a),
    ]


def with_gradients(*inputs):
    results = everything(linalg, *inputs)
    return results, gorg.gradients(sum(gorg.sum(x * x) for x in results), inputs)


def check_known_sizes(batch, n, dtype, backend):
    arrays = [draw(dominant, *batch, n, n), draw(shuffled, *batch, n, n), normal(n, 2)]
    arrays = [x.astype(dtype) for x in arrays]
    results, grads = run(with_gradients, *arrays, backend=backend)
    assert_all_same(results, everything(np.linalg, *arrays))
    assert_all_same(grads, run(with_gradients, *arrays, backend="numpy")[1])


@pytest.mark.sample(n=[0, 1, 2, 7])
@pytest.mark.parametrize(
    ("batch", "n"), [((), 0), ((), 1), ((), 6), ((), 7), ((0,), 2), ((19, 1), 3)], ids=str
)
def test_known_sizes_match_numpy(batch, n):
    check_known_sizes(batch, n, np.float64, "llvm")


def test_known_sizes_match_numpy_in_f32(backend):
    check_known_sizes((), 3, np.float32, backend)


def test_small_matrices_need_no_loop_and_large_ones_no_more_code():
    def solver(n):
        return executable(linalg.solve, f"f64[{n}, {n}]", f"f64[{n}]")

    assert "loop" not in solver(6).explain()
    assert len(executable(linalg.cholesky, "f64[4, 4]").kernels) == 1
    assert len(solver(500).kernels) == len(solver(5000).kernels)


def test_a_solution_a_determinant_and_their_gradients_share_one_factorisation():
    def loss(a, b):
        return gorg.sum(linalg.solve(a, b)) + linalg.slogdet(a).logabsdet

    text = executable(gorg.value_and_grad(loss), "f64[n, n]", "f64[n]").explain()
    assert text.count(" = lu(") == 1


@pytest.mark.parametrize("n", [4, 150])
def test_solve_is_backward_stable_for_an_ill_conditioned_matrix(n, compute):
    left, _, right = np.linalg.svd(normal(n, n))
    a, b = left * np.logspace(0, -12, n) @ right, normal(n)
    a[0, 0] = 1e-30
    x = compute(linalg.solve, a, b)
    assert np.linalg.norm(a @ x - b) < 1e-14 * np.linalg.norm(x)


def test_pivots_differ_across_a_batch(compute):
    a = np.eye(3)[list(itertools.permutations(range(3)))] + 1e-20
    found = compute(lambda x: (linalg.inv(x), linalg.det(x)), a)
    assert_all_same(found, (a.mT, np.array([1.0, -1, -1, 1, 1, -1])))


@pytest.mark.parametrize(
    ("trans", "lower", "unit"),
    [(0, False, True), ("N", True, False), (1, False, False), ("T", True, True)],
)
def test_solve_triangular_reads_and_differentiates_only_its_triangle(trans, lower, unit, compute):
    def both(a, b):
        x = linalg.solve_triangular(a, b, trans=trans, lower=lower, unit_diagonal=unit)
        return x, gorg.gradients(gorg.sum(x), a)

    def expected(a):
        return scipy.linalg.solve_triangular(a, b, trans, lower, unit, check_finite=False)

    is_read = np.tri(3, k=-unit, dtype=bool) if lower else np.tri(3, k=-unit, dtype=bool).T
    a, b = np.where(is_read, draw(dominant, 3, 3), np.nan), normal(3)
    x, grad = compute(both, a, b)
    assert_same(x, expected(a), "order")
    steps = 1e-6 * np.eye(9).reshape(9, 3, 3)
    slopes = [np.sum(expected(a + step) - expected(a - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(grad.ravel(), slopes, atol=1e-8)


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_and_cho_solve_read_one_triangle(upper, compute):
    def both(a, b):
        factor = linalg.cholesky(a, upper=upper)
        return factor, linalg.cho_solve((gorg.where(gorg.isnan(a), a, factor), not upper), b)

    is_read = np.tri(4, dtype=bool).T if upper else np.tri(4, dtype=bool)
    a, b = normal(4, 9) @ normal(4, 9).T, normal(2, 4, 3)
    found = compute(both, np.where(is_read, a, np.nan), b)
    assert_all_same(found, (np.linalg.cholesky(a, upper=upper), np.linalg.solve(a, b)))


def test_only_a_matrix_that_is_not_positive_definite_has_a_nan_factor(compute):
    a = np.array([np.eye(2), [[1, 2], [2, 1]], np.ones((2, 2)), -np.eye(2), [[1, 0], [np.nan, 1]]])
    expected = np.array([np.eye(2), *[[[np.nan, 0], [np.nan, np.nan]]] * 4])
    assert_same(compute(linalg.cholesky, a), expected)


SINGULAR = np.array(
    [
        [[1, 2, 3], [2, 4, 6], [1, 0, 1]],
        [[0, 2, 3], [0, 4, 5], [0, 7, 1]],
        [[1, 2, 3], [2, 4, 1], [4, 8, 5]],
        [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
        np.ones((3, 3)),
        np.zeros((3, 3)),
    ]
)


def test_a_singular_matrix_has_no_solution_and_a_determinant_of_zero(compute):
    _, x, inverse, det, sign, log = compute(
        lambda a, b: everything(linalg, a, a, b), SINGULAR, normal(3, 2)
    )
    assert not np.isfinite(x).all((1, 2)).any()
    assert not np.isfinite(inverse).all((1, 2)).any()
    assert_same([det, sign, log], np.repeat([[0], [0], [-np.inf]], len(SINGULAR), 1))


def test_nan_anywhere_in_a_matrix_reaches_its_determinant(compute):
    a = np.where(np.eye(9).reshape(9, 3, 3), np.nan, np.eye(3))
    assert np.isnan(compute(lambda x: [linalg.det(x), *linalg.slogdet(x)], a)).all()


def test_the_gradient_of_det_at_a_singular_matrix_is_its_cofactors(compute):
    cofactors = np.cross(np.roll(SINGULAR, -1, 1), np.roll(SINGULAR, -2, 1))
    found = compute(gorg.grad(lambda a: gorg.sum(linalg.det(a))), SINGULAR)
    assert_same(found, cofactors, "order")


def test_slogdet_does_not_overflow():
    sign, log = run(linalg.slogdet, np.float32(-1e20) * np.eye(3, dtype="f"), backend="llvm")
    assert (sign, log) == (-1, pytest.approx(60 * np.log(10)))


@pytest.mark.sample(compute=["numpy", "known sizes"])
@pytest.mark.sample(function=[linalg.cholesky])
@pytest.mark.parametrize(
    "function",
    [
        linalg.cholesky,
        linalg.inv,
        lambda a: linalg.solve_triangular(a, a),
        lambda a: linalg.slogdet(a).logabsdet[:, None, None],
    ],
    ids=["cholesky", "inv", "solve_triangular", "slogdet"],
)
def test_a_bad_matrix_that_where_discards_has_a_gradient_of_zero(function, compute):
    def loss(a):
        return gorg.sum(gorg.where(a.any((1, 2)), gorg.sum(function(a), (1, 2)), 0))

    grad = compute(gorg.grad(loss), np.array([draw(dominant, 2, 2), np.zeros((2, 2))]))
    assert np.isfinite(grad).all()
    assert grad[0].any()
    assert not grad[1].any()


def test_a_gradient_of_zero_still_has_a_derivative():
    a, b, target = gorg.constant(draw(shuffled, 3, 3)), gorg.constant(normal(3)), normal(3)
    x = linalg.solve(a, b)
    grad = gorg.gradients(gorg.sum((x - gorg.stop_gradient(x)) ** 2), b)
    inverse = np.linalg.inv(draw(shuffled, 3, 3))
    found = gorg.evaluate(gorg.gradients(grad, b, seed=target))
    assert_same(found, 2 * inverse.T @ inverse @ target, "order")


@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 3, 3), (3,)), ((3, 3, 3), (3, 3)), ((3, 3), (2, 3, 1)), ((4, 1, 3, 3), (2, 3, 5))],
)
def test_batches_broadcast_and_only_one_axis_makes_a_vector(left, right):
    a, b = draw(shuffled, *left), normal(*right)
    assert_same(run(linalg.solve, a, b, backend="llvm"), np.linalg.solve(a, b), "order")


def test_vmap_is_a_batch():
    arrays = draw(dominant, 5, 2, 2), draw(shuffled, 5, 2, 2), normal(2, 3)
    found = gorg.vmap(partial(everything, linalg), in_axes=(0, 0, None))(*arrays)
    assert_all_same(found, everything(np.linalg, *arrays))


def test_forward_mode_matches_finite_differences():
    arrays = draw(dominant, 2, 2), draw(shuffled, 2, 2), normal(2, 3)
    tangents = tuple(normal(*x.shape) + 1 for x in arrays)
    ahead, behind = (
        everything(np.linalg, *(x + step * t for x, t in zip(arrays, tangents, strict=True)))
        for step in (1e-6, -1e-6)
    )
    found = gorg.jvp(partial(everything, linalg), arrays, tangents)[1]
    for slope, a, b in zip(found, ahead, behind, strict=True):
        np.testing.assert_allclose(slope, (a - b) / 2e-6, atol=1e-7)


def test_types_are_inferred_and_integers_become_floats():
    assert gorg.infer(linalg.det) == gorg.types.parse("forall a: Float. a[..s, n, n] -> a[..s]")
    x = linalg.solve(np.array([[2, 0], [0, 4]]), np.array([1, 1], np.float32))
    assert_same(gorg.evaluate(x), np.array([0.5, 0.25]))
    assert linalg.solve(np.eye(2, dtype=np.float32), np.ones(2)).dtype == np.float64


@pytest.mark.parametrize("order", [2, 1, 0, 3, 0.5, -1, -2, np.inf, -np.inf])
def test_vector_norm_is_numpys_and_its_gradient_is_finite_at_zeros(order):
    def norms(library, x):
        return [
            library.vector_norm(x, ord=order),
            library.vector_norm(x, ord=order, axis=1),
            library.vector_norm(x, ord=order, axis=(0, 1), keepdims=True),
        ]

    def both(x):
        return norms(linalg, x), gorg.gradients(gorg.sum(norms(linalg, x)[1] ** 2), x)

    x = np.array([[3.0, -4, 1], [0, 2, -1], [0, 0, 0]])
    found, grad = run(both, x, backend="llvm")
    with np.errstate(divide="ignore"):
        assert_all_same(found, norms(np.linalg, x))
        squares = [
            np.linalg.vector_norm(x[0] + step * np.eye(3), ord=order, axis=1) ** 2
            for step in (1e-6, -1e-6)
        ]
    np.testing.assert_allclose(grad[0], (squares[0] - squares[1]) / 2e-6, rtol=1e-7)
    assert np.isfinite(grad).all()
    assert not grad[2].any()


@pytest.mark.parametrize("order", [2, 1, 0, 3, np.inf])
def test_the_norm_of_an_empty_vector_is_zero(order, compute):
    assert compute(lambda x: linalg.vector_norm(x, ord=order), np.zeros(0)) == 0


@pytest.mark.parametrize("offset", [-5, -1, 0, 2])
def test_diagonal_and_trace_are_numpys(offset):
    def both(library, x):
        return library.diagonal(x, offset=offset), library.trace(x, offset=offset)

    x = np.arange(100, 124, dtype=np.int8).reshape(2, 3, 4)
    assert_all_same(run(lambda x: both(linalg, x), x, backend="llvm"), both(np.linalg, x))


def random_walk_likelihood(noise, ys):
    """A Kalman filter for a walk with steps of unit variance, seen through `noise`."""

    def step(state, y):
        mean, spread = state[0], state[1] + gorg.eye(y.shape[0])
        factor = linalg.cholesky(spread + noise)
        gain = linalg.cho_solve((factor, True), spread).T
        cost = (y - mean) @ linalg.solve(spread + noise, y - mean) / 2
        cost = cost + gorg.sum(gorg.log(linalg.diagonal(factor)))
        return (mean + gain @ (y - mean), spread - gain @ spread), cost

    costs = gorg.scan(step, (gorg.zeros(ys.shape[1]), gorg.zeros_like(noise)), ys)[1]
    return -gorg.sum(costs) - ys.size * np.log(2 * np.pi) / 2


def check_filter(compute):
    def joint(noise):
        steps = np.arange(1, len(ys) + 1)
        covariance = np.kron(np.minimum.outer(steps, steps), np.eye(2)) + np.kron(np.eye(5), noise)
        return scipy.stats.multivariate_normal(cov=covariance).logpdf(ys.ravel())

    noise, ys, direction = np.array([[2, 0.5], [0.5, 1]]), normal(5, 2), np.array([[1, 2], [2, -3]])
    value, grad = compute(gorg.value_and_grad(random_walk_likelihood), noise, ys)
    assert value == pytest.approx(joint(noise), rel=1e-12)
    slope = (joint(noise + 1e-6 * direction) - joint(noise - 1e-6 * direction)) / 2e-6
    assert np.sum(grad * direction) == pytest.approx(slope, rel=1e-6)


@pytest.mark.sample(compute=["numpy", "known sizes"])
def test_a_kalman_filter_has_the_joint_density_and_its_gradient(compute):
    check_filter(compute)


@pytest.mark.sweep
def test_a_kalman_filter_runs_on_opencl(opencl):
    check_filter(partial(run, backend=opencl))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: linalg.inv(x("f64[2, 3]")), r"inv: .* square matrix.*f64\[2, 3\]"),
        (lambda x: linalg.det(x("f64[3]")), "det: .* square matrix"),
        (lambda x: linalg.cholesky(x("f64[n, m]")), "cholesky: .* square matrix"),
        (lambda x: linalg.solve(x("f64[3, 3]"), x("f64[2]")), "solve: .* needs 3 rows"),
        (lambda x: linalg.solve(x("f64[3, 3]"), x("f64[]")), "needs 3 rows"),
        (lambda x: linalg.solve(x("f64[5, 3, 3]"), x("f64[5, 3]")), "needs 3 rows"),
        (lambda x: linalg.solve(x("f64[4, 3, 3]"), x("f64[5, 3, 1]")), "solve: .*broadcast"),
        (lambda x: linalg.cho_solve(np.eye(2), x("f64[2]")), r"pair \(factor, lower\)"),
        (lambda x: linalg.cho_solve((np.eye(2), "L"), x("f64[2]")), "lower is True or False"),
        (lambda x: linalg.solve_triangular(np.eye(2), x("f64[2]"), "X"), "trans is"),
        (lambda x: linalg.solve_triangular(np.eye(2), x("f64[2]"), lower="U"), "lower is"),
        (lambda x: linalg.vector_norm(x("f64[2]"), ord="fro"), "ord is a number"),
        (lambda x: linalg.outer(x("f64[2, 2]"), x("f64[2]")), "must be a vector"),
        (lambda x: linalg.trace(x("f64[2]")), "trace: .* no axis -2"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(gorg.GorgError, match=message):
        build(lambda text: gorg.input("x", text))


def with_eigenvalues(values):
    basis, _ = np.linalg.qr(normal(len(values), len(values)))
    return basis * values @ basis.T


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_eigenvalues_of_hard_matrices(backend):
    f = executable(linalg.eigvalsh, "f64[n, n]", backend=backend)
    spectra = [[], [3.0], [0.0] * 4, [1.0] * 5 + [2.0] * 5, np.logspace(-15, 0, 40), normal(25)]
    for values, unit in itertools.product(spectra, (1, 1e-200, 1e200)):
        matrix = with_eigenvalues(np.array(values)) * unit
        np.testing.assert_allclose(f(matrix) / unit, np.sort(values), rtol=0, atol=1e-13)
    assert np.isnan(f(np.diag([1.0, np.inf]))).all()


def test_repeated_eigenvalues_have_a_gradient():
    def squares(x):
        return np.sum(np.linalg.eigvalsh(x, "U") ** 2)

    x = np.diag([2.0, 2.0, 3.0])
    np.testing.assert_allclose(gorg.jit(gorg.grad(squares))(x), 2 * x)
    np.testing.assert_allclose(gorg.jvp(squares, (x,), (np.ones((3, 3)),))[1], 14)


@pytest.mark.parametrize("lower", [False, True])
def test_an_infinity_reaches_only_the_elements_that_are_solved_after_it(lower, backend):
    a, b = draw(dominant, 19, 19).astype(np.float32), normal(19, 19).astype(np.float32)
    np.fill_diagonal(b, np.inf)
    x = run(partial(linalg.solve_triangular, lower=lower), a, b, backend=backend)
    is_reached = np.tri(19, dtype=bool) if lower else np.tri(19, dtype=bool).T
    np.testing.assert_array_equal(~np.isfinite(x), is_reached)
    assert np.isinf(x.diagonal()).all()
