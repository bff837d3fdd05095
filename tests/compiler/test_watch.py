"""Each function that is to fail marks its lines with comments, which the expected message names."""

import inspect
import re

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg import NumericsError, nn

MASK = np.float32([0, -np.inf, 0])


def raises(message, *functions):
    """`<name>` in the message stands for the line of the functions that ends in `# name`."""
    for function in functions:
        lines, first = inspect.getsourcelines(function)
        for number, line in enumerate(lines, first):
            if name := line.partition("# ")[2].strip():
                message = message.replace(f"<{name}>", f"test_watch.py:{number}")
    return pytest.raises(NumericsError, match=f"^{re.escape(message)}$")


def f32(*values):
    return np.float32(values)


def on_tape(function, *arrays):
    """The gradient for the first argument."""
    inputs = [gorg.input(f"x{k}", shape=x.shape, dtype=x.dtype) for k, x in enumerate(arrays)]
    tape = gorg.Tape(dict(zip(inputs, arrays, strict=True)), watch=True)
    tape.backward(function(*inputs))
    return tape.grad(inputs[0])


@pytest.fixture(params=["numpy", "llvm", pytest.param("opencl", marks=pytest.mark.sweep), "tape"])
def watched_grad(request):
    if request.param == "tape":
        return lambda function: lambda *arrays: on_tape(function, *arrays)
    backend = request.getfixturevalue("opencl") if request.param == "opencl" else request.param
    return lambda function: gorg.jit(gorg.grad(function), watch=True, backend=backend)


def test_the_first_bad_op_is_named_forward_and_backward(watched_grad):
    def f(x):
        y = gorg.sqrt(x)  # root
        z = gorg.exp(y)  # exp
        return gorg.sum(gorg.tanh(z) + y)

    gradient = watched_grad(f)
    assert_allclose(gradient(f32(1, 4)), gorg.grad(f)(f32(1, 4)), rtol=1e-5)
    with raises("sqrt at <root> gave NaN", f):
        gradient(f32(1e9, -1))
    with raises("exp at <exp> gave an infinity", f):
        gradient(f32(1e9, 0))
    with raises("the gradient of sqrt at <root> gave an infinity", f):
        gradient(f32(1, 0))
    with pytest.raises(NumericsError, match="^the argument 'x0?' holds NaN$"):
        gradient(f32(1, np.nan))
    with pytest.raises(NumericsError, match="'x0?' holds an infinity, which sqrt at .* passes on"):
        gradient(f32(1, np.inf))


def test_a_value_that_the_gradient_does_not_need_is_watched():
    with pytest.raises(NumericsError, match="^log at .* gave NaN"):
        gorg.jit(gorg.grad(lambda x: gorg.log(x)), watch=True)(-1.0)


def test_each_loop_tells_its_iteration(watched_grad):
    def f(rows):
        def cell(total, x):
            return total + gorg.sqrt(x), None  # root

        def row(total, xs):
            return gorg.scan(cell, total, xs, reverse=True)[0], None  # inner

        return gorg.scan(row, 0.0, rows)[0]  # outer

    gradient, rows = watched_grad(f), np.ones((4, 6), "f")
    where = "in iteration 1 of the loop at <inner>, in iteration 2 of the loop at <outer>"
    rows[2, 1] = 0
    with raises(f"the gradient of sqrt at <root> gave an infinity, {where}", f):
        gradient(rows)
    rows[2, :2] = rows[3] = -1
    with raises(f"sqrt at <root> gave NaN, {where}", f):
        gradient(rows)


def test_a_while_loop_that_would_never_end_stops(backend):
    def f(x):
        def grow(x):
            return gorg.cond(x[0] > 0, lambda: x * 16, lambda: gorg.log(x))  # step

        return gorg.while_loop(lambda x: x[0] > 0, grow, x)  # loop

    with raises("multiply at <step> gave an infinity, in iteration 31 of the loop at <loop>", f):
        gorg.jit(f, watch=True, backend=backend)(np.ones(40, "f"))


def _deliberate(x):
    masked = gorg.where([True, False, True], x, -np.inf) * 2 + MASK
    return (
        gorg.logsumexp(masked)
        + nn.softmax(masked)[0]
        + nn.log_softmax(masked)[2]
        + nn.cross_entropy(masked[None], np.array([0]))
        + gorg.linalg.vector_norm(x - x) ** 2
        + gorg.std(x * 0)
        + gorg.where(x < 1, x, gorg.sqrt(gorg.abs(x))).sum()
        + (x**2).sum()
    )


def test_deliberate_and_inner_infinities_pass(watched_grad):
    x = f32(0, -2, 3)
    assert_allclose(watched_grad(_deliberate)(x), gorg.grad(_deliberate)(x), rtol=1e-5)


def test_an_infinite_argument_that_gives_a_finite_result_passes(watched_grad):
    assert_array_equal(watched_grad(gorg.logsumexp)(f32(0, -np.inf)), [1, 0])


def test_a_mask_excuses_neither_nan_nor_what_comes_after_it_has_gone(backend):
    def f(x, scale):
        masked = (x + MASK) * scale  # scale
        return gorg.log(nn.softmax(masked))[0] / nn.softmax(masked)  # divide

    watched = gorg.jit(f, watch=True, backend=backend)
    with raises("multiply at <scale> gave NaN", f):
        watched(f32(1, 2, 3), f32(0))

    def g(x):
        return 1 / nn.softmax(x + MASK)  # divide

    with raises("divide at <divide> gave an infinity", g):
        gorg.jit(g, watch=True, backend=backend)(f32(1, 2, 3))


