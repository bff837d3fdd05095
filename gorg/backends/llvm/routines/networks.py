"""Sorting a few vectors of integers in registers, by a bitonic network.

Neighbouring ranks are kept in one lane of neighbouring vectors, so that most steps compare whole
vectors and move nothing. Interleaving then gives the order of memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from gorg.backends.llvm.routines.values import Number


def sorted_vectors(given: Sequence[Number]) -> list[Number]:
    """There is a power of two of them."""
    vectors = list(given)
    total = len(vectors) * vectors[0].lanes
    for level in range(1, total.bit_length()):
        _compare(vectors, 2**level - 1)
        for lower in reversed(range(level - 1)):
            _compare(vectors, 2**lower)
    return _interleaved(vectors)


def _compare(vectors: list[Number], flips: int) -> None:
    """Puts in order each pair of elements whose ranks differ in just these bits."""
    lanes = vectors[0].lanes
    lane_flips, vector_flips = divmod(flips, len(vectors))
    partners = [lane ^ lane_flips for lane in range(lanes)]
    by_rank = [lane + lanes * (lane > partner) for lane, partner in enumerate(partners)]
    for own in range(len(vectors)):
        other = own ^ vector_flips
        if other < own:
            continue
        rival = vectors[other].shuffle(partners) if lane_flips else vectors[other]
        low = vectors[own].min(rival)
        high = vectors[own].max(rival)
        if not lane_flips:
            vectors[own], vectors[other] = low, high
            continue
        vectors[own] = low.shuffle(by_rank, high).fenced()
        if other != own:
            vectors[other] = high.shuffle([by_rank[partner] for partner in partners], low).fenced()


def _interleaved(vectors: list[Number]) -> list[Number]:
    lanes = vectors[0].lanes
    half = len(vectors) // 2
    low = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [pick + lanes // 2 for pick in low]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [x.shuffle(picks, y).fenced() for x, y in pairs for picks in (low, high)]
    return vectors
