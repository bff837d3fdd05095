"""Train a CNN: pooled 5x5 convolutions to 32 and 64 channels, 1024 hidden, batch 64, f32, Adam."""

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
    normal,
    torch_linear,
)

TITLE = "Train a CNN"

FEATURES = 64 * 4 * 4

_rng = np.random.default_rng(0)


def _convolution(name: str, inputs: int, outputs: int) -> Parameters:
    weights = normal(_rng, outputs, inputs, 5, 5, scale=(25 * inputs) ** -0.5)
    return {f"{name}.weight": weights, f"{name}.bias": np.zeros(outputs, np.float32)}


TRAINING = Training(
    _convolution("first", 1, 32)
    | _convolution("second", 32, 64)
    | dense(_rng, "hidden", FEATURES, 1024)
    | dense(_rng, "last", 1024, 10),
    [(_rng.random((64, 1, 28, 28), np.float32), _rng.integers(10, size=64)) for _ in range(32)],
)


def loss(nn: Any, linear: Any, p: Parameters, x: Any, y: Any) -> Any:
    for name in ("first", "second"):
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, *layer(p, name))), 2)
    x = nn.relu(linear(x.reshape(x.shape[0], FEATURES), *layer(p, "hidden")))
    return nn.cross_entropy(linear(x, *layer(p, "last")), y)


def with_gorg(target: Target) -> Step:
    from gorg import nn

    return TRAINING.gorg(target, partial(loss, nn, linear))


def with_jax(target: Target) -> Step:
    from jax import lax, nn

    def channels_last(p: Parameters, x: Any, y: Any) -> Any:
        """It pools by reshaping, since the gradient of `lax.reduce_window` is slow."""
        x, layouts = x.transpose(0, 2, 3, 1), ("NHWC", "OIHW", "NHWC")
        for name in ("first", "second"):
            weights, bias = layer(p, name)
            x = lax.conv_general_dilated(x, weights, (1, 1), "VALID", dimension_numbers=layouts)
            batch, height, width, channels = x.shape
            x = nn.relu(x + bias).reshape(batch, height // 2, 2, width // 2, 2, channels)
            x = x.max(axis=(2, 4))
        x = nn.relu(linear(x.transpose(0, 3, 1, 2).reshape(-1, FEATURES), *layer(p, "hidden")))
        return jax_cross_entropy(linear(x, *layer(p, "last")), y)

    return TRAINING.jax(target, channels_last)


def with_torch(target: Target, compiled: bool = False) -> Step:
    """Its convolutions' weights have their channels last, and so their results have too."""
    from torch.nn import functional

    return TRAINING.torch(target, partial(loss, functional, torch_linear), compiled)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
}
