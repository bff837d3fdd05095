"""Ops that make tensors, read shapes, or rearrange elements."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.frontend.numpy.layout import along
from gorg.onnx.protos import dtype_of
from gorg.onnx.scope import Converter, Scope, choice
from gorg.onnx.values import Known, Value, as_node, dtype, is_exactly, is_fixed, only, table
from gorg.types import dtypes

# Exporters write "to the end" as one of the extremes of i32 or i64.
_FAR = 2**31 - 1


def constant(
    *, value: Any = None, value_float: Any = None, value_floats: Any = None,
    value_int: Any = None, value_ints: Any = None,
) -> Any:  # fmt: skip
    floats = [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    ints = [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    (array,) = [*floats, *ints] if value is None else [value]
    return array


def identity(x: Value) -> Value:
    return x


def constant_of_shape(shape: Known, *, value: np.ndarray | None = None) -> Node:
    fill = np.float32(0) if value is None else value.reshape(())
    return gorg.broadcast_to(gorg.constant(fill), tuple(shape))


def eye_like(x: Node, *, k: int = 0, dtype: int | None = None) -> Node:
    rows, columns = x.shape
    return gorg.eye(rows, columns, k, x.dtype if dtype is None else dtype_of(dtype))


def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1, scope: Scope) -> Any:
    named = {"start": start, "limit": limit, "delta": delta}
    first, last, step = (only(scope.known(x, name)) for name, x in named.items())
    if dtype(start) not in dtypes.FLOAT:
        return gorg.arange(first, last, step, gorg.int64).astype(start.dtype)
    count = max(math.ceil((last - first) / step), 0)  # In f64, as ONNX Runtime counts.
    return first + gorg.arange(count, dtype=start.dtype) * step


def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    sizes = list(x.shape[start:end])
    return table(sizes, (len(sizes),), gorg.int64)


def size_of(x: Value) -> Value:
    return table([math.prod(x.shape)], (), gorg.int64)


def reshape(x: Node, shape: Known, *, allowzero: int = 0) -> Node:
    sizes = [x.shape[k] if is_exactly(n, 0) and not allowzero else n for k, n in enumerate(shape)]
    return x.reshape(sizes)


def flatten(x: Node, *, axis: int = 1) -> Node:
    if abs(axis) > x.ndim:
        raise ValueError(f"a tensor of {x.ndim} axes has no axis {axis}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def squeeze(x: Node, axes: Known = None, *, scope: Scope) -> Node:
    if axes not in (None, []):
        return gorg.squeeze(x, tuple(np.ravel(axes).tolist()))
    for size in itertools.filterfalse(is_fixed, x.shape):
        scope.require(size, 2, "with no axes, it can drop only a 1 that is in the type")
    return gorg.squeeze(x)


def unsqueeze(x: Node, axes: Known) -> Node:
    return gorg.expand_dims(x, np.ravel(axes).tolist())


def expand(x: Node, shape: Known) -> Node:
    """The shape is stretched to the tensor, too."""
    pairs = itertools.zip_longest(x.shape[::-1], shape[::-1], fillvalue=1)
    return gorg.broadcast_to(x, [old if is_exactly(new, 1) else new for old, new in pairs][::-1])


def tile(x: Node, repeats: Known) -> Node:
    if len(repeats) != x.ndim:
        raise ValueError(f"it has {len(repeats)} repeats for {x.ndim} axes")
    return gorg.tile(x, tuple(repeats))


def split(
    x: Node, split: Known = None, *, axis: int = 0, num_outputs: int | None = None, scope: Scope
) -> list[Node]:
    size = x.shape[axis]
    count = num_outputs or scope.outputs
    if not split and scope.version < 18:
        split = [size // count] * count
    elif not split:  # From then on, the last part may be smaller.
        each = (size + count - 1) // count
        split = [each] * (count - 1) + [size - each * (count - 1)]
    if len(split) != scope.outputs:
        raise ValueError(f"it has {len(split)} parts and {scope.outputs} outputs")
    for part in split:
        scope.require(part, 0, f"none of the parts {split} may be negative")
    edges = [0, *itertools.accumulate(split)]
    scope.require_equal(edges[-1], size, f"the parts {split} must add up to {size}")
    return [along(x, axis, slice(*pair)) for pair in itertools.pairwise(edges)]


def slice_of(x: Node, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Node:
    axes = axes or range(len(starts))
    steps = steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        forwards = 1 if step > 0 else -1
        if is_fixed(size) and is_fixed(start):
            start = max(start, -size)  # Going backwards from before the first, ONNX takes it.
        start = None if is_fixed(start) and start * forwards <= -_FAR else start
        end = None if is_fixed(end) and end * forwards >= _FAR else end
        x = along(x, axis, slice(start, end, step))
    return x


def pad(
    x: Node, pads: Known, fill: Node | None = None, axes: Known = None, *,
    mode: str = "constant", scope: Scope,
) -> Node:  # fmt: skip
    """A negative width crops: before a margin is copied, and after a constant one is added."""
    axes = range(x.ndim) if axes is None else axes
    widths: list[Any] = [(0, 0)] * x.ndim
    kept = [slice(None)] * x.ndim
    for axis, *pair in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        scope.require(x.shape[axis] + sum(pair), 0, "it cannot crop more than there is")
        before, after = (min(n, 0) if is_fixed(n) else 0 for n in pair)
        kept[axis] = slice(-before, after or None)
        widths[axis] = pair[0] - before, pair[1] - after
    if mode != "constant":
        return gorg.pad(x[*kept], widths, mode)
    value = gorg.zeros((), x.dtype) if fill is None or 0 in fill.shape else fill.reshape(())
    return gorg.pad(x, widths, constant_values=value)[*kept]


def triangle(x: Node, k: Value | None = None, *, upper: int = 1) -> Node:
    rows, columns = (gorg.arange(size) for size in x.shape[-2:])
    above = columns - rows[:, None] - (0 if k is None else as_node(k).reshape(()))
    return gorg.where(above >= 0 if upper else above <= 0, x, gorg.zeros((), x.dtype))


def depth_to_space(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    n, channels, h, w = x.shape
    b = blocksize
    c = channels // (b * b)
    layouts = {"DCR": ((b, b, c), (0, 3, 4, 1, 5, 2)), "CRD": ((c, b, b), (0, 1, 4, 2, 5, 3))}
    parts, order = choice("mode", mode, layouts)
    return x.reshape(n, *parts, h, w).transpose(order).reshape(n, c, h * b, w * b)


def space_to_depth(x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    n, c, h, w = x.shape
    b = blocksize
    order = choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = x.reshape(n, c, h // b, b, w // b, b).transpose(order)
    return blocks.reshape(n, c * b * b, h // b, w // b)


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda *parts, axis: gorg.concat(list(parts), axis),
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace": depth_to_space,
    "Expand": expand,
    "EyeLike": eye_like,
    "Flatten": flatten,
    "Identity": identity,
    "Pad": pad,
    "Range": arange,
    "Reshape": reshape,
    "Shape": shape_of,
    "Size": size_of,
    "Slice": slice_of,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": lambda x, *, perm=None: gorg.permute_dims(x, perm),
    "Trilu": triangle,
    "Unsqueeze": unsqueeze,
}
