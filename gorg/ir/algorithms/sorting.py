"""Searching as ordinary stages and loops, and sorting too where there is no routine for it.

Everything here finds a position by counting. Each result is then computed on its own, without a
branch, which vectorises on a CPU and fills a device however few the rows are.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from gorg.ir import expr
from gorg.ir.algorithms import ranking
from gorg.ir.builder import Builder
from gorg.ir.expr import Const, Expr, as_index, const, index_value, select
from gorg.ir.stages import Index, Tensor
from gorg.types import dtypes, sizes
from gorg.types.dtypes import I32, I64
from gorg.types.sizes import Size

# Runs of this length are sorted by comparing all pairs, and then merged.
_RUN = 128
# A merge searches only for where each tile of its result starts. Tiles must divide a run.
_TILE = 16
# The steps that a binary search takes in each turn of its loop, and the most that need no loop.
_STEPS = 4
_UNROLLED_STEPS = 8
# Up to this many of the least keys are found one by one, in place of sorting them all.
_FEW = 128


def key(x: Expr, *, descending: bool = False) -> Expr:
    """An integer that is ordered as `x` is, with the zeros equal, and NaN last either way.

    It is made from the bits, so a device that flushes subnormals still tells them apart. No
    integer is wide enough for a complex number, so that is its own key, for `argsort` alone.
    """
    if x.dtype in dtypes.COMPLEX:
        return -x if descending else x
    if x.dtype not in dtypes.FLOAT:
        x = x.cast(I32) if x.dtype.itemsize < 4 else x
        return ~x if descending else x
    signed = np.dtype(f"i{x.dtype.itemsize}")
    greatest = dtypes.limits(signed)[1]
    bits = x.bitcast(signed)
    magnitude = bits & greatest
    is_nan = magnitude > int(np.array(np.inf, x.dtype).view(signed))
    is_negative = bits >= 0 if descending else bits < 0
    return select(is_nan, greatest, select(is_negative, -magnitude, magnitude))


def _complex_keys(z: Expr) -> list[Expr]:
    """Two keys, of which the first decides. NumPy's order is: no NaN, a NaN imaginary part, a NaN
    real part, and both. Within each, it goes by the parts that are numbers."""
    real, imag = key(z.real), key(z.imag)
    last = dtypes.limits(real.dtype)[1]
    is_second = z.imag.is_nan() & ~z.real.is_nan()
    return [select(is_second, last - 1, real), select(is_second, real, imag)]


def precedes(x: Expr, y: Expr, *, or_ties: bool) -> Expr:
    """Whether a sort puts `x` before `y`."""
    if x.dtype not in dtypes.COMPLEX:
        return key(x) <= key(y) if or_ties else key(x) < key(y)
    (a, b), (c, d) = _complex_keys(x), _complex_keys(y)
    return _is_before(a, c, b <= d if or_ties else b < d)


def bisect(
    builder: Builder, shape: Sequence[Size], most: Expr, holds: Callable[[Index, Expr, Expr], Expr]
) -> Tensor:
    """At each index, for how many of the first `most` numbers `holds(index, number, guard)`.

    Those for which it does must come first. Where `guard` is false, nothing may be read.
    """

    def advanced(counts: Tensor, spans: Sequence[Expr]) -> Tensor:
        """Before and after each step, the answer is at most its span above the count."""

        def element(index: Index) -> Expr:
            count = counts.at(index)
            for before, after in itertools.pairwise(spans):
                further = count + (before - after)
                count = select(holds(index, further - 1, before > 0), further, count)
            return count

        return builder.map(shape, element)

    def turn(number: Size, carries: list[Tensor]) -> list[Tensor]:
        span = most >> index_value(number * _STEPS)
        spans = [span, *(span >> step + 1 for step in range(_STEPS))]
        return [builder.map((), lambda _: spans[-1] > 0), advanced(carries[1], spans)]

    zeros = builder.map(shape, lambda _: const(0, I64))
    if isinstance(most, Const) and most.value < 2**_UNROLLED_STEPS:
        steps = int(most.value).bit_length()
        return advanced(zeros, [const(most.value >> step, I64) for step in range(steps + 1)])
    going = builder.map((), lambda _: most > 0)
    return builder.loop(None, [going, zeros], turn, while_first=True)[1]


def argsort(builder: Builder, keys: Tensor) -> Tensor:
    """The positions that sort each row, with equal keys in their own order."""
    if keys.dtype in dtypes.COMPLEX:
        return _argsort_by_two(builder, keys.shape, lambda index: _complex_keys(keys.at(index)))
    length = keys.shape[-1]
    if ranking.is_available(builder, keys):
        return ranking.positions(builder, keys, length)
    if isinstance(length, int) and length <= _RUN:
        order, _ = _sorted_runs(builder, keys, 1, length)
        return order
    width = sizes.minimum(sizes.ceil_divide(length, _TILE), _RUN // _TILE) * _TILE
    runs = _sorted_runs(builder, keys, sizes.ceil_divide(length, _RUN), width)

    def turn(number: Size, carries: list[Tensor]) -> list[Tensor]:
        run = const(_RUN, I64) << index_value(number)
        going = builder.map((), lambda _: run * 2 < index_value(length))
        return [going, *_merge(builder, carries[1], carries[2], run)]

    going = builder.map((), lambda _: index_value(length) > _RUN)
    _, order, _ = builder.loop(None, [going, *runs], turn, while_first=True)
    return builder.map(keys.shape, order.at)


def _argsort_by_two(builder: Builder, shape: Index, keys: Callable[[Index], list[Expr]]) -> Tensor:
    """By the second key, and then by the first, whose ties keep that order."""
    before = argsort(builder, builder.map(shape, lambda index: keys(index)[1]))

    def through(order: Tensor, index: Index) -> Index:
        return *index[:-1], as_index(order.at(index))

    after = argsort(builder, builder.map(shape, lambda index: keys(through(before, index))[0]))
    return builder.map(shape, lambda index: before.at(through(after, index)))


def greatest(builder: Builder, x: Tensor, count: Size) -> Tensor:
    """The positions of the `count` greatest of each row, NaN first, and ties in their own order."""
    if x.dtype not in dtypes.COMPLEX:
        return least(builder, builder.map(x.shape, lambda index: ~key(x.at(index))), count)
    order = _argsort_by_two(builder, x.shape, lambda i: [~k for k in _complex_keys(x.at(i))])
    return builder.map((*x.shape[:-1], count), order.at)


def least(builder: Builder, keys: Tensor, count: Size) -> Tensor:
    """The first `count` of the positions that `argsort` gives."""
    *rows, length = keys.shape
    if count != 1 and ranking.is_available(builder, keys):
        return ranking.positions(builder, keys, count)
    if not isinstance(count, int) or count > _FEW:
        return builder.map((*rows, count), argsort(builder, keys).at)

    def turn(_: Size, carries: list[Tensor]) -> list[Tensor]:
        last_key, last_position = carries

        def is_left(row: Index, along: Index) -> Expr:
            is_later = last_position.at(row) < index_value(along[0])
            return _is_before(last_key.at(row), keys.at(row + along), is_later)

        def candidate(row: Index, along: Index) -> Expr:
            return select(is_left(row, along), keys.at(row + along), dtypes.limits(keys.dtype)[1])

        def tie(row: Index, along: Index) -> Expr:
            is_best = is_left(row, along) & keys.at(row + along).equals(best.at(row))
            return select(is_best, index_value(along[0]), index_value(length))

        best = builder.reduce("min", rows, [length], candidate)
        position = builder.reduce("min", rows, [length], tie)
        return [best, position, position]

    lowest = builder.map(rows, lambda _: const(dtypes.limits(keys.dtype)[0], keys.dtype))
    nowhere = builder.map(rows, lambda _: const(-1, I64))
    *_, found = builder.loop(count, [lowest, nowhere], turn)
    return builder.map((*rows, count), lambda index: found.at((index[-1], *index[:-1])))


def _is_before(a: Expr, b: Expr, wins_ties: Expr) -> Expr:
    return (a < b) | (a.equals(b) & wins_ties)


def _sorted_runs(builder: Builder, keys: Tensor, runs: Size, width: Size) -> tuple[Tensor, Tensor]:
    """Positions and keys. Rows are padded with the greatest key, which a stable sort keeps last."""
    *rows, length = keys.shape
    shape = (*rows, runs, width)
    flat = (*rows, runs * width)

    def place(index: Index) -> Size:
        return index[-2] * width + index[-1]

    def padded_key(index: Index) -> Expr:
        exists = expr.at_least(length - 1, place(index))
        found = keys.at((*index[:-2], place(index)), exists)
        return select(exists, found, dtypes.limits(keys.dtype)[1])

    padded = builder.map(shape, padded_key)

    def is_ahead(index: Index, other: Size) -> Expr:
        is_earlier = _small(other) < _small(index[-1])
        return _is_before(padded.at((*index[:-1], other)), padded.at(index), is_earlier)

    ranks = _count(builder, shape, is_ahead)

    def destination(index: Index) -> tuple[Index, Expr]:
        rank = as_index(ranks.at(index).cast(I64))
        return (*index[:-2], place((index[-2], rank))), expr.TRUE

    def moved(values: Tensor) -> Tensor:
        zeros = builder.map(flat, lambda _: const(0, values.dtype))
        return builder.scatter(zeros, values, destination, overwrites=True, is_unique=True)

    positions = builder.map(shape, lambda index: index_value(place(index)))
    return moved(positions), moved(padded)


def _merge(builder: Builder, order: Tensor, keys: Tensor, width: Expr) -> list[Tensor]:
    """Each pair of runs of this width, a power of two, as one.

    Any first part of the result is a first part of the left run and one of the right. So it is
    enough to know, after each result, which of the left run is next.
    """
    runs = _Runs(keys, width)
    nexts = _next_of_left(builder, runs)

    def next_left(row: Index, place: Size) -> Expr:
        tile = sizes.floor_divide(place, _TILE)
        return nexts.at((*row, tile, place - tile * _TILE), expr.at_least(place, 0))

    def source(index: Index) -> Index:
        *row, place = index
        start, middle, _ = runs.bounds(sizes.floor_divide(place, _TILE))
        left = select(start < index_value(place), next_left(index[:-1], place - 1), start)
        right = middle + index_value(place) - left
        return *row, as_index(select(left < next_left(index[:-1], place), left, right))

    def merged(x: Tensor) -> Tensor:
        return builder.map(x.shape, lambda index: x.at(source(index)))

    return [merged(order), merged(keys)]


@attrs.frozen
class _Runs:
    """Rows of keys, in sorted runs of `width`."""

    keys: Tensor
    width: Expr

    def bounds(self, tile: Size) -> tuple[Expr, Expr, Expr]:
        """Where a tile's left run starts, where its right one does, and where that ends."""
        length = index_value(self.keys.shape[-1])
        start = index_value(tile * _TILE) & -(self.width * 2)
        middle = expr.apply("min", start + self.width, length)
        return start, middle, expr.apply("min", middle + self.width, length)

    def right_key(self, tile: Index, place: Expr, guard: Expr) -> Expr:
        """Beyond the end of the right run, the greatest key."""
        exists = guard & (place < self.bounds(tile[-1])[2])
        found = self.keys.at((*tile[:-1], as_index(place)), exists)
        return select(exists, found, dtypes.limits(self.keys.dtype)[1])


