"""`jvp`, `jacobian`, `hessian` and `check_gradients`, and how they compose."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg

rng = np.random.default_rng(0)
A, V, T = rng.standard_normal((4, 3)), rng.standard_normal(3), np.linspace(0, 1, 6)


def rosenbrock(x):
    return gorg.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_hessian(x):
    diagonal = np.append(1200 * x[:-1] ** 2 - 400 * x[1:] + 2, 0) + np.append(0, [200] * len(x[1:]))
    return np.diag(diagonal) + np.diag(-400 * x[:-1], 1) + np.diag(-400 * x[:-1], -1)


def power(x, count, **options):
    def step(state):
        return state[0] + 1, state[1] * x

    return gorg.while_loop(lambda state: state[0] < count, step, (0, 1.0), **options)[1]


def test_jvp_takes_nests_and_gives_zeros_for_what_is_not_a_float():
    def f(p):
        return {"product": p["a"] * p["b"], "sign": p["a"] > 0}, p["b"]

    value, tangent, aux = gorg.jvp(f, ({"a": 2.0, "b": 3.0},), ({"b": 10.0, "a": 1.0},), True)
    assert (value, tangent, aux) == ({"product": 6, "sign": True}, {"product": 23, "sign": 0}, 3)


def test_a_tangent_of_the_wrong_type_is_refused():
    with pytest.raises(gorg.TypeCheckError, match=r"tangents\[0\] is f64\[4, 3\], but .*\[3\]"):
        gorg.jvp(gorg.sin, (V,), (A,))
    with pytest.raises(gorg.TypeCheckError, match="primals and tangents are tuples"):
        gorg.jvp(gorg.sin, V, V)


def test_inner_and_outer_derivatives_are_not_confused():
    def outer(x):
        return x * gorg.jvp(lambda y: x + y, (x,), (1.0,))[1]

    assert gorg.jvp(outer, (3.0,), (1.0,))[1] == gorg.grad(outer)(3.0) == 1


def test_the_branch_that_where_did_not_take_adds_nothing_going_forward():
    assert gorg.jvp(lambda x: gorg.where(x < 1, x, gorg.sqrt(x)), (0.0,), (1.0,))[1] == 1
    assert_array_equal(gorg.jacobian(gorg.sqrt)(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize("matrix", [A, A[:2], A[:0]], ids=["forward", "reverse", "empty"])
def test_a_jacobian_in_either_mode(matrix, backend):
    found = gorg.jit(gorg.jacobian(lambda x: gorg.sin(matrix @ x)), backend=backend)(V)
    assert_allclose(found, np.cos(matrix @ V)[:, None] * matrix)


@pytest.mark.parametrize("times", [T, T[:1]], ids=["forward", "reverse"])
def test_a_jacobian_is_nested_like_the_result_and_then_the_arguments(times):
    def f(p, shift, label):
        return [p["size"] * gorg.exp(p["rate"] * times), shift.sum()], label

    p, shift = {"size": 2.0, "rate": -1.0}, np.ones((1, 2))
    (curve, total), label = gorg.jacobian(f, (0, 1), has_aux=True)(p, shift, 7)
    assert_allclose(curve[0]["size"], np.exp(-times))
    assert_allclose(curve[0]["rate"], 2 * times * np.exp(-times))
    assert_array_equal(curve[1], np.zeros((len(times), 1, 2)))
    assert (total[0], total[1].tolist(), label) == ({"size": 0, "rate": 0}, [[1, 1]], 7)


def test_a_hessian_of_any_size_from_one_compile(backend):
    f = gorg.jit(gorg.hessian(rosenbrock), signature="f64[n] -> f64[n, n]", backend=backend)
    for size in (2, 3, 20):
        x = rng.standard_normal(size)
        assert_allclose(f(x), rosenbrock_hessian(x), 1e-12)
    assert f.compile_count == 1


def test_hessian_vector_products_in_every_order_of_modes():
    f, x, expected = rosenbrock, V, rosenbrock_hessian(V) @ A[0]
    assert_allclose(gorg.jvp(gorg.grad(f), (x,), (A[0],))[1], expected)
    assert_allclose(gorg.grad(lambda x: gorg.jvp(f, (x,), (A[0],))[1])(x), expected)
    assert_allclose(gorg.grad(lambda x: gorg.grad(f)(x) @ A[0])(x), expected)


def test_f32_stays_f32():
    assert gorg.hessian(rosenbrock)(V.astype(np.float32)).dtype == np.float32


def test_a_while_loop_with_no_bound_has_both_modes(backend):
    f = gorg.jit(gorg.hessian(lambda x, count: power(x.sum(), count)), backend=backend)
    assert_allclose(f(np.array([1.5, 0.5]), 4), np.full((2, 2), 48))
    assert gorg.grad(power)(2.0, 3) == 12


def mixed(rate, drive):
    def step(state, x):
        grown = gorg.cond(x > 0.5, lambda: power(state, 2, max_steps=3), lambda: rate * state)
        return gorg.sin(grown + x), grown

    return gorg.scan(step, rate, drive, reverse=True)


def test_all_control_flow_to_third_order():
    gorg.check_gradients(mixed, 0.7, T, order=3)


def test_the_hessian_through_loops_and_branches(backend):
    def f(p):
        return mixed(p[0], T + p[1] * p[2] / 100)[1].sum()

    gradient, step = gorg.jit(gorg.grad(f)), 1e-6 * np.eye(3)
    expected = [(gradient(V + h) - gradient(V - h)) / 2e-6 for h in step]
    assert_allclose(gorg.jit(gorg.hessian(f), backend=backend)(V), expected, 1e-5, 1e-8)


@attrs.frozen
class Cube(gorg.Op):
    factor: float = 3
    is_frozen: bool = False

    def type(self):
        return gorg.types.parse("forall a: Float. a[..s] -> a[..s]")

    def do(self, x):
        return x**3

    def sym_diff(self, inputs, output, grad):
        slope = self.factor * inputs[0] ** 2
        return [(gorg.stop_gradient(slope) if self.is_frozen else slope) * grad]


@attrs.frozen
class Doubled(gorg.Op):
    """Its gradient is an op that has no derivative, so it cannot be transposed."""

    is_last: bool = False

    def type(self):
        return gorg.types.parse("f64[n] -> f64[n]")

    def do(self, x):
        return 2 * x

    def sym_diff(self, inputs, output, grad):
        return super().sym_diff(inputs, output, grad) if self.is_last else [Doubled(True)(grad)]


def test_a_custom_op_has_forward_mode_from_its_sym_diff():
    assert_allclose(gorg.jvp(Cube(), (V,), (A[0],))[1], 3 * V**2 * A[0])


def test_a_jacobian_takes_the_only_mode_that_there_is():
    assert_array_equal(gorg.jacobian(Doubled())(V), 2 * np.eye(3))
    gorg.check_gradients(Doubled(), V, order=1)
    with pytest.raises(gorg.TypeCheckError, match="Doubled has no derivative"):
        gorg.check_gradients(Doubled(True), V)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_the_check_finds_a_small_mistake_at_any_scale(scale):
    gorg.check_gradients(Cube(), scale * A)
    with pytest.raises(gorg.NumericsError, match="order 1 of Cube.*by finite differences"):
        gorg.check_gradients(Cube(3.0001), scale * A)


def test_the_check_finds_a_mistake_of_the_second_order():
    gorg.check_gradients(Cube(is_frozen=True), V, order=1)
    with pytest.raises(gorg.NumericsError, match="order 2"):
        gorg.check_gradients(Cube(is_frozen=True), V)


def test_the_check_takes_f32_and_leaves_other_arguments_and_variables_alone():
    calls = gorg.variable(1.0, trainable=False)

    def f(x, count, name):
        y = getattr(gorg, name)(x) ** count * calls.astype(x.dtype)
        return gorg.with_updates(y, {calls: calls + 1})

    gorg.check_gradients(f, V.astype(np.float32), 2, "tanh")
    assert calls.value == 1


def test_nan_fails_the_check():
    with pytest.raises(gorg.NumericsError, match="nan"):
        gorg.check_gradients(gorg.sqrt, -1.0)


def test_a_tangent_may_be_of_integers_as_scipy_sends():
    assert_array_equal(gorg.jit(lambda x, v: gorg.jvp(abs, (x,), (v,))[1])(T, np.int8(T)), T == 1)
