"""A large matrix that is reduced along both its axes is read a band at a time."""

import numpy as np
import pytest

import gorg
from gorg.backends.llvm.backend import LlvmBackend
from tests.ir.programs import program_of
from tests.random_graphs.checking import cpus, with_cached_side
from tests.random_graphs.guards import guarded


def independent(xp, a, x, y):
    return a @ x + y, y @ a


def chained(xp, a, x, y):
    return [(a @ x - y) @ a + x]


def wanted_twice(xp, a, x, y):
    errors = a @ x - y
    return errors, errors @ a, (errors * errors).sum()


def of_other_kinds(xp, a, x, y):
    top = (a * x).max(1)
    return (a * x - top[:, None]).sum(1), (a + top[:, None]).sum(0), (a > 1).any(0)


def with_positions(xp, a, x, y):
    return (a * xp.arange(y.shape[0])[:, None]).sum(1) + y[::-1], (a[::-1] * y[:, None]).sum(0)


def columns_first(xp, a, x, y):
    return [a @ (y @ a)]


def needing_other_rows(xp, a, x, y):
    return [(a @ x)[::-1] @ a]


JOINED = [independent, chained, wanted_twice, of_other_kinds, with_positions]
APART = [columns_first, needing_other_rows]


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("GORG_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GORG_VERIFY_IR", "1")


def inputs_of(dtype, rows, width):
    shapes = {"a": f"{rows}, {width}", "x": width, "y": rows}
    return [gorg.input(name, f"{dtype}[{shape}]") for name, shape in shapes.items()]


def passes_over(function, rows, width):
    inputs = inputs_of("f64", rows, width)
    tuning = LlvmBackend().tuning
    outputs = list(function(gorg, *inputs))
    program = program_of(inputs, outputs, cached_side=tuning.cached_side, machine=tuning.machine)
    return sum(program.interface.inputs[0].buffer in kernel.reads for kernel in program.kernels)


@pytest.mark.parametrize("rows", [5001, "n"])
@pytest.mark.parametrize("function", JOINED)
def test_one_kernel_reads_the_matrix(function, rows):
    assert passes_over(function, rows, 3000) == 1


@pytest.mark.parametrize("function", APART)
def test_a_reduction_waits_for_all_that_it_needs(function):
    assert passes_over(function, 5001, 3000) == 2


@pytest.mark.parametrize(("rows", "width"), [(200, 200), (100, 10_000), (1000, 100_000)])
def test_bands_are_many_and_fit_a_cache(rows, width):
    assert passes_over(chained, rows, width) == 2


@pytest.mark.sample(dtype=["f64"], cpu=cpus()[:1])
@pytest.mark.parametrize("dtype", ["f32", "f64", "i64"])
@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("rows", [512, 531, "n"])
@pytest.mark.parametrize("function", JOINED + APART)
def test_each_size_gives_numpys_result_within_its_buffers(monkeypatch, function, rows, cpu, dtype):
    monkeypatch.setenv("GORG_CPU", cpu)
    width = 35
    inputs = inputs_of(dtype, rows, width)
    with guarded(), with_cached_side(12):
        executable = gorg.compile(inputs, list(function(gorg, *inputs)))
    rng = np.random.default_rng(0)
    for count in [0, 1, 31, 32, 33, 700] if rows == "n" else [rows]:
        # All sums of these are exact.
        given = [rng.integers(0, 3, shape) for shape in ((count, width), width, count)]
        found = executable(*(value.astype(inputs[0].dtype) for value in given))
        for result, expected in zip(found, function(np, *given), strict=True):
            np.testing.assert_array_equal(result, expected)


def test_updates_in_place_in_a_loop():
    def iterate(a, x, y):
        for _ in range(3):
            y += a @ x
            x -= y @ a

    rng = np.random.default_rng(0)
    expected = [rng.integers(-1, 2, shape) for shape in ((1030, 1030), 1030, 1030)]
    found = [value.copy() for value in expected]
    iterate(*expected)
    gorg.jit(iterate)(*found)
    for result, value in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, value)


def test_a_discarded_infinity_adds_nothing_to_a_gradient():
    rows = np.ones((1100, 1000))
    rows[7] = np.inf
    slope = gorg.grad(lambda w, rows: (np.where(np.arange(1100) == 7, 0, rows @ w) ** 2).sum())
    np.testing.assert_array_equal(gorg.jit(slope)(np.ones(1000), rows), np.full(1000, 2198e3))
