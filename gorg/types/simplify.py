"""Reducing the constraints that a function's body left to the few that its reader needs."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from gorg.types import sizes
from gorg.types.constraints import (
    Broadcast,
    Comparison,
    Constraint,
    Obligations,
    Product,
    Promotion,
)
from gorg.types.solver import solving
from gorg.types.terms import RESOLVE, Shape, Type, is_flexible
from gorg.types.variables import DTypeVar, Leaf

# A condition that is left in needlessly is harmless, so searches for what implies it are bounded.
_MAX_COMPARED = 24
# Nor are conditions compared that differ by a longer size than this.
_MAX_DIFFERENCE = 32
# A broadcast of more operands than this keeps its name, or a long sum would be quadratic.
_MAX_FLATTENED = 12


def simplify(owners: Sequence[Obligations], visible: Iterable[Type]) -> list[Constraint]:
    """Conditions that allow the same `visible` types as all that `owners` have left unsolved."""
    owners = sorted(owners, key=lambda owner: owner.serial)  # Each after those that it builds on.
    while True:
        found = (pending.constraint.apply(RESOLVE) for x in owners for pending in x.unsolved())
        constraints = list(dict.fromkeys(found))
        broadcasts = _flattened([c for c in constraints if isinstance(c, Broadcast)])
        if not _merge_results(broadcasts):
            break
    comparisons = strongest([c for c in constraints if isinstance(c, Comparison)])
    shown = {leaf for part in visible for leaf in part.resolved().occurrences()}
    shown.update(leaf for comparison in comparisons for leaf in comparison.occurrences())
    products = [c for c in constraints if isinstance(c, Product)]
    shown.update(leaf for product in products for leaf in product.occurrences())
    promotions = _observed([c for c in constraints if isinstance(c, Promotion)], shown)
    return [*promotions, *products, *_needed(_without_repeats(broadcasts), shown), *comparisons]


def _observed(promotions: Sequence[Promotion], shown: set[Leaf]) -> list[Promotion]:
    """Without those that only name a result, which fits any operands, and which nothing uses."""
    while True:
        mentions = Counter(leaf for promotion in promotions for leaf in promotion.occurrences())
        kept = [
            promotion
            for promotion in promotions
            if not isinstance(result := promotion.result, DTypeVar)
            or result.rigid
            or result in shown
            or mentions[result] > 1
            or not promotion.results() <= result.allowed
        ]
        if len(kept) == len(promotions):
            return kept
        promotions = kept


def _flattened(broadcasts: Sequence[Broadcast]) -> list[Broadcast]:
    """Each in terms of shapes that are not themselves the results of earlier broadcasts."""
    parts: dict[Shape, tuple[Shape, ...]] = {}
    flat: dict[tuple[Shape, frozenset[Shape]], Broadcast] = {}
    for broadcast in sorted(broadcasts, key=lambda found: found.result in found.operands):
        result = broadcast.result
        operands = tuple(dict.fromkeys(p for x in broadcast.operands for p in parts.get(x, (x,))))
        if len(operands) <= _MAX_FLATTENED and result not in operands:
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


def _without_repeats(broadcasts: Sequence[Broadcast]) -> list[Broadcast]:
    """A gradient asks that a shape stretch to one that was, in some steps, made from it."""
    made = {x.result: x.operands for x in reversed(broadcasts) if x.result not in x.operands}

    def is_known(broadcast: Broadcast) -> bool:
        parts = [broadcast.result]
        for part in itertools.islice(parts, _MAX_COMPARED):  # It grows meanwhile.
            for cut in range(len(part.sizes) + 1):
                front = Shape(part.sizes[:cut], part.row)
                back = part.sizes[cut:]
                operands = made.get(front, ())[:_MAX_COMPARED]
                parts += [Shape(operand.sizes + back, operand.row) for operand in operands]
        return set(parts).issuperset(broadcast.operands)

    return [x for x in broadcasts if x.result not in x.operands or not is_known(x)]


def _needed(broadcasts: Sequence[Broadcast], shown: set[Leaf]) -> list[Broadcast]:
    """A broadcast whose result nothing else mentions says only that its operands are compatible.

    It can go if a broadcast of those operands and more says so too.
    """
    shapes = [{broadcast.result, *broadcast.operands} for broadcast in broadcasts]
    leaves = [set(broadcast.occurrences()) for broadcast in broadcasts]
    mentions = Counter(leaf for found in leaves for leaf in found)
    users: dict[Shape, dict[int, None]] = {}
    for number, found in enumerate(shapes):
        for shape in found:
            users.setdefault(shape, {})[number] = None
    kept = []
    for number, broadcast in reversed(list(enumerate(broadcasts))):
        given = {leaf for operand in broadcast.operands for leaf in operand.occurrences()}
        own = [leaf for leaf in broadcast.result.occurrences() if leaf not in given]
        is_private = all(is_flexible(x) and mentions[x] == 1 and x not in shown for x in own)
        if is_private and _only_names_a_result(broadcast, own):
            operands = set(broadcast.operands)
            rarest = min((users[operand] for operand in operands), key=len)
            others = itertools.islice(reversed(rarest), _MAX_COMPARED)
            if any(other != number and shapes[other] >= operands for other in others):
                mentions.subtract(leaves[number])
                for shape in shapes[number]:
                    del users[shape][number]
                continue
        kept.append(broadcast)
    return kept[::-1]


def _only_names_a_result(broadcast: Broadcast, own: Sequence[Leaf]) -> bool:
    """Whether the result, whose variables are `own`, would fit any compatible operands."""
    result = broadcast.result
    operands = broadcast.operands
    is_open = any(operand.row for operand in operands)
    if len(set(own)) < len(own) or (is_open and result.row not in own):
        return False
    for axis, size in enumerate(reversed(result.sizes), 1):
        column = [operand.sizes[-axis] for operand in operands if len(operand.sizes) >= axis]
        is_forced = size in column and size != 1 and not any(map(is_flexible, sizes.leaves(size)))
        if not column or not (is_forced or sizes.as_atom(size) in own):
            return False
    return True


def strongest(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Without repeats, and without `n >= 1` where there is `n >= 3`."""
    # Only those about the same variables are compared, or a long function would be quadratic.
    groups: dict[frozenset[Leaf], list[Comparison]] = {}
    for comparison in dict.fromkeys(found.simplified() for found in comparisons):
        kept = groups.setdefault(frozenset(comparison.occurrences()), [])
        recent = kept[-_MAX_COMPARED:]
        if not any(_replaces(other, comparison) for other in recent):
            kept[-_MAX_COMPARED:] = [x for x in recent if not _replaces(comparison, x)]
            kept.append(comparison)
    found = [comparison for kept in groups.values() for comparison in kept]
    if len(found) > _MAX_COMPARED:
        return found
    for comparison in list(found):
        if any(other is not comparison and _replaces(other, comparison) for other in found):
            found.remove(comparison)
    return found


def _replaces(given: Comparison, wanted: Comparison) -> bool:
    known = given.left - given.right
    needed = wanted.left - wanted.right
    is_near = min(sizes.length(needed - known), sizes.length(needed + known)) <= _MAX_DIFFERENCE
    return is_near and implies(given, wanted)


def implies(given: Comparison, wanted: Comparison) -> bool:
    known = given.left - given.right
    needed = wanted.left - wanted.right
    if wanted.operator == "=":
        return given.operator == "=" and needed in (known, -known)
    if sizes.is_nonnegative(needed - known):
        return True
    return given.operator == "=" and sizes.is_nonnegative(needed + known)
