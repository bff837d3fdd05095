"""Changing a slice of a variable in place although the call may still fail.

    map_0:
      for i0 < 5000
        tmp0[i0] = var0[i0]
    scatter_1:
      for i0 < 2
        tmp0[i0] = in0[i0]
    map_2:
      for one point
        out0[0] = tmp0[7]
    host call:
      tmp1 = do(out0)
    map_3:
      for i0 < 5000
        var0[i0] = tmp0[i0]

becomes

    map_0:
      for i0 < 2
        tmp2[i0] = var0[i0]
    scatter_1:
      for i0 < 2
        var0[i0] = in0[i0]
    map_2:
      for one point
        out0[0] = var0[7]
    map_3:
      for i0 < 2
        tmp3[i0] = var0[i0]
    scatter_4:
      for i0 < 2
        var0[i0] = tmp2[i0]
    host call:
      tmp1 = do(out0)
    scatter_5:
      for i0 < 2
        var0[i0] = tmp3[i0]

A key-value cache is updated, then read, and only later is an index checked, so `place_updates` had
to copy all of it twice. Instead the slice is changed for its readers, rolled back before anything
can fail, and changed again once nothing can.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import expr, kernels, stages
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Nest, Store
from gorg.ir.regions import Destination
from gorg.ir.scope import Scope
from gorg.types import sizes

# Copying this many elements costs no more than the further kernels would.
_SMALL = 4096


@attrs.frozen
class _Update:
    """A scatter into a copy of a variable, and the positions of the launches involved."""

    kernel: Kernel
    copy_in: int
    scatter: int
    last_use: int
    """Of the new value, apart from `copy_out`."""
    copy_out: int


def update_with_rollback(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    """Only the whole program has variables, so this does not look inside loops and branches."""
    uses = _Uses(launches, scope.updates)
    if not uses.fallible:
        return launches
    replacements = [[launch] for launch in launches]
    in_place: dict[Buffer, Destination] = {}
    for variable, new in scope.updates.items():
        update = uses.update_by_copy(variable)
        if update is None or not uses.can_roll_back(variable, update):
            continue
        save_old, undo = _saving(update.kernel)
        save_new, redo = _saving(update.kernel)
        replacements[update.copy_in].remove(launches[update.copy_in])
        replacements[update.copy_out].remove(launches[update.copy_out])
        replacements[update.scatter].insert(0, save_old)
        replacements[update.last_use] += [save_new, undo]
        replacements[uses.fallible[-1]].append(redo)
        in_place[new] = Destination(variable)
    return kernels.moved((launch for part in replacements for launch in part), in_place)


class _Uses:
    """The positions of the launches that read each buffer, that write it, and that can fail."""

    def __init__(self, launches: Sequence[Launch], updates: Mapping[Buffer, Buffer]) -> None:
        self.launches = launches
        self.updates = updates
        self.fallible = [k for k, launch in enumerate(launches) if kernels.can_fail(launch)]
        self.readers: dict[Buffer, list[int]] = defaultdict(list)
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        for position, launch in enumerate(launches):
            for buffer in launch.reads:
                self.readers[buffer].append(position)
            for buffer in launch.writes:
                self.writers[buffer].append(position)

    def update_by_copy(self, variable: Buffer) -> _Update | None:
        """If it is large, and its new value is a copy of it with one scatter."""
        new = self.updates[variable]
        if len(self.writers[new]) != 2 or sizes.is_nonnegative(_SMALL - variable.length):
            return None
        copy_in, scatter = self.writers[new]
        if kernels.copied(self.launches[copy_in]) is not variable:
            return None
        *users, copy_out = self.readers[new]
        kernel = self.launches[scatter]
        assert isinstance(kernel, Kernel)
        return _Update(kernel, copy_in, scatter, max([scatter, *users]), copy_out)

    def can_roll_back(self, variable: Buffer, update: _Update) -> bool:
        redo = self.fallible[-1]
        # The old value is gone from the scatter on.
        if self.readers[variable][-1] >= update.scatter:
            return False
        # The rollback comes after the last use, and must come before any failure and the redo.
        if update.last_use > redo:
            return False
        if any(update.scatter < position <= update.last_use for position in self.fallible):
            return False
        # The rollback and the redo compute the scatter's indices again, so those must not change.
        (target,) = update.kernel.nests[0].targets
        indices = {load.buffer for load in expr.loads(target.operands)}
        if not indices.isdisjoint(self.updates.values()):  # Another rollback may move those.
            return False
        changes = (position for buffer in indices for position in self.writers[buffer])
        return not any(update.scatter < position <= redo for position in changes)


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
