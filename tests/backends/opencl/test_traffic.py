"""What a call asks of the driver: builds, allocations, copies and waits."""

import gc
import sys
from collections import Counter

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg.backends.opencl import driver as drivers
from gorg.backends.opencl import running
from tests.backends.training import batch, compile_step


@pytest.fixture
def traffic(driver, monkeypatch):
    """Runs a function, and counts the driver's calls meanwhile. Copies are counted in bytes."""
    counts = Counter()

    def count(name, method):
        def counting(*arguments):
            counts[name] += arguments[1].nbytes if name in ("read", "write") else 1
            return method(*arguments)

        return counting

    driver.opened()
    for name in ("build", "allocate", "upload", "write", "read", "wait"):
        monkeypatch.setattr(driver, name, count(name, getattr(driver, name)))

    def during(function, *arguments):
        counts.clear()
        function(*arguments)
        return dict(counts)

    return during


def test_a_training_step_copies_only_its_arguments_and_result_and_waits_once(traffic):
    step, (x, labels) = compile_step(backend="opencl"), batch(32)
    step(x, labels)
    loss, status = 4, 24
    expected = {"write": x.nbytes + labels.nbytes, "read": loss + status, "wait": 1}
    assert [traffic(step, x, labels) for _ in range(3)] == [expected] * 3


def _launches_and_waits(driver, traffic, monkeypatch, width, turns):
    xs = gorg.input("xs", f"f32[n, {width}]")

    def step(total, x):
        return gorg.cond(
            x[0] > 0, lambda: total + x, lambda: total
        ) if width == 1 else total + x, None

    executable = gorg.compile([xs], gorg.scan(step, xs[0], xs)[0], backend="opencl")
    launches, launch = [], driver.launch
    monkeypatch.setattr(driver, "launch", lambda *x: launches.append(launch(*x)))
    waits = traffic(executable, values := np.ones((turns, width), "f"))["wait"]
    count = len(launches)
    assert_array_equal(executable(values), turns + 1)
    return count, waits


def test_a_loop_of_scalars_takes_many_turns_in_one_launch(driver, traffic, monkeypatch):
    launches, waits = _launches_and_waits(driver, traffic, monkeypatch, 1, 5000)
    assert (launches <= 3, waits) == (True, 1)


def test_a_loop_of_kernels_waits_only_to_keep_the_queue_short(driver, traffic, monkeypatch):
    launches, waits = _launches_and_waits(driver, traffic, monkeypatch, 40, 1000)
    assert 1000 <= launches <= 1002
    assert waits == 1 + launches // running.MAX_QUEUED


def _factorising(driver, traffic, monkeypatch, function, text, a):
    x = gorg.input("x", text)
    executable = gorg.compile([x], function(x), backend="opencl")
    launches, launch = [], driver.launch
    monkeypatch.setattr(driver, "launch", lambda *x: launches.append(launch(*x)))
    waits = traffic(executable, a)["wait"]
    return len(launches), waits


@pytest.mark.sample(text=["f64[n, n]"])
@pytest.mark.parametrize("text", ["f64[n, n]", "f32[1000, 1000]", "c64[n, n]"])
@pytest.mark.parametrize(
    ("function", "most"),
    [(gorg.linalg.cholesky, 70), (lambda x: gorg.linalg.solve(x, x[0]), 330)],
    ids=["cholesky", "solve"],
)
def test_factorisations_launch_by_the_block(function, most, text, driver, traffic, monkeypatch):
    a = np.eye(1000, dtype=gorg.input("x", text).dtype)
    launches, waits = _factorising(driver, traffic, monkeypatch, function, text, a)
    assert launches <= most
    assert waits <= 1 + launches // running.MAX_QUEUED


@pytest.mark.sample(text=["f32[b, n, n]"])
@pytest.mark.parametrize("text", ["f32[b, n, n]", "f32[300, 8, 8]"])
def test_a_batch_of_matrices_takes_the_launches_of_one(text, driver, traffic, monkeypatch):
    a = np.tile(np.eye(8, dtype="f"), (300, 1, 1))
    launches, waits = _factorising(driver, traffic, monkeypatch, gorg.linalg.inv, text, a)
    assert launches <= 20
    assert waits == 1


def test_one_build_serves_every_batch_size(traffic):
    step, reference = compile_step(backend="opencl"), compile_step(backend="numpy")

    def train():
        for size in (1, 300, 2, 17, 64, 65):
            assert_allclose(step(*batch(size)), reference(*batch(size)), 1e-4)

    assert "build" not in traffic(train)


def test_buffers_are_kept_for_calls_that_are_no_larger(traffic):
    step = compile_step(backend="opencl")
    assert traffic(step, *batch(32))["allocate"]
    assert not any("allocate" in traffic(step, *batch(size)) for size in (32, 7, 32, 1))
    assert traffic(step, *batch(33))["allocate"]
    assert "allocate" not in traffic(step, *batch(33))


