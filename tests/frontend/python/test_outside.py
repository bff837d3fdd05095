"""What a function reads from outside, and what it changes there."""

import collections
import dataclasses
import functools
import gc
import io
import logging
import os
import time
import types
import weakref

import numpy as np
import pytest

import gorg
from gorg import nn
from tests.frontend.python.support import agree, assert_same, cases

X = np.array([0.3, -1.2, 2.5, 0.7, -0.4, 1.9])
RATE = 1.0


def plain(f, **options):
    return f


def a_global(jit):
    global RATE

    def f(x):
        global RATE
        RATE *= 0.5
        return x * RATE

    RATE = 1.0
    g = jit(f)
    found = [g(X) for _ in range(4)]
    RATE = 7.0
    return found, g(X), RATE, type(RATE).__name__


def arrays(jit):
    data, index = np.arange(6.0), np.array([1, 2])
    g = jit(lambda x: (x * data).sum() + np.log(data + 1)[index].sum())
    found = [g(X), g(X), g(X)]
    data[2] = 9
    index[0] = 5
    found.append(g(X))
    data = np.ones(6, np.float32)
    return found, g(X)


def an_array_whose_value_is_needed(jit):
    matrix, order = np.eye(2), np.array([1, 0])
    g = jit(lambda x: [np.sin, np.cos][order[0]](x) * np.i0(matrix)[1, 1])
    found = [g(X), g(X), g(X)]
    matrix[1, 1] = 3
    found.append(g(X))
    order[0] = 0
    return found, g(X)


def a_buffer(jit):
    total = np.zeros(12)

    def f(x):
        total[::2] += x
        return total.sum()

    g = jit(f)
    return [g(X) for _ in range(4)], total


def a_buffer_that_is_also_passed(jit):
    buffer = X.copy()

    def f(x):
        buffer[1:] += x[:-1]
        return x.sum()

    g = jit(f)
    return g(X), g(buffer), g(buffer[::-1]), g(X), buffer


def an_array_that_may_be_replaced(jit):
    first = np.ones(6)
    state = {"array": first}

    def f(x):
        if x[0] > 0:
            state["array"][1:] += x[1:]
        else:
            state["array"] = state["array"] * 2

    g = jit(f)
    return [(g(x), state["array"] is first, state["array"].copy()) for x in (X, X, -X, X)], first


class Particle:
    drag = 0.1

    def __init__(self):
        self.position, self.velocity = np.zeros(6), np.ones(6)
        self.turns, self.path = 0, []
        self.__gain = 2.0

    @property
    def speed(self):
        return np.sqrt((self.velocity**2).sum())

    def step(self, force):
        self.velocity = self.velocity * (1 - self.drag) + self.__gain * force
        self.position += self.velocity
        self.turns += 1
        if self.speed > 12:
            self.velocity /= 2
        self.path.append(self.position.copy())
        return self.speed


def a_method(jit):
    particle = Particle()
    position = particle.position
    step = jit(particle.step)
    found = [step(X) for _ in range(5)]
    particle.drag = 0.5
    return found, step(X), particle, particle.position is position, type(particle.turns).__name__


def objects_as_arguments(jit):
    step = jit(Particle.step)
    particles = [Particle() for _ in range(3)]
    return [step(particle, X) for particle in particles * 3], particles


def a_class_and_a_module(jit):
    class Settings:
        scale = 1.0

    module = types.ModuleType("settings")
    module.shift = 0.0
    g = jit(lambda x: x * Settings.scale + Settings().scale + module.shift)
    found = [g(X)]
    Settings.scale = 2.0
    found.append(g(X))
    module.shift = 3.0
    return found, g(X)


def a_helper_that_is_replaced(jit):
    def scaled(k):
        return lambda x, shift=[0.0]: x * k + shift[0]

    helper = scaled(1.0)
    g = jit(lambda x: helper(x))
    found = [g(X)]
    helper = scaled(2.0)
    found.append(g(X))
    helper.__defaults__[0][0] = 5.0
    found.append(g(X))
    helper = functools.partial(np.multiply, 4)
    return found, g(X)


def containers(jit):
    table = {"w": np.ones(6), "k": 1.0}
    terms = [1.0, 2.0]
    g = jit(lambda x: sum(x * v for v in table.values()) * np.polyval(terms, x) + len(terms))
    found = [g(X)]
    table["k"] = 2.0
    found.append(g(X))
    table["more"] = X
    terms[0] = 3.0
    found.append(g(X))
    terms.append(1.0)
    return found, g(X)