def test_nan_in_data_that_was_captured_is_traced_to_it():
    with pytest.raises(NumericsError, match="^the constant from .* NaN, which add at .* passes on"):
        gorg.jit(lambda x: x + f32(1, np.nan), watch=True)(f32(1, 2))


def test_a_failing_step_changes_no_variable(backend):
    x, w = gorg.input("x", "f32[n]"), gorg.variable(np.ones(30, "f"), 'w{"}')
    optimizer, loss = gorg.optim.Adam(), gorg.sum(x[0] * w)
    step = gorg.compile([x], loss, updates=optimizer.minimize(loss), backend=backend, watch=True)
    step([1.0])
    before = [variable.value for variable in step.variables]
    with pytest.raises(NumericsError, match="^minimize at .* gave an infinity$"):
        step([1e30])
    for variable, value in zip(step.variables, before, strict=True):
        assert_array_equal(variable.value, value)
    step([1.0])
    assert optimizer.step_count == 2
    w.value = np.full(30, np.nan, "f")
    with pytest.raises(NumericsError, match="^the variable 'w{\"}' from .* holds NaN$"):
        step([1.0])


def test_under_vmap_the_op_is_named_and_a_lane_not_taken_is_not(backend):
    def f(x):
        return gorg.log(gorg.cond(x > 0, gorg.sqrt, gorg.negative, x))  # log

    watched = gorg.jit(gorg.vmap(f), watch=True, backend=backend)
    assert_array_equal(watched(f32(1, -1)), [0, 0])
    with raises("log at <log> gave an infinity", f):
        watched(f32(1, 0))


def test_a_tape_fails_again_and_then_goes_on():
    x = gorg.input("x", "f64[]")
    tape, bad = gorg.Tape({x: 0.0}, watch=True), gorg.tanh(gorg.log(x))
    for _ in range(2):
        with pytest.raises(NumericsError, match="^log at"):
            tape.value(bad)
    assert tape.value(x + 1) == 1


def test_a_long_chain_is_watched():
    x = y = gorg.input("x", "f64[]")
    for _ in range(2000):
        y = y * 2 + 1
    with pytest.raises(NumericsError, match="^multiply at"):
        gorg.compile([x], y, watch=True, backend="numpy")(1.0)


def _checked(x):
    y = gorg.check_numerics(x * 2, "layer {1}")  # check
    return gorg.sum(gorg.sqrt(y))


def test_check_numerics_sees_the_value_and_the_gradient(backend):
    gradient = gorg.jit(gorg.vmap(gorg.grad(_checked)), backend=backend)
    assert_allclose(gradient(f32([2, 8], [2, 2])), [[0.5, 0.25], [0.5, 0.5]], rtol=1e-6)
    with raises("layer {1}: check_numerics at <check> found NaN", _checked):
        gradient(f32([2, 8], [np.inf, np.nan]))
    message = "layer {1}: check_numerics at <check> found an infinity in the gradient"
    with raises(message, _checked):
        gradient(f32([2, 8], [0, 2]))


def test_check_numerics_works_on_a_tape_and_in_forward_mode():
    x = gorg.input("x", "f32[2]")
    with pytest.raises(NumericsError, match="an infinity in the gradient"):
        gorg.Tape({x: [0, 1]}).backward(_checked(x))
    with pytest.raises(NumericsError, match="NaN in the gradient"):
        gorg.jvp(_checked, (f32(1, 2),), (f32(1, np.nan),))


def test_check_numerics_needs_no_user_inside_a_function(backend):
    def f(xs):
        def step(count, x):
            gorg.check_numerics({"count": count, "ratio": x / x})  # check
            return count + 1, None

        return gorg.scan(step, 0, xs)[0]  # loop

    count = gorg.jit(f, backend=backend)
    assert count(f32(1, 2, 3)) == 3
    with raises("check_numerics at <check> found NaN, in iteration 2 of the loop at <loop>", f):
        count(f32(1, 2, 0))


def test_a_bad_constant_fails_the_call_and_not_the_compile():
    executable = gorg.compile([], gorg.check_numerics(gorg.log(0.0)))
    with pytest.raises(NumericsError, match="found an infinity"):
        executable()
    with pytest.raises(gorg.TypeCheckError, match="the message is text"):
        gorg.check_numerics(1.0, 2.0)


def test_a_numpy_function_is_one_call_under_its_own_name():
    def entropy(p):
        return scipy.special.rel_entr(p, 1.0).sum()  # It takes the log of 0 on its way.

    def correlation(x):
        return np.corrcoef(x, x)  # line

    assert gorg.jit(entropy, watch=True)(f32(0, 1)) == 0
    with raises("corrcoef at <line> gave NaN", correlation):
        gorg.jit(correlation, watch=True)(f32(1, 1))


def test_the_layer_is_named_although_one_line_calls_them_all():
    model = nn.Sequential(*(nn.Linear(1, 1, bias=False) for _ in range(3)))
    for layer in model:
        nn.init.constant_(layer.weight, 1e30)
    state = model.state_dict()

    def through_values(x):
        return nn.functional_call(model, state, x)  # line

    with raises("Linear '1' at <line> gave an infinity", through_values):
        gorg.jit(through_values, watch=True)(f32(1))


def test_an_op_that_is_jitted_itself_is_named():
    class Broken(gorg.Op):
        def type(self):
            return gorg.types.parse("a[..s] -> a[..s]")

        def do(self, x):
            return x * np.nan

    with pytest.raises(NumericsError, match=r"^Broken at "):
        gorg.jit(Broken(), watch=True)(f32(1))
