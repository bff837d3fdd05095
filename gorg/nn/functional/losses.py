"""Losses. `reduction` is "mean", "sum", or "none" for the loss of each element or row.

A target has the prediction's shape. It never stretches, since `[n, 1]` against `[n]` would compare
every pair. Arrays of floats promote each other, and integers and lists take their dtype. The loss
of 16-bit floats is worked out in f32, and rounded once.
"""

from __future__ import annotations

import numbers
from typing import Any

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.graph.node import Node, adaptable, last_sizes, refuse
from gorg.graph.reverse import require_type
from gorg.nn.functional.activations import log_softmax
from gorg.nn.functional.operands import shaped
from gorg.ops.elementwise.casting import astype, is_float, widened
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.elementwise.widths import common_floats, in_float
from gorg.ops.reductions.softmax import IsLabel
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.types import dtypes
from gorg.types.terms import Shape
from gorg.types.variables import Element


def _floats(*operands: Any) -> tuple[Element, list[Any]]:
    """The dtype of the loss, and the operands in the one that it is worked out in. None stays."""
    nodes = common_floats(x for x in operands if x is not None)
    wide = map(widened, nodes)
    return nodes[0].dtype, [None if x is None else next(wide) for x in operands]


def _reduced(losses: Node, reduction: str, dtype: Element, count: Node | None = None) -> Node:
    settings.one_of("reduction", reduction, "mean", "sum", "none")
    if reduction == "mean":
        losses = losses.mean() if count is None else losses.sum() / count
    return astype(losses.sum() if reduction == "sum" else losses, dtype)


def _error(x: Any, target: Any) -> tuple[Element, Node]:
    dtype, (x, target) = _floats(x, target)
    return dtype, x - shaped("the target", target, x, x.type.shape)


def _class_weights(weight: Any, logits: Node) -> Node | None:
    if weight is None:
        return None
    classes = Shape(last_sizes(logits, 1))
    return shaped("weight", weight, logits, classes, ", one for each class")


def _at_labels(
    scores: Node, labels: Node, weight: Node | None, ignore_index: Any, smoothing: float
) -> tuple[Node, Node]:
    """Minus each row's score at its label, and the total weight of the rows."""
    if not isinstance(ignore_index, numbers.Integral) or not -(2**63) <= int(ignore_index) < 2**63:
        refuse(f"ignore_index is an int that fits i64, not {ignore_index!r}", BadValueError)
    is_label = IsLabel(int(ignore_index))(scores, labels)
    counts = astype(labels, dtypes.I64) != int(ignore_index)
    if weight is None:
        total = astype(counts, scores.dtype).sum()
    else:
        scores = scale(weight, scores)
        total = where(is_label, weight, 0).sum(-1).sum()
    losses = -where(is_label, scores, 0).sum(-1)
    if smoothing:
        losses = losses * (1 - smoothing) - where(counts, scores.mean(-1), 0) * smoothing
    return losses, total


def cross_entropy(
    logits: Any,
    labels: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Node:
    """`forall a: Float, b: Integral. a[..s, c] -> b[..s] -> a[]`. Classes are the last axis.

    Labels are class indices, or floats with the shape of `logits` that weigh each class. An index
    that is out of range raises `BoundsError`, unless it is `ignore_index`, whose rows are left out.
    `weight` has a factor for each class; with indices, the mean is weighted by it. Float labels
    need not sum to 1, and a class whose label is 0 may have a logit of `-inf`.

    >>> gorg.evaluate(gorg.nn.cross_entropy([[0.0, 0.0], [9.0, -np.inf]], [1, 0], reduction="sum"))
    np.float64(0.6931471805599453)
    """
    smoothing = settings.number("label_smoothing", label_smoothing, 0, 1)
    labels = adaptable(labels)
    is_soft = is_float(labels.dtype)
    dtype, (logits, shares, weight) = _floats(logits, labels if is_soft else None, weight)
    factors = _class_weights(weight, logits)
    if not is_soft:
        losses, total = _at_labels(log_softmax(logits), labels, factors, ignore_index, smoothing)
        return _reduced(losses, reduction, dtype, total)
    problem = f"float labels weigh each class, so they must be {logits.type} too, not {{}}"
    require_type(shares, logits.type, f"{problem}; class indices must be integers")
    if smoothing:
        shares = shares * (1 - smoothing) + in_float(smoothing, logits.dtype) / logits.shape[-1]
    shares = shares if factors is None else shares * factors
    return _reduced(-scale(shares, log_softmax(logits)).sum(-1), reduction, dtype)


def nll_loss(
    x: Any, labels: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Node:
    """`forall a: Float, b: Integral. a[..s, c] -> b[..s] -> a[]`: `cross_entropy`, for an `x` that
    is already the logarithms of probabilities.

    >>> gorg.evaluate(gorg.nn.nll_loss([[-1.0, -2.0]], [1]))
    np.float64(2.0)
    """
    dtype, (x, weight) = _floats(x, weight)
    losses, total = _at_labels(x, adaptable(labels), _class_weights(weight, x), ignore_index, 0.0)
    return _reduced(losses, reduction, dtype, total)


def binary_cross_entropy_with_logits(
    logits: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Node:
    """`forall a: Float. a[..s] -> a[..s] -> a[]`, where `sigmoid(logits)` predicts `target`.

    `weight` scales each loss, and `pos_weight` its positive part. Both broadcast.

    >>> gorg.evaluate(gorg.nn.binary_cross_entropy_with_logits([-1000.0, 1000.0], [1, 1]))
    np.float64(500.0)
    """
    dtype, (x, y, weight, pos_weight) = _floats(logits, target, weight, pos_weight)
    y = shaped("the target", y, x, x.type.shape)
    positive = y if pos_weight is None else y * stretch_like(pos_weight, x)
    losses = scale(positive, call("softplus", -x)) + scale(1 - y, call("softplus", x))
    losses = losses if weight is None else scale(stretch_like(weight, x), losses)
    return _reduced(losses, reduction, dtype)


def mse_loss(x: Any, target: Any, *, reduction: str = "mean") -> Node:
    """`forall a: Float. a[..s] -> a[..s] -> a[]`: the squared error.

    >>> gorg.evaluate(gorg.nn.mse_loss([1.0, 5.0], [1, 2]))
    np.float64(4.5)
    """
    dtype, error = _error(x, target)
    return _reduced(call("square", error), reduction, dtype)


def l1_loss(x: Any, target: Any, *, reduction: str = "mean") -> Node:
    """`forall a: Float. a[..s] -> a[..s] -> a[]`: the absolute error.

    >>> gorg.evaluate(gorg.nn.l1_loss([1.0, 5.0], [1, 2]))
    np.float64(1.5)
    """
    dtype, error = _error(x, target)
    return _reduced(abs(error), reduction, dtype)


def huber_loss(x: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Node:
    """`forall a: Float. a[..s] -> a[..s] -> a[]`: half the squared error, linear beyond `delta`.

    >>> gorg.evaluate(gorg.nn.huber_loss([0.5, 3.0], [0, 0], reduction="none"))
    array([0.125, 2.5  ])
    """
    delta = settings.number("delta", delta)
    if delta == 0:
        refuse("delta must be above 0", BadValueError)
    dtype, error = _error(x, target)
    near = call("square", error) * 0.5
    far = (abs(error) - delta / 2) * delta
    return _reduced(where(abs(error) < delta, near, far), reduction, dtype)
