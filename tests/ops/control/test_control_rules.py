"""What loops and branches promise besides their values: types, failures, state and Ctrl-C."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from tests.backends.training import ROOT
from tests.random_graphs import Mirror
from tests.tracing import unhooked

# A carry of one element stays in registers, or in one work-item. One of 40 needs kernels.
each_width = pytest.mark.parametrize("width", [1, 40])


def long(backend):
    """The reference keeps each turn's carry, whether or not a gradient needs it."""
    return 10**6 if backend == "numpy" else 10**15


def forever(x):
    return gorg.while_loop(lambda x: (x == x).all(), lambda x: x + 1, x)


def test_a_literal_carry_has_the_promoted_type_of_its_values(backend):
    xs = gorg.input("xs", "f32[n]")
    (total, count), _ = gorg.scan(lambda c, x: ((c[0] + x, c[1] + 1), None), (0, 0), xs)
    halved = gorg.while_loop(lambda x: x > total, lambda x: x / 2, 100.0)
    either = gorg.cond(total > 0, lambda: 1.0, lambda: total)
    results = gorg.compile([xs], [total, count, halved, either], backend=backend)([1, 2, 4])
    assert results == [7, 3, 6.25, 1]
    assert [x.dtype.name for x in results] == ["float32", "int64", "float64", "float32"]


def test_carries_of_narrow_dtypes_wrap_on_every_turn(backend):
    def step(carry, _):
        small, flag = carry
        return (small * 3 + 1, ~flag), (small // 2, flag)

    _, ys = gorg.scan(step, (np.array(5, np.uint8), np.array(True)), length=7)
    halves, flags = gorg.compile([], ys, backend=backend)()
    assert_array_equal(halves, np.array([2, 8, 24, 74, 94, 28, 84], np.uint8), strict=True)
    assert_array_equal(flags, np.arange(7) % 2 == 0, strict=True)


@pytest.mark.parametrize(
    ("function", "scheme"),
    [
        (
            lambda xs: gorg.scan(lambda c, x: (c + x, c), 0, xs[:, 0]),
            "forall a: Num. a[n, m] -> (a[], a[n]) where m >= 1",
        ),
        (
            lambda x: gorg.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x),
            "forall a: Float. a[n, m] -> a[n, m]",
        ),
        (lambda x: gorg.cond(x[0, 0] > 0, lambda: x, lambda: x.T), None),
    ],
)
def test_infer_sees_through(function, scheme):
    if scheme is None:
        with pytest.raises(gorg.TypeCheckError, match="if_false gives"):
            gorg.infer(function, "a[n, m]")
    else:
        assert gorg.infer(function, "a[n, m]") == gorg.types.parse(scheme)


def test_infer_needs_no_types_for_a_branch_or_a_while_loop():
    choose = gorg.infer(lambda p, x, y: gorg.cond(p, lambda: x, lambda: y))
    assert choose == gorg.types.parse("bool[] -> a[..s] -> a[..s] -> a[..s]")
    halve = gorg.infer(lambda x: gorg.while_loop(lambda x: x > 1, lambda x: x / 2, x))
    assert halve == gorg.types.parse("forall a: Float. a[] -> a[]")


@each_width
def test_a_captured_variable_is_read_afresh_and_can_be_trained(backend, width):
    w, xs = gorg.variable(np.full(width, 2.0)), gorg.input("xs", "f64[n]")
    end, _ = gorg.scan(lambda h, x: (h * w + x, None), gorg.zeros(width), xs)
    updates = {w: w - gorg.gradients(end.sum(), w) / 8}
    step = gorg.compile([xs], end, updates=updates, backend=backend)
    assert_array_equal(step([1, 2, 3]), 11)  # w*w + 2*w + 3
    assert_array_equal(w.value, 1.25)
    w.value = np.zeros(width)
    assert_array_equal(step([1, 2, 3]), 3)


@each_width
def test_a_variable_may_be_the_first_carry_and_take_the_last(backend, width):
    a, b = gorg.variable(np.arange(width) + 1.0), gorg.variable(np.zeros(width))
    (x, y), _ = gorg.scan(lambda c, _: ((c[1] + a[::-1], c[0]), None), (a, b), length=3)
    step = gorg.compile([], a, updates={a: x, b: y}, backend=backend)
    old = a.value
    assert_array_equal(step(), old)
    assert_array_equal([a.value, b.value], [2 * old[::-1], old + old[::-1]])


@each_width
def test_a_branch_that_is_not_taken_neither_raises_nor_loops(backend, width):
    x, k = gorg.input("x", f"f64[{width}]"), gorg.input("k", "i64[]")
    y = gorg.switch(k, [forever, lambda x: x * x[k + width], lambda x: 2 * x], x)
    z = gorg.cond(k < width, lambda: x[k], lambda: gorg.log(x[0] * 0 + 1))
    outputs = [y, z, gorg.gradients(z, x)]
    function = gorg.compile([x, k], outputs, backend=backend)
    np.testing.assert_equal(function(np.ones(width), 99), [np.full(width, 2), 0, np.zeros(width)])
    with pytest.raises(gorg.BoundsError, match=f"index {width + 1} is out of bounds"):
        function(np.ones(width), 1)


def test_a_loop_of_no_turns_raises_nothing_even_for_what_every_turn_would_share(backend):
    xs, k = gorg.input("xs", "f64[n]"), gorg.input("k", "i64[]")
    total, _ = gorg.scan(lambda c, x: (c + xs[k], None), 0.0, xs)
    function = gorg.compile([xs, k], total, backend=backend)
    assert [function([], 5), function([1, 2], 1)] == [0, 4]
    with pytest.raises(gorg.BoundsError, match="index 5"):
        function([1, 2], 5)


