"""The cost model: about how many cycles the parts of a kernel take on a CPU.

It ranks ways to run one kernel, and says whether a brief one is worth threads. So it leaves out the
time that main memory takes to deliver each element once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import attrs

from gorg.ir import expr, primitives
from gorg.ir.expr import Apply, Axis, Buffer, Expr, IndexValue, Load, Reduced, Turn
from gorg.ir.halves import HALF
from gorg.ir.tiling.runs import runs
from gorg.types import sizes
from gorg.types.dtypes import BOOL, INFO, DType
from gorg.types.sizes import Atom, Size, Symbol

# In cycles, as on recent x86 and AArch64 cores, which start two of most things in each.
INSTRUCTION = 0.5
LATENCY = 4.0
"""Of a sum's step, which the next step must wait for."""
TURN = 1.0
LOOP = 6.0
"""To start a loop and leave it."""
VECTOR_ACCESS = 1.0
"""A vector seldom lies within one cache line."""
# For each lane of a gather or a scatter, and of one whose lanes are in different cache lines.
_ELEMENT_ACCESS = 1.5
_FAR_ACCESS = 2.5
# How many times as long as `exp` these took, in f32 and f64 with AVX-512. The rest were within 1.6.
_SLOW_FUNCTIONS = {
    **dict.fromkeys(("sin", "cos", "atanh", "erf"), 2),
    **dict.fromkeys(("tan", "asinh", "acosh", "erfc", "fmod"), 3),
    **dict.fromkeys(("pow", "lgamma"), 5),
}
LINE_BYTES = 64
CACHE_BYTES = 2**20
"""About what a core has to itself."""
NEAREST_BYTES = 2**15
"""And the cache that is nearest to it."""
CACHED_ACCESS = 3.2
"""For a vector that is beyond that, but in the core's own, as strips are. All pairs with an `exp`
were 1.6 times as quick stored, and squared distances 1.25 times as quick computed again."""

# An instruction takes some 100,000 cycles to generate. So each is charged as if the kernel were to
# run a couple of thousand times, and this many more must also halve its time.
_CYCLES_PER_INSTRUCTION = 60
_COSTLY_INSTRUCTIONS = 800

# What a named size is taken for, and one from a loop's turn or from data, which is often short.
_NAMED = 1000
_LOCAL = 100

Axes: TypeAlias = frozenset[Axis]


@attrs.frozen
class Cost:
    cycles: float
    instructions: float
    """The length of the code."""

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.cycles + other.cycles, self.instructions + other.instructions)

    @property
    def charged(self) -> float:
        """The cycles, and what the time to generate the code counts for."""
        each = _CYCLES_PER_INSTRUCTION + self.cycles / _COSTLY_INSTRUCTIONS
        return self.cycles + each * self.instructions


@attrs.frozen
class Machine:
    vector_bytes: int
    registers: int

    def registers_for(self, dtype: DType, lanes: int) -> int:
        return math.ceil(lanes * _width(dtype) / self.vector_bytes)


def _width(dtype: DType) -> int:
    """The bytes of a lane. Each part of a complex number has a vector of its own."""
    return 4 if dtype in HALF else INFO[dtype].part.itemsize


