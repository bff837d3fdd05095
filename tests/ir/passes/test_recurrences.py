"""Products that leave a loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg.ir.kernels import Kernel, byte_count, kernels_in
from gorg.ir.regions import Loop, inside
from gorg.types import sizes
from tests.ir.programs import program_of, temporaries


def network(batch, *, reverse=False, twice=False):
    """Its inputs, then its loss and gradients."""
    types = [f"[t, {batch}40]", "[40, 70]", "[70, 70]", f"[{batch}70]"]
    xs, wx, wh, start = inputs = [gorg.input(f"x{k}", f"f64{x}") for k, x in enumerate(types)]

    def step(h, x):
        h = gorg.tanh(x @ wx + h @ wh.T)
        return gorg.tanh(h @ wh) if twice else h, h

    loss = gorg.sum(gorg.scan(step, start, xs, reverse=reverse)[1] ** 2)
    return inputs, [loss, *gorg.gradients(loss, inputs[1:])]


def test_each_turn_is_left_with_one_product_in_each_direction():
    program = program_of(*network("b, "))
    loops = [kernels_in([launch]) for launch in program.launches if isinstance(launch, Loop)]
    assert [[kernel.kind for kernel in body].count("contraction") for body in loops] == [1, 1]
    outside = [x.kind for x in program.launches if isinstance(x, Kernel)]
    assert outside.count("contraction") == 3


def test_a_loop_that_makes_much_from_little_keeps_its_products():
    queries, keys = gorg.input("queries", "f32[t, 64, 64]"), gorg.input("keys", "f32[64, n]")
    program = program_of(
        [queries, keys], [gorg.scan(lambda _, q: (None, (q @ keys).max(-1)), None, queries)[1]]
    )
    assert all(isinstance(launch, Loop) for launch in program.launches)


@pytest.mark.parametrize(
    ("batch", "options"),
    [("b, ", {}), ("3, ", {"reverse": True}), ("", {}), ("b, ", {"twice": True})],
)
def test_the_results_are_the_same(batch, options, compiled_backend):
    inputs, outputs = network(batch, **options)
    ours, reference = (
        gorg.compile(inputs, outputs, backend=x) for x in (compiled_backend, "numpy")
    )
    rng, rows = np.random.default_rng(0), (3,) if batch else ()
    for turns in (0, 1, 5):
        shapes = [(turns, *rows, 40), (40, 70), (70, 70), (*rows, 70)]
        values = [rng.standard_normal(shape) / 8 for shape in shapes]
        for found, expected in zip(ours(*values), reference(*values), strict=True):
            assert_allclose(found, expected, 1e-10, 1e-12)


def gram(xs, w):
    def step(total, x):
        u = gorg.tanh(w * x)
        return total + u.T @ u, None

    return gorg.scan(step, gorg.zeros_like(w), xs)[0]


def gradient_of_gram(xs, w):
    def step(total, x):
        return total + gorg.tanh(gorg.tanh(w * x) @ w).sum(), None

    return gorg.gradients(gorg.scan(step, 0.0, xs)[0], w)


def repeated_input(xs, w):
    """Its view of `xs` is far larger than `xs`."""
    wide = gorg.broadcast_to(xs[:, None, None], (xs.shape[0], *w.shape))
    return gorg.scan(lambda h, x: (gorg.tanh(h + x @ w), None), w, wide)[0]


def windows(xs, w):
    width = w.shape[0]
    signal = gorg.pad(xs, (0, width)) + 1

    def step(h, k):
        return gorg.tanh(h + gorg.dynamic_slice(signal, [k], [width]) @ w), None

    return gorg.scan(step, w[0], gorg.arange(xs.shape[0]))[0]


def many_products(xs, w):
    """Each alone could move."""

    def step(h, x):
        return sum(gorg.tanh(h + x @ (w[:, :8] + k)) for k in range(30)) / 30, None

    rows = xs[:, None] * w[0, :1]
    return gorg.scan(step, w[0, :8], gorg.broadcast_to(rows, (xs.shape[0], w.shape[0])))[0]


@pytest.mark.parametrize("loop", [gram, gradient_of_gram, repeated_input, windows, many_products])
@pytest.mark.parametrize(("turns", "width"), [(10**6, 400), ("t", 400), (10**6, "k"), ("t", "k")])
def test_memory_grows_no_faster_than_what_is_scanned(loop, turns, width):
    xs, w = gorg.input("xs", f"f32[{turns}]"), gorg.input("w", f"f32[{width}, {width}]")
    total = sizes.total(map(byte_count, temporaries(program_of([xs, w], [loop(xs, w)]))))
    values = {sizes.Symbol("t"): 10**6, sizes.Symbol("k"): 400}
    assert sizes.evaluate(total, values) < 20 * 4 * 10**6


def test_a_users_loop_adds_in_its_own_order(compiled_backend):
    """Each turn's product is exact, and too small to change the total. Their sum would."""

    def f(start, us):
        return gorg.scan(lambda total, u: (total + u.T @ u, None), start, us)[0]

    start, us = np.full((32, 32), 2.0**26, np.float32), np.full((64, 8, 32), 0.5, np.float32)
    assert_array_equal(gorg.jit(f, backend=compiled_backend)(start, us), start)


def test_the_gradient_of_an_element_read_in_a_loop_costs_that_element(backend):
    def f(xs):
        def step(total, k):
            return total * xs[k] + xs[k - 1, 0] + gorg.dynamic_slice(xs, [k, 1], [1, 1])[0], None

        return gorg.scan(step, np.ones(2), gorg.arange(xs.shape[0]))[0].sum()

    xs, values = gorg.input("xs", "f64[n, 2]"), np.arange(8.0).reshape(4, 2) / 4
    program = program_of([xs], [gorg.gradients(f(xs), xs)])
    inner = [x for launch in program.launches for x in inside(launch) if isinstance(x, Kernel)]
    assert all(isinstance(axis.extent, int) for x in inner for axis in x.nests[0].axes)
    gorg.check_gradients(f, values)
    assert_allclose(gorg.jit(gorg.grad(f), backend=backend)(values), gorg.grad(f)(values))
