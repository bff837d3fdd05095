import inspect
import time

import attrs
import numpy as np
import pytest

import gorg
from tests.backends.training import batch, compile_step


def next_line():
    return f"test_profiling.py:{inspect.currentframe().f_back.f_lineno + 1}"


def test_each_kernel_has_a_row_and_no_variable_changes(compiled_backend):
    step = compile_step(backend=compiled_backend)
    step(*batch(32))
    before = [variable.value for variable in step.variables]
    profile = step.profile(*batch(32))
    assert [row.name for row in profile] == [kernel.name for kernel in step.kernels]
    assert {row.launches for row in profile} == {1}
    assert sum(row.share for row in profile) == pytest.approx(1)
    ops = {op for row in profile for op in row.ops}
    assert {"matmul", "gradient of matmul", "cross_entropy", "minimize"} <= ops
    assert len(repr(profile).splitlines()) == len(profile) + 3
    for variable, value in zip(step.variables, before, strict=True):
        np.testing.assert_array_equal(variable.value, value)


def test_kernels_in_loops_and_branches_are_counted(compiled_backend):
    def step(h, x):
        return gorg.cond(x > 0, lambda: gorg.tanh(h), lambda: gorg.cos(h)), None

    xs, h = gorg.input("xs", "f32[n]"), gorg.input("h", "f32[500]")
    f = gorg.compile([xs, h], gorg.scan(step, h, xs)[0], backend=compiled_backend)
    for signs, expected in ([1, -1, 1, 1, -1], (3, 2)), ([1], (1, 0)):
        profile = f.profile(signs, h=np.ones(500, "f"))
        counts = {op: row.launches for row in profile for op in row.ops}
        assert (counts["tanh"], counts["cos"]) == expected


def test_a_loop_of_scalars_is_timed_whole(compiled_backend):
    x = gorg.input("x", "f32[]")
    line = next_line()
    y = gorg.scan(lambda c, _: (gorg.sin(c), None), x, length=20_000)[0]
    profile = gorg.compile([x], y, backend=compiled_backend).profile(1.0)
    slowest = max(profile, key=lambda row: row.seconds)
    assert slowest.name.startswith("loop of map_")
    assert (slowest.ops, slowest.lines, slowest.extents) == (("sin",), (line,), (20_000,))


@attrs.frozen
class Nap(gorg.Op):
    def type(self):
        return gorg.types.parse("a[..s] -> a[..s]")

    def do(self, x):
        time.sleep(0.02)
        return x


def test_the_time_goes_to_the_launch_that_took_it(compiled_backend):
    x = gorg.input("x", "f32[n]")
    profile = gorg.compile([x], Nap()(x + 1) * 2, backend=compiled_backend).profile([1.0])
    first, nap, last = profile
    assert (nap.name, nap.ops) == ("host call", ("Nap",))
    assert max(first.seconds, last.seconds) < 0.02 <= nap.seconds < 1


def test_every_run_starts_from_the_same_position(compiled_backend):
    position, table = gorg.variable(0), gorg.variable(np.zeros(1, "f"))
    updates = {position: position + 1}
    f = gorg.compile([], table[position], updates=updates, backend=compiled_backend)
    assert f.profile().runs >= 5
    f()
    with pytest.raises(gorg.BoundsError):
        f.profile()


def test_what_cannot_be_profiled_is_refused():
    x = gorg.input("x", "f32[n]")
    with pytest.raises(ValueError, match="no kernels to time"):
        gorg.compile([x], x + 1, backend="numpy").profile([1.0])
    with pytest.raises(gorg.TypeCheckError, match="'x' is missing"):
        gorg.compile([x], x + 1).profile()
