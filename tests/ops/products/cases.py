"""Cases for `matmul`, `einsum` and `tensordot`."""

from functools import partial

import numpy as np

import gorg
from gorg.types.dtypes import NUM
from tests.ops.case import Case, summed

product = partial(summed, of="matmul", dtypes=NUM)


def einsum(name, subscripts, operands):
    return Case(
        name,
        operands,
        partial(gorg.einsum, subscripts),
        partial(np.einsum, subscripts),
        NUM,
        "order",
        is_rearranged=True,
    )


# fmt: off
CASES = [
    product("matmul", "a[n, m]; a[m, 5]"),
    product("matmul-inner", "a[m, n]; a[n, m]"),
    product("matmul-batched", "a[2, 1, 3, m]; a[3, m, n]"),
    product("matmul-shared", "a[2, n, m]; a[m, 3]"),
    product("matmul-vector-right", "a[m, n]; a[n]", needs_rank=True),
    product("matmul-vector-left", "a[m]; a[2, m, n]", needs_rank=True),
    product("matmul-vectors", "a[n]; a[n]", needs_rank=True),
    einsum("einsum", "...ik,...jk->...ji", "a[2, n, m]; a[5, m]"),
    einsum("einsum-batch-last", "ikb,kjb->ijb", "a[3, m, n]; a[m, 2, n]"),
    einsum("einsum-chain", "ij,jk,kl,l", "a[n, m]; a[m, 3]; a[3, n]; a[n]"),
    einsum("einsum-diagonal", "iij,k->ki", "a[n, n, 2]; a[m]"),
    Case("einsum-stretched", "a[n, m]; a[m]",
         lambda x, y: gorg.einsum("ij,ij->j", x, y[..., None, :]),
         lambda x, y: np.einsum("ij,ij->j", x, y[None]), NUM, "order", is_rearranged=True),
    summed("tensordot", "a[n, 2, m]; a[m, 3, 2]", ([1, 2], [2, 0]), dtypes=NUM, needs_rank=True,
           is_rearranged=True),
    summed("vecdot", "a[n, m]; a[2, n, 1]", axis=-2, dtypes=NUM, is_rearranged=True),
]
# fmt: on
