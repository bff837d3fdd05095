"""Sorting against NumPy, on rows long enough to be merged, with special values and many ties."""

import functools

import numpy as np
import pytest

import gorg
from gorg.graph.walk import ancestors
from gorg.ops.control.loops import Scan
from gorg.types.dtypes import BF16, F32, F64, I32, INEXACT, NAMES
from tests.ops.checks import run
from tests.ops.test_cases import DTYPES, special_values

# Around a tile, a run, and odd and even numbers of runs.
LENGTHS = [0, 1, 2, 16, 17, 128, 129, 256, 257, 400, 1025, 5000]


def awkward(dtype, *shape):
    """Special values, so nearly all are tied. NaN has either sign."""
    pool = special_values(dtype)
    pool = np.append(pool, -pool[0]) if dtype in INEXACT else pool
    return np.random.default_rng(shape).choice(pool, shape)


def widened(x):
    """NumPy does not sort a NaN of bf16 to the end."""
    return x.astype(F32) if x.dtype == BF16 else x


def order(x, *, descending=False, nan_first=False):
    """By Python's own stable sort, of each row."""

    def row(values):
        def key(k):
            parts = values[k].real, values[k].imag
            nans = [(part != part) != nan_first for part in parts]
            return nans, [0 if part != part else -part if descending else part for part in parts]

        return sorted(range(len(values)), key=key)

    return np.array([row(values) for values in x.tolist()], np.int64).reshape(x.shape)


def assert_picks(found, x, positions):
    """Bit for bit, which tells apart the zeros and the NaNs."""
    np.testing.assert_array_equal(found[1], positions, strict=True)
    assert found[0].dtype == x.dtype
    assert found[0].tobytes() == np.take_along_axis(x, positions, -1).tobytes()


def both(x, *args, **options):
    return gorg.sort(x, *args, **options), gorg.argsort(x, *args, **options)


@functools.cache
def sorter(dtype, backend, descending=False):
    x = gorg.input("x", f"{NAMES[dtype]}[m, n]")
    return gorg.compile([x], both(x, descending=descending), backend=backend)


@pytest.mark.parametrize("dtype", DTYPES, ids=NAMES.get)
def test_one_compile_sorts_any_length(dtype):
    for length in LENGTHS:
        x = awkward(dtype, 3, length)
        assert_picks(sorter(dtype, "llvm")(x), x, np.argsort(widened(x), stable=True))


@pytest.mark.opencl_sample
def test_long_rows_on_each_backend(backend):
    rng = np.random.default_rng(0)
    line = np.arange(3000.0)
    shaped = np.stack([line, -line, 0 * line, line % 130, np.abs(line - 700), np.nan + line])
    special = (awkward(F64, 2, length) for length in LENGTHS)
    for x in [shaped, rng.standard_normal((1, 70_001)), np.zeros((0, 300)), *special]:
        assert_picks(sorter(F64, backend)(x), x, np.argsort(x, stable=True))


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
@pytest.mark.parametrize("dtype", DTYPES, ids=NAMES.get)
def test_ties_keep_their_order_from_the_greatest_down(dtype, backend):
    x = awkward(dtype, 2, 100)
    down, top = run(lambda x: (both(x, descending=True), gorg.top_k(x, 60)), x, backend=backend)
    assert_picks(down, x, order(x, descending=True))
    assert_picks(top, x, order(x, descending=True, nan_first=True)[:, :60])


@pytest.mark.parametrize("length", [0, 1, 2, 3, 4, 13, 128, 300])
def test_lengths_that_are_known(length):
    for rows in (0, 1, 2):
        x = awkward(F32, rows, length)
        assert_picks(run(both, x, backend="llvm"), x, np.argsort(x, stable=True))


def test_any_axis():
    x = np.random.default_rng(0).integers(0, 9, (3, 20, 4))
    found = run(
        lambda x: [(both(x, k), gorg.top_k(x, 2, k)) for k in (0, 1, -1)], x, backend="llvm"
    )
    for axis, ((values, positions), top) in enumerate(found):
        np.testing.assert_array_equal(values, np.sort(x, axis))
        np.testing.assert_array_equal(positions, np.argsort(x, axis, stable=True))
        greatest = np.argsort(-x, axis, stable=True).take([0, 1], axis)
        np.testing.assert_array_equal(top.indices, greatest)
        np.testing.assert_array_equal(top.values, np.take_along_axis(x, greatest, axis))


