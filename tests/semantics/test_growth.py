"""Ops with many arms or operands: their derivatives compile in linear time, and are right."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gorg
from gorg.graph.bodies import with_bodies
from gorg.graph.walk import ancestors
from gorg.ir import expr
from gorg.types import sizes
from tests.counting import calls_of
from tests.ir.programs import program_of


def expert(number, x, weights):
    return gorg.switch(number, [lambda w=w: gorg.tanh(x * w) for w in weights])


def slopes(number, x, weights):
    return gorg.grad(lambda weights: expert(number, x, weights).sum())(weights)


def curvatures(number, x, weights):
    return gorg.jvp(lambda weights: slopes(number, x, weights), (weights,), (weights,))[1]


def lanes_of_one_arm(number, x, weights):
    return gorg.vmap(lambda x: slopes(number, x, weights))(gorg.stack([x, x]))


def lanes_of_two_arms(number, x, weights):
    return gorg.vmap(lambda k: slopes(k, x, weights))(gorg.stack([number, number + 1]))


def switch(transform):
    def build(count):
        number, x = gorg.input("number", "i64[]"), gorg.input("x", "f64[n]")
        weights = [gorg.input(f"w{k}", "f64[n]") for k in range(count)]
        return [number, x, *weights], transform(number, x, weights)

    return build


def concat(shape, reduce):
    def build(count):
        parts = [gorg.input(f"x{k}", "f64" + shape.format(k)) for k in range(count)]
        return parts, gorg.gradients(reduce(np.hstack(parts) ** 2), parts)

    return build


WIDE = {
    "switch": switch(slopes),
    "jvp": switch(curvatures),
    "vmap": switch(lanes_of_one_arm),
    "vmap of the index": switch(lanes_of_two_arms),
    "concat": concat("[n{}]", gorg.sum),
    "columns": concat("[b, n{}]", gorg.mean),
}


@pytest.mark.sample(name=["switch", "concat"])
@pytest.mark.parametrize("name", WIDE)
def test_cost_grows_linearly(name):
    def measure(count):
        inputs, outputs = WIDE[name](count)
        programs = []
        calls = calls_of(lambda: programs.append(program_of(inputs, outputs)))
        nests = [nest for kernel in programs[0].kernels for nest in kernel.nests]
        text = sum(sizes.length(x) for nest in nests for x in expr.indices(nest.values))
        return np.array([len(with_bodies(ancestors(outputs))), len(nests), text, calls])

    # A `concat` is a tree, which gains a level here. Quadratic growth would give 16.
    assert all(measure(80) <= 6 * measure(20))


@pytest.mark.parametrize("transform", [slopes, curvatures, lanes_of_one_arm, lanes_of_two_arms])
def test_only_the_chosen_arm_has_a_gradient(transform, backend):
    executable = gorg.compile(*switch(transform)(6), backend=backend)
    x, *weights = np.random.default_rng(0).standard_normal((7, 3))
    for number in (0, 3, 5, 2):
        y = np.tanh(x * np.array(weights))
        every = x * (1 - y**2) * (-2 * y * x * weights if transform is curvatures else 1)
        chosen = [every * (np.arange(6) == min(k, 5))[:, None] for k in (number, number + 1)]
        expected = {
            lanes_of_one_arm: np.stack([chosen[0]] * 2, 1),
            lanes_of_two_arms: np.stack(chosen, 1),
        }.get(transform, chosen[0])
        assert_allclose(executable(number, x, *weights), expected, 1e-12)


def test_arms_that_mostly_give_one_constant_in_a_loop(backend):
    def step(total, number):
        arms = [lambda: gorg.full_like(total, 7.0)] * 5 + [lambda: total * 2, lambda: total + 1]
        total = gorg.switch(number, arms)
        return total, total

    f = gorg.jit(lambda x, numbers: gorg.scan(step, x, numbers)[1], backend=backend)
    found = f(np.array([1.0, 2.0]), np.array([5, 6, 0, 9, 5, -1]))
    assert_allclose(found, [[2, 4], [3, 5], [7, 7], [8, 8], [16, 16], [7, 7]])


@pytest.mark.parametrize(
    "run",
    [gorg.evaluate, lambda x: gorg.compile([], x, backend="numpy")()],
    ids=["evaluate", "jit"],
)
def test_an_interpreted_loop_keeps_no_history(run):
    start = np.zeros(10_000)
    total = gorg.scan(lambda total, _: (total + 1, None), start, length=500)[0]
    tracemalloc.start()
    try:
        assert_allclose(run(total), 500)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * start.nbytes


def test_the_gradient_of_many_columns(compiled_backend):
    executable = gorg.compile(*WIDE["columns"](26), backend=compiled_backend)
    parts = [np.random.default_rng(k).random((3, k % 4)) for k in range(26)]
    count = sum(part.size for part in parts)
    for found, part in zip(executable(*parts), parts, strict=True):
        assert_allclose(found, 2 * part / count, 1e-12)
