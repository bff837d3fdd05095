"""The matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, refuse
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import absorbing
from gorg.ops.base import Primitive
from gorg.ops.broadcasting import sum_to
from gorg.ops.casting import promote
from gorg.ops.layout import Rearrange, expand_dims, squeeze
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType


@attrs.frozen
class MatMul(Primitive):
    """The flags say which operands are vectors; the others have two axes or more."""

    left_vector: bool = False
    right_vector: bool = False
    absorbs: bool = False
    """Whether terms with a factor of 0 are left out, as they are in derivatives."""

    def __str__(self) -> str:
        return "matmul"

    def type(self) -> Scheme:
        text = {
            (False, False): "a[..s, m, k] -> a[..t, k, n] -> a[..u, m, n]"
            " where [..u] = broadcast([..s], [..t])",
            (False, True): "a[..s, m, k] -> a[k] -> a[..s, m]",
            (True, False): "a[k] -> a[..t, k, n] -> a[..t, n]",
            (True, True): "a[k] -> a[k] -> a[]",
        }
        return parse_scheme("forall a: Num. " + text[self.left_vector, self.right_vector])

    def do(self, *inputs: np.ndarray) -> Any:
        return absorbing.sum_of_products(np.matmul, *inputs, absorbs=self.absorbs)

    def as_matrices(self, left: Node, right: Node) -> tuple[Node, Node]:
        left = expand_dims(left, -2) if self.left_vector else left
        return left, expand_dims(right, -1) if self.right_vector else right

    def as_vectors(self, product: Node) -> Node:
        """The result, from the product of what `as_matrices` gave."""
        return squeeze(product, [-2] * self.left_vector + [-1] * self.right_vector)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        left, right = self.as_matrices(*inputs)
        grad = expand_dims(grad, -1) if self.right_vector else grad
        grad = expand_dims(grad, -2) if self.left_vector else grad
        times = MatMul(absorbs=True)
        # The gradient of `w.T` is computed as a transpose too, so that it has the layout of `w`.
        to_left = times(right, grad.mT).mT if _is_transpose(left) else times(grad, right.mT)
        to_right = times(grad.mT, left).mT if _is_transpose(right) else times(left.mT, grad)
        to_left, to_right = sum_to(to_left, left), sum_to(to_right, right)
        return (
            squeeze(to_left, -2) if self.left_vector else to_left,
            squeeze(to_right, -1) if self.right_vector else to_right,
        )

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        left, right = inputs

        def element(index: Index, inner: Index) -> Expr:
            rows = index if self.right_vector else index[:-1]
            batch = rows if self.left_vector else rows[:-1]
            x, y = left.at([*rows, *inner]), right.at([*batch, *inner, *index[len(rows) :]])
            return absorbing.term(x, y, absorbs=self.absorbs)

        return builder.reduce("dot", result.shape.sizes, left.shape[-1:], element)


def _is_transpose(x: Node) -> bool:
    return x.op == Rearrange(2, (1, 0))


def matmul(x1: Any, x2: Any) -> Node:
    """`a[..s, m, k] -> a[..t, k, n] -> a[..u, m, n]`, where leading axes broadcast.

    As in NumPy, either operand may be a vector. One whose rank is still to be inferred is not
    taken for one, but a signature's `a[..s, k]` can be multiplied by a matrix or a vector.

    >>> (gorg.input("x", "f32[batch, time, 64]") @ gorg.input("w", "f32[64, 10]")).type
    f32[batch, time, 10]
    """
    left, right = promote([x1, x2], dtypes.NUM)
    ranks = [None if x.type.shape.row else x.ndim for x in (left, right)]
    if 0 in ranks:
        refuse(f"a scalar has no axis to contract, in {left.type} @ {right.type}; use *")
    shape = left.type.shape
    if shape.row and shape.row.rigid and len(shape.sizes) == 1 and ranks[1] in (1, 2):
        # It may be a vector or a stack of them, and either way each is multiplied on its own.
        return squeeze(matmul(expand_dims(left, -2), right), -ranks[1])
    result: Node = MatMul(ranks[0] == 1, ranks[1] == 1)(left, right)
    return result