def typical(size: Size) -> int:
    """Its value, or a guess at that. A chunk's length is that of the first."""
    if isinstance(size, int):
        return size
    guesses: dict[Atom, int] = {
        leaf: 0 if isinstance(leaf, Axis) else _NAMED if isinstance(leaf, Symbol) else _LOCAL
        for leaf in sizes.leaves(size)
    }
    for leaf in guesses:
        if isinstance(leaf, Turn) and leaf.count is not None:  # It is within its loop.
            guesses[leaf] = min(_LOCAL, typical(leaf.count) // 2)
    value = sizes.evaluate(size, guesses)
    if value < _LOCAL:  # Two names that it subtracts need not be alike.
        named = (leaf for leaf in guesses if isinstance(leaf, Symbol))
        value = max([value, *(sizes.evaluate(size, guesses | {x: _LOCAL}) for x in named)])
    return max(value, 1)


def points(axes: Iterable[Axis]) -> int:
    return math.prod(typical(axis.extent) for axis in axes)


def traffic(buffer: Buffer, machine: Machine) -> float:
    """The cycles to write or read all of a temporary. A narrow element costs as much as an i32."""
    count = typical(buffer.length) * max(buffer.dtype.itemsize, 4)
    return CACHED_ACCESS * count / machine.vector_bytes


def arithmetic(body: Expr, machine: Machine) -> float:
    """The cycles to compute it at every point in full vectors, each part only where it varies."""
    total = 0.0
    for part, axes in Body([body]).axes.items():
        if isinstance(part, Apply):
            vectors = points(axes) * _width(part.arguments[-1].dtype) / machine.vector_bytes
            total += vectors * _operation(part)
    return total


def _operation(part: Apply) -> float:
    """For one register."""
    instructions = primitives.cost(part.primitive, part.arguments[-1].dtype)
    return INSTRUCTION * instructions * _SLOW_FUNCTIONS.get(part.primitive, 1)


class Body:
    """What is computed at one point of a nest, and the axes along which each part of it varies."""

    def __init__(
        self, roots: Sequence[Expr], targets: Sequence[Load] = (), kept: Sequence[Axis] = ()
    ) -> None:
        """The results of reductions vary along the `kept` axes."""
        self.roots = roots
        self.targets = targets
        self.axes: dict[Expr, Axes] = {}
        for part in expr.walk(roots):
            own: Iterable[object] = kept if isinstance(part, Reduced) else ()
            if isinstance(part, Load | IndexValue):
                own = sizes.leaves(part.address if isinstance(part, Load) else part.index)
            named = frozenset(leaf for leaf in own if isinstance(leaf, Axis))
            self.axes[part] = named.union(*(self.axes[x] for x in part.operands))
        self.loads = [part for part in self.axes if isinstance(part, Load)]
        self.instructions = expr.cost(roots) + len(self.loads) + len(targets)

    def lanes(self, axis: Axis, machine: Machine, registers: int = 1) -> int:
        """As many as fill `registers`, and no more than the axis needs."""
        varying = [x for x, axes in self.axes.items() if axis in axes]
        ends = [*self.roots, *(x for x in varying if isinstance(x, Load))]
        computed = (x for x in varying if isinstance(x, Apply) and x.dtype != BOOL)
        # What is wider only on the way takes several registers, but an i32 is taken to fit one.
        widest = max(
            [1, *(_width(x.dtype) for x in ends), *(min(_width(x.dtype), 4) for x in computed)]
        )
        lanes = registers * machine.vector_bytes // widest
        while lanes > 2 and sizes.is_nonnegative(lanes // 2 - axis.extent):
            lanes //= 2
        return lanes

    def cycles(
        self, axis: Axis, lanes: int, machine: Machine, given: Mapping[Load, float] | None = None
    ) -> dict[Axes, float]:
        """For one vector, by the axes on which the work depends. `given` has that of some loads."""
        found: dict[Axes, float] = defaultdict(float)
        accesses = {**_accesses(self.loads, axis, lanes, machine), **(given or {})}
        for part, axes in self.axes.items():
            if isinstance(part, Load):
                found[axes] += accesses[part]
            elif isinstance(part, Apply):
                dtype = part.arguments[-1].dtype
                count = machine.registers_for(dtype, lanes) if axis in axes else 1
                found[axes] += count * _operation(part)
        stores = _accesses(self.targets, axis, lanes, machine, are_stores=True)
        for target, cycles in stores.items():
            found[frozenset(expr.axes_in([target]))] += cycles
        return found


def is_far(load: Load, stride: Size | None) -> bool:
    """Whether each step is to another cache line. That of a gather may be anything."""
    if stride is None:
        return False
    return not isinstance(stride, int) or abs(stride) * load.dtype.itemsize > LINE_BYTES


def _accesses(
    loads: Sequence[Load], axis: Axis, lanes: int, machine: Machine, *, are_stores: bool = False
) -> dict[Load, float]:
    strides = {load: expr.stride(load, axis) for load in loads}
    in_runs = runs(strides, lanes)
    found = {}
    for load, stride in strides.items():
        registers = machine.registers_for(load.dtype, lanes)
        run = in_runs.get(load)
        if stride == 0:
            found[load] = INSTRUCTION
        elif stride == 1:
            found[load] = VECTOR_ACCESS * registers
        elif run is not None and (run.is_whole or not are_stores):
            whole = VECTOR_ACCESS * abs(run.stride) + INSTRUCTION * run.shuffles
            found[load] = whole * registers / len(run.fields)
        else:
            found[load] = lanes * (_FAR_ACCESS if is_far(load, stride) else _ELEMENT_ACCESS)
    return found
