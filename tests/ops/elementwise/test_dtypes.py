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
        (lambda x: x / np.sqrt(64), "f32", "f32"),
        (lambda x: np.float64(2) * x, "f32", "f32"),
        (lambda x: x * np.float32(2), "f64", "f64"),
        (lambda x: x + np.int64(2), "i8", "i8"),
        (lambda x: x / x.shape[0], "f32", "f32"),
        (lambda x: x + x.shape[0], "i32", "i32"),
        (lambda x: gorg.where(x > 0, 1, 0), "f32", "i64"),
        (lambda x: gorg.where(x > 0, 1, 0.5), "f32", "f64"),
        (lambda x: gorg.where(x > 0, 1, 0.5) * x, "f32", "f32"),
        (lambda: gorg.add(1, 2), "", "i64"),
        (lambda: gorg.add(1, 2.0), "", "f64"),
        (lambda: gorg.exp(np.float32(1)), "", "f32"),
        (lambda: gorg.add(np.int8(1), 2), "", "i8"),
        (lambda mask, x: mask * x, "bool f32", "f32"),
        (lambda i, x: i + x, "i64 f32", "f32"),
        (lambda i, x: i @ x, "u8 f32", "f32"),
        (lambda i, x: gorg.concat([i, x]), "i64 f32", "f32"),
        (lambda i, x: gorg.where(i, i, x), "i64 f32", "f32"),
        (lambda a, b: a / b, "i32 i32", "f64"),
        (lambda a, x: a / 255 + x, "u8 f32", "f32"),
        (lambda a, x: gorg.exp(a) + x, "i8 f32", "f32"),
        (lambda a, x: a.mean() + x, "bool f32", "f32"),
        (gorg.exp, "i8", "f64"),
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
        np.float32([64, -768]),
    ]
    for result, wanted in zip(run(function, *arrays, backend=backend), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize(
    "function",
    [
        gorg.add,
        gorg.less,
        gorg.matmul,
        lambda a, b: gorg.concat([a, b]),
        lambda a, b: gorg.where(a > 0, a, b),
        lambda a, b: a[:2] * np.ones(2),
    ],
)
def test_f32_beside_f64_is_an_error_that_shows_the_astype(function):
    with pytest.raises(gorg.TypeCheckError, match=r"(?s)f32.*\.astype\((gorg|np).float32\)"):
        function(vector("f32"), vector("f64"))


@pytest.mark.parametrize("function", [gorg.less, gorg.equal, gorg.bitwise_and])
@pytest.mark.parametrize("signed", [gorg.input("x", "i64[2]"), np.int64([1, 2])])
def test_u64_beside_a_signed_integer_is_not_rounded_to_compare(function, signed):
    with pytest.raises(gorg.TypeCheckError, match="no dtype holds both"):
        function(gorg.input("y", "u64[2]"), signed)


def test_an_unknown_dtype_unifies_and_is_not_promoted():
    x, y, z = (gorg.input(name, shape=["n"]) for name in "xyz")
    assert (x + vector("i32")).dtype == x.dtype == gorg.int32
    assert (vector("bool") * y * vector("f32")).dtype == y.dtype == gorg.float32
    assert gorg.where(z, 1.0, vector("f32")).dtype == gorg.float32
    assert z.dtype == gorg.bool


def test_an_array_operand_is_copied():
    array = np.ones(2)
    total = gorg.zeros(2) + array
    array[:] = 5
    assert gorg.evaluate(total).tolist() == [1, 1]


def test_a_literal_that_was_used_as_an_index_is_cast_like_any_integer():
    xs = gorg.constant([1.0, 2.0, 3.0], gorg.float32)
    _, ys = gorg.scan(lambda k, _: (k + 1, xs[k] + 0.5 * k), 0, length=3)
    assert (str(ys.type), gorg.evaluate(ys).tolist()) == ("f32[3]", [1, 2.5, 4])
