"""The quicksort, on the inputs that its shortcuts and its fallbacks are for."""

import numpy as np
import pytest

import gorg
from gorg.backends.llvm import routines
from gorg.backends.llvm.routines import cases, quicksort
from gorg.ops.sorting.selection import Argpartition, Partition
from gorg.types.dtypes import F32, F64, I64, NAMES, U32
from tests.backends.llvm.routines.building import between_guards, compiled

LENGTHS = [1, 2, 7, 8, 9, 16, 17, 33, 64, 65, 128, 129, 300, 2500]


def patterns(n, dtype):
    rng = np.random.default_rng(n)
    position = np.arange(n)
    if dtype in (F32, F64):
        special = rng.choice([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1, -1], n)
        # Beside the great ones, these agree in all the bits that a tag has room for.
        close = np.where(position % 17, 1 + np.finfo(dtype).eps * rng.integers(50, size=n), -1e30)
        own = [rng.normal(size=n), special, close]
    else:
        limits = np.iinfo(dtype)
        every = rng.integers(limits.min, limits.max, n, dtype, endpoint=True)
        ends = np.array([limits.min, limits.max, 0, 1, 2, 3], dtype)
        own = [every, rng.choice(ends, n)]
    shapes = [position, position[::-1], abs(position - n // 2), position % 100, position * 0]
    return np.array([x.astype(dtype) for x in [*own, *shapes, rng.integers(3, size=n)]])


def everything(x, ranks, some):
    greatest = gorg.top_k(x, some.shape[0]).indices
    return gorg.sort(x), gorg.argsort(x), greatest, Partition()(x, ranks), Argpartition()(x, ranks)


def check(f, x):
    n = x.shape[-1]
    ranks = np.array([n // 3, n - 1, n // 3 + (n > 9)])
    values, order, greatest, parted, places = f(x, ranks, np.zeros((n + 9) // 10, bool))
    expected = np.argsort(x, kind="stable")
    np.testing.assert_array_equal(order, expected)
    assert values.tobytes() == np.take_along_axis(x, expected, -1).tobytes()
    downward = n - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
    np.testing.assert_array_equal(greatest, downward[:, : greatest.shape[-1]])
    assert parted[:, ranks].tobytes() == values[:, ranks].tobytes()
    for rank in ranks + 1:
        np.testing.assert_array_equal(np.sort(parted[:, :rank]), values[:, :rank])
        np.testing.assert_array_equal(np.sort(places[:, :rank]), np.sort(expected[:, :rank]))


@pytest.mark.sample(cpu=["host"], dtype=[F32, F64])
@pytest.mark.parametrize("dtype", [F32, F64, I64, U32], ids=NAMES.get)
def test_rows_of_every_pattern(dtype, cpu):
    f = between_guards(everything, f"{NAMES[dtype]}[m, n]", "i64[j]", "bool[k]")
    for n in LENGTHS:
        check(f, patterns(n, dtype))
    for row in patterns(2 * cases.SHARED_SORT + 5, dtype):  # Threads share each of these.
        check(f, row[None])


def test_a_partition_does_not_depend_on_the_threads(monkeypatch):
    x = np.random.default_rng(0).normal(size=100_000)
    found = []
    for threads in "1", "2", "5":
        monkeypatch.setenv("GORG_NUM_THREADS", threads)
        found.append(compiled(lambda x: np.partition(x, 500), "f64[n]")(x))
    assert found[0].tobytes() == found[1].tobytes() == found[2].tobytes()
    assert (np.diff(found[0]) < 0).any()  # It has not sorted them all.


def test_midpoints_sort_where_samples_have_failed(monkeypatch):
    """No ordinary input defeats the samples, so this compiles a routine that never trusts them."""
    monkeypatch.setattr(quicksort, "_patience", lambda count: count * 0)
    monkeypatch.setattr(routines, "_loaded", {})
    f = compiled(everything, "f64[m, n]", "i64[j]", "bool[k]")
    check(f, patterns(2500, F64))


def test_the_gradient_of_a_partition_follows_its_own_order():
    x, weights = np.random.default_rng(0).normal(size=(2, 1000))

    def both(x):
        parted = np.partition(x, 300)
        return parted, gorg.gradients(parted @ weights, x)

    parted, grad = compiled(both, "f64[1000]")(x)
    np.testing.assert_array_equal(grad[np.argsort(x)], weights[np.argsort(parted)])


@pytest.mark.sample(cpu=["host"], n=[17, 300])
@pytest.mark.parametrize("n", [1, 4, 5, 16, 17, 33, 64, 65, 300])
def test_a_known_length_leaves_out_only_cases_that_cannot_run(n, cpu, monkeypatch):
    monkeypatch.setattr(routines, "_loaded", {})
    x = np.random.default_rng(n).normal(size=(9, n)).astype(np.float32)
    values, order = compiled(lambda x: (gorg.sort(x), gorg.argsort(x)), f"f32[m, {n}]")(x)
    np.testing.assert_array_equal(values, np.sort(x))
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
