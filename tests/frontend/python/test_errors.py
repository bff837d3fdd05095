"""`raise`, `assert`, `try` and `with`, and where errors point."""

import contextlib
import math
import traceback

import numpy as np
import pytest

import gorg
from tests.frontend.python.support import agree, cases, transforms_agree

X = np.array([0.3, 1.2, 2.5, 0.7, 0.4, 1.9])
CALLS = [(X,), (-X,), (X - 1,), (X * 0,), (X * 1000,)]


class Diverged(RuntimeError):
    def __init__(self, turn, value):
        super().__init__(f"turn {turn} gave {value:.2f}")
        self.turn = turn


def raises(x):
    if x[0] < 0:
        raise ValueError(f"{x[0]:.3f} is negative, in {x.shape}")
    return x * 2


def raises_in_a_loop(x):
    total = 0.0
    for i, v in enumerate(x):
        total += v
        if abs(total) > 50:
            raise Diverged(i, total)
    return total


def raises_at_the_end(x):
    for v in x:
        if v > 2:
            return v
    raise RuntimeError("none is large")


def raises_either_way(x):
    if x[0] > 0:
        raise KeyError("one")
    raise ValueError("the other")


def asserts(x):
    assert x[0] >= 0, "%.1f is too small" % x[0]  # noqa: UP031
    assert len(x) > 2
    return x + 1


def checked(v):
    if v <= 0:
        raise ValueError("not positive")
    return v**0.5


def catches_a_helper(x):
    total = 0.0
    for v in x:
        try:
            total += checked(v)
            total *= 1.1
        except ValueError:
            total -= 1
        else:
            total += 0.5
        finally:
            total *= 0.9
    return total


def catches_maths(x):
    try:
        y = math.log(x[0])
        y += math.exp(x[1])
    except OverflowError:
        return 2.0
    except ValueError:
        return x[1]
    return y


def catches_division(x):
    try:
        return 1 / float(x[0])
    except ZeroDivisionError:
        return 0.0


def catches_a_factorisation(x):
    jitter = 1e-3
    while True:
        try:
            return np.linalg.cholesky(np.diag(x) + jitter * np.eye(len(x))).sum()
        except np.linalg.LinAlgError:
            jitter *= 10


def catches_further_out(x):
    try:
        try:
            if x[0] < 0:
                raise KeyError("inner")
            y = checked(x[0])
        except KeyError:
            y = x[1]
    except ValueError:
        y = -5.0
    return y


def catches_an_index(x):
    try:
        return x[int(x[2] * 2)]
    except IndexError:
        return -x[0]


def raises_again(x):
    try:
        return checked(x[0])
    except ValueError as error:
        raise RuntimeError("no root") from error


def catches_python(x):
    try:
        return {"a": x}["b"]
    except KeyError:
        with contextlib.suppress(IndexError):
            return [x][len(x)]
        with np.errstate(all="ignore"):
            return x * 3


RAISING = raises, raises_in_a_loop, raises_at_the_end, asserts, raises_again
CATCHING = catches_a_helper, catches_maths, catches_division, catches_a_factorisation


@cases(
    *RAISING, *CATCHING, raises_either_way, catches_further_out, catches_python, catches_an_index
)
@pytest.mark.opencl_sample(f=[raises_in_a_loop, catches_a_helper])
def test_it_does_what_python_does(f, backend):
    agree(f, *CALLS, backend=backend)


@cases(*RAISING, *CATCHING, catches_further_out)
def test_it_can_be_differentiated_and_mapped(f):
    transforms_agree(f, X)


@cases(*CATCHING[:2], catches_a_factorisation)
def test_the_way_through_a_handler_is_differentiated(f):
    transforms_agree(f, X - 1.03)


def test_an_error_keeps_its_attributes_and_its_line():
    with pytest.raises(Diverged, match="turn 1 gave 75.00") as caught:
        gorg.jit(raises_in_a_loop)(X * 50)
    assert caught.value.turn == 1
    assert traceback.extract_tb(caught.tb)[-1].line == "raise Diverged(i, total)"


def test_a_call_that_raises_changes_no_object():
    log = []

    def f(x):
        log.append(1)
        return raises(x)

    with pytest.raises(ValueError, match="negative"):
        gorg.jit(f)(-X)
    assert not log


def test_a_traceback_has_only_the_users_frames_after_gorgs():
    def inner(x):
        for i in range(len(x)):
            if x[i] > 0:
                x = x.missing
        return x

    with pytest.raises(AttributeError) as caught:
        gorg.jit(lambda x: inner(x))(X)
    last = traceback.extract_tb(caught.tb)[-2:]
    assert [frame.name for frame in last] == ["<lambda>", "inner"]
    assert last[-1].line == "x = x.missing"


@pytest.mark.parametrize("kind", [Exception, TypeError, BaseException])
def test_a_refusal_cannot_be_caught(kind):
    def f(x):
        try:
            return len(set(x))
        except kind:
            return 0

    def suppressed(x):
        with contextlib.suppress(kind):
            return len(set(x))
        return 0

    for function in (f, suppressed):
        with pytest.raises(gorg.TypeCheckError, match="cannot be a key"):
            gorg.jit(function)(X)


def test_an_error_after_a_change_in_one_statement_is_not_caught_wrongly():
    def spoil(x):
        x[1] = 5
        return checked(x[0])

    def f(x):
        try:
            return spoil(x)
        except ValueError:
            return x[1]

    compiled = gorg.jit(f)
    assert compiled(X.copy()) == pytest.approx(0.3**0.5)
    with pytest.raises(gorg.GorgError, match="cannot be caught"):
        compiled(-X)


@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_a_check_that_fails_in_a_run_has_a_frame_on_its_line(backend):
    def f(x):
        return x[int(x[0])]

    with pytest.raises(IndexError) as caught:
        gorg.jit(f, backend=backend)(np.array([5.0]))
    last = caught.traceback[-1]
    assert (last.name, last.lineno) == ("f", f.__code__.co_firstlineno)


def test_a_constant_outside_a_domain_raises_only_where_it_is_reached():
    rate = -1.0

    def f(x):
        return math.sqrt(rate) if x[0] > 0 else 0.0

    g = gorg.jit(f, backend="numpy")
    assert g(np.zeros(1)) == 0
    with pytest.raises(ValueError, match=r"domain error|nonnegative"):
        g(np.ones(1))
