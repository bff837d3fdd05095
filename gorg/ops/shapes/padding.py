"""Ops that read past the ends of an axis: `pad` and `roll`.

Each is a few *pieces* along each axis, and within a piece an index moves by 1, 0 or -1. So there
is no division, and a vector of results is a plain load from each piece.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, refuse, splat
from gorg.graph.reverse import require_type
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, are_distinct, as_count, dims, from_end, listed, shape_text
from gorg.ops.creation.arrays import asarray, positions_along
from gorg.ops.elementwise.table import where
from gorg.ops.indexing.slicing import Unslice, take_range
from gorg.ops.shapes.layout import flip, reshape
from gorg.ops.shapes.repeating import copied
from gorg.types import sizes
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")

Pieces = Sequence[tuple[Expr, Size]]
"""For each piece, whether the element is in it, and where it then comes from."""


def _chosen(options: Sequence[tuple[Expr, Expr]]) -> Expr:
    *others, (_, result) = options
    for holds, value in others:
        result = expr.select(holds, value, result)
    return result


def _piecewise(x: Tensor, index: Index, pieces: Mapping[int, Pieces]) -> Expr:
    """Along the axis that vectors lie on it chooses among loads, and elsewhere among indices."""
    place = list(index)
    innermost = max((axis for axis in range(-len(index), 0) if index[axis] != 0), default=None)
    for axis in pieces.keys() - {innermost}:
        options = [(holds, expr.index_value(source)) for holds, source in pieces[axis]]
        place[axis] = expr.as_index(_chosen(options))
    if innermost is None or innermost not in pieces:
        return x.at(place)
    loads = []
    for holds, source in pieces[innermost]:
        place[innermost] = source
        is_fixed = source in (0, x.shape[innermost] - 1)  # An edge is always there to be read.
        loads.append((holds, x.at(place, None if is_fixed else holds)))
    return _chosen(loads)


@saved.op("Roll", axes=saved.AXES)
@attrs.frozen
class Roll(Primitive):
    """Each axis has an operand that carries two sizes: how far to roll on, and how far back."""

    axes: tuple[int, ...]

    title = "roll"

    @property
    def signature(self) -> str:
        whole = f"a{shape_text('..s', dims(-min(self.axes)))}"
        shifts = (f"b[p{-axis}, q{-axis}]" for axis in self.axes)
        return " -> ".join([whole, *shifts, whole])

    def do(self, x: np.ndarray, *shifts: np.ndarray) -> Any:
        return np.roll(x, [shift.shape[0] - shift.shape[1] for shift in shifts], self.axes)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        back = (splat(last_sizes(shift, 2)[::-1]) for shift in inputs[1:])
        return [self(grad, *back), *[None] * len(self.axes)]

    def lower(self, builder: Builder, shape: Index, x: Tensor, *shifts: Tensor) -> Tensor:
        def pieces(position: Size, size: Size, shift: Size) -> Pieces:
            # An axis that has an element is long enough for a shift of 1, which needs no `%`.
            by_one: dict[Size, Size] = {1: 1, -1: size - 1}
            cut = by_one[shift] if shift in by_one else shift % size
            return [
                (expr.at_least(position, cut), position - cut),
                (expr.at_least(cut - 1, position), position - cut + size),
            ]

        def element(index: Index) -> Expr:
            found = {
                axis: pieces(index[axis], x.shape[axis], shift.shape[0] - shift.shape[1])
                for axis, shift in zip(self.axes, shifts, strict=True)
            }
            return _piecewise(x, index, found)

        return x if 0 in x.shape else builder.map(x.shape, element)

    def is_valid(self, operands: int) -> bool:
        return are_distinct(self.axes)


@saved.op("Pad", mode=saved.one_of(*_MODES), axes=saved.AXES)
@attrs.frozen
class Pad(Primitive):
    """Each axis has an operand that carries two sizes: the widths before and after.

    The constant is 0. In the modes that copy a range, a margin is at most one copy wide.
    """

    mode: str
    axes: tuple[int, ...]

    title = "pad"

    @property
    def signature(self) -> str:
        old = dims(-min(self.axes))
        new = list(old)
        widths = []
        bounds = []
        for axis in self.axes:
            size = old[axis]
            ends = f"p{-axis}", f"q{-axis}"
            new[axis] = " + ".join([size, *ends])
            widths.append(f"b{shape_text(ends)}")
            needed = {"constant": [], "edge": ["1"], "reflect": [f"{x} + 1" for x in ends]}
            bounds += [f"{size} >= {least}" for least in needed.get(self.mode, ends)]
        parts = [f"a{shape_text('..s', old)}", *widths, f"a{shape_text('..s', new)}"]
        return " -> ".join(parts) + (f" where {', '.join(bounds)}" if bounds else "")

    def do(self, x: np.ndarray, *margins: np.ndarray) -> Any:
        given = dict(zip(self.axes, margins, strict=True))
        widths = [given[axis].shape if axis in given else (0, 0) for axis in range(-x.ndim, 0)]
        mode: Any = self.mode
        return np.pad(x, widths, mode)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        for axis, widths in zip(self.axes, inputs[1:], strict=True):
            size = last_sizes(inputs[0], -axis)[0]
            grad = self._folded(grad, axis, size, *last_sizes(widths, 2))
        return [grad, *[None] * len(self.axes)]

    def _folded(self, grad: Node, axis: int, size: Size, before: Size, after: Size) -> Node:
        """The middle of `grad`, with each margin added to the range that it was copied from."""
        total = take_range(grad, axis, before, size)
        inset = 1 if self.mode == "reflect" else 0  # A reflection leaves out the edge itself.
        for is_first, start, width in (True, 0, before), (False, before + size, after):
            if self.mode == "constant" or width == 0:
                continue
            margin = take_range(grad, axis, start, width)
            if self.mode == "edge":
                margin = margin.sum(axis, keepdims=True)
                width = 1
            elif self.mode != "wrap":
                margin = flip(margin, axis)
            is_from_end = is_first if self.mode == "wrap" else not is_first
            source = size - width - inset if is_from_end else inset
            total = total + Unslice(axis, 1)(margin, splat((source, size)))
        return total

    def _pieces(self, position: Size, size: Size) -> Pieces:
        """`position` is counted from the first element that is not margin."""
        is_inside = expr.at_least(position, 0) & expr.at_least(size - 1, position)
        if self.mode == "constant":
            return [(is_inside, position)]
        low, high = {
            "edge": (0, size - 1),
            "reflect": (-position, 2 * size - 2 - position),
            "symmetric": (-1 - position, 2 * size - 1 - position),
            "wrap": (position + size, position - size),
        }[self.mode]
        is_low = expr.at_least(-1, position)
        is_high = expr.at_least(position, size)
        return [(is_low, low), (is_high, high), (is_inside, position)]

    def lower(self, builder: Builder, shape: Index, x: Tensor, *margins: Tensor) -> Tensor:
        def element(index: Index) -> Expr:
            found = {
                axis: self._pieces(index[axis] - width.shape[0], x.shape[axis])
                for axis, width in zip(self.axes, margins, strict=True)
            }
            if self.mode != "constant":
                return _piecewise(x, index, found)
            place = list(index)
            conditions = []
            for axis, ((holds, source),) in found.items():
                place[axis] = source
                conditions.append(holds)
            is_inside = functools.reduce(operator.and_, conditions)
            return expr.select(is_inside, x.at(place, is_inside), 0)

        return builder.map(shape, element)

    def is_valid(self, operands: int) -> bool:
        return are_distinct(self.axes)


def roll(x: Any, shift: Any, axis: int | Sequence[int] | None = None) -> Node:
    """`a[..s] -> a[..s]`: elements moved on by `shift`, and those that fall off put in front.

    It rolls the flat `x`, or one axis, or several, each by its own shift. A shift may be a size.

    >>> gorg.evaluate(gorg.roll([1, 2, 3, 4], 1))
    array([4, 1, 2, 3])
    """
    x = as_node(x)
    if axis is None:
        return roll(x, shift, 0) if x.ndim == 1 else reshape(roll(x.ravel(), shift, 0), x.shape)
    shifts = listed(shift)
    axes = [from_end(x, part) for part in listed(axis)]
    if not all(map(symbolic.is_size, shifts)):
        refuse(
            f"a shift is an int or a size, not {shift!r};"
            " for one that is computed, write x[(gorg.arange(n) - shift) % n]",
            given=shift,
        )
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        refuse(f"there are {len(shifts)} shifts for {len(axes)} axes")
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    totals: dict[int, Size] = {}
    for own, by in zip(axes, shifts, strict=True):
        totals[own] = totals.get(own, 0) + symbolic.as_size(by)
    totals = {own: total for own, total in sorted(totals.items()) if total != 0}
    moves = (splat((sizes.maximum(by, 0), sizes.maximum(-by, 0))) for by in totals.values())
    return Roll(tuple(totals))(x, *moves) if totals else x


def _pairs(given: Any, rank: int, name: str) -> list[list[Any]]:
    """NumPy's forms: one value for every end, a pair for every axis, or a pair for each."""
    rows = listed(given)
    if not any(isinstance(row, tuple | list) for row in rows):
        rows = [rows]
    if len(rows) not in (1, rank) or any(len(listed(row)) not in (1, 2) for row in rows):
        refuse(
            f"{name} is one value, a pair, or a pair for each of {rank} axes, not {given!r}",
            given=given,
        )
    rows = rows * rank if len(rows) == 1 else rows
    return [[ends[0], ends[-1]] for ends in map(listed, rows)]


