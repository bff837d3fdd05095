"""Picking elements along one axis, as functions."""

from __future__ import annotations

from typing import Any

from gorg.graph.node import Node, as_node, blank, known_sizes, refuse
from gorg.ops.base import from_end
from gorg.ops.broadcasting import broadcast_arrays
from gorg.ops.by_indices import by_indices
from gorg.ops.casting import is_float
from gorg.ops.creation import positions_along
from gorg.ops.gathering import Gather, Position
from gorg.ops.layout import reshape
from gorg.types import dtypes


def as_indices(given: Any) -> Node:
    indices = as_node(given)
    if is_float(indices.dtype) or indices.dtype is dtypes.BOOL:
        refuse(f"indices are integers, not {indices.type}; convert them with astype")
    return indices


def take(x: Any, indices: Any, axis: int | None = None) -> Node:
    """`forall b: Integral. a[n] -> b[k] -> a[k]`: `by_indices`, along an axis or in the flat `x`.

    >>> gorg.evaluate(gorg.take([[1, 2], [3, 4]], [3, 0]))
    array([4, 1])
    """
    return by_indices(reshape(x, -1) if axis is None else x, as_indices(indices), axis or 0)


def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Node:
    """`forall b: Integral. a[m, n] -> b[m, k] -> a[m, k]`: each line of `x` at its own indices.

    It takes any axis and any rank, and the other axes broadcast. A negative index counts from the
    end. One that is out of bounds raises `BoundsError`.

    >>> gorg.evaluate(gorg.take_along_axis([[1, 2], [3, 4]], [[1], [0]]))
    array([[2],
           [3]])
    """
    x, indices = reshape(x, -1) if axis is None else as_node(x), as_indices(indices)
    if x.ndim != indices.ndim:
        refuse(f"the indices need as many axes as {x.type}, and are {indices.type}")
    axis = from_end(x, -1 if axis is None else axis)
    positions = [positions_along(x, other) for other in range(-x.ndim, 0)]
    positions[axis] = Position(False)(indices, blank((known_sizes(x)[axis], 1)))
    result: Node = Gather(x.ndim)(x, *broadcast_arrays(*positions))
    return result
