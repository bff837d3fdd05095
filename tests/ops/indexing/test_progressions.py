"""Constant indices in even steps are arithmetic, and other constants are gathered."""

import numpy as np
import pytest

import gorg

WINDOWS = np.arange(90)[:, None] + np.arange(11)
EVEN = {
    "windows": WINDOWS,
    "backwards": 99 - WINDOWS.astype(np.int32),
    "from the end": WINDOWS - 50,
    "repeated": np.broadcast_to(np.arange(0, 100, 3), (9, 1, 34)),
    "one place": np.full(300, 7, np.uint8),
}
X = np.random.default_rng(0).normal(size=100)


@pytest.mark.parametrize("name", EVEN)
def test_even_steps_take_no_memory(name):
    x = gorg.input("x", "f64[100]")
    indices = EVEN[name]
    f = gorg.compile([x], [x[indices], x.at[indices].add(1.0)])
    assert "const" not in f.explain()
    picked, added = f(X)
    expected = X.copy()
    np.add.at(expected, indices, 1.0)
    np.testing.assert_array_equal(picked, X[indices], strict=True)
    np.testing.assert_array_equal(added, expected)


def test_one_element_out_of_step_is_kept():
    indices = WINDOWS.copy()
    indices[40, 5] = 0
    np.testing.assert_array_equal(gorg.evaluate(gorg.by_indices(X, indices)), X[indices])


def test_steps_beyond_the_end_raise():
    x = gorg.input("x", "f64[n]")
    with pytest.raises(gorg.BoundsError, match="index 99 is out of bounds for an axis of size 98"):
        gorg.compile([x], x[WINDOWS])(X[:98])
