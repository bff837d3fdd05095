"""Sizes from a loop's index or from data, and conditions that count only where they are reached."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from tests.ops.control import python_loops
from tests.tracing import unhooked

X = np.arange(1.0, 7.0)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_slice_with_data_for_bounds_is_numpys(step, backend):
    x, a, b = gorg.input("x", "f64[n]"), gorg.input("a", "i64[]"), gorg.input("b", "i32[]")

    def parts(x, a, b):
        return [x[a:b:step], x[a::step], x[:b:step], x[a:b:step][1:4]]

    f = gorg.compile([x, a, b], parts(x, a, b), backend=backend)
    bounds = [-(2**31), -7, -6, -2, 0, 1, 5, 6, 2**31 - 1]
    for array, start, stop in itertools.product([X, X[:0]], bounds, bounds):
        for found, expected in zip(f(array, start, stop), parts(array, start, stop), strict=True):
            assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("lower, upper", [(0, 6), (2, 4), (4, 2), (-3, 2), (5, 6)])
def test_the_bounds_may_be_numbers_sizes_or_data(lower, upper, backend):
    def run(x, lower, upper):
        return gorg.fori_loop(lower, upper, lambda i, s: s + x[i] * x[:i].sum() + (i & 1), 0.0)

    expected = sum(X[i] * X[:i].sum() + (i & 1) for i in range(lower, upper))
    assert gorg.jit(run, backend=backend)(X, lower, upper) == expected
    x = gorg.input("x", "f64[n]")
    for ends in ((lower, upper), (lower, x.shape[0] + upper - 6)):
        assert gorg.compile([x], run(x, *ends), backend=backend)(X) == expected


def test_one_compile_serves_every_count():
    head = gorg.jit(lambda x, k: 2 * x[:k])
    assert [head(X, k).tolist() for k in (0, 2, -5)] == [[], [2, 4], [2]]
    assert head.compile_count == 1


def test_how_such_sizes_print():
    seen = []
    x = gorg.input("x", "f64[n, n]")
    gorg.fori_loop(0, x.shape[0], lambda k, s: unhooked(seen.append)(x[k:, : k + 1].type) or s, 0.0)
    assert str(seen[0]) == "f64[n - k, k + 1]"

    def heads(x, a, b):
        return x[:a], x[:b]

    scheme = gorg.infer(heads, "f64[n]", "i64[]", "i64[]")
    assert str(scheme) == "f64[n] -> i64[] -> i64[] -> (f64[?1], f64[?2])"
    assert gorg.types.parse(str(scheme)) == scheme
    for signature in (scheme, str(scheme)):
        assert_array_equal(gorg.jit(heads, signature=signature)(X, 1, 2)[1], X[:2])


@pytest.mark.parametrize(
    "body",
    [
        lambda i, x: x + x[:i],
        lambda i, x: x[:i],
        lambda i, x: x.at[:i].set(x[: i + 1]),
        lambda i, x: x.at[:i].set(np.ones(3)),
    ],
)
def test_a_mistake_with_an_index_shows_before_any_data(body):
    x = gorg.input("x", "f64[n]")
    with pytest.raises(gorg.TypeCheckError, match=r"test_local_sizes\.py"):
        gorg.fori_loop(0, x.shape[0], body, x)


def test_an_index_has_no_value_outside_its_loop():
    x, leaked = gorg.input("x", "f64[n]"), []
    gorg.fori_loop(0, 3, lambda i, s: unhooked(leaked.append)(x[:i]) or s, 0.0)
    with pytest.raises(gorg.TypeCheckError, match="the index i of a loop"):
        gorg.compile([x], leaked[0].sum())
    with pytest.raises(gorg.TypeCheckError, match="may differ between steps"):
        gorg.scan(lambda _, k: (None, x[:k]), None, np.arange(3))
    with pytest.raises(gorg.TypeCheckError, match="may differ between the elements"):
        gorg.vmap(lambda k: x[:k])(gorg.input("k", "i64[m]"))


@pytest.mark.opencl_sample
def test_sizes_from_data_must_agree_when_they_meet(backend):
    f = gorg.jit(lambda x, a: x[a : a + 3] * np.array([1.0, 2.0, 3.0]), backend=backend)
    assert_array_equal(f(X, 1), [2, 6, 12])
    with pytest.raises(gorg.TypeCheckError, match=r"multiply at .* needs \?1 = 3, but that is 2"):
        f(X, 4)


@pytest.mark.opencl_sample
def test_an_index_past_the_end_raises_on_its_turn(backend):
    x, y = gorg.input("x", "f64[n]"), gorg.input("y", "f64[m]")
    added = gorg.fori_loop(0, x.shape[0], lambda i, y: y.at[i + 1].add(x[i]), y)
    f = gorg.compile([x, y], added, backend=backend)
    assert_array_equal(f(X[:2], np.zeros(3)), [0, 1, 2])
    assert_array_equal(f(X[:0], np.zeros(0)), [])
    with pytest.raises(IndexError, match="index 3 is out of bounds for an axis of size 3"):
        f(X, np.zeros(3))


def test_arithmetic_on_an_index_is_pythons(backend):
    def run(factor, divisor):
        return gorg.jit(
            lambda: gorg.fori_loop(0, 4, lambda i, s: s + i * factor // divisor(i), 0),
            backend=backend,
        )()

    assert run(5, lambda i: i + 1) == sum(i * 5 // (i + 1) for i in range(4))
    with pytest.raises(ZeroDivisionError):
        run(5, lambda i: i)
    with pytest.raises(OverflowError):
        run(2**62, lambda _: 2**60)


@pytest.mark.opencl_sample
def test_the_arm_that_is_taken_gives_the_size(backend):
    def part(x, k):
        return gorg.cond(k > 2, lambda: x[:k] ** 2, lambda: x[k:])

    f = gorg.jit(
        lambda x, k: (part(x, k), gorg.grad(lambda x: part(x, k).sum())(x)), backend=backend
    )
    assert [y.tolist() for y in f(X, 3)] == [[1, 4, 9], [2, 4, 6, 0, 0, 0]]
    assert [y.tolist() for y in f(X, 2)] == [[3, 4, 5, 6], [0, 0, 1, 1, 1, 1]]


GUARDED = {
    "by a size": lambda x: gorg.cond(x.shape[0] > 0, np.max, lambda _: 0.0, x),
    "by data": lambda x: gorg.cond(np.any(x > 0), lambda: x.max() + x[0] - x[0], lambda: 0.0),
    "in a loop": lambda x: gorg.fori_loop(0, x.shape[0], lambda i, s: x[-1] + 0 * x.min(), 0.0),
    "in a scan": lambda x: gorg.scan(lambda s, _: (x.max(), None), 0.0, x)[0],
    "in a while": lambda x: gorg.while_loop(lambda s: s < x.sum() / 4, lambda s: x.max(), 0.0),
    "an equation": lambda x: gorg.cond(
        x.shape[0] % 2 == 0, lambda: x.reshape(-1, 2)[:, 1].sum() / 2, lambda: x.sum() * 0
    ),
}


@pytest.mark.parametrize("name", GUARDED)
def test_a_condition_on_sizes_counts_only_if_its_code_runs(name, backend):
    function = GUARDED[name]
    other = X[:3] if name == "an equation" else X[:0]
    x = gorg.input("x", "f64[n]")
    general = gorg.compile([x], function(x), backend=backend)
    assert str(general.type) == "f64[n] -> f64[]"
    for f in (general, gorg.jit(function, backend=backend)):
        assert (f(X), f(other)) == (6, 0)
    assert_array_equal(gorg.jit(gorg.grad(function), backend=backend)(other), 0 * other)
    assert gorg.evaluate(function(x), {x: other}) == 0


def test_but_then_it_does(backend):
    def risky(x, go):
        return gorg.cond(go, lambda: x.max(), lambda: 0.0)

    x, go = gorg.input("x", "f64[n]"), gorg.input("go", "bool[]")
    for f in (
        gorg.compile([x, go], risky(x, go), backend=backend),
        gorg.jit(risky, backend=backend),
    ):
        with pytest.raises(ValueError, match=r"the max at test_local_sizes\.py:\d+ needs"):
            f(X[:0], np.True_)
    lanes = gorg.jit(gorg.vmap(risky, (None, 0)), backend=backend)
    assert_array_equal(lanes(X[:0], np.zeros(2, bool)), [0, 0])


def test_python_still_cannot_branch_on_a_size():
    n = gorg.input("x", "f64[n]").shape[0]
    with pytest.raises(gorg.TypeCheckError, match="n > 0 cannot be decided"):
        bool(n > 0)


def newton(a):
    return gorg.while_loop(lambda x: abs(x * x - a).max() > 1e-14, lambda x: (x + a / x) / 2, a)


@pytest.mark.opencl_sample
def test_a_while_loop_needs_no_bound_for_its_gradient(backend):
    gradient = gorg.jit(gorg.grad(lambda a: newton(a).sum()), backend=backend)
    assert_allclose(gradient(X), 0.5 / np.sqrt(X))
    assert_array_equal(gradient(np.ones(6)), np.ones(6))  # It takes no turn.


def test_jacobians_and_tapes_go_through_such_sizes():
    def f(x):
        return newton(x)[: (x > 2).sum()]

    expected = np.diag(0.5 / np.sqrt(X))[:4]
    assert_allclose(gorg.jit(gorg.jacobian(f))(X), expected)
    assert_allclose(gorg.jit(gorg.hessian(lambda x: f(x).sum()))(X)[:4], -expected / (2 * X))
    x = gorg.input("x", "f64[n]")
    tape = gorg.Tape({x: X})
    part = f(x)
    tape.backward(gorg.fori_loop(0, part.shape[0], lambda i, s: s + part[i], 0.0))
    assert_allclose(tape.grad(x), expected.sum(0))


def test_they_can_be_drawn_watched_and_profiled():
    def f(x):
        x = gorg.fori_loop(0, 20, lambda i, x: x.at[:i].add(np.sin(x[:i]) / 9), x)
        return newton(x[x > 1]).sum()

    x = np.arange(1.0, 21.0)
    gradient = gorg.jit(gorg.grad(f)).executable(x)
    assert "while_loop" in gorg.to_dot(gradient)
    assert all(-1 <= size <= 20 for row in gradient.profile(x) for size in row.extents)
    assert_allclose(gorg.jit(gorg.grad(f), watch=True)(x), gradient(x))


def test_a_bound_costs_no_memory():
    x = gorg.input("x", "f64[100]")
    end = gorg.while_loop(lambda x: x.max() > 1, np.log, x, max_steps=10**15)
    assert_allclose(gorg.compile([x], gorg.gradients(end.sum(), x))(np.full(100, 2.0)), 0.5)


def test_a_division_by_zero_counts_only_in_a_turn_that_is_taken(backend):
    def rotated(x, turns):
        return gorg.fori_loop(0, turns, lambda i, total: total + (i + 1) % len(x), 0)

    function = gorg.jit(rotated, backend=backend)
    assert function(np.zeros(0), np.int64(0)) == 0
    with pytest.raises(ZeroDivisionError):
        function(np.zeros(0), np.int64(1))


def test_a_step_from_data(backend):
    x = gorg.input("x", "f64[n]")
    ends = start, stop, step = [gorg.input(name, "i64[]") for name in ("start", "stop", "step")]
    parts = x[start:stop:step], x[::step], x.at[start::step].set(-1)
    slope = gorg.gradients(x[:stop:step].sum(), x)
    function = gorg.compile([x, *ends], [*parts, slope], backend=backend)
    steps = -(2**63), -3, -1, 1, 2, 2**63 - 1
    for n, a, b, k in itertools.product((0, 7), (-9, -2, 0, 3, 9), (-9, -1, 5, 9), steps):
        values = np.arange(n, dtype=float)
        changed, ones = values.copy(), np.zeros(n)
        changed[a::k] = -1
        ones[:b:k] = 1
        expected = values[a:b:k], values[::k], changed, ones
        for found, wanted in zip(function(values, a, b, k), expected, strict=True):
            assert_array_equal(found, wanted, strict=True)
    with pytest.raises(ValueError, match="a step is 0"):
        function(np.ones(3), 0, 3, 0)


def test_a_step_from_an_index(backend):
    def sieve(p):
        return gorg.fori_loop(2, len(p), lambda i, p: p.at[i * i :: i].set(False), p)

    found = gorg.jit(sieve, backend=backend)(np.arange(20) > 1)
    assert_array_equal(np.flatnonzero(found), [2, 3, 5, 7, 11, 13, 17, 19])


def summed(term):
    return lambda c, x: c.fori_loop(0, x.shape[0], lambda i, total: total + term(x, i), 0.0)


AS_INTS = {
    "narrow": lambda x, i: np.uint8(250) + i % 100,
    "narrow ufunc": lambda x, i: np.minimum(i, np.uint8(3)) * 100,
    "isinstance": lambda x, i: 2 if isinstance(i, int) and np.isscalar(i) else 3,
    "negative power": lambda x, i: 2**-i,
    "the rest": lambda x, i: x[i + 1 :].reshape(x.shape[0] - i - 1, 1).sum(),
    "padded": lambda x, i: np.sum(np.pad(x[:i], (0, x.shape[0] - i)) * x),
}


@pytest.mark.parametrize("term", AS_INTS.values(), ids=AS_INTS)
def test_an_index_acts_as_an_int_at_every_length(term):
    function = gorg.jit(lambda x: summed(term)(gorg, x))
    for x in map(np.arange, (0.0, 1.0, 9.0, 10.0, 11.0)):
        with np.errstate(over="ignore"):
            assert function(x) == summed(term)(python_loops, x)


def test_a_division_by_a_size_from_data_is_checked_at_every_length():
    function = gorg.jit(lambda x: x.shape[0] // x[x > 0].shape[0])
    for n in (2, 3, 4):
        with pytest.raises(ZeroDivisionError):
            function(np.zeros(n))


@pytest.mark.parametrize(
    ("function", "k"),
    [
        (lambda k: np.repeat(gorg.arange(4.0), k)[:3], 2**62),
        (lambda k: gorg.ones((k, k)).reshape(-1)[:3], 2**32),
        (lambda k: gorg.arange(k).shape[0] * 4, 2**62),
    ],
)
def test_sizes_from_data_do_not_wrap(function, k, compiled_backend):
    with pytest.raises(ValueError, match="too large"):
        gorg.jit(function, backend=compiled_backend)(np.int64(k))


def test_each_arm_has_containers_of_its_own():
    def counted(state):
        state["hits"] += 1
        return state

    function = gorg.jit(lambda x: gorg.cond(x > 0, counted, lambda state: state, {"hits": 0}))
    assert [function(x)["hits"] for x in (-1.0, 1.0)] == [0, 1]
