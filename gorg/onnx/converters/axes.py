"""What several families of converters share: indices and operands that lie along one axis."""

from __future__ import annotations

from typing import Any

import gorg
from gorg import Node
from gorg.onnx.scope import Scope


def on_axis(vector: Node, axis: int, rank: int) -> Node:
    """The vector, shaped to broadcast along that axis of a tensor."""
    return vector.reshape(*vector.shape, *[1] * (rank - axis % rank - 1))


def positions(shape: tuple[Any, ...], axis: int) -> Node:
    return on_axis(gorg.arange(shape[axis]), axis, len(shape))


def per_channel(name: str, vector: Node, x: Node, scope: Scope) -> Node:
    """An operand with an element for each channel of `x`. A vector has one channel."""
    scope.require_shape(name, vector, x.shape[1:2] or [1])
    return on_axis(vector, 1, x.ndim)


def checked_lengths(lengths: Node, batch: Any, steps: Any, scope: Scope) -> Node:
    """The same, unless one is negative or over `steps`. Then the call raises `BoundsError`."""
    scope.require_shape("sequence_lens", lengths, [batch])
    return gorg.arange(steps + 1)[gorg.where(lengths < 0, steps + 1, lengths.astype(gorg.int64))]
