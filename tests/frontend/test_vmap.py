"""`vmap`, alone and with the other transforms. The table of op cases has it for each op."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg.graph.walk import ancestors

rng = np.random.default_rng(0)
X, W = rng.standard_normal((5, 3)), rng.standard_normal((3, 4))


def looped(f, *stacks):
    rows = [gorg.evaluate(f(*map(gorg.constant, lane))) for lane in zip(*stacks, strict=True)]
    return gorg.tree.map(lambda *parts: np.stack(parts), *rows)


def check(f, *stacks, backend):
    found = gorg.jit(gorg.vmap(f), backend=backend)(*stacks)
    gorg.tree.map(lambda a, b: assert_allclose(a, b, 1e-12, 1e-12), found, looped(f, *stacks))


def ops_of(node):
    return {str(x.op) for x in ancestors([node])}


def decay(rate, drive):
    return gorg.scan(lambda state, x: (gorg.tanh(rate * state + x), state), 0.5, drive)


def newton(a):
    def step(root):
        return (root + a / root) / 2

    return gorg.while_loop(lambda root: abs(root * root - a) > 1e-13, step, a, max_steps=20)


def test_axes_may_be_anywhere_and_nested():
    def f(parts, scale, *, shift):
        return {"sum": parts["a"] + parts["b"] + shift, "same": scale}

    mapped = gorg.vmap(f, ({"b": None, "a": -1}, None), {"sum": 1, "same": None})
    found = mapped({"a": X.T, "b": W[:, 0]}, 2.0, shift=X)
    assert_allclose(found["sum"], (2 * X + W[:, 0]).T)
    assert found["same"] == 2.0


def test_a_result_that_no_lane_changes_is_repeated():
    assert_array_equal(gorg.vmap(lambda x: 7)(X), np.full(5, 7))


def test_nested_maps_make_a_table():
    table = gorg.vmap(gorg.vmap(gorg.matmul, (None, 1)), (0, None))
    assert_allclose(table(X, W), X @ W)


def test_one_compile_serves_every_number_of_lanes(backend):
    f = gorg.jit(gorg.vmap(lambda x: x @ W), signature="f64[n, 3] -> f64[n, 4]", backend=backend)
    for count in (0, 1, 2, 5):
        assert_allclose(f(X[:count]), X[:count] @ W)
    assert f.compile_count == 1


def test_a_product_of_vectors_becomes_one_contraction():
    f = gorg.jit(gorg.vmap(lambda x: x @ np.ones((40, 50))))
    assert [k.name for k in f.executable(np.ones((30, 40))).kernels] == ["contraction_0"]


def test_per_example_gradients(backend):
    def loss(w, x, label):
        return gorg.nn.cross_entropy(gorg.tanh(x) @ w, label)

    labels = np.array([0, 3, 1, 1, 2])
    found = gorg.jit(gorg.vmap(gorg.grad(loss), (None, 0, 0)), backend=backend)(W, X, labels)
    assert_allclose(found, [gorg.grad(loss)(W, *pair) for pair in zip(X, labels, strict=True)])


def test_the_gradient_of_a_vmap():
    def f(w, x):
        return gorg.vmap(lambda row, k: gorg.sin(row @ w)[k])(x, np.array([0, 3, 1, 1, -2]))

    gorg.check_gradients(f, W, X)


def test_a_scan_stays_one_loop(backend):
    check(decay, X[:, 0], X, backend=backend)
    check(lambda rate: decay(rate, W[0]), X[:, 0], backend=backend)
    check(gorg.grad(lambda rate, x: decay(rate, x)[1].sum(), (0, 1)), X[:, 0], X, backend=backend)
    explained = gorg.jit(gorg.vmap(decay)).executable(X[:, 0], X).explain()
    assert explained.count("loop t") == 1


def test_a_vmap_inside_a_scan_and_around_it():
    def step(state, x):
        return gorg.vmap(lambda a, b: gorg.tanh(a * b))(state, x), None

    gorg.check_gradients(gorg.vmap(lambda start: gorg.scan(step, start, X)[0]), W.T)


def test_lanes_of_a_while_loop_end_at_their_own_turns(backend):
    squares = np.array([1.0, 2.0, 900.0])
    check(newton, squares, backend=backend)
    check(gorg.grad(newton), squares[1:], backend=backend)


def test_lanes_of_a_while_loop_that_end_together(backend):
    def cube(x):
        return gorg.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x), (0, 1.0))

    check(cube, X[:, 0], backend=backend)


@pytest.mark.parametrize("number", [np.array([-1, 0, 1, 2, 9]), np.uint8([0, 1, 2, 200, 1])])
def test_each_lane_takes_its_own_branch(number, backend):
    def f(k, x):
        return gorg.switch(k, [gorg.sin, lambda x: x[::-1] * x.sum(), gorg.zeros_like], x)

    check(f, number, X, backend=backend)
    check(lambda k, x: gorg.switch(k, [gorg.sin, gorg.exp, abs], x), number, X, backend=backend)
    check(lambda x: f(gorg.constant(1), x), X, backend=backend)


def test_simple_branches_need_no_loop_and_leak_no_nan():
    def f(x):
        return gorg.cond(x > 0, gorg.sqrt, gorg.negative, x)

    assert ops_of(gorg.vmap(f)(gorg.input("x", "f64[n]"))).isdisjoint({"scan", "switch"})
    x = np.array([-1.0, 0.0, 4.0])
    assert_array_equal(gorg.vmap(gorg.grad(f))(x), [-1, -1, 0.25])
    assert_array_equal(gorg.grad(lambda x: gorg.vmap(f)(x).sum())(x), [-1, -1, 0.25])


def test_a_lane_that_does_not_take_a_branch_does_not_raise(backend):
    def f(k):
        return gorg.cond(k < 3, lambda: gorg.constant(X[0])[k], lambda: 0.0)

    check(f, np.array([2, 99, 0]), backend=backend)


def test_a_bad_index_names_its_own_line(backend):
    def f(x, k):
        return x[k]

    line = f.__code__.co_firstlineno + 1
    with pytest.raises(gorg.BoundsError, match=f"test_vmap.py:{line}: index 3 is out of bounds"):
        gorg.jit(gorg.vmap(f), backend=backend)(X, np.array([0, 1, 3, 0, 0]))


@attrs.frozen
class Centred(gorg.Op):
    """Its scheme is that of an elementwise op, which it is not."""

    def type(self):
        return gorg.types.parse("forall a: Float. a[..s] -> a[..s]")

    def do(self, x):
        return x - x.mean()

    def sym_diff(self, inputs, output, grad):
        return [self(grad)]


def test_a_custom_op_runs_lane_by_lane(backend):
    check(Centred(), X, backend=backend)
    gorg.check_gradients(gorg.vmap(lambda x: Centred()(x) ** 2), X)


def test_each_lane_prints_once(capsys, backend):
    def f(x):
        gorg.debug_print("{}", x)
        return x * x

    gorg.jit(gorg.grad(lambda x: gorg.vmap(f)(x).sum()), backend=backend)(np.array([1.0, 2.0]))
    assert capsys.readouterr().out == "1.0\n2.0\n"


def test_infer_gives_it_a_type():
    found = gorg.infer(gorg.vmap(lambda a, b: a @ b), "a[n, k]", "a[n, k]")
    assert found == gorg.types.parse("forall a: Num. a[n, k] -> a[n, k] -> a[n]")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gorg.vmap(gorg.add)(X, W), "size 5 in x1, and 3 in x2"),
        (lambda: gorg.vmap(gorg.add)(X, 1.0), "x2 is .*with no axis 0 to map; pass None"),
        (lambda: gorg.vmap(gorg.add, None)(X, X), "no argument is mapped"),
        (lambda: gorg.vmap(gorg.add, (0,))(X, X), r"in_axes has \(0,\) for what is nested as"),
        (lambda: gorg.vmap(gorg.sin, "0")(X), "in_axes holds ints and None"),
        (lambda: gorg.vmap(gorg.sin, 0, None)(X), "out_axes is None for the result, which"),
        (lambda: gorg.vmap(gorg.sin, 0, 2)(X), "out_axes cannot be 2"),
        (lambda: gorg.vmap(X), "the first argument is a function"),
        (lambda: gorg.vmap(gorg.sin)(gorg.input("x")), "rank of .* is not known"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(gorg.GorgError, match=f"vmap: .*{message}"):
        call()


def test_an_update_inside_is_refused():
    total = gorg.variable(0.0)
    with pytest.raises(gorg.TypeCheckError, match="cannot be updated inside a vmap"):
        gorg.vmap(lambda x: gorg.with_updates(x, {total: total + x}))(X[0])
