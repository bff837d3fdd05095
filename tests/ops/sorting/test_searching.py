"""`searchsorted` and `interp` against NumPy, where values are special or equal."""

import itertools

import numpy as np
import pytest

import gorg
from gorg.types.dtypes import F32, NAMES
from tests.ops.checks import assert_same, run
from tests.ops.sorting.test_sorting import awkward, widened
from tests.ops.test_cases import DTYPES, special_values

SIDES = ("left", "right")


def sides(table, queries):
    return [gorg.searchsorted(table, queries, side=side) for side in SIDES]


def check_sides(search, dtype, lengths):
    queries = special_values(dtype)
    for table in (np.sort(widened(awkward(dtype, length))) for length in lengths):
        for found, side in zip(search(table.astype(dtype), queries), SIDES, strict=True):
            assert_same(found, np.searchsorted(table, widened(queries), side))


@pytest.mark.parametrize(
    ("dtype", "backend"),
    [*((dtype, "llvm") for dtype in DTYPES), (F32, "opencl")],
    indirect=["backend"],
    ids=str,
)
def test_one_compile_searches_any_length(dtype, backend):
    inputs = [gorg.input(size, f"{NAMES[dtype]}[{size}]") for size in "nm"]
    search = gorg.compile(inputs, sides(*inputs), backend=backend)
    check_sides(search, dtype, [*range(34), 255, 256, 70_000])


def test_lengths_that_are_known():
    check_sides(lambda *xs: run(sides, *xs, backend="llvm"), F32, [0, 1, 2, 7, 8, 255, 256])


def test_every_place_in_a_table_is_found():
    table, queries = np.arange(0, 2000, 2), np.arange(-1, 2001)
    left, right = run(sides, table, queries, backend="llvm")
    assert_same(left, np.searchsorted(table, queries))
    assert_same(right, np.searchsorted(table, queries, "right"))


def test_an_unsorted_table_gives_positions_in_range():
    for found in run(sides, awkward(F32, 300), special_values(F32), backend="llvm"):
        assert 0 <= found.min() < found.max() <= 300


def test_a_sorter_is_checked_and_integers_meet_floats():
    search = gorg.jit(lambda x, order: gorg.searchsorted(x, 2.5, sorter=order))
    x = np.array([3, 1, 2, 9])
    assert search(x, np.argsort(x).astype(np.uint8)) == 2
    with pytest.raises(gorg.BoundsError, match="index 4"):
        search(x, np.array([1, 2, 0, 4]))


def test_interp_at_special_values(backend):
    inputs = [gorg.input(name, f"f64[{size}]") for name, size in zip("xpf", "mnn", strict=True)]
    ends = {"left": -7.0, "right": np.inf}
    both = gorg.compile(
        inputs, [gorg.interp(*inputs), gorg.interp(*inputs, **ends)], backend=backend
    )
    x = np.array([np.nan, -np.inf, -2, -1, -0.0, 0, 5e-324, 0.3, 1, 2, 1e308, np.inf])
    knots = itertools.combinations_with_replacement([-np.inf, -1, 0, 1, np.inf], 3)
    heights = [[0.1, 0.7, -0.2], [1, np.inf, 2], [np.inf, np.inf, -np.inf], [3, 3, np.nan]]
    for xp, fp in itertools.product(knots, heights):
        for found, options in zip(both(x, xp, fp), [{}, ends], strict=True):
            assert_same(found, np.interp(x, xp, fp, **options), "order", name=f"{xp}, {fp}")


def test_interp_is_exact_at_the_points():
    rng = np.random.default_rng(0)
    for count in (1, 2, 300):
        xp, fp = np.sort(rng.standard_normal(count)), rng.standard_normal(count)
        assert_same(run(gorg.interp, xp, xp, fp, backend="llvm"), fp)


def test_gradients_of_interp_at_points_ends_and_repeats():
    def total(x, xp, fp, left):
        return gorg.sum(gorg.interp(x, xp, fp, left=left))

    x, xp, fp = np.array([[-1.0, 0, 1, 3, 4], [0, 1, 1, 3, 3], [0, 2, 5, 4, 9]])
    to_x, to_xp, to_fp, to_left = gorg.grad(total, (0, 1, 2, 3))(x, xp, fp, 0.0)
    assert to_x.tolist() == [0, 2, -0.5, 0, 0]
    assert to_xp.tolist() == [-2, 0, 0.5, 0, 0]
    assert to_fp.tolist() == [1, 0, 1, 0, 2]
    assert to_left == 1


def test_interp_computes_in_f64_as_numpy_does():
    x = gorg.input("x", "f32[n]")
    assert gorg.interp(x, np.arange(3), [1, 2, 4], left=0).dtype == np.float64
    assert_same(gorg.evaluate(gorg.interp(np.int32(1), np.array([0, 4]), np.array([0, 1]))), 0.25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gorg.searchsorted(x, 1), "is a vector"),
        (lambda x: gorg.searchsorted(x[0], 1, side="middle"), "'left' or 'right'"),
        (lambda x: gorg.searchsorted(x[0], 1, sorter=[0, 1]), "sorter has"),
        (lambda x: gorg.searchsorted(x[0], 1, sorter=x[0]), "sorter has"),
        (lambda x: gorg.interp(1j, x[0], x[0]), "x must be real"),
        (lambda x: gorg.interp(1, x[0], x[0], left=1j), "left must be real"),
        (lambda x: gorg.interp(1, x, x), "xp is a vector"),
        (lambda x: gorg.interp(1, x[0], x[:, 0]), "fp has a value for each of xp"),
        (lambda x: gorg.interp(1, x[0, :0], x[0, :0]), "at least one point"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(gorg.GorgError, match=message):
        call(gorg.input("x", "f32[2, 3]"))
