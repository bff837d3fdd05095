"""Finding the elements that one turn stores and the next loads, which can wait in a register.

    for t0 < n:
      x[t0 + 1] = 0.5 * x[t0] + a[t0]

Through memory, each turn of this took 2.5 times as long. LLVM's own passes find such a pair only
where its two addresses happen to be written alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeGuard

import attrs

from gorg.ir import expr, independence, regions
from gorg.ir.expr import Expr, Load
from gorg.ir.kernels import Kernel, Launch
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import is_dynamic
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Atom, Size, Symbol

# Each takes a register.
_MOST = 8


@attrs.frozen
class Forwarded:
    stored: Load
    """In bounds at the end of every turn."""
    loaded: Load
    """The same element, as the next turn knows it."""
    users: tuple[Kernel, ...]
    """Those that access it before anything in their turn can have changed it."""

    @property
    def first(self) -> Expr:
        """`loaded`, for the start of the first turn, whose checks have not yet run."""
        guard = expr.TRUE
        for position, extent in zip(self.loaded.index, self.loaded.buffer.shape, strict=True):
            guard &= expr.at_least(position, 0) & expr.at_least(extent - 1, position)
        return expr.load(self.loaded.buffer, self.loaded.index, guard)


def forwarded(loop: Loop[Launch]) -> list[Forwarded]:
    steps = loop.body.steps
    certain = _always_accessed(steps)
    moving = independence.bound_in(loop) - {loop.turn}
    earlier: dict[Atom, Size] = {loop.turn: loop.turn.size - 1}
    scalars = (x for x in regions.walk(steps) if _is_scalar(x))
    targets = dict.fromkeys(target for x in scalars for target in x.nests[0].targets)
    found = []
    for target in targets:
        leaves = {leaf for position in target.index for leaf in sizes.leaves(position)}
        is_steady = all(isinstance(x, Symbol | Local) and x not in moving for x in leaves)
        if target not in certain or not is_steady or loop.turn not in leaves:
            continue
        if target.dtype in dtypes.COMPLEX or is_dynamic(target.buffer):
            continue
        # Substitution may use the fact that a turn is not negative, unless it meets no compound.
        if any(loop.turn in x.size.leaves for y in target.index for x in sizes.compounds(y)):
            continue
        index = tuple(sizes.substitute(position, earlier.get) for position in target.index)
        loaded = Load(target.dtype, target.buffer, index, None)
        users = tuple(_users(steps, loaded))
        if users:
            found.append(Forwarded(target, loaded, users))
    return found[:_MOST]


def _is_scalar(step: Launch) -> TypeGuard[Kernel]:
    return isinstance(step, Kernel) and not any(x.axes or x.reduced for x in step.nests)


def _accesses(kernel: Kernel) -> list[Load]:
    return [*kernel.nests[0].loads, *kernel.nests[0].targets]


def _always_accessed(steps: Iterable[Launch]) -> set[Load]:
    """On every path, and with no guard."""
    found: set[Load] = set()
    for step in steps:
        if _is_scalar(step):
            # What a guarded store would put is not computed where its guard is false.
            if all(target.guard is None for target in step.nests[0].targets):
                found.update(access for access in _accesses(step) if access.guard is None)
        elif isinstance(step, Branch) and step.blocks:
            found |= set.intersection(*(_always_accessed(arm.steps) for arm in step.blocks))
    return found


def _users(steps: Iterable[Launch], element: Load) -> Iterator[Kernel]:
    for step in regions.walk(steps):
        if _is_scalar(step) and element in _accesses(step):
            yield step
        # A loop's later steps come before its earlier ones on its next turn.
        inner = regions.walk([step]) if isinstance(step, Loop) else [step]
        if any(_may_change(x, element) for x in inner):
            return


def _may_change(step: Launch, element: Load) -> bool:
    if isinstance(step, Loop | Branch) or element.buffer not in step.writes:
        return False
    if not isinstance(step, Kernel):
        return True
    targets = (x for nest in step.nests for x in nest.targets if x.buffer is element.buffer)
    return not all(_are_apart(target, element) for target in targets)


def _are_apart(one: Load, other: Load) -> bool:
    gaps = (x - y for x, y in zip(one.index, other.index, strict=True))
    return any(isinstance(gap, int) and gap != 0 for gap in gaps)
