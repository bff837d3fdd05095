"""What code can learn from an error without reading its message."""

import pickle

import numpy as np
import pytest

import gorg


def error_of(function, *args):
    with pytest.raises(gorg.GorgError) as raised:
        function(*args)
    return raised.value


def ill_typed():
    h, w = gorg.input("h", "f32[n, 3]"), gorg.input("w", "f32[4, 3]")
    return error_of(lambda: h @ w)


def out_of_bounds():
    return error_of(gorg.evaluate, gorg.by_indices(gorg.arange(3), np.array([7])))


def without_a_value():
    return error_of(lambda x: x if x > 0 else -x, gorg.input("x", "f64[]"))


def test_a_type_error_has_its_problem_place_operands_and_advice():
    error = ill_typed()
    assert (error.problem, error.origin.entry) == ("inner sizes differ", "matmul")
    assert (error.mismatch.kind, error.mismatch.left, error.mismatch.right) == ("size", 3, 4)
    assert {name: str(node.type) for name, node in error.operands.items()} == {
        "h": "f32[n, 3]",
        "w": "f32[4, 3]",
    }
    assert error.advice[0] == "w.T would fit"


@pytest.mark.parametrize("make", [ill_typed, out_of_bounds, without_a_value])
def test_an_error_can_be_sent_to_another_process(make):
    error = make()
    error.add_note("in a worker")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.problem) == (type(error), str(error), error.problem)
    assert copy.__notes__ == ["in a worker"]


def test_an_int_that_became_a_float_is_blamed_only_where_an_integer_was_needed():
    error = error_of(gorg.jit(lambda x, i: (x * i, gorg.sum(i, axis=3))), np.ones(2), 1)
    assert "np.int64" not in str(error)


def test_an_axis_that_is_computed_from_a_number_is_no_error():
    total = gorg.jit(lambda x, k: gorg.sum(x, axis=k - 1))
    assert [total(np.ones((1, 2)), k).tolist() for k in (1, 2)] == [[1, 1], [2]]
