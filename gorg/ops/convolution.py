"""Convolution and its two gradients, each one contraction over a view of the image.

All three are derivatives of one sum, of `image * weights * response`, by one of its factors. So
they are each other's gradients. Channels are computed last, where they fill vectors, and
`ir/layouts.py` keeps them there through the ops that follow.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, like
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import absorbing
from gorg.ops.base import Primitive, dims, shape_text
from gorg.ops.windows import Slide, is_inside, or_zero, tap_keys
from gorg.types import sizes
from gorg.types.dtypes import I64
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType

IMAGE, WEIGHTS, RESPONSE = range(3)
# Taps that see only padding are worth skipping if there are this many channels in each.
_SKIPPED_CHANNELS = 32


@attrs.frozen
class Convolution(Primitive):
    """Its operands are the three factors, of which the one that it `gives` is only a blank."""

    gives: int
    slides: tuple[Slide, ...]
    groups: int
    absorbs: bool = False
    """Whether terms with a factor of 0 are left out, as they are in derivatives."""

    def __str__(self) -> str:
        return "convolution"

    def type(self) -> Scheme:
        places, taps = dims(len(self.slides), "h"), dims(len(self.slides), "k")
        counts, conditions = [], [f"o = {self.groups}*(o//{self.groups})"] * (self.groups > 1)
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
        return parse_scheme(f"forall a: Float. {signature} where {', '.join(conditions)}")

    def diff_wrt(self) -> Sequence[bool]:
        return [factor != self.gives for factor in range(3)]

    def do(self, *inputs: np.ndarray) -> Any:
        x, y = (factor for k, factor in enumerate(inputs) if k != self.gives)
        plain = functools.partial(self._convolve, inputs[self.gives].shape)
        return absorbing.sum_of_products(plain, x, y, absorbs=self.absorbs)

    def _convolve(self, shape: tuple[int, ...], *given: np.ndarray) -> Any:
        rank, groups = len(self.slides), self.groups

        def grouped(array: np.ndarray, axis: int) -> Any:
            lead, channels, rest = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
            return array.reshape(int(np.prod(lead)), groups, channels // groups, *rest)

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
            operands[self.gives], operands[factor] = grad, like(inputs[factor])
            result: Node = attrs.evolve(self, gives=factor, absorbs=True)(*operands)
            return result

        return [None if factor == self.gives else by(factor) for factor in range(3)]

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        factors = _Factors(builder, self.slides, self.groups, self.absorbs, *inputs)
        return (factors.image, factors.weights, factors.response)[self.gives]()


@attrs.frozen
class _Factors:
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
            return or_zero(
                x, (*batch, channel, *(h - k for h, k in zip(place, before, strict=True)))
            )

        return self.builder.map((*x.shape[: -self.rank], *extents), element)

    def _has_non_finite(self, x: Tensor, y: Tensor) -> Tensor:
        def of(z: Tensor) -> Expr:
            zero_or_nan = self.builder.reduce("dot", (), z.shape, lambda _, i: z.at(i) * 0)
            return zero_or_nan.at(()).is_nan()

        return self.builder.map((), lambda _: (of(x) | of(y)).cast(I64))

    def _patches(self) -> Callable[[Index, Size, Sequence[Size], Sequence[Size]], Expr]:
        """The function that gives what a tap of a window sees."""
        pairs = list(zip(self.slides, self.x.shape[-self.rank :], strict=True))
        extents = [slide.before + size + slide.after for slide, size in pairs]
        padded = self._padded(self.x, [slide.before for slide in self.slides], extents)

        def at(batch: Index, channel: Size, windows: Sequence[Size], taps: Sequence[Size]) -> Expr:
            triples = zip(self.slides, windows, taps, strict=True)
            return padded.at((*batch, channel, *(s.place(p, k) + s.before for s, p, k in triples)))

        return at

    def response(self) -> Tensor:
        (outs, ins), patches, lead = self.widths, self._patches(), len(self.batch)

        def product(index: Index, inner: Index) -> Expr:
            (*windows, group, o), (*taps, c) = index[lead:], inner
            seen = patches(index[:lead], group * ins + c, windows, taps)
            return self._term(seen, self.w.at((group * outs + o, c, *taps)))

        shape = (*self.batch, *self.y.shape[-self.rank :], self.groups, outs)
        total = self.builder.reduce("dot", shape, (*self.w.shape[2:], ins), product)

        def element(index: Index) -> Expr:
            batch, channel, windows = self._split(index)
            return total.at((*batch, *windows, *_divided(channel, outs)))

        return self.builder.map(self.y.shape, element)

    def weights(self) -> Tensor:
        (outs, ins), patches, lead = self.widths, self._patches(), len(self.batch)

        def product(index: Index, inner: Index) -> Expr:
            (group, *taps, c, o), batch, windows = index, inner[:lead], inner[lead:]
            seen = patches(batch, group * ins + c, windows, taps)
            return self._term(seen, self.y.at((*batch, group * outs + o, *windows)))

        over, taps = (*self.batch, *self.y.shape[-self.rank :]), self.w.shape[2:]
        if self.widths == (1, 1):  # Then it is the groups that are to fill vectors.
            total = self.builder.reduce(
                "dot", (*taps, self.groups), over, lambda i, k: product((i[-1], *i[:-1], 0, 0), k)
            )
            return self.builder.map(self.w.shape, lambda i: total.at((*i[2:], i[0])))
        total = self.builder.reduce("dot", (self.groups, *taps, ins, outs), over, product)

        def element(index: Index) -> Expr:
            group, o = _divided(index[0], outs)
            return total.at((group, *index[2:], index[1], o))

        return self.builder.map(self.w.shape, element)

    def image(self) -> Tensor:
        """Places that are a stride apart see the same taps, and so make one dense convolution."""
        (outs, ins), rank, lead = self.widths, self.rank, len(self.batch)
        slides, taps = self.slides, self.w.shape[2:]
        strides = [slide.stride for slide in slides]
        # With no stride, only every `dilation`th window back has a tap here.
        steps = [slide.dilation if slide.stride == 1 else 1 for slide in slides]
        depths = [
            sizes.ceil_divide(slide.span(k), slide.stride * step)
            for slide, k, step in zip(slides, taps, steps, strict=True)
        ]
        firsts = [slide.before // slide.stride for slide in slides]
        counts = [
            sizes.ceil_divide(size + slide.before, slide.stride) - first
            for slide, size, first in zip(slides, self.x.shape[-rank:], firsts, strict=True)
        ]
        reaches = [(depth - 1) * step for depth, step in zip(depths, steps, strict=True)]
        margins = [reach - first for reach, first in zip(reaches, firsts, strict=True)]
        extents = [reach + count for reach, count in zip(reaches, counts, strict=True)]
        padded, given = self._padded(self.y, margins, extents), self.y.shape[-rank:]
        # As for a small image whose convolution had no padding.
        is_sparse = sizes.is_nonnegative(outs - _SKIPPED_CHANNELS) and sizes.is_nonnegative(
            3 * sizes.product(counts) - 4 * sizes.product(given)
        )

        def tap_at(ahead: Index, phases: Sequence[Size]) -> tuple[list[Size], Expr]:
            found, guard = list[Size](), expr.TRUE
            for k, slide in enumerate(slides):
                back = reaches[k] - ahead[k] * steps[k]
                _, tap, is_tap = slide.covering(phases[k] - slide.before, back, taps[k])
                found, guard = [*found, tap], guard & is_tap
            return found, guard

        def weight(index: Index) -> Expr:
            ahead, (o, *phases, group, c) = index[:rank], index[rank:]
            found, guard = tap_at(ahead, phases)
            return or_zero(self.w, (group * outs + o, c, *found), guard)

        kernel = self.builder.map((*depths, outs, *strides, self.groups, ins), weight)

        def product(index: Index, inner: Index, *, skips_filling: bool = False) -> Expr:
            starts, (*phases, group, c) = index[lead : lead + rank], index[lead + rank :]
            windows = [p + k * step for p, k, step in zip(starts, inner, steps, strict=False)]
            places = tuple(p - margin for p, margin in zip(windows, margins, strict=True))
            seen = padded.at((*index[:lead], group * outs + inner[-1], *windows))
            factor = kernel.at((*inner, *phases, group, c))
            if skips_filling:
                is_real = is_inside(places, given, tap_at(inner, phases)[1])
                return expr.select(is_real, seen * factor, 0)
            if is_sparse:
                seen = expr.sparse(is_inside(places, given), seen)
            return self._term(seen, factor)

        shape, over = (*self.batch, *counts, *strides, self.groups, ins), (*depths, outs)

        def dense() -> list[Tensor]:
            return [self.builder.reduce("dot", shape, over, product)]

        def guarded() -> list[Tensor]:
            term = functools.partial(product, skips_filling=True)
            return [self.builder.reduce("sum", shape, over, term)]

        # The zeros that fill both factors out are no terms, and must not turn infinity into NaN.
        if self.absorbs:
            (total,) = dense()
        else:
            (total,) = self.builder.branch(self._has_non_finite(self.y, self.w), [dense, guarded])

        def element(index: Index) -> Expr:
            batch, channel, place = self._split(index)
            shifted = (h + s.before % s.stride for h, s in zip(place, slides, strict=True))
            starts, phases = zip(*map(_divided, shifted, strides), strict=True)
            return total.at((*batch, *starts, *phases, *_divided(channel, ins)))

        return self.builder.map(self.x.shape, element)


def _divided(position: Size, length: Size) -> tuple[Size, Size]:
    quotient = sizes.floor_divide(position, length)
    return quotient, position - length * quotient
