"""The graphs that `test_oclgrind` runs on a simulated GPU, and the program that runs them there.

To cover a new kind of kernel, add a row to `GRAPHS`. To try some rows, or the random graphs of
some seeds:

    PYOPENCL_NO_CACHE=1 oclgrind --data-races --build-options -cl-opt-disable \\
        python -m tests.backends.opencl.simulated "row" "scatter" 7 8
"""

import os
import sys
import traceback
from collections.abc import Callable

import attrs
import numpy as np

import gorg
from gorg.backends.opencl import driver as drivers
from gorg.backends.opencl import module
from gorg.backends.opencl.builder import Builder
from tests import random_graphs

MARK = "### "
"""Starts the line that opens each graph's part of the log."""


@attrs.frozen
class Graph:
    function: Callable
    """From the inputs to the outputs, which may carry updates of variables that it makes."""
    types: str
    """Those of the inputs. Floats get small whole numbers, and integers get indices below `n`."""
    kernels: str
    """Kinds of kernel that it must have, as many times as they are named."""
    sizes: tuple[dict[str, int], ...] = ({"n": 37, "m": 70}, {"n": 300, "m": 3}, {"n": 1, "m": 1})


def _in_place(x):
    w = gorg.variable(np.ones((37, 21), "f"))
    return gorg.with_updates(w.sum(), {w: w - w.max(-1, keepdims=True) + w.T.T * x[0]})


def _training(x, labels):
    w = gorg.variable(np.linspace(-0.1, 0.1, 9 * 40, dtype="f").reshape(9, 40))
    loss = gorg.nn.cross_entropy(x @ w, labels % 40)
    return gorg.with_updates(loss, gorg.optim.SGD(0.1).minimize(loss))


def _many_rows(x):
    """Each result is kept for a whole row, and with little local memory they cannot all be."""
    y = x
    for _ in range(3):
        y = gorg.tanh(gorg.nn.softmax(y) * 5 + y)
    return y


def _scatter(x, indices):
    return gorg.gradients(gorg.square(x[indices]).sum(), x)


def _recurrent(xs, w):
    def step(h, x):
        h = gorg.cond(x[0] > 0, lambda: gorg.tanh((w * h).sum(1) / 50 + x), lambda: h[::-1])
        return h, h.max()

    return gorg.scan(step, gorg.zeros(40, gorg.float32), xs)


def _scalar_loops(x, indices):
    def step(total, index):
        total = gorg.cond(index % 2 == 0, lambda: total + x[index + 1], lambda: total - 1)
        return gorg.while_loop(lambda t: t > 4, lambda t: t - 3, total, max_steps=5), total

    return gorg.scan(step, 0.0, indices)


def _factorisations(x):
    """Small whole numbers are too often singular, so this adds a shuffled diagonal."""
    diagonal = 400 * gorg.eye(x.shape[-1], dtype=x.dtype)
    a = x + diagonal[::-1]
    return [gorg.linalg.cholesky(x + diagonal), gorg.linalg.solve(a, x), gorg.linalg.slogdet(a)]


_LINES = ({"n": 2, "m": 1100}, {"n": 37, "m": 70}, {"n": 300, "m": 3}, {"n": 3, "m": 0})
_TURNS = ({"n": 10_000, "m": 50}, {"n": 1, "m": 4}, {"n": 3, "m": 0})
_LONG = ({"n": 17_000}, {"n": 5}, {"n": 0})
_TILES = ({"n": 131, "m": 19, "k": 67}, {"n": 2, "m": 260, "k": 3}, {"n": 3, "m": 0, "k": 2})

