"""Layer norm and then softmax, along the rows of 4096 x 1024, f32."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.calls import Calls
from benchmarks.step import Step, Target

TITLE = "Layer norm, then softmax"

ROWS, WIDTH = 4096, 1024

_rng = np.random.default_rng(0)
CALLS = Calls([[_rng.standard_normal(x, np.float32) for x in [(ROWS, WIDTH), WIDTH, WIDTH]]])


def with_gorg(target: Target) -> Step:
    from gorg import nn

    return CALLS.gorg(target, lambda x, weight, bias: nn.softmax(nn.layer_norm(x, weight, bias)))


def with_jax(target: Target) -> Step:
    from jax import nn

    def function(x: Any, weight: Any, bias: Any) -> Any:
        return nn.softmax(nn.standardize(x, epsilon=1e-5) * weight + bias)

    return CALLS.jax(function)


def with_torch(target: Target, compiled: bool = False) -> Step:
    from torch.nn import functional

    def function(x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, (WIDTH,), weight, bias).softmax(dim=-1)

    return CALLS.torch(function, compiled)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
}
