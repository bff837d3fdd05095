"""Cases for the ops that move, stretch, pad or repeat elements."""

import numpy as np

import gorg
from gorg.graph.node import like
from gorg.ops.shapes.broadcasting import SumTo
from gorg.ops.shapes.repeating import SumCopies
from gorg.ops.shapes.runs import Runs
from gorg.types.dtypes import NUMBER
from tests.ops.case import Case, ranked, same

# fmt: off
CASES = [
    Case("broadcast_to", "a[n, 1]; i64[m]",
         lambda x, y: gorg.broadcast_to(x, (2, x.shape[-2], y.shape[0])),
         lambda x, y: np.broadcast_to(x, (2, len(x), len(y)))),
    Case("sum_to", "a[2, n, m]; a[n, 1]", lambda x, y: SumTo()(x, like(y)),
         lambda x, y: x.sum((0, 2), x.dtype)[:, None], NUMBER, "order"),
    same("reshape-flat", "a[n, m]", -1, needs_rank=True),
    ranked("reshape-swapped", "a[n, m]", lambda x: x.reshape(x.shape[1], x.shape[0])),
    ranked("reshape-split", "a[n, 6]", lambda x: x.T.reshape(2, -1, 3)),
    same("permute_dims", "a[n, 2, m]", (2, 0, 1)),
    same("matrix_transpose", "a[2, m, n]"),
    same("expand_dims", "a[n, 2]", (-1, -3)),
    same("squeeze", "a[1, n, 1]", -1),
    same("flip", "a[m, n]", (-1, -2)),
    same("diag", "a[n]", 1, needs_rank=True),
    same("diag-of-matrix", "a[n, m]", -1, needs_rank=True),
    ranked("eye", "a[n, m]", lambda x: gorg.eye(*x.shape, k=1, dtype=x.dtype),
           lambda x: np.eye(*x.shape, k=1, dtype=x.dtype)),
    same("tril", "a[2, n, m]", 1),
    same("triu", "a[m, n]", -1),
    same("moveaxis", "a[n, 2, m]", (-1, -3), (-3, -2)),
    Case("broadcast_arrays", "a[n, 1]; a[m]",
         lambda *xs: gorg.stack(gorg.broadcast_arrays(*xs), -1),
         lambda *xs: np.stack(np.broadcast_arrays(*xs), -1)),
    same("repeat", "a[m, n]", 3, -1),
    Case("repeat-size", "a[n, 2]; i64[m]", lambda x, y: gorg.repeat(x, y.shape[0], -2),
         lambda x, y: np.repeat(x, len(y), -2)),
    same("repeat-counts", "a[3, n]", [2, 0, 3], 0, needs_rank=True),
    Case("Runs", "a[3, n]", lambda x: Runs(-2)(x, gorg.asarray([2, 0, 3]), gorg.zeros(5)),
         lambda x: np.repeat(x, [2, 0, 3], -2)),
    same("tile", "a[m, n]", (2, 3)),
    Case("tile-size", "a[m]; i64[n]", lambda x, y: gorg.tile(x, y.shape[0]),
         lambda x, y: np.tile(x, len(y))),
    same("roll", "a[m, n]", (1, -20), (-2, -1)),
    ranked("roll-flat", "a[n, m]", lambda x: gorg.roll(x, x.shape[1] - 2),
           lambda x: np.roll(x, x.shape[1] - 2)),
    same("pad", "a[n, m]", ((1, 2), (3, 0)), needs_rank=True),
    ranked("pad-values", "a[m, n]; a[]",
           lambda x, v: gorg.pad(x, (1, 2), constant_values=(v, 1)),
           lambda x, v: np.pad(x, (1, 2), constant_values=(v, np.ones_like(v)))),
    same("pad-edge", "a[m, n]", (2, 3), "edge", least=1, needs_rank=True),
    ranked("pad-reflect", "a[3, n]",
           lambda x: gorg.pad(x, ((2, 1), (x.shape[1] - 1, x.shape[1] // 2)), "reflect"),
           lambda x: np.pad(x, ((2, 1), (x.shape[1] - 1, x.shape[1] // 2)), "reflect"), least=1),
    same("pad-symmetric", "a[m, n]", 1, "symmetric", least=1, needs_rank=True),
    ranked("pad-wrap", "a[m, n]", lambda x: gorg.pad(x, ((1, 0), (1, x.shape[1])), "wrap"),
           lambda x: np.pad(x, ((1, 0), (1, x.shape[1])), "wrap"), least=1),
    Case("sum_copies", "a[n, 6]", lambda x: SumCopies(-1, True)(x, gorg.zeros((3, 2))),
         lambda x: x[:, :3] + x[:, 3:], NUMBER, "order", is_rearranged=True),
]
# fmt: on
