"""What outlives a call: what it returns, and what it stores outside."""

import collections
import dataclasses
import functools
import queue
import threading

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import Thing, X, around, as_without_jit, jitted, plain
from tests.frontend.python.support import assert_same


@as_without_jit
def test_a_method_that_returns_self_gives_the_same_object(jit):
    @dataclasses.dataclass
    class Model:
        weight: float

        def fit(self, x):
            self.weight = x.sum()
            return self

    model = Model(0.0)
    return jit(Model.fit)(model, X) is model, model.weight


@as_without_jit
def test_a_list_from_outside_is_returned_as_itself(jit):
    history = []

    def f(x):
        history.append(1)
        return history

    return jit(f)(X) is history, history


@as_without_jit
def test_a_stored_slice_is_a_view_of_the_stored_result(jit):
    state = Thing()

    def f(x):
        state.buffer = x * 2
        state.head = state.buffer[:2]

    jit(f)(X)
    state.buffer[0] = 7
    return state


@as_without_jit
def test_a_stored_slice_is_a_view_of_the_argument(jit):
    state = Thing()

    def f(x):
        state.head = x[:2]

    x = X.copy()
    jit(f)(x)
    x[0] = 7
    return state


@as_without_jit
def test_a_stored_transpose_and_reshape_are_views_of_the_argument_at_each_size(jit):
    state = Thing()

    def f(x):
        state.transposed = x.T
        state.pairs = x.reshape(-1, 2)

    g = jit(f)
    found = []
    for shape in (2, 3), (4, 5), (3, 8):
        x = np.arange(np.prod(shape), dtype=float).reshape(shape)
        g(x)
        x[0, 1] = -1
        state.transposed[0, 1] = -2
        state.pairs[-1] = -3
        found.append((x, state.transposed, state.pairs))
    return found


@as_without_jit
def test_a_view_of_zeros_is_stored_beside_its_buffer(jit):
    state = Thing()

    def f(x):
        state.buffer = np.zeros(6)
        state.tail = state.buffer[3:]
        return x

    g = jit(f)
    found = []
    for k in range(3):
        g(X)
        state.buffer[3 + k] += 7
        state.tail[0] += 1
        found.append((state.buffer, state.tail))
    return found


@as_without_jit
def test_an_array_that_is_stored_and_returned_is_one_array(jit):
    state = Thing()

    def f(x):
        state.last = x * 2
        return state.last

    result = jit(f)(X)
    result[0] = 7
    return state


@as_without_jit
def test_stored_keywords_hold_arrays(jit):
    state = Thing()

    def keep(**options):
        state.options = options

    g = jit(lambda x: keep(a=x * 2))
    g(X)
    first = state.options
    g(X + 1)
    return first, state.options


@as_without_jit
def test_a_stored_starred_target_holds_arrays(jit):
    state = Thing()

    def f(x):
        _, *state.rest = x * 2, x * 3, x * 4

    g = jit(f)
    g(X)
    first = state.rest
    g(X + 1)
    return first, state.rest


@as_without_jit
def test_a_returned_user_dict_holds_arrays(jit):
    return jit(lambda x: collections.UserDict(a=x * 2))(X)


@as_without_jit
def test_a_number_is_stored_in_a_thread_local(jit):
    local = threading.local()
    local.total = 1.0

    def f(x):
        local.total = x.sum()

    jit(f)(X)
    return repr(local.total)


@as_without_jit
def test_an_array_that_is_put_in_a_queue_can_be_written(jit):
    results = queue.Queue()

    def f(x):
        results.put(x * 2)

    g = jit(f)
    g(X)
    g(X + 1)
    first = results.get_nowait()
    first += 1
    return first, results.get_nowait()


def test_returning_a_new_partial_is_refused():
    with pytest.raises(gorg.GorgError, match="a partial that .* makes cannot outlive it"):
        jitted(lambda x: functools.partial(np.add, x * 2))(X)


