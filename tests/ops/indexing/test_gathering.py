"""Dynamic slices, `x.at[...]` and running sums: values, failures, and what they cost."""

import random

import numpy as np
import pytest
from numpy import s_
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg.ir.kernels import kernels_in
from gorg.ir.regions import Loop
from gorg.types import sizes
from tests.ir.programs import program_of
from tests.random_graphs import Mirror
from tests.tracing import unhooked


def assigned(x, key, values):
    x = x.copy()
    x[key] = values
    return x


@pytest.mark.parametrize("type", ["f64[7, 40]", "f64[n, m]"])
def test_a_block_is_read_and_written_wherever_it_fits(backend, type):
    x, block = gorg.input("x", type), gorg.input("block", "f64[3, 20]")
    start = gorg.input("start", "i32[2]")
    read, written = (
        gorg.dynamic_slice(x, start, [3, 20]),
        gorg.dynamic_update_slice(x, block, start),
    )
    grads = gorg.gradients(read, x, seed=block), gorg.gradients(written, [x, block], seed=x)
    function = gorg.compile([x, block, start], [read, written, *grads], backend=backend)
    a, b = np.arange(280.0).reshape(7, 40), -np.arange(60.0).reshape(3, 20)
    for i, j in (0, 0), (4, 20), (2, 7), (-3, -20), (-7, -40):
        key = s_[i % 7 : i % 7 + 3, j % 40 : j % 40 + 20]
        expected = [a[key], assigned(a, key, b), assigned(0 * a, key, b)]
        np.testing.assert_equal(function(a, b, [i, j]), [*expected, [assigned(a, key, 0), a[key]]])
    for i, j, bad in (5, 0, 5), (0, 21, 21), (-2, 0, -2), (-8, 0, -8), (0, 2**31 - 1, 2**31 - 1):
        with pytest.raises(gorg.BoundsError, match=f"slice that starts at {bad} is out of bounds"):
            function(a, b, [i, j])


def test_a_block_may_be_empty_or_the_whole_but_no_larger(backend):
    x, block, k = gorg.input("x", "i64[n]"), gorg.input("b", "i64[m]"), gorg.input("k", "i64[]")
    outputs = gorg.dynamic_update_slice(x, block, k), gorg.dynamic_slice(x, k, block.shape)
    function = gorg.compile([x, block, k], outputs, backend=backend)
    np.testing.assert_equal(function([1, 2], [], 2), ([1, 2], []))
    np.testing.assert_equal(function([], [], 0), ([], []))
    np.testing.assert_equal(function([1, 2], [3, 4], 0), ([3, 4], [1, 2]))
    with pytest.raises(gorg.TypeCheckError, match="n >= m"):
        function([1], [3, 4], 0)


@pytest.mark.parametrize("width", [1, 3, 300])
def test_the_last_of_a_repeated_index_wins_and_only_it_has_a_gradient(backend, width):
    x, values = gorg.input("x", f"f64[n, {width}]"), gorg.input("values", f"f64[k, {width}]")
    indices = gorg.input("indices", "i64[k]")
    y = x.at[indices].set(values)
    outputs = [y, *gorg.gradients(y.sum(), [x, values])]
    function = gorg.compile([x, values, indices], outputs, backend=backend)
    rng = np.random.default_rng(0)
    for n, k in (4, 0), (1, 5), (50, 600), (600, 50):
        a, v, where = (
            rng.normal(size=(n, width)),
            rng.normal(size=(k, width)),
            rng.integers(-n, n, k),
        )
        last = {int(index % n): turn for turn, index in enumerate(where)}
        rows, winners = list(last), list(last.values())
        expected = [assigned(a, rows, v[winners]), assigned(a**0, rows, 0)]
        np.testing.assert_equal(function(a, v, where), [*expected, assigned(0 * v, winners, 1)])


