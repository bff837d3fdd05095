"""The product of two arrays, summed over any of their axes. `@` and `einsum` are made of it."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, refuse
from gorg.graph.op import Wording
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, all_from_end, are_distinct, as_int, shape_text
from gorg.ops.elementwise.casting import astype, promote_arrays
from gorg.ops.elementwise.complexes import conj
from gorg.ops.products import absorbing
from gorg.ops.shapes.broadcasting import sum_to
from gorg.ops.shapes.layout import Rearrange, moveaxis
from gorg.types import dtypes
from gorg.types.terms import MAX_RANK

Labels = Sequence[Hashable]

_LABELS = saved.tuple_of(saved.between(0, 2 * MAX_RANK - 1))  # One for each axis of both operands.


@saved.op("Contract", left=_LABELS, right=_LABELS, result=_LABELS, absorbs=saved.FLAG)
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

    title = "contract"

    @property
    def signature(self) -> str:
        rows = zip("stu", (self.left, self.right, self.result), strict=True)
        shapes = (shape_text(f"..{row}", (f"d{k}" for k in labels)) for row, labels in rows)
        return f"forall a: Number. a{' -> a'.join(shapes)} where [..u] = broadcast([..s], [..t])"

    @property
    def _summed(self) -> list[int]:
        return [label for label in self.left if label not in self.result]

    def do(self, x: np.ndarray, y: np.ndarray) -> Any:
        return absorbing.sum_of_products(self._multiply, x, y, absorbs=self.absorbs)

    def _multiply(self, x: np.ndarray, y: np.ndarray) -> Any:
        """As a stack of matrix products, which `np.einsum` does not always hand to BLAS."""
        rows = [k for k in self.result if k not in self.right]
        columns = [k for k in self.result if k not in self.left]
        shared = [k for k in self.result if k not in (*rows, *columns)]
        x, heights, _ = _as_matrices(x, self.left, shared, rows, self._summed)
        y, _, widths = _as_matrices(y, self.right, shared, self._summed, columns)
        product = x @ y if self._summed else x * y
        unmerged = product.reshape((*product.shape[:-2], *heights, *widths))
        return _transposed(unmerged, [*shared, *rows, *columns], self.result)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, y = inputs
        to_x = _gradient(x, self.left, (grad, self.result), (y, self.right))
        to_y = _gradient(y, self.right, (x, self.left), (grad, self.result))
        return to_x, to_y

    def lower(self, builder: Builder, shape: Index, x: Tensor, y: Tensor) -> Tensor:
        extents = dict(zip(self.left[::-1], x.shape[::-1], strict=False))

        def element(index: Index, inner: Index) -> Expr:
            lead = len(index) - len(self.result)
            place = dict(zip((*self.result, *self._summed), index[lead:] + inner, strict=True))
            in_x = [*index[:lead], *(place[k] for k in self.left)]
            in_y = [*index[:lead], *(place[k] for k in self.right)]
            return absorbing.term(x.at(in_x), y.at(in_y), absorbs=self.absorbs)

        over = [extents[k] for k in self._summed]
        return builder.reduce("dot", shape, over, element)

    def is_valid(self, operands: int) -> bool:
        lists = self.left, self.right, self.result
        uses = Counter([*self.left, *self.right, *self.result])
        return all(map(are_distinct, lists)) and 1 not in uses.values()


@saved.op("MatMul", left_vector=saved.FLAG, right_vector=saved.FLAG, absorbs=saved.FLAG)
@attrs.frozen(init=False)
class MatMul(Contract):
    """The `Contract` "mk,kn->mn", where a vector has no m or n. It differs only in its name."""

    title = "matmul"
    _wording = Wording(
        causes={
            "size": "inner sizes differ",
            "broadcast": "batch sizes {left} and {right} do not broadcast",
        },
        is_layer=True,
    )

    def __init__(
        self, left_vector: bool = False, right_vector: bool = False, absorbs: bool = False
    ) -> None:
        m = () if left_vector else (0,)
        n = () if right_vector else (2,)
        super().__init__((*m, 1), (1, *n), (*m, *n), absorbs)

    @property
    def left_vector(self) -> bool:
        return len(self.left) == 1

    @property
    def right_vector(self) -> bool:
        return len(self.right) == 1


def _transposed(array: np.ndarray, labels: Sequence[int], order: Sequence[int]) -> np.ndarray:
    """With its last axes, which have these labels, in another order."""
    lead = array.ndim - len(labels)
    return array.transpose([*range(lead), *(lead + labels.index(k) for k in order)])


def _as_matrices(
    array: np.ndarray, labels: Sequence[int], stack: list[int], rows: list[int], columns: list[int]
) -> tuple[np.ndarray, tuple[int, ...], tuple[int, ...]]:
    """With `rows` and `columns` each merged into one axis, and the sizes that went into those."""
    array = _transposed(array, labels, [*stack, *rows, *columns])
    middle = array.ndim - len(columns)
    start = middle - len(rows)
    heights = array.shape[start:middle]
    widths = array.shape[middle:]
    merged = array.reshape(*array.shape[:start], math.prod(heights), math.prod(widths))
    return merged, heights, widths


def _gradient(
    operand: Node, labels: Labels, first: tuple[Node, Labels], second: tuple[Node, Labels]
) -> Node:
    """The product of the other two factors, in the shape of `operand`."""
    if len(labels) == 2 and operand.op == Rearrange(2, (1, 0)):
        # The gradient of `w.T` is computed as a transpose too, so that it has the layout of `w`.
        product = contract(*second, *first, labels[::-1], absorbs=True).mT
    else:
        product = contract(*first, *second, labels, absorbs=True)
    return sum_to(product, operand)


def contract(
    x1: Node, left: Labels, x2: Node, right: Labels, result: Labels, *, absorbs: bool = False
) -> Node:
    """Labels are numbered as they come, so that equal products are equal ops."""
    numbers = {label: k for k, label in enumerate(dict.fromkeys([*left, *right]))}
    first, second, kept = (tuple(numbers[x] for x in part) for part in (left, right, result))
    return Contract(first, second, kept, absorbs)(x1, x2)


def of_numbers(product: Callable[..., Node], *operands: Any) -> Node:
    """A product of the operands in their common dtype. That of bools says if any term is true."""
    nodes = promote_arrays(operands)
    if nodes[0].dtype is not dtypes.BOOL:
        return product(*nodes)
    return astype(product(*(astype(x, dtypes.I64) for x in nodes)), dtypes.BOOL)


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Node:
    """`forall a: Number. a[m, k] -> a[k, n] -> a[m, n]`, for any ranks: a sum over pairs of axes.

    `axes` lists them for each operand; or it is how many last ones of `x1` meet the first of `x2`.

    >>> x, w = gorg.input("x", "f32[n, 3, 4]"), gorg.input("w", "f32[4, 5, 3]")
    >>> gorg.tensordot(x, w, ([1, 2], [2, 0])).type
    f32[n, 5]
    """
    return of_numbers(functools.partial(_tensordot, axes), x1, x2)


def _tensordot(axes: Any, x1: Node, x2: Node) -> Node:
    if not isinstance(axes, tuple | list):
        if not 0 <= as_int(axes, "axes, if it is not a pair,") <= min(x1.ndim, x2.ndim):
            refuse(f"{x1.type} and {x2.type} cannot be contracted over {axes} axes")
        axes = range(-axes, 0), range(axes)
    if len(axes) != 2:
        refuse(f"axes is an int, or a pair with the axes of each operand, not {axes!r}", given=axes)
    first = all_from_end(x1, axes[0])
    second = all_from_end(x2, axes[1])
    if len(first) != len(second):
        refuse(f"the two lists of axes differ in length: {axes!r}")
    paired = dict(zip(second, first, strict=True))
    # The labels of `x1` are its axes, which are negative. Those of `x2` alone count from 0.
    left = range(-x1.ndim, 0)
    right = [paired.get(a, a + x2.ndim) for a in range(-x2.ndim, 0)]
    return contract(x1, left, x2, right, [k for k in (*left, *right) if k not in first])


def vecdot(x1: Any, x2: Any, axis: int = -1) -> Node:
    """`forall a: Number. a[..s, n] -> a[..t, n] -> a[..u]`: dot products along any one axis.

    The other axes broadcast, and `x1` is conjugated.

    >>> gorg.evaluate(gorg.vecdot([[1, 2], [3, 4]], [10, 1]))
    array([12, 34])
    """

    def product(left: Node, right: Node) -> Node:
        return contract(conj(moveaxis(left, axis, -1)), "k", moveaxis(right, axis, -1), "k", "")

    return of_numbers(product, x1, x2)