def test_returning_an_object_with_its_own_new_is_refused():
    class Vector:
        def __new__(cls, values):
            self = object.__new__(cls)
            self.values = values
            return self

    with pytest.raises(gorg.GorgError, match="a Vector that .* makes cannot outlive it"):
        jitted(lambda x: Vector(x * 2))(X)


def test_returning_the_values_of_a_new_dict_is_refused():
    with pytest.raises(gorg.GorgError, match="a dict_values that .* makes cannot outlive it"):
        jitted(lambda x: {"a": x * 2}.values())(X)


@as_without_jit
def test_one_of_two_lists_from_outside_is_stored(jit):
    a, b = [1.0], [2.0]
    state = Thing(chosen=None)

    def f(x):
        state.chosen = a if x[0] > 1 else b

    g = jit(f)
    return [g(x) or (state.chosen is a, state.chosen is b) for x in (X, X + 2)]


def test_appending_an_array_from_outside_in_a_branch_is_refused():
    history = []
    total = np.zeros(3)

    def f(x):
        total[:] += x
        if x[1] > 0:
            history.append(total)

    with pytest.raises(gorg.GorgError, match="would keep an array from outside"):
        jitted(f)(X)
    assert history == []
    assert total.tolist() == [0, 0, 0]


@as_without_jit
def test_results_that_are_views_of_one_array_still_are(jit):
    @jit
    def f(x):
        y = np.outer(x, x)
        return y, y[1], y.T, y.reshape(len(x) * len(x)), y

    found = []
    for size in range(2, 6):
        y, row, transposed, line, again = f(np.arange(size, dtype=float))
        y[1, 0] = -7
        found += row, transposed, line, again is y
    return found


def test_an_executable_gives_such_results_apart_and_does_not_serve_calls():
    @jitted
    def f(x):
        y = x * 2
        return y, y[1:]

    assert not np.shares_memory(*f.executable(X)(X))
    assert np.shares_memory(*f(X))


def test_views_of_a_result_need_no_compile_for_each_size():
    @jitted
    def f(x):
        y = np.outer(x, x)
        return y, y[1], y.T, y.reshape(len(x) * len(x))

    for size in range(2, 8):
        assert np.shares_memory(*f(np.ones(size))[::3])
    assert f.compile_count == 2


@as_without_jit
def test_equal_gradients_are_separate_arrays(jit):
    @jit
    def f(x):
        first, second = gorg.grad(lambda a, b: np.sum(np.sin(a + b)), (0, 1))(x, x * 2)
        third, fourth = gorg.grad(lambda a, b: np.sum(np.sin(a + b)), (0, 1))(x, x * 2)
        third *= 2
        return first, second, fourth

    first, second, fourth = f(X)
    first += 1
    return second, fourth


@as_without_jit
def test_a_container_that_the_data_chooses_is_stored_as_itself(jit):
    low, high = {"level": 1.0}, {"level": 2.0}
    state = Thing(best=low)

    @jit
    def f(x):
        for v in x:
            if v > 5:
                state.best = {"level": v}
            elif v < 0:
                state.best = high

    found = []
    for last in 1.0, -1.0, 1.0, 9.0:
        f(np.array([0.0, 0.0, 0.0, 0.0, 0.0, last]))
        found += state.best is low, state.best is high, state.best
    return found


def test_a_history_needs_no_compile_for_each_length():
    def story(jit):
        history = []

        @jit
        def step(x):
            if not history:
                history.append(np.zeros(3))
            history.append(np.tanh(history[-1] + x))
            change = history[-1] - history[-3] if len(history) > 2 else x
            return change / len(history)

        return [step(X * k) for k in range(12)], history, getattr(step, "compile_count", 0)

    *found, count = story(jitted)
    assert_same(found, list(story(plain)[:2]))
    assert count <= 3


@as_without_jit
def test_a_list_of_another_length_is_indexed_to_its_end(jit):
    terms = [np.sin]
    g = jit(lambda x: sum(terms[i](x) for i in range(len(terms))) + np.zeros(len(terms)).sum())
    found = []
    for _ in range(7):
        found.append(g(X))
        terms.append(np.cos)
    return found


