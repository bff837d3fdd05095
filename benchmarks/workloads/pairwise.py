"""Gradient of the pairwise energy of 2,048 bodies, written with broadcasting, f64."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.calls import Calls
from benchmarks.step import Step, Target

TITLE = "Gradient of a pairwise energy"

SOFTENING = 0.01

CALLS = Calls([[np.random.default_rng(0).standard_normal((2048, 3))]])


def energy(library: Any, x: Any) -> Any:
    differences = x[:, None] - x[None]
    return -0.5 * (1 / library.sqrt((differences**2).sum(axis=-1) + SOFTENING)).sum()


def with_gorg(target: Target) -> Step:
    import gorg

    return CALLS.gorg(target, gorg.grad(partial(energy, gorg)))


def with_jax(target: Target) -> Step:
    import jax

    return CALLS.jax(jax.grad(partial(energy, jax.numpy)))


def with_torch(target: Target, compiled: bool = False) -> Step:
    import torch

    return CALLS.torch(torch.func.grad(lambda x: energy(torch, x)), compiled)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
}
