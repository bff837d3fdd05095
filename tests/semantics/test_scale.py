"""Scale and process: large graphs, threads, forks, and names that must stay text."""

import functools
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg.graph.walk import ancestors
from gorg.ir import expr
from tests.ir.programs import program_of

DEEP = sys.getrecursionlimit() + 200


def chain(x, length):
    return functools.reduce(lambda y, _: y * 1.001, range(length), x)


def stack(x, length):
    return gorg.stack([x * float(k) for k in range(length)])


def diamonds(x, length):
    return functools.reduce(lambda y, _: gorg.tanh(y) * 0.25 + y * 0.75, range(length), x)


def rolls(x, length):
    return functools.reduce(lambda y, _: gorg.roll(y, 1) + gorg.roll(y, -1), range(length), x)


def joins(x, length):
    def step(y, _):
        return gorg.concat([y[-1:], y[:-1]]) + gorg.concat([y[1:], y[:1]])

    return functools.reduce(step, range(length), x)


def copies(x, length):
    def step(y, _):
        return gorg.roll(gorg.tile(y, 3)[1::3].reshape(2, -1), 1, 0).reshape(-1)

    return functools.reduce(step, range(length), x)


def views(x, length):
    return functools.reduce(lambda y, _: y.reshape(2, -1).T.reshape(-1)[::-1], range(length), x)


def products(x, length):
    """Each level is cheap enough to recompute, and is used twice."""
    return functools.reduce(lambda y, _: y * y[::-1], range(length), x)


def with_gradient(build, length):
    x = gorg.input("x", "f64[2*n]")
    y = build(x, length)
    return [x], [y, gorg.gradients(y, x, seed=y)]


@pytest.mark.sample(build=[chain, diamonds, views])
@pytest.mark.parametrize(
    ("build", "length"),
    [
        (chain, 600),
        (stack, 300),
        (diamonds, 100),
        (rolls, 30),
        (joins, 30),
        (copies, 20),
        (views, 30),
        (products, 50),
    ],
)
def test_cost_grows_linearly(build, length):
    def measure(length):
        inputs, outputs = with_gradient(build, length)
        kernels = program_of(inputs, outputs).kernels
        nests = [nest for kernel in kernels for nest in kernel.nests]
        parts = sum(len(expr.walk([*nest.bodies, *nest.values])) for nest in nests)
        indices = (index for nest in nests for index in expr.indices(nest.values))
        return np.array([len(ancestors(outputs)), len(kernels), parts, sum(map(_length, indices))])

    assert all(measure(2 * length) <= 2.2 * measure(length))


def _length(index):
    return len(gorg.types.sizes.show(index))


def test_a_long_chain_and_its_gradient(backend):
    executable = gorg.compile(*with_gradient(chain, DEEP), backend=backend)
    assert_allclose(executable([1, 2]), np.outer([1.001**DEEP, 1.001 ** (2 * DEEP)], [1, 2]), 1e-11)
    assert len(executable.kernels) <= DEEP // 10
    assert len(repr(executable.outputs)) < 100


def test_a_long_chain_of_unknown_type_is_inferred_from_its_end():
    x = gorg.input("x")
    total = chain(x, DEEP) @ np.ones((3, 2), np.float32) + np.ones((4, 2), np.float32)
    assert str(gorg.compile([x], total, backend="numpy").type) == "f32[4, 3] -> f32[4, 2]"


@pytest.mark.sweep
def test_a_wide_stack_and_its_gradient(backend):
    executable = gorg.compile(*with_gradient(stack, DEEP), backend=backend)
    stacked, gradient = executable([1, 2])
    assert_array_equal(stacked, np.outer(range(DEEP), [1, 2]))
    assert_array_equal(gradient, np.arange(DEEP) @ stacked)
    assert len(executable.kernels) <= DEEP // 10


def test_stacked_diamonds(backend):
    y, slope = np.array([0.5, -2.0]), 1.0
    results = gorg.compile(*with_gradient(diamonds, 100), backend=backend)(y)
    for _ in range(100):
        y, slope = np.tanh(y) * 0.25 + y * 0.75, slope * (1 - np.tanh(y) ** 2 * 0.25)
    assert_allclose(results, [y, y * slope], 1e-11)


