"""Python's numbers: among themselves, beside arrays, as carries and under transforms."""

import itertools
import math
import operator
import warnings

import numpy as np
import pytest

import gorg
from tests.ops.checks import assert_same

f32 = np.float32
INTS = [0, 1, -1, 3, -7, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
NUMBERS = [True, False, *INTS, 0.0, -0.0, 0.5, -2.5, 2.0**53, 2.0**63, 1e200, math.inf, 2 - 1j]
BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le gt ge eq ne"


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, TypeError, ValueError) as error:
        return error


def assert_as_python(function, jitted, *numbers):
    expected = outcome(function, *numbers)
    actual = outcome(jitted, *numbers)
    if isinstance(expected, Exception):
        assert isinstance(actual, type(expected)), numbers
        return
    value = actual.item() if isinstance(actual, np.generic) else actual
    assert type(value) is type(expected), (numbers, actual)
    assert repr(value) == repr(expected) or value == pytest.approx(expected, 1e-14, 0), numbers
    assert not isinstance(expected, int) or value == expected, numbers


@pytest.mark.sample(name=["add", "floordiv", "lt"])
@pytest.mark.parametrize("name", BINARY.split())
def test_operators_are_pythons(name):
    function = getattr(operator, name)
    jitted = gorg.jit(function, backend="numpy")
    for x, y in itertools.product(NUMBERS, repeat=2):
        if not (name in ("pow", "lshift") and type(y) is int and y > 64):  # Python would not end.
            assert_as_python(function, jitted, x, y)


@pytest.mark.parametrize("text", ["-k", "+k", "abs(k)", "k + 1", "2**-3 * k", "k**-2", "k.imag"])
def test_one_number(text, backend):
    function = eval(f"lambda k: {text}")
    jitted = gorg.jit(function, backend=backend)
    for number in True, 0, -7, 2**63 - 1, -(2**63), 2**70, -2.5:
        assert_as_python(function, jitted, number)


def test_only_a_call_that_leaves_64_bits_is_compiled_for_its_ints():
    f = gorg.jit(lambda x, k, rate: x * 10**k * rate)
    x = np.ones(2, f32)
    assert [f(x, k, 1.0)[0] for k in (0, 1, 2, 3)] == [1, 10, 100, 1000]
    assert f.compile_count == 1
    for rate in 1.0, 2.0, 4.0:
        assert_same(f(x, -3, rate), x * 10**-3 * rate)
    assert f.compile_count == 2


def test_a_call_that_is_tried_again_updates_once():
    calls = gorg.variable(0)
    f = gorg.jit(lambda k: gorg.with_updates(2**k, {calls: calls + 1}))
    assert (f(-1), calls.value) == (0.5, 1)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda v, t0, t1: v * (t1 - t0), (f32([2]), 1.7e9, 1.7e9 + 30)),
        (lambda v, h, m: v * (h * h / (2 * m)), (f32([1]), 1.054e-34, 9.109e-31)),
        (lambda m, r: m * r**-2, (5, 2)),
        (lambda x, k: (x + k, k * k, x > k * k, x / (k * k)), (np.uint8([1, 250]), 20)),
        (lambda x, k: x * np.sqrt(k) + np.add(k, 1), (f32([1]), 4)),
        (lambda x, k: np.stack([x[0], k]), (f32([1]), 4.0)),
        (lambda x, flag: x * (flag + flag) + (flag & (x > 0)), (np.int8([100]), True)),
        (lambda x: x + (x > 100) * 100, (np.uint8([200]),)),
        (lambda x: np.dot(x, [77, 150, 29]) // 255, (np.uint8([[200, 190, 160]]),)),
        (lambda x: (x > -1, x < 2**70, x == 256, np.clip(x, -1, 300)), (np.uint8([0, 255]),)),
        (lambda x, y: (x < y, x == y), (np.uint64([2**63, 2**53 + 1]), np.int64([-1, 2**53]))),
        (lambda x: np.where(x > 0, x, -1e9), (np.float16([1, -1]),)),
        (
            lambda x, k: (np.isclose(x, 5, atol=2), np.isclose(x, k, atol=2)),
            (np.uint8([4, 0]), 255),
        ),
        (lambda x, k: x * (isinstance(k, float) + np.isscalar(k)), (f32([1]), 2.0)),
        (lambda x, k: (x**2, np.power(x, 2), pow(k, 5, 7)), (np.array([True]), 3)),
        (lambda x: (np.mean(x, dtype=np.uint8), np.var(x, dtype=f32)), (np.uint8([200, 202]),)),
        (lambda x: np.quantile(x, 1), (np.array([2**60 + 1, 2**60 + 3]),)),
        (lambda x, t: np.gradient(x, t), (f32([1, 2, 4]), np.uint8([9, 7, 5]))),
    ],
)
def test_a_number_yields_only_where_it_meets_an_array(function, arguments, backend):
    with warnings.catch_warnings(action="ignore"):
        expected = gorg.tree.leaves(function(*arguments))
    actual = gorg.tree.leaves(gorg.jit(function, backend=backend)(*arguments))
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same(ours, np.asarray(theirs))


def test_an_int_that_does_not_fit_the_array_raises(backend):
    f = gorg.jit(lambda x, k: x + k, backend=backend)
    assert f(np.uint8([1]), 254) == 255
    for k in 256, -1:
        with pytest.raises(OverflowError, match="does not fit u8"):
            f(np.uint8([1]), k)


def test_a_negative_power_of_an_integer_array_raises(backend):
    with pytest.raises(ValueError, match="no negative powers"):
        gorg.input("x", "i64[n]") ** -1
    f = gorg.jit(lambda x, y: x**y, backend=backend)
    assert f(np.int32([2]), np.int32([3])) == 8
    with pytest.raises(ValueError, match="no negative powers"):
        f(np.int32([2]), np.int32([-1]))