def containers_that_change(jit):
    queue, seen, counts = collections.deque([1.0, 2.0], 3), set(), collections.Counter()
    cache, stack = {}, [1, 2, 3, 4]

    def f(x, key):
        queue.append(queue[0] + 1)
        seen.add(key)
        counts[key] += 1
        cache.setdefault(key, x * 2)
        return cache[key] + stack.pop() + sum(queue)

    g = jit(f)
    found = [g(X * k, key) for k, key in enumerate("aba")]
    return found, list(queue), sorted(seen), dict(counts), cache, stack


def a_log(jit):
    log = []

    def f(x):
        for v in x:
            if v > 0:
                log.append((v, "positive"))
        log.append(f"sum {x.sum():.2f}")

    g = jit(f)
    return g(X), g(-X), log


@dataclasses.dataclass
class State:
    x: np.ndarray
    turns: int = 0

    def __post_init__(self):
        self.half = self.x / 2


def containers_as_arguments(jit):
    def f(state, table, items):
        state.x += 1
        state.turns += 1
        table["w"] = table["w"] * 2
        table["new"] = state.x.sum()
        items[0] = items[1] * 3
        return State(state.x * 2).half

    g = jit(f)
    state, table, items = State(X.copy()), {"w": X}, [1.0, X[0]]
    return [g(state, table, items) for _ in range(3)], state, table, items


def generators(jit):
    rng = np.random.default_rng(0)

    def walk(x):
        total = 0.0
        for v in x:
            if rng.random() < 0.5:
                total += v * rng.normal() + rng.integers(5)
        order = np.arange(len(x))
        rng.shuffle(order)
        np.testing.assert_equal(order.sum(), 15)
        return total + rng.normal(size=len(x))[order]

    g = jit(walk)
    found = [g(X), g(X)]
    rng = np.random.default_rng(1)
    return found, g(X), rng.random()


def printing(jit):
    stream = io.StringIO()

    def f(x):
        print("start", x[:2], len(x), file=stream)
        for i, v in enumerate(x):
            if v > 1:
                print(f"{i}: {v:.2f}", "{}!".format(i), sep="|", file=stream)  # noqa: UP032

    g = jit(f)
    return g(X), g(-X), stream.getvalue()


def without_source(jit):
    names = {"np": np, "data": np.ones(6), "table": {"k": 1.0}, "log": [], "calls": 0}
    exec(
        "def f(x):\n"
        "    global calls\n"
        "    calls += 1\n"
        "    y = np.zeros(6)\n"
        "    y[1:] = x[:-1]\n"
        "    part = x[:2]\n"
        "    part *= 2\n"
        "    data[0] += 1\n"
        "    log.append(x.sum())\n"
        "    return (y * data).sum() * table['k'] * isinstance(y, np.ndarray)\n",
        names,
    )
    g = jit(names["f"])
    x = X.copy()
    found = [g(x), g(x)]
    names["table"]["k"] = 2.0
    names["data"][3] = 5
    return found, g(x), x, names["data"], names["log"], names["calls"]


STORIES = (
    an_array_that_may_be_replaced,
    *(a_global, arrays, an_array_whose_value_is_needed, a_buffer, a_buffer_that_is_also_passed),
    *(a_method, objects_as_arguments, a_class_and_a_module, a_helper_that_is_replaced, containers),
    *(containers_that_change, a_log, containers_as_arguments, generators, printing, without_source),
)


@cases(*STORIES)
@pytest.mark.opencl_sample(f=[a_buffer, a_method])
def test_it_goes_as_without_jit(f, backend):
    assert_same(f(functools.partial(gorg.jit, backend=backend)), f(plain))


def test_what_keeps_changing_is_compiled_for_only_twice():
    particle = Particle()
    step = gorg.jit(particle.step)
    for k in range(10):
        particle.drag = 0.01 * k
        step(X)
    assert step.compile_count == 2


def test_a_new_dict_like_the_last_needs_no_compile():
    weights = {"w": X}
    g = gorg.jit(lambda x: x @ weights["w"])
    for k in range(5):
        weights = {"w": X * k}
        assert g(X) == pytest.approx(k * X @ X)
    assert g.compile_count == 1