def test_rounds_of_shifts(backend):
    x, expected = gorg.input("x", "i64[n]"), np.arange(19)
    result = gorg.compile([x], rolls(x, 30), backend=backend)(expected)
    for _ in range(30):
        expected = np.roll(expected, 1) + np.roll(expected, -1)
    assert_array_equal(result, expected)


def layer(backend):
    """Enough work, in each kind of kernel, for it to be shared among threads."""
    x, rows = gorg.input("x", "f32[n, 96]"), gorg.input("rows", "i64[k]")
    w = gorg.variable(np.random.default_rng(0).normal(size=(96, 80)).astype("f"))
    weights = gorg.nn.softmax(gorg.tanh(x[rows]) @ w)
    loss = (weights * weights).sum()
    outputs = [loss, weights.sum(0), *gorg.gradients(loss, [x, w])]
    return gorg.compile([x, rows], outputs, backend=backend)


def batch(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(500, 96)).astype("f"), rng.integers(0, 500, 1500 + 100 * seed)


def bits(results):
    return [result.tobytes() for result in results]


def test_threads_call_one_executable(backend):
    executable, batches = layer(backend), [batch(seed) for seed in range(8)]
    expected = [bits(executable(*arguments)) for arguments in batches]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda x: bits(executable(*x)), batches * 4)) == expected * 4


def test_threads_lose_no_update_and_see_none_half_done(backend):
    up, down = gorg.variable(np.zeros(5000, int)), gorg.variable(np.zeros(7000, int))
    updates = {up: up + 1, down: down - 1}
    step = gorg.compile([], [up.min(), down.min()], updates=updates, backend=backend)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: step(), range(200))) == [[k, -k] for k in range(200)]


def test_threads_build_and_compile_at_once(backend):
    def run(k):
        x = gorg.input("x", "f32[n]")
        return gorg.compile([x], (x[1:] * k).sum(), backend=backend)([1, 2, 3])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [0, 5, 10, 15]


@pytest.mark.parametrize("is_loop", [False, True], ids=["kernel", "loop"])
def test_a_long_call_releases_the_gil(is_loop, compiled_backend):
    x = gorg.input("x", "f32[n]")
    turns = gorg.scan(lambda y, _: (gorg.cos(y), None), x[0], length=x.shape[0])[0]
    executable = gorg.compile([x], turns if is_loop else x.max(), backend=compiled_backend)
    executable(array := np.ones(2**20, "f"))
    go, usual = threading.Event(), sys.getswitchinterval()
    other = threading.Thread(target=go.wait)
    sys.setswitchinterval(1000)  # So the other thread can end only if a call lets it.
    try:
        other.start()
        go.set()
        for _ in range(2000):
            if other.is_alive():
                executable(array)
        assert not other.is_alive()
    finally:
        sys.setswitchinterval(usual)


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    def run(threads):
        monkeypatch.setenv("GORG_NUM_THREADS", str(threads))
        return bits(layer("llvm")(*batch(20)))

    assert run(1) == run(2) == run(5)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_forked_child_calls_and_compiles_after_its_parent(backend, monkeypatch):
    monkeypatch.setenv("GORG_NUM_THREADS", "2")
    executable = layer(backend)
    expected = bits(executable(*batch(0)))

    def child():
        assert bits(executable(*batch(0))) == bits(layer(backend)(*batch(0))) == expected

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0
    assert bits(executable(*batch(0))) == expected


def test_names_stay_text(backend):
    name = 'a"; }\n<b>é */ {index} %0 \\'
    x, index = gorg.input(name, dtype=gorg.float32, shape=["größe"]), gorg.input("self", "i64[]")
    w = gorg.variable(np.float32(2), name)
    executable = gorg.compile([x, index], x[index] * w, updates={w: w + 1}, backend=backend)
    assert executable(**{name: [1, 2], "self": 1}) == 4
    with pytest.raises(gorg.BoundsError, match="index 2 is out of bounds"):
        executable([1, 2], 2)


@pytest.mark.parametrize("name", ["int", "kernel", "i0", "chunk", "entry"])
def test_a_size_may_be_named_as_generated_code_names_things(backend, name):
    x = gorg.input("x", f"i64[{name}, m]")
    assert gorg.compile([x], x.T[1:].sum(), backend=backend)([[1, 2, 3], [4, 5, 6]]) == 16