def _next_of_left(builder: Builder, runs: _Runs) -> Tensor:
    """After each result, in tiles, which of the left run is next.

    At the start of a tile, a binary search finds that. Within one, only a tile's worth of either
    run can matter.
    """
    keys = runs.keys
    *rows, length = keys.shape
    tiles = (*rows, sizes.floor_divide(length, _TILE))
    tiled = (*tiles, _TILE)

    def is_in_earlier_tile(index: Index, number: Expr, guard: Expr) -> Expr:
        start, middle, _ = runs.bounds(index[-1])
        left = start + number
        place = index_value(index[-1] * _TILE)
        may_be = guard & (left < middle) & (left < place)
        rival = runs.right_key(index, middle + place - 1 - left, may_be)
        return may_be & (keys.at((*index[:-1], as_index(left)), may_be) <= rival)

    taken = bisect(builder, tiles, runs.width, is_in_earlier_tile)

    def first(index: Index) -> Expr:
        """Which of the left run is next at the start of the tile."""
        return runs.bounds(index[-2])[0] + taken.at(index[:-1])

    def has_left(index: Index) -> Expr:
        return first(index) + index_value(index[-1]) < runs.bounds(index[-2])[1]

    def overtakes(index: Index, number: Size) -> Expr:
        right = runs.bounds(index[-2])[1] + index_value(index[-2] * _TILE) - first(index)
        own = keys.at((*index[:-2], as_index(first(index)) + index[-1]), has_left(index))
        return runs.right_key(index[:-1], right + index_value(number), expr.TRUE) < own

    # Where in the tile each of the left run would land, and so how many have by each place.
    delays = _count(builder, tiled, overtakes)
    places = builder.map(tiled, lambda i: select(has_left(i), _small(i[-1]) + delays.at(i), _TILE))
    counts = _count(builder, tiled, lambda i, k: places.at((*i[:-1], k)) <= _small(i[-1]))
    return builder.map(tiled, lambda index: first(index) + counts.at(index).cast(I64))


def _small(position: Size) -> Expr:
    """A position within a run or a tile. Twice as many of these fit in a vector."""
    return index_value(position).cast(I32)


def _count(builder: Builder, shape: Sequence[Size], holds: Callable[[Index, Size], Expr]) -> Tensor:
    """At each index, for how many positions along the last axis `holds(index, position)`."""
    # Going backwards makes a backend put the results side by side, and not the terms of each.
    last = shape[-1] - 1
    return builder.reduce("sum", shape, shape[-1:], lambda i, k: holds(i, last - k[0]).cast(I32))
