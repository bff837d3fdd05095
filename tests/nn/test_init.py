"""Initialisers: their spread, their seeds, and what they fill."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg.nn import Parameter, init

FAN_IN, FAN_OUT = 20 * 5, 300 * 5


@pytest.mark.parametrize(
    ("fill", "options", "mean", "variance"),
    [
        (init.uniform_, {"a": -1, "b": 3}, 1, 16 / 12),
        (init.normal_, {"mean": 2, "std": 0.5}, 2, 0.25),
        (init.xavier_uniform_, {}, 0, 2 / (FAN_IN + FAN_OUT)),
        (init.xavier_normal_, {"gain": 3}, 0, 18 / (FAN_IN + FAN_OUT)),
        (init.kaiming_uniform_, {"a": 2}, 0, 2 / 5 / FAN_IN),
        (init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "relu"}, 0, 2 / FAN_OUT),
        (init.orthogonal_, {}, 0, 1 / 300),
    ],
)
def test_moments_and_seeds(fill, options, mean, variance):
    weight = Parameter(np.zeros((300, 20, 5), "f4"))
    gorg.random.seed(0)
    first, second = fill(weight, **options).value, fill(weight, **options).value
    assert abs(first.mean() - mean) < 0.03 * variance**0.5
    assert_allclose(first.var(), variance, 0.03)
    assert not np.array_equal(first, second)
    gorg.random.seed(0)
    assert_array_equal(fill(np.zeros((5, 20, 300), "f4").T, **options), first)
    assert_array_equal(*(fill(np.zeros((2, 2)), generator=1) for _ in range(2)))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal(shape):
    assert_allclose(np.linalg.svd(init.orthogonal_(np.empty(shape), 2))[1], 2)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: init.zeros_((2, 3)), "fills a variable or a NumPy array"),
        (lambda: init.normal_(np.zeros(3, int)), "real floats, not int64"),
        (lambda: init.xavier_normal_(np.zeros(3)), "at least two axes"),
        (lambda: init.uniform_(np.zeros(3), 2, 1), "b is a number from 2.0 up"),
        (lambda: init.calculate_gain("gelu"), "nonlinearity is"),
    ],
)
def test_refusals_name_the_cause(misuse, message):
    with pytest.raises(gorg.GorgError, match=message):
        misuse()
