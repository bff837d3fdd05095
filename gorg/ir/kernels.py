"""Kernels as nests of loops: the form that every backend schedules and prints."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Apply, Axis, Buffer, Expr, Load
from gorg.ir.regions import Branch, Destination, Loop, Window
from gorg.ir.sizing import Allocate, Barrier, Bind, Require
from gorg.ir.stages import Check, HostCall, Opaque, Stage, Step, Tensor
from gorg.types import dtypes, sizes
from gorg.types.dtypes import DType
from gorg.types.sizes import Atom, Size


@attrs.frozen(repr=False)
class Parts(Buffer):
    """A complex buffer as reals, with a last axis of 2. Only schedules meet one."""

    owner: Buffer

    @staticmethod
    def of(buffer: Buffer) -> Parts:
        return Parts(dtypes.INFO[buffer.dtype].part, (*buffer.shape, 2), buffer)

    @property
    def whole(self) -> Buffer:
        return self.owner


@attrs.frozen
class Reduction:
    kind: str
    body: Expr

    @property
    def accumulator(self) -> DType:
        """The dtype of the total on a CPU."""
        dtype = self.body.dtype
        return dtypes.INFO[dtype].accumulator if self.kind == "sum" else dtype

    @property
    def factors(self) -> tuple[Expr, ...]:
        """The two of each term, if it is a dot product of floats."""
        match self.body:
            case Apply(dtype, "mul" | "scale", pair) if (
                self.kind == "dot" and dtype in dtypes.FLOAT
            ):
                return pair
        return ()

    @property
    def absorbs(self) -> bool:
        """Whether it is a dot product that leaves out each term with a factor of 0.

        Such a term is otherwise 0 or NaN. So a schedule may take the plain sum, and needs to test
        the factors only if that is NaN.
        """
        return bool(self.factors) and isinstance(self.body, Apply) and self.body.primitive != "mul"

    @property
    def is_fused(self) -> bool:
        """Whether each term is a plain product, which a fused multiply-add can take."""
        return bool(self.factors) and not self.absorbs


@attrs.frozen
class Store:
    target: Load
    """Where the value goes, written as the load that would read it back."""
    value: Expr


@attrs.frozen(eq=False)
class Nest:
    """At each point of `axes`: take the `reductions` over `reduced`, then do the `stores`.

    Stores see the reductions as `Reduced`. All their values are computed before any is stored,
    since a variable may be updated in place. The extent of a reduced axis may depend on the first
    of `axes`.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    reduced: tuple[Axis, ...] = ()
    reductions: tuple[Reduction, ...] = ()

    @property
    def bodies(self) -> list[Expr]:
        return [reduction.body for reduction in self.reductions]

    @property
    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    @property
    def targets(self) -> list[Load]:
        return [store.target for store in self.stores]

    @property
    def expressions(self) -> list[Expr]:
        return [*self.bodies, *self.values, *self.targets]

    @property
    def terms(self) -> Size:
        """The most that a reduction takes at any point. No chunk is longer than the first."""
        first: dict[Atom, Size] = dict.fromkeys(self.axes, 0)
        return sizes.substitute(stages.point_count(self.reduced), first.get)

    @functools.cached_property
    def loads(self) -> list[Load]:
        addressing = [operand for target in self.targets for operand in target.operands]
        return expr.loads([*self.bodies, *self.values, *addressing])

    def rewritten(
        self, rule: Callable[[Expr], Expr] = lambda e: e, axes: Mapping[Any, Size] | None = None
    ) -> Nest:
        """See `expr.rewrite`. A store whose target turns out not to exist is dropped."""
        new = iter(expr.rewrite(self.expressions, rule, axes))
        reductions = tuple(Reduction(reduction.kind, next(new)) for reduction in self.reductions)
        values = [next(new) for _ in self.stores]
        pairs = zip(values, new, strict=True)
        stores = tuple(Store(target, value) for value, target in pairs if isinstance(target, Load))
        return attrs.evolve(self, stores=stores, reductions=reductions)

    @functools.cached_property
    def reduces_along_rows(self) -> bool:
        """Whether memory runs along the last reduced axis, and not along the last of `axes`."""
        if not self.reduced or not self.axes:
            return bool(self.reduced)
        # Chunks differ in length, so they cannot lie side by side in a vector.
        if self.axes[-1] in sizes.leaves(self.reduced[0].extent):
            return True
        moving = [
            x for x in expr.loads(self.bodies) if not expr.axes_in([x]).isdisjoint(self.reduced)
        ]

        def scattered(axis: Axis) -> int:
            neighbours = (2 if isinstance(x.buffer, Parts) else 1 for x in moving)
            pairs = zip(moving, neighbours, strict=True)
            return sum(expr.stride(load, axis) not in (0, step) for load, step in pairs)

        return scattered(self.reduced[-1]) <= scattered(self.axes[-1])

    @functools.cached_property
    def contraction(self) -> Contraction | None:
        match self.reductions:
            case [Reduction(factors=(a, b))] if self.axes:
                return _contraction(a, b, self.axes)
        return None


