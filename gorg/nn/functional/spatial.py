"""Convolution, pooling and upsampling. Channels come before the spatial axes, as in PyTorch.

Any number of batch axes may come first, or none, and every size may be symbolic.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, last_sizes, refuse, splat
from gorg.nn.functional.operands import beside, require_alike, require_last_sizes, require_sizes
from gorg.ops.by_indices import by_indices
from gorg.ops.creation.arrays import iota
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.elementwise.table import call, where
from gorg.ops.elementwise.widths import as_data, floating
from gorg.ops.shapes.layout import rearrange
from gorg.ops.windows.convolution import IMAGE, RESPONSE, Convolution
from gorg.ops.windows.pooling import MaxPool, Spread, SumPool
from gorg.ops.windows.slide import Slide
from gorg.types import sizes
from gorg.types.sizes import Size
from gorg.types.terms import Shape
from gorg.types.variables import RowVar

Setting = int | Sequence[int]


def per_axis(name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    """A setting that is given once, or for each spatial axis."""
    found = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(found) not in (1, rank) or not all(symbolic.is_int(x) and x >= least for x in found):
        several = f", or {rank} of them" if rank > 1 else ""
        refuse(f"{name} is an int from {least} up{several}, not {value!r}", BadValueError)
    return tuple(map(int, found)) * (rank // len(found))


def _slides(
    rank: int, stride: Any, padding: Any, dilation: Any, taps: Sequence[Size]
) -> tuple[Slide, ...]:
    strides = per_axis("stride", stride, rank, 1)
    dilations = per_axis("dilation", dilation, rank, 1)
    if isinstance(padding, str) and padding == "same":
        spans = [d * (k - 1) for d, k in zip(dilations, taps, strict=True) if isinstance(k, int)]
        if max(strides) > 1 or len(spans) < rank:
            refuse("padding='same' needs a stride of 1, and a kernel of known size", BadValueError)
        return tuple(Slide(1, d, n // 2, n - n // 2) for d, n in zip(dilations, spans, strict=True))
    is_valid = isinstance(padding, str) and padding == "valid"
    paddings = per_axis("padding", 0 if is_valid else padding, rank, 0)
    return tuple(map(Slide, strides, dilations, paddings, paddings))


def _room(slide: Slide, size: Size, taps: Size) -> Size:
    """How far the window can slide."""
    span = slide.span(taps)
    room = size + slide.before + slide.after - span
    if sizes.is_nonnegative(-room - 1):
        refuse(f"the window spans {span}, more than the padded size, {room + span}")
    return room


def _operands(x: Any, w: Any, rank: int, groups: int) -> tuple[Node, Node, tuple[Size, ...]]:
    per_axis("groups", groups, 1, 1)
    x = floating(x)
    w = floating(w)
    require_alike("the input", x, "the weight", w)
    last_sizes(x, rank + 1)
    shape = last_sizes(w, rank + 2)
    require_sizes(w, shape, f"w must have {rank + 2} axes, not {{}}")
    if sizes.is_nonzero(shape[0] % groups):
        refuse(f"the first axis of w has size {shape[0]}, which {groups} groups do not divide")
    return x, w, shape


def _require_channels(x: Node, rank: int, wanted: Size) -> None:
    found, *extents = last_sizes(x, rank + 1)
    require_last_sizes(x, (wanted, *extents), f"x has {found} channels, but w takes {wanted}")


def _biased(y: Node, bias: Any, rank: int) -> Node:
    if bias is None:
        return y
    bias = beside("the bias", bias, y)
    channels = last_sizes(y, rank + 1)[0]
    require_sizes(bias, (channels,), f"the bias is {{}}, but there are {channels} channels")
    return y + rearrange(bias, 1, [0, *[None] * rank])


def _convolve(
    rank: int, x: Any, w: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Node:
    x, w, (_, channels, *taps) = _operands(x, w, rank, groups)
    _require_channels(x, rank, groups * channels)
    slides = _slides(rank, stride, padding, dilation, taps)
    for slide, size, count in zip(slides, last_sizes(x, rank), taps, strict=True):
        _room(slide, size, count)
    y = Convolution(RESPONSE, slides, groups)(x, w, splat(Shape((), RowVar()), x.dtype))
    return _biased(y, bias, rank)


def conv1d(
    x: Any, w: Any, bias: Any = None, stride: Setting = 1, padding: Setting | str = 0,
    dilation: Setting = 1, groups: int = 1,
) -> Node:  # fmt: skip
    """`a[..s, c, n] -> a[o, c, k] -> a[..s, o, n - k + 1]`: `conv2d`, along one axis.

    >>> gorg.evaluate(gorg.nn.conv1d([[1.0, 2.0, 4.0]], [[[-1.0, 1.0]]]))
    array([[1., 2.]])
    """
    return _convolve(1, x, w, bias, stride, padding, dilation, groups)


def conv2d(
    x: Any, w: Any, bias: Any = None, stride: Setting = 1, padding: Setting | str = 0,
    dilation: Setting = 1, groups: int = 1,
) -> Node:  # fmt: skip
    """`a[..s, c, h, w] -> a[o, c, j, k] -> a[..s, o, h - j + 1, w - k + 1]`: cross-correlation.

    `padding` adds zeros on both sides, and may be "valid" or "same". With `groups`, each part of
    the output's channels sees only its part of the input's, and `w` has the size of a part. "same"
    needs a stride of 1. The batch, the height and the width may be symbolic.

    >>> x, w = gorg.input("x", "f32[n, 3, h, 28]"), gorg.input("w", "f32[8, 3, 5, 5]")
    >>> gorg.nn.conv2d(x, w, stride=(1, 2)).type
    f32[n, 8, h - 4, 12]
    """
    return _convolve(2, x, w, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    x: Any, w: Any, bias: Any = None, stride: Setting = 1, padding: Setting = 0,
    output_padding: Setting = 0, groups: int = 1, dilation: Setting = 1,
) -> Node:  # fmt: skip
    """`a[..s, c, h, w] -> a[c, o, j, k] -> a[..s, o, h + j - 1, w + k - 1]`: `conv2d` transposed.

    With a stride, `conv2d` takes several sizes to one. `output_padding` says which to go back to.

    >>> x, w = gorg.input("x", "f32[n, 8, h, 7]"), gorg.input("w", "f32[8, 3, 4, 4]")
    >>> gorg.nn.conv_transpose2d(x, w, stride=2, padding=1).type
    f32[n, 3, 2*h, 14]
    """
    x, w, (channels, outs, *taps) = _operands(x, w, 2, groups)
    _require_channels(x, 2, channels)
    slides = []
    extents = []
    given = _slides(2, stride, per_axis("padding", padding, 2, 0), dilation, taps)
    extras = per_axis("output_padding", output_padding, 2, 0)
    for slide, size, count, extra in zip(given, last_sizes(x, 2), taps, extras, strict=True):
        if extra >= max(slide.stride, slide.dilation):
            refuse("output_padding must be less than the stride or the dilation", BadValueError)
        slides.append(Slide(slide.stride, slide.dilation, slide.before, slide.after - extra))
        extents.append(slide.place(size - 1, count - 1) + 1 - slides[-1].after)
        if sizes.is_nonnegative(-extents[-1]):
            refuse(f"the padding leaves a size of {extents[-1]}", BadValueError)
    image = splat(Shape((outs * groups, *extents), RowVar()), x.dtype)
    return _biased(Convolution(IMAGE, tuple(slides), groups)(image, w, x), bias, 2)


def _windows(
    rank: int, x: Node, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[tuple[Slide, ...], tuple[int, ...], Node]:
    """The slides, the taps, and a splat with the number of windows along each axis."""
    taps = per_axis("kernel_size", kernel_size, rank, 1)
    padding = per_axis("padding", padding, rank, 0)
    slides = _slides(rank, taps if stride is None else stride, padding, dilation, taps)
    counts = []
    rooms = []
    for slide, size, count in zip(slides, last_sizes(x, rank), taps, strict=True):
        if 2 * slide.before > count:
            refuse(f"padding is at most half of kernel_size, not {slide.before}", BadValueError)
        room = _room(slide, size + slide.stride - 1 if ceil_mode else size, count)
        rooms.append(room)
        windows = room // slide.stride + 1
        if ceil_mode:  # No window starts in the padding at the end.
            windows = sizes.minimum(windows, sizes.ceil_divide(size + slide.before, slide.stride))
        counts.append(windows)
    # A splat's sizes are checked on entry not to be negative.
    return slides, taps, After()(splat(tuple(counts)), splat(tuple(rooms)))


def _max_pool(rank: int, x: Any, *settings: Any) -> Node:
    x = as_data(x)
    slides, taps, counts = _windows(rank, x, *settings)
    return MaxPool(slides, taps)(x, counts)


def max_pool1d(
    x: Any, kernel_size: Setting, stride: Setting | None = None, padding: Setting = 0,
    dilation: Setting = 1, ceil_mode: bool = False,
) -> Node:  # fmt: skip
    """`a[..s, n] -> a[..s, n//k]`: `max_pool2d`, along one axis.

    >>> gorg.evaluate(gorg.nn.max_pool1d([1, 3, 2, 0, 9], 2, ceil_mode=True))
    array([3, 2, 9])
    """
    return _max_pool(1, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    x: Any, kernel_size: Setting, stride: Setting | None = None, padding: Setting = 0,
    dilation: Setting = 1, ceil_mode: bool = False,
) -> Node:  # fmt: skip
    """`a[..s, h, w] -> a[..s, h//k, w//k]`: the greatest value of each window.

    The stride defaults to the kernel's size, and `ceil_mode` keeps a last window that is cut short.
    The gradient goes to the first of a window's greatest values.

    >>> gorg.nn.max_pool2d(gorg.input("x", "f32[n, 3, h, 28]"), 2).type
    f32[n, 3, h//2, 14]
    """
    return _max_pool(2, x, kernel_size, stride, padding, dilation, ceil_mode)


def _avg_pool(
    rank: int, x: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, with_pad: bool
) -> Node:
    given = floating(x)
    node = widened(given)
    slides, taps, counts = _windows(rank, node, kernel_size, stride, padding, 1, ceil_mode)
    total = SumPool(slides, taps)(node, counts)
    if not ceil_mode and (with_pad or not any(slide.before for slide in slides)):
        return astype(total / math.prod(taps), given.dtype)
    extents = last_sizes(node, rank)
    if with_pad:
        extents = tuple(h + 2 * s.before for h, s in zip(extents, slides, strict=True))
        slides = tuple(Slide(slide.stride, 1, 0, 0) for slide in slides)
    divisor = SumPool(slides, taps)(splat(extents, node.dtype, fill=1), counts)
    return astype(total / divisor, given.dtype)


def avg_pool1d(
    x: Any, kernel_size: Setting, stride: Setting | None = None, padding: Setting = 0,
    ceil_mode: bool = False, count_include_pad: bool = True,
) -> Node:  # fmt: skip
    """`forall a: Float. a[..s, n] -> a[..s, n//k]`: `avg_pool2d`, along one axis.

    >>> gorg.evaluate(gorg.nn.avg_pool1d([1, 3, 2, 0], 2))
    array([2., 1.])
    """
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    x: Any, kernel_size: Setting, stride: Setting | None = None, padding: Setting = 0,
    ceil_mode: bool = False, count_include_pad: bool = True,
) -> Node:  # fmt: skip
    """`forall a: Float. a[..s, h, w] -> a[..s, h//k, w//k]`: the mean of each window.

    The padding counts as zeros, or with `count_include_pad=False` not at all.

    >>> gorg.evaluate(gorg.nn.avg_pool2d([[1, 2], [3, 6]], 2))
    array([[3.]])
    """
    return _avg_pool(2, x, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _targets(name: str, value: Any, present: Sequence[Size]) -> list[Size]:
    """A size for each axis. None keeps the one that it has."""
    given = list(value) if isinstance(value, tuple | list) else [value] * len(present)
    if len(given) != len(present) or not all(x is None or symbolic.is_size(x) for x in given):
        refuse(f"{name} is a size, or {len(present)} of them, not {value!r}", BadValueError)
    found = [h if x is None else symbolic.as_size(x) for x, h in zip(given, present, strict=True)]
    if any(sizes.is_nonnegative(-size) for size in found):
        refuse(f"{name} must be at least 1, not {value!r}", BadValueError)
    return found


def adaptive_avg_pool2d(x: Any, output_size: Any) -> Node:
    """`forall a: Float. a[..s, h, w] -> a[..s, p, q]`: means over a grid of that many windows.

    An `output_size` of 1 is global pooling.

    >>> gorg.nn.adaptive_avg_pool2d(gorg.input("x", "f32[n, 64, h, w]"), 1).type
    f32[n, 64, 1, 1]
    """
    x = floating(x)
    y = widened(x)
    present = last_sizes(y, 2)
    wanted = _targets("output_size", output_size, present)
    if wanted == [1, 1]:
        return astype(y.mean((-2, -1), keepdims=True), x.dtype)
    for axis, size, count in zip((-2, -1), present, wanted, strict=True):
        length, parts = (symbolic.public(n, as_node) for n in (size, count))
        starts = iota(count) * length // parts
        ends = ((iota(count) + 1) * length + parts - 1) // parts
        places = starts[:, None] + iota(sizes.ceil_divide(size, count) + 1)
        is_inside = rearrange(places < ends[:, None], 0, [None] * (-axis - 1))
        picked = by_indices(y, call("minimum", places, length - 1), axis)
        widths = rearrange(astype(ends - starts, y.dtype), 0, [None] * (-axis - 1))
        y = where(is_inside, picked, 0).sum(axis) / widths
    return astype(y, x.dtype)


def interpolate(x: Any, size: Any = None, scale_factor: Any = None, mode: str = "nearest") -> Node:
    """`a[n, c, h, w] -> a[n, c, k*h, k*w]`: each element repeated, along all axes after the second.

    Give the new `size`, or a whole `scale_factor`, once or for each axis.

    >>> gorg.evaluate(gorg.nn.interpolate([[[1, 2]]], scale_factor=2))
    array([[[1, 1, 2, 2]]])
    """
    x = as_data(x)
    if mode != "nearest":
        refuse(f"the only mode is 'nearest', not {mode!r}", BadValueError)
    if (size is None) == (scale_factor is None):
        refuse("give either size or scale_factor", BadValueError)
    rank = x.ndim - 2
    if rank < 1:
        refuse(f"x has a batch axis, channels, and at least one more axis, unlike {x.type}")
    present = last_sizes(x, rank)
    if size is None:
        given = scale_factor if isinstance(scale_factor, tuple | list) else [scale_factor]
        whole = [int(k) if isinstance(k, float) and k.is_integer() else k for k in given]
        factors = per_axis("scale_factor", whole, rank, 1)
        extents = splat(tuple(k * h for k, h in zip(factors, present, strict=True)))
        return Spread(tuple(Slide(k, 1, 0, 0) for k in factors), factors)(x, extents)
    result: Node = x
    for axis, (old, new) in enumerate(zip(present, _targets("size", size, present), strict=True)):
        length, count = (symbolic.public(n, as_node) for n in (old, new))
        result = by_indices(result, iota(new) * length // count, axis - rank)
    return result
