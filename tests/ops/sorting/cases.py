"""Cases for sorting and searching."""

from functools import partial

import numpy as np

import gorg
from gorg.graph.node import like
from gorg.ops.sorting.membership import IsIn
from gorg.ops.sorting.ordering import Unpick
from gorg.ops.sorting.selection import Argpartition, Partition
from gorg.types.dtypes import ANY
from tests.ops.case import Case, Operand, ascending, ranked, same, smooth, tied


def _three_greatest(x):
    ranks = np.argsort(np.argsort(x[:, ::-1], stable=True))[:, ::-1]
    return np.where(ranks >= x.shape[1] - 3, x, np.zeros_like(x))


def _frequencies(library, x):
    """How often each element is there, and how many are distinct."""
    counts = library.unique_counts(x).counts[library.unique_inverse(x).inverse_indices]
    return counts + 100 * library.unique_values(x).shape[0]


# fmt: off
CASES = [
    # The order between the ranks is open.
    Case("partition", "a[n, 7]", lambda x: Partition()(x, np.array([2, 5]))[..., 2::3],
         lambda x: np.sort(x, stable=True)[..., 2::3]),
    Case("argpartition", "a[n, 7]", lambda x: Argpartition()(x, np.array([2, 5]))[..., 2::3],
         lambda x: np.argsort(x, stable=True)[..., 2::3]),
    same("sort", "a[m, n]", stable=True),
    Case("argsort", [Operand("a[7, m]", tied)], partial(gorg.argsort, axis=-2, descending=True),
         lambda x: np.argsort(-x.astype(complex), -2, stable=True)),
    Case("top_k", "a[n, 5]", lambda x: gorg.top_k(x, 3).values,
         lambda x: np.sort(x[:, ::-1], stable=True)[:, :1:-1]),
    Case("Unpick", "a[n, 5]", lambda x: Unpick()(like(x), *gorg.top_k(x, 3)[::-1]),
         _three_greatest),
    ranked("unique", [Operand("a[n]", tied)], partial(_frequencies, gorg),
           partial(_frequencies, np)),
    same("searchsorted", [Operand("a[n]", ascending), "a[2, m]"], side="right"),
    Case("isin", [Operand("a[n]", tied), Operand("a[2, m]", tied)],
         lambda table, x: IsIn()(gorg.sort(table), x), lambda table, x: np.isin(x, table)),
    smooth("interp", ["a[n, 2]", Operand("a[m]", ascending), "a[m]"], gorg.interp, np.interp),
    smooth("interp-values", ["f64[n]", Operand("f64[m]", ascending), "a[m]", "a[]"], gorg.interp,
           lambda *xs: np.interp(*xs[:3], xs[3].item()), dtypes=ANY),
]
# fmt: on
