"""Resize and GridSample: reading a tensor between its elements."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.onnx.converters.axes import on_axis, positions
from gorg.onnx.protos import UnsupportedError
from gorg.onnx.scope import Converter, Scope, choice
from gorg.onnx.values import Known, as_node, dtype, folded, is_exactly, is_fixed
from gorg.types import dtypes

_ROUNDINGS: dict[str, Converter] = {
    "round_prefer_floor": lambda place: gorg.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: gorg.floor(place + 0.5),
    "floor": gorg.floor,
    "ceil": gorg.ceil,
}
# How many elements on each side of a place count.
_REACH = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _weight(distance: Node, reach: int, a: float) -> Node:
    """A triangle, or Keys's cubic with the parameter `a`."""
    d = abs(distance)
    if reach == 1:
        return gorg.maximum(1 - d, 0)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    return gorg.where(d <= 1, near, gorg.where(d < 2, far, 0))


def _places(
    mode: str, old: Any, new: Any, scale: Any, region: Sequence[float], quotient: Any
) -> Node:
    """Where each element of the resized axis is on the original.

    A division by the scale is rounded to the dtype `quotient`. With None, the scale is `new / old`
    and is not rounded first, so that a place that is whole cannot fall just short.
    """

    def unscaled(k: Node) -> Node:
        if quotient is None:
            return k * size / count
        place: Node = k / scale
        return place.astype(quotient).astype(gorg.float64)

    k = gorg.arange(new, dtype=gorg.float64)
    size = gorg.asarray(old, gorg.float64)
    count = gorg.asarray(new, gorg.float64)
    centred = unscaled(k + 0.5) - 0.5
    width = size * scale
    start, end = region
    cropped = start * (size - 1) + k * (end - start) * (size - 1) / (count - 1)
    modes = {
        "align_corners": gorg.where(count > 1, k * (size - 1) / (count - 1), 0),
        "asymmetric": unscaled(k),
        "half_pixel": centred,
        "half_pixel_symmetric": size / 2 * (1 - count / width) + centred,
        "pytorch_half_pixel": gorg.where(count > 1, centred, 0),
        "tf_crop_and_resize": gorg.where(count > 1, cropped, (start + end) * (size - 1) / 2),
        "tf_half_pixel_for_nn": unscaled(k + 0.5),
    }
    places: Node = choice("coordinate_transformation_mode", mode, modes)
    return places


def _targets(present: list[Any], scales: Known, sizes: Known, policy: str) -> list[tuple[Any, Any]]:
    """The new size and the scale of each axis."""
    if not sizes:
        pairs = zip(present, scales, strict=True)
        return [(_scaled(old, scale), scale) for old, scale in pairs]
    pairs = zip(present, sizes, strict=True)
    scales = [1.0 if is_exactly(new - old, 0) else new / old for old, new in pairs]
    if policy == "stretch":
        return list(zip(sizes, scales, strict=True))
    pick = choice("keep_aspect_ratio_policy", policy, {"not_larger": min, "not_smaller": max})
    scale = pick(scales)
    return [(int(scale * old + 0.5), scale) for old in present]


def _scaled(size: Any, scale: float) -> Any:
    if is_fixed(size):
        return math.floor(np.float32(size) * np.float32(scale))
    above, below = scale.as_integer_ratio()
    if below > 1024:  # A decimal such as 0.6, which f32 has rounded.
        raise UnsupportedError(f"the size {size} times {scale} is rounded as only a call can tell")
    return size * above // below


def _constant(x: Node) -> Node:
    """Places are worked out in f64, which so is seldom left for a device to do."""
    return as_node(folded(x))


