"""Putting steps into groups without making a cycle, for both passes that fuse."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Generic, TypeVar

import attrs

from gorg.ir import regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import AnyStep, is_barrier
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Bind
from gorg.ir.stages import Check, HostCall

# How many groups may be postponed so that one can take an item; it keeps clustering linear.
_MAX_POSTPONED = 8

_T = TypeVar("_T", bound=AnyStep)


@attrs.define(eq=False)
class _Group(Generic[_T]):
    members: list[_T]
    position: int
    depth: int = 0
    """About the length of the longest chain of groups that it waits for."""
    consumers: dict[_Group[_T], None] = attrs.Factory(dict)


def cluster(
    items: Iterable[list[_T]],
    needs: Callable[[_T], list[Buffer]],
    fits: Callable[[list[_T]], bool],
) -> list[list[_T]]:
    """Put each item, a list that stays together, with a producer or a sibling that reads its data.

    Groups have positions, and depend only on earlier ones, so no cycle can form. To take an item
    that needs later groups, one moves to the end, and so does all that depends on it. The deepest
    producer is tried first, since it has the least to lose by waiting for the others.
    """
    positions = itertools.count()
    groups: list[_Group[_T]] = []
    producer: dict[Buffer, _Group[_T]] = {}
    last_reader: dict[Buffer, _Group[_T]] = {}
    barrier = -1
    for item in items:
        reads = [buffer for member in item for buffer in needs(member)]
        needed = dict.fromkeys(producer[buffer] for buffer in reads if buffer in producer)
        ready = max((group.position for group in needed), default=-1)
        producers = sorted(needed, key=lambda group: (-group.depth, -group.position))
        # Sharing the read of a scalar saves nothing.
        siblings = [last_reader[b] for b in reads if b in last_reader and b.shape]
        for group in dict.fromkeys(x for x in producers + siblings if x.position > barrier):
            postponed = [] if group.position >= ready else _postponable(group, needed)
            if postponed is not None and fits(group.members + item):
                group.members += item
                for other in postponed:
                    other.position = next(positions)
                break
        else:
            group = _Group(list(item), next(positions))
            groups.append(group)
        if is_barrier(item[0]):
            barrier = group.position
        for other in needed:
            if other is not group:
                other.consumers[group] = None
                group.depth = max(group.depth, other.depth + 1)
        producer.update(dict.fromkeys(regions.writes(item), group))
        last_reader.update(dict.fromkeys(reads, group))
    return [group.members for group in sorted(groups, key=lambda group: group.position)]


def _postponable(group: _Group[_T], needed: Collection[_Group[_T]]) -> list[_Group[_T]] | None:
    """The group and all that depends on it, in order, if they can come after the rest of `needed`.

    Checks and host calls, and what may hold them, keep their order, so that no `do` sees what a
    bad index gathered.
    """
    found = [group]
    for member in found:
        for other in member.consumers:
            is_pinned = isinstance(other.members[0], Check | HostCall | Bind | Loop | Branch)
            if is_pinned or other in needed or len(found) > _MAX_POSTPONED:
                return None
            if other not in found:
                found.append(other)
    return sorted(found, key=lambda member: member.position)
