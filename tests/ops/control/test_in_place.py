"""Loops that update an array: their values, their derivatives, and that nothing copies it."""

import collections
import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg.graph.walk import ancestors
from gorg.ir import kernels, regions
from gorg.ir.regions import Loop
from gorg.types import sizes
from gorg.types.local_sizes import is_local
from tests.ir.programs import program_of, temporaries
from tests.ops.control import in_place, python_loops
from tests.ops.control.in_place import ELEMENTWISE, ON_MATRICES, PROGRAMS


def arrays(program, count=2, seed=0):
    shape = (9, 9) if program in ON_MATRICES else (70,)
    return list(np.random.default_rng(seed).uniform(-1, 1, (count, *shape)))


def in_python(program, *args):
    return np.asarray(program(python_loops, *(x.view(python_loops.Array) for x in args)))


def inputs(program, lanes=""):
    text = f"f64[{lanes}{'n, n' if program in ON_MATRICES else 'n'}]"
    return [gorg.input(name, text) for name in "xw"]


def loss_of(program):
    return lambda x, w: np.sum(np.sin(program(gorg, x, w)))


def slope(function, args, directions, step=1e-6):
    ends = ([x + h * v for x, v in zip(args, directions, strict=True)] for h in (step, -step))
    above, below = (function(*end) for end in ends)
    return (above - below) / (2 * step)


def each(programs, *sample):
    def decorate(test):
        test = pytest.mark.parametrize("program", programs, ids=lambda x: x.__name__)(test)
        return pytest.mark.sample(program=list(sample))(test) if sample else test

    return decorate


@each(PROGRAMS)
def test_values_and_derivatives(program, backend):
    args, directions = arrays(program), arrays(program, seed=1)
    nodes = inputs(program)
    value, tangent = gorg.jvp(functools.partial(program, gorg), nodes, [*map(np.sin, nodes)])
    grads = gorg.gradients(np.sum(np.sin(value)), nodes)
    value, tangent, grads = gorg.compile(nodes, (value, tangent, grads), backend=backend)(*args)
    plain = functools.partial(in_python, program)
    assert_allclose(value, plain(*args), rtol=1e-10, atol=1e-12)
    assert_allclose(tangent, slope(plain, args, np.sin(args)), rtol=1e-5, atol=1e-6)
    expected = slope(lambda *args: np.sin(plain(*args)).sum(), args, directions)
    assert_allclose(np.vdot(grads, directions), expected, rtol=1e-5, atol=1e-6)


@each(PROGRAMS, in_place.under_a_branch, in_place.insertion_sort, in_place.elimination)
def test_second_derivatives(program):
    args, directions = arrays(program), arrays(program, seed=1)
    gradient = gorg.grad(loss_of(program), (0, 1))
    first = gorg.jit(gradient)
    expected = slope(lambda *args: np.array(first(*args)), args, directions)

    def along(*args):
        return sum(np.sum(g * v) for g, v in zip(gradient(*args), directions, strict=True))

    backward = gorg.jit(gorg.grad(along, (0, 1)))(*args)
    forward = gorg.jit(lambda *args: gorg.jvp(gradient, args, directions)[1])(*args)
    assert_allclose(backward, forward, rtol=1e-8, atol=1e-9)
    assert_allclose(forward, expected, rtol=1e-4, atol=1e-5)


@each(PROGRAMS, in_place.under_a_branch, in_place.inner_count_from_data, in_place.prefixes)
def test_vmap_of_a_value_and_its_gradient(program):
    xs, ws = np.array(arrays(program, 3)), np.array(arrays(program, 3, seed=1))
    both = gorg.value_and_grad(loss_of(program))
    values, grads = gorg.jit(gorg.vmap(both))(xs, ws)
    expected = [*map(gorg.jit(both), xs, ws)]
    assert_allclose(values, [value for value, _ in expected], rtol=1e-10)
    assert_allclose(grads, [grad for _, grad in expected], rtol=1e-8, atol=1e-10)


