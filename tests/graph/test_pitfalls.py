"""Code that raises nothing and is probably wrong gets a warning, and its correct twin gets none."""

import math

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


@pytest.mark.parametrize("signature", [None, "f64[n] -> f64[]"])
@pytest.mark.parametrize("attach", [lambda *_: None, gorg.with_updates])
def test_updates_that_no_result_carries(attach, signature):
    w, optimizer = gorg.variable(0.0), gorg.optim.SGD(0.1)

    @gorg.jit(signature=signature)
    def step(x):
        loss = ((x - w) ** 2).sum()
        attach(loss, optimizer.minimize(loss))
        return loss

    warning_of(step, r"no result carries the updates from test_pitfalls.py:\d+")
    step(X)


def test_one_of_two_optimisers_is_forgotten():
    w, v = gorg.variable(0.0), gorg.variable(0.0)
    first, second = gorg.optim.SGD(0.1), gorg.optim.SGD(0.1)

    def step(x):
        loss = (x * w + v).sum()
        return gorg.with_updates(loss, first.minimize(loss, w)), second.minimize(loss, v)

    warning_of(gorg.jit(step), "no result carries")


def test_a_right_step_is_quiet_though_its_layers_make_their_weights_in_it():
    model = gorg.nn.Sequential(gorg.nn.Linear(None, 2), gorg.nn.BatchNorm1d(2), gorg.nn.Dropout())
    optimizer = gorg.optim.Adam(gorg.optim.schedules.ReduceLROnPlateau(0.1))

    @gorg.jit
    def step(x):
        loss = (model(x, train=True) ** 2).mean()
        return gorg.with_updates(loss, optimizer.minimize(loss))

    step(np.eye(3, dtype=np.float32))
    assert optimizer.step_count == 1


def test_a_loss_with_no_gradient():
    w, other, optimizer = gorg.variable(X), gorg.variable(X), gorg.optim.SGD(0.1)
    warning_of(lambda x: optimizer.minimize((w > x).mean()), "no gradient")
    warning_of(lambda x: optimizer.minimize(w @ x, [other]), "no gradient")
    optimizer.minimize(w @ X, [w, other])
    optimizer.minimize(gorg.log(1 + gorg.exp(w @ X)))


def test_a_value_that_is_used_only_while_tracing():
    w, optimizer = gorg.variable(1.0, "w"), gorg.optim.SGD()

    def assign(x):
        w.value = 2.0
        return x

    for f in assign, lambda x: x * w.value, lambda x: x * optimizer.step_count:
        warning_of(gorg.jit(f), r"read or assigned at test_pitfalls.py:\d+")
    gorg.grad(lambda x: x * w.value)(1.0)  # It is traced at every call.


@pytest.mark.parametrize("wrap", [gorg.jit, gorg.grad, lambda f: gorg.jit(gorg.grad(f))])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: math.log(x[0]),
        lambda x: scipy.linalg.cho_factor(np.diag(x))[0].sum(),
        lambda x: np.linalg.eigvalsh(np.diag(x)).sum(),
        lambda x: x[0] if x[0] > 0 else x[1],
        lambda x: x.sort(),
    ],
)
def test_a_refusal_that_is_caught(f, wrap):
    def guarded(x):
        try:
            return f(x)
        except Exception:
            return 1e10

    warning_of(wrap(guarded), "an `except` caught this")


def test_what_numpy_and_python_try_and_catch_is_no_concern():
    def f(x):
        return ([1.0, 2.0] * x + X * x + np.float64(2) * x) * (not np.iterable(x[0]))

    np.testing.assert_array_equal(gorg.jit(f)(X), [4, 12])
