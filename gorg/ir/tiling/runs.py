"""Accesses whose lanes are a few elements apart, as those of `x[:, 0]` and `x[:, 1]` are.

Together they cover a *run* of memory, which can be moved in whole vectors and then shuffled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

import attrs

from gorg.ir.expr import Load
from gorg.types import sizes
from gorg.types.sizes import Size

# Shuffles beat a gather up to this stride even for one field, and never beyond the second.
_SHORT_STRIDE = 4
_LONGEST_STRIDE = 32


@attrs.frozen(eq=False)
class Run:
    """A record for each lane, and the fields of it that are wanted."""

    stride: int
    """The length of a record. It is negative if the lanes go backwards."""
    fields: Mapping[Load, int]
    """The first is at 0."""

    @property
    def first(self) -> Load:
        return next(iter(self.fields))

    @property
    def is_whole(self) -> bool:
        return len(set(self.fields.values())) == abs(self.stride)

    @property
    def shuffles(self) -> int:
        """Of two vectors each. A record is taken apart by one prime factor after another."""
        length = abs(self.stride)
        every = length * sum(factor - 1 for factor in prime_factors(length))
        return min(every, len(self.fields) * (length - 1))


def prime_factors(number: int) -> list[int]:
    least = next((x for x in range(2, number + 1) if number % x == 0), None)
    return [] if least is None else [least, *prime_factors(number // least)]


def runs(strides: Mapping[Load, Size | None], lanes: int) -> dict[Load, Run]:
    """The run of each access that is better off in one, given its stride between the lanes."""
    families: dict[Hashable, dict[Load, int]] = defaultdict(dict)
    for load, stride in strides.items():
        if isinstance(stride, int) and stride not in (0, 1) and abs(stride) <= _LONGEST_STRIDE:
            offset = dict(sizes.terms(load.address)).get((), 0)
            families[load.buffer, load.address - offset, load.guard][load] = offset
    found = {}
    for offsets in families.values():
        waiting = sorted(offsets, key=offsets.__getitem__)
        stride = strides[waiting[0]]
        assert isinstance(stride, int)
        while waiting:
            start = offsets[waiting[0]]
            fields = {x: offsets[x] - start for x in waiting if offsets[x] - start < abs(stride)}
            waiting = waiting[len(fields) :]
            if abs(stride) <= max(_SHORT_STRIDE, len(fields) * lanes // 2):
                found.update(dict.fromkeys(fields, Run(stride, fields)))
    return found
