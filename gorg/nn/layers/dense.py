"""`Linear`, `Embedding` and `MultiheadAttention`."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.graph.node import Node, Variable, adaptable, known_sizes, refuse
from gorg.nn import init
from gorg.nn.functional import dense
from gorg.nn.functional.operands import require_sizes, shaped
from gorg.nn.layers.base import Layer, Shapes
from gorg.nn.state.variables import Parameter
from gorg.ops.elementwise.casting import as_bool, is_float
from gorg.ops.elementwise.widths import as_data, floating
from gorg.ops.shapes.layout import expand_dims, permute_dims, reshape, squeeze
from gorg.types.sizes import Size
from gorg.types.terms import Shape


class Linear(Layer):
    """`a[..s, in_features] -> a[..s, out_features]`: `x @ weight.T + bias`.

    >>> layer = gorg.nn.Linear(None, 10)
    >>> layer(gorg.input("x", "f32[batch, 784]")).type, layer.weight
    (f32[batch, 10], <parameter 'weight': f32[10, 784]>)
    """

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self, in_features: int | None, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.out_features = settings.count("out_features", out_features)
        self._has_bias = bias
        self._set_up("in_features", in_features, dtype)

    def _shapes(self, size: int) -> Shapes:
        outputs = self.out_features
        return {"weight": (outputs, size), "bias": (outputs,) if self._has_bias else None}

    def forward(self, x: Any) -> Node:
        x = as_data(x)
        self._check_input(x, -1, "features")
        return dense.linear(x, self.weight, self.bias)


class Embedding(Layer):
    """`b[..s] -> a[..s, embedding_dim]`: a learned row for each index.

    The row at `padding_idx` starts as zeros, and gets no gradient.

    >>> gorg.nn.Embedding(1000, 16)(gorg.input("tokens", "i64[batch, time]")).type
    f32[batch, time, 16]
    """

    weight: Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
    ) -> None:
        count = settings.count("num_embeddings", num_embeddings)
        self.embedding_dim = settings.count("embedding_dim", embedding_dim)
        self.padding_idx = None if padding_idx is None else dense.padding_row(padding_idx, count)
        self._set_up("num_embeddings", count, dtype)

    def _shapes(self, size: int) -> Shapes:
        return {"weight": (size, self.embedding_dim)}

    def _initial(self, name: str, size: int, rng: np.random.Generator) -> Variable:
        rows = init.normal_(self._zeros(name, size), generator=rng)
        if self.padding_idx is not None:
            rows[self.padding_idx] = 0
        return Parameter(rows)

    def forward(self, indices: Any) -> Node:
        return dense.embedding(indices, self.weight, self.padding_idx)


class MultiheadAttention(Layer):
    """`attention` in several heads, between projections. It gives `(output, weights)`.

    Inputs are `[time, batch, features]`, or `[batch, time, features]` with `batch_first`, or
    `[time, features]`. As in PyTorch's layer, and unlike in `attention`, True in a mask *hides* a
    key. `key_padding_mask` is `[batch, keys]`, and `attn_mask` is `[queries, keys]` or
    `[batch * heads, queries, keys]`. `is_causal` needs no mask. Unused weights cost nothing.

    >>> x = gorg.input("x", "f32[batch, time, 32]")
    >>> [y.type for y in gorg.nn.MultiheadAttention(32, 4, batch_first=True)(x, x, x)]
    [f32[batch, time, 32], f32[batch, time, time]]
    """

    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = None,
    ) -> None:
        width = settings.count("embed_dim", embed_dim)
        self.num_heads = settings.count("num_heads", num_heads)
        if width % self.num_heads:
            refuse(f"embed_dim is {width}, which {num_heads} heads do not divide", BadValueError)
        self.head_dim = width // self.num_heads
        self.batch_first = batch_first
        self._has_bias = bias
        self.dropout = settings.number("dropout", dropout, 0, 1)
        self.kdim = width if kdim is None else settings.count("kdim", kdim)
        self.vdim = width if vdim is None else settings.count("vdim", vdim)
        self._set_up("embed_dim", width, dtype)
        self.out_proj = Linear(width, width, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _shapes(self, size: int) -> Shapes:
        is_packed = self.kdim == self.vdim == self.num_heads * self.head_dim
        pairs = zip("qkv", (size, self.kdim, self.vdim), strict=True)
        return {
            "in_proj_weight": (3 * size, size) if is_packed else None,
            **{f"{x}_proj_weight": None if is_packed else (size, width) for x, width in pairs},
            "in_proj_bias": (3 * size,) if self._has_bias else None,
        }

    def _initial(self, name: str, size: int, rng: np.random.Generator) -> Variable:
        value = self._zeros(name, size)
        return Parameter(value if value.ndim == 1 else init.xavier_uniform_(value, generator=rng))

    def _heads(self, x: Node, number: int) -> Node:
        """The query, key or value, projected, as `[batch, heads, time, head_dim]`."""
        width = self.num_heads * self.head_dim
        rows = slice(number * width, (number + 1) * width)
        packed = self.in_proj_weight
        weight = getattr(self, f"{'qkv'[number]}_proj_weight") if packed is None else packed[rows]
        self._require(x, -1, weight.shape[1], "features")
        y = dense.linear(x, weight, None if self.in_proj_bias is None else self.in_proj_bias[rows])
        y = reshape(y, (*y.shape[:-1], self.num_heads, self.head_dim))
        if x.ndim == 2:
            return expand_dims(permute_dims(y, (1, 0, 2)), 0)
        return permute_dims(y, (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))

    @staticmethod
    def _masks(q: Node, k: Node, has_batch: bool, padding: Any, attn_mask: Any) -> list[Node]:
        """Those that are given, in shapes that broadcast to `[batch, heads, queries, keys]`."""
        batch, heads, queries, _ = known_sizes(q)
        keys = known_sizes(k)[2]
        masks = []
        if padding is not None:
            shape = (batch, keys) if has_batch else (keys,)
            masks.append(expand_dims(_mask("key_padding_mask", padding, shape), (-3, -2)))
        if attn_mask is not None and len(adaptable(attn_mask).type.shape.sizes) < 3:
            masks.append(_mask("attn_mask", attn_mask, (queries, keys)))
        elif attn_mask is not None:
            mask = _mask("attn_mask", attn_mask, (batch * heads, queries, keys))
            masks.append(reshape(mask, (*q.shape[:3], k.shape[2])))
        return masks

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Node, Node | None]:
        inputs = [floating(x) for x in (query, key, value)]
        for x in inputs:
            self._check_dtype(x)
        ranks = {x.ndim for x in inputs}
        if ranks not in ({2}, {3}):
            types = ", ".join(str(x.type) for x in inputs)
            refuse(f"query, key and value must all have 3 axes, or all 2, not {types}")
        has_batch = ranks == {3}
        q, k, v = (self._heads(x, number) for number, x in enumerate(inputs))
        batch, heads, _, width = known_sizes(q)
        keys = known_sizes(k)[2]
        for x in (k, v):
            problem = "query, key and value must have one batch size, and the last two one length"
            require_sizes(x, (batch, heads, keys, width), problem)

        masks = self._masks(q, k, has_batch, key_padding_mask, attn_mask)
        weights = dense.attention_weights(q, k, masks, is_causal, None)
        weights = dense.layer_dropout(weights, self.dropout)

        y = weights @ v
        y = permute_dims(y, (0, 2, 1, 3) if self.batch_first or not has_batch else (2, 0, 1, 3))
        y = self.out_proj(reshape(y, inputs[0].shape))
        weights = weights if has_batch else squeeze(weights, 0)
        if not need_weights:
            return y, None
        return y, weights.mean(-3) if average_attn_weights else weights


def _mask(name: str, value: Any, shape: tuple[Size, ...]) -> Node:
    """One of the layer's masks, in the terms of `attention`."""
    node = adaptable(value)
    shaped(name, node, node, Shape(shape))
    return node if is_float(node.dtype) else ~as_bool(node)
