"""The greatest value or the sum of each window, and the way back from windows to places."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, last_sizes, splat
from gorg.ir import expr, stages
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, dims, flat_position, shape_text
from gorg.ops.windows.slide import POSITIVE, SLIDES, Slide, guarded, tap_keys
from gorg.types import dtypes, sizes
from gorg.types.dtypes import I32
from gorg.types.sizes import Size
from gorg.types.terms import MAX_RANK

_TAPS = saved.tuple_of(POSITIVE)


@attrs.frozen
class _Pooling(Primitive):
    """Taps outside the array are left out. A splat gives the last sizes of the result."""

    slides: tuple[Slide, ...]
    taps: tuple[int, ...]

    title = "pool"

    @property
    def _pattern(self) -> str:
        """The signature, with {h} for places and {p} for windows. Capitals add leading axes."""
        raise NotImplementedError

    @property
    def rank(self) -> int:
        return len(self.taps)

    def is_valid(self, operands: int) -> bool:
        return 0 < len(self.slides) == len(self.taps) <= MAX_RANK

    @property
    def signature(self) -> str:
        names = {letter: dims(self.rank, letter) for letter in "hp"}
        shapes = {letter: shape_text(each) for letter, each in names.items()}
        shapes |= {letter.upper(): shape_text("..s", each) for letter, each in names.items()}
        return self._pattern.format(**shapes)

    def _keys(self, places: Sequence[int], windows: Sequence[int]) -> list[tuple[int, Any, Any]]:
        """Each tap's number, and the NumPy indices of its windows and of its places."""
        found = tap_keys(self.slides, self.taps, places[-self.rank :], windows[-self.rank :])
        return [
            (int(np.ravel_multi_index(tap, self.taps)), (..., *p), (..., *h)) for tap, p, h in found
        ]

    def _seen(self, x: Tensor, index: Index, taps: Index) -> tuple[Expr, Expr]:
        """Whether this tap of the window at `index` is inside `x`, and its element if so."""
        places = map(Slide.place, self.slides, index[-self.rank :], taps)
        return guarded(x, (*index[: -self.rank], *places))

    def _number(self, taps: Sequence[Size]) -> Expr:
        """Of a tap, counted through the window in C order."""
        number = flat_position(taps, self.taps)
        if isinstance(number, int):
            return expr.const(number, I32)
        return expr.index_value(number).cast(I32)

    def _splat(self, node: Node) -> Node:
        return splat(last_sizes(node, self.rank))


@saved.op("MaxPool", slides=SLIDES, taps=_TAPS)
@attrs.frozen
class MaxPool(_Pooling):
    _pattern = "forall a: Num. a{H} -> b{p} -> a{P}"

    def do(self, x: np.ndarray, windows: np.ndarray) -> Any:
        result = np.full(x.shape[: -self.rank] + windows.shape, dtypes.limits(x.dtype)[0], x.dtype)
        for _, p, h in self._keys(x.shape, windows.shape):
            result[p] = np.maximum(result[p], x[h])
        return result

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        winners = Winner(self.slides, self.taps)(inputs[0], output)
        spread = Spread(self.slides, self.taps, picks=True)
        return spread(grad, self._splat(inputs[0]), winners), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, windows: Tensor) -> Tensor:
        def element(index: Index, taps: Index) -> Expr:
            least = stages.identity("max", x.dtype)
            return expr.select(*self._seen(x, index, taps), least)

        return builder.reduce("max", shape, self.taps, element)


@saved.op("Winner", slides=SLIDES, taps=_TAPS)
@attrs.frozen
class Winner(_Pooling):
    """The number of each window's first tap that is NaN, or else is its greatest value."""

    _pattern = "a{H} -> a{P} -> i32{P}"

    def do(self, x: np.ndarray, greatest: np.ndarray) -> Any:
        result = np.full(greatest.shape, math.prod(self.taps), np.int32)
        for number, p, h in reversed(self._keys(x.shape, greatest.shape)):
            result[p][(x[h] == greatest[p]) | np.isnan(x[h])] = number
        return result

    def lower(self, builder: Builder, shape: Index, x: Tensor, greatest: Tensor) -> Tensor:
        def element(index: Index, taps: Index) -> Expr:
            inside, value = self._seen(x, index, taps)
            wins = inside & (value.equals(greatest.at(index)) | value.is_nan())
            return expr.select(wins, self._number(taps), math.prod(self.taps))

        return builder.reduce("min", shape, self.taps, element)


@attrs.frozen
class _Linear(_Pooling):
    picks: bool = False
    """Whether a third operand has the number of the one tap that counts, for each window."""

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        transpose = Spread if isinstance(self, SumPool) else SumPool
        x, _, *winners = inputs
        to_x = transpose(self.slides, self.taps, self.picks)(grad, self._splat(x), *winners)
        return [to_x, *[None] * len(inputs[1:])]


@saved.op("SumPool", slides=SLIDES, taps=_TAPS, picks=saved.FLAG)
@attrs.frozen
class SumPool(_Linear):
    @property
    def _pattern(self) -> str:
        return "forall a: Num. a{H} -> b{p}" + " -> i32{P}" * self.picks + " -> a{P}"

    def do(self, x: np.ndarray, windows: np.ndarray, *winners: np.ndarray) -> Any:
        result = np.zeros(x.shape[: -self.rank] + windows.shape, dtypes.INFO[x.dtype].accumulator)
        for number, p, h in self._keys(x.shape, windows.shape):
            result[p] += np.where(winners[0][p] == number, x[h], 0) if self.picks else x[h]
        return result.astype(x.dtype)

    def lower(
        self, builder: Builder, shape: Index, x: Tensor, windows: Tensor, *winners: Tensor
    ) -> Tensor:
        def element(index: Index, taps: Index) -> Expr:
            counts, value = self._seen(x, index, taps)
            if self.picks:
                counts = counts & winners[0].at(index).equals(self._number(taps))
            return expr.select(counts, value, 0)

        return builder.reduce("sum", shape, self.taps, element)


@saved.op("Spread", slides=SLIDES, taps=_TAPS, picks=saved.FLAG)
@attrs.frozen
class Spread(_Linear):
    """Each place gathers from the windows that cover it, so there is no scatter."""

    @property
    def _pattern(self) -> str:
        return "forall a: Num. a{P} -> b{h}" + " -> i32{P}" * self.picks + " -> a{H}"

    def do(self, y: np.ndarray, places: np.ndarray, *winners: np.ndarray) -> Any:
        result = np.zeros(y.shape[: -self.rank] + places.shape, dtypes.INFO[y.dtype].accumulator)
        for number, p, h in self._keys(places.shape, y.shape):
            result[h] += np.where(winners[0][p] == number, y[p], 0) if self.picks else y[p]
        return result.astype(y.dtype)

    def lower(
        self, builder: Builder, shape: Index, y: Tensor, places: Tensor, *winners: Tensor
    ) -> Tensor:
        def element(index: Index, back: Index) -> Expr:
            found = map(Slide.covering, self.slides, index[-self.rank :], back, self.taps)
            windows, taps, conditions = zip(*found, strict=True)
            window = (*index[: -self.rank], *windows)
            covers = functools.reduce(operator.and_, conditions)
            counts, value = guarded(y, window, covers)
            if self.picks:
                counts = counts & winners[0].at(window, counts).equals(self._number(taps))
            return expr.select(counts, value, 0)

        pairs = zip(self.slides, self.taps, strict=True)
        depths = [sizes.ceil_divide(slide.span(taps), slide.stride) for slide, taps in pairs]
        return builder.reduce("sum", shape, depths, element)
