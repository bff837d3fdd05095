"""Reading and writing elements at positions, along one axis or all, and blocks that start at data.

The functions that make the positions have checked them: see positions.py.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph import symbolic
from gorg.graph.leaves import checked_shape
from gorg.graph.node import (
    Application,
    Constant,
    Node,
    as_node,
    concrete_dtype,
    known_sizes,
    like,
    refuse,
    splat,
)
from gorg.graph.reverse import require_type
from gorg.ir.builder import Builder
from gorg.ir.halves import HALF
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, from_end, require_integers
from gorg.ops.by_indices import ByIndices, ByIndicesDiff, as_positions, by_indices
from gorg.ops.creation.arrays import iota, positions_along
from gorg.ops.elementwise.casting import Cast, assigned, astype, is_float
from gorg.ops.elementwise.table import Elementwise, where
from gorg.ops.indexing.positions import Position, grid, lane_numbers
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.shapes.broadcasting import BroadcastTo, broadcast_arrays, stretch_like
from gorg.ops.shapes.layout import reshape
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size
from gorg.types.terms import MAX_RANK, Shape, TensorType
from gorg.types.variables import DTypeVar

# A sum may share its terms, and have exponentially many when it is written out.
_MAX_TERMS = 64


@saved.op("Gather", rank=saved.between(1, MAX_RANK))
def _at_positions(rank: int) -> ByIndices:
    return ByIndices(-rank, None, is_checked=True)


def gather(x: Node, *positions: Node) -> Node:
    """`x[positions]`, with an array of positions for each axis, all of one shape."""
    return _at_positions(len(positions))(x, *positions) if positions else x


def gather_along(x: Node, positions: Node, axis: int) -> Node:
    """`take_along_axis`, for positions."""
    every = [positions_along(x, other) for other in range(-x.ndim, 0)]
    every[axis] = positions
    return gather(x, *broadcast_arrays(*every))


@saved.op("Put", rank=saved.between(1, MAX_RANK), overwrites=saved.FLAG, is_unique=saved.FLAG)
@attrs.frozen
class Put(Primitive):
    """A copy of `x` after `x[positions] += values`, or `=`, where the last of repeats wins.

    It writes what `gather` reads. Unlike `ByIndicesDiff` it keeps the rest of `x`, so as the new
    value of a variable or a carry it is done in place.
    """

    rank: int
    overwrites: bool
    is_unique: bool

    @property
    def signature(self) -> str:
        whole, positions, part = _at_positions(self.rank)._types()
        forall = "" if self.overwrites else "forall a: Number. "
        return f"{forall}{whole} -> {part} -> {positions} -> {whole}"

    def do(self, x: np.ndarray, values: np.ndarray, *positions: np.ndarray) -> Any:
        whole = np.array(x)
        key = tuple(map(np.ravel, positions))
        if self.overwrites:
            whole[key] = values.ravel()
        else:
            np.add.at(whole, key, values.ravel())
        return whole

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        x, values, *positions = inputs
        to_values = gather(grad, *positions)
        if self.overwrites and not self.is_unique:
            # Writing the values' numbers in their place shows which of them are overwritten.
            numbers = reshape(iota(sizes.product(known_sizes(values))), values.shape)
            winners = self(splat(x.type.shape, dtypes.I64), numbers, *positions)
            to_values = where(gather(winners, *positions) == numbers, to_values, 0)
        to_x = self(grad, like(values), *positions) if self.overwrites else grad
        return [to_x, to_values, *[None] * self.rank]

    def lower(
        self, builder: Builder, shape: Index, x: Tensor, values: Tensor, *positions: Tensor
    ) -> Tensor:
        address = functools.partial(_at_positions(self.rank)._address, x, positions)
        return builder.scatter(
            x, values, address, overwrites=self.overwrites, is_unique=self.is_unique
        )

    def vmap(self, batch: Batcher, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        x, values, *positions = map(batch.whole, inputs)
        op = attrs.evolve(self, rank=self.rank + 1)
        return [Lanes(op(x, values, lane_numbers(values), *positions))]

    def trusted_positions(self, inputs: Sequence[Node]) -> Mapping[int, Size]:
        return dict(enumerate(inputs[0].type.shape.sizes, 2))


def accumulated(total: Node, gradient: Node) -> Node:
    """Their sum, in which the gradient of a gather is added straight to the elements it came from.

    As a loop's carry that costs those elements, where adding it whole would cost all on each turn.
    The total of 16-bit floats is an f32.
    """
    start = total
    terms = [gradient]
    rest = []
    for term in terms:  # The list grows as sums are taken apart.
        op = term.op
        operands = term.inputs
        is_sum = op == Elementwise("add") and all(x.type.shape == term.type.shape for x in operands)
        if (is_sum or _is_cast_of_halves(term)) and len(terms) < _MAX_TERMS:
            terms += operands if is_sum else operands[:1]
        elif isinstance(op, ByIndicesDiff) and term.type.shape.row is None:
            _, *indices, part = operands
            add = Put(total.ndim, overwrites=False, is_unique=op.rank == 0)
            total = add(total, astype(part, total.dtype), *op._positions(total, indices))
        elif isinstance(op, Put) and not op.overwrites and _is_zeros(operands[0]):
            total = op(total, astype(operands[1], total.dtype), *operands[2:])
        else:
            rest.append(term)
    if total is start:  # Nothing was a scatter, so the terms keep their order of rounding.
        rest = [gradient]
    return functools.reduce(operator.add, (astype(x, total.dtype) for x in rest), total)


def _is_cast_of_halves(node: Node) -> bool:
    """To or from f32."""
    found = set(map(concrete_dtype, [node, *node.inputs[:1]]))
    return isinstance(node.op, Cast) and any(found == {x, dtypes.F32} for x in HALF)


def _is_zeros(node: Node) -> bool:
    return (
        type(node) is Constant and isinstance(node._literal, np.ndarray) and not node._literal.any()
    )


def put(
    x: Node, values: Any, positions: Sequence[Node], *, overwrites: bool, is_unique: bool
) -> Node:
    """`values` is cast as by `+=`, and broadcasts."""
    values = assigned(values, x.dtype)
    is_float_literal = isinstance(values.dtype, DTypeVar) and is_float(values.dtype)
    what = "floats" if is_float_literal else f"values of type {values.type}"
    problem = f"{what} would change the dtype of {x.type}; use astype"
    require_type(values, TensorType(x.dtype, values.type.shape), problem)
    if not positions:
        return stretch_like(values if overwrites else x + values, x)
    if values.type.shape != positions[0].type.shape:
        values = BroadcastTo()(values, like(positions[0]))
    return Put(len(positions), overwrites, is_unique)(x, values, *positions)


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
        require_integers(start, Shape(), "each start is one integer, not {}")
        starts.append(Position(is_window=True)(start, splat((size, width))))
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
    return gather(x, *positions)


def dynamic_update_slice(x: Any, update: Any, start_indices: Any) -> Node:
    """`a[n] -> a[k] -> i64[] -> a[n]`: `x` with the block that `dynamic_slice` reads replaced.

    As the new value of a variable or a carry, it costs the block and not the whole. It is still a
    whole copy inside a branch, or for a variable whose new value a loop reads, or that is read both
    before and after a checked index: a call that raises must leave the variable as it was.

    >>> gorg.evaluate(gorg.dynamic_update_slice(np.zeros(4), np.ones(2), [-3]))
    array([0., 1., 1., 0.])
    """
    x = as_node(x)
    update = as_node(update)
    positions = _window(x, start_indices, known_sizes(update))
    return put(x, update, positions, overwrites=True, is_unique=True)


def as_indices(given: Any, name: str = "indices") -> Node:
    indices = as_positions(given)
    if is_float(indices.dtype) or indices.dtype is dtypes.BOOL:
        problem = f"{name} are integers, not {indices.type}; convert them with astype"
        refuse(problem, given=indices.dtype)
    return indices


def take(x: Any, indices: Any, axis: int | None = None) -> Node:
    """`forall b: Integral. a[n] -> b[k] -> a[k]`: `by_indices`, along an axis or in the flat `x`.

    >>> gorg.evaluate(gorg.take([[1, 2], [3, 4]], [3, 0]))
    array([4, 1])
    """
    return by_indices(reshape(x, -1) if axis is None else x, as_indices(indices), axis or 0)


def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Node:
    """`forall b: Integral. a[m, n] -> b[m, k] -> a[m, k]`: each line of `x` at its own indices.

    It takes any axis and any rank, and the other axes broadcast. A negative index counts from the
    end. One that is out of bounds raises `BoundsError`.

    >>> gorg.evaluate(gorg.take_along_axis([[1, 2], [3, 4]], [[1], [0]]))
    array([[2],
           [3]])
    """
    x = reshape(x, -1) if axis is None else as_node(x)
    indices = as_indices(indices)
    if x.ndim != indices.ndim:
        refuse(f"the indices need as many axes as {x.type}, and are {indices.type}")
    axis = from_end(x, -1 if axis is None else axis)
    positions = Position(is_window=False)(indices, splat((known_sizes(x)[axis], 1)))
    return gather_along(x, positions, axis)
