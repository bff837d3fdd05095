"""Reading and writing elements at positions, along one axis or all, and blocks that start at data.

The functions that make the positions have checked them: see positions.py.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph import symbolic
from gorg.graph.leaves import checked_shape
from gorg.graph.node import (
    Application,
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
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, from_end, require_integers
from gorg.ops.by_indices import ByIndices, as_positions, by_indices
from gorg.ops.creation.arrays import iota, positions_along
from gorg.ops.elementwise.casting import assigned, astype, is_float
from gorg.ops.elementwise.table import where
from gorg.ops.indexing.positions import Position, grid, lane_numbers
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.shapes.broadcasting import BroadcastTo, broadcast_arrays, stretch_like
from gorg.ops.shapes.layout import reshape
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size
from gorg.types.terms import MAX_RANK, Shape, TensorType
from gorg.types.variables import DTypeVar

# No array has more elements than this many bits can number.
_COUNT_BITS = 48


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
            # Writing the values' numbers in their place shows which of them are overwritten. They
            # go in the gradient, which is zeroed there next, so this too can be done in place.
            for digits in _numbering(values):
                is_alike = digits.dtype is grad.dtype
                winners = self(
                    grad if is_alike else splat(x.type.shape, digits.dtype), digits, *positions
                )
                grad = winners if is_alike else grad
                to_values = where(gather(winners, *positions) == digits, to_values, 0)
        to_x = self(grad, like(values), *positions) if self.overwrites else grad
        return [to_x, to_values, *[None] * self.rank]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        """Transposing `sym_diff` would add two whole arrays."""
        x, values, *positions = application.inputs
        of_x, of_values, *_ = tangents
        if of_values is None and not self.overwrites:
            return [of_x]
        of_x = like(x) if of_x is None else of_x
        return [self(of_x, like(values) if of_values is None else of_values, *positions)]

    @property
    def _overwrites(self) -> Mapping[int, int]:
        return {0: 0}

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


def _numbering(values: Node) -> list[Node]:
    """Each element's number, as digits that its own dtype holds exactly. As i64 if that is open."""
    count = sizes.product(known_sizes(values))
    numbers = reshape(iota(count), values.shape)
    dtype = concrete_dtype(values)
    if dtype is None:
        return [numbers]
    bits = int(dtypes.finfo(dtype).nmant)
    needed = max(count - 1, 1).bit_length() if isinstance(count, int) else _COUNT_BITS
    return [astype((numbers >> shift) & (2**bits - 1), dtype) for shift in range(0, needed, bits)]


def values_for(x: Node, given: Any) -> Node:
    """Cast to the dtype of `x`, as by `+=`."""
    values = assigned(given, x.dtype)
    is_float_literal = isinstance(values.dtype, DTypeVar) and is_float(values.dtype)
    what = "floats" if is_float_literal else f"values of type {values.type}"
    problem = f"{what} would change the dtype of {x.type}; use astype"
    require_type(values, TensorType(x.dtype, values.type.shape), problem)
    return values


def put(
    x: Node, values: Any, positions: Sequence[Node], *, overwrites: bool, is_unique: bool
) -> Node:
    """`values` is cast as by `+=`, and broadcasts."""
    values = values_for(x, values)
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

    Where nothing reads `x` afterwards, it costs the block and not the whole, as `x.at` does.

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
