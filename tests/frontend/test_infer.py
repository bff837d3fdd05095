"""`infer`: the types that it finds, what it asks for, and that its cost is linear."""

import collections
import cProfile
import pstats

import numpy as np
import pytest

import gorg
from benchmarks import inference
from gorg.types import parse, solver

WEIGHTS = gorg.variable(np.zeros((3, 4), np.float32))


def dense(x, w, b):
    return gorg.tanh(x @ w + b)


def softmax(x):
    e = gorg.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v):
    return gorg.nn.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v


def shuffled(x):
    for _ in range(40):
        x = gorg.concat([x[..., ::2], x[..., 1::2]], axis=-1)
    return x


# The function, the types given for its arguments, and the very text of its scheme.
CASES = {
    "dense": (
        dense,
        [None, "a[k, m]", "a[m]"],
        "forall a: Float. a[..s, k] -> a[k, m] -> a[m] -> a[..s, m]",
    ),
    "bare dense": (
        dense,
        [],
        "forall a: Float. a[..s, n, m] -> a[..t, m, k] -> a[..u] -> a[..v, p, q]"
        " where [..w] = broadcast([..s], [..t]), [..v, p, q] = broadcast([..u], [..w, n, k])",
    ),
    "softmax": (softmax, [], "forall a: Float. a[..s, n] -> a[..s, n] where n >= 1"),
    "jitted": (gorg.jit(softmax), ["f32[b, 5]"], "f32[b, 5] -> f32[b, 5]"),
    "attention": (
        attention,
        [],
        "forall a: Float. a[..s, n, m] -> a[..t, k, m] -> a[..u, k, p] -> a[..v, n, p]"
        " where [..v] = broadcast([..s], [..t], [..u])",
    ),
    "concat": (lambda a, b: gorg.concat([a, b], -1), [], "a[..s, n] -> a[..s, m] -> a[..s, m + n]"),
    "a rank from another": (lambda a, b: gorg.concat([a, b]), ["a[n]"], "a[n] -> a[m] -> a[m + n]"),
    "differences": (
        lambda x: x[1:] - x[:-1],
        ["a[n]"],
        "forall a: Num. a[n] -> a[n - 1] where n >= 1",
    ),
    "only the strongest bound": (
        lambda x: x[..., 2:] - 2 * x[..., 1:-1] + x[..., :-2],
        [],
        "forall a: Num. a[..s, n] -> a[..s, n - 2] where n >= 2",
    ),
    "a stride": (lambda x: x[..., ::2], [], "a[..s, n] -> a[..s, (n + 1)//2]"),
    "strides that rejoin": (shuffled, [], "a[..s, n] -> a[..s, n]"),
    "heads": (
        lambda x: x.reshape(x.shape[0], 4, -1),
        ["f32[n, d]"],
        "f32[n, d] -> f32[n, 4, d//4] where 4*(d//4)*n = d*n",
    ),
    "one broadcast for many ops": (
        lambda a, b, c: (a + b) * a - (c * b + a),
        [],
        "forall a: Num. a[..s] -> a[..t] -> a[..u] -> a[..v]"
        " where [..v] = broadcast([..s], [..t], [..u])",
    ),
    "a broadcast that is summed away": (
        lambda a, b: ((a - b) ** 2).mean(),
        [],
        "forall a: Float. a[..s] -> a[..t] -> a[] where [..u] = broadcast([..s], [..t])",
    ),
    "literals": (lambda x: 3 * x**2 + 1, [], "forall a: Num. a[..s] -> a[..s]"),
    "the last size": (lambda x: x / x.shape[-1], [], "forall a: Float. a[..s, n] -> a[..s, n]"),
    "the last two sizes": (lambda x: gorg.zeros(x.shape[-2:]), [], "a[..s, n, m] -> f64[n, m]"),
    "a whole shape passed on": (lambda x: gorg.zeros(x.shape), [], "a[..s] -> f64[..s]"),
    "a dict and a tuple": (
        lambda p: (p["x"].argmax(-1), {"y": p["inner"]["y"].mT}),
        [],
        "{inner: {y: a[..s, n, m]}, x: b[..t, k]} -> (i64[..t], {y: a[..s, m, n]}) where k >= 1",
    ),
    "a given nest": (
        lambda p, q: (p[0] * q.w, None),
        [("f32[n]", "i8[]"), "{w: f32[n]}"],
        "(f32[n], i8[]) -> {w: f32[n]} -> (f32[n], ())",
    ),
    "a variable": (lambda x: x @ WEIGHTS, [], "a[..s, 3] -> b[..s, 4] where b = promote(a, f32)"),
    "a sum": (lambda x: x.sum(), [], "a[..s] -> b[] where b = sum(a)"),
    "a phase": (lambda x: gorg.exp(1j * x), [], "a[..s] -> b[..s] where b = promote(a, complex)"),
    "a class with no name": (
        lambda x: x - x.sum(),
        [],
        "forall a: Float | i64 | u64. a[..s] -> a[..s]",
    ),
    "vectors": (gorg.grad(lambda x, m: x @ m @ x), [], "forall a: Float. a[n] -> a[n, n] -> a[n]"),
    "keywords": (
        lambda x, axis=-1, *, y: gorg.stack([x, y], axis),
        [],
        "a[..s] -> a[..s] -> a[..s, 2]",
    ),
    "no arguments": (lambda: 1.0, [], "() -> f64[]"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_scheme(name):
    f, given, text = CASES[name]
    scheme = gorg.infer(f, *given)
    assert (str(scheme), scheme) == (text, parse(text))


@pytest.mark.parametrize("name", CASES)
def test_the_scheme_checks_as_a_signature(name):
    f, given, _ = CASES[name]
    scheme = gorg.infer(f, *given)
    assert gorg.infer(gorg.jit(f, signature=scheme, backend="numpy")) == scheme


def test_one_inferred_signature_serves_two_types_in_one_graph():
    f = gorg.jit(softmax, signature=gorg.infer(softmax))
    a, b = gorg.input("a", "f32[n, 3]"), gorg.input("b", "f64[2, m, 5]")
    both = gorg.compile([a, b], [f(a), f(b)], backend="numpy")
    assert str(both.type) == "f32[n, 3] -> f64[2, m, 5] -> (f32[n, 3], f64[2, m, 5])"
    first, second = both(np.ones((4, 3), np.float32), np.ones((2, 7, 5)))
    np.testing.assert_array_equal(first, np.full((4, 3), 1 / 3, np.float32), strict=True)
    np.testing.assert_array_equal(second, np.full((2, 7, 5), 0.2), strict=True)


def test_a_named_tuple_of_types_reaches_the_function_as_one():
    Pair = collections.namedtuple("Pair", "left right")
    scheme = gorg.infer(lambda pair: pair.left @ pair[1], Pair("f32[n]", "f32[n, m]"))
    assert scheme == parse("{left: f32[n], right: f32[n, m]} -> f32[m]")


def test_given_names_are_rigid():
    with pytest.raises(gorg.TypeCheckError, match="sizes n and m do not broadcast"):
        gorg.infer(lambda a, b: a + b, "f32[n]", "f32[m]")


def test_what_is_captured_is_not_generalised():
    outside = gorg.input("outside")

    def pair(x):
        return gorg.stack([x, outside], -1)

    scheme = gorg.infer(pair)
    assert str(scheme) == "a[..s] -> a[..s, 2]"
    f = gorg.jit(pair, signature=scheme)
    f(gorg.input("a", "f32[3]"))
    assert str(scheme) == "f32[3] -> f32[3, 2]"
    with pytest.raises(gorg.TypeCheckError, match="x does not fit"):
        f(gorg.input("b", "f32[4]"))


def test_a_captured_name_is_not_generalised():
    outside = gorg.input("outside", "f32[n]")

    def shift(x):
        return gorg.concat([x, outside])

    f = gorg.jit(shift, signature=gorg.infer(shift))
    assert str(f(gorg.input("a", "f32[k]")).type) == "f32[k + n]"


def test_other_uses_of_what_is_captured_add_no_conditions():
    outside = gorg.input("outside", dtype=gorg.float32)
    elsewhere = outside + gorg.input("other", dtype=gorg.float32)

    def scale(x):
        return x * (outside.sum() + elsewhere.sum())

    assert gorg.infer(scale) == parse("forall a: Num. a[..s] -> b[..s] where b = promote(a, f32)")
    gorg.jit(scale, signature="f32[n] -> f32[n]")


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.shape[0],
        lambda x: x.ndim,
        lambda x: x.size,
        lambda x: x.T,
        lambda x: x.reshape(-1),
        lambda x: x.sum(0),
        lambda x: x[1:],
        lambda x: gorg.concat([x, x]),
    ],
)
def test_what_needs_the_whole_rank_asks_for_an_annotation(f):
    with pytest.raises(gorg.TypeCheckError, match="rank of <input 'x'.* annotate the input"):
        gorg.infer(f)
    assert str(gorg.infer(f, "f32[2, 3]").parameters[0]) == "f32[2, 3]"