@attrs.frozen
class Contraction:
    """A nest seen as `left[batch, rows, reduced] * right[batch, reduced, column]`."""

    left: Expr
    right: Expr
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    column: Axis


def _contraction(a: Expr, b: Expr, axes: Sequence[Axis]) -> Contraction | None:
    column = axes[-1]
    left, right = (b, a) if column in expr.axes_in([a]) else (a, b)
    in_left = expr.axes_in([left])
    in_right = expr.axes_in([right])
    rows = tuple(axis for axis in axes if axis in in_left - in_right)
    if not rows or column not in in_right - in_left:
        return None
    batch = tuple(axis for axis in axes[:-1] if axis not in rows)
    return Contraction(left, right, batch, rows, column)


def contraction_of(stage: Stage) -> Contraction | None:
    """Unlike that of a nest, it may be complex."""
    match stage:
        case Stage(body=Apply(dtype, "mul" | "scale", (a, b)), reduction="dot"):
            if dtype in dtypes.INEXACT and stage.own_axes:
                return _contraction(a, b, stage.own_axes)
    return None


@attrs.frozen(eq=False)
class Kernel:
    """One launch. `kind` is one of:

    - "map", "reduce" or "contraction": one nest, whose points are independent.
    - "row": several nests whose first axes are `rows`. Each row runs them in order, and reads only
      its own row of what earlier ones stored. `scratch` buffers hold one row, for each worker.
    - "cumulative": one nest with one reduced axis, whose stores happen at each step along that.
    - "scatter": one nest with one store, which adds to its target, or `overwrites` it, if the
      target's guard holds. Unless it `is_unique`, points may share a target, and go in order.
      It may read the buffer that it changes, but no element that another point changes.
    """

    kind: str
    nests: tuple[Nest, ...]
    labels: tuple[str, ...]
    """The ops that were fused into it."""
    rows: tuple[Axis, ...] = ()
    scratch: tuple[Buffer, ...] = ()
    overwrites: bool = False
    is_unique: bool = False

    @property
    def is_scalar(self) -> bool:
        """Whether it is straight code, with no loop."""
        return self.kind == "map" and not self.nests[0].axes

    @functools.cached_property
    def reads(self) -> list[Buffer]:
        found = dict.fromkeys(load.buffer for nest in self.nests for load in nest.loads)
        return [buffer for buffer in found if buffer not in self.scratch]

    @functools.cached_property
    def writes(self) -> list[Buffer]:
        found = dict.fromkeys(target.buffer for nest in self.nests for target in nest.targets)
        return [buffer for buffer in found if buffer not in self.scratch]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(self.writes + self.reads))

    def with_nests(self, nests: Iterable[Nest]) -> Kernel:
        """Itself if they are the same, so that what is known of it need not be found again."""
        new = tuple(nests)
        return self if new == self.nests else attrs.evolve(self, nests=new)

    def rewritten(self, rule: Callable[[Expr], Expr]) -> Kernel:
        return self.with_nests(nest.rewritten(rule) for nest in self.nests)


@attrs.frozen(eq=False)
class Swap:
    """Two temporaries of one type exchange their memory. Each has a slot to itself."""

    first: Buffer
    second: Buffer

    @property
    def reads(self) -> list[Buffer]:
        return [self.first, self.second]

    writes = reads


Sizing: TypeAlias = Bind | Require | Allocate
Launch: TypeAlias = Kernel | Check | Opaque | Swap | Sizing | Loop["Launch"] | Branch["Launch"]
AnyStep: TypeAlias = Step | Launch
Slots: TypeAlias = Sequence[Sequence[Buffer]]


