"""Fourier transforms of as many lines as a vector has lanes, in place.

Each pass splits blocks by one factor of the length, so the frequencies end up in a scrambled order,
which a table undoes as they are stored. The inverse is the same code with the real and imaginary
parts exchanged.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import attrs

from gorg.backends.llvm.routines.cases import GREATEST_PRIME, Case
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.values import Array, Number, Pair

_WRITTEN_OUT = (8, 4, 2, 3, 5)


@attrs.frozen(eq=False)
class Line:
    """The tables for one length."""

    length: Number
    radices: Array
    """Their product is the length."""
    roots: Array
    places: Array
    """Where each frequency is after the last pass."""


@attrs.frozen(eq=False)
class _Lanes:
    real: Array
    imag: Array

    def __getitem__(self, index: Number) -> Pair:
        return Pair(self.real[2 * index], self.imag[2 * index])

    def __setitem__(self, index: Number, z: Pair) -> None:
        self.real[2 * index] = z.real
        self.imag[2 * index] = z.imag


@function
def radix_of(k: Code, length: Number) -> Number:
    """The factor for the next pass, or 0 if there is none that is small enough."""
    k.mark_cold()
    found = k.cell(0)
    for turn in k.loop(GREATEST_PRIME // 2):
        odd = GREATEST_PRIME - 2 * turn
        found.set((length % odd).equals(0).select(odd, found.value))
    # 16 is better as two passes of 4 than as 8 and 2.
    twos = length & -length
    even = twos.equals(16).select(4, twos.min(8))
    radix: Number = (twos > 1).select(even, found.value)
    return radix


@function
def fill_order(k: Code, line: Line) -> None:
    """Its `radices` and `places`."""
    k.mark_cold()
    line.places[0] = 0
    done = k.cell(1)
    passes = k.cell(0)
    with k.forever() as leave_if:
        span = line.length // done.value
        leave_if(span <= 1)
        radix = radix_of(k, span)
        line.radices[passes.value] = radix
        for frequency in k.loop(done.value, done.value * radix):
            line.places[frequency] = line.places[frequency - done.value] + span // radix
        done.set(done.value * radix)
        passes.add(1)


@function
def transform(k: Code, line: Line, x: Array, is_inverse: Number) -> None:
    vectors = x.flat.view(x.flat.dtype, x.lanes)
    lanes = _Lanes(vectors + is_inverse, vectors + (1 - is_inverse))
    blocks = k.cell(1)
    span = k.cell(line.length)
    passes = k.cell(0)
    with k.forever() as leave_if:
        leave_if(span.value <= 1)
        radix = line.radices[passes.value]
        span.set(span.value // radix)
        for known in filter(k.has_case, _WRITTEN_OUT):
            with k.when(radix.equals(known)):
                _pass(k, lanes, line.roots, blocks.value, span.value, known)
        if k.has_case(Case.PRIME):
            with k.when((radix > 5) & (radix & 1).equals(1)):
                _pass_of_prime(k, lanes, line.roots, blocks.value, span.value, radix)
        blocks.set(blocks.value * radix)
        passes.add(1)


def _butterflies(
    k: Code, blocks: Number, gap: Number, radix: Number | int
) -> Iterator[tuple[Number, Number]]:
    """The first element of each, and the number of its first root. Its elements are `gap` apart."""
    for block in k.loop(blocks):
        for position in k.loop(gap):
            yield block * gap * radix + position, position * blocks


@function
def _pass(k: Code, x: _Lanes, roots: Array, blocks: Number, gap: Number, radix: int) -> None:
    for start, root in _butterflies(k, blocks, gap, radix):
        here = _Lanes(x.real + 2 * start, x.imag + 2 * start)
        places = [gap * j for j in range(radix)]
        found = _dft([here[place] for place in places])
        here[places[0]] = found[0]
        with k.when(root.equals(0)):
            for j in range(1, radix):
                here[places[j]] = found[j]
        with k.when(root > 0):
            for j in range(1, radix):
                here[places[j]] = found[j] * roots[root * j]


def _dft(xs: Sequence[Pair]) -> list[Pair]:
    n = len(xs)
    half = n // 2
    if n == 1:
        return list(xs)
    if n % 2 == 0:
        evens = _dft(xs[::2])
        odds = [_rotated(z, j, n) for j, z in enumerate(_dft(xs[1::2]))]
        pairs = list(zip(evens, odds, strict=True))
        return [a + b for a, b in pairs] + [a - b for a, b in pairs]
    sums = [xs[j] + xs[-j] for j in range(1, half + 1)]
    differences = [(xs[j] - xs[-j]).turned() for j in range(1, half + 1)]
    found = [sum(sums, xs[0]), *xs[1:]]
    for frequency in range(1, half + 1):
        angles = [2 * math.pi * (frequency * j % n) / n for j in range(1, half + 1)]
        even = sum((z * math.cos(x) for z, x in zip(sums, angles, strict=True)), xs[0])
        first, *others = (z * math.sin(x) for z, x in zip(differences, angles, strict=True))
        odd = sum(others, first)
        found[frequency] = even + odd
        found[-frequency] = even - odd
    return found


def _rotated(z: Pair, turn: int, n: int) -> Pair:
    """Times a root of unity, by less than half a circle in whole eighths."""
    quarter, is_diagonal = divmod(8 * turn // n, 2)
    z = z.turned() if quarter else z
    return (z + z.turned()) * math.sqrt(0.5) if is_diagonal else z


@function
def _pass_of_prime(
    k: Code, x: _Lanes, roots: Array, blocks: Number, gap: Number, radix: Number
) -> None:
    """As `_dft` does an odd number, in loops."""
    dtype, lanes = roots.dtype, x.real.lanes
    sums, differences = (k.stack(dtype, GREATEST_PRIME // 2 + 1, lanes) for _ in range(2))
    half = (radix >> 1) + 1
    for start, root in _butterflies(k, blocks, gap, radix):
        first = x[start]
        total = k.cell(first, dtype, lanes)
        for j in k.loop(1, half):
            a, b = x[start + gap * j], x[start + gap * (radix - j)]
            sums[j] = a + b
            differences[j] = (b - a).turned()
            total.add(a + b)
        x[start] = total.value
        for frequency in k.loop(1, half):
            even = k.cell(first, dtype, lanes)
            odd = k.cell(0, dtype, lanes)
            turn = k.cell(0)
            for j in k.loop(1, half):
                ahead = turn.value + frequency
                turn.set((ahead < radix).select(ahead, ahead - radix))
                weight = roots[turn.value * (gap * blocks)]
                even.add(sums[j] * weight.real)
                odd.add(differences[j] * weight.imag)
            mirrored = radix - frequency
            x[start + gap * frequency] = (even.value + odd.value) * roots[root * frequency]
            x[start + gap * mirrored] = (even.value - odd.value) * roots[root * mirrored]
