from unittest import mock

import numpy as np
import pytest

import gorg
from gorg.backends.llvm import backend, module
from gorg.ir import regions
from tests.random_graphs.choices import cut_into_batches

RNG = np.random.default_rng(0)
TURNS = 9


def is_cut(jitted, *args):
    program = jitted.executable(*args)._draft.program
    return any(isinstance(x, regions.Loop) and x.is_strips for x in regions.walk(program.launches))


def pendulums(x):
    x, v = x[:, 0].copy(), x[:, 1].copy()
    path = np.zeros((TURNS, len(x)))
    for t in range(TURNS):
        v -= 0.1 * np.sin(x)
        x += 0.1 * v
        path[t] = x
    return path, v


def swapping(x):
    for _ in range(TURNS):
        x = np.tanh(x[:, ::-1] - x / 2)
    return x


def forced(x):
    time, times = 0.5, np.zeros(TURNS)
    for t in range(TURNS):
        time = np.cos(time)
        times[t] = time
        x = x * time + t
    return x, time, times


def normalised(x):
    for _ in range(TURNS):
        x = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    return x


def running(x):
    for _ in range(TURNS):
        x = np.cumsum(x, axis=1) / 3
    return x


def in_place(x):
    x = x.copy()
    for _ in range(TURNS):
        x[:, 1:-1] += 0.2 * (x[:, 2:] + x[:, :-2] - 2 * x[:, 1:-1])
    return x


def triangular(x):
    x = np.tile(x, (1, 3))
    for t in range(TURNS):
        x[:, t] = x[:, :t].sum(axis=1) / 7
    return x


def last_axis(x):
    state = x.T.copy()
    for _ in range(TURNS):
        state = np.tanh(state - state.mean(axis=0))
    return state


def by_position(x):
    for _ in range(TURNS):
        x = x / 2 + np.arange(len(x))[:, None]
    return x


def rotating(x):
    z = x[:, 0] + 1j * x[:, 1]
    for _ in range(TURNS):
        z = z * z / 4 + 0.3j
    return z


def recurrent(w, x):
    return gorg.scan(lambda h, _: (np.tanh(h @ w[0] + w[1, 0]),) * 2, x, length=TURNS)[1]


def shared_rates(p, x):
    for _ in range(TURNS):
        x = x + 0.1 * (p[0] * np.sin(x) - 3 * p[1] * x)
    return (x * x).sum() + p[0] ** 2


WEIGHTS = RNG.standard_normal((2, 4, 4))
SEPARABLE = [
    *(pendulums, swapping, forced, normalised, running, in_place, triangular, last_axis),
    *(by_position, rotating),
    lambda x: recurrent(WEIGHTS, x),
    lambda x: gorg.grad(lambda w, x: recurrent(w, x).sum(), (0, 1))(WEIGHTS, x),
    lambda x: gorg.grad(shared_rates, (0, 1))(np.array([0.5, 0.25]), x),
]


def interacting(x):
    for _ in range(TURNS):
        x = x - x.mean(axis=0) * x.mean(axis=1, keepdims=True)
    return x


def neighbours(x):
    x = x.ravel()
    for _ in range(TURNS):
        x = (x + np.roll(x, 1)) / 2
    return x


def transposing(x):
    x = x @ x.T / 9
    for _ in range(TURNS):
        x = np.tanh(x.T + x / 3)
    return x


def totalled(x):
    """The user's own sum keeps its order."""
    total, x = 0.0, x.ravel()
    for _ in range(TURNS):
        x = np.sin(x)
        total += x.sum()
    return total


@pytest.fixture
def small_strips(monkeypatch):
    monkeypatch.setenv("GORG_NUM_THREADS", "2")

    def compiled(draft, target):
        return module.generate(draft.program, target).compiled()

    with cut_into_batches(3), mock.patch.object(backend, "_cached", compiled):
        yield


def assert_agrees(jitted, function, *args):
    expected = gorg.jit(function, backend="numpy")(*args)
    for actual, wanted in zip(*map(gorg.tree.leaves, (jitted(*args), expected)), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("function", SEPARABLE)
def test_strips_give_what_the_whole_batch_does(function, small_strips):
    jitted = gorg.jit(function)
    for rows in (71, 7, 6, 2):  # From the second, the batch is symbolic.
        x = RNG.standard_normal((rows, 4))
        assert_agrees(jitted, function, x)
        assert rows != 71 or is_cut(jitted, x)


def test_an_empty_batch_leaves_what_was_summed_before(small_strips):
    jitted = gorg.jit(gorg.grad(shared_rates), signature="f64[2] -> f64[n, 4] -> f64[2]")
    p, x = np.array([0.5, 0.25]), np.zeros((0, 4))
    assert is_cut(jitted, p, x)
    np.testing.assert_array_equal(jitted(p, x), [1, 0])


@pytest.mark.parametrize("function", [interacting, neighbours, transposing, totalled])
def test_a_loop_that_mixes_positions_stays_whole(function, small_strips):
    jitted, x = gorg.jit(function), RNG.standard_normal((71, 4)) / 2
    assert_agrees(jitted, function, x)
    assert not is_cut(jitted, x)


@pytest.mark.parametrize("function", [pendulums, swapping, SEPARABLE[-2], SEPARABLE[-1]])
def test_threads_share_the_strips_and_change_no_bit(function, monkeypatch):
    x = RNG.standard_normal((20_011, 4))
    results = []
    for threads in "1", "3":
        monkeypatch.setenv("GORG_NUM_THREADS", threads)
        jitted = gorg.jit(function)
        results.append(gorg.tree.leaves(jitted(x)))
    assert is_cut(jitted, x)
    assert_agrees(jitted, function, x)
    for one, several in zip(*results, strict=True):
        np.testing.assert_array_equal(one, several)


def test_rows_of_a_symbolic_length_have_strips_of_a_symbolic_height():
    jitted = gorg.jit(normalised, signature="f64[n, m] -> f64[n, m]")
    for shape in (5000, 3), (7, 3000), (1, 1), (0, 2):
        assert_agrees(jitted, normalised, RNG.standard_normal(shape))
    assert is_cut(jitted, np.ones((2, 2)))


def test_weights_that_no_cache_holds_are_not_read_again_for_each_strip():
    w, x = np.zeros((2, 512, 512)), np.zeros((64, 512))
    assert not is_cut(gorg.jit(recurrent), w, x)
    assert is_cut(gorg.jit(recurrent), w[:, :64, :64].copy(), x[:, :64].copy())
