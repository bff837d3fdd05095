"""Calls that touch little of a large array which is not dense."""

import tracemalloc

import numpy as np
import pytest

import gorg
from tests.compiler.test_overwriting import overwriting

VIEWS = [
    lambda x: x.T,
    lambda x: x[::2, 1::3],
    lambda x: x[1:, 2:],
    lambda x: x[::-1, ::2],
    lambda x: x[::-2, ::-1].T,
]


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_write_copies_nothing():
    x, i = gorg.input("x", "f64[n, m]"), gorg.input("i", "i64[]")
    new = gorg.fori_loop(0, i, lambda k, x: x.at[k, :].add(x[k + 1]), x.at[:, 2].set(x[:, 1] * 2))
    f = overwriting([x, i], (new[i], new[1:3].reshape(-1)), {x: new})
    for view in VIEWS:
        whole = np.arange(640_000.0).reshape(800, 800)
        expected = whole.copy()
        part = view(expected)
        part[:, 2] = part[:, 1] * 2
        for k in range(3):
            part[k] += part[k + 1]
        row, rows = f(view(whole), 3)
        assert np.array_equal(whole, expected)
        assert np.array_equal(row, part[3]) and np.array_equal(rows, part[1:3].ravel())
        assert peak_bytes(f, view(whole), 3) < 100_000


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.bool_, np.complex64])
def test_a_small_read_of_any_dtype(dtype):
    f = gorg.jit(lambda x: (x[5], x[:, -1], x[2, 3]))
    whole = (np.arange(640_000) % 7).astype(dtype).reshape(800, 800)
    for x in (whole[::-1, ::2], np.broadcast_to(whole[0, :400], (800, 400))):
        assert all(map(np.array_equal, f(x), (x[5], x[:, -1], x[2, 3])))


def test_work_on_the_whole_has_a_dense_copy():
    x = gorg.input("x", "f64[n, m]")
    f = overwriting([x], (), {x: x + 1})
    whole = np.zeros((800, 800))
    f(whole[::2])
    assert whole.sum(axis=1).tolist() == [800, 0] * 400
    assert peak_bytes(f, whole[::2]) > whole[::2].nbytes
