"""NumPy's functions that join, split and rearrange arrays, in terms of gorg's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.graph import hooks, symbolic
from gorg.graph.leaves import as_element
from gorg.graph.node import Node, as_node, holds_nodes, known_sizes, last_sizes, refuse
from gorg.graph.reverse import require_type
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end, from_end, listed
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import assigned, is_complex, is_exact, require_class, weak_type
from gorg.ops.indexing.gathering import as_indices
from gorg.ops.indexing.masking import is_mask
from gorg.ops.shapes.extents import conformed, provided
from gorg.ops.shapes.layout import rearrange
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local
from gorg.types.promotion import Weak
from gorg.types.terms import TensorType
from gorg.types.variables import Element, resolve_dtype


def length(x: Node, axis: int) -> Any:
    return symbolic.public(last_sizes(x, -from_end(x, axis))[0], as_node)


def along(x: Node, axis: int, key: Any) -> Node:
    """`x` indexed on one axis."""
    return x[(..., key, *[slice(None)] * (-from_end(x, axis) - 1))]


def laid_along(vector: Node, axis: int) -> Node:
    """A vector, in a shape that broadcasts it along the negative `axis`."""
    return xp.expand_dims(vector, range(axis + 1, 0))


def ravel(a: Any) -> Node:
    return xp.reshape(a, -1)


def on_axis(a: Any, axis: int | None) -> tuple[Node, int]:
    """To many of NumPy's functions, no axis means that the array is flattened."""
    if axis is None:
        return ravel(a), -1
    x = as_node(a)
    return x, from_end(x, axis)


def at_least(rank: int, a: Any) -> Node:
    x = as_node(a)
    if rank == 3 and x.ndim < 3:
        return at_least(2, x)[..., None]
    return xp.expand_dims(x, range(rank - x.ndim))


def each_at_least(rank: int, *arrays: Any) -> Any:
    found = tuple(at_least(rank, array) for array in arrays)
    return found[0] if len(found) == 1 else found


def cast_to(x: Any, dtype: Element) -> Node:
    """By NumPy's "same_kind" rule."""
    node = assigned(x, dtype)
    require_type(node, TensorType(dtype, node.type.shape), "{} is of a wider kind than dtype")
    return node


def stored(value: Any, x: Node) -> Node:
    """As an element of `x`. A float is truncated to an integer, but a Python int must fit."""
    if type(value) is float and is_exact(x):
        value = int(value)  # As NumPy does, it raises for an infinity.
    return xp.asarray(value, x.dtype) if weak_type(value) is Weak.INT else xp.astype(value, x.dtype)


def joined(join: Callable[..., Node], arrays: Any, axis: int | None, dtype: Any) -> Node:
    parts = list(arrays)
    if dtype is not None:
        parts = [cast_to(as_node(x), resolve_dtype(as_element(dtype))) for x in parts]
    return join(parts, axis=axis)


def hstack(tup: Any, dtype: Any = None) -> Node:
    parts = [at_least(1, x) for x in tup]
    return joined(xp.concat, parts, min(parts[0].ndim - 1, 1), dtype)


def column_stack(tup: Any) -> Node:
    parts = [as_node(x) for x in tup]
    return xp.concat([x if x.ndim > 1 else x.reshape(-1, 1) for x in parts], axis=1)


def block(arrays: Any) -> Node:
    def leaves(part: Any, depth: int) -> list[tuple[Any, int]]:
        if not isinstance(part, list):
            return [(part, depth)]
        return [leaf for inner in part for leaf in leaves(inner, depth + 1)]

    found = leaves(arrays, 0)
    depths = {depth for _, depth in found}
    if len(depths) != 1:
        refuse("the blocks must all be equally deep in the lists", BadValueError)
    rank = max(*depths, *(as_node(leaf).ndim for leaf, _ in found))

    def assembled(part: Any, depth: int) -> Node:
        if not depth:
            return xp.expand_dims(part, range(rank - as_node(part).ndim))
        return xp.concat([assembled(inner, depth - 1) for inner in part], axis=-depth)

    return assembled(arrays, depths.pop())


