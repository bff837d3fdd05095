"""Gradient of logistic regression's log-density: 100 x 8, f64."""

from typing import Any

import numpy as np

from benchmarks.calls import Calls
from benchmarks.step import Step, Target

TITLE = "Gradient of a log-density"

_rng = np.random.default_rng(0)
FEATURES, OUTCOMES = _rng.standard_normal((100, 8)), _rng.random(100).round()
CALLS = Calls(_rng.standard_normal((16, 1, 8)))


def log_density(library: Any, w: Any) -> Any:
    """The data are constants, as they are to a sampler."""
    z = FEATURES @ w
    return library.sum(OUTCOMES * z - library.log1p(library.exp(z)))


def with_gorg(target: Target) -> Step:
    import gorg

    return CALLS.gorg(target, gorg.grad(lambda w: log_density(gorg, w)))


def with_jax(target: Target) -> Step:
    import jax

    return CALLS.jax(jax.grad(lambda w: log_density(jax.numpy, w)))


def with_pytensor(target: Target) -> Step:
    import pytensor
    import pytensor.tensor as pt

    return CALLS.pytensor(lambda w: pytensor.grad(log_density(pt, w), w))


LIBRARIES = {"gorg": with_gorg, "jax": with_jax, "pytensor": with_pytensor}
