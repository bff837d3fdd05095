"""Reading and writing elements at positions that are data, along all axes at once.

`Position` is the only op here that can fail. Even then its result is in range, so the others take
their positions on trust, and a run of neighbours compiles to plain vector loads and stores.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BoundsError
from gorg.graph import symbolic
from gorg.graph.leaves import checked_shape
from gorg.graph.node import Constant, Node, as_node, blank, known_sizes, like, refuse
from gorg.graph.reverse import require_type
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor, widened
from gorg.ops.base import Primitive, dims, shape_text
from gorg.ops.broadcasting import BroadcastTo, stretch_like
from gorg.ops.by_indices import ByIndicesDiff
from gorg.ops.casting import is_float, promote
from gorg.ops.creation import iota
from gorg.ops.elementwise import Elementwise, call, where
from gorg.ops.layout import rearrange, reshape
from gorg.types import dtypes, sizes
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.syntax import parse_scheme
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar

# A sum may share its terms, and have exponentially many when it is written out.
_MAX_TERMS = 64


@attrs.frozen
class Position(Primitive):
    """An index, counted from the start, at which `k` elements fit an axis of size `n`."""

    is_window: bool

    def type(self) -> Scheme:
        fits = " where n >= k" if self.is_window else ""
        return parse_scheme(f"forall b: Integral. b[..s] -> c[n, k] -> i64[..s]{fits}")

    def diff_wrt(self) -> Sequence[bool]:
        return False, False

    @property
    def _problem(self) -> str:
        what = "a slice that starts at {index}" if self.is_window else "index {index}"
        return what + " is out of bounds for an axis of size {size}"

    def do(self, *inputs: np.ndarray) -> Any:
        indices, (size, width) = inputs[0], inputs[1].shape
        signed = np.minimum(indices, 2**63 - 1) if indices.dtype == np.uint64 else indices
        positions = np.where(indices < 0, size, 0) + signed.astype(np.int64)
        if (bad := indices[(positions < 0) | (positions > size - width)]).size:
            raise BoundsError(self._problem.format(index=bad.max(), size=size))
        return positions

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        indices, (size, width) = inputs[0], inputs[1].shape
        last = expr.index_value(size - width)

        def wrapped(index: Expr) -> Expr:
            return expr.select(index < 0, index + expr.index_value(size), index)

        def clamped(index: Index) -> Expr:
            return expr.apply(
                "max", expr.apply("min", wrapped(widened(indices.at(index))), last), 0
            )

        builder.check(
            indices, lambda i: (wrapped(i) >= 0) & (wrapped(i) <= last), self._problem, size
        )
        return builder.map(indices.shape, clamped)


def _place(whole: Tensor, positions: Sequence[Tensor], index: Index) -> tuple[Index, Expr]:
    """An axis that is empty has no position to clamp to."""
    guard: Expr = expr.TRUE
    for size in whole.shape:
        guard = guard & expr.at_least(size, 1)
    return tuple(expr.as_index(position.at(index)) for position in positions), guard


@attrs.frozen
class Gather(Primitive):
    """`x[positions]`, with an array of positions for each axis, all of one shape."""

    rank: int

    def type(self) -> Scheme:
        return parse_scheme(f"a{shape_text(dims(self.rank))}{' -> i64[..s]' * self.rank} -> a[..s]")

    def diff_wrt(self) -> Sequence[bool]:
        return [True, *[False] * self.rank]

    def do(self, *inputs: np.ndarray) -> Any:
        return inputs[0][inputs[1:]]

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [
            Put(self.rank, False, False)(like(inputs[0]), grad, *inputs[1:]),
            *[None] * self.rank,
        ]

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        x, *positions = inputs
        return builder.map(result.shape.sizes, lambda index: x.at(*_place(x, positions, index)))


@attrs.frozen
class Put(Primitive):
    """A copy of `x` after `x[positions] += values`, or `=`, where the last of repeats wins."""

    rank: int
    overwrites: bool
    is_unique: bool

    def type(self) -> Scheme:
        whole = f"a{shape_text(dims(self.rank))}"
        forall = "" if self.overwrites else "forall a: Num. "
        return parse_scheme(f"{forall}{whole} -> a[..s]{' -> i64[..s]' * self.rank} -> {whole}")

    def diff_wrt(self) -> Sequence[bool]:
        return [True, True, *[False] * self.rank]

    def do(self, *inputs: np.ndarray) -> Any:
        whole, values, key = np.array(inputs[0]), inputs[1].ravel(), [*map(np.ravel, inputs[2:])]
        if self.overwrites:
            whole[tuple(key)] = values
        else:
            np.add.at(whole, tuple(key), values)
        return whole

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, values, *positions = inputs
        gather = Gather(self.rank)
        to_values = gather(grad, *positions)
        if self.overwrites and not self.is_unique:
            numbers = reshape(iota(sizes.product(known_sizes(values))), values.shape)
            winners = self(blank(x.type.shape, dtypes.I64), numbers, *positions)
            to_values = where(gather(winners, *positions) == numbers, to_values, 0)
        to_x = self(grad, like(values), *positions) if self.overwrites else grad
        return [to_x, to_values, *[None] * self.rank]

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        x, values, *positions = inputs
        return builder.scatter(
            x,
            values,
            lambda index: _place(x, positions, index),
            overwrites=self.overwrites,
            is_unique=self.is_unique,
        )


def _padded(x: Node, after: int) -> Node:
    """With that many more axes of size 1."""
    return rearrange(x, 0, [None] * after)


def _together(positions: Sequence[Node], shape: Sequence[Size]) -> list[Node]:
    return [stretch_like(position, blank(tuple(shape))) for position in positions]


def grid(shape: Sequence[Size], starts: Sequence[Node] = ()) -> list[Node]:
    """For each axis, each element's position along it, counted from that axis's start."""
    lines = [_padded(iota(size), len(shape) - 1 - axis) for axis, size in enumerate(shape)]
    shifted = [line + start for line, start in zip(lines, starts, strict=False)]
    return _together(shifted or lines, shape)


def fancy_positions(shape: Sequence[Size], indices: Mapping[int, Node], place: int) -> list[Node]:
    """NumPy's indexing by an array on each of some axes. Those arrays broadcast together, and
    their shape comes after `place` of the other axes."""
    checked = {k: Position(False)(x, blank((shape[k], 1))) for k, x in indices.items()}
    shapes: list[Node] = [blank(position.type.shape) for position in checked.values()]
    first = functools.reduce(functools.partial(call, "logical_or"), shapes)
    rest = [axis for axis in range(len(shape)) if axis not in indices]
    axes: list[int | None] = [*rest[:place], *[None] * first.ndim, *rest[place:]]
    positions = [
        _padded(checked[axis], len(rest) - place)
        if axis in checked
        else _padded(iota(size), len(axes) - 1 - axes.index(axis))
        for axis, size in enumerate(shape)
    ]
    kept = [shape[axis] for axis in rest]
    return _together(positions, [*kept[:place], *known_sizes(first), *kept[place:]])


def positions_along(x: Node, indices: Node, axis: int) -> list[Node]:
    """Of the elements that `by_indices` picks. `axis` is counted from the end."""
    return fancy_positions(known_sizes(x), {x.ndim + axis: indices}, x.ndim + axis)


def accumulated(total: Node, gradient: Node) -> Node:
    """Their sum, in which the gradient of a gather is added straight to the elements it came from.

    As a loop's carry that costs those elements, where adding it whole would cost all on each turn.
    """
    terms, rest, start = [gradient], [], total
    for term in terms:
        op, operands = term.op, term.inputs
        is_sum = op == Elementwise("add") and all(x.type.shape == term.type.shape for x in operands)
        if is_sum and len(terms) < _MAX_TERMS:
            terms += operands
        elif isinstance(op, ByIndicesDiff) and term.type.shape.row is None:
            positions = positions_along(total, operands[1], op.axis)
            total = Put(total.ndim, False, not op.rank)(total, operands[2], *positions)
        elif isinstance(op, Put) and not op.overwrites and _is_zeros(operands[0]):
            total = op(total, *operands[1:])
        else:
            rest.append(term)
    return functools.reduce(operator.add, [gradient] if total is start else rest, total)


def _is_zeros(node: Node) -> bool:
    return (
        type(node) is Constant and isinstance(node._literal, np.ndarray) and not node._literal.any()
    )


def put(x: Node, values: Any, positions: Sequence[Node], overwrites: bool, is_unique: bool) -> Node:
    """`values` takes the dtype of `x` as an operand of `+` would, and broadcasts."""
    same, values = promote([x, values], dtypes.ANY)
    is_float_literal = isinstance(values.dtype, DTypeVar) and is_float(values.dtype)
    what = "floats" if is_float_literal else f"values of type {values.type}"
    problem = f"{what} would change the dtype of {x.type}; use astype"
    if same is not x:
        refuse(problem)
    require_type(values, TensorType(x.dtype, values.type.shape), problem)
    if not positions:
        return stretch_like(values if overwrites else x + values, x)
    if values.type.shape != positions[0].type.shape:
        values = BroadcastTo()(values, like(positions[0]))
    result: Node = Put(len(positions), overwrites, is_unique)(x, values, *positions)
    return result


def _window(x: Node, start_indices: Any, shape: Sequence[Size]) -> list[Node]:
    whole = known_sizes(x)
    if not isinstance(start_indices, list | tuple):
        given = as_node(start_indices)
        start_indices = list(given) if given.ndim else [given, *[0] * (len(whole) - 1)]
    if not len(start_indices) == len(shape) == len(whole):
        counts = f"{len(start_indices)} and {len(shape)}"
        refuse(f"{x.type} needs {len(whole)} of both starts and sizes, not {counts}")
    starts = []
    for start, size, width in zip(map(as_node, start_indices), whole, shape, strict=True):
        integer = TensorType(DTypeVar(dtypes.INTEGRAL), Shape())
        require_type(start, integer, "each start is one integer, not {}")
        starts.append(Position(True)(start, blank((size, width))))
    return grid(shape, starts)


def dynamic_slice(x: Any, start_indices: Any, slice_sizes: Any) -> Node:
    """`a[n] -> i64[] -> a[k] where n >= k`, for any rank: a block whose start is data.

    There is a start and a size for each axis; a lone start is that of the first axis. A negative
    start counts from the end. A block that does not fit raises `BoundsError`, where JAX moves it.

    >>> gorg.evaluate(gorg.dynamic_slice(np.arange(5), [gorg.constant(1)], [3]))
    array([1, 2, 3])
    """
    x = as_node(x)
    positions = _window(x, start_indices, checked_shape(symbolic.as_sizes(slice_sizes)).sizes)
    result: Node = Gather(x.ndim)(x, *positions) if positions else x
    return result


def dynamic_update_slice(x: Any, update: Any, start_indices: Any) -> Node:
    """`a[n] -> a[k] -> i64[] -> a[n]`: `x` with the block that `dynamic_slice` reads replaced.

    As the new value of a variable or a carry, it costs the block and not the whole.

    >>> gorg.evaluate(gorg.dynamic_update_slice(np.zeros(4), np.ones(2), [-3]))
    array([0., 1., 1., 0.])
    """
    x, update = as_node(x), as_node(update)
    return put(x, update, _window(x, start_indices, known_sizes(update)), True, True)
