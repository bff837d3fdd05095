"""Writing a result where it belongs, if all that is left to do to it is a reshape.

    map_0:
      for i0 < 20, i1 < 30
        tmp0[30*i0 + i1] = in0[i0 + 20*i1]
    map_1:
      for i0 < 600
        out0[i0] = tmp0[i0]

becomes

    map_0:
      for i0 < 20, i1 < 30
        out0[30*i0 + i1] = in0[i0 + 20*i1]

Elsewhere a reshape is index arithmetic in what reads it. A result has no reader to do that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gorg.ir import stages
from gorg.ir.expr import Buffer, Expr, Load
from gorg.ir.kernels import Kernel, Launch, Nest, Store
from gorg.ir.scope import Scope
from gorg.types.budget import TooComplexError
from gorg.types.local_sizes import is_local


def write_through_reshapes(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    users: dict[Buffer, list[Launch]] = defaultdict(list)
    for launch in launches:
        for buffer in dict.fromkeys([*launch.reads, *launch.writes]):
            users[buffer].append(launch)
    results = {tensor.buffer for tensor in scope.interface.outputs}
    new: dict[Launch, Launch | None] = {}
    for launch in launches:
        source = _reshaped(launch)
        if source is None or source in scope.interface.buffers:
            continue
        (result,) = launch.writes
        *others, last = users[source]
        kernels = [x for x in others if isinstance(x, Kernel) and x.kind != "scatter"]
        is_free = result in results and users[result] == [launch]
        if is_free and last is launch and kernels == others and new.keys().isdisjoint(others):
            moved = {kernel: _moved(kernel, source, result) for kernel in kernels}
            if None not in moved.values():
                new.update(moved.items())
                new[launch] = None
    return [x for x in (new.get(launch, launch) for launch in launches) if x is not None]


def _reshaped(launch: Launch) -> Buffer | None:
    """What it copies the whole of into another shape, if that is all it does."""
    match launch:
        case Kernel("map", [Nest(stores=[Store(target, Load(guard=None) as load)])]):
            is_whole = stages.is_pointwise(target) and load.buffer.length == target.buffer.length
            is_fixed = not is_local(*load.buffer.shape, *target.buffer.shape)
            if is_whole and is_fixed and load.address == target.address:
                return load.buffer
    return None


def _moved(kernel: Kernel, source: Buffer, result: Buffer) -> Kernel | None:
    """None unless every address stays as it is, with no division in it."""
    accesses = (x for nest in kernel.nests for x in (*nest.loads, *nest.targets))
    try:
        indices = {
            x.address: stages.unravelled(x.address, result.shape)
            for x in accesses
            if x.buffer is source
        }
        if any(result.address(index) != address for address, index in indices.items()):
            return None
    except TooComplexError:
        return None

    def rule(part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer is not source:
            return part
        return Load(part.dtype, result, stages.unravelled(part.address, result.shape), part.guard)

    return kernel.rewritten(rule)