def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Node:
    """`a[n] -> a[n + p + q]`, for any rank: `x` with margins, whose widths may be sizes.

    `pad_width` and `constant_values` are each one value, a pair (before, after), or a pair for each
    axis. The modes are NumPy's "constant", "edge", "reflect", "symmetric" and "wrap". In the last
    three, an axis whose size is symbolic must be as long as the range that a margin copies.

    >>> gorg.evaluate(gorg.pad([1, 2, 3], (2, 1), "reflect"))
    array([3, 2, 1, 2, 3, 2])
    """
    if mode not in _MODES:
        refuse(f"the mode is one of {', '.join(map(repr, _MODES))}, not {mode!r}", BadValueError)
    is_zero = type(constant_values) is int and constant_values == 0
    if mode != "constant" and not is_zero:
        refuse(f"constant_values has no use in mode {mode!r}", BadValueError)
    x = as_node(x)
    pairs = enumerate(_pairs(pad_width, x.ndim, "pad_width"), -x.ndim)
    widths = {axis: [as_count(end, "a width") for end in pair] for axis, pair in pairs}
    result = _extended(x, mode, widths)
    for axis, pair in enumerate(_pairs(constant_values, x.ndim, "constant_values"), -x.ndim):
        if not is_zero:
            result = _filled(result, axis, widths[axis], pair)
    return result


