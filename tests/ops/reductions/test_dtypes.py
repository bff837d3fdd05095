"""Reductions where a dtype matters: counts that 16 bits cannot hold, and complex order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gorg
from gorg.linalg import vector_norm
from gorg.types.dtypes import ANY, BF16, C64, F16, NAMES
from tests.ops.checks import assert_same, run

LONG = 70_000  # More than the greatest f16.
FORMULAS = {
    "mean": (gorg.mean, np.mean),
    "var": (lambda x: gorg.var(x, correction=np.float64(1)), lambda x: np.var(x, ddof=1)),
    "std": (gorg.std, np.std),
    "norm": (vector_norm, np.linalg.vector_norm),
    "logsumexp": (lambda x: gorg.logsumexp(0 * x), lambda x: np.log(len(x) + 0 * x[0])),
}
in_16_bits = pytest.mark.parametrize("dtype", [F16, BF16], ids=NAMES.get)


@pytest.mark.parametrize("dtype", sorted(ANY - {BF16}, key=NAMES.get), ids=NAMES.get)
def test_statistics_have_numpys_dtypes(dtype):
    x = np.ones(3, dtype)
    for name in FORMULAS.keys() - {"logsumexp"}:
        ours, theirs = FORMULAS[name]
        unknown = gorg.input("x")
        assert ours(x).dtype == gorg.evaluate(ours(unknown), {unknown: x}).dtype == theirs(x).dtype


@in_16_bits
def test_a_long_row_is_rounded_once(dtype, backend):
    x = np.random.default_rng(0).normal(300, 100, LONG).astype(dtype)
    found = run(lambda x: {k: f(x) for k, (f, _) in FORMULAS.items()}, x / 2, backend=backend)
    for name, (_, f) in FORMULAS.items():
        assert_same(found[name], f((x / 2).astype(float)).astype(dtype), name=name)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_dtype_that_turns_out_to_be_f16_is_widened_too(name):
    f, x = FORMULAS[name][0], gorg.input("x")
    values = np.random.default_rng(0).normal(150, 50, LONG).astype(F16)
    assert_same(gorg.evaluate(f(x), {x: values}), gorg.evaluate(f(values)))


@in_16_bits
def test_gradients_are_shared_among_more_elements_than_16_bits_count(dtype, backend):
    def slopes(x):
        return [gorg.gradients(1000 * f(x), x) for f in (gorg.mean, gorg.max)]

    for found in run(slopes, np.zeros(LONG, dtype), backend=backend):
        assert_same(found, np.full(LONG, 1000 / LONG, dtype))


def test_the_gradient_of_a_product_keeps_to_the_range_of_f16():
    x = np.repeat(np.array([1.4, 1 / 1.4], F16), 32)
    expected = x.astype(float).prod() / x.astype(float)
    assert_same(gorg.grad(gorg.prod)(x), expected.astype(F16), "maths")


def test_a_tape_adds_up_repeated_indices_beyond_16_bits():
    x = gorg.constant(np.zeros(1, BF16))
    tape = gorg.Tape()
    tape.backward(gorg.by_indices(x, np.zeros(1024, int)).sum())
    assert tape.grad(x) == [1024]


def test_complex_extremes_are_numpys(backend):
    parts = np.array([-np.inf, -1, 2, np.inf, np.nan], np.float32)
    weights = np.array([5, 5, 5, 5, 1]) / 21
    z = np.random.default_rng(0).choice(parts, (300, 3, 2), p=weights).view(C64)[..., 0]
    names = ["max", "min", "argmax", "argmin"]
    found = run(lambda z: [getattr(gorg, name)(z, 1) for name in names], z, backend=backend)
    for name, result in zip(names, found, strict=True):
        assert_same(result, getattr(np, name)(z, 1), name=name)


def test_a_complex_variance_far_from_zero(backend):
    z = (1e6 + 1e6j + np.random.default_rng(0).integers(0, 2, 5000) * (1 + 2j) / 8).astype(C64)
    assert_allclose(run(gorg.var, z, backend=backend), z.astype(complex).var(), 1e-5)
