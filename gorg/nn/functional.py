"""Activations and losses."""

from __future__ import annotations

import numbers
from typing import Any

from gorg.errors import BadValueError
from gorg.graph.node import Node, as_node, refuse
from gorg.graph.reverse import require_type
from gorg.ops.base import from_end
from gorg.ops.casting import as_float, astype, is_float
from gorg.ops.elementwise import call, scale, where
from gorg.ops.softmax import IsLabel, LogSoftmax, Softmax
from gorg.types import dtypes


def relu(x: Any) -> Node:
    """`forall a: Num. a[..s] -> a[..s]`: `x` where it is positive. The gradient at 0 is 0.

    >>> gorg.evaluate(gorg.nn.relu([-1.0, 2.0]))
    array([0., 2.])
    """
    return call("relu", x)


def softmax(x: Any, axis: int = -1) -> Node:
    """`forall a: Float. a[..s, n] -> a[..s, n]`: `exp(x)`, scaled to sum to 1 along `axis`.

    >>> gorg.evaluate(gorg.nn.softmax([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    x = as_float(x)
    result: Node = Softmax(from_end(x, axis))(x)
    return result


def log_softmax(x: Any, axis: int = -1) -> Node:
    """`forall a: Float. a[..s, n] -> a[..s, n]`: `log(softmax(x))`, even where that underflows.

    >>> gorg.evaluate(gorg.nn.log_softmax([0.0, -1000.0]))
    array([    0., -1000.])
    """
    x = as_float(x)
    result: Node = LogSoftmax(from_end(x, axis))(x)
    return result


def cross_entropy(
    logits: Any, labels: Any, *, ignore_index: int = -100, reduction: str = "mean"
) -> Node:
    """`forall a: Float, b: Integral. a[..s, c] -> b[..s] -> a[]`. Classes are the last axis.

    Labels are class indices, or floats with the shape of `logits` that weigh each class. An index
    that is out of range raises `BoundsError`, unless it is `ignore_index`, whose rows are left
    out. `reduction` is "mean", "sum", or "none" for the loss of each row.

    >>> gorg.evaluate(gorg.nn.cross_entropy([[0.0, 0.0], [9.0, -np.inf]], [1, 0], reduction="sum"))
    np.float64(0.6931471805599453)
    """
    if reduction not in ("mean", "sum", "none"):
        refuse(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}", BadValueError)
    if not isinstance(ignore_index, numbers.Integral) or not -(2**63) <= int(ignore_index) < 2**63:
        refuse(f"ignore_index is an int that fits i64, not {ignore_index!r}", BadValueError)
    logits, labels, ignore_index = as_float(logits), as_node(labels), int(ignore_index)
    if is_float(labels.dtype):
        problem = f"float labels weigh each class, so they must be {logits.type} too, not {{}}"
        require_type(labels, logits.type, f"{problem}; class indices must be integers")
        losses = -scale(labels, log_softmax(logits)).sum(-1)
        count = None
    else:
        is_label = IsLabel(ignore_index)(logits, labels)
        losses = -where(is_label, log_softmax(logits), 0).sum(-1)
        count = astype(astype(labels, dtypes.I64) != ignore_index, logits.dtype).sum()
    if reduction == "mean":
        return losses.mean() if count is None else losses.sum() / count
    return losses.sum() if reduction == "sum" else losses
