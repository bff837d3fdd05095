"""The formulas that are replaced by stable ones, against exact arithmetic."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import gorg
from gorg import exp, log, sigmoid
from gorg.compiler.simplify import simplify
from gorg.graph.walk import applications_of
from tests.ir.programs import count, program_of


def logistic(m, x):
    return 1 / (1 + m.exp(-x))


TINY, LARGE = [1e-30, -1e-30, 0.5], [-80.0, 0.5, 80.0]
FORMULAS = {
    "log(1 + x)": (lambda m, x: m.log(1 + x), TINY),
    "log(x + 1.0)": (lambda m, x: m.log(x + 1.0), TINY),
    "log(1 - x)": (lambda m, x: m.log(1 - x), TINY),
    "exp(x) - 1": (lambda m, x: m.exp(x) - 1, TINY),
    "1 - exp(x)": (lambda m, x: 1 - m.exp(x), TINY),
    "log1p(exp(x))": (lambda m, x: m.log1p(m.exp(x)), [*LARGE, 1000.0]),
    "log(1 + exp(x))": (lambda m, x: m.log(1 + m.exp(x)), [*LARGE, 1000.0]),
    "log(sigmoid(x))": (lambda m, x: m.log(m.sigmoid(x)), [*LARGE, -1000.0]),
    "log(1 - sigmoid(x))": (lambda m, x: m.log(1 - m.sigmoid(x)), LARGE),
    "log(1 - 1/(1 + exp(-x)))": (lambda m, x: m.log(1 - logistic(m, x)), LARGE),
    "1 - sigmoid(x)": (lambda m, x: 1 - m.sigmoid(x), [0.5, 80.0]),
}


def test_values_and_gradients_keep_their_digits(backend):
    inputs = [gorg.input(name, "f32[_]") for name in FORMULAS]
    values = [f(gorg, x) for (f, _), x in zip(FORMULAS.values(), inputs, strict=True)]
    slopes = [gorg.gradients(y.sum(), x) for y, x in zip(values, inputs, strict=True)]
    compiled = gorg.compile(inputs, list(zip(values, slopes, strict=True)), backend=backend)
    results = compiled(*(points for _, points in FORMULAS.values()))
    for (name, (f, points)), (value, slope) in zip(FORMULAS.items(), results, strict=True):
        with mpmath.workdps(100):
            exact = [mpmath.taylor(lambda x, f=f: f(mpmath, x), x, 1, chop=False) for x in points]
        assert_allclose(np.stack([value, slope], 1), np.array(exact, float), 1e-6, err_msg=name)


def test_vmap_keeps_each_formula_in_a_form_that_is_rewritten():
    formulas = [
        *(lambda x, f=f: f(gorg, x) for f, _ in FORMULAS.values()),
        lambda x: log(exp(x).sum()),
        lambda x: log(exp(x).sum(0, keepdims=True)),
        lambda x: log(gorg.nn.softmax(x, 0)),
    ]
    x = np.array([[1e-30, -1e-30], [-1000, -1001], [0.5, -1000]])
    for f in formulas:
        assert_allclose(gorg.vmap(f)(x), [gorg.evaluate(f(gorg.constant(row))) for row in x], 1e-14)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_the_log_of_a_sum_of_exponentials(axis, keepdims):
    x = np.array([[1000.0, 1001], [-1000, -1002]])
    found = gorg.evaluate(log(exp(x).sum(axis, keepdims=keepdims)))
    assert_allclose(found, special.logsumexp(x, axis, keepdims=keepdims), strict=True)


def test_the_log_of_a_softmax():
    x = np.array([[0.0], [-1000.0]])
    assert_allclose(gorg.evaluate(log(gorg.nn.softmax(x, 0))), x)


def test_other_users_of_the_inner_node_see_it_as_written():
    x = gorg.input("x", "f64[]")
    inner = 1 + x
    assert gorg.evaluate([log(inner), inner - 1, log(+inner)], {x: 1e-20}) == [1e-20, 0, 0]


def test_what_only_looks_like_a_formula_is_left():
    x, one = gorg.input("x", "f64[]"), gorg.variable(1.0)
    for node in (log(2 + x), log(one + x), log(np.ones(3) + x), log(exp(x)[None].max())):
        assert not simplify([node], applications_of([node]))


def test_a_gradient_by_an_inner_node_goes_through_it():
    x, one = gorg.input("x", "f64[]"), gorg.constant(1.0)
    p = sigmoid(x)
    q = one - p
    y = log(q) + log(p) * 3
    expected = [-2 + 6, 2, 2, 1]
    assert_allclose(gorg.evaluate(gorg.gradients(y, [p, q, one, x]), {x: 0.0}), expected)
    assert_allclose([gorg.evaluate(gorg.gradients(y, n), {x: 0}) for n in (p, q, one, x)], expected)
    tape = gorg.Tape({x: 0.0})
    tape.backward(y)
    assert_allclose(tape.grad([p, q, one, x]), expected)


def test_a_gradient_by_a_node_that_a_loop_captured():
    x = gorg.input("x", "f64[]")
    p = sigmoid(x)
    total, _ = gorg.scan(lambda total, _: (total + log(p), None), 0.0, length=3)
    assert gorg.evaluate(gorg.gradients(total, p), {x: 0.0}) == 6
    assert gorg.grad(log)(p).type == p.type


def test_the_slope_of_an_inverse_distance_divides_once():
    x = gorg.input("x", "f64[n]")
    slope = gorg.gradients((1 / gorg.sqrt(x)).sum(), x)
    assert count(program_of([x], [slope]), "div") == 1
    found = gorg.compile([x], slope)([4, 1e-200, 1e200, 0, np.inf])
    assert_allclose(found, [-1 / 16, -0.5e300, -0.5e-300, -np.inf, 0], 1e-15)


def test_a_numerator_of_one_can_still_be_differentiated():
    x, one = gorg.input("x", "f64[]"), gorg.constant(1.0)
    mixed = [gorg.gradients(gorg.gradients(one / x, a), b) for a, b in [(one, x), (x, one)]]
    assert gorg.evaluate(mixed, {x: 2.0}) == [-0.25, -0.25]
    assert gorg.grad(gorg.grad(lambda a, b: a / b, 1), 0)(1.0, 2.0) == -0.25
