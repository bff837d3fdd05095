"""A small training step, which has nearly every kind of kernel, and a way to run a new process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import gorg

ROOT = Path(__file__).parents[2]


def graph():
    """The inputs, loss and updates of a two-layer classifier."""
    rng = np.random.default_rng(0)
    x, labels = gorg.input("x", "f32[batch, 12]"), gorg.input("labels", "i64[batch]")
    w1, w2 = (gorg.variable(rng.normal(0, 0.3, shape).astype("f")) for shape in [(12, 20), (20, 5)])
    loss = gorg.nn.cross_entropy(gorg.tanh(x @ w1) @ w2, labels)
    return [x, labels], loss, gorg.optim.Adam(0.01).minimize(loss)


def compile_step(**where):
    inputs, loss, updates = graph()
    return gorg.compile(inputs, loss, updates=updates, **where)


def batch(size):
    rng = np.random.default_rng(size)
    return rng.normal(size=(size, 12)).astype("f"), rng.integers(0, 5, size)


def run_python(*arguments, under=(), **environment):
    return subprocess.run(
        [*under, sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        encoding="utf-8",
        timeout=900,
        check=False,
    )
