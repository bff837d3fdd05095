"""The product of two arrays, summed over any of their axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, refuse
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import absorbing
from gorg.ops.base import Primitive, all_from_end, as_int, shape_text
from gorg.ops.broadcasting import sum_to
from gorg.ops.casting import promote
from gorg.ops.layout import moveaxis
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import Shape, TensorType


@attrs.frozen
class Contract(Primitive):
    """An einsum of two operands. The labels are of their last axes, and the others broadcast.

    Each label is in at least two of the three lists, and once in each. That still holds when the
    lists are permuted, so each gradient is one more of these.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]
    absorbs: bool = False
    """Whether terms with a factor of 0 are left out, as they are in derivatives."""

    def __str__(self) -> str:
        return "contract"

    def type(self) -> Scheme:
        rows = zip("stu", (self.left, self.right, self.result), strict=True)
        shapes = (shape_text(f"..{row}", (f"d{k}" for k in labels)) for row, labels in rows)
        return parse_scheme(
            f"forall a: Num. a{' -> a'.join(shapes)} where [..u] = broadcast([..s], [..t])"
        )

    def do(self, *inputs: np.ndarray) -> Any:
        left, right, result = ([..., *x] for x in (self.left, self.right, self.result))

        def plain(x: np.ndarray, y: np.ndarray) -> Any:
            operands: list[Any] = [x, left, y, right, result]
            return np.einsum(*operands, optimize=True)

        return absorbing.sum_of_products(plain, *inputs, absorbs=self.absorbs)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        left, right = inputs
        return (
            sum_to(contract(grad, self.result, right, self.right, self.left, absorbs=True), left),
            sum_to(contract(left, self.left, grad, self.result, self.right, absorbs=True), right),
        )

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        left, right = inputs
        extents = dict(zip(self.left[::-1], left.shape[::-1], strict=False))
        summed = [label for label in self.left if label not in self.result]

        def element(index: Index, inner: Index) -> Expr:
            lead = len(index) - len(self.result)
            place = dict(zip((*self.result, *summed), index[lead:] + inner, strict=True))
            a, b = ([*index[:lead], *(place[k] for k in x)] for x in (self.left, self.right))
            return absorbing.term(left.at(a), right.at(b), absorbs=self.absorbs)

        return builder.reduce("dot", result.shape.sizes, [extents[k] for k in summed], element)


Labels = Sequence[Hashable]


def contract(
    x1: Node, left: Labels, x2: Node, right: Labels, result: Labels, *, absorbs: bool = False
) -> Node:
    """Labels are numbered as they come, so that equal products are equal ops."""
    numbers = {label: k for k, label in enumerate(dict.fromkeys([*left, *right]))}
    first, second, kept = (tuple(numbers[x] for x in part) for part in (left, right, result))
    product: Node = Contract(first, second, kept, absorbs)(x1, x2)
    return product


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Node:
    """`forall a: Num. a[m, k] -> a[k, n] -> a[m, n]`, for any ranks: a sum over pairs of axes.

    `axes` lists them for each operand; or it is how many last ones of `x1` meet the first of `x2`.

    >>> x, w = gorg.input("x", "f32[n, 3, 4]"), gorg.input("w", "f32[4, 5, 3]")
    >>> gorg.tensordot(x, w, ([1, 2], [2, 0])).type
    f32[n, 5]
    """
    x1, x2 = promote([x1, x2], dtypes.NUM)
    if not isinstance(axes, tuple | list):
        if not 0 <= as_int(axes, "axes, if it is not a pair,") <= min(x1.ndim, x2.ndim):
            refuse(f"{x1.type} and {x2.type} cannot be contracted over {axes} axes")
        axes = range(-axes, 0), range(axes)
    if len(axes) != 2:
        refuse(f"axes is an int, or a pair with the axes of each operand, not {axes!r}")
    first, second = all_from_end(x1, axes[0]), all_from_end(x2, axes[1])
    if len(first) != len(second):
        refuse(f"the two lists of axes differ in length: {axes!r}")
    paired = dict(zip(second, first, strict=True))
    left, right = range(-x1.ndim, 0), [paired.get(a, a + x2.ndim) for a in range(-x2.ndim, 0)]
    return contract(x1, left, x2, right, [k for k in (*left, *right) if k not in first])


def vecdot(x1: Any, x2: Any, axis: int = -1) -> Node:
    """`forall a: Num. a[..s, n] -> a[..t, n] -> a[..u]`: dot products along any one axis.

    The other axes broadcast.

    >>> gorg.evaluate(gorg.vecdot([[1, 2], [3, 4]], [10, 1]))
    array([12, 34])
    """
    x1, x2 = (moveaxis(x, axis, -1) for x in promote([x1, x2], dtypes.NUM))
    return contract(x1, "k", x2, "k", "")


def dot(x1: Any, x2: Any) -> Node:
    """NumPy's `dot`: over the last axis of `x1`, and the only or the second last of `x2`."""
    left, right = promote([x1, x2], dtypes.NUM)
    if Shape() in (left.type.shape, right.type.shape):
        return left * right
    return left @ right if right.ndim <= 2 else tensordot(left, right, (-1, -2))
