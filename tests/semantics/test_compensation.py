"""A formula that makes up for its own rounding is computed as it was written."""

import numpy as np
import pytest
from numpy import exp, log
from numpy.testing import assert_allclose

import gorg
from tests.ops.checks import run

X = np.array([3e-16, -7e-16, 1e-12, 1e-6, 0.5])


def named(inner, formula):
    return lambda x: formula(inner(x), x)


def one_more(x):
    return 1 + x


FORMULAS = {
    "written twice": lambda x: log(1 + x) * x / ((x + 1.0) - 1),
    "the rewrite first": named(one_more, lambda u, x: log(u) * x / (u - 1)),
    "the rewrite last": named(one_more, lambda u, x: x / (u - 1) * log(u)),
    "a correction": named(one_more, lambda u, x: log(u) - ((u - 1) - x) / u),
    "one less": lambda x: log(1 - x) * x / (1 - (1 - x)),
    "a guard": named(one_more, lambda u, x: np.where(u == 1, 1, log(u)) / (u - 1)),
    "an annuity": lambda x: ((1 + x) ** 2 - 1) / log(1 + x),
    "through views": named(one_more, lambda u, x: log(u)[::-1][::-1] / (u - 1)),
    "an argument written twice": lambda x: log(1 + 2 * x) / ((1 + x * 2) - 1),
    "Kahan's": named(exp, lambda u, x: (u - 1) * x / log(u)),
    "Kahan's, written twice": lambda x: (exp(x) - 1) / log(exp(x)),
    "Kahan's, negated": lambda x: (1 - exp(-x)) / log(exp(-x)),
    "with ones_like": lambda x: log(1 + x) / ((np.ones_like(x) + x) - 1),
    "joined by @": named(one_more, lambda u, x: log(u) @ (1 / (u - 1))),
    "joined by einsum": named(one_more, lambda u, x: np.einsum("i,i", log(u), 1 / (u - 1))),
    "a difference by @": lambda x: log(1 + x) / (np.stack([1 + x, x**0], 1) @ np.array([1.0, -1])),
    "a difference by sum": lambda x: log(1 + x) / np.stack([1 + x, -(x**0)]).sum(0),
    "under vmap": lambda x: gorg.vmap(lambda y: log(1 + y) / ((1 + y) - 1))(x),
}


def test_they_keep_the_digits_that_they_have_in_numpy(backend):
    results = run(lambda x: {name: f(x) for name, f in FORMULAS.items()}, X, backend=backend)
    for name, f in FORMULAS.items():
        assert_allclose(results[name], f(X), 1e-11, err_msg=name)


def test_the_gradient_is_that_of_what_was_written():
    def ratio(x, one):
        return log(one + x) / ((one + x) - one)

    def slopes(x, one):
        return [gorg.gradients(ratio(x, k).sum(), x) for k in (1, one)]

    np.testing.assert_array_equal(*run(slopes, X, 1.0, backend="numpy"))


def test_a_gradient_by_a_part_goes_through_it():
    x = gorg.input("x", "f64[]")
    part = log(1 + x)
    assert gorg.evaluate(gorg.gradients(3 * part / ((1 + x) - 1), part), {x: 0.5}) == 6


# In these the other use is as exact as the inner node, so the rewrite still gains every digit.
HARMLESS = {
    "a factor": (lambda x: (1 + x) * log(1 + x) / x, 1),
    "a factor, and then a sum": (lambda x: ((1 + x) * log(1 + x) + x) / x, 2),
    "Planck's": (lambda x: x * exp(x) / (exp(x) - 1), 1),
    "tanh": (lambda x: (exp(x) - 1) / (exp(x) + 1) / x, 0.5),
    "a sum of the inner node": (lambda x: (1 + x)[None].sum() * log(1 + x) / x, 1),
    "another argument": (lambda x: log(1 + x) / x + ((1 + 2 * x) - 1), 1),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_other_uses_keep_the_rewrite(name):
    f, limit = HARMLESS[name]
    assert_allclose(run(f, 1e-20, backend="numpy"), limit)


def test_a_probability_that_has_other_uses_stays_stable():
    def losses(x):
        p, q = 1 / (1 + exp(-x)), gorg.nn.softmax(x)
        return log(p) + log(1 - p) + (p - 1) ** 2, (1 - q) ** 2 * log(q)

    found = run(losses, [1000.0, -1000.0], backend="numpy")
    assert_allclose(found, [[-1000, -999], [0, -2000]])
