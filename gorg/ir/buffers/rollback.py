"""Changing part of a variable in place although the call may still fail.

    var0[p] = in0                 tmp0 = var0[p];  var0[p] = in0
    out0 = sum(var0)      =>      out0 = sum(var0)
    check ...                     tmp1 = var0[p];  var0[p] = tmp0
                                  check ...
                                  var0[p] = tmp1

A key-value cache is updated, then read, and only later is an index checked. So the part is changed
for its readers, rolled back before anything can fail, and changed again when it is next needed.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Container, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.buffers.reads import read_first
from gorg.ir.expr import Buffer, Load
from gorg.ir.kernels import Kernel, Launch, Nest, Store


def with_rollback(launches: Sequence[Launch], variables: Collection[Buffer]) -> list[Launch]:
    """Before the last launch that can fail, only scatters write a variable, and only kernels
    read what they wrote."""
    last = max((k for k, launch in enumerate(launches) if kernels.can_fail(launch)), default=-1)
    last_write = {x: k for k, launch in enumerate(launches) for x in launch.writes}
    result: list[Launch] = []
    done: dict[Buffer, list[tuple[Kernel, Kernel]]] = defaultdict(list)
    """Each scatter that is in effect, with the kernel that undoes it."""
    undone: dict[Buffer, list[tuple[Kernel, Kernel, Kernel]]] = defaultdict(list)
    """The same for the others, with the kernel that does it again."""

    def redo(some: Sequence[Buffer]) -> None:
        for variable in some:
            for scatter, undo, again in reversed(undone.pop(variable, [])):
                result.append(again)
                done[variable].append((scatter, undo))

    for position, launch in enumerate(launches[: last + 1]):
        if kernels.can_fail(launch):
            for variable in list(done):
                for scatter, undo in reversed(done.pop(variable)):
                    save, again = _saving(scatter)
                    result += [save, undo]
                    undone[variable].append((scatter, undo, again))
        else:
            redo(regions.reads([launch]) + launch.writes)
        if isinstance(launch, Kernel) and launch.writes[0] in variables:
            # Each of those kernels computes the indices again, so they must not change.
            changing = {
                x for x in launch.reads if x in variables or last_write.get(x, -1) > position
            }
            earlier, launch = read_first(launch, functools.partial(_indices_in, changing))
            save, undo = _saving(launch)
            result += [*earlier, save]
            done[launch.writes[0]].append((launch, undo))
        result.append(launch)
    redo(list(undone))
    return result + list(launches[last + 1 :])


def _indices_in(buffers: Container[Buffer], scatter: Kernel) -> list[Load]:
    (target,) = scatter.nests[0].targets
    return [load for load in expr.loads(target.operands) if load.buffer in buffers]


def _saving(scatter: Kernel) -> tuple[Kernel, Kernel]:
    """One kernel that saves the elements which the scatter changes, and one that puts them back."""
    (nest,) = scatter.nests
    (target,) = nest.targets
    saved = stages.temporary(target.dtype, nest.axes)
    save = Nest(nest.axes, (Store(saved, target),))
    restore = Nest(nest.axes, (Store(target, saved),))
    return (
        Kernel("map", (save,), scatter.labels),
        attrs.evolve(scatter, nests=(restore,), overwrites=True),
    )
