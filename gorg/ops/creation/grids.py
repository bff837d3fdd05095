"""Arrays that are arithmetic on their own indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.graph import guesses, symbolic
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, as_node, holds_nodes, known_sizes, refuse, splat
from gorg.graph.reverse import may_be_float
from gorg.ops import numbers
from gorg.ops.base import as_count, check_device
from gorg.ops.creation.arrays import Iota, asarray
from gorg.ops.elementwise.casting import astype, open_width, promote, weak_type
from gorg.ops.elementwise.table import call, where
from gorg.ops.indexing.gathering import as_indices
from gorg.ops.reductions.softmax import IsLabel
from gorg.ops.shapes.broadcasting import broadcast_arrays
from gorg.ops.shapes.extents import template
from gorg.ops.shapes.layout import moveaxis, rearrange, reshape
from gorg.types import dtypes, sizes
from gorg.types.promotion import Rule, Weak
from gorg.types.terms import Shape


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    *,
    dtype: Any = None,
    device: None = None,
    endpoint: bool = True,
) -> Node:
    """`forall a: Float. a[] -> a[] -> a[n]`: `num` evenly spaced values, which may be a size.

    It may also be an integer scalar. The ends may be nodes, or arrays, whose axes follow the new
    one. Numbers alone give f64. With a symbolic `num`, f32 values are computed in f32.

    >>> gorg.evaluate(gorg.linspace(0, 1, 4, endpoint=False))
    array([0.  , 0.25, 0.5 , 0.75])
    """
    check_device(device)
    line = template([num]) if isinstance(num, Node) else splat((as_count(num, "num"),))
    (count,) = known_sizes(line)
    ends = [start, stop]
    if all(map(numbers.is_number, ends)) and not any(weak_type(x) is Weak.COMPLEX for x in ends):
        is_narrow = dtype is not None and as_element(dtype) is dtypes.F32
        if is_narrow and isinstance(count, int) and not holds_nodes(ends):
            return asarray(np.linspace(start, stop, count, endpoint, dtype=np.float32))
        # NumPy computes in f64, which a device may lack. Where jit made `num` symbolic, it must.
        wide = dtypes.F32 if is_narrow and not guesses.is_guessing() else dtypes.F64
        ends = [asarray(end, wide) for end in ends]
    first, last = broadcast_arrays(*promote(ends, Rule.QUOTIENT))
    position = rearrange(Iota()(line), 1, [0, *[None] * first.ndim])
    steps = symbolic.public(sizes.maximum(count - bool(endpoint), 1), as_node)
    result: Node = astype(position, first.dtype) * ((last - first) / steps) + first
    result = where(position == steps, last, result)  # The end is exact, whatever was rounded.
    if dtype is None:
        return result
    is_whole = not may_be_float(splat((), as_element(dtype)))
    return astype(call("floor", result) if is_whole else result, dtype)


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Node]:
    """`a[m] -> b[n] -> (a[n, m], b[n, m])`, for any number of vectors: each point's coordinates.

    With `indexing="ij"` the first two axes are not swapped.

    >>> gorg.evaluate(gorg.meshgrid([1, 2, 3], [4, 5]))[1]
    array([[4, 4, 4],
           [5, 5, 5]])
    """
    if indexing not in ("xy", "ij"):
        refuse(f"indexing is 'xy' or 'ij', not {indexing!r}", BadValueError)
    order = [*range(len(arrays))]
    if indexing == "xy":
        order[:2] = order[:2][::-1]
    lines = (
        rearrange(reshape(x, -1), 1, [0 if axis == own else None for axis in order])
        for own, x in enumerate(arrays)
    )
    return broadcast_arrays(*lines)


def one_hot(x: Any, num_classes: Any, *, dtype: Any = None, axis: int = -1) -> Node:
    """`forall a: Float, b: Integral. b[..s] -> a[..s, c]`: 1 at each label, and 0 elsewhere.

    Unless it is given, the dtype follows from use, as a Python float's does. A label that is
    negative or too large raises `BoundsError`.

    >>> gorg.evaluate(gorg.one_hot([2, 0], 3))
    array([[0., 0., 1.],
           [1., 0., 0.]])
    """
    labels = as_node(x)
    count = as_count(num_classes, "num_classes")
    shape = as_indices(labels, "labels").type.shape
    hot = IsLabel(None)(splat(Shape((*shape.sizes, count), shape.row)), labels)
    return astype(moveaxis(hot, -1, axis), open_width() if dtype is None else dtype)
