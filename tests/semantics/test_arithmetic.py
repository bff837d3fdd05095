"""What arithmetic must give, with operands as constants and as inputs, anywhere in a vector."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import inf, nan
from numpy import int8 as i8
from numpy import int32 as i32
from numpy import uint8 as u8

import gorg
from tests.ops.checks import assert_same, run

MIN, MAX = -(2**31), 2**31 - 1

either_way = pytest.mark.parametrize("constants", [False, True], ids=["inputs", "constants"])

# A function, its operands and its result.
# fmt: off
RULES = {
    "no fused multiply-add": (
        lambda a, b, c, d: a * b - c * d, [f32([2396747]), f32([7])] * 2, f32([0])),
    "times zero": (lambda x: x * 0, [f32([nan, inf, -1])], f32([nan, nan, -0.0])),
    "plus zero": (lambda x: 1 / (gorg.ceil(x) + 0.0), [f32([-0.5])], f32([inf])),
    "minus itself": (lambda x: x - x, [f32([inf, nan, 1])], f32([nan, nan, 0])),
    "over itself": (lambda x: x / x, [f32([0, inf, 2])], f32([nan, nan, 1])),
    "equal to itself": (lambda x: x == x, [f32([nan, 1])], [False, True]),
    "zero minus": (lambda x: 0 - x, [f32([0, -0.0])], f32([0, 0])),
    "no reassociation": (lambda x: (x + 1e8) - 1e8, [f32([1])], f32([0])),
    "floor division": (gorg.floor_divide, [[-7, 7], [2, -2]], [-4, -4]),
    "floor division of floats": (
        gorg.floor_divide, [[-7.0, 1, 1, -1], [2, 0.1, 0, inf]], [-4, 9, inf, -1]),
    "division that would trap": (
        gorg.floor_divide, [i32([5, MIN, 0]), i32([0, -1, 0])], i32([0, MIN, 0])),
    "remainder": (gorg.remainder, [i32([-7, 7, 5, MIN]), i32([2, -2, 0, -1])], i32([1, -1, 0, 0])),
    "remainder of floats": (
        gorg.remainder, [[-7.5, 4, 1, -1], [2, -2, 0, inf]], [0.5, -0.0, nan, inf]),
    "literal divisors": (
        lambda x: x // 0 + x % 0 + x // -1 + x % -1, [i32([5, MIN])], i32([-5, MIN])),
    "wrapping while fused": (lambda x: (x + x) // 2, [i8([100, -100])], i8([-28, 28])),
    "wrapping before a cast": (lambda x: (x * x).astype(i32), [u8([16, 17])], i32([0, 33])),
    "wrapping before a comparison": (lambda x: x + 1 > x, [i32([MAX, 0])], [False, True]),
    "the least integer": (lambda x: abs(x) == -x, [i32([MIN, 1])], [True, False]),
    "left shift": (lambda x, k: x << k, [i32([1] * 4), i32([31, 32, 33, -1])], i32([MIN, 0, 0, 0])),
    "right shifts": (lambda x, k: x >> k, [i8([-8, -8, 8]), i8([1, 8, 8])], i8([-4, -1, 0])),
    "round": (gorg.round, [f32([0.5, 1.5, 2.5, -0.5, 0.49999997])], f32([0, 2, 2, -0.0, 0])),
    "saturation": (
        lambda x: x.astype(i32), [f32([nan, inf, 3e9, -3e9, -1.9])], i32([0, MAX, MAX, MIN, -1])),
    "unsigned saturation": (lambda x: x.astype(u8), [[nan, -1, 255.9, 256]], u8([0, 0, 255, 255])),
    "64-bit saturation": (
        lambda x: x.astype(np.uint64), [f32([2**63, 2**64, -inf])],
        np.uint64([2**63, 2**64 - 1, 0])),
    "to bool": (lambda x: x.astype(bool), [f32([nan, -0.0, 0.5])], [True, False, True]),
    "maximum": (gorg.maximum, [f32([nan, 1, 1]), f32([1, nan, 2])], f32([nan, nan, 2])),
    "minimum": (gorg.minimum, [f32([nan, 1, 1]), f32([1, nan, 2])], f32([nan, nan, 1])),
    "relu and clip": (lambda x: gorg.nn.relu(x).clip(0, 1), [f32([nan, 2])], f32([nan, 1])),
    "powers": (
        lambda x: gorg.pow(x, 0.5), [f32([-inf, -0.0, -1, inf])], f32([inf, 0, nan, inf])),
    "the power 0": (lambda x: x**0, [f32([nan, inf, 0])], f32([1, 1, 1])),
    "log1p": (gorg.log1p, [f32([1e-20, -1])], f32([1e-20, -inf])),
    "tanh": (gorg.tanh, [f32([20, -inf, 1e30])], f32([1, -1, 1])),
    "signed zeros as constants": (
        lambda x: x / 0.0 - x / -0.0, [f32([1])], f32([inf])),
}
# fmt: on


@either_way
@pytest.mark.parametrize("rule", RULES)
def test_elementwise_rule(rule, constants, backend):
    """Small constants are folded and large ones are not, so there are both."""
    function, operands, expected = RULES[rule]
    count = len(expected)
    # An odd period takes each element through every lane, and leaves a tail.
    spread = np.arange(601) % (count | 1) % count

    def whole_and_alone(*xs):
        few = xs[len(operands) :]
        return function(*xs[: len(operands)]), function(*few), function(*(x[0] for x in few))

    arrays = [np.asarray(x)[spread] for x in operands] + operands
    many, few, alone = run(whole_and_alone, *arrays, backend=backend, constants=constants)
    assert_same(many, np.asarray(expected)[spread])
    assert_same(few, expected)
    assert_same(alone, np.asarray(expected)[0])


@either_way
def test_softmax_subtracts_the_very_maximum(constants, backend):
    def function(x, rows, s):
        return gorg.nn.softmax(x * s), gorg.nn.softmax(rows * s)

    # The maximum is at each position in turn, in rows that are too long to be written out.
    places = np.eye(37, dtype=f32)
    arrays = f32([1, 2, 3.7]), np.where(places, f32(3.7), f32(2)), f32(1.1e10)
    short, long = run(function, *arrays, backend=backend, constants=constants)
    assert_same(short, f32([0, 0, 1]))
    assert_same(long, places)


@pytest.mark.parametrize(
    ("dtype", "literal"), [("u8", 300), ("u8", -1), ("i8", 128), ("i64", 2**63), ("f32", 2**1024)]
)
def test_a_literal_that_does_not_fit_is_an_error(dtype, literal):
    with pytest.raises(gorg.TypeCheckError, match=f"does not fit {dtype}"):
        gorg.input("x", f"{dtype}[n]") + literal


def test_a_literal_is_checked_when_its_dtype_is_found_later(backend):
    x, y = gorg.input("x"), gorg.input("y", "u8[n]")
    with pytest.raises(gorg.TypeCheckError, match="300 does not fit u8"):
        gorg.compile([x, y], (x + 300) * y, backend=backend)


@pytest.mark.opencl_sample
@either_way
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_a_reduction_and_the_first_tie_wins_an_arg_form(axis, constants, backend):
    def function(*arrays):
        return [
            [f(x, axis) for f in (gorg.max, gorg.min, gorg.argmax, gorg.argmin)] for x in arrays
        ]

    # Each position is the first of the ties in one row and in one column.
    first = np.triu(np.ones((37, 37), bool))
    first = first if axis else first.T
    arrays = [np.where(first, f32(value), f32(1)) for value in (nan, inf, -inf)]
    results = run(function, *arrays, backend=backend, constants=constants)
    for array, found in zip(arrays, results, strict=True):
        for result, f in zip(found, (np.max, np.min, np.argmax, np.argmin), strict=True):
            assert_same(result, f(array, axis))


@either_way
def test_the_first_tie_is_first_in_logical_order(constants, backend):
    def function(x, y):
        return x.argmax(), x[::-1].argmax(), y.T.argmax(), y.argmin()

    arrays = [1, nan, nan], [[0, 7, 0], [7, 0, 0], [0, 0, 0]]
    assert run(function, *arrays, backend=backend, constants=constants) == (1, 0, 1, 0)


@pytest.mark.parametrize(
    ("shape", "axis"), [((10**6,), 0), ((10**6, 2), 0), ((2, 10**6), 1), ((1000, 2, 1000), (0, 2))]
)
def test_long_sums_do_not_drift(shape, axis, backend):
    def function(x, y):
        return x.sum(axis), x.mean(axis), y.var(axis), gorg.full(shape, 0.1, f32).sum(axis)

    noise = np.random.default_rng(0).normal(100, 1, shape).astype(f32)
    results = run(function, np.full(shape, 0.1, f32), noise, backend=backend)
    expected = [1e5, 0.1, noise.var(axis, np.float64), 1e5]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5)


def test_the_gradient_of_a_broadcast_does_not_drift(backend):
    def function(bias, seed):
        return gorg.gradients(bias + seed, bias, seed=seed)

    result = run(function, f32([0, 0]), np.full((10**6, 2), 0.1, f32), backend=backend)
    np.testing.assert_allclose(result, 1e5, rtol=1e-5)


def test_long_products_and_scatters_are_as_good_as_blas_and_numpy(compiled_backend):
    """Adding these in turn is off by 1%, as `np.add.at` is. BLAS is off by about 0.01%."""

    def function(x, ones, places):
        matrix, vector = x.T, x[:, 0]
        products = [vector @ ones[:, 0], matrix @ ones[:, 0], vector @ ones, matrix @ ones]
        return products, gorg.zeros(2, f32).at[places].add(vector)

    x, places = np.full((10**6, 3), 0.1, f32), np.zeros(10**6, i8)
    ones = np.ones((10**6, 4), f32)
    products, scattered = run(function, x, ones, places, backend=compiled_backend)
    for product in products:
        np.testing.assert_allclose(product, 1e5, rtol=1e-4)
    np.add.at(in_turn := f32([0, 0]), places, x[:, 0])
    assert abs(scattered[0] - 1e5) <= abs(in_turn[0] - 1e5)


def test_one_draw_is_one_value_in_a_scan_and_a_vmap(backend):
    rng = gorg.random.Generator(0)

    def draws(x):
        r = rng.uniform(shape=x.shape)
        kept = gorg.nn.dropout(x, 0.5)
        apart = r - rng.uniform(shape=x.shape)
        return gorg.stack([r - r, apart, kept, gorg.gradients(kept, x, seed=x)], -1)

    def function(xs):
        return gorg.vmap(draws)(xs), gorg.scan(lambda _, x: (None, draws(x)), None, xs)[1]

    for result in run(function, np.ones((20, 100)), backend=backend):
        same, apart, kept, slope = result.T
        assert not same.any()
        assert apart.var() == pytest.approx(2 / 12, rel=0.1)
        assert_same(slope, kept)
        assert set(kept.flat) == {0, 2}


@either_way
def test_log_of_a_subnormal(constants, backend):
    result = run(gorg.log, np.full(301, 1e-40, f32), backend=backend, constants=constants)
    flushed = backend == "opencl" and np.all(result == -inf)  # A device may have no subnormals.
    assert flushed or result == pytest.approx(-92.1034, rel=1e-6)


def test_tanh_and_sigmoid_stay_in_range(backend):
    x = np.linspace(-20, 20, 100_001, dtype=f32)
    tanh, sigmoid = run(lambda x: (gorg.tanh(x), gorg.sigmoid(x)), x, backend=backend)
    assert (tanh.min(), tanh.max(), sigmoid.max()) == (-1, 1, 1)
    assert sigmoid.min() > 0


def test_constants_are_equal_by_dtype_shape_and_bytes(backend):
    bits = np.array([1, 2, 3, 4], i32)
    arrays = [0.0, -0.0, bits, bits.view(f32), bits.view(np.uint32), bits.reshape(2, 2), bits.T]
    results = gorg.compile([], [gorg.constant(array) for array in arrays], backend=backend)()
    for result, array in zip(results, arrays, strict=True):
        assert_same(result, array)
    quotients = [gorg.divide(1, 0.0), gorg.divide(1, -0.0)]
    assert gorg.compile([], quotients, backend=backend)() == [inf, -inf]


def test_inputs_and_variables_are_equal_only_by_identity(backend):
    a, b = gorg.variable(1.0), gorg.variable(1.0)
    x, y = gorg.input("x", "f64[]"), gorg.input("x", "f64[]")
    function = gorg.compile([x, y], [a * 2, b * 2, x * 2, y * 2], backend=backend)
    b.value = 2.0
    assert function(3.0, 4.0) == [2, 4, 6, 8]


def test_the_operator_takes_an_arrays_square_root_as_numpy_does(backend):
    found = gorg.jit(lambda x: x**0.5, backend=backend)(f32([-inf, -0.0, 4]))
    np.testing.assert_array_equal(found, [nan, 0, 2])
    assert np.signbit(found[1])