def resize(
    x: Node, roi: Known = None, scales: Known = None, sizes: Known = None, *,
    antialias: int = 0, axes: Sequence[int] = (), cubic_coeff_a: float = -0.75,
    coordinate_transformation_mode: str = "half_pixel", exclude_outside: int = 0,
    extrapolation_value: float = 0.0, keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest", nearest_mode: str = "round_prefer_floor",
) -> Node:  # fmt: skip
    axes = axes or range(x.ndim)
    reach = choice("mode", mode, _REACH)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    targets = _targets([x.shape[k] for k in axes], scales, sizes, keep_aspect_ratio_policy)
    if reach and dtype(x) not in dtypes.FLOAT:
        raise UnsupportedError(f"gorg interpolates floats, not {x.dtype}")
    # Scales are f32, in which 0.6 is a little too great: only in f32 is 3 / 0.6 still 5.
    quotient: Any = gorg.float64 if reach or sizes else gorg.float32
    if sizes and keep_aspect_ratio_policy == "stretch":
        quotient = None
    outside = []
    for k, (axis, (new, scale)) in enumerate(zip(axes, targets, strict=True)):
        axis %= x.ndim
        old = x.shape[axis]
        region = roi[k :: len(axes)] if crops and roi else [0, 1]
        if isinstance(scale, float) and scale == 1 and region == [0, 1]:
            continue
        places = _places(coordinate_transformation_mode, old, new, scale, region, quotient)
        if crops:
            outside.append(on_axis(_constant((places < 0) | (places > old - 1)), axis, x.ndim))
        if not reach:
            nearest = choice("nearest_mode", nearest_mode, _ROUNDINGS)(places).astype(gorg.int64)
            x = gorg.take(x, _constant(gorg.clip(nearest, 0, old - 1)), axis)
            continue
        squeeze = min(scale, 1) if antialias else 1  # A wider filter, where the axis shrinks.
        side = math.ceil(reach / squeeze)
        taps = gorg.floor(places).astype(gorg.int64) + gorg.arange(1 - side, 1 + side)[:, None]
        weights = _weight((taps - places) * squeeze, reach, cubic_coeff_a)
        if exclude_outside:
            weights = gorg.where((taps >= 0) & (taps < old), weights, 0)
        weights = _constant((weights / weights.sum(0)).astype(x.dtype))
        picked = gorg.by_indices(x, _constant(gorg.clip(taps, 0, old - 1)), axis)
        if antialias:  # Every place has as many taps as the one that needs most.
            picked = gorg.where(on_axis(weights != 0, axis, x.ndim), picked, 0)
        x = (picked * on_axis(weights, axis, x.ndim)).sum(axis)
    for mask in outside:
        x = gorg.where(mask, gorg.constant(extrapolation_value, x.dtype), x)
    return x


def _reflected(place: Node, low: Any, high: Any) -> Node:
    span = gorg.asarray(high - low, place.dtype)
    return gorg.where(span > 0, high - abs((place - low) % (2 * span) - span), low)


def _neighbours(
    unit: Node, size: Any, reach: int, padding: str, align_corners: int
) -> list[tuple[Node, Node, Node]]:
    """For coordinates from -1 to 1 along one axis: each index, its weight, and if it is read."""
    margin = 0.0 if align_corners else 0.5
    low = -margin
    high = gorg.asarray(size - 1, unit.dtype) + margin
    place = (unit + 1) / 2 * (high - low) + low
    if padding == "border" and reach < 2:
        place = gorg.clip(place, 0, size - 1)
    found = []
    for k in range(1 - reach, 1 + reach) if reach else [0]:
        tap = gorg.floor(place) + k if reach else gorg.round(place)
        weight = _weight(tap - place, reach, -0.75) if reach else gorg.ones_like(place)
        is_read = (tap >= 0) & (tap < size) if padding == "zeros" else gorg.constant(True)
        tap = _reflected(tap, low, high) if padding == "reflection" else tap
        index = gorg.clip(tap.astype(gorg.int64), 0, size - 1)
        found.append((index, gorg.where(is_read, weight, 0), is_read))
    return found


def grid_sample(
    x: Node,
    grid: Node,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
    scope: Scope,
) -> Node:
    scope.require_equal(grid.shape[0], x.shape[0], "it needs a grid for each image")
    reach = choice("mode", mode, _REACH)
    choice("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    axes = [
        _neighbours(unit, size, reach, padding_mode, align_corners)
        for unit, size in zip(gorg.unstack(grid, -1)[::-1], x.shape[2:], strict=True)
    ]
    pixels = gorg.moveaxis(x, 1, -1)
    batch = positions(grid.shape[:-1], 0)
    working = np.result_type(dtype(x), dtype(grid))
    total: Any = 0
    for corner in itertools.product(*axes):
        index, weights, are_read = zip(*corner, strict=True)
        # A weight of 0 would not hide an infinity at the edge, to which the index is clipped.
        is_read = functools.reduce(gorg.logical_and, are_read)
        picked = gorg.where(is_read[..., None], pixels[(batch, *index)], gorg.zeros((), x.dtype))
        if not reach:
            return gorg.moveaxis(picked, -1, 1)
        weight = functools.reduce(gorg.multiply, weights)
        total += picked.astype(working) * weight.astype(working)[..., None]
    return gorg.moveaxis(total, -1, 1).astype(x.dtype)


CONVERTERS: dict[str, Converter] = {"GridSample": grid_sample, "Resize": resize}
