"""Checks of operands, made here so that an error speaks of what the user gave."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.graph.node import Node, as_node, last_sizes, like, refuse, splat
from gorg.ops.elementwise.casting import as_float, astype, promote
from gorg.ops.elementwise.complexes import real
from gorg.ops.elementwise.table import call
from gorg.ops.linalg import pivoted
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.measuring import as_data
from gorg.types import sizes
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import RowVar, SizeVar


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        refuse(f"{name} is True or False, not {value!r}", given=value)
    return bool(value)


def as_matrix(x: Any) -> Node:
    matrix = as_float(x)
    wanted = TensorType(matrix.dtype, Shape((SizeVar().size, SizeVar().size), RowVar()))
    return conformed(matrix, wanted, "the last two axes must be a matrix, and this is {}")


def as_square(x: Any) -> Node:
    return square_of_any_dtype(as_float(x))


def square_of_any_dtype(x: Any) -> Node:
    matrix = as_node(x)
    size = SizeVar().size
    wanted = TensorType(matrix.dtype, Shape((size, size), RowVar()))
    return conformed(matrix, wanted, "the last two axes must be a square matrix, and this is {}")


def factored(x: Any) -> tuple[Node, ...]:
    matrix = as_square(x)
    return (matrix, *pivoted.Factorise()(matrix))


def as_system(a: Any, b: Any) -> tuple[Node, Node]:
    """The matrix and the right-hand side."""
    matrix, right = promote(map(as_float, (a, b)))
    matrix = as_square(matrix)
    size = last_sizes(matrix, 1)[0]
    shape = Shape((size,)) if _is_vector(right) else Shape((size, SizeVar().size), RowVar())
    problem = f"the matrix is {matrix.type}, so the right-hand side needs {size} rows, and is {{}}"
    return matrix, conformed(right, TensorType(right.dtype, shape), problem)


def _is_vector(x: Node) -> bool:
    return x.type.shape.row is None and x.ndim == 1


def _with_last(x: Node, *sizes: Size) -> Node:
    """A splat with the batch of `x`, and these sizes in place of its matrix."""
    shape = x.type.shape
    return splat(Shape((*shape.sizes[:-2], *sizes), shape.row))


def solved(op: Callable[..., Node], matrices: tuple[Node, ...], b: Node) -> Node:
    """`op` of the operands, stretched to one batch. A vector goes in and out as a column."""
    operands = (*matrices, b[:, None] if _is_vector(b) else b)
    batch = _with_last(operands[0], 1, 1) | _with_last(operands[-1], 1, 1)
    stretched = [stretch_like(x, _with_last(batch, *last_sizes(x, 2))) for x in operands]
    solution = op(*stretched)
    return solution[..., 0] if _is_vector(b) else solution


def as_ratio(rtol: Any, matrix: Node) -> Node:
    """A tolerance for each matrix, as an operand for a row of its singular values.

    By default it is the rounding error of the dtype, times the longer side.
    """
    if rtol is not None:
        ratio: Node = as_node(rtol)[..., None, None]
        return ratio
    one = splat((), real(like(matrix)).dtype, 1)
    longer = as_data(sizes.maximum(*last_sizes(matrix, 2)))
    return astype(longer, one.dtype) * (call("nextafter", one, 2) - 1)
