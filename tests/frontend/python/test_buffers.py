"""Arguments that NumPy takes for arrays, and Python for sequences."""

import array
import collections

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import X, as_without_jit, jitted
from tests.frontend.python.support import assert_same, cases

KINDS = pytest.mark.parametrize(
    "make", [bytearray, lambda x: array.array("B", x), lambda x: memoryview(bytearray(x))]
)


def checksum(data):
    total = 0
    for byte in data:
        total = total * 256 + byte
    return total + data[0] * data[-1] + sum(data[1:])


def through_numpy(data):
    return np.sqrt(np.asarray(data) * 1.0) + np.mean(data) + np.ones(len(data)) * data


def changed_as_an_array(data):
    np.asarray(data)[0] = 9
    total = np.zeros(len(data))
    alias = total
    total += data
    return alias


@KINDS
@cases(checksum, through_numpy, changed_as_an_array)
def test_a_buffer_is_data_with_pythons_items(make, f):
    compiled = jitted(f)
    for items in [200, 100, 3, 4, 5], [1, 2, 250, 251, 252]:
        ours, theirs = make(items), make(items)
        assert_same(compiled(ours), f(theirs))
        assert ours == theirs
    assert compiled.compile_count == 1


@pytest.mark.parametrize("make", [bytearray, lambda x: array.array("d", x)])
@pytest.mark.parametrize("f", [lambda x: x * 2, lambda x: x + x, lambda x: x == 1])
def test_the_operators_of_a_sequence_are_refused(make, f):
    with pytest.raises(gorg.TypeCheckError, match=r"np\.asarray"):
        jitted(f)(make([1, 2]))


def test_operators_that_no_sequence_has_are_an_arrays():
    found = jitted(lambda x: -x * 2.5 + x.sum())(array.array("d", X))
    assert_same(found, -X * 2.5 + X.sum())


@as_without_jit
def test_a_deque_is_a_deque(jit):
    @jit
    def f(window, x):
        window.append(x.sum())
        return np.mean(window), window[0]

    window = collections.deque([1.0], maxlen=3)
    return [f(window, X * k) for k in range(5)], list(window)