def test_a_variable_moves_only_when_it_is_needed_elsewhere(traffic):
    w, fixed = gorg.variable(np.zeros(1000, "f")), gorg.variable(np.ones(1000, "f"))
    add, double, cpu_add = (
        gorg.compile([], [], updates={w: new}, backend=name)
        for new, name in [(w + fixed, "opencl"), (w * 2, "opencl"), (w + fixed, "llvm")]
    )
    cpu_read = gorg.compile([], w + fixed)

    def moved(function):
        counts = traffic(function)
        return counts.get("write", 0) // 4000, counts.get("read", 0) // 4000

    up, down, still = (1, 0), (0, 1), (0, 0)
    assert moved(add) == (2, 0)
    assert [moved(x) for x in (add, double, lambda: fixed.value)] == [still] * 3
    assert [moved(x) for x in (lambda: w.value, lambda: w.value, add)] == [down, still, still]
    assert [moved(x) for x in (cpu_read, cpu_read, add)] == [down, still, still]
    assert [moved(x) for x in (cpu_add, cpu_add, double)] == [down, still, up]
    assert_array_equal(w.value, 16)
    add()
    assert [moved(x) for x in (lambda: setattr(w, "value", fixed.value), add)] == [still, up]
    assert_array_equal(gorg.evaluate(w), 2)


def test_a_variable_moves_between_two_devices(driver, monkeypatch):
    monkeypatch.setattr(drivers, "_devices", [driver, drivers.Driver(driver._cl, driver._device)])
    _, first, second = gorg.devices()
    count = gorg.variable(0)
    add = gorg.compile([], count, updates={count: count + 1}, device=first)
    double = gorg.compile([], count, updates={count: count * 2}, device=second)
    assert [add(), double(), add(), double(), add(), count.value] == [0, 1, 2, 3, 6, 7]


def test_a_variable_outlives_its_executable_and_then_frees_its_memory(driver):
    w = gorg.variable(np.zeros(3, "f"))
    gorg.compile([], [], updates={w: w + 1}, backend="opencl")()
    gc.collect()
    copy, unshared = w._storage.remotes[driver], object()
    assert sys.getrefcount(copy) > sys.getrefcount(unshared)
    assert_array_equal(w.value, 1)
    del w
    gc.collect()
    assert sys.getrefcount(copy) == sys.getrefcount(unshared)


def test_a_range_too_long_for_one_launch_is_run_in_pieces(driver, monkeypatch):
    monkeypatch.setattr(drivers, "MAX_ITEMS", 2 * driver.target.group_size)
    x, value = gorg.input("x", "i64[n, m]"), np.arange(21_000).reshape(-1, 3)
    results = gorg.compile([x], [x + 1, x[:, ::-1].sum(1)], backend="opencl")(value)
    np.testing.assert_equal(results, [value + 1, value.sum(1)])


def test_groups_shrink_for_a_kernel_that_needs_many_registers(driver, monkeypatch):
    monkeypatch.setattr(driver, "largest_group", lambda _: 100)
    x = gorg.input("x", "i64[n]")
    executable = gorg.compile([x], x + 1, backend="opencl")
    assert "reqd_work_group_size(64, 1, 1)" in executable.kernels[0].source
    assert_array_equal(executable(np.arange(500)), np.arange(1, 501))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_the_tiles_meant_for_gpus_give_the_same_products(driver, dtype):
    """At sizes that are beyond a simulator."""
    driver.target = attrs.evolve(driver.target, is_cpu=False, compute_units=16)
    a, b = gorg.input("a", f"{dtype}[m, k]"), gorg.input("b", f"{dtype}[k, n]")
    executable = gorg.compile([a, b], [a @ b, (b.T * 2) @ a.T + 1], backend="opencl")
    rng = np.random.default_rng(0)
    shapes = [
        (128, 256, 64),
        (129, 257, 65),
        (300, 1000, 200),
        (37, 20_000, 9),
        (1, 1, 1),
        (5, 0, 3),
    ]
    for m, k, n in shapes:
        x, y = (rng.integers(-4, 5, shape).astype(a.dtype) for shape in [(m, k), (k, n)])
        np.testing.assert_equal(executable(x, y), [x @ y, 2 * (x @ y).T + 1])


_LONG = {
    "sums": lambda x: [x.sum(0), x.sum(1), x.sum()],
    "running": lambda x: [x.cumsum(0), x.cumsum(1)],
}


@pytest.mark.parametrize("name", _LONG)
def test_the_chunks_meant_for_gpus_give_the_same_results(driver, name):
    """Whole numbers make each sum exact in any order."""
    driver.target = attrs.evolve(driver.target, is_cpu=False, compute_units=16)
    x, function = gorg.input("x", "f32[n, m]"), _LONG[name]
    executable = gorg.compile([x], function(x), backend="opencl")
    rng = np.random.default_rng(0)
    for shape in [(3, 40_000), (20_000, 37), (257, 1), (256, 2), (1, 8193), (0, 9000), (2, 0)]:
        value = rng.integers(-4, 5, shape).astype("f")
        np.testing.assert_equal(executable(value), function(value))
