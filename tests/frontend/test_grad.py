"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`: values, nests and types."""

import dataclasses

import numpy as np
import pytest

import gorg
from gorg.types import parse

X, Y = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0, 2.0])


@dataclasses.dataclass
class Line:
    w: object
    b: object


@pytest.fixture(params=["eager", "jitted"])
def run(request):
    """Calls a function as it is, or through `jit`."""
    if request.param == "eager":
        return lambda f, *args, **keywords: f(*args, **keywords)
    return lambda f, *args, **keywords: gorg.jit(f, backend="numpy")(*args, **keywords)


def assert_nest(actual, expected):
    """The same structure, and arrays, not nodes, of the same shapes and values."""

    def compare(found, wanted):
        assert isinstance(found, np.ndarray | np.generic) and found.shape == np.shape(wanted)
        np.testing.assert_allclose(found, wanted, rtol=1e-12)

    gorg.tree.map(compare, actual, expected)


def energy(x, y):
    return (x * x * y).sum()


@pytest.mark.parametrize(
    ("argnums", "expected"),
    [
        (0, 2 * X * Y),
        (1, X * X),
        (-1, X * X),
        ((1,), (X * X,)),
        ([1, 0], (X * X, 2 * X * Y)),
        ((0, 0), (2 * X * Y, 2 * X * Y)),
    ],
)
def test_argnums(run, argnums, expected):
    assert_nest(run(gorg.grad(energy, argnums), X, Y), expected)
    assert_nest(run(gorg.value_and_grad(energy, argnums), X, Y), (energy(X, Y), expected))


def test_has_aux(run):
    def f(x, *, scale):
        return scale * (x * x).sum(), {"large": x > 1.5, "rest": None}

    aux = {"large": X > 1.5, "rest": None}
    assert_nest(run(gorg.grad(f, has_aux=True), X, scale=2.0), (4 * X, aux))
    assert_nest(run(gorg.value_and_grad(f, has_aux=True), X, scale=2.0), ((28, aux), 4 * X))


def test_a_gradient_is_nested_like_its_argument(run):
    def f(p, x):
        return (p["line"].w * x + p["line"].b).sum()

    found = run(gorg.grad(f), {"line": Line(Y, 1.0), "unused": [np.ones((2, 2)), None]}, X)
    assert_nest(found, {"line": Line(X, 3), "unused": [np.zeros((2, 2)), None]})


def test_a_gradient_keeps_the_dtype(run):
    assert run(gorg.grad(energy), X.astype(np.float32), 2.0).dtype == np.float32


def test_only_the_chosen_use_of_an_argument_is_differentiated(run):
    assert_nest(run(lambda x: gorg.grad(energy)(x, x), X), 2 * X * X)
    assert_nest(run(lambda x: gorg.grad(lambda y: energy(y, x))(x), X), 2 * X * X)


def test_nested_gradients_are_not_confused(run):
    assert run(gorg.grad(lambda x: x * gorg.grad(lambda y: x + y)(1.0)), 1.0) == 1
    assert run(gorg.grad(lambda x: x * gorg.grad(lambda y: x * y)(x)), 3.0) == 6


def test_grad_and_jit_compose_in_any_order(run):
    declared = gorg.jit(lambda x: x**4, signature="forall a: Float. a[] -> a[]")
    assert run(gorg.grad(gorg.jit(gorg.grad(gorg.grad(declared)))), 2.0) == 48


def test_stop_gradient(run):
    assert_nest(run(gorg.grad(lambda x: (x * gorg.stop_gradient(x)).sum()), X), X)
    rounded = gorg.value_and_grad(lambda x: x + gorg.stop_gradient(gorg.round(x) - x))
    assert_nest(run(rounded, 1.25), (1, 1))


def test_stop_gradient_takes_a_nest(run):
    def f(p):
        return energy(p["x"], gorg.stop_gradient(p)["y"])

    assert_nest(run(gorg.grad(f), {"x": X, "y": Y}), {"x": 2 * X * Y, "y": np.zeros(3)})


def test_vjp_pulls_a_nest_back_as_often_as_asked(run):
    def f(x, y):
        value, pull_back, aux = gorg.vjp(
            lambda a, b: ({"p": a * b, "s": a.sum(), "k": a.argmax()}, b), x, y, has_aux=True
        )
        first = pull_back({"k": 0, "s": 1.0, "p": np.ones(3)})
        return value, aux, first, pull_back({"p": x, "s": 0.0, "k": 0})

    value = {"p": X * Y, "s": 6, "k": 2}
    assert_nest(run(f, X, Y), (value, Y, (Y + 1, X), (X * Y, X * X)))


