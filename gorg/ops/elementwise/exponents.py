"""The two results of `frexp`, from the bits of a float."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, select
from gorg.ir.maths.floats import layout, magnitude, with_sign_of
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.reductions.cumulative import ldexp
from gorg.types.dtypes import I32, I64


@saved.op("Fraction")
@attrs.frozen
class Fraction(Primitive):
    title = "frexp"
    signature = "forall a: Float. a[..s] -> a[..s]"
    is_speculatable = True

    def do(self, x: np.ndarray) -> Any:
        return np.frexp(x)[0]

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [ldexp(grad, -Exponent()(inputs[0]).astype(I64))]

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        return builder.map(shape, lambda index: _split(x.at(index))[0])


@saved.op("Exponent")
@attrs.frozen
class Exponent(Primitive):
    title = "frexp"
    signature = "forall a: Float. a[..s] -> i32[..s]"
    is_speculatable = True

    def do(self, x: np.ndarray) -> Any:
        # C leaves that of NaN and the infinities open.
        return np.where(np.isfinite(x), np.frexp(x)[1], 0).astype(np.int32)

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        return builder.map(shape, lambda index: _split(x.at(index))[1])


def _split(x: Expr) -> tuple[Expr, Expr]:
    form = layout(x)
    size = magnitude(x)
    is_subnormal = size < 2.0 ** (1 - form.bias)
    bits = select(is_subnormal, size * 2.0**form.fraction_bits, size).bitcast(form.unsigned)
    fraction = ((bits & form.fraction_mask) | form.bits(0.5)).bitcast(x.dtype)
    exponent = (bits >> form.fraction_bits).cast(I32) - (form.bias - 1)
    exponent = select(is_subnormal, exponent - form.fraction_bits, exponent)
    is_ordinary = (size > 0) & (size < math.inf)
    return select(is_ordinary, with_sign_of(x, fraction), x), select(is_ordinary, exponent, 0)
