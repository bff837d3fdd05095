"""State that changes at every call, and must not be compiled for again at each."""

import collections
import dataclasses

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import Thing, X, plain
from tests.frontend.python.support import assert_same, cases


@dataclasses.dataclass
class Simulation:
    u: np.ndarray
    history: list


def history_in_an_argument(jit):
    def step(simulation, losses):
        simulation.u *= 0.9
        simulation.history.append(simulation.u.sum())
        losses.append(len(simulation.history) * simulation.history[-1])

    simulation, losses, g = Simulation(X + 1, []), [], jit(step)
    for _ in range(20):
        g(simulation, losses)
    other = Simulation(X + 2, [1.0])
    g(other, losses)
    return g, (simulation, other, losses)


def mean_of_the_last_few(jit):
    history = [0.0] * 3

    def f(v):
        history.append(v * 2)
        return np.mean(history[-3:])

    g = jit(f)
    return g, [g(np.sin(k)) for k in range(20)]


def sliding_windows(jit):
    window, recent = collections.deque(np.zeros(12), maxlen=12), [0.0] * 3

    def f(v):
        window.append(v)
        recent.append(v)
        recent.pop(0)
        return sum(window) / len(window), np.mean(recent), np.max(window)

    g = jit(f)
    return g, ([g(np.sin(k)) for k in range(20)], list(window), recent)


def both_ends_of_a_history(jit):
    history = [1.0] * 4

    def f(v):
        history.append(v)
        return history[:2], history[-3:-1]

    g = jit(f)
    return g, [g(np.sin(k)) for k in range(20)]


def mean_of_a_long_history(jit):
    history = [0.5] * 40

    def f(v, window):
        history.append(v)
        return np.mean(history), np.asarray(history)[-2], np.std(window)

    g = jit(f)
    return g, [g(np.sin(k), collections.deque(np.cos(np.arange(k, k + 40)))) for k in range(20)]


def a_new_list_that_gets_one_more(jit):
    def f(edges):
        edges.append(1.0)
        return np.diff(edges)

    g = jit(f)
    return g, [g(np.cos(np.arange(k, k + 40)).tolist()) for k in range(20)]


def state_by_setdefault(jit):
    moments = {}

    def f(v):
        moments["b"] = 0.9 * moments.setdefault("b", 0.0) + v
        return moments["b"]

    g = jit(f)
    return g, [g(np.sin(k)) for k in range(20)]


def data_of_many_lengths(jit):
    model = Thing()

    def f(weights):
        model.counts += 1
        scores = np.zeros(len(model.rows))
        for i in range(model.rows.shape[0]):
            scores[i] = model.rows[i] @ X
        return scores * weights + model.counts, model.rows.size

    g, found = jit(f), []
    for size in (*range(2, 20), 5, 5, 5):
        model.rows = np.arange(size * 3.0).reshape(size, 3)
        model.counts = np.arange(size)
        found.append((g(np.full(size, 2.0)), model.counts))
    return g, found


def population(jit):
    world = Thing(ages=np.arange(30.0))

    def f():
        world.ages = world.ages[world.ages < 29] + 1
        return world.ages.mean()

    g = jit(f)
    return g, ([g() for _ in range(20)], world)


@cases(
    history_in_an_argument,
    mean_of_the_last_few,
    both_ends_of_a_history,
    mean_of_a_long_history,
    a_new_list_that_gets_one_more,
    sliding_windows,
    state_by_setdefault,
    data_of_many_lengths,
    population,
)
def test_a_few_compiles_serve_every_call(f):
    compiled, found = f(gorg.jit)
    assert_same(found, f(plain)[1])
    assert compiled.compile_count <= 4


def test_an_array_whose_shape_python_needs_is_compiled_for():
    model = Thing()

    def f(x):
        return x + [*model.data][-1]

    g = gorg.jit(f, backend="numpy")
    for size in 2, 3, 4, 1, 3:
        model.data = np.arange(size, dtype=float)
        assert_same(g(X), f(X))


def test_the_warning_names_the_line_that_reads_what_keeps_changing():
    settings = {"scale": 2.0}

    def f(x):
        x = x * settings["scale"]
        return x * len(settings["name"])

    g = gorg.jit(f, backend="numpy")
    line = f.__code__.co_firstlineno + 2
    with pytest.warns(UserWarning, match=rf"test_recompiles\.py:{line} keeps changing"):
        for k in range(20):
            settings["name"] = "x" * k
            g(X)


def test_an_array_of_changing_length_is_changed_beside_arguments_that_overlap():
    state = Thing()

    def f(x, y):
        state.total += 1
        x += y

    g = gorg.jit(f, backend="numpy")
    for size in range(2, 6):
        state.total, x = np.zeros(size), np.ones(3)
        g(x, x[::-1])
        assert_same((state.total, x), (np.ones(size), np.full(3, 2.0)))