# fmt: off
GRAPHS = {
    "map": Graph(lambda x, y: gorg.concat([x.T * y, x.T[::-1]]), "f32[n, m]; f32[n]", "map"),
    "reduce along rows": Graph(lambda x: [x.sum(1), x.max(1)], "f32[n, m]", "reduce"),
    "reduce across rows": Graph(lambda x: [x.sum(0), x.max(0)], "f64[n, m]", "reduce"),
    "reduce, sizes known": Graph(
        lambda x, y: [x.sum(1), x.min(0), y.sum(1), (y > 0).any(0)], "f32[3, 700]; f32[n, 10]",
        "reduce"),
    "split reduction": Graph(lambda x: x.sum(), "f32[n]", "reduce reduce", _LONG),
    "split reduction across rows": Graph(
        lambda x: x.sum(0), "f32[n, 40]", "reduce reduce", ({"n": 450}, {"n": 1})),
    "split as the sizes turn out": Graph(
        lambda x: [x.sum(0), x.max(0), x.T.sum()], "f32[n, m]", "reduce " * 3,
        ({"n": 530, "m": 3}, {"n": 257, "m": 33}, {"n": 256, "m": 2}, {"n": 2, "m": 300})),
    "split along rows as the sizes turn out": Graph(
        lambda x: x.sum(1), "f32[n, m]", "reduce " * 3, ({"n": 2, "m": 8200}, {"n": 0, "m": 8200})),
    "row": Graph(lambda x: [gorg.nn.softmax(x), x.argmax(1)], "f32[n, m]", "row"),
    "row in local memory": Graph(_many_rows, "f32[n, 50]", "row", ({"n": 23}, {"n": 1})),
    "update in place": Graph(_in_place, "f32[1]", "reduce", ({}, {})),
    "contraction": Graph(lambda a, b: a @ b, "f32[n, m]; f32[m, k]", "contraction", _TILES),
    "split contraction": Graph(
        lambda a, b: a.T @ b, "f32[n, 9]; f32[n, 8]", "contraction reduce", ({"n": 2050},)),
    "split within an image": Graph(
        lambda x: (x[:, 1:, 1:] + 1).sum(), "f32[n, 66, 66]", "reduce reduce", ({"n": 2},)),
    "contraction, fused": Graph(
        lambda a, b, c: gorg.nn.relu((a.mT + 1) @ b.mT + c),
        "f64[2, 9, 21]; f64[2, 13, 9]; f64[13]", "contraction", ({},)),
    "scatter": Graph(_scatter, "f32[n, m]; i64[50]", "scatter"),
    "scatter of scalars": Graph(_scatter, "f32[n]; i64[m]", "scatter", ({"n": 37, "m": 70},)),
    "scatter that overwrites": Graph(
        lambda x, i, v: x.at[i].set(v), "f32[n, m]; i64[50]; f32[50, m]", "scatter"),
    "scatter with two keys": Graph(
        lambda x, i, v: [x.at[i, :, i[::-1] % 3].set(v), x.at[i, :, i % 3].add(v)],
        "f32[n, 5, 3]; i64[m]; f32[m, 5]", "scatter scatter"),
    "scatter without repeats": Graph(
        lambda x, i, v: [gorg.dynamic_update_slice(x, v, [i % 3, 1]), x.at[i].add(1)],
        "f32[n, 30]; i64[]; f32[20, 19]", "scatter scatter", ({"n": 37}, {"n": 22})),
    "cumulative along rows": Graph(
        lambda x: gorg.cumulative_sum(x, 1), "f32[n, m]", "cumulative", _LINES),
    "cumulative across rows": Graph(
        lambda x: gorg.cumulative_sum(x, 0), "f64[m, n]", "cumulative", _LINES),
    "cumulative, sizes known": Graph(
        lambda x, y: [gorg.cumulative_sum(a, axis) for a in (x, y > 0) for axis in (0, 1)],
        "f32[3, 300]; f32[70, 9]", "cumulative " * 4, ({},)),
    "split cumulative": Graph(
        lambda x: gorg.cumulative_sum(x), "f32[n]", "reduce cumulative cumulative", _LONG),
    "split cumulative across rows": Graph(
        lambda x, y: [gorg.cumulative_sum(x, 0), gorg.cumulative_sum(y, 0)],
        "f32[n, m]; f32[1100, 2]", "reduce cumulative cumulative " * 2, ({"n": 530, "m": 5},)),
    "sorting": Graph(
        lambda x: [gorg.argsort(x), gorg.top_k(x, 2), gorg.searchsorted(gorg.sort(x), x[:9])],
        "f32[n]", "reduce scatter", ({"n": 259}, {"n": 9})),
    "loop on the host": Graph(
        _recurrent, "f32[m, 40]; f32[40, 40]", "reduce", ({"m": 3}, {"m": 0})),
    "loop in a work-item": Graph(_scalar_loops, "f32[n]; i64[m]", "map check", _TURNS),
    "narrow loops": Graph(
        _factorisations, "f32[m, n, n]", "contraction",
        ({"n": 67, "m": 1}, {"n": 5, "m": 3}, {"n": 0, "m": 2})),
    "narrow loops, sizes known": Graph(
        lambda x: _factorisations(x + 1j * x.mT), "f32[2, 9, 9]", "scatter", ({},)),
    "check": Graph(
        lambda x, indices: x[indices + 1], "f32[n]; i64[m]", "check",
        ({"n": 1, "m": 300}, {"n": 10_000, "m": 5})),
    "training step": Graph(
        _training, "f32[n, 9]; i64[n]", "contraction row check", ({"n": 19}, {"n": 3})),
}
# fmt: on


