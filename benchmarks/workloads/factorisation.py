"""Train a matrix factorisation: two tables of 20,000 x 64, batch 4,096, f32, Adam on every row."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.step import Step, Target
from benchmarks.training import Parameters, Training, normal

TITLE = "Train a matrix factorisation"

ROWS, RANK, BATCH = 20_000, 64, 4096

_rng = np.random.default_rng(0)
TRAINING = Training(
    {name: normal(_rng, ROWS, RANK, scale=0.1) for name in ("users", "items")},
    [(*_rng.integers(ROWS, size=(2, BATCH)), normal(_rng, BATCH)) for _ in range(32)],
)


def loss(rows: Any, p: Parameters, users: Any, items: Any, ratings: Any) -> Any:
    predicted = (rows(p["users"], users) * rows(p["items"], items)).sum(axis=1)
    return ((predicted - ratings) ** 2).mean()


def with_gorg(target: Target) -> Step:
    import gorg

    return TRAINING.gorg(target, partial(loss, gorg.by_indices))


def with_jax(target: Target) -> Step:
    return TRAINING.jax(target, partial(loss, lambda table, indices: table[indices]))


def with_torch(target: Target, compiled: bool = False) -> Step:
    rows = partial(loss, lambda table, indices: table.index_select(0, indices))
    return TRAINING.torch(target, rows, compiled)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
}
