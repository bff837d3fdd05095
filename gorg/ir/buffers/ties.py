"""Making loops and branches mutate buffers, as a scatter does.

    if c == 0:                              tmp1 = tmp0
      tmp2 = tmp0;  tmp2[i] = 1             if c == 0:
      export tmp1 = tmp2           =>         tmp2 = tmp1;  tmp2[i] = 1
    ...                                       export tmp1 = tmp2

Where an arm gives an array from outside with some elements changed, the result starts as a copy of
that array, and stands for it in every arm. Then the arm owns it, and both copies can go.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import kernels, regions
from gorg.ir.buffers.renaming import copy_kernel, renamed
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Launch
from gorg.ir.regions import Block, Branch, Destination, Loop


def with_ties(launches: Sequence[Launch]) -> list[Launch]:
    """Each first value is also computed right in the buffer that it is for."""
    if not any(isinstance(launch, Loop | Branch) for launch in launches):
        return list(launches)
    sources = _sources(launches)
    result: list[Launch] = []
    firsts: dict[Buffer, Destination] = {}
    for launch in launches:
        if isinstance(launch, Loop | Branch):
            launch = launch.map_blocks(lambda x: Block(tuple(with_ties(x.steps)), x.exports))
        if isinstance(launch, Loop):
            firsts |= {carry.initial: Destination(carry.current) for carry in launch.carries}
        elif isinstance(launch, Branch):
            firsts |= {first: Destination(own) for own, first in launch.defaults.items()}
            tied = _ties(launch, sources)
            new = {own: own for own in tied.values() if own not in launch.defaults}
            result += [copy_kernel(own, source) for source, own in tied.items() if own in new]
            standing = {source: Destination(own) for source, own in tied.items()}
            blocks = (x.with_steps(renamed(x.steps, standing)) for x in launch.blocks)
            launch = attrs.evolve(launch, blocks=tuple(blocks), defaults={**launch.defaults, **new})
        result.append(launch)
    return renamed(result, firsts)


def _sources(launches: Sequence[Launch]) -> dict[Buffer, Buffer]:
    """For each buffer that starts as a copy, that of which."""
    return {x.writes[0]: source for x in launches if (source := kernels.copied(x)) is not None}


def _ties(branch: Branch[Launch], sources: Mapping[Buffer, Buffer]) -> dict[Buffer, Buffer]:
    """From an array outside, to the result that is to stand for it."""
    tied: dict[Buffer, Buffer] = {}
    for own, first in branch.defaults.items():
        if first in sources:
            tied.setdefault(sources[first], own)
    free = [x for x in branch.writes if x not in branch.defaults]
    updated: list[tuple[Buffer, Buffer]] = []
    handed: list[tuple[Buffer, Buffer]] = []
    for arm in branch.blocks:
        inner = _sources(arm.steps)
        local = set(regions.writes(arm.steps))
        for root, place in arm.exports.items():
            is_updated = inner.get(root) in inner
            while root in inner:
                root = inner[root]
            if root.shape and root not in local:
                (updated if is_updated else handed).append((root, place.buffer))
    roots = updated + handed
    for root, own in roots:
        if root not in tied and own in free:
            tied[root] = own
            free.remove(own)
    # Where arms give arrays in different orders, any result of the type will do, with a swap.
    wanting = {own for _, own in roots}
    for root, _ in roots:
        alike = (x for x in free if x in wanting and (x.dtype, x.shape) == (root.dtype, root.shape))
        other = None if root in tied else next(alike, None)
        if other is not None:
            tied[root] = other
            free.remove(other)
    return tied
