"""How a window slides along one axis, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from gorg.ir import expr
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.types.sizes import Size

# What a saved file may hold. The limit is such that a product of two still fits an index.
_MAX_WINDOW = 2**31 - 1
_MARGIN = saved.between(-_MAX_WINDOW, _MAX_WINDOW)
POSITIVE = saved.between(1, _MAX_WINDOW)


@saved.record("Slide", stride=POSITIVE, dilation=POSITIVE, before=_MARGIN, after=_MARGIN)
@attrs.frozen
class Slide:
    """Tap `k` of window `p` is at `p*stride + k*dilation - before`."""

    stride: int
    dilation: int
    before: int
    after: int

    def span(self, taps: Size) -> Size:
        return self.dilation * (taps - 1) + 1

    def place(self, window: Size, tap: Size) -> Size:
        return window * self.stride + tap * self.dilation - self.before

    def covering(self, place: Size, back: Size, taps: Size) -> tuple[Size, Size, Expr]:
        """The window that is `back` before the last to start by `place`; its tap there, if any."""
        shifted = place + self.before
        offset = shifted % self.stride + back * self.stride
        tap = offset // self.dilation
        is_tap = expr.at_least(0, offset % self.dilation) & expr.at_least(taps - 1, tap)
        return shifted // self.stride - back, tap, is_tap


SLIDES = saved.tuple_of(saved.instance_of(Slide))


def is_inside(index: Index, shape: Index, guard: Expr = expr.TRUE) -> Expr:
    for position, size in zip(index, shape, strict=True):
        guard = guard & expr.at_least(position, 0) & expr.at_least(size - 1, position)
    return guard


def guarded(x: Tensor, index: Index, guard: Expr = expr.TRUE) -> tuple[Expr, Expr]:
    """Whether `guard` holds and the index is inside `x`, and the element there if so."""
    guard = is_inside(index, x.shape, guard)
    return guard, x.at(index, guard)


def or_zero(x: Tensor, index: Index, guard: Expr = expr.TRUE) -> Expr:
    """The element if `guard` holds and the index is inside `x`, or else 0."""
    return expr.select(*guarded(x, index, guard), 0)


def tap_keys(
    slides: Sequence[Slide], taps: Sequence[int], sizes: Sequence[int], counts: Sequence[int]
) -> list[tuple[tuple[int, ...], tuple[slice, ...], tuple[slice, ...]]]:
    """For `do`: each tap, the windows in which it is inside the array, and its places in those."""
    found = []
    for tap in np.ndindex(*taps):
        windows = []
        places = []
        for slide, k, size, count in zip(slides, tap, sizes, counts, strict=True):
            every = np.arange(count) * slide.stride + k * slide.dilation - slide.before
            (inside,) = np.nonzero((every >= 0) & (every < size))
            if not inside.size:
                break
            windows.append(slice(inside[0], inside[-1] + 1))
            places.append(slice(every[inside[0]], every[inside[-1]] + 1, slide.stride))
        else:
            found.append((tap, tuple(windows), tuple(places)))
    return found
