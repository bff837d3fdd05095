"""Eigenvalues or singular values that repeat, or do so up to rounding.

A vector's slope divides by the gaps between its value and the others, so at a tie it is NaN. That
leaves out the vectors that have no gradient, as it should. But a vector may have none only for the
time being, and the true term is then a limit of 0 / 0. `rewrites/weights.py` gives NaN where that
is because of a weight of 0, and `checked_weights` where terms cancel.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gorg.graph.node import Node
from gorg.graph.reverse import varying_nodes
from gorg.graph.walk import Older, applications_of
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import call, where
from gorg.ops.linalg.decomposing import is_negligible
from gorg.ops.linalg.rows import column_numbers, is_diagonal
from gorg.ops.reductions.reduce import peak


def _gaps(values: Node) -> tuple[Node, Node]:
    """From a row: the value of each column less that of each row, and where two are tied."""
    gaps = values - values.mT
    return gaps, is_negligible(gaps, peak(call("abs", values), -1)) & ~is_diagonal(gaps)


def is_tied(values: Node) -> Node:
    """For each value in a row."""
    return _gaps(values)[1].any(-2, keepdims=True)


def direction(values: Node, are_tied: Node) -> Node:
    """For `tie_direction`."""
    return where(are_tied, astype(column_numbers(values) + 1, values.dtype), 0)


def inverse_gaps(values: Node) -> Node:
    """0 on the diagonal, and NaN at a tie."""
    gaps, are_tied = _gaps(values)
    is_own = is_diagonal(gaps)
    return where(is_own, 0, where(are_tied, np.nan, 1 / where(is_own | are_tied, 1, gaps)))


def checked_weights(
    values: Node, are_tied: Node, to_values: Node, to_vectors: Sequence[Node | None]
) -> Node:
    """`to_values`, with NaN at a tie where the vectors' gradient is 0 only for the time being.

    So it is in `v * w - v` at the identity.
    """
    given = [x for x in to_vectors if x is not None]
    varying, _ = varying_nodes(applications_of(given, stop=Older.than([values])), [values])
    if varying.isdisjoint(given):
        return to_values
    is_lost = are_tied & (to_values != 0)
    for grad in given:
        is_lost = is_lost & (grad == 0).all(-2, keepdims=True)
    return where(is_lost, np.nan, to_values)
