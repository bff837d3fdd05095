"""Rearranging vectors in registers: records into fields, fields into records, and squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gorg.backends.llvm.builder import Value
from gorg.ir.tiling.runs import prime_factors


def reversed_lanes(vector: Value) -> Value:
    if vector.lanes == 1:
        return vector
    return vector.builder.shuffle(vector, vector, range(vector.lanes)[::-1])


def field(run: Sequence[Value], number: int) -> Value:
    """Of each record, where the vectors of `run` hold one for each lane, end to end.

    Going by prime factors, the fields of one record share their first shuffles.
    """
    lanes = run[0].lanes
    for factor in prime_factors(len(run)):
        number, offset = divmod(number, factor)
        picks = range(offset, lanes * factor, factor)
        run = [_picked(run[k : k + factor], picks) for k in range(0, len(run), factor)]
    return run[0]


def records(fields: Sequence[Value]) -> list[Value]:
    """The run of memory that has these fields."""
    if len(fields) == 1:
        return list(fields)
    lanes = fields[0].lanes
    factor = prime_factors(len(fields))[0]
    streams = [records(fields[offset::factor]) for offset in range(factor)]
    picks = [k % factor * lanes + k // factor for k in range(lanes * factor)]
    starts = range(0, len(picks), lanes)
    return [_picked(x, picks[k : k + lanes]) for x in zip(*streams, strict=True) for k in starts]


def _picked(vectors: Sequence[Value], picks: Sequence[int]) -> Value:
    """The lanes that have these numbers, when those of `vectors` are counted end to end."""
    b = vectors[0].builder
    lanes = len(picks)
    first, *others = dict.fromkeys(pick // lanes for pick in picks)
    result = vectors[first]
    places = [pick % lanes for pick in picks]
    for source in others or [first]:
        chosen = [
            lanes + pick % lanes if pick // lanes == source else place
            for pick, place in zip(picks, places, strict=True)
        ]
        result = b.shuffle(result, vectors[source], chosen)
        places = list(range(lanes))
    return result


def transposed(
    lines: Sequence[Value], width: int = 1, after_round: Callable[[Value], Value] = lambda x: x
) -> list[Value]:
    """A square of elements that take `width` lanes each.

    Blocks of 1, then of 2 and so on change places across the diagonal.
    """
    b = lines[0].builder
    lanes = lines[0].lanes
    distance = 1
    while distance < len(lines):
        block = distance * width
        low = [lanes + x - block if x & block else x for x in range(lanes)]
        high = [x + block for x in low]
        lines = [
            b.shuffle(lines[j & ~distance], lines[j | distance], high if j & distance else low)
            for j in range(len(lines))
        ]
        lines = [after_round(line) for line in lines]
        distance *= 2
    return list(lines)
