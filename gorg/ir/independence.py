"""Which loops may take their turns in any order, or at the same time.

    for t0 < n:
      tmp0[0] = in0[t0] * 2.0
      out0[t0 + 1, 0] = tmp0[0] + out0[t0 + 1, 1]

Here `tmp0` is *private*: no turn sees what another left in it. And each turn has its own row of
`out0`, since every access has the same injective function of the turn as one coordinate.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import attrs

from gorg.ir import expr, regions
from gorg.ir.expr import Apply, Buffer, Expr, Load, Turn
from gorg.ir.kernels import Kernel, Launch, Program, Store, Swap, kernels_in
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Allocate, Bind, Require
from gorg.ir.stages import Check, HostCall, Opaque, Routine
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Atom, Size, Symbol


@attrs.frozen
class Independence:
    """No turn reads or writes what another writes, but for the `sums`."""

    sums: tuple[Buffer, ...]
    """Buffers that turns only add to, in an order that may change."""


def sizes_of(launch: Launch) -> set[Atom]:
    """The leaves that it mentions, besides those of the launches inside it."""
    found: list[Size] = []
    match launch:
        case Kernel():
            whole = launch.writes if launch.kind == "scatter" else launch.scratch
            found += [size for buffer in whole for size in buffer.shape]
            for nest in launch.nests:
                found += [axis.extent for axis in (*launch.rows, *nest.axes, *nest.reduced)]
                found += expr.indices(nest.expressions)
        case Loop() if launch.turn.count is not None:
            found = [launch.turn.count]
        case Check():
            found = [launch.size]
        case Require():
            found = [launch.margin, launch.index, launch.size]
        case Allocate():
            found += launch.buffer.shape
        case HostCall():
            found += [size for x in (*launch.inputs, *launch.outputs) for size in x.shape]
        case Routine():
            found = launch.all_sizes
    return {leaf for size in found for leaf in sizes.leaves(size)}


def buffers_of(launch: Launch) -> list[Buffer]:
    """Those that it touches, besides those of the launches inside it."""
    match launch:
        case Loop():
            return [] if launch.going is None else [launch.going]
        case Branch():
            return [launch.selector]
        case Allocate():
            return [launch.buffer]
    return list(dict.fromkeys([*launch.writes, *launch.reads]))


def touched_in(loop: Loop[Launch]) -> list[Buffer]:
    return list(dict.fromkeys(x for step in regions.walk([loop]) for x in buffers_of(step)))


def written_in(loop: Loop[Launch]) -> list[Buffer]:
    steps = regions.walk([loop])
    writers = (x for x in steps if isinstance(x, Kernel | Opaque | Swap))
    return list(dict.fromkeys(regions.writes(writers)))


def bound_in(loop: Loop[Launch]) -> set[Atom]:
    """The sizes that change while it runs, with its own turn."""
    steps = list(regions.walk([loop]))
    turns: set[Atom] = {x.turn for x in steps if isinstance(x, Loop)}
    return turns | {x.size for x in steps if isinstance(x, Bind)}


class Analysis:
    """Answers for the loops of one program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._private: dict[Loop[Launch], list[Buffer]] = {}
        self._independence: dict[Loop[Launch], Independence | None] = {}

    @functools.cached_property
    def _buffer_uses(self) -> Counter[Buffer]:
        return _uses_of_buffers(self._program.launches)

    @functools.cached_property
    def _size_uses(self) -> Counter[Atom]:
        return _uses_of_sizes(self._program.launches)

    def private(self, loop: Loop[Launch]) -> list[Buffer]:
        """The buffers whose values last for one turn at most."""
        if loop not in self._private:
            uses = _uses_of_buffers([loop])
            lasting = {*loop.writes, *self._program.interface.buffers}
            own = (x for x in written_in(loop) if uses[x] == self._buffer_uses[x])
            self._private[loop] = [buffer for buffer in own if buffer not in lasting]
        return self._private[loop]

    def independence(self, loop: Loop[Launch]) -> Independence | None:
        """None if its turns must run in order."""
        if loop not in self._independence:
            self._independence[loop] = self._find_independence(loop)
        return self._independence[loop]

    def _find_independence(self, loop: Loop[Launch]) -> Independence | None:
        if loop.going is not None or loop.turn.count is None:
            return None
        steps = list(regions.walk(loop.body.steps))
        if any(isinstance(step, HostCall | Allocate) for step in steps):
            return None
        # A worker has places of its own for private buffers, so it may exchange those.
        swapped = regions.writes(step for step in steps if isinstance(step, Swap))
        if swapped and not (loop.is_strips and set(swapped).issubset(self.private(loop))):
            return None
        if loop.is_strips:  # Its indices are too involved to prove what its maker knows.
            return None if loop.carries else Independence(())
        if not self._has_private_sizes(loop):
            return None
        shared = [x for x in written_in(loop) if x not in set(self.private(loop))]
        controls = (x for step in steps if not isinstance(step, Kernel) for x in buffers_of(step))
        if not set(shared).isdisjoint(controls):
            return None

        kernels = kernels_in(loop.body.steps)
        reads, writes = _accesses(kernels)
        moving = bound_in(loop)
        sums = []
        for buffer in shared:
            if _is_divided(reads[buffer], writes[buffer], loop.turn, moving):
                continue
            is_exact = buffer.dtype in dtypes.INTEGRAL
            if not (loop.may_reorder or is_exact) or not _is_only_added_to(buffer, kernels):
                return None
            sums.append(buffer)
        return Independence(tuple(sums))

    def _has_private_sizes(self, loop: Loop[Launch]) -> bool:
        """Whether each size that a turn binds is used only later in that turn."""
        bound: set[Atom] = {x.size for x in regions.walk([loop]) if isinstance(x, Bind)}
        if not bound:
            return True
        uses = _uses_of_sizes([loop])
        if any(uses[size] != self._size_uses[size] for size in bound):
            return False
        return _still_unbound([loop], bound) is not None


