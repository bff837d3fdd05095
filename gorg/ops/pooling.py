"""The greatest value or the sum of each window, and the way back from windows to places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, blank, last_sizes
from gorg.ir import expr, stages
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops.base import Primitive, dims, shape_text
from gorg.ops.windows import Slide, guarded, tap_keys
from gorg.types import dtypes, sizes
from gorg.types.dtypes import I32
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType


@attrs.frozen
class _Pooling(Primitive):
    """Taps outside the array are left out. A blank gives the last sizes of the result."""

    slides: tuple[Slide, ...]
    taps: tuple[int, ...]

    def __str__(self) -> str:
        return "pool"

    @property
    def rank(self) -> int:
        return len(self.taps)

    def _types(self, text: str) -> Scheme:
        """In `text`, {h} is the places, {p} the windows, and capitals add the leading axes."""
        names = {letter: dims(self.rank, letter) for letter in "hp"}
        shapes = {letter: shape_text(each) for letter, each in names.items()}
        shapes |= {letter.upper(): shape_text("..s", each) for letter, each in names.items()}
        return parse_scheme(text.format(**shapes))

    def _keys(self, places: Sequence[int], windows: Sequence[int]) -> list[tuple[int, Any, Any]]:
        """Each tap's number, and the NumPy indices of its windows and of its places."""
        found = tap_keys(self.slides, self.taps, places[-self.rank :], windows[-self.rank :])
        return [
            (int(np.ravel_multi_index(tap, self.taps)), (..., *p), (..., *h)) for tap, p, h in found
        ]

    def _seen(self, x: Tensor, index: Index, taps: Index) -> tuple[Expr, Expr]:
        places = map(Slide.place, self.slides, index[-self.rank :], taps)
        return guarded(x, (*index[: -self.rank], *places))

    def _number(self, taps: Sequence[Size]) -> Expr:
        number: Size = 0
        for tap, count in zip(taps, self.taps, strict=True):
            number = number * count + tap
        return (
            expr.const(number, I32)
            if isinstance(number, int)
            else expr.index_value(number).cast(I32)
        )

    def _blank(self, node: Node) -> Node:
        return blank(last_sizes(node, self.rank))


@attrs.frozen
class MaxPool(_Pooling):
    def type(self) -> Scheme:
        return self._types("forall a: Num. a{H} -> b{p} -> a{P}")

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, *inputs: np.ndarray) -> Any:
        x, windows = inputs[0], inputs[1].shape
        result = np.full(x.shape[: -self.rank] + windows, dtypes.limits(x.dtype)[0], x.dtype)
        for _, p, h in self._keys(x.shape, windows):
            result[p] = np.maximum(result[p], x[h])
        return result

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        winners = Winner(self.slides, self.taps)(inputs[0], output)
        return Spread(self.slides, self.taps, True)(grad, self._blank(inputs[0]), winners), None

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        def element(index: Index, taps: Index) -> Expr:
            least = stages.identity("max", inputs[0].dtype)
            return expr.select(*self._seen(inputs[0], index, taps), least)

        return builder.reduce("max", result.shape.sizes, self.taps, element)


@attrs.frozen
class Winner(_Pooling):
    """The number of each window's first tap that is NaN, or else is its greatest value."""

    def type(self) -> Scheme:
        return self._types("a{H} -> a{P} -> i32{P}")

    def diff_wrt(self) -> Sequence[bool]:
        return False, False

    def do(self, *inputs: np.ndarray) -> Any:
        x, greatest = inputs
        result = np.full(greatest.shape, math.prod(self.taps), np.int32)
        for number, p, h in reversed(self._keys(x.shape, greatest.shape)):
            result[p][(x[h] == greatest[p]) | np.isnan(x[h])] = number
        return result

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        def element(index: Index, taps: Index) -> Expr:
            inside, value = self._seen(inputs[0], index, taps)
            wins = inside & (value.equals(inputs[1].at(index)) | value.is_nan())
            return expr.select(wins, self._number(taps), math.prod(self.taps))

        return builder.reduce("min", result.shape.sizes, self.taps, element)


@attrs.frozen
class _Linear(_Pooling):
    picks: bool = False
    """Whether a third operand has the number of the one tap that counts, for each window."""

    def diff_wrt(self) -> Sequence[bool]:
        return [True, False, *[False] * self.picks]

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        other = (Spread if isinstance(self, SumPool) else SumPool)(
            self.slides, self.taps, self.picks
        )
        return [other(grad, self._blank(inputs[0]), *inputs[2:]), *[None] * len(inputs[1:])]


@attrs.frozen
class SumPool(_Linear):
    def type(self) -> Scheme:
        return self._types(f"forall a: Num. a{{H}} -> b{{p}}{' -> i32{P}' * self.picks} -> a{{P}}")

    def do(self, *inputs: np.ndarray) -> Any:
        x, windows = inputs[0], inputs[1].shape
        result = np.zeros(x.shape[: -self.rank] + windows, _wide(x))
        for number, p, h in self._keys(x.shape, windows):
            result[p] += np.where(inputs[2][p] == number, x[h], 0) if self.picks else x[h]
        return result.astype(x.dtype)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        def element(index: Index, taps: Index) -> Expr:
            counts, value = self._seen(inputs[0], index, taps)
            if self.picks:
                counts = counts & inputs[2].at(index).equals(self._number(taps))
            return expr.select(counts, value, 0)

        return builder.reduce("sum", result.shape.sizes, self.taps, element)


@attrs.frozen
class Spread(_Linear):
    """Each place gathers from the windows that cover it, so there is no scatter."""

    def type(self) -> Scheme:
        return self._types(f"forall a: Num. a{{P}} -> b{{h}}{' -> i32{P}' * self.picks} -> a{{H}}")

    def do(self, *inputs: np.ndarray) -> Any:
        y, places = inputs[0], inputs[1].shape
        result = np.zeros(y.shape[: -self.rank] + places, _wide(y))
        for number, p, h in self._keys(places, y.shape):
            result[h] += np.where(inputs[2][p] == number, y[p], 0) if self.picks else y[p]
        return result.astype(y.dtype)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        def element(index: Index, back: Index) -> Expr:
            found = map(Slide.covering, self.slides, index[-self.rank :], back, self.taps)
            windows, taps, conditions = zip(*found, strict=True)
            counts, window = expr.TRUE, (*index[: -self.rank], *windows)
            for condition in conditions:
                counts = counts & condition
            counts, value = guarded(inputs[0], window, counts)
            if self.picks:
                counts = counts & inputs[2].at(window, counts).equals(self._number(taps))
            return expr.select(counts, value, 0)

        pairs = zip(self.slides, self.taps, strict=True)
        depths = [sizes.ceil_divide(slide.span(taps), slide.stride) for slide, taps in pairs]
        return builder.reduce("sum", result.shape.sizes, depths, element)


def _wide(x: np.ndarray) -> Any:
    return np.float64 if x.dtype.kind == "f" else x.dtype