def _outcome(executable, arrays):
    try:
        return [gorg.tree.leaves(executable(*arrays)), [x.value for x in executable.variables]]
    except gorg.BoundsError as error:
        return str(error)


def check(graph):
    """Compare the device with "numpy"."""
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(graph.types.split("; "))]
    compiled, reference = (
        gorg.compile(inputs, graph.function(*inputs), backend=name) for name in ("opencl", "numpy")
    )
    kinds = [kernel.name.partition("_")[0] for kernel in compiled.kernels]
    kinds += ["check"] * len(compiled._runner._module.checks)
    for kind in (wanted := graph.kernels.split()):
        assert kinds.count(kind) >= wanted.count(kind), kinds

    rng = np.random.default_rng(0)
    for sizes in graph.sizes:
        arrays = []
        for x in inputs:
            shape = [sizes.get(str(size), size) for size in x.shape]
            low, high = (-3, 4) if x.dtype.kind == "f" else (0, sizes["n"])
            arrays.append(rng.integers(low, high, shape).astype(x.dtype))
        actual, expected = _outcome(compiled, arrays), _outcome(reference, arrays)
        if isinstance(expected, str):
            assert actual == expected
            continue
        for pair in zip(gorg.tree.leaves(actual), gorg.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(*pair, 1e-4, 1e-5, err_msg=str(sizes), strict=True)


def _without_barriers():
    Builder.barrier = lambda self, **_: None


def _without_bounds():
    emit = module._SCHEDULES["map"]

    def unguarded(b, kernel, target):
        grid = emit(b, kernel, target)
        b.lines[:] = [line.replace("if (number0 <", "if (number0 <=") for line in b.lines]
        return grid

    module._SCHEDULES["map"] = unguarded


SABOTAGE = {"no barriers": _without_barriers, "one element too many": _without_bounds}
"""Ways to make the kernels bad. Each holds for the graphs that are named after it."""


def main(names):
    """Oclgrind reports on the standard error, so this does too. A graph that is fine is silent."""
    assert drivers.best_driver().platform == "Oclgrind"
    for name in names:
        os.write(2, f"{MARK}{name}\n".encode())
        try:
            if name in SABOTAGE:
                SABOTAGE[name]()
            elif name in GRAPHS:
                check(GRAPHS[name])
            else:
                random_graphs.check(int(name), "opencl")
        except Exception:
            traceback.print_exc()
            sys.stderr.flush()


if __name__ == "__main__":
    main(sys.argv[1:] or GRAPHS)
