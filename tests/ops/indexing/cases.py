"""Cases for slices, gathers and scatters."""

from functools import partial

import numpy as np

import gorg
from gorg.ops.indexing.slicing import Unslice
from gorg.types.dtypes import ANY, NUMBER
from tests.ops.case import Case, Operand, positions, ranked, rearranged, same, tied


def _scatter(x, indices, part):
    whole = np.zeros_like(x)
    for index, values in zip(indices, part, strict=True):
        whole[index] += values
    return whole


def _assigned(x, key, values):
    whole = x.copy()
    whole[key] = values
    return whole


def _spread(part):
    whole = np.zeros(2 * len(part) + 1, part.dtype)
    whole[1::2] = part
    return whole


# fmt: off
CASES = [
    Case("slice", "a[m, n]", lambda x: x[..., 1:], least=1),
    Case("slice-strided", "a[n, 3]", lambda x: x[..., ::2, :]),
    ranked("slice-backwards", "a[n]", lambda x: x[-2::-3]),
    ranked("index-ints", "a[n, m, 2]", lambda x: x[-1, :, None, 0], least=1),
    Case("unslice", "a[n]", lambda x: Unslice(-1, 2)(x, gorg.zeros((1, 2 * x.shape[-1] + 1))),
         _spread),
    Case("concat", "a[2, n]; a[2, 1]; a[2, m]", lambda *xs: gorg.concat(xs, -1),
         lambda *xs: np.concat(xs, -1)),
    ranked("concat-many", "a[n, 2]; a[1, 2]", lambda *xs: gorg.concat(5 * xs),
           lambda *xs: np.concat(5 * xs)),
    Case("stack", "a[n]; a[n]", lambda *xs: gorg.stack(xs, -1), lambda *xs: np.stack(xs, -1)),
    ranked("by_indices", ["a[m, 3]", Operand("i64[n]", positions("m"))], gorg.by_indices,
           lambda x, i: np.take(x, i, 0)),
    Case("by_indices-last", ["a[2, m]", Operand("u8[n, 2]", positions("m"))],
         partial(gorg.by_indices, axis=-1), lambda x, i: np.take(x, i, -1)),
    Case("by_indices-scalar", ["a[m, n]", Operand("i8[]", positions("m"))],
         partial(gorg.by_indices, axis=-2), lambda x, i: np.take(x, i, -2)),
    Case("by_indices_diff", ["a[m, 3]", Operand("i32[n]", positions("m")), "a[n, 3]"],
         gorg.ops.ByIndicesDiff(-2, 1), _scatter, NUMBER, "order"),
    ranked("index-two-arrays",
           ["a[m, 2, m]", Operand("i64[n]", positions("m")), Operand("i16[2, 1]", positions("m"))],
           lambda x, i, j: x[i, :, j]),
    ranked("index-mask", "a[n, 3]", lambda x: x[:, :3][:, [True, False, True]]),
    ranked("index-computed-mask", "a[n]; bool[n]", lambda x, mask: x.at[mask].set(x[mask][::-1]),
           lambda x, mask: _assigned(x, mask, x[mask][::-1])),
    ranked("index-mask-of-a-size-from-data", "a[n]; bool[n]",
           lambda x, mask: x.at[mask].set(x[mask][mask[mask & mask]][::-1]),
           lambda x, mask: _assigned(x, mask, x[mask][::-1])),
    ranked("at-set-mask", "a[n, 3]; bool[n]; a[2]", lambda x, mask, v: x.at[mask, 1:].set(v),
           lambda x, mask, v: _assigned(x, np.s_[mask, 1:], v)),
    ranked("nonzero", [Operand("a[n, 2]", tied)], lambda x: gorg.stack(gorg.nonzero(x)).sum(1),
           lambda x: np.stack(np.nonzero(x)).sum(1)),
    ranked("at-set", ["a[m, 3]", Operand("i64[n]", positions("m")), "a[n, 3]"],
           lambda x, i, v: x.at[i].set(v), lambda x, i, v: _assigned(x, i, v)),
    ranked("at-set-slice", "a[n, 4]; a[2]", lambda x, v: x.at[:, 1::2].set(v),
           lambda x, v: _assigned(x, np.s_[:, 1::2], v)),
    ranked("at-add", ["a[m, 3]", Operand("i32[n]", positions("m")), "a[n, 3]"],
           lambda x, i, v: x.at[i].add(v), lambda x, i, v: x + _scatter(x, i, v), NUMBER, "order"),
    ranked("dynamic_slice", ["a[n, 5]", Operand("u8[]", tied)],
           lambda x, k: gorg.dynamic_slice(x, [0, k], [x.shape[0], 3]),
           lambda x, k: x[:, k : k + 3]),
    ranked("dynamic_update_slice", ["a[5, n]", "a[3, n]", Operand("i64[]", tied)],
           lambda x, v, k: gorg.dynamic_update_slice(x, v, [k, 0]),
           lambda x, v, k: _assigned(x, np.s_[k : k + 3], v)),
    Case("unstack", "a[n, 3]", lambda x: gorg.concat(gorg.unstack(x[..., :3], -1)[::-1], -1),
         lambda x: np.concat(np.unstack(x, axis=-1)[::-1]), needs_rank=True),
    same("take", ["a[m, 2]", Operand("i32[n]", positions("m"))], needs_rank=True),
    same("take_along_axis", ["a[3, m]", Operand("i64[3, n]", positions("m"))], -1, needs_rank=True),
    same("take_along_axis-stretched", ["a[m, 1]", Operand("u8[2, n]", positions("m"))], 0,
         needs_rank=True),
    rearranged("embedding", [Operand("i32[n, 2]", positions("m", negative=False)), "a[m, 3]"],
               gorg.nn.embedding, lambda indices, x: x[indices], needs_rank=True, dtypes=ANY),
]
# fmt: on
