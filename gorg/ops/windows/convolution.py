"""Convolution and its two gradients, each one contraction over a view of the image.

All three are derivatives of one sum, of `image * weights * response`, by one of its factors. So
they are each other's gradients. Channels are computed last, where they fill vectors, and
`ir/passes/views.py` keeps them there through the ops that follow.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, like
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, dims, divide, shape_text
from gorg.ops.products import absorbing
from gorg.ops.windows.slide import POSITIVE, SLIDES, Slide, is_inside, or_zero, tap_keys
from gorg.types import sizes
from gorg.types.dtypes import I64
from gorg.types.sizes import Size

IMAGE, WEIGHTS, RESPONSE = range(3)
# Taps that see only padding are worth skipping if there are this many channels in each.
_SKIPPED_CHANNELS = 32


@saved.op(
    "Convolution",
    gives=saved.one_of(IMAGE, WEIGHTS, RESPONSE),
    slides=SLIDES,
    groups=POSITIVE,
    absorbs=saved.FLAG,
)
@attrs.frozen
class Convolution(Primitive):
    """Its operands are the three factors, of which the one that it `gives` is only a splat."""

    gives: int
    slides: tuple[Slide, ...]
    groups: int
    absorbs: bool = False
    """Whether terms with a factor of 0 are left out, as they are in derivatives."""

    title = "convolution"

    @property
    def signature(self) -> str:
        places = dims(len(self.slides), "h")
        taps = dims(len(self.slides), "k")
        counts = []
        conditions = [f"o = {self.groups}*(o//{self.groups})"] if self.groups > 1 else []
        for slide, h, k in zip(self.slides, places, taps, strict=True):
            room = f"{h} {slide.before + slide.after - 1:+} - {slide.dilation}*({k} - 1)"
            counts.append(f"({room})//{slide.stride} + 1")
            conditions += [f"{room} >= 0", f"{k} >= 1"]
        types = [
            f"a{shape_text('..s', f'{self.groups}*c', places)}",
            f"a{shape_text('o', 'c', taps)}",
            f"a{shape_text('..s', 'o', counts)}",
        ]
        signature = " -> ".join([*types, types[self.gives]])
        return f"forall a: Float. {signature} where {', '.join(conditions)}"

    def diff_wrt(self) -> Sequence[bool]:
        return [factor != self.gives for factor in range(3)]

    def do(self, *inputs: np.ndarray) -> Any:
        x, y = (factor for k, factor in enumerate(inputs) if k != self.gives)
        plain = functools.partial(self._convolve, inputs[self.gives].shape)
        return absorbing.sum_of_products(plain, x, y, absorbs=self.absorbs)

    def _convolve(self, shape: tuple[int, ...], *given: np.ndarray) -> Any:
        rank = len(self.slides)

        def grouped(array: np.ndarray, axis: int) -> Any:
            """A view with the axes: batch, group, channel of the group, and the rest."""
            batch = math.prod(array.shape[:axis])
            channels, *rest = array.shape[axis:]
            return array.reshape(batch, self.groups, channels // self.groups, *rest)

        result = np.zeros(shape)
        factors = [*given[: self.gives], result, *given[self.gives :]]
        x, w, y = map(grouped, factors, (-rank - 1, 0, -rank - 1))
        slides = self.slides
        if self.gives != IMAGE:  # The padding is multiplied too, as an infinite weight shows.
            x = np.pad(x, [(0, 0)] * 3 + [(s.before, max(s.after, 0)) for s in slides])
            slides = tuple(Slide(s.stride, s.dilation, 0, 0) for s in slides)
        space = "pqr"[:rank]
        letters = [f"ngc{space}", "goc", f"ngo{space}"]
        wanted = letters.pop(self.gives)
        for tap, windows, places in tap_keys(slides, w.shape[4:], x.shape[3:], y.shape[3:]):
            parts = [x[..., *places], w[0, ..., *tap], y[..., *windows]]
            total = parts.pop(self.gives)
            total += np.einsum(f"{','.join(letters)}->{wanted}", *parts, optimize=True)
        return result.astype(given[0].dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        def by(factor: int) -> Node:
            operands = list(inputs)
            operands[self.gives] = grad
            operands[factor] = like(inputs[factor])
            return attrs.evolve(self, gives=factor, absorbs=True)(*operands)

        return [None if factor == self.gives else by(factor) for factor in range(3)]

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        factors = _Factors(builder, self.slides, self.groups, self.absorbs, *inputs)
        return (factors.image, factors.weights, factors.response)[self.gives]()

    def is_valid(self, operands: int) -> bool:
        return 0 < len(self.slides) <= 3


@attrs.frozen
class _Phases:
    """One axis of the image, as its gradient sees it.

    Places that are a stride apart see the same taps. So each of the `stride` phases is a dense
    convolution of the padded response, whose kernel is some of the taps in reverse.
    """

    slide: Slide
    taps: Size
    step: int
    """Between the windows that the dense kernel reads."""
    depth: Size
    """The length of the dense kernel."""
    reach: Size
    """From the first window that it reads to the last."""
    count: Size
    """The places in each phase."""
    margin: Size
    """The padding before the response."""

    @classmethod
    def of(cls, slide: Slide, taps: Size, size: Size) -> _Phases:
        # With no stride, only every `dilation`th window back has a tap at a place.
        step = slide.dilation if slide.stride == 1 else 1
        depth = sizes.ceil_divide(slide.span(taps), slide.stride * step)
        reach = (depth - 1) * step
        in_padding = slide.before // slide.stride
        count = sizes.ceil_divide(size + slide.before, slide.stride) - in_padding
        return cls(slide, taps, step, depth, reach, count, margin=reach - in_padding)


def _original_taps(
    axes: Sequence[_Phases], dense: Sequence[Size], phases: Sequence[Size]
) -> tuple[Index, Expr]:
    """The taps that an element of the dense kernel stands for, and whether there are any."""
    taps = []
    guard: Expr = expr.TRUE
    for axis, position, phase in zip(axes, dense, phases, strict=True):
        back = axis.reach - position * axis.step
        _, tap, is_tap = axis.slide.covering(phase - axis.slide.before, back, axis.taps)
        taps.append(tap)
        guard = guard & is_tap
    return tuple(taps), guard


@attrs.frozen
class _Factors:
    """Lowers any one of the image `x`, the weights `w` and the response `y` from the others."""

    builder: Builder
    slides: tuple[Slide, ...]
    groups: int
    absorbs: bool
    x: Tensor
    w: Tensor
    y: Tensor

    @property
    def rank(self) -> int:
        return len(self.slides)

    @property
    def batch(self) -> Index:
        return self.x.shape[: -self.rank - 1]

    @property
    def windows(self) -> Index:
        return self.y.shape[-self.rank :]

    @property
    def widths(self) -> tuple[Size, Size]:
        """The channels of one group, going out and coming in."""
        return self.w.shape[0] // self.groups, self.w.shape[1]

    def _term(self, x: Expr, y: Expr) -> Expr:
        return absorbing.term(x, y, absorbs=self.absorbs)

    def _split(self, index: Index) -> tuple[Index, Size, Index]:
        """The batch, the channel and the place."""
        return index[: -self.rank - 1], index[-self.rank - 1], index[-self.rank :]

    def _padded(self, x: Tensor, before: Sequence[Size], extents: Sequence[Size]) -> Tensor:
        """In memory, so that the contraction's inner loop has no conditions."""

        def element(index: Index) -> Expr:
            batch, channel, place = self._split(index)
            unpadded = (h - k for h, k in zip(place, before, strict=True))
            return or_zero(x, (*batch, channel, *unpadded))

        return self.builder.map((*x.shape[: -self.rank], *extents), element)

    def _has_non_finite(self, x: Tensor, y: Tensor) -> Tensor:
        def of(z: Tensor) -> Expr:
            zero_or_nan = self.builder.reduce("dot", (), z.shape, lambda _, i: z.at(i) * 0)
            return zero_or_nan.at(()).is_nan()

        return self.builder.map((), lambda _: (of(x) | of(y)).cast(I64))

    def _patches(self) -> Callable[[Index, Size, Sequence[Size], Sequence[Size]], Expr]:
        """The function that gives what a tap of a window sees."""
        pairs = zip(self.slides, self.x.shape[-self.rank :], strict=True)
        extents = [slide.before + size + slide.after for slide, size in pairs]
        padded = self._padded(self.x, [slide.before for slide in self.slides], extents)

        def at(batch: Index, channel: Size, windows: Sequence[Size], taps: Sequence[Size]) -> Expr:
            triples = zip(self.slides, windows, taps, strict=True)
            return padded.at((*batch, channel, *(s.place(p, k) + s.before for s, p, k in triples)))

        return at

    def response(self) -> Tensor:
        outs, ins = self.widths
        patches = self._patches()
        lead = len(self.batch)

        def product(index: Index, inner: Index) -> Expr:
            *windows, group, o = index[lead:]
            *taps, c = inner
            seen = patches(index[:lead], group * ins + c, windows, taps)
            return self._term(seen, self.w.at((group * outs + o, c, *taps)))

        shape = (*self.batch, *self.windows, self.groups, outs)
        total = self.builder.reduce("dot", shape, (*self.w.shape[2:], ins), product)

        def element(index: Index) -> Expr:
            batch, channel, windows = self._split(index)
            return total.at((*batch, *windows, *divide(channel, outs)))

        return self.builder.map(self.y.shape, element)

    def weights(self) -> Tensor:
        outs, ins = self.widths
        patches = self._patches()
        lead = len(self.batch)

        def product(index: Index, inner: Index) -> Expr:
            group, *taps, c, o = index
            batch = inner[:lead]
            windows = inner[lead:]
            seen = patches(batch, group * ins + c, windows, taps)
            return self._term(seen, self.y.at((*batch, group * outs + o, *windows)))

        over = (*self.batch, *self.windows)
        taps = self.w.shape[2:]
        total = self.builder.reduce("dot", (self.groups, *taps, ins, outs), over, product)

        def element(index: Index) -> Expr:
            group, o = divide(index[0], outs)
            return total.at((group, *index[2:], index[1], o))

        return self.builder.map(self.w.shape, element)

    def image(self) -> Tensor:
        """Its phases, interleaved."""
        _, ins = self.widths
        axes = list(map(_Phases.of, self.slides, self.w.shape[2:], self.x.shape[-self.rank :]))
        total = self._image_by_phase(axes)

        def element(index: Index) -> Expr:
            batch, channel, place = self._split(index)
            pairs = zip(place, self.slides, strict=True)
            divided = [divide(h + s.before % s.stride, s.stride) for h, s in pairs]
            starts, phases = zip(*divided, strict=True)
            return total.at((*batch, *starts, *phases, *divide(channel, ins)))

        return self.builder.map(self.x.shape, element)

    def _dense_kernel(self, axes: Sequence[_Phases]) -> Tensor:
        """Its axes are: taps, channel out, phases, group, channel in."""
        outs, ins = self.widths

        def weight(index: Index) -> Expr:
            o, *phases, group, c = index[self.rank :]
            taps, is_tap = _original_taps(axes, index[: self.rank], phases)
            return or_zero(self.w, (group * outs + o, c, *taps), is_tap)

        depths = [axis.depth for axis in axes]
        strides = [slide.stride for slide in self.slides]
        return self.builder.map((*depths, outs, *strides, self.groups, ins), weight)

    def _image_by_phase(self, axes: Sequence[_Phases]) -> Tensor:
        """Its axes are: batch, places in a phase, phases, group, channel."""
        outs, _ = self.widths
        lead = len(self.batch)
        counts = [axis.count for axis in axes]
        margins = [axis.margin for axis in axes]
        padded = self._padded(self.y, margins, [axis.reach + axis.count for axis in axes])
        kernel = self._dense_kernel(axes)
        # A quarter or more of the terms are padding, as for a small image that had none itself.
        is_sparse = sizes.is_nonnegative(outs - _SKIPPED_CHANNELS) and sizes.is_nonnegative(
            3 * sizes.product(counts) - 4 * sizes.product(self.windows)
        )

        def product(index: Index, inner: Index, *, skips_filling: bool = False) -> Expr:
            starts = index[lead : lead + self.rank]
            *phases, group, c = index[lead + self.rank :]
            *dense, o = inner
            windows = [p + k * axis.step for p, k, axis in zip(starts, dense, axes, strict=True)]
            unpadded = tuple(p - margin for p, margin in zip(windows, margins, strict=True))
            seen = padded.at((*index[:lead], group * outs + o, *windows))
            factor = kernel.at((*inner, *phases, group, c))
            if skips_filling:
                _, is_tap = _original_taps(axes, dense, phases)
                return expr.select(is_inside(unpadded, self.windows, is_tap), seen * factor, 0)
            if is_sparse:
                seen = expr.sparse(is_inside(unpadded, self.windows), seen)
            return self._term(seen, factor)

        over = kernel.shape[: self.rank + 1]
        shape = (*self.batch, *counts, *kernel.shape[self.rank + 1 :])

        def plain() -> list[Tensor]:
            return [self.builder.reduce("dot", shape, over, product)]

        def guarded() -> list[Tensor]:
            term = functools.partial(product, skips_filling=True)
            return [self.builder.reduce("sum", shape, over, term)]

        if self.absorbs:
            return plain()[0]
        # The zeros that fill both factors out are no terms, and must not turn infinity into NaN.
        return self.builder.branch(self._has_non_finite(self.y, self.w), [plain, guarded])[0]
