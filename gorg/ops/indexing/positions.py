"""Which element of a whole array goes with each element of a part, when indices are data.

An *index* comes from the user: it may be negative, or out of bounds. A *position* is known to be in
range. `Position` turns one into the other, and its result is in range even in a call that is about
to raise. So positions are taken on trust, and a run of them compiles to plain vector loads.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, as_node, known_sizes, splat
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor, as_position, is_within, widened
from gorg.ops import saved
from gorg.ops.base import Primitive, dims, literal_of, raise_if_any, shape_text
from gorg.ops.creation.arrays import iota, positions_along
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import call
from gorg.ops.indexing.progressions import LEAST_LENGTH, as_progression
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.ops.shapes.layout import rearrange
from gorg.types import sizes
from gorg.types.dtypes import I64, INTEGRAL
from gorg.types.sizes import Size

_OUT_OF_BOUNDS = "index {index} is out of bounds for an axis of size {size}"
_WINDOW_OUT_OF_BOUNDS = "a slice that starts at {index} is out of bounds for an axis of size {size}"
_NO_ROW = "index {index} is out of bounds for {size} embeddings"


@attrs.frozen
class Indexing(Primitive):
    """The addressing of every gather and scatter. Its operands start with the whole array."""

    axis: int
    """Of the array that is indexed, counted from the end."""
    rank: int | None
    """Of the indices, whose axes take the place of `axis`. With None, `axis` is the first axis,
    and every axis has an array of indices. Those have one shape, of any rank."""
    is_checked: bool = False
    """Whether the op that made the indices has raised for any that is negative or too large."""

    @property
    def _count(self) -> int:
        """Of the arrays of indices."""
        return -self.axis if self.rank is None else 1

    @property
    def _takes_positions(self) -> bool:
        """Checked indices along one axis are still guarded, since nothing has clamped them."""
        return self.rank is None and self.is_checked

    def _types(self) -> tuple[str, str, str]:
        """Of the whole array, the indices (of dtype `b`, or i64), and the part that they pick."""
        if self.rank is None:
            indices = " -> ".join(["i64[..s]"] * self._count)
            return f"a{shape_text(dims(self._count))}", indices, "a[..s]"
        picked = dims(self.rank, "k")
        after = dims(-self.axis - 1)
        whole = shape_text("..s", "n", after)
        return f"a{whole}", f"b{shape_text(picked)}", f"a{shape_text('..s', picked, after)}"

    def _key(self, whole: np.ndarray, indices: Sequence[np.ndarray]) -> tuple[Any, ...]:
        """The NumPy index that picks the part."""
        if self._takes_positions:
            return tuple(indices)
        for array, size in zip(indices, whole.shape[self.axis :], strict=False):
            bad = array[(array < -size) | (array >= size)]
            raise_if_any(bad, _OUT_OF_BOUNDS, size)
        before = [slice(None)] * (whole.ndim + self.axis)
        return (*before, *(array.astype(np.intp) for array in indices))

    def _check(self, builder: Builder, whole: Tensor, indices: Sequence[Tensor]) -> None:
        if self.is_checked:
            return
        for array, size in zip(indices, whole.shape[self.axis :], strict=False):
            if array.turn_position is None:
                is_valid = functools.partial(is_within, size=size)
                builder.check(array, is_valid, _OUT_OF_BOUNDS, size, takes_positions=True)
            else:
                builder.require_position(array.turn_position, size - 1, _OUT_OF_BOUNDS, size)

    def _address(self, whole: Tensor, indices: Sequence[Tensor], at: Index) -> tuple[Index, Expr]:
        """Where an element of the part is in the whole, and whether that is in bounds."""
        start = len(whole.shape) + self.axis
        stop = start + len(indices[0].shape)
        positions = []
        guard: Expr = expr.TRUE
        for array, size in zip(indices, whole.shape[start:], strict=False):
            index = array.at(at[start:stop])
            if array.turn_position is not None and not self.is_checked:
                position, fits = array.turn_position, expr.TRUE
            elif self._takes_positions:
                position = expr.as_index(index)
                fits = expr.at_least(size, 1)  # An empty axis had no position to clamp to.
            else:
                position, fits = as_position(index, size, wraps=not self.is_checked)
            positions.append(position)
            guard = guard & fits
        return (*at[:start], *positions, *at[stop:]), guard

    def _positions(self, whole: Node, indices: Sequence[Node]) -> Sequence[Node]:
        """For every axis of the whole, the position of each element of the part."""
        if self._takes_positions:
            return indices
        start = whole.ndim + self.axis
        return fancy_positions(known_sizes(whole), dict(enumerate(indices, start)), start)

    def _by_positions(self, whole: Node, *operands: Node) -> Node:
        """The same result, from the form of this op that takes positions."""
        positions = self._positions(whole, operands[: self._count])
        op = type(self)(-whole.ndim, None, is_checked=True)
        return op(whole, *positions, *operands[self._count :])

    def trusted_positions(self, inputs: Sequence[Node]) -> Mapping[int, Size]:
        return dict(enumerate(inputs[0].type.shape.sizes, 1)) if self._takes_positions else {}


@saved.op("Position", is_window=saved.FLAG)
@attrs.frozen
class Position(Primitive):
    """An index, counted from the start, at which `k` elements fit an axis of size `n`."""

    is_window: bool

    @property
    def signature(self) -> str:
        fits = " where n >= k" if self.is_window else ""
        return f"forall b: Integral. b[..s] -> c[n, k] -> i64[..s]{fits}"

    @property
    def _problem(self) -> str:
        return _WINDOW_OUT_OF_BOUNDS if self.is_window else _OUT_OF_BOUNDS

    def do(self, indices: np.ndarray, room: np.ndarray) -> Any:
        size, width = room.shape
        signed = np.minimum(indices, 2**63 - 1) if indices.dtype == np.uint64 else indices
        positions = np.where(indices < 0, size, 0) + signed.astype(np.int64)
        bad = indices[(positions < 0) | (positions > size - width)]
        raise_if_any(bad, self._problem, size)
        return positions

    def lower(self, builder: Builder, shape: Index, indices: Tensor, room: Tensor) -> Tensor:
        size, width = room.shape
        last = expr.index_value(size - width)

        def wrapped(index: Expr) -> Expr:
            return expr.select(index < 0, index + expr.index_value(size), index)

        def fits(index: Expr) -> Expr:
            return (wrapped(index) >= 0) & (wrapped(index) <= last)

        def clamped(at: Index) -> Expr:
            position = wrapped(widened(indices.at(at)))
            return expr.apply("max", expr.apply("min", position, last), 0)

        if indices.turn_position is not None:
            builder.require_position(indices.turn_position, size - width, self._problem, size)
            return indices
        builder.check(indices, fits, self._problem, size)
        return builder.map(indices.shape, clamped)

    def upper_bound(self, inputs: Sequence[Node], bounds: Sequence[Size | None]) -> Size | None:
        size, width = inputs[1].type.shape.sizes
        return size - width if self.is_window else sizes.maximum(size - width, 0)


@saved.op("RowNumbers")
@attrs.frozen
class RowNumbers(Primitive):
    """The indices as they are, if each is the number of an embedding. A negative one is not."""

    signature = "forall b: Integral. a[n, d] -> b[..s] -> b[..s]"

    def do(self, table: np.ndarray, indices: np.ndarray) -> Any:
        bad = indices[(indices < 0) | (indices >= len(table))]
        raise_if_any(bad, _NO_ROW, len(table))
        return indices

    def lower(self, builder: Builder, shape: Index, table: Tensor, indices: Tensor) -> Tensor:
        count = table.shape[0]
        builder.check(indices, lambda x: (x >= 0) & (x < expr.index_value(count)), _NO_ROW, count)
        return builder.map(indices.shape, indices.at)


def constant_positions(indices: Node, size: Size) -> Node | None:
    """Those of a long constant with no negative index. A call checks only its greatest."""
    array = literal_of(indices)
    if array is None or array.dtype not in INTEGRAL or array.size < LEAST_LENGTH or array.min() < 0:
        return None
    greatest = Position(is_window=False)(as_node(array.max()), splat((size, 1)))
    return call("minimum", astype(indices, I64), greatest)


def _as_positions(indices: Node, size: Size) -> Node:
    indices = as_progression(indices)
    known = constant_positions(indices, size)
    return Position(is_window=False)(indices, splat((size, 1))) if known is None else known


def _with_unit_axes(x: Node, count: int) -> Node:
    """With that many more axes at the end."""
    return rearrange(x, 0, [None] * count)


def _stretched(positions: Sequence[Node], shape: Sequence[Size]) -> list[Node]:
    return [stretch_like(position, splat(tuple(shape))) for position in positions]


def grid(shape: Sequence[Size], starts: Sequence[Node] = ()) -> list[Node]:
    """For each axis, each element's position along it, counted from that axis's start."""
    lines = [_with_unit_axes(iota(size), len(shape) - 1 - axis) for axis, size in enumerate(shape)]
    if starts:
        lines = [line + start for line, start in zip(lines, starts, strict=True)]
    return _stretched(lines, shape)


def fancy_positions(shape: Sequence[Size], indices: Mapping[int, Node], place: int) -> list[Node]:
    """NumPy's indexing by an array on each of some axes. Those arrays broadcast together, and
    their shape comes after `place` of the other axes."""
    checked = {axis: _as_positions(x, shape[axis]) for axis, x in indices.items()}
    shapes: list[Node] = [splat(position.type.shape) for position in checked.values()]
    joint = functools.reduce(functools.partial(call, "logical_or"), shapes)
    rest = [axis for axis in range(len(shape)) if axis not in indices]
    result_axes: list[int | None] = [*rest[:place], *[None] * joint.ndim, *rest[place:]]
    positions = [
        _with_unit_axes(checked[axis], len(rest) - place)
        if axis in checked
        else _with_unit_axes(iota(size), len(result_axes) - 1 - result_axes.index(axis))
        for axis, size in enumerate(shape)
    ]
    kept = [shape[axis] for axis in rest]
    return _stretched(positions, [*kept[:place], *known_sizes(joint), *kept[place:]])


def lane_numbers(part: Node) -> Node:
    """For `vmap`: each element's position along the first axis, which is the lanes'."""
    return stretch_like(positions_along(part, -part.ndim), part)