def test_on_nodes_they_build_nodes():
    x = gorg.input("x", "f64[n]")
    nodes = gorg.grad(lambda x: (x * x).sum())(x), gorg.vjp(gorg.square, x)[1](x)[0]
    assert [str(node.type) for node in nodes] == ["f64[n]"] * 2
    assert_nest(gorg.evaluate(nodes, {x: X}), (2 * X, 2 * X * X))


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: gorg.grad(gorg.tanh)(X), r"tanh must return a scalar, not f64\[3\]"),
        (lambda: gorg.grad(lambda x: (x, x))(1.0), "pass has_aux=True"),
        (lambda: gorg.grad(gorg.tanh, has_aux=True)(1.0), "must return a pair"),
        (lambda: gorg.grad(energy)(np.arange(3), Y), r"must be a float, not i64\[3\]"),
        (lambda: gorg.grad(energy, 1)(X, y=Y), "argnums=1, but 1 argument"),
        (lambda: gorg.grad(gorg.input("x")), "use gorg.gradients"),
        (lambda: gorg.vjp(gorg.tanh, X)[1](X[1:]), r"is f64\[2\], but .* is f64\[3\]"),
        (lambda: gorg.vjp(lambda x: (x, x), X)[1](X), "nested like the result"),
    ],
)
def test_refusals(attempt, complaint):
    with pytest.raises(gorg.TypeCheckError, match=complaint):
        attempt()


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (gorg.grad(lambda x: (x * x).sum()), "a[..s] -> a[..s]"),
        (gorg.grad(gorg.grad(gorg.tanh)), "a[] -> a[]"),
        (
            gorg.grad(energy, (0, 1)),
            "a[..s] -> a[..t] -> (a[..s], a[..t]) where [..u] = broadcast([..s], [..t])",
        ),
        (
            gorg.value_and_grad(lambda p: (p["w"].sum(), p["w"] > 0), has_aux=True),
            "{w: a[..s]} -> ((a[], bool[..s]), {w: a[..s]})",
        ),
        (
            lambda x, g: gorg.vjp(lambda x: x.sum(-1), x)[1](g),
            "a[..s, n] -> a[..s] -> (a[..s, n],)",
        ),
        (lambda x: gorg.stop_gradient(gorg.tanh(x)), "a[..s] -> a[..s]"),
    ],
)
def test_types(f, text):
    assert gorg.infer(f) == parse(f"forall a: Float. {text}")
    gorg.jit(f, signature=gorg.infer(f), backend="numpy")


def test_a_gradient_asks_no_more_of_shapes_than_its_function():
    def loss(p, x):
        return (gorg.tanh(x @ p["w"] + p["b"]) @ p["v"]).sum()

    conditions = [str(gorg.infer(f)).partition(" where ")[2] for f in (loss, gorg.grad(loss))]
    assert conditions[0] == conditions[1] != ""


def test_a_jitted_training_step_is_gradient_descent(backend):
    def loss(line, x, y):
        return ((x @ line.w + line.b - y) ** 2).mean()

    @gorg.jit(backend=backend)
    def step(line, x, y, rate):
        value, grads = gorg.value_and_grad(loss)(line, x, y)
        return value, gorg.tree.map(lambda p, g: p - rate * g, line, grads)

    rng = np.random.default_rng(0)
    ours = theirs = Line(np.zeros(3), np.zeros(()))
    for batch in range(4, 12):
        x, rate = rng.normal(size=(batch, 3)), 1 / batch
        error = x @ theirs.w + theirs.b - x @ X
        theirs = Line(theirs.w - 2 * rate * error @ x / batch, theirs.b - 2 * rate * error.mean())
        value, ours = step(ours, x, x @ X, rate)
        assert_nest((value, ours), ((error**2).mean(), theirs))
    assert step.compile_count == 2


def test_updates_commit_once_per_call(run):
    calls = gorg.variable(0)
    f = gorg.value_and_grad(lambda x: gorg.with_updates(x * x, {calls: calls + 1}))
    gorg.infer(f)
    assert [run(f, 3.0), run(f, 1.0)] == [(9, 6), (1, 2)]
    assert calls.value == 2
