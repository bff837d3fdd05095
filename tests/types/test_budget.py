"""Sizes that would take the algebra exponential time."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gorg
from gorg.types import budget, proofs
from tests.counting import calls_of
from tests.tracing import unhooked

ROUNDS = {
    "thirds": lambda y, n: np.concatenate([y[: n // 3], y[n // 2 :]]),
    "strides": lambda y, n: np.concatenate([y[::2], y[1::3]]),
    "clamps": lambda y, n: y[: np.maximum(n - 3, n // 2)],
    "squares": lambda y, n: np.concatenate([(y[:, None] - y).reshape(-1), y])[::450],
}
LINEAR_ROUNDS = {
    "sevenths": lambda y, n: y[n // 7 :],
    "fifths": lambda y, n: y[::5],
    "tiles": lambda y, n: np.tile(y, 2)[3 : n + 1],
}


def repeated(step, count):
    def f(y):
        for _ in [None] * count:  # Written out, with no attempt at a native loop.
            y = step(y, y.shape[0])
        return y

    return f


@pytest.fixture(autouse=True)
def _no_remembered_proofs():
    proofs.cached_verdict.cache_clear()
    yield
    proofs.cached_verdict.cache_clear()


@pytest.mark.parametrize("name", ROUNDS)
def test_jit_tries_symbolic_sizes_briefly_and_once(name):
    f, traces = repeated(ROUNDS[name], 30), []
    jitted = gorg.jit(lambda y: unhooked(traces.append)(y) or f(y), backend="numpy")
    costs = []
    for n in (300, 411, 350):
        costs.append(calls_of(jitted, x := np.arange(n)))
        assert_array_equal(jitted(x), f(x))
    assert len(traces) == 4
    assert costs[1] < costs[2] + 500_000


@pytest.mark.parametrize("name", LINEAR_ROUNDS)
def test_sizes_that_grow_slowly_stay_symbolic(name, backend):
    f = repeated(LINEAR_ROUNDS[name], 30)
    jitted = gorg.jit(f, backend=backend)
    for n in (1000, 1237, 777):
        assert_array_equal(jitted(np.arange(n)), f(np.arange(n)))
    assert jitted.compile_count == 2


def test_a_declared_size_compiles_through_six_rounds(backend):
    f, x = repeated(ROUNDS["thirds"], 6), gorg.input("x", "i64[n]")
    assert calls_of(f, x) < 1_000_000
    executable = gorg.compile([x], f(x), backend=backend)
    for n in (0, 1, 5, 100, 1001):
        assert_array_equal(executable(np.arange(n)), f(np.arange(n)))


@pytest.mark.parametrize("name", ROUNDS)
def test_a_declared_size_that_grows_too_long_is_refused(name):
    with pytest.raises(gorg.TypeCheckError, match=r"over 4,000 parts, at test_budget.py:\d+"):
        gorg.infer(repeated(ROUNDS[name], 30), "f64[n]")


@pytest.mark.parametrize(
    ("step", "problem"),
    [(lambda n: n * n + 1, "product of sizes"), (lambda n: n * 9 // 10, "64 nested")],
)
def test_arithmetic_on_sizes_has_limits(step, problem):
    n = gorg.input("x", "f32[n]").shape[0]
    with pytest.raises(gorg.TypeCheckError, match=problem):
        for _ in range(100):
            n = step(n)


def test_a_function_that_catches_the_refusal_gets_exact_sizes():
    def f(y):
        with contextlib.suppress(Exception):
            return repeated(ROUNDS["thirds"], 10)(y).sum()
        return y.sum()

    jitted = gorg.jit(f, backend="numpy")
    assert [jitted(np.arange(n)) for n in (90, 100)] == [f(np.arange(n)) for n in (90, 100)]


def test_what_is_not_proved_is_checked_on_entry(monkeypatch, backend):
    monkeypatch.setattr(budget, "PROOF_STEPS", -(10**6))
    f, x = repeated(ROUNDS["thirds"], 3), gorg.input("x", "i64[n]")
    executable = gorg.compile([x], f(x)[2:], backend=backend)
    assert_array_equal(executable(np.arange(50)), f(np.arange(50))[2:])
    with pytest.raises(gorg.TypeCheckError, match="needs"):
        executable(np.arange(1))


def test_jit_takes_exact_sizes_after_a_few_proofs_run_out(monkeypatch):
    monkeypatch.setattr(budget, "PROOF_STEPS", -(10**6))
    f = repeated(LINEAR_ROUNDS["sevenths"], 10)
    jitted = gorg.jit(f, backend="numpy")
    with pytest.warns(UserWarning, match="its sizes take too long to compare"):
        for n in range(100, 105):
            assert_array_equal(jitted(np.arange(n)), f(np.arange(n)))
