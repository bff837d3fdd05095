"""Building matrices a row at a time, each row from those before it.

Every factorisation and substitution here is such a recurrence. A row keeps its axis of size 1, and
so does a column, so that they broadcast against each other and across a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from gorg.graph.node import Node, blank, known_sizes, last_sizes, like
from gorg.ops.base import replaced
from gorg.ops.broadcasting import stretch_like
from gorg.ops.control import scan
from gorg.ops.creation import iota
from gorg.ops.elementwise import where
from gorg.ops.gathering import Gather, Put, grid
from gorg.ops.slicing import concat, take_range

# Up to here the steps are written out, so that they can become straight code in registers.
_MAX_UNROLLED = 6

Position = int | Node


@attrs.frozen
class Block:
    """The same run of rows from each matrix that is being built. Rows still to come are zeros."""

    span: slice
    matrices: Sequence[Node]


Step = Callable[[Position, Sequence[Block], Any], tuple[Sequence[Node], Any]]


def build_rows(step: Step, models: Sequence[Node], state: Any = None) -> tuple[list[Node], Any]:
    """Matrices with the types of `models`, and the last state.

    `step(j, blocks, state)` gives row `j` of each matrix, and the next state. Between them, the
    blocks hold every earlier row. Written out, each row is a block of its own, and so nothing is
    as large as a matrix until the end. In a loop there is one block, which is updated in place.
    """
    count = known_sizes(models[0])[-2]
    if isinstance(count, int) and 0 < count <= _MAX_UNROLLED:
        blocks: list[Block] = []
        for j in range(count):
            rows, state = step(j, blocks, state)
            blocks.append(Block(slice(j, j + 1), rows))
        return [concat(x, -2) for x in zip(*(b.matrices for b in blocks), strict=True)], state

    def turn(carry: tuple[list[Node], Any], j: Node) -> tuple[Any, None]:
        rows, state = step(j, [Block(slice(None), carry[0])], carry[1])
        pairs = zip(carry[0], rows, strict=True)
        return ([Put(x.ndim, True, True)(x, y, *_places(y, -2, j)) for x, y in pairs], state), None

    (matrices, state), _ = scan(turn, ([*map(like, models)], state), iota(count))
    return matrices, state


def _places(part: Node, axis: int, positions: Node) -> tuple[Node, ...]:
    return replaced(tuple(grid(known_sizes(part))), axis, stretch_like(positions, part))


def take(x: Node, axis: int, positions: Position) -> Node:
    """NumPy's `take_along_axis`, for positions that are in range. A scalar keeps the axis too."""
    if isinstance(positions, int):
        return take_range(x, axis, positions, 1)
    count = known_sizes(positions)[axis] if positions.ndim else 1
    model = blank(replaced(known_sizes(x), axis, count))
    result: Node = Gather(x.ndim)(x, *_places(model, axis, positions))
    return result


def less(row: Node, weights: Node, rows: Node) -> Node:
    """`row`, less each of `rows` times its element of the column `weights`."""
    result: Node = row - (weights * rows).sum(-2, keepdims=True)
    return result


def column_numbers(x: Node) -> Node:
    return iota(last_sizes(x, 1)[0])[None, :]


def row_numbers(x: Node) -> Node:
    return iota(last_sizes(x, 2)[0])[:, None]


def triangle(x: Node, *, lower: bool, strict: bool = False) -> Node:
    """`x` with zeros outside a triangle. A `strict` one leaves out the diagonal."""
    depth = row_numbers(x) - column_numbers(x)
    return where((depth if lower else -depth) >= int(strict), x, 0)
