"""`argmax` and `argmin` of rows that are taken in blocks."""

import numpy as np
import pytest

import gorg


@pytest.mark.opencl_sample(length=[2**17 + 5])
@pytest.mark.parametrize("length", [2**17, 2**17 + 5])
def test_the_first_nan_or_extreme_wins(compiled_backend, length):
    places = [[0], [2047, 2048], [2048, 9000], [length - 2050, length - 1], [length - 1], []]
    x = np.zeros((len(places), length), np.float32)
    given = gorg.input("x", f"f32[{len(x)}, {length}]")
    found = [gorg.argmax(given, -1), gorg.argmin(given, -1, keepdims=True), gorg.argmax(given)]
    f = gorg.compile([given], found, backend=compiled_backend)
    x[:, 7000] = 1
    for value in (2, -2, np.nan):
        for row, some in zip(x, places, strict=True):
            row[some] = value
        expected = x.argmax(-1), x.argmin(-1, keepdims=True), x.argmax()
        for result, wanted in zip(f(x), expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)