@pytest.mark.parametrize("change", ["set", "add"])
def test_a_bad_index_changes_no_element_of_a_variable(backend, change):
    w, indices = gorg.variable(np.zeros(50)), gorg.input("indices", "i64[k]")
    step = gorg.compile(
        [indices], [], updates={w: getattr(w.at[indices], change)(1)}, backend=backend
    )
    step([3])
    with pytest.raises(gorg.BoundsError, match="index 50 is out of bounds for an axis of size 50"):
        step([0, 50, 1])
    assert_array_equal(w.value, np.arange(50) == 3)


@pytest.mark.opencl_sample
def test_an_update_in_place_reads_the_old_value(backend):
    w, k = gorg.variable(np.arange(100)), gorg.input("k", "i64[]")
    shifted = gorg.dynamic_update_slice(w, gorg.dynamic_slice(w, k, [50]), k + 1)
    step = gorg.compile([k], w[k + 1], updates={w: shifted}, backend=backend)
    assert step(10) == 11
    assert_array_equal(w.value, assigned(np.arange(100), s_[11:61], np.arange(10, 60)))


def most_points(launches):
    """Of any one kernel."""
    nests = (kernel.nests[0] for kernel in kernels_in(launches))
    return max(sizes.product(axis.extent for axis in nest.axes + nest.reduced) for nest in nests)


