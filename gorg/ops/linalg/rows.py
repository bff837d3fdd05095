"""Building matrices a row at a time, each row from those before it.

Small factorisations and substitutions are such recurrences. A row keeps its axis of size 1, and
so does a column, so that they broadcast against each other and across a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, as_node, known_sizes, last_sizes, like, splat
from gorg.ir.routines import count_of
from gorg.ir.stages import Tensor
from gorg.ops.base import replaced
from gorg.ops.control.functions import fori_loop
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.table import where
from gorg.ops.indexing.gathering import Put, gather
from gorg.ops.indexing.positions import grid
from gorg.ops.indexing.slicing import concat, take_range
from gorg.ops.shapes.broadcasting import stretch_like

# Up to here the steps are written out, so that they can become straight code in registers.
_MAX_UNROLLED = 6
# Up to here a step also goes over the rows still to come, since fixed extents are worth more.
_MAX_PADDED = 16
# Straight code took half the time of a routine on 20,000 matrices of 2 rows, and twice it on 3.
_ALWAYS_INLINE = 2
# With more rows, it was level at about this many matrices.
_MOST_INLINE = 4

Position = int | Node


@attrs.frozen
class Block:
    """The same run of rows from each matrix that is being built. Any still to come are zeros."""

    span: slice
    matrices: Sequence[Node]


Step = Callable[[Position, Sequence[Block], Any], tuple[Sequence[Node], Any]]


def is_written_out(x: Node) -> bool:
    """Whether it has so few rows that `build_rows` makes no loop."""
    count = known_sizes(x)[-2]
    return isinstance(count, int) and 0 < count <= _MAX_UNROLLED


def stays_inline(a: Tensor) -> bool:
    """Whether it is so few and so small matrices that straight code beats a call of a routine."""
    count, rows = count_of(a, 2), a.shape[-2]
    if not isinstance(rows, int) or rows > _MAX_UNROLLED:
        return False
    return rows <= _ALWAYS_INLINE or (isinstance(count, int) and count <= _MOST_INLINE)


def build_rows(step: Step, models: Sequence[Node], state: Any = None) -> tuple[list[Node], Any]:
    """Matrices with the types of `models`, and the last state.

    `step(j, blocks, state)` gives row `j` of each matrix, and the next state. Between them, the
    blocks hold every earlier row. Written out, each row is a block of its own, and so nothing is
    as large as a matrix until the end. In a loop there is one block, which is updated in place.
    """
    count = known_sizes(models[0])[-2]
    if isinstance(count, int) and is_written_out(models[0]):
        blocks: list[Block] = []
        for j in range(count):
            rows, state = step(j, blocks, state)
            blocks.append(Block(slice(j, j + 1), rows))
        by_matrix = zip(*(block.matrices for block in blocks), strict=True)
        return [concat(rows, -2) for rows in by_matrix], state

    is_short = isinstance(count, int) and count <= _MAX_PADDED

    def turn(number: Any, carry: tuple[list[Node], Any]) -> tuple[list[Node], Any]:
        matrices, state = carry
        j = as_node(number)
        span = slice(None if is_short else number)
        block = Block(span, [x[..., span, :] for x in matrices])
        rows, state = step(j, [block], state)
        written = [put(x, -2, j, row) for x, row in zip(matrices, rows, strict=True)]
        return written, state

    matrices, state = fori_loop(0, models[0].shape[-2], turn, ([*map(like, models)], state))
    return matrices, state


def _places(part: Node, axis: int, positions: Node) -> tuple[Node, ...]:
    """Each element's own position along every axis, but for `positions` along `axis`."""
    return replaced(tuple(grid(known_sizes(part))), axis, stretch_like(positions, part))


def take(x: Node, axis: int, positions: Position) -> Node:
    """NumPy's `take_along_axis`, for positions that are in range. A scalar keeps the axis too."""
    if isinstance(positions, int):
        return take_range(x, axis, positions, 1)
    count = known_sizes(positions)[axis] if positions.ndim else 1
    model = splat(replaced(known_sizes(x), axis, count))
    return gather(x, *_places(model, axis, positions))


def put(x: Node, axis: int, positions: Node, part: Node) -> Node:
    """`x`, with `part` where `take` would find it. No position may be repeated."""
    return Put(x.ndim, overwrites=True, is_unique=True)(x, part, *_places(part, axis, positions))


def eliminate(row: Node, weights: Node, rows: Node) -> Node:
    """`row`, less each of `rows` times its element of the column `weights`."""
    return row - (weights * rows).sum(-2, keepdims=True)


def in_64_bits(x: np.ndarray) -> np.ndarray:
    """For `do`: a copy in f64, or in c128."""
    return x.astype(np.result_type(x, np.float64))


def column_numbers(x: Node) -> Node:
    return iota(last_sizes(x, 1)[0])[None, :]


def row_numbers(x: Node) -> Node:
    return iota(last_sizes(x, 2)[0])[:, None]


def is_diagonal(x: Node) -> Node:
    mask: Node = row_numbers(x) == column_numbers(x)
    return mask


def triangle(x: Node, *, lower: bool, strict: bool = False) -> Node:
    """`x` with zeros outside a triangle. A `strict` one leaves out the diagonal."""
    depth = row_numbers(x) - column_numbers(x)
    return where((depth if lower else -depth) >= int(strict), x, 0)