@as_without_jit
def test_a_count_from_outside_that_changes_indexes_a_list(jit):
    model = Thing(depth=1, layers=[np.sin, np.cos, np.exp])

    def f(x):
        for i in range(model.depth):
            x = model.layers[i](x)
        return x

    return around(jit(f), setattr, model, "depth", 3)


@as_without_jit
def test_the_results_of_an_inner_jit_are_views_of_one_another(jit):
    @jit
    def inner(x):
        y = x * 2
        return y, y[1:]

    def f(x):
        y, tail = inner(x)
        tail += 1
        return y

    return jit(f)(X)


@as_without_jit
def test_an_array_from_outside_is_returned_as_itself(jit):
    state = Thing(u=np.zeros(3), v=np.zeros((2, 3)).T)

    def step():
        state.u += 1
        return state.u, state.u[1:], state.v[0]

    g = jit(step)
    for _ in range(3):
        u, tail, row = g()
        u[0] = 0
        tail *= 2
        row += 1
    return state


@as_without_jit
def test_two_names_that_the_data_gives_one_object_keep_it(jit):
    state = Thing()

    def f(x):
        best = now = x + 1
        for v in x:
            now = now * v
            if v < 3:
                best = now
        state.now, state.best = now, best
        state.items = [x[0]]
        state.chosen = state.items if x[0] > 0 else [2.0]
        return now, best

    g, found = jit(f), []
    for x in np.arange(6.0), np.full(6, 2.0), np.full(6, 5.0), np.arange(6.0)[::-1]:
        now, best = g(x)
        found += now is best, state.now is state.best, now is state.now, best.copy()
        found.append(state.items is state.chosen)
    return found


def test_a_view_that_a_branch_chooses_is_not_kept_apart_from_its_array():
    def f(x):
        y = np.outer(x, x)
        return y, y[0] if x[0] > 0 else x * 2

    with pytest.raises(gorg.TypeCheckError, match="keep a copy"):
        jitted(f)(X)


@as_without_jit
def test_a_view_of_another_array_is_returned_beside_the_first(jit):
    def f(x):
        start = y = x + 1
        for v in x:
            y = np.outer(y, y)[0] if v > 1 else y
        return start, y

    return jit(f)(np.arange(6.0))


VIEWS = [
    lambda y: y.squeeze(),
    lambda y: y.swapaxes(0, 2),
    lambda y: np.split(y, 2, -1)[1],
    lambda y: np.diag(y[:, 0]),
    lambda y: np.ascontiguousarray(y)[1:],
    lambda y: np.einsum("ijk->kji", y),
    lambda y: y.flat[1:],
    lambda y: y[..., ::-1].flatten(),
]


@pytest.mark.parametrize("view", VIEWS)
def test_a_result_shares_memory_where_numpys_does(view):
    table = np.arange(24.0).reshape(4, 1, 6)

    def f(x):
        y = x * 2
        return y, view(y), view(table)

    g = jitted(f)
    for size in range(2, 6):
        x = np.arange(size * 6.0).reshape(size, 1, 6)
        ours, theirs = g(x), f(x)
        assert_same(ours, theirs)
        assert np.shares_memory(*ours[:2]) == np.shares_memory(*theirs[:2])
        assert np.shares_memory(ours[2], table) == np.shares_memory(theirs[2], table)
    assert g.compile_count == 2


@as_without_jit
def test_a_part_of_an_outside_array_whose_values_are_needed_is_a_view(jit):
    table = np.arange(4.0)
    part, _ = jit(lambda x: (table[1:], x * np.i0(table).size))(X)
    part[0] = 7
    return table


@as_without_jit
def test_two_parts_of_an_array_are_returned_early(jit):
    def f(x):
        y = x + 1
        for _ in range(9):
            y = y * 2
            if y[0] > 10:
                return y[:1], y[1:]
        return y[2:], y[:2]

    return jit(f)(X), jit(f)(X - 1)