CHANGES = {
    "dynamic_update_slice": lambda x, k, new: gorg.dynamic_update_slice(x, new[None], k),
    "set a row": lambda x, k, new: x.at[k].set(new),
    "add to a row": lambda x, k, new: x.at[k].add(new),
    "set an element": lambda x, k, new: x.at[k, 3].set(new[0]),
    "set a slice": lambda x, k, new: x.at[5, :].set(new),
    "from another row": lambda x, k, new: x.at[k].set(x[k - 1] + new),
    "from a known row": lambda x, k, new: x.at[k].set(x[0, ::-1]),
    "swap": lambda x, k, new: x.at[k].set(x[k + 1]).at[k + 1].set(x[k]),
    "from the row just set": lambda x, k, new: (y := x.at[k].set(new)).at[k].add(y[k, ::-1]),
    "twice": lambda x, k, new: x.at[k].set(new).at[k + 1].add(new),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


@each_change
def test_changing_a_slice_of_a_variable_costs_the_slice(change, compiled_backend):
    start = np.arange(1000 * 32.0).reshape(1000, 32)
    w, k, new = gorg.variable(start), gorg.input("k", "i64[]"), gorg.input("new", "f64[32]")
    updates = {w: change(w, k, new)}
    assert most_points(program_of([k, new], [], updates).launches) <= 32
    expected = gorg.evaluate(updates[w], {k: 7, new: -start[1]})
    gorg.compile([k, new], [], updates=updates, backend=compiled_backend)(7, -start[1])
    assert_array_equal(w.value, expected)


@each_change
def test_changing_a_slice_of_a_carry_costs_the_slice(change, compiled_backend):
    x, rows = gorg.input("x", "f64[1000, 32]"), gorg.input("rows", "f64[n, 32]")
    (_, y), _ = gorg.scan(lambda c, row: ((c[0] + 1, change(c[1], c[0], row)), None), (0, x), rows)
    (loop,) = (x for x in program_of([x, rows], [y]).launches if isinstance(x, Loop))
    assert most_points(loop.body.steps) <= 32
    feed = {x: np.arange(1000 * 32.0).reshape(1000, 32), rows: np.arange(96.0).reshape(3, 32)}
    result = gorg.compile([x, rows], y, backend=compiled_backend)(*feed.values())
    assert_array_equal(result, gorg.evaluate(y, feed))


@unhooked
def _tangle(seed, a, b, k):
    """Changes that start from, and read, any earlier version. Gives a, b and a by-product."""
    choose, versions = random.Random(seed).choice, [a, b]
    for _ in range(choose([1, 2, 3, 6])):
        base, source = choose([versions[-1]] * 3 + versions), choose(versions)
        key = choose([k, k + 1, 2, s_[1:3], np.array([0, 0, 3]), source[0, 0] % 5])
        values = choose([7, source[k], source[1, ::-1], source.sum(0), Mirror()(source)[0]])
        versions.append(choose([base.at[key].set, base.at[key].add])(values))
    results = choose([(versions[-1], choose(versions)), (choose(versions), versions[-1])])
    return results, choose([k, choose(versions), choose(versions)[k, ::-1]])


@pytest.mark.sample(seed=range(8))
@pytest.mark.parametrize("seed", range(30))
def test_changes_in_place_never_spoil_a_version_that_is_still_needed(seed):
    starts = np.arange(240).reshape(2, 6, 20)
    (a, b), k = map(gorg.variable, starts), gorg.input("k", "i64[]")
    (new_a, new_b), extra = _tangle(seed, a, b, k)
    looped = gorg.scan(lambda carry, k: _tangle(seed, *carry, k), (a, b), gorg.arange(3) + k)
    expected = gorg.evaluate([looped, extra, new_a, new_b], {k: 1})
    results = (
        gorg.compile([k], looped)(1),
        gorg.compile([k], extra, updates={a: new_a, b: new_b})(1),
    )
    np.testing.assert_equal([*results, a.value, b.value], expected)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_sums_along_each_axis(backend, axis):
    x = gorg.input("x", "i32[a, b, c]")
    function = gorg.compile(
        [x], gorg.cumulative_sum(x, axis, include_initial=True), backend=backend
    )
    for shape in (1, 1, 1), (3, 0, 2), (2, 1030, 3), (1025, 2, 1), (5, 17, 2051):
        array = np.random.default_rng(0).integers(-(2**31), 2**31, shape, np.int32)
        expected = np.insert(np.cumsum(array, axis), 0, 0, axis)
        assert_array_equal(function(array), expected, strict=True)


@pytest.mark.parametrize("shape", [(1_000_000, 1), (200_000, 5), (2000, 1000)])
def test_running_sums_do_not_drift(backend, shape):
    x = gorg.input("x", "f32[n, m]")
    outputs = [gorg.cumulative_sum(x, 0), gorg.cumulative_sum(x.T, 1).T]
    tenth = np.float32(0.1)
    expected = np.full(shape, tenth, np.float64).cumsum(0)
    for result in gorg.compile([x], outputs, backend=backend)(np.full(shape, tenth)):
        assert_allclose(result, expected, 1e-5)


def test_an_infinity_or_nan_affects_only_the_sums_from_there_on(backend):
    x = gorg.input("x", "f32[n]")
    array = assigned(np.ones(3000, np.float32), [700, 2500], [np.inf, -np.inf])
    with np.errstate(invalid="ignore"):
        expected = array.cumsum()
    assert_array_equal(gorg.compile([x], gorg.cumulative_sum(x), backend=backend)(array), expected)


def test_unchecked_indices_on_every_axis_wrap_raise_and_are_differentiated(backend):
    x = gorg.input("x", "f64[3, 4]")
    rows, columns = gorg.input("rows", "i64[2, k]"), gorg.input("columns", "i64[2, k]")
    pick = gorg.ops.ByIndices(-2, None)
    y = pick(x, rows, columns)
    by_lane = gorg.vmap(pick)(gorg.stack([x, x]), rows, columns)
    outputs = y, by_lane, gorg.gradients(y.sum(), x)
    f = gorg.compile([x, rows, columns], outputs, backend=backend)
    array, key = np.arange(12.0).reshape(3, 4), ([[0, -1], [2, 1]], [[3, -4], [0, 1]])
    counts = np.zeros((3, 4))
    np.add.at(counts, key, 1)
    for found, expected in zip(f(array, *key), (array[key], array[key], counts), strict=True):
        assert_array_equal(found, expected)
    with pytest.raises(gorg.BoundsError, match="index 4 is out of bounds for an axis of size 4"):
        f(array, key[0], [[0, 0], [0, 4]])
