"""The logarithm of a sum of exponentials, as exact as ONNX's tests require.

Where one term is nearly all of the sum, its log-probability is tiny, and `gorg.logsumexp` rounds
that to 0. ONNX wants its digits, also from a graph that spells out Exp, ReduceSum and Log.
"""

from __future__ import annotations

from typing import Any

import gorg
from gorg import Node
from gorg.ops.elementwise import Elementwise
from gorg.ops.layout import Rearrange
from gorg.ops.reductions import Reduce


def _is_empty(x: Node) -> bool:
    return any(type(size) is int and not size for size in x.shape)


def _parts(x: Node, axes: tuple[int, ...] | None) -> tuple[Node, Node]:
    """The greatest value, and what the others add to it."""
    top = gorg.stop_gradient(x.max(axes, keepdims=True))
    top = gorg.where(gorg.isfinite(top), top, 0)
    ones = (x == top).astype(x.dtype)
    small = (gorg.exp(x - top) - ones).sum(axes, keepdims=True)
    return top, gorg.log1p(small + (ones.sum(axes, keepdims=True) - 1))


def log_softmax(x: Node, axis: int) -> Node:
    if _is_empty(x):
        return x
    top, rest = _parts(x, (axis,))
    return x - top - rest


def log(x: Node) -> Any:
    total = x.inputs[0] if isinstance(x.op, Rearrange) else x  # As `keepdims` leaves it.
    if not (isinstance(total.op, Reduce) and total.op.kind == "sum"):
        return gorg.log(x)
    terms = total.inputs[0]
    if terms.op != Elementwise("exp") or _is_empty(terms):
        return gorg.log(x)
    result = gorg.add(*_parts(terms.inputs[0], total.op.axes)).reshape(total.shape)
    return x.op(result) if isinstance(x.op, Rearrange) else result