def test_a_transform_changes_all_but_what_it_differentiates_by():
    log, scratch = [], np.zeros(6)

    def f(x, out):
        x *= 2
        out[:] = x
        scratch[0] += 1
        log.append(x.sum())
        return (x**2).sum()

    for wrap in (plain, gorg.jit):
        x, out = X.copy(), np.zeros(6)
        np.testing.assert_allclose(wrap(gorg.grad(f))(x, out), 8 * X)
        assert_same((x, out), (X, 2 * X))
    assert_same((log, scratch[0]), ([2 * X.sum()] * 2, 2.0))


@pytest.mark.parametrize("wrap", [plain, gorg.grad])
def test_no_array_of_a_call_is_kept_alive(wrap):
    def f(x, particle):
        x.ravel()[1:] *= 2
        return particle.step(x) + data.sum()

    g = gorg.jit(wrap(f))
    x, particle, data = X.copy(), Particle(), X.copy()
    references = [*map(weakref.ref, (x, particle.position, data))]
    g(x, particle)
    particle.position = data = x = None
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_compile_for_each_value_is_worth_a_warning():
    g = gorg.jit(lambda x, k: x * {1.0: 2}.get(k, 1), backend="numpy")
    with pytest.warns(UserWarning, match="for each value, because .* cannot be a key"):
        assert [g(1.0, k + 1.0) for k in range(20)] == [2] + [1] * 19


def test_checking_a_signature_makes_no_call(capsys):
    gorg.jit(lambda x: (print(f"{x[0]:.1f}"), x)[1], signature="f64[n] -> f64[n]")(X)
    assert capsys.readouterr().out == "0.3\n"


def test_infer_changes_nothing():
    particle = Particle()
    assert str(gorg.infer(particle.step, "f64[6]")) == "f64[6] -> f64[]"
    assert_same(particle, Particle())


def test_a_variable_is_updated_in_place(backend):
    w = gorg.variable(np.ones(6))

    def descend(x, turns):
        for _ in range(turns):
            w[...] -= 0.1 * gorg.gradients(((w - x) ** 2).sum(), w)
        return w.sum()

    assert gorg.jit(descend, backend=backend)(X, 9) == pytest.approx(w.value.sum())
    np.testing.assert_allclose(w.value, X + (1 - X) * 0.8**9)


def test_layers_and_their_settings_are_followed():
    class Model(nn.Module):
        def __init__(self):
            self.layers, self.gain = nn.Sequential(nn.Identity()), 1.0

        def forward(self, x):
            return self.layers(x) * self.gain

    model = Model()
    g = gorg.jit(model)
    assert_same(g(X), X)
    model.layers.append(nn.LeakyReLU(0.5))
    model.gain = 2.0
    assert_same(g(X), 2 * np.where(X > 0, X, X / 2))
    model.layers[1].negative_slope = 0.0
    assert_same(g(X), 2 * np.maximum(X, 0))


def test_a_clock_and_a_logger_are_called_each_time(caplog):
    def f(x):
        logging.getLogger("model").warning("sum %.1f", x.sum())
        return time.perf_counter()

    g = gorg.jit(f)
    assert g(X) < g(2 * X) < time.perf_counter()
    assert caplog.messages == ["sum 3.8", "sum 7.6"]


def test_an_executable_has_the_outside_as_it_was():
    data = np.ones(6)
    g = gorg.jit(lambda x: x @ data)
    executable = g.executable(X)
    data[:] = 2
    assert_same((executable(X), g(X)), (X.sum(), 2 * X.sum()))


RNG = np.random.default_rng(0)
BATCHES = iter([1.0, 2.0])


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: x * next(BATCHES), "an iterator from outside"),
        (lambda x: x * os.getpid(), "may differ from call to call"),
        (lambda x: gorg.scan(lambda c, v: (c, LOG.append(v)), 0.0, x), "pass it in and return it"),
        (lambda x: RNG.bit_generator.state["state"]["inc"], "changes with each draw"),
        (lambda x: nn.Linear(6, 1, dtype=np.float64)(x), "make its layer outside"),
        (lambda x: lambda: x, "cannot outlive the call"),
    ],
)
def test_what_no_call_could_repeat_is_refused(f, reason):
    with pytest.raises(gorg.TypeCheckError, match=reason):
        gorg.jit(f)(X)
    assert not LOG


LOG = []


def test_questions_about_arguments_have_pythons_answers():
    def f(x, s, flag):
        kinds = isinstance(x, np.ndarray), isinstance(s, float), np.isscalar(x[0]), type(s) is float
        return kinds, flag is True, s in (1.0, 2.0), x is None, hasattr(x, "shape"), x.item(1)

    agree(f, (X, 2.0, True), (X, 3.0, False))
