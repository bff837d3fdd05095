"""Loops and branches give what plain Python gives, and so do their derivatives, to second order."""

import collections
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gorg
from tests.ir.programs import program_of
from tests.ops.control import python_loops
from tests.random_graphs import Mirror

Pair = collections.namedtuple("Pair", "position speed")


@dataclasses.dataclass
class State:
    pair: Pair
    extras: dict


# Each program takes the module of its loops, that of its maths, `xs: f64[n, 2]` and `w: f64[]`.


def nests_as_state(flow, xp, xs, w):
    def step(state, x):
        (position, speed), count = state.pair, state.extras["count"]
        pair = Pair(position + x["dt"] * speed, speed - w * xp.sin(position) * x["push"][0])
        extras = {"count": count + 1, "nothing": None}
        return State(pair, extras), {"energy": [position * speed], "late": count > 1}

    start = State(Pair(w, 1.0), {"count": 0, "nothing": None})
    return flow.scan(step, start, {"dt": xs[:, 0], "push": (xs[:, 1],)})


def backwards(flow, xp, xs, w):
    return flow.scan(lambda h, x: (xp.tanh(h * w + x), h), xp.ones(2), xs, reverse=True)


def shuffled_carries(flow, xp, xs, w):
    """Two swap, two get one value, one never changes, one is a constant, one is captured."""

    def step(carry, x):
        a, b, c, d, same, constant, captured = carry
        new = xp.sin(a * c + d * same + constant * captured) * x
        return (b, a, new, new, same, xp.ones(2), outer), (a, a, new, x, outer)

    outer, start = w * np.array([2.0, 3.0]), w * xp.ones(2)
    return flow.scan(step, (start, -start, start, start, start * w, start, start), xs)


def wide_carries(flow, xp, xs, w):
    """Too large to be unrolled, and each reads the other's elements out of place."""

    def step(carry, x):
        a, b = carry
        return (b[::-1], xp.tanh(a + a[::-1] * x[0] + b)), b[3]

    line = w * np.linspace(0, 1, 40)
    return flow.scan(step, (line, line * line), xs)


def carry_as_long_as_the_loop(flow, xp, xs, w):
    return flow.scan(lambda h, x: (xp.sin(h + x[0] * xs[:, 1]), h * w), xs[:, 0], xs)


def no_carry_and_no_xs(flow, xp, xs, w):
    _, mapped = flow.scan(lambda _, x: (None, x[0] * x[1] * w), None, xs)
    return mapped, flow.scan(lambda c, _: (xp.cos(c * w), c), w, None, length=xs.shape[0] + 2)


def scan_of_a_scan(flow, xp, xs, w):
    def outer(total, x):
        last, trail = flow.scan(lambda c, y: (xp.sin(c * w + x[0] * y[1]), c), total, xs)
        return last, trail

    return flow.scan(outer, 0.5, xs)


def scan_in_cond_in_while_in_scan(flow, xp, xs, w):
    def inner(value):
        return flow.scan(lambda c, x: (xp.sin(c + x[0] * w), None), value, xs, reverse=True)[0]

    def step(total, x):
        def body(carry):
            k, value = carry
            return k + 1, flow.cond(k % 2 == 0, inner, lambda value: value * x[1], value)

        steps = flow.cond(x[0] > 0, lambda: 3, lambda: 1)
        _, total = flow.while_loop(lambda carry: carry[0] < steps, body, (0, total), max_steps=4)
        return total, total * x

    return flow.scan(step, w, xs)


def newtons_method(flow, xp, xs, w):
    """How many steps it takes depends on the data, and is 0 for the last."""
    target = 2 + xp.sum(xs * xs) * w

    def root(start):
        return flow.while_loop(
            lambda y: y * y > target + 1e-3, lambda y: (y + target / y) / 2, start, max_steps=20
        )

    return root(target), root(w)


def switch_in_a_scan(flow, xp, xs, w):
    def step(carry, x):
        k, h = carry
        branches = [
            lambda p: {"h": p["h"] * w, "y": x[0]},
            lambda p: {"h": xp.sin(p["h"] + x), "y": w},
            lambda p: {"h": x, "y": 1.5},
        ]
        result = flow.switch(k, branches, {"h": h})
        return (k + 1, result["h"]), result["y"]

    return flow.scan(step, (-1, w * xp.ones(2)), xs)


def host_op_inside(flow, xp, xs, w):
    mirror = Mirror() if xp is gorg else np.flip

    def step(h, x):
        return flow.cond(x[0] > 0, lambda: mirror(h * x), lambda: h * w), mirror(h)

    return flow.scan(step, w * np.array([1.0, 2.0]), xs)


