"""Leaving early: which error is raised, and what runs on the way out."""

import contextlib
import warnings

import numpy as np
import pytest

import gorg
from tests.frontend.python.stories import Thing, X, as_without_jit, jitted, plain
from tests.frontend.python.support import assert_same

# Python 3.14 warns of a `return` in a `finally`, so it cannot be among this module's own code.
RETURN_IN_FINALLY = """
def f(x, mode):
    try:
        return x
    finally:
        if mode == "negate":
            return -x
        log.append(1)
"""


def test_finally_goes_on_past_a_return_that_is_not_taken(tmp_path):
    path = tmp_path / "leaving.py"
    path.write_text(RETURN_IN_FINALLY)
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        code = compile(RETURN_IN_FINALLY, str(path), "exec")

    def story(jit):
        names = {"__name__": "leaving", "log": []}
        exec(code, names)
        g = jit(names["f"])
        return g(X, "keep"), g(X, "negate"), g(X, "keep"), names["log"]

    assert_same(story(jitted), story(plain))


@as_without_jit
def test_an_error_that_depends_on_data_comes_before_a_later_one(jit):
    def f(x):
        if x[0] < 1:
            raise ValueError("too small")
        return {}["missing"]

    with pytest.raises(ValueError) as raised:
        jit(f)(X)
    return raised.value.args


@as_without_jit
def test_an_attribute_of_none_is_no_error_in_a_branch_not_taken(jit):
    model = Thing(weights=None)

    def f(x):
        if x[0] > 1:
            return x * model.weights.sum()
        return x

    return jit(f)(X)


@as_without_jit
def test_a_missing_attribute_is_no_error_in_a_branch_not_taken(jit):
    model = Thing()

    def f(x):
        if x[0] > 1:
            return model.missing
        return x

    return jit(f)(X)


@as_without_jit
def test_what_is_printed_before_an_error_is_shown(jit):
    def f(x):
        print("before")
        return {}["missing"]

    with pytest.raises(KeyError) as raised:
        jit(f)(X)
    return raised.value.args


@as_without_jit
def test_an_error_that_depends_on_data_keeps_its_cause(jit):
    def f(x):
        if x[0] < 1:
            raise ValueError("too small") from KeyError("cause")

    with pytest.raises(ValueError) as raised:
        jit(f)(X)
    return repr(raised.value.__cause__)


@as_without_jit
def test_a_name_keeps_its_value_when_an_error_is_suppressed(jit):
    def f(x):
        y = 0
        with contextlib.suppress(KeyError):
            if x[0] > 1:  # noqa: SIM108
                y = 1
            else:
                y = 2
            y = {}["missing"]
        return y

    g = jit(f)
    return g(X), g(X + 2)


def test_an_exit_that_would_suppress_an_error_on_data_is_refused():
    class Quiet:
        def __enter__(self):
            pass

        def __exit__(self, *error):
            return True

    def f(x):
        with Quiet():
            if x[0] < 1:
                raise ValueError
        return x

    x = X.copy()
    with pytest.raises(gorg.GorgError, match="a ValueError from line .* cannot be caught"):
        jitted(f)(x)
    np.testing.assert_array_equal(x, X)


def solve_in_a_loop(a, b):
    total = 0.0
    for row in b:
        total += np.linalg.solve(a, row)[0]
    return total


def solve_after_a_write(a, b):
    b[0] = 2
    return np.linalg.solve(a, b[1])[0]


@pytest.mark.parametrize("solve", [solve_in_a_loop, solve_after_a_write])
def test_an_error_whose_handler_cannot_run_is_refused(solve):
    def f(a, b):
        try:
            return solve(a, b)
        except np.linalg.LinAlgError:
            return -1.0

    singular, b = np.ones((2, 2)), np.ones((50, 2))
    assert f(singular, b.copy()) == -1.0
    with pytest.raises(gorg.GorgError, match="a LinAlgError from here cannot be caught") as raised:
        jitted(f)(singular, b)
    assert not isinstance(raised.value, np.linalg.LinAlgError)
    np.testing.assert_array_equal(singular, 1)
    np.testing.assert_array_equal(b, 1)
