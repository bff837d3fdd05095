"""The routines that sort rows of integer keys, wholly or as far as some ranks need.

Each takes a vector of `ranks`. The elements of those ranks come to their places, with nothing
greater before them and nothing less after.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gorg.backends.llvm.routines import quicksort
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.quicksort import Job
from gorg.backends.llvm.routines.values import Array, Number
from gorg.types import dtypes
from gorg.types.dtypes import BOOL, I64

# Each range looks through the ranks. With more than these, it is as quick to sort it all.
_MOST_RANKS = 64


def _by_rows(k: Code, body: Callable[..., None], count: Number, n: Number, *given: Any) -> None:
    """Threads share the rows, or if those are too few, each row."""
    are_few = count < k.threads
    outer, inner = (are_few.select(*pair) for pair in ((1, k.threads), (k.threads, 1)))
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
    nan_count: Number,
    keys: Array,
    ranks: Array,
    out: Array,
) -> None:
    """The `leading` ranks are wanted too. Of floats, `nan_count` keys at the top are NaNs, and the
    two in the middle of the rest are zeros. Each of those sets keeps its order."""
    wanted = _wanted(n, leading, ranks, rank_count)
    _by_rows(k, _sort_rows, count, n, wanted, nan_count, keys, out)


@function
def _sort_rows(
    k: Code,
    first: Number,
    last: Number,
    threads: Number,
    n: Number,
    wanted: tuple[Number, Array, Number],
    nan_count: Number,
    keys: Array,
    out: Array,
) -> None:
    nans = nan_count.cast(keys.dtype)
    greatest = k.number(dtypes.limits(keys.dtype)[1], keys.dtype)
    zero = -(nans >> 1)
    ties = (zero - 1, zero), (greatest - nans + 1, greatest)
    with k.memory((keys.dtype, n)) as (spare,):
        for row in k.stoppable(first, last):
            quicksort.sort(k, Job(out + row * n, spare, *wanted), keys + row * n, n, threads)
        with k.when(nans > 0):
            block = first * n
            with k.when(_has_any(k, keys + block, last * n - block, ties[0][0], ties[1][0])):
                for row in k.stoppable(first, last):
                    for ends in ties:
                        _restore_order(k, keys + row * n, out + row * n, n, *ends)


@function
def _has_any(k: Code, keys: Array, count: Number, odd: Number, least: Number) -> Number:
    """Whether a key is `odd`, or at least `least`. Neither is true of 0."""
    lanes = k.lanes(keys.dtype)
    found = k.cell(0, keys.dtype, lanes)
    for start, rest in k.vectors(count, lanes):
        x = keys.load(start, lanes, rest)
        found.set((x.equals(odd) | (x >= least)).select(1, found.value))
    result: Number = found.value.cast(BOOL).any()
    return result


@function
def _restore_order(k: Code, keys: Array, out: Array, n: Number, low: Number, high: Number) -> None:
    """The places of the keys between the bounds get them in the order that they came in."""
    following = k.cell(0)
    for place in k.loop(n):
        with k.when((low <= out[place]) & (out[place] <= high)), k.forever() as leave_if:
            key = keys[following.value]
            following.add(1)
            out[place] = key
            leave_if((low <= key) & (key <= high))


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