def test_top_k_of_a_long_row_is_not_a_sort(compiled_backend):
    x = gorg.input("x", "f32[1, n]")
    top = gorg.compile([x], gorg.top_k(x, 5), backend=compiled_backend)
    assert not any(kernel.name.startswith("scatter") for kernel in top.kernels)
    for row in (np.random.default_rng(0).standard_normal((1, 50_000), "f"), awkward(F32, 1, 5)):
        assert_picks(top(row), row, order(row, descending=True, nan_first=True)[:, :5])


@pytest.mark.parametrize("k", [0, 1, 128, 129, 200, "half"])
def test_top_k_of_any_count(k):
    x, rows = gorg.input("x", "i32[m, n]"), awkward(I32, 2, 200)
    top = gorg.compile([x], gorg.top_k(x, x.shape[1] // 2 if k == "half" else k))
    assert_picks(top(rows), rows, order(rows, descending=True)[:, : 100 if k == "half" else k])


@pytest.mark.parametrize("length", [3, 300])
def test_inside_a_loop_and_its_gradient(length):
    def total(xs):
        def step(state, x):
            return gorg.sort(state + x), gorg.top_k(state + x, 2).values

        last, peaks = gorg.scan(step, xs[0], xs)
        return gorg.sum(last * gorg.arange(length)) + gorg.sum(peaks**2)

    xs = np.random.default_rng(0).standard_normal((4, length))
    found, wanted = (run(gorg.value_and_grad(total), xs, backend=x) for x in ("llvm", "numpy"))
    for pair in zip(found, wanted, strict=True):
        np.testing.assert_allclose(*pair, 1e-12)


def test_operands_that_are_views_or_updated_in_place():
    start = awkward(F32, 300)
    v = gorg.variable(start)
    views = [gorg.argsort(x) for x in (gorg.ones(300), v[::-1], gorg.arange(300) % 7)]
    found = gorg.compile([], views, updates={v: gorg.sort(v)})()
    for positions, x in zip(found, (np.ones(300), start[::-1], np.arange(300) % 7), strict=True):
        np.testing.assert_array_equal(positions, np.argsort(x, stable=True))
    assert v.value.tobytes() == np.sort(start, stable=True).tobytes()


def test_the_gradient_follows_the_stable_order():
    weigh = gorg.grad(lambda x: gorg.sum(gorg.sort(x) * np.array([1.0, 2.0, 3.0])))
    assert weigh(np.array([5.0, 5.0, 0.0])).tolist() == [2, 3, 1]
    peak = gorg.grad(lambda x: gorg.top_k(x, 1).values[0])
    assert peak(np.array([0.0, 5.0, 5.0])).tolist() == [0, 1, 0]


def test_vmap_adds_no_loop():
    x = gorg.input("x", "f32[m, 9]")

    def lane(row):
        return gorg.interp(row, gorg.sort(row), row), gorg.searchsorted(
            row, 0, sorter=gorg.argsort(row)
        )

    assert not any(isinstance(node.op, Scan) for node in ancestors(gorg.vmap(lane)(x)))


def test_types_are_inferred():
    assert gorg.infer(lambda x: gorg.sort(x)) == gorg.types.parse("a[..s, n] -> a[..s, n]")
    x = gorg.input("x", "f32[m, n]")
    with pytest.raises(gorg.TypeCheckError, match="n is 2"):
        gorg.compile([x], gorg.top_k(x, 3))(np.zeros((1, 2), "f"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gorg.sort(x, 2), "no axis 2"),
        (lambda x: gorg.sort(x[0, 0]), "no axis -1"),
        (lambda x: gorg.argsort(x, descending="yes"), "True or False"),
        (lambda x: gorg.top_k(x, 4), "4"),
        (lambda x: gorg.top_k(x, -1), "negative"),
        (lambda x: gorg.top_k(x, 1.5), "k is an int"),
        (lambda x: gorg.top_k(x, gorg.constant(1)), "k is an int"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(gorg.TypeCheckError, match=message):
        call(gorg.input("x", "f32[2, 3]"))
