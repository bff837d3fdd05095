"""What outlives a call: what it returns, and what it stores outside."""

import collections
import dataclasses
import functools
import queue
import threading

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import Thing, X, as_without_jit, jitted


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


def test_storing_a_list_that_the_data_chooses_is_refused():
    a, b = [1.0], [2.0]
    state = Thing(chosen=None)

    def f(x):
        state.chosen = a if x[0] > 1 else b

    with pytest.raises(gorg.GorgError, match="the data decides which list from outside is stored"):
        jitted(f)(X)
    assert (state.chosen, a, b) == (None, [1.0], [2.0])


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