@each_width
def test_max_steps_is_the_most_that_may_be_taken(backend, width):
    x, limit = gorg.input("x", f"f64[{width}]"), gorg.input("limit", "f64[k]")
    y = gorg.while_loop(lambda x: x[0] < 8, lambda x: 2 * x, x, max_steps=limit.shape[0])
    for output, expected in (y, 8), (gorg.gradients(y.sum(), x), 8):
        function = gorg.compile([x, limit], output, backend=backend)
        for steps in (3, 4, 50):
            assert_array_equal(function(np.ones(width), np.zeros(steps)), expected)
        for steps in (0, 2):
            with pytest.raises(gorg.BoundsError, match=f"after max_steps={steps} steps"):
                function(np.ones(width), np.zeros(steps))


@pytest.mark.opencl_sample
@each_width
@pytest.mark.parametrize("loop", ["endless", "long"])
def test_the_first_bad_index_ends_a_loop_and_no_variable_changes(backend, width, loop):
    x, calls = gorg.input("x", "f64[n]"), gorg.variable(0)
    w = gorg.variable(np.zeros(width))

    def body(carry):
        k, total = carry
        return k + 2, total + x[k]

    if loop == "endless":
        _, total = gorg.while_loop(lambda carry: carry[0] >= 0, body, (0, w))
    else:
        (_, total), _ = gorg.scan(lambda c, _: (body(c), None), (0, w), length=long(backend))
    function = gorg.compile([x], [], updates={calls: calls + 1, w: total}, backend=backend)
    for length, culprit in (5, 6), (300, 300), (0, 0):
        with pytest.raises(gorg.BoundsError, match=f"index {culprit} is out .* size {length}"):
            function(np.ones(length))
    assert calls.value == 0
    assert_array_equal(w.value, 0)


def test_a_call_works_after_one_that_failed_in_a_loop(backend):
    x, indices = gorg.input("x", "f64[n]"), gorg.input("indices", "i64[k]")
    function = gorg.compile(
        [x, indices], gorg.scan(lambda c, i: (c + x[i], c), 0.0, indices)[0], backend=backend
    )
    with pytest.raises(gorg.BoundsError, match="index 7"):
        function([1, 2], [0, 7, 9])
    assert function([1, 2], [0, 1, 1]) == 5


def test_an_error_of_a_host_op_ends_the_loop_and_no_variable_changes(backend):
    class Fussy(Mirror):
        def do(self, x):
            if x[0] == 3:
                raise ZeroDivisionError("three")
            return x

    w = gorg.variable(np.zeros(2))
    end = gorg.while_loop(lambda x: x[0] >= 0, lambda x: Fussy()(x) + 1, w)
    with pytest.raises(ZeroDivisionError, match="three"):
        gorg.compile([], [], updates={w: end}, backend=backend)()
    assert_array_equal(w.value, 0)


def test_a_million_turns(compiled_backend):
    xs = gorg.input("xs", "i64[n]")
    total, sums = gorg.scan(lambda c, x: (c + x, c + x), 0, xs, reverse=True)
    count = gorg.while_loop(lambda k: k < xs.shape[0], lambda k: k + 3, 0)
    values = np.arange(1_000_000)
    results = gorg.compile([xs], [total, sums, count], backend=compiled_backend)(values)
    np.testing.assert_equal(results, [values.sum(), values[::-1].cumsum()[::-1], 1_000_002])


def test_a_value_that_escapes_from_a_loop_is_refused(backend):
    leaked = []

    def step(c, x):
        leaked.append(c + x)
        return c + x, None

    with pytest.raises(gorg.TypeCheckError, match="a list is from outside"):
        gorg.scan(step, 0.0, np.ones(3))
    assert not leaked
    total, _ = gorg.scan(unhooked(step), 0.0, np.ones(3))
    with pytest.raises(gorg.TypeCheckError, match="escaped|outside"):
        gorg.compile([], total + leaked[0], backend=backend)


def test_the_gradient_of_a_loop_keeps_nan_out_of_steps_that_are_not_taken(backend):
    x = gorg.input("x", "f64[]")
    y = gorg.while_loop(lambda x: x > 0, lambda x: gorg.sqrt(x) - 2, x, max_steps=9)
    first = gorg.gradients(y, x)
    results = gorg.compile([x], [y, first, gorg.gradients(first, x)], backend=backend)(1.0)
    assert_allclose(results, [-1, 0.5, -0.25])


ENDLESS = """
import sys, numpy as np, gorg
k, turns = gorg.input("k", "i64[]"), gorg.input("turns", "f64[n, 0]")
for width in 1, 40:
    x, calls, n = gorg.ones(width), gorg.variable(0), turns.shape[0]
    spin = lambda: gorg.while_loop(lambda x: x[0] != 2 * n, lambda x: x + 1 - (x > 2), x)
    walk = lambda: gorg.scan(lambda x, _: (gorg.sin(x), None), x, length=n)[0]
    either = gorg.switch(k, [spin, walk])
    function = gorg.compile([k, turns], either, updates={calls: calls + 1}, backend=sys.argv[1])
    for arm in 0, 1:
        function(arm, np.zeros((1, 0)))  # A driver may compile at the first launch.
        try:
            print("running", flush=True)
            function(arm, np.zeros((int(sys.argv[2]), 0)))
        except KeyboardInterrupt:
            print("stopped", calls.value - (arm + 1), flush=True)
"""


def test_ctrl_c_stops_a_loop_within_a_second(backend):
    command = [sys.executable, "-c", ENDLESS, backend, str(long(backend))]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        try:
            for _ in range(4):
                assert child.stdout.readline() == "running\n"
                time.sleep(0.3)
                start = time.monotonic()
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "stopped 0\n"
                assert time.monotonic() - start < 1
        finally:
            child.kill()
