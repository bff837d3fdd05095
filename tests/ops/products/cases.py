"""Cases for `matmul`, `einsum` and `tensordot`."""

from functools import partial

import numpy as np

import gorg
from gorg.graph.node import like
from gorg.ops.products.matmul import OpenMatMul, dot
from gorg.types.dtypes import NUMBER
from tests.ops.case import Case, summed

product = partial(summed, of="matmul")


def einsum(name, subscripts, operands):
    return Case(
        name,
        operands,
        partial(gorg.einsum, subscripts),
        partial(np.einsum, subscripts),
        NUMBER,
        "order",
        is_rearranged=True,
    )


def open_product(name, operands):
    """The op that `@` is while a rank is unknown."""
    return Case(f"OpenMatMul-{name}", operands, OpenMatMul(), np.matmul, NUMBER, "order")


# fmt: off
CASES = [
    product("matmul", "a[n, m]; a[m, 5]"),
    product("matmul-inner", "a[m, n]; a[n, m]"),
    product("matmul-batched", "a[2, 1, 3, m]; a[3, m, n]"),
    product("matmul-shared", "a[2, n, m]; a[m, 3]"),
    product("matmul-vector-right", "a[m, n]; a[n]"),
    product("matmul-vector-left", "a[m]; a[2, m, n]"),
    product("matmul-vectors", "a[n]; a[n]"),
    open_product("batched", "a[2, n, m]; a[m, 3]"),
    open_product("vector-right", "a[m, n]; a[n]"),
    open_product("vector-left", "a[m]; a[2, m, n]"),
    open_product("vectors", "a[n]; a[n]"),
    Case("OpenMatMul-to-left", "a[m]; a[2, m, n]; a[2, n]",
         lambda x, y, z: OpenMatMul(0)(like(x), y, z),
         lambda x, y, z: np.einsum("bmn,bn->m", y, z), NUMBER, "order", is_rearranged=True),
    Case("OpenMatMul-to-right", "a[2, n, m]; a[m, 3]; a[2, n, 3]",
         lambda x, y, z: OpenMatMul(1)(x, like(y), z),
         lambda x, y, z: np.einsum("bnm,bnk->mk", x, z), NUMBER, "order", is_rearranged=True),
    Case("dot", "a[n, m]; a[2, m, 3]", dot, np.dot, rounding="order", needs_rank=True),
    einsum("einsum", "...ik,...jk->...ji", "a[2, n, m]; a[5, m]"),
    einsum("einsum-batch-last", "ikb,kjb->ijb", "a[3, m, n]; a[m, 2, n]"),
    einsum("einsum-chain", "ij,jk,kl,l", "a[n, m]; a[m, 3]; a[3, n]; a[n]"),
    einsum("einsum-diagonal", "iij,k->ki", "a[n, n, 2]; a[m]"),
    Case("einsum-stretched", "a[n, m]; a[m]",
         lambda x, y: gorg.einsum("ij,ij->j", x, y[..., None, :]),
         lambda x, y: np.einsum("ij,ij->j", x, y[None]), NUMBER, "order", is_rearranged=True),
    summed("tensordot", "a[n, 2, m]; a[m, 3, 2]", ([1, 2], [2, 0]), dtypes=NUMBER, needs_rank=True,
           is_rearranged=True),
    summed("vecdot", "a[n, m]; a[2, n, 1]", axis=-2, dtypes=NUMBER, is_rearranged=True),
]
# fmt: on
