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
from gorg.graph.node import blank
from gorg.graph.symbolic import as_sizes
from gorg.onnx.converter import Converter, Site, choice
from gorg.onnx.converters.indexing import per_channel
from gorg.onnx.converters.reductions import least
from gorg.onnx.protos import UnsupportedError
from gorg.onnx.values import dtype
from gorg.ops.convolution import IMAGE, RESPONSE, Convolution
from gorg.ops.pooling import MaxPool, SumPool
from gorg.ops.windows import Slide

Ints = Sequence[int]


def _padding(total: Any) -> int:
    try:
        return int(total)
    except gorg.TypeCheckError:
        raise UnsupportedError(
            f"auto_pad or output_shape asks for padding of {total}, which only a call can tell;"
            " give the image's sizes as numbers, or export explicit pads"
        ) from None


def _uneven(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _is_same(auto_pad: str) -> Any:
    kinds = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return choice("auto_pad", auto_pad, kinds)


def _given_slides(rank: int, strides: Ints, dilations: Ints, pads: Ints) -> list[Slide]:
    if rank > 3:
        raise UnsupportedError(f"gorg's windows have up to 3 axes, not {rank}")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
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
            slides[k] = Slide(slide.stride, slide.dilation, *_uneven(total, auto_pad))
    return tuple(slides)


def _biased(y: Node, bias: Node | None, site: Site) -> Node:
    return y if bias is None else y + per_channel("bias", bias, y, site)


def _check_kernel(w: Node, kernel_shape: Ints, site: Site) -> None:
    if kernel_shape:
        site.require_shape("the weights", w, [*w.shape[:2], *kernel_shape])


def conv(
    x: Node, w: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET", dilations: Ints = (),
    group: int = 1, kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (), site: Site,
) -> Node:  # fmt: skip
    _check_kernel(w, kernel_shape, site)
    slides = _slides(x, w.shape[2:], auto_pad, strides, dilations, pads)
    response = blank(gorg.input("y", shape=[None] * x.ndim).type.shape, x.dtype)
    return _biased(Convolution(RESPONSE, slides, group)(x, w, response), bias, site)


def conv_transpose(
    x: Node, w: Node, bias: Node | None = None, *, auto_pad: str = "NOTSET", dilations: Ints = (),
    group: int = 1, kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (),
    output_padding: Ints = (), output_shape: Ints = (), site: Site,
) -> Node:  # fmt: skip
    _check_kernel(w, kernel_shape, site)
    rank, slides, extents = x.ndim - 2, [], []
    for k, slide in enumerate(_given_slides(rank, strides, dilations, pads)):
        size, extra = x.shape[2 + k], output_padding[k] if output_padding else 0
        whole = slide.stride * (size - 1) + extra + slide.span(w.shape[2 + k])
        before, after = slide.before, slide.after
        if output_shape or _is_same(auto_pad):
            wanted = output_shape[k - rank] if output_shape else size * slide.stride
            total = _padding(whole - wanted)
            before, after = _uneven(total, auto_pad) if total > 0 else (0, total)
        slides.append(Slide(slide.stride, slide.dilation, before, after - extra))
        extents.append(whole - before - after)
    image = blank(as_sizes((x.shape[0], w.shape[1] * group, *extents)), x.dtype)
    return _biased(Convolution(IMAGE, tuple(slides), group)(image, w, x), bias, site)


@attrs.frozen
class _Windows:
    slides: tuple[Slide, ...]
    taps: tuple[int, ...]
    counts: tuple[Any, ...]

    def pool(self, op: type[MaxPool | SumPool], x: Node) -> Node:
        result: Node = op(self.slides, self.taps)(x, blank(as_sizes(self.counts)))
        return result


def _pooling(function: Converter) -> Converter:
    def convert(
        x: Node, *, kernel_shape: Ints, auto_pad: str = "NOTSET", ceil_mode: int = 0,
        dilations: Ints = (), pads: Ints = (), strides: Ints = (), site: Site,
        count_include_pad: int = 0, p: int = 2, storage_order: int = 0,
    ) -> Any:  # fmt: skip
        slides, counts = _slides(x, kernel_shape, auto_pad, strides, dilations, pads), []
        for slide, size, taps in zip(slides, x.shape[2:], kernel_shape, strict=True):
            last = size + slide.before + slide.after - slide.span(taps)
            if ceil_mode and auto_pad == "NOTSET":
                # No window starts in the padding at the end.
                last += min(slide.stride - 1, slide.dilation * (taps - 1) - slide.after)
            counts.append(last // slide.stride + 1)
        windows = _Windows(slides, tuple(kernel_shape), tuple(counts))
        options = {"with_pad": count_include_pad, "p": p, "order": storage_order}
        return function(x, windows, outputs=site.outputs, **options)

    return convert


def _average(x: Node, windows: _Windows, *, with_pad: int, **_: Any) -> Node:
    total, extents = windows.pool(SumPool, x), x.shape[2:]
    if with_pad:
        for slide, taps, count, size in zip(
            *attrs.astuple(windows, recurse=False), extents, strict=True
        ):
            overhang = (count - 1) * slide.stride + slide.span(taps) - slide.before - size
            if slide.dilation > 1 and overhang > slide.after:
                raise UnsupportedError(
                    "a dilated window passes the padding, where runtimes differ in what counts"
                )
        extents = tuple(
            n + s.before + s.after for n, s in zip(extents, windows.slides, strict=True)
        )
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
    values, places = _taps(x, windows, least(dtype(x))), _taps(places, windows, -1)
    first = (((values == y) | (values != values)) & (places >= 0)).argmax(0, keepdims=True)
    return [y, gorg.take_along_axis(places, first, 0)[0]]


def _taps(x: Node, windows: _Windows, fill: Any) -> Node:
    """Each window's elements, along a new first axis."""
    slides, parts = windows.slides, []
    widths = [(0, 0), (0, 0), *((slide.before, slide.after + slide.stride) for slide in slides)]
    padded = gorg.pad(x, widths, constant_values=fill)
    for tap in itertools.product(*map(range, windows.taps)):
        key = (
            slice(k * slide.dilation, k * slide.dilation + (n - 1) * slide.stride + 1, slide.stride)
            for k, slide, n in zip(tap, slides, windows.counts, strict=True)
        )
        parts.append(padded[:, :, *key])
    return gorg.stack(parts)


def _globally(function: Converter) -> Converter:
    return lambda x: function(x, axis=tuple(range(2, x.ndim)), keepdims=True)


def global_lp_pool(x: Node, *, p: int = 2) -> Node:
    return gorg.linalg.vector_norm(x, axis=tuple(range(2, x.ndim)), keepdims=True, ord=p)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _pooling(_average),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "GlobalAveragePool": _globally(gorg.mean),
    "GlobalLpPool": global_lp_pool,
    "GlobalMaxPool": _globally(gorg.max),
    "LpPool": _pooling(_lp),
    "MaxPool": _pooling(_max),
}