def _uses_of_buffers(launches: Iterable[Launch]) -> Counter[Buffer]:
    return Counter(buffer for step in regions.walk(launches) for buffer in buffers_of(step))


def _uses_of_sizes(launches: Iterable[Launch]) -> Counter[Atom]:
    return Counter(leaf for step in regions.walk(launches) for leaf in sizes_of(step))


def _still_unbound(steps: Iterable[Launch], unbound: set[Atom]) -> set[Atom] | None:
    """Those that some path through the steps does not bind. None if one is used too soon."""
    for step in steps:
        if not unbound.isdisjoint(sizes_of(step)):
            return None
        if isinstance(step, Bind):
            unbound = unbound - {step.size}
        elif isinstance(step, Loop | Branch):
            after = [_still_unbound(block.steps, unbound) for block in step.blocks]
            if None in after:
                return None
            if isinstance(step, Branch):  # A loop may take no turn.
                unbound = {size for arm in after for size in arm or ()}
    return unbound


def _accesses(
    kernels: Iterable[Kernel],
) -> tuple[dict[Buffer, list[Load]], dict[Buffer, list[Load]]]:
    """The loads of each buffer, and the targets in it."""
    reads = defaultdict(list)
    writes = defaultdict(list)
    for nest in (nest for kernel in kernels for nest in kernel.nests):
        for load in nest.loads:
            reads[load.buffer].append(load)
        for target in nest.targets:
            writes[target.buffer].append(target)
    return reads, writes


def _is_divided(
    reads: Sequence[Load], writes: Sequence[Load], turn: Turn, moving: set[Atom]
) -> bool:
    """Whether each turn has a slice to itself, and reads nothing else that any turn writes."""
    for axis, position in enumerate(writes[0].index):
        if not _slope(position, turn, moving) or any(x.index[axis] != position for x in writes):
            continue
        others = (read for read in reads if read.index[axis] != position)
        if all(_never_meet(read, write, turn, moving) for read in others for write in writes):
            return True
    return False


def _slope(position: Size, turn: Turn, moving: set[Atom]) -> int | None:
    """The constant by which it moves at each turn, if nothing else moves it."""
    split = sizes.split_linear(position, turn)
    if split is None or not isinstance(split[0], int):
        return None
    leaves = sizes.leaves(split[1])
    is_steady = all(isinstance(x, Symbol | Local) and x not in moving for x in leaves)
    return split[0] if is_steady else None


def _never_meet(read: Load, write: Load, turn: Turn, moving: set[Atom]) -> bool:
    """On any two turns: as with row `i - 1` and row `i`, or row `k` and the rows after it."""
    for source, position in zip(read.index, write.index, strict=True):
        slope = _slope(position, turn, moving)
        if slope is None:
            continue
        first = position - slope * turn.size
        if slope >= 0 and sizes.is_nonnegative(first - source - 1):
            return True
        if slope <= 0 and sizes.is_nonnegative(source - first - 1):
            return True
    return False


def _is_only_added_to(buffer: Buffer, kernels: Iterable[Kernel]) -> bool:
    def others(kernel: Kernel) -> Iterator[Expr]:
        """What must not load the buffer. A store that is no sum gives its own target."""
        for nest in kernel.nests:
            yield from nest.bodies
            for store in nest.stores:
                yield from store.target.operands
                is_added = kernel.kind == "scatter" and not kernel.overwrites
                if store.target.buffer is not buffer or is_added:
                    yield store.value
                else:
                    yield from _terms(store) if not buffer.shape else [store.target]

    users = (kernel for kernel in kernels if buffer in kernel.buffers)
    return all(x.buffer is not buffer for user in users for x in expr.loads(others(user)))


def _terms(store: Store) -> list[Expr]:
    """What it adds to a scalar, and the conditions. If it is no such sum, the scalar is there."""
    total = Load(store.target.dtype, store.target.buffer, (), None)
    holders: set[Expr] = {total}
    for part in expr.walk([store.value]):
        if not holders.isdisjoint(part.operands):
            holders.add(part)
    found: list[Expr] = []
    pending = [store.value]
    seen: set[Expr] = {total}
    while pending:
        part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        match part:
            case Apply(_, "add" | "sub", (left, right)) if left in holders:
                pending.append(left)
                found.append(right)
            case Apply(_, "add", (left, right)):
                pending.append(right)
                found.append(left)
            case Apply(_, "select", (condition, *choices)):
                pending += choices
                found.append(condition)
            case _:
                return [total]
    return found
