"""From a mask to the positions at which it is true, whose number is a size from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, array_constant, as_node, known_sizes, refuse, splat
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.sizing import Measured
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, literal_of
from gorg.ops.elementwise.casting import as_bool
from gorg.ops.reductions.reduce import count_nonzero
from gorg.ops.shapes.extents import size_from
from gorg.ops.shapes.layout import reshape
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size


@saved.op("Nonzero")
@attrs.frozen
class Nonzero(Primitive):
    """The first `k` positions at which the mask is true, and zeros if there are fewer."""

    title = "nonzero"
    signature = "bool[n] -> b[k] -> i64[k]"

    def do(self, mask: np.ndarray, template: np.ndarray) -> Any:
        positions = np.zeros(len(template), np.int64)
        found = np.flatnonzero(mask)[: len(template)]
        positions[: len(found)] = found
        return positions

    def lower(self, builder: Builder, shape: Index, mask: Tensor, template: Tensor) -> Tensor:
        (count,) = shape
        ones = builder.map(mask.shape, lambda index: mask.at(index).cast(dtypes.I64))
        running = builder.cumulate("sum", ones, 0)

        def destination(index: Index) -> tuple[Index, Expr]:
            place = running.at(index) - 1
            return (expr.as_index(place),), mask.at(index) & (place < expr.index_value(count))

        zeros = builder.map(shape, lambda _: expr.index_value(0))
        positions = builder.map(mask.shape, lambda index: expr.index_value(index[0]))
        # A size from data is the mask's own `true_count`.
        selection = mask if isinstance(sizes.as_atom(count), Measured) else None
        return builder.scatter(
            zeros, positions, destination, overwrites=True, is_unique=True, selection=selection
        )

    def upper_bound(self, inputs: Sequence[Node], bounds: Sequence[Size | None]) -> Size | None:
        return sizes.maximum(inputs[0].type.shape.sizes[0] - 1, 0)


def flattened(x: Node) -> Node:
    return x if x.ndim == 1 else reshape(x, -1)


def true_count(mask: Node) -> Size:
    """How many elements are true. One node has one size, so `x[mask] + y[mask]` needs no check."""
    literal = literal_of(mask)
    if literal is not None:
        return int(np.count_nonzero(literal))
    if 0 in known_sizes(mask):
        return 0
    return size_from(mask, count_nonzero)


def true_positions(mask: Node, count: Size | None = None) -> Node:
    """Where the flat mask is true. `count` is the `true_count` of a node with the same value."""
    literal = literal_of(mask)
    if literal is not None:
        return array_constant(np.flatnonzero(literal).astype(np.int64))
    return Nonzero()(flattened(mask), splat((true_count(mask) if count is None else count,)))


def true_coordinates(mask: Node, count: Size | None = None) -> list[Node]:
    """`true_positions`, as an array for each axis."""
    literal = literal_of(mask)
    if literal is not None:
        return [array_constant(line.astype(np.int64)) for line in literal.nonzero()]
    rest = true_positions(mask, count)
    found: list[Node] = []
    for size in known_sizes(mask)[:0:-1]:
        length = symbolic.public(size, as_node)
        found.insert(0, rest % length)
        rest = rest // length
    return [rest, *found]


def nonzero(x: Any) -> tuple[Node, ...]:
    """`a[m, n] -> (i64[?1], i64[?1])`, for any rank but 0: where the elements are not zero.

    There is an array for each axis, in row-major order. Their length is a size from data.

    >>> gorg.evaluate(gorg.nonzero([[0, 7], [5, 0]]))
    (array([0, 1]), array([1, 0]))
    """
    mask = as_bool(x)
    if not mask.ndim:
        refuse("a scalar has no axis to give positions on; write x[None]", BadValueError)
    return tuple(true_coordinates(mask))
