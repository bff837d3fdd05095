"""Eigenvalues or singular values that repeat, or do so up to rounding.

A vector's slope divides by the gaps between its value and the others, so at a tie it is NaN. That
leaves out the vectors that have no gradient, as it should. But a vector also has none where it is
weighted by a function of its value that happens to be 0, and the true term is then a limit of
0 / 0. `AtTies` gives NaN for that in second derivatives of the values, and `checked_weights` in
reverse mode if those values have a gradient. Elsewhere the 0 absorbs the NaN, as any factor does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Application, Node
from gorg.graph.reverse import varying_nodes
from gorg.graph.walk import Older, applications_of
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.table import call, where
from gorg.ops.linalg.decomposing import is_negligible, undefined
from gorg.ops.linalg.rows import is_diagonal
from gorg.ops.reductions.reduce import peak


def _gaps(values: Node) -> tuple[Node, Node]:
    """From a row: the value of each column less that of each row, and where two are tied."""
    gaps = values - values.mT
    return gaps, is_negligible(gaps, peak(call("abs", values), -1)) & ~is_diagonal(gaps)


def is_tied(values: Node) -> Node:
    """For each value in a row."""
    return _gaps(values)[1].any(-2, keepdims=True)


def inverse_gaps(values: Node) -> Node:
    """0 on the diagonal, and NaN at a tie."""
    gaps, are_tied = _gaps(values)
    is_own = is_diagonal(gaps)
    return where(is_own, 0, where(are_tied, np.nan, 1 / where(is_own | are_tied, 1, gaps)))


def checked_weights(
    values: Node, are_tied: Node, to_values: Node, to_vectors: Sequence[Node | None]
) -> Node:
    """`to_values`, with NaN at a tie where the vectors' gradient is 0 only for the time being.

    So it is in `v * log(w) @ v.T` at the identity.
    """
    given = [x for x in to_vectors if x is not None]
    varying, _ = varying_nodes(applications_of(given, stop=Older.than([values])), [values])
    if varying.isdisjoint(given):
        return to_values
    is_lost = are_tied & (to_values != 0)
    for grad in given:
        is_lost = is_lost & (grad == 0).all(-2, keepdims=True)
    return where(is_lost, np.nan, to_values)


@saved.op("AtTies")
@attrs.frozen
class AtTies(BuiltIn):
    """Its first operand, which is the gradient of the second. The third is that of the values.

    Where the fourth says that there is a tie, the derivative is NaN unless the third is constant.
    So is the Hessian of `sum((w - 1)**2)` at the identity, which would come out finite and wrong.
    """

    signature = (
        "forall a: Inexact. a[..s, m, n] -> a[..s, m, n] -> b[..s, 1, k] -> bool[..s, 1, 1]"
        " -> a[..s, m, n]"
    )

    def diff_wrt(self) -> Sequence[bool]:
        return True, True, True, False

    def do(self, pulled: np.ndarray, *_: np.ndarray) -> Any:
        return pulled

    def expand(self, pulled: Node, *_: Node) -> Node:
        return pulled

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        _, a, _, has_tie = application.inputs
        to_a = undefined(has_tie, grads, a) if wanted[1] and wanted[2] else None
        return grads[0], to_a, None, None


def at_ties(pulled: Node, a: Node, to_values: Node | None, are_tied: Node) -> Node:
    if to_values is None:
        return pulled
    result: Node = AtTies()(pulled, a, to_values, are_tied.any(-1, keepdims=True))
    return result