def array_split(ary: Any, cuts: Any, axis: int = 0) -> list[Node]:
    x = as_node(ary)
    if symbolic.is_size(cuts):
        count = int(cuts)
        if count < 1:
            refuse(f"the number of sections must be at least 1, not {count}", BadValueError)
        each, extra = divmod(int(length(x, axis)), count)
        cuts = [k * each + min(k, extra) for k in range(1, count)]
    ends = itertools.pairwise([None, *cuts, None])
    return [along(x, axis, slice(start, stop)) for start, stop in ends]


def split(ary: Any, cuts: Any, axis: int = 0) -> list[Node]:
    if not symbolic.is_size(cuts) or cuts < 1:
        return array_split(ary, cuts, axis)
    x = as_node(ary)
    axis, size = from_end(x, axis), length(x, axis)
    if isinstance(symbolic.as_size(size), int) and size % cuts:
        refuse(f"an axis of size {size} does not divide into {cuts} equal parts", BadValueError)
    remainder = symbolic.as_size(size % cuts)
    x = provided(x, 0, remainder, f"the axis does not divide into {cuts} equal parts")
    rank = x.ndim
    parts = x.reshape(*x.shape[: rank + axis], cuts, size // cuts, *x.shape[rank + axis + 1 :])
    return [along(parts, axis - 1, k) for k in range(cuts)]


def swapaxes(a: Any, axis1: int, axis2: int) -> Node:
    x = as_node(a)
    first = from_end(x, axis1)
    second = from_end(x, axis2)
    order = list(range(-min(first, second)))
    order[first], order[second] = order[second], order[first]
    return rearrange(x, len(order), order)


def rollaxis(a: Any, axis: int, start: int = 0) -> Node:
    x = as_node(a)
    source = x.ndim + from_end(x, axis)
    if not -x.ndim <= start <= x.ndim:
        refuse(f"start is from {-x.ndim} to {x.ndim}, not {start}", BadValueError)
    place = start + x.ndim if start < 0 else start
    return xp.moveaxis(x, source, place - (source < place))


def resize(a: Any, new_shape: Any) -> Node:
    """The elements over and over. If there are none, it gives zeros."""
    flat = ravel(a)
    blank = xp.zeros(new_shape, flat.dtype)
    padded = xp.concat([flat, xp.zeros(1, flat.dtype)])
    return padded[xp.arange(blank.size) % as_node(flat.size)].reshape(blank.shape)


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Node:
    x = as_node(m)
    first, second = all_from_end(x, axes)
    for _ in range(k % 4):
        x = swapaxes(xp.flip(x, second), first, second)
    return x


def open_mesh(vectors: Sequence[Node], axes: Sequence[int]) -> tuple[Node, ...]:
    """Each vector along its own axis, so that together they broadcast to a grid."""
    others = ([k for k in range(len(vectors)) if k != axis] for axis in axes)
    return tuple(map(xp.expand_dims, vectors, others))


def ix_(*args: Any) -> tuple[Node, ...]:
    lines = [as_node(line) if is_mask(line) else as_indices(line) for line in args]
    if any(line.ndim != 1 for line in lines):
        refuse("each operand is a vector of indices, or a mask", BadValueError)
    return open_mesh([xp.nonzero(x)[0] if is_mask(x) else x for x in lines], range(len(lines)))


def unravel_index(indices: Any, shape: Any) -> tuple[Node, ...]:
    """Looked up, and not divided out, so that an index that is too large raises."""
    positions = xp.meshgrid(*map(xp.arange, listed(shape)), indexing="ij")
    return tuple(xp.take(line, indices) for line in positions)


def brought_within(index: Any, size: Any, mode: str) -> Node:
    """An index from 0 to below `size`, by one of NumPy's modes for those that are not."""
    given = as_node(index)
    require_class(given, dtypes.BITS)
    given = given.astype(dtypes.I64)
    if mode == "wrap":
        wrapped: Node = given % as_node(size)
        return wrapped
    if mode == "raise":
        given = guarded(given, (given >= 0) & (given < size), BadValueError, "an index is invalid")
    elif mode != "clip":
        refuse(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}", BadValueError)
    return xp.clip(given, 0, size - 1)


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    if order not in ("C", "F"):
        refuse(f"order is 'C' or 'F', not {order!r}", BadValueError)
    shape = listed(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    axes = list(zip(multi_index, shape, modes, strict=True))
    total: Any = 0
    for index, size, own in axes if order == "C" else reversed(axes):
        total = total * size + brought_within(index, size, own)
    return total


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    x = as_node(a)
    last = xp.moveaxis(x, all_from_end(x, (axis1, axis2)), (-2, -1))
    return as_node(hooks.linalg.diagonal(last, offset=offset))


def _positions(x: Node, axis: int, obj: Any) -> np.ndarray:
    if holds_nodes(obj):
        refuse("the positions must be numbers, since they decide the shape")
    return np.arange(int(length(x, axis)))


def delete(arr: Any, obj: Any, axis: int | None = None) -> Node:
    x, axis = on_axis(arr, axis)
    size = length(x, axis)
    is_slice = isinstance(obj, slice)
    is_known = not holds_nodes([obj.start, obj.stop, obj.step] if is_slice else obj)
    if is_known and not is_local(symbolic.as_size(size)):
        return along(x, axis, np.delete(_positions(x, axis, obj), obj))
    if is_slice:
        obj = xp.arange(size)[obj]
    given = as_node(obj)
    if given.dtype is dtypes.BOOL:
        problem = f"a mask has an element for each of the {size} on the axis, and is not {{}}"
        shape = known_sizes(given)
        if len(shape) != 1 or sizes.is_nonzero(shape[0] - symbolic.as_size(size)):
            refuse(problem.format(given.type), BadValueError)
        return along(x, axis, ~conformed(given, xp.zeros(size, bool).type, problem))
    if given.ndim:
        return along(x, axis, xp.ones(size, bool).at[as_indices(obj)].set(False))
    others = xp.arange(size - 1)  # One position leaves a size that the types can follow.
    return along(x, axis, others + (others >= xp.arange(size)[obj]))


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Node:
    """NumPy is asked where each element goes, by inserting positions among positions."""
    x, axis = on_axis(arr, axis)
    shape = tuple(map(int, x.shape))
    if weak_type(values) is Weak.COMPLEX and not is_complex(x):
        refuse("a complex number cannot go into a real array; insert its real part")
    new = xp.asarray(values, x.dtype)
    _positions(x, axis, obj)
    old = np.arange(np.prod(shape)).reshape(shape)
    added = old.size + np.arange(int(new.size)).reshape(tuple(map(int, new.shape)))
    return xp.concat([x, new], axis=None)[np.insert(old, obj, added, axis)]


def windows(x: Any, window_shape: Any, axis: Any = None) -> Node:
    x = as_node(x)
    widths = listed(window_shape)
    rank = x.ndim
    axes = [rank + from_end(x, k) for k in listed(range(rank) if axis is None else axis)]
    if len(axes) != len(widths):
        refuse(f"{len(widths)} widths were given for {len(axes)} axes", BadValueError)
    for axis, width in zip(axes, widths, strict=True):
        size = symbolic.as_size(length(x, axis))
        taken = symbolic.as_size(width)
        if sizes.is_nonnegative(-taken) or sizes.is_nonnegative(taken - size - 1):
            refuse(f"a window has from 1 to {size} elements, not {width}", BadValueError)
        x = provided(x, size, taken, "a window cannot be longer than its axis")
        # Counted from a slice, whose type requires that a symbolic size is large enough.
        starts = xp.arange(length(along(x, axis, slice(width - 1, None)), axis))
        x = xp.moveaxis(along(x, axis, starts[:, None] + xp.arange(width)), axis + 1, -1)
    return as_node(x)


def size(a: Any, axis: Any = None) -> Any:
    x = as_node(a)
    return x.size if axis is None else math.prod(x.shape[k] for k in all_from_end(x, axis))


def repeat(a: Any, repeats: Any, axis: Any = None) -> Node:
    if getattr(repeats, "dtype", None) == np.uint64 and repeats.shape != ():
        refuse("NumPy takes no array of u64 as the counts; convert it to i64")
    return xp.repeat(a, repeats, axis=axis)
