"""Eigenvalues or singular values that repeat, or do so up to rounding.

A vector's slope divides by the gaps between its value and the others, so at a tie it is NaN. That
leaves out the vectors that have no gradient, as it should. `rewrites/weights.py` is for those that
have none only for the time being.
"""

from __future__ import annotations

import numpy as np

from gorg.graph.node import Node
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
