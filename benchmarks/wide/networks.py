"""Pieces of neural networks, in f32."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.wide.workload import Array, normal, workload
from gorg import nn

_data = partial(normal, dtype=np.float32)
_weights = partial(normal, dtype=np.float32, scale=0.05)


def _torch_group_norm(torch: Any, x: Array, gain: Array, bias: Array) -> Array:
    return torch.nn.functional.silu(torch.nn.functional.group_norm(x, 32, gain, bias))


@workload(_data(4, 320, 28, 28), _data(320), _data(320), torch=_torch_group_norm)
def group_norm(xp: Any, x: Array, gain: Array, bias: Array) -> Array:
    groups = x.reshape(len(x), 32, -1)
    centred = groups - groups.mean(axis=2, keepdims=True)
    scaled = (centred / xp.sqrt(groups.var(axis=2, keepdims=True) + 1e-5)).reshape(x.shape)
    y = scaled * gain[:, None, None] + bias[:, None, None]
    return y / (1 + xp.exp(-y))


def _jax_max_pool(jax: Any, x: Array) -> Array:
    padding = [(0, 0), (0, 0), (1, 1), (1, 1)]
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding)


@workload(
    _data(4, 64, 112, 112),
    jax=_jax_max_pool,
    torch=lambda torch, x: torch.nn.functional.max_pool2d(x, 3, 2, 1),
    is_numpy=False,
    channels_last=True,
)
def max_pool(xp: Any, x: Array) -> Array:
    return nn.max_pool2d(x, 3, 2, 1)


def _convolving_peers(stride: int, padding: int, groups: int) -> dict[str, Any]:
    def in_jax(jax: Any, x: Array, w: Array) -> Array:
        y = jax.lax.conv_general_dilated(
            x, w, (stride, stride), [(padding, padding)] * 2, feature_group_count=groups
        )
        return jax.nn.relu(y)

    def in_torch(torch: Any, x: Array, w: Array) -> Array:
        return torch.nn.functional.conv2d(x, w, None, stride, padding, 1, groups).relu_()

    return {"jax": in_jax, "torch": in_torch, "is_numpy": False, "channels_last": True}


@workload(_data(6, 128, 28, 28), _weights(128, 16, 3, 3), **_convolving_peers(1, 1, 8))
def grouped_convolution(xp: Any, x: Array, w: Array) -> Array:
    return nn.relu(nn.conv2d(x, w, padding=1, groups=8))


@workload(_data(3, 3, 224, 224), _weights(64, 3, 7, 7), **_convolving_peers(2, 3, 1))
def strided_convolution(xp: Any, x: Array, w: Array) -> Array:
    return nn.relu(nn.conv2d(x, w, stride=2, padding=3))


def _torch_attention(torch: Any, q: Array, k: Array, v: Array) -> Array:
    heads = (x.transpose(1, 2) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True).square().sum()


@workload(*[_data(3, 197, 6, 48)] * 3, torch=_torch_attention, differentiated=(0, 1, 2))
def attention_gradient(xp: Any, q: Array, k: Array, v: Array) -> Array:
    scores = xp.einsum("bqhd,bkhd->bhqk", q, k) / 48**0.5
    scores = xp.where(xp.tri(197, dtype=bool), scores, -xp.inf)
    weights = xp.exp(scores - scores.max(axis=-1, keepdims=True))
    weights = weights / weights.sum(axis=-1, keepdims=True)
    return (xp.einsum("bhqk,bkhd->bqhd", weights, v) ** 2).sum()


def _gru_step(xp: Any, h: Array, driven: Array, u: Array) -> Array:
    x_reset, x_keep, x_new = xp.split(driven, 3, axis=1)
    h_reset, h_keep, h_new = xp.split(h @ u.T, 3, axis=1)
    reset = 1 / (1 + xp.exp(-x_reset - h_reset))
    keep = 1 / (1 + xp.exp(-x_keep - h_keep))
    return keep * h + (1 - keep) * xp.tanh(x_new + reset * h_new)


def _jax_gru(jax: Any, xs: Array, h: Array, w: Array, u: Array) -> Array:
    return jax.lax.scan(lambda h, x: (_gru_step(jax.numpy, h, x, u), None), h, xs @ w.T)[0]


def _torch_gru(torch: Any, xs: Array, h: Array, w: Array, u: Array) -> Array:
    """What `torch.nn.GRU` calls, with one layer and no biases."""
    return torch.gru(xs, h[None], [w, u], False, 1, 0.0, False, False, False)[1][0]


@workload(
    _data(70, 12, 40),
    _data(12, 150),
    _weights(450, 40),
    _weights(450, 150),
    jax=_jax_gru,
    torch=_torch_gru,
)
def gru(xp: Any, xs: Array, h: Array, w: Array, u: Array) -> Array:
    for driven in xs @ w.T:
        h = _gru_step(xp, h, driven, u)
    return h
