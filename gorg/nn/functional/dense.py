"""What the dense layers compute: `linear`, `embedding`, `dropout` and `attention`."""

from __future__ import annotations

import math
from typing import Any

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.graph.node import Node, adaptable, known_sizes, last_sizes, like, refuse
from gorg.graph.reverse import require_type
from gorg.nn.context import function_mode
from gorg.nn.functional.operands import (
    beside,
    require_alike,
    require_last_sizes,
    require_sizes,
    shaped,
)
from gorg.ops.by_indices import ByIndices
from gorg.ops.creation.arrays import iota
from gorg.ops.effects.modes import without_mode
from gorg.ops.elementwise.casting import astype, is_exact, is_float, promote, widened
from gorg.ops.elementwise.table import call, where
from gorg.ops.elementwise.widths import as_data, floating, in_float
from gorg.ops.indexing.positions import RowNumbers
from gorg.ops.products.matmul import matmul
from gorg.ops.reductions.softmax import MaskedSoftmax
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.ops.shapes.layout import expand_dims
from gorg.random import default_generator
from gorg.types import dtypes
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar, SizeVar


def _matrix(weight: Any, axes: str) -> Node:
    node = as_data(weight)
    require_sizes(node, (SizeVar().size, SizeVar().size), f"weight is {axes}, not {{}}")
    return node


def _factors(x: Node, weight: Node) -> list[Node]:
    """In one dtype. Integers take that of a float, and among themselves they promote."""
    if is_exact(x) and is_float(weight.dtype):
        return [astype(x, weight.dtype), weight]
    if is_exact(weight) and is_float(x.dtype):
        return [x, astype(weight, x.dtype)]
    if is_exact(x) or is_exact(weight):
        return promote([x, weight])
    require_alike("the input", x, "the weight", weight)
    return [x, weight]


def linear(x: Any, weight: Any, bias: Any = None) -> Node:
    """`forall a: Num. a[..s, i] -> a[o, i] -> a[o] -> a[..s, o]`: `x @ weight.T + bias`.

    Floats of different widths are an error, and integers are converted.

    >>> gorg.evaluate(gorg.nn.linear([1.0, 2.0], [[10.0, 1.0]], [0.5]))
    array([12.5])
    """
    x, weight = _factors(as_data(x), _matrix(weight, "[outputs, inputs]"))
    outputs, inputs = known_sizes(weight)
    require_last_sizes(x, (inputs,), f"the weight takes {inputs} features, not {{}}")
    y: Node = x @ weight.mT
    return y if bias is None else y + shaped("bias", bias, y, Shape((outputs,)))


def embedding(indices: Any, weight: Any, padding_idx: int | None = None) -> Node:
    """`forall b: Integral. b[..s] -> a[n, d] -> a[..s, d]`: the rows of `weight` at `indices`.

    An index outside 0 to `n - 1` raises `BoundsError`. The row at `padding_idx` gets no gradient.

    >>> gorg.evaluate(gorg.nn.embedding([1, 1], [[0.0, 0.0], [3.0, 4.0]]))
    array([[3., 4.],
           [3., 4.]])
    """
    weight = _matrix(weight, "[embeddings, features]")
    indices = adaptable(indices)
    count, _ = known_sizes(weight)
    integers = TensorType(DTypeVar(dtypes.INTEGRAL), indices.type.shape)
    require_type(indices, integers, "indices must be integers, not {}")
    pick = ByIndices(-2, len(known_sizes(indices)), is_checked=True)
    rows = pick(weight, RowNumbers()(like(weight), indices))
    if padding_idx is None:
        return rows
    is_padding = indices.astype(dtypes.I64) == padding_row(padding_idx, count)
    return where(expand_dims(is_padding, -1), call("stop_gradient", rows), rows)


def padding_row(index: Any, count: Size) -> int:
    """`padding_idx`, counted from the start."""
    if not isinstance(count, int):
        return settings.count("padding_idx", index, 0)
    if settings.count("padding_idx", index, -count) >= count:
        refuse(f"padding_idx is {index}, and there are only {count} embeddings", BadValueError)
    return int(index) % count


