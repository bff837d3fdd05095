"""The tables for a Fourier transform of one length, and a few of them kept for later calls.

A call takes a plan out of the shelf and puts it back, each with one atomic exchange. So there is no
lock for a fork to catch, and a thread that finds a plan out makes another.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import attrs

from gorg.backends.llvm.routines import butterflies, sweeps
from gorg.backends.llvm.routines.butterflies import Line
from gorg.backends.llvm.routines.cases import LONGEST_WHOLE, Case
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.copying import fill
from gorg.backends.llvm.routines.sweeps import Folding
from gorg.backends.llvm.routines.values import Array, Number, Pair, apply, lane_numbers
from gorg.types.dtypes import F64, I64, U8, DType

_KEPT = 16
_MOST_KEPT_BYTES = 1 << 26
_KEY, _PADDED, _HEIGHT, _BYTES = range(4)
# Times a power of two, one of these is within a seventh of any length.
_ODD_PARTS = (1, 3, 5, 9, 15, 25)


@attrs.frozen(eq=False)
class Plan:
    length: Number
    padded: Number
    """The length that is swept. It is greater if the transform is Bluestein's convolution."""
    whole: Line
    folding: Folding
    chirp: Array
    spectrum: Array
    """Of the chirp's conjugate, over `padded`."""
    twists: Array
    """For real data of twice the length, the first quarter of its roots."""


def _layout(
    k: Code, dtype: DType, key: Number, padded: Number, height: Number
) -> list[tuple[DType, Number | int]]:
    lanes = k.lanes(dtype)
    length = key >> 1
    width = padded // height
    wanted: list[tuple[DType, Number | int]] = [(I64, 4)]
    for count in ((padded > LONGEST_WHOLE).select(1, padded), height, width):
        wanted += [(I64, 64), (dtype, count), (I64, count)]
    is_padded = (padded > length).cast(I64)
    wanted += [(dtype, height * (width + lanes)), (dtype, length * is_padded)]
    return [*wanted, (dtype, padded * is_padded), (dtype, ((length >> 1) + lanes + 1) * (key & 1))]


def _plan_in(k: Code, block: Array, dtype: DType) -> Plan:
    header = k.aligned(block).view(I64)
    key, padded, height = (header[place] for place in (_KEY, _PADDED, _HEIGHT))
    _, *tables = k.arrays_in(block, _layout(k, dtype, key, padded, height))
    lengths = (padded > LONGEST_WHOLE).select(1, padded), height, padded // height
    whole, down, across = (Line(n, *tables[3 * j : 3 * j + 3]) for j, n in enumerate(lengths))
    twiddles, chirp, spectrum, twists = tables[9:]
    return Plan(key >> 1, padded, whole, Folding(down, across, twiddles), chirp, spectrum, twists)


@contextlib.contextmanager
def plan_for(k: Code, dtype: DType, length: Number, has_twists: Number) -> Iterator[Plan]:
    """If there is no room for one, the block is skipped."""
    key = 2 * length + has_twists.cast(I64)
    address = k.cell(_taken(k, key))
    with k.when(address.value.equals(0)):
        address.set(_made(k, key, dtype))
    block = k.array_at(address.value, U8)
    with k.when(~k.is_null(block)):
        yield _plan_in(k, block, dtype)
        _put_back(k, block)


def _shelf(k: Code) -> tuple[Array, Array]:
    """Addresses, and the key that each last had. That is only a hint, since they change apart."""
    words = k.lasting("shelf", 2 * _KEPT)
    return words, words + _KEPT


@function
def _taken(k: Code, key: Number) -> Number:
    addresses, keys = _shelf(k)
    found = k.cell(0)
    for place in k.loop(_KEPT):
        with k.when(found.value.equals(0) & k.watched(keys + place).equals(key)):
            found.set(k.atomic("xchg", addresses + place, 0))
    with k.when(~found.value.equals(0)):
        block = k.array_at(found.value, U8)
        with k.when(~k.aligned(block).view(I64)[_KEY].equals(key)):
            k.free(block)
            found.set(0)
    address: Number = found.value
    return address


@function
def _put_back(k: Code, block: Array) -> None:
    """In the first free place, or else in place of each of the others in turn."""
    addresses, keys = _shelf(k)
    header = k.aligned(block).view(I64)
    is_kept = (header[_BYTES] <= _MOST_KEPT_BYTES) & ~k.is_stopped() & ~k.has_failed()
    with k.when(~is_kept):
        k.free(block)
    k.return_if(~is_kept)
    place = k.cell(0)
    with k.forever() as leave_if:
        leave_if(k.watched(addresses + place.value).equals(0))
        place.add(1)
        leave_if(place.value.equals(_KEPT))
    with k.when(place.value.equals(_KEPT)):
        place.set(k.atomic("add", k.lasting("evictions", 1), 1) % _KEPT)
    k.atomic("xchg", keys + place.value, header[_KEY])
    k.free(k.array_at(k.atomic("xchg", addresses + place.value, k.address(block)), U8))


