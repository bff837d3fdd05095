"""What gradients must be, through `sym_diff` on each backend and through `do_diff` on a tape."""

import attrs
import numpy as np
import pytest
from numpy import inf, nan

import gorg
from gorg import nn
from gorg.graph.walk import ancestors
from tests.ops.checks import assert_same, run

Y = np.array([1.0, nan, inf])


def with_second_consumers(x):
    a, b = 2 * x, 3 * x
    return (a + b) + a * a + gorg.flip(b, -1)


# A function of rows, a row, and the gradient there of the sum of the function's results.
# fmt: off
RULES = {
    "repeated indices": (lambda x: x[..., [0, 0, 2]], [1, 2, 3], [2, 0, 1]),
    "a sum whose operands have other consumers": (with_second_consumers, [1, 2], [16, 24]),
    "one node as both operands": (lambda x: x * x + (x + x) + (x - x), [3], [8]),
    "a squared norm at 0": (lambda x: gorg.sqrt((x * x).sum(-1)) ** 2, [0, 0], [0, 0]),
    "a squared root at 0": (lambda x: gorg.sqrt(x) ** 2, [0, 4, -1], [1, 1, nan]),
    "a root of a zero factor": (lambda x: (x * np.array([0.0, 4])) ** 0.5, [1, 1], [0, 1]),
    "a root of a zero numerator": (lambda x: gorg.sqrt(np.array([0.0, 4]) / x), [1, 1], [0, -1]),
    "a root over infinity": (lambda x: gorg.sqrt(x / np.array([inf, 4])), [1, 1], [0, 0.25]),
    "a root of 0 itself": (lambda x: gorg.sqrt(2 * x), [0, -1], [inf, nan]),
    "NaN that is not discarded": (lambda x: (x * Y) ** 2, [1, 1, 1], [2, nan, inf]),
    "logsumexp": (lambda x: gorg.logsumexp(x, -1), [0, -inf], [1, 0]),
    "softmax": (lambda x: gorg.nn.softmax(x)[..., 0], [0, 0, -inf], [0.25, -0.25, 0]),
    "a product with a zero": (lambda x: x.prod(-1), [2, 0, 3], [0, 6, 0]),
    "a product with two zeros": (lambda x: x.prod(-1), [0, 0, 3], [0, 0, 0]),
    "a product that underflows": (lambda x: x.prod(-1), [1e-200, 1e-200], [1e-200, 1e-200]),
    "powers of 0": (lambda x: x ** np.array([0.0, 1, 2, 2.5]), [0, 0, 0, 0], [0, 1, 0, 0]),
    "literal powers of 0": (lambda x: x**0 + x**1 + x**2, [0], [1]),
    "0 to a power": (lambda x: 0.0**x, [0, 0.5, 2], [0, 0, 0]),
    "a negative base": (lambda x: x**3, [-2], [12]),
    "saturation": (
        lambda x: gorg.tanh(x) + gorg.sigmoid(x), [-inf, -1e3, 1e3, inf], [0, 0, 0, 0]),
    "a tiny divisor": (lambda x: 0 / x, [1e-200, inf], [0, 0]),
    "a root not taken": (lambda x: gorg.where(x < 1, x, gorg.sqrt(x)), [0, -1, 4], [1, 1, 0.25]),
    "a logarithm not taken": (lambda x: gorg.where(x > 0, x * gorg.log(x), 0), [0, -1], [0, 0]),
    "a quotient not taken": (lambda x: gorg.where(x == 0, 1, gorg.sin(x) / x), [0], [0]),
    "an overflow not taken": (
        lambda x: gorg.where(x > 20, x, gorg.log1p(gorg.exp(x))), [1e3], [1]),
    "missing data": (lambda m: gorg.where(np.isfinite(Y), (Y - m) ** 2, 0), [3, 3, 3], [4, 0, 0]),
    "relu": (gorg.nn.relu, [-1, -0.0, 0, 1], [0, 0, 0, 1]),
    "abs": (gorg.abs, [-1, 0, 1], [-1, 0, 1]),
    "maximum": (lambda x: gorg.maximum(x, 1), [0, 1, 2, nan], [0, 0.5, 1, 1]),
    "minimum": (lambda x: gorg.minimum(1, x), [0, 1, 2, nan], [1, 0.5, 0, 1]),
    "clip": (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "max": (lambda x: x.max(-1), [1, 2, 2], [0, 0.5, 0.5]),
    "min": (lambda x: x.min(-1), [-inf, 2, -inf], [0.5, 0, 0.5]),
    "std": (lambda x: x.std(-1), [3, 3], [0, 0]),
    "steps": (
        lambda x: gorg.floor(x) + gorg.sign(x) + x // 1 + x.astype(gorg.int8), [0, 1.5], [0, 0]),
    "stop_gradient": (lambda x: x * gorg.stop_gradient(x), [3], [3]),
}
# fmt: on


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("constants", [False, True], ids=["inputs", "constants"])
def test_rule(rule, constants, backend):
    function, row, expected = RULES[rule]

    def gradient(*xs):
        return [gorg.gradients(function(x).sum(), x) for x in xs]

    # The rows reach every lane of a vector, and are too many to be folded.
    rows = np.tile(np.float64(row), (301, 1))
    one, many = run(gradient, np.float64(row), rows, backend=backend, constants=constants)
    assert_same(one, np.float64(expected), "maths", signed_zeros=False)
    assert_same(many, np.tile(np.float64(expected), (301, 1)), "maths", signed_zeros=False)


# More of the same, which share a compile. At kinks, these are PyTorch's values.
LAYER_RULES = {
    "vector_norm": (lambda x: gorg.linalg.vector_norm(x, axis=-1), [0, 0], [0, 0]),
    "its square": (lambda x: gorg.linalg.vector_norm(x, axis=-1) ** 2, [0, 0], [0, 0]),
    "leaky_relu": (nn.leaky_relu, [0, -inf, inf], [0.01, 0.01, 1]),
    "elu": (lambda x: nn.elu(x, 2.0), [0, -inf, inf], [2, 0, 1]),
    "selu": (nn.selu, [0, -inf, inf], [1.7580993408473766, 0, 1.0507009873554805]),
    "hardtanh": (nn.hardtanh, [-1, 1, -inf, inf], [0, 0, 0, 0]),
    "relu6": (nn.relu6, [0, 6], [0, 0]),
    "hardsigmoid": (nn.hardsigmoid, [-3, 3], [0, 0]),
    "hardswish": (nn.hardswish, [-3, 3, -inf, inf], [0, 1, 0, 1]),
    "l1_loss": (lambda x: nn.l1_loss(x, gorg.ones_like(x), reduction="sum"), [1, inf], [0, 1]),
    "gelu": (nn.gelu, [-inf, inf], [0, 1]),
    "gelu's tanh form": (lambda x: nn.gelu(x, "tanh"), [-inf, inf], [0, 1]),
    "silu": (nn.silu, [-inf, inf], [0, 1]),
    "mish": (nn.mish, [-inf, -1e3, 1e3, inf, nan], [0, 0, 1, 1, nan]),
    "softplus": (nn.softplus, [-inf, inf], [0, 1]),
    "log_sigmoid": (nn.log_sigmoid, [-inf, inf], [1, 0]),
}


@pytest.mark.parametrize("rule", RULES | LAYER_RULES)
def test_rule_on_a_tape(rule):
    function, row, expected = (RULES | LAYER_RULES)[rule]
    x = gorg.input("x", "f64[_]")
    tape = gorg.Tape({x: row})
    tape.backward(function(x).sum())
    assert_same(tape.grad(x), np.float64(expected), "maths", signed_zeros=False)


def test_kinks_and_limits_of_layers(backend):
    functions, *columns = zip(*LAYER_RULES.values(), strict=True)
    rows, expected = (np.float64([np.resize(row, 101) for row in column]) for column in columns)

    def gradients(xs):
        pairs = zip(functions, gorg.unstack(xs), strict=True)
        return gorg.stack([gorg.gradients(f(x).sum(), x) for f, x in pairs])

    results = run(gradients, rows, backend=backend)
    for name, result, wanted in zip(LAYER_RULES, results, expected, strict=True):
        assert_same(result, wanted, "maths", signed_zeros=False, name=name)


@pytest.mark.opencl_sample
def test_no_elementwise_derivative_leaks_from_a_branch_not_taken(backend):
    special = np.array([nan, inf, -inf, 0, -1, 1e300])
    unary = ["abs", "cos", "exp", "expm1", "log", "log1p", "negative", "reciprocal", "rsqrt"]
    unary += ["sigmoid", "sin", "sqrt", "square", "tan", "tanh"]
    binary = ["add", "subtract", "multiply", "divide", "pow", "remainder", "maximum", "minimum"]

    def gradients(x, y, taken):
        branches = {name: getattr(gorg, name)(x) for name in unary}
        branches |= {name: getattr(gorg, name)(x, y) for name in binary}
        return {
            name: gorg.gradients(gorg.where(taken, branch, 0).sum(), [x, y])
            for name, branch in branches.items()
        }

    x, y = (grid.ravel() for grid in np.meshgrid(special, special))
    results = run(gradients, x, y, np.zeros(len(x), bool), backend=backend)
    assert [name for name, grads in results.items() if np.any(grads)] == []


def test_a_branch_not_taken_adds_zero_to_higher_derivatives(backend):
    def likelihood(p):
        terms = ((Y - p[0]) / p[1]) ** 2 + gorg.log(p[1] * Y) * gorg.sqrt(p[0] * Y)
        return gorg.where(np.isfinite(Y), terms, 0).sum()

    def seen_only(p):
        return ((1 - p[0]) / p[1]) ** 2 + gorg.log(p[1]) * gorg.sqrt(p[0])

    def derivatives(p):
        return [
            [
                gorg.hessian(f)(p),
                gorg.grad(lambda p, f=f: gorg.grad(f)(p)[1])(p),
                gorg.jacobian(gorg.hessian(f))(p)[1],
            ]
            for f in (likelihood, seen_only)
        ]

    for found, expected in zip(*run(derivatives, [0.5, 2.0], backend=backend), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, equal_nan=False)


def test_a_zero_gradient_still_has_a_derivative(backend):
    def hessians(x, y):
        losses = ((x - y) ** 2).sum(), gorg.square(x - y).sum(), ((x - y) * (x - y) / y).sum()
        grads = [gorg.gradients(loss, x) for loss in losses]
        return [[gorg.gradients(grad[k], x) for k in range(2)] for grad in grads]

    assert_same(
        run(hessians, [1.0, 1.0], [1.0, 1.0], backend=backend), [2 * np.eye(2)] * 3, "order"
    )


@pytest.mark.parametrize(
    ("logits", "labels", "loss", "gradient"),
    [
        ([0, 0], [2, 1], 3 * np.log(2), [-0.5, 0.5]),
        ([0, 0], [0, 0], 0, [0, 0]),
        ([0, -inf, 0], [1, 0, 0], np.log(2), [-0.5, 0, 0.5]),
    ],
)
@pytest.mark.parametrize("constants", [False, True], ids=["inputs", "constants"])
def test_cross_entropy_with_soft_labels(logits, labels, loss, gradient, constants, backend):
    def function(x, y):
        value = gorg.nn.cross_entropy(x, y)
        return value, gorg.gradients(value, x)

    arrays = [np.tile(np.float32(row), (101, 1)) for row in (logits, labels)]
    value, grad = run(function, *arrays, backend=backend, constants=constants)
    assert_same(value, np.float32(loss), "order")
    assert_same(101 * grad, np.tile(np.float32(gradient), (101, 1)), "order")


def diamonds(x, count, op=gorg.positive):
    for _ in range(count):
        x = op(x)
        x = 0.25 * x + 0.75 * x
    return x


def test_the_gradient_of_stacked_diamonds_is_of_linear_size(backend):
    x = gorg.input("x", "f64[]")
    short, long = (gorg.gradients(diamonds(x, count), x) for count in (50, 100))
    assert len(ancestors([long])) <= 2 * len(ancestors([short]))
    assert gorg.compile([x], long, backend=backend)(2.0) == 1


def test_a_shared_node_runs_once_in_each_direction(backend):
    calls = []

    @attrs.frozen
    class Counted(gorg.Op):
        direction: str = "forward"

        def type(self):
            return gorg.types.parse("f64[] -> f64[]")

        def do(self, x):
            calls.append((self.direction, float(x)))
            return x

        def sym_diff(self, inputs, output, grad):
            return [Counted("backward")(grad)]

    def function(x):
        y = diamonds(x, 5, Counted())
        return y, gorg.gradients(y, x, seed=y + 1)

    assert run(function, 2.0, backend=backend) == (2, 3)
    assert calls == [("forward", 2)] * 5 + [("backward", 3)] * 5


def test_a_tape_runs_a_shared_node_once_in_each_direction():
    calls = []

    @attrs.frozen
    class Counted(gorg.Op):
        def type(self):
            return gorg.types.parse("f64[] -> f64[]")

        def do(self, x):
            calls.append("do")
            return x

        def do_diff(self, inputs, output):
            calls.append(float(output.grad))
            inputs[0].grad += output.grad

    x = gorg.input("x", "f64[]")
    tape = gorg.Tape({x: 2.0})
    tape.backward(diamonds(x, 100, Counted()))
    assert calls == ["do"] * 100 + [1.0] * 100
    assert tape.grad(x) == 1
