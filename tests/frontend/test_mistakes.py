"""Slips in calling jit and the transforms, and spellings that are rare but right."""

import copy

import attrs
import numpy as np
import pytest
import scipy.sparse

import gorg

X = np.arange(3.0)


@pytest.mark.parametrize("wrap", [gorg.jit, gorg.grad, lambda f: gorg.jit(gorg.hessian(f))])
@pytest.mark.parametrize("f", [lambda y: y * y, lambda y: y.sum(), lambda y: -y, lambda y: y[:, 0]])
@pytest.mark.parametrize("kind", [list, tuple])
def test_a_list_that_is_used_as_an_array_gets_one_note(wrap, f, kind):
    with pytest.raises((TypeError, AttributeError)) as raised:
        wrap(f)(kind([1.0, 2.0]))
    (note,) = raised.value.__notes__
    assert note.startswith(f"y is a {kind.__name__}") and note.endswith("pass np.array(y)")


@pytest.mark.parametrize("wrap", [gorg.jit, lambda f: gorg.jit(gorg.grad(f))])
@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (lambda x: x.sum().backward(), "optimizer.step"),
        (lambda x: x.detach(), "stop_gradient"),
        (lambda x: x.sum(dim=0), "axis="),
        (eval("lambda x: {0: 1.0}[x[0]]"), "equals no key"),
    ],
)
def test_a_node_that_is_taken_for_something_else_gets_one_note(wrap, f, advice):
    with pytest.raises((TypeError, AttributeError, KeyError)) as raised:
        wrap(f)(X)
    (note,) = raised.value.__notes__
    assert advice in note


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("y * y", "np.array(y)"),
        ("y[:, 0] + x", "np.array(y)"),
        ("float(y)", "np.array(y)"),
        ("y[1:].sum()", "np.array(y)"),
        ("x.sum(dim=0)", "axis="),
        ("gorg.sum(x, 0, **{'keepdim': True})", "keepdims="),
    ],
)
def test_a_note_needs_no_source(text, advice):
    with pytest.raises((TypeError, AttributeError)) as raised:
        gorg.jit(eval(f"lambda x, y: {text}"))(X, [1.0, 2.0])
    (note,) = raised.value.__notes__
    assert advice in note


@pytest.mark.parametrize("f", [lambda y: len(3), lambda y: len(y) + "a", lambda y: (y, -"a")])
def test_another_error_gets_no_note_about_lists(f):
    with pytest.raises(TypeError) as raised:
        gorg.jit(f)([1.0])
    assert not hasattr(raised.value, "__notes__")


def test_a_key_that_is_named_dim_gets_no_note_about_keywords():
    config = {"dim": 4}
    with pytest.raises(TypeError) as raised:
        gorg.jit(lambda x: [x for _ in range(config["dim"] / 2)])(X)
    assert not hasattr(raised.value, "__notes__")


@attrs.frozen
class Endless(gorg.Op):
    def type(self):
        return gorg.types.parse("a[n] -> a[n]")

    def expand(self, x):
        return self(x) + 1


MISTAKES = {
    r"Endless\S*expand, .* never ends": lambda: gorg.jit(Endless())(X),
    "one node, not a tuple": lambda: gorg.with_updates((gorg.constant(1), gorg.constant(2)), {}),
    "a feed is a dict": lambda: gorg.evaluate(gorg.input("x"), X),
    "each of argnums is an int": lambda: gorg.grad(gorg.sum, "x")(X),
    "cannot be a key": lambda: gorg.jit(lambda x: {0: 1.0}[x[0]])(X),
    "gorg.asarray": lambda: X[gorg.constant(1)],
    "list of numbers, make that an array": lambda: gorg.vmap(gorg.sin)([1.0, 2.0]),
    r"forall a: Num. a\[n\] -> a\[\] would fit": lambda: gorg.jit(
        lambda x: x @ x, signature="a[n] -> a[]"
    ),
    r"forall a: Integral. a\[\] -> a\[\] would fit": lambda: gorg.jit(
        lambda x: x << 1, signature="a[] -> a[]"
    ),
    "gave None; is a return missing": lambda: gorg.grad(lambda x: None)(X),
    "functional_call": lambda: gorg.grad(lambda model: model(X))(gorg.nn.Linear(3, 1)),
    "(?s)y: dtype <U1 .*convert it": lambda: gorg.jit(lambda x, y: x)(X, np.array(["a"])),
    "a is a sparse matrix": lambda: gorg.jit(lambda a: a)(scipy.sparse.eye_array(2)),
    "one that holds a NoneType": lambda: gorg.constant(np.array([1.0, None])),
    r"write \*\*$": lambda: gorg.jit(lambda x: x ^ 2)(X),
    "& binds more tightly": lambda: gorg.jit(lambda x: x > 0 & x < 1)(X),
    "write length=10": lambda: gorg.scan(lambda c, x: (c, c), 0.0, 10),
    r"f\(carry, x\), and takes \(c, a, b\)": lambda: gorg.scan(lambda c, a, b: c, 0.0, (X, X)),
    r"body\(carry\), and takes": lambda: gorg.while_loop(gorg.isnan, lambda a, b: a, (X, X)),
    r"write 'f32\[1, 3\]'": lambda: gorg.nn.Linear(3, 1).summary((1, 3)),
    r"its .save\(path\)": lambda: gorg.save(gorg.nn.Linear(3, 1), "unused"),
    "np.sum did not see the node": lambda: np.sum([gorg.constant(1.0), 2.0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(gorg.TypeCheckError, match=message):
        MISTAKES[message]()


def test_plain_python_is_no_mistake():
    assert gorg.jit(lambda x: (x, "done"))(X)[1] == "done"
    assert gorg.evaluate(gorg.fori_loop(0, 3, lambda i, total: total + X[i], 0.0)) == 3
    assert gorg.jit(lambda x, n: gorg.vmap(abs, n)(x))(-X, 0).tolist() == [0, 1, 2]
    assert gorg.jit(eval("lambda y: np.sum(y)"))([1.0, 2.0]) == 3


def test_numpy_integers_serve_as_positions_and_axes():
    one = np.int64(1)
    assert gorg.jit(lambda x, n: x[:n], static_argnums=one)(X, 2).tolist() == [0, 1]
    assert gorg.grad(lambda a, b: a * b, one)(2.0, 3.0) == 2
    assert gorg.grad(lambda a, b: a * b, np.arange(2))(2.0, 3.0) == (3, 2)
    assert gorg.vmap(lambda x: x, one, -one)(np.ones((2, 3))).shape == (2, 3)
    assert gorg.input("x", "f32[..s, 4]").shape[-one] == 4
    assert gorg.check_gradients(gorg.sin, 1.0, order=one) is None


def test_a_deep_copy_of_an_argument_keeps_its_gradient():
    f = gorg.jit(gorg.grad(lambda p: 2 * copy.deepcopy(p)["a"].sum()))
    assert f({"a": X})["a"].tolist() == [2, 2, 2]
