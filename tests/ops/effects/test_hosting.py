import itertools
import pickle

import numpy as np
import pytest

import gorg
from gorg.errors import BoundsError, GorgError, NoDerivativeError, TypeCheckError
from gorg.ops.effects.hosting import on_host
from gorg.types.terms import Shape, TensorType

F64 = TensorType(np.dtype("f8"), Shape())
X = np.array([0.3, -0.7, 1.1])


class Ticker:
    """Gives 1, 2, 3 and so on, to nodes and to plain numbers."""

    def __init__(self):
        self.count = 0

    def _next(self):
        self.count += 1
        return [np.float64(self.count)]

    def __call__(self):
        return on_host(self._next, [], [F64])[0]


def note(log, name, *operands):
    on_host(lambda *arrays: log.append((name, *(x.tolist() for x in arrays))), operands)


def test_calls_keep_their_order_among_prints(backend, capsys):
    def f(x):
        on_host(lambda: print("first"), [])
        gorg.debug_print("second")
        (y,) = on_host(lambda a: print("third") or [a + 1], [x], [x.type])
        for _ in range(2):
            on_host(lambda: print("unused") or [np.float64(0)], [], [F64])
        return 2 * y

    compiled = gorg.jit(f, backend=backend)
    for x in (X, np.arange(5.0), np.arange(7.0)):
        np.testing.assert_array_equal(compiled(x), 2 * (x + 1))
        assert capsys.readouterr().out.split() == ["first", "second", "third", "unused", "unused"]


def test_evaluate_makes_the_call():
    tick = Ticker()
    node = tick()
    assert [gorg.evaluate(node), gorg.evaluate(node)] == [1, 2]


@pytest.mark.parametrize("kind", [TypeError, ValueError, StopIteration, BoundsError, SystemExit])
def test_an_exception_reaches_the_caller_unchanged(backend, kind):
    error = kind("mine")
    seen = []

    def fail(i):
        seen.append(i)
        raise error

    def f(n):
        def step(i, total):
            gorg.cond(total > 2, lambda: on_host(fail, [total]) or None, lambda: None)
            return total + 1

        return gorg.fori_loop(0, n, step, 0)

    compiled = gorg.jit(f, backend=backend)
    assert compiled(3) == 3
    with pytest.raises(kind) as caught:
        compiled(9)
    assert caught.value is error and error.args == ("mine",) and not hasattr(error, "__notes__")
    assert seen == [3]


@pytest.mark.parametrize("given", [[np.float32(1)], [np.zeros(2)], [], None])
def test_results_are_held_to_their_types(backend, given):
    f = gorg.jit(lambda x: x + on_host(lambda: given, [], [F64], "the clock")[0], backend=backend)
    with pytest.raises(TypeCheckError, match="the clock"):
        f(X)


def looped(x, tick):
    return gorg.fori_loop(0, 3, lambda i, y: gorg.sin(y * tick()) + x, x).sum()


def branched(x, tick):
    def step(y, item):
        return gorg.cond(item > 0, lambda: gorg.sin(y * tick()) * item, lambda: y * y), None

    return gorg.scan(step, x.sum(), x)[0]


def nested(x, tick):
    def outer(i, y):
        scale = tick()
        return gorg.fori_loop(0, i + 1, lambda j, z: gorg.sin(z * tick() / scale), y) * x

    return gorg.fori_loop(0, 3, outer, x).sum()


def until(x, tick):
    def step(state):
        found = tick()
        return found, gorg.sin(state[1] * found)

    return gorg.while_loop(lambda state: state[0] < 3, step, (0.0, x))[1].sum()


def in_place(x, tick):
    def step(i, y):
        return y.at[i + 1].set(gorg.sin(y[i] * tick()) * x[i % 3])

    return gorg.fori_loop(0, 5, step, gorg.ones(20, np.float64) * x[0]).sum()


def checkpointed(x, tick):
    return gorg.checkpoint(lambda y: gorg.sin(y * tick()))(x).sum()


def mapped(x, tick):
    return gorg.vmap(lambda item: gorg.sin(item * tick()) * x[0])(x).sum()


def sized(x, tick):
    def step(i, y):
        return gorg.sin(y) * gorg.sin(gorg.zeros(tick().astype(np.int64)) + y[0]).sum()

    return gorg.fori_loop(0, 3, step, x).sum()