@each(PROGRAMS, in_place.insertion_sort, in_place.pivoting, in_place.sometimes_whole)
def test_it_is_saved_and_can_be_differentiated_after_that(program, tmp_path):
    args, nodes = arrays(program), inputs(program)
    loss = loss_of(program)(*nodes)
    original = gorg.compile(nodes, (loss, gorg.gradients(loss, nodes[0])))
    gorg.save(original, tmp_path / "loop")
    loaded = gorg.load(tmp_path / "loop")
    again = gorg.compile(loaded.inputs, gorg.gradients(loaded.outputs[0], loaded.inputs[0]))
    expected = original(*args)[1]
    for found in (loaded(*args)[1], pickle.loads(pickle.dumps(original))(*args)[1], again(*args)):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def points(launches, known):
    """Roughly how many a call computes. Whatever data decides is taken to be 3."""
    total = 0
    for launch in launches:
        inner, count = known, 1
        if isinstance(launch, kernels.Kernel):
            axes = [*launch.nests[0].axes, *launch.nests[0].reduced]
            total += sizes.evaluate(sizes.product(axis.extent for axis in axes), known)
        elif isinstance(launch, Loop):
            count = 3 if launch.turn.count is None else sizes.evaluate(launch.turn.count, known)
            inner = collections.ChainMap({launch.turn: count // 2}, known)
        total += count * points(regions.inside(launch), inner)
    return total


def growth(nodes, result):
    """Of the work, when `n` is ten times as large."""
    launches = program_of(nodes, gorg.tree.leaves(result)).launches
    n = sizes.Symbol("n")
    small, large = (collections.defaultdict(lambda: 3, {n: size}) for size in (1000, 10000))
    return points(launches, large) / points(launches, small)


TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: gorg.value_and_grad(f, (0, 1)),
    "jvp": lambda f: lambda x, w: gorg.jvp(f, (x, w), (w, x)),
    "jvp_of_grad": lambda f: lambda x, w: gorg.jvp(gorg.grad(f), (x, w), (w, x)),
    "grad_of_grad": lambda f: gorg.grad(lambda x, w: np.sum(gorg.grad(f)(x, w) ** 2)),
    "vmap": gorg.vmap,
    "vmap_of_grad": lambda f: gorg.vmap(gorg.grad(f)),
}


@pytest.mark.sample(transform=["value", "grad", "jvp", "vmap"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@each(ELEMENTWISE)
def test_work_grows_as_the_number_of_turns(program, transform):
    nodes = inputs(program, "b, " if "vmap" in transform else "")
    degree = {in_place.gauss_seidel: 2, in_place.triangle: 3}.get(program, 1)
    assert growth(nodes, TRANSFORMS[transform](loss_of(program))(*nodes)) < 1.1 * 10**degree


def test_a_gradient_keeps_only_what_was_overwritten():
    nodes = inputs(in_place.prefixes)
    program = program_of(nodes, [gorg.grad(loss_of(in_place.prefixes))(*nodes)])
    assert {str(buffer.length) for buffer in temporaries(program)} <= {"1", "n"}


def test_a_gradient_keeps_what_was_read_where_that_is_far_less():
    nodes = inputs(in_place.elimination)
    gradient = gorg.grad(loss_of(in_place.elimination))(*nodes)
    tapes = [x for x in ancestors([gradient]) if is_local(*x.type.shape.sizes)]
    feed = dict.fromkeys(nodes, np.eye(40) + 1)
    assert 0 < sum(tape.size for tape in gorg.evaluate(tapes, feed)) < 3 * 40**2


def test_a_gradient_through_a_mask_alone_is_zero():
    x, a = gorg.input("x", "f64[n]"), gorg.input("a", "f64[n, n]")

    def turn(i, a):
        return gorg.switch(i, [lambda: a, lambda: a.at[x > 0, 1].set(0.5)])

    grads = gorg.gradients(gorg.fori_loop(0, 3, turn, a).sum(), [x, a])
    by_x, by_a = gorg.compile([x, a], grads)([1.0, -1.0], np.ones((2, 2)))
    assert_array_equal(by_x, [0, 0])
    assert_array_equal(by_a, [[1, 0], [1, 1]])


def test_the_gradient_of_a_linear_loop_keeps_nothing():
    x = gorg.input("x", "f64[n, n]")

    def row(i, x):
        return gorg.fori_loop(1, x.shape[0], lambda j, x: x.at[i, j].add(x[i, j - 1] / 2), x)

    program = program_of([x], [gorg.gradients(gorg.fori_loop(0, x.shape[0], row, x).sum(), x)])
    assert all(not buffer.shape for buffer in temporaries(program))


def test_an_array_from_outside_is_copied_only_by_the_arm_that_gives_it():
    nodes = inputs(in_place.restarting)
    program = program_of(nodes, [in_place.restarting(gorg, *nodes)])
    (loop,) = (x for x in program.launches if isinstance(x, Loop))
    *before, branch = loop.body.steps
    copies = [any(map(kernels.copied, x)) for x in (before, *(y.steps for y in branch.blocks))]
    assert copies == [False, False, True]


def test_lanes_read_an_element_of_a_row_without_the_rest():
    x, k = gorg.input("x", "f64[n, n]"), gorg.input("k", "i64[3, n]")

    def total(k):
        return gorg.fori_loop(0, k.shape[0], lambda i, total: total + x[k[i], 3], 0.0)

    program = program_of([x, k], [gorg.vmap(total)(k)])
    assert all(isinstance(buffer.length, int) for buffer in temporaries(program))


def test_arrays_change_places_without_a_copy():
    x = gorg.input("x", "f64[n]")
    smoothed = gorg.fori_loop(0, 9, lambda _, x: x + gorg.roll(x, 1), x)
    (loop,) = (x for x in program_of([x], [smoothed]).launches if isinstance(x, Loop))
    assert [type(step) for step in loop.body.steps] == [kernels.Kernel, kernels.Swap]


@pytest.mark.opencl_sample
def test_a_loop_that_raises_changes_no_variable(backend):
    state = gorg.variable(np.zeros(100))
    picks = gorg.input("picks", "i64[k]")
    new = gorg.fori_loop(0, picks.shape[0], lambda i, x: x.at[picks[i]].add(1), state)
    step = gorg.compile([picks], [], updates={state: new}, backend=backend)
    step([3, -1, 3])
    with pytest.raises(gorg.BoundsError, match="index 100 is out of bounds"):
        step([5, 6, 100, 7])
    assert_array_equal(state.value, np.bincount([3, 99, 3]))


@pytest.mark.opencl_sample
def test_a_branch_updates_variables_in_place_and_all_or_none(backend):
    keys, values = (gorg.variable(np.zeros(5000)) for _ in range(2))
    i, j = (gorg.input(name, "i64[]") for name in "ij")
    old = keys, values
    both = gorg.cond(i > 0, lambda: (keys.at[i].set(1), values.at[j].set(2)), lambda: old)
    updates = dict(zip(old, both, strict=True))
    assert all(not buffer.shape for buffer in temporaries(program_of([i, j], [], updates)))
    step = gorg.compile([i, j], [], updates=updates, backend=backend)
    step(4, 5), step(0, 9999)
    with pytest.raises(gorg.BoundsError):
        step(6, 5000)
    assert_array_equal([*np.nonzero(keys.value), *np.nonzero(values.value)], [[4], [5]])


@pytest.mark.opencl_sample
def test_a_variable_is_in_place_between_several_checks(backend):
    cache = gorg.variable(np.zeros(5000))
    i, table = gorg.input("i", "i64[]"), gorg.input("table", "i64[n]")
    first = cache.at[i].add(1)
    second = first.at[table[first[i].astype(gorg.int64)]].add(first[i])
    parts = [i, table], [table[second.sum().astype(gorg.int64)]]
    assert all(buffer.length != 5000 for buffer in temporaries(program_of(*parts, {cache: second})))
    step = gorg.compile(*parts, updates={cache: second}, backend=backend)
    assert step(7, [0, 9, 4]) == [4]
    for table in ([0, 9], [0, 9, 5000], [0, 9, 4]):
        with pytest.raises(gorg.BoundsError):
            step(7, table)
        assert_array_equal(np.flatnonzero(cache.value), [7, 9])
        assert cache.value.sum() == 2
