"""Gradient of logistic regression's log-density: 100 x 8, f64; NumPy arrays in and out."""

from typing import Any

import numpy as np

from benchmarks.workloads import Step, Target

STEPS = 50_000

_rng = np.random.default_rng(0)
FEATURES, OUTCOMES = _rng.standard_normal((100, 8)), _rng.random(100).round()
POINTS = list(_rng.standard_normal((16, 8)))


def log_density(library: Any, w: Any) -> Any:
    """The data are constants, as they are to a sampler."""
    z = FEATURES @ w
    return library.sum(OUTCOMES * z - library.log1p(library.exp(z)))


def with_gorg(target: Target) -> Step:
    import gorg

    gradient = gorg.jit(gorg.grad(lambda w: log_density(gorg, w)))
    return lambda number: gradient(POINTS[number & 15])


def with_jax(target: Target) -> Step:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    gradient = jax.jit(jax.grad(lambda w: log_density(jax.numpy, w)))
    return lambda number: np.asarray(gradient(POINTS[number & 15]))


def with_pytensor(target: Target) -> Step:
    import pytensor
    import pytensor.tensor as pt

    w = pt.tensor("w", shape=(8,))
    slope = pytensor.grad(log_density(pt, w), w)
    gradient = pytensor.function([w], slope, mode="NUMBA", trust_input=True)
    return lambda number: gradient(POINTS[number & 15])


LIBRARIES = {"gorg": with_gorg, "jax": with_jax, "pytensor": with_pytensor}
