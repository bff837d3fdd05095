"""Where updates come from, when they commit, and which are refused."""

import numpy as np
import pytest

import gorg

pytestmark = pytest.mark.opencl_sample


@pytest.fixture
def count():
    return gorg.variable(0, "count")


@pytest.fixture
def x():
    return gorg.input("x", "f64[]")


def test_a_carried_update_commits_once_per_call(count, x, backend):
    y = gorg.with_updates(x, {count: count + 1})
    step = gorg.compile([x], [y * y, y, count], backend=backend)
    assert (step(3), step(3), count.value) == ([9, 3, 0], [9, 3, 1], 2)


def test_an_update_that_the_outputs_do_not_reach_is_not_applied(count, x, backend):
    gorg.with_updates(x, {count: count + 1})
    gorg.compile([x], [x, count], backend=backend)(1)
    assert count.value == 0


def test_the_value_of_an_update_may_carry_another(count, x, backend):
    total = gorg.variable(0.0)
    counted = gorg.with_updates(x, {count: count + 1})
    gorg.compile([x], gorg.with_updates(1, {total: total + counted}), backend=backend)(5)
    assert (count.value, total.value) == (1, 5)


def test_carriers_of_one_value_each_keep_their_updates(count, x, backend):
    other = gorg.variable(0)
    y = gorg.with_updates(x, {count: 1}) + gorg.with_updates(x, {other: 2})
    assert (gorg.compile([x], y, backend=backend)(4), count.value, other.value) == (8, 1, 2)


def test_a_gradient_flows_through_a_carrier(count, x, backend):
    y = gorg.with_updates(x * x, {count: count + 1})
    assert gorg.compile([x], [y, gorg.gradients(y, x)], backend=backend)(3) == [9, 6]
    assert count.value == 1


def test_evaluate_and_tapes_commit_nothing(count):
    y = gorg.with_updates(count, {count: count + 1})
    assert (gorg.evaluate(y), gorg.Tape().value(y), count.value) == (0, 0, 0)


def test_the_same_update_may_be_given_twice(count, backend):
    updates = {count: count + 1}
    gorg.compile([], gorg.with_updates(0, updates), updates=updates, backend=backend)()
    assert count.value == 1


def test_two_updates_of_one_variable_are_refused(count, x, backend):
    first, second = (gorg.with_updates(x, {count: count + k}) for k in (1, 2))
    with pytest.raises(gorg.TypeCheckError, match="'count'.* has two updates"):
        gorg.compile([x], first + second, backend=backend)
    with pytest.raises(gorg.TypeCheckError, match="'count'.* has two updates"):
        gorg.compile([x], first, updates={count: count * 2}, backend=backend)


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        (lambda count, x: [(count, 1)], "a dict from variables to nodes, not a list"),
        (lambda count, x: {x: x}, "only a variable can be updated"),
        (lambda count, x: {count + 1: 1}, "only a variable can be updated"),
        (lambda count, x: {count: x}, r"f64\[\] cannot be the update of"),
        (lambda count, x: {count: [1, 2]}, "cannot be the update of"),
    ],
)
def test_ill_typed_updates_are_refused(count, x, updates, message):
    with pytest.raises(gorg.TypeCheckError, match=message):
        gorg.compile([x], x, updates=updates(count, x), backend="numpy")
    with pytest.raises(gorg.TypeCheckError, match=message):
        gorg.with_updates(x, updates(count, x))


def test_an_input_that_only_an_update_needs_must_be_listed(x):
    y = gorg.with_updates(0, {gorg.variable(0.0): x})
    with pytest.raises(gorg.TypeCheckError, match="is not among the inputs"):
        gorg.compile([], y, backend="numpy")


def test_a_variable_is_shared_by_backends_and_read_afresh(count, backend):
    add = gorg.compile([], count, updates={count: count + 1}, backend=backend)
    double = gorg.compile([], count, updates={count: count * 2})
    assert [add(), double(), add(), double(), count.value] == [0, 1, 2, 3, 6]
    count.value = 10
    assert [add(), count.value] == [10, 11]


def test_one_value_may_be_several_updates_and_an_output(backend):
    a, b = gorg.variable(np.arange(3.0)), gorg.variable(np.zeros(3))
    new = a + 1
    step = gorg.compile([], new, updates={a: new, b: new}, backend=backend)
    results = [step(), step(), a.value, b.value]
    np.testing.assert_array_equal(results, [[1, 2, 3], *[[2, 3, 4]] * 3])


def test_an_empty_variable_can_be_updated(backend):
    empty = gorg.variable(np.zeros((0, 3)))
    assert gorg.compile([], empty, updates={empty: empty + 1}, backend=backend)().shape == (0, 3)
