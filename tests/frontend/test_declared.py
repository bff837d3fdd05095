"""Declared signatures: which bodies they admit, and which calls."""

import dataclasses

import numpy as np
import pytest
import scipy.special

import gorg

BROADCAST = "forall a: Num. a[..s] -> a[..t] -> a[..u] where [..u] = broadcast([..s], [..t])"


def jit(f, signature, **options):
    return gorg.jit(f, signature=signature, backend="numpy", **options)


def halves(x):
    half = x[: x.shape[0] // 2]
    return gorg.concat([half, half])


@pytest.mark.parametrize(
    ("signature", "f"),
    [
        ("a[..s] -> a[..s]", lambda x: x - x),
        ("forall a: Num. a[..s] -> a[..s]", gorg.tanh),
        ("forall a: Num. a[n] -> a[n]", lambda x: x * 0.5),
        ("forall a: Float. a[n] -> a[n]", lambda x: x * np.ones(1, np.float32)),
        ("forall a: Float, b: Float. a[n] -> b[n] -> a[n]", lambda x, y: x + y),
        ("forall a: Float. f32[n] -> a[n]", lambda x: x),
        ("f32[n] -> f32[m] -> f32[n]", lambda x, y: x + y),
        ("f32[n, m] -> f32[n, m]", lambda x: x @ x),
        ("f32[n] -> f32[n]", lambda x: x + np.ones(3, np.float32)),
        ("f32[n] -> f32[m]", lambda x: x),
        ("f32[n] -> f32[n]", lambda x: x[1:]),
        ("f32[n] -> f32[n]", lambda x: (x, x)),
        ("f32[n] -> {a: f32[n]}", lambda x: {"b": x}),
        ("f32[_] -> f32[_] -> f32[]", lambda x, y: x @ y),
        ("f32[..s] -> f32[..s]", gorg.nn.softmax),
        ("f32[..s] -> f32[..t] -> f32[..s]", lambda x, y: x + y),
        ("f32[..s] -> f32[..t] -> f32[]", lambda x, y: (x + y).sum()),
        ("f32[..s] -> f32[]", lambda x: (x + np.ones(3, np.float32)).sum()),
        ("f32[n, m] -> f32[k] -> f32[k]", lambda x, y: x.reshape(-1) + y),
        ("f32[n] -> f32[m] -> f32[n//m]", lambda x, y: x),
        ("f32[n] -> f32[m] -> f32[k] -> f32[min(n, m)]", lambda x, y, z: z),
        ("f32[n] -> f32[n] where n = n + 1", lambda x: x),
        (BROADCAST, lambda x, y: x),
        (BROADCAST, lambda x, y: gorg.stack([x, y], -1).sum(-1)),
        (BROADCAST, lambda x, y: (x + y).sum()),
        (BROADCAST, lambda x, y: x + y + np.ones(3)),
        ("f32[n] -> f32[n] -> f32[n]", lambda x: x),
        ("f32[n] -> f32[n]", lambda x, y: x),
    ],
)
def test_a_signature_that_is_too_general_or_wrong_is_refused_at_once(signature, f):
    with pytest.raises(gorg.TypeCheckError, match=r"the signature \(.*test_declared.py:\d+\) is"):
        jit(f, signature)


@pytest.mark.parametrize(
    ("signature", "f", "good", "bad", "complaint"),
    [
        ("f64[n] -> f64[n - 1]", lambda x: x[1:], 1, 0, "needs n >= 1, but n is 0 from x"),
        ("f64[n] -> f64[]", lambda x: x[:3].sum(), 3, 2, "needs n >= 3, but n is 2 from x"),
        ("f64[n] -> f64[n] where n >= 5", lambda x: x, 5, 4, "needs n >= 5"),
        ("f64[n] -> f64[_, 2]", lambda x: x.reshape(-1, 2), 4, 5, r"needs 2\*\(n//2\) = n"),
        ("f64[n] -> f64[n]", halves, 4, 5, r"needs 2\*\(n//2\) = n"),
        ("f64[2*n] -> f64[n]", lambda x: x[::2], 4, 5, r"must have size 2\*n, not 5"),
    ],
)
def test_bounds_and_rounding_are_checked_on_entry(signature, f, good, bad, complaint):
    jitted = jit(f, signature)
    np.testing.assert_array_equal(jitted(np.ones(good)), gorg.evaluate(f(gorg.ones(good))))
    with pytest.raises(gorg.TypeCheckError, match=complaint):
        jitted(np.ones(bad))
    assert jitted.compile_count == 1


def test_conditions_follow_a_use_on_nodes_into_the_graph():
    x = gorg.input("x", "f64[k]")
    outer = gorg.compile([x], jit(lambda x: x, "f64[n] -> f64[n] where n >= 5")(x), backend="numpy")
    assert str(outer.type) == "f64[k] -> f64[k] where k >= 5"
    outer = gorg.compile([x], jit(halves, "f64[n] -> f64[n]")(x), backend="numpy")
    with pytest.raises(gorg.TypeCheckError, match="the signature of halves at"):
        outer(np.ones(3))


def test_it_compiles_once_per_dtype_rank_and_broadcast_pattern():
    add = jit(lambda x, y: x + y, BROADCAST)
    counts = []
    for a, b in [(2, 2), (9, 9), (0, 0), (3, 1), (8, 1), ((4, 2), 2), ((5, 3), 3)]:
        np.testing.assert_array_equal(add(np.ones(a), np.ones(b)), np.ones(a) + np.ones(b))
        counts.append(add.compile_count)
    assert counts == [1, 1, 1, 2, 2, 3, 3]
    assert add(np.ones(2), [1, 2]).tolist() == [2, 3]
    assert add.compile_count == 3
    assert add(np.ones(2, np.int8), np.ones(2, np.int8)).dtype == np.int8
    with pytest.raises(gorg.TypeCheckError, match="2 from x but 3 from y"):
        add(np.ones(2), np.ones(3))


def test_sizes_0_and_1_need_no_compile_of_their_own():
    f = jit(lambda x, y: x + y, "f64[n] -> f64[n] -> f64[n]")
    assert [f(np.ones(n), np.ones(n)).sum() for n in (1, 0, 7)] == [2, 0, 14]
    assert f.compile_count == 1
    with pytest.raises(gorg.TypeCheckError, match="n is 1 from x but 5 from y"):
        f(np.ones(1), np.ones(5))


def test_a_bad_call_compiles_nothing():
    f = jit(lambda x, y: x @ y, "forall a: Float. a[n, k] -> a[k] -> a[n]")
    x, y = np.ones((2, 3)), np.ones(3)
    for args in [(x, y[1:]), (y, y), (x, y.astype("f4")), (x.astype(int),) * 2, (x,), (x, y, y)]:
        with pytest.raises(gorg.TypeCheckError, match="the signature") as caught:
            f(*args)
        assert str(caught.value).count(f"test_declared.py:{caught.tb.tb_lineno}") == 1
    assert f.compile_count == 0


def test_arguments_are_converted_where_nothing_is_lost():
    f = jit(lambda x: x.sum(), "f64[n] -> f64[]")
    assert [f([1, 2]), f(np.ones(3, np.float32)), f(np.ones(4, np.uint8))] == [3, 3, 4]
    assert f.compile_count == 1
    with pytest.raises(gorg.TypeCheckError, match="not every i64 is one"):
        f(np.ones(2, np.int64))


def test_a_record_is_a_dict_or_a_dataclass():
    @dataclasses.dataclass
    class Line:
        w: object
        b: object

    signature = "{w: f64[n], b: f64[]} -> (f64[n], f64[]) -> f64[]"
    assert jit(lambda p, q: p["w"] @ q[0] + p["b"], signature)({"b": 1, "w": [2]}, [[3], 0]) == 7
    f = jit(lambda p, q: p.w @ q[0] + p.b, signature)
    assert f(Line([2], 1), ([3], 0)) == 7
    for p in [{"w": [2]}, ([2], 1), np.ones(2), None]:
        with pytest.raises(gorg.TypeCheckError, match=r"p must be \{b: f64\[\], w: f64\[.*\]\}"):
            f(p, ([3], 0))


def test_the_types_are_for_the_arguments_that_are_not_static():
    def f(x, times, y, mode="plus", mask=None, *, scale=1.0):
        return scale * (x * times + y if mode == "plus" else x * times - y)

    g = jit(f, "f64[] -> f64[] -> f64[]", static_argnames="times")
    assert [g(2, 3, 1), g(y=1, times=3, x=2), g(2, 3, 1, "minus"), g(2, 3, 1, mask=None)] == [
        7, 7, 5, 7,
    ]  # fmt: skip
    with pytest.raises(gorg.TypeCheckError, match=r"takes are \(x, y\), and .* \(x, scale\)"):
        g(2, 3, scale=1.0)
    assert jit(lambda *xs: xs[0] - xs[1], "f64[] -> f64[] -> f64[]")(3, 1) == 2
    assert jit(lambda x, *, y: x - y, "f64[] -> f64[] -> f64[]")(3, y=1) == 2


def test_the_body_is_checked_for_each_static_value():
    def drop(x, count=1):
        return x[count:]

    with pytest.raises(gorg.TypeCheckError, match="the body gives"):
        jit(drop, "f64[n] -> f64[n]", static_argnums=1)
    f = jit(drop, "f64[n] -> f64[n - 1]", static_argnums=1)
    assert f([1, 2], 1).tolist() == [2]
    with pytest.raises(gorg.TypeCheckError, match="the body gives"):
        f([1, 2], 2)


def test_each_use_is_an_instance_of_its_own():
    centre = jit(lambda x: x - x.mean(-1, keepdims=True), "forall a: Float. a[..s, n] -> a[..s, n]")
    a, b = gorg.input("a", "f32[n, 3]"), gorg.input("b", "f64[2, m, 5]")
    assert [str(centre(x).type) for x in (a, b)] == ["f32[n, 3]", "f64[2, m, 5]"]
    assert str(centre(gorg.input("c")).type) == "a[..s, _]"
    with pytest.raises(gorg.TypeCheckError, match="x does not fit"):
        centre(a.astype(gorg.int32))


def test_a_signature_must_say_that_a_sum_of_integers_is_wider():
    with pytest.raises(gorg.TypeCheckError, match=r"gives b\[\] where b = sum\(a\), not a\[\]"):
        jit(lambda x: x.sum(), "forall a: Num. a[n] -> a[]")
    total = jit(lambda x: x.sum(), "a[n] -> b[] where b = sum(a)")
    assert repr(total(np.array([100, 100], np.int8))) == "np.int64(200)"


def test_conditions_on_dtypes_are_checked_for_what_they_mean():
    signature = "forall a: Integral. a[n] -> b[n] -> c[n] where c = promote(a, b)"
    assert jit(lambda x, y: x * y + x, signature)(np.uint8([3]), np.float32([2])).dtype == "f"
    with pytest.raises(gorg.TypeCheckError, match="not true where a is i8 and b is bool"):
        jit(lambda x, y: x * (y + 1), signature)


def test_a_call_in_16_bits_checks_its_own_types():
    f = jit(lambda x: scipy.special.expit(x), "forall a: Float. a[n] -> a[n]")
    assert [f(np.ones(1, dtype)).dtype for dtype in "fd"] == ["f", "d"]
    with pytest.raises(gorg.TypeCheckError, match=r"gives f\d+\[n\], not f16\[n\]"):
        f(np.ones(1, np.float16))


def test_a_name_cannot_be_tied_to_an_input_from_outside():
    outside = gorg.input("outside")
    with pytest.raises(gorg.TypeCheckError, match="is tied to <input 'outside'"):
        jit(lambda x: gorg.stack([x, outside], -1), "f32[n] -> f32[n, 2]")
    assert str(outside.type) == "a[..s]"


def test_a_signature_inside_a_signature():
    def outer(x):
        return jit(lambda y: y * x.sum(), "f64[m] -> f64[m]")(x[1:])

    assert jit(outer, "f64[n] -> f64[n - 1]")([1, 2]).tolist() == [6]