def indexing_by_the_carry(flow, xp, xs, w):
    def step(carry, x):
        k, h = carry
        return (k + 1, xp.sin(h + xs[-1 - k, k % 2] * x[0])), xs[k // 2]

    return flow.scan(step, (0, w), xs)


PROGRAMS = [
    nests_as_state,
    backwards,
    shuffled_carries,
    wide_carries,
    carry_as_long_as_the_loop,
    no_carry_and_no_xs,
    scan_of_a_scan,
    scan_in_cond_in_while_in_scan,
    newtons_method,
    switch_in_a_scan,
    host_op_inside,
    indexing_by_the_carry,
]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)


def data(length):
    return np.random.default_rng(length).normal(size=(length, 2)), np.float64(0.7)


def inputs():
    return [gorg.input("xs", "f64[n, 2]"), gorg.input("w", "f64[]")]


def in_python(program, xs, w):
    if not len(xs):  # The trial step, which finds what is stacked, may index it.
        xs = xs.view(_Forgiving)
    return program(python_loops, np, xs, w)


class _Forgiving(np.ndarray):
    def __getitem__(self, key):
        try:
            return np.asarray(self)[key]
        except IndexError:
            return np.zeros((1, 2))[key]


def loss(xp, nest):
    leaves = (xp.asarray(leaf) for leaf in gorg.tree.leaves(nest))
    return sum(xp.sum(xp.sin(xp.astype(x, np.float64) + k)) for k, x in enumerate(leaves))


def assert_close(actual, expected, tolerance=1e-12):
    def compare(a, b):
        assert_allclose(a, np.asarray(b), tolerance, tolerance, strict=True)

    gorg.tree.map(compare, actual, expected)


def slopes(function, arguments):
    """By central differences."""
    point, unravel = gorg.tree.ravel(arguments)
    steps = np.eye(len(point)) * 1e-6
    rises = [function(*unravel(point + step)) - function(*unravel(point - step)) for step in steps]
    return unravel(np.array(rises) / 2e-6)


@pytest.mark.opencl_sample(program=[nests_as_state, scan_in_cond_in_while_in_scan])
@each_program
def test_one_compile_gives_pythons_values_at_every_length(program, backend):
    function = gorg.compile(nodes := inputs(), program(gorg, gorg, *nodes), backend=backend)
    for length in (5, 0, 1, 2):
        assert_close(function(*data(length)), in_python(program, *data(length)))


@each_program
@pytest.mark.parametrize("length", [0, 1, 3])
def test_a_length_that_is_known(program, length):
    def function(xs, w):
        result = program(gorg, gorg, xs, w)
        return result, gorg.gradients(loss(gorg, result), [xs, w])

    nodes = [gorg.input("xs", f"f64[{length}, 2]"), gorg.input("w", "f64[]")]
    result, gradient = gorg.compile(nodes, function(*nodes))(*data(length))
    assert_close(result, in_python(program, *data(length)))
    expected = slopes(lambda *args: loss(np, in_python(program, *args)), list(data(length)))
    assert_close(gradient, expected, 1e-6)


@pytest.mark.sample(backend=["llvm"])
@pytest.mark.sample(program=[nests_as_state, backwards, switch_in_a_scan, host_op_inside])
@each_program
def test_first_and_second_derivatives(program, backend):
    nodes = inputs()
    first = gorg.gradients(loss(gorg, program(gorg, gorg, *nodes)), nodes)
    second = gorg.gradients(loss(gorg, first), nodes)
    function = gorg.compile(nodes, [first, second], backend=backend)
    for length in (4, 0, 1):
        arguments = list(data(length))
        expected = [
            slopes(lambda *args: loss(np, in_python(program, *args)), arguments),
            slopes(lambda *args: loss(np, function(*args)[0]), arguments),
        ]
        assert_close(function(*arguments), expected, 1e-6)


@each_program
def test_a_tape_goes_through(program):
    nodes, arguments = inputs(), list(data(3))
    tape, result = gorg.Tape(dict(zip(nodes, arguments, strict=True))), program(gorg, gorg, *nodes)
    assert_close(tape.value(result), in_python(program, *arguments))
    tape.backward(loss(gorg, result))
    expected = slopes(lambda *args: loss(np, in_python(program, *args)), arguments)
    assert_close(tape.grad(nodes), expected, 1e-6)


@each_program
def test_jit_makes_the_length_symbolic(program):
    function = gorg.jit(lambda xs, w: program(gorg, gorg, xs, w))
    for length in (3, 4, 5, 9):
        assert_close(function(*data(length)), in_python(program, *data(length)))
    assert function.compile_count == 2


@each_program
def test_the_code_does_not_grow_with_the_length(program):
    def kernels(length):
        nodes = [gorg.input("xs", f"f64[{length}, 2]"), gorg.input("w", "f64[]")]
        return len(program_of(nodes, gorg.tree.leaves(program(gorg, gorg, *nodes))).kernels)

    assert kernels(100) == kernels(1_000_000)
