"""Train a linear regression: 17 points, f32, Adam."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.training import Parameters, Training, normal

TITLE = "Train a linear regression"

_rng = np.random.default_rng(0)
_x = _rng.uniform(2, 11, 17).astype(np.float32)
TRAINING = Training(
    {"slope": np.array(0.5, np.float32), "intercept": np.array(-0.5, np.float32)},
    [(_x, 0.25 * _x + 0.8 + normal(_rng, 17, scale=0.4))],
)


def loss(p: Parameters, x: Any, y: Any) -> Any:
    return ((p["slope"] * x + p["intercept"] - y) ** 2).mean()


LIBRARIES = {
    "gorg": partial(TRAINING.gorg, loss_of=loss),
    "jax": partial(TRAINING.jax, loss_of=loss),
    "torch": partial(TRAINING.torch, loss_of=loss, compiled=False),
    "pytensor": partial(TRAINING.pytensor, loss_of=loss),
}
