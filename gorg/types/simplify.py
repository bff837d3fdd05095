"""Reducing the constraints that a function's body left to the few that its reader needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from gorg.types import sizes
from gorg.types.constraints import Broadcast, Comparison, Constraint
from gorg.types.names import Leaf
from gorg.types.solver import Obligations, solving
from gorg.types.terms import RESOLVE, Shape, Type, is_flexible


def simplify(owners: Sequence[Obligations], visible: Iterable[Type]) -> list[Constraint]:
    """Conditions that allow the same `visible` types as all that `owners` have left unsolved."""
    while True:
        found = (pending.constraint.apply(RESOLVE) for x in owners for pending in x.unsolved())
        constraints = list(dict.fromkeys(found))
        broadcasts = _flattened([c for c in constraints if isinstance(c, Broadcast)])
        if not _merge_results(broadcasts):
            break
    comparisons = _strongest([c for c in constraints if isinstance(c, Comparison)])
    shown = {leaf for part in visible for leaf in part.resolved().occurrences()}
    shown.update(leaf for comparison in comparisons for leaf in comparison.occurrences())
    return [*_needed(broadcasts, shown), *comparisons]


def _flattened(broadcasts: Sequence[Broadcast]) -> list[Broadcast]:
    """Each in terms of shapes that are not themselves the results of earlier broadcasts."""
    parts: dict[Shape, tuple[Shape, ...]] = {}
    flat: dict[tuple[Shape, frozenset[Shape]], Broadcast] = {}
    for broadcast in sorted(broadcasts, key=lambda found: found.result in found.operands):
        result = broadcast.result
        operands = tuple(dict.fromkeys(p for x in broadcast.operands for p in parts.get(x, (x,))))
        if result not in operands:
            parts.setdefault(result, operands)
        flat.setdefault((result, frozenset(operands)), Broadcast(result, operands))
    return list(flat.values())


def _merge_results(broadcasts: Sequence[Broadcast]) -> bool:
    """Broadcasting is a function: the same operands give the same result. True if that is news."""
    results: dict[frozenset[Shape], Shape] = {}
    learned = False
    for broadcast in broadcasts:
        first = results.setdefault(frozenset(broadcast.operands), broadcast.result)
        before = RESOLVE.shape(first), RESOLVE.shape(broadcast.result)
        if before[0] != before[1]:
            with solving() as solver:
                solver.unify_shapes(*before)
            learned |= before != tuple(map(RESOLVE.shape, before))
    return learned


def _needed(broadcasts: Sequence[Broadcast], shown: set[Leaf]) -> list[Broadcast]:
    """A broadcast whose result nothing else mentions says only that its operands are compatible.

    It can go if a broadcast of those operands and more says so too.
    """
    kept = dict.fromkeys(broadcasts)
    mentions = Counter(leaf for broadcast in kept for leaf in set(broadcast.occurrences()))
    for broadcast in reversed(broadcasts):
        given = {leaf for operand in broadcast.operands for leaf in operand.occurrences()}
        own = [leaf for leaf in broadcast.result.occurrences() if leaf not in given]
        is_private = all(is_flexible(x) and mentions[x] == 1 and x not in shown for x in own)
        others = (other for other in kept if other is not broadcast)
        if (
            is_private
            and _only_names_a_result(broadcast, own)
            and any({other.result, *other.operands} >= set(broadcast.operands) for other in others)
        ):
            del kept[broadcast]
            mentions.subtract(set(broadcast.occurrences()))
    return list(kept)


def _only_names_a_result(broadcast: Broadcast, own: Sequence[Leaf]) -> bool:
    """Whether the result, whose variables are `own`, would fit any compatible operands."""
    result, operands = broadcast.result, broadcast.operands
    is_open = any(operand.row for operand in operands)
    if len(set(own)) < len(own) or (is_open and result.row not in own):
        return False
    for axis, size in enumerate(reversed(result.sizes), 1):
        column = [operand.sizes[-axis] for operand in operands if len(operand.sizes) >= axis]
        is_forced = size in column and size != 1 and not any(map(is_flexible, sizes.leaves(size)))
        if not column or not (is_forced or sizes.as_atom(size) in own):
            return False
    return True


def _strongest(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Without repeats, and without `n >= 1` where there is `n >= 3`."""
    kept: list[Comparison] = []
    for comparison in (found.simplified() for found in comparisons):
        if not any(implies(other, comparison) for other in kept):
            kept = [*(other for other in kept if not implies(comparison, other)), comparison]
    return kept


def implies(given: Comparison, wanted: Comparison) -> bool:
    known, needed = given.left - given.right, wanted.left - wanted.right
    if wanted.operator == "=":
        return given.operator == "=" and needed in (known, -known)
    is_equation = given.operator == "="
    return sizes.is_nonnegative(needed - known) or (
        is_equation and sizes.is_nonnegative(needed + known)
    )
