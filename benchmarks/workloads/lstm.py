"""Train an LSTM cell written by hand: 100 steps, batch 16, 32 in, 64 hidden, f32, Adam.

This times a loop that the user wrote, so no library uses a ready-made LSTM kernel.
"""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.step import Step, Target
from benchmarks.training import Parameters, Training, dense, layer, linear, normal

TITLE = "Train an LSTM cell in a loop"

BATCH, TURNS, INPUTS, HIDDEN = 16, 100, 32, 64

_rng = np.random.default_rng(0)
TRAINING = Training(
    {
        "wx": normal(_rng, INPUTS, 4 * HIDDEN, scale=INPUTS**-0.5),
        "wh": normal(_rng, HIDDEN, 4 * HIDDEN, scale=HIDDEN**-0.5),
        "b": np.zeros(4 * HIDDEN, np.float32),
        **dense(_rng, "last", HIDDEN, 1),
    },
    [(normal(_rng, BATCH, TURNS, INPUTS), normal(_rng, BATCH, TURNS)) for _ in range(32)],
)


def cell(sigmoid: Any, tanh: Any, split: Any, p: Parameters, state: Any, x: Any) -> Any:
    h, c = state
    i, f, g, o = split(x @ p["wx"] + h @ p["wh"] + p["b"])
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    h = sigmoid(o) * tanh(c)
    return (h, c), h


def loss(library: Any, scan: Any, cell: Any, p: Parameters, x: Any, y: Any) -> Any:
    """Each step's output predicts a number."""
    zeros = library.zeros((x.shape[0], HIDDEN), dtype=x.dtype)
    _, outputs = scan(partial(cell, p), (zeros, zeros), library.moveaxis(x, 1, 0))
    return ((linear(outputs, *layer(p, "last"))[..., 0] - y.T) ** 2).mean()


def with_gorg(target: Target) -> Step:
    import gorg

    def split(gates: Any) -> list[Any]:
        return [gates[:, k * HIDDEN : (k + 1) * HIDDEN] for k in range(4)]

    step = partial(cell, gorg.sigmoid, gorg.tanh, split)
    return TRAINING.gorg(target, partial(loss, gorg, gorg.scan, step))


def with_jax(target: Target) -> Step:
    import jax
    import jax.numpy as jnp

    step = partial(cell, jax.nn.sigmoid, jnp.tanh, lambda gates: jnp.split(gates, 4, axis=1))
    return TRAINING.jax(target, partial(loss, jnp, jax.lax.scan, step))


def with_torch(target: Target, compiled: bool = False) -> Step:
    """Only the cell is compiled, as PyTorch advises for what repeats. It would unroll the loop."""
    import torch

    def scan(step: Any, state: Any, xs: Any) -> Any:
        outputs = []
        for x in xs:
            state, output = step(state, x)
            outputs.append(output)
        return state, torch.stack(outputs)

    def step(p: Parameters, state: Any, x: Any) -> Any:
        return cell(torch.sigmoid, torch.tanh, lambda gates: gates.chunk(4, dim=1), p, state, x)

    chosen = torch.compile(step, dynamic=False) if compiled else step
    return TRAINING.torch(target, partial(loss, torch, scan, chosen), compiled=False)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
}
