"""The routines that sort rows, wholly or as far as some ranks need.

Each takes a vector of `ranks`. The elements of those ranks come to their places, with nothing
greater before them and nothing less after.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gorg.backends.llvm.routines import quicksort
from gorg.backends.llvm.routines.cases import SHARED_SORT
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.quicksort import Job
from gorg.backends.llvm.routines.values import Array, Number
from gorg.types import dtypes
from gorg.types.dtypes import BOOL, FLOAT, I64, DType

# Each range looks through the ranks. With more than these, it is as quick to sort it all.
_MOST_RANKS = 64
_BLOCK = 2048


def _by_rows(k: Code, body: Callable[..., None], count: Number, n: Number, *given: Any) -> None:
    outer, inner = k.threads_for(count)
    k.in_parallel(outer, body, (n > 0).select(count, 0), inner, n, *given)


def _wanted(
    n: Number, leading: Number, ranks: Array, count: Number
) -> tuple[Number, Array, Number]:
    are_many = count > _MOST_RANKS
    return are_many.select(n, leading), ranks, are_many.select(0, count)


def sort(
    k: Code,
    count: Number,
    n: Number,
    leading: Number,
    rank_count: Number,
    x: Array,
    ranks: Array,
    out: Array,
) -> None:
    """The `leading` ranks are wanted too. Zeros keep their order, and so do NaNs, at the end."""
    _by_rows(k, _sort_rows, count, n, _wanted(n, leading, ranks, rank_count), x, out)


@function
def _sort_rows(
    k: Code,
    first: Number,
    last: Number,
    threads: Number,
    n: Number,
    wanted: tuple[Number, Array, Number],
    x: Array,
    out: Array,
) -> None:
    """Floats are sorted as integers, a few rows at a time, while those are in the cache."""
    keys = out.view(np.dtype(f"i{x.dtype.itemsize}"))
    together = (_BLOCK // n).max(1)
    helpers = (n >= SHARED_SORT).select(threads, 1)
    with k.memory((keys.dtype, n)) as (spare,):
        for block in k.stoppable((last - first).ceil_divide(together)):
            top = first + block * together
            start, stop = top * n, (top + together).min(last) * n
            spans = (stop - start).ceil_divide(_BLOCK)
            has_ties = k.cell(0)
            if x.dtype in FLOAT:
                given = x + start, keys + start, stop - start, has_ties.array
                k.in_parallel(helpers, _encode, spans, *given)
            for row in k.loop(top, (top + together).min(last)):
                source = (keys if x.dtype in FLOAT else x) + row * n
                quicksort.sort(k, Job(keys + row * n, spare, *wanted), source, n, threads)
            if x.dtype in FLOAT:
                k.in_parallel(helpers, _decode, spans, out + start, stop - start)
                with k.when(has_ties.value > 0):
                    for row in k.stoppable(top, (top + together).min(last)):
                        _restore_order(k, x + row * n, out + row * n, n)


def _mirrored(bits: Number) -> Number:
    """Between the bits of a float, and an integer that is ordered as that is."""
    return bits ^ (bits >> 8 * bits.dtype.itemsize - 1) & dtypes.limits(bits.dtype)[1]


def _nans_of_a_sign(dtype: DType) -> int:
    """A key is less by this, so that the NaNs that are negative wrap around to join the others."""
    return (1 << int(np.finfo(dtype).nmant)) - 1


def _span(k: Code, first: Number, last: Number, count: Number, lanes: int) -> Iterator[Any]:
    start = first * _BLOCK
    for place, rest in k.vectors((last * _BLOCK).min(count) - start, lanes):
        yield start + place, rest


@function
def _encode(
    k: Code, first: Number, last: Number, x: Array, keys: Array, count: Number, has_ties: Array
) -> None:
    """Equal floats can differ only if one is NaN or a negative zero, which sets the flag."""
    lanes = k.lanes(x.dtype)
    is_odd = k.cell(0, keys.dtype, lanes)
    for place, rest in _span(k, first, last, count, lanes):
        value = x.load(place, lanes, rest)
        key = _mirrored(value.bitcast(keys.dtype))
        is_odd.set((key.equals(-1) | ~value.equals(value)).select(1, is_odd.value))
        keys.store(place, key - _nans_of_a_sign(x.dtype), rest)
    with k.when(is_odd.value.cast(BOOL).any()):
        k.atomic("or", has_ties, 1)


@function
def _decode(k: Code, first: Number, last: Number, x: Array, count: Number) -> None:
    lanes = k.lanes(x.dtype)
    keys = x.view(np.dtype(f"i{x.dtype.itemsize}"))
    for place, rest in _span(k, first, last, count, lanes):
        keys.store(place, _mirrored(keys.load(place, lanes, rest) + _nans_of_a_sign(x.dtype)), rest)


@function
def _restore_order(k: Code, x: Array, out: Array, n: Number) -> None:
    """The places of the zeros get those of `x` in turn, and likewise the places of the NaNs."""

    def restore(is_tied: Callable[[Number], Number]) -> None:
        following = k.cell(0)
        for place in k.loop(n):
            with k.when(is_tied(out[place])), k.forever() as leave_if:
                out[place] = x[following.value]
                following.add(1)
                leave_if(is_tied(out[place]))

    restore(lambda value: value.equals(0))
    restore(lambda value: ~value.equals(value))


def argsort(
    k: Code,
    count: Number,
    n: Number,
    leading: Number,
    rank_count: Number,
    width: Number,
    keys: Array,
    ranks: Array,
    out: Array,
) -> None:
    """The first `width` positions of each row. Equal keys rank by position."""
    _by_rows(k, _argsort_rows, count, n, _wanted(n, leading, ranks, rank_count), width, keys, out)


@function
def _argsort_rows(
    k: Code,
    first: Number,
    last: Number,
    threads: Number,
    n: Number,
    wanted: tuple[Number, Array, Number],
    width: Number,
    keys: Array,
    out: Array,
) -> None:
    bits = (n - 1).bit_length()
    lanes = k.lanes(I64)
    is_whole = width.equals(n)
    with k.memory((I64, n), (I64, is_whole.select(0, n))) as (spare, own):
        for row in k.stoppable(first, last):
            positions = out + row * width
            words = own.unless(is_whole, positions)
            job = Job(words, spare, *wanted, keys + row * n, bits)
            quicksort.sort_positions(k, job, n, threads)
            for start, rest in k.vectors(width, lanes):
                positions.store(start, words.load(start, lanes, rest) & ((1 << bits) - 1), rest)
