"""`@`, for operands whose ranks may not be known yet, and NumPy's `dot`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.evaluate import evaluate
from gorg.graph.node import Application, Node, array_constant, like, refuse
from gorg.graph.reverse import pull_back
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.products.contraction import MatMul, of_numbers, tensordot
from gorg.types.terms import Shape

_SHAPES = "[..s, k]", "[..t, n]", "[..u]"
_RESULT = 2


@saved.op("OpenMatMul", gives=saved.between(0, _RESULT))
@attrs.frozen
class OpenMatMul(BuiltIn):
    """`@` where an operand may be a vector or not, which is decided when it is expanded.

    `sum((x @ y) * z)` is linear in each of the three. The op gives its gradient by one of them,
    from the other two, so its own gradients are two more of the op. The third only gives a type.
    """

    gives: int = _RESULT

    title = "matmul"
    _wording = MatMul._wording

    @property
    def signature(self) -> str:
        shapes = _SHAPES[: self.arity] + _SHAPES[self.gives : self.gives + 1]
        condition = f"{_SHAPES[_RESULT]} = matmul({_SHAPES[0]}, {_SHAPES[1]})"
        return f"forall a: Number. a{' -> a'.join(shapes)} where {condition}"

    @property
    def arity(self) -> int:
        return 2 if self.gives == _RESULT else 3

    def diff_wrt(self) -> Sequence[bool]:
        return [position != self.gives for position in range(self.arity)]

    def do(self, *inputs: np.ndarray) -> Any:
        return evaluate(self.expand(*map(array_constant, inputs)))

    def expand(self, x: Node, y: Node, *z: Node) -> Node:
        product = _of_known_ranks(x, y)
        if self.gives == _RESULT:
            return product
        assert product._application is not None
        wanted = [position == self.gives for position in range(2)]
        gradient = pull_back(product._application, z, wanted)[self.gives]
        assert gradient is not None
        return gradient

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        three = [*inputs, grad][:3]
        three[self.gives] = grad

        def gradient(position: int) -> Node:
            operands = [like(x) if k == position else x for k, x in enumerate(three)]
            op = OpenMatMul(position)
            result: Node = op(*operands[: op.arity])
            return result

        return [gradient(k) if flows else None for k, flows in enumerate(self.diff_wrt())]

    def vmap(self, batch: Batcher, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        return batch.through(self.expand, application, inputs)


def _of_known_ranks(left: Node, right: Node) -> Node:
    is_vector = [x.type.shape.row is None and x.ndim == 1 for x in (left, right)]
    return MatMul(*is_vector)(left, right)


def _product(left: Node, right: Node) -> Node:
    shapes = left.type.shape, right.type.shape
    if Shape() in shapes:
        refuse(f"a scalar has no axis to contract, in {left.type} @ {right.type}; use *")
    if all(shape.row is None or len(shape.sizes) >= 2 for shape in shapes):
        return _of_known_ranks(left, right)
    result: Node = OpenMatMul()(left, right)
    return result


def matmul(x1: Any, x2: Any) -> Node:
    """`a[..s, m, k] -> a[..t, k, n] -> a[..u, m, n]`, where leading axes broadcast.

    As in NumPy, either operand may be a vector. One whose rank nothing decides is taken for a
    matrix, or a stack of them.

    >>> (gorg.input("x", "f32[batch, time, 64]") @ gorg.input("w", "f32[64, 10]")).type
    f32[batch, time, 10]
    """
    return of_numbers(_product, x1, x2)


def _dot(left: Node, right: Node) -> Node:
    if Shape() in (left.type.shape, right.type.shape):
        return left * right
    return left @ right if right.ndim <= 2 else tensordot(left, right, (-1, -2))


def dot(x1: Any, x2: Any) -> Node:
    """NumPy's `dot`: over the last axis of `x1`, and the only or the second last of `x2`."""
    return of_numbers(_dot, x1, x2)