@pytest.mark.parametrize("f", [lambda p: p[0], lambda p: p.w, lambda p: p.items(), lambda p: [*p]])
def test_what_may_be_a_nest_asks_for_its_type(f):
    with pytest.raises(gorg.TypeCheckError, match=r"(?s)^p is .* give its type"):
        gorg.infer(f)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((3,), "f must be a function"),
        ((softmax, "f32[]", "f32[]"), "2 types were given"),
        ((softmax, np.ones(3)), "an argument's type is text"),
        ((softmax, "f32[n] -> f32[n]"), "cannot be a function type"),
        ((lambda *xs: xs,), "give a type or None for each"),
    ],
)
def test_bad_arguments(arguments, complaint):
    with pytest.raises(gorg.TypeCheckError, match=complaint):
        gorg.infer(*arguments)


def test_ranks_that_form_a_cycle_are_refused():
    def directly(x):
        return gorg.stack([x, x + x[..., None]], -1)

    def by_way_of_another(x, y):
        return gorg.stack([y, x[..., None] + y], -1), gorg.stack([x, x + y], -1)

    for f in (directly, by_way_of_another):
        with pytest.raises(gorg.TypeCheckError, match="contain itself|shapes differ"):
            gorg.infer(f)


@pytest.mark.sample(graph=[inference.chain, inference.gradient], annotated=[False])
@pytest.mark.parametrize("annotated", [True, False])
@pytest.mark.parametrize("graph", inference.GRAPHS)
def test_the_work_is_linear(graph, annotated, monkeypatch):
    # What the solver remembers of other tests would make one run cheaper than another.
    monkeypatch.setattr(solver, "_known_sizes", lambda arguments: None)

    def calls(count):
        with cProfile.Profile() as profile:
            inference.microseconds(graph, annotated, count)
        return pstats.Stats(profile).total_calls

    calls(20)
    small, medium, large = calls(75), calls(150), calls(300)
    assert large - medium < 2.1 * (medium - small)
