"""`checkpoint` and `custom_vjp`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from tests.ir.programs import program_of, temporaries

X = np.array([0.5, -1.0, 2.0])


def layers(x, w, wrap):
    def block(x, count):
        for _ in [None] * count:  # Written out, so that each layer has values of its own.
            x = np.tanh(x @ w)
        return x

    for _ in range(6):
        x = wrap(block)(x, count=6)
    return x.sum()


def test_a_checkpoint_changes_no_value(backend):
    w = np.random.default_rng(0).normal(size=(3, 3))
    plain = gorg.value_and_grad(lambda x, w: layers(x, w, lambda f: f), (0, 1))
    kept = gorg.value_and_grad(lambda x, w: layers(x, w, gorg.checkpoint), (0, 1))
    found = gorg.jit(kept, backend=backend)(X, w)
    for a, b in zip(*map(gorg.tree.leaves, (found, plain(X, w))), strict=True):
        assert_allclose(a, b, rtol=1e-9)
    assert layers(X, w, gorg.checkpoint) == pytest.approx(found[0])


def test_a_checkpoint_keeps_only_its_arguments():
    x, w = gorg.input("x", "f64[n, 50]"), gorg.input("w", "f64[50, 50]")

    def activations(wrap):
        program = program_of([x, w], [gorg.gradients(layers(x, w, wrap), w)])
        return sum(any(b.shape == x.type.shape.sizes for b in slot) for slot in program.slots)

    assert activations(lambda f: f) >= 36
    assert activations(gorg.checkpoint) <= 6 + 2 * 7  # And one block's values and gradients.


def test_a_checkpoint_around_an_inner_loop_keeps_none_of_its_turns():
    x = gorg.input("x", "f64[n]")
    inner = gorg.checkpoint(lambda x: gorg.fori_loop(0, 30, lambda _, x: np.sin(x), x))
    end = gorg.fori_loop(0, 40, lambda _, x: inner(x), x)
    lengths = {str(b.length) for b in temporaries(program_of([x], [gorg.gradients(end.sum(), x)]))}
    assert lengths <= {"1", "n", "30*n", "40*n"}


@gorg.custom_vjp
def softplus(x):
    return np.log(np.exp(x) + 1)


softplus.defvjp(lambda x: (softplus(x), x), lambda x, g: (2 * g * gorg.sigmoid(x),))
SLOPE = 2 / (1 + np.exp(-X))  # Twice the true one, which shows that the rule is used.


@gorg.custom_vjp
def clipped(x, limit):
    return x


clipped.defvjp(lambda x, limit: (x, limit), lambda limit, g: (np.clip(g, -limit, limit), None))


def total(x):
    return softplus(x).sum()


def test_the_rule_is_used_under_every_transform(backend):
    def everything(x):
        looped = gorg.grad(lambda x: gorg.fori_loop(0, 3, lambda i, s: s + softplus(x[i]), 0.0))
        return [
            gorg.grad(total)(x),
            gorg.vmap(gorg.grad(softplus))(x),
            gorg.grad(lambda x: gorg.vmap(softplus)(x).sum())(x),
            gorg.jvp(softplus, (x,), (np.ones(3),))[1],
            looped(x),
            gorg.hessian(total)(x).sum(0) / (1 - SLOPE / 2),
        ]

    assert_allclose(gorg.jit(everything, backend=backend)(X), [SLOPE] * 6)
    assert_allclose(softplus(X), np.log1p(np.exp(X)))
    x = gorg.input("x", "f64[3]")
    tape = gorg.Tape({x: X})
    tape.backward(total(x))
    assert_allclose(tape.grad(x), SLOPE)


def test_a_rule_that_is_not_linear_has_only_reverse_mode():
    assert_array_equal(gorg.grad(lambda x: clipped(x, limit=1.5) @ (3 * X))(X), [1.5, -1.5, 1.5])
    with pytest.raises(gorg.TypeCheckError, match="clipped has no forward mode"):
        gorg.jvp(lambda x: clipped(x, 1.0), (X,), (X,))


def test_nests_and_arguments_that_are_not_differentiated():
    def apply(function, p):
        return {"y": function(p["a"]) * p["b"], "n": 1}

    f = gorg.custom_vjp(apply, nondiff_argnums=(0,))
    f.defvjp(
        lambda function, p: (None, p),
        lambda function, p, g: ({"a": g["y"], "b": function(p["a"])},),
    )
    found = gorg.grad(lambda p: f(np.square, p)["y"].sum())({"a": X, "b": X})
    assert_array_equal([found["a"], found["b"]], [np.ones(3), X**2])


def test_a_complex_rule_has_the_convention_of_grad():
    f = gorg.custom_vjp(lambda z: z * 2j)
    f.defvjp(lambda z: (None, None), lambda _, g: (g * -2j,))
    z = np.array(1 + 3j)
    assert gorg.grad(lambda z: (f(z) ** 2).real)(z) == gorg.grad(lambda z: ((z * 2j) ** 2).real)(z)


@pytest.mark.parametrize(
    "forward, backward, message",
    [
        (None, None, "has no rule yet"),
        (lambda x: x, lambda _, g: (g,), "must return a pair"),
        (lambda x: (x, None), lambda _, g: g, "must return a tuple of 1"),
        (lambda x: (x, None), lambda _, g: (g[1:],), r"gave f64\[2\] for an argument of f64\[3\]"),
        (lambda x: (x, None), lambda _, g: ((g, g),), "nested like its argument|gave f64"),
    ],
)
def test_a_wrong_rule_is_explained(forward, backward, message):
    f = gorg.custom_vjp(lambda x: 2 * x)
    if forward:
        f.defvjp(forward, backward)
    with pytest.raises(gorg.TypeCheckError, match=message):
        gorg.grad(lambda x: f(x).sum())(X)


def test_no_gradient_is_lost_to_a_closure():
    def loss(w):
        f = gorg.custom_vjp(lambda x: x * w)
        f.defvjp(lambda x: (x, None), lambda _, g: (g,))
        return f(w).sum()

    with pytest.raises(gorg.TypeCheckError, match="closes over"):
        gorg.grad(loss)(X)


def test_a_file_has_the_gradient_but_not_the_rule(tmp_path):
    f = gorg.jit(gorg.value_and_grad(gorg.checkpoint(total))).executable(X)
    gorg.save(f, tmp_path / "f")
    loaded = gorg.load(tmp_path / "f")
    assert_allclose([loaded(X)[1], pickle.loads(pickle.dumps(f))(X)[1]], [SLOPE] * 2)
    with pytest.raises(gorg.TypeCheckError, match="the rule of softplus was not saved"):
        gorg.gradients(loaded.outputs[0], loaded.inputs[0])


def test_a_rule_sees_an_array_as_it_was_at_the_call():
    scaled = gorg.custom_vjp(lambda c, x: c * x)
    scaled.defvjp(lambda c, x: (c * x, c), lambda c, g: (None, g * c))

    def f(x):
        c = np.ones(2)
        first = scaled(c, x)
        c[:] = 5
        return np.sum(first + scaled(c, x))

    assert gorg.grad(f)(np.ones(2)).tolist() == [6, 6]


def test_a_node_with_no_gradient_reaches_a_rule_in_a_loop_or_a_vmap():
    clip = gorg.custom_vjp(lambda limit, x: x, nondiff_argnums=(0,))
    clip.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))

    def f(x, limits):
        total = gorg.fori_loop(0, 2, lambda i, total: total + clip(limits[i], x[i]), 0.0)
        return total + gorg.vmap(clip)(limits, x).sum()

    assert gorg.jit(gorg.grad(f))(np.ones(2), np.array([0.25, 2])).tolist() == [0.5, 2]


def test_a_function_with_a_rule_can_give_a_python_number():
    double = gorg.custom_vjp(lambda a: a * 2)
    assert gorg.jit(lambda x, a: double(a) * x)(np.ones(3, np.float32), 2.0).dtype == np.float32