def test_a_carry_has_the_promoted_type_of_its_values(backend):
    def running_mean(xs):
        def step(carry, x):
            count, mean, time = carry
            return (count + 1, mean + (x - mean) / (count + 1), time + 0.1), None

        count, mean, time = gorg.scan(step, (0, 0, 0), xs)[0]
        return count, mean, time, xs / count

    results = gorg.jit(running_mean, backend=backend)(f32([1, 2, 6]))
    assert [x.dtype.name for x in results] == ["int64", "float32", "float64", "float32"]
    assert results[:3] == (3, 3, 0.1 + 0.1 + 0.1)


def test_a_carry_is_widened_through_another(backend):
    def f(x):
        start = np.uint8(1), np.uint8(1)
        return gorg.while_loop(lambda c: c[0] < 300, lambda c: (c[1], c[1] * x), start)

    assert repr(gorg.jit(f, backend=backend)(np.int32(20))) == "(np.int32(400), np.int32(8000))"


@pytest.mark.parametrize(
    ("start", "step", "error"),
    [
        (1, lambda c: c * 3, OverflowError),
        (2**63 - 10, lambda c: c + 1, OverflowError),
        (3, lambda c: c - 1 + 0 // c, ZeroDivisionError),
    ],
)
def test_an_int_that_is_carried_never_wraps(start, step, error, backend):
    f = gorg.jit(
        lambda k: gorg.scan(lambda c, _: (step(c), None), k, length=50)[0], backend=backend
    )
    with pytest.raises(error):
        f(start)


def test_a_counter_needs_no_check():
    f = gorg.jit(
        lambda x: gorg.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 1, c[1] * 2), (0, x))
    )
    assert "check" not in f.executable(np.ones(3)).explain()


def test_the_arms_of_a_branch_are_promoted(backend):
    def f(x, k):
        number = gorg.cond(k > 0, lambda: 1, lambda: k / 2)
        return number, x * number, gorg.cond(k > 0, lambda: x > 0, lambda: x)

    results = gorg.jit(f, backend=backend)(f32([2]), 1)
    assert [(x.dtype.name, x.item()) for x in results] == [
        ("float64", 1),
        ("float32", 2),
        ("float32", 1),
    ]


def test_a_gradient_has_its_arguments_dtype():
    def f(scale, x, y):
        return (scale * x * y).sum()

    for transform in lambda g: g, gorg.jit:
        found = transform(gorg.value_and_grad(f, (0, 1, 2)))(2.0, f32([3]), np.float16([4]))
        assert repr(found[0]) == "np.float32(24.0)"
        assert [(x.dtype.name, x.item()) for x in found[1]] == [
            ("float64", 12),
            ("float32", 8),
            ("float16", 6),
        ]


def test_an_update_is_cast_as_by_an_augmented_assignment():
    weights = gorg.variable(f32([1]))
    count = gorg.variable(np.int8(0))
    gorg.compile([], (), updates={weights: weights * np.float64(3), count: count + np.int64(2)})()
    assert (repr(weights.value), repr(count.value)) == (repr(f32([3])), "array(2, dtype=int8)")
    with pytest.raises(gorg.TypeCheckError, match="cannot be the update"):
        gorg.compile([], (), updates={count: count / 2})


@pytest.mark.parametrize("make", [np.prod, lambda s: np.prod([*s]), lambda s: np.maximum(s[0], 1)])
@pytest.mark.filterwarnings("ignore:.*compiled again for each size")
def test_what_numpy_makes_of_a_size_is_numpys_int(make):
    def f(x):
        return (x * make(x.shape)).astype(float)

    jitted = gorg.jit(f, backend="numpy")
    for count in 2, 3, 4:
        assert_same(jitted(np.full(count, 100, np.uint8)), f(np.full(count, 100, np.uint8)))


def test_a_bool_stays_pythons_in_a_carry_and_a_branch(backend):
    def f(x, k):
        count = gorg.scan(lambda c, _: (c + (k > 0), None), False, x)[0]
        flag = gorg.cond(k > 0, lambda: True, lambda: False)
        return count, x * (flag + flag), ~(flag | False)

    found = gorg.jit(f, backend=backend)(f32([1, 1, 1]), 1)
    for pair in zip(found, (np.int64(3), f32([2, 2, 2]), np.False_), strict=True):
        assert_same(*pair)


def test_python_computes_with_a_known_number_that_is_passed_on():
    inner = gorg.jit(lambda x, k: x * 2**-k * 10 ** (7 * k))

    def f(x):
        return gorg.cond(x > 0, lambda k: inner(x, k), lambda k: x * (1 / (k - 3)), 3)

    assert_same(gorg.jit(f)(f32(8)), f32(1e21))
    with pytest.raises(ZeroDivisionError):
        gorg.jit(f)(f32(-8))


def test_a_falling_power_in_a_loop_is_a_float(backend):
    f = gorg.jit(lambda x, k: gorg.scan(lambda c, v: (c + 1, v * 2**-c), k, x)[1], backend=backend)
    assert_same(f(f32([8, 8]), 0), f32([8, 4]))
    with pytest.raises(OverflowError, match="make the base a float"):
        f(f32([8, 8]), -1)


def test_a_dtype_for_a_variance_leaves_the_data_their_digits():
    assert_same(
        gorg.evaluate(np.std(gorg.constant([17 * 10**8, 17 * 10**8 + 30]), dtype=f32)), f32(15)
    )
    for x, dtype in ([1, 2], int), ([1j, 2], float):
        with pytest.raises(gorg.TypeCheckError, match="cannot hold the mean"):
            np.var(gorg.constant(x), dtype=dtype)
