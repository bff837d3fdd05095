"""Choosing which operands of an einsum to multiply first.

`np.einsum_path` does not serve. Its greedy order took over twice the multiplications on a tenth of
680 random products, and up to 70 times as many. Its optimal search tries every sequence of pairs,
which takes a second for 7 operands; the search over subsets here takes 17 ms for 8.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from gorg.types import sizes
from gorg.types.sizes import Size

# A symbolic size is most often a batch or a length, so it is taken to be large.
_GUESSED_SIZE = 1000
# Every order of this many operands is tried. More than that are first paired greedily.
_MAX_SEARCHED = 8

Labels = Sequence[Hashable]
Group = frozenset[int]
"""Stands for the product of the operands that have these numbers."""
Pair = tuple[Group, Group]


class Planner:
    """Finds the order of products that takes the fewest multiplications."""

    def __init__(
        self, operands: Sequence[Labels], result: Labels, extents: Mapping[Hashable, Size]
    ) -> None:
        self._operands = operands
        self._uses = Counter(itertools.chain(result, *operands))
        self._extents = {label: _estimate(size) for label, size in extents.items()}
        self.kept = functools.cache(self._kept)
        self._cheapest = functools.cache(self._search)

    def pairs(self) -> list[Pair]:
        """What to multiply, in order."""
        groups = [frozenset({k}) for k in range(len(self._operands))]
        greedy = []
        while len(groups) > _MAX_SEARCHED:
            first, second = min(itertools.combinations(groups, 2), key=self._greedy_key)
            greedy.append((first, second))
            groups = [group for group in groups if group not in (first, second)]
            groups.append(first | second)
        _, searched = self._cheapest(tuple(groups))
        return greedy + searched

    def _kept(self, group: Group) -> frozenset[Hashable]:
        """The labels of the group's product: those that something else needs."""
        counts = Counter(label for k in group for label in self._operands[k])
        return frozenset(label for label, count in counts.items() if count < self._uses[label])

    def _volume(self, *groups: Group) -> int:
        """The elements of one group's product, or the multiplications that join two."""
        labels = frozenset().union(*map(self.kept, groups))
        return math.prod(self._extents[label] for label in labels)

    def _greedy_key(self, pair: Pair) -> tuple[bool, int, int]:
        """Outer products come last. Before them, what frees the most memory comes first."""
        first, second = pair
        is_outer = self.kept(first).isdisjoint(self.kept(second))
        growth = self._volume(first | second) - self._volume(first) - self._volume(second)
        return is_outer, growth, self._volume(first, second)

    def _search(self, groups: tuple[Group, ...]) -> tuple[int, list[Pair]]:
        """The least cost of joining these, and its pairs, from each way to split them in two."""
        options = []
        for count in range(1, len(groups)):
            for right in itertools.combinations(groups[1:], count):
                left = tuple(group for group in groups if group not in right)
                left_cost, left_pairs = self._cheapest(left)
                right_cost, right_pairs = self._cheapest(right)
                last = frozenset().union(*left), frozenset().union(*right)
                cost = left_cost + right_cost + self._volume(*last)
                options.append((cost, [*left_pairs, *right_pairs, last]))
        return min(options, key=lambda option: option[0], default=(0, []))


def _estimate(size: Size) -> int:
    guesses = dict.fromkeys(sizes.leaves(size), _GUESSED_SIZE)
    return max(sizes.evaluate(size, guesses), 1)
