"""Traced code that would not do what it seems to is reported, and its correct twin is not."""

import math
import signal

import numpy as np
import pytest
import scipy.linalg

import gorg

pytestmark = pytest.mark.filterwarnings("error")

X = np.array([1.0, 2.0])


def warning_of(function, match):
    with pytest.warns(UserWarning, match=match) as caught:
        function(X)
    (only,) = caught
    assert only.filename == __file__


def test_a_right_step_is_quiet_though_its_layers_make_their_weights_in_it():
    model = gorg.nn.Sequential(gorg.nn.Linear(None, 2), gorg.nn.BatchNorm1d(2), gorg.nn.Dropout())
    optimizer = gorg.optim.Adam(gorg.optim.schedules.ReduceLROnPlateau(0.1))

    @gorg.jit
    def step(x):
        loss = (model(x, train=True) ** 2).mean()
        return gorg.with_updates(loss, optimizer.minimize(loss))

    step(np.eye(3, dtype=np.float32))
    assert optimizer.step_count == 1


def test_a_value_is_not_read_while_jit_traces():
    w, optimizer, layer = gorg.variable(1.0, "w"), gorg.optim.SGD(), gorg.nn.Linear(1, 1)
    for read in (
        lambda: w.value,
        lambda: gorg.evaluate(2 * w),
        lambda: optimizer.step_count,
        lambda: layer.state_dict()["bias"],
    ):
        with pytest.raises(gorg.TypeCheckError, match=r"(?s)is read while.*test_pitfalls.py:\d+"):
            gorg.jit(lambda x, read=read: x * read())(X)
    assert gorg.grad(lambda x: x * w.value)(3.0) == 1  # It is traced at every call.


@pytest.mark.parametrize(
    "run",
    [
        lambda f: gorg.jit(f)(1.0),
        lambda f: gorg.jit(f, signature="f64[] -> f64[]"),
        lambda f: gorg.grad(f)(1.0),
        lambda f: gorg.vjp(f, 1.0),
        lambda f: gorg.vmap(f)(X),
        lambda f: gorg.scan(lambda c, _: (f(c), None), 0.0, length=2),
        gorg.infer,
    ],
)
def test_a_value_is_not_assigned_in_any_trace(run):
    layer, optimizer = gorg.nn.Linear(1, 1), gorg.optim.SGD(0.5)
    before = layer.state_dict()
    for change in (
        lambda: setattr(layer.bias, "value", [2.0]),
        lambda: layer.load_state_dict({"weight": [[2.0]], "bias": [2.0]}),
        lambda: setattr(optimizer, "learning_rate", 0.1),
    ):
        with pytest.raises(gorg.TypeCheckError, match=r"(?s)is assigned.*test_pitfalls.py:\d+"):
            run(lambda x, change=change: (change(), x)[1])
    np.testing.assert_equal([layer.state_dict(), optimizer.learning_rate], [before, 0.5])


def test_a_signal_handler_is_no_part_of_the_trace_that_it_interrupts():
    w, seen = gorg.variable(1.0), []

    def f(x):
        signal.raise_signal(signal.SIGUSR1)
        return w * x

    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(w.value))
    try:
        assert (gorg.jit(f, backend="numpy")(2.0), seen) == (2, [1])
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("wrap", [gorg.jit, gorg.grad, lambda f: gorg.jit(gorg.grad(f))])
@pytest.mark.parametrize(
    "f",
    [
        eval("lambda x: float(x[0]).hex()"),
        lambda x: scipy.linalg.cho_factor(np.diag(x))[0].sum(),
        lambda x: np.i0(x).sum(),
        eval("lambda x: x[0] if x[0] > 0 else x[1]"),
    ],
)
def test_a_refusal_that_is_caught(f, wrap):
    def guarded(x):
        try:
            return f(x)
        except Exception:
            return 1e10

    with pytest.raises(gorg.TypeCheckError, match=r"cannot take a node|has no value"):
        wrap(guarded)(X)


@pytest.mark.parametrize("x", [X, -X])
def test_pythons_own_error_can_be_caught(x):
    def guarded(x):
        try:
            return math.log(x[0])
        except Exception:
            return 1e10

    assert gorg.jit(guarded)(x) == guarded(x)


def test_what_numpy_and_python_try_and_catch_is_no_concern():
    def f(x):
        return ([1.0, 2.0] * x + X * x + np.float64(2) * x) * (not np.iterable(x[0]))

    np.testing.assert_array_equal(gorg.jit(f)(X), [4, 12])
