"""Train an MLP: 784-256-128-10, batch 128, f32, Adam."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.step import Step, Target
from benchmarks.training import (
    Parameters,
    Training,
    dense,
    jax_cross_entropy,
    layer,
    linear,
    torch_linear,
)

TITLE = "Train an MLP"

_rng = np.random.default_rng(0)
TRAINING = Training(
    dense(_rng, "first", 784, 256) | dense(_rng, "second", 256, 128) | dense(_rng, "last", 128, 10),
    [(_rng.random((128, 784), np.float32), _rng.integers(10, size=128)) for _ in range(32)],
)


def logits(p: Parameters, x: Any, relu: Any, linear: Any = linear) -> Any:
    x = relu(linear(x, *layer(p, "first")))
    x = relu(linear(x, *layer(p, "second")))
    return linear(x, *layer(p, "last"))


def with_gorg(target: Target) -> Step:
    from gorg import nn

    return TRAINING.gorg(target, lambda p, x, y: nn.cross_entropy(logits(p, x, nn.relu), y))


def with_jax(target: Target) -> Step:
    from jax import nn

    return TRAINING.jax(target, lambda p, x, y: jax_cross_entropy(logits(p, x, nn.relu), y))


def with_torch(target: Target, compiled: bool = False) -> Step:
    from torch.nn import functional

    def loss(p: Parameters, x: Any, y: Any) -> Any:
        return functional.cross_entropy(logits(p, x, functional.relu_, torch_linear), y)

    return TRAINING.torch(target, loss, compiled)


def with_tinygrad(target: Target) -> Step:
    from tinygrad import Tensor

    def loss(p: Parameters, x: Any, y: Any) -> Any:
        return logits(p, x, Tensor.relu).sparse_categorical_crossentropy(y)

    return TRAINING.tinygrad(target, loss)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
    "tinygrad": with_tinygrad,
}