def _extended(x: Node, mode: str, widths: Mapping[int, list[Size]]) -> Node:
    """`x` with its margins. One `Pad` does all the axes on which they are at most one copy wide."""
    narrow: dict[int, Node] = {}
    for axis, (before, after) in widths.items():
        size = known_sizes(x)[axis]
        if before == after == 0:
            continue
        if size == 0 and mode != "constant":
            refuse(f"an empty axis of {x.type} has nothing to copy in mode {mode!r}", BadValueError)
        one_copy = size - 1 if mode == "reflect" else size
        fits = sizes.is_nonnegative(one_copy - sizes.maximum(before, after))
        if fits or mode in ("constant", "edge") or not isinstance(size, int):
            narrow[axis] = splat((before, after))
        else:
            x = _periodic(x, mode, axis, size, before, after)
    return Pad(mode, tuple(narrow))(x, *narrow.values()) if narrow else x


def _periodic(x: Node, mode: str, axis: int, size: int, before: Size, after: Size) -> Node:
    """Margins of any width, as a range of many copies of one period."""
    period = {"wrap": size, "symmetric": 2 * size, "reflect": max(2 * size - 2, 1)}[mode]
    start = -before % period
    length = before + size + after
    once = Pad(mode, (axis,))(x, splat((0, period - size)))
    many = copied(once, axis, sizes.ceil_divide(length, period) + 1, is_tiled=True)
    return take_range(many, axis, start, length)


def _filled(x: Node, axis: int, widths: Sequence[Size], values: Sequence[Any]) -> Node:
    """With its two margins on this axis set to these values."""
    position = positions_along(x, axis)
    first = symbolic.public(widths[0], as_node)
    stop = symbolic.public(known_sizes(x)[axis] - widths[1], as_node)
    margins = position < first, position >= stop
    for width, is_margin, value in zip(widths, margins, values, strict=True):
        scalar = asarray(value, x.dtype)
        require_type(scalar, TensorType(x.dtype, Shape()), "each constant is a scalar, not {}")
        x = x if width == 0 else where(is_margin, scalar, x)
    return x