PROGRAMS = [looped, branched, nested, until, in_place, checkpointed, mapped, sized]
DERIVATIVES = {
    "grad": lambda f: gorg.grad(f),
    "jvp": lambda f: lambda x: gorg.jvp(f, (x,), (X,))[1],
    "grad of grad": lambda f: gorg.grad(lambda x: gorg.grad(f)(x) @ X),
    "jvp of grad": lambda f: lambda x: gorg.jvp(gorg.grad(f), (x,), (X,))[1],
    "grad of jvp": lambda f: gorg.grad(lambda x: gorg.jvp(f, (x,), (X,))[1]),
    "hessian": lambda f: gorg.hessian(f),
}


def by_differences(program):
    """The gradient and the Hessian at X, each run starting from a new ticker, and its count."""
    tick = Ticker()
    compiled = gorg.jit(lambda x: program(x, tick), backend="numpy")

    def value(x):
        tick.count = 0
        return compiled(x)

    def slopes(f, x, step):
        return np.array([(f(x + d) - f(x - d)) / (2 * step) for d in np.eye(3) * step])

    hessian = slopes(lambda x: slopes(value, x, 1e-5), X, 1e-5)
    return slopes(value, X, 1e-6), hessian, tick.count


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.parametrize("where", ["numpy", "llvm"])
@pytest.mark.sample(where=["numpy"])
def test_a_derivative_uses_the_results_of_the_one_call(where, name, program):
    gradient, hessian, count = by_differences(program)
    expected = {"grad": gradient, "jvp": gradient @ X, "hessian": hessian}.get(name, hessian @ X)
    tick = Ticker()
    found = gorg.jit(DERIVATIVES[name](lambda x: program(x, tick)), backend=where)(X)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    assert tick.count == count


@pytest.mark.parametrize("program", PROGRAMS)
def test_vmap_of_grad_is_a_loop_over_the_lanes(program):
    rows = np.array([X, -X, 2 * X])
    tick = Ticker()
    slope = gorg.grad(lambda x: program(x, tick))
    expected = [*map(gorg.jit(slope, backend="numpy"), rows)]
    count, tick.count = tick.count, 0
    np.testing.assert_allclose(gorg.jit(gorg.vmap(slope))(rows), expected)
    assert tick.count == count


def test_a_second_run_of_a_loop_is_refused():
    tick = Ticker()
    pull_back = gorg.vjp(lambda x: looped(x, tick), X)[1]
    with pytest.raises(NoDerivativeError, match="would have to repeat a call of Python"):
        pull_back(1.0)
    assert tick.count == 3


def test_calls_keep_their_place_among_errors(backend):
    log = []

    def f(x, k):
        def step(i, total):
            note(log, "before", i)
            total += x[i * k]
            note(log, "after", total)
            return total

        return gorg.fori_loop(0, 3, step, 0.0)

    with pytest.raises(BoundsError):
        gorg.jit(f, backend=backend)(X, 5)
    assert log == [("before", 0), ("after", X[0]), ("before", 1)]


def test_vmap_calls_in_lane_order_and_only_in_arms_that_are_taken(backend):
    log = []

    def f(x):
        note(log, "enter")
        gorg.cond(x > 0, lambda: note(log, "positive", x), lambda: None)
        note(log, "leave", x)
        return 2 * x

    np.testing.assert_array_equal(gorg.jit(gorg.vmap(f), backend=backend)(X), 2 * X)
    lanes = ([("enter",), *[("positive", x)] * int(x > 0), ("leave", x)] for x in X)
    assert log == list(itertools.chain(*lanes))


def test_such_a_graph_is_not_saved_or_exported(tmp_path):
    x = gorg.input("x", "f64[]")
    f = gorg.compile([x], x + on_host(lambda: [np.float64(1)], [], [F64], "the clock")[0])
    for keep in (lambda: gorg.save(f, tmp_path / "f"), lambda: pickle.dumps(f)):
        with pytest.raises(GorgError, match="the clock runs in this Python process"):
            keep()
    with pytest.raises(GorgError, match="C cannot call"):
        gorg.export_c(f, tmp_path, "f")