@attrs.frozen
class Interface:
    """The buffers of a program that are not its own temporaries."""

    symbols: tuple[Atom, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    variables: tuple[Buffer, ...]
    constants: Mapping[Buffer, Any]
    """Each holds an array in row-major order."""
    updates: Mapping[Buffer, Buffer]
    """For each variable or input that changes, the buffer in which a stage computes its value."""

    @property
    def overwritten(self) -> list[Buffer]:
        """The inputs that change. Unlike variables, a call that fails may leave them part-way."""
        return [x.buffer for x in self.inputs if x.buffer in self.updates]

    @property
    def updated_variables(self) -> frozenset[Buffer]:
        return frozenset(self.variables).intersection(self.updates)

    @property
    def arrays(self) -> list[Buffer]:
        """Those that each call has its own of: the inputs, and then the outputs."""
        return [tensor.buffer for tensor in (*self.inputs, *self.outputs)]

    @functools.cached_property
    def buffers(self) -> frozenset[Buffer]:
        return frozenset([*self.arrays, *self.variables, *self.constants])


@attrs.frozen(eq=False)
class Program:
    """Launches to run in order. Wherever one can fail, every variable has its old value."""

    interface: Interface
    launches: tuple[Launch, ...]
    slots: tuple[tuple[Buffer, ...], ...]
    """The temporaries. Those of one slot are never live together, and share memory."""

    @property
    def kernels(self) -> list[Kernel]:
        return kernels_in(self.launches)


def kernels_in(launches: Iterable[Launch]) -> list[Kernel]:
    """At any depth, in order."""
    return [launch for launch in regions.walk(launches) if isinstance(launch, Kernel)]


def can_fail(launch: Launch) -> bool:
    """A check, a host call or a routine can. A region may hold one, and Ctrl-C can stop a loop."""
    return not isinstance(launch, Kernel | Swap)


def can_raise(launch: Launch) -> bool:
    """Whether it can fail other than by Ctrl-C or for want of memory."""
    return any(isinstance(x, Check | Require | HostCall) for x in regions.walk([launch]))


def after_writes(launches: Iterable[Launch], buffers: Collection[Buffer]) -> list[Launch]:
    """Those, at any depth, that may start when one of the buffers has been written."""
    found: list[Launch] = []
    has_written = False
    for launch in launches:
        writes = any(x in buffers for x in launch.writes)
        if has_written or (writes and isinstance(launch, Loop)):
            found += regions.walk([launch])
        elif isinstance(launch, Branch):
            found += [x for arm in launch.blocks for x in after_writes(arm.steps, buffers)]
        has_written = has_written or writes
    return found


def is_barrier(step: AnyStep) -> bool:
    """Whether every later step must stay later: see `sizing.py`."""
    return isinstance(step, Barrier) or (isinstance(step, Loop | Branch) and bool(step.sizes))


def mutated(launch: Launch) -> list[Buffer]:
    """The buffers that it changes, and that something before it must have initialised."""
    match launch:
        case Kernel("scatter"):
            return launch.writes
        case Loop():
            return [carry.current for carry in launch.carries]
        case Branch():
            return list(launch.defaults)
    return []


def copied(launch: Launch) -> Buffer | None:
    """What the launch makes a copy of, if that is all it does."""
    match launch:
        case Kernel("map", [Nest(stores=[store])]):
            if stages.is_pointwise(store.target):
                return stages.copied(store.value, store.target.buffer.shape)
    return None


def byte_count(buffer: Buffer) -> Size:
    return buffer.length * buffer.dtype.itemsize


def redirect(destinations: Mapping[Buffer, Destination]) -> Callable[[Expr], Expr]:
    """The rewriting rule that moves buffers. A destination of lower rank drops the leading axes."""

    def rule(part: Expr) -> Expr:
        if not isinstance(part, Load) or part.buffer not in destinations:
            return part
        destination = destinations[part.buffer]
        if isinstance(destination, Window):
            return expr.load(destination.buffer, destination.at(part.index), part.guard)
        index = (*destination.prefix, *part.index)
        if destination.shift != 0:
            index = (*index[:-1], index[-1] + destination.shift)
        dropped = len(index) - len(destination.buffer.shape)
        return expr.load(destination.buffer, index[dropped:], part.guard)

    return rule
