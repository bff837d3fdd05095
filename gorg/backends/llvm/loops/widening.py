"""Rewriting the body of a loop so that it takes a vector of independent turns at once.

    for t0 < n:                        for t0 < n by 4, lane < 4:
      tmp0[0] = in0[t0] * 2.0            tmp0[lane] = in0[t0 + lane] * 2.0
      out0[t0] = tmp0[0] + 1.0           out0[t0 + lane] = tmp0[lane] + 1.0

Each private buffer gains a last axis for the lanes, and so does a scalar that is only added to.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from gorg.backends import effort
from gorg.backends.llvm.assembly import Assembly
from gorg.ir import expr, regions
from gorg.ir.expr import Axis, Buffer, Expr, Load, Turn
from gorg.ir.halves import HALF
from gorg.ir.kernels import Kernel, Launch, Nest, kernels_in
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Require
from gorg.ir.stages import Check
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size

_SMALL = 64
# Guesses, in scalar instructions: a lane of a gather, one of a scatter, and a vector instruction.
_GATHERED = 8
_SCATTERED = 12
_VECTOR = 2
# And at the turns of an inner loop.
_INNER_TURNS = 8
# A body with more instructions than this is written once, under a mask, which is then no burden.
_TWICE_WRITTEN = 100


def is_small(buffer: Buffer) -> bool:
    """Whether it is fit for the stack."""
    return isinstance(buffer.length, int) and 0 < buffer.length <= _SMALL


@attrs.frozen
class Widened:
    loop: Loop[Launch]
    lane: Axis
    lanes: int
    buffers: Mapping[Buffer, Buffer]
    """Those that gain an axis."""
    totals: tuple[Buffer, ...]
    """Those of them that hold partial sums."""
    has_scalar_tail: bool
    """Whether the turns after the last whole vector run one by one, and not under a mask."""

    def size(self, size: Size) -> Size:
        return sizes.substitute(size, {self.loop.turn: self._turn}.get)  # type: ignore[arg-type]

    def scalar(self, buffer: Buffer) -> Expr:
        return self._moved(expr.load(buffer, ()))

    def nest(self, nest: Nest) -> Nest:
        return nest.rewritten(self._moved, {self.loop.turn: self._turn})

    @property
    def _turn(self) -> Size:
        return self.loop.turn.size + self.lane.size

    def _moved(self, part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer not in self.buffers:
            return part
        return expr.load(self.buffers[part.buffer], (*part.index, self.lane.size), part.guard)


def widened(assembly: Assembly, loop: Loop[Launch]) -> Widened | None:
    """None if its turns cannot be lanes, or would be slower so."""
    steps = list(regions.walk(loop.body.steps))
    if not all(_can_widen(step, loop.turn) for step in steps):
        return None
    found = assembly.analysis.independence(loop)
    private = assembly.analysis.private(loop)
    if found is None or not all(map(is_small, private)):
        return None
    kernels = kernels_in(loop.body.steps)
    lanes = _lane_count(kernels, assembly.target.vector_bytes)
    totals = tuple(buffer for buffer in found.sums if not buffer.shape)
    if any(buffer.dtype in HALF for buffer in found.sums):
        return None

    instructions = sum(effort.instructions(x.nests[0].values) for x in kernels)
    is_flat = not any(isinstance(step, Loop) for step in steps)
    has_scalar_tail = is_flat and instructions <= _TWICE_WRITTEN
    count = loop.turn.count
    if count is None or sizes.is_nonnegative((lanes - 1 if has_scalar_tail else 1) - count):
        return None
    buffers = {x: Buffer(x.dtype, (*x.shape, lanes)) for x in (*private, *totals)}
    result = Widened(loop, Axis(0, lanes), lanes, buffers, totals, has_scalar_tail)

    # Two lanes must not add to one element in one instruction, unless all do.
    targets = (x for kernel in kernels for x in result.nest(kernel.nests[0]).targets)
    if any(
        x.buffer in found.sums and expr.stride(x, result.lane) not in (-1, 0, 1) for x in targets
    ):
        return None
    return result if _gain(result, loop.body.steps) > 0 else None


def _can_widen(step: Launch, turn: Turn) -> bool:
    match step:
        case Kernel("map" | "scatter", [Nest(axes=()) as nest]):
            return all(x.dtype not in dtypes.COMPLEX for x in expr.walk(nest.expressions))
        case Loop():
            return step.turn.count is None or turn not in sizes.leaves(step.turn.count)
    return isinstance(step, Check | Require | Branch)


def _lane_count(kernels: Iterable[Kernel], vector_bytes: int) -> int:
    """As many as fill a register with the widest of the floats, or with none of the integers."""
    used = {
        x.dtype for kernel in kernels for x in (*kernel.nests[0].loads, *kernel.nests[0].targets)
    }
    deciding = [dtype for dtype in used if dtype in dtypes.FLOAT] or used
    return vector_bytes // max([4, *(dtype.itemsize for dtype in deciding)])


def _gain(body: Widened, steps: Iterable[Launch]) -> float:
    """How many instructions fewer a turn takes, roughly."""
    total = 0.0
    for step in steps:
        if isinstance(step, Kernel):
            nest = body.nest(step.nests[0])
            instructions = effort.instructions(nest.values)
            total += instructions - instructions * _VECTOR / (body.lanes + 1)
            total -= _GATHERED * sum(
                expr.stride(x, body.lane) not in (-1, 0, 1, 2) for x in nest.loads
            )
            total -= _SCATTERED * sum(
                expr.stride(x, body.lane) not in (-1, 1) for x in nest.targets
            )
        elif isinstance(step, Loop | Branch):
            total += _gain(body, regions.inside(step)) * (
                _INNER_TURNS if isinstance(step, Loop) else 1
            )
    return total
