"""Derivatives with complex values. A gradient is `d/dx + 1j * d/dy`, as in PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gorg
from gorg.linalg import vector_norm
from gorg.ops.elementwise.complexes import angle
from tests.ops.case import normal
from tests.ops.checks import run

RNG = np.random.default_rng(0)
Z, W, V = (normal(RNG, 3, np.dtype(complex)) for _ in range(3))
A = normal(RNG, (4, 3), np.dtype(complex))
X = np.array([0.3, -0.7, 1.1])


def slopes(f, z, step=1e-6):
    """The gradient of a real function, by central differences in each part."""
    units = [1, 1j] if np.iscomplexobj(z) else [1]
    moves = [[step * unit * one for one in np.eye(len(z))] for unit in units]
    found = [[(f(z + move) - f(z - move)) / (2 * step) for move in part] for part in moves]
    return np.array(units) @ np.array(found)


def computed(f):
    return lambda z: gorg.evaluate(f(gorg.constant(z)))


def recurrent(z):
    last, ys = gorg.scan(lambda h, x: (gorg.tanh(h * z / 4 + x), abs(h)), z, A / 4)
    return gorg.sum(last.imag) + gorg.sum(ys)


def repeated(z):
    def step(state):
        return state[0] + 1, state[1] * gorg.conj(z) / 2 + z

    return abs(gorg.while_loop(lambda state: state[0] < 3, step, (0, z), max_steps=5)[1]).sum()


def branching(z):
    def chosen(x):
        return gorg.cond(x.real > 0, lambda: gorg.exp(x), lambda: gorg.conj(x) * x * 1j)

    return gorg.sum(gorg.vmap(chosen)(z) * W).real + chosen(z[1]).imag


LOSSES = {
    "least squares": lambda z: gorg.sum(abs(A @ z - A @ W) ** 2),
    "vecdot": lambda z: gorg.vecdot(z, z * W).imag,
    "einsum": lambda z: gorg.einsum("i,ji,jk,k", z, A, A.conj(), gorg.conj(z)).real,
    "angle": lambda z: gorg.sum(angle(z * W) ** 2),
    "spread": lambda z: gorg.std(z * z) + gorg.var(z, correction=1) + vector_norm(z, ord=3),
    "products": lambda z: (gorg.prod(z) * gorg.cumulative_prod(z)[1]).imag,
    "order": lambda z: (gorg.sum(gorg.sort(z) * W) + gorg.max(z) * gorg.min(z)).real,
    "indices": lambda z: abs(z[[0, 0, 2]].at[1].add(z[1] ** 2).sum()),
    "scan": recurrent,
    "while_loop": repeated,
    "branches under vmap": branching,
}
each_loss = pytest.mark.parametrize("name", LOSSES)


@each_loss
def test_every_driver_gives_the_direction_of_steepest_ascent(name):
    f = LOSSES[name]
    z = gorg.input("z", "c128[3]")
    y = f(z)
    expected = slopes(lambda value: gorg.evaluate(y, {z: value}), Z)
    tape = gorg.Tape({z: Z}, watch=True)
    tape.backward(y)
    for found in (
        gorg.evaluate(gorg.gradients(y, z), {z: Z}),
        tape.grad(z),
        gorg.grad(f)(Z),
        gorg.vjp(f, Z)[1](1.0)[0],
    ):
        assert found.dtype == Z.dtype
        assert_allclose(found, expected, 1e-6, 1e-8)
    assert_allclose(gorg.jvp(f, (Z,), (V,))[1], np.vdot(expected, V).real, 1e-6)


@pytest.mark.sample(name=["least squares", "angle", "spread"])
@each_loss
def test_second_derivatives_in_both_modes(name):
    gorg.check_gradients(LOSSES[name], Z)
    gorg.check_gradients(lambda x: LOSSES[name](gorg.exp(1j * x) + x), X)


@pytest.mark.sample(name=["least squares", "scan"])
@each_loss
def test_compiled_gradients_for_a_batch(name, compiled_backend):
    batch = np.stack([Z, W])
    found = run(gorg.vmap(gorg.grad(LOSSES[name])), batch, backend=compiled_backend)
    assert_allclose(found, [slopes(computed(LOSSES[name]), z) for z in batch], 1e-6, 1e-8)


def test_a_holomorphic_function_pushes_by_its_derivative_and_pulls_by_the_conjugate():
    assert_allclose(gorg.jvp(gorg.sin, (Z,), (V,))[1], np.cos(Z) * V)
    assert_allclose(gorg.vjp(gorg.sin, Z)[1](V)[0], np.cos(Z).conj() * V)
    z = gorg.input("z", "c128[3]")
    seeded = gorg.gradients(gorg.sin(z), z, seed=V)
    assert_allclose(gorg.evaluate(seeded, {z: Z}), np.cos(Z).conj() * V)


def test_a_gradient_has_the_dtype_of_its_argument():
    def f(x, z):
        return gorg.sum(abs(x * z * W) ** 2)

    to_x, to_z = gorg.grad(f, (0, 1))(X.astype(np.float32), Z.astype(np.complex64))
    assert (to_x.dtype, to_z.dtype) == (np.float32, np.complex64)
    assert_allclose(to_x, 2 * X * abs(Z * W) ** 2, 1e-6)
    assert_allclose(to_z, 2 * Z * abs(X * W) ** 2, 1e-6)
    assert gorg.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 + 8j)


def test_a_tape_has_the_gradient_of_an_inner_node():
    x = gorg.input("x", "f64[3]")
    z = x * W
    tape = gorg.Tape({x: X})
    tape.backward(gorg.sum(abs(z) ** 2))
    assert_allclose(tape.grad(z), 2 * X * W)


def test_a_complex_result_needs_a_seed():
    z = gorg.input("z", "c128[]")
    for call in (
        lambda: gorg.gradients(z * z, z),
        lambda: gorg.grad(gorg.exp)(1j),
        lambda: gorg.Tape({z: 1j}).backward(z * z),
    ):
        with pytest.raises(gorg.TypeCheckError, match="must be real"):
            call()


def test_the_checker_notices_a_missing_conjugate():
    class Twist(gorg.Op):
        def type(self):
            return gorg.types.parse("c128[n] -> c128[n]")

        def do(self, z):
            return z.conj()

        def sym_diff(self, inputs, output, grad):
            return [grad]

    with pytest.raises(gorg.NumericsError, match="order 1"):
        gorg.check_gradients(Twist(), Z)


@pytest.mark.parametrize("rows", [1, 4])
def test_the_jacobian_of_a_complex_result_is_the_same_in_either_mode(rows):
    expected = 1j * A[:rows] * np.exp(1j * X)
    for x, dtype in (X, np.complex128), (X.astype(np.float32), np.complex64):
        found = gorg.jacobian(lambda x: A[:rows] @ gorg.exp(1j * x))(x)
        assert found.dtype == dtype
        assert_allclose(found, expected, 1e-6)


def test_hessians_with_complex_insides():
    assert_allclose(gorg.hessian(lambda x: abs(W @ x) ** 2)(X), 2 * np.outer(W.conj(), W).real)
    assert_allclose(gorg.hessian(lambda x: gorg.exp(W @ x))(X), np.exp(W @ X) * np.outer(W, W))


@pytest.mark.parametrize("transform", [gorg.jacobian, gorg.hessian])
def test_there_is_no_matrix_for_a_complex_argument(transform):
    with pytest.raises(gorg.TypeCheckError, match="take the parts as two arguments"):
        transform(lambda z: abs(z).sum())(Z)


# Each is `c * sum(abs(z)**2)` to the second order, by way of a root that has a kink at 0.
SMOOTH = {
    "abs squared": (lambda z: gorg.sum(abs(z) ** 2), 1),
    "abs times abs": (lambda z: gorg.sum(abs(z) * abs(z)), 1),
    "norm squared": (lambda z: vector_norm(z) ** 2, 1),
    "picked": (lambda z: gorg.sum(gorg.concat([abs(z)[::-1], abs(z)[:0]]) ** 2), 1),
    "cos": (lambda z: gorg.sum(gorg.cos(abs(z))), -0.5),
    "Matern": (lambda z: gorg.sum((1 + abs(z)) * gorg.exp(-abs(z))), -0.5),
    "a wave": (lambda z: gorg.sum((1 - 1j * abs(z)) * gorg.exp(1j * abs(z))).real, 0.5),
    "its other part": (lambda z: gorg.sum(1j * gorg.exp(1j * abs(z)) + abs(z)).imag, -0.5),
    "sign times abs": (lambda z: gorg.sum(gorg.sign(z) * abs(z) * gorg.conj(z)).real, 1),
}


@pytest.mark.parametrize("annotation", ["c128[3]", None])
@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions_of_a_magnitude_have_their_derivatives_at_zero(name, annotation):
    f, c = SMOOTH[name]
    z = gorg.input("z", annotation) if annotation else gorg.input("z", shape=[3])
    first = gorg.gradients(f(z), z)
    second = gorg.gradients(gorg.sum(gorg.conj(first) * V).real, z)
    found = gorg.evaluate([first, second], {z: 0 * Z})
    assert_allclose(found, [0 * Z, 2 * c * V], atol=1e-14)


def test_the_hessian_of_a_complex_fit_that_is_exact(backend):
    def f(x):
        return vector_norm(A @ x) ** 2

    found = run(gorg.hessian(f), np.zeros(3), backend=backend)
    assert_allclose(found, 2 * (A.conj().T @ A).real)


def test_the_real_part_of_a_product_is_not_taken_factor_by_factor():
    def f(x):
        return ((1 + 1j) * abs(x) * (1 + 1j)).real ** 2

    assert gorg.grad(gorg.grad(f))(0.0) == 0


def test_a_discarded_nan_adds_nothing_through_a_product(backend):
    rows = np.where(np.arange(4)[:, None] == 1, np.nan, A)

    def f(z):
        return gorg.sum(abs((rows @ z)[::2]) ** 2)

    expected = 2 * A[::2].conj().T @ A[::2] @ Z
    assert_allclose(run(gorg.grad(f), Z, backend=backend), expected)


def test_the_gradient_of_a_product_is_exact_beside_a_zero_and_out_of_range(backend):
    z = np.array([1e200j, 1e200, 0, 1e-300j])
    found = run(gorg.grad(lambda z: gorg.prod(z).real), z, backend=backend)
    assert_allclose(found, [0, 0, -1e100, 0])


@pytest.mark.peer
@pytest.mark.parametrize("function", ["var", "prod", "cumprod", "vecdot", "norm", "logsumexp"])
def test_two_orders_are_pytorchs(function, torch):
    ours, theirs = {
        "var": (gorg.var, lambda z: z.var(correction=0)),
        "prod": (gorg.prod, torch.prod),
        "cumprod": (gorg.cumulative_prod, lambda z: z.cumprod(0)),
        "vecdot": (lambda z: gorg.vecdot(z, z * z), lambda z: torch.vdot(z, z * z)),
        "norm": (vector_norm, torch.linalg.vector_norm),
        "logsumexp": (gorg.logsumexp, lambda z: z.exp().sum().log()),
    }[function]
    z = torch.tensor(Z, requires_grad=True)
    (first,) = torch.autograd.grad((theirs(z) * (1 + 2j)).real.sum(), z, create_graph=True)
    (second,) = torch.autograd.grad(first, z, torch.tensor(V))
    slope, pull_back = gorg.vjp(gorg.grad(lambda z: (ours(z) * (1 + 2j)).real.sum()), Z)
    assert_allclose(slope, first.detach().resolve_conj())
    assert_allclose(pull_back(V)[0], second.resolve_conj())
