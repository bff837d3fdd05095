"""Convolution and pooling.

They use the ops behind `gorg.nn`'s functions, which follow PyTorch and so cannot pad unevenly.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs

import gorg
from gorg import Node
from gorg.graph.node import splat
from gorg.graph.symbolic import as_sizes
from gorg.onnx.converters.axes import per_channel
from gorg.onnx.protos import UnsupportedError
from gorg.onnx.scope import Converter, Scope, choice
from gorg.onnx.values import dtype
from gorg.ops.windows.convolution import IMAGE, RESPONSE, Convolution
from gorg.ops.windows.pooling import MaxPool, SumPool
from gorg.ops.windows.slide import Slide
from gorg.types import dtypes

Ints = Sequence[int]


def _padding(total: Any) -> int:
    try:
        return int(total)
    except gorg.TypeCheckError:
        raise UnsupportedError(
            f"auto_pad or output_shape asks for padding of {total}, which only a call can tell;"
            " give the image's sizes as numbers, or export explicit pads"
        ) from None


def _padded(slide: Slide, total: int, auto_pad: str) -> Slide:
    """With that much padding, shared between the ends. A negative total is all at the end."""
    before = max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
    return attrs.evolve(slide, before=before, after=total - before)


def _is_same(auto_pad: str) -> Any:
    options = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return choice("auto_pad", auto_pad, options)


def _given_slides(rank: int, strides: Ints, dilations: Ints, pads: Ints) -> list[Slide]:
    if rank > 3:
        raise UnsupportedError(f"gorg's windows have up to 3 axes, not {rank}")
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    pads = pads or [0, 0] * rank
    if min(*strides, *dilations) < 1 or len(strides) != rank:
        raise ValueError(f"strides {strides} or dilations {dilations} make no sense")
    return [Slide(*each) for each in zip(strides, dilations, pads[:rank], pads[rank:], strict=True)]


def _slides(
    x: Node, taps: Ints, auto_pad: str, strides: Ints, dilations: Ints, pads: Ints
) -> tuple[Slide, ...]:
    slides = _given_slides(x.ndim - 2, strides, dilations, pads)
    for k, (slide, size, count) in enumerate(zip(slides, x.shape[2:], taps, strict=True)):
        if _is_same(auto_pad):
            total = (size - 1) // slide.stride * slide.stride + slide.span(count) - size
            total = max(_padding(total), 0) if count > 1 else 0
            slides[k] = _padded(slide, total, auto_pad)
    return tuple(slides)


def _biased(y: Node, bias: Node | None, scope: Scope) -> Node:
    return y if bias is None else y + per_channel("bias", bias, y, scope)


def _check_kernel(w: Node, kernel_shape: Ints, scope: Scope) -> None:
    if kernel_shape:
        scope.require_shape("the weights", w, [*w.shape[:2], *kernel_shape])


def conv(
    x: Node, w: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET", dilations: Ints = (),
    group: int = 1, kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (), scope: Scope,
) -> Node:  # fmt: skip
    _check_kernel(w, kernel_shape, scope)
    slides = _slides(x, w.shape[2:], auto_pad, strides, dilations, pads)
    response = splat(gorg.input("y", shape=[None] * x.ndim).type.shape, x.dtype)
    return _biased(Convolution(RESPONSE, slides, group)(x, w, response), bias, scope)


def conv_transpose(
    x: Node, w: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET", dilations: Ints = (),
    group: int = 1, kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (),
    output_padding: Ints = (), output_shape: Ints = (), scope: Scope,
) -> Node:  # fmt: skip
    _check_kernel(w, kernel_shape, scope)
    rank = x.ndim - 2
    slides = []
    extents = []
    for k, slide in enumerate(_given_slides(rank, strides, dilations, pads)):
        size = x.shape[2 + k]
        extra = output_padding[k] if output_padding else 0
        whole = slide.stride * (size - 1) + extra + slide.span(w.shape[2 + k])
        if output_shape or _is_same(auto_pad):
            wanted = output_shape[k - rank] if output_shape else size * slide.stride
            total = _padding(whole - wanted)
            slide = _padded(slide, total, auto_pad)
        slides.append(attrs.evolve(slide, after=slide.after - extra))
        extents.append(whole - slide.before - slide.after)
    image = splat(as_sizes((x.shape[0], w.shape[1] * group, *extents)), x.dtype)
    return _biased(Convolution(IMAGE, tuple(slides), group)(image, w, x), bias, scope)


@attrs.frozen
class _Windows:
    slides: tuple[Slide, ...]
    taps: tuple[int, ...]
    counts: tuple[Any, ...]

    def pool(self, op: type[MaxPool | SumPool], x: Node) -> Node:
        result: Node = op(self.slides, self.taps)(x, splat(as_sizes(self.counts)))
        return result


def _pooling(function: Converter) -> Converter:
    def convert(
        x: Node, *, kernel_shape: Ints, auto_pad: str = "NOTSET", ceil_mode: int = 0,
        dilations: Ints = (), pads: Ints = (), strides: Ints = (), scope: Scope,
        count_include_pad: int = 0, p: int = 2, storage_order: int = 0,
    ) -> Any:  # fmt: skip
        slides = _slides(x, kernel_shape, auto_pad, strides, dilations, pads)
        counts = []
        for slide, size, taps in zip(slides, x.shape[2:], kernel_shape, strict=True):
            last = size + slide.before + slide.after - slide.span(taps)
            if ceil_mode and auto_pad == "NOTSET":
                # No window starts in the padding at the end.
                last += min(slide.stride - 1, slide.dilation * (taps - 1) - slide.after)
            counts.append(last // slide.stride + 1)
        windows = _Windows(slides, tuple(kernel_shape), tuple(counts))
        options = {"with_pad": count_include_pad, "p": p, "order": storage_order}
        return function(x, windows, outputs=scope.outputs, **options)

    return convert


def _average(x: Node, windows: _Windows, *, with_pad: int, **_: Any) -> Node:
    total = windows.pool(SumPool, x)
    extents = x.shape[2:]
    if with_pad:
        axes = zip(windows.slides, windows.taps, windows.counts, extents, strict=True)
        for slide, taps, count, size in axes:
            overhang = (count - 1) * slide.stride + slide.span(taps) - slide.before - size
            if slide.dilation > 1 and overhang > slide.after:
                raise UnsupportedError(
                    "a dilated window passes the padding, where runtimes differ in what counts"
                )
        pairs = zip(extents, windows.slides, strict=True)
        extents = tuple(size + slide.before + slide.after for size, slide in pairs)
        inside = tuple(Slide(slide.stride, slide.dilation, 0, 0) for slide in windows.slides)
        windows = attrs.evolve(windows, slides=inside)
    return total / windows.pool(SumPool, gorg.ones(extents, x.dtype))


def _lp(x: Node, windows: _Windows, *, p: int, **_: Any) -> Node:
    return windows.pool(SumPool, abs(x) ** p) ** (1 / p)


def _max(x: Node, windows: _Windows, *, outputs: int, order: int, **_: Any) -> list[Node]:
    y = windows.pool(MaxPool, x)
    if outputs == 1:
        return [y]
    places = gorg.arange(math.prod(x.shape)).reshape(x.shape)
    if order:
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = places.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    values = _taps(x, windows, dtypes.limits(dtype(x))[0])
    places = _taps(places, windows, -1)
    is_greatest = (values == y) | (values != values)  # A NaN in the window is its result.
    first = (is_greatest & (places >= 0)).argmax(0, keepdims=True)
    return [y, gorg.take_along_axis(places, first, 0)[0]]


def _taps(x: Node, windows: _Windows, fill: Any) -> Node:
    """Each window's elements, along a new first axis."""
    slides = windows.slides
    parts = []
    widths = [(0, 0), (0, 0), *((slide.before, slide.after + slide.stride) for slide in slides)]
    padded = gorg.pad(x, widths, constant_values=fill)
    for tap in itertools.product(*map(range, windows.taps)):
        key = (
            slice(k * slide.dilation, k * slide.dilation + (n - 1) * slide.stride + 1, slide.stride)
            for k, slide, n in zip(tap, slides, windows.counts, strict=True)
        )
        parts.append(padded[:, :, *key])
    return gorg.stack(parts)


def _globally(function: Converter, x: Node, **options: Any) -> Any:
    return function(x, axis=tuple(range(2, x.ndim)), keepdims=True, **options)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _pooling(_average),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "GlobalAveragePool": lambda x: _globally(gorg.mean, x),
    "GlobalLpPool": lambda x, *, p=2: _globally(gorg.linalg.vector_norm, x, ord=p),
    "GlobalMaxPool": lambda x: _globally(gorg.max, x),
    "LpPool": _pooling(_lp),
    "MaxPool": _pooling(_max),
}
