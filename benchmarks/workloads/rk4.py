"""Gradient through 1,000 RK4 steps of Lotka-Volterra: 4 parameters, f64."""

from typing import Any

import numpy as np

from benchmarks.calls import Calls
from benchmarks.step import Step, Target

TITLE = "Gradient through RK4"

TURNS, INTERVAL = 1000, 0.01
START = np.array([10.0, 5.0])

_rng = np.random.default_rng(0)
OBSERVED = _rng.uniform(1, 10, (TURNS, 2))
CALLS = Calls([1.5, 1.0, 1.0, 3.0] * _rng.uniform(0.9, 1.1, (16, 1, 4)))


def advance(library: Any, p: Any, state: Any) -> Any:
    def slope(s: Any) -> Any:
        prey, predators = s[0], s[1]
        return library.stack([prey * (p[0] - p[1] * predators), predators * (p[2] * prey - p[3])])

    k1 = slope(state)
    k2 = slope(state + INTERVAL / 2 * k1)
    k3 = slope(state + INTERVAL / 2 * k2)
    k4 = slope(state + INTERVAL * k3)
    return state + INTERVAL / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def misfit(library: Any, scan: Any, p: Any) -> Any:
    _, path = scan(lambda state, _: (advance(library, p, state),) * 2, START, None, length=TURNS)
    return library.sum((path - OBSERVED) ** 2)


def with_gorg(target: Target) -> Step:
    import gorg

    return CALLS.gorg(target, gorg.grad(lambda p: misfit(gorg, gorg.scan, p)))


def with_jax(target: Target) -> Step:
    import jax

    return CALLS.jax(jax.grad(lambda p: misfit(jax.numpy, jax.lax.scan, p)))


def with_pytensor(target: Target) -> Step:
    import pytensor
    import pytensor.tensor as pt

    def gradient(p: Any) -> Any:
        path = pytensor.scan(
            lambda state, p: advance(pt, p, state),
            outputs_info=[pt.as_tensor(START)],
            non_sequences=[p],
            n_steps=TURNS,
            return_updates=False,
        )
        return pytensor.grad(pt.sum((path - OBSERVED) ** 2), p)

    return CALLS.pytensor(gradient)


LIBRARIES = {"gorg": with_gorg, "jax": with_jax, "pytensor": with_pytensor}
