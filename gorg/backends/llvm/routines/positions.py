"""The routine that lists the positions at which a mask is true.

It takes 64 elements at a time as the bits of a word, and so has no branch for each element.
"""

from __future__ import annotations

from collections.abc import Iterator

from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.values import Array, Number
from gorg.types.dtypes import I64

_WORD = 64
# Each thread has one part of the mask, and the parts' counts are on the stack.
_MOST_PARTS = 64


def nonzero(k: Code, n: Number, count: Number, mask: Array, out: Array) -> None:
    """The first `count` of them, and zeros if there are fewer."""
    parts = k.threads.min(_MOST_PARTS)
    length = n.ceil_divide(parts * _WORD) * _WORD
    starts = k.stack(I64, _MOST_PARTS + 1)
    starts[0] = 0
    k.in_parallel(parts, _count, parts, length, n, mask, starts + 1)
    k.return_if(k.is_stopped())  # Some parts may have no count.
    for part in k.loop(parts):
        starts[part + 1] = (starts[part] + starts[part + 1]).min(count)
    k.in_parallel(parts, _list, parts, length, n, mask, starts, out)
    for place in k.loop(starts[parts], count):
        out[place] = 0


@function
def _count(
    k: Code, first: Number, last: Number, length: Number, n: Number, mask: Array, counts: Array
) -> None:
    for part in k.stoppable(first, last):
        total = k.cell(0)
        for _, bits in _words(k, part, length, n, mask):
            total.add(_ones(bits))
        counts[part] = total.value


@function
def _list(
    k: Code,
    first: Number,
    last: Number,
    length: Number,
    n: Number,
    mask: Array,
    starts: Array,
    out: Array,
) -> None:
    for part in k.stoppable(first, last):
        filled = k.cell(starts[part])
        end = starts[part + 1]
        for position, bits in _words(k, part, length, n, mask):
            left = k.cell(bits)
            stop = (filled.value + _ones(bits)).min(end)
            for place in k.loop(filled.value, stop):
                word = left.value
                out[place] = position + _ones(~word & (word - 1))
                left.set(word & (word - 1))
            filled.set(stop)


def _words(
    k: Code, part: Number, length: Number, n: Number, mask: Array
) -> Iterator[tuple[Number, Number]]:
    """The position of each word of a part, and its bits, of which the lowest is the first."""
    start = (part * length).min(n)
    for offset, rest in k.vectors((n - start).min(length), _WORD):
        position = start + offset
        if rest is None:
            flags = mask.load(position, _WORD).value
            yield position, Number(k.b.pure(f"bitcast {flags} to i64", I64, 1, flags))
            continue
        bits = k.cell(0)
        for place in k.loop(rest):
            bits.add(mask[position + place].cast(I64) << place)
        yield position, bits.value


def _ones(bits: Number) -> Number:
    return Number(bits.builder.intrinsic("ctpop", bits.value))
