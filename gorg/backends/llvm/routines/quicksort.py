"""Quicksort of signed integers, a vector at a time, and with it selection.

A partition copies a range from one array to the same place in another, so its loop has no branch.
Ranges that hold no wanted rank are left as they are, which makes a selection linear. Each range has
bounds on its values: equal ones end it, and after too many bad pivots their midpoint is the pivot.
So no input is quadratic.

To sort positions, it sorts *tagged* words: the leading bits of a key, and below them its position.
Words that tie in those bits stay in one range, and are then tagged again with the bits that follow.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from gorg.backends.llvm.builder import suffix
from gorg.backends.llvm.routines.cases import SHARED_SORT, Case
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.networks import sorted_vectors
from gorg.backends.llvm.routines.values import Array, Number, lane_numbers
from gorg.types import dtypes
from gorg.types.dtypes import I32, I64, U64

# The most vectors in a network. With 16, a sort took as long and compiled for twice as long.
_MOST_VECTORS = 8
# From this length, samples are taken one by one, since neighbours may be alike.
_SCATTERED = 2048
# Keys that span fewer values than this, and than a quarter of their number, are sorted by counting.
_MOST_BUCKETS = 4096
# Threads take so many levels together, at most, and then each finishes some of the ranges.
_MOST_LEVELS = 8


@attrs.frozen(eq=False)
class Job:
    result: Array
    spare: Array
    leading: Number
    """The ranks below this are wanted, and so are the first `rank_count` of `ranks`."""
    ranks: Array
    rank_count: Number
    keys: Array | None = None
    """What tagged words are made from."""
    position_bits: Number | None = None


@attrs.frozen(eq=False)
class _Range:
    start: Number
    stop: Number
    low: Number
    high: Number
    tied: Number
    """A mask of the low bits that do not tell the order."""
    patience: Number
    """How many more pivots are samples."""


def sort(k: Code, job: Job, source: Array, count: Number, threads: Number) -> None:
    low, high = (k.number(limit, source.dtype) for limit in dtypes.limits(source.dtype))
    whole = _Range(k.number(0), count, low, high, k.number(0, source.dtype), _patience(count))
    _begin(k, job, source, whole, threads)


def _patience(count: Number) -> Number:
    return 2 * count.bit_length()


def _leaf_length(k: Code, array: Array) -> int:
    return _MOST_VECTORS * k.lanes(array.dtype)


def _begin(k: Code, job: Job, source: Array, whole: _Range, threads: Number) -> None:
    if not k.has_case(Case.SHARED):
        _sort(k, job, source, whole)
        return
    is_shared = (threads > 1) & (whole.stop - whole.start >= SHARED_SORT)
    with k.when(~is_shared):
        _sort(k, job, source, whole)
    with k.when(is_shared):
        _share(k, job, source, whole, threads)


def _opposite(job: Job, source: Array) -> Array:
    return job.spare.unless(~source.differs(job.spare), job.result)


@function
def _sort(k: Code, job: Job, source: Array, part: _Range) -> None:
    with k.when(_settle(k, job, source, part)):
        target = _opposite(job, source)
        for half in _halves(part, *_split(k, source, target, part)):
            _sort(k, job, target, half)


@function
def _settle(k: Code, job: Job, source: Array, part: _Range) -> Number:
    """Finishes the range, unless it needs a partition. It says whether it does."""
    start, stop = part.start, part.stop
    count = stop - start
    is_wanted = k.cell(start < job.leading, dtypes.BOOL)
    for number in k.loop(job.rank_count):
        is_wanted.set(is_wanted.value | ((start <= job.ranks[number]) & (job.ranks[number] < stop)))
    is_short = count <= _leaf_length(k, source)
    is_level = (part.low | part.tied).equals(part.high | part.tied)
    is_unsorted = k.cell(is_wanted.value & ~is_level, dtypes.BOOL)
    with k.when(is_unsorted.value & ~is_short):  # That also ends a range of equal keys at once.
        is_unsorted.set(~_is_ascending(k, source + start, count))
    is_open = is_unsorted.value
    with k.when(is_open & is_short):
        _sort_few(k, source + start, job.result + start, count)
    with k.when(~is_open & source.differs(job.result)):
        (job.result + start).copy_from(source + start, count)
    is_done = ~is_open | is_short
    if job.keys is not None:
        with k.when(is_done & is_wanted.value & (part.tied > 0)):
            _break_ties(k, job, start, stop, part.tied)
    goes_on: Number = ~is_done & ~k.is_stopped()
    return goes_on


@function
def _sort_few(k: Code, source: Array, target: Array, count: Number) -> None:
    lanes = k.lanes(source.dtype)
    greatest = dtypes.limits(source.dtype)[1]
    numbers = lane_numbers(k.b, lanes, I32)
    for power in range(_MOST_VECTORS.bit_length()):
        starts = range(0, lanes << power, lanes)
        whole = len(starts) // 2 * lanes
        if not k.has_case(whole):
            break
        with k.when((count > whole) & (count <= starts.stop)):
            counts = [None if start < whole else count - start for start in starts]
            vectors = []
            for start, rest in zip(starts, counts, strict=True):
                x = source.load(start, lanes, rest)
                vectors.append(
                    x if rest is None else (numbers < rest.cast(I32)).select(x, greatest)
                )
            for start, x, rest in zip(starts, sorted_vectors(vectors), counts, strict=True):
                target.store(start, x, rest)


def _halves(part: _Range, middle: Number, pivot: Number) -> list[_Range]:
    left = attrs.evolve(part, stop=middle, high=pivot, patience=part.patience - 1)
    return [left, attrs.evolve(left, start=middle, stop=part.stop, low=pivot + 1, high=part.high)]


def _split(k: Code, source: Array, target: Array, part: _Range) -> tuple[Number, Number]:
    """Where the second half starts, and the pivot, which nothing before that exceeds."""
    pivot = _pivot(k, source, part)
    return _partition(k, source, target, part.start, part.stop, pivot), pivot


def _spot(number: Number, count: Number) -> Number:
    """A place below `count`. Steps of the golden ratio spread evenly over any period."""
    return ((number * 40503 + count + 12345) & 0xFFFF) * count >> 16


@function
def _pivot(k: Code, source: Array, part: _Range) -> Number:
    """It is below `high`, so that the bounds of both halves are closer."""
    lanes = k.lanes(source.dtype)
    count = part.stop - part.start
    samples = k.stack(source.dtype, 3, lanes)
    with k.when(count < _SCATTERED):
        for j in range(3):
            samples[j] = source.load(part.start + _spot(k.number(j), count - lanes), lanes)
    with k.when(count >= _SCATTERED):
        for number in k.loop(3 * lanes):
            samples.flat[number] = source[part.start + _spot(number, count)]
    a, b, c = (samples[j] for j in range(3))
    (medians,) = sorted_vectors([a.min(b).max(a.max(b).min(c))])
    midpoint = (part.low & part.high) + ((part.low ^ part.high) >> 1)
    chosen: Number = (part.patience > 0).select(medians.shuffle([lanes // 2]), midpoint)
    return (chosen | part.tied).min((part.high & ~part.tied) - 1)


@function
def _partition(
    k: Code, source: Array, target: Array, start: Number, stop: Number, pivot: Number
) -> Number:
    """Each vector is stored at both ends of the gap, which is always a whole number of vectors."""
    lanes = k.lanes(source.dtype)
    left = k.cell(start)
    right = k.cell(stop)

    def take(x: Number, is_high: Number, count: Number | int) -> None:
        arranged, highs = _arranged(k, x, is_high)
        target.store(left.value, arranged)
        target.store(right.value - lanes, arranged)
        left.add(count - highs)
        right.add(-highs)

    rest = (stop - start) & (lanes - 1)
    first = source.load(start, lanes)
    take(first, (first > pivot) & (lane_numbers(k.b, lanes, I32) < rest.cast(I32)), rest)
    for position in k.loop(start + rest, stop, lanes):
        x = source.load(position, lanes)
        take(x, x > pivot, lanes)
    middle: Number = left.value
    return middle


def _arranged(k: Code, x: Number, is_high: Number) -> tuple[Number, Number]:
    """With the lanes that are high last, and the others in their order. Also how many are."""
    b = k.b
    lanes = x.lanes
    bits = b.pure(f"bitcast {is_high.value} to i{lanes}", I64, 1, is_high.value)
    pattern = b.pure(f"zext i{lanes} {bits.text} to i64", I64, 1, bits)
    count = Number(b.intrinsic("ctpop", pattern))
    if lanes > 8:

        def compressed(mask: Number, rest: Number) -> Number:
            given = x.value, mask.value, rest.value
            name = f"llvm.experimental.vector.compress.{suffix(x.value)}"
            return Number(b.pure(b.call_text(name, x.value.type, *given), x.dtype, lanes, *given))

        return compressed(~is_high, compressed(is_high, x).reversed()), count
    # A table has the order for each pattern. x86 permutes by one most cheaply in words of 32 bits.
    width = x.dtype.itemsize // 4
    orders = (sorted(range(lanes), key=lambda j: high >> j & 1) for high in range(2**lanes))
    table = [width * j + part for order in orders for j in order for part in range(width)]
    picks = k.constants(table, I32).view(I32, width * lanes)[Number(pattern)]
    words = b.pure(f"bitcast {x.value} to {picks.value.type}", I32, picks.lanes, x.value)
    moved = k.number(0, I32).splat(picks.lanes).value
    for j in range(picks.lanes):  # LLVM makes this one instruction.
        pick = picks.shuffle([j]).value
        word = b.pure(f"extractelement {words}, {pick}", I32, 1, words, pick)
        moved = b.pure(f"insertelement {moved}, {word}, i32 {j}", I32, picks.lanes, moved, word)
    return Number(b.pure(f"bitcast {moved} to {x.value.type}", x.dtype, lanes, moved)), count


@function
def _share(k: Code, job: Job, source: Array, whole: _Range, threads: Number) -> None:
    """The ranges are a binary tree in a table, with the root at 1. Threads take it by levels."""
    k.mark_cold()
    fields = len(attrs.fields(_Range))
    tree = k.stack(I64, fields * 2 << _MOST_LEVELS).view(I64)
    _put(tree, k.number(1), whole)
    last = (threads.bit_length() + 1).min(_MOST_LEVELS)
    present = k.cell(k.address(source))
    for level in k.loop(last + 1):
        array = k.array_at(present.value, source.dtype)
        k.in_parallel(threads, _take_level, 1 << level, job, array, tree, level, last)
        present.set(k.address(_opposite(job, array)))


def _put(tree: Array, node: Number, part: _Range) -> None:
    fields = attrs.astuple(part, recurse=False)
    for place, number in enumerate(fields):
        tree[node * len(fields) + place] = number.cast(I64)


def _get(tree: Array, node: Number, source: Array) -> _Range:
    start, stop, *keys, patience = (tree[node * 6 + place] for place in range(6))
    low, high, tied = (x.cast(source.dtype) for x in keys)
    return _Range(start, stop, low, high, tied, patience)


@function
def _take_level(
    k: Code,
    first: Number,
    stop: Number,
    job: Job,
    source: Array,
    tree: Array,
    level: Number,
    last: Number,
) -> None:
    k.mark_cold()
    for node in k.loop(first + (1 << level), stop + (1 << level)):
        part = _get(tree, node, source)
        with k.when(level.equals(last)):
            _sort(k, job, source, part)
        with k.when(level < last):
            for child in (0, 1):
                _put(tree, 2 * node + child, attrs.evolve(part, stop=part.start))
            with k.when(_settle(k, job, source, part)):
                split = _split(k, source, _opposite(job, source), part)
                for child, half in enumerate(_halves(part, *split)):
                    _put(tree, 2 * node + child, half)


@function
def _break_ties(k: Code, job: Job, start: Number, stop: Number, tied: Number) -> None:
    """Sorts each run of words that agree but for the `tied` bits."""
    words = job.result
    lanes = k.lanes(I64)
    numbers = lane_numbers(k.b, lanes)
    has_ties = k.cell(False, dtypes.BOOL)
    for position in k.loop(start + 1, stop, lanes):
        a, b = (words.load(position - back, lanes, stop - position) for back in (0, 1))
        is_tied = (a | tied).equals(b | tied) & (numbers < stop - position)
        has_ties.set(has_ties.value | is_tied.any())
    k.return_if(~has_ties.value)
    first = k.cell(start)
    for position in k.loop(start + 1, stop + 1):
        is_same = (words[position.min(stop - 1)] | tied).equals(words[first.value] | tied)
        with k.when(~is_same | position.equals(stop)):
            with k.when(position - first.value > 1):
                _tag_again(k, job, first.value, position)
            first.set(position)


@attrs.frozen(eq=False)
class _Tagging:
    """How the keys of a range become tags."""

    least: Number
    greatest: Number
    common: Number
    """How many of their low bits are alike in all."""

    def offset(self, key: Number, shift: Number) -> Number:
        return ((key - self.least).cast(U64) >> shift.cast(U64)).cast(I64)

    def shift(self, position_bits: Number) -> Number:
        """What leaves room for the position."""
        needed = (self.greatest - self.least).bit_length() + position_bits - 63
        return needed.max(self.common)


def _tagging(k: Code, keys: Iterator[Number], some: Number, lanes: int) -> _Tagging:
    """`some` is one of the keys."""
    least, greatest = (k.cell(some, I64, lanes) for _ in range(2))
    differing = k.cell(0, I64, lanes)
    for key in keys:
        least.set(least.value.min(key))
        greatest.set(greatest.value.max(key))
        differing.set(differing.value | (key ^ some))
    bits = differing.value.fold("or")
    common = ((bits & -bits).bit_length() - 1).max(0)
    return _Tagging(least.value.fold("min"), greatest.value.fold("max"), common)


def _tagged_range(k: Code, tagging: _Tagging, bits: Number, start: Number, stop: Number) -> _Range:
    positions = (1 << bits) - 1
    shift = tagging.shift(bits)
    high = tagging.offset(tagging.greatest, shift) << bits | positions
    tied = (shift > tagging.common).select(positions, 0)
    return _Range(start, stop, k.number(0), high, tied, _patience(stop - start))


@function
def sort_positions(k: Code, job: Job, count: Number, threads: Number) -> None:
    """The low bits of the result are the positions."""
    assert job.keys is not None
    assert job.position_bits is not None
    keys, bits, words = job.keys, job.position_bits, job.result
    lanes = k.lanes(I64)
    numbers = lane_numbers(k.b, lanes)
    some = keys[0].cast(I64)

    def vectors() -> Iterator[Number]:
        for place, rest in k.vectors(count, lanes):
            key = keys.load(place, lanes, rest).cast(I64)
            yield key if rest is None else (numbers < rest).select(key, some)

    tagging = _tagging(k, vectors(), some, lanes)
    span = tagging.offset(tagging.greatest, tagging.common)
    is_narrow = (span >= 0) & (span < (count >> 2).min(_MOST_BUCKETS))
    with k.when(is_narrow):
        _by_counting(k, job, tagging, count, span + 1)
    k.return_if(is_narrow)
    shift = tagging.shift(bits)
    for place, rest in k.vectors(count, lanes):
        tag = tagging.offset(keys.load(place, lanes, rest).cast(I64), shift)
        words.store(place, tag << bits | numbers + place, rest)
    k.return_if(_is_ascending(k, keys, count))
    _begin(k, job, words, _tagged_range(k, tagging, bits, k.number(0), count), threads)


def _by_counting(k: Code, job: Job, tagging: _Tagging, count: Number, buckets: Number) -> None:
    assert job.keys is not None
    starts = job.spare
    for bucket in k.loop(buckets + 1):
        starts[bucket] = 0
    for place in k.loop(count):
        bucket = tagging.offset(job.keys[place].cast(I64), tagging.common)
        starts[bucket + 1] = starts[bucket + 1] + 1
    for bucket in k.loop(buckets):
        starts[bucket + 1] = starts[bucket + 1] + starts[bucket]
    for place in k.loop(count):
        bucket = tagging.offset(job.keys[place].cast(I64), tagging.common)
        rank = starts[bucket]
        starts[bucket] = rank + 1
        job.result[rank] = place


@function
def _is_ascending(k: Code, x: Array, count: Number) -> Number:
    """It stops at the first sign that they are not. It is false of fewer than fill a vector."""
    lanes = k.lanes(x.dtype)
    place = k.cell(0)
    last = count - lanes - 1
    holds = k.cell(last >= 0, dtypes.BOOL)
    with k.forever() as leave_if:
        leave_if(~holds.value)
        start = place.value.min(last)
        holds.set(~(x.load(start, lanes) > x.load(start + 1, lanes)).any())
        leave_if(start.equals(last))
        place.add(lanes)
    found: Number = holds.value
    return found


@function
def _tag_again(k: Code, job: Job, start: Number, stop: Number) -> None:
    """Sorts words whose tags tie, by more bits of their keys."""
    assert job.keys is not None
    assert job.position_bits is not None
    keys, bits, words = job.keys, job.position_bits, job.result

    def position(place: Number) -> Number:
        found: Number = words[place] & (1 << bits) - 1
        return found

    every = (keys[position(place)].cast(I64) for place in k.loop(start, stop))
    tagging = _tagging(k, every, keys[position(start)].cast(I64), 1)
    shift = tagging.shift(bits)
    for place in k.loop(start, stop):
        own = position(place)
        words[place] = tagging.offset(keys[own].cast(I64), shift) << bits | own
    _sort(k, job, words, _tagged_range(k, tagging, bits, start, stop))
