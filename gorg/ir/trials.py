"""Changing a slice of a variable in place although the call may still fail.

A key-value cache is updated, then read, and only later is an index checked. The slice is changed
for its readers, changed back before anything can fail, and changed again once nothing can.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import expr, loops, scatters
from gorg.ir.expr import Buffer, Load
from gorg.ir.loops import Kernel, Launch, Nest, Store
from gorg.ir.stages import Home
from gorg.types import sizes

# Copying this many elements costs no more than the further kernels would.
_SMALL = 4096


def without_copies(launches: Sequence[Launch], updates: Mapping[Buffer, Buffer]) -> list[Launch]:
    """`launches` are in their final order, in which no variable is written before a failure."""
    fallible = [k for k, launch in enumerate(launches) if not isinstance(launch, Kernel)]
    readers: dict[Buffer, list[int]] = defaultdict(list)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for number, launch in enumerate(launches):
        for found, buffers in zip((readers, writers), loops.buffers_of(launch), strict=True):
            for buffer in buffers:
                found[buffer].append(number)

    parts = [[launch] for launch in launches]
    homes: dict[Buffer, Home] = {}
    for variable, new in updates.items() if fallible else ():
        if len(writers[new]) != 2 or sizes.is_nonnegative(_SMALL - variable.length):
            continue
        (start, change), (*users, end) = writers[new], readers[new]
        scatter, last_use = launches[change], max(change, *users, 0)
        if scatters.copied(launches[start]) is not variable or readers[variable][-1] >= change:
            continue
        if last_use > fallible[-1] or any(change < k <= last_use for k in fallible):
            continue
        assert isinstance(scatter, Kernel)
        (target,) = scatter.nests[0].targets
        indices = {load.buffer for load in expr.loads(target.operands)}
        rewritten = (k for buffer in indices for k in writers[buffer] if change < k <= fallible[-1])
        if not indices.isdisjoint(updates.values()) or any(rewritten):
            continue
        (save, undo), (keep, redo) = _saving(scatter), _saving(scatter)
        parts[start].remove(launches[start])
        parts[end].remove(launches[end])
        parts[change].insert(0, save)
        parts[last_use] += [keep, undo]
        parts[fallible[-1]].append(redo)
        homes[new] = Home(variable)
    return loops.moved((launch for part in parts for launch in part), homes)


def _saving(scatter: Kernel) -> tuple[Kernel, Kernel]:
    """One kernel that saves the elements which the scatter changes, and one that puts them back."""
    (nest,) = scatter.nests
    (target,) = nest.targets
    buffer = Buffer(target.dtype, tuple(axis.extent for axis in nest.axes))
    saved = Load(target.dtype, buffer, tuple(axis.size for axis in nest.axes), None)
    back = attrs.evolve(scatter, nests=(Nest(nest.axes, (Store(target, saved),)),), overwrites=True)
    return Kernel("map", (Nest(nest.axes, (Store(saved, target),)),), scatter.labels), back
