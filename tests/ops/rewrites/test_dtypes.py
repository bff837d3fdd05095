"""Rewrites look behind the casts of promotion, and hold at whichever dtype an input turns out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gorg
from gorg import exp, log
from gorg.types.variables import members
from tests.ops.checks import assert_same
from tests.ops.rewrites.test_stabilising import FORMULAS
from tests.semantics import test_compensation, test_curvature, test_smooth

FOR_ANY_DTYPE = {
    "log(1 + x)": lambda m, x: m.log(1 + x),
    "log(1 - x)": lambda m, x: m.log(1 - x),
    "exp(x) - 1": lambda m, x: m.exp(x) - 1,
    "log(1 + exp(x))": lambda m, x: m.log(1 + m.exp(x)),
    "log(1 - 1/(1 + exp(-x)))": lambda m, x: m.log(1 - 1 / (1 + m.exp(-x))),
    "log(sum(exp(x)))": lambda m, x: m.log(m.sum(m.exp(x))),
}


def with_gradient(f, x):
    y = f(x)
    return y, gorg.gradients(y.sum(), x)


@pytest.mark.parametrize("name", FORMULAS)
def test_an_unknown_dtype_gets_the_same_digits(name):
    formula, points = FORMULAS[name]
    points = np.array(points)
    expected = gorg.evaluate(with_gradient(lambda x: formula(gorg, x), gorg.constant(points)))
    x = gorg.input("x", shape=[None])
    y = formula(gorg, x)
    before = members(x.dtype)
    assert_same(gorg.evaluate(y, {x: points}), expected[0])
    assert_same(gorg.compile([x], y, backend="numpy")(points), expected[0])
    assert members(x.dtype) == before
    # With a seed, `x` may still be complex.
    seeded = gorg.gradients(y, x, seed=gorg.ones_like(y))
    assert_same(gorg.evaluate(seeded, {x: points}), expected[1], "maths")
    assert_same(gorg.evaluate(gorg.gradients(y.sum(), x), {x: points}), expected[1])


def test_compiled_code_gets_them_too(compiled_backend):
    x = gorg.input("x")
    results = [log(1 + x), log(1 + exp(x)), log(exp(x).sum())]
    found = gorg.compile([x], results, backend=compiled_backend)(1e-30)
    assert_allclose(found, [1e-30, np.log(2), 1e-30])


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("name", FOR_ANY_DTYPE)
def test_complex_numbers_keep_their_side_of_a_cut(name, is_known):
    f = FOR_ANY_DTYPE[name]
    z = np.array([2, complex(2, -0.0), -2, complex(-2, -0.0), 3 + 4j, 3 - 9j, -1 + 3j])
    x = gorg.input("x", "c128[n]") if is_known else gorg.input("x")
    y = f(gorg, x)
    slope = gorg.gradients(y, x, seed=gorg.ones_like(y))
    value, slope = gorg.evaluate([y, slope], {x: z})
    assert_allclose(value, f(np, z), 1e-13)
    differences = [np.sum(f(np, z + step) - f(np, z - step)) for step in 1e-6 * np.eye(len(z))]
    assert_allclose(slope.conj(), np.array(differences) / 2e-6, 1e-6)


@pytest.mark.parametrize("values", [np.array([0, 2, 255], np.uint8), np.array([True, False])])
def test_integers_still_wrap(values):
    for formula in (
        lambda m, x: m.log(1 + x),
        lambda m, x: m.log(1 - x),
        lambda m, x: m.log(True + x),
    ):
        x = gorg.input("x")
        with np.errstate(divide="ignore"):
            expected = formula(np, values)
        assert_same(gorg.evaluate(formula(gorg, x), {x: values}), expected, "maths")
        assert_same(gorg.evaluate(formula(gorg, gorg.constant(values))), expected, "maths")


def test_a_formula_that_widens_is_rewritten_in_its_own_dtype():
    tiny, large = gorg.constant(np.float32(2**-100)), gorg.constant(np.float32(1000))
    for node, expected in [
        (log(1 + tiny * np.float64(2)), np.float64(2**-99)),
        (log(np.float32(1) + tiny.astype(float)), np.float64(2**-100)),
        (log(np.int8(1) - tiny), np.float32(-(2**-100))),
        (exp(tiny) - np.float64(1), np.float64(2**-100)),
        (log(np.float64(1) + exp(large)), np.float64(1000)),
        (log(exp(large[None]).sum(dtype=float)), np.float64(1000)),
    ]:
        assert_same(gorg.evaluate(node), expected)


def test_a_cast_that_loses_something_is_not_looked_behind():
    x, other = gorg.input("x"), gorg.input("other")
    y = log(1 + exp(x).astype(other.dtype))
    assert gorg.evaluate(y, {x: np.float64(0.5), other: np.int64(0)}) == np.log(2)
    assert gorg.evaluate(log((1 + gorg.constant(1e-10)).astype(np.float32))) == 0
    assert gorg.evaluate(log(1 + exp(gorg.constant(1j)).real)) == pytest.approx(np.log1p(np.cos(1)))


@pytest.mark.parametrize("name", test_compensation.FORMULAS)
def test_a_formula_that_corrects_its_rounding_is_left_at_an_unknown_dtype(name):
    f, points = test_compensation.FORMULAS[name], test_compensation.X
    x = gorg.input("x", shape=[len(points)])
    assert_allclose(gorg.evaluate(f(x), {x: points}), f(points), 1e-11)


@pytest.mark.parametrize("name", test_compensation.HARMLESS)
def test_other_uses_keep_the_rewrite_at_an_unknown_dtype(name):
    f, limit = test_compensation.HARMLESS[name]
    x = gorg.input("x", shape=[])
    assert_allclose(gorg.evaluate(f(x), {x: 1e-20}), limit)


# With `w` at 1, each has this second derivative by `x` at 0.
CURVED = {
    "a power of a root": (lambda x, w: (w * abs(x)) ** 2, 2),
    "a product of roots": (lambda x, w: abs(x) * w * abs(x), 2),
    "a norm": (lambda x, w: gorg.linalg.vector_norm(x[None] * w) ** 2, 2),
    "hypot": (lambda x, w: gorg.hypot(x, w - 1) ** 2, 2),
    "Matern": (lambda x, w: (w + abs(x)) * exp(-abs(x)), -1),
    "a side": (lambda x, w: gorg.where(x >= w - w, w, exp(-abs(x))) * x * x, 2),
    "softplus": (lambda x, w: gorg.maximum(x, 0) + log(w + exp(-abs(x))), 0.25),
    "an odd function": (lambda x, w: gorg.sign(x) * (w * abs(x)) * x, 2),
}


@pytest.mark.parametrize("w_value", [np.float64(1), np.int8(1)])
@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("name", CURVED)
def test_curvature_at_a_root_is_kept_through_casts(name, is_known, w_value):
    f, expected = CURVED[name]
    x = gorg.input("x", "f32[]") if is_known else gorg.input("x", shape=[])
    w = gorg.input("w", shape=[], dtype=w_value.dtype if is_known else None)
    second = gorg.gradients(gorg.gradients(f(x, w), x), x)
    assert_same(gorg.evaluate(second, {x: np.float32(0), w: w_value}), np.float32(expected))


SPELLINGS = {
    f"{module.__name__.rpartition('_')[2]}: {name}": pair
    for module in (test_smooth, test_curvature)
    for name, pair in module.SPELLINGS.items()
}


def hessian_at_zero(f, dtype, is_known):
    x = gorg.input("x", shape=[2], dtype=dtype if is_known else None)
    first = gorg.gradients(f(x), x)
    return gorg.evaluate(
        [first, gorg.gradients(first[0] - 3 * first[1], x)], {x: np.zeros(2, dtype)}
    )


@pytest.mark.sample(name=["smooth: norm**2", "smooth: capped", "curvature: sigmoid"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_smooth_spelling_at_an_unknown_dtype_and_at_one_that_widens(name):
    spelt, plain = SPELLINGS[name]
    expected = hessian_at_zero(plain, np.float64, is_known=True)
    assert_allclose(hessian_at_zero(spelt, np.float64, is_known=False), expected, atol=1e-12)
    assert_allclose(hessian_at_zero(spelt, np.float32, is_known=True), expected, 1e-5, 1e-6)


def test_a_product_that_was_written_before_its_ranks_were_known():
    x = gorg.input("x")
    ratio = log(1 + x) @ (1 / ((1 + x) - 1))
    assert_allclose(gorg.evaluate(ratio, {x: np.array([3e-16])}), 1)
    square = abs(x) @ abs(x)
    gorg.linalg.outer(x, x)  # It makes `x` a vector.
    second = gorg.gradients(gorg.gradients(square, x).sum(), x)
    assert_allclose(gorg.evaluate(second, {x: np.zeros(2)}), 2)


def test_compiled_integers_still_wrap(compiled_backend):
    x = gorg.input("x", shape=[])
    f = gorg.compile([x], log(1 + (x & np.uint8(255))), backend=compiled_backend)
    assert_same(f(255), np.float16(-np.inf))
