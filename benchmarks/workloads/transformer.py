"""Train a transformer block: 8 x 128 tokens, width 256, 4 heads, GELU, layer norm, f32, Adam."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.step import Step, Target
from benchmarks.training import Parameters, Training, dense, layer, linear, normal, torch_linear

TITLE = "Train a transformer block"

BATCH, TOKENS, WIDTH, HEADS = 8, 128, 256, 4

_rng = np.random.default_rng(0)


def _norm(name: str) -> Parameters:
    ones = np.ones(WIDTH, np.float32)
    return {f"{name}.weight": ones, f"{name}.bias": np.zeros_like(ones)}


TRAINING = Training(
    _norm("first_norm")
    | dense(_rng, "qkv", WIDTH, 3 * WIDTH)
    | dense(_rng, "mix", WIDTH, WIDTH)
    | _norm("second_norm")
    | dense(_rng, "up", WIDTH, 4 * WIDTH)
    | dense(_rng, "down", 4 * WIDTH, WIDTH),
    [normal(_rng, 2, BATCH, TOKENS, WIDTH) for _ in range(4)],
)


class Functions(NamedTuple):
    moveaxis: Any
    linear: Any
    layer_norm: Any
    gelu: Any
    split: Any
    """Into three, along the last axis."""
    attention: Any
    """Of arrays whose axes are the batch, the head, the token and the feature."""


def loss(f: Functions, p: Parameters, x: Any, y: Any) -> Any:
    qkv = f.linear(f.layer_norm(x, *layer(p, "first_norm")), *layer(p, "qkv"))
    heads = x.shape[0], TOKENS, HEADS, WIDTH // HEADS
    attended = f.attention(*(f.moveaxis(part.reshape(heads), 2, 1) for part in f.split(qkv)))
    x = x + f.linear(f.moveaxis(attended, 1, 2).reshape(x.shape), *layer(p, "mix"))
    hidden = f.gelu(f.linear(f.layer_norm(x, *layer(p, "second_norm")), *layer(p, "up")))
    x = x + f.linear(hidden, *layer(p, "down"))
    return ((x - y) ** 2).mean()


def _thirds(x: Any) -> list[Any]:
    return [x[..., start : start + WIDTH] for start in range(0, 3 * WIDTH, WIDTH)]


def with_gorg(target: Target) -> Step:
    import gorg
    from gorg import nn

    functions = Functions(gorg.moveaxis, linear, nn.layer_norm, nn.gelu, _thirds, nn.attention)
    return TRAINING.gorg(target, partial(loss, functions))


def with_jax(target: Target) -> Step:
    """On a CPU, flat products and this attention beat the plain ones and JAX's own attention."""
    import jax.numpy as jnp
    from jax import nn

    def flat_linear(x: Any, weights: Any, bias: Any) -> Any:
        return linear(x.reshape(-1, x.shape[-1]), weights, bias).reshape(*x.shape[:-1], -1)

    def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
        return nn.standardize(x, epsilon=1e-5) * weight + bias

    def attention(q: Any, k: Any, v: Any) -> Any:
        return nn.softmax(q @ k.mT * (WIDTH // HEADS) ** -0.5) @ v

    gelu, split = partial(nn.gelu, approximate=False), lambda x: jnp.split(x, 3, axis=-1)
    functions = Functions(jnp.moveaxis, flat_linear, layer_norm, gelu, split, attention)
    return TRAINING.jax(target, partial(loss, functions))


def with_torch(target: Target, compiled: bool = False) -> Step:
    import torch
    from torch.nn import functional

    functions = Functions(
        torch.moveaxis,
        torch_linear,
        lambda x, weight, bias: functional.layer_norm(x, (WIDTH,), weight, bias),
        functional.gelu,
        lambda x: x.chunk(3, dim=-1),
        functional.scaled_dot_product_attention,
    )
    return TRAINING.torch(target, partial(loss, functions), compiled)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
}
