"""Ops that rearrange elements and compute nothing. Compiled, they are only index arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph import guesses, symbolic
from gorg.graph.leaves import checked_shape
from gorg.graph.node import Application, Node, as_node, known_sizes, like, refuse, splat
from gorg.graph.op import Wording
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import (
    Primitive,
    all_from_end,
    along,
    are_distinct,
    dims,
    divide,
    flat_position,
    replaced,
    shape_text,
)
from gorg.ops.effects.printing import After
from gorg.ops.lanes import Batcher, Lanes
from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Size
from gorg.types.terms import MAX_RANK

_PLACE = saved.between(0, MAX_RANK - 1)


@saved.op("Rearrange", count=saved.COUNT, order=saved.tuple_of(saved.optional(_PLACE)))
@attrs.frozen
class Rearrange(Primitive):
    """Permutes the last `count` axes, adds axes of size 1, and drops others of size 1.

    `order` says which of those axes each one of the result's is, with None for a new one.
    """

    count: int
    order: tuple[int | None, ...]

    keeps_range = True
    is_speculatable = True

    @property
    def signature(self) -> str:
        names = [name if k in self.order else "1" for k, name in enumerate(dims(self.count))]
        result = ["1" if k is None else names[k] for k in self.order]
        return f"a{shape_text('..s', names)} -> a{shape_text('..s', result)}"

    def do(self, x: np.ndarray) -> Any:
        lead = x.ndim - self.count
        kept = [k for k in self.order if k is not None]
        dropped = [k for k in range(self.count) if k not in kept]
        moved = x.transpose([*range(lead), *(lead + k for k in kept + dropped)])
        shape = [1 if k is None else x.shape[lead + k] for k in self.order]
        return moved.reshape((*x.shape[:lead], *shape))

    def _inverse(self) -> tuple[int | None, ...]:
        return tuple(self.order.index(k) if k in self.order else None for k in range(self.count))

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [Rearrange(len(self.order), self._inverse())(grad)]

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        lead = len(x.shape) - self.count

        def element(index: Index) -> Expr:
            last = [0 if k is None else index[lead + k] for k in self._inverse()]
            return x.at([*index[:lead], *last])

        return builder.map(shape, element)

    def is_valid(self, operands: int) -> bool:
        kept = [k for k in self.order if k is not None]
        return self.count <= MAX_RANK and are_distinct(kept) and all(k < self.count for k in kept)


@saved.op("Reshape", rank=saved.RANK, new_rank=saved.RANK)
@attrs.frozen
class Reshape(Primitive):
    rank: int
    new_rank: int

    keeps_range = True
    is_speculatable = True
    _wording = Wording({"size": "element counts differ: {left} and {right}"}, compares_counts=True)

    @property
    def signature(self) -> str:
        old = dims(self.rank)
        new = dims(self.new_rank, "e")
        return (
            f"a{shape_text(old)} -> b{shape_text(new)} -> a{shape_text(new)}"
            f" where {'*'.join(old) or 1} = {'*'.join(new) or 1}"
        )

    def do(self, x: np.ndarray, template: np.ndarray) -> Any:
        return x.reshape(template.shape)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return Reshape(self.new_rank, self.rank)(grad, like(inputs[0])), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, template: Tensor) -> Tensor:
        def element(index: Index) -> Expr:
            offset = flat_position(index, shape)
            source: list[Size] = []
            for size in reversed(x.shape[1:]):
                offset, position = divide(offset, size)
                source.insert(0, position)
            return x.at([offset, *source])

        return builder.map(shape, element)

    def vmap(self, batch: Batcher, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        op = Reshape(self.rank + 1, self.new_rank + 1)
        return [Lanes(op(batch.whole(inputs[0]), batch.splat(application.outputs[0])))]


@saved.op("Flip", axis=saved.AXIS)
@attrs.frozen
class Flip(Primitive):
    axis: int

    keeps_range = True

    @property
    def signature(self) -> str:
        return along(self.axis, "a[..s, n] -> a[..s, n]")

    def do(self, x: np.ndarray) -> Any:
        return np.flip(x, self.axis)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [self(grad)]

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        axis = self.axis
        return builder.map(x.shape, lambda i: x.at(replaced(i, axis, x.shape[axis] - 1 - i[axis])))


def rearrange(x: Node, count: int, order: Sequence[int | None]) -> Node:
    if len(x.type.shape.sizes) - count + len(order) > MAX_RANK:
        refuse(f"a shape has at most {MAX_RANK} axes")
    return x if list(order) == [*range(count)] else Rearrange(count, tuple(order))(x)


def permute_dims(x: Any, axes: Sequence[int] | None = None) -> Node:
    """`a[m, n] -> a[n, m]`, for any rank: the axes in the given order, or reversed.

    >>> gorg.permute_dims(gorg.input("x", "f32[a, b, c]"), (2, 0, 1)).type
    f32[c, a, b]
    """
    x = as_node(x)
    if axes is None:
        return rearrange(x, x.ndim, range(x.ndim)[::-1])
    if not isinstance(axes, tuple | list | range | np.ndarray):
        refuse(
            f"the axes are a tuple with an int for each axis of {x.type}, not {axes!r}", given=axes
        )
    if x.type.shape.row is not None:
        x = Reshape(len(axes), len(axes))(x, like(x))  # The axes say what the rank is.
    if len(axes) != x.ndim:
        refuse(f"{tuple(axes)} is not an order of the axes of {x.type}")
    return rearrange(x, x.ndim, [axis + x.ndim for axis in all_from_end(x, axes)])


def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Node:
    """`a[..s, m, n] -> a[..s, n, m]`, for any axes: some go to new places, and the rest keep order.

    >>> gorg.moveaxis(gorg.input("x", "f32[n, h, w, 3]"), -1, 1).type
    f32[n, 3, h, w]
    """
    x = as_node(x)
    old = all_from_end(x, source)
    new = all_from_end(x, destination)
    if len(old) != len(new):
        refuse(f"the source {source} and the destination {destination} differ in length")
    depth = -min(old + new, default=0)
    moved = dict(zip(new, old, strict=True))
    rest = (axis for axis in range(-depth, 0) if axis not in old)
    order = [moved[axis] if axis in moved else next(rest) for axis in range(-depth, 0)]
    return rearrange(x, depth, [axis + depth for axis in order])


def matrix_transpose(x: Any) -> Node:
    """`a[..s, m, n] -> a[..s, n, m]`

    >>> gorg.matrix_transpose(gorg.input("x", "f32[batch, 2, 3]")).type
    f32[batch, 3, 2]
    """
    return rearrange(as_node(x), 2, (1, 0))


def expand_dims(x: Any, axis: int | Sequence[int] = 0) -> Node:
    """`a[..s] -> a[..s, 1]`, with an axis of size 1 at each given position of the result.

    >>> gorg.expand_dims(gorg.input("x", "f32[n]"), -1).type
    f32[n, 1]
    """
    x = as_node(x)
    new = all_from_end(x, axis, new=True)
    depth = -min(new, default=0)
    old = iter(range(depth))
    order = [None if position in new else next(old) for position in range(-depth, 0)]
    return rearrange(x, depth - len(new), order)


def squeeze(x: Any, axis: int | Sequence[int] | None = None) -> Node:
    """`a[..s, 1] -> a[..s]`, for the given axes; by default, all that have size 1 in the type.

    >>> gorg.squeeze(gorg.input("x", "f32[n, 1]"), 1).type
    f32[n]
    """
    x = as_node(x)
    if axis is None:
        axis = [position for position, size in enumerate(known_sizes(x)) if size == 1]
        for size in known_sizes(x):
            if is_local(size) and not sizes.is_nonzero(size - 1):
                refuse(f"a size of {x.type} may or may not be 1; give the axes to drop")
            if not isinstance(size, int):  # The axis stays, which is wrong if its size is 1.
                guesses.assume(Comparison(size, ">=", 2))
    dropped = all_from_end(x, axis)
    depth = -min(dropped, default=0)
    return rearrange(x, depth, [k for k in range(depth) if k - depth not in dropped])


def flip(x: Any, axis: int | Sequence[int] | None = None) -> Node:
    """`a[..s] -> a[..s]`: `x` reversed along the given axes, or along all.

    >>> gorg.evaluate(gorg.flip([1, 2, 3]))
    array([3, 2, 1])
    """
    result = as_node(x)
    for position in all_from_end(result, range(result.ndim) if axis is None else axis):
        result = Flip(position)(result)
    return result


def reshape(x: Any, shape: Any, *, copy: bool | None = None) -> Node:
    """`a[m, n] -> a[j, k] where j*k = m*n`, for any ranks, in row-major order. One size may be -1.

    Nodes never change, so `copy` makes no difference.

    >>> gorg.reshape(gorg.input("x", "f32[n, 28, 28]"), (-1, 784)).type
    f32[n, 784]
    """
    x = as_node(x)
    old = known_sizes(x)
    new = list(symbolic.as_sizes(shape))
    count = sizes.product(old)
    if new.count(-1) > 1:
        refuse(f"only one size can be -1, and {tuple(new)} has {new.count(-1)}")
    if -1 in new:
        rest = sizes.product(size for size in new if size != -1)
        if rest == 0 or (isinstance(count, int) and isinstance(rest, int) and count % rest):
            refuse(f"the {count} elements of {x.type} do not divide into shape {tuple(new)}")
        if is_local(rest):  # As in NumPy, no size follows from a division by 0.
            x = After()(x, splat((rest - 1,)))
        new[new.index(-1)] = sizes.floor_divide(count, rest)
    target = checked_shape(tuple(new))
    if sizes.is_nonzero(count - sizes.product(new)):
        refuse(f"the {count} elements of {x.type} do not fill shape {tuple(new)}")
    return Reshape(len(old), len(new))(x, splat(target))
