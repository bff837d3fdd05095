"""Literals, NumPy scalars, and the casts that ops insert."""

import itertools

import numpy as np
import pytest

import gorg
from gorg.types.dtypes import BITS, NAMES
from tests.ops.checks import assert_same, run


def vector(dtype):
    return gorg.input("x", f"{dtype}[n]")


def compiled_dtype(function, *dtypes):
    """The dtype of the result, once what inference left open is defaulted."""
    inputs = [vector(dtype) for dtype in dtypes]
    compiled = gorg.compile(inputs, function(*inputs), backend="numpy")
    return NAMES[compiled(*(np.ones(2, x.dtype) for x in inputs)).dtype]


@pytest.mark.parametrize(
    ("function", "operands", "expected"),
    [
        (lambda x: x + 2, "u8", "u8"),
        (lambda x: x + 2, "f32", "f32"),
        (lambda x: 2.0 * x, "f32", "f32"),
        (lambda x: x + 2, "bool", "i64"),
        (lambda x: x * 0.5, "i8", "f64"),
        (lambda x: x * 0.5, "bool", "f64"),
        (lambda x: x * True, "f32", "f32"),
        (lambda x: x / np.sqrt(64), "f32", "f64"),
        (lambda x: np.float64(2) * x, "f32", "f64"),
        (lambda x: x * np.float32(2), "f64", "f64"),
        (lambda x: x + np.int64(2), "i8", "i64"),
        (lambda x: x / x.shape[0], "f32", "f32"),
        (lambda x: x + x.shape[0], "i32", "i32"),
        (lambda x: gorg.where(x > 0, 1, 0), "f32", "i64"),
        (lambda x: gorg.where(x > 0, 1, 0.5), "f32", "f64"),
        (lambda x: gorg.where(x > 0, 1, 0.5) * x, "f32", "f64"),
        (lambda: gorg.add(1, 2), "", "i64"),
        (lambda: gorg.add(1, 2.0), "", "f64"),
        (lambda: gorg.exp(np.float32(1)), "", "f32"),
        (lambda: gorg.add(np.int8(1), 2), "", "i8"),
        (lambda mask, x: mask * x, "bool f32", "f32"),
        (lambda i, x: i + x, "i64 f32", "f64"),
        (lambda i, x: i @ x, "u8 f32", "f32"),
        (lambda i, x: gorg.concat([i, x]), "i64 f32", "f64"),
        (lambda i, x: gorg.where(i, i, x), "i64 f32", "f64"),
        (lambda a, b: a / b, "i32 i32", "f64"),
        (lambda a, x: a / 255 + x, "u8 f32", "f64"),
        (lambda a, x: gorg.exp(a) + x, "i8 f32", "f32"),
        (lambda a, x: a.mean() + x, "bool f32", "f64"),
        (gorg.exp, "i8", "f16"),
        (gorg.mean, "u8", "f64"),
        (gorg.var, "i32", "f64"),
        (gorg.nn.softmax, "i32", "f64"),
        (gorg.sum, "bool", "i64"),
        (gorg.sum, "i8", "i64"),
        (gorg.prod, "u8", "u64"),
        (gorg.sum, "f32", "f32"),
        (lambda x: gorg.sum(x, dtype=gorg.int8), "i32", "i8"),
        (gorg.max, "u8", "u8"),
        (gorg.any, "f32", "bool"),
        (gorg.logical_and, "f32 i8", "bool"),
    ],
)
def test_the_dtype_of_a_result(function, operands, expected):
    assert compiled_dtype(function, *operands.split()) == expected


def test_integers_and_bools_promote_as_in_numpy():
    for left, right in itertools.product(BITS, repeat=2):
        a, b = np.array([0, 1, 100]).astype(left), np.array([1, 0, 100]).astype(right)
        for name in ("add", "multiply", "maximum"):
            result = gorg.evaluate(getattr(gorg, name)(gorg.constant(a), b))
            assert_same(result, getattr(np, name)(a, b))


def test_inserted_casts_compile(backend):
    def function(mask, count, small, x):
        return mask * x, count / 2, small + count, mask.sum(), count < x, small.mean() * x

    arrays = [True, False], np.int32([3, -5]), np.uint8([255, 1]), np.float32([0.5, -6])
    expected = [
        np.float32([0.5, -0.0]),
        np.float64([1.5, -2.5]),
        np.int32([258, -4]),
        np.int64(1),
        np.array([False, False]),
        np.float64([64, -768]),
    ]
    for result, wanted in zip(run(function, *arrays, backend=backend), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize(
    "function",
    [
        gorg.add,
        gorg.matmul,
        lambda a, b: gorg.concat([a, b]),
        lambda a, b: gorg.where(a > 0, a, b),
        lambda a, b: a[:2] * np.ones(2),
    ],
)
def test_f32_beside_f64_is_f64(function):
    assert function(vector("f32"), vector("f64")).dtype == gorg.float64


def test_u64_beside_a_signed_integer_has_no_bits():
    with pytest.raises(gorg.TypeCheckError, match="needs an integer or bool, not f64"):
        vector("u64") & vector("i8")


def test_an_unknown_dtype_is_promoted_once_it_is_known():
    x, y = (gorg.input(name, shape=["n"]) for name in "xy")
    results = [x + np.int32(1), (x * y).sum(), x / 2, x < y]
    found = gorg.evaluate(results, {x: np.uint8([200, 100]), y: np.int8([2, 1])})
    assert [z.dtype.name for z in found] == ["int32", "int64", "float64", "bool"]
    assert found[1] == 500


def test_a_dtype_that_nothing_decides_follows_its_neighbours():
    x, w, b, mask = vector("f32"), *(gorg.input(name, shape=["n"]) for name in "wbm")
    result = gorg.where(mask, gorg.tanh(x * w.sum() + b), 0)
    expected = "f32[n] -> f32[n] -> f32[n] -> bool[n] -> f32[n]"
    assert str(gorg.compile([x, w, b, mask], result, backend="numpy").type) == expected


def test_an_array_operand_is_copied():
    array = np.ones(2)
    total = gorg.zeros(2) + array
    array[:] = 5
    assert gorg.evaluate(total).tolist() == [1, 1]


def test_a_python_int_is_an_index_and_still_yields():
    xs = gorg.constant([1.0, 2.0, 3.0], gorg.float32)
    _, ys = gorg.scan(lambda k, _: (k + 1, xs[k] + 0.5 * k), 0, length=3)
    assert (str(ys.type), gorg.evaluate(ys).tolist()) == ("f32[3]", [1, 2.5, 4])