def dropout(x: Any, p: float = 0.5, training: bool | None = None) -> Node:
    """`forall a: Float. a[..s] -> a[..s]`: zeros with probability `p`, else `x / (1 - p)`.

    It draws afresh at each call, from the generator that `gorg.random.seed` seeds. By default it
    follows the mode of the module that is being called, and outside any module it drops.

    >>> sorted(set(gorg.evaluate(gorg.nn.dropout(np.ones(50), 0.75)).tolist()))
    [0.0, 4.0]
    """
    return _dropped(x, p, function_mode(training, alone=True))


def layer_dropout(x: Any, p: float) -> Node:
    """`dropout` for a layer, which has no mode if its `forward` is called directly."""
    return _dropped(x, p, function_mode(None, alone=None))


def _dropped(x: Any, p: float, training: bool | None) -> Node:
    node = floating(x)
    p = settings.number("p", p, 0, 1)
    if p == 0 or not training:
        return without_mode(node) if p and training is None else node
    gain = 1 / (1 - p) if p < 1 else 0
    kept = astype(widened(node) * gain, node.dtype)  # A 16-bit gain would bias every element.
    return where(default_generator.bernoulli(p, node.shape), 0, kept)


def attention_weights(q: Node, k: Node, masks: list[Node], causal: bool, scale: Any) -> Node:
    """How much each query attends to each key. See `attention`."""
    queries, width = last_sizes(q, 2)
    keys, _ = last_sizes(k, 2)
    problem = f"the queries have {width} features, so the keys cannot be {{}}"
    require_last_sizes(k, (width,), problem)
    # In 16 bits a score could overflow, and `exp` would magnify its rounding.
    scores = widened(q) @ widened(k).mT
    if scale is None and isinstance(width, int):
        scale = 1 / math.sqrt(width or 1)
    elif scale is None:
        scale = call("rsqrt", in_float(q.shape[-1], scores.dtype))
    scores = scores * in_float(scale, scores.dtype)
    # Sums first, so that whatever is added to a hidden key, it stays hidden.
    for mask in sorted(masks, key=lambda mask: not is_float(mask.dtype)):
        if is_float(mask.dtype):
            added = mask if mask.dtype is scores.dtype else widened(beside("the mask", mask, q))
            scores = scores + stretch_like(added, scores)
        else:
            scores = where(stretch_like(mask, scores), scores, -math.inf)
    if causal:
        latest = expand_dims(iota(queries), -1) + (k.shape[-2] - q.shape[-2])
        scores = where(expand_dims(iota(keys), 0) <= latest, scores, -math.inf)
    return astype(MaskedSoftmax(-1)(scores), q.dtype)


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    causal: bool = False,
    *,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> Node:
    """`a[..s, m, d] -> a[..s, n, d] -> a[..s, n, e] -> a[..s, m, e]`: a mean of `v` for each query.

    It is `softmax(q @ k.mT * scale) @ v`, where `scale` defaults to `1 / sqrt(d)`. `mask`
    broadcasts to `[..s, m, n]`: True means attend, and a float is added to the score. With
    `causal`, the last query sees every key, the one before it all but the last, and so on. A query
    that sees no key gives zeros. The scores of 16-bit floats are f32, as their mask may be.
    On the CPU, long sequences take memory in proportion to their length, and so do their gradients.

    >>> values = [[1.0], [3.0]]
    >>> gorg.evaluate(gorg.nn.attention(np.zeros((2, 4)), np.zeros((2, 4)), values, causal=True))
    array([[1.],
           [2.]])
    """
    q = floating(q)
    k = floating(k)
    v = floating(v)
    require_alike("k", k, "q", q)
    require_alike("v", v, "q", q)
    keys, _ = last_sizes(k, 2)
    _, width = last_sizes(v, 2)
    require_last_sizes(v, (keys, width), f"there are {keys} keys, so the values cannot be {{}}")
    weights = attention_weights(q, k, [] if mask is None else [adaptable(mask)], causal, scale)
    return matmul(dropout(weights, settings.number("dropout_p", dropout_p, 0, 1)), v)