def _padded(k: Code, length: Number) -> Number:
    """Itself if its factors are small, and otherwise one with room for the convolution."""
    rest = k.cell(length)
    with k.forever() as leave_if:
        radix = butterflies.radix_of(k, rest.value)
        leave_if(radix.equals(0))
        rest.set(rest.value // radix)
    least = 2 * length - 1
    best = 2 * least
    for odd in _ODD_PARTS:
        best = best.min(odd << (least.ceil_divide(odd) - 1).bit_length())
    padded: Number = rest.value.equals(1).select(length, best)
    return padded


def _height(k: Code, padded: Number, lanes: int) -> Number:
    """The divisor whose two sweeps take the fewest vectors, and of those the squarest."""
    best = k.cell(1)
    least = k.cell(math.inf, F64)
    for height in k.loop(1, padded.cast(F64).sqrt().cast(I64) + 1):
        width = padded // height
        vectors = height * width.ceil_divide(lanes) + width * height.ceil_divide(lanes)
        cost = vectors.cast(F64) * (1 + (width + height).cast(F64) / LONGEST_WHOLE)
        with k.when((height * width).equals(padded) & (cost < least.value)):
            best.set(height)
            least.set(cost)
    found: Number = best.value
    return found


@function
def _made(k: Code, key: Number, dtype: DType) -> Number:
    """The address of a new plan, or 0."""
    k.mark_cold()
    padded = _padded(k, key >> 1) if k.has_case(Case.PADDED) else key >> 1
    height = _height(k, padded, k.lanes(dtype))
    total = k.bytes_for(_layout(k, dtype, key, padded, height))
    block = k.allocated(total)
    with k.when(~k.is_null(block)):
        header = k.aligned(block).view(I64)
        for place, word in {_KEY: key, _PADDED: padded, _HEIGHT: height, _BYTES: total}.items():
            header[place] = word
        _fill_tables(k, _plan_in(k, block, dtype), key & 1)
    return k.address(block)


def _fill_tables(k: Code, plan: Plan, has_twists: Number) -> None:
    folding = plan.folding
    length, padded = plan.length, plan.padded
    lanes = k.lanes(plan.chirp.dtype)
    zero, one = k.number(0), k.number(1)
    for line in (plan.whole, folding.down, folding.across):
        butterflies.fill_order(k, line)
        _fill_roots(k, line.roots, line.length, (zero, one, zero), line.length)
    # In the order that a sweep reads them, and with the real parts of a vector before the others.
    vectors = folding.twiddles.view(folding.twiddles.dtype, lanes)
    height = folding.down.length
    some = k.stack(vectors.dtype, lanes)
    for group in k.loop(folding.across.length.ceil_divide(lanes)):
        for row in k.loop(height):
            _fill_roots(k, some, k.number(lanes), (row * group * lanes, row, zero), padded)
            vectors[group * height + row] = some.load(0, lanes)
    twist_count = has_twists * ((length >> 1) + lanes + 1)
    _fill_roots(k, plan.twists, twist_count, (zero, one, zero), 2 * length)
    if not k.has_case(Case.PADDED):
        return
    with k.when(padded > length):
        _fill_roots(k, plan.chirp, length, (zero, zero, one), 2 * length)
        fill(k, plan.spectrum, padded, 0)
        for j in k.loop(length):
            z = plan.chirp[j].conj() / padded.cast(plan.chirp.flat.dtype)
            plan.spectrum[j] = z
            plan.spectrum[j.equals(0).select(0, padded - j)] = z
        with k.memory((vectors.dtype, padded)) as (middle,):
            sweeps.folded(k, k.threads, folding, plan.spectrum, middle, plan.spectrum, zero)


@function
def _fill_roots(
    k: Code, table: Array, count: Number, terms: tuple[Number, Number, Number], order: Number
) -> None:
    """Powers of the first root of unity of that order, by a polynomial in the position."""
    lanes = k.lanes(F64)
    constant, linear, square = terms
    for start in k.loop(0, count, lanes):
        j = lane_numbers(k.b, lanes) + start
        power = k.cell(constant + linear * j, I64, lanes)
        with k.when(square > 0):
            power.set(j * j % order)
        z = _root(power.value.cast(F64), order.cast(F64))
        table.store(start, Pair(*(x.cast(table.flat.dtype) for x in z.parts)), count - start)


def _root(power: Number, order: Number) -> Pair:
    """Whole quarters of the circle come off exactly, and Taylor's series do the eighth at most."""
    quarters = apply("round", 4 * power / order)
    angle = (4 * power - quarters * order) / order * (math.pi / 2)
    square = angle * angle
    cosine = sine = angle.like(0)
    for n in range(18, 0, -2):
        cosine = (cosine + (-1) ** (n // 2) / math.factorial(n)) * square
        sine = (sine + (-1) ** (n // 2) / math.factorial(n + 1)) * square
    z = Pair(cosine + 1, -(sine * angle + angle))
    turns = quarters.cast(I64)
    z = (turns & 1).equals(0).select(z, z.turned())
    root: Pair = (turns & 2).equals(0).select(z, -z)
    return root
